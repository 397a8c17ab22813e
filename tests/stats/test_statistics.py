"""Signal detection, psychometric fits, the held-out link and ranks, against reference results."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn.linear_model import LogisticRegression
from support.shared_data import load_oracle, require_shared_path

from psychexp.stats.association import compute_correlation, compute_ranks
from psychexp.stats.detection import compute_detection_measures, fit_meta_d_prime
from psychexp.stats.held_out_link import fit_held_out_link
from psychexp.stats.thresholds import maximum_likelihood


def test_detection_matches_the_oracle():
    expected = pd.read_csv(require_shared_path("oracles/sdt.csv"))
    counts = expected[["hit", "miss", "fa", "cr"]]
    hits, misses, false_alarms, rejections = counts.to_numpy().T
    actual = compute_detection_measures(
        hits, hits + misses, false_alarms, false_alarms + rejections
    )
    np.testing.assert_allclose(actual.d_prime, expected.metadpy_dprime, atol=1e-10)
    np.testing.assert_allclose(actual.criterion, expected.metadpy_c, atol=1e-10)
    is_uncorrected = ~actual.rate_corrected
    assert is_uncorrected.tolist() == (counts > 0).all(axis=1).tolist()
    expected_log_beta = -np.log(expected.raw_beta[is_uncorrected])
    np.testing.assert_allclose(actual.log_beta[is_uncorrected], expected_log_beta, atol=1e-10)


def test_meta_d_prime_matches_the_oracle():
    for case in load_oracle("metad"):
        d_prime, meta_d_prime = fit_meta_d_prime(np.array([[case["nR_S1"], case["nR_S2"]]], float))
        assert d_prime[0] == pytest.approx(case["dprime"], abs=1e-4)
        assert meta_d_prime[0] == pytest.approx(case["meta_d"], abs=1e-4)


def test_meta_d_prime_equals_d_prime_for_an_ideal_observer():
    criteria = np.array([-np.inf, -0.9, -0.2, 0.3, 0.9, 1.6, np.inf])
    counts = 1e6 * np.diff(stats.norm.cdf(criteria, [[-0.8], [0.8]]))
    assert np.ravel(fit_meta_d_prime(counts[None])) == pytest.approx([1.6, 1.6], abs=1e-3)


def test_psychometric_fit_matches_psignifit():
    case = load_oracle("psignifit")
    levels, positive_counts, trial_counts = np.array(case["data"]["levels200"]).T
    theta = maximum_likelihood.fit_curves("logistic", levels, positive_counts, trial_counts, 0.06)[
        0
    ]
    location, spread, lapse_low, lapse_high = theta
    actual = [location, spread * maximum_likelihood.LOGISTIC_WIDTH, lapse_low, lapse_high]
    expected = [case["fits"][3]["MAP"][name] for name in ("threshold", "width", "gamma", "lambda")]
    assert actual == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("shape", maximum_likelihood.SIGMOIDS)
@pytest.mark.parametrize("seed", range(4))
def test_psychometric_fit_reaches_the_likelihood_of_scipy(shape, seed):
    rng = np.random.default_rng(seed)
    levels = np.linspace(0, 1, 150)
    trial_counts = np.full(150, 40)
    true_theta = rng.uniform([0.3, 0.15, 0, 0], [0.7, 0.6, 0.05, 0.05])
    positive_counts = rng.binomial(
        trial_counts, maximum_likelihood.evaluate_curve(shape, levels, true_theta)
    )

    def compute_loss(theta):
        p = maximum_likelihood.evaluate_curve(shape, levels, theta).clip(1e-9, 1 - 1e-9)
        return -stats.binom.logpmf(positive_counts, trial_counts, p).sum()

    fitted_theta = maximum_likelihood.fit_curves(
        shape, levels, positive_counts, trial_counts, 0.06
    )[0]
    bounds = [(0.01, 1), (0.02, 3), (0, 0.06), (0, 0.06)]
    reference = optimize.minimize(compute_loss, true_theta, bounds=bounds)
    assert compute_loss(fitted_theta) < reference.fun + 0.05
    assert fitted_theta == pytest.approx(true_theta, abs=0.04)


def test_held_out_link_is_logistic_regression_on_the_other_identities():
    rng = np.random.default_rng(0)
    groups = np.arange(300) // 3
    values = rng.normal(0, 0.01, (1, 300))
    choices = (rng.logistic(size=300) < 150 * values[0] + 1).astype(float)
    coefficients = np.array(fit_held_out_link(values, choices, np.ones(300), groups))

    is_training = groups % 10 != 0  # for the first fold
    reference = LogisticRegression(alpha=1e-9, tol=1e-8)
    reference.fit(100 * values.T[is_training], choices[is_training])
    expected = [100 * reference.coef_.item(), reference.intercept_.item()]
    assert coefficients[:, 0, 0].tolist() == pytest.approx(expected, rel=0.03)

    inverted_choices = np.where(is_training, choices, 1 - choices)
    refitted_link = np.array(fit_held_out_link(values, inverted_choices, np.ones(300), groups))
    np.testing.assert_allclose(refitted_link[..., ~is_training], coefficients[..., ~is_training])


@given(st.integers(0, 10**6))
def test_rank_statistics_match_scipy(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 6, 40).astype(float)
    y = rng.random(40)
    inclusion_mask = rng.random((2, 40)) < 0.9
    is_included = inclusion_mask[1]
    expected_ranks = stats.rankdata(x[is_included])
    assert compute_ranks(x, inclusion_mask)[1, is_included].tolist() == expected_ranks.tolist()
    assert compute_correlation(x, y) == pytest.approx(stats.spearmanr(x, y).statistic)
