"""Rules that learn any number of classes from feedback, one trial at a time."""

from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np

from psychexp.models.multiclass import convert_to_class_evidence
from psychexp.models.rule import Rule
from psychexp.models.space import StimulusSpace
from psychexp.models.sustain.continuous import ACTIVATION_DTYPE, DEFAULT_ENCODING
from psychexp.models.sustain.equations import SustainParameters, Trace, create_network, run_trials
from psychexp.models.sustain.nominal import SIX_TYPES_PARAMETERS

MIN_CUSTOM_TRAINING_SIZE = 8  # an estimator such as k nearest neighbours can refuse fewer stimuli
_FIRST_TRIAL = np.zeros(1, np.int64)


class Learner(Protocol):
    """A rule that starts without any knowledge. A stimulus is a row of its space."""

    def learn_label(self, row: int, class_index: int) -> None:
        """Learn that the stimulus `row` belongs to the class `class_index`."""

    def compute_evidence(self, row: int, class_indices: Sequence[int]) -> np.ndarray:
        """Return the evidence that `row` belongs to each of `class_indices`, without learning."""


class RefittingLearner:
    """A rule that is fitted to the distinct stimuli so far, each with its latest label.

    There are too few stimuli for tuning at first, so it uses the middle value of the rule's grid.
    A rule without `compute_class_evidence` can compare only two classes at a time.
    """

    def __init__(self, rule: Rule, space: StimulusSpace, seed: int) -> None:
        self._rule = rule
        self._space = space
        self._seed = seed
        self._grid = [rule.grid[len(rule.grid) // 2]]
        self._classes = np.full(len(space.codes), -1)
        self._evidence_cache: dict[tuple[int, ...], np.ndarray] = {}  # by row and class indices

    def learn_label(self, row: int, class_index: int) -> None:
        if self._classes[row] != class_index:
            self._classes[row] = class_index
            self._evidence_cache.clear()

    def compute_evidence(self, row: int, class_indices: Sequence[int]) -> np.ndarray:
        """Return the evidence. A class without any example gets the lowest of the others'."""
        key = (row, *class_indices)
        if key not in self._evidence_cache:
            memberships = self._classes[:, None] == np.array(class_indices)
            has_examples = memberships.any(axis=0)
            evidence = np.zeros(len(class_indices))
            min_size = MIN_CUSTOM_TRAINING_SIZE if self._rule.is_custom else 2
            if has_examples.sum() >= 2 and memberships.sum() >= min_size:
                known_evidence = self._fit_and_predict(row, memberships[:, has_examples])
                evidence[has_examples] = known_evidence - known_evidence.min()
            self._evidence_cache[key] = evidence
        return self._evidence_cache[key]

    def _fit_and_predict(self, row: int, memberships: np.ndarray) -> np.ndarray:
        """Return the evidence of `row` for each column of `memberships` (stimuli × classes)."""
        train_indices, classes = memberships.nonzero()
        train_indices = np.ascontiguousarray(train_indices)
        test_arguments = (np.array([row]), self._grid, self._seed)
        if self._rule.compute_class_evidence:
            return self._rule.compute_class_evidence(
                self._space, train_indices, classes, memberships.shape[1], *test_arguments
            )[0, 0]
        decision_values = self._rule.compute_decision_values(
            self._space, train_indices, 2.0 * classes - 1, *test_arguments
        )
        return convert_to_class_evidence(np.nan_to_num(decision_values[0, 0]))


class SustainLearner:
    """SUSTAIN, with one output unit for each class. Its evidence is the log choice probability."""

    def __init__(
        self,
        levels: np.ndarray,
        stimuli: np.ndarray,
        parameters: SustainParameters,
        max_trial_count: int,
        dtype: type = np.float64,
    ) -> None:
        """Take `stimuli` (rows × dimensions) and `levels`, whose last dimension is the label."""
        self._stimuli = stimuli
        self._parameters = parameters
        self._network = create_network(levels, max_trial_count, dtype)

    @classmethod
    def from_space(cls, space: StimulusSpace, class_count: int, max_trial_count: int) -> Self:
        """Return a learner of the leading principal components of `space`."""
        placeholder_classes = np.zeros(len(space.codes))
        levels, stimuli = DEFAULT_ENCODING.encode_stimuli(
            space.codes, placeholder_classes, class_count
        )
        return cls(levels, stimuli, SustainParameters(), max_trial_count, ACTIVATION_DTYPE)

    @classmethod
    def from_nominal_codes(cls, codes: np.ndarray, class_count: int, max_trial_count: int) -> Self:
        """Return a learner of `codes`, items × dimensions, with the six types' parameters."""
        levels = np.append(codes.max(axis=0) + 1, class_count).astype(np.int64)
        stimuli = np.column_stack([codes, np.zeros(len(codes))])
        return cls(levels, stimuli, SIX_TYPES_PARAMETERS, max_trial_count)

    def learn_label(self, row: int, class_index: int) -> None:
        self._run_trial(row, class_index, training_count=1)

    def compute_evidence(self, row: int, class_indices: Sequence[int]) -> np.ndarray:
        trace = self._run_trial(row, np.nan, training_count=0)
        return np.log(trace.probabilities[0, list(class_indices)])

    def _run_trial(self, row: int, label_code: float, training_count: int) -> Trace:
        stimulus = self._stimuli[row].copy()
        stimulus[-1] = label_code
        return run_trials(
            self._network, stimulus[None], _FIRST_TRIAL, training_count, self._parameters
        )
