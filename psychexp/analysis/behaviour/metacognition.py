"""The rating ROC of each subject, and their meta-d′ in each cell of the design.

The padding is the pseudo-count that `fit_meta_d_prime` adds to every response count, so that no
rate is 0 or 1.
"""

import numpy as np
import pandas as pd

from psychexp.analysis.data.fit_cells import find_fit_cells
from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.selection import require_random_trials
from psychexp.analysis.data.task_datasets import list_phase_protocols
from psychexp.analysis.results import Results, TableOutput
from psychexp.errors import UnavailableError
from psychexp.stats.detection import compute_roc_points, fit_meta_d_prime

METACOGNITION = TableOutput("metacognition")
METACOGNITION_BY_CONDITION = TableOutput("metacognition_by_condition")
ROC = TableOutput("roc")

MAX_RATINGS = 10
MIN_D_PRIME = 0.2  # below this, meta-d′ / d′ is mostly noise
MIN_ERRORS = 3  # in a cell, which also needs as many correct responses
MIN_TRIALS = 20  # in a cell
PREFERRED_TRIALS = 100  # in a cell; with fewer, a factor without an effect is pooled
ESTIMATE_COLUMNS = ["d_prime_padded", "meta_d"]


def run(inputs: Inputs, results: Results) -> None:
    """Add each subject's rating ROC, meta-d′ and M-ratio to `results`.

    Raises `UnavailableError` if there are too few randomly selected trials, no true labels, or no
    variation in the confidence ratings.
    """
    trials = inputs.trials.included
    # With the few random trials of an adaptive session, the padding would dominate the fit.
    require_random_trials(trials)
    rated_trials = trials[trials.confidence.notna() & (trials.label != "")]
    if rated_trials.confidence.nunique() < 2:
        raise UnavailableError("They need true labels, and confidence ratings that vary.")
    measures = rated_trials[["error", "positive", "confidence"]].astype(float)
    cells = find_fit_cells(inputs, measures, PREFERRED_TRIALS)
    quartile_source = _select_quartile_source(inputs, rated_trials.confidence)
    rating_indices = _index_ratings(rated_trials, quartile_source)
    results.summary["confidence_quartiles"] = quartile_source
    response_counts = _count_responses(inputs, rated_trials, rating_indices, cells.names)
    cell_fits = _fit_cells(response_counts, inputs.trials.subjects, cells.names.cat.categories)
    if cells.factors:
        results[METACOGNITION_BY_CONDITION] = _add_m_ratio(cell_fits)

    roc = compute_roc_points(response_counts.sum(axis=1))
    table = pd.DataFrame(
        {"subject": inputs.trials.subjects, "roc_area": np.trapezoid(roc[:, 1], roc[:, 0])}
    )
    valid_fits = cell_fits.dropna(subset="meta_d")
    weights = valid_fits.trials / valid_fits.groupby("subject").trials.transform("sum")
    weighted_estimates = valid_fits[ESTIMATE_COLUMNS].mul(weights, axis=0)
    subject_means = weighted_estimates.groupby(valid_fits.subject).sum()
    table = _add_m_ratio(table.join(subject_means, on="subject"))
    results[METACOGNITION] = table
    results.summary["m_ratio_median"] = table.m_ratio.dropna().median()
    results.summary["m_ratio_factors"] = cells.factors
    if missing_count := int(table.m_ratio.isna().sum()):
        results.omitted[f"M-ratio of {missing_count} subject(s)"] = (
            f"It needs d′ of {MIN_D_PRIME} or more, and {MIN_TRIALS} rated trials with"
            f" {MIN_ERRORS} errors and as many correct responses, both categories, both responses"
            f" and ratings that vary.{cells.describe_split()}"
        )
    results[ROC] = pd.DataFrame(
        {
            "subject": np.repeat(inputs.trials.subjects, roc.shape[2]),
            "criterion": np.tile(np.arange(roc.shape[2]), len(roc)),
            "false_alarm_rate": roc[:, 0].ravel(),
            "hit_rate": roc[:, 1].ravel(),
        }
    )


def _select_quartile_source(inputs: Inputs, confidence: pd.Series) -> str:
    """Return whose quartiles bin `confidence`: "subject", "group", or "" if it has few values.

    A protocol's scale is binned for each subject, since subjects use different parts of it.
    """
    if confidence.nunique() <= MAX_RATINGS:
        return ""
    protocols = list_phase_protocols(inputs.headers)
    return "subject" if any(protocol.confidence for protocol in protocols) else "group"


def _index_ratings(rated_trials: pd.DataFrame, quartile_source: str) -> np.ndarray:
    """Return each trial's index among the distinct confidence ratings, or among their bins."""
    confidence = rated_trials.confidence
    if quartile_source == "subject":
        return (
            confidence.groupby(rated_trials.subject_index).transform(_bin_quartiles).to_numpy(int)
        )
    if quartile_source == "group":
        return _bin_quartiles(confidence)
    return np.unique(confidence, return_inverse=True)[1]


def _bin_quartiles(confidence: pd.Series) -> np.ndarray:
    """Return each rating's bin from 0. Ties share a bin, and ratings that vary get two or more."""
    highest_edge = np.unique(confidence)[-2:][0]
    edges = np.quantile(confidence, [0.25, 0.5, 0.75]).clip(max=highest_edge)
    return np.searchsorted(np.unique(edges), confidence)


def _count_responses(
    inputs: Inputs, rated_trials: pd.DataFrame, rating_indices: np.ndarray, trial_cells: pd.Series
) -> np.ndarray:
    """Return trial counts as subjects × (cells + 1) × true categories × rated responses.

    `trial_cells` is categorical. Trials where it is missing are counted at cell index −1. The last
    axis runs from the most confident negative response to the most confident positive one.
    """
    rating_count = rating_indices.max() + 1
    response_indices = np.where(
        rated_trials.positive, rating_count + rating_indices, rating_count - 1 - rating_indices
    )
    category_indices = (rated_trials.label == inputs.trials.categories[1]).astype(int)
    cell_count = len(trial_cells.cat.categories) + 1
    response_counts = np.zeros((len(inputs.trials.subjects), cell_count, 2, 2 * rating_count), int)
    np.add.at(
        response_counts,
        (rated_trials.subject_index, trial_cells.cat.codes, category_indices, response_indices),
        1,
    )
    return response_counts


def _fit_cells(
    response_counts: np.ndarray, subjects: list[str], cell_names: pd.Index
) -> pd.DataFrame:
    """Return a row for each subject and cell with trials, from `_count_responses`."""
    has_trials = response_counts[:, :-1].any(axis=(2, 3))
    subject_indices, cell_indices = has_trials.nonzero()
    cell_counts = response_counts[subject_indices, cell_indices]
    # Cells × true category × response × rating, with the negative response's ratings reversed.
    counts_by_rating = cell_counts.reshape(len(cell_counts), 2, 2, cell_counts.shape[-1] // 2)
    choice_counts = counts_by_rating.sum(axis=3)
    trial_counts = choice_counts.sum(axis=(1, 2))
    error_counts = choice_counts[:, 0, 1] + choice_counts[:, 1, 0]
    trials_per_rating = (counts_by_rating[:, :, 0, ::-1] + counts_by_rating[:, :, 1]).sum(axis=1)
    correct_counts = trial_counts - error_counts
    has_both_responses = choice_counts.sum(axis=1).all(axis=1)
    has_both_categories = choice_counts.sum(axis=2).all(axis=1)
    used_rating_counts = (trials_per_rating > 0).sum(axis=1)
    # In a cell that fails one of these conditions, the padding would dominate the estimates.
    is_usable = (
        (trial_counts >= MIN_TRIALS)
        & (np.minimum(error_counts, correct_counts) >= MIN_ERRORS)
        & has_both_responses
        & has_both_categories
        & (used_rating_counts > 1)
    )
    estimates = np.full((len(ESTIMATE_COLUMNS), len(cell_counts)), np.nan)
    if is_usable.any():
        # Padding lowers meta-d′, so a subject's cells share the padding of a single fit.
        padding = 1 / np.bincount(subject_indices)[subject_indices]
        estimates[:, is_usable] = fit_meta_d_prime(
            cell_counts[is_usable], padding[is_usable, None, None]
        )
    return pd.DataFrame(
        {
            "subject": pd.Index(subjects)[subject_indices],
            "cell": cell_names[cell_indices],
            "trials": trial_counts,
            "errors": error_counts,
            **dict(zip(ESTIMATE_COLUMNS, estimates, strict=True)),
        }
    )


def _add_m_ratio(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with meta-d′ / d′, which is NaN where d′ is below `MIN_D_PRIME`."""
    d_prime = table.d_prime_padded.where(table.d_prime_padded >= MIN_D_PRIME)
    return table.assign(m_ratio=table.meta_d / d_prime)
