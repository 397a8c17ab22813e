"""Each trial's position on a continuum, and threshold estimates for groups of trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from psychexp.analysis.data.choices import count_choices
from psychexp.analysis.data.inputs import Inputs, cache_by_inputs
from psychexp.analysis.data.selection import find_adaptive_trials
from psychexp.analysis.task_types import has_two_options
from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.protocol.columns import escape_condition_name
from psychexp.stats.thresholds.maximum_likelihood import LOGISTIC_WIDTH
from psychexp.stats.thresholds.posterior import summarize_posteriors
from psychexp.stimuli.continua import (
    MIN_LEVELS,
    ContinuumAxis,
    compute_level_direction,
    compute_positions,
    quantize_positions,
    select_continuum_rows,
)

THRESHOLD_COLUMNS = ["threshold", "threshold_low", "threshold_high"]
WIDTH_COLUMNS = ["width", "width_low", "width_high"]
ESTIMATE_COLUMNS = THRESHOLD_COLUMNS + WIDTH_COLUMNS
MIN_REVERSAL_LOG_BAYES_FACTOR = np.log(100)  # for a falling function over a rising one
MIN_TRACK_TRIALS = 8


class FitStatus(IntEnum):
    """The outcome of a threshold fit. A mean over several fits has their highest status."""

    OK = 0
    UNCONSTRAINED = 1
    REVERSED = 2
    OUT_OF_RANGE = 3


FIT_NOTES = {
    FitStatus.OK: "",
    FitStatus.UNCONSTRAINED: "The responses do not locate a threshold.",
    FitStatus.REVERSED: "The responses run the wrong way along the continuum.",
    FitStatus.OUT_OF_RANGE: "The threshold lies beyond the levels of the continuum.",
}


class ContinuumCounts(NamedTuple):
    """The responses of groups of trials at each position on a continuum."""

    keys: pd.DataFrame  # a row for each group
    positions: np.ndarray
    positive_counts: np.ndarray  # groups × positions
    trial_counts: np.ndarray  # groups × positions


@dataclass(frozen=True)
class Continuum:
    """The trials on a continuum, whose positions run from 0 (the first category) to 1."""

    position: pd.Series  # of each included trial that is on the continuum
    axis: ContinuumAxis
    is_adaptive: bool  # whether a schedule selected the positions
    max_lapse: float

    def has_overlapping_levels(self, condition: pd.Series) -> bool:
        """Return whether all levels of `condition` have a range of positions in common.

        This is false for a condition that only repeats the continuum's level.
        """
        positions_by_level = self.position.groupby(condition[condition != ""], observed=True)
        if len(positions_by_level) < 2:
            return False
        overlap_start = positions_by_level.min().max()
        overlap_end = positions_by_level.max().min()
        return bool(overlap_start < overlap_end)

    def count_responses(self, trials: pd.DataFrame, key_columns: Sequence[str]) -> ContinuumCounts:
        """Count the responses at each position, for each combination of `key_columns`."""
        columns = list(key_columns)
        trials = trials.loc[self.position.index].dropna(subset=columns)
        groups = trials.groupby(columns, sort=False, observed=True)
        steps, step_indices = np.unique(self.position[trials.index], return_inverse=True)
        shape = (groups.ngroups, len(steps))
        counts = count_choices(groups.ngroup(), step_indices, trials.positive, shape)
        keys = groups.head(1)[columns].reset_index(drop=True)
        return ContinuumCounts(keys, steps, *counts)

    def fit(
        self, steps: np.ndarray, positive_counts: np.ndarray, trial_counts: np.ndarray
    ) -> pd.DataFrame:
        """Fit a psychometric function to each row of the counts (groups × `steps`).

        The table has `ESTIMATE_COLUMNS` in the axis's levels, both lapse rates, `n_trials`, the
        `FitStatus` as `status`, and its `note`. The estimates of a failed fit are NaN.
        """
        rising_fit = summarize_posteriors(steps, positive_counts, trial_counts, self.max_lapse)
        falling = summarize_posteriors(
            steps, trial_counts - positive_counts, trial_counts, self.max_lapse
        )
        median, low, high = rising_fit.location.T
        is_reversed = falling.log_evidence - rising_fit.log_evidence > MIN_REVERSAL_LOG_BAYES_FACTOR
        is_out_of_range = (median < 0) | (median > 1)
        is_unconstrained = (high - low > 1) | ((trial_counts > 0).sum(axis=1) < 2)
        status = np.select(
            [is_reversed, is_out_of_range, is_unconstrained],
            [FitStatus.REVERSED, FitStatus.OUT_OF_RANGE, FitStatus.UNCONSTRAINED],
            FitStatus.OK,
        )

        thresholds = self.axis.convert_to_level(rising_fit.location)
        widths = (
            rising_fit.spread * abs(self.axis.end_level - self.axis.start_level) * LOGISTIC_WIDTH
        )
        # On a descending axis the limits change order.
        values = np.hstack([thresholds[:, :1], np.sort(thresholds[:, 1:]), widths])
        table = pd.DataFrame(values, columns=ESTIMATE_COLUMNS)
        table[["lapse_low", "lapse_high"]] = rising_fit.lapses
        table.loc[status != FitStatus.OK] = np.nan
        table = table.assign(n_trials=trial_counts.sum(axis=1).astype(int), status=status)
        return table.assign(note=table.status.map(FIT_NOTES))


@cache_by_inputs
def get_continuum(inputs: Inputs) -> Continuum | None:
    """Return the continuum of the column `contrasts.continuum`, or else of the manifest, if any."""
    trials = inputs.trials.included
    categories = inputs.trials.categories
    stimuli = inputs.stimuli
    if not has_two_options(inputs.trials.task):
        return None
    if column_name := inputs.settings.contrasts.continuum:
        levels = _parse_logged_levels(inputs, column_name)
        axis = ContinuumAxis(levels.min(), levels.max())
        position = axis.convert_to_position(levels)
        has_direction = False
    else:
        if not (stimuli and inputs.trials.task.is_classification):
            return None
        manifest_rows = select_continuum_rows(stimuli)
        if len(manifest_rows) == 0:
            return None
        images, axis = compute_positions(stimuli, categories)
        position = trials.stimulus.map(images.position).astype(float).dropna()
        has_direction = bool(compute_level_direction(stimuli, manifest_rows, categories))
    if position.nunique() < MIN_LEVELS:
        return None

    trials = trials.loc[position.index]
    is_adaptive = bool(find_adaptive_trials(trials).any())
    # If neither the manifest nor a schedule fixes the direction, infer it from the responses.
    centered_positions = position - position.groupby(trials.subject_index).transform("mean")
    is_falling = (centered_positions * trials.positive).sum() < 0
    if is_falling and not (has_direction or is_adaptive):
        position = 1 - position
        axis = axis._replace(start_level=axis.end_level, end_level=axis.start_level)
    return Continuum(
        quantize_positions(position), axis, is_adaptive, inputs.settings.published.max_lapse
    )


def _parse_logged_levels(inputs: Inputs, name: str) -> pd.Series:
    """Return the numbers in the condition `name`, for the included trials that have a value."""
    column = escape_condition_name(name)
    if column not in inputs.trials.conditions:
        available_columns = format_list(inputs.trials.conditions, 20) or "the standard columns"
        raise UserError(
            f"analysis.toml: contrasts.continuum names {name!r}, but the trials have only"
            f" {available_columns}. To add a column of a log, import it again with --keep and"
            " --replace."
        )
    texts = inputs.trials.included[column].astype(str)
    levels = pd.to_numeric(texts[texts != ""], errors="coerce")
    if not np.isfinite(levels).all() or levels.nunique() < MIN_LEVELS:
        raise UserError(
            f"analysis.toml: contrasts.continuum needs a column of {MIN_LEVELS} or more different"
            f" numbers, but {name} has {format_list(sorted(set(texts) - {''}), 12)}."
        )
    return levels


def list_track_conditions(inputs: Inputs, continuum: Continuum) -> list[str]:
    """Return the conditions whose levels may each have had a separate adaptive track."""
    if not continuum.is_adaptive:
        return []
    trials = inputs.trials.included
    return [
        name
        for name in inputs.trials.conditions
        if continuum.has_overlapping_levels(trials[name])
        # A manifest column that is not a factor can split the trials too finely.
        and trials.groupby(["subject_index", name]).size().median() >= MIN_TRACK_TRIALS
    ]
