"""The interface through which observers, the analysis and model recovery call a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from psychexp.errors import UserError
from psychexp.files.cache import Arrays, load_or_compute
from psychexp.files.text import check_name
from psychexp.models.space import StimulusSpace

DecisionFunction = Callable[
    [StimulusSpace, np.ndarray, np.ndarray, np.ndarray, Sequence, int], np.ndarray
]
ClassEvidenceFunction = Callable[
    [StimulusSpace, np.ndarray, np.ndarray, int, np.ndarray, Sequence, int], np.ndarray
]


@dataclass(frozen=True)
class Rule:
    """A decision rule for two categories, and possibly for more.

    `compute_decision_values(space, train_indices, y, test_indices, grid, seed)` trains the rule
    and returns signed decision values, hyperparameter values × test stimuli. The indices are rows
    of `space`, and `y` has the training labels as ±1.

    A call with several values in `grid` is a grid search, in which
    only the signs of the result are meaningful.

    A rule that is defined for any number of categories also has
    `compute_class_evidence(space, train_indices, classes, class_count, test_indices, grid, seed)`.
    `classes` has the training labels as indices from 0, and includes every class. The result is
    hyperparameter values × test stimuli × classes, and the rule chooses the class of the maximum.
    """

    name: str
    compute_decision_values: DecisionFunction
    # Hyperparameter values, simplest first: among equal error rates, tuning takes the lowest index.
    grid: tuple = (None,)
    is_linear: bool = False  # whether the decision boundary is one hyperplane
    family: str = field(kw_only=True)  # shared by the rules with the same principle
    is_custom: bool = field(default=False, kw_only=True)  # whether it wraps a user's estimator
    # Whether many training sets may share one tuning, which is otherwise most of the time.
    is_slow_to_tune: bool = field(default=False, kw_only=True)
    compute_class_evidence: ClassEvidenceFunction | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        """Return the text that identifies a built-in rule in cache keys."""
        return f"Rule({self.name!r}, grid={self.grid!r})"


def make_estimator_rule(name: str, estimator: Any) -> Rule:
    """Return a rule that wraps a scikit-learn classifier. To tune one, wrap it in GridSearchCV.

    Raises `UserError` if `estimator` is not an instance of a scikit-learn estimator.
    """
    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        raise UserError(
            f"{name} is not a scikit-learn classifier. Derive its class from "
            "sklearn.base.BaseEstimator, and pass an instance of it."
        )
    name = check_name(name, "The model name")
    return Rule(name, partial(_predict_with_estimator, estimator), family=name, is_custom=True)


def _predict_with_estimator(
    template: Any,
    space: StimulusSpace,
    train_indices: np.ndarray,
    y: np.ndarray,
    test_indices: np.ndarray,
    grid: Sequence,
    seed: int,
) -> np.ndarray:
    """Fit a clone of the estimator `template`, and return decision values, 1 × test stimuli."""
    from sklearn.base import clone

    estimator = clone(template)
    seed_parameters = {
        name: seed % 2**32
        for name, value in estimator.get_params().items()
        if name.endswith("random_state") and value is None
    }
    estimator.set_params(**seed_parameters)
    estimator.fit(space.codes[train_indices], y.astype(int))
    probes = space.codes[test_indices]
    if hasattr(estimator, "decision_function"):
        return estimator.decision_function(probes)[None]
    if hasattr(estimator, "predict_proba"):
        return 2 * estimator.predict_proba(probes)[None, :, 1] - 1
    return estimator.predict(probes)[None].astype(float)


def train_with_cache(
    kind: str, rules: Sequence[Rule], inputs: Sequence[object], train: Callable[[], Arrays]
) -> Arrays:
    """Return `train()`, cached in the section `kind` under a hash of `rules` and `inputs`.

    A custom rule bypasses the cache, because no key would detect a change in its code.
    """
    if any(rule.is_custom for rule in rules):
        return train()
    return load_or_compute(kind, [list(rules), *inputs], train)
