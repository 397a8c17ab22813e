"""Sessions stay with their person through typos, backups and several computers."""

import io
import json
import shutil
from collections import Counter

import pandas as pd
import pytest
from support.fake_lab import create_virtual_rig_patches, replace_settings, update_settings
from support.shared_data import REPOSITORY_ROOT
from typer.testing import CliRunner

import psychexp
from psychexp import UserError
from psychexp.cli import app
from psychexp.experiment.virtual import VirtualRig
from psychexp.workflows.study import Study


class TerminalInput(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def virtual_study(study, monkeypatch):
    """A short study, for which `run` uses a virtual rig."""
    replacements, module = create_virtual_rig_patches()
    for name, value in replacements.items():
        monkeypatch.setattr(module, name, value)
    update_settings(study / "protocol.toml", trials={"faces": 8, "practice": 2})
    return study


@pytest.fixture
def two_session_study(virtual_study):
    """A study with two sessions, in which 001, aged 30, has had the first."""
    update_settings(
        virtual_study / "protocol.toml", trials={"sessions": 2}, participant_fields=["age"]
    )
    psychexp.run(virtual_study, "001", fields={"age": "30"})
    return virtual_study


def invoke_cli(*arguments, stdin_text=""):
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin_text)


def read_records(path):
    return list(map(json.loads, path.read_text(encoding="utf-8").splitlines()))


def list_sessions(study):
    """Return each file's subject, session number and age, read without psychexp."""
    headers = [read_records(path)[0] for path in (study / "sessions").glob("*.jsonl")]
    return sorted(
        (header["subject"], header["session"], header.get("participant", {}).get("age"))
        for header in headers
    )


def run_confirmed(study, subject):
    return psychexp.run(study, subject, ask=lambda prompt: "y")


def run_interrupted(study, subject, monkeypatch, stop_time_s):
    with monkeypatch.context() as patch:
        fault = property(lambda rig: "escape" if rig.get_time() >= stop_time_s else "")
        patch.setattr(VirtualRig, "hardware_error", fault)
        with pytest.raises(UserError, match="Stopped"):
            psychexp.run(study, subject)


def set_rotation_factor(study, levels, between=False):
    factor = {"name": "turn", "sets": "rotation_deg", "levels": levels, "between": between}
    replace_settings(study, factors=[factor])


def read_group(path):
    return read_records(path)[0]["plan"][0][4][0]


def restore_sessions(backup, study):
    shutil.copytree(backup, study / "sessions", dirs_exist_ok=True)


def test_repeated_withdrawal_deletes_only_restored_recordings(virtual_study, tmp_path):
    old_path = psychexp.run(virtual_study, "003")
    backup = shutil.copytree(virtual_study / "sessions", tmp_path / "backup")
    psychexp.withdraw(virtual_study, "003")
    new_path = psychexp.run(virtual_study, "003")
    restore_sessions(backup, virtual_study)

    result = invoke_cli("withdraw", virtual_study, "--subject", "003", "--yes")
    assert not old_path.exists() and new_path.exists()
    assert new_path.name in result.output
    assert psychexp.status(virtual_study)[0].trials.tolist() == ["10/10"]

    result = invoke_cli("withdraw", virtual_study, "--subject", "003", "--yes")
    assert "other recordings" in str(result.exception) and new_path.exists()
    invoke_cli("withdraw", virtual_study, "--subject", "003", stdin_text="y\n")
    assert not new_path.exists()


def test_stored_tombstone_does_not_delete_next_person(virtual_study, tmp_path):
    study = shutil.copytree(
        REPOSITORY_ROOT / "tests/fixtures/format-1-designs/factors", tmp_path / "stored"
    )
    fields = dict.fromkeys(Study(study).protocol.participant_fields, "20")
    new_path = psychexp.run(study, "005", fields=fields)
    invoke_cli("withdraw", study, "--subject", "005", "--yes")
    assert new_path.exists()


def test_same_id_from_another_computer_survives_withdrawal(virtual_study, tmp_path):
    other_study = shutil.copytree(virtual_study, tmp_path / "other")
    local_path = psychexp.run(virtual_study, "003")
    other_path = psychexp.run(other_study, "003")
    copied_path = shutil.copy(other_path, virtual_study / "sessions")
    with pytest.raises(UserError, match="may be two people"):
        psychexp.withdraw(virtual_study, "003")
    shutil.move(copied_path, tmp_path)
    assert psychexp.withdraw(virtual_study, "003") == [local_path]

    restore_sessions(other_study / "sessions", virtual_study)
    assert "psychexp rename" in psychexp.status(virtual_study)[1][0]
    with pytest.raises(UserError, match="other recordings"):
        psychexp.withdraw(virtual_study, "003")
    psychexp.rename(copied_path, "004")
    assert psychexp.status(virtual_study)[0].subject.tolist() == ["004"]


@pytest.mark.parametrize("stdin_text", ["", "\n", "n\n", "24\n"])
def test_later_session_does_not_start_without_confirmation(two_session_study, stdin_text):
    result = invoke_cli("run", two_session_study, "--subject", "001", stdin_text=stdin_text)
    assert list_sessions(two_session_study) == [("001", 1, "30")]
    assert "age 30" in result.output and "--session 2" in str(result.exception)


@pytest.mark.parametrize(("options", "stdin_text"), [([], "y\n"), (["--session", 2], "")])
def test_confirmed_later_session_is_announced(two_session_study, options, stdin_text):
    result = invoke_cli(
        "run", two_session_study, "--subject", "001", *options, stdin_text=stdin_text
    )
    assert "Session 2 of 2 for subject 001" in result.output
    assert list_sessions(two_session_study) == [("001", 1, "30"), ("001", 2, "30")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--subject", "001", "--field", "age=24"], "age is '30', not '24'"),
        (["--subject", "001", "--field", "hand=left"], "not among participant_fields"),
        (["--subject", "001", "--session", 1], "due for session 2"),
        (["--subject", "01", "--session", 2], "due for session 1"),
        (["--subject", "002", "--field", "age=250"], "from 0 to 120"),
    ],
)
def test_contradicting_option_stops_run(two_session_study, options, message):
    result = invoke_cli("run", two_session_study, *options, stdin_text="y\n")
    assert message in str(result.exception)
    assert list_sessions(two_session_study) == [("001", 1, "30")]


def test_terminal_confirms_resume_and_similar_id(virtual_study, monkeypatch):
    run_interrupted(virtual_study, "001", monkeypatch, 12)
    (path,) = (virtual_study / "sessions").iterdir()
    stored_bytes = path.read_bytes()
    monkeypatch.setattr("sys.stdin", TerminalInput("n\nn\ny\n"))
    for subject in ("001", "01"):
        with pytest.raises(UserError, match="not confirmed"):
            psychexp.run(virtual_study, subject)
    assert [
        session_path.read_bytes() for session_path in (virtual_study / "sessions").iterdir()
    ] == [stored_bytes]
    assert psychexp.run(virtual_study, "001") == path


def test_impossible_age_is_asked_again(two_session_study):
    invoke_cli("run", two_session_study, "--subject", "002", stdin_text="250\n25\n")
    assert list_sessions(two_session_study)[1] == ("002", 1, "25")
    with pytest.raises(UserError, match="from 0 to 120"):
        psychexp.run(two_session_study, "003", ask=lambda prompt: "250")


def test_rename_makes_mistyped_second_session_a_first(two_session_study, tmp_path):
    path = run_confirmed(two_session_study, "001")
    expected_responses = [record.get("response") for record in read_records(path)]
    backup = shutil.copytree(two_session_study / "sessions", tmp_path / "backup")

    new_path = psychexp.rename(path, "002")

    assert list_sessions(two_session_study) == [("001", 1, "30"), ("002", 1, None)]
    assert [record.get("response") for record in read_records(new_path)] == expected_responses
    invoke_cli("run", two_session_study, "--subject", "002", stdin_text="y\n24\n")
    assert list_sessions(two_session_study)[2] == ("002", 2, "24")
    restore_sessions(backup, two_session_study)
    trials = psychexp.analyze(two_session_study, "behaviour", report=False).tables["trials"]
    expected_counts = {("001", 1): 10, ("002", 1): 10, ("002", 2): 10}
    assert trials.value_counts(["subject", "session"]).to_dict() == expected_counts
    psychexp.export_bids(two_session_study, tmp_path / "bids")
    assert pd.read_csv(tmp_path / "bids/participants.tsv", sep="\t").age.tolist() == [30, 24]


def test_rename_moves_mistyped_first_session_to_second(two_session_study):
    path = psychexp.run(two_session_study, "01", fields={"age": "31"})
    arguments = ["rename", path, "--subject", "001"]
    assert "--session 2" in str(invoke_cli(*arguments).exception)
    assert "'30', not '31'" in str(invoke_cli(*arguments, "--session", 2).exception)
    invoke_cli(*arguments, "--session", 2, "--field", "age=31")
    assert list_sessions(two_session_study) == [("001", 1, "31"), ("001", 2, "31")]
    with pytest.raises(UserError, match="has finished"):
        psychexp.run(two_session_study, "001")
    psychexp.withdraw(two_session_study, "001")
    assert not list(two_session_study.rglob("*.jsonl"))


@pytest.mark.parametrize("reverse", [False, True])
def test_renaming_all_sessions_keeps_order_and_fields(two_session_study, reverse):
    run_confirmed(two_session_study, "001")
    paths = sorted((two_session_study / "sessions").iterdir())
    expected_starts = [read_records(path)[0]["started"] for path in paths]
    for path in sorted(paths, reverse=reverse):
        psychexp.rename(path, "009")
    assert list_sessions(two_session_study) == [("009", 1, "30"), ("009", 2, "30")]
    new_paths = sorted((two_session_study / "sessions").iterdir())
    assert [read_records(path)[0]["started"] for path in new_paths] == expected_starts


def test_session_number_is_never_written_twice(two_session_study):
    (first_path,) = (two_session_study / "sessions").iterdir()
    second_path = run_confirmed(two_session_study, "001")
    psychexp.rename(first_path, "002")
    with pytest.raises(UserError, match="no session 1"):
        run_confirmed(two_session_study, "001")
    psychexp.rename(second_path, "001", session=1, fields={"age": "24"})
    assert list_sessions(two_session_study) == [("001", 1, "24"), ("002", 1, "30")]


def test_redefined_level_is_never_pooled(virtual_study, tmp_path):
    other_study = shutil.copytree(virtual_study, tmp_path / "other")
    set_rotation_factor(virtual_study, {"upright": 0, "inverted": 180})
    set_rotation_factor(other_study, {"upright": 0, "inverted": 10})
    local_path = psychexp.run(virtual_study, "1")
    other_path = psychexp.run(other_study, "2")
    restore_sessions(other_study / "sessions", virtual_study)
    message = f"'inverted'.* 180.* in {local_path.name}.* 10.* in {other_path.name}"
    with pytest.raises(UserError, match=message):
        psychexp.analyze(virtual_study, "behaviour", report=False)
    with pytest.raises(UserError, match=message):
        psychexp.export_bids(virtual_study, tmp_path / "bids")
    table, warnings = psychexp.status(virtual_study)
    assert len(table) == 2 and "'inverted'" in warnings[0]


def test_new_level_value_needs_new_name(virtual_study):
    set_rotation_factor(virtual_study, {"upright": 0, "inverted": 180})
    psychexp.run(virtual_study, "1")
    psychexp.simulate(virtual_study, "guess", 1)
    set_rotation_factor(virtual_study, {"upright": 0, "inverted": 90})
    with pytest.raises(UserError, match="another level name"):
        psychexp.run(virtual_study, "2", allow_changes=True)
    with pytest.raises(UserError, match="another level name"):
        psychexp.simulate(virtual_study, "guess", 1)
    set_rotation_factor(virtual_study, {"upright": 0, "sideways": 90})
    psychexp.run(virtual_study, "2", allow_changes=True)
    trials = psychexp.analyze(virtual_study, "behaviour", report=False).tables["trials"]
    counts = trials[trials.phase == "test"].turn.value_counts().to_dict()
    assert counts == {"upright": 8, "inverted": 4, "sideways": 4}


@pytest.mark.parametrize("prefixes", [("10", "20"), ("A0", "B0"), ("lab1-", "lab2-"), ("00", "10")])
@pytest.mark.parametrize("group_count", [2, 4])
@pytest.mark.slow
def test_two_id_series_fill_complementary_groups(virtual_study, tmp_path, prefixes, group_count):
    levels = {f"turn{index}": 90 * index for index in range(group_count)}
    set_rotation_factor(virtual_study, levels, between=True)
    studies = [virtual_study, shutil.copytree(virtual_study, tmp_path / "other")]
    groups = Counter(
        read_group(psychexp.run(study, f"{prefix}{index + 1}"))
        for study, prefix in zip(studies, prefixes, strict=True)
        for index in range(group_count // 2)
    )
    assert groups == dict.fromkeys(levels, 1)


@pytest.mark.parametrize("stop_time_s", [0, 12])
def test_abandoned_session_does_not_fill_group(virtual_study, monkeypatch, stop_time_s):
    set_rotation_factor(virtual_study, {"upright": 0, "inverted": 180}, between=True)
    psychexp.run(virtual_study, "1")
    run_interrupted(virtual_study, "2", monkeypatch, stop_time_s)
    assert read_group(psychexp.run(virtual_study, "3")) == "inverted"


def test_running_session_fills_group(virtual_study, monkeypatch):
    set_rotation_factor(virtual_study, {"upright": 0, "inverted": 180}, between=True)
    run_interrupted(virtual_study, "1", monkeypatch, 0)
    with Study(virtual_study).lock("subject 1"):
        assert read_group(psychexp.run(virtual_study, "3")) == "inverted"
