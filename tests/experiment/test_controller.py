"""Whole sessions on the session controller, with no rig, clock or file."""

import numpy as np
import pytest
from support.session_factories import build_header

import psychexp
from psychexp.experiment.controller import SessionController, start_schedule
from psychexp.experiment.enrollment import MemoryRoster, enroll_subject, make_header
from psychexp.experiment.rig import KeyPress
from psychexp.experiment.steps import (
    SegmentTiming,
    SessionEnd,
    TextScreen,
    TrialResult,
    TrialSpecification,
)
from psychexp.protocol.segments import find_rt_start_index
from psychexp.sessions.store import MemoryStore
from psychexp.workflows.study import Study

# test_designs.py has the other protocols.
PROTOCOL_NAMES = [
    "adaptation",
    "category-learning",
    "graf2006",
    "informative",
    "inversion",
    "masked",
    "quick",
    "shepard",
    "threshold",
]
RT_S = 0.25


def get_category_index(trial_number):
    """Return the scripted response, which ignores the label and so meets no learning criterion."""
    return trial_number % 2


def make_result(specification):
    """Return the scripted key presses, and timings that equal the planned durations."""
    segments = specification.trial.segments
    timings = []
    onset_s = 0.0
    for index, segment in enumerate(segments[:-1]):
        offset_s = onset_s + segment.duration_s
        timings.append(SegmentTiming(index, onset_s, offset_s, 0, 0.01))
        onset_s = offset_s
    rt_onset_s = timings[find_rt_start_index(segments)].onset_s
    rules = specification.response_rules
    category_key = rules.response_keys[get_category_index(specification.trial_number)]
    presses = [KeyPress(category_key, rt_onset_s + RT_S)]
    if rules.confidence_keys:
        presses.append(KeyPress(rules.confidence_keys[0], rt_onset_s + 2 * RT_S))
    return TrialResult(rt_onset_s, presses, timings)


def run_controller(controller):
    """Answer every trial, and return the steps and each trial's feedback."""
    steps = []
    feedbacks = []
    while not (steps and isinstance(steps[-1], SessionEnd)):
        step = controller.get_next_step()
        steps.append(step)
        if isinstance(step, TrialSpecification):
            feedbacks.append(controller.record_trial(make_result(step)))
    controller.complete_session({})
    return steps, feedbacks


def create_controller(store):
    return SessionController(store, start_schedule(store.header, None))


def get_next_trial(controller):
    step = controller.get_next_step()
    return controller.get_next_step() if isinstance(step, TextScreen) else step


@pytest.mark.parametrize("protocol_name", PROTOCOL_NAMES)
def test_controller_alone_runs_builtin_protocol(protocol_name, faces, tmp_path):
    stimulus_directory = None if protocol_name == "shepard" else faces.folder
    study = Study(psychexp.init(tmp_path / "study", stimulus_directory, protocol_name, seed=1))
    protocol = study.protocol
    plan = enroll_subject(MemoryRoster(study.make_planner()), "1", np.random.default_rng(0))
    store = MemoryStore(make_header("1", 1, 0, protocol, plan, origin="simulated"))
    controller = SessionController(store, start_schedule(store.header, study.stimuli))

    steps, feedbacks = run_controller(controller)

    assert steps[0] == TextScreen("instructions", 0, len(plan.trials))
    assert controller.is_finished
    assert store.end_record["how"] == "completed"
    assert [record["trial"] for record in store.trials] == list(range(1, len(plan.trials) + 1))
    specifications = [step for step in steps if isinstance(step, TrialSpecification)]
    for specification, record, feedback in zip(
        specifications, store.trials, feedbacks, strict=True
    ):
        assert record["stimulus"] == specification.trial.stimulus
        assert record["response"] == protocol.categories[get_category_index(record["trial"])]
        assert record["rt"] == RT_S
        assert record["confidence"] == (1 if protocol.keys.confidence else None)
        assert record["duration"] > 0
        if protocol.trials.has_feedback(record["phase"]) and record["label"]:
            is_correct = record["response"] == record["label"]
            assert feedback.message_name == ("correct" if is_correct else "wrong")
        else:
            assert feedback is None
    if not protocol.schedule.is_adaptive:
        planned_stimuli = [trial.stimulus for trial in plan.trials]
        assert [record["stimulus"] for record in store.trials] == planned_stimuli


def test_text_screens_precede_test_phase_breaks_and_blocks():
    header = build_header(4, trials={"practice": 2, "blocks": 2, "break_every": 3})
    steps, _ = run_controller(create_controller(MemoryStore(header)))
    screens = [step for step in steps if isinstance(step, TextScreen)]
    assert [(screen.message_name, screen.completed_trial_count) for screen in screens] == [
        ("instructions", 0),
        ("after_practice", 2),
        ("pause", 5),
        ("pause", 6),
        ("pause", 8),
    ]


def test_trial_is_returned_until_recorded_and_is_recorded_once():
    store = MemoryStore(build_header(2))
    controller = create_controller(store)
    specification = get_next_trial(controller)
    assert controller.get_next_step() == specification
    result = make_result(specification)
    controller.record_trial(result)
    with pytest.raises(RuntimeError, match="get_next_step"):
        controller.record_trial(result)
    assert len(store.trials) == 1


@pytest.mark.parametrize(("rt_s", "expected_response"), [(1.5, "a"), (1.501, None)])
def test_deadline_is_applied_to_raw_key_presses(rt_s, expected_response):
    store = MemoryStore(build_header(2, trials={"deadline_ms": 1500}))
    controller = create_controller(store)
    get_next_trial(controller)
    feedback = controller.record_trial(TrialResult(0.0, [KeyPress("f", rt_s)]))
    assert store.trials[0]["response"] == expected_response
    assert (feedback is None) if expected_response else (feedback.message_name == "too_slow")


@pytest.mark.parametrize(
    ("is_clean_stop", "is_target_exposed", "is_repeated"),
    [(True, False, False), (True, True, True), (False, False, True)],
)
def test_resume_gives_same_trial_and_flags_possible_exposure(
    is_clean_stop, is_target_exposed, is_repeated
):
    segments = [{"kind": "face"}, {"kind": "noise", "duration_ms": 300, "jitter_ms": 100}]
    store = MemoryStore(build_header(4, segments=segments))
    controller = create_controller(store)
    controller.record_trial(make_result(get_next_trial(controller)))
    interrupted_trial = get_next_trial(controller)
    if is_target_exposed:
        controller.mark_target_exposed()
    if is_clean_stop:
        controller.abort_session("escape", {})

    resumed_controller = create_controller(store)
    resumed_controller.resume_session({})
    steps, _ = run_controller(resumed_controller)

    assert steps[:2] == [TextScreen("resume", 1, 4), interrupted_trial]
    assert resumed_controller.is_resumed_after_crash != is_clean_stop
    assert [record["shown_again"] for record in store.trials] == [False, is_repeated, False, False]
