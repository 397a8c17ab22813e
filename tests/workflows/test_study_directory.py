"""A study directory loses no data, and retains no data of a withdrawn subject."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support.fake_lab import update_settings

import psychexp
from psychexp import UserError

RETAINED_SEED = 12121
WITHDRAWN_SEED = 98789


def write_log(path, subject, seed):
    """Write a log of 20 trials and return `path`. Each RT ends in `seed`, so it is searchable."""
    rng = np.random.default_rng(seed)
    labels = ["cat", "dog"] * 10
    responses = ["dog", *labels[1:]]
    rts = [f"0.{rt_ms}{seed}" for rt_ms in rng.integers(400, 999, 20)]
    log = pd.DataFrame({"subject": subject, "label": labels, "response": responses, "rt": rts})
    path.parent.mkdir(exist_ok=True)
    log.to_csv(path, index=False)
    return path


@pytest.fixture
def imported_study(tmp_path):
    """Return the path of a study with the subjects "stays" and "quits", imported from logs/."""
    write_log(tmp_path / "logs/a.csv", "stays", RETAINED_SEED)
    write_log(tmp_path / "logs/b.csv", "quits", WITHDRAWN_SEED)
    psychexp.import_logs(tmp_path / "imported", tmp_path / "logs")
    return tmp_path / "imported"


def analyze_behaviour(study):
    return psychexp.analyze(study, "behaviour", report=False)


def list_analysed_subjects(study):
    return analyze_behaviour(study).tables["subjects"].subject.tolist()


def list_status_subjects(study):
    status_table, _ = psychexp.status(study)
    return status_table.subject.tolist()


def find_withdrawn_data(directory):
    """Return the files under `directory` that contain an RT of the subject "quits"."""
    rt_suffix = str(WITHDRAWN_SEED).encode()
    paths = (path for path in directory.rglob("*") if path.is_file())
    return [path for path in paths if rt_suffix in path.read_bytes()]


def find_session(study, subject):
    return next((study / "sessions").rglob(f"sub-{subject}_*"))


def test_sessions_in_subdirectories_are_read_and_deduplicated(imported_study):
    subdirectory = imported_study / "sessions/room b"
    subdirectory.mkdir()
    moved_session = shutil.move(find_session(imported_study, "quits"), subdirectory)
    complete_session = find_session(imported_study, "stays")
    lines = complete_session.read_bytes().splitlines(keepends=True)
    (subdirectory / "earlier.jsonl").write_bytes(b"".join(lines[:9]))
    shutil.copy(complete_session, subdirectory)
    status_table, _ = psychexp.status(imported_study)
    assert status_table.trials.tolist() == ["20/20"] * 2

    psychexp.rename(moved_session, "other")
    original_session = next((imported_study / "renamed").iterdir())
    shutil.copy(original_session, subdirectory)
    assert list_analysed_subjects(imported_study) == ["other", "stays"]

    psychexp.withdraw(imported_study, "other")
    assert not find_withdrawn_data(imported_study)


def test_session_with_bom_and_crlf_is_read(imported_study):
    path = find_session(imported_study, "stays")
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert list_analysed_subjects(imported_study) == ["quits", "stays"]


@pytest.mark.parametrize("is_renamed", [False, True])
def test_withdrawal_persists_after_reimport_and_restore(imported_study, tmp_path, is_renamed):
    backup_directory = shutil.copytree(imported_study / "sessions", tmp_path / "backup")
    subject = "quits"
    if is_renamed:
        subject = "left"
        psychexp.rename(find_session(imported_study, "quits"), subject)
    psychexp.withdraw(imported_study, subject)
    psychexp.import_logs(imported_study, tmp_path / "logs")
    assert not find_withdrawn_data(imported_study)

    shutil.copytree(backup_directory, imported_study / "sessions", dirs_exist_ok=True)
    assert list_analysed_subjects(imported_study) == ["stays"]
    assert list_status_subjects(imported_study) == ["stays"]
    assert "withdrawn" in psychexp.export_bids(imported_study, tmp_path / "bids")[0]
    assert not find_withdrawn_data(tmp_path / "bids")
    assert not find_withdrawn_data(imported_study / "results")
    psychexp.withdraw(imported_study, subject)
    assert not find_withdrawn_data(imported_study)


# Runs each command on copies of a study, and exits without cleanup at its first, third, fifth, …
# file modification. The interrupted copies remain as killed-*, beside the study.
CRASH_INJECTION_SCRIPT = """
import gc, os, sys
from pathlib import Path
from shutil import copytree

from psychexp import analyze, export_bids, import_logs, rename, withdraw

CRASH_EXIT_CODE = 9

def count_down_to_crash(event, arguments):
    global remaining_count
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if is_write or event in ("os.rename", "os.remove", "os.rmdir"):
        remaining_count -= 1
        if remaining_count == 0:
            os._exit(CRASH_EXIT_CODE)

source_study = Path(sys.argv[1])
log_directory = sys.argv[2]
commands = {
    "analyze": lambda study: analyze(study, "behaviour", report=False),
    "export": lambda study: export_bids(study, study / "bids"),
    "import": lambda study: import_logs(study, log_directory, replace=True, keep="label"),
    "rename": lambda study: rename(next(study.glob("sessions/sub-quits*")), "left"),
    "withdraw": lambda study: withdraw(study, "quits"),
}
for name, run_command in commands.items():
    # A complete run before forking loads the modules that each child would otherwise import.
    run_command(copytree(source_study, source_study.with_name(f"warm-up-{name}")))
    gc.freeze()
    for remaining_count in range(1, 200, 2):
        study = copytree(source_study, source_study.with_name(f"killed-{name}-{remaining_count}"))
        if os.fork() == 0:
            sys.addaudithook(count_down_to_crash)
            run_command(study)
            os._exit(0)
        _, wait_status = os.wait()
        exit_code = os.waitstatus_to_exitcode(wait_status)
        if exit_code != CRASH_EXIT_CODE:
            assert exit_code == 0
            os.rename(study, study.with_name(f"completed-{name}"))
            break
"""


@pytest.mark.skipif(os.name != "posix", reason="needs os.fork")
@pytest.mark.slow
def test_withdrawal_deletes_all_trials_after_any_command_crashes(imported_study, tmp_path):
    analyze_behaviour(imported_study)
    command = [sys.executable, "-c", CRASH_INJECTION_SCRIPT, imported_study, tmp_path / "logs"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    interrupted_studies = list(tmp_path.glob("killed-*"))
    assert len(interrupted_studies) > 20
    for study in interrupted_studies:
        is_renamed = "left" in list_status_subjects(study)
        psychexp.withdraw(study, "left" if is_renamed else "quits")
        assert not find_withdrawn_data(study), study.name
        assert set(list_status_subjects(study)) == {"stays"}


def test_withdrawal_works_without_summary_and_reports_user_files(imported_study):
    analyze_behaviour(imported_study)
    (imported_study / "results/summary.json").unlink()
    user_file = imported_study / "results/tables/custom.csv"
    user_file.write_text("user data")
    shutil.copytree(imported_study / "results", imported_study / ".results.0123abcd")
    psychexp.withdraw(imported_study, "quits")
    assert not find_withdrawn_data(imported_study)
    assert user_file.exists()

    messages = []
    psychexp.withdraw(imported_study, "quits", say=messages.append)
    assert user_file.name in messages[0]


def test_command_does_not_overwrite_results_of_another_command(imported_study, faces, tmp_path):
    analyze_behaviour(imported_study)
    trials_path = imported_study / "results/tables/trials.csv"
    original_trials = trials_path.read_bytes()
    for row in faces.manifest.head(8).itertuples():
        category_directory = tmp_path / "objects" / row.label
        category_directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(faces.folder / row.file, category_directory)
    with pytest.raises(UserError, match="results of `psychexp analyze`"):
        psychexp.categorize(tmp_path / "objects", imported_study / "results")
    assert trials_path.read_bytes() == original_trials
    assert "tables/trials.csv" in analyze_behaviour(imported_study).replaced


def test_demo_rejects_an_existing_study(study):
    with pytest.raises(UserError, match="did not make"):
        psychexp.demo(study)
    assert not list((study / "sessions").iterdir())


def test_init_treats_directory_with_only_ds_store_as_empty(faces, tmp_path):
    directory = tmp_path / "new"
    directory.mkdir()
    (directory / ".DS_Store").touch()
    study = psychexp.init(directory, faces.folder)
    assert (study / "protocol.toml").exists()


def test_feature_tables_with_same_file_name_are_both_used(simulated, faces):
    for region, rows in [("eyes", slice(90, 110, 4)), ("mouth", slice(170, 190, 4))]:
        (simulated / region).mkdir()
        table = pd.DataFrame(faces.pixels[:, rows, 80:180:20].reshape(48, -1)).add_prefix("f")
        table.assign(file=faces.manifest.file).to_csv(simulated / region / "f.csv", index=False)
    table_paths = ["eyes/f.csv", "mouth/f.csv"]
    features = {"sets": [], "tables": table_paths}
    update_settings(
        simulated / "analysis.toml", features=features, comparison={"models": ["prototype"]}
    )
    results = psychexp.analyze(simulated, "features", report=False)
    assert list(results.summary["features"]) == table_paths
    gains = results.tables["features"].query("model == 'prototype'").gain
    assert gains.round(6).nunique() == 2


def test_exported_ages_are_capped_at_89_and_have_a_unit(tmp_path):
    age_by_subject = {"a": "31", "b": "94", "c": "1990-03-04", "d": "25,5"}
    log_path = tmp_path / "log.csv"
    subject_logs = []
    for subject, age in age_by_subject.items():
        write_log(log_path, subject, seed=ord(subject))
        subject_logs.append(pd.read_csv(log_path).assign(age=age))
    pd.concat(subject_logs).to_csv(log_path, index=False)

    psychexp.import_logs(tmp_path / "study", log_path, keep="age")
    psychexp.export_bids(tmp_path / "study", tmp_path / "bids")

    paths = sorted((tmp_path / "bids").rglob("*_beh.tsv"))
    exported_ages = [pd.read_csv(path, sep="\t").age[0] for path in paths]
    np.testing.assert_array_equal(exported_ages, [31, 89, np.nan, 25.5])
    sidecar = json.loads(paths[0].with_suffix(".json").read_text())
    assert sidecar["age"]["Units"] == "year"


def test_stimulus_ids_without_leading_zeros_match_their_images(faces, tmp_path):
    photo_directory = tmp_path / "photos"
    photo_directory.mkdir()
    for number, file_name in enumerate(faces.manifest.file[:12], 1):
        shutil.copy(faces.folder / file_name, photo_directory / f"{number:03d}.png")
    stimuli = psychexp.prepare_stimuli(photo_directory, tmp_path / "set", finished="linear")
    log = pd.DataFrame({"subject": "a", "stimulus": range(1, 13), "response": ["cat", "dog"] * 6})
    log.to_csv(tmp_path / "log.csv", index=False)
    study = tmp_path / "study"
    psychexp.import_logs(study, tmp_path / "log.csv")
    shutil.copytree(stimuli.folder, study / "stimuli")
    distances = psychexp.analyze(study, "published", report=False).tables["distances"]
    assert set(distances.stimulus) == set(stimuli.manifest.stimulus)
