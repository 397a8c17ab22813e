"""Stimulus sets made from finished colour images."""

import numpy as np
import pytest
from PIL import Image
from support.fake_lab import PIXELS_ONLY, update_settings
from support.stimulus_factories import make_finished_set

import psychexp
from psychexp.representations.images import Images
from psychexp.stimuli.sets import StimulusSet

PHOTOS = np.random.default_rng(0).integers(0, (256, 160, 60), (24, 12, 16, 3), dtype=np.uint8)


def encode_srgb(linear):
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize("encoding", ["srgb", "linear"])
def test_colour_set_provides_rgb_images_and_their_luminance(tmp_path, encoding):
    stimuli = make_finished_set(tmp_path / "set", PHOTOS, encoding)
    np.testing.assert_array_equal(Image.open(stimuli.folder / "003.png"), PHOTOS[3])
    np.testing.assert_array_equal(stimuli.image(3), PHOTOS[3])
    linear_rgb = PHOTOS / 255
    if encoding == "srgb":
        linear_rgb = np.where(
            linear_rgb <= 0.04045, linear_rgb / 12.92, ((linear_rgb + 0.055) / 1.055) ** 2.4
        )
    luminance = linear_rgb @ [0.2126, 0.7152, 0.0722]
    expected_grey = encode_srgb(luminance) if encoding == "srgb" else luminance
    assert np.abs(stimuli.pixels - 255 * expected_grey).max() < 0.501
    assert (
        np.abs(
            Images.from_stimulus_sets(stimuli).get_srgb_image(3) - 255 * encode_srgb(linear_rgb[3])
        ).max()
        < 0.501
    )
    contact_sheet = np.asarray(Image.open(stimuli.folder / "contact-sheet.jpg"))
    red, _, blue = contact_sheet[:90].mean(axis=(0, 1))
    assert red > blue + 50


def test_grey_images_stored_as_rgb_give_grey_set(tmp_path):
    stimuli = make_finished_set(tmp_path / "set", PHOTOS[..., [0, 0, 0]])
    assert not stimuli.metadata.colour
    assert np.ndim(Image.open(stimuli.folder / "000.png")) == 2
    np.testing.assert_array_equal(
        Images.from_stimulus_sets(stimuli).get_srgb_image(0), PHOTOS[0][..., [0, 0, 0]]
    )


def test_images_that_differ_only_in_hue_are_not_copies(tmp_path):
    grey_image = make_finished_set(tmp_path / "first", PHOTOS).pixels[0]
    stimuli = make_finished_set(tmp_path / "set", [PHOTOS[0], grey_image, PHOTOS[0]])
    np.testing.assert_array_equal(stimuli.pixels[0], stimuli.pixels[1])
    assert StimulusSet.load(stimuli.folder).groups.tolist() == [0, 1, 0]


@pytest.mark.slow
def test_colour_study_is_reported_and_exported_in_colour(tmp_path):
    study = psychexp.init(tmp_path / "study", make_finished_set(tmp_path / "set", PHOTOS).folder)
    comparison = {"models": ["prototype"], "repeats": 1, "bootstrap": 100} | PIXELS_ONLY
    exclude = {"below_chance": False}
    update_settings(
        study / "analysis.toml", comparison=comparison, report={"photos": True}, exclude=exclude
    )
    psychexp.simulate(study, "prototype", 3)
    results = psychexp.analyze(study, "comparison")
    for image in results.pictures["support_vectors"].values():
        assert image[..., 0].mean() > image[..., 2].mean() + 50
    report_html = (study / "results/report.html").read_text(encoding="utf-8")
    assert "24 colour images of 16 × 12" in report_html
    psychexp.export_bids(study, tmp_path / "bids", photos=True)
    assert "8-bit colour" in (tmp_path / "bids/README").read_text(encoding="utf-8")
