"""Group means and differences of errors and blocks to criterion, with censoring."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from psychexp.stats.censoring import CensoredCounts
from psychexp.stats.differences import TTestResult, adjust_p_holm, run_welch_test

MIN_REACHED_FRACTION = 0.5  # of a group, for it to have a mean
_MIN_SE = 1e-9  # a smaller value is rounding error

GroupCounts = Mapping[tuple[str, str, str], CensoredCounts]  # by factor, level and measure


def summarize_groups(groups: GroupCounts) -> pd.DataFrame:
    """Return each group's mean and 95% interval.

    With a censored subject, the mean stops at `up_to_block`. It is then a lower bound, and `high`
    is missing.
    """
    rows = []
    for key, group in groups.items():
        horizon = group.find_horizon()
        values = pd.Series(group.compute_pseudo_values(horizon))
        if not _has_mean(group):
            values *= np.nan
        statistics = (values.mean(), values.std(), values.sem())
        rows.append((*key, len(values), group.has_event.sum(), *statistics, horizon))
    columns = ["factor", "level", "measure", "subjects", "reached", "mean", "sd", "se"]
    table = pd.DataFrame(rows, columns=[*columns, "up_to_block"])
    is_complete = table.reached == table.subjects
    critical_t = stdtrit(np.maximum(table.subjects - 1, 1), 0.975)
    margin = (table.se * critical_t).where(table.se > _MIN_SE)
    table.insert(8, "low", (table["mean"] - margin).clip(lower=0))
    # The counts are skewed to the right, so a t interval's upper limit is too low. This one
    # is the t limit of the log of the mean.
    table.insert(9, "high", (table["mean"] * np.exp(margin / table["mean"])).where(is_complete))
    return table.assign(up_to_block=table.up_to_block.mask(is_complete))


def compare_groups(groups: GroupCounts) -> pd.DataFrame:
    """Return Welch's test for each pair of levels, over the blocks that both groups cover.

    The tests of one measure are a family for Holm's correction.
    """
    rows = []
    for first_key, second_key in combinations(groups, 2):
        factor, reference, measure = first_key
        other_factor, level, other_measure = second_key
        pair = (groups[first_key], groups[second_key])
        if (factor, measure) != (other_factor, other_measure):
            continue
        if min(len(group.has_event) for group in pair) < 2 or not any(map(_has_mean, pair)):
            continue
        horizon = min(group.find_horizon() for group in pair)
        test = run_welch_test([group.compute_pseudo_values(horizon) for group in pair], [-1, 1])
        up_to_block = horizon if np.isfinite(horizon) else np.nan
        rows.append((factor, level, reference, measure, *test, up_to_block))
    columns = ["factor", "level", "reference", "measure", *TTestResult._fields, "up_to_block"]
    table = pd.DataFrame(rows, columns=columns)
    p_holm = table.groupby("measure").p.transform(lambda p: adjust_p_holm(p.to_numpy(float)))
    table.insert(8, "p_holm", p_holm)
    return table


def _has_mean(group: CensoredCounts) -> bool:
    return bool(group.has_event.mean() >= MIN_REACHED_FRACTION)
