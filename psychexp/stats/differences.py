"""Tests, intervals and effect sizes for differences between conditions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, stdtr, stdtrit

_MIN_SD = 1e-12  # a smaller SD or standard error is rounding error


class TTestResult(NamedTuple):
    """The result of a t test. `low` and `high` are the 95% interval of `difference`."""

    difference: float
    low: float
    high: float
    p: float
    se: float
    t: float
    df: float


def run_t_test(difference: float, se: float, df: float) -> TTestResult:
    """Return the two-sided t test of `difference` against 0. It is NaN if `se` is 0 or NaN."""
    if not se > _MIN_SD:
        return TTestResult(difference, np.nan, np.nan, np.nan, np.nan, np.nan, df)
    margin = se * stdtrit(df, 0.975)
    t = difference / se
    p = 2 * stdtr(df, -abs(t))
    return TTestResult(difference, difference - margin, difference + margin, p, se, t, df)


def run_welch_test(groups: Sequence[np.ndarray], weights: Sequence[float]) -> TTestResult:
    """Return Welch's test of a weighted sum of the means of independent `groups`.

    For one group, this is Student's one-sample test.
    """
    sizes = np.array([len(group) for group in groups])
    variance_terms = np.square(weights) * [group.var(ddof=1) for group in groups] / sizes
    if variance_terms.any():
        df = variance_terms.sum() ** 2 / (variance_terms**2 / (sizes - 1)).sum()
    else:
        df = (sizes - 1).sum()
    difference = np.dot(weights, [group.mean() for group in groups])
    return run_t_test(difference, variance_terms.sum() ** 0.5, df)


def compute_effect_size(difference: float, groups: Sequence[np.ndarray]) -> float:
    """Return Cohen's d for one group of difference scores, or Hedges' g for several `groups`."""
    df = sum(len(group) - 1 for group in groups)
    pooled_sd = np.sqrt(sum(group.var() * len(group) for group in groups) / df)
    if not pooled_sd > _MIN_SD:
        return np.nan
    cohens_d = difference / pooled_sd
    if len(groups) == 1:
        return cohens_d
    return cohens_d * np.exp(gammaln(df / 2) - gammaln((df - 1) / 2)) / np.sqrt(df / 2)


def adjust_p_holm(p_values: np.ndarray) -> np.ndarray:
    """Return Holm's adjusted p values. A NaN stays NaN, and does not count as a test."""
    test_count = np.isfinite(p_values).sum()
    order = np.argsort(p_values)[:test_count]
    scaled_p_values = p_values[order] * np.arange(test_count, 0, -1)
    adjusted_p_values = np.full(len(p_values), np.nan)
    adjusted_p_values[order] = np.maximum.accumulate(scaled_p_values).clip(max=1)
    return adjusted_p_values


def run_equivalence_test(difference: float, se: float, df: float, bound: float) -> float:
    """Return the p of two one-sided t tests that the true difference lies within ±`bound`."""
    return stdtr(df, (abs(difference) - bound) / se)
