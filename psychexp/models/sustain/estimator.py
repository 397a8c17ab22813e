"""SUSTAIN as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from psychexp.models.sustain import equations
from psychexp.models.sustain.equations import Network, SustainParameters, Trace

_DEFAULTS = SustainParameters()


class Sustain(ClassifierMixin, BaseEstimator):
    """SUSTAIN (Love, Medin & Gureckis, 2004). Rows are trials, learned in the order given.

    `levels` gives the number of values of each nominal column and 0 for a continuous one; one
    number stands for all columns. Nominal values are codes from 0, continuous ones belong in
    [0, 1], and NaN is missing. Without `y`, learning is unsupervised: set `tau` above 0.

    >>> model = Sustain(levels=2).fit([[0, 0], [1, 0], [0, 1], [1, 1]], ["a", "b", "a", "b"])
    >>> model.predict([[1, 0]]).tolist(), model.n_clusters_
    (['b'], 2)
    """

    def __init__(
        self,
        r: float = _DEFAULTS.r,
        beta: float = _DEFAULTS.beta,
        d: float = _DEFAULTS.d,
        eta: float = _DEFAULTS.eta,
        tau: float = _DEFAULTS.tau,
        levels: int | Sequence[int] = 0,
        attention: bool = True,
        movement: bool = True,
        inhibition: bool = True,
        error_recruitment: bool = True,
        weight_learning: bool = True,
    ) -> None:
        self.r = r
        self.beta = beta
        self.d = d
        self.eta = eta
        self.tau = tau
        self.levels = levels
        self.attention = attention
        self.movement = movement
        self.inhibition = inhibition
        self.error_recruitment = error_recruitment
        self.weight_learning = weight_learning

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = False
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Discard any previous learning, and learn the rows of `X` in order."""
        self.__dict__.pop("network_", None)
        return self.partial_fit(X, y)

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, query: int = -1) -> Self:
        """Continue learning. `query` is the nominal column to infer; by default, the label.

        `classes` lists all labels, and defaults to those in `y`. Only the first call reads it.
        """
        is_first_call = not hasattr(self, "network_")
        if y is None:
            X = validate_data(self, X, reset=is_first_call, ensure_all_finite="allow-nan")
        else:
            X, y = validate_data(self, X, y, reset=is_first_call, ensure_all_finite="allow-nan")
            check_classification_targets(y)
        if is_first_call:
            self._initialize_network(X.shape[1], y if classes is None else classes)
        stimuli = self._build_stimuli(X, self._encode_labels(y))
        self._reserve_clusters(len(X))
        self._traces.append(self._run_trials(self.network_, stimuli, len(X), query))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the label stored in each row's winning cluster, with learning frozen."""
        class_indices = self.infer(X, -1)
        return self.classes_[class_indices]

    def predict_proba(self, X: Any, query: int = -1) -> np.ndarray:
        """Return rows × values of choice probabilities, for the label or a nominal column.

        `query` is the index of the nominal column, or −1 for the label.
        """
        return self._run_test_trials(X, query).probabilities

    def infer(self, X: Any, column: int) -> np.ndarray:
        """Hide `column`, nominal or continuous, and return each winning cluster's value on it."""
        winners = self._run_test_trials(X, -1, hidden_column=column).winner
        positions = self.network_.positions[self._get_units(column), winners]
        is_nominal = self.network_.levels[column] > 0
        return positions.argmax(axis=0) if is_nominal else positions[0]

    def ambiguity(self, X: Any) -> np.ndarray:
        """Return the fraction of each winner's activation that lateral inhibition removes."""
        trace = self._run_test_trials(X, -1)
        return 1 - trace.output / trace.activation

    @property
    def n_clusters_(self) -> int:
        """The number of recruited clusters."""
        return int(self.network_.cluster_count[0])

    @property
    def clusters_(self) -> np.ndarray:
        """Positions, clusters × input units."""
        return self.network_.positions[: self._get_units(-1).start, : self.n_clusters_].T

    @property
    def cluster_labels_(self) -> np.ndarray:
        """The label stored in each cluster."""
        label_positions = self.network_.positions[self._get_units(-1), : self.n_clusters_]
        return self.classes_[label_positions.argmax(axis=0)]

    @property
    def weights_(self) -> np.ndarray:
        """Weights to the label's output units, clusters × classes."""
        return self.network_.weights[self._get_units(-1), : self.n_clusters_].T

    @property
    def tunings_(self) -> np.ndarray:
        """The tuning λ of each column."""
        return self.network_.tunings[:-1]

    @property
    def trace_(self) -> pd.DataFrame:
        """A row for each training trial. `p_0`, `p_1`, … are the choice probabilities."""
        tables = [
            pd.DataFrame(trace.probabilities)
            .add_prefix("p_")
            .assign(
                winner=trace.winner,
                activation=trace.activation,
                output=trace.output,
                recruited=trace.cause > 0,
                cause=np.array(equations.RECRUITMENT_CAUSES)[trace.cause],
                updated=trace.updated_cluster,
            )
            for trace in self._traces
        ]
        return pd.concat(tables, ignore_index=True)

    def _initialize_network(self, column_count: int, labels: Any) -> None:
        """Create an empty network. Without `labels` (unsupervised), there is one class, 0."""
        self.classes_ = np.unique(0 if labels is None else labels)
        levels = np.append(np.broadcast_to(self.levels, column_count), len(self.classes_))
        self.network_: Network = equations.create_network(levels.astype(np.int64), 0)
        self._traces: list[Trace] = []

    def _encode_labels(self, y: np.ndarray | None) -> np.ndarray | float:
        """Return the indices of `y` in `classes_`. Without `y`, return the only class, or NaN."""
        if y is None:
            return 0 if len(self.classes_) == 1 else np.nan
        is_valid = np.isin(y, self.classes_)
        if not is_valid.all():
            raise ValueError(
                f"y must contain only the classes {self.classes_.tolist()}; got the new class "
                f"{y[~is_valid][0]}. Pass `classes` to the first partial_fit."
            )
        return np.searchsorted(self.classes_, y)

    def _reserve_clusters(self, trial_count: int) -> None:
        """Enlarge the network so that each of `trial_count` trials can recruit a cluster."""
        extra_capacity = self.n_clusters_ + trial_count - self.network_.positions.shape[1]
        padding = ((0, 0), (0, max(extra_capacity, 0)))
        self.network_ = self.network_._replace(
            positions=np.pad(self.network_.positions, padding),
            weights=np.pad(self.network_.weights, padding),
        )

    def _get_units(self, column: int) -> slice:
        """Return the units of `column`, where −1 is the label."""
        column %= len(self.network_.levels)
        return slice(*self.network_.unit_offsets[column : column + 2])

    def _build_stimuli(self, X: np.ndarray, label_codes: Any) -> np.ndarray:
        """Return `X` with `label_codes` as a last column, after checking its nominal codes."""
        levels = self.network_.levels[:-1]
        is_nominal = levels > 0
        codes = np.nan_to_num(X[:, is_nominal])
        is_invalid = (codes < 0) | (codes >= levels[is_nominal]) | (codes % 1 != 0)
        if is_invalid.any():
            raise ValueError(
                "A nominal column of X must contain integer codes from 0 to levels − 1; "
                f"got {codes[is_invalid][0]}."
            )
        return np.column_stack([X, np.broadcast_to(label_codes, len(X))]).astype(float)

    def _run_test_trials(self, X: Any, query: int, hidden_column: int = -1) -> Trace:
        """Present `X` with learning frozen, and with the label and `hidden_column` missing."""
        check_is_fitted(self, "network_")
        X = validate_data(self, X, reset=False, ensure_all_finite="allow-nan")
        stimuli = self._build_stimuli(X, np.nan)
        stimuli[:, hidden_column] = np.nan
        # A model loaded from a memory map is read-only, and the kernel requires writable arrays.
        network = Network(*(np.require(array, requirements=["C", "W"]) for array in self.network_))
        return self._run_trials(network, stimuli, 0, query)

    def _run_trials(
        self, network: Network, stimuli: np.ndarray, training_count: int, query: int
    ) -> Trace:
        """Check the parameters, present `stimuli`, and learn from the first `training_count`."""
        if not network.levels[query]:
            raise ValueError(
                f"query must be a nominal column; got the continuous column {query}. "
                "Use infer() for it."
            )
        if min(self.r, self.beta, self.d, self.eta) < 0 or self.eta > 1:
            raise ValueError(
                "r, beta and d must be at least 0, and eta between 0 and 1; "
                f"got r={self.r}, beta={self.beta}, d={self.d}, eta={self.eta}."
            )
        parameters = SustainParameters(*(getattr(self, name) for name in _DEFAULTS._fields))
        order = np.arange(len(stimuli))
        return equations.run_trials(network, stimuli, order, training_count, parameters, query)
