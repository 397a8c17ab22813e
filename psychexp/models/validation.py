"""Cross-validation: folds that keep identities together, tuning, and held-out decision values.

`stimulus_indices` are the rows of the space that form a data set, and `y` has their labels as ±1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from psychexp.models.rule import Rule
from psychexp.models.space import StimulusSpace

INNER_FOLD_COUNT = 5

# Indices into a data set: those of the training set, and those of the test set.
Split = tuple[np.ndarray, np.ndarray]


def has_both_classes(y: np.ndarray) -> bool:
    """Return whether the labels `y`, which are ±1, include both values."""
    return abs(y.sum()) < len(y)


def make_folds(
    y: np.ndarray, groups: np.ndarray, fold_count: int, rng: np.random.Generator
) -> list[Split]:
    """Return up to `fold_count` folds, stratified by `y`.

    `groups` has the identity index of each stimulus. Stimuli of one identity share a test set.
    `y` may also have class indices. A fold is omitted if its test set is empty.
    """
    group_indices = np.unique(groups, return_inverse=True)[1]
    mean_labels = np.bincount(group_indices, y) / np.bincount(group_indices)
    group_count = len(mean_labels)
    # Sort the groups by mean label, with random ties, and assign them to the folds in rotation.
    group_order = np.lexsort([rng.random(group_count), mean_labels])
    fold_of_group = np.empty(group_count, np.int64)
    fold_of_group[group_order] = np.arange(group_count) % fold_count
    fold_of_stimulus = fold_of_group[group_indices]
    folds = []
    for fold_index in range(fold_count):
        fold_train_indices = (fold_of_stimulus != fold_index).nonzero()[0]
        fold_test_indices = (fold_of_stimulus == fold_index).nonzero()[0]
        if len(fold_test_indices):
            folds.append((fold_train_indices, fold_test_indices))
    return folds


def make_splits(
    y: np.ndarray, groups: np.ndarray, fold_count: int, rng: np.random.Generator
) -> list[Split]:
    """Return the folds of `make_folds` whose training set has both classes."""
    folds = make_folds(y, groups, fold_count, rng)
    return [fold for fold in folds if has_both_classes(y[fold[0]])]


def compute_grid_errors(
    rule: Rule,
    space: StimulusSpace,
    stimulus_indices: np.ndarray,
    y: np.ndarray,
    folds: list[Split],
    seed: int,
) -> np.ndarray:
    """Return the error rate of each value in `rule.grid`, averaged over the `folds`."""
    error_rates = np.zeros(len(rule.grid))
    for fold_train_indices, fold_test_indices in folds:
        decision_values = rule.compute_decision_values(
            space,
            stimulus_indices[fold_train_indices],
            y[fold_train_indices],
            stimulus_indices[fold_test_indices],
            rule.grid,
            seed,
        )
        is_error = (decision_values > 0) != (y[fold_test_indices] > 0)
        error_rates += is_error.sum(axis=1) / (len(fold_test_indices) * len(folds))
    return error_rates


def tune_hyperparameter(
    rule: Rule,
    space: StimulusSpace,
    stimulus_indices: np.ndarray,
    y: np.ndarray,
    folds: list[Split],
    seed: int,
) -> Any:
    """Return the value in `rule.grid` with the lowest error rate over the `folds`.

    Among values with equal error rates, the one with the lowest index in `rule.grid` is returned.
    """
    if len(rule.grid) == 1:
        return rule.grid[0]
    error_rates = compute_grid_errors(rule, space, stimulus_indices, y, folds, seed)
    # Round, so that floating-point error in the sums does not break ties.
    return rule.grid[error_rates.round(12).argmin()]


def tune_and_predict(
    rules: Sequence[Rule],
    space: StimulusSpace,
    train_indices: np.ndarray,
    y: np.ndarray,
    test_indices: np.ndarray,
    rng: np.random.Generator,
    inner_fold_count: int = INNER_FOLD_COUNT,
) -> tuple[np.ndarray, list[Any]]:
    """Tune the `rules` on shared inner folds, train them on all `train_indices`, and test them.

    `inner_fold_count` is the number of folds for tuning.

    Returns the decision values (rules × test stimuli) and each rule's selected hyperparameter.
    """
    inner_folds = make_splits(y, space.groups[train_indices], inner_fold_count, rng)
    seed = int(rng.integers(2**32))
    hyperparameters = [
        tune_hyperparameter(rule, space, train_indices, y, inner_folds, seed) for rule in rules
    ]
    decision_values = [
        rule.compute_decision_values(space, train_indices, y, test_indices, [value], seed)[0]
        for rule, value in zip(rules, hyperparameters, strict=True)
    ]
    return np.array(decision_values), hyperparameters


def tune_slow_rules(
    rules: Sequence[Rule],
    space: StimulusSpace,
    labels: np.ndarray,
    train_indices: np.ndarray,
    rng: np.random.Generator,
) -> list[Rule]:
    """Return `rules`, with only the best value for `train_indices` in each slow rule's grid."""
    train_indices = train_indices[labels[train_indices] != 0]
    y = labels[train_indices]
    if not has_both_classes(y):
        return list(rules)
    folds = make_splits(y, space.groups[train_indices], INNER_FOLD_COUNT, rng)
    seed = int(rng.integers(2**32))
    return [
        replace(rule, grid=(tune_hyperparameter(rule, space, train_indices, y, folds, seed),))
        if rule.is_slow_to_tune
        else rule
        for rule in rules
    ]


def predict_held_out(
    rules: Sequence[Rule],
    space: StimulusSpace,
    stimulus_indices: np.ndarray,
    y: np.ndarray,
    folds: list[Split],
    rng: np.random.Generator,
    inner_fold_count: int = INNER_FOLD_COUNT,
) -> np.ndarray:
    """Return rules × stimuli of decision values, by nested cross-validation over the `folds`.

    Each training set is split into `inner_fold_count` folds for tuning. A stimulus that is in no
    test set has NaN.
    """
    decision_values = np.full((len(rules), len(stimulus_indices)), np.nan)
    for fold_train_indices, fold_test_indices in folds:
        train_indices = stimulus_indices[fold_train_indices]
        test_indices = stimulus_indices[fold_test_indices]
        decision_values[:, fold_test_indices], _ = tune_and_predict(
            rules, space, train_indices, y[fold_train_indices], test_indices, rng, inner_fold_count
        )
    return decision_values


def cross_fit(
    rules: Sequence[Rule],
    space: StimulusSpace,
    labels: np.ndarray,
    fold_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return rules × stimuli of decision values, each from a model trained on other identities.

    `labels` has ±1 for each stimulus of `space`, or 0 for one that is tested but never trained on.
    """
    folds = make_splits(labels, space.groups, fold_count, rng)
    return predict_test_folds(rules, space, labels, folds, rng)


def predict_test_folds(
    rules: Sequence[Rule],
    space: StimulusSpace,
    labels: np.ndarray,
    folds: list[Split],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return rules × stimuli of decision values for the test sets of `folds`, and NaN elsewhere.

    Stimuli with a label of 0 are not trained on. A fold that then has one class is skipped.
    """
    decision_values = np.full((len(rules), len(labels)), np.nan)
    for fold_train_indices, fold_test_indices in folds:
        labelled_train_indices = fold_train_indices[labels[fold_train_indices] != 0]
        y = labels[labelled_train_indices]
        if has_both_classes(y):
            decision_values[:, fold_test_indices], _ = tune_and_predict(
                rules, space, labelled_train_indices, y, fold_test_indices, rng
            )
    return decision_values


def predict_with_tuned_rules(
    tuned_rules: Iterator[Sequence[Rule]],
    space: StimulusSpace,
    labels: np.ndarray,
    folds: list[Split],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return `predict_test_folds`, with the next item of `tuned_rules` for each of the `folds`."""
    fold_values = [
        predict_test_folds(next(tuned_rules), space, labels, [fold], rng) for fold in folds
    ]
    return np.fmax.reduce(fold_values)  # each stimulus is NaN in all folds but its own
