"""Repeated, interrupted and replacing imports neither duplicate nor lose a session."""

import itertools
import os
import shutil
from contextlib import suppress

import pandas as pd
import pytest
from support.log_factories import ImportWorkspace, simulate_log

import psychexp
from psychexp import UserError
from psychexp.workflows.study import Study


def make_three_subject_log(seed=0):
    return pd.concat(simulate_log(seed + index, subject=name) for index, name in enumerate("abc"))


def get_rts_by_session(log):
    return {(subject, 1): trials.rt.tolist() for subject, trials in log.groupby("subject")}


def get_session_path(workspace, subject):
    return next((workspace.study_directory / "sessions").glob(f"sub-{subject}_*"))


class SimulatedKill(BaseException):
    pass


def run_until_killed(step, monkeypatch, action):
    """Run `action`, and return whether it reached the file operation with the index `step`.

    That operation and all later ones fail, as in a killed process, so nothing is cleaned up.
    """
    operation_counter = itertools.count()

    def wrap_operation(operation):
        def wrapper(*arguments, **options):
            if next(operation_counter) >= step:
                raise SimulatedKill
            return operation(*arguments, **options)

        return wrapper

    with monkeypatch.context() as patch, suppress(SimulatedKill):
        for name in ("mkdir", "rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, wrap_operation(getattr(os, name)))
        action()
    return next(operation_counter) > step


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.slow
def test_rerun_completes_import_killed_at_any_step(tmp_path, monkeypatch, replace):
    log = make_three_subject_log()
    for step in itertools.count():
        workspace = ImportWorkspace(tmp_path / str(step))
        if replace:
            workspace.write_log("all.csv", make_three_subject_log(10))
            workspace.import_logs()
        workspace.write_log("all.csv", log)
        was_killed = run_until_killed(
            step, monkeypatch, lambda workspace=workspace: workspace.import_logs(replace=replace)
        )
        workspace.import_logs(replace=replace)
        assert workspace.get_rts_by_session() == get_rts_by_session(log)
        assert {path.name for path in workspace.study_directory.glob("*.toml")} >= {
            "rig.toml",
            "import.toml",
        }
        assert not list(workspace.study_directory.parent.rglob(".import*"))
        assert sorted(path.name for path in workspace.study_directory.parent.iterdir()) == [
            "logs",
            "study",
        ]
        if not was_killed:
            break
    assert step > 10


def test_missing_sessions_are_added_and_sibling_staging_directory_is_removed(workspace, tmp_path):
    workspace.write_log("all.csv", make_three_subject_log())
    workspace.import_logs()
    staging_directory = tmp_path / ".importab12cd34"
    staging_directory.mkdir()
    unrelated_directory = tmp_path / ".importantnotes"
    unrelated_directory.mkdir()
    (unrelated_directory / "a.txt").write_text("mine\n")
    for subject in "bc":
        shutil.move(get_session_path(workspace, subject), staging_directory)
    workspace.import_logs()
    assert workspace.get_rts_by_session() == get_rts_by_session(make_three_subject_log())
    assert not staging_directory.exists()
    assert unrelated_directory.exists()


def test_two_mappings_of_one_file_are_not_mixed(workspace):
    workspace.write_log("all.csv", make_three_subject_log())
    workspace.import_logs(rt="none")
    assert workspace.import_logs(rt="rt").rt.isna().all()
    assert "--replace" in workspace.output
    get_session_path(workspace, "b").unlink()
    with pytest.raises(UserError, match="--replace"):
        workspace.import_logs(rt="rt")
    workspace.import_logs(rt="rt", replace=True)
    assert workspace.get_rts_by_session() == get_rts_by_session(make_three_subject_log())


@pytest.mark.parametrize("edit", ["none", "one cell", "first row", "moved", "all times"])
def test_replace_removes_and_reports_only_the_matching_session(workspace, edit):
    logs_by_day = {day: simulate_log(day, subject="a") for day in (1, 2, 3)}
    for day, log in logs_by_day.items():
        workspace.write_log(f"day{day}.csv", log)
    workspace.import_logs()
    replaced_path = next((workspace.study_directory / "sessions").glob("*ses-2*"))
    name = "fixed/day2.csv" if edit == "moved" else "day2.csv"
    if edit == "one cell":
        logs_by_day[2].loc[11, "response"] = "dog"
    elif edit == "all times":
        logs_by_day[2]["rt"] /= 2
    elif edit != "none":
        logs_by_day[2] = logs_by_day[2][1:]
    workspace.write_log(name, logs_by_day[2])
    if edit != "none":
        with pytest.raises(UserError, match="--replace"):
            workspace.import_logs(name)
    workspace.import_logs(name, replace=True)
    assert workspace.get_rts_by_session() == {
        ("a", day): log.rt.tolist() for day, log in logs_by_day.items()
    }
    assert f"in the place of 1 ({replaced_path.name})" in workspace.output


def test_replace_keeps_session_of_same_file_name_in_another_directory(workspace):
    workspace.write_log("roomA/1.csv", simulate_log(1, subject=1))
    workspace.write_log("roomB/1.csv", simulate_log(2, subject=1))
    workspace.import_logs("roomA")
    with pytest.raises(UserError, match="--ids-per"):
        workspace.import_logs("roomB", replace=True)
    workspace.import_logs("roomB", replace=True, ids_per="study")
    workspace.import_logs("roomB", replace=True)
    assert workspace.get_rts_by_session() == {
        ("1", day): simulate_log(day).rt.tolist() for day in (1, 2)
    }


def test_replace_keeps_other_session_of_the_same_file(workspace):
    workspace.write_log(
        "a.csv", pd.concat(simulate_log(day, subject="a", session=day) for day in (1, 2))
    )
    workspace.import_logs()
    workspace.import_logs(only="session=2", replace=True)
    assert workspace.get_rts_by_session() == {
        ("a", day): simulate_log(day).rt.tolist() for day in (1, 2)
    }


def test_replace_removes_copy_of_session_file(workspace):
    workspace.write_log("a.csv", simulate_log(1, subject="a"))
    workspace.import_logs()
    copy_directory = workspace.study_directory / "sessions/laptop"
    copy_directory.mkdir()
    shutil.copy(get_session_path(workspace, "a"), copy_directory)
    workspace.write_log("a.csv", simulate_log(1, subject="a")[:10])
    assert len(workspace.import_logs(replace=True)) == 10
    assert not list(copy_directory.iterdir())


def test_replace_removes_session_whose_id_was_corrected_in_the_log(workspace):
    workspace.write_log("log.csv", simulate_log(1, subject="a"))
    workspace.import_logs()
    workspace.write_log("log.csv", simulate_log(1, subject="b"))
    assert set(workspace.import_logs(replace=True).subject) == {"b"}


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("second_file_name", ["all.csv", "saved-again.csv"])
def test_renamed_session_keeps_its_id_and_stays_withdrawn(workspace, replace, second_file_name):
    workspace.write_log("all.csv", make_three_subject_log())
    workspace.write_log("saved-again.csv", make_three_subject_log().assign(note="checked"))
    workspace.import_logs("all.csv")
    psychexp.rename(get_session_path(workspace, "b"), "x")
    workspace.import_logs(second_file_name, replace=replace)
    assert workspace.get_rts_by_session() == get_rts_by_session(
        make_three_subject_log().replace({"subject": {"b": "x"}})
    )
    psychexp.withdraw(workspace.study_directory, "x")
    assert set(workspace.import_logs(second_file_name, replace=replace).subject) == {"a", "c"}
    assert "12 dropped, as the subject has withdrawn" in workspace.output


def test_import_raises_error_while_study_is_locked(workspace):
    workspace.write_log("all.csv", make_three_subject_log())
    psychexp.init(workspace.study_directory, categories=["cat", "dog"])
    with (
        Study(workspace.study_directory).lock("the sessions"),
        pytest.raises(UserError, match="Another psychexp"),
    ):
        workspace.import_logs()
    assert not list((workspace.study_directory / "sessions").iterdir())
