"""SUSTAIN as a decision rule on PCA codes, whose components become continuous dimensions."""

from collections.abc import Sequence
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from psychexp.compiled import kernel
from psychexp.models.rule import Rule
from psychexp.models.space import StimulusSpace
from psychexp.models.sustain.equations import SustainParameters, Trace, simulate_learners

ORDER_COUNT = 20  # the number of training orders over which a prediction is averaged
ACTIVATION_DTYPE = np.float32  # sufficient for the codes of 8-bit images, and nearly twice as fast


class Encoding(NamedTuple):
    """SUSTAIN's hyperparameters: the mapping from codes to dimensions, and the threshold τ."""

    component_count: int  # the number of leading components that are used
    scaling: str  # "each" scales every component to [0, 1]; "common" keeps their ratios
    tau: float

    def __str__(self) -> str:
        return f"{self.component_count} components, {self.scaling} scaling, τ = {self.tau:g}"

    def compute_scaling(self, training_codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each dimension's minimum and span: its value is (code − minimum) / span."""
        leading_codes = np.array(training_codes[:, : self.component_count], float)
        return _compute_scaling(leading_codes, self.scaling == "each")

    def encode_stimuli(
        self, codes: np.ndarray, classes: np.ndarray, class_count: int = 2
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return SUSTAIN's `levels`, and its stimuli as rows of `codes` × dimensions.

        `classes` has the class indices of the first rows. Those are the training set, which
        determines the scaling. The other rows are clipped to [0, 1], and their label is missing.
        """
        leading_codes = np.array(codes[:, : self.component_count], float)
        class_indices = np.array(classes, np.int64)
        return _encode_stimuli(leading_codes, class_indices, class_count, self.scaling == "each")


ENCODING_GRID = tuple(
    Encoding(*values) for values in product((5, 10, 20), ("each", "common"), (0.0, 0.5))
)
DEFAULT_ENCODING = Encoding(10, "each", 0.0)  # for use where there are no data for tuning


@kernel
def _compute_scaling(
    training_codes: np.ndarray, is_per_component: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each component's minimum and span. Unless `is_per_component`, all get the largest."""
    stimulus_count, component_count = training_codes.shape
    minima = np.empty(component_count)
    spans = np.empty(component_count)
    max_span = 0.0
    for i in range(component_count):
        minimum = training_codes[0, i]
        maximum = training_codes[0, i]
        for row in range(stimulus_count):
            minimum = min(minimum, training_codes[row, i])
            maximum = max(maximum, training_codes[row, i])
        minima[i] = minimum
        spans[i] = max(maximum - minimum, 1e-12)  # avoids division by 0
        max_span = max(max_span, spans[i])
    for i in range(component_count):
        spans[i] = spans[i] if is_per_component else max_span
    return minima, spans


@kernel
def _encode_stimuli(
    codes: np.ndarray, classes: np.ndarray, class_count: int, is_per_component: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return `levels` and the scaled stimuli. `classes` labels the first rows of `codes`."""
    minima, spans = _compute_scaling(codes[: len(classes)], is_per_component)
    levels = np.zeros(len(minima) + 1, np.int64)
    stimuli = np.empty((len(codes), len(minima) + 1))
    levels[-1] = class_count
    for row in range(len(codes)):
        for i in range(len(minima)):
            stimuli[row, i] = min(max((codes[row, i] - minima[i]) / spans[i], 0.0), 1.0)
        stimuli[row, -1] = classes[row] if row < len(classes) else np.nan
    return levels, stimuli


def trace_test_trials(
    space: StimulusSpace,
    train_indices: np.ndarray,
    classes: np.ndarray,
    class_count: int,
    test_indices: np.ndarray,
    grid: Sequence,
    seed: int,
) -> list[Trace]:
    """Train on the class indices `classes` in random orders, and test with learning frozen.

    Returns a trace, orders × test stimuli, for each encoding in `grid`. A grid search uses one
    order and needs only the signs. Those are the winners' labels, so it omits lateral inhibition,
    which only scales the output.
    """
    is_search = len(grid) > 1
    order_count = 1 if is_search else ORDER_COUNT
    training_count = len(train_indices)
    stimulus_indices = np.concatenate([train_indices, test_indices])
    orders = np.tile(np.arange(len(stimulus_indices)), (order_count, 1))
    rng = np.random.default_rng(seed)
    orders[:, :training_count] = rng.permuted(orders[:, :training_count], axis=1)
    max_components = max(encoding.component_count for encoding in grid)
    codes = space.codes[stimulus_indices, :max_components]
    traces = []
    # Encodings that differ only in τ share their stimuli.
    for _, group in groupby(grid, lambda encoding: (encoding.component_count, encoding.scaling)):
        encodings: list[Encoding] = list(group)
        levels, stimuli = encodings[0].encode_stimuli(codes, classes, class_count)
        for encoding in encodings:
            parameters = SustainParameters(tau=encoding.tau, inhibition=not is_search)
            trace = simulate_learners(
                levels, stimuli, orders, training_count, parameters, ACTIVATION_DTYPE
            )
            traces.append(Trace(*(field[:, training_count:] for field in trace)))
    return traces


def compute_choice_evidence(trace: Trace) -> np.ndarray:
    """Return each trial's decision value: the mean of P(+) − P(−) over the orders of `trace`."""
    return 2 * trace.probabilities[..., 1].sum(axis=0) / len(trace.probabilities) - 1


def _compute_decision_values(
    space: StimulusSpace,
    train_indices: np.ndarray,
    y: np.ndarray,
    test_indices: np.ndarray,
    grid: Sequence,
    seed: int,
) -> np.ndarray:
    """Implement `Rule.compute_decision_values`, with encodings in `grid`."""
    traces = trace_test_trials(space, train_indices, y > 0, 2, test_indices, grid, seed)
    return np.array([compute_choice_evidence(trace) for trace in traces])


def _compute_class_evidence(
    space: StimulusSpace,
    train_indices: np.ndarray,
    classes: np.ndarray,
    class_count: int,
    test_indices: np.ndarray,
    grid: Sequence,
    seed: int,
) -> np.ndarray:
    """Return the probability of each class, averaged over the training orders."""
    traces = trace_test_trials(space, train_indices, classes, class_count, test_indices, grid, seed)
    return np.array([trace.probabilities.mean(axis=0) for trace in traces])


RULE = Rule(
    "sustain",
    _compute_decision_values,
    ENCODING_GRID,
    family="clusters",
    is_slow_to_tune=True,
    compute_class_evidence=_compute_class_evidence,
)
