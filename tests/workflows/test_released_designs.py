"""Stored studies with factors, QUEST+ or joined participant data load completely and resume."""

import json
import shutil

import pandas as pd
import pytest
from support.fake_lab import create_virtual_rig_patches
from support.shared_data import REPOSITORY_ROOT

import psychexp

FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests/fixtures/format-1-designs"


def read_trial_records(path):
    records = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return [record for record in records if record["type"] == "trial"]


def read_text_table(study, name):
    path = study / f"results/tables/{name}.csv"
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def describe_presentation(record):
    """Return what a trial presented, without the times that depend on the rig's clock."""
    images = [segment.get("image") for segment in record.get("segments", [])]
    return record["stimulus"], record["label"], record.get("conditions"), record["response"], images


@pytest.mark.parametrize("name", ["factors", "quest", "joined"])
def test_every_stored_trial_and_condition_is_read(name, tmp_path):
    study = shutil.copytree(FIXTURE_DIRECTORY / name, tmp_path / name)
    psychexp.analyze(study, "behaviour", report=False)
    expected = read_text_table(FIXTURE_DIRECTORY / name, "trials").drop(columns="excluded")
    actual = read_text_table(study, "trials")
    pd.testing.assert_frame_equal(actual[expected.columns], expected)
    paths = list((FIXTURE_DIRECTORY / name / "sessions").iterdir())
    assert len(actual) == sum(len(read_trial_records(path)) for path in paths)
    for path in paths:
        assert (study / "sessions" / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize(("name", "subject"), [("factors", "006"), ("quest", "002")])
def test_unfinished_session_resumes_with_the_same_trials(name, subject, tmp_path, monkeypatch):
    replacements, module = create_virtual_rig_patches()
    for attribute, value in replacements.items():
        monkeypatch.setattr(module, attribute, value)
    study = shutil.copytree(FIXTURE_DIRECTORY / name, tmp_path / name)
    (path,) = (study / "sessions").glob(f"sub-{subject}_*")
    stored_bytes = path.read_bytes()

    assert psychexp.run(study, subject) == path

    assert path.read_bytes().startswith(stored_bytes)
    expected = read_trial_records(FIXTURE_DIRECTORY / "resumed" / f"{name}.jsonl")
    actual = read_trial_records(path)
    assert list(map(describe_presentation, actual)) == list(map(describe_presentation, expected))
