"""The response rules: what each key press or click means within a trial."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from psychexp.experiment.rig import KeyPress
from psychexp.protocol.inputs import WITHHELD, list_confidence_inputs
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.sessions.records import TIME_DECIMALS, Record

# Two response keys within this interval count as one simultaneous press.
SIMULTANEOUS_PRESS_S = 0.03
DOUBLE_CLICK_S = 0.3  # confidence controls wait this long, so that no double click answers them


class ResponseRules(NamedTuple):
    """The inputs and the deadline of a subject's responses."""

    response_keys: tuple[str, ...]  # for each option, point or position
    confidence_keys: tuple[str, ...]  # from lowest to highest, or empty without a rating
    deadline_s: float = math.inf  # from the RT onset
    min_confidence: int = 1  # the value of the first of `confidence_keys`

    @classmethod
    def from_protocol(cls, protocol: ProtocolSettings, response_keys: tuple[str, ...]) -> Self:
        """Return the rules of one phase for a subject who was assigned `response_keys`."""
        min_confidence = protocol.confidence.minimum if protocol.confidence else 1
        confidence_keys = list_confidence_inputs(protocol)
        return cls(response_keys, confidence_keys, protocol.trials.deadline_s, min_confidence)

    @property
    def can_withhold(self) -> bool:
        """Whether giving no input until the deadline is itself a response."""
        return self.response_keys[0] == WITHHELD

    def is_within_deadline(self, rt_s: Any) -> Any:
        """Return whether a reaction time, or each one in an array, counts as a response."""
        return rt_s <= self.deadline_s


@dataclass
class KeyResponseCollector:
    """Classify the inputs of one trial, which must be added in order of time."""

    rules: ResponseRules
    rt_onset_s: float
    response_press: KeyPress | None = None
    confidence_press: KeyPress | None = None
    early_key_count: int = 0
    stray_key_count: int = 0
    has_both_keys: bool = False

    def add_key_press(self, press: KeyPress) -> None:
        """Classify `press` as early, the response, the confidence, simultaneous or stray."""
        rules = self.rules
        is_response_key = press.name != WITHHELD and press.name in rules.response_keys
        if press.time_s < self.rt_onset_s:
            self.early_key_count += 1
        elif self.response_press is None:
            if is_response_key and rules.is_within_deadline(press.time_s - self.rt_onset_s):
                self.response_press = press
            else:
                self.stray_key_count += 1
        elif press.name in rules.confidence_keys and self.confidence_press is None:
            self.confidence_press = press
        elif (
            is_response_key
            and press.name != self.response_press.name
            and press.time_s - self.response_press.time_s < SIMULTANEOUS_PRESS_S
        ):
            self.has_both_keys = True
        else:
            self.stray_key_count += 1

    def is_complete(self, poll_time_s: float) -> bool:
        """Return whether the response is final, given all inputs up to `poll_time_s`."""
        if self.response_press is None:
            return not self.rules.is_within_deadline(poll_time_s - self.rt_onset_s)
        if self.rules.confidence_keys and self.confidence_press is None:
            return False
        return poll_time_s - self.response_press.time_s >= SIMULTANEOUS_PRESS_S

    def get_record_fields(self, responses: Sequence[str]) -> Record:
        """Return the fields of the trial record. `responses` has one for each response key."""
        rules = self.rules
        fields: Record = {"response": None, "rt": None, "confidence": None}
        response = self.response_press
        confidence = self.confidence_press
        if response:
            fields["response"] = responses[rules.response_keys.index(response.name)]
            fields["rt"] = round(response.time_s - self.rt_onset_s, TIME_DECIMALS)
            fields["key"] = response.name
        elif rules.can_withhold:
            fields["response"] = responses[0]
        if response and confidence:
            level_index = rules.confidence_keys.index(confidence.name)
            fields["confidence"] = rules.min_confidence + level_index
            fields["confidence_rt"] = round(confidence.time_s - response.time_s, TIME_DECIMALS)
        fields["early_keys"] = self.early_key_count
        fields["stray_keys"] = self.stray_key_count
        fields["two_keys"] = self.has_both_keys
        return fields
