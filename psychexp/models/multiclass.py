"""Held-out evidence for each of any number of classes.

`classes` has a class index from 0 for each stimulus, or NO_CLASS for one that is never trained on.
"""

import numpy as np

from psychexp.models.rule import Rule
from psychexp.models.space import StimulusSpace
from psychexp.models.validation import cross_fit, make_folds

NO_CLASS = -1


def convert_to_class_evidence(decision_values: np.ndarray) -> np.ndarray:
    """Return … × 2: evidence for two classes, whose difference is `decision_values`."""
    return np.stack([-decision_values, decision_values], axis=-1) / 2


def cross_fit_classes(
    rule: Rule,
    space: StimulusSpace,
    classes: np.ndarray,
    class_count: int,
    fold_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return stimuli × classes of evidence, each row from a model trained on other identities.

    A row is NaN if the training set of its fold lacks a class. With more than two classes, `rule`
    needs `compute_class_evidence`, and one hyperparameter is selected by the errors in all folds.
    The accuracy of the result is then slightly optimistic.
    """
    if class_count == 2:
        signs = np.where(classes == NO_CLASS, 0.0, 2.0 * classes - 1)
        return convert_to_class_evidence(cross_fit([rule], space, signs, fold_count, rng)[0])

    compute_class_evidence = rule.compute_class_evidence
    assert compute_class_evidence
    folds = make_folds(classes, space.groups, fold_count, rng)
    seed = int(rng.integers(2**32))

    def predict_folds(grid: tuple) -> np.ndarray:
        evidence = np.full((len(grid), len(classes), class_count), np.nan)
        for fold_indices, test_indices in folds:
            train_indices = fold_indices[classes[fold_indices] != NO_CLASS]
            train_classes = classes[train_indices]
            if len(np.unique(train_classes)) == class_count:
                evidence[:, test_indices] = compute_class_evidence(
                    space, train_indices, train_classes, class_count, test_indices, grid, seed
                )
        return evidence

    grid = rule.grid
    if len(grid) > 1:
        correct_counts = (predict_folds(grid).argmax(axis=2) == classes).sum(axis=1)
        grid = (grid[correct_counts.argmax()],)
    return predict_folds(grid)[0]
