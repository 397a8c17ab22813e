"""The presenter for rigs: the frame loop that executes a `SessionController`'s steps."""

import math
from collections.abc import Callable
from functools import cache, partial

from psychexp.errors import UserError
from psychexp.experiment.controller import SessionController
from psychexp.experiment.durations import round_to_frames
from psychexp.experiment.pages import PagePresenter, read_key_presses
from psychexp.experiment.presentation import begin_segment, finish_segment
from psychexp.experiment.response_collection import DOUBLE_CLICK_S, KeyResponseCollector
from psychexp.experiment.rig import KeyPress, Rig
from psychexp.experiment.steps import (
    Feedback,
    SegmentTiming,
    SessionEnd,
    TextScreen,
    TrialResult,
    TrialSpecification,
)
from psychexp.protocol.controls import Controls
from psychexp.protocol.messages import MessageFormatter
from psychexp.protocol.schedules.schedule import Schedule
from psychexp.protocol.segment_base import Segment
from psychexp.protocol.segments import find_rt_start_index
from psychexp.protocol.settings.forms import Question
from psychexp.sessions.records import Record
from psychexp.sessions.store import SessionStore


class SessionInterrupted(UserError):
    """The session stopped early. Its finished trials are stored."""

    heading = ""


class RigPresenter:
    """Present the remaining trials of the session in `store` on `rig`.

    This class times the frames and polls the keys, and its `controller` decides everything else.
    `elapsed_s` is the time since the session first began.
    """

    def __init__(
        self, rig: Rig, schedule: Schedule, store: SessionStore, elapsed_s: float = 0
    ) -> None:
        controller = SessionController(store, schedule)
        self.controller = controller
        self._rig = rig
        header = controller.header
        self._messages_by_phase = {
            name: MessageFormatter(protocol, header.get_keys(name), rig.get_key_x_position)
            for name, protocol in controller.protocol.phase_protocols.items()
        }
        self._phase_name = next(iter(self._messages_by_phase))
        self._format_cached = cache(self._format_phase_message)
        self._controls: Controls | None = None  # those on the screen
        self._response_controls: Controls | None = None
        self._confidence_controls: Controls | None = None
        self._session_start_s = rig.get_time() - elapsed_s
        self._stop_reason = ""
        self._poll_time_s = -math.inf
        self._key_presses: list[KeyPress] = []  # since the last trial or page of text
        self._collector: KeyResponseCollector | None = None  # from the RT onset to the record
        self._next_screen, self._next_step = self._load_next_steps()

    def request_stop(self, reason: str) -> None:
        """Stop cleanly at the next poll. This is safe to call from a signal handler."""
        self._stop_reason = reason

    def run(self, get_end_metadata: Callable[[], Record] = dict) -> None:
        """Present the session, and raise `SessionInterrupted` if it is stopped early.

        The result of `get_end_metadata` is added to the end record, however the session ends.
        """
        controller = self.controller
        try:
            with self._rig.activate(controller.is_resumed_after_crash):
                while not isinstance(self._next_step, SessionEnd):
                    self._run_step(self._next_step)
                session_end = self._next_step
                if session_end.has_debriefing:
                    self._pages.show_text(self._format_message("debriefing"))
        except BaseException as error:
            reason = self._stop_reason or f"error: {type(error).__name__}"
            controller.abort_session(reason, get_end_metadata())
            raise
        controller.complete_session(get_end_metadata())
        text = self._format_message(session_end.message_name)
        self._show_until(text, self._rig.get_time() + session_end.duration_s)

    @property
    def _messages(self) -> MessageFormatter:
        return self._messages_by_phase[self._phase_name]

    @property
    def _pages(self) -> PagePresenter:
        return PagePresenter(self._rig, self._messages, self._take_key_presses)

    def _format_message(self, name: str, label: str = "") -> str:
        return self._format_cached(self._phase_name, name, label)

    def _format_phase_message(self, phase_name: str, name: str, label: str) -> str:
        return self._messages_by_phase[phase_name].format_text(name, label)

    def _run_step(self, step: Question | TrialSpecification) -> None:
        if isinstance(step, Question):
            self._pages.ask_question(step, partial(self.controller.record_answer, step))
            self._next_screen, self._next_step = self._load_next_steps()
            return
        if self._next_screen:
            self._show_text_screen(self._next_screen)
        self._run_trial(step)

    def _load_next_steps(
        self,
    ) -> tuple[TextScreen | None, Question | TrialSpecification | SessionEnd]:
        """Return any text screen and the step after it. A trial is loaded into the rig."""
        screen = None
        step = self.controller.get_next_step()
        while isinstance(step, TextScreen):
            screen = step
            step = self.controller.get_next_step()
        if isinstance(step, TrialSpecification):
            self._rig.prepare_trial(step.trial)
            if screen:  # every phase, and every resumption, begins with one
                self._prepare_phase(step.phase_name)
            for controls in filter(None, (self._response_controls, self._confidence_controls)):
                self._rig.prepare_controls(controls)
        return screen, step

    def _prepare_phase(self, phase_name: str) -> None:
        """Switch to the texts and controls of a phase, and render its texts in advance."""
        self._phase_name = phase_name
        self._response_controls = self._messages.legend.get_response_controls()
        self._confidence_controls = self._messages.legend.get_confidence_controls()
        for text in self._messages.format_unpaginated_texts().values():
            self._rig.prepare_text(text)

    def _set_controls(self, controls: Controls | None) -> None:
        if controls is not self._controls:
            self._controls = controls
            self._rig.set_controls(controls)

    def _take_key_presses(self) -> list[KeyPress]:
        """Return the presses since the last call, so that they count towards no trial."""
        self._poll_keys()
        presses = self._key_presses
        self._key_presses = []
        return presses

    def _poll_keys(self) -> None:
        """Collect new key presses, and raise `SessionInterrupted` if a stop was requested."""
        self._poll_time_s = self._rig.get_time()
        for press in read_key_presses(self._rig):
            if press.name == "escape":
                self.request_stop("escape")
                continue
            self._key_presses.append(press)
            if self._collector:
                self._collector.add_key_press(press)
                if self._collector.response_press is press:
                    self._set_controls(None)
        self._stop_reason = self._stop_reason or self._rig.hardware_error
        # A trial with a complete response is finished and saved first.
        if not self._stop_reason or self._is_response_complete() or self.controller.is_finished:
            return
        completed_count = len(self.controller.history)
        planned_count = self.controller.header.planned_trials
        raise SessionInterrupted(
            f"Stopped ({self._stop_reason}) after {completed_count} of {planned_count} trials,"
            " which are saved. Run the same command to go on."
        )

    def _is_response_complete(self) -> bool:
        return self._collector is not None and self._collector.is_complete(self._poll_time_s)

    def _show_until(
        self, text: str, end_s: float, is_done: Callable[[], bool] = lambda: False
    ) -> None:
        """Show `text` until `is_done` returns true, or the next flip would be at `end_s`."""
        rig = self._rig
        # The next flip is one frame ahead, and half a frame more rounds to the nearest flip.
        while not is_done() and rig.get_time() < end_s - 1.5 * rig.frame_s:
            rig.show_text(text)
            self._poll_keys()
            if not is_done() and rig.advance_clock(end_s - 2 * rig.frame_s):
                self._poll_keys()

    def _begin_blank_after_text(self) -> float:
        """Clear the screen, and return the earliest time at which the next trial may begin."""
        return self._rig.show_text() + self.controller.blank_after_text_s

    def _show_text_screen(self, screen: TextScreen) -> None:
        """Show each page of `screen` until the proceed key is pressed, and then a blank."""
        text = self._messages.format_screen(
            screen.message_name, screen.completed_trial_count, screen.planned_trial_count
        )
        self._pages.show_text(text)
        self._show_until("", self._begin_blank_after_text())

    def _run_trial(self, specification: TrialSpecification) -> None:
        """Present one trial, record it, show its feedback, and load the next during the blank."""
        rig = self._rig
        self._poll_keys()
        self._set_controls(self._response_controls)
        collector, timings = self._present_segments(specification)
        final_blank = specification.trial.segments[-1]
        blank_end_s = rig.get_time() + round_to_frames(final_blank.duration_s, rig.frame_s)
        self._show_until("", blank_end_s, self._is_blank_ended)
        if not self._is_response_complete():
            self._prompt_for_response(collector)
            self._set_controls(None)
            blank_end_s = self._begin_blank_after_text()
        self._set_controls(None)

        feedback = self.controller.record_trial(
            TrialResult(collector.rt_onset_s, self._key_presses, timings, self._session_start_s)
        )
        self._collector = None
        self._key_presses = []
        if feedback:
            self._show_feedback(feedback)
            blank_end_s = max(blank_end_s, self._begin_blank_after_text())
        self._next_screen, self._next_step = self._load_next_steps()
        self._show_until("", blank_end_s)

    def _present_segments(
        self, specification: TrialSpecification
    ) -> tuple[KeyResponseCollector, list[SegmentTiming]]:
        """Show the segments up to the final blank, and return the response so far and timings."""
        segments = specification.trial.segments
        blank_index = len(segments) - 1
        rt_onset_index = find_rt_start_index(segments)
        timings = []
        index = 0
        if segments[0].is_target:
            self.controller.mark_target_exposed()
        onset_s = begin_segment(self._rig, segments, 0)
        while index < blank_index:
            segment = segments[index]
            if segment.is_target:
                self.controller.mark_target_exposed()
            if index == rt_onset_index:
                collector = self._start_collector(specification, onset_s)
            index_after_response = blank_index if specification.is_ended_by_response else index + 1
            should_end_early = partial(self._is_segment_ended, specification, segment)
            timing, index = finish_segment(
                self._rig,
                segments,
                index,
                onset_s,
                self._poll_keys,
                should_end_early,
                index_after_response,
            )
            timings.append(timing)
            onset_s = timing.offset_s
        self._poll_keys()
        return collector, timings

    def _start_collector(
        self, specification: TrialSpecification, rt_onset_s: float
    ) -> KeyResponseCollector:
        """Follow the response as it arrives, in order to end segments and prompts on time."""
        collector = KeyResponseCollector(specification.response_rules, rt_onset_s)
        for press in self._key_presses:
            collector.add_key_press(press)
        self._collector = collector
        return collector

    def _is_segment_ended(self, specification: TrialSpecification, segment: Segment) -> bool:
        """Return whether a response has arrived that ends `segment`."""
        if self._collector is None or self._collector.response_press is None:
            return False
        return specification.is_ended_by_response or segment.ends_on_response

    def _is_blank_ended(self) -> bool:
        """Return whether the response is complete, or its confidence controls are due."""
        assert self._collector
        if self._confidence_controls and self._collector.response_press:
            return True
        return self._is_response_complete()

    def _prompt_for_response(self, collector: KeyResponseCollector) -> None:
        """Prompt for the response and the confidence, until they are complete."""
        rules = collector.rules
        # A prompt would tell a subject who withholds the response to give it.
        prompt = "" if rules.can_withhold else self._format_message("category_prompt")
        self._show_until(
            prompt,
            collector.rt_onset_s + rules.deadline_s,
            lambda: collector.response_press is not None,
        )
        if collector.response_press and rules.confidence_keys:
            if self._confidence_controls:
                self._show_until("", collector.response_press.time_s + DOUBLE_CLICK_S)
            self._set_controls(self._confidence_controls)
            self._show_until(
                self._format_message("confidence_prompt"),
                math.inf,
                lambda: collector.confidence_press is not None,
            )
        # Wait out the last frames before a deadline, or the interval for a simultaneous press.
        while not self._is_response_complete():
            self._rig.show_text()
            self._poll_keys()

    def _show_feedback(self, feedback: Feedback) -> None:
        text = self._format_message(feedback.message_name, feedback.label)
        duration_s = round_to_frames(feedback.duration_s, self._rig.frame_s)
        onset_s = self._rig.show_text(text)
        self._show_until(text, onset_s + duration_s)
