"""The trials of reverse correlation, reduced to features one subject at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from psychexp.stats.classification_images.glm import ChoiceData
from psychexp.stats.classification_images.tuning import FOLD_COUNT

_SAMPLE_COUNT = 64  # of the trials from which the spectrum of the noise is estimated
_PRIOR_COUNT = 0.5  # added to each alternative's count, so that its log odds are finite


@dataclass(frozen=True)
class SubjectTrials:
    """One subject's responses and noise. Each array has one entry for each trial."""

    # Returns (trials × fields) × coefficients, dense or sparse, in order of trial and position.
    # With one field on each trial, the response is binary, and the field favours alternative 1.
    load_coefficients: Callable[[], Any]
    field_count: int  # on each trial
    chosen: np.ndarray  # the index of the chosen position or category
    displays: np.ndarray  # an integer that is equal for trials with the same noise, in any subject
    strata: np.ndarray  # an integer for the true label; each stratum has its own response bias
    # Trials × fields of image indices, if an image can occur in several displays.
    images: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.chosen)

    @property
    def alternative_count(self) -> int:
        return max(self.field_count, 2)

    @cached_property
    def choice_rates(self) -> np.ndarray:
        """Trials × alternatives, the rate of each response in the trial's stratum."""
        return self._average_within_strata(np.eye(self.alternative_count)[self.chosen])

    @cached_property
    def residuals(self) -> np.ndarray:
        """Trials × fields: 1 for the chosen alternative and otherwise 0, less its choice rate."""
        residuals = np.eye(self.alternative_count)[self.chosen] - self.choice_rates
        return residuals[:, -self.field_count :]

    def sample_noise(self) -> np.ndarray:
        """Return fields × coefficients of differences between the first trials' alternatives."""
        coefficients = self.load_coefficients()[: _SAMPLE_COUNT * self.field_count]
        if sparse.issparse(coefficients):
            coefficients = coefficients.toarray()
        if self.field_count == 1:
            return coefficients
        return coefficients[1 :: self.field_count] - coefficients[:: self.field_count]

    def compute_differences(self, field_values: np.ndarray) -> np.ndarray:
        """Return each alternative's values less the first's, centred within each stratum.

        `field_values` is (trials × fields) × columns, and the result (alternatives − 1) × trials ×
        columns. Centring removes what the images of a stratum share, such as a base image.
        """
        values = field_values.reshape(len(self), self.field_count, -1)
        if self.field_count > 1:
            values = values[:, 1:] - values[:, :1]
        return (values - self._average_within_strata(values)).swapaxes(0, 1)

    def compute_offsets(self) -> np.ndarray:
        """Return (alternatives − 1) × trials of each stratum's log odds against the first."""
        _, inverse, sizes = np.unique(self.strata, return_inverse=True, return_counts=True)
        log_counts = np.log(self.choice_rates * sizes[inverse, None] + _PRIOR_COUNT)
        return (log_counts[:, 1:] - log_counts[:, :1]).T

    def _average_within_strata(self, values: np.ndarray) -> np.ndarray:
        means = np.empty_like(values)
        for stratum in np.unique(self.strata):
            is_member = self.strata == stratum
            means[is_member] = values[is_member].mean(axis=0)
        return means


def assign_folds(subjects: Sequence[SubjectTrials], rng: np.random.Generator) -> list[np.ndarray]:
    """Return each subject's fold indices. A display is in the same fold for every subject."""
    displays = np.concatenate([subject.displays for subject in subjects])
    # Displays are numbered in order of appearance, so each subject's folds are nearly equal.
    display_indices, distinct_displays = pd.factorize(displays)
    block_count = -(-len(distinct_displays) // FOLD_COUNT)
    blocks = rng.permuted(np.tile(np.arange(FOLD_COUNT), (block_count, 1)), axis=1)
    boundaries = np.cumsum([len(subject) for subject in subjects])[:-1]
    return np.split(blocks.ravel()[display_indices], boundaries)


def sum_by_unit(units: np.ndarray, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return distinct `units` × columns of the sums of `rows`, each multiplied by its weight."""
    unit_indices = pd.factorize(units)[0]
    entries = (weights.astype(np.float32), (unit_indices, np.arange(len(rows))))
    return sparse.csr_array(entries) @ rows


def sum_scores(data: ChoiceData, residuals: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return distinct `units` × features of the features weighted by `residuals`.

    `residuals` is trials × fields, and `units` has one entry for each trial.
    """
    difference_count = len(data.features)
    rows = data.features.reshape(-1, data.features.shape[-1])
    weights = residuals[:, -difference_count:].T.ravel()
    return sum_by_unit(np.tile(units, difference_count), weights, rows)
