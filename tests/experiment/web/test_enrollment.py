"""The quota, the balance and the limits of online enrolment, on a simulated clock."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.web_client import Refusal, ScriptedParticipant, create_direct_transport
from support.web_recruitment import (
    GROUPS,
    TRIAL_COUNT,
    SimulatedClock,
    count_completers,
    create_grouped_study,
    get_group,
    read_sessions,
    simulate_recruitment,
    start_service,
)
from support.web_server import COMPLETION_CODE

import psychexp
from psychexp.workflows.online import enrollment

ABANDON_AFTER_S = 5 * 60


@pytest.fixture(autouse=True)
def skip_disk_flushes(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


class Server:
    """A study with four groups, and its service."""

    def __init__(self, directory, quota, **options):
        self.study = create_grouped_study(directory, quota, **options)
        self.clock = SimulatedClock()
        self.restart_service()

    def restart_service(self):
        self._transport = create_direct_transport(start_service(self.study, self.clock.get_time))

    def create_participant(self, name):
        return ScriptedParticipant(lambda *request: self._transport(*request), PROLIFIC_PID=name)

    def enroll_participants(self, names):
        return [self.create_participant(name).open_session() for name in names]

    def get_refusal(self, name):
        with pytest.raises(Refusal) as refusal:
            self.create_participant(name).open_session()
        return refusal.value.args

    def list_groups(self):
        return [get_group(session) for session in read_sessions(self.study)]


def test_quota_refuses_next_person_until_slot_is_abandoned(tmp_path):
    server = Server(tmp_path, 3)
    finisher, slow_participant, _ = server.enroll_participants("abc")
    finisher.take_steps()
    server.clock.time_s += ABANDON_AFTER_S - 1
    slow_participant.take_steps(1)
    assert server.get_refusal("d") == (403, "full")
    assert len(server.list_groups()) == 3

    server.clock.time_s += 2
    server.enroll_participants("d")
    assert server.get_refusal("e") == (403, "full")


def test_replacement_gets_group_of_abandoned_slot(tmp_path):
    server = Server(tmp_path, 4)
    participants = server.enroll_participants("abcd")
    for index in (0, 1, 3):
        participants[index].take_steps()
    server.clock.time_s += ABANDON_AFTER_S + 1
    server.enroll_participants("e")
    groups = server.list_groups()
    assert sorted(groups[:4]) == list(GROUPS)
    assert groups[4] == groups[2]


def test_withdrawal_releases_slot_but_not_subject_id(tmp_path):
    server = Server(tmp_path, 1)
    server.enroll_participants("a")[0].take_steps()
    psychexp.withdraw(server.study, "web-0001")
    server.enroll_participants("b")
    assert [session.header.subject for session in read_sessions(server.study)] == ["web-0002"]


def test_participant_can_finish_after_slot_was_given_away(tmp_path):
    server = Server(tmp_path, 1)
    (returner,) = server.enroll_participants("a")
    returner.take_steps(2)
    server.clock.time_s += ABANDON_AFTER_S + 1
    server.enroll_participants("b")[0].take_steps()
    returner.open_session().take_steps()
    assert returner.answer["completion"]["code"] == COMPLETION_CODE
    for session in read_sessions(server.study):
        assert [trial["trial"] for trial in session.trials] == list(range(1, TRIAL_COUNT + 1))
    assert sum(count_completers(server.study)) == 2


def test_release_and_retake_leave_later_plans_unchanged(tmp_path):
    plans = []
    for absence_count in (0, 2):
        server = Server(tmp_path / str(absence_count), 12)
        participants = server.enroll_participants("abc")
        for _ in range(absence_count):
            server.clock.time_s += ABANDON_AFTER_S + 1
            server.create_participant("visitor").get_status()  # releases the slots
            for participant in participants:
                participant.take_steps(1)
            server.create_participant("visitor").get_status()
        server.enroll_participants("defghi")
        plans.append([session.header.session_plan for session in read_sessions(server.study)])
    assert len(plans[0]) == 9
    assert plans[0] == plans[1]


@pytest.mark.parametrize(("seed", "batch_size", "interval_s"), [(1, 20, 600), (2, 1, 120)])
def test_completers_are_balanced_despite_dropouts(tmp_path, seed, batch_size, interval_s):
    study = create_grouped_study(tmp_path, 12)
    assert simulate_recruitment(study, seed, batch_size, interval_s) == [3, 3, 3, 3]
    assert len(read_sessions(study)) > 12  # there were dropouts


def test_simultaneous_arrivals_are_balanced_and_have_distinct_ids(tmp_path):
    server = Server(tmp_path, 8)
    barrier = threading.Barrier(12)

    def try_to_enroll(index):
        barrier.wait()
        try:
            server.create_participant(str(index)).open_session()
        except Refusal as refusal:
            return refusal.text_name
        return "enrolled"

    with ThreadPoolExecutor(12) as executor:
        assert Counter(executor.map(try_to_enroll, range(12))) == {"enrolled": 8, "full": 4}
    headers = [session.header for session in read_sessions(server.study)]
    assert len({header.subject for header in headers}) == 8
    assert len({(header.plan[0].cell, header.keys) for header in headers}) == 8


def test_enrollment_rate_is_limited_within_any_minute(tmp_path, monkeypatch):
    monkeypatch.setattr(enrollment, "MAX_ENROLLMENTS_PER_MINUTE", 2)
    server = Server(tmp_path, 10)
    (first_participant,) = server.enroll_participants("a")
    server.clock.time_s += 59
    server.enroll_participants("b")
    assert server.get_refusal("c")[0] == 429
    first_participant.open_session()  # a resume is no enrolment
    server.clock.time_s += 2
    server.enroll_participants("c")
    assert server.get_refusal("d")[0] == 429


def test_open_sessions_are_limited_until_one_ends_or_is_abandoned(tmp_path, monkeypatch):
    monkeypatch.setattr(enrollment, "MAX_OPEN_SESSIONS", 2)
    server = Server(tmp_path, 10)
    finisher, _ = server.enroll_participants("ab")
    assert server.get_refusal("c")[0] == 429
    finisher.take_steps()
    server.enroll_participants("c")
    assert server.get_refusal("d")[0] == 429
    server.clock.time_s += ABANDON_AFTER_S + 1
    server.enroll_participants("de")
    assert server.get_refusal("f")[0] == 429


def test_restart_keeps_quota_and_balance(tmp_path):
    server = Server(tmp_path, 4)
    participants = server.enroll_participants("abcd")
    for index in (0, 1, 3):
        participants[index].take_steps()
    server.restart_service()
    assert server.get_refusal("e") == (403, "full")

    server.clock.time_s += 2 * ABANDON_AFTER_S
    server.restart_service()
    server.enroll_participants("e")[0].take_steps()
    assert server.get_refusal("f") == (403, "full")
    assert count_completers(server.study) == [1, 1, 1, 1]


def test_second_session_follows_gap_and_alone_gives_completion_code(tmp_path):
    server = Server(tmp_path, 6, session_count=2, session_gap_hours=12)
    *_, participant = server.enroll_participants("abcdef")
    completion = participant.take_steps().answer["completion"]
    assert completion["code"] == ""
    assert completion["next_session"]

    server.clock.time_s += 11.5 * 3600
    assert participant.get_status()["completion"] == completion
    with pytest.raises(Refusal, match="finished"):
        participant.open_session()

    server.clock.time_s += 3600
    assert participant.get_status()["completion"] is None
    assert participant.open_session().take_steps(TRIAL_COUNT - 1).answer["completion"] is None
    assert participant.take_steps().answer["completion"]["code"] == COMPLETION_CODE
    *_, first, second = read_sessions(server.study)
    assert (second.header.subject, second.header.session) == (first.header.subject, 2)
    assert (get_group(second), second.header.keys) == (get_group(first), first.header.keys)
