"""Recompressed and resized copies share an identity. Designed variants of one face do not."""

import cv2
import numpy as np
import pytest
from PIL import Image

import psychexp
from psychexp.stimuli.sets import StimulusSet


def prepare_groups(directory, images, **options):
    """Prepare `images` beside any existing photos, and return the cross-validation groups."""
    (directory / "photos").mkdir(exist_ok=True)
    for index, image in enumerate(images):
        pixels = np.rint(image).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(directory / "photos" / f"a{index:03d}.png")
    options = options or {"finished": "srgb"}
    stimuli = psychexp.prepare_stimuli(directory / "photos", directory / "set", **options)
    return stimuli.groups.tolist()


def write_jpeg_copies(directory, images):
    (directory / "photos").mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / "photos" / f"b{index}.jpg", quality=40 + 7 * index)


@pytest.mark.parametrize("options", [{"finished": "srgb"}, {"aligned": True, "size": 64}])
def test_jpeg_copies_share_an_identity(faces, tmp_path, options):
    write_jpeg_copies(tmp_path, faces.pixels[:8])
    assert prepare_groups(tmp_path, faces.pixels[:12], **options) == [*range(12), *range(8)]


def test_copies_are_joined_in_a_set_with_unchecked_identities(faces, tmp_path):
    write_jpeg_copies(tmp_path, faces.pixels[:4])
    prepare_groups(tmp_path, faces.pixels[:6])
    (tmp_path / "set/set.toml").write_text('encoding = "srgb"\n')
    path = tmp_path / "set/manifest.csv"
    manifest = StimulusSet.load(tmp_path / "set").manifest
    manifest.assign(identity=manifest.stimulus).to_csv(path, index=False)
    assert StimulusSet.load(tmp_path / "set").groups.tolist() == [*range(6), *range(4)]


def test_resized_copies_are_held_out_together_in_categorize(tmp_path):
    rng = np.random.default_rng(0)
    for category in "ab":
        directory = tmp_path / "images" / category
        directory.mkdir(parents=True)
        for index in range(3):
            pixels = np.kron(rng.integers(64, 192, (8, 8)), np.ones((24, 24))).astype(np.uint8)
            cv2.imwrite(str(directory / f"{index}.png"), pixels)
            resized_copy = Image.fromarray(pixels).resize((150, 150))
            resized_copy.save(directory / f"{index}-small.jpg", quality=70)
    summary = psychexp.categorize(tmp_path / "images", tmp_path / "out").summary
    assert (summary["images"], summary["folds"]) == (12, 6)


@pytest.mark.parametrize("step_count", [5, 21, 61])
def test_steps_of_undeclared_continuum_keep_separate_identities(faces, tmp_path, step_count):
    weights = np.linspace(0, 1, step_count)
    steps = [(1 - weight) * faces.pixels[0] + weight * faces.pixels[1] for weight in weights]
    assert prepare_groups(tmp_path, [*steps, *faces.pixels[2:6]]) == list(range(step_count + 4))


@pytest.mark.parametrize("noise_sd", [6, 12, 25])
def test_one_face_with_independent_noise_keeps_separate_identities(faces, tmp_path, noise_sd):
    noise = np.random.default_rng(0).normal(0, noise_sd, (12, 256, 256))
    assert prepare_groups(tmp_path, faces.pixels[np.arange(12) // 3] + noise) == list(range(12))
