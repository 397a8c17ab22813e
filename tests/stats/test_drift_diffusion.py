"""The drift-diffusion model, against PyDDM and simulated random walks."""

import numpy as np
import pytest
from scipy import integrate
from support.shared_data import load_oracle

from psychexp.stats.diffusion import (
    DiffusionTrials,
    first_passage_density,
    fit_diffusion,
    maximize_likelihood,
)


def simulate_random_walks(drifts, bound, start, step_s=0.001):
    """Return the duration of a walk with each of `drifts`, and whether it ends at +`bound`."""
    rng = np.random.default_rng(0)
    positions = np.full(len(drifts), start * bound)
    times_s = np.zeros(len(drifts))
    # A walk in discrete steps overshoots the bound by 0.5826 of a step's SD on average.
    corrected_bound = bound - 0.5826 * step_s**0.5
    while True:
        active_indices = np.flatnonzero(np.abs(positions) < corrected_bound)
        if not len(active_indices):
            return times_s, positions > 0
        positions[active_indices] += rng.normal(drifts[active_indices] * step_s, step_s**0.5)
        times_s[active_indices] += step_s


def test_fit_matches_pyddm():
    case = load_oracle("pyddm")
    rt = np.array(case["rt"])
    reference = case["fits"][-1]
    trials = DiffusionTrials(rt, np.where(case["upper"], 1, -1), np.zeros(len(rt)), rt.max())
    initial_theta = np.array([0, 0, 0.7, 0.6 * rt.min(), 0, 0, 0, 1])
    free_indices = [0, 2, 3]
    limits = np.column_stack([initial_theta, initial_theta])
    limits[free_indices] = [(-10, 10), (0.1, 5), (0, 0.99 * rt.min())]
    fit = maximize_likelihood(trials, initial_theta, limits, contamination=0)
    expected = [reference["drift"], reference["B"], reference["nondectime"]]
    assert fit.theta[free_indices] == pytest.approx(expected, abs=0.01)
    assert -fit.log_likelihood == pytest.approx(case["exact_series_ML_scipy"]["nll"], abs=1e-3)


@pytest.mark.parametrize("start", [-0.9, -0.3, 0, 0.6, 0.9])
def test_density_integrates_to_the_choice_probability(start):
    times_s = np.linspace(0, 30, 300_001)
    expected = np.expm1(-2 * 0.7 * 0.9 * (1 + start)) / np.expm1(-4 * 0.7 * 0.9)
    actual = integrate.trapezoid(first_passage_density(times_s, 0.7, 0.9, start), times_s)
    assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("side", [-1, 1])
def test_density_matches_random_walks_from_a_biased_start(side):
    durations_s, is_upper = simulate_random_walks(np.full(20_000, -0.5), 0.8, 0.4)
    times_s = np.linspace(0, 3, 3001)
    density = first_passage_density(times_s, -0.5 * side, 0.8, 0.4 * side)
    predicted_cdf = integrate.cumulative_trapezoid(density, times_s)
    side_durations_s = np.sort(durations_s[is_upper == (side > 0)])
    empirical_cdf = side_durations_s.searchsorted(times_s[1:]) / len(durations_s)
    assert np.abs(empirical_cdf - predicted_cdf).max() < 0.012


@pytest.mark.parametrize(("drift", "start"), [(0.3, 0.0), (0.0, 0.3), (0.5, -0.4)])
def test_drift_and_start_are_recovered_separately_from_random_walks(drift, start):
    distances = np.random.default_rng(1).normal(size=6000)
    durations_s, is_upper = simulate_random_walks(drift + 1.2 * distances, 0.7, start)
    sides = np.where(is_upper, 1, -1)
    trials = DiffusionTrials(0.3 + durations_s, sides, distances, durations_s.max())
    theta = fit_diffusion(trials).theta
    assert theta[:2] == pytest.approx([drift, 1.2], abs=0.08)
    assert theta[2:6] == pytest.approx([0.7, 0.3, start, 0], abs=0.03)
