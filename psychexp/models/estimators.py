"""The two-class decision rules as scikit-learn estimators. `classes_[1]` is the positive class."""

from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from psychexp.models.classifiers import exemplar, kmeans, logistic, prototype, rvm, svm
from psychexp.models.classifiers.hyperplane import signed_distance

MAX_SAMPLES = 20_000  # the Gram matrix is 3.2 GB at this size
_SUPPORT_THRESHOLD = 1e-10  # relative to the largest coefficient


def _check_positive(value: float, name: str) -> None:
    """Raise ValueError unless `value`, of the parameter `name`, is greater than 0."""
    if not value > 0:
        raise ValueError(f"{name} must be greater than 0; got {value}.")


class _BinaryClassifier(ClassifierMixin, BaseEstimator):
    """Input validation and label encoding. A subclass implements the rule for labels of ±1."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the model to `X` (samples × features) and `y`, which has two classes.

        Raises `ValueError` if `y` does not have exactly two classes, or `X` has more than
        `MAX_SAMPLES` rows.
        """
        X, y = validate_data(self, X, y, dtype=np.float64, order="C")
        check_classification_targets(y)
        # scikit-learn's estimator checks match the wording of the next two messages.
        target_type = type_of_target(y)
        if target_type != "binary":
            raise ValueError(f"Only binary classification is supported. y is {target_type}.")
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y must have two classes; got only one class, {self.classes_[0]}.")
        if len(X) > MAX_SAMPLES:
            raise ValueError(f"X must have at most {MAX_SAMPLES} samples; got {len(X)}.")
        self._fit_rule(X, 2.0 * class_indices - 1)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return a decision value for each row of `X`, which is positive for `classes_[1]`."""
        return self._compute_decision_values(self._validate_probes(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted class of each row of `X`."""
        is_positive = self.decision_function(X) > 0
        return self.classes_[is_positive.astype(int)]

    def _validate_probes(self, X: Any) -> np.ndarray:
        """Return `X` as a float array, after checking it against the training data."""
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=np.float64)

    def _fit_rule(self, X: np.ndarray, y: np.ndarray) -> None:
        """Set the fitted attributes from the validated `X` and its labels `y` of ±1."""
        raise NotImplementedError

    def _compute_decision_values(self, X: np.ndarray) -> np.ndarray:
        """Return a decision value for each row of the validated `X`."""
        raise NotImplementedError


class _HyperplaneClassifier(_BinaryClassifier):
    """A classifier with one separating hyperplane, ⟨w|x⟩ + b = 0."""

    def _store_solution(self, X: np.ndarray, dual_weights: np.ndarray, offsets: np.ndarray) -> None:
        """Set the fitted attributes from `dual_weights` (1 × samples) and `offsets` (1)."""
        magnitudes = np.abs(dual_weights[0])
        self.support_ = np.flatnonzero(magnitudes > _SUPPORT_THRESHOLD * magnitudes.max())
        self.dual_coef_ = dual_weights[:, self.support_]
        self.coef_ = dual_weights @ X
        self.intercept_ = offsets

    def _compute_decision_values(self, X: np.ndarray) -> np.ndarray:
        return X @ self.coef_[0] + self.intercept_[0]

    def distance(self, X: Any) -> np.ndarray:
        """Return the signed distance δ = (⟨w|x⟩ + b) / ‖w‖ of each row of `X`."""
        projections = self._validate_probes(X) @ self.coef_[0]
        return signed_distance(projections, self.intercept_[0], float(np.linalg.norm(self.coef_)))


class SVMClassifier(_HyperplaneClassifier):
    """The linear soft-margin support vector machine (Vapnik, 2000).

    >>> SVMClassifier(C=10).fit([[0.0], [2.0]], ["f", "m"]).distance([[3.0]]).tolist()
    [2.0]
    """

    def __init__(self, C: float = 1.0) -> None:
        self.C = C

    def _fit_rule(self, X: np.ndarray, y: np.ndarray) -> None:
        _check_positive(self.C, "C")
        self._store_solution(X, *svm.fit_hyperplane(X @ X.T, y, [self.C]))


class RVMClassifier(_HyperplaneClassifier):
    """The linear relevance vector machine (Tipping, 2001). `support_` is its relevance vectors."""

    def _fit_rule(self, X: np.ndarray, y: np.ndarray) -> None:
        self._store_solution(X, *rvm.fit_hyperplane(X @ X.T, y, [None]))


class PrototypeClassifier(_HyperplaneClassifier):
    """The nearest class mean (Reed, 1972)."""

    def _fit_rule(self, X: np.ndarray, y: np.ndarray) -> None:
        self._store_solution(X, *prototype.fit_hyperplane(X @ X.T, y, [None]))


class LogisticClassifier(_HyperplaneClassifier):
    """Logistic regression with an L2 penalty of 1 / C."""

    def __init__(self, C: float = 1.0) -> None:
        self.C = C

    def _fit_rule(self, X: np.ndarray, y: np.ndarray) -> None:
        _check_positive(self.C, "C")
        self._store_solution(X, *logistic.fit_hyperplane(X @ X.T, y, [self.C]))


class KMeansClassifier(_BinaryClassifier):
    """`k` means for each class (Graf et al., 2006). The decision value is the distance δ."""

    def __init__(self, k: int = 2, random_state: Any = 0) -> None:
        self.k = k
        self.random_state = random_state

    def _fit_rule(self, X: np.ndarray, y: np.ndarray) -> None:
        _check_positive(self.k, "k")
        k_grid = np.array([self.k], np.int64)
        uniform_draws = check_random_state(self.random_state).random_sample((2, self.k))
        assignments = kmeans.cluster_classes(X @ X.T, y, k_grid, uniform_draws)[0]
        # Empty clusters have no mean, so these indices may have gaps.
        self._cluster_indices = np.unique(assignments)
        self.means_ = np.array(
            [X[assignments == index].mean(axis=0) for index in self._cluster_indices]
        )
        self.mean_classes_ = self.classes_[self._cluster_indices // self.k]

    def _compute_decision_values(self, X: np.ndarray) -> np.ndarray:
        # Each mean is passed as a cluster with one pattern.
        gram = self.means_ @ self.means_.T
        cross_gram = self.means_ @ X.T
        assignments = self._cluster_indices[None].copy()
        return kmeans.compute_distances(gram, cross_gram, assignments, np.array([self.k]))[0]

    def distance(self, X: Any) -> np.ndarray:
        """Return the signed distance to the hyperplane between the nearest mean of each class."""
        return self.decision_function(X)


class ExemplarClassifier(_BinaryClassifier):
    """The generalised context model (Nosofsky, 1986), with similarity exp(−c · distance)."""

    def __init__(self, c: float = 4.0) -> None:
        self.c = c

    def _fit_rule(self, X: np.ndarray, y: np.ndarray) -> None:
        self.exemplars_ = X.copy()
        self._exemplar_labels = y

    def _compute_decision_values(self, X: np.ndarray) -> np.ndarray:
        _check_positive(self.c, "c")
        distances = cdist(self.exemplars_, X)
        return exemplar.compute_evidence(distances, self._exemplar_labels, [self.c])[0]
