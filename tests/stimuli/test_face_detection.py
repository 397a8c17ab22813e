"""Face detection, and the preparation of photos without annotations."""

import functools
import http.server
import shutil
import threading

import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.portraits import (
    compute_pupil_errors,
    list_london_photos,
    load_portrait,
    save_rgb_image,
)
from support.shared_data import require_shared_path

import psychexp
from psychexp.errors import UnavailableError, UserError
from psychexp.files.images import read_image
from psychexp.representations import compute_space
from psychexp.representations.images import Images
from psychexp.stimuli import face_detection
from psychexp.stimuli.face_detection import networks as networks_module
from psychexp.stimuli.face_detection.networks import Networks
from psychexp.stimuli.face_detection.photo import CropRegion, Photo

pytestmark = pytest.mark.slow


@pytest.fixture
def networks(monkeypatch):
    monkeypatch.setenv("PSYCHEXP_MODELS", str(require_shared_path("models")))
    return Networks()


def test_pupils_are_detected_under_rotation_scaling_and_translation(networks):
    rng = np.random.default_rng(0)
    errors = []
    for path, scale in zip(list_london_photos()[::8], [1, 0.5, 0.25] * 5, strict=False):
        shift_px = rng.uniform(-1, 1, 2) * (150 + 400 * (1 - scale))
        image, expected_pupils = load_portrait(path, rng.uniform(-25, 25), scale, shift_px)
        detection = face_detection.detect_face(networks, Photo(image))
        errors.extend(compute_pupil_errors(detection.pupils, expected_pupils))
    assert np.median(errors) < 0.015
    assert max(errors) < 0.04


def test_no_face_is_detected_in_object_images(networks):
    for path in sorted(require_shared_path("data/eth80").glob("*/*/*.*"))[::4]:
        with pytest.raises(UnavailableError, match="no face"):
            face_detection.detect_face(networks, Photo(read_image(path)))


def test_stimuli_are_invariant_to_framing_and_labelled_by_directory(networks, tmp_path):
    photo_directory = tmp_path / "photos"
    for index, path in enumerate(list_london_photos()[:3]):
        near_image, _ = load_portrait(path)
        far_image, _ = load_portrait(path, -20, scale=0.6, shift_px=(200, 50), frame_px=(1600, 900))
        save_rgb_image(photo_directory / f"near/{index}.jpg", near_image)
        save_rgb_image(photo_directory / f"far/{index}.png", far_image)
    stimuli = psychexp.prepare_stimuli(photo_directory, tmp_path / "set")
    background_level = stimuli.metadata.background_level
    assert stimuli.manifest.label.tolist() == ["far"] * 3 + ["near"] * 3
    correlations = np.corrcoef(stimuli.pixels.reshape(6, -1))[:3, 3:]
    assert correlations.diagonal().min() > 0.95 > (correlations - np.eye(3)).max()
    assert np.abs(stimuli.pixels.mean(axis=(1, 2)) - background_level).max() < 0.05
    assert np.ptp(stimuli.manifest.area_px.astype(int)) < 50

    # The stored pupils are level, and lie on dark pixels.
    assert np.ptp(stimuli.landmarks[:, :2, 1], axis=1).max() < 0.02
    left_pupils = stimuli.landmarks[:, 0].round().astype(int)
    for image, (x, y) in zip(stimuli.pixels, left_pupils, strict=True):
        assert image[y - 3 : y + 4, x - 3 : x + 4].mean() < 0.5 * background_level
    shape_similarities = compute_space(Images.from_stimulus_sets(stimuli), "landmarks").gram[:3, 3:]
    assert shape_similarities.argmax(axis=1).tolist() == [0, 1, 2]

    assert (stimuli.folder / "landmark-sheet.jpg").exists()
    study = psychexp.init(tmp_path / "study", stimuli.folder, "quick")
    assert not (study / "stimuli/landmark-sheet.jpg").exists()


def test_all_rejected_photos_are_listed_and_eye_positions_override_detection(networks, tmp_path):
    first_path, second_path = list_london_photos()[:2]
    image, pupils = load_portrait(first_path, scale=0.5, frame_px=(675, 675))
    second_image, _ = load_portrait(second_path, scale=0.3)
    tiny_image, _ = load_portrait(first_path, scale=0.12, frame_px=(200, 200))
    photos = {
        "frontal": image,
        "pair": np.hstack([image, second_image[337:1012, 337:1012]]),
        "cropped": image[:, int(pupils[0, 0]) - 25 :],
        "tiny": tiny_image,
        "wall": np.random.default_rng(0).integers(0, 255, (300, 400, 3), np.uint8),
    }
    photo_directory = tmp_path / "photos"
    for name, pixels in photos.items():
        save_rgb_image(photo_directory / f"{name}.png", pixels)
    with pytest.raises(UserError) as error_info:
        psychexp.prepare_stimuli(photo_directory, tmp_path / "set")
    error_lines = str(error_info.value).split("\n")[1:-1]
    reasons = dict(line.strip().split(".png: ") for line in error_lines)
    expected = {"pair": "2 faces", "cropped": "edge", "tiny": "too few pixels", "wall": "no face"}
    assert set(reasons) == set(expected)
    for name, expected_reason in expected.items():
        assert expected_reason in reasons[name]
    assert not (tmp_path / "set").exists()

    for name in ("cropped", "tiny"):
        (photo_directory / f"{name}.png").unlink()
    rows = [["pair.png", *pupils.ravel()], ["wall", 150, 100, 250, 100]]
    eye_table = pd.DataFrame(rows, columns=["file", "left_x", "left_y", "right_x", "right_y"])
    eye_table.to_csv(tmp_path / "eyes.csv", index=False)
    messages = []
    stimuli = psychexp.prepare_stimuli(
        photo_directory, tmp_path / "set", eyes=tmp_path / "eyes.csv", say=messages.append
    )
    assert np.corrcoef(stimuli.pixels[:2].reshape(2, -1))[0, 1] > 0.95
    assert "No landmarks fit the eyes of wall" in messages[-1]
    with pytest.raises(UnavailableError, match="no landmarks for wall"):
        _ = stimuli.landmarks


def test_three_quarter_view_is_rejected(networks):
    photo = Photo(read_image(require_shared_path("data/omi/images/1003.jpg")))
    with pytest.raises(UnavailableError, match="turned aside"):
        face_detection.detect_face(networks, photo)


def test_network_downloads_are_verified_and_cached(tmp_path, monkeypatch):
    server_directory = tmp_path / "server"
    shutil.copytree(require_shared_path("models"), server_directory, copy_function=shutil.copyfile)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=server_directory)
    monkeypatch.delenv("PSYCHEXP_MODELS", raising=False)
    monkeypatch.setenv("PSYCHEXP_CACHE", str(tmp_path / "cache"))
    iris_path = server_directory / "iris_landmark.tflite"
    iris_content = iris_path.read_bytes()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(networks_module, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
        iris_path.write_bytes(iris_content[:-1])
        with pytest.raises(UserError, match=r"(?s)iris_landmark.*PSYCHEXP_MODELS.*--aligned"):
            Networks()
        iris_path.write_bytes(iris_content)
        Networks()
        server.shutdown()
    image, expected_pupils = load_portrait(list_london_photos()[0])
    detection = face_detection.detect_face(Networks(), Photo(image))
    assert compute_pupil_errors(detection.pupils, expected_pupils).max() < 0.04


@given(st.floats(-3.2, 3.2), st.floats(40, 500), st.booleans())
def test_crop_coordinates_map_back_to_photo(angle, side_px, is_mirrored):
    impulse = np.pad([[1.0]], ((300, 299), (280, 319)))
    spot = cv2.GaussianBlur(impulse, (0, 0), side_px / 40)
    photo = Photo(np.uint8(255 * spot / spot.max()))
    x_axis = np.array([np.cos(angle), np.sin(angle)])
    region = CropRegion(np.array([285.0, 297]), side_px, x_axis, is_mirrored)
    crop = photo.extract_crop(region, 64)[..., 0].astype(float)
    centroid_y, centroid_x = (np.indices(crop.shape) * crop).sum(axis=(1, 2)) / crop.sum()
    actual = region.map_to_photo(np.array([centroid_x, centroid_y]) + 0.5, 64)
    assert actual == pytest.approx([280, 300], abs=side_px / 300)


def test_sideways_and_inverted_photos_give_upright_faces(networks, tmp_path):
    eyes_path = tmp_path / "eyes.csv"
    for name, rotation_deg in {"a/1": 0, "a/2": 95, "b/1": 180, "b/2": -95}.items():
        image, pupils = load_portrait(
            list_london_photos()[0], rotation_deg, scale=0.5, frame_px=(700, 700)
        )
        save_rgb_image(tmp_path / f"photos/{name}.png", image)
        if rotation_deg == 180:
            coordinates = ",".join(map(str, pupils.ravel()))
            eyes_path.write_text(f"file,left_x,left_y,right_x,right_y\nb/1.png,{coordinates}")
    psychexp.prepare_stimuli(tmp_path / "photos", tmp_path / "set", eyes=eyes_path)
    images = [read_image(path).ravel() for path in (tmp_path / "set").rglob("?-?.png")]
    assert len(images) == 4
    assert np.corrcoef(images).min() > 0.9
