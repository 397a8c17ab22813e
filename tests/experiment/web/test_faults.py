"""Restarts, repeated requests, second pages and failing storage lose and double no response."""

import contextlib
import errno
import json
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support.fake_lab import PROCESS_TIMEOUT_S, update_settings
from support.web_client import Refusal, ScriptedParticipant, create_direct_transport
from support.web_faults import (
    REQUEST_FAULTS,
    ChromiumProcess,
    Fault,
    FaultSession,
    Response,
    audit_session,
    create_fault_study,
    read_responses,
    run_proxy,
)
from support.web_server import COMPLETION_CODE, enable_collection, run_server

from psychexp.errors import UserError
from psychexp.experiment.web.settings import load_online_settings
from psychexp.sessions.reader import read_session
from psychexp.sessions.writer import SessionWriter
from psychexp.workflows.online.service import StudyService
from psychexp.workflows.study import Study

TRIALS_PER_PHASE = 4


class Server:
    """The transport to a `StudyService` that can be replaced, as by a restart."""

    def __init__(self, study, **options):
        self.study = Study(study)
        self.messages = []
        self.restart(**options)

    def restart(self, **options):
        settings = load_online_settings(self.study.directory)
        self.service = StudyService(self.study, settings, say=self.messages.append, **options)

    def __call__(self, endpoint, token, message=None):
        return create_direct_transport(self.service)(endpoint, token, message)


class Crash(BaseException):
    """Stops a request as a killed server does."""


class FaultyServer(Server):
    """Repeats and replays requests at random, and crashes after a random record."""

    def __init__(self, study, rng, monkeypatch):
        super().__init__(study)
        self.crashed_types = []
        self._rng = rng
        self._requests = []
        append = SessionWriter.append

        def append_and_crash(writer, record_type, fields):
            append(writer, record_type, fields)
            if rng.random() < 0.25:
                self.crashed_types.append(record_type)
                raise Crash

        monkeypatch.setattr(SessionWriter, "append", append_and_crash)

    def __call__(self, *request):
        rng = self._rng
        if rng.random() < 0.05:
            self.restart()
        if self._requests and rng.random() < 0.5:
            with contextlib.suppress(Refusal):
                self._send_until_answered(self._requests[rng.integers(len(self._requests))])
        self._requests.append(request)
        if rng.random() < 0.3:
            self._send_until_answered(request)
        return self._send_until_answered(request)

    def _send_until_answered(self, request):
        while True:
            try:
                return super().__call__(*request)
            except Crash:
                self.restart()


@pytest.fixture
def study(tmp_path):
    return create_fault_study(tmp_path / "study", TRIALS_PER_PHASE)


def get_session_path(study):
    (path,) = study.glob("sessions/*.jsonl")
    return path


def read_all_responses(study):
    return [
        record for path in sorted(study.glob("sessions/*.jsonl")) for record in read_responses(path)
    ]


def drop_resume_fields(record):
    """Return `record` without its position in the file, and what a block-start segment shifts."""
    names = ("seq", "crc", "shown_again", "segments", "onset")
    return {name: value for name, value in record.items() if name not in names}


@pytest.mark.parametrize("seed", range(2))
def test_sessions_with_random_faults_equal_undisturbed_sessions(study, tmp_path, monkeypatch, seed):
    update_settings(study / "protocol.toml", trials={"sessions": 2})
    enable_collection(study, session_gap_hours=0)
    undisturbed_study = shutil.copytree(study, tmp_path / "undisturbed")
    undisturbed = ScriptedParticipant(Server(undisturbed_study), PROLIFIC_PID="p")
    undisturbed.open_session().take_steps().open_session().take_steps()

    rng = np.random.default_rng(seed)
    server = FaultyServer(study, rng, monkeypatch)
    participant = ScriptedParticipant(server, PROLIFIC_PID="p")
    page_orders = iter(range(1, 1000))
    expected_repeats = set()
    expected_segment_counts = []
    for session_number in (1, 2):
        participant.open_session(True, page_order=next(page_orders))
        while (step := participant.answer["step"])["kind"] != "end":
            if rng.random() < 0.75:
                if step["kind"] == "trial":
                    expected_segment_counts.append(len(step["segments"]))
                participant.take_steps(1)
                continue
            stale_request = {"page_id": participant.page_id, "reply": None}
            if rng.random() < 0.5:
                stale_request = participant.make_step_request()
                if step["kind"] == "trial":
                    expected_repeats.add((session_number, step["trial_number"]))
            participant.open_session(True, page_order=next(page_orders))
            with pytest.raises(Refusal, match="other_tab"):
                participant.send("step", stale_request)

    assert participant.answer["completion"]["code"] == COMPLETION_CODE
    assert server.crashed_types
    assert server.service.enrollment.count_finished() == 1
    records = read_all_responses(study)
    expected_records = read_all_responses(undisturbed_study)
    assert len(records) == 4 * TRIALS_PER_PHASE + 2
    assert list(map(drop_resume_fields, records)) == list(map(drop_resume_fields, expected_records))
    trials = [record for record in records if record["type"] == "trial"]
    repeats = {(trial["session"], trial["trial"]) for trial in trials if trial["shown_again"]}
    assert repeats == expected_repeats
    assert [1 + len(trial.get("segments", [])) for trial in trials] == expected_segment_counts
    assert all(read_session(path).is_finished for path in study.glob("sessions/*.jsonl"))


def test_preloading_continues_after_restart(study):
    server = Server(study)
    participant = ScriptedParticipant(server, PROLIFIC_PID="p").open_session().take_steps(3)
    participant.open_session()
    request = {"page_id": participant.page_id, "batch_index": 0}
    expected_batch = participant.send("preload", request)
    participant.take_steps(2)
    server.restart()
    assert participant.send("preload", request) == expected_batch


def test_overtaken_open_request_does_not_take_session_over(study):
    server = Server(study)
    participant = ScriptedParticipant(server, PROLIFIC_PID="p").open_session(page_order=1)
    delayed_request = participant.make_open_request() | {"page_order": 2}
    participant.open_session(page_order=3)
    server.restart()
    with pytest.raises(Refusal, match="other_tab"):
        participant.send("open", delayed_request)
    assert participant.take_steps().answer["completion"]["code"] == COMPLETION_CODE


def test_outdated_start_record_marks_trial_as_shown_again(study):
    participant = ScriptedParticipant(Server(study), PROLIFIC_PID="p").open_session().take_steps(3)
    participant.open_session(last_started_trial=[1, 1]).take_steps(1)
    trials = read_session(get_session_path(study)).trials
    assert [trial["shown_again"] for trial in trials] == [False, False, True]


@pytest.mark.parametrize("written_count", [0, 30, -1])
def test_trial_is_stored_once_after_full_disk(study, monkeypatch, written_count):
    participant = ScriptedParticipant(Server(study), PROLIFIC_PID="p").open_session().take_steps(2)

    def write_partially(writer, content):
        writer._file.write(content[:written_count])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(SessionWriter, "_write_bytes", write_partially)
        with pytest.raises(UserError, match="Cannot write"):
            participant.take_steps(1)
    participant.take_steps()
    trials = read_session(get_session_path(study)).trials
    assert [trial["trial"] for trial in trials] == list(range(1, 2 * TRIALS_PER_PHASE + 1))


def test_damaged_session_continues_once_restored(study):
    server = Server(study)
    participant = ScriptedParticipant(server, PROLIFIC_PID="p").open_session().take_steps(3)
    path = get_session_path(study)
    backup = path.read_bytes()
    path.write_bytes(backup.replace(b'"trial":1,', b'"trial":11,'))
    for _ in range(2):
        with pytest.raises(Refusal, match="closed"):
            participant.take_steps(1)
        assert "Restore the file" in server.messages[-1]
        server.restart()
    path.write_bytes(backup)
    participant.take_steps()
    assert len(read_session(path).trials) == 2 * TRIALS_PER_PHASE


def test_status_request_counts_session_that_lacked_only_its_end_record(tmp_path):
    study = create_fault_study(tmp_path / "study", 2, text={"instructions": "{keys}"})
    server = Server(study)
    participant = ScriptedParticipant(server, PROLIFIC_PID="p").open_session().take_steps()
    path = get_session_path(study)
    *lines, end_line = path.read_bytes().splitlines(keepends=True)
    assert json.loads(end_line)["type"] == "end"
    path.write_bytes(b"".join(lines))
    server.restart()
    assert participant.get_status()["completion"]["code"] == COMPLETION_CODE
    assert server.service.enrollment.count_finished() == 1


def test_pilot_starts_afresh_after_edit(study):
    server = Server(study, is_pilot=True)
    finished = ScriptedParticipant(server, subject="a").open_session().take_steps()
    unfinished = ScriptedParticipant(server, subject="b").open_session().take_steps(3)
    phases = [{"name": "other", "trials": {"faces": 6}}]
    update_settings(study / "protocol.toml", phases=phases)
    server.study = Study(study)
    server.restart(is_pilot=True)
    assert finished.get_status()["completion"]
    with pytest.raises(Refusal, match="closed"):
        unfinished.take_steps(1)
    assert unfinished.get_status()["is_new"]
    unfinished.open_session().take_steps()
    (path,) = study.glob("sessions/pilot-b_*")
    assert len(read_session(path).trials) == 6


@pytest.mark.parametrize(
    ("stored_keys", "sent_times_s", "expected_kinds"),
    [
        ("j", [4], ["repeated"]),
        ("j", [1.5, 4], ["lost"]),
        ("", [4], ["repeated", "lost"]),
        ("jj", [4], ["repeated", "doubled"]),
        ("f", [4], ["repeated", "altered"]),
    ],
)
def test_audit_finds_each_kind_of_difference(stored_keys, sent_times_s, expected_kinds):
    session = SimpleNamespace(
        responses=[Response(1, ("s0", "f", 1), 1), Response(1, ("s0", "j", 1), 3)],
        faults=[Fault("reload", 2)],
        presented_numbers=[],
        proxy=SimpleNamespace(reply_times_s={1: sent_times_s}),
    )
    trial = {"type": "trial", "trial": 1, "stimulus": "s0", "confidence": 1}
    findings = audit_session(session, [trial | {"key": key} for key in stored_keys])
    assert [finding.kind for finding in findings] == expected_kinds


@pytest.mark.browser
@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="kills a process group")
def test_chromium_session_survives_each_kind_of_fault(tmp_path):
    from playwright.sync_api import sync_playwright

    study = create_fault_study(tmp_path / "study", TRIALS_PER_PHASE)
    with contextlib.ExitStack() as stack:
        browser = ChromiumProcess(stack.enter_context(sync_playwright()), tmp_path / "profile")
        stack.callback(browser.kill)
        proxy = stack.enter_context(run_proxy(stack.enter_context(run_server(study))))
        session = FaultSession(browser, proxy, "p", seed=0)
        session.run_until(lambda: session.screen["kind"] == "question")
        # The answer, and later a trial, are then only in the browser's storage.
        session.apply_fault("reload offline")
        session.run_responses(1)
        session.apply_fault("browser killed offline")
        session.run_responses(1)
        for kind in REQUEST_FAULTS:
            session.apply_fault(kind)
        session.apply_fault("second tab")
        session.run_responses(1)
        session.tab.page.evaluate("void (IDBDatabase.prototype.transaction = null)")
        session.run_until()
        assert COMPLETION_CODE in session.screen["text"]
        # The first tab, which was left at a trial, gives the code too.
        session.screen = {"kind": "waiting"}
        session.apply_fault("second tab")
        session.run_until()
        assert COMPLETION_CODE in session.screen["text"]

        page = browser.context.new_page()
        page.add_init_script("indexedDB.open = null")
        page.goto(f"{proxy.url}?PROLIFIC_PID=q")
        page.get_by_text("allow this site to store data").wait_for(timeout=1000 * PROCESS_TIMEOUT_S)

    records = read_responses(get_session_path(study))
    assert len(session.faults) == 8
    assert set(session.presented_numbers) == set(range(1, 2 * TRIALS_PER_PHASE + 1))
    assert len(records) == 2 * TRIALS_PER_PHASE + 2
    findings = audit_session(session, records)
    assert [finding for finding in findings if finding.kind != "marked unseen"] == []
