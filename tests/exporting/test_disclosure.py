"""Columns that describe participants are exported only if they are allowed or declared."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support.fake_lab import update_settings
from support.shared_data import REPOSITORY_ROOT
from support.stimulus_factories import make_colour_set

import psychexp
from psychexp.exporting.bids import anonymize_ages


def read_all_text(directory):
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


def read_tsv(path):
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)


@pytest.fixture
def joined_study(tmp_path):
    """A stored study whose trials have the joined columns diagnosis and handedness."""
    return shutil.copytree(
        REPOSITORY_ROOT / "tests/fixtures/format-1-designs/joined", tmp_path / "study"
    )


def test_joined_columns_are_withheld_unless_allowed(joined_study, tmp_path, capsys):
    psychexp.export_bids(joined_study, tmp_path / "bids", fields=["handedness"])
    text = read_all_text(tmp_path / "bids")
    assert "diagnosis" not in text
    assert "anxiety" not in text
    participants = read_tsv(tmp_path / "bids/participants.tsv")
    assert participants.handedness.tolist() == ["left", "left", "right", "right"]
    trials = read_tsv(next((tmp_path / "bids").rglob("*_beh.tsv")))
    assert set(trials["size"]) == {"big", "small"}
    assert capsys.readouterr().out.splitlines() == [
        "Exported participant fields: handedness.",
        "Exported conditions of the trials: size, handedness.",
        "Withheld, unless named in --fields: diagnosis.",
    ]


def test_only_a_declared_factor_is_exported_without_being_allowed(joined_study, tmp_path):
    update_settings(joined_study / "analysis.toml", contrasts={"factors": ["diagnosis"]})
    psychexp.export_bids(joined_study, tmp_path / "bids", fields=[])
    text = read_all_text(tmp_path / "bids")
    assert "anxiety" in text
    assert "handedness" not in text


def test_default_fields_do_not_disclose_the_people_in_the_images(tmp_path):
    columns = {"age": ["young", "old", "old"] * 8, "religion": ["faith-a"] * 12 + ["faith-b"] * 12}
    stimuli = make_colour_set(tmp_path, 48, 24, **columns)
    study = psychexp.init(tmp_path / "study", stimuli.folder)
    psychexp.simulate(study, "prototype", 2)
    psychexp.export_bids(study, tmp_path / "bids")
    text = read_all_text(tmp_path / "bids")
    assert "young" not in text
    assert "faith-a" not in text
    assert "religion" not in text


def test_stored_impossible_age_is_not_exported():
    table = pd.DataFrame({"age": ["250", "95", "31 years", "-3", "1931-05-02"]})
    assert anonymize_ages(table, {}).age.tolist() == ["n/a", "89", "31", "n/a", "n/a"]


def test_imported_sessions_export_no_rt_start_or_unrecorded_flags(joined_study, tmp_path):
    psychexp.export_bids(joined_study, tmp_path / "bids")
    path = next((tmp_path / "bids").rglob("*_beh.tsv"))
    assert np.unique(read_tsv(path)[["two_keys", "shown_again", "feedback"]]).tolist() == ["n/a"]
    sidecar = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    assert "first frame" not in sidecar["response_time"]["Description"]
