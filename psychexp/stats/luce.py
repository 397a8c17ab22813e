"""Luce's (1959) choice model, which for pairs is that of Bradley & Terry (1952).

An item is chosen from a display with a probability proportional to its worth. The arrays `trials`,
`items` and `chosen` have an element for each displayed item, and the first two are indices
from 0. `chosen` sums to 1 in each trial.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.sparse.csgraph import connected_components
from scipy.special import stdtrit

PRIOR_SD = 3.0  # of the log worths; it keeps that of an item that is never chosen finite
MIN_CLUSTERS = 3


def count_connected_sets(trials: np.ndarray, items: np.ndarray) -> int:
    """Return the number of sets of items that no chain of displays links to each other."""
    displays = sparse.csr_array((np.ones(len(items)), (trials, items)))
    return connected_components(displays.T @ displays, directed=False)[0]


def fit_log_worths(
    trials: np.ndarray, items: np.ndarray, chosen: np.ndarray, subjects: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each item's log worth, centred on 0, and the half-width of its 95% interval.

    `subjects` has an index for each displayed item. The interval is the wider of the model's own
    and one that is clustered by subject, which allows for differences in taste.
    """
    item_count = items.max() + 1

    def compute_probabilities(log_worths: np.ndarray) -> np.ndarray:
        worths = np.exp(log_worths - log_worths.max())[items]
        return worths / np.bincount(trials, worths)[trials]

    def compute_loss(log_worths: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log posterior and its gradient."""
        probabilities = compute_probabilities(log_worths)
        loss = log_worths @ log_worths / (2 * PRIOR_SD**2) - chosen @ np.log(probabilities)
        return loss, log_worths / PRIOR_SD**2 + np.bincount(items, probabilities - chosen)

    log_worths = minimize(
        compute_loss, np.zeros(item_count), jac=True, method="L-BFGS-B", options={"ftol": 1e-13}
    ).x
    probabilities = compute_probabilities(log_worths)
    by_trial = sparse.csr_array((probabilities, (trials, items)))
    information = np.diag(np.bincount(items, probabilities) + PRIOR_SD**-2) - by_trial.T @ by_trial
    covariance = np.linalg.inv(information)
    covariance -= covariance.mean(axis=0)  # of the centred log worths
    margins = stdtrit(np.inf, 0.975) * np.sqrt(covariance.diagonal())

    subject_counts = (sparse.csr_array((probabilities, (subjects, items))) > 0).sum(axis=0)
    scores = sparse.csr_array((chosen - probabilities, (subjects, items)))
    df = np.maximum(subject_counts - 1, 1)
    variances = np.square(scores @ covariance).sum(axis=0) * subject_counts / df
    clustered_margins = stdtrit(df, 0.975) * np.sqrt(variances)
    has_clusters = subject_counts >= MIN_CLUSTERS
    return log_worths - log_worths.mean(), np.maximum(margins, clustered_margins * has_clusters)
