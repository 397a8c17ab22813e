"""The rules of a session, independent of any clock, window or keyboard."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from psychexp.experiment.response_collection import KeyResponseCollector, ResponseRules
from psychexp.experiment.steps import (
    Feedback,
    SegmentTiming,
    SessionEnd,
    Step,
    TextScreen,
    TrialResult,
    TrialSpecification,
)
from psychexp.protocol.planning.session_schedule import create_session_schedule, list_planned_trials
from psychexp.protocol.schedules.fixed import FixedScheduleSettings
from psychexp.protocol.schedules.schedule import Schedule
from psychexp.protocol.segments import get_target
from psychexp.protocol.settings.forms import Question
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.tasks import IMAGE_SEPARATOR, split_display
from psychexp.protocol.trial import Trial, TrialOutcome
from psychexp.seeds import derive_seed
from psychexp.sessions.header import Header
from psychexp.sessions.reader import has_all_trials
from psychexp.sessions.records import TIME_DECIMALS, Record
from psychexp.sessions.store import SessionStore
from psychexp.stimuli.sets import StimulusSet

MAX_BLANK_AFTER_TEXT_S = 0.5


def start_schedule(header: Header, stimuli: StimulusSet, seed: int | None = None) -> Schedule:
    """Start the schedule of a session.

    By default its seed is derived from `header`, so that a resume starts the same schedule.
    """
    protocol = header.protocol
    assert protocol
    if seed is None:
        seed = _derive_schedule_seed(header)
    return create_session_schedule(protocol, header.session_plan, stimuli, seed)


def list_session_trials(header: Header, stimuli: StimulusSet) -> list[Trial]:
    """Return the planned trials of a session, from which an adaptive schedule may depart."""
    assert header.protocol
    seed = _derive_schedule_seed(header)
    return list_planned_trials(header.protocol, header.session_plan, stimuli, seed)


def start_planned_schedule(
    header: Header, stimuli: StimulusSet, planned_trials: Sequence[Trial]
) -> Schedule:
    """Start the schedule of a session, given the result of `list_session_trials` or no trials.

    Building trials is slow, so a session that cannot depart from its plan reuses `planned_trials`.
    """
    assert header.protocol
    phases = header.protocol.phase_protocols.values()
    if planned_trials and all(phase.schedule == FixedScheduleSettings() for phase in phases):
        return lambda history: planned_trials[len(history)]
    return start_schedule(header, stimuli)


def _derive_schedule_seed(header: Header) -> int:
    return derive_seed(header.seed, header.session, "schedule")


class _Phase(NamedTuple):
    """What one subject's trials in one phase have in common."""

    name: str
    protocol: ProtocolSettings
    rules: ResponseRules
    responses: tuple[str, ...]  # for each response key; empty if they are the trial's images
    planned_count: int


def _build_phases(header: Header) -> dict[str, _Phase]:
    """Return the session's phases by name, in the order of presentation."""
    assert header.protocol
    phases = {}
    for name, plan in header.session_plan.split_phases().items():
        protocol = header.protocol.phase_protocols[name]
        responses = protocol.task.options
        if protocol.response.kind == "rating":
            responses = tuple(map(str, protocol.response.points))
        rules = ResponseRules.from_protocol(protocol, plan.keys)
        phases[name] = _Phase(name, protocol, rules, responses, len(plan.trials))
    return phases


class SessionController:
    """Decide the steps of a session, score its trials, and write its records to `store`.

    A presenter calls `get_next_step` until it returns `SessionEnd`, `record_trial` after each
    `TrialSpecification`, and `record_answer` after each `Question`. It then calls
    `complete_session`, or `abort_session` if it stops early. The session continues after the trials
    and answers that `store` already has.

    A simulation that presents nothing can turn off `should_sample_segments`, which saves the time
    of sampling jitter and mask seeds.

    Attributes:
        history: The outcomes of the recorded trials, which is all that the schedule receives.
        is_resumed_after_crash: Whether `resume_session` found no clean stop.
    """

    def __init__(
        self, store: SessionStore, schedule: Schedule, should_sample_segments: bool = True
    ) -> None:
        header = store.header
        assert header.protocol and header.keys
        self.header = header
        self.protocol = header.protocol
        self.history = [_parse_outcome(record) for record in store.trials]
        self._phases = _build_phases(header)
        self._phase = next(iter(self._phases.values()))  # of the latest trial, pending or not
        self._completed_counts = Counter(self._get_phase(outcome).name for outcome in self.history)
        self._questions = [q for q in header.questions if q.name not in store.answers]
        self._is_debriefing_due = header.has_debriefing
        self.is_resumed_after_crash = False
        self._store = store
        self._schedule = schedule
        self._should_sample_segments = should_sample_segments
        self._is_resume_screen_due = True  # unless the first trial has another screen
        self._pending_screen: TextScreen | None = None
        self._pending_trial: TrialSpecification | None = None
        self._is_schedule_exhausted = False
        # Whether the pending trial's target may have been visible: ever, and before a resume.
        self._is_target_exposed = False
        self._is_trial_repeated = False

    @property
    def is_finished(self) -> bool:
        """Whether nothing is left to do, as far as is known without calling the schedule."""
        if self._questions or self._is_debriefing_due:
            return False
        return self._is_schedule_exhausted or has_all_trials(self.header, self._store.trials)

    @property
    def blank_after_text_s(self) -> float:
        """The blank that follows any text, before the next trial."""
        return min(MAX_BLANK_AFTER_TEXT_S, self._phase.protocol.envelope.blank_ms / 1000)

    def get_next_step(self) -> Step:
        """Return a question, a text screen, a trial or the end of the session.

        A text screen is returned once, and a trial always follows it, so a presenter may load that
        trial before it shows the screen. A question or a trial is returned until it is recorded.
        """
        if question := self._find_question("before"):
            return question
        specification = self._get_pending_trial()
        if specification is None:
            session_end = SessionEnd(
                "goodbye", 3 * self.blank_after_text_s, self._is_debriefing_due
            )
            return self._find_question("after") or session_end
        screen = self._pending_screen
        self._pending_screen = None
        return screen or specification

    def record_answer(self, question: Question, typed_text: str) -> bool:
        """Store the answer to the pending `question` if it is valid, and return whether it is.

        Raises:
            RuntimeError: `question` is not pending.
        """
        if question not in self._questions:
            raise RuntimeError(f"record_answer needs an unanswered question; got {question.name}")
        answer = question.parse_answer(typed_text)
        if answer is not None:
            self._store.append("answer", {"name": question.name, "value": answer})
            self._questions.remove(question)
        return answer is not None

    def mark_target_exposed(self) -> None:
        """Note that the pending trial's target may be visible, in case the session stops now."""
        self._is_target_exposed = True

    def record_trial(self, result: TrialResult) -> Feedback | None:
        """Score and store the pending trial, and return the feedback that is due, if any.

        Raises:
            RuntimeError: No trial is pending.
        """
        specification = self._pending_trial
        if specification is None:
            raise RuntimeError("record_trial needs a TrialSpecification from get_next_step")
        record = self._build_trial_record(specification, result)
        self._store.append("trial", record)
        self.history.append(_parse_outcome(record))
        self._completed_counts[self._phase.name] += 1
        self._pending_trial = None
        self._is_resume_screen_due = False
        self._is_target_exposed = False
        self._is_trial_repeated = False
        return self.get_last_feedback()

    def get_last_feedback(self) -> Feedback | None:
        """Return the feedback on the latest recorded trial, if it has any."""
        record = self._store.trials[-1]
        if record["response"] is None:
            message_name = "too_slow"
        elif record["feedback"]:
            message_name = "correct" if record["response"] == record["label"] else "wrong"
        else:
            return None
        duration_s = self._get_phase(self.history[-1]).protocol.trials.feedback_ms / 1000
        return Feedback(message_name, record["label"], duration_s)

    def resume_session(self, metadata: Record) -> None:
        """Write the record that resumes an interrupted session, with `metadata` in it."""
        end_record = self._store.end_record
        if end_record:
            stop_reason = end_record["how"]
            self._is_target_exposed = end_record["cut_short"] is not None
        else:
            # Only a clean stop records what was on screen, so assume that the target was.
            stop_reason = "crash"
            self._is_target_exposed = self._find_question("before") is None
        self.is_resumed_after_crash = end_record is None
        self._is_trial_repeated = self._is_target_exposed
        interrupted_trial = self._describe_interrupted_trial(self._get_pending_trial())
        fields = {"after": stop_reason, "cut_short": interrupted_trial}
        self._store.append("resume", fields | metadata)

    def restore_session(self, resume_record: Record | None) -> None:
        """Take over from a controller that was lost while its presenter kept running.

        `resume_record` is the session's latest resume, if no trial was recorded after it.
        """
        self._is_resume_screen_due = resume_record is not None
        self._is_trial_repeated = bool(resume_record and resume_record["cut_short"])
        self._is_target_exposed = self._is_trial_repeated

    def complete_session(self, metadata: Record) -> None:
        """Write the record that ends a finished session, with `metadata` in it."""
        self._store.append("end", {"how": "completed", "cut_short": None} | metadata)
        self._is_debriefing_due = False

    def abort_session(self, reason: str, metadata: Record) -> None:
        """Write the record of a clean stop before the end, with `metadata` in it."""
        interrupted_trial = self._describe_interrupted_trial(self._pending_trial)
        fields = {"how": reason, "cut_short": interrupted_trial}
        self._store.append("end", fields | metadata)

    def _get_pending_trial(self) -> TrialSpecification | None:
        """Return the first unrecorded trial, calling the schedule once for each trial."""
        if self._pending_trial or self._is_schedule_exhausted:
            return self._pending_trial
        completed_count = len(self.history)
        planned_count = self.header.planned_trials
        trial = self._schedule(self.history) if completed_count < planned_count else None
        if trial is None:
            self._is_schedule_exhausted = True
            return None
        self._phase = self._get_phase(trial)
        message_name = self._select_screen_before(trial)
        if message_name:
            name = self._phase.name
            counts = (self._completed_counts[name], self._phase.planned_count)
            self._pending_screen = TextScreen(message_name, *counts, name)
        self._pending_trial = self._specify_trial(trial, is_block_start=bool(message_name))
        return self._pending_trial

    def _get_phase(self, trial: Trial | TrialOutcome) -> _Phase:
        return self._phases[self.protocol.get_phase_name(trial.conditions)]

    def _find_question(self, when: str) -> Question | None:
        return next((question for question in self._questions if question.when == when), None)

    def _select_screen_before(self, trial: Trial) -> str | None:
        """Return the message name of the text screen that precedes `trial`, if one does."""
        completed_count = self._completed_counts[self._phase.name]
        if not completed_count:
            return "instructions"
        previous_outcome = self.history[-1]
        if trial.phase != previous_outcome.phase:
            return "after_practice"
        if self._is_resume_screen_due:
            return "resume"
        settings = self._phase.protocol.trials
        test_count = completed_count - settings.practice
        is_break_due = (
            settings.break_every and test_count > 0 and test_count % settings.break_every == 0
        )
        return "pause" if is_break_due or trial.block != previous_outcome.block else None

    def _specify_trial(self, trial: Trial, is_block_start: bool) -> TrialSpecification:
        """Return `trial` with its number, its final segments and its response rules."""
        number = len(self.history) + 1
        block_start_segments = trial.block_start_segments if is_block_start else ()
        segments = (*block_start_segments, *trial.segments)
        if self._should_sample_segments:
            seed = f"{self.header.seed} {self.header.session} {number}"
            # Block-start segments get negative indices, so trial segments keep their seeds.
            indexed_segments = enumerate(segments, -len(block_start_segments))
            segments = tuple(
                [
                    segment.sample_random_parameters(seed, index)
                    for index, segment in indexed_segments
                ]
            )
        is_ended_by_response = (
            self._phase.protocol.trials.immediate_feedback and self._has_feedback(trial)
        )
        return TrialSpecification(
            number,
            trial._replace(segments=segments),
            len(block_start_segments),
            self._phase.rules,
            is_ended_by_response,
            self._phase.name,
        )

    def _has_feedback(self, trial: Trial) -> bool:
        return self._phase.protocol.trials.has_feedback(trial.phase) and bool(trial.label)

    def _build_trial_record(self, specification: TrialSpecification, result: TrialResult) -> Record:
        """Return the stored form of a trial. The order of its fields is part of the file."""
        header = self.header
        trial = specification.trial
        collector = KeyResponseCollector(specification.response_rules, result.rt_onset_s)
        for press in result.key_presses:
            collector.add_key_press(press)
        target = get_target(trial.segments)
        image_names = split_display(trial.stimulus)
        if target.trial_noise:
            image_names = target.trial_noise.name_images(image_names)
        responses = self._phase.responses or image_names
        response_fields = collector.get_record_fields(responses)
        record: Record = {
            "subject": header.subject,
            "session": header.session,
            "trial": specification.trial_number,
            "phase": trial.phase,
            "block": trial.block,
            "stimulus": IMAGE_SEPARATOR.join(image_names),
            "label": trial.label,
            **response_fields,
            **_get_presentation_fields(specification, result),
            "shown_again": self._is_trial_repeated,
            "feedback": self._has_feedback(trial) and response_fields["response"] is not None,
            **target.recorded_fields,
        }
        if header.conditions:
            record["conditions"] = {
                name: trial.conditions.get(name, "") for name in header.conditions
            }
        return record

    def _describe_interrupted_trial(
        self, specification: TrialSpecification | None
    ) -> Record | None:
        """Return the `cut_short` field: the unrecorded trial whose target was exposed, if any."""
        if specification is None or not self._is_target_exposed:
            return None
        return {"trial": specification.trial_number, "stimulus": specification.trial.stimulus}


def _parse_outcome(record: Record) -> TrialOutcome:
    """Return the outcome in a trial record, so that a resume replays exactly the same history."""
    return TrialOutcome(
        record["phase"],
        record["block"],
        record["stimulus"],
        record["label"],
        record.get("conditions", {}),
        record["response"],
        record["rt"],
        record["confidence"],
    )


def _get_presentation_fields(specification: TrialSpecification, result: TrialResult) -> Record:
    """Return the timing fields of the target, and the other segments' under `segments`."""
    fields: Record = {}
    segment_records = []
    for timing in result.segment_timings:
        segment = specification.trial.segments[timing.segment_index]
        timing_fields = _get_timing_fields(timing, result.session_start_s)
        if segment.is_target:
            fields = timing_fields
            continue
        planned_s = round(segment.duration_s, TIME_DECIMALS)
        segment_record: Record = {"kind": segment.kind, "planned": planned_s}
        if timing.segment_index < specification.block_start_segment_count:
            segment_record["opens_block"] = True
        segment_records.append(segment_record | segment.recorded_fields | timing_fields)
    if segment_records:
        fields["segments"] = segment_records
    return fields


def _get_timing_fields(timing: SegmentTiming, session_start_s: float) -> Record:
    return {
        "onset": round(timing.onset_s - session_start_s, TIME_DECIMALS),
        "duration": round(timing.offset_s - timing.onset_s, TIME_DECIMALS),
        "dropped_frames": timing.dropped_frame_count,
        "longest_interval": round(timing.max_frame_interval_s, TIME_DECIMALS),
    }
