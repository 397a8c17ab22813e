"""Studies that version 0.1.0 wrote load completely, give the same results, and can continue."""

import json
import shutil
import tomllib

import pandas as pd
import pytest
from support.fake_lab import create_virtual_rig_patches
from support.shared_data import REPOSITORY_ROOT

import psychexp

FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests/fixtures/format-1"
SUBJECTS_BY_STUDY = {
    "run": {"001", "003", "004"},
    "simulated": {"prototype-001", "prototype-002", "svm-001"},
    "imported": {"007", "P2"},
}
PILOT_SUBJECT = "me"


@pytest.fixture
def v0_1_studies(tmp_path):
    """Return a writable copy of the directory of stored studies."""
    return shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "v0_1")


@pytest.fixture
def runnable_study(v0_1_studies, monkeypatch):
    """Return the path of the stored lab study, and make `psychexp.run` use a virtual rig."""
    replacements, module = create_virtual_rig_patches()
    for attribute, value in replacements.items():
        monkeypatch.setattr(module, attribute, value)
    monkeypatch.setattr(module, "get_software_versions", lambda *_: {}, raising=False)
    return v0_1_studies / "run"


def read_records(session_path, record_type):
    records = map(json.loads, session_path.read_text(encoding="utf-8").splitlines())
    return [record for record in records if record["type"] == record_type]


def read_raw_trials(study, pattern="s*.jsonl"):
    """Return the trials of the session files that match `pattern`, read without psychexp."""
    rows = []
    for path in sorted((study / "sessions").glob(pattern)):
        for trial in read_records(path, "trial"):
            rows.append(trial | trial.get("conditions", {}))
    return pd.DataFrame(rows).drop(columns=["seq", "type", "crc", "conditions"], errors="ignore")


def read_result_table(study, table_name):
    return pd.read_csv(study / f"results/tables/{table_name}.csv", dtype={"subject": str})


def assert_contains_columns(actual, expected):
    """Assert that `actual` has each column of `expected` with its values. It may have others."""
    actual = actual[expected.columns].replace({"": None})
    expected = expected.replace({"": None})
    for column in expected:
        assert actual[column].isna().tolist() == expected[column].isna().tolist(), column
        expected_values = pytest.approx(expected[column].dropna().tolist(), abs=1e-4)
        assert actual[column].dropna().tolist() == expected_values, column


@pytest.mark.parametrize("study_name", SUBJECTS_BY_STUDY)
def test_every_trial_is_read_and_results_match_stored_tables(v0_1_studies, study_name):
    study = v0_1_studies / study_name
    stored_study = FIXTURE_DIRECTORY / study_name
    psychexp.analyze(study, ["behaviour", "published"], report=False)
    assert_contains_columns(read_result_table(study, "trials"), read_raw_trials(study))
    table_names = [path.stem for path in (stored_study / "results/tables").iterdir()]
    assert "subjects" in table_names
    for table_name in table_names:
        expected = read_result_table(stored_study, table_name)
        if table_name == "published_errors":  # the stored intervals treat the stimuli as fixed
            expected = expected.drop(columns=["low", "high"])
        assert_contains_columns(read_result_table(study, table_name), expected)
    for path in (stored_study / "sessions").iterdir():
        assert (study / "sessions" / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("study_name", SUBJECTS_BY_STUDY)
def test_status_and_export_include_every_subject(v0_1_studies, study_name):
    study = v0_1_studies / study_name
    expected_subjects = SUBJECTS_BY_STUDY[study_name]
    status_table, _ = psychexp.status(study)
    assert set(status_table.subject) - {PILOT_SUBJECT} == expected_subjects

    bids_directory = v0_1_studies / "bids"
    psychexp.export_bids(study, bids_directory)
    paths = sorted(bids_directory.glob("sub-*/**/*.tsv"))
    assert len(paths) == len(expected_subjects)
    exported_trials = pd.concat(pd.read_csv(path, sep="\t") for path in paths)
    exported_trials = exported_trials.rename(columns={"response_time": "rt"})
    assert_contains_columns(exported_trials, read_raw_trials(study)[["rt"]])


def test_pilot_session_is_analysed_separately(v0_1_studies):
    study = v0_1_studies / "run"
    psychexp.analyze(study, "behaviour", report=False, data="pilot")
    assert_contains_columns(read_result_table(study, "trials"), read_raw_trials(study, "pilot-*"))


@pytest.mark.usefixtures("placeholder_figures")
def test_report_describes_recorded_rig(v0_1_studies):
    study = v0_1_studies / "run"
    psychexp.analyze(study, "behaviour")
    report = (study / "results/report.html").read_text(encoding="utf-8")
    for text in ("PsychoPy 2026.2.5", "60.0 Hz", "49.8 cd/m²", "1.4°", "57 cm", "100 ms", "150 ms"):
        assert text in report


def test_calibration_is_read_with_its_display_state(v0_1_studies, monkeypatch):
    study = v0_1_studies / "run"
    calibration_path = study / "display.toml"
    original_calibration = tomllib.loads(calibration_path.read_text(encoding="utf-8"))
    # Without PsychoPy no display is detected, so only the stored state can cause the mismatch.
    monkeypatch.setattr("psychexp.experiment.lab.find_spec", lambda name: None)
    readings_path = v0_1_studies / "readings.csv"
    readings_path.write_text("level,luminance\n0.25,7.8\n0.5,36.3\n0.75,89.7\n")
    with pytest.raises(psychexp.UserError, match=r"resolution_px was \(800, 600\)"):
        psychexp.calibrate(study, readings_path, verify=True)
    assert tomllib.loads(calibration_path.read_text(encoding="utf-8")) == original_calibration


def test_unfinished_session_resumes_with_its_plan(runnable_study):
    (path,) = (runnable_study / "sessions").glob("sub-004_*")
    stored_bytes = path.read_bytes()
    (header,) = read_records(path, "header")
    assert len(read_records(path, "trial")) == 9

    assert psychexp.run(runnable_study, "004") == path

    assert path.read_bytes().startswith(stored_bytes)
    assert read_records(path, "end")[-1]["how"] == "completed"
    (resume_record,) = read_records(path, "resume")
    assert {"after", "cut_short", "rig"} <= set(resume_record)

    trials = psychexp.analyze(runnable_study, "behaviour", report=False).tables["trials"]
    trials = trials[trials.subject == "004"]
    assert trials[["phase", "block", "stimulus", "label"]].to_numpy().tolist() == header["plan"]
    assert trials.trial.tolist() == list(range(1, 15))
    assert trials.trial[trials.shown_again.astype(bool)].tolist() == [10]
    category_by_key = dict(zip(header["keys"], header["protocol"]["categories"], strict=True))
    assert trials.response.tolist() == trials.key.map(category_by_key).tolist()


def test_new_subject_enrols_without_protocol_warning(runnable_study):
    psychexp.run(runnable_study, "005", fields={"age": "30"})
    results = psychexp.analyze(runnable_study, "behaviour", report=False)
    assert set(results.tables["subjects"].subject) == SUBJECTS_BY_STUDY["run"] | {"005"}
    assert not [warning for warning in results.problems if "protocol" in warning.lower()]
    with pytest.raises(psychexp.UserError, match="has finished"):
        psychexp.run(runnable_study, "003")


def test_stored_withdrawal_blocks_import_and_withdrawal_deletes_renamed_original(v0_1_studies):
    study = v0_1_studies / "run"
    trials = read_raw_trials(study, "sub-001_*")[["stimulus", "label", "response", "rt"]]
    withdrawn_subject_trials = trials.assign(subject="002")
    new_subject_trials = trials[::-1].assign(subject="006")
    log_path = v0_1_studies / "log.csv"
    pd.concat([withdrawn_subject_trials, new_subject_trials]).to_csv(log_path, index=False)

    psychexp.import_logs(study, log_path)
    psychexp.withdraw(study, "003")

    status_table, _ = psychexp.status(study)
    assert set(status_table.subject) == {"001", "004", "006", PILOT_SUBJECT}
    assert not list((study / "renamed").iterdir())


def test_import_skips_stored_logs_and_reuses_their_column_mapping(v0_1_studies):
    study = v0_1_studies / "imported"
    log_directory = v0_1_studies / "logs"
    p2_log = (log_directory / "P2.csv").read_bytes()
    # Different RTs, so that the new log is not detected as a duplicate.
    p3_log = p2_log.replace(b"P2,", b"P3,").replace(b",0.", b",1.")
    (log_directory / "P3.csv").write_bytes(p3_log)

    psychexp.import_logs(study, log_directory)

    trials = psychexp.analyze(study, "behaviour", report=False).tables["trials"]
    assert trials.subject.value_counts().to_dict() == {"007": 16, "P2": 16, "P3": 16}
    expected = trials.loc[trials.subject == "P2", ["response", "size"]]
    assert_contains_columns(trials[trials.subject == "P3"], expected)
