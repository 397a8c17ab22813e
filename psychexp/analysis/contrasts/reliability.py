"""Split-half reliability of the subjects' scores, of their effects and of the stimuli's means."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from psychexp.analysis.data.design import ContrastDesign
from psychexp.analysis.data.scores import compute_scores
from psychexp.analysis.data.selection import select_random_trials
from psychexp.stats.association import compute_correlation
from psychexp.stats.reliability import apply_spearman_brown

MAX_SPLITS = 50
MAX_STACKED_ROWS = 250_000  # trials × splits; a large study needs fewer splits
# The leading space keeps these column names distinct from the names of conditions.
_HALF = " half"
_SPLIT = " split"
_TEXT_COLUMNS = ["subject", "stimulus", "label", "response"]
_STIMULUS_MEASURES = ["p_positive", "accuracy", "rating", "rt", "confidence"]


def estimate_reliabilities(
    design: ContrastDesign, rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    """Yield the rows of the reliability table, from random splits of the random trials."""
    trials = select_random_trials(design.trials)
    factors = [name for name in design.factors if name not in design.participant_factors]
    split_count = int(np.clip(MAX_STACKED_ROWS // len(trials), 1, MAX_SPLITS))
    stacked_trials = _stack_trial_splits(trials, factors, split_count, rng)

    def score_halves(table: pd.DataFrame, unit_column: str) -> pd.DataFrame:
        keys = [_HALF, _SPLIT, unit_column]
        return compute_scores(table, keys, design.task).set_index(keys)

    scores = score_halves(stacked_trials, "subject")
    yield from _correlate_halves("subjects", "", scores[_list_measures(scores)])
    for factor in factors:
        levels = trials[factor].cat.categories
        if len(levels) == 2:
            first_scores = score_halves(
                stacked_trials[stacked_trials[factor] == levels[0]], "subject"
            )
            second_scores = score_halves(
                stacked_trials[stacked_trials[factor] == levels[1]], "subject"
            )
            measures = _list_measures(second_scores)
            yield from _correlate_halves(
                "subjects", factor, second_scores[measures] - first_scores[measures]
            )

    # For the stimuli, the subjects are split instead of the trials.
    subject_count = stacked_trials.subject_index.max() + 1
    if subject_count > 1:
        halves = rng.permuted(np.tile(np.arange(subject_count) % 2, (split_count, 1)), axis=1)
        stacked_trials[_HALF] = halves[stacked_trials[_SPLIT], stacked_trials.subject_index]
        scores = score_halves(stacked_trials[stacked_trials.stimulus != ""], "stimulus")
        yield from _correlate_halves("stimuli", "", scores.filter(_STIMULUS_MEASURES))


def _stack_trial_splits(
    trials: pd.DataFrame, factors: list[str], split_count: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Return `split_count` copies of `trials`, each divided at random into two halves.

    The division is stratified by subject, label and `factors`.
    """
    rows = np.tile(np.arange(len(trials)), split_count)
    split_indices = np.arange(split_count).repeat(len(trials))
    stratum_groups = trials.groupby(
        ["subject_index", "label", *factors], observed=True, dropna=False
    )
    stratum_indices = stratum_groups.ngroup().to_numpy()
    columns = [*_TEXT_COLUMNS, "rt", "confidence", "subject_index", *factors]
    # Categoricals are copied and grouped faster than text.
    coded_trials = trials[columns].astype(dict.fromkeys(_TEXT_COLUMNS, "category"))
    stacked_trials = coded_trials.iloc[rows].assign(**{_SPLIT: split_indices})
    sort_keys = stratum_indices + rng.random((split_count, len(trials)))
    order = sort_keys.argsort() + len(trials) * np.arange(split_count)[:, None]
    halves = np.empty(len(rows), int)
    halves[order.ravel()] = np.arange(len(rows)) % 2
    stacked_trials[_HALF] = halves
    return stacked_trials


def _list_measures(scores: pd.DataFrame) -> list[str]:
    """Return the columns that have scores. Without d′, `p_positive` replaces it."""
    names = ["d_prime", "criterion", "rt", "confidence"]
    if "d_prime" not in scores:
        names = list(scores.filter(["accuracy", "rating", "rt", "confidence"]))
    elif scores.d_prime.isna().all():
        names.insert(0, "p_positive")
    return [name for name in names if scores[name].notna().any()]


def _correlate_halves(unit: str, effect: str, scores: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Yield a row for each column of `scores`, which is indexed by half, split and unit."""
    for measure in scores:
        halves = scores[measure].unstack(_HALF).reindex(columns=[0, 1]).dropna()
        splits = [rows.to_numpy(float).T for _, rows in halves.groupby(_SPLIT)]
        correlations = np.array(
            [
                compute_correlation(first_scores, second_scores, use_ranks=False)
                for first_scores, second_scores in splits
            ]
        )
        if np.isfinite(correlations).any():
            mean_correlation = np.nanmean(correlations)
            yield {
                "unit": unit,
                "effect_of": effect,
                "measure": measure,
                "count": splits[0].shape[1],
                "split_half": mean_correlation,
                "reliability": apply_spearman_brown(mean_correlation),
            }
