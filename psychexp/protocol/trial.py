"""A trial at its three stages: planned, ready to present, and finished."""

from collections.abc import Mapping
from itertools import groupby
from operator import attrgetter
from types import MappingProxyType
from typing import NamedTuple

from psychexp.protocol.segment_base import Segment


class PlannedTrial(NamedTuple):
    """An entry of a session's plan, as its header stores it."""

    phase: str
    block: int
    stimulus: str
    label: str
    cell: tuple[str, ...] = ()  # the level name of each factor
    phase_name: str = ""  # of its entry in `[[phases]]`
    row_index: int | None = None  # in the trial table


class SessionPlan(NamedTuple):
    """The response keys and the trials of one session."""

    keys: tuple[str, ...]  # the input of each response; with phases, in the first one
    trials: list[PlannedTrial]
    phase_keys: Mapping[str, tuple[str, ...]] = {}  # by the phase's name

    def split_phases(self) -> dict[str, "SessionPlan"]:
        """Return the plan of each phase by its name, in the order of presentation."""
        return {
            name: SessionPlan(self.phase_keys.get(name, self.keys), list(trials))
            for name, trials in groupby(self.trials, attrgetter("phase_name"))
        }

    def get_stimulus_names(self, phase: str) -> list[str]:
        """Return the distinct stimulus names of `phase`, sorted."""
        return sorted({trial.stimulus for trial in self.trials if trial.phase == phase})

    def replace_labels(self, labels: Mapping[str, str]) -> "SessionPlan":
        """Return a copy in which each trial has the label that `labels` gives its stimulus."""
        trials = [trial._replace(label=labels[trial.stimulus]) for trial in self.trials]
        return self._replace(trials=trials)


class Trial(NamedTuple):
    """A trial with the segments that present it."""

    phase: str  # "practice" or "test"
    block: int
    stimulus: str  # the target's name, or its images' names joined by `IMAGE_SEPARATOR`
    label: str  # the correct response, or "" if there is none
    segments: tuple[Segment, ...]  # one is the target, and the last is the final blank
    conditions: Mapping[str, str] = MappingProxyType({})
    # Shown before `segments` if the trial follows a text screen, such as instructions or a break.
    block_start_segments: tuple[Segment, ...] = ()


class TrialOutcome(NamedTuple):
    """A finished trial, as in the session file.

    `response`, `rt` and `confidence` are None if the subject did not respond.
    """

    phase: str
    block: int
    stimulus: str
    label: str
    conditions: Mapping[str, str]
    response: str | None
    rt: float | None  # in seconds
    confidence: int | None
