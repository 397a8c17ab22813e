"""Preparation that keeps the faces' luminance or their hair."""

import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.shared_data import require_shared_path

import psychexp
from psychexp.errors import UserError
from psychexp.files.images import compute_luminance, read_image
from psychexp.report.methods.paragraph import _describe_stimuli
from psychexp.stimuli.preparation import annotations, contour
from psychexp.stimuli.preparation.alignment import AlignedFace
from psychexp.stimuli.preparation.luminance_scaling import scale_faces

SKIN_LUMINANCES = np.array([0.08, 0.2, 0.4])


def write_portraits(directory, margin_px=200):
    """Write reddish discs with eyes and a dark cap on a light backdrop, and return eyes.csv."""
    (directory / "photos").mkdir()
    centre = 100 + margin_px
    rows = ["file,left_x,left_y,right_x,right_y"]
    for index, luminance in enumerate(SKIN_LUMINANCES):
        image = np.full((2 * centre, 2 * centre, 3), 0.6)
        cv2.circle(image, (centre, centre - 40), 125, (0.02, 0.02, 0.02), -1)
        skin_colour = tuple(luminance * np.array([1.3, 0.94, 0.7]))
        cv2.ellipse(image, (centre, centre), (90, 115), 0, 0, 360, skin_colour, -1)
        for x in (centre - 41, centre + 41):
            cv2.circle(image, (x, centre - 22), 6, (0.01, 0.01, 0.01), -1)
        srgb = np.rint(255 * (1.055 * image ** (1 / 2.4) - 0.055)).astype(np.uint8)
        Image.fromarray(srgb).save(directory / f"photos/{index}.png")
        rows.append(f"{index}.png,{centre - 41},{centre - 22},{centre + 41},{centre - 22}")
    (directory / "eyes.csv").write_text("\n".join(rows))
    return directory / "eyes.csv"


def prepare_portraits(directory, **options):
    eyes_path = write_portraits(directory)
    return psychexp.prepare_stimuli(
        directory / "photos", directory / "set", eyes=eyes_path, **options
    )


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("keep_hair", [False, True])
def test_kept_luminance_preserves_ratios_between_faces(tmp_path, colour, keep_hair):
    stimuli = prepare_portraits(tmp_path, keep_luminance=True, keep_hair=keep_hair, colour=colour)
    gains = stimuli.pixels[:, 160, 128] / SKIN_LUMINANCES
    np.testing.assert_allclose(gains, gains[-1], rtol=0.03)
    assert (stimuli.pixels == 255).sum(axis=(1, 2)).max() < 0.01 * contour.STANDARD_AREA_PX
    assert (stimuli.pixels[:, 0] == stimuli.metadata.background_level).all()
    assert not stimuli.metadata.is_equated
    if colour:
        red, _, blue = stimuli.image(1)[160, 128]
        assert red / blue == pytest.approx(1.3 / 0.7, rel=0.04)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.floats(0.03, 1), min_size=2, max_size=5), st.none() | st.integers(16, 200))
def test_all_faces_get_one_gain_and_clip_under_one_percent(luminances, background_level):
    texture = np.random.default_rng(0).lognormal(0, 0.3, (64, 64))
    faces = [AlignedFace(luminance * texture, contour.make_oval()) for luminance in luminances]
    rendered = scale_faces(faces, background_level)
    is_opaque = faces[0].mask == 1
    medians = np.array([np.median(image[is_opaque]) for image in rendered.images])
    expected_medians = medians.max() * np.array(luminances) / max(luminances)
    np.testing.assert_allclose(medians, expected_medians, atol=1)
    assert max((image[faces[0].mask > 0] == 255).mean() for image in rendered.images) < 0.01


def test_kept_hair_shows_head_and_records_face_width(tmp_path):
    stimuli = prepare_portraits(tmp_path, keep_hair=True)
    image = stimuli.pixels[2]
    hair_level, skin_level, backdrop_level = image[[55, 160, 20], 128]
    assert hair_level < 0.1 * skin_level < skin_level < backdrop_level
    skin_width_px = (np.abs(image[138] - float(skin_level)) < 5).sum()
    # The oval mask of --eyes is 163 px wide in these photos, and the drawn face 180 px.
    assert 256 * stimuli.face_width_fraction == pytest.approx(skin_width_px * 163 / 180, abs=2)
    image_means = stimuli.pixels.mean(axis=(1, 2))
    # A uniform backdrop rounds as a whole, which limits the precision of the mean.
    np.testing.assert_allclose(image_means, stimuli.metadata.background_level, atol=0.5)


@pytest.mark.parametrize(("margin_px", "is_named"), [(200, False), (60, True)])
def test_photos_that_do_not_fill_aperture_are_named(tmp_path, margin_px, is_named):
    eyes_path = write_portraits(tmp_path, margin_px)
    messages = []
    psychexp.prepare_stimuli(
        tmp_path / "photos", tmp_path / "set", eyes=eyes_path, keep_hair=True, say=messages.append
    )
    assert any("3 photo(s) do not fill" in message for message in messages) == is_named


@pytest.mark.parametrize(
    ("options", "expected_text", "false_claim"),
    [
        ({"keep_luminance": True}, "luminance was not equated", "mean luminance"),
        ({"keep_hair": True}, "over which they were equated in mean luminance.", "masked"),
        ({"keep_hair": True, "equal_rms": True}, "mean luminance and RMS contrast", "masked"),
        ({"keep_hair": True, "keep_luminance": True}, "hair and backdrop", "equated in"),
    ],
)
def test_methods_text_claims_only_what_was_done(tmp_path, options, expected_text, false_claim):
    text = " ".join(_describe_stimuli(prepare_portraits(tmp_path, size=64, **options)))
    assert expected_text in text
    assert false_claim not in text


@pytest.mark.parametrize(
    "options",
    [
        {"keep_luminance": True, "equal_rms": True},
        {"keep_luminance": True, "finished": "srgb"},
        {"keep_hair": True, "finished": "srgb"},
        {"keep_hair": True, "aligned": True},
    ],
)
def test_conflicting_options_raise(faces, tmp_path, options):
    with pytest.raises(UserError, match="--keep-"):
        psychexp.prepare_stimuli(faces.folder, tmp_path / "set", **options)


def measure_cheek_luminance(luminance, landmarks):
    """Return the mean luminance of a patch under each pupil."""
    pupils = landmarks[:2]
    eye_x, eye_y = pupils[1] - pupils[0]
    size = round(0.2 * np.hypot(eye_x, eye_y))
    centres = pupils + 0.5 * np.array([-eye_y, eye_x])
    return np.mean([cv2.getRectSubPix(luminance, (size, size), tuple(point)) for point in centres])


@pytest.mark.slow
@pytest.mark.parametrize("keep_hair", [False, True])
def test_london_skin_luminance_survives_preparation_and_blending(tmp_path, keep_hair):
    (tmp_path / "photos").mkdir()
    photo_luminances = []
    london_directory = require_shared_path("data/london")
    people = pd.read_csv(london_directory / "london_info.csv", dtype=str)
    for face_id in sorted(people.groupby("face_eth").head(2).face_id):
        path = london_directory / "photos" / f"{face_id}_03.jpg"
        for source_path in (path, path.with_suffix(".tem")):
            (tmp_path / "photos" / source_path.name).write_bytes(source_path.read_bytes())
        landmarks = annotations.read_template(path.with_suffix(".tem"))
        luminance = compute_luminance(read_image(path))
        photo_luminances.append(measure_cheek_luminance(luminance, landmarks))
    stimuli = psychexp.prepare_stimuli(
        tmp_path / "photos", tmp_path / "set", keep_luminance=True, keep_hair=keep_hair
    )
    levels = list(map(measure_cheek_luminance, np.float32(stimuli.pixels), stimuli.landmarks))
    gains = np.divide(levels, photo_luminances)
    assert max(photo_luminances) > 2 * min(photo_luminances)
    np.testing.assert_allclose(gains, gains.mean(), rtol=0.02)

    endpoints = [np.argmin(levels), np.argmax(levels)]
    pair = stimuli.manifest.stimulus[endpoints].tolist()
    blends = psychexp.blend_stimuli(stimuli.folder, tmp_path / "blends", 3, pairs=[pair])
    assert np.abs(blends.pixels[[0, 2]] - np.float32(stimuli.pixels[endpoints])).mean() < 0.5
    middle_level = measure_cheek_luminance(np.float32(blends.pixels[1]), blends.landmarks[1])
    assert middle_level == pytest.approx((min(levels) + max(levels)) / 2, rel=0.04)
    assert (blends.metadata.luminance_kept, blends.metadata.hair_kept) == (True, keep_hair)
    assert not blends.metadata.is_equated
