"""The interval of a cross-validated mean over trials that share displays and subjects."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

# Two trials in different folds each enter the other's prediction. For a linear estimator and no
# signal, that doubles the variance of the mean score.
CROSS_VALIDATION_VARIANCE_RATIO = 2
_UPPER_QUANTILE = 0.975


def compute_margin(scores: np.ndarray, displays: np.ndarray, subjects: np.ndarray) -> float:
    """Return the half-width of the 95% interval of the mean of the held-out `scores`.

    It is the wider of two: one for displays, which allows for the dependence between folds, and
    one that is clustered by both subjects and displays. Each array has an entry for each trial.
    """
    deviations = (scores - scores.mean()) / len(scores)
    display_variance, display_count = _compute_clustered_variance(deviations, displays)
    variance = CROSS_VALIDATION_VARIANCE_RATIO * display_variance
    margin = stdtrit(display_count - 1, _UPPER_QUANTILE) * np.sqrt(variance)
    subject_variance, subject_count = _compute_clustered_variance(deviations, subjects)
    if subject_count < 2:
        return float(margin)
    cells = pd.factorize(displays)[0] * subject_count + pd.factorize(subjects)[0]
    cell_variance, _ = _compute_clustered_variance(deviations, cells)
    variance = subject_variance + max(display_variance - cell_variance, 0)
    return float(max(margin, stdtrit(subject_count - 1, _UPPER_QUANTILE) * np.sqrt(variance)))


def _compute_clustered_variance(deviations: np.ndarray, clusters: np.ndarray) -> tuple[float, int]:
    """Return the variance of the sum of `deviations`, and the number of distinct `clusters`."""
    sums = np.bincount(pd.factorize(clusters)[0], deviations)
    return float(sums @ sums) * len(sums) / max(len(sums) - 1, 1), len(sums)
