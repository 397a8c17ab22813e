"""SUSTAIN on nominal dimensions, for learners with individual trial orders and labels."""

import math

import numpy as np

from psychexp.models.sustain.equations import SustainParameters, simulate_learners

# The 2004 paper's fit to the six types of Shepard et al. (1961).
SIX_TYPES_PARAMETERS = SustainParameters(r=9.01245, beta=1.252233, d=16.924073, eta=0.092327)
# Learners with similar trial counts form a batch, since a batch is padded to its longest sequence.
_BATCH_COUNT = 6


class TrainingSequences:
    """The training trials of several learners, prepared for repeated simulation."""

    def __init__(
        self,
        item_codes: np.ndarray,
        item_indices: np.ndarray,
        labels: np.ndarray,
        learner_ids: np.ndarray,
        class_count: int = 2,
    ) -> None:
        """Take `item_codes` (items × dimensions), and each trial's item, label and learner.

        The labels are indices below `class_count`. A learner's trials are in presentation order,
        and all have feedback.
        """
        self._levels = np.append(item_codes.max(axis=0) + 1, class_count).astype(np.int64)
        # Each item occurs once with each label.
        label_codes = np.tile(np.arange(class_count), len(item_codes))
        self._stimuli = np.column_stack([item_codes.repeat(class_count, axis=0), label_codes])
        self._stimulus_indices = class_count * item_indices + labels
        self._labels = np.asarray(labels, int)
        sequences = [np.flatnonzero(learner_ids == learner) for learner in np.unique(learner_ids)]
        sequences.sort(key=len)
        batch_size = math.ceil(len(sequences) / _BATCH_COUNT)
        self._batches = [
            _pad_sequences(sequences[start : start + batch_size])
            for start in range(0, len(sequences), batch_size)
        ]

    def predict_probabilities(self, parameters: SustainParameters) -> np.ndarray:
        """Return trials × classes: the probability of each choice, before the trial's feedback."""
        probabilities = np.empty((len(self._stimulus_indices), self._levels[-1]))
        for trial_indices in self._batches:
            orders = self._stimulus_indices[trial_indices]
            is_trial = trial_indices >= 0
            trace = simulate_learners(
                self._levels, self._stimuli, orders, orders.shape[1], parameters
            )
            probabilities[trial_indices[is_trial]] = trace.probabilities[is_trial]
        return probabilities

    def predict_error_probabilities(self, parameters: SustainParameters) -> np.ndarray:
        """Return each trial's probability of an error."""
        probabilities = self.predict_probabilities(parameters)
        return 1 - probabilities[np.arange(len(probabilities)), self._labels]


def _pad_sequences(sequences: list[np.ndarray]) -> np.ndarray:
    """Return the `sequences` as rows, padded with −1 to the length of the last and longest."""
    max_length = len(sequences[-1])
    return np.array(
        [np.pad(row, (0, max_length - len(row)), constant_values=-1) for row in sequences]
    )
