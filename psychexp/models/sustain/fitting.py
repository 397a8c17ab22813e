"""Fit SUSTAIN's parameters to subjects' choices or learning curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from psychexp.formatting import format_list
from psychexp.models.sustain.equations import SustainParameters, simulate_learners

NO_RESPONSE = -1  # among the class indices of choices
PARAMETER_BOUNDS = {
    "r": (0.01, 30),
    "beta": (0.01, 20),
    "d": (0.1, 60),
    "eta": (0.001, 1),
    "tau": (0.01, 1),
}
# These floors keep the log-likelihoods finite.
_MIN_ERROR_RATE = 1e-12
_MIN_CHOICE_PROBABILITY = 1e-9


class FittingTask(Protocol):
    """Any data set to which the parameters can be fitted."""

    def loss(self, parameters: SustainParameters, method: str) -> float:
        """Return the loss of `parameters` under `method`: "likelihood" or "least_squares"."""


@dataclass(frozen=True)
class SustainTask:
    """One category structure, with the learners' responses.

    `X` is items × dimensions, `y` their labels, and `orders` learners × trials of item indices
    from 0. Give either `choices`, labels shaped like `orders`, or `error_curve`, the mean error in
    each of a number of equal blocks. No response is NaN or None, or −1 where that is no label.
    """

    X: np.ndarray
    y: np.ndarray
    orders: np.ndarray
    levels: int | Sequence[int] = 0
    choices: np.ndarray | None = None
    error_curve: np.ndarray | None = None

    @cached_property
    def classes(self) -> np.ndarray:
        """The labels in sorted order, which is that of `probabilities`.

        Raises `ValueError` unless `y` has one label for each row of `X`.
        """
        if np.shape(self.y) != (len(self.X),):
            raise ValueError(
                f"`y` needs one label for each of the {len(self.X)} rows of `X`; "
                f"got shape {np.shape(self.y)}."
            )
        if pd.isna(self.y).any():
            missing_index = np.flatnonzero(pd.isna(self.y))[0]
            raise ValueError(
                "`y` needs one label for each row of `X`; got a missing value at index "
                f"{missing_index}."
            )
        return np.unique(self.y)

    @cached_property
    def _label_indices(self) -> np.ndarray:
        """The index of each item's label in `classes`."""
        return np.searchsorted(self.classes, self.y)

    @cached_property
    def _choice_indices(self) -> np.ndarray:
        """Learners × trials: the index of each choice in `classes`, or NO_RESPONSE."""
        choices = np.asarray(self.choices, dtype=object)
        if choices.shape != self.orders.shape:
            raise ValueError(
                f"`choices` must have the shape of `orders`, {self.orders.shape}; "
                f"got {choices.shape}."
            )
        choices = np.where(pd.isna(choices), "", choices)
        # A class that is labelled −1 overrides that code for no response.
        index_of_choice = {-1: NO_RESPONSE, "": NO_RESPONSE}
        index_of_choice |= {label: index for index, label in enumerate(self.classes.tolist())}
        if invalid_choices := set(choices.flat) - set(index_of_choice):
            raise ValueError(
                f"`choices` has {format_list(sorted(map(str, invalid_choices)))}, but the labels "
                f"in `y` are {format_list(self.classes)}. Use those labels, and NaN for no "
                "response."
            )
        indices = [index_of_choice[choice] for choice in choices.flat]
        return np.array(indices).reshape(choices.shape)

    def probabilities(self, parameters: SustainParameters) -> np.ndarray:
        """Return the choice probabilities, learners × trials × classes.

        Raises `ValueError` for a nominal code in `X` or an item index in `orders` that is out of
        range.
        """
        levels = np.append(np.broadcast_to(self.levels, self.X.shape[1]), len(self.classes))
        stimuli = np.column_stack([self.X, self._label_indices])
        codes = stimuli[:, levels > 0]
        is_invalid = (codes < 0) | (codes % 1 > 0) | (codes >= levels[levels > 0])
        if is_invalid.any():
            raise ValueError(
                "A nominal code in `X` must be an integer from 0 to `levels` − 1; "
                f"got {codes[is_invalid][0]}."
            )
        if self.orders.min() < 0 or self.orders.max() >= len(self.y):
            raise ValueError(
                f"An item index in `orders` must be a row of `X`, from 0 to {len(self.y) - 1}; "
                f"got {self.orders.min()} to {self.orders.max()}."
            )
        trial_count = self.orders.shape[1]
        trace = simulate_learners(
            levels.astype(np.int64), stimuli, self.orders, trial_count, parameters
        )
        return trace.probabilities

    def curve(self, parameters: SustainParameters, blocks: int) -> np.ndarray:
        """Return the model's error rate in each of `blocks` blocks, averaged over the orders."""
        # `probabilities` validates `orders`, so it comes first.
        probabilities = self.probabilities(parameters)
        p_correct = _select_probabilities(probabilities, self._label_indices[self.orders])
        return 1 - p_correct.mean(axis=0).reshape(blocks, -1).mean(axis=1)

    def loss(self, parameters: SustainParameters, method: str) -> float:
        """Return the squared error for "least_squares", and else the negative log-likelihood."""
        if self.choices is not None:
            return self._compute_choice_loss(parameters, method)
        if self.error_curve is None:
            raise ValueError("The task needs `choices` or an `error_curve` to fit; both are None.")
        observed_errors = self.error_curve
        predicted_errors = self.curve(parameters, len(observed_errors))
        predicted_errors = np.clip(predicted_errors, _MIN_ERROR_RATE, 1 - _MIN_ERROR_RATE)
        if method == "least_squares":
            return float(((predicted_errors - observed_errors) ** 2).sum())
        error_terms = observed_errors * np.log(predicted_errors)
        correct_terms = (1 - observed_errors) * np.log1p(-predicted_errors)
        return float(-(error_terms + correct_terms).sum())

    def _compute_choice_loss(self, parameters: SustainParameters, method: str) -> float:
        """Return the loss of `choices`, summed over the trials with a response."""
        p_choice = _select_probabilities(self.probabilities(parameters), self._choice_indices)
        p_choice = p_choice[self._choice_indices != NO_RESPONSE]
        if method == "least_squares":
            return float(((1 - p_choice) ** 2).sum())
        return float(-np.log(np.maximum(p_choice, _MIN_CHOICE_PROBABILITY)).sum())


def _select_probabilities(probabilities: np.ndarray, class_indices: np.ndarray) -> np.ndarray:
    """Return learners × trials: the probability of each trial's class in `class_indices`."""
    return np.take_along_axis(probabilities, class_indices[..., None], axis=-1)[..., 0]


def fit_sustain(
    tasks: Sequence[FittingTask],
    method: Literal["likelihood", "least_squares"] = "likelihood",
    start: SustainParameters | None = None,
    free: Sequence[str] = ("r", "beta", "d", "eta"),
    max_evaluations: int = 600,
) -> tuple[SustainParameters, float]:
    """Return the best parameters near `start`, and their loss summed over the tasks.

    Recruitment makes the loss discontinuous, so the search (Nelder–Mead on the logarithms of the
    parameters) uses no gradient.

    Args:
        tasks: A `SustainTask` for each category structure.
        method: "likelihood" or "least_squares".
        start: The initial values, which also fix the parameters that are not free.
        free: The names of the parameters to fit.
        max_evaluations: The maximum number of evaluations of the loss.

    Returns:
        The `SustainParameters`, and their loss.

    Example:
        >>> import numpy as np
        >>> from psychexp.models import SustainTask, fit_sustain
        >>> items, orders = np.array([[0], [1]]), np.tile([0, 1], (1, 8))
        >>> task = SustainTask(items, [0, 1], orders, 2, error_curve=np.array([0.35, 0.1]))
        >>> parameters, loss = fit_sustain([task], "least_squares", free=["d", "eta"])
        >>> loss < 0.001
        True
    """
    if method not in ("likelihood", "least_squares"):
        raise ValueError(f'method must be "likelihood" or "least_squares"; got {method!r}.')
    initial_parameters = start or SustainParameters()

    def build_parameters(log_values: np.ndarray) -> SustainParameters:
        free_values = dict(zip(free, np.exp(log_values).tolist(), strict=True))
        return initial_parameters._replace(**free_values)

    def compute_total_loss(log_values: np.ndarray) -> float:
        parameters = build_parameters(log_values)
        return sum(task.loss(parameters, method) for task in tasks)

    bounds = np.array([PARAMETER_BOUNDS[name] for name in free])
    initial_values = [getattr(initial_parameters, name) for name in free]
    initial_point = np.log(np.clip(initial_values, *bounds.T))
    simplex = np.vstack([initial_point, initial_point + 0.4 * np.eye(len(free))])
    result = minimize(
        compute_total_loss,
        initial_point,
        method="Nelder-Mead",
        bounds=np.log(bounds),
        options={"initial_simplex": simplex, "maxfev": max_evaluations, "xatol": 0.01},
    )
    return build_parameters(result.x), float(result.fun)
