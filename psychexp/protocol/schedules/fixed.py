"""The schedule that follows the plan in order, to its end or to a learning criterion."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from statistics import fmean
from typing import Literal

from psychexp.protocol.schedules.criterion import LearningCriterion
from psychexp.protocol.schedules.schedule import Schedule, ScheduleContext, ScheduleSettings
from psychexp.protocol.trial import PlannedTrial, Trial, TrialOutcome


class FixedScheduleSettings(ScheduleSettings):
    """`[schedule]` with `kind = "fixed"`."""

    kind: Literal["fixed"] = "fixed"
    criterion: LearningCriterion | None = None

    @property
    def learning_criterion(self) -> LearningCriterion | None:
        return self.criterion

    def describe(self) -> str:
        if not self.criterion:
            return ""
        return f"A session ended early after {self.criterion.describe()}."

    def has_ended_early(
        self, plan: Sequence[PlannedTrial], responses: Sequence[str | None]
    ) -> bool:
        if not self.criterion:
            return False
        index = len(responses)
        is_within_block = 0 < index < len(plan) and plan[index].block == plan[index - 1].block
        if is_within_block:
            return False
        return self.criterion.is_met(_compute_block_accuracies(plan, responses))

    def create_schedule(self, context: ScheduleContext) -> Schedule:
        def get_next_trial(history: Sequence[TrialOutcome]) -> Trial | None:
            if self.criterion:
                responses = [outcome.response for outcome in history]
                if self.has_ended_early(context.plan.trials, responses):
                    return None
            return context.create_trial(len(history))

        return get_next_trial


def _compute_block_accuracies(
    plan: Sequence[PlannedTrial], responses: Sequence[str | None]
) -> list[float]:
    """Return the proportion correct of the labelled test trials in each block so far."""
    scores = [
        (trial.block, response == trial.label)
        for trial, response in zip(plan, responses, strict=False)
        if trial.phase == "test" and trial.label
    ]
    return [
        fmean(is_correct for _, is_correct in block_scores)
        for _, block_scores in groupby(scores, itemgetter(0))
    ]
