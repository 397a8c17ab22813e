"""Medians of skewed values, corrected for the bias that grows as a sample gets smaller."""

import numpy as np
import pandas as pd
from scipy.special import betainc

WINSOR_QUANTILES = (0.1, 0.9)


def linearize_medians(subjects: np.ndarray, cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return trial values whose mean in each subject's cell is its bias-corrected median.

    The correction subtracts the bootstrap's estimate of the bias, which has a closed form. The
    trials keep their winsorised deviations, from which the variance of the stimuli is estimated.
    """
    groups = pd.Series(values).groupby([subjects, cells])
    counts = groups.transform("size").to_numpy()
    ranks = groups.rank(method="first").to_numpy()
    bootstrap_weights = np.zeros(len(values))
    for middle_rank in ((counts + 1) // 2, counts // 2 + 1):
        # The probability that a value is the resample's order statistic of this rank.
        shapes = (middle_rank, counts - middle_rank + 1)
        probability = betainc(*shapes, ranks / counts) - betainc(*shapes, (ranks - 1) / counts)
        bootstrap_weights += probability / 2
    group_indices = groups.ngroup().to_numpy()
    bootstrap_mean = np.bincount(group_indices, bootstrap_weights * values)[group_indices]
    medians = 2 * groups.transform("median").to_numpy() - bootstrap_mean
    limits = [groups.transform("quantile", quantile) for quantile in WINSOR_QUANTILES]
    winsorized_values = np.clip(values, *(limit.to_numpy() for limit in limits))
    deviations = (
        winsorized_values - np.bincount(group_indices, winsorized_values)[group_indices] / counts
    )
    # A shift of the values moves only those within the limits.
    return medians + deviations / np.ptp(WINSOR_QUANTILES)
