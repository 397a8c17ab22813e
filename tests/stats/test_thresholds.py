"""Thresholds and widths of simulated subjects with known psychometric functions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from psychexp.analysis.thresholds.psychometric_functions import fit_continuum

LEVELS = np.linspace(0, 1, 9)


def simulate_and_fit(thresholds, spreads, rng, repeat_count=24):
    """Return the table of fits, with a row for the group followed by one for each subject."""
    p = 0.01 + 0.98 * stats.logistic.cdf(LEVELS, thresholds[:, None], spreads[:, None] / 4)
    positive_counts = rng.binomial(repeat_count, p)
    return fit_continuum(LEVELS, positive_counts, np.full(p.shape, repeat_count), 0.06)


def compute_coverage(table, column, true_value):
    """Return the fraction of the rows whose interval of `column` contains `true_value`."""
    return ((table[f"{column}_low"] < true_value) & (true_value < table[f"{column}_high"])).mean()


@pytest.mark.parametrize("spread", [0.14, 0.4])
@pytest.mark.slow
def test_subject_intervals_cover_and_threshold_variance_does_not_inflate_group_width(spread):
    rng = np.random.default_rng(0)
    thresholds = rng.normal(0.5, 0.12, 200)
    table = simulate_and_fit(thresholds, np.full(200, spread), rng)
    group_row = table.iloc[0]
    subject_rows = table.iloc[1:]
    assert 0.94 <= compute_coverage(subject_rows, "threshold", thresholds) < 1
    assert 0.94 <= compute_coverage(subject_rows, "width", spread) < 1
    assert group_row.width == pytest.approx(spread, rel=0.06)
    assert group_row.threshold == pytest.approx(thresholds.mean(), abs=0.01)


@pytest.mark.slow
def test_group_intervals_cover_the_population_values():
    rng = np.random.default_rng(0)
    group_rows = []
    for _ in range(25):
        thresholds = rng.normal(0.5, 0.1, 6)
        spreads = rng.lognormal(np.log(0.25), 0.3, 6)
        group_rows.append(simulate_and_fit(thresholds, spreads, rng).head(1))
    table = pd.concat(group_rows)
    assert compute_coverage(table, "threshold", 0.5) >= 0.88
    assert compute_coverage(table, "width", 0.25) >= 0.88
    assert (table.width_high / table.width_low).median() < 2.5


def test_subject_without_a_threshold_is_excluded_from_the_group():
    rng = np.random.default_rng(0)
    table = simulate_and_fit(np.array([0.4, 0.6, 3]), np.full(3, 0.3), rng)
    assert table.subjects.tolist() == [2, 1, 1, 0]
    assert table.note[3]
    assert table.threshold[0] == pytest.approx(0.5, abs=0.05)
    assert "Fewer than two" in simulate_and_fit(np.array([0.4, 3]), np.full(2, 0.3), rng).note[0]
