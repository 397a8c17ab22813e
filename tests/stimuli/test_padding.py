"""Finished images of unequal size."""

import numpy as np
import pytest
from PIL import Image

import psychexp
from psychexp.errors import UserError


def prepare_images(directory, images):
    """Return the finished set of `images`, and the text of its messages."""
    (directory / "images").mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / f"images/image{index}.png")
    messages = []
    stimuli = psychexp.prepare_stimuli(
        directory / "images", directory / "set", finished="srgb", say=messages.append
    )
    return stimuli, " ".join(messages)


def draw_patch(shape, surround_level, seed=0):
    """Return noise inside a border of `surround_level`, which is 4 px wide."""
    image = np.full(shape, surround_level, np.uint8)
    interior = image[4:-4, 4:-4]
    interior[:] = np.random.default_rng(seed).integers(0, 256, interior.shape)
    return image


def test_images_are_centred_on_their_common_surround(tmp_path):
    images = [draw_patch((40, 60), 200), draw_patch((50, 31, 3), 200, seed=1)]
    stimuli, text = prepare_images(tmp_path, images)
    assert (stimuli.metadata.background_level, stimuli.metadata.padded) == (200, True)
    expected_first = np.pad(images[0], ((5, 5), (0, 0)), constant_values=200)
    expected_second = np.pad(images[1], ((0, 0), (14, 15), (0, 0)), constant_values=200)
    np.testing.assert_array_equal(stimuli.pixels[0], expected_first)
    np.testing.assert_array_equal(stimuli.image(1), expected_second)
    assert "2 of 2 were centred on a canvas of 60 × 50 px" in text
    assert "rectangle" not in text


def test_padding_is_background_and_not_measured_when_surrounds_differ(tmp_path):
    images = [draw_patch((60, 60), 250), draw_patch((30, 30), 40, seed=1)]
    stimuli, text = prepare_images(tmp_path, images)
    background_level = stimuli.metadata.background_level
    assert 40 < background_level < 250
    expected = np.pad(images[1], 15, constant_values=background_level)
    np.testing.assert_array_equal(stimuli.pixels[1], expected)
    assert float(stimuli.manifest.mean_level[1]) == pytest.approx(images[1].mean())
    assert "rectangle of its own size: image0, image1" in text


def test_equal_sizes_are_not_reported_as_padded(tmp_path):
    stimuli, text = prepare_images(tmp_path, [draw_patch((40, 40), 90, seed) for seed in (0, 1)])
    assert "padded" not in (stimuli.folder / "set.toml").read_text()
    assert "canvas" not in text


def test_sizes_that_differ_over_four_times_raise(tmp_path):
    images = [draw_patch((40, 161), 90), draw_patch((40, 40), 90)]
    with pytest.raises(UserError, match=r"image0.png is 161 px wide, but .*image1.png is 40 px"):
        prepare_images(tmp_path, images)
    assert not (tmp_path / "set").exists()
