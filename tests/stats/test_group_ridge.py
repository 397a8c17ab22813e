"""Ridge hyperplanes of subjects and their group, against scikit-learn and simulated observers."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.preprocessing import normalize

from psychexp.stats import group_ridge
from psychexp.stats.group_ridge import GROUP, OWN, SHRUNK, cross_validate_hyperplanes


def simulate_choices(individual_sd, subject_count=8, stimulus_count=120, seen_fraction=1.0):
    """Return the arguments of `cross_validate_hyperplanes`, with two stimuli for each identity."""
    rng = np.random.default_rng(0)
    features = normalize(rng.normal(size=(stimulus_count, 6)))
    normals = 1 + individual_sd * rng.normal(size=(subject_count, 6))
    evidence = normals @ features.T + rng.normal(0, 0.3, (subject_count, 1))
    trial_counts = 1.0 * (rng.random(evidence.shape) < seen_fraction)
    positive_counts = trial_counts * (evidence + rng.normal(0, 0.7, evidence.shape) > 0)
    groups = np.arange(stimulus_count) // 2
    folds = group_ridge.assign_folds(trial_counts.any(axis=0), np.zeros(len(groups)), groups, rng)
    return features, positive_counts, trial_counts, groups, folds


def test_one_subject_with_repeats_matches_nested_weighted_ridge_regression():
    features, _, _, groups, folds = simulate_choices(0, stimulus_count=24)
    rng = np.random.default_rng(1)
    counts = rng.integers(1, 4, 24)
    positive_counts = rng.binomial(counts, np.where(features.sum(axis=1) > 0, 0.8, 0.3))
    fit = cross_validate_hyperplanes(features, positive_counts[None], counts[None], groups, folds)

    is_training = folds != 0
    x = features[is_training]
    y = (2 * positive_counts / counts - 1)[is_training]
    weights = counts[is_training] / counts[is_training].mean()
    errors = []
    for penalty in group_ridge.PENALTIES:
        options = {"groups": groups[is_training], "params": {"sample_weight": weights}}
        predictions = cross_val_predict(Ridge(penalty), x, y, cv=LeaveOneGroupOut(), **options)
        errors.append(counts[is_training] @ (y - predictions) ** 2)
    model = Ridge(group_ridge.PENALTIES[np.argmin(errors)]).fit(x, y, weights)
    expected = model.predict(features[~is_training])
    for hyperplanes in fit.values():
        actual = (hyperplanes.values - hyperplanes.criteria)[0, ~is_training]
        assert actual == pytest.approx(expected)
        assert hyperplanes.errors[0] == pytest.approx(min(errors))


def test_no_response_to_a_test_identity_affects_any_subjects_values_for_it():
    features, positive_counts, counts, groups, folds = simulate_choices(1, seen_fraction=0.6)
    is_test = folds == 3
    reversed_counts = np.where(is_test, counts - positive_counts, positive_counts)
    original = cross_validate_hyperplanes(features, positive_counts, counts, groups, folds)
    changed = cross_validate_hyperplanes(features, reversed_counts, counts, groups, folds)
    assert (folds[::2] == folds[1::2]).all()
    for model, fit in original.items():
        assert np.array_equal(fit.values[:, is_test], changed[model].values[:, is_test])
        assert np.array_equal(fit.criteria[:, is_test], changed[model].criteria[:, is_test])
        assert fit.errors[3] == changed[model].errors[3]
        assert not np.allclose(fit.values[:, ~is_test], changed[model].values[:, ~is_test])


def compute_mean_aucs(individual_sd, seen_fraction):
    """Return each model's held-out AUC, averaged over simulated subjects."""
    arguments = simulate_choices(individual_sd, seen_fraction=seen_fraction)
    _, positive_counts, counts, _, _ = arguments
    aucs = {}
    for model, fit in cross_validate_hyperplanes(*arguments).items():
        subjects = zip(positive_counts, fit.values, counts > 0, strict=True)
        aucs[model] = np.mean([roc_auc_score(y[seen], x[seen]) for y, x, seen in subjects])
    return aucs


@pytest.mark.parametrize("seen_fraction", [1, 0.5])
def test_shrinkage_adapts_to_how_much_subjects_differ(seen_fraction):
    shared = compute_mean_aucs(0, seen_fraction)
    assert shared[SHRUNK] == pytest.approx(shared[GROUP], abs=0.005)
    assert shared[SHRUNK] > shared[OWN]
    individual = compute_mean_aucs(2, seen_fraction)
    assert individual[SHRUNK] > individual[GROUP] + 0.1
    assert individual[SHRUNK] == pytest.approx(individual[OWN], abs=0.03)


def test_folds_select_the_generating_representation():
    features, *arguments = simulate_choices(0)
    unrelated = np.random.default_rng(1).permutation(features)
    candidates = {
        "unrelated": cross_validate_hyperplanes(unrelated, *arguments)[SHRUNK],
        "generating": cross_validate_hyperplanes(features, *arguments)[SHRUNK],
    }
    selected, names = group_ridge.select_in_folds(candidates, arguments[-1])
    assert set(names) == {"generating"}
    assert np.array_equal(selected.values, candidates["generating"].values)


def test_concatenation_has_the_mean_gram_matrix():
    first, second = np.random.default_rng(0).normal(size=(2, 10, 8))
    features = group_ridge.concatenate_features([first, second])
    assert features @ features.T == pytest.approx((first @ first.T + second @ second.T) / 2)
