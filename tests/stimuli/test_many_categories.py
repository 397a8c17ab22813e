"""Sets with more than two categories."""

import numpy as np
import pytest
from PIL import Image

import psychexp
from psychexp.errors import UserError
from psychexp.stimuli.sets import StimulusSet
from psychexp.workflows.study import Study


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    return psychexp.generate_stimuli(tmp_path_factory.mktemp("sets") / "set", 18, recipe="families")


@pytest.mark.parametrize(
    ("directory_count", "is_labelled"), [(1, False), (3, True), (16, True), (17, False)]
)
def test_2_to_16_subdirectories_give_labels(tmp_path, directory_count, is_labelled):
    rng = np.random.default_rng(0)
    labels = [f"kind{index:02d}" for index in range(directory_count)]
    for label in labels:
        (tmp_path / "images" / label).mkdir(parents=True)
        image = rng.integers(0, 256, (32, 32), np.uint8)
        Image.fromarray(image).save(tmp_path / "images" / label / f"{label}-a.png")
    messages = []
    stimuli = psychexp.prepare_stimuli(
        tmp_path / "images", tmp_path / "set", finished="srgb", say=messages.append
    )
    assert stimuli.manifest.label.tolist() == (labels if is_labelled else [""] * directory_count)
    assert any("17 subfolders" in message for message in messages) == (directory_count == 17)


def test_label_signs_require_pair_and_exclude_other_categories(families):
    assert families.get_label_signs(("cedar", "alder")).tolist() == [1, 0, -1] * 6
    for categories in (("alder",), ("alder", "birch", "cedar")):
        with pytest.raises(UserError, match=f"pair of categories; got {len(categories)}"):
            families.get_label_signs(categories)


@pytest.mark.parametrize(
    ("categories", "message"),
    [
        (None, "has 3 categories.*--categories alder,birch"),
        (("alder", "birch", "cedar"), "two different categories"),
        (("alder", "oak"), "Correct --categories alder,oak"),
    ],
)
def test_blend_without_valid_pair_raises(families, tmp_path, categories, message):
    with pytest.raises(UserError, match=message):
        psychexp.blend_stimuli(families.folder, tmp_path / "set", categories=categories)


@pytest.mark.slow
def test_blend_of_named_pair_trains_only_on_that_pair(families, tmp_path):
    blends = psychexp.blend_stimuli(
        families.folder, tmp_path / "set", 3, categories=("Cedar", "alder")
    )
    assert blends.metadata.categories == ("cedar", "alder")
    family_means = families.pixels.reshape(6, 3, 256, 256).mean(axis=0)
    distances = np.linalg.norm(blends.pixels[:, None] - family_means, axis=(2, 3))
    assert distances[[0, 2]].argmin(axis=1).tolist() == [2, 0]
    psychexp.init(tmp_path / "study", blends.folder, say=lambda message: None)
    training_set = Study(tmp_path / "study").training_set
    assert training_set.labels[3:].tolist() == [1, -1] * 6
    assert len(training_set.pixels) == 12


@pytest.mark.slow
def test_morph_of_three_categories_requires_named_pair(families, tmp_path):
    study = psychexp.init(tmp_path / "study", families.folder, say=lambda message: None)
    with pytest.raises(UserError, match="has 3 categories"):
        psychexp.morph_stimuli(study, "prototype", tmp_path / "set")
    morphs = psychexp.morph_stimuli(
        study, "prototype", tmp_path / "set", "svm", 2, 3, categories=("cedar", "birch")
    )
    assert morphs.metadata.categories == ("cedar", "birch")
    assert set(StimulusSet.load(morphs.folder / "source").manifest.label) == {"birch", "cedar"}
    assert not morphs.manifest.identity.isin(families.manifest.identity[::3]).any()
    direction = families.pixels[1::3].mean(axis=0) - families.pixels[2::3].mean(axis=0)
    assert (np.diff(np.tensordot(morphs.pixels[:3], direction)) > 0).all()
