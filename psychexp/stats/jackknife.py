"""Statistics of one subject's trials, and their change when each identity is deleted.

`identity` is each trial's index, from 0 to `identity_count` − 1. All deletions come from sums by
identity, so they cost about as much as the statistic itself.
"""

from typing import NamedTuple

import numpy as np

from psychexp.stats.association import MIN_PAIR_COUNT, compute_ranks
from psychexp.stats.summaries import divide_or_nan

_MIN_VARIANCE_PRODUCT = 1e-24  # a smaller value is rounding error


class JackknifeScore(NamedTuple):
    """A statistic, and its change without each identity: NaN if it is then undefined."""

    value: float
    changes: np.ndarray


def _sum_remaining(
    identity: np.ndarray, identity_count: int, values: np.ndarray | None = None
) -> np.ndarray:
    """Return the sum of `values` without each identity, followed by the total sum."""
    sums = np.bincount(identity, values, identity_count + 1)
    return sums.sum() - sums


def _make_score(estimates: np.ndarray) -> JackknifeScore:
    """Return the score from an estimate without each identity, followed by the full estimate."""
    return JackknifeScore(estimates[-1], estimates[:-1] - estimates[-1])


def jackknife_mean(
    values: np.ndarray, weights: np.ndarray, identity: np.ndarray, identity_count: int
) -> JackknifeScore:
    """Return the weighted mean of `values`."""
    total = _sum_remaining(identity, identity_count, values * weights)
    return _make_score(divide_or_nan(total, _sum_remaining(identity, identity_count, weights)))


def jackknife_correlation(
    x: np.ndarray, y: np.ndarray, identity: np.ndarray, identity_count: int, use_ranks: bool = True
) -> JackknifeScore:
    """Return Spearman's (or Pearson's) correlation over the trials with finite `x` and `y`.

    A deletion keeps the ranks of the whole sample.

    It is Pearson's correlation if `use_ranks` is false.
    """
    is_finite = np.isfinite(x) & np.isfinite(y)
    if is_finite.sum() < MIN_PAIR_COUNT:
        return _make_score(np.full(identity_count + 1, np.nan))
    x = x[is_finite]
    y = y[is_finite]
    if use_ranks:
        x = compute_ranks(x)
        y = compute_ranks(y)
    x = x - x.mean()
    y = y - y.mean()
    identity = identity[is_finite]
    trial_count = _sum_remaining(identity, identity_count).clip(1)
    sum_x, sum_y, sum_xx, sum_yy, sum_xy = (
        _sum_remaining(identity, identity_count, term) for term in (x, y, x * x, y * y, x * y)
    )
    squares_x = sum_xx - sum_x**2 / trial_count
    squares_y = sum_yy - sum_y**2 / trial_count
    # The subtraction leaves a rounding error where the remaining values are constant.
    has_variance = (squares_x > 1e-9 * sum_xx[-1]) & (squares_y > 1e-9 * sum_yy[-1])
    product = squares_x * squares_y
    scale = np.sqrt(np.where(has_variance & (product > _MIN_VARIANCE_PRODUCT), product, 0))
    return _make_score(divide_or_nan(sum_xy - sum_x * sum_y / trial_count, scale))


def _count_below(levels: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """Return for each trial how many counted trials have a lower level. A tie counts half."""
    counts = np.bincount(levels, is_counted)
    return (counts.cumsum() - counts / 2)[levels]


def jackknife_auc(
    values: np.ndarray, is_positive: np.ndarray, identity: np.ndarray, identity_count: int
) -> JackknifeScore:
    """Return the probability that a positive trial has a higher value than a negative one."""
    is_finite = np.isfinite(values)
    is_positive = is_positive[is_finite]
    is_negative = ~is_positive
    identity = identity[is_finite]
    levels = (2 * compute_ranks(values[is_finite])).astype(int)
    negatives_below = _count_below(levels, is_negative)
    positives_above = is_positive.sum() - _count_below(levels, is_positive)
    concordant = np.where(is_positive, negatives_below, positives_above)

    # A pair within one identity is in `concordant` for both of its trials, but is deleted once.
    nested_levels = (2 * compute_ranks(identity * (2.0 * len(levels) + 1) + levels)).astype(int)
    negative_counts = np.bincount(identity, is_negative, identity_count)
    preceding_negative_counts = (negative_counts.cumsum() - negative_counts)[identity]
    negatives_below_within = _count_below(nested_levels, is_negative) - preceding_negative_counts
    concordant_within = negatives_below_within * is_positive

    deleted_concordance = np.bincount(identity, concordant - concordant_within, identity_count + 1)
    remaining_concordance = concordant.sum() / 2 - deleted_concordance
    pair_counts = _sum_remaining(identity, identity_count, is_positive)
    pair_counts *= _sum_remaining(identity, identity_count, is_negative)
    return _make_score(divide_or_nan(remaining_concordance, pair_counts))


def jackknife_kappa(
    first: np.ndarray, second: np.ndarray, identity: np.ndarray, identity_count: int
) -> JackknifeScore:
    """Return Cohen's κ of two Boolean arrays. On errors, it is Geirhos et al.'s (2020) measure."""
    trial_count, first_count, second_count, both_count = (
        _sum_remaining(identity, identity_count, term)
        for term in (None, first, second, first & second)
    )
    product = first_count * second_count
    scale = trial_count * (first_count + second_count) - 2 * product
    return _make_score(divide_or_nan(2 * (trial_count * both_count - product), scale))
