"""Import of a directory: auxiliary files, older layouts, participants, and directories as ids."""

import pandas as pd
import pytest
from support.log_factories import ImportWorkspace, simulate_log

from psychexp.errors import UserError
from psychexp.importing.participants import match_ids

PARTICIPANTS = pd.DataFrame(
    {
        "Participant": ["P01", "P02", "P03", "P09"],
        "group": ["x", "y", "x", "y"],
        "age": [20, 31, 42, 53],
        "firstName": ["A", "B", "A", "B"],
        "reach": ["a@example.org", "b@example.org"] * 2,
        "answer": ["yes", "no", "no", "yes"],
    }
)


@pytest.fixture
def workspace(tmp_path):
    workspace = ImportWorkspace(tmp_path)
    for number in (1, 2, 3, 4):
        workspace.write_log(f"s{number}.csv", simulate_log(number, subject=number))
    return workspace


def test_auxiliary_files_are_skipped_and_reported(workspace):
    workspace.write_log("people.csv", PARTICIPANTS)
    workspace.write_log("stimuli.csv", simulate_log(0)[["image", "label"]])
    workspace.write_log(
        "means.csv", pd.DataFrame({"subject": [1, 2], "rt_a": [1, 2], "rt_b": [2, 1]})
    )
    workspace.write_log(
        "codebook.csv", pd.DataFrame({"column": ["rt", "response"], "means": ["s", "key"]})
    )
    documents = {"NOTE.txt": "The lamp flickered\nand was replaced\n", "README.md": "# Pets"}
    documents |= {"lamp.txt": "It flickered, twice.\nWe replaced it.\n", "config.json": '{"a": 1}'}
    for name, text in documents.items():
        (workspace.log_directory / name).write_text(text)
    assert len(workspace.import_logs()) == 48
    skip_messages = "".join(
        line for line in workspace.output.splitlines() if line.startswith("Skipped")
    )
    for name in ["people.csv", "stimuli.csv", "means.csv", "codebook.csv", *documents]:
        assert name in skip_messages
    assert "--participants" in skip_messages


def test_older_layout_without_rt_is_imported(workspace):
    old_log = (
        simulate_log(5, subject=5).drop(columns="rt").rename(columns={"response": "keyPressed"})
    )
    workspace.write_log("old/pilot.csv", old_log)
    assert (
        workspace.import_logs().query("subject == '5'").response.tolist()
        == old_log.keyPressed.tolist()
    )
    assert "12 without the rt" in workspace.output


@pytest.mark.parametrize("dropped_columns", [[], ["rt"], ["subject"]])
def test_log_without_response_column_raises_error_unless_skipped(workspace, dropped_columns):
    old_log = simulate_log(5, subject=5, a=["z", "m"] * 6, b=[1, 1, 2] * 4)
    file_name = "old/x.csv" if dropped_columns else "old/notes.csv"
    workspace.write_log(file_name, old_log.drop(columns=["response", *dropped_columns]))
    with pytest.raises(UserError, match=r"seems to contain trials.*--skip.*--response.*a \(m, z\)"):
        workspace.import_logs()
    assert len(workspace.import_logs(skip="old")) == 48
    with pytest.raises(UserError, match="matches none"):
        workspace.import_logs(skip="older")


def test_participants_are_joined_to_stored_sessions_only_with_replace(workspace):
    workspace.write_log("people.csv", PARTICIPANTS)
    workspace.import_logs()
    assert "group" not in workspace.import_logs(participants=workspace.log_directory / "people.csv")
    assert "do not get group, answer" in workspace.output
    trials = workspace.import_logs(
        participants=workspace.log_directory / "people.csv", replace=True
    )
    groups = trials.groupby("subject").group.first().fillna("")
    assert groups.to_dict() == {"1": "x", "2": "y", "3": "x", "4": ""}
    assert not {"age", "firstName", "reach"} & set(trials)
    assert "in no group: 4." in workspace.output
    assert "no trials here: P09." in workspace.output
    workspace.write_log("s9.csv", simulate_log(9, subject=9))
    workspace.import_logs("s9.csv")
    assert "Earlier imports had answer, group" in workspace.output


def test_keep_selects_participant_columns_but_rejects_personal_data(workspace):
    workspace.write_log("people.csv", PARTICIPANTS)
    for name in ("firstName", "reach"):
        with pytest.raises(UserError, match="never stored"):
            workspace.import_logs(participants=workspace.log_directory / "people.csv", keep=[name])
    trials = workspace.import_logs(
        participants=workspace.log_directory / "people.csv", keep=["age"]
    )
    assert set(trials.query("subject == '2'").age) == {"31"}
    assert "group" not in trials


def test_participant_in_two_groups_raises_error(workspace):
    workspace.write_log("people.csv", PARTICIPANTS.assign(Participant=[1, 1, 2, 3]))
    with pytest.raises(UserError, match="1 has several rows"):
        workspace.import_logs(participants=workspace.log_directory / "people.csv")


@pytest.mark.parametrize(
    ("subjects", "table_ids", "expected_matches"),
    [
        (["007", "8"], ["7", "P08"], {"007": "7", "8": "P08"}),
        (["7"], ["P07", "C07"], {}),
        (["7", "007"], ["7"], {"7": "7"}),
        (["C7"], ["P07"], {}),
        (["c7", "p7"], ["P07", "C07"], {"c7": "C07", "p7": "P07"}),
    ],
)
def test_ids_match_only_if_unambiguous(subjects, table_ids, expected_matches):
    assert match_ids(subjects, table_ids) == expected_matches


@pytest.mark.parametrize(
    ("paths", "expected_ids"),
    [
        (["s01/data.csv", "s02/data.csv"], ["s01", "s02"]),
        (["7/day1/task.csv", "7/day2/task.csv", "8/day1/task.csv"], ["7", "8"]),
        (["roomA/1.csv", "roomB/1.csv"], None),
        (["exp1/data.csv", "exp2/data.csv"], None),
        (["s1/ab.csv", "s2/cd.csv"], None),
    ],
)
def test_directory_names_are_subject_ids_only_if_unambiguous(tmp_path, paths, expected_ids):
    workspace = ImportWorkspace(tmp_path)
    for seed, path in enumerate(paths):
        workspace.write_log(path, simulate_log(seed))
    if expected_ids:
        assert sorted(set(workspace.import_logs().subject)) == expected_ids
    else:
        with pytest.raises(UserError, match="--subject-from-name"):
            workspace.import_logs()
