"""Copies of an image share one identity and one label."""

import hashlib
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import psychexp
from psychexp import UserError
from psychexp.sessions.reader import read_session
from psychexp.stimuli.sets import StimulusSet
from psychexp.workflows.study import Study


def read_manifest(directory):
    return pd.read_csv(directory / "manifest.csv", dtype=str)


def copy_image(directory, source_row, target_row):
    """Overwrite the image in `target_row` with that in `source_row`, in a file with other bytes."""
    rows = read_manifest(directory)
    with Image.open(directory / rows.file[source_row]) as image:
        image.save(directory / rows.file[target_row], compress_level=0)
    content = (directory / rows.file[target_row]).read_bytes()
    rows.loc[target_row, "sha256"] = hashlib.sha256(content).hexdigest()
    rows.to_csv(directory / "manifest.csv", index=False)


@pytest.mark.parametrize("mode", ["aligned", "finished", "eyes"])
def test_copies_of_a_photo_share_an_identity_and_a_label(faces, tmp_path, mode):
    photo_directory = tmp_path / "photos"
    photo_directory.mkdir()
    names = ["a.png", "b.png", "c.bmp", "d.png", "e.png"]
    for name, image_index in zip(names, [0, 1, 1, 2, 3], strict=True):
        image = Image.fromarray(faces.pixels[image_index])
        image.convert("RGB" if "bmp" in name else "L").save(photo_directory / name)
    rows = pd.DataFrame({"file": names, "label": list("ffffm"), "identity": [*"ppqq", ""]})
    rows = rows.assign(left_x=range(80, 85), left_y=105, right_x=170, right_y=105)
    table_path = tmp_path / "table.csv"
    rows.to_csv(table_path)
    option_values = {"aligned": True, "finished": "srgb", "eyes": table_path}
    options = {mode: option_values[mode]}
    stimuli = psychexp.prepare_stimuli(photo_directory, tmp_path / "set", table_path, **options)
    assert read_manifest(stimuli.folder).identity.tolist() == [*"pppp", "e"]
    rows.assign(label=list("ffmmm")).to_csv(table_path)
    with pytest.raises(UserError, match=r"two labels: b \(f\) and c \(m\)"):
        psychexp.prepare_stimuli(photo_directory, tmp_path / "other", table_path, **options)
    assert not (tmp_path / "other").exists()


def test_copies_in_existing_set_are_merged_without_rewriting_manifest(faces, tmp_path):
    directory = shutil.copytree(faces.folder, tmp_path / "set")
    copy_image(directory, 0, 2)
    copy_image(directory, 4, 6)
    rows = read_manifest(directory)
    rows.loc[[2, 6], "identity"] = "someone"
    rows.to_csv(directory / "manifest.csv", index=False)
    original_bytes = (directory / "manifest.csv").read_bytes()
    groups = StimulusSet.load(directory).groups
    assert np.flatnonzero(groups == groups[0]).tolist() == [0, 2, 4, 6]
    assert len(set(groups)) == 45
    assert (directory / "manifest.csv").read_bytes() == original_bytes


def test_study_with_conflicting_labels_loads_but_rejects_training(study, tmp_path):
    copy_image(study / "stimuli", 0, 1)
    assert len(Study(study).stimuli) == 48
    for run_command in (
        lambda: psychexp.recover(study, 2, 1),
        lambda: psychexp.simulate(study, "guess", 1),
        lambda: psychexp.init(tmp_path / "new", study / "stimuli"),
    ):
        with pytest.raises(UserError, match="the same image has two labels"):
            run_command()


def test_practice_and_test_identities_are_disjoint(faces, tmp_path):
    directory = shutil.copytree(faces.folder, tmp_path / "set")
    rows = read_manifest(directory).assign(identity=[f"p{index % 16}" for index in range(48)])
    rows.to_csv(directory / "manifest.csv", index=False)
    identity_by_stimulus = dict(zip(rows.stimulus, rows.identity, strict=True))
    study = psychexp.init(tmp_path / "study", directory, seed=1)
    for path in psychexp.simulate(study, "guess", 4):
        trials = pd.DataFrame(read_session(path).trials)
        identities_by_phase = (
            trials.stimulus.map(identity_by_stimulus).groupby(trials.phase).agg(set)
        )
        assert trials.phase.value_counts().to_dict() == {"test": 36, "practice": 8}
        assert not identities_by_phase["practice"] & identities_by_phase["test"]
