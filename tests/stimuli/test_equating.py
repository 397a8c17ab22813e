"""Equating of images with highlights, and of colour images."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.fake_lab import PIXELS_ONLY, update_settings

import psychexp
from psychexp.errors import UserError
from psychexp.files.colour import decode_srgb

MEAN_SRGB = (90, 70, 55)
LUMINANCE_WEIGHTS = (0.2126, 0.7152, 0.0722)


def write_photos(directory, image_count=4, has_highlight=False):
    """Write reddish noise. The first image may have a highlight of ten times its mean luminance."""
    (directory / "photos").mkdir()
    for index in range(image_count):
        noise = np.random.default_rng(index).uniform(0.7, 1.3, (8, 8, 1)) * MEAN_SRGB
        image = np.array(Image.fromarray(np.uint8(noise)).resize((256, 256), Image.BILINEAR))
        if has_highlight and index == 0:
            image[100:125, 110:135] = 230
        Image.fromarray(image).save(directory / "photos" / f"{index}.png")


def prepare_aligned_set(directory, name, **options):
    return psychexp.prepare_stimuli(directory / "photos", directory / name, aligned=True, **options)


def test_highlight_in_one_image_reduces_contrast_of_others_by_at_most_20_percent(tmp_path):
    write_photos(tmp_path, has_highlight=True)
    stimuli = prepare_aligned_set(tmp_path, "set")
    photo = np.array(Image.open(tmp_path / "photos/1.png"))
    photo_luminance = decode_srgb(photo / 255) @ LUMINANCE_WEIGHTS
    centre = np.s_[90:166, 90:166]
    # At 80% of the contrast about level 85, black maps to level 17.
    _, black_level = np.polyfit(
        photo_luminance[centre].ravel(), stimuli.pixels[1][centre].ravel(), 1
    )
    assert black_level == pytest.approx(17, abs=0.5)
    assert stimuli.metadata.rolled_off
    assert stimuli.pixels.max() < 255
    assert np.abs(stimuli.pixels.mean(axis=(1, 2)) - 85).max() < 0.05

    measurements = stimuli.manifest.iloc[:, 5:].astype(float)
    assert measurements.contrast_kept[0] < 0.6
    assert measurements.contrast_kept[1:].min() > 0.78
    highlight_fraction = 25**2 / measurements.area_px[0]
    assert measurements.rolled_off_share[0] == pytest.approx(highlight_fraction, rel=0.2)

    equal_rms_stimuli = prepare_aligned_set(tmp_path, "equal", equal_rms=True)
    rms_contrasts = equal_rms_stimuli.manifest.rms_contrast.astype(float)
    assert rms_contrasts.max() / rms_contrasts.min() < 1.01


def test_colour_set_preserves_hue_and_matches_luminance_of_grey_set(tmp_path):
    write_photos(tmp_path, has_highlight=True)
    grey_set = prepare_aligned_set(tmp_path, "grey", size=128)
    colour_set = prepare_aligned_set(tmp_path, "rgb", size=128, colour=True)
    assert colour_set.metadata.colour
    assert colour_set.image(1).shape == (128, 128, 3)
    # Resampling undershoots beside the highlight, and each channel is clipped at zero there.
    assert (np.abs(colour_set.pixels.astype(int) - grey_set.pixels) > 1).mean() < 0.002
    assert (colour_set.image(1)[0, 0] == colour_set.metadata.background_level).all()

    red, green, blue = colour_set.image(1)[50:78, 50:78].mean(axis=(0, 1))
    expected_rgb = decode_srgb(np.array(MEAN_SRGB) / 255)
    expected_ratios = expected_rgb[::2] / expected_rgb[1]
    assert [red / green, blue / green] == pytest.approx(expected_ratios, rel=0.04)
    area_fractions = grey_set.manifest.area_px.astype(int) / 128**2
    assert area_fractions.tolist() == pytest.approx([0.42] * 4, abs=0.005)


def test_size_above_limit_is_rejected(tmp_path):
    write_photos(tmp_path, has_highlight=True)
    with pytest.raises(UserError, match="--size must be"):
        prepare_aligned_set(tmp_path, "set", size=9000)


def test_extra_label_columns_are_copied_to_manifest_and_analysed(tmp_path):
    write_photos(tmp_path, 32)
    indices = np.arange(32)
    table = {
        "file": indices,
        "label": np.where(indices % 2, "b", "a"),
        "code": indices % 2,
        "View": np.where(indices // 2 % 2, "up", "down"),
        "level": indices,
        "sha256": "x",
    }
    pd.DataFrame(table).to_csv(tmp_path / "labels.csv", index=False)
    stimuli = prepare_aligned_set(tmp_path, "set", labels=tmp_path / "labels.csv", size=32)
    assert {"code", "View", "level", "given_sha256"} <= set(stimuli.manifest)

    study = psychexp.init(tmp_path / "study", stimuli.folder, seed=1)
    update_settings(study / "analysis.toml", comparison=PIXELS_ONLY)
    psychexp.simulate(study, "guess", 4)
    results = psychexp.analyze(study, "behaviour", report=False)
    trials = results.tables["trials"]
    is_expected_up = trials.stimulus.astype(int) // 2 % 2 == 1
    assert (is_expected_up == (trials.View == "up")).all()
    assert set(results.tables["contrasts"].factor) == {"View", "label", "View × label"}
