"""Ranks and correlations, optionally within each of many subsamples.

`inclusion_mask` is subsamples × values, and adds a leading axis of subsamples to a result.
"""

import numpy as np

from psychexp.stats.summaries import divide_or_nan

MIN_PAIR_COUNT = 4  # for a correlation
_MIN_SCALE = 1e-12  # a smaller value is rounding error


def compute_ranks(values: np.ndarray, inclusion_mask: np.ndarray | None = None) -> np.ndarray:
    """Return the ranks of `values` from 1. Tied values get their mean rank.

    With `inclusion_mask` (subsamples × values), each row of the result ranks one subsample.
    """
    if inclusion_mask is None:
        sorted_values = np.sort(values)
        lower_counts = sorted_values.searchsorted(values, "left")
        return (lower_counts + sorted_values.searchsorted(values, "right") + 1) / 2
    order = np.argsort(values, kind="stable")
    is_tie_group_start = np.diff(values[order], prepend=-np.inf) > 0
    weights = inclusion_mask[:, order].astype(float)
    group_sizes = np.add.reduceat(weights, np.flatnonzero(is_tie_group_start), axis=-1)
    group_ranks = np.cumsum(group_sizes, axis=-1) - (group_sizes - 1) / 2
    group_indices = np.empty(len(values), int)
    group_indices[order] = np.cumsum(is_tie_group_start) - 1
    return group_ranks[..., group_indices]


def pearson_correlation(
    x: np.ndarray, y: np.ndarray, inclusion_mask: np.ndarray | None = None
) -> np.ndarray:
    """Return Pearson's correlation along the last axis, or NaN where `x` or `y` is constant.

    Only the entries where `inclusion_mask` is true are used; by default, all.
    """
    weights = np.ones(x.shape) if inclusion_mask is None else inclusion_mask
    total_weight = weights.sum(-1, keepdims=True)
    x = x - (x * weights).sum(-1, keepdims=True) / total_weight
    y = y - (y * weights).sum(-1, keepdims=True) / total_weight
    scale = np.sqrt((weights * x * x).sum(-1) * (weights * y * y).sum(-1))
    return divide_or_nan((weights * x * y).sum(-1), np.where(scale > _MIN_SCALE, scale, 0))


def compute_correlation(x: np.ndarray, y: np.ndarray, use_ranks: bool = True) -> float:
    """Return Spearman's (or Pearson's) correlation over the finite pairs, or NaN if too few.

    It is Pearson's correlation if `use_ranks` is false.
    """
    is_finite = np.isfinite(x) & np.isfinite(y)
    if is_finite.sum() < MIN_PAIR_COUNT:
        return np.nan
    x = x[is_finite]
    y = y[is_finite]
    return float(
        pearson_correlation(compute_ranks(x), compute_ranks(y))
        if use_ranks
        else pearson_correlation(x, y)
    )
