"""End-to-end tests of `psychexp.categorize` on ETH-80 and on generated images."""

import json

import cv2
import numpy as np
import pytest
from support.shared_data import require_shared_path

import psychexp
from psychexp.workflows.categorize import list_images


@pytest.mark.slow
def test_eth80_reaches_published_accuracy(tmp_path):
    psychexp.categorize(require_shared_path("data/eth80"), tmp_path / "out")
    summary = json.loads((tmp_path / "out/summary.json").read_bytes())
    low_tau, high_tau, svm = summary["conditions"]
    assert low_tau["tau"] == 0
    assert high_tau["tau"] == 0.97
    assert svm["model"] == "svm"
    assert low_tau["accuracy"] >= 0.60
    assert high_tau["accuracy"] >= 0.66
    assert svm["accuracy"] > 0.60
    assert low_tau["cluster_share"] < high_tau["cluster_share"] < 1


def write_polygon_images(directory, side_count, rng):
    """Write eight images of a regular polygon, each with a small random rotation."""
    directory.mkdir(parents=True)
    for index in range(8):
        angles = np.arange(side_count) * 2 * np.pi / side_count + rng.normal(0, 0.03)
        unit_vertices = np.column_stack([np.cos(angles), np.sin(angles)])
        vertices_px = np.rint(64 + 40 * unit_vertices).astype(int)
        # Some contours are identical after rounding, so the grey level keeps the images distinct.
        grey_level = 255 - index
        image = cv2.fillPoly(np.zeros((128, 128), np.uint8), [vertices_px], grey_level)
        cv2.imwrite(str(directory / f"{index}.png"), image)


@pytest.mark.slow
def test_all_options_work_and_image_without_corners_is_counted(tmp_path):
    rng = np.random.default_rng(0)
    image_directory = tmp_path / "images"
    write_polygon_images(image_directory / "triangle", 3, rng)
    write_polygon_images(image_directory / "square", 4, rng)
    cv2.imwrite(str(image_directory / "square/blank.png"), np.zeros((128, 128), np.uint8))

    results = psychexp.categorize(
        image_directory, tmp_path / "out", [1.0], orders=2, ablate=True, held_out_vocabulary=True
    )

    conditions = results.tables["conditions"]
    assert results.summary["images_without_corners"] == 1
    assert len(conditions) == 3 + 3 + 1 + 10
    without_recruitment = conditions.query("tau == 0 and without == 'error_recruitment'")
    assert without_recruitment.cluster_share.item() == pytest.approx(1 / 16)
    full_model = conditions.query("without == '' and vocabulary == 'published'")
    cluster_fraction_by_tau = full_model.set_index("tau").cluster_share
    assert cluster_fraction_by_tau[0] < cluster_fraction_by_tau[1]
    # Chance is 0.5. With so few corners, each vocabulary's accuracy depends on its initialisation.
    assert conditions.query("model == 'svm'").accuracy.mean() > 0.7


def test_eth80_views_are_selected_and_masks_are_ignored(tmp_path):
    views = ["000-000", "045-090", "090-000", "090-022", "090-090", "090-180", "090-270"]
    for object_name in ("cow1", "cow2", "cup1", "cup2"):
        category = object_name[:3]
        object_directory = tmp_path / category / object_name
        mask_directory = object_directory / "maps"
        mask_directory.mkdir(parents=True)
        for view in views:
            (object_directory / f"{object_name}-{view}.png").touch()
            (mask_directory / f"{object_name}-{view}-map.png").touch()
    assert list_images(tmp_path).groupby("object").size().tolist() == [5] * 4


def test_duplicate_images_are_held_out_together(tmp_path):
    rng = np.random.default_rng(0)
    image_directory = tmp_path / "images"
    for category in ("a", "b"):
        category_directory = image_directory / category
        category_directory.mkdir(parents=True)
        for index in range(4):
            pixels = np.kron(rng.integers(0, 256, (8, 8)), np.ones((12, 12))).astype(np.uint8)
            cv2.imwrite(str(category_directory / f"{index}.png"), pixels)
        cv2.imwrite(str(category_directory / "copy.bmp"), pixels)
    results = psychexp.categorize(image_directory, tmp_path / "out")
    assert results.summary["images"] == 10
    assert results.summary["folds"] == 8
    assert "a/copy.bmp with a/3.png" in results.problems[-1]

    # `pixels` is the last image of category b.
    cv2.imwrite(str(image_directory / "a/mislabelled.png"), pixels)
    with pytest.raises(psychexp.UserError, match="the same image has two labels"):
        psychexp.categorize(image_directory, tmp_path / "other")
