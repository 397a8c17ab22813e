"""Each subject's threshold in each condition."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from psychexp.analysis.data.continuum import (
    FIT_NOTES,
    THRESHOLD_COLUMNS,
    Continuum,
    FitStatus,
    list_track_conditions,
)
from psychexp.analysis.data.design import INTERACTION_SEPARATOR, ContrastDesign
from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.results import Results, TableOutput
from psychexp.formatting import format_list
from psychexp.stats.summaries import divide_or_nan

THRESHOLDS_BY_CONDITION = TableOutput("thresholds_by_condition")
CONTINUUM_POINTS = TableOutput("continuum_by_condition")

# Between the mean positions of a factor's levels, as a fraction of the continuum.
MAX_POSITION_DIFFERENCE = 0.05


def add_thresholds(
    inputs: Inputs, design: ContrastDesign, continuum: Continuum, results: Results
) -> None:
    """Add the thresholds for each factor and each crossed pair of factors to `results`."""
    factors = [
        factor
        for factor in design.factors
        if factor not in design.participant_factors
        and continuum.has_overlapping_levels(design.trials[factor])
    ]
    if not factors:
        return
    effects = [(factor,) for factor in factors] + _list_crossed_pairs(design, factors)
    tracks = list_track_conditions(inputs, continuum)
    tables = []
    for effect in effects:
        fits = fit_cell_thresholds(design.trials, effect, continuum, tracks)
        tables.append(_join_factor_columns(fits, effect))
    table = pd.concat(tables, ignore_index=True)
    results[THRESHOLDS_BY_CONDITION] = table.drop(columns="status")
    results[CONTINUUM_POINTS] = pd.concat(
        _tabulate_points(design, factor, continuum) for factor in factors
    )
    results.problems += _describe_failed_fits(table)
    results.summary["continuum"] = {
        "start": continuum.axis.start_level,
        "end": continuum.axis.end_level,
        "in_levels": continuum.axis.has_common_scale,
        "adaptive": continuum.is_adaptive,
    }


def fit_cell_thresholds(
    trials: pd.DataFrame, factors: Sequence[str], continuum: Continuum, tracks: Sequence[str]
) -> pd.DataFrame:
    """Return the threshold, width and `FitStatus` of each subject in each cell of `factors`.

    `tracks` names the conditions with separate adaptive tracks. Each track clusters around its own
    threshold, so one curve through several would be flat in the middle. Each is therefore fitted
    alone, and a cell gets their mean.
    """
    keys = ["subject", *factors]
    counts = continuum.count_responses(trials, list(dict.fromkeys([*keys, *tracks])))
    fits = continuum.fit(counts.positions, counts.positive_counts, counts.trial_counts)
    fits_by_cell = fits.groupby([counts.keys[key] for key in keys], sort=False, observed=True)
    table = fits_by_cell[[*THRESHOLD_COLUMNS, "width"]].mean()
    root_track_counts = np.sqrt(fits_by_cell.size())
    for limit in ("threshold_low", "threshold_high"):
        table[limit] = table.threshold + (table[limit] - table.threshold) / root_track_counts
    status = fits_by_cell.status.max()
    table.loc[status != FitStatus.OK] = np.nan
    table = table.assign(
        n_trials=fits_by_cell.n_trials.sum(), status=status, note=status.map(FIT_NOTES)
    )
    return table.reset_index()


def has_unequal_positions(design: ContrastDesign, factor: str, continuum: Continuum) -> bool:
    """Return whether the levels of `factor` were presented at different mean positions.

    That happens, for example, in logs from another program's staircase.
    """
    keys = [design.trials.subject_index, design.trials[factor]]
    means = continuum.position.groupby(keys, observed=True).mean().unstack()
    has_several_levels = means.count(axis=1) > 1
    subject_ranges = (means.max(axis=1) - means.min(axis=1))[has_several_levels]
    differs_in_group = np.ptp(means.mean()) > MAX_POSITION_DIFFERENCE
    differs_within_subjects = subject_ranges.median() > 2 * MAX_POSITION_DIFFERENCE
    return bool(differs_in_group or differs_within_subjects)


def _list_crossed_pairs(design: ContrastDesign, factors: Sequence[str]) -> list[tuple[str, ...]]:
    """Return the pairs of `factors` in which every combination of levels occurs."""
    pairs = combinations(factors, 2)
    return [pair for pair in pairs if design.trials.groupby([*pair], observed=False).size().all()]


def _join_factor_columns(table: pd.DataFrame, factors: Sequence[str]) -> pd.DataFrame:
    """Return `table` sorted by `factors`, whose columns are replaced by `factor` and `level`."""
    columns = list(factors)
    table = table.sort_values(columns, kind="stable")
    levels = table[columns].astype(str).agg(INTERACTION_SEPARATOR.join, axis=1)
    table = table.drop(columns=columns)
    table.insert(1, "factor", INTERACTION_SEPARATOR.join(factors))
    table.insert(2, "level", levels)
    return table


def _tabulate_points(design: ContrastDesign, factor: str, continuum: Continuum) -> pd.DataFrame:
    """Return the trial count and pooled response fraction at each position and level of `factor`.

    The fraction is NaN under an adaptive schedule, where it follows no subject's curve.
    """
    counts = continuum.count_responses(design.trials, [factor])
    fractions = divide_or_nan(counts.positive_counts, counts.trial_counts).ravel()
    return pd.DataFrame(
        {
            "factor": factor,
            "level": counts.keys[factor].astype(str).to_numpy().repeat(len(counts.positions)),
            "at": np.tile(continuum.axis.convert_to_level(counts.positions), len(counts.keys)),
            "n_trials": counts.trial_counts.ravel().astype(int),
            "p_positive": np.nan if continuum.is_adaptive else fractions,
        }
    )


def _describe_failed_fits(fits: pd.DataFrame) -> Iterator[str]:
    """Yield a warning for each kind of failure in `fits`, with the affected subjects."""
    for status, rows in fits[fits.status != FitStatus.OK].groupby("status"):
        subjects = format_list(rows.subject.unique())
        warning = f"No threshold in some condition for {subjects}. {FIT_NOTES[status]}"
        if status == FitStatus.OUT_OF_RANGE:
            warning += (
                " Leaving them out can understate an effect. `stimuli blend --beyond` makes a"
                " longer continuum."
            )
        yield warning
