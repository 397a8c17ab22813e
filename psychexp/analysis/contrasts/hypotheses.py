"""The contrasts that follow up an effect, and those that analysis.toml plans."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from psychexp.analysis.data.design import INTERACTION_SEPARATOR, ContrastDesign
from psychexp.analysis.settings import ContrastSettings, PlannedContrast
from psychexp.errors import UnavailableError, UserError
from psychexp.formatting import format_list

MAX_LEVELS_FOR_ALL_PAIRS = 4  # with more, each level is compared with the first alone
MAX_FOLLOW_UPS = 49  # of one effect


@dataclass(frozen=True)
class Contrast:
    """A weighted sum of cell means. A cell's weight is the product of its levels' weights."""

    weights: Mapping[str, Mapping[str, float]]  # factor → level → weight
    at: Mapping[str, str] = field(default_factory=dict)  # factor → the one level that is used

    def get_names(self) -> dict[str, str]:
        """Return the `factor`, `level`, `reference` and `at` that identify its rows in a table."""

        def join_levels(sign: int) -> str:
            return INTERACTION_SEPARATOR.join(
                ", ".join(level for level, weight in weights.items() if sign * weight > 0)
                for weights in self.weights.values()
            )

        return {
            "factor": INTERACTION_SEPARATOR.join(self.weights),
            "level": join_levels(1),
            "reference": join_levels(-1),
            "at": ", ".join(f"{factor} = {level}" for factor, level in self.at.items()),
        }

    @property
    def is_pairwise(self) -> bool:
        return all(sorted(weights.values()) == [-1, 1] for weights in self.weights.values())

    @property
    def is_difference(self) -> bool:
        """Whether it is one level of one factor minus another."""
        return self.is_pairwise and len(self.weights) == 1

    def get_vectors(self, design: ContrastDesign) -> dict[str, np.ndarray]:
        """Return a 1 × levels array of weights for each factor that it names."""
        weights = {**self.weights, **{factor: {level: 1} for factor, level in self.at.items()}}
        return {
            factor: np.array(
                [[level_weights.get(level, 0.0) for level in design.testable[factor].levels]]
            )
            for factor, level_weights in weights.items()
        }


def list_follow_ups(design: ContrastDesign, effect: Sequence[str]) -> list[Contrast]:
    """Return the differences between pairs of levels, or for an interaction their products."""
    pairs = [list(_iterate_pairs(design.testable[factor].levels)) for factor in effect]
    if np.prod([len(factor_pairs) for factor_pairs in pairs]) > MAX_FOLLOW_UPS:
        return []
    return [Contrast(dict(zip(effect, weights, strict=True))) for weights in product(*pairs)]


def list_simple_effects(design: ContrastDesign, pair: Sequence[str]) -> Iterator[Contrast]:
    """Yield the follow-ups of each factor of `pair` at each level of the other."""
    for factor, other_factor in (pair, pair[::-1]):
        for contrast in list_follow_ups(design, [factor]):
            for level in design.testable[other_factor].levels:
                yield Contrast(contrast.weights, {other_factor: level})


def _iterate_pairs(levels: Sequence[str]) -> Iterator[dict[str, float]]:
    for reference, level in combinations(levels, 2):
        if len(levels) <= MAX_LEVELS_FOR_ALL_PAIRS or reference == levels[0]:
            yield {reference: -1, level: 1}


class ResolvedPlan(NamedTuple):
    """One entry of `[[contrasts.planned]]`: a whole effect, or one contrast of its cells."""

    rank: int  # from 1
    name: str
    measure: str
    effect: tuple[str, ...]
    contrast: Contrast | None


def resolve_plan(
    rank: int,
    planned_contrast: PlannedContrast,
    measure: str,
    design: ContrastDesign,
    settings: ContrastSettings,
) -> ResolvedPlan:
    """Return `planned_contrast` with its levels under their display names.

    Raises:
        UnavailableError: A factor or level that it needs has too few subjects so far.
        UserError: It names a level that does not occur, or its weights are incomplete.
    """
    for factor in [*planned_contrast.effect, *planned_contrast.at]:
        if factor not in design.testable:
            reason = design.untested.get(factor, "Two of its levels need two or more subjects.")
            raise UnavailableError(f"{factor} cannot be tested. {reason}")
    if not (planned_contrast.weights or planned_contrast.at):
        return ResolvedPlan(rank, planned_contrast.name, measure, planned_contrast.effect, None)

    def resolve_level(factor: str, level: str) -> str:
        """Return the display name of `level`, which must be a testable level of `factor`."""
        display_name = settings.levels.get(factor, {}).get(level, level)
        display_name = design.level_aliases.get(factor, {}).get(display_name, display_name)
        levels = design.testable[factor].levels
        if display_name in levels:
            return display_name
        if factor in design.factors and display_name in design.trials[factor].cat.categories:
            raise UnavailableError(f"The level {level} of {factor} needs two or more subjects.")
        raise UserError(
            f"analysis.toml: planned contrast {rank} names the level {level!r} of {factor}, but"
            f" the levels are {format_list(levels)}."
        )

    weights = {}
    for factor in planned_contrast.effect:
        levels = design.testable[factor].levels
        if factor not in planned_contrast.weights and len(levels) > 2:
            raise UserError(
                f"analysis.toml: planned contrast {rank} needs weights.{factor}, since that factor"
                f" has {len(levels)} levels."
            )
        level_weights = planned_contrast.weights.get(factor, {levels[0]: -1, levels[1]: 1})
        weights[factor] = {
            resolve_level(factor, level): weight
            for level, weight in level_weights.items()
            if weight
        }
    at = {factor: resolve_level(factor, level) for factor, level in planned_contrast.at.items()}
    return ResolvedPlan(
        rank, planned_contrast.name, measure, planned_contrast.effect, Contrast(weights, at)
    )
