"""Continua between the averages of categories, and between pairs of faces."""

import shutil

import cv2
import numpy as np
import pytest
from support.shared_data import require_shared_path

import psychexp
from psychexp.analysis.data.report_images import is_fully_synthetic
from psychexp.errors import UserError
from psychexp.report.sections import behaviour
from psychexp.stimuli.preparation import contour
from psychexp.stimuli.preparation.alignment import AlignedFace
from psychexp.stimuli.preparation.pipeline import write_masked_set
from psychexp.stimuli.sets import StimulusSet

PAIRS = [("synthetic-002", "synthetic-001")]


def make_spot_set(faces, output_directory, size_px=256, is_colour=False):
    """Make two bright ellipses of different shape, each with a dark spot on its first landmark."""
    y, x = np.mgrid[:size_px, :size_px] * 256 / size_px
    aligned_faces = []
    for aspect_ratio, spot in ((0.65, (100, 100)), (1.0, (116, 124))):
        image = 1 - 0.9 * np.exp(-((x - spot[0]) ** 2 + (y - spot[1]) ** 2) / 30)
        image *= 1 + ((x - 128) ** 2 + (y - 128) ** 2) / 120**2
        if is_colour:
            image = image[..., None] * (1.2, 1, 0.7)
        landmarks = np.array([spot, (165, 100), (128, 180), (80, 70), (80, 150)]) * size_px / 256
        aligned_faces.append(AlignedFace(image, contour.make_oval(aspect_ratio), landmarks))
    rows = faces.manifest[["stimulus", "label", "identity"]][:2]
    return write_masked_set(aligned_faces, rows, output_directory)


def test_endpoints_match_sources_and_all_levels_are_equated(faces, tmp_path):
    blends = psychexp.blend_stimuli(faces.folder, tmp_path / "set", 5, beyond=2, pairs=PAIRS)
    rows = blends.manifest
    background_level = faces.metadata.background_level
    assert rows.level.tolist() == [step / 4 for step in range(-2, 7)]
    for endpoint, source in zip(blends.pixels[[2, 6]], faces.pixels[:2], strict=True):
        assert np.abs(endpoint - source.astype(float)).mean() < 0.5
    assert np.abs(blends.pixels.mean(axis=(1, 2)) - background_level).max() < 0.05
    assert np.allclose(rows.area_px.astype(float), contour.STANDARD_AREA_PX, rtol=0.005)
    assert np.isin(blends.pixels, (0, 255)).sum(axis=(1, 2)).max() < 0.01 * contour.STANDARD_AREA_PX


@pytest.mark.parametrize(("size_px", "is_colour"), [(256, False), (128, True)])
def test_feature_position_is_linear_in_blend_level(faces, tmp_path, size_px, is_colour):
    source = make_spot_set(faces, tmp_path / "spots", size_px, is_colour)
    blends = psychexp.blend_stimuli(source.folder, tmp_path / "set", 5, beyond=1)
    assert np.abs(blends.image(1) - source.image(0).astype(float)).mean() < 0.5
    for image, landmarks, level in zip(
        blends.pixels, blends.landmarks, blends.manifest.level, strict=True
    ):
        expected = (np.array([100, 100]) + level * np.array([16, 24])) * size_px / 256
        dark_points = np.argwhere(image < 0.3 * blends.metadata.background_level)[:, ::-1]
        assert np.abs(dark_points.mean(axis=0) - expected).max() < 0.7
        assert np.abs(landmarks[0] - expected).max() < 0.3


def test_different_outlines_blend_to_single_edge(faces, tmp_path):
    source = make_spot_set(faces, tmp_path / "spots")
    blends = psychexp.blend_stimuli(source.folder, tmp_path / "set", 3)
    for ray in (blends.pixels[1][128, 200:], blends.pixels[1][200:, 128]):
        profile = ray.astype(int) - blends.metadata.background_level
        edge_index = np.flatnonzero(profile > 0.1 * profile.max())[-1]
        assert edge_index - profile.argmax() <= contour.FEATHER_PX


def test_generated_pupil_landmarks_lie_on_dark_pixels(faces):
    for image, landmarks in zip(faces.pixels, faces.landmarks, strict=True):
        for x, y in landmarks[:2]:
            assert (
                cv2.getRectSubPix(image, (1, 1), (x, y + 1)) < 0.3 * faces.metadata.background_level
            )


@pytest.mark.parametrize("categories", [("female", "male"), ("male", "female")])
def test_linear_decision_value_increases_toward_second_category(faces, tmp_path, categories):
    blends = psychexp.blend_stimuli(
        faces.folder, tmp_path / "set", 5, beyond=1, categories=categories
    )
    weights = np.tensordot(faces.get_label_signs(categories), faces.pixels, 1)
    assert (np.diff(np.tensordot(blends.pixels, weights, 2)) > 0).all()
    assert blends.metadata.categories == categories


def test_sampled_pairs_span_categories_and_depend_on_seed(faces, tmp_path):
    first_result, repeated_result, reseeded_result = (
        psychexp.blend_stimuli(faces.folder, tmp_path / name, 3, pairs=2, seed=seed)
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    )
    assert first_result.hashes == repeated_result.hashes != reseeded_result.hashes
    labels = faces.manifest.set_index("stimulus").label
    for name in first_result.manifest.continuum:
        assert labels[name.split("-to-")].tolist() == ["female", "male"]


@pytest.mark.slow
@pytest.mark.usefixtures("placeholder_figures")
def test_study_with_blends_of_real_faces_is_analysed_and_treated_as_identifiable(faces, tmp_path):
    source_directory = shutil.copytree(faces.folder, tmp_path / "people")
    faces.metadata.model_copy(update={"synthetic": False}).save(source_directory / "set.toml", "")
    (source_directory / "landmark-sheet.jpg").touch()
    blends = psychexp.blend_stimuli(source_directory, source_directory / "blends")
    assert not is_fully_synthetic(blends)
    assert not list(blends.folder.rglob("landmark-sheet.jpg"))
    assert StimulusSet.load(blends.folder / "source").hashes == faces.hashes
    study = psychexp.init(tmp_path / "study", blends.folder, seed=1)
    psychexp.simulate(study, "prototype", 3, bias=0)
    results = psychexp.analyze(study, ["behaviour"])
    assert 0.3 < results.tables["thresholds"].threshold[0] < 0.7
    figure = behaviour.draw_psychometric_functions(results)
    assert figure.axes[0].get_xlabel() == "Blend level, averages"
    report = next(study.rglob("report.html")).read_text("utf-8")
    assert "They were blends between" in report
    assert "that the blends were made from" in report


def test_missing_landmarks_are_detected(faces, tmp_path, monkeypatch):
    monkeypatch.setenv("PSYCHEXP_MODELS", str(require_shared_path("models")))
    source_directory = shutil.copytree(
        faces.folder, tmp_path / "bare", ignore=lambda *_: ["landmarks.csv"]
    )
    blends = psychexp.blend_stimuli(source_directory, tmp_path / "set", 3, pairs=PAIRS)
    assert np.abs(blends.landmarks[[0, 2], :2] - faces.landmarks[:2, :2]).max() < 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 2}, "--steps"),
        ({"pairs": 25}, "1 to 24"),
        ({"pairs": [("synthetic-001", "nobody")]}, "no image nobody"),
        ({"pairs": PAIRS * 2}, "twice"),
        ({"categories": ("old", "young")}, "has the labels"),
    ],
)
def test_invalid_options_raise_and_write_nothing(faces, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        psychexp.blend_stimuli(faces.folder, tmp_path / "set", **options)
    assert not (tmp_path / "set").exists()
