"""Division that tolerates empty cells, and descriptive statistics over subjects."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return `numerator` / `denominator`, and NaN where the denominator is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def summarize_over_subjects(table: pd.DataFrame, keys: list[str], column: str) -> pd.DataFrame:
    """Return the mean, SD, standard error and 95% t interval of `column`, grouped by `keys`.

    `table` has one row for each subject in a group. Missing values are dropped.
    """
    groups = table.dropna(subset=column).groupby(keys, sort=False)[column]
    summary = groups.agg(subjects="count", mean="mean", sd="std").reset_index()
    summary["se"] = summary.sd / np.sqrt(summary.subjects)
    margin = summary.se * stdtrit(np.maximum(summary.subjects - 1, 1), 0.975)
    return summary.assign(low=summary["mean"] - margin, high=summary["mean"] + margin)
