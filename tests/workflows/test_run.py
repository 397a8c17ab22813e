"""`run` with a virtual rig in place of the window."""

import errno
import os
import shutil
import stat
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from support.fake_lab import (
    create_virtual_rig_patches,
    kill_and_resume,
    start_psychexp,
    update_settings,
    wait_until,
)

import psychexp
from psychexp import UserError
from psychexp.errors import describe_os_error
from psychexp.experiment.virtual import VirtualRig
from psychexp.sessions.reader import read_session
from psychexp.workflows.study import Study


@pytest.fixture
def virtual_study(study, monkeypatch):
    """A short study, for which `run` uses a virtual rig."""
    replacements, module = create_virtual_rig_patches()
    for name, value in replacements.items():
        monkeypatch.setattr(module, name, value)
    update_settings(study / "protocol.toml", trials={"faces": 12, "practice": 2})
    return study


def analyze_behaviour(study, **options):
    return psychexp.analyze(study, ["behaviour"], report=False, **options)


@pytest.mark.skipif(os.name != "posix", reason="POSIX signals")
@pytest.mark.slow
def test_killed_process_loses_no_finished_trial(study):
    update_settings(study / "protocol.toml", trials={"repeats": 8, "practice": 0})
    # No run that is to be killed can finish first, however late its signal comes.
    response_limits = iter([40] * 6 + [None])

    def start_run():
        arguments = ["run", study, "--subject", "k"]
        return start_psychexp(
            "", *arguments, refresh_hz="virtual", response_limit=next(response_limits)
        )

    trials = kill_and_resume(study, start_run, wait_until, 6, np.random.default_rng(0), 0.05)
    assert len(trials) == 8 * 36
    repeated_count = sum(trial["shown_again"] for trial in trials)
    assert repeated_count > 0
    assert analyze_behaviour(study).summary["n_trials"] == 8 * 36 - repeated_count


def test_finished_subject_is_never_overwritten(virtual_study):
    path = psychexp.run(virtual_study, "ab1")
    stored_bytes = path.read_bytes()
    for subject, message in [("ab1", "has finished"), ("AB1", "only in case")]:
        with pytest.raises(UserError, match=message):
            psychexp.run(virtual_study, subject)
    assert path.read_bytes() == stored_bytes


@pytest.mark.parametrize("subject", ["../x", "a\\b", "=1+1", "<b>x</b>", "", " a", "a:b"])
def test_unsafe_subject_id_is_refused(virtual_study, subject):
    with pytest.raises(UserError, match="The subject id"):
        psychexp.run(virtual_study, subject)


def test_two_processes_cannot_write_one_session(virtual_study):
    with Study(virtual_study).lock("subject A"), pytest.raises(UserError, match="Another psychexp"):
        psychexp.run(virtual_study, "a")


def test_protocol_edit_between_subjects_is_reported(virtual_study):
    psychexp.run(virtual_study, "1")
    update_settings(virtual_study / "protocol.toml", envelope={"rise_ms": 250})
    with pytest.raises(UserError, match=r"envelope\.rise_ms was 500.*--allow-changes"):
        psychexp.run(virtual_study, "2")
    psychexp.run(virtual_study, "2", allow_changes=True)
    assert any(
        "envelope.rise_ms" in warning for warning in analyze_behaviour(virtual_study).problems
    )


def test_later_session_keeps_keys_and_stimuli(virtual_study):
    update_settings(virtual_study / "protocol.toml", trials={"sessions": 2})
    first_header = read_session(psychexp.run(virtual_study, "1")).header
    second_header = read_session(psychexp.run(virtual_study, "1", session=2)).header
    assert (second_header.session, second_header.keys) == (2, first_header.keys)
    assert first_header.plan != second_header.plan
    assert sorted(first_header.plan) == sorted(second_header.plan)


@pytest.mark.parametrize("local_subjects", [("1", "2", "3"), ("1", "3", "5"), ("2", "6")])
@pytest.mark.slow
def test_two_computers_stay_counterbalanced(virtual_study, tmp_path, local_subjects):
    other_study = shutil.copytree(virtual_study, tmp_path / "other")
    for subject in "123456":
        psychexp.run(virtual_study if subject in local_subjects else other_study, subject)
    shutil.copytree(other_study / "sessions", virtual_study / "sessions", dirs_exist_ok=True)
    assert set(Counter(psychexp.status(virtual_study)[0]["keys"]).values()) == {3}


def test_duplicate_id_from_another_computer_is_refused_until_renamed(virtual_study, tmp_path):
    other_study = shutil.copytree(virtual_study, tmp_path / "other")
    psychexp.run(virtual_study, "1")
    copied_path = shutil.copy(psychexp.run(other_study, "1"), virtual_study / "sessions")
    with pytest.raises(UserError, match="is there twice"):
        analyze_behaviour(virtual_study)
    psychexp.rename(copied_path, "2")
    assert (
        analyze_behaviour(virtual_study).tables["trials"].subject.tolist()
        == ["1"] * 14 + ["2"] * 14
    )
    psychexp.withdraw(virtual_study, "2")
    assert not list((virtual_study / "renamed").iterdir())


def test_withdrawal_removes_id_from_every_file(virtual_study):
    for subject in ("stays", "quitter"):
        psychexp.run(virtual_study, subject)
    analyze_behaviour(virtual_study)
    psychexp.withdraw(virtual_study, "quitter")
    paths = [path for path in virtual_study.rglob("*") if path.is_file()]
    assert not [path for path in paths if b"quitter" in path.read_bytes()]
    assert analyze_behaviour(virtual_study).tables["subjects"].subject.tolist() == ["stays"]


def test_withdrawing_pilot_keeps_person_with_same_id(virtual_study):
    person_path = psychexp.run(virtual_study, "1")
    pilot_path = psychexp.run(virtual_study, "1", pilot=True)
    with pytest.raises(UserError, match="--data"):
        psychexp.withdraw(virtual_study, "1")
    pilot_path.write_text("damaged\n")
    assert psychexp.withdraw(virtual_study, "1", "pilot") == [pilot_path]
    assert person_path.exists()


def test_identifying_participant_field_is_not_exported(virtual_study, tmp_path):
    update_settings(virtual_study / "protocol.toml", participant_fields=["age", "email"])
    psychexp.run(virtual_study, "1", fields={"age": "30"}, ask=lambda prompt: "secret")
    psychexp.export_bids(virtual_study, tmp_path / "bids")
    assert (tmp_path / "bids/participants.tsv").read_text() == "participant_id\tage\nsub-1\t30\n"


def test_people_pilots_and_simulations_are_never_pooled(virtual_study):
    psychexp.run(virtual_study, "person")
    psychexp.run(virtual_study, "pilot", pilot=True)
    psychexp.simulate(virtual_study, "guess", 1)
    for kind, subject in [(None, "person"), ("pilot", "pilot"), ("simulated", "guess-001")]:
        results = analyze_behaviour(virtual_study, data=kind)
        assert set(results.tables["trials"].subject) == {subject}
        assert sum("are not used" in warning for warning in results.problems) == 2


def test_error_without_psychopy_names_lab_extra(study, monkeypatch):
    monkeypatch.setattr("psychexp.experiment.lab.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"\[lab\]"):
        psychexp.run(study, "1")


def test_protocol_edit_restarts_pilot_and_blocks_resume_of_person(virtual_study, monkeypatch):
    def run_interrupted(subject, is_pilot):
        with monkeypatch.context() as patch:
            fault = property(lambda rig: "escape" if rig.get_time() > 12 else "")
            patch.setattr(VirtualRig, "hardware_error", fault)
            with pytest.raises(UserError, match="Stopped"):
                psychexp.run(virtual_study, subject, is_pilot)

    run_interrupted("me", is_pilot=True)
    run_interrupted("1", is_pilot=False)
    update_settings(virtual_study / "protocol.toml", envelope={"plateau_ms": 300})
    with pytest.raises(UserError, match="Undo that to resume"):
        psychexp.run(virtual_study, "1")
    psychexp.run(virtual_study, "me", pilot=True)
    trials = analyze_behaviour(virtual_study, data="pilot").tables["trials"]
    assert trials.duration.tolist() == [1.3] * 14
    (archived_path,) = (virtual_study / "earlier-pilots").iterdir()
    assert read_session(archived_path).trials
    psychexp.withdraw(virtual_study, "me")
    assert not archived_path.exists()


@pytest.mark.skipif(os.name != "posix", reason="POSIX calls")
@pytest.mark.parametrize("error_code", [errno.ENOTSUP, errno.ENOLCK])
def test_run_works_on_network_share_without_locks_or_full_sync(
    virtual_study, monkeypatch, error_code
):
    import fcntl

    original_fsync = os.fsync
    original_flock = fcntl.flock

    def raise_unsupported(*arguments):
        raise OSError(error_code, os.strerror(error_code))

    def sync_unless_directory(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise_unsupported()
        original_fsync(descriptor)

    def lock_unless_in_study(descriptor, operation):
        if any(
            os.path.samestat(os.fstat(descriptor), path.stat()) for path in virtual_study.rglob("*")
        ):
            raise_unsupported()
        original_flock(descriptor, operation)

    monkeypatch.setattr(os, "fsync", sync_unless_directory)
    monkeypatch.setattr(fcntl, "flock", lock_unless_in_study)
    monkeypatch.setattr(fcntl, "fcntl", raise_unsupported)
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr("psychexp.files.atomic_write.sys", SimpleNamespace(platform="darwin"))
    assert read_session(psychexp.run(virtual_study, "1")).is_finished
    with Study(virtual_study).lock("subject A"), pytest.raises(UserError, match="Another psychexp"):
        psychexp.run(virtual_study, "a")


def test_only_disk_error_message_mentions_disk():
    keyboard_error = OSError("Failed to connect to Keyboard globally.")
    serial_port_error = OSError(errno.EIO, "Input/output error")
    missing_file_error = FileNotFoundError(errno.ENOENT, "No such file", "a.csv")
    for error in (keyboard_error, serial_port_error, missing_file_error):
        assert "disk" not in describe_os_error(error)
    full_disk_error = OSError(errno.ENOSPC, "No space left on device", "a.csv")
    assert "disk space" in describe_os_error(full_disk_error)
