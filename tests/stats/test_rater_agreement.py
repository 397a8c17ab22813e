"""Variance components and intraclass correlations, against other programs' values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.rating_studies import RatingDesign, simulate_ratings

from psychexp.stats.rater_agreement import (
    estimate_beholder_indices,
    estimate_intraclass_correlations,
    estimate_mean_rating_ceiling,
)
from psychexp.stats.variance_components import RatingCells, fit_variance_components

DESIGNS = {
    "complete": RatingDesign(30, 8, point_count=7),
    "incomplete": RatingDesign(30, 12, point_count=7, missing_fraction=0.5),
    "sparse": RatingDesign(150, 200, point_count=7, missing_fraction=0.96),
    "repeated": RatingDesign(20, 10, 3, point_count=7, missing_fraction=0.4),
}
# From `intraclass_corr` of pingouin 0.7.0, on the complete design: the ICC and its 95% limits.
PINGOUIN_VALUES = {
    ("one-way", "single"): (0.20417, 0.09639, 0.36791),
    ("one-way", "average"): (0.67239, 0.46044, 0.82321),
    ("agreement", "single"): (0.21605, 0.1094, 0.37735),
    ("agreement", "average"): (0.68796, 0.49565, 0.82901),
    ("consistency", "single"): (0.24533, 0.12883, 0.41511),
    ("consistency", "average"): (0.72227, 0.54192, 0.85025),
}
# From `lmer` of lme4 1.1.31: the stimulus, rater, interaction and residual variances.
LME4_VALUES = {
    ("complete", True): (0.45111, 0.24922, 0, 1.38768),
    ("incomplete", True): (0.87143, 0.35305, 0, 1.02315),
    ("incomplete", False): (0.86113, 0, 0, 1.31391),
    ("sparse", True): (1.17906, 0.22323, 0, 1.13871),
    ("repeated", True): (0.66199, 0.2601, 0.64332, 0.52741),
}


def make_cells(trials, has_raters=True):
    raters = trials.subject.to_numpy() if has_raters else None
    return RatingCells.from_ratings(trials.rating.to_numpy(), trials.stimulus.to_numpy(), raters)


def simulate_cells(design, has_raters=True, seed=0):
    return make_cells(simulate_ratings(np.random.default_rng(seed), design), has_raters)


def estimate_correlations(cells):
    return estimate_intraclass_correlations(cells, fit_variance_components(cells))


@pytest.mark.parametrize(("kind", "unit"), PINGOUIN_VALUES)
def test_correlations_and_f_limits_match_pingouin(kind, unit):
    table = estimate_correlations(simulate_cells(DESIGNS["complete"], kind != "one-way"))
    row = table.set_index(["kind", "unit"]).loc[kind, unit]
    assert [row.icc, row.f_low, row.f_high] == pytest.approx(PINGOUIN_VALUES[kind, unit], abs=1e-4)


@pytest.mark.parametrize(("name", "has_raters"), LME4_VALUES)
def test_components_match_lme4(name, has_raters):
    components = fit_variance_components(simulate_cells(DESIGNS[name], has_raters))
    assert components == pytest.approx(LME4_VALUES[name, has_raters], abs=5e-4)


def test_beholder_indices_recover_simulated_fractions():
    design = RatingDesign(150, 100, 2, rater_sd=1, private_sd=0.5, noise_sd=1)
    indices = estimate_beholder_indices(simulate_cells(design))
    for name, expected in {"b1": 0.25 / 1.25, "b2": 1.25 / 2.25}.items():
        assert indices[f"{name}_low"] < expected < indices[f"{name}_high"]
        assert indices[f"{name}_high"] - indices[f"{name}_low"] < 0.25


def test_jackknife_widens_interval_for_unequal_raters():
    design = RatingDesign(400, 8, log_acuity_sd=0.5)
    row = estimate_correlations(simulate_cells(design)).iloc[2]
    assert row.high - row.low > 2 * (row.f_high - row.f_low)


@pytest.mark.parametrize("missing_fraction", [0, 0.85])
def test_ceiling_equals_correlation_with_true_means(missing_fraction):
    rng = np.random.default_rng(0)
    true_means = rng.normal(size=3000)
    is_rated = rng.random((3000, 30 if missing_fraction else 4)) >= missing_fraction
    is_rated[:, 0] |= ~is_rated.any(axis=1)
    stimuli, raters = is_rated.nonzero()
    ratings = true_means[stimuli] + rng.normal(0, 2, 30)[raters] + rng.normal(size=len(raters))
    cells = RatingCells.from_ratings(ratings, stimuli, raters)
    expected = np.corrcoef(true_means, np.bincount(stimuli, ratings) / np.bincount(stimuli))[0, 1]
    actual = estimate_mean_rating_ceiling(cells, fit_variance_components(cells))
    assert actual == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize(("offset", "expected"), [(0, [1, 1]), (1, [2.5 / 3.5, 1])])
def test_ratings_without_noise_have_finite_results(offset, expected):
    stimuli, raters = np.indices((5, 3)).reshape(2, -1)
    table = estimate_correlations(
        RatingCells.from_ratings(stimuli + offset * raters * 1.0, stimuli, raters)
    )
    assert table.icc[table.unit == "single"].tolist() == pytest.approx(expected, abs=0.01)
    assert table.notna().all().all()


@settings(max_examples=20)
@given(
    seed=st.integers(0, 1000),
    stimulus_count=st.integers(6, 12),
    rater_count=st.integers(3, 6),
    stimulus_sd=st.sampled_from([0, 0.5, 3]),
    multiplier=st.sampled_from([-1, 0.001, 1000]),
)
def test_correlations_are_ordered_and_independent_of_scale(
    seed, stimulus_count, rater_count, stimulus_sd, multiplier
):
    design = RatingDesign(stimulus_count, rater_count, 1, stimulus_sd, missing_fraction=0.1)
    trials = simulate_ratings(np.random.default_rng(seed), design)
    table = estimate_correlations(make_cells(trials))
    limits = table[["low", "f_low", "icc", "f_high", "high"]].to_numpy()
    assert (np.diff(limits, prepend=0, append=1) >= 0).all()
    rescaled_trials = trials.assign(rating=trials.rating * multiplier + 50)
    rescaled_table = estimate_correlations(make_cells(rescaled_trials))
    assert rescaled_table.icc.to_numpy() == pytest.approx(table.icc, abs=1e-3)
