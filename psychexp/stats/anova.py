"""The conventional repeated-measures ANOVA, from one score for each subject and cell."""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtrc

from psychexp.stats.crossed import OmnibusTest

_MIN_ERROR_SS = 1e-24  # a smaller value is rounding error


def make_orthonormal_contrasts(level_count: int) -> np.ndarray:
    """Return (`level_count` − 1) × `level_count` normalised Helmert contrasts."""
    orders = np.arange(1, level_count)
    contrasts = np.tri(level_count - 1, level_count)
    contrasts[orders - 1, orders] = -orders
    return contrasts / np.sqrt(orders * (orders + 1))[:, None]


def run_anova(
    groups: Sequence[np.ndarray], between_contrasts: np.ndarray, within_contrasts: np.ndarray
) -> tuple[OmnibusTest, float]:
    """Return one effect's type III test with the Greenhouse–Geisser correction, and partial η².

    Args:
        groups: For each group of subjects, subjects × within-subject cells.
        between_contrasts: The effect's contrasts × groups.
        within_contrasts: The effect's contrasts × within-subject cells, orthogonal and of equal
            length.
    """
    scores = [group @ within_contrasts.T for group in groups]
    sizes = np.array([len(group) for group in groups])
    estimates = between_contrasts @ np.array([group.mean(axis=0) for group in scores])
    unscaled_covariance = (between_contrasts / sizes) @ between_contrasts.T
    effect_ss = np.trace(estimates.T @ np.linalg.solve(unscaled_covariance, estimates))
    residuals = np.concatenate([group - group.mean(axis=0) for group in scores])
    error_products = residuals.T @ residuals
    error_ss = np.trace(error_products)
    df1 = len(between_contrasts) * len(within_contrasts)
    df2 = (sizes - 1).sum() * len(within_contrasts)
    if not error_ss > _MIN_ERROR_SS:
        return OmnibusTest(df1, df2, np.nan, np.nan, np.nan), np.nan
    epsilon = error_ss**2 / (len(within_contrasts) * np.square(error_products).sum())
    statistic = (effect_ss / df1) / (error_ss / df2)
    p = fdtrc(epsilon * df1, epsilon * df2, statistic)
    test = OmnibusTest(epsilon * df1, epsilon * df2, statistic, p, epsilon)
    return test, effect_ss / (effect_ss + error_ss)
