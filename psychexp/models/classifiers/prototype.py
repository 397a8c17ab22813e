"""The mean-of-class prototype classifier (Reed, 1972), as in Graf et al. (2006, §3)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from psychexp.models.classifiers.hyperplane import make_hyperplane_rule
from psychexp.models.space import StimulusSpace


def fit_hyperplane(
    gram: np.ndarray, y: np.ndarray, grid: Sequence[None]
) -> tuple[np.ndarray, np.ndarray]:
    """Return w = p₊ − p₋ as dual weights (1 × patterns), and b = (‖p₋‖² − ‖p₊‖²) / 2.

    The prototypes p₊ and p₋ are the means of the patterns with `y` = +1 and −1.
    """
    positive_weights = (y + 1) / (y + 1).sum()
    negative_weights = (y - 1) / (y - 1).sum()
    positive_squared_norm = positive_weights @ gram @ positive_weights
    negative_squared_norm = negative_weights @ gram @ negative_weights
    offset = (negative_squared_norm - positive_squared_norm) / 2
    return (positive_weights - negative_weights)[None], np.array([offset])


def _compute_class_evidence(
    space: StimulusSpace,
    train_indices: np.ndarray,
    classes: np.ndarray,
    class_count: int,
    test_indices: np.ndarray,
    grid: Sequence,
    seed: int,
) -> np.ndarray:
    """Return ⟨pₖ|x⟩ − ‖pₖ‖² / 2 for each class k, which is highest for the nearest prototype pₖ."""
    memberships = np.eye(class_count)[classes]
    prototypes = (memberships / memberships.sum(axis=0)).T @ space.codes[train_indices]
    projections = space.codes[test_indices] @ prototypes.T
    return (projections - (prototypes**2).sum(axis=1) / 2)[None]


RULE = replace(
    make_hyperplane_rule("prototype", fit_hyperplane, family="similarity"),
    compute_class_evidence=_compute_class_evidence,
)
