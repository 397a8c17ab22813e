"""Predict each stimulus's choices, or its mean rating, from those of other identities.

Kernel ridge regressions, two for each representation, are stacked with non-negative weights, and a
logistic regression calibrates the result. The penalties, weights and calibration are fitted to the
training stimuli alone, each predicted with its identity left out.

`positive_counts` (the choices of the second category), `trial_counts`, `labels` (±1, or 0 for
none) and `groups` (the identities) have an element for each stimulus.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import expit, logit

from psychexp.parallel import map_in_processes

FOLD_COUNT = 10
MAX_REPEATS = 3  # of the division into folds; fewer above 500 stimuli, where it matters less
MAX_LANDMARKS = 1000  # a larger set is represented by its similarity to this many (Nyström)
MAX_KERNEL_RANK = 500
PENALTIES = np.logspace(-2.5, 2, 10)  # for kernels with a unit diagonal
_INTRACLASS_CORRELATION = 0.1  # of the choices for one stimulus, which limits its weight
_L1_PENALTY_NATS = 1.0  # per unit of slope in the logistic regression
_LINK_QUANTILES = (0.25, 0.5, 0.75)  # of the predictions, where the rating link's sigmoids lie
_RANK_TOLERANCE = 1e-8  # relative to the largest eigenvalue


def _compute_effective_counts(counts: np.ndarray) -> np.ndarray:
    """Return how many independent responses each stimulus's correlated responses are worth."""
    return counts / (1 + _INTRACLASS_CORRELATION * (counts - 1))


def compute_kernel_features(gram: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Return stimuli × features for a linear and a Laplacian kernel. `gram` has cosines."""
    landmark_indices = np.sort(rng.permutation(len(gram))[:MAX_LANDMARKS])
    linear_kernel = gram[:, landmark_indices]
    distances = np.sqrt(np.maximum(2 - 2 * linear_kernel, 0))
    feature_sets = []
    for kernel in (linear_kernel, np.exp(-distances)):
        eigenvalues, eigenvectors = np.linalg.eigh(kernel[landmark_indices])
        components = np.flatnonzero(eigenvalues > _RANK_TOLERANCE * eigenvalues[-1])[
            -MAX_KERNEL_RANK:
        ]
        projection = eigenvectors[:, components] / np.sqrt(eigenvalues[components])
        feature_sets.append(kernel @ projection)
    return feature_sets


def predict_with_ridge(
    features: np.ndarray,
    train_indices: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
) -> np.ndarray:
    """Return stimuli × targets of weighted ridge predictions, relative to the targets' means.

    `targets`, `weights` and `groups` have a row for each of `train_indices`. A training stimulus
    is predicted with its group left out, and each target gets the penalty that minimises the
    squared error of those predictions.
    """
    sqrt_weights = np.sqrt(weights / weights.mean())[:, None]
    features = features - np.average(features[train_indices], axis=0, weights=weights)
    weighted_features = features[train_indices] * sqrt_weights
    weighted_targets = (targets - np.average(targets, axis=0, weights=weights)) * sqrt_weights
    eigenvalues, eigenvectors = np.linalg.eigh(weighted_features.T @ weighted_features)
    # The first column is an unpenalised intercept. The last, infinite penalty leaves only that.
    intercept = sqrt_weights / len(sqrt_weights) ** 0.5
    design = np.hstack([intercept, weighted_features @ eigenvectors])
    penalties = np.append(PENALTIES, np.inf)
    inverse_eigenvalues = np.insert(1 / (eigenvalues + penalties[:, None]), 0, 1, axis=1)
    coefficients = inverse_eigenvalues[:, :, None] * (design.T @ weighted_targets)
    residuals = weighted_targets - design @ coefficients
    convert_to_held_out_residuals(residuals, design, inverse_eigenvalues, groups)

    best_penalties = (residuals[:-1] ** 2).sum(axis=1).argmin(axis=0)
    target_indices = np.arange(targets.shape[1])
    predictions = features @ (eigenvectors @ coefficients[best_penalties, 1:, target_indices].T)
    best_residuals = residuals[best_penalties, :, target_indices].T
    predictions[train_indices] = (residuals[-1] - best_residuals) / sqrt_weights
    return predictions


def convert_to_held_out_residuals(
    residuals: np.ndarray, design: np.ndarray, inverse_eigenvalues: np.ndarray, groups: np.ndarray
) -> None:
    """Replace `residuals` (penalties × stimuli × targets) with leave-one-group-out residuals.

    For a group's block H of the hat matrix, those are (I − H)⁻¹ times its residuals. `design` has
    orthogonal columns, and `inverse_eigenvalues` is penalties × those columns.
    """
    order = np.argsort(groups, kind="stable")
    group_sizes = np.bincount(groups)[np.sort(groups)]
    for size in np.unique(group_sizes):
        # One row of stimulus indices for each group of this size
        members = order[group_sizes == size].reshape(-1, size)
        group_designs = design[members]
        if size == 1:
            leverages = inverse_eigenvalues @ group_designs[:, 0].T ** 2
            residuals[:, members[:, 0]] /= (1 - leverages)[..., None]
            continue
        for penalty_residuals, shrinkage in zip(residuals, inverse_eigenvalues, strict=True):
            hat_blocks = group_designs * shrinkage @ group_designs.swapaxes(1, 2)
            penalty_residuals[members] = np.linalg.solve(
                np.eye(size) - hat_blocks, penalty_residuals[members]
            )


def _fit_calibration(
    design: np.ndarray, proportions: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the coefficients of a weighted logistic regression of `proportions` on `design`.

    The first two columns are an intercept and the label. The others have non-negative slopes with
    an L1 penalty.
    """
    is_stacked = np.arange(design.shape[1]) >= 2

    def compute_loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the penalised cross-entropy at the coefficients `theta`, and its gradient."""
        logits = design @ theta
        cross_entropy = weights @ (np.logaddexp(0, logits) - proportions * logits)
        gradient = weights * (expit(logits) - proportions) @ design
        # A normal prior of variance 25 keeps the fit finite when all choices follow the label.
        return (
            cross_entropy + _L1_PENALTY_NATS * is_stacked @ theta + theta @ theta / 50,
            gradient + _L1_PENALTY_NATS * is_stacked + theta / 25,
        )

    bounds = [(0 if is_non_negative else None, None) for is_non_negative in is_stacked]
    initial_theta = np.zeros(len(is_stacked))
    return minimize(compute_loss, initial_theta, jac=True, method="L-BFGS-B", bounds=bounds).x


def _fit_and_predict(
    feature_sets: Sequence[np.ndarray],
    positive_counts: np.ndarray,
    trial_counts: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
) -> np.ndarray:
    """Train on the stimuli that have trials, and return every stimulus's logit."""
    train_indices = np.flatnonzero(trial_counts)
    positive_counts = positive_counts[train_indices]
    trial_counts = trial_counts[train_indices]
    train_labels = labels[train_indices]
    weights = _compute_effective_counts(trial_counts)
    sqrt_weights = np.sqrt(weights)
    observed_logits = logit((positive_counts + 0.5) / (trial_counts + 1))

    # A target's prediction times its multiplier is a term of the logit.
    ones = np.ones(len(labels))
    targets = [observed_logits]
    multipliers = [ones]
    if np.ptp(train_labels):
        # Beyond its label, a stimulus may be biased towards one category (the residual), or be an
        # easy or hard member of its category (the residual times the label).
        label_fit = np.polyfit(train_labels, observed_logits, 1, w=sqrt_weights)
        residuals = observed_logits - np.polyval(label_fit, train_labels)
        targets += [residuals, residuals * train_labels]
        multipliers += [ones, labels]
    target_matrix = np.column_stack(targets)
    kernel_predictions = [
        predict_with_ridge(features, train_indices, target_matrix, weights, groups[train_indices])
        for features in feature_sets
    ]
    predictions_by_target = np.array(kernel_predictions).T  # targets × stimuli × kernels

    # The kernels are stacked by least squares, since a few outliers would dominate a likelihood.
    columns = [ones, labels]
    for predictions, target, multiplier in zip(
        predictions_by_target, targets, multipliers, strict=True
    ):
        centred_target = target - np.average(target, weights=weights)
        kernel_weights, _ = nnls(
            predictions[train_indices] * sqrt_weights[:, None], centred_target * sqrt_weights
        )
        columns.append(multiplier * (predictions @ kernel_weights))
    design = np.column_stack(columns)
    return design @ _fit_calibration(design[train_indices], positive_counts / trial_counts, weights)


def _make_test_masks(
    trial_counts: np.ndarray, labels: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return folds × stimuli, the test sets of repeated cross-validation over `groups`.

    The folds are stratified by whether a group has trials, and by its mean label.
    """
    has_trials = np.bincount(groups, trial_counts) > 0
    mean_labels = np.bincount(groups, labels) / np.bincount(groups)
    repeat_count = np.clip(500 * MAX_REPEATS // len(groups), 1, MAX_REPEATS)
    test_masks = []
    for _ in range(repeat_count):
        group_order = np.lexsort([rng.random(len(has_trials)), mean_labels, ~has_trials])
        fold_of_stimulus = group_order.argsort()[groups] % FOLD_COUNT
        test_masks += [fold_of_stimulus == fold for fold in np.unique(fold_of_stimulus)]
    return np.array(test_masks)


def predict_choices(
    grams: Sequence[np.ndarray],
    positive_counts: np.ndarray,
    trial_counts: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    rng: np.random.Generator,
    jobs: int | None = None,
) -> np.ndarray:
    """Return each stimulus's held-out logit. `grams` has a Gram matrix for each representation.

    At least three groups must have trials.
    """

    def fit_fold(
        feature_sets: Sequence[np.ndarray], training_counts: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        return _fit_and_predict(feature_sets, positive_counts, training_counts, labels, groups)

    return _cross_validate(fit_fold, grams, trial_counts, labels, groups, rng, jobs)


def predict_ratings(
    grams: Sequence[np.ndarray],
    mean_ratings: np.ndarray,
    rating_counts: np.ndarray,
    groups: np.ndarray,
    rng: np.random.Generator,
    jobs: int | None = None,
) -> np.ndarray:
    """Return each stimulus's held-out mean rating, as `predict_choices` does for logits."""

    def fit_fold(
        feature_sets: Sequence[np.ndarray], training_counts: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        return _fit_and_predict_ratings(feature_sets, mean_ratings, training_counts, groups)

    no_labels = np.zeros(len(groups))
    return _cross_validate(fit_fold, grams, rating_counts, no_labels, groups, rng, jobs)


def _fit_and_predict_ratings(
    feature_sets: Sequence[np.ndarray],
    mean_ratings: np.ndarray,
    rating_counts: np.ndarray,
    groups: np.ndarray,
) -> np.ndarray:
    """Train on the stimuli that have ratings, and return every stimulus's predicted mean."""
    train_indices = np.flatnonzero(rating_counts)
    counts = rating_counts[train_indices]
    weights = _compute_effective_counts(counts)
    sqrt_weights = np.sqrt(weights)
    grand_mean = np.average(mean_ratings[train_indices], weights=weights)
    targets = mean_ratings[train_indices] - grand_mean

    def combine_columns(columns: np.ndarray) -> np.ndarray:
        """Return the sum of `columns` with the non-negative weights that best fit the targets."""
        column_weights, _ = nnls(
            columns[train_indices] * sqrt_weights[:, None], targets * sqrt_weights
        )
        return columns @ column_weights

    kernel_predictions = [
        predict_with_ridge(
            features, train_indices, targets[:, None], weights, groups[train_indices]
        )
        for features in feature_sets
    ]
    predictions = combine_columns(np.hstack(kernel_predictions))
    sd = predictions[train_indices].std()
    if not sd:
        return grand_mean + predictions
    # A bounded scale compresses extreme values, so the link is a line plus rising sigmoids.
    centers = np.quantile(predictions[train_indices], _LINK_QUANTILES)
    link_basis = np.column_stack([predictions, np.tanh((predictions[:, None] - centers) / sd)])
    link_basis -= np.average(link_basis[train_indices], axis=0, weights=weights)
    return grand_mean + combine_columns(link_basis)


def _cross_validate(
    fit_fold: Callable[[Sequence[np.ndarray], np.ndarray, np.ndarray], np.ndarray],
    grams: Sequence[np.ndarray],
    trial_counts: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    rng: np.random.Generator,
    jobs: int | None,
) -> np.ndarray:
    """Return each stimulus's mean prediction over the folds that hold out its group.

    `fit_fold` takes the kernels' features, the trial counts with 0 for the test stimuli, and the
    groups as indices from 0. It returns a prediction for every stimulus.
    """
    feature_sets = [features for gram in grams for features in compute_kernel_features(gram, rng)]
    groups = np.unique(groups, return_inverse=True)[1]
    test_masks = _make_test_masks(trial_counts, labels, groups, rng)

    def predict_fold(is_test: np.ndarray) -> np.ndarray:
        return fit_fold(feature_sets, trial_counts * ~is_test, groups)

    fold_predictions = np.array(
        map_in_processes(predict_fold, list(test_masks), "Fitting the predictor", jobs)
    )
    # The means of a test set and of its training set correlate negatively, which would mask a weak
    # effect. So all folds are shifted to a common mean for each label.
    for label in np.unique(labels):
        has_label = labels == label
        fold_means = fold_predictions[:, has_label].mean(axis=1, keepdims=True)
        fold_predictions[:, has_label] += fold_means.mean() - fold_means
    # Round, so that predictions that differ only by floating-point error are equal.
    return np.average(fold_predictions, axis=0, weights=test_masks).round(10)
