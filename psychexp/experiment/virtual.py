"""Present a session to a simulated observer, on a rig with a virtual clock or with no rig."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from psychexp.errors import UserError
from psychexp.experiment.controller import SessionController
from psychexp.experiment.response_collection import ResponseRules
from psychexp.experiment.rig import ENTER, KeyPress
from psychexp.experiment.steps import SessionEnd, TrialResult, TrialSpecification
from psychexp.observers.observer import Observer
from psychexp.protocol.controls import Controls
from psychexp.protocol.inputs import WITHHELD
from psychexp.protocol.keyboards import US_LAYOUT
from psychexp.protocol.segments import find_rt_start_index
from psychexp.protocol.settings.forms import Question
from psychexp.protocol.trial import Trial
from psychexp.sessions.header import Header

CONFIDENCE_DELAY_S = 0.4

# Returns the key presses that answer a trial, with times in seconds from its RT onset.
Responder = Callable[[Trial], Sequence[KeyPress]]


def simulate_key_presses(observer: Observer, rules: ResponseRules, trial: Trial) -> list[KeyPress]:
    """Return the response of `observer` to `trial` as key presses, timed from the RT onset.

    An observer that misses the deadline presses no key.
    """
    choice, rt_s, confidence = observer.respond(trial)
    key = rules.response_keys[choice]
    if key == WITHHELD or not rules.is_within_deadline(rt_s):
        return []
    presses = [KeyPress(key, rt_s)]
    if rules.confidence_keys:
        presses.append(KeyPress(rules.confidence_keys[confidence - 1], rt_s + CONFIDENCE_DELAY_S))
    return presses


def create_responder(observer: Observer, header: Header) -> Responder:
    """Return the responder that gives the responses of `observer` with the keys in `header`."""
    protocol = header.protocol
    assert protocol
    rules = {
        name: ResponseRules.from_protocol(phase, header.get_keys(name))
        for name, phase in protocol.phase_protocols.items()
    }

    def respond(trial: Trial) -> list[KeyPress]:
        phase_name = protocol.get_phase_name(trial.conditions)
        return simulate_key_presses(observer, rules[phase_name], trial)

    return respond


def sample_answers(questions: Iterable[Question], rng: np.random.Generator) -> dict[str, str]:
    """Return a valid random answer to each of `questions`, by its name."""
    answers = {}
    for question in questions:
        if question.type == "choice":
            answers[question.name] = question.choices[rng.integers(len(question.choices))]
        elif question.type == "text":
            answers[question.name] = "simulated"
        else:
            limits = [limit for limit in (question.minimum, question.maximum) if limit is not None]
            minimum, maximum = min(limits, default=18), max(limits, default=60)
            value = rng.uniform(minimum, maximum)
            if question.type == "integer":
                value = min(max(round(value), math.ceil(minimum)), math.floor(maximum))
            answers[question.name] = f"{value:.15g}"
    return answers


def run_without_rig(
    controller: SessionController, observer: Observer, answers: Mapping[str, str] | None = None
) -> None:
    """Give all remaining responses and `answers`. The records get no segment timings."""
    step = controller.get_next_step()
    while not isinstance(step, SessionEnd):
        if isinstance(step, TrialSpecification):
            key_presses = simulate_key_presses(observer, step.response_rules, step.trial)
            controller.record_trial(TrialResult(0.0, key_presses))
        elif isinstance(step, Question):
            controller.record_answer(step, _get_valid_answer(step, answers or {}))
        step = controller.get_next_step()
    controller.complete_session({})


def _get_valid_answer(question: Question, answers: Mapping[str, str]) -> str:
    """Return the answer to `question`. An invalid one would be asked for without end."""
    answer = answers.get(question.name, "")
    if question.parse_answer(answer) is None:
        raise UserError(f"The question {question.name} refuses the simulated answer {answer!r}.")
    return answer


class VirtualRig:
    """A `Rig` that displays nothing, and calls `responder` at the RT onset of each trial.

    It gives consent, and types `answers`, by the name of the question.
    """

    is_synchronized = True
    hardware_error = ""

    def __init__(
        self,
        responder: Responder,
        proceed_key: str,
        refresh_hz: float = 100,
        answers: Mapping[str, str] | None = None,
    ) -> None:
        self._answers = answers or {}
        self._typed_text = ""
        self._form_controls: Controls | None = None
        self.frame_s = 1 / refresh_hz
        self._responder = responder
        self._proceed_key = proceed_key
        self._frame_count = 0
        self._unanswered_trial: Trial | None = None
        self._rt_start_index = 0  # among its segments
        self._queued_presses: list[KeyPress] = []  # in order of time

    def activate(self, after_crash: bool, /) -> AbstractContextManager[None]:
        return nullcontext()

    def get_key_x_position(self, key: str, /) -> float:
        return US_LAYOUT.get_key_x_position(key)

    def split_pages(self, text: str, has_controls: bool = False) -> list[str]:
        return [text]

    def prepare_text(self, text: str) -> None:
        pass

    def get_time(self) -> float:
        return self._frame_count * self.frame_s

    def prepare_trial(self, trial: Trial) -> None:
        self._unanswered_trial = trial
        self._rt_start_index = find_rt_start_index(trial.segments)

    def prepare_controls(self, controls: Controls) -> None:
        pass

    def set_controls(self, controls: Controls | None) -> None:
        self._form_controls = controls if controls and controls.is_form else None

    def begin_question(self, question: Question) -> None:
        self._typed_text = _get_valid_answer(question, self._answers) + ENTER

    def get_typed_text(self) -> str:
        text = self._typed_text
        self._typed_text = ""
        return text

    def show_segment(self, index: int, contrast: float) -> float:
        """Advance one frame, and queue the responder's key presses at the RT onset."""
        flip_s = self.show_text()
        trial = self._unanswered_trial
        if trial and index == self._rt_start_index:
            for press in self._responder(trial):
                self._queued_presses.append(KeyPress(press.name, flip_s + press.time_s))
            self._queued_presses.sort(key=lambda press: press.time_s)
            self._unanswered_trial = None
        return flip_s

    def show_text(self, text: str = "") -> float:
        self._frame_count += 1
        return self._frame_count * self.frame_s

    def get_key_presses(self) -> list[KeyPress]:
        due_presses = []
        while self._queued_presses and self._queued_presses[0].time_s <= self.get_time():
            due_presses.append(self._queued_presses.pop(0))
        return due_presses

    def advance_clock(self, until: float, /) -> float:
        """Advance to `until` or the next key press. An unlimited wait gets the proceed key."""
        queue = self._queued_presses
        if math.isinf(until) and not queue:
            key = self._form_controls.inputs[0] if self._form_controls else self._proceed_key
            queue.append(KeyPress(key, self.get_time()))
        target_s = min(until, queue[0].time_s) if queue else until
        skipped_count = max(math.floor(target_s / self.frame_s) - self._frame_count, 0)
        self._frame_count += skipped_count
        return skipped_count * self.frame_s
