"""The predictor of choices from other identities, and the noise ceiling of a rank correlation."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge

from psychexp.models.space import build_pca_space
from psychexp.stats import predictor
from psychexp.stats.reliability import estimate_rank_ceiling

STIMULUS_COUNT = 120


def predict_logits(features, positive_counts, trial_counts=20, labels=0, groups=None):
    """Return the held-out logits from two representations: random noise, and `features`."""
    rng = np.random.default_rng(0)
    stimulus_count = len(positive_counts)
    noise_features = rng.normal(size=(stimulus_count, 30))
    grams = [build_pca_space(noise_features).gram, build_pca_space(features).gram]
    if groups is None:
        groups = np.arange(stimulus_count)
    ones = np.ones(stimulus_count)
    return predictor.predict_choices(
        grams, positive_counts, trial_counts * ones, labels * ones, groups, rng, jobs=1
    )


def test_ridge_equals_refitting_without_each_group(monkeypatch):
    monkeypatch.setattr(predictor, "PENALTIES", np.array([0.7]))
    rng = np.random.default_rng(0)
    train_indices = np.arange(20)
    features = rng.normal(size=(25, 30))
    targets = rng.normal(size=20)
    weights = rng.uniform(1, 5, 20)
    groups = rng.integers(0, 9, 20)
    actual = predictor.predict_with_ridge(
        features, train_indices, targets[:, None], weights, groups
    )
    # The last stimulus of the loop is outside the training set, so no group is left out.
    for stimulus_index, group in enumerate([*groups, -1]):
        rows = train_indices[groups != group]
        reference = Ridge(0.7).fit(features[rows], targets[rows], weights[rows] / weights.mean())
        mean_target = np.average(targets[rows], weights=weights[rows])
        expected = reference.predict(features[[stimulus_index]])[0] - mean_target
        assert actual[stimulus_index, 0] == pytest.approx(expected)


def test_true_logits_are_recovered_for_stimuli_with_and_without_trials():
    rng = np.random.default_rng(1)
    features = rng.normal(size=(STIMULUS_COUNT, 10))
    trial_counts = np.where(np.arange(STIMULUS_COUNT) >= 20, 20, 0)
    true_logits = 0.5 + features[:, 0] - features[:, 1]
    positive_counts = rng.binomial(trial_counts, expit(true_logits))
    errors = predict_logits(features, positive_counts, trial_counts) - true_logits
    for mask in (trial_counts == 0, trial_counts > 0):
        assert np.sqrt(np.mean(errors[mask] ** 2)) < 0.35 * true_logits.std()


def test_difficulty_common_to_both_categories_is_recovered():
    rng = np.random.default_rng(2)
    features = rng.normal(size=(STIMULUS_COUNT, 10))
    labels = np.resize([-1, 1], STIMULUS_COUNT)
    positive_counts = rng.binomial(20, expit(labels * (2 + features[:, 0])))
    logits = predict_logits(features, positive_counts, labels=labels)
    assert np.corrcoef(logits * labels, features[:, 0])[0, 1] > 0.85


@pytest.mark.slow
def test_identity_effects_do_not_leak_between_images_of_one_identity():
    rng = np.random.default_rng(3)
    groups = np.arange(STIMULUS_COUNT) // 2
    identity_features = rng.normal(size=(STIMULUS_COUNT, 80))[groups]
    features = identity_features + 0.1 * rng.normal(size=(STIMULUS_COUNT, 80))
    slopes = []
    for _ in range(6):
        positive_counts = rng.binomial(20, expit(2 * rng.normal(size=STIMULUS_COUNT)[groups]))
        logits = predict_logits(features, positive_counts, groups=groups)
        proportions = positive_counts / 20
        slopes.append(np.cov(expit(logits), proportions)[0, 1] / np.var(proportions))
    assert abs(np.mean(slopes)) < 0.04
    ungrouped_logits = predict_logits(features, positive_counts)
    assert np.corrcoef(ungrouped_logits, positive_counts)[0, 1] > 0.8


def test_predictions_for_a_fold_do_not_depend_on_its_choices():
    rng = np.random.default_rng(4)
    groups = np.arange(40) // 4
    features = rng.normal(size=(40, 5))
    positive_counts = rng.binomial(20, expit(features[:, 0]))
    inverted_counts = np.where(groups == 0, 20 - positive_counts, positive_counts)
    change = predict_logits(features, inverted_counts, groups=groups)
    change -= predict_logits(features, positive_counts, groups=groups)
    assert np.ptp(change[groups == 0]) < 1e-8 < np.ptp(change[groups == 1])


@pytest.mark.parametrize(("subject_count", "repeat_count"), [(12, 1), (1, 12)])
def test_ceiling_equals_the_correlation_of_the_true_probabilities(subject_count, repeat_count):
    rng = np.random.default_rng(5)
    probabilities = expit(0.6 * rng.normal(size=2000))
    trial_counts = np.full((subject_count, 2000), repeat_count)
    positive_counts = rng.binomial(trial_counts, probabilities)
    expected = spearmanr(probabilities, positive_counts.sum(axis=0)).statistic
    assert estimate_rank_ceiling(positive_counts, trial_counts, rng) == pytest.approx(
        expected, abs=0.03
    )


@pytest.mark.parametrize(("subject_count", "repeat_count"), [(10, 1), (1, 37)])
def test_ceiling_does_not_count_unanimous_ties_as_agreement(subject_count, repeat_count):
    rng = np.random.default_rng(7)
    logits = rng.choice([-3, 3], 2000) + rng.normal(size=2000)
    trial_counts = np.full((subject_count, 2000), repeat_count)
    positive_counts = rng.binomial(trial_counts, expit(logits))
    expected = spearmanr(logits, positive_counts.sum(axis=0)).statistic
    assert estimate_rank_ceiling(positive_counts, trial_counts, rng) == pytest.approx(
        expected, abs=0.012
    )


def test_ceiling_is_nan_with_one_trial_per_stimulus():
    rng = np.random.default_rng(6)
    assert np.isnan(estimate_rank_ceiling(rng.integers(0, 2, (1, 50)), np.ones((1, 50)), rng))
