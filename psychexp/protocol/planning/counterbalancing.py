"""The division of subjects and stimuli among the factors' cells, and the order of blocks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from psychexp.errors import UserError
from psychexp.formatting import format_list, join_with_conjunction
from psychexp.protocol.factors import Cell, Factor, enumerate_cells
from psychexp.protocol.planning.stimulus_pool import StimulusPool
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.stimuli.names import normalize_names

ManifestColumns = Mapping[str, Mapping[str, str]]  # column → stimulus name → value
T = TypeVar("T")


class FactorRoles:
    """A protocol's factors, grouped by their role in a plan."""

    def __init__(self, protocol: ProtocolSettings) -> None:
        self._protocol = protocol
        self._within_factors = [factor for factor in protocol.factors if not factor.between]
        self.between_factors = [factor for factor in protocol.factors if factor.between]
        self.blocked_factors = [factor for factor in protocol.factors if factor.blocked]

    @property
    def stimulus_factors(self) -> list[Factor]:
        """The within-subject factors on which each stimulus has a fixed level."""
        return [factor for factor in self._within_factors if factor.column]

    @property
    def rotating_factors(self) -> list[Factor]:
        """The within-subject factors whose levels each stimulus rotates through."""
        return [factor for factor in self._within_factors if factor.sets]

    def select_levels(self, cell: Cell, factors: Iterable[Factor]) -> Cell:
        """Return the levels that `cell` has on `factors`."""
        conditions = self._protocol.get_cell_conditions(cell)
        return tuple(conditions.get(factor.name, "") for factor in factors)

    def build_cell(self, group: Cell, stimulus_levels: Cell, rotating_levels: Cell) -> Cell:
        """Return the levels of the three roles as one cell, in the protocol's order of factors."""
        factors = (*self.between_factors, *self.stimulus_factors, *self.rotating_factors)
        levels = (*group, *stimulus_levels, *rotating_levels)
        conditions = {factor.name: level for factor, level in zip(factors, levels, strict=True)}
        return tuple(conditions[factor.name] for factor in self._protocol.factors)

    def build_pool(
        self,
        group: Cell,
        labels: Mapping[str, str],
        identities: Mapping[str, str],
        columns: ManifestColumns,
    ) -> StimulusPool:
        """Return the stimuli for `group`, which has a level of each between-subject factor."""
        group_conditions = {
            factor.name: level for factor, level in zip(self.between_factors, group, strict=True)
        }
        categories = self._protocol.categories
        weights = self._protocol.category_weights
        label_column = self._protocol.get_label_column(group_conditions)
        if label_column != "label":
            category_names = {category: category for category in categories}
            labels = _read_levels(columns, label_column, category_names, is_label_column=True)

        names = [name for name in labels if labels[name] in (*weights, "")]
        levels_by_factor = {}
        for factor in self._protocol.factors:
            if not factor.column:
                continue
            level_names = {value: level for level, value in factor.level_values.items()}
            levels = _read_levels(columns, factor.column, level_names)
            levels_by_factor[factor.name] = levels
            names = [name for name in names if levels[name]]
            if factor.between:
                names = [name for name in names if levels[name] == group_conditions[factor.name]]

        stratum_columns = [labels]
        stratum_columns += [levels_by_factor[factor.name] for factor in self.stimulus_factors]
        strata = {name: tuple(column[name] for column in stratum_columns) for name in names}
        return StimulusPool(strata, identities, weights, enumerate_cells(self.stimulus_factors))

    def require_balance(self, pool: StimulusPool) -> None:
        """Raise `UserError` unless all cells get the same number of trials of each category."""
        settings = self._protocol.trials
        rotating_cell_count = len(enumerate_cells(self.rotating_factors))
        divisor = len(pool.cells)
        # Stimuli that rotate through every level equally need not be divided among the levels.
        if (settings.blocks * settings.repeats) % rotating_cell_count:
            divisor *= rotating_cell_count

        def is_balanced(stimulus_count: int) -> bool:
            quotas = pool.get_label_quotas(stimulus_count)
            return all(quota % divisor == 0 for quota in quotas.values())

        if is_balanced(settings.faces):
            return

        lower_count = next(filter(is_balanced, range(settings.faces, 0, -1)), 0)
        total_weight = sum(pool.category_weights.values())
        higher_counts = range(settings.faces, settings.faces + 2 * total_weight * divisor)
        higher_count = next(filter(is_balanced, higher_counts), 0)
        valid_counts = [str(count) for count in (lower_count, higher_count) if count]
        suggestions = []
        if valid_counts:
            suggestions.append(f"trials.faces to {' or '.join(valid_counts)}")
        if not self.stimulus_factors:
            suggestions.append(f"trials.repeats to a multiple of {rotating_cell_count}")

        within_factors = [*self.stimulus_factors, *self.rotating_factors]
        cell_count = math.prod(len(factor.levels) for factor in within_factors)
        design = " × ".join(factor.name for factor in within_factors)
        label_counts = join_with_conjunction(
            f"{quota} {label or 'unlabelled'}"
            for label, quota in pool.get_label_quotas(settings.faces).items()
            if quota
        )
        raise UserError(
            f"protocol.toml: {label_counts} faces cannot be divided evenly among the {cell_count}"
            f" cells of {design}. Set {', or '.join(suggestions)}."
        )

    @property
    def block_orders(self) -> list[tuple[Cell, ...]]:
        """The counterbalanced orders of the cells of the blocked factors."""
        return list_williams_orders(enumerate_cells(self.blocked_factors))


def list_williams_orders(entries: Sequence[T]) -> list[tuple[T, ...]]:
    """Return the rows of a Williams square over `entries`.

    Each entry is equally often at each position, and equally often after each other entry.
    """
    count = len(entries)
    # 0, 1, −1, 2, −2, …
    offsets = [(index + 1) // 2 if index % 2 else -(index // 2) for index in range(count)]
    orders = [
        tuple(entries[(start + offset) % count] for offset in offsets) for start in range(count)
    ]
    if count % 2:
        orders += [order[::-1] for order in orders]
    return list(dict.fromkeys(orders)) or [()]


def assign_cells(costs: np.ndarray) -> Sequence[int]:
    """Return a cell index for each stimulus, with equal numbers in each cell, at minimum cost.

    `costs` is stimuli × cells.
    """
    stimulus_count, cell_count = costs.shape
    if cell_count == 1:
        return [0] * stimulus_count
    from scipy.optimize import linear_sum_assignment

    slots_per_cell = math.ceil(stimulus_count / cell_count)
    slot_cells = np.tile(np.arange(cell_count), slots_per_cell)
    _, slot_indices = linear_sum_assignment(costs[:, slot_cells])
    return slot_cells[slot_indices].tolist()


def _read_levels(
    columns: ManifestColumns,
    column: str,
    level_names: Mapping[str, str],
    is_label_column: bool = False,
) -> dict[str, str]:
    """Return each stimulus's level in `column`, or "" if `level_names` lacks its value.

    `level_names` maps values to levels. A label column may contain no other value, and any other
    column must contain all of them.
    """
    if column not in columns:
        raise UserError(
            f"protocol.toml needs the column {column!r}, but manifest.csv has only"
            f" {format_list(columns, 20)}."
        )
    values = normalize_names(columns[column].values(), level_names)
    if is_label_column:
        is_valid = set(values) <= {*level_names, ""}
    else:
        is_valid = set(level_names) <= set(values)
    if not is_valid:
        raise UserError(
            f"protocol.toml expects {format_list(level_names)} in the column {column!r} of"
            f" manifest.csv, which has {format_list(sorted(set(values) - {''}), 12)}."
        )
    return {
        stimulus: level_names.get(value, "")
        for stimulus, value in zip(columns[column], values, strict=True)
    }
