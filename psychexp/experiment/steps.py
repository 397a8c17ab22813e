"""The immutable records that the session controller and a presenter exchange.

The controller issues a `Step`, and the presenter displays it. A `message_name` is a key of the
`[text]` table in protocol.toml. The presenter formats the message, because the left-to-right order
of the response keys in it depends on the keyboard layout.
"""

from collections.abc import Sequence
from typing import NamedTuple

from psychexp.experiment.response_collection import ResponseRules
from psychexp.experiment.rig import KeyPress
from psychexp.protocol.settings.forms import Question
from psychexp.protocol.trial import Trial


class TextScreen(NamedTuple):
    """Instructions or a break, which the subject ends with the proceed key."""

    message_name: str
    completed_trial_count: int
    planned_trial_count: int
    phase_name: str = ""  # the phase whose text and counts these are


class TrialSpecification(NamedTuple):
    """A trial to present."""

    trial_number: int  # from 1
    # `trial.segments` starts with `block_start_segment_count` block-start segments. The jitter and
    # the seed of every segment are already sampled.
    trial: Trial
    block_start_segment_count: int
    response_rules: ResponseRules
    is_ended_by_response: bool  # whether a response skips to the final blank, for its feedback
    phase_name: str = ""


class SessionEnd(NamedTuple):
    """The end of the session, with its last message."""

    message_name: str
    duration_s: float
    has_debriefing: bool = False  # whether that text must be read before the session is complete


Step = Question | TextScreen | TrialSpecification | SessionEnd


class SegmentTiming(NamedTuple):
    """The measured presentation of one segment, in seconds on the presenter's clock."""

    segment_index: int
    onset_s: float
    offset_s: float  # the flip that replaced it, which is the onset of the next segment
    dropped_frame_count: int | None  # None if flips are not synchronised with the display
    max_frame_interval_s: float


class TrialResult(NamedTuple):
    """What a presenter measured in one trial, in seconds on its own clock."""

    rt_onset_s: float
    key_presses: Sequence[KeyPress]  # all since the previous trial or text screen, in order
    segment_timings: Sequence[SegmentTiming] = ()  # of the presented segments before the blank
    session_start_s: float = 0.0  # negative if the session began before the clock started


class Feedback(NamedTuple):
    """A message to show after a trial."""

    message_name: str
    label: str  # the correct response, which the message may name
    duration_s: float
