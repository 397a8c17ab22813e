"""Assign each new subject the least used combination of counterbalanced options."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from psychexp.protocol.factors import Cell
from psychexp.protocol.planning.id_series import SeriesPosition


class CounterbalanceAssignment(NamedTuple):
    """The counterbalanced properties of one subject in one phase."""

    group: Cell  # a level of each between-subject factor
    block_order: tuple[Cell, ...]
    keys: tuple[str, ...]


class Dimension(NamedTuple):
    """A property that is counterbalanced over subjects."""

    options: Sequence[Hashable]
    is_key_assignment: bool = False  # if so, it is also balanced regardless of the others


class Counterbalancer:
    """Balances each dimension within every combination of the dimensions before it."""

    def __init__(self, dimensions: Sequence[Dimension]) -> None:
        self._dimensions = dimensions
        self._prefix_counts = Counter[tuple]()  # by the options of the first dimensions
        self._option_counts = Counter[tuple[int, Hashable]]()  # by dimension index and option

    def record_usage(self, options: Sequence[Hashable], count: int = 1) -> None:
        """Add `count` subjects who have one of `options` on each dimension."""
        for index, option in enumerate(options):
            self._prefix_counts[tuple(options[: index + 1])] += count
            self._option_counts[index, option] += count

    def choose_options(
        self, subject: str, rng: np.random.Generator, position: SeriesPosition | None
    ) -> list[Any]:
        """Return the least used option of each dimension.

        The subject's number breaks ties, which keeps two computers without shared files balanced.
        """
        combination_count = math.prod(len(dimension.options) for dimension in self._dimensions)
        number = _get_subject_number(subject, min(combination_count, 2**62), rng)
        if position:
            number = position.number
        chosen_options: list[Hashable] = []
        period = 1  # a tie prefers the next option after this many subject numbers
        for index, dimension in enumerate(self._dimensions):
            options = list(dimension.options)
            # Keys alternate, so reversing an even number of combinations already swaps them.
            if (
                position
                and position.is_reversed
                and (period % 2 or not dimension.is_key_assignment)
            ):
                options.reverse()
            start = (number - 1) // period % len(options)
            options = options[start:] + options[:start]
            usages = [self._get_usage(chosen_options, index, option) for option in options]
            chosen_options.append(options[usages.index(min(usages))])
            period *= len(options)
        return chosen_options

    def _get_usage(self, prefix: list[Hashable], index: int, option: Hashable) -> tuple[int, int]:
        is_key_assignment = self._dimensions[index].is_key_assignment
        overall_count = self._option_counts[index, option] if is_key_assignment else 0
        return self._prefix_counts[*prefix, option], overall_count


def _get_subject_number(subject: str, option_count: int, rng: np.random.Generator) -> int:
    """Return the last number in the id `subject`, or a random one below `option_count`."""
    if numbers := re.findall(r"\d+", subject):
        return int(numbers[-1])
    if option_count > 1:
        return int(rng.integers(option_count))
    return 0
