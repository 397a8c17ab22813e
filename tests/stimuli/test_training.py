"""Matching a separate training set to the study's stimuli."""

import shutil

import numpy as np
import pytest
from support.shared_data import require_shared_path
from support.stimulus_factories import make_finished_set

import psychexp
from psychexp.stimuli.training import TrainingSet

pytestmark = pytest.mark.slow

CATEGORIES = ("female", "male")
NOISE = np.random.default_rng(0).integers(30, 220, (16, 10, 12), dtype=np.uint8)


def list_shared_identity_pairs(training):
    """Return [study index, training index] for each pair of images with one identity."""
    study_groups, training_groups = np.split(training.groups, [len(training.study_stimuli)])
    return np.argwhere(study_groups[:, None] == training_groups).tolist()


def test_copies_and_equal_identities_are_merged_but_equal_image_names_are_not(tmp_path):
    study_stimuli = make_finished_set(tmp_path / "a", NOISE[:4], identity=["", "", "p1", ""])
    source = make_finished_set(
        tmp_path / "b", NOISE[[4, 5, 6, 1, 7]], identity=["p1", "", "", "", ""]
    )
    training = TrainingSet(source, study_stimuli, CATEGORIES)
    assert list_shared_identity_pairs(training) == [[1, 3], [2, 0]]
    assert training.shared_identity_count == 2
    assert training.labels.tolist() == [0, 0, 0, 0, -1, 1, -1, 1, -1]
    assert training.list_name_collisions() == ["000", "001", "002", "003"]


def test_generated_sets_share_identities_only_with_equal_seed(faces, tmp_path):
    same_seed_set = psychexp.generate_stimuli(tmp_path / "0", 12, seed=0)
    other_seed_set = psychexp.generate_stimuli(tmp_path / "1", 12, seed=1)
    assert list_shared_identity_pairs(TrainingSet(same_seed_set, faces, CATEGORIES)) == [
        [index, index] for index in range(12)
    ]
    assert list_shared_identity_pairs(TrainingSet(other_seed_set, faces, CATEGORIES)) == []


def test_photos_prepared_twice_are_matched_in_level_and_identity(london, tmp_path):
    data_directory = require_shared_path("data/london")
    names = set(london.manifest.stimulus[:10])
    (tmp_path / "photos").mkdir()
    for path in (data_directory / "photos").iterdir():
        if path.stem in names:
            shutil.copyfile(path, tmp_path / "photos" / path.name)
    subset = psychexp.prepare_stimuli(
        tmp_path / "photos", tmp_path / "few", data_directory / "labels.csv", background=128
    )
    training = TrainingSet(subset, london, CATEGORIES)
    assert np.abs(subset.pixels - london.pixels[:10].astype(int)).mean() > 30
    assert np.abs(training.pixels - london.pixels[:10].astype(int)).mean() < 0.5
    assert list_shared_identity_pairs(training) == [[index, index] for index in range(10)]


def test_training_set_is_converted_to_study_encoding(tmp_path):
    linear_set = make_finished_set(tmp_path / "b", NOISE[8:], "linear")
    training = TrainingSet(linear_set, make_finished_set(tmp_path / "a", NOISE[:8]), CATEGORIES)
    expected = 255 * (1.055 * (NOISE[8:] / 255) ** (1 / 2.4) - 0.055)
    assert np.abs(training.pixels - expected).max() < 0.51


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (NOISE[:, :8], CATEGORIES, "12 × 8 px, but the study's are 12 × 10"),
        (NOISE, ("cat", "dog"), "the labels cat, dog, but"),
        (NOISE, ("male",), "the labels male, but"),
    ],
)
def test_mismatched_size_or_labels_are_rejected(tmp_path, images, labels, message):
    study_stimuli = make_finished_set(tmp_path / "a", NOISE)
    source = make_finished_set(tmp_path / "b", images, labels=labels)
    with pytest.raises(psychexp.UserError, match=message):
        _ = TrainingSet(source, study_stimuli, CATEGORIES).pixels
