"""`[[factors]]`: the variables that differ between the trials or the subjects of a study."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from psychexp.errors import UserError
from psychexp.files.settings import Settings
from psychexp.files.text import check_name
from psychexp.formatting import format_list
from psychexp.protocol.columns import escape_condition_name

MAX_LEVELS = 32
POLARITY_SIGNS = {"positive": 1, "negative": -1}
_NUMERIC_RANGES = {
    "duration_ms": (0, 3_600_000),
    "contrast": (0, 10),
    "size": (0.01, 10),
    "rotation_deg": (-360, 360),
}
FactorParameter = Literal[
    "duration_ms", "contrast", "size", "rotation_deg", "polarity", "adaptor", "label"
]
LevelValue = float | str
Cell = tuple[str, ...]  # a level of each factor


class Factor(Settings):
    """A factor that `sets` a parameter, or selects images by a `column` of the manifest."""

    name: str
    sets: FactorParameter | None = None
    column: str | None = None
    levels: dict[str, LevelValue]  # name → value
    between: bool = False
    blocked: bool = False
    shuffle_dimensions: bool = False  # permutes the labels' dimensions for each subject

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str) -> str:
        """Require `name` to be a valid column name that trials.csv does not already use."""
        if not re.fullmatch(r"[^\W\d_]\w*", name):
            raise ValueError(
                "it names a column, so use only letters, digits and _, beginning with a letter;"
                f" got {name!r}"
            )
        if escape_condition_name(name) != name or name in ("identity", "selection"):
            raise ValueError(f"trials.csv already has a column {name}, so choose another name")
        return name

    @field_validator("levels", mode="before")
    @classmethod
    def _convert_level_list(cls, levels: Any) -> Any:
        """Convert a list of values to a table in which each value is its own name."""
        if not isinstance(levels, list | tuple):
            return levels
        names = [f"{value:g}" if isinstance(value, int | float) else str(value) for value in levels]
        if len(set(names)) < len(names):
            raise ValueError(f"the levels must be distinct; got {format_list(names, MAX_LEVELS)}")
        return dict(zip(names, levels, strict=True))

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        """Reject conflicting settings, and an invalid number, name or value of levels."""
        if (self.sets is None) == (self.column is None):
            raise ValueError(
                f"{self.name} needs either `sets` or `column`. To vary anything else, such as the"
                " duration of a blank, use a trial table"
            )
        if not 2 <= len(self.levels) <= MAX_LEVELS:
            raise ValueError(f"{self.name} needs 2 to {MAX_LEVELS} levels; got {len(self.levels)}")
        if self.between and self.blocked:
            raise ValueError(f"{self.name} has between = true, so it cannot have blocked = true")
        if self.sets == "label" and not self.between:
            raise ValueError("a subject learns one set of labels, so add between = true")
        if self.shuffle_dimensions and self.sets != "label":
            raise ValueError('shuffle_dimensions requires a factor that sets "label"')
        if len({name.casefold() for name in self.levels}) < len(self.levels):
            raise ValueError(
                f"two levels of {self.name} differ only in case;"
                f" got {format_list(self.levels, MAX_LEVELS)}"
            )
        for name, value in self.levels.items():
            _validate_level_name(name)
            self._validate_level_value(value)
        return self

    def _validate_level_value(self, value: LevelValue) -> None:
        """Raise `ValueError` if `value` is outside the range of the parameter in `sets`."""
        if self.sets == "polarity" and value not in POLARITY_SIGNS:
            raise ValueError(f"a polarity is {format_list(POLARITY_SIGNS)}, not {value!r}")
        if self.sets in _NUMERIC_RANGES:
            minimum, maximum = _NUMERIC_RANGES[self.sets]
            if isinstance(value, str) or not minimum <= value <= maximum:
                raise ValueError(
                    f"{self.sets} is a number from {minimum} to {maximum}, not {value!r}"
                )

    @property
    def level_values(self) -> dict[str, Any]:
        """Each level's value: a number for a numeric parameter, and otherwise a string."""
        if self.sets in _NUMERIC_RANGES:
            return self.levels
        return {
            name: value if isinstance(value, str) else f"{value:g}"
            for name, value in self.levels.items()
        }

    def resolve_level_names(self, categories: Sequence[str]) -> "Factor":
        """Return a copy with `resolve_level_name` applied to the name of every level.

        Raises:
            ValueError: Two levels resolve to the same name.
        """
        levels = {
            resolve_level_name(name, categories): value for name, value in self.levels.items()
        }
        if len(levels) < len(self.levels):
            raise ValueError(
                f"two levels of {self.name} resolve to the same name;"
                f" got {format_list(self.levels, MAX_LEVELS)}"
            )
        return self.model_copy(update={"levels": levels})


def resolve_level_name(name: str, categories: Sequence[str]) -> str:
    """Return the category for "{first}" or "{second}", and any other `name` without braces."""
    category_names = {"{first}": categories[0], "{second}": categories[1]}
    return category_names.get(name, name.strip("{}"))


def _validate_level_name(name: str) -> None:
    if re.fullmatch(r"-[\d.]+", name):
        return  # a spreadsheet does not evaluate a negative number as a formula
    try:
        check_name(name.strip("{}"), "the level")
    except UserError as error:
        raise ValueError(str(error).rstrip(".")) from None


def enumerate_cells(factors: Iterable[Factor]) -> list[Cell]:
    """Return every combination of the levels of `factors`. No factors give one empty cell."""
    return list(product(*(factor.levels for factor in factors)))


def get_factor_parameters(
    factors: Iterable[Factor], conditions: Mapping[str, str]
) -> dict[str, Any]:
    """Return the value of each parameter that `factors` set under `conditions`."""
    return {
        factor.sets: factor.level_values[conditions[factor.name]]
        for factor in factors
        if factor.sets and conditions.get(factor.name)
    }
