"""Train and test SUSTAIN or a one-versus-rest SVM on one fold.

`X` is images × visual words, and `y` has each image's category as an index from 0. Each function
returns the predicted category of each test image, and the fold's statistics by column name.
"""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from psychexp.models.classifiers import svm
from psychexp.models.sustain import equations
from psychexp.models.sustain.equations import SustainParameters
from psychexp.models.validation import make_splits

C_GRID = (1.0, 10.0, 100.0, 1000.0)
TUNING_FOLD_COUNT = 3


def evaluate_sustain(
    X: np.ndarray,
    y: np.ndarray,
    train_indices: np.ndarray,
    test_indices: np.ndarray,
    parameters: SustainParameters,
) -> tuple[np.ndarray, dict[str, Any]]:
    """Train SUSTAIN in the order of `train_indices`, and predict the winning cluster's category.

    The statistic `recruits` counts the training images, as categories ×
    `equations.RECRUITMENT_CAUSES`.
    """
    word_count = X.shape[1]
    category_count = y.max() + 1
    level_counts = np.append(np.zeros(word_count, np.int64), category_count)  # 0 is continuous
    stimuli = np.column_stack([X, y])

    start_s = time.thread_time()
    network = equations.create_network(level_counts, len(train_indices))
    causes = equations.run_trials(
        network, stimuli, train_indices, len(train_indices), parameters
    ).cause
    trained_s = time.thread_time()
    winners = equations.run_trials(network, stimuli, test_indices, 0, parameters).winner
    predicted_indices = network.positions[word_count:, winners].argmax(axis=0)
    end_s = time.thread_time()

    recruitment_counts = np.zeros((category_count, len(equations.RECRUITMENT_CAUSES)))
    np.add.at(recruitment_counts, (y[train_indices], causes), 1)
    return predicted_indices, {
        "train_s": trained_s - start_s,
        "test_s": end_s - trained_s,
        "cluster_share": (causes > 0).mean(),
        "recruits": recruitment_counts,
    }


def evaluate_svm(
    X: np.ndarray,
    y: np.ndarray,
    object_indices: np.ndarray,
    train_indices: np.ndarray,
    test_indices: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, dict[str, Any]]:
    """Train a linear SVM, with C chosen by cross-validation over the training objects."""
    category_count = y.max() + 1
    X_train = X[train_indices]
    y_train = y[train_indices]
    c = _tune_c(X_train, y_train, object_indices[train_indices], category_count, rng)

    start_s = time.thread_time()
    planes = _fit_one_versus_rest(X_train, y_train, [c], category_count)
    trained_s = time.thread_time()
    predicted_indices = _predict_categories(planes, X[test_indices])[0]
    end_s = time.thread_time()
    return predicted_indices, {"train_s": trained_s - start_s, "test_s": end_s - trained_s, "c": c}


def _tune_c(
    X: np.ndarray,
    y: np.ndarray,
    object_indices: np.ndarray,
    category_count: int,
    rng: np.random.Generator,
) -> float:
    """Return the value of `C_GRID` with the highest accuracy on held-out objects."""
    correct_counts = np.zeros(len(C_GRID))
    # Scaled to below 1, the categories stratify the folds, and no fold is taken for a single class.
    strata = y / category_count
    for train_indices, test_indices in make_splits(strata, object_indices, TUNING_FOLD_COUNT, rng):
        planes = _fit_one_versus_rest(X[train_indices], y[train_indices], C_GRID, category_count)
        is_correct = _predict_categories(planes, X[test_indices]) == y[test_indices]
        correct_counts += is_correct.sum(axis=1)
    return C_GRID[correct_counts.argmax()]


def _fit_one_versus_rest(
    X: np.ndarray, y: np.ndarray, c_values: Sequence[float], category_count: int
) -> np.ndarray:
    """Return `c_values` × categories × (weights, offset). An absent category is never predicted."""
    gram = X @ X.T
    planes = np.zeros((len(c_values), category_count, X.shape[1] + 1))
    planes[..., -1] = -1e9  # the offset of an absent category, below every fitted decision value
    for category_index in np.unique(y):
        coefficients, offsets = svm.fit_hyperplane(
            gram, np.where(y == category_index, 1.0, -1.0), c_values
        )
        planes[:, category_index] = np.column_stack([coefficients @ X, offsets])
    return planes


def _predict_categories(planes: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Return values of C × images: the category with the highest decision value."""
    return (planes[..., :-1] @ X.T + planes[..., -1:]).argmax(axis=1)
