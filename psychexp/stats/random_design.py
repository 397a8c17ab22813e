"""The design matrix Z of crossed random effects, and the linear algebra of H = ZᵀWZ + I.

W is a diagonal matrix of trial weights. Z has a column for each unit of each random effect, and
is stored as the one entry that each effect has in each trial's row.

The major grouping factor is the one with the most columns. They come first, unit by unit. A trial
belongs to one of its units, so A is block diagonal in

    H = [[A, B], [Bᵀ, D]],

and only the Schur complement S = D − BᵀA⁻¹B needs a dense factorisation.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, product
from typing import Self

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack


@dataclass(frozen=True)
class RandomDesign:
    """The sparse matrix Z, whose shape is trials × `column_count`."""

    values: np.ndarray  # effects × trials: the entries
    columns: np.ndarray  # effects × trials: their column indices
    column_count: int
    major_effects: list[int]  # the indices of the major factor's effects
    minor_effects: list[int]  # the indices of all others
    major_codes: np.ndarray  # each trial's unit of the major factor

    @classmethod
    def build(
        cls, units: Mapping[str, np.ndarray], effect_units: Sequence[str], values: np.ndarray
    ) -> Self:
        """Return Z for effects with `values`, whose grouping factors are named in `effect_units`.

        `units` maps each grouping factor to the trials' indices on it.
        """
        unit_counts = {unit: int(codes.max()) + 1 for unit, codes in units.items()}
        major_unit = max(units, key=lambda unit: unit_counts[unit] * effect_units.count(unit))
        major_effects = [index for index, unit in enumerate(effect_units) if unit == major_unit]
        minor_effects = [index for index, unit in enumerate(effect_units) if unit != major_unit]
        major_codes = units[major_unit].astype(np.intp)
        columns = np.empty(values.shape, np.intp)
        for offset, effect in enumerate(major_effects):
            columns[effect] = major_codes * len(major_effects) + offset
        column_count = unit_counts[major_unit] * len(major_effects)
        for effect in minor_effects:
            columns[effect] = units[effect_units[effect]].astype(np.intp) + column_count
            column_count += unit_counts[effect_units[effect]]
        return cls(values, columns, column_count, major_effects, minor_effects, major_codes)

    def scale_effects(self, factors: np.ndarray) -> Self:
        """Return a copy in which each effect's columns are multiplied by its factor."""
        return replace(self, values=self.values * factors[:, None])

    def multiply(self, column_vector: np.ndarray) -> np.ndarray:
        """Return Z · `column_vector`."""
        return np.einsum("et,et->t", self.values, column_vector[self.columns])

    def multiply_transposed(self, trial_vector: np.ndarray) -> np.ndarray:
        """Return Zᵀ · `trial_vector`."""
        products = self.values * trial_vector
        return np.bincount(self.columns.ravel(), products.ravel(), self.column_count)


class Precision:
    """The factorised matrix H = ZᵀWZ + I, for Z = `design` and W = diag(`weights`)."""

    def __init__(self, design: RandomDesign, weights: np.ndarray) -> None:
        self._design = design
        self._unit_count = int(design.major_codes.max()) + 1
        self._block_size = len(design.major_effects)
        self._major_size = self._unit_count * self._block_size
        self._minor_size = design.column_count - self._major_size
        self._minor_columns = design.columns[design.minor_effects] - self._major_size

        # With A = LLᵀ and C = L⁻¹B, the Schur complement is S = D − CᵀC.
        weighted_values = design.values * weights
        block_factors = np.linalg.cholesky(self._build_major_blocks(weighted_values))
        self._inverse_factors = np.linalg.inv(block_factors)
        coupling = self._inverse_factors @ self._build_cross_blocks(weighted_values)
        self._coupling = coupling.reshape(self._major_size, self._minor_size)
        schur_complement = self._build_minor_block(weighted_values)
        schur_complement -= self._coupling.T @ self._coupling
        self._schur_factor = cholesky(schur_complement.T, overwrite_a=True, check_finite=False)

        diagonal = np.r_[block_factors.diagonal(0, 1, 2).ravel(), self._schur_factor.diagonal()]
        self.log_determinant = 2 * np.log(diagonal).sum()

    def solve(self, column_vector: np.ndarray) -> np.ndarray:
        """Return H⁻¹ · `column_vector`."""
        major_part, minor_part = np.split(column_vector, [self._major_size])
        block_shape = (self._unit_count, self._block_size, 1)
        whitened = (self._inverse_factors @ major_part.reshape(block_shape)).ravel()
        minor_solution = self._solve_schur(minor_part - whitened @ self._coupling)
        whitened -= self._coupling @ minor_solution
        major_solution = self._inverse_factors.mT @ whitened.reshape(block_shape)
        return np.concatenate([major_solution.ravel(), minor_solution])

    def solve_design_rows(self) -> np.ndarray:
        """Return effects × trials: the entries of ZH⁻¹ at the indices where Z has entries."""
        # H⁻¹ = [[A⁻¹ + GS⁻¹Gᵀ, −GS⁻¹], [−S⁻¹Gᵀ, S⁻¹]], where G = A⁻¹B.
        shape = (self._unit_count, self._block_size, self._minor_size)
        regression = self._inverse_factors.mT @ self._coupling.reshape(shape)
        minor_inverse = self._invert_schur()
        cross_inverse = regression.reshape(self._coupling.shape) @ -minor_inverse
        major_inverse = self._inverse_factors.mT @ self._inverse_factors
        major_inverse -= cross_inverse.reshape(shape) @ regression.mT

        design = self._design
        values = design.values
        major_effects = list(enumerate(design.major_effects))
        minor_effects = list(zip(self._minor_columns, design.minor_effects, strict=True))
        entries = np.zeros(values.shape)
        for (row, first), (column, second) in product(major_effects, repeat=2):
            entries[first] += major_inverse[:, row, column][design.major_codes] * values[second]
        for (rows, first), (columns, second) in product(minor_effects, repeat=2):
            entries[first] += minor_inverse[rows, columns] * values[second]
        for major, (columns, minor) in product(design.major_effects, minor_effects):
            covariances = cross_inverse[design.columns[major], columns]
            entries[major] += covariances * values[minor]
            entries[minor] += covariances * values[major]
        return entries

    def _solve_schur(self, right_side: np.ndarray) -> np.ndarray:
        """Return S⁻¹ · `right_side`."""
        if not self._minor_size:  # SciPy 1.13 rejects empty matrices
            return right_side
        return cho_solve((self._schur_factor, False), right_side, check_finite=False)

    def _invert_schur(self) -> np.ndarray:
        """Return S⁻¹."""
        if not self._minor_size:
            return self._schur_factor
        upper_triangle, _ = lapack.dpotri(self._schur_factor)
        return upper_triangle + np.triu(upper_triangle, 1).T

    def _build_major_blocks(self, weighted_values: np.ndarray) -> np.ndarray:
        """Return the diagonal blocks of A, as major units × major effects × major effects."""
        design = self._design
        blocks = np.empty((self._unit_count, self._block_size, self._block_size))
        effect_pairs = combinations_with_replacement(enumerate(design.major_effects), 2)
        for (row, first), (column, second) in effect_pairs:
            sums = np.bincount(design.major_codes, weighted_values[first] * design.values[second])
            blocks[:, row, column] = sums
            blocks[:, column, row] = sums
        return blocks + np.eye(self._block_size)

    def _build_cross_blocks(self, weighted_values: np.ndarray) -> np.ndarray:
        """Return B, as major units × major effects × minor columns."""
        design = self._design
        block = np.zeros((self._major_size, self._minor_size))
        for effect in design.major_effects:
            self._add_minor_products(block, design.columns[effect], weighted_values[effect])
        return block.reshape(self._unit_count, self._block_size, self._minor_size)

    def _build_minor_block(self, weighted_values: np.ndarray) -> np.ndarray:
        """Return D, as minor columns × minor columns."""
        block = np.eye(self._minor_size)
        for rows, effect in zip(self._minor_columns, self._design.minor_effects, strict=True):
            self._add_minor_products(block, rows, weighted_values[effect])
        return block

    def _add_minor_products(self, block: np.ndarray, rows: np.ndarray, factors: np.ndarray) -> None:
        """Add each trial's factor × its minor columns of Z to its row of `block`, in place."""
        flat_indices = rows * self._minor_size + self._minor_columns
        products = factors * self._design.values[self._design.minor_effects]
        np.add.at(block.reshape(-1), flat_indices.ravel(), products.ravel())
