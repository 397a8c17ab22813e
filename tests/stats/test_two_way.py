"""Intervals over subjects and identities, against explicit deletion and in simulated studies."""

import runpy
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score, roc_auc_score
from support.shared_data import REPOSITORY_ROOT

from psychexp.stats.jackknife import jackknife_auc, jackknife_correlation, jackknife_kappa
from psychexp.stats.two_way import compute_correlation_interval, summarize_scores, summarize_trials

benchmark = SimpleNamespace(
    **runpy.run_path(str(REPOSITORY_ROOT / "benchmarks/prediction_intervals.py"))
)


def compute_pearson_r(x, y):
    return stats.pearsonr(x, y).statistic


@pytest.mark.parametrize("seed", range(3))
def test_jackknife_equals_explicit_deletion_with_ties_and_repeated_identities(seed):
    rng = np.random.default_rng(seed)
    identity = rng.integers(7, size=60)  # the eighth identity has no trials
    x = rng.integers(6, size=60).astype(float)
    y = x + rng.normal(0, 2, 60)
    cases = [
        (jackknife_auc(x, y > 2, identity, 8), roc_auc_score, y > 2, x),
        (jackknife_kappa(x > 3, y > 2, identity, 8), cohen_kappa_score, x > 3, y > 2),
        (jackknife_correlation(x, y, identity, 8, False), compute_pearson_r, x, y),
    ]
    for score, reference, first, second in cases:
        assert score.value == pytest.approx(reference(first, second))
        expected = [reference(first[identity != i], second[identity != i]) for i in range(8)]
        np.testing.assert_allclose(score.value + score.changes, expected)
    assert jackknife_correlation(x, y, identity, 8).value == pytest.approx(stats.spearmanr(x, y)[0])


def test_no_interval_if_one_identity_has_every_positive_response():
    identity = np.arange(20)
    rng = np.random.default_rng(0)
    scores = [jackknife_auc(rng.normal(size=20), identity == 3, identity, 20) for _ in range(9)]
    summary = summarize_scores([(score, identity) for score in scores], (0, 1))
    assert summary.subjects == 9
    assert np.isnan([summary.low, summary.high]).all()


def test_variance_of_a_complete_table_is_that_of_the_random_effects_anova():
    rng = np.random.default_rng(1)
    values = rng.normal(size=(30, 1)) + rng.normal(size=40) + rng.normal(size=(30, 40))
    subject, identity = np.indices(values.shape).reshape(2, -1)
    trials = pd.DataFrame({"subject": subject, "identity": identity, "x": values.ravel(), "key": 0})
    subject_means = values.mean(axis=1)
    identity_means = values.mean(axis=0)
    residual = np.square(values - subject_means[:, None] - identity_means + values.mean()).sum() / (
        29 * 39
    )
    expected = (
        subject_means.var(ddof=1) / 30 + identity_means.var(ddof=1) / 40 - residual / values.size
    )
    assert summarize_trials(trials, ["key"], "x").se[0] ** 2 == pytest.approx(expected, rel=0.03)


def simulate_rejection_rates(design, signal, study_count):
    """Return the fraction of intervals that exclude chance, for each method."""
    rng = np.random.default_rng(2)
    studies = (benchmark.simulate_study(design, signal, rng) for _ in range(study_count))
    rates = benchmark.compute_rates([benchmark.compute_intervals(*study) for study in studies])
    return rates.drop("error_kappa", level="measure").mean()


def test_random_distances_rarely_exclude_chance():
    rates = simulate_rejection_rates(
        benchmark.PredictionDesign(6, 20, images_per_identity=4), 0, 120
    )
    assert rates.two_way <= 0.08
    assert rates.by_subject > 0.2


def test_power_is_near_that_of_a_test_with_known_variance():
    rates = simulate_rejection_rates(benchmark.PredictionDesign(6, 120), 0.5, 80)
    assert rates.two_way > 0.85 * rates.oracle > 0.4


@pytest.mark.parametrize("slope_sd", [0, 0.5])
def test_correlation_interval_includes_subjects_and_identities(slope_sd):
    rng = np.random.default_rng(3)
    identity = np.arange(30).repeat(3)
    rejections = []
    for _ in range(200):
        signal, difficulty = rng.normal(size=(2, 30))[:, identity] + rng.normal(0, 0.5, (2, 90))
        responses = rng.normal(0, slope_sd, (8, 1)) * signal + rng.normal(size=(8, 90))
        _, low, high = compute_correlation_interval(
            signal, responses + difficulty / 2, identity, rng
        )
        rejections.append(low > 0 or high < 0)
    assert 0.01 <= np.mean(rejections) <= 0.09
