"""Psychometric functions of distance (section 6)."""

import numpy as np
import pandas as pd

from psychexp.analysis.results import TableOutput
from psychexp.errors import UnavailableError
from psychexp.models.registry import PUBLISHED_RULE_NAMES
from psychexp.stats.thresholds import maximum_likelihood

PSYCHOMETRIC = TableOutput("published_psychometric")
MIN_STIMULI = 5


def fit_psychometric_functions(
    mean_distances: np.ndarray, p_positive: np.ndarray, trial_counts: np.ndarray, max_lapse: float
) -> pd.DataFrame:
    """Fit P(second category) to δ scaled to [0, 1], and return a row for each model and shape.

    `mean_distances` is δ, as models × stimuli. `best` flags the shape that explains the most
    variance for each model.

    Raises `UnavailableError` if there are fewer than `MIN_STIMULI` stimuli, or if the responses or
    all models' distances are constant.
    """
    if (
        len(p_positive) < MIN_STIMULI
        or not np.ptp(p_positive)
        or not np.ptp(mean_distances, axis=1).any()
    ):
        raise UnavailableError(
            "There are too few images, or the responses do not vary between them."
        )
    ranges = np.ptp(mean_distances, axis=1, keepdims=True)
    offsets = mean_distances - mean_distances.min(axis=1, keepdims=True)
    x = offsets / np.where(ranges > 0, ranges, 1)
    positive_counts = np.broadcast_to(p_positive * trial_counts, x.shape)
    trial_counts = np.broadcast_to(trial_counts, x.shape)
    fits = {
        shape: maximum_likelihood.fit_curves(shape, x, positive_counts, trial_counts, max_lapse)
        for shape in maximum_likelihood.SIGMOIDS
    }

    rows = []
    for model_index, model in enumerate(PUBLISHED_RULE_NAMES):
        for shape, parameters in fits.items():
            p_fitted = maximum_likelihood.evaluate_curve(
                shape, x[model_index], parameters[model_index]
            )
            variance_fraction = maximum_likelihood.compute_variance_explained(p_positive, p_fitted)
            rows.append((model, shape, variance_fraction, *parameters[model_index]))
    columns = ["model", "shape", "variance_explained", *maximum_likelihood.PARAMETER_NAMES]
    table = pd.DataFrame(rows, columns=columns)
    best_indices = table.groupby("model").variance_explained.idxmax()
    return table.assign(best=table.index.isin(best_indices))
