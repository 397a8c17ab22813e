"""Ids and levels are normalised at import, and participants' fields are validated."""

import pandas as pd
import pytest
from support.log_factories import CATEGORY_BY_KEY, KEY_BY_CATEGORY, simulate_log

import psychexp
from psychexp import UserError
from psychexp.sessions.table import load_dataset


def save_participants(workspace, **columns):
    participants = pd.DataFrame(columns)
    participants.insert(0, "subject", range(1, len(participants) + 1))
    for subject in participants.subject:
        workspace.write_log(f"{subject}.csv", simulate_log(subject, subject=subject))
    path = workspace.log_directory.parent / "people.csv"
    participants.to_csv(path, index=False)
    return path


def test_notations_of_a_number_are_one_subject_level_and_stimulus(workspace):
    levels = ["-1", "-1.0", "0.50", "0.5", "None", "007"] * 2
    log = simulate_log(
        1, subject=["11", "11.0"] * 6, angle=levels, image=["3", "4", "3.0", "4.0"] * 3
    )
    workspace.write_log("all.csv", pd.concat([log, simulate_log(2, subject="007", angle="-1")]))
    trials = workspace.import_logs(keep="angle")
    assert trials.subject.value_counts().to_dict() == {"11": 12, "007": 12}
    assert set(trials.angle) == {"-1", "0.5", "None", "007"}
    assert set(trials.stimulus[trials.subject == "11"]) == {"3", "4"}


def test_options_match_either_number_notation(workspace):
    expected = simulate_log(1, subject="11.0", block=["1", "1.0"] * 6).drop(columns="label")
    workspace.write_log("a.csv", expected.assign(response=expected.response.map(KEY_BY_CATEGORY)))
    trials = workspace.import_logs(codes={"z": "dog", "m": "cat"}, swap="odd", only="block=1")
    assert trials.response.tolist() == expected.response.tolist()


def test_new_logs_use_stored_number_notation(workspace, monkeypatch):
    workspace.write_log("day1.csv", simulate_log(1, subject="11.0", angle="-1.0"))
    workspace.write_log("gone.csv", simulate_log(5, subject="12.0", angle="-1.0"))
    with monkeypatch.context() as patch:  # store the values as they were logged
        patch.setattr("psychexp.importing.subject_ids.normalize_integer", str)
        patch.setattr("psychexp.importing.normalization.normalize_number", str)
        workspace.import_logs(keep="angle")
    psychexp.withdraw(workspace.study_directory, "12.0")
    workspace.write_log("copy.csv", simulate_log(1, subject="11", angle="-1"))
    workspace.write_log("day2.csv", simulate_log(2, subject="11.0", angle="-1.0"))
    workspace.write_log("gone.csv", simulate_log(6, subject="12.0", angle="-1.0"))
    trials = workspace.import_logs()
    assert workspace.get_rts_by_session() == {
        ("11.0", day): simulate_log(day).rt.tolist() for day in (1, 2)
    }
    assert set(trials.angle) == {"-1.0"}


def test_participant_group_called_none_is_kept(workspace):
    path = save_participants(
        workspace, drug=["None", "None", "x", "x", "NA"], dose=["1", "1.0", "2", "2.0", "none"]
    )
    trials = workspace.import_logs(participants=path)
    participants = trials.groupby("subject")[["drug", "dose"]].first().fillna("")
    assert participants.drug.tolist() == ["None", "None", "x", "x", ""]
    assert participants.dose.tolist() == ["1", "1", "2", "2", "none"]


def test_covariate_is_stored_with_all_its_values(workspace):
    ages = [str(age) for age in range(20, 31)]
    path = save_participants(workspace, age=[f"{age}.0" for age in ages] + ["None"])
    trials = workspace.import_logs(participants=path, keep="age").fillna({"age": ""})
    assert trials.groupby(trials.subject.astype(int)).age.first().tolist() == [*ages, ""]


def test_impossible_age_raises_error(workspace):
    path = save_participants(workspace, age=[25, 250])
    with pytest.raises(UserError, match=r"people.csv, row 3: age .* '250'"):
        workspace.import_logs(participants=path, keep="age")
    workspace.write_log("1.csv", simulate_log(1, subject=1, Age=250))
    with pytest.raises(UserError, match=r"1.csv, row 2: Age .* '250'"):
        workspace.import_logs("1.csv", keep="age")
    assert not workspace.study_directory.exists()


@pytest.mark.parametrize(
    ("origin", "kind"), [("Simulated", "simulated"), (["simulated", "photo"] * 6, "people")]
)
def test_origin_column_marks_a_simulated_session(workspace, origin, kind):
    workspace.write_log("a.csv", simulate_log(1, subject="a", origin=origin))
    workspace.import_logs(codes=CATEGORY_BY_KEY)
    assert load_dataset(workspace.study_directory / "sessions").kind == kind


def test_replace_prints_one_line_for_all_sessions(workspace):
    workspace.write_log(
        "all.csv", pd.concat(simulate_log(seed, subject=f"s{seed}") for seed in range(10))
    )
    workspace.import_logs()
    workspace.import_logs(replace=True)
    (line,) = [
        line for line in workspace.output.splitlines() if "session(s)" in line or "ses-" in line
    ]
    assert line.startswith("Added 10 session(s) in the place of 10")


def test_one_code_corrects_a_misspelt_category(workspace):
    expected = simulate_log(1, subject="a")
    workspace.write_log("a.csv", expected.assign(label=["cta", *expected.label[1:]]))
    assert workspace.import_logs(codes={"cta": "cat"}).label.tolist() == expected.label.tolist()
