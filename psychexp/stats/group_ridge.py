"""Ridge hyperplanes for each subject, for the group, and for each subject shrunk to the group.

Responses are coded as ±1. All subjects share the folds, so no part of a fit has seen any response
to a test identity. Penalties minimise the leave-one-identity-out error within the training set.

A subject's normal solves (XᵀW̄X + λI) w = XᵀWy, where W has the subject's trial counts and W̄ their
mean over subjects. That is ridge regression if all subjects have the same counts. Otherwise it
takes the stimuli's covariance from the whole study, so one decomposition serves every subject.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from psychexp.stats.predictor import convert_to_held_out_residuals

FOLD_COUNT = 10
MAX_RANK = 500  # of the features
PENALTIES = np.logspace(-1.5, 2.5, 9)  # for features with a mean squared length of 1
OWN = "ridge"  # fitted to the subject's responses
GROUP = "group"  # one normal for all subjects, with each subject's bias
SHRUNK = "shrunk"  # the group's normal plus the subject's penalised deviation from it


class HeldOutHyperplanes(NamedTuple):
    """Decision values as subjects × stimuli, in units of the expected response."""

    values: np.ndarray  # without the intercept, whose variation between folds is only noise
    criteria: np.ndarray  # the value at which both responses are equally likely
    errors: np.ndarray  # for each fold, the inner cross-validation's sum of squared errors


class _FoldFit(NamedTuple):
    """One model's fit to one training set."""

    normals: np.ndarray  # features × subjects, or features × 1 if the subjects share it
    intercepts: np.ndarray  # for each subject, at the mean training stimulus
    error: float


class _RidgeSolver(NamedTuple):
    """A weighted design in its eigenbasis, which solves any penalty and any number of targets."""

    design: np.ndarray  # stimuli × (an unpenalised intercept, and then the components)
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    sqrt_weights: np.ndarray  # stimuli × 1
    groups: np.ndarray

    @classmethod
    def from_features(cls, features: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> Self:
        """Decompose `features` (stimuli × features), whose mean under `weights` must be 0."""
        sqrt_weights = np.sqrt(weights / weights.mean())[:, None]
        weighted_features = features * sqrt_weights
        eigenvalues, eigenvectors = np.linalg.eigh(weighted_features.T @ weighted_features)
        intercept = sqrt_weights / np.sqrt(len(weights))
        design = np.hstack([intercept, weighted_features @ eigenvectors])
        return cls(design, eigenvalues, eigenvectors, sqrt_weights, groups)

    def fit(
        self, targets: np.ndarray, counts: np.ndarray, penalties: Sequence[float] | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the normals and the leave-one-group-out predictions, at the best of `penalties`.

        `targets` and their trial `counts` are stimuli × columns. All columns share the penalty.
        """
        scaled_targets = targets * counts / counts.mean(axis=1, keepdims=True)
        weighted_targets = scaled_targets * self.sqrt_weights
        projections = self.design.T @ weighted_targets
        best_error = np.inf
        for penalty in penalties:
            inverse_eigenvalues = np.append(1, 1 / (self.eigenvalues + penalty))
            coefficients = inverse_eigenvalues[:, None] * projections
            residuals = weighted_targets - self.design @ coefficients
            convert_to_held_out_residuals(
                residuals[None], self.design, inverse_eigenvalues[None], self.groups
            )
            predictions = scaled_targets - residuals / self.sqrt_weights
            error = _sum_squares(targets - predictions, counts)
            if error < best_error:
                best_error = error
                best_coefficients = coefficients
                best_predictions = predictions
        return self.eigenvectors @ best_coefficients[1:], best_predictions


def _sum_squares(residuals: np.ndarray, counts: np.ndarray) -> float:
    """Return the sum of the squared `residuals`, weighted by `counts`."""
    return float((counts * residuals**2).sum())


def _average_by_counts(values: np.ndarray, counts: np.ndarray, axis: int) -> np.ndarray:
    """Return the mean of `values` along `axis`, weighted by `counts`, and 0 without counts."""
    totals = counts.sum(axis, keepdims=True)
    return (values * counts).sum(axis, keepdims=True) / np.where(totals > 0, totals, 1)


def _fit_fold(solver: _RidgeSolver, means: np.ndarray, counts: np.ndarray) -> dict[str, _FoldFit]:
    """Fit each model to the mean responses and their trial `counts`, both stimuli × subjects."""
    subject_means = _average_by_counts(means, counts, axis=0)
    own_normals, own_predictions = solver.fit(means - subject_means, counts, PENALTIES)
    own_error = _sum_squares(means - subject_means - own_predictions, counts)

    biases = _average_by_counts(means - _average_by_counts(means, counts, axis=1), counts, axis=0)
    unbiased_means = means - biases
    stimulus_means = _average_by_counts(unbiased_means, counts, axis=1)
    stimulus_counts = counts.sum(axis=1, keepdims=True)
    group_normal, group_predictions = solver.fit(stimulus_means, stimulus_counts, PENALTIES)
    intercepts = biases + _average_by_counts(stimulus_means, stimulus_counts, axis=0)
    group_residuals = unbiased_means - group_predictions

    # Deviations from each stimulus's mean contain nothing that the subjects share.
    deviations = unbiased_means - stimulus_means
    deviation_normals, deviation_predictions = solver.fit(deviations, counts, [np.inf, *PENALTIES])
    shrunk_error = _sum_squares(group_residuals - deviation_predictions, counts)
    return {
        OWN: _FoldFit(own_normals, subject_means[0], own_error),
        GROUP: _FoldFit(group_normal, intercepts[0], shrunk_error),
        SHRUNK: _FoldFit(group_normal + deviation_normals, intercepts[0], shrunk_error),
    }


def assign_folds(
    has_trials: np.ndarray, labels: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return each stimulus's fold. The `groups` are stratified by `has_trials` and by `labels`."""
    groups = np.unique(groups, return_inverse=True)[1]
    is_unused = np.bincount(groups, has_trials) == 0
    mean_labels = np.bincount(groups, labels) / np.bincount(groups)
    group_order = np.lexsort([rng.random(len(is_unused)), mean_labels, is_unused])
    return group_order.argsort()[groups] % FOLD_COUNT


def concatenate_features(feature_sets: Sequence[np.ndarray]) -> np.ndarray:
    """Return the leading principal axes' scores of all `feature_sets`, with equal weights."""
    features = np.hstack([features[:, :MAX_RANK] for features in feature_sets])
    left_vectors, singular_values, _ = np.linalg.svd(features, full_matrices=False)
    return (left_vectors * singular_values)[:, :MAX_RANK] / np.sqrt(len(feature_sets))


def cross_validate_hyperplanes(
    features: np.ndarray,
    positive_counts: np.ndarray,
    trial_counts: np.ndarray,
    groups: np.ndarray,
    folds: np.ndarray,
) -> dict[str, HeldOutHyperplanes]:
    """Return the held-out values of the models `OWN`, `GROUP` and `SHRUNK`.

    `features` is stimuli × components, in order of decreasing variance, and the counts are
    subjects × stimuli. `groups` and `folds` have each stimulus's identity and fold. Every training
    set needs trials of two identities. `GROUP` has the `errors` of `SHRUNK`, so that both select
    the same representation.
    """
    features = features[:, :MAX_RANK]
    means = (2 * positive_counts - trial_counts) / trial_counts.clip(1)
    has_trials = trial_counts.any(axis=0)
    fold_count = folds.max() + 1
    shape = trial_counts.shape
    hyperplanes = {
        model: HeldOutHyperplanes(np.empty(shape), np.empty(shape), np.empty(fold_count))
        for model in (OWN, GROUP, SHRUNK)
    }
    for fold in range(fold_count):
        is_test = folds == fold
        is_training = has_trials & ~is_test
        counts = trial_counts[:, is_training].T
        weights = counts.sum(axis=1)
        centered_features = features - np.average(features[is_training], axis=0, weights=weights)
        solver = _RidgeSolver.from_features(
            centered_features[is_training], weights, groups[is_training]
        )
        for model, fit in _fit_fold(solver, means[:, is_training].T, counts).items():
            hyperplanes[model].values[:, is_test] = (centered_features[is_test] @ fit.normals).T
            hyperplanes[model].criteria[:, is_test] = -fit.intercepts[:, None]
            hyperplanes[model].errors[fold] = fit.error
    return hyperplanes


def select_in_folds(
    candidates: Mapping[str, HeldOutHyperplanes], folds: np.ndarray
) -> tuple[HeldOutHyperplanes, list[str]]:
    """Return the values of the candidate with each fold's lowest inner error, and their names."""
    errors = np.array([candidate.errors for candidate in candidates.values()])
    names = [list(candidates)[index] for index in errors.argmin(axis=0)]
    values = np.empty_like(candidates[names[0]].values)
    criteria = np.empty_like(values)
    for fold, name in enumerate(names):
        is_test = folds == fold
        values[:, is_test] = candidates[name].values[:, is_test]
        criteria[:, is_test] = candidates[name].criteria[:, is_test]
    return HeldOutHyperplanes(values, criteria, errors.min(axis=0)), names
