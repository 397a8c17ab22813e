"""The report's figures: anonymity of the images, and font fallback."""

import shutil
import subprocess

import cv2
import numpy as np
import pytest
from matplotlib.figure import Figure
from support.fake_lab import PIXELS_ONLY, update_settings

import psychexp
from psychexp.report.page import save_figure


def compute_max_similarity(results, stimuli):
    """Return the largest |r| of a result image with a stimulus, both minus the mean stimulus."""
    thumbnails = np.array(
        [cv2.resize(image, (128, 128), interpolation=cv2.INTER_AREA) for image in stimuli.pixels]
    )
    originals = (
        stimuli.metadata.convert_to_srgb(thumbnails).reshape(len(thumbnails), -1).astype(float)
    )
    mean_image = originals.mean(axis=0)
    images = [image.ravel() for group in results.pictures.values() for image in group.values()]
    # Signed images are differences already.
    centered_images = [image - mean_image if image.dtype == np.uint8 else image for image in images]
    correlations = np.corrcoef(centered_images, originals - mean_image)
    return np.abs(correlations[: len(centered_images), len(centered_images) :]).max()


def test_real_people_appear_only_as_averages_by_default(simulated, faces):
    update_settings(simulated / "stimuli/set.toml", synthetic=False)
    update_settings(simulated / "analysis.toml", comparison={"models": ["prototype", "rvm"]})
    results = psychexp.analyze(simulated, ["comparison", "sustain"], report=False)
    titles = [title for images in results.pictures.values() for title in images]
    assert not set(titles) & set(faces.manifest.stimulus)
    assert len(results.pictures["support_vectors"]) == 2
    assert compute_max_similarity(results, faces) < 0.9
    update_settings(simulated / "analysis.toml", report={"photos": True})
    results = psychexp.analyze(simulated, "comparison", report=False)
    assert compute_max_similarity(results, faces) > 0.99


@pytest.mark.slow
def test_morphs_of_real_people_are_withheld(study, faces, tmp_path):
    update_settings(study / "stimuli/set.toml", synthetic=False)
    morphs = psychexp.morph_stimuli(study, "prototype", tmp_path / "morphs", faces=3, steps=5)
    morph_study = psychexp.init(tmp_path / "morph_study", morphs.folder)
    psychexp.simulate(morph_study, "prototype", 3)
    update_settings(morph_study / "analysis.toml", comparison=PIXELS_ONLY)
    results = psychexp.analyze(morph_study, ["comparison", "sustain"], report=False)
    # The rules' decision images blend the whole training set, so they identify nobody.
    assert len(results.pictures) > 1
    assert {name for name, images in results.pictures.items() if images} <= {"model_images"}
    assert compute_max_similarity(results, faces) < 0.9


@pytest.mark.parametrize(("language", "letters"), [("zh", "猫狗"), ("th", "แม")])
def test_non_latin_scripts_use_an_installed_font(tmp_path, language, letters):
    if not shutil.which("fc-list") or not subprocess.check_output(["fc-list", f":lang={language}"]):
        pytest.skip(f"needs a font for {language}")
    for index, letter in enumerate(letters):

        def draw_letter(letter=letter):
            figure = Figure((1, 1))
            figure.text(0.2, 0.3, letter, size=30)
            return figure

        save_figure(draw_letter, tmp_path / str(index))
    # Missing letters of one script are all drawn as the same box.
    assert (tmp_path / "0.png").read_bytes() != (tmp_path / "1.png").read_bytes()
