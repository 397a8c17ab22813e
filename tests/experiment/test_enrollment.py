"""Subjects who enrol at the same time get balanced groups and keys."""

import multiprocessing
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.fake_lab import create_virtual_rig_patches, replace_settings, update_settings

import psychexp
from psychexp import UserError
from psychexp.experiment.enrollment import MemoryRoster, enroll_subject
from psychexp.experiment.preflight import Check
from psychexp.sessions.reader import read_session
from psychexp.workflows.next_session import find_next_session, open_roster, plan_session
from psychexp.workflows.study import Study

GROUPS = {f"turn{index}": 45 * index for index in range(5)}
# Each id is the first of a series with an even digit sum, so all break ties identically, and only
# the count of earlier plans can balance the groups.
SUBJECTS = [f"{index:02d}{index:02d}01" for index in range(50)]
TIMEOUT_S = 240


@pytest.fixture
def grouped_study(study):
    update_settings(study / "protocol.toml", trials={"faces": 4, "practice": 0})
    factor = {"name": "turn", "sets": "rotation_deg", "levels": GROUPS, "between": True}
    replace_settings(study, factors=[factor])
    return study


@pytest.fixture
def run_module(monkeypatch):
    """The module of `run`, with a virtual rig in place of the window."""
    replacements, module = create_virtual_rig_patches()
    for name, value in replacements.items():
        monkeypatch.setattr(module, name, value)
    return module


def get_group(plan):
    return plan.trials[0].cell[0]


def assert_balanced(plans):
    """Assert that 50 plans have each of the 5 groups with each of the 2 key mappings 5 times."""
    counts = Counter((get_group(plan), plan.keys) for plan in plans)
    assert list(counts.values()) == [5] * 10


def enroll_in_threads(study_directory, subjects, barrier):
    """Enrol `subjects` at once, and hold each reservation until all are at `barrier` again."""
    study = Study(study_directory)

    def enroll(subject):
        next_session = find_next_session(study, subject, is_pilot=False)
        with open_roster(study, next_session) as roster:
            barrier.wait(TIMEOUT_S)
            plan = plan_session(study, next_session, roster, seed=0)
            barrier.wait(TIMEOUT_S)
        return plan

    with ThreadPoolExecutor(len(subjects)) as executor:
        return list(executor.map(enroll, subjects))


def enroll_in_process(study_directory, subjects, barrier, queue):
    queue.put(enroll_in_threads(study_directory, subjects, barrier))


def test_50_threads_with_memory_roster_are_balanced(grouped_study):
    roster = MemoryRoster(Study(grouped_study).make_planner())
    barrier = threading.Barrier(len(SUBJECTS))

    def enroll(subject):
        barrier.wait(TIMEOUT_S)
        return enroll_subject(roster, subject, np.random.default_rng(0))

    with ThreadPoolExecutor(len(SUBJECTS)) as executor:
        assert_balanced(executor.map(enroll, SUBJECTS))


@pytest.mark.slow
def test_50_threads_with_directory_roster_are_balanced(grouped_study):
    assert_balanced(enroll_in_threads(grouped_study, SUBJECTS, threading.Barrier(len(SUBJECTS))))
    assert not list((grouped_study / ".locks").rglob("*.json"))


@pytest.mark.slow
def test_50_enrolments_in_two_processes_are_balanced(grouped_study, monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath)
    monkeypatch.syspath_prepend(request.path.parent)
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(len(SUBJECTS))
    queue = context.Queue()
    arguments = (grouped_study, SUBJECTS[25:], barrier, queue)
    process = context.Process(target=enroll_in_process, args=arguments, daemon=True)
    process.start()
    plans = enroll_in_threads(grouped_study, SUBJECTS[:25], barrier)
    plans += queue.get(timeout=TIMEOUT_S)
    process.join(TIMEOUT_S)
    assert_balanced(plans)


def test_run_counts_subject_whose_window_is_not_open_yet(grouped_study, run_module):
    paths = []

    def start_second_subject(message):
        if not paths:
            assert not list(grouped_study.glob("sessions/*"))
            paths.append(psychexp.run(grouped_study, SUBJECTS[1]))

    paths.append(psychexp.run(grouped_study, SUBJECTS[0], say=start_second_subject))
    assert len({get_group(read_session(path).header.session_plan) for path in paths}) == 2


def test_refused_run_leaves_no_session_and_frees_its_group(grouped_study, run_module):
    with run_module.open_equipment() as equipment:
        equipment.checks.append(Check("vsync", False, "not locked."))
        with pytest.raises(UserError, match="not fit to collect data"):
            psychexp.run(grouped_study, SUBJECTS[0])
        equipment.checks.clear()
    assert not list(grouped_study.glob("sessions/*"))
    path = psychexp.run(grouped_study, SUBJECTS[1])
    assert get_group(read_session(path).header.session_plan) == "turn0"


def test_reservation_without_lock_expires(grouped_study):
    study = Study(grouped_study)

    def enroll(subject):
        """Return the group, and restore the reservation as a killed process would leave it."""
        next_session = find_next_session(study, subject, is_pilot=False)
        with open_roster(study, next_session) as roster:
            plan = plan_session(study, next_session, roster, seed=0)
            (path,) = roster.reservation_directory.iterdir()
            content = path.read_bytes()
        path.write_bytes(content)
        return get_group(plan)

    assert enroll(SUBJECTS[0]) == enroll(SUBJECTS[1])
