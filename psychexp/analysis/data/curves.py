"""Learning curves that retain the subjects who stopped at the criterion."""

from dataclasses import dataclass

import pandas as pd

from psychexp.analysis.data.blocks import (
    SESSION_KEYS,
    infer_criterion_blocks,
    select_learning_trials,
    tabulate_blocks,
)
from psychexp.analysis.data.inputs import Inputs, cache_by_inputs
from psychexp.analysis.data.selection import find_adaptive_trials
from psychexp.protocol.schedules.criterion import LearningCriterion

EARLY_STOP_REASON = (
    "The later blocks lack those who had met the criterion. See the learning curves."
)
_PERIOD_KEYS = [*SESSION_KEYS, "period"]


@dataclass(frozen=True)
class LearningCurveData:
    """A learning study. In each table, `period` numbers the blocks continuously over sessions."""

    trials: pd.DataFrame  # the included trials, with `error`
    blocks: pd.DataFrame  # from all presented trials, on which the criterion was evaluated
    skipped_periods: pd.DataFrame  # periods that a session omitted after meeting its criterion
    is_inferred: bool = False  # whether the criterion comes from where imported logs end

    def compute_block_accuracies(self) -> pd.Series:
        """Return the proportion correct by subject and period."""
        return 1 - self.trials.groupby(["subject", "period"]).error.mean()

    def compute_curves(self, levels: pd.Series) -> pd.DataFrame:
        """Return each subject's error rate by level and period. `levels` has each trial's level.

        A skipped period gets the error rate of the blocks that met the criterion, and `carried`.
        """
        trials = self.trials.assign(level=levels)
        keys = [*SESSION_KEYS, "level"]
        observed_errors = (
            trials.groupby([*keys, "period"], observed=True).error.mean().reset_index()
        )
        final_trials = trials.merge(self.blocks.loc[self.blocks.is_final, _PERIOD_KEYS])
        final_errors = final_trials.groupby(keys, observed=True).error.mean().reset_index()
        imputed_errors = final_errors.merge(self.skipped_periods)
        table = pd.concat(
            [observed_errors.assign(carried=False), imputed_errors.assign(carried=True)]
        )
        return table.sort_values(["level", "period", "subject"], ignore_index=True)


def has_early_stops(inputs: Inputs) -> bool:
    """Return whether a session stopped early at its criterion.

    An unadjusted mean over the later blocks would then describe only the slower learners.
    """
    learning_data = get_learning_data(inputs)
    return learning_data is not None and len(learning_data.skipped_periods) > 0


@cache_by_inputs
def get_learning_data(inputs: Inputs) -> LearningCurveData | None:
    """Return the study's learning data, or None unless it has feedback and several blocks."""
    presented_trials = select_learning_trials(inputs.trials.all_trials)
    if (
        presented_trials.empty
        or inputs.trials.pooled
        or find_adaptive_trials(presented_trials).any()
    ):
        return None
    is_included = presented_trials.excluded == ""
    is_included_by_session = is_included.groupby(
        [presented_trials.subject, presented_trials.session]
    )
    presented_trials = presented_trials[is_included_by_session.transform("any")]
    if presented_trials.block.nunique() < 2:
        return None

    default_criterion = inputs.settings.learning.criterion
    blocks = tabulate_blocks(presented_trials, inputs.headers, default_criterion)
    inferred_blocks = None
    if (presented_trials.origin == "imported").all() and default_criterion == LearningCriterion():
        inferred_blocks = infer_criterion_blocks(inputs.trials.all_trials, blocks)
    if inferred_blocks is not None:
        blocks = inferred_blocks

    block_counts = presented_trials.groupby("session").block.max()
    period_offsets = block_counts.cumsum() - block_counts
    blocks["period"] = blocks.block + blocks.session.map(period_offsets)
    skipped_periods = _list_skipped_periods(blocks, block_counts, period_offsets)
    included_trials = inputs.trials.included
    trials = included_trials[included_trials.index.isin(presented_trials.index)]
    trials = trials.assign(
        period=presented_trials.block + presented_trials.session.map(period_offsets)
    )
    return LearningCurveData(trials, blocks, skipped_periods, inferred_blocks is not None)


def _list_skipped_periods(
    blocks: pd.DataFrame, block_counts: pd.Series, period_offsets: pd.Series
) -> pd.DataFrame:
    """Return a row for each period after a session's criterion. Both series are by session."""
    last_blocks = blocks[blocks.is_final].groupby(SESSION_KEYS).block.max()
    rows = [
        (subject, session, period_offsets[session] + block)
        for (subject, session), last_block in last_blocks.items()
        for block in range(last_block + 1, block_counts[session] + 1)
    ]
    return pd.DataFrame(rows, columns=_PERIOD_KEYS).astype(blocks[_PERIOD_KEYS].dtypes)
