"""Frame timing, key handling and resuming, with the presenter on a virtual rig."""

import errno
import itertools
import math

import numpy as np
import pytest
from scipy.stats import kstest
from support.session_factories import LABELS, build_header

from psychexp import UserError
from psychexp.experiment.controller import start_schedule
from psychexp.experiment.loop import RigPresenter, SessionInterrupted
from psychexp.experiment.preflight import measure_refresh
from psychexp.experiment.rig import KeyPress
from psychexp.experiment.virtual import VirtualRig
from psychexp.protocol.trial import Trial
from psychexp.sessions.reader import read_session
from psychexp.sessions.writer import SessionWriter

FIXATION = {"kind": "fixation", "duration_ms": 400, "jitter_ms": 200}
BRIEF_ENVELOPE = {"rise_ms": 0, "plateau_ms": 500, "fall_ms": 0}
MASKED_SEGMENTS = [{"kind": "face"}, {"kind": "noise", "duration_ms": 300}]
DEFAULT_PRESSES = [("f", 0.8), ("2", 1.2)]  # each key with its time from the RT onset


class RecordingRig(VirtualRig):
    """Logs every frame, and misses the refresh before each frame index in `dropped_frames`."""

    def __init__(self, presses_by_trial, refresh_hz=100, dropped_frames=()):
        remaining_presses = iter(presses_by_trial)

        def get_key_presses(trial):
            return [KeyPress(*press) for press in next(remaining_presses)]

        super().__init__(get_key_presses, "space", refresh_hz)
        self.dropped_frames = set(dropped_frames)
        self.flip_times_s = []
        self.contrasts = []
        self.segment_indices = []
        self.texts = []

    def show_segment(self, index, contrast):
        if len(self.flip_times_s) in self.dropped_frames:
            self._frame_count += 1
        flip_s = super().show_segment(index, contrast)
        self.flip_times_s.append(flip_s)
        self.contrasts.append(contrast)
        self.segment_indices.append(index)
        return flip_s

    def show_text(self, text=""):
        if text and text not in self.texts[-1:]:
            self.texts.append(text)
        return super().show_text(text)

    def advance_clock(self, until):
        return super().advance_clock(until) if math.isinf(until) else 0.0


def create_writer(directory, stimulus_count, **sections):
    return SessionWriter.create(directory, build_header(stimulus_count, **sections))


def create_presenter(rig, writer):
    return RigPresenter(rig, start_schedule(writer.header, None), writer)


def run_session(directory, rig, stimulus_count=1, **sections):
    """Run a new session to its end, and return the trial records in its file."""
    with create_writer(directory, stimulus_count, **sections) as writer:
        create_presenter(rig, writer).run()
    return read_session(writer.session.path).trials


def resume_session(path, rig):
    """Run the rest of a stored session, and return the content of its file."""
    with SessionWriter(read_session(path)) as writer:
        presenter = create_presenter(rig, writer)
        presenter.controller.resume_session({})
        presenter.run()
    return read_session(path)


@pytest.mark.parametrize("refresh_hz", [60, 85, 120, 144, 240])
@pytest.mark.parametrize("dropped_frames", [(), (5, 6, 40, 100)])
def test_target_lasts_2000_ms_and_contrast_follows_clock(tmp_path, refresh_hz, dropped_frames):
    rig = RecordingRig([DEFAULT_PRESSES] * 2, refresh_hz, dropped_frames)
    first_trial, second_trial = run_session(tmp_path, rig, 2)
    frame_s = 1 / refresh_hz
    assert abs(first_trial["duration"] - 2) <= frame_s
    assert abs(second_trial["onset"] - first_trial["onset"] - 3) <= frame_s
    assert first_trial["dropped_frames"] == len(dropped_frames)
    expected_interval_s = 2 * frame_s if dropped_frames else frame_s
    assert first_trial["longest_interval"] == pytest.approx(expected_interval_s, abs=1e-6)
    for index, (flip_s, contrast) in enumerate(zip(rig.flip_times_s, rig.contrasts, strict=True)):
        midpoint_s = flip_s - rig.flip_times_s[0] + frame_s / 2
        if index not in dropped_frames and midpoint_s < 2:
            ramp_fraction = min(midpoint_s / 0.5, 1, (2 - midpoint_s) / 0.5)
            assert contrast == pytest.approx(math.sin(math.pi / 2 * ramp_fraction) ** 2)


@pytest.mark.parametrize(
    ("presses", "expected"),
    [
        (DEFAULT_PRESSES, {"response": "a", "rt": 0.8, "confidence": 2, "confidence_rt": 0.4}),
        ([("j", -0.004), *DEFAULT_PRESSES], {"response": "a", "early_keys": 1}),
        (
            [("x", 0.3), ("1", 0.4), *DEFAULT_PRESSES],
            {"response": "a", "confidence": 2, "stray_keys": 2},
        ),
        ([*DEFAULT_PRESSES, ("j", 0.81)], {"response": "a", "two_keys": True}),
        ([*DEFAULT_PRESSES, ("j", 0.9)], {"response": "a", "two_keys": False, "stray_keys": 1}),
        ([("j", 0.5), ("num_3", 0.9)], {"response": "b", "confidence": 3}),
        ([("j", 4.0), ("1", 6.0)], {"response": "b", "rt": 4.0, "confidence": 1}),
    ],
)
def test_key_presses_are_classified(tmp_path, presses, expected):
    (trial,) = run_session(tmp_path, RecordingRig([presses]))
    assert {name: trial[name] for name in expected} == expected
    assert trial["duration"] == pytest.approx(2)


def test_key_press_during_blank_does_not_answer_next_trial(tmp_path):
    rig = RecordingRig([[*DEFAULT_PRESSES, ("j", 2.9)], DEFAULT_PRESSES])
    _, second_trial = run_session(tmp_path, rig, 2)
    assert (second_trial["response"], second_trial["rt"], second_trial["early_keys"]) == (
        "a",
        0.8,
        1,
    )


def test_deadline_feedback_and_break_show_their_messages(tmp_path):
    rig = RecordingRig([[("f", 0.5)], [("f", 1.6)], [("f", 1.499)], []])
    trial_settings = {"deadline_ms": 1500, "feedback": True, "blocks": 2}
    trials = run_session(tmp_path, rig, 2, trials=trial_settings, keys={"confidence": []})
    assert [trial["response"] for trial in trials] == ["a", None, "a", None]
    feedback = ["Correct" if trial["label"] == "a" else "Wrong: b" for trial in trials]
    pause = "Take a break. Press SPACE to go on."
    assert rig.texts[1:-1] == [
        feedback[0],
        "Too slow",
        f"{pause}\n\n2 / 4\n\nF: a\tJ: b",
        feedback[2],
        "Too slow",
    ]


def test_no_record_is_written_while_target_is_visible(tmp_path):
    writer = create_writer(tmp_path, 2)
    rig = RecordingRig([DEFAULT_PRESSES] * 2)
    original_append = writer.append
    write_times_s = []

    def append_and_log(record_type, fields):
        write_times_s.append(rig.get_time())
        original_append(record_type, fields)

    writer.append = append_and_log
    with writer:
        create_presenter(rig, writer).run()
    assert rig.flip_times_s[199] < write_times_s[0] < rig.flip_times_s[200]
    assert write_times_s[1] > rig.flip_times_s[-1]


@pytest.mark.parametrize(
    ("escape_time_s", "saved_count", "is_repeated"), [(0.5, 1, True), (1.5, 2, False)]
)
def test_resume_after_escape_repeats_only_unanswered_trial(
    tmp_path, escape_time_s, saved_count, is_repeated
):
    writer = create_writer(tmp_path, 4)
    rig = RecordingRig([DEFAULT_PRESSES, [*DEFAULT_PRESSES, ("escape", escape_time_s)]])
    with writer, pytest.raises(SessionInterrupted, match=f"after {saved_count} of 4"):
        create_presenter(rig, writer).run()
    session = resume_session(writer.session.path, RecordingRig([DEFAULT_PRESSES] * 3))
    planned_stimuli = [trial.stimulus for trial in session.header.plan]
    assert [trial["stimulus"] for trial in session.trials] == planned_stimuli
    assert [trial["shown_again"] for trial in session.trials] == [False, is_repeated, False, False]
    resume_record = session.events[1]
    assert resume_record["after"] == "escape"
    assert bool(resume_record["cut_short"]) == is_repeated


def test_session_resumes_after_disk_is_full(tmp_path):
    writer = create_writer(tmp_path, 4)
    original_write = writer._write_bytes

    def fail_on_third_trial(content):
        if len(writer.trials) == 2:
            original_write(content[:40])
            raise OSError(errno.ENOSPC, "No space left on device")
        original_write(content)

    writer._write_bytes = fail_on_third_trial
    with writer, pytest.raises(UserError, match=r"No space left.*2 finished trials are safe"):
        create_presenter(RecordingRig([DEFAULT_PRESSES] * 4), writer).run()
    session = resume_session(writer.session.path, RecordingRig([DEFAULT_PRESSES] * 2))
    assert [trial["shown_again"] for trial in session.trials] == [False, False, True, False]


@pytest.mark.parametrize("refresh_hz", [60, 144])
def test_fixation_is_jittered_and_measured_and_does_not_start_rt(tmp_path, refresh_hz):
    rig = RecordingRig([DEFAULT_PRESSES] * 60, refresh_hz)
    trials = run_session(tmp_path, rig, 12, trials={"repeats": 5}, segments=[FIXATION])
    planned_s = [trial["segments"][0]["planned"] for trial in trials]
    assert len(set(planned_s)) == 60
    assert kstest(planned_s, "uniform", (0.4, 0.2)).pvalue > 0.01
    frame_runs = itertools.groupby(rig.segment_indices)
    frame_counts = [len(list(frames)) for index, frames in frame_runs if index == 0]
    for trial, frame_count in zip(trials, frame_counts, strict=True):
        (fixation,) = trial["segments"]
        assert frame_count == round(fixation["planned"] * refresh_hz)
        assert fixation["duration"] == pytest.approx(frame_count / refresh_hz, abs=1e-6)
        assert fixation["onset"] + fixation["duration"] == pytest.approx(trial["onset"], abs=2e-6)
        assert (trial["rt"], trial["duration"]) == (0.8, 2)


def test_key_press_during_fixation_is_early(tmp_path):
    rig = RecordingRig([[*DEFAULT_PRESSES, ("j", 3.2)], DEFAULT_PRESSES])
    _, second_trial = run_session(tmp_path, rig, 2, segments=[FIXATION])
    assert (second_trial["response"], second_trial["rt"], second_trial["early_keys"]) == (
        "a",
        0.8,
        1,
    )


@pytest.mark.parametrize("frame_count", [1, 2, 3])
def test_segment_follows_brief_target_without_gap(tmp_path, frame_count):
    rig = RecordingRig([[("f", 0.1), ("2", 0.3)]], 60)
    envelope = {"rise_ms": 0, "plateau_ms": 1000 * frame_count / 60, "fall_ms": 0}
    segments = [{"kind": "face"}, {"kind": "fixation", "duration_ms": 200}]
    (trial,) = run_session(tmp_path, rig, envelope=envelope, segments=segments)
    assert rig.segment_indices == [0] * frame_count + [1] * 12
    assert trial["rt"] == 0.1
    np.testing.assert_allclose(np.diff(rig.flip_times_s), 1 / 60)


def test_stop_during_fixation_keeps_jitter_and_does_not_flag_trial(tmp_path):
    reference_rig = RecordingRig([DEFAULT_PRESSES] * 3)
    expected_trials = run_session(tmp_path / "reference", reference_rig, 3, segments=[FIXATION])
    writer = create_writer(tmp_path, 3, segments=[FIXATION])
    with writer, pytest.raises(SessionInterrupted, match="after 1 of 3"):
        create_presenter(RecordingRig([[*DEFAULT_PRESSES, ("escape", 3.2)]]), writer).run()
    session = resume_session(writer.session.path, RecordingRig([DEFAULT_PRESSES] * 2))
    for actual, expected in zip(session.trials, expected_trials, strict=True):
        assert actual["segments"][0]["planned"] == expected["segments"][0]["planned"]
        assert not actual["shown_again"]


def test_resume_replays_adaptive_schedule(tmp_path):
    header = build_header(12).replace_fields(conditions=["position"])

    def select_trial(history):
        """Choose by the sum of the RTs, and end after the fifth response "a"."""
        if sum(outcome.response == "a" for outcome in history) == 5:
            return None
        stimulus = f"face{round(10 * sum(outcome.rt for outcome in history)) % 12}"
        conditions = {"position": str(len(history))}
        segments = header.protocol.trial_segments
        return Trial("test", 1, stimulus, LABELS[stimulus], segments, conditions)

    def run_schedule(writer, presses_by_trial):
        with writer:
            RigPresenter(RecordingRig(presses_by_trial), select_trial, writer).run()
        return read_session(writer.session.path)

    presses = [[("fj"[index % 2], 0.3 + index / 10), ("1", 1.5)] for index in range(9)]
    reference_run = run_schedule(SessionWriter.create(tmp_path / "reference", header), presses)
    interrupted_writer = SessionWriter.create(tmp_path / "interrupted", header)
    with pytest.raises(SessionInterrupted):
        run_schedule(interrupted_writer, [*presses[:4], [("escape", 0.1)]])
    resumed_run = run_schedule(SessionWriter(interrupted_writer.session), presses[4:])
    for session in (reference_run, resumed_run):
        assert session.is_finished
        stimulus_numbers = [int(trial["stimulus"][4:]) for trial in session.trials]
        assert stimulus_numbers == [0, 3, 7, 0, 6, 1, 9, 6, 4]
        assert [trial["conditions"]["position"] for trial in session.trials] == list("012345678")


@pytest.mark.parametrize("refresh_hz", [60, 120, 240])
def test_mask_follows_target_of_each_duration_without_gap(tmp_path, refresh_hz):
    factor = {"name": "ms", "sets": "duration_ms", "levels": [17, 33, 50]}
    rig = RecordingRig([DEFAULT_PRESSES] * 6, refresh_hz)
    sections = {"envelope": BRIEF_ENVELOPE, "segments": MASKED_SEGMENTS, "factors": [factor]}
    for trial in run_session(tmp_path, rig, 6, **sections):
        frame_count = round(int(trial["conditions"]["ms"]) * refresh_hz / 1000)
        duration_s = frame_count / refresh_hz
        assert trial["duration"] == pytest.approx(duration_s, abs=1e-6)
        assert trial["segments"][0]["onset"] == pytest.approx(trial["onset"] + duration_s, abs=2e-6)
    assert rig.segment_indices.count(0) == 12 * refresh_hz // 60


def test_response_ends_target_with_until_response(tmp_path):
    envelope = BRIEF_ENVELOPE | {"until_response": True}
    rig = RecordingRig([[("f", 0.204), ("1", 0.9)], DEFAULT_PRESSES])
    fast, slow = run_session(tmp_path, rig, 2, envelope=envelope, segments=MASKED_SEGMENTS)
    assert (fast["rt"], fast["duration"], slow["duration"]) == (0.204, 0.22, 0.5)
    assert fast["segments"][0]["duration"] == 0.3


def test_rt_can_start_at_later_segment(tmp_path):
    rig = RecordingRig([[("f", -0.1), ("j", 0.25), ("1", 0.5)]])
    target, mask = MASKED_SEGMENTS
    segments = [target, mask | {"starts_rt": True}]
    (trial,) = run_session(tmp_path, rig, envelope=BRIEF_ENVELOPE, segments=segments)
    assert (trial["key"], trial["rt"], trial["early_keys"]) == ("j", 0.25, 1)
    assert rig.segment_indices.count(0) == 50


def test_immediate_feedback_can_be_limited_to_practice(tmp_path):
    trials = run_session(
        tmp_path,
        RecordingRig([[("f", 0.204)]] * 4),
        2,
        trials={"practice": 2, "feedback": "practice", "immediate_feedback": True},
        keys={"confidence": []},
        envelope=BRIEF_ENVELOPE,
        segments=MASKED_SEGMENTS,
    )
    actual = [(trial["feedback"], trial["duration"], "segments" in trial) for trial in trials]
    assert actual == [(True, 0.22, False)] * 2 + [(False, 0.5, True)] * 2


def test_block_segments_follow_each_break_and_resume(tmp_path):
    sections = {
        "block_segments": [{"kind": "noise", "duration_ms": 900}],
        "segments": [FIXATION],
        "trials": {"blocks": 2},
    }
    reference_rig = RecordingRig([DEFAULT_PRESSES] * 8)
    reference_run = run_session(tmp_path / "reference", reference_rig, 4, **sections)
    writer = create_writer(tmp_path / "interrupted", 4, **sections)
    rig = RecordingRig([DEFAULT_PRESSES, DEFAULT_PRESSES, [("escape", 0.1)]])
    with writer, pytest.raises(SessionInterrupted):
        create_presenter(rig, writer).run()
    resumed_run = resume_session(writer.session.path, RecordingRig([DEFAULT_PRESSES] * 6)).trials

    def get_block_starts(trials):
        return [trial["trial"] for trial in trials if trial["segments"][0].get("opens_block")]

    def get_fixation_durations(trials):
        return [trial["segments"][-1]["planned"] for trial in trials]

    assert get_block_starts(reference_run) == [1, 5]
    assert get_block_starts(resumed_run) == [1, 3, 5]
    assert get_fixation_durations(resumed_run) == get_fixation_durations(reference_run)


def test_measure_refresh_detects_unsynchronised_flips():
    frame_numbers = itertools.count()
    refresh = measure_refresh(lambda: next(frame_numbers) / 85)
    assert refresh.is_synchronized
    assert refresh.frame_s == pytest.approx(1 / 85)
    # These are as slow as a real display's, but each delay adds to the interval.
    unsynchronized_times_s = iter(np.cumsum([0.005] * 135 + [0.007] * 20))
    assert not measure_refresh(lambda: next(unsynchronized_times_s)).is_synchronized
