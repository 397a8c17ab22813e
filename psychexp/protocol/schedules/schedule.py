"""The interface of a schedule, and its inputs."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Protocol

from psychexp.files.settings import Settings
from psychexp.protocol.factors import Factor
from psychexp.protocol.schedules.criterion import LearningCriterion
from psychexp.protocol.trial import PlannedTrial, SessionPlan, Trial, TrialOutcome
from psychexp.stimuli.sets import StimulusSet

# Returns the next trial, given the outcomes so far, or None to end the session early. It may depend
# only on those and on its `ScheduleContext`, so that a resumed session selects the same trials.
Schedule = Callable[[Sequence[TrialOutcome]], Trial | None]


class TrialBuilder(Protocol):
    """A function that builds the trials of one session's plan."""

    def __call__(self, index: int, stimulus: str | None = None) -> Trial:
        """Return the plan's trial at `index`, with `stimulus` as its target if specified."""


class ScheduleContext(NamedTuple):
    """The inputs of one session's schedule."""

    seed: int
    study_seed: int  # the same for all subjects
    plan: SessionPlan  # counterbalanced; no session has more trials than its plan
    categories: tuple[str, ...]
    stimuli: StimulusSet
    create_trial: TrialBuilder
    factors: Sequence[Factor] = ()  # in the order of a planned trial's `cell`
    adaptors: Sequence[str] = ()  # images that a segment names, which must not be targets


class ScheduleSettings(Settings):
    """`[schedule]`. Each subclass is a kind of schedule."""

    kind: str
    is_adaptive: ClassVar[bool] = False  # whether it selects stimuli by the responses

    @property
    def condition_names(self) -> tuple[str, ...]:
        """The names of the conditions that it adds to each trial, as columns of trials.csv."""
        return ()

    @property
    def trials_per_cell(self) -> int | None:
        """The number of test trials in each of a subject's cells, or None if `[trials]` sets it."""
        return None

    @property
    def learning_criterion(self) -> LearningCriterion | None:
        """The criterion that ends a session early, if there is one."""
        return None

    def has_ended_early(
        self, plan: Sequence[PlannedTrial], responses: Sequence[str | None]
    ) -> bool:
        """Return whether `responses` alone show that the session ended before `plan` did."""
        return False

    def validate_stimuli(
        self, stimuli: StimulusSet, categories: tuple[str, ...], test_trial_count: int
    ) -> None:
        """Raise `UserError` if this schedule cannot run on `stimuli`."""

    def describe(self) -> str:
        """Return sentences for the methods paragraph."""
        return ""

    @abstractmethod
    def create_schedule(self, context: ScheduleContext) -> Schedule:
        """Return one session's schedule. Do slow work here, since that runs between trials."""
