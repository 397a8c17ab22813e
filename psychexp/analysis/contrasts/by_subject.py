"""The conventional tests, in which each subject gives one score for each cell."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from psychexp.analysis.contrasts.layout import FactorLayout, Vectors, multiply_vectors
from psychexp.analysis.contrasts.measures import PROBIT_SCALES, Measure
from psychexp.analysis.contrasts.same_different import convert_subject_probits
from psychexp.analysis.task_types import SameDifferentTask
from psychexp.stats.anova import run_anova
from psychexp.stats.differences import compute_effect_size, run_welch_test
from psychexp.stats.summaries import divide_or_nan

MAX_STIMULUS_FRACTION = 0.3  # of an effect's sampling variance; ignoring more doubles false alarms
MAX_CORRECTED_FRACTION = 0.1  # of the subjects' rates
MAX_VARIANCE_RATIO = 4  # between groups, for the pooled error term
_TOO_FEW_SUBJECTS_NOTE = "It needs two or more subjects with every cell in each group."
_MIN_SCORE_RANGE = 1e-12  # a smaller value is rounding error


@dataclass(frozen=True)
class SubjectModel:
    """One measure's score for each subject and cell of a layout."""

    measure: Measure
    layout: FactorLayout
    observed: np.ndarray  # the value of each of the layout's observations

    @cached_property
    def _statistics(self) -> np.ndarray:
        """Subjects × cells: the mean or median of the observations, or NaN."""
        counts = self.layout.counts
        has_cell = self.layout.cells >= 0
        index = self.layout.subjects * counts.shape[1] + self.layout.cells
        if self.measure.name == "median_rt":
            medians = pd.Series(self.observed[has_cell]).groupby(index[has_cell]).median()
            return medians.reindex(range(counts.size)).to_numpy().reshape(counts.shape)
        sums = np.bincount(index[has_cell], self.observed[has_cell], counts.size)
        return divide_or_nan(sums.reshape(counts.shape), counts)

    @cached_property
    def _scores(self) -> np.ndarray:
        """Subjects × cells. A rate of 0 or 1 becomes 1/(2N) or 1 − 1/(2N) before its probit."""
        if self.measure.name not in PROBIT_SCALES:
            return self._statistics
        limit = 0.5 / np.maximum(self.layout.counts, 1)
        probits = ndtri(np.clip(self._statistics, limit, 1 - limit))
        task = self.layout.design.task
        if self.measure.name == "d_prime" and isinstance(task, SameDifferentTask):
            return convert_subject_probits(probits, self.layout, task)
        return PROBIT_SCALES[self.measure.name] * probits

    @cached_property
    def _between_factors(self) -> list[str]:
        testable = self.layout.design.testable
        return [factor for factor in self.layout.factors if testable[factor].is_between]

    @cached_property
    def _within_factors(self) -> list[str]:
        return [factor for factor in self.layout.factors if factor not in self._between_factors]

    @cached_property
    def _group_cells(self) -> np.ndarray:
        """Groups × within-subject cells: the flat index of each cell."""
        layout = self.layout
        ordered_factors = (*self._between_factors, *self._within_factors)
        axes = [layout.factors.index(factor) for factor in ordered_factors]
        index = np.arange(math.prod(layout.shape)).reshape(layout.shape).transpose(axes)
        return index.reshape(math.prod(index.shape[: len(self._between_factors)]), -1)

    def _select_complete(self, cells: np.ndarray) -> np.ndarray:
        """Return subjects × `cells`, for the subjects who have all of them."""
        scores = self._scores[:, cells]
        return scores[np.isfinite(scores).all(axis=1)]

    def run_t_test(self, vectors: Vectors, stimulus_fraction: float) -> dict[str, Any]:
        """Return the table row of a paired t test, or of Welch's test if groups are compared."""
        is_between = any(
            (vectors[factor] < 0).any() for factor in self._between_factors if factor in vectors
        )
        row = {"method": "between" if is_between else "paired"}
        margins = self.layout.get_margins(vectors, self.measure.required_factors)
        if margins is None:
            return row | {"note": _TOO_FEW_SUBJECTS_NOTE}
        weights = (multiply_vectors(vectors) @ margins)[0]
        within_vectors = {
            factor: vector for factor, vector in vectors.items() if factor in self._within_factors
        }
        within_norm = np.abs(multiply_vectors(within_vectors)).sum()
        groups = []
        group_weights = []
        for cells in self._group_cells:
            cells = cells[weights[cells] != 0]
            if len(cells):
                group_weights.append(np.abs(weights[cells]).sum() / within_norm)
                groups.append(self._select_complete(cells) @ weights[cells] / group_weights[-1])
        if min(map(len, groups)) < 2:
            return row | {"note": _TOO_FEW_SUBJECTS_NOTE}
        test = run_welch_test(groups, group_weights)
        is_compared = weights != 0
        violations = self._list_violations(is_compared, stimulus_fraction)
        effect_size = {"effect_size": compute_effect_size(test.difference, groups)}
        return (
            row
            | test._asdict()
            | effect_size
            | self._make_diagnostics(groups, is_compared, violations)
        )

    def run_omnibus_test(self, vectors: Vectors, stimulus_fraction: float) -> dict[str, Any]:
        """Return the table row of an effect in the repeated-measures ANOVA."""
        row: dict[str, Any] = {"method": "by_subject"}
        groups = [self._select_complete(cells) for cells in self._group_cells]
        if min(map(len, groups)) < 2:
            return row | {"note": _TOO_FEW_SUBJECTS_NOTE}
        sizes = dict(zip(self.layout.factors, self.layout.shape, strict=True))

        def make_contrast_matrix(factors: list[str]) -> np.ndarray:
            """Return the contrasts over `factors`, which sum over a factor outside the effect."""
            return multiply_vectors(
                {factor: vectors.get(factor, np.ones((1, sizes[factor]))) for factor in factors}
            )

        between = make_contrast_matrix(self._between_factors)
        within = make_contrast_matrix(self._within_factors)
        test, partial_eta_squared = run_anova(groups, between, within)
        is_compared = np.ones(self._scores.shape[1], bool)
        violations = self._list_violations(is_compared, stimulus_fraction)
        variances = [(group @ within.T).var(axis=0, ddof=1).sum() for group in groups]
        is_unbalanced = len(set(map(len, groups))) > 1
        if is_unbalanced and max(variances) > MAX_VARIANCE_RATIO * min(variances):
            violations.append(
                "It assumes equal variances, and the unequal groups differ in theirs."
            )
        row |= {"partial_eta_squared": partial_eta_squared}
        return row | test._asdict() | self._make_diagnostics(groups, is_compared, violations)

    def _list_violations(self, is_compared: np.ndarray, stimulus_fraction: float) -> list[str]:
        """Return a sentence for each assumption that the data contradict."""
        violations = []
        if stimulus_fraction > MAX_STIMULUS_FRACTION:
            violations.append(
                f"It treats the stimuli as fixed, and they cause {stimulus_fraction:.0%} of the"
                " sampling variance."
            )
        counts = self.layout.counts[:, is_compared]
        mean_counts = counts.sum(axis=0) / np.maximum((counts > 0).sum(axis=0), 1)
        is_unequal = mean_counts.max() > 1.5 * mean_counts.min()
        if self.measure.name in PROBIT_SCALES:
            rates = self._statistics[:, is_compared][counts > 0]
            corrected_fraction = np.isin(rates, (0, 1)).mean()
            if corrected_fraction > MAX_CORRECTED_FRACTION:
                violations.append(
                    f"{corrected_fraction:.0%} of the rates are 0 or 1, and their correction"
                    " depends on the trial count and the criterion."
                )
        if is_unequal and self.measure.name in (*PROBIT_SCALES, "median_rt"):
            violations.append("Its scores have a bias that depends on the cells' unequal sizes.")
        return violations

    def _make_diagnostics(
        self, groups: list[np.ndarray], is_compared: np.ndarray, violations: list[str]
    ) -> dict[str, Any]:
        """Return a test's `subjects`, `assumptions_met` and `note` columns."""
        subject_count = sum(map(len, groups))
        notes = list(violations)
        omitted_count = self.layout.counts[:, is_compared].any(axis=1).sum() - subject_count
        omitted_count += (~self.layout.counts.any(axis=1)).sum()
        if omitted_count:
            notes.append(f"{omitted_count} subject(s) lack a cell, and are left out.")
        if not any(np.ptp(group, axis=0).max() > _MIN_SCORE_RANGE for group in groups):
            notes.append("The scores do not vary between subjects.")
        return {
            "subjects": subject_count,
            "assumptions_met": not violations,
            "note": " ".join(notes),
        }
