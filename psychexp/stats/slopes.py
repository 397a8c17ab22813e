"""The slope of a measure on a numeric covariate, with subjects and stimuli random."""

import numpy as np

from psychexp.stats.crossed import CrossedSample
from psychexp.stats.differences import TTestResult, run_t_test

MAX_LEVERAGE = 0.9
_MIN_RELATIVE_VARIATION = 1e-12  # a smaller value is rounding error


def estimate_slope(sample: CrossedSample, values: np.ndarray, covariate: np.ndarray) -> TTestResult:
    """Regress the trials' `values` on `covariate` within cells, and test the slope against 0.

    A covariate that mostly varies within subjects is also centred on each subject's mean. The
    standard error is clustered both ways, with a correction for each cluster's leverage.
    """
    weights = sample.weights

    def centre_in_cells(column: np.ndarray) -> np.ndarray:
        return column - np.bincount(sample.cell, weights * column)[sample.cell]

    def centre_in_subjects(column: np.ndarray) -> np.ndarray:
        return column - sample.average_by_subject(column)[sample.subject, sample.cell]

    total_variation = weights @ centre_in_cells(covariate) ** 2
    is_within = weights @ centre_in_subjects(covariate) ** 2 > total_variation / 2
    centre = centre_in_subjects if is_within else centre_in_cells
    x = centre(covariate)
    y = centre(values)
    variation = weights @ x**2
    if not variation > _MIN_RELATIVE_VARIATION * (weights @ covariate**2):
        return run_t_test(np.nan, np.nan, np.nan)
    slope = weights @ (x * y) / variation
    influence = weights * x * (y - slope * x) / variation
    leverage = weights * x**2 / variation

    def estimate_variance(cluster: np.ndarray, exponent: int) -> tuple[float, float]:
        """Return the CR2 (`exponent` 1) or CR3 (2) variance, and its degrees of freedom."""
        cluster_leverages = np.bincount(cluster, leverage)
        hat_values = cluster_leverages
        if not is_within:
            # The intercept adds each cluster's fraction of the total weight.
            hat_values = cluster_leverages + np.bincount(cluster, weights) / weights.sum()
        scores = np.bincount(cluster, influence)
        variance = (scores**2 / (1 - np.minimum(hat_values, MAX_LEVERAGE)) ** exponent).sum()
        return variance, max(1 / np.square(cluster_leverages).sum() - 1, 1)

    variance, df = estimate_variance(sample.subject, 1)
    if sample.stimulus is not None and variance > 0:
        stimulus_variance, stimulus_df = estimate_variance(sample.stimulus, 2)
        excess = max(stimulus_variance - np.square(np.bincount(sample.pair, influence)).sum(), 0)
        df = (variance + excess) ** 2 / (
            variance**2 / df + excess * stimulus_variance / stimulus_df
        )
        variance += excess
    return run_t_test(slope, np.sqrt(variance), df)
