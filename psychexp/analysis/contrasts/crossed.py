"""The primary tests, which treat subjects and stimuli as random."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from psychexp.analysis.contrasts.layout import FactorLayout, Vectors, multiply_vectors
from psychexp.analysis.contrasts.measures import PROBIT_SCALES, Measure
from psychexp.analysis.contrasts.same_different import linearize_d_prime
from psychexp.analysis.task_types import SameDifferentTask
from psychexp.stats.crossed import CellMeans, CrossedSample, estimate_cell_means
from psychexp.stats.medians import linearize_medians
from psychexp.stats.pooled_probit import linearize_probit
from psychexp.stats.slopes import estimate_slope

METHOD = "crossed"
SUBJECTS_ONLY = "subjects"  # the `random_effects` of a test that treats the stimuli as fixed
_MISSING_CELL_NOTE = "It needs two or more subjects in each cell."
_NO_VARIANCE_NOTE = "The scores do not vary between subjects."
_MIN_SLOPE_SUBJECTS = 4


class _LinearizedMeasure(NamedTuple):
    """A measure as trial values whose cell means estimate it."""

    values: np.ndarray
    added_variance: np.ndarray | float
    is_perfect: np.ndarray  # for each cell, whether all its responses are equal


@dataclass(frozen=True)
class CrossedModel:
    """One measure in the populated cells of a layout."""

    measure: Measure
    layout: FactorLayout
    observed: np.ndarray  # the value of each of the layout's observations

    @property
    def _sample(self) -> CrossedSample:
        return self.layout.sample

    @cached_property
    def _linearized(self) -> _LinearizedMeasure:
        """Values for the used observations, whose cell means estimate the measure."""
        values = self.observed[self.layout.is_used]
        task = self.layout.design.task
        if self.measure.name == "d_prime" and isinstance(task, SameDifferentTask):
            probits = linearize_probit(self._sample, values)
            return _LinearizedMeasure(*linearize_d_prime(probits, self.layout, task))
        if self.measure.name in PROBIT_SCALES:
            scale = PROBIT_SCALES[self.measure.name]
            probits = linearize_probit(self._sample, values)
            added_variance = scale**2 * probits.added_variance
            return _LinearizedMeasure(scale * probits.values, added_variance, probits.is_perfect)
        if self.measure.name == "median_rt":
            subjects = self.layout.subjects[self.layout.is_used]
            values = linearize_medians(subjects, self._sample.cell, values)
        return _LinearizedMeasure(values, 0.0, np.zeros(self._sample.shape[1], bool))

    @cached_property
    def cell_means(self) -> CellMeans:
        linearized_measure = self._linearized
        return estimate_cell_means(
            self._sample, linearized_measure.values, linearized_measure.added_variance
        )

    def get_margins(self, vectors: Vectors) -> np.ndarray | None:
        """Return the cells of `vectors` × the populated cells, or None if a cell is missing."""
        margins = self.layout.get_margins(vectors, self.measure.required_factors)
        return None if margins is None else margins[:, self.layout.is_populated]

    def run_t_test(self, vectors: Vectors) -> dict[str, Any]:
        """Return the table row of one contrast, with the `means` of the cells that it compares."""
        margins = self.get_margins(vectors)
        if margins is None:
            return {"method": METHOD, "note": _MISSING_CELL_NOTE}
        weights = multiply_vectors(vectors) @ margins
        test = self.cell_means.run_t_test(weights[0])
        means = (margins @ self.cell_means.means)[margins.any(axis=1)]
        return self._make_diagnostics(weights, margins, test.p) | test._asdict() | {"means": means}

    def run_omnibus_test(self, vectors: Vectors) -> dict[str, Any]:
        """Return the table row of an effect, whose `vectors` are orthonormal."""
        margins = self.get_margins(vectors)
        if margins is None:
            return {"method": METHOD, "note": _MISSING_CELL_NOTE}
        weights = multiply_vectors(vectors) @ margins
        test = self.cell_means.run_omnibus_test(weights)
        means = margins @ self.cell_means.means
        return self._make_diagnostics(weights, margins, test.p) | test._asdict() | {"means": means}

    def run_slope_test(self, covariate: np.ndarray) -> dict[str, Any]:
        """Return the table row of the slope on `covariate`, which has a value for each trial."""
        predictor = covariate[self.layout.rows[self.layout.is_used]]
        is_finite = np.isfinite(predictor)
        subject_count = len(np.unique(self._sample.subject[is_finite]))
        row = {"subjects": subject_count, "random_effects": self._random_effects}
        if subject_count < _MIN_SLOPE_SUBJECTS:
            return row | {"note": "It needs four or more subjects."}
        test = estimate_slope(
            self._sample.select(is_finite), self._linearized.values[is_finite], predictor[is_finite]
        )
        return row | test._asdict() | {"note": _NO_VARIANCE_NOTE if np.isnan(test.p) else ""}

    @property
    def _random_effects(self) -> str:
        unit = self.layout.stimulus_unit
        return f"subjects and {unit}" if unit else SUBJECTS_ONLY

    def _make_diagnostics(
        self, weights: np.ndarray, margins: np.ndarray, p: float
    ) -> dict[str, Any]:
        """Return a test's columns other than its statistics, with a note on any limitation."""
        is_compared = weights.any(axis=0)
        subject_count = self._sample.trial_counts[:, is_compared].any(axis=1).sum()
        notes = []
        omitted_count = self.layout.design.subject_codes.max() + 1 - self._sample.shape[0]
        if omitted_count:
            notes.append(f"{omitted_count} subject(s) have no usable cell, and are left out.")
        needed_fraction = np.count_nonzero(margins.any(axis=1)) / len(margins)
        full_count = needed_fraction * self.layout.counts.shape[1]
        if is_compared.sum() < round(full_count):
            notes.append("It uses only the levels of the other factors that have all its cells.")
        if self._linearized.is_perfect[is_compared].any():
            notes.append("In one cell all responses are alike, so its size is a lower bound.")
        if np.isnan(p):
            notes.append(_NO_VARIANCE_NOTE)
        return {
            "method": METHOD,
            "subjects": subject_count,
            "random_effects": self._random_effects,
            "stimulus_share": self.cell_means.compute_stimulus_variance_fraction(weights),
            "note": " ".join(notes),
        }
