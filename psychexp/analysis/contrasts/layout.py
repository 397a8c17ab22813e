"""The cells of a set of factors, and the weights that average over them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from psychexp.analysis.contrasts.measures import Measure
from psychexp.analysis.data.design import MIN_SUBJECTS, ContrastDesign
from psychexp.analysis.settings import LABEL, MAX_CROSSED_FACTORS
from psychexp.stats.crossed import CrossedSample

MAX_CELLS = 1024
MIN_STIMULI = 6  # or identities, to estimate their variance
MIN_RETAINED_FRACTION = 0.9  # of the trials in populated cells, when a factor is added
MIN_COMPARED_FRACTION = 0.5  # of the trials, in each main effect

Vectors = Mapping[str, np.ndarray]  # factor → contrasts × levels


@dataclass(frozen=True)
class FactorLayout:
    """The full crossing of `factors`, with the cell of each observation."""

    design: ContrastDesign
    factors: tuple[str, ...]
    rows: np.ndarray  # the observations' positions in the design's trials

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(self.design.testable[factor].levels) for factor in self.factors)

    @cached_property
    def subjects(self) -> np.ndarray:
        return self.design.subject_codes[self.rows]

    @cached_property
    def cells(self) -> np.ndarray:
        """Each observation's flat cell index, or −1 if it lacks a level."""
        cells = np.zeros(len(self.rows), int)
        for factor, level_count in zip(self.factors, self.shape, strict=True):
            codes = self.design.testable[factor].codes[self.rows]
            cells = np.where((cells < 0) | (codes < 0), -1, cells * level_count + codes)
        return cells

    @cached_property
    def counts(self) -> np.ndarray:
        """Subjects × cells: the number of observations."""
        shape = (self.design.subject_codes.max() + 1, math.prod(self.shape))
        index = (self.subjects * shape[1] + self.cells)[self.cells >= 0]
        return np.bincount(index, minlength=math.prod(shape)).reshape(shape)

    @cached_property
    def is_populated(self) -> np.ndarray:
        """For each cell, whether it has enough subjects to be estimated."""
        return (self.counts > 0).sum(axis=0) >= MIN_SUBJECTS

    @cached_property
    def is_used(self) -> np.ndarray:
        """For each observation, whether it lies in a populated cell."""
        return np.append(self.is_populated, False)[self.cells]

    @cached_property
    def stimulus_unit(self) -> str | None:
        """The design's first unit of stimuli with enough members, and several in most cells."""
        cell_count = len(self.is_populated)
        for unit, codes in self.design.stimulus_units.items():
            pairs = pd.unique((codes[self.rows] * cell_count + self.cells)[self.is_used])
            member_counts = np.bincount(pairs % cell_count, minlength=cell_count)[self.is_populated]
            has_enough = len(pd.unique(pairs // cell_count)) >= MIN_STIMULI
            if has_enough and (member_counts > 1).mean() > 0.5:
                return unit
        return None

    @cached_property
    def sample(self) -> CrossedSample:
        """The used observations, with the populated cells numbered in order."""
        rows = self.rows[self.is_used]
        unit = self.stimulus_unit
        stimuli = self.design.stimulus_units[unit][rows] if unit else None
        return CrossedSample.from_codes(
            self.subjects[self.is_used], stimuli, self.cells[self.is_used]
        )

    def get_margins(
        self, vectors: Vectors, required_factors: Sequence[str] = ()
    ) -> np.ndarray | None:
        """Return the matrix that averages the cells into those of the factors in `vectors`.

        It weights equally each combination of the other factors' levels that has all the cells
        that `vectors` need, at every level of the `required_factors`. The result is None if no
        combination has those cells.
        """
        sizes = dict(zip(self.factors, self.shape, strict=True))
        order = [*vectors, *required_factors]
        order += [factor for factor in self.factors if factor not in order]
        index = np.arange(math.prod(self.shape)).reshape(self.shape)
        index = index.transpose([self.factors.index(factor) for factor in order])
        index = index.reshape(
            math.prod(sizes[factor] for factor in vectors),
            math.prod(sizes[factor] for factor in required_factors),
            -1,
        )
        is_needed = multiply_vectors(vectors).any(axis=0)
        is_complete = self.is_populated[index[is_needed]].all(axis=(0, 1))
        if not is_complete.any():
            return None
        index = index[..., is_complete].reshape(len(index), -1)
        margins = np.zeros((len(index), math.prod(self.shape)))
        np.put_along_axis(margins, index, 1 / index.shape[1], axis=1)
        return margins * is_needed[:, None]


def get_layout(design: ContrastDesign, factors: tuple[str, ...], rows: np.ndarray) -> FactorLayout:
    """Return the layout of `rows`, which measures on the same trials share."""
    key = (factors, rows.tobytes())
    return design.layouts.setdefault(key, FactorLayout(design, factors, rows))


def multiply_vectors(vectors: Vectors) -> np.ndarray:
    """Return contrasts × the cells of the factors in `vectors`: their Kronecker product."""
    product = np.ones((1, 1))
    for rows in vectors.values():
        product = np.einsum("ac,bd->abcd", product, rows).reshape(len(product) * len(rows), -1)
    return product


def choose_factors(
    design: ContrastDesign,
    measure: Measure,
    tested_factors: Sequence[str],
    optional_factors: Sequence[str],
) -> tuple[str, ...] | None:
    """Return `tested_factors` with each of `optional_factors` that is crossed with them.

    The factors are in the design's order. The result is None if the `tested_factors`
    themselves cannot be estimated for `measure`.
    """
    required_factors = measure.required_factors

    def make_layout(factors: Sequence[str]) -> FactorLayout:
        ordered_factors = [
            name for name in design.testable if name in (*factors, *required_factors)
        ]
        return get_layout(design, tuple(ordered_factors), measure.observations.rows)

    layout = make_layout(tested_factors)
    if math.prod(layout.shape) > MAX_CELLS or not all(map(measure.accepts_factor, tested_factors)):
        return None
    if not _has_main_effects(layout, required_factors, min_fraction=0):
        return None
    for factor in optional_factors:
        if factor in layout.factors or not measure.accepts_factor(factor):
            continue
        divided_layout = make_layout([*layout.factors, factor])
        if _retains_data(divided_layout, layout) and _has_main_effects(
            divided_layout, required_factors
        ):
            layout = divided_layout
    return layout.factors


def _retains_data(divided_layout: FactorLayout, undivided_layout: FactorLayout) -> bool:
    """Return whether `divided_layout` is within the limits and keeps enough data.

    It must keep every subject of `undivided_layout`, and `MIN_RETAINED_FRACTION` of its trials. It
    must also keep the stimuli random, or chance differences between them would pass for effects.
    """
    if len(set(divided_layout.factors) - {LABEL}) > MAX_CROSSED_FACTORS:
        return False
    if math.prod(divided_layout.shape) > MAX_CELLS:
        return False
    if undivided_layout.stimulus_unit and not divided_layout.stimulus_unit:
        return False
    undivided_counts = undivided_layout.counts @ undivided_layout.is_populated
    divided_counts = divided_layout.counts @ divided_layout.is_populated
    has_all_subjects = divided_counts[undivided_counts > 0].all()
    has_most_trials = divided_counts.sum() >= MIN_RETAINED_FRACTION * undivided_counts.sum()
    return has_all_subjects and has_most_trials


def _has_main_effects(
    layout: FactorLayout,
    required_factors: Sequence[str],
    min_fraction: float = MIN_COMPARED_FRACTION,
) -> bool:
    """Return whether each factor's levels can be compared on `min_fraction` of the trials."""
    trial_counts = layout.counts.sum(axis=0)
    for factor, level_count in zip(layout.factors, layout.shape, strict=True):
        other_factors = [name for name in required_factors if name != factor]
        margins = layout.get_margins({factor: np.eye(level_count)}, other_factors)
        if margins is None:
            return False
        compared_count = trial_counts @ margins.any(axis=0)
        if compared_count < min_fraction * trial_counts.sum():
            return False
    return bool(layout.is_populated.any())
