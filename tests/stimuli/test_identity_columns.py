"""An identity column is never ignored, and never becomes a condition."""

import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import psychexp
from psychexp import UserError
from psychexp.analysis.data.report_images import find_anonymous_blends
from psychexp.stimuli.sets import StimulusSet

PERSON_INDICES = np.arange(48) // 12
ACTORS = np.array(["actor-w", "actor-x", "actor-y", "actor-z"])[PERSON_INDICES]
LABELS = np.array(["happy", "sad"])[np.arange(48) % 2]


def write_photos(directory, images):
    directory.mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / f"{index:02d}.png")
    return directory


@pytest.fixture(scope="module")
def four_person_photos(faces, tmp_path_factory):
    """Each photo is 70% one of four simulated faces and 30% a face that varies."""
    images = 0.7 * faces.pixels[PERSON_INDICES] + 0.3 * faces.pixels[::-1]
    return write_photos(tmp_path_factory.mktemp("four") / "photos", images.astype(np.uint8))


@pytest.fixture(scope="module")
def distinct_person_photos(faces, tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("distinct") / "photos", faces.pixels)


def prepare_set(photo_directory, directory, columns, **options):
    table = {"file": [f"{index:02d}.png" for index in range(48)], "label": LABELS} | columns
    pd.DataFrame(table).to_csv(directory / "labels.csv", index=False)
    if "finished" not in options:
        options |= {"aligned": True, "size": 64}
    return psychexp.prepare_stimuli(
        photo_directory, directory / "set", directory / "labels.csv", **options
    )


@pytest.mark.parametrize("name", ["actor", "Actor ID", "Schauspieler", "model", "subject_no"])
def test_column_named_for_a_person_gives_the_identities(four_person_photos, tmp_path, name):
    stimuli = prepare_set(four_person_photos, tmp_path, {name: ACTORS})
    assert stimuli.manifest.identity.tolist() == ACTORS.tolist()
    assert stimuli.metadata.conditions == ()


@pytest.mark.parametrize("options", [{}, {"finished": "srgb"}])
def test_column_with_clustered_images_requires_identity_option(
    four_person_photos, tmp_path, options
):
    with pytest.raises(UserError, match=r'--identity "kuka".*--identity none'):
        prepare_set(four_person_photos, tmp_path, {"kuka": ACTORS}, **options)
    assert not (tmp_path / "set").exists()
    stimuli = prepare_set(
        four_person_photos, tmp_path, {"kuka": ACTORS}, identity="kuka", **options
    )
    assert stimuli.groups.tolist() == PERSON_INDICES.tolist()
    assert stimuli.metadata.conditions == ()


def test_identity_none_keeps_the_column_as_a_condition(four_person_photos, tmp_path):
    stimuli = prepare_set(four_person_photos, tmp_path, {"actor": ACTORS}, identity="none")
    assert stimuli.groups.tolist() == list(range(48))
    assert stimuli.metadata.conditions == ("actor",)


@pytest.mark.parametrize("values", [np.arange(48) % 4, np.arange(48) // 2], ids=["nested", "pairs"])
def test_nested_or_paired_column_requires_identity_option(distinct_person_photos, tmp_path, values):
    with pytest.raises(UserError, match="--identity"):
        prepare_set(distinct_person_photos, tmp_path, {"kuka": values})


def test_ordinary_conditions_are_accepted(distinct_person_photos, tmp_path):
    rng = np.random.default_rng(0)
    columns = {
        "race": PERSON_INDICES,
        "Age group": np.arange(48) % 4,
        "tunne": rng.integers(0, 6, 48),
    }
    stimuli = prepare_set(
        distinct_person_photos, tmp_path, columns | {"ikä": rng.integers(18, 50, 48)}
    )
    assert stimuli.metadata.conditions == ("race", "Age group", "tunne")
    assert stimuli.groups.tolist() == list(range(48))


def test_second_identity_column_is_not_a_condition(four_person_photos, tmp_path):
    stimuli = prepare_set(
        four_person_photos, tmp_path, {"identity": PERSON_INDICES, "kuka": ACTORS}
    )
    assert stimuli.metadata.conditions == ()


@pytest.mark.parametrize("name", ["actor", "kuka"])
def test_set_with_unchecked_identities_loads_without_leakage(four_person_photos, tmp_path, name):
    set_directory = prepare_set(four_person_photos, tmp_path, {"view": PERSON_INDICES}).folder
    manifest = pd.read_csv(set_directory / "manifest.csv", dtype=str).drop(columns="view")
    manifest.assign(**{name: ACTORS}).to_csv(set_directory / "manifest.csv", index=False)
    metadata_text = re.sub(r"identity_column = .*\n", "", (set_directory / "set.toml").read_text())
    (set_directory / "set.toml").write_text(metadata_text.replace('"view"', f'"{name}"'))
    stimuli = StimulusSet.load(set_directory)
    assert stimuli.groups.tolist() == PERSON_INDICES.tolist()
    assert stimuli.metadata.conditions == ()
    assert not find_anonymous_blends(np.ones((1, 48)), stimuli.groups).any()
    assert len(set(stimuli.identities.values())) == 48  # so the study's trial plans still fit
