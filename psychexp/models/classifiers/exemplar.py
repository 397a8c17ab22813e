"""The generalised context model (Nosofsky, 1986), with equal attention to all dimensions."""

from collections.abc import Sequence

import numpy as np

from psychexp.compiled import take_submatrix
from psychexp.models.rule import Rule
from psychexp.models.space import StimulusSpace

SENSITIVITY_GRID = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)


def _compute_log_similarity(distances: np.ndarray, sensitivities: Sequence[float]) -> np.ndarray:
    """Return log(Σ exp(−c d)) / c, as sensitivities × probes. `distances` is exemplars × probes.

    Dividing by the sensitivity c gives a result in units of distance for every c.
    """
    c = np.asarray(sensitivities, dtype=float)[:, None]
    # Subtracting the minimum d prevents underflow.
    min_distances = distances.min(axis=0)
    similarities = np.exp(-c[..., None] * (distances - min_distances))
    return np.log(similarities.sum(axis=1)) / c - min_distances


def compute_evidence(
    distances: np.ndarray, y: np.ndarray, sensitivities: Sequence[float]
) -> np.ndarray:
    """Return log(Σ₊ exp(−c d) / Σ₋ exp(−c d)) / c, as sensitivities × probes.

    `distances` is d, exemplars × probes. Σ₊ and Σ₋ are over the exemplars with `y` = +1 and −1.
    """
    positive_similarity = _compute_log_similarity(distances[y > 0], sensitivities)
    negative_similarity = _compute_log_similarity(distances[y < 0], sensitivities)
    return positive_similarity - negative_similarity


def _compute_distances(
    space: StimulusSpace, train_indices: np.ndarray, test_indices: np.ndarray
) -> np.ndarray:
    """Return the Euclidean distances, training × test stimuli, from the Gram matrix."""
    squared_norms = space.gram.diagonal()
    cross_gram = take_submatrix(space.gram, train_indices, test_indices)
    squared_distances = (
        squared_norms[train_indices, None] + squared_norms[test_indices] - 2 * cross_gram
    )
    return np.sqrt(np.maximum(squared_distances, 0))


def _compute_decision_values(
    space: StimulusSpace,
    train_indices: np.ndarray,
    y: np.ndarray,
    test_indices: np.ndarray,
    grid: Sequence,
    seed: int,
) -> np.ndarray:
    """Implement `Rule.compute_decision_values`."""
    return compute_evidence(_compute_distances(space, train_indices, test_indices), y, grid)


def _compute_class_evidence(
    space: StimulusSpace,
    train_indices: np.ndarray,
    classes: np.ndarray,
    class_count: int,
    test_indices: np.ndarray,
    grid: Sequence,
    seed: int,
) -> np.ndarray:
    """Return log(Σ exp(−c d)) / c for each class, with the sum over the exemplars of that class."""
    distances = _compute_distances(space, train_indices, test_indices)
    log_similarities = [
        _compute_log_similarity(distances[classes == index], grid) for index in range(class_count)
    ]
    return np.stack(log_similarities, axis=-1)


RULE = Rule(
    "exemplar",
    _compute_decision_values,
    SENSITIVITY_GRID,
    family="similarity",
    compute_class_evidence=_compute_class_evidence,
)
