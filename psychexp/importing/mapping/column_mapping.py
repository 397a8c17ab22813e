"""The mapping from a log's columns to trial fields, and the functions that read cells with it."""

import re
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, field_validator, model_validator

from psychexp.files.grids import factorize_column
from psychexp.files.numbers import MISSING_VALUE_TEXTS, normalize_number
from psychexp.files.settings import Settings, define_optional_field
from psychexp.files.tables import TextTable
from psychexp.importing.mapping.image_names import get_field_names, validate_pattern
from psychexp.protocol.keyboards import normalize_key_name
from psychexp.protocol.tasks import IMAGE_SEPARATOR, ResponseKind

# The trial fields that a column of a log can supply.
ROLES = ("stimulus", "label", "response", "rt", "confidence")
# The options that say what kind of response a log has.
TASK_OPTIONS = ("rating", "alternatives", "go", "categories", "midpoint")
# Matches the name of a column of confidence ratings.
CONFIDENCE_NAME_PATTERN = re.compile("conf|sure|certain", re.IGNORECASE)
# Every capitalisation of every missing value, so that a cell is tested without `casefold`.
_MISSING_CASE_VARIANTS = {
    "".join(letters)
    for word in MISSING_VALUE_TEXTS
    for letters in product(*({letter, letter.upper()} for letter in word))
}
_CONTINUE_KEYS = {"space", "return", "enter", " "}


class ColumnMapping(Settings):
    """The options of an import, which are saved as `import.toml` for the next batch.

    A role may have several columns, or a pattern with *, if each row fills only one of them.
    """

    format: str = "table"
    layout: str | None = None  # a hash of the log's column names
    header: bool = True
    variable: str | None = None  # the MATLAB variable that holds the trials
    subject: str | None = None
    subject_from_name: str | None = None
    pooled: bool = False
    ids_per: Literal["study", "folder", "file"] | None = None  # the scope of a subject id
    session: str | None = None
    stimulus: tuple[str, ...] = ()
    label: tuple[str, ...] = ()
    response: tuple[str, ...] = ()
    rt: tuple[str, ...] = ()
    confidence: tuple[str, ...] = ()
    accuracy: tuple[str, ...] = ()  # whether the response was correct; implies the label
    rating: tuple[str, ...] = define_optional_field(())  # the columns of a graded response
    scale: tuple[float, float] | None = None  # its lowest and highest value
    alternatives: tuple[str, ...] = define_optional_field(())  # the images to choose from
    display: tuple[str, ...] = define_optional_field(())  # the images of a trial, in other tasks
    go: tuple[str, ...] = define_optional_field(())  # the labels that call for a response
    categories: tuple[str, ...] = define_optional_field(())
    name_pattern: str | None = None
    first_press: bool = False
    all_correct: bool = Field(default=False, exclude=True)  # applies to one batch only
    # The time in ms from the stimulus onset to a screen that accepts late responses.
    late_onset: Annotated[float, Field(ge=0, allow_inf_nan=False)] | Literal["none"] | None = None
    # Rows with the previous row's response and RT. The choice applies to one batch only.
    repeats: Literal["keep", "drop"] | None = Field(default=None, exclude=True)
    restarts: Literal["block", "session", "subject"] | None = None  # of the trial counter
    allow: tuple[
        Literal["two-labels", "changing-fields", "unused-codes", "numeric-names"], ...
    ] = ()
    partial: tuple[Literal["stimulus", "label", "response", "rt", "confidence"], ...] = ()
    rt_unit: Literal["s", "ms"] | None = None
    codes: dict[str, str] = Field(default_factory=dict)
    label_codes: dict[str, str] = Field(default_factory=dict)
    swap: str | None = None
    midpoint: float | None = None
    high: str | None = None
    confidence_order: tuple[str, ...] = ()
    missing: tuple[float, ...] = ()
    only: tuple[str, ...] = ()
    practice: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    participants: Path | None = Field(default=None, exclude=True)
    skip: tuple[str, ...] = Field(default=(), exclude=True)

    @field_validator(
        *ROLES,
        "confidence_order",
        "only",
        "practice",
        "keep",
        "partial",
        "allow",
        "accuracy",
        "rating",
        "skip",
        mode="before",
    )
    @classmethod
    def _parse_list(cls, value: Any) -> Any:
        """Accept a single string as a list of one item, and "none" as no item."""
        items = [value] if isinstance(value, str) else value
        return [item for item in items if item != "none"]

    @field_validator("alternatives", "display", "go", "categories", "scale", mode="before")
    @classmethod
    def _split_commas(cls, value: Any) -> Any:
        """Accept a comma-separated string as a list."""
        if not isinstance(value, str):
            return value
        return [item.strip() for item in value.split(",") if item.strip()]

    @field_validator("scale")
    @classmethod
    def _validate_scale(cls, scale: tuple[float, float] | None) -> tuple[float, float] | None:
        if scale and scale[0] >= scale[1]:
            raise ValueError(f"give the lowest rating, then the highest; got {list(scale)}")
        return scale

    @model_validator(mode="after")
    def _validate_single_task(self) -> Self:
        option_names = [name for name in TASK_OPTIONS if getattr(self, name) not in (None, ())]
        if len(option_names) > 1 and option_names != ["categories", "midpoint"]:
            raise ValueError(
                f"--{option_names[0]} and --{option_names[1]} describe different tasks. Give one"
            )
        return self

    @field_validator("subject_from_name")
    @classmethod
    def _validate_regex(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression ({error})") from None
        return pattern

    @field_validator("name_pattern")
    @classmethod
    def _validate_name_pattern(cls, pattern: str | None) -> str | None:
        if pattern is None or pattern == "none":
            return None
        validate_pattern(pattern)
        return pattern

    @property
    def response_kind(self) -> ResponseKind:
        """The kind of task that the options describe."""
        if self.rating:
            return "rating"
        if self.alternatives:
            return "choice"
        return "go-no-go" if self.go else "category"

    @property
    def display_columns(self) -> tuple[str, ...]:
        """The columns of the images, if a trial shows several."""
        return self.alternatives or self.display

    @property
    def derives_response(self) -> bool:
        """Whether the response is derived from the accuracy column and the label."""
        return bool(self.accuracy) and self.response == self.accuracy

    @property
    def has_label_field(self) -> bool:
        """Whether `name_pattern` has the field `{label}`."""
        return "label" in get_field_names(self.name_pattern)

    @property
    def role_patterns(self) -> list[str]:
        """The column names and patterns of all `ROLES`."""
        return [pattern for role in ROLES for pattern in getattr(self, role)]

    def matches_table(self, table: TextTable) -> bool:
        """Return whether `table` has the columns of the subject, the accuracy and all roles."""
        patterns = [self.subject, *self.accuracy, *self.role_patterns]
        return all(match_columns(table, pattern) for pattern in patterns if pattern)


def match_columns(table: TextTable, pattern: str) -> list[str]:
    """Return the columns of `table` that match `pattern`, a name that may contain *."""
    if "*" in pattern:
        return [name for name in table.cells if fnmatchcase(name.casefold(), pattern.casefold())]
    name = table.find_column(pattern)
    return [name] if name else []


def resolve_columns(table: TextTable, patterns: tuple[str, ...]) -> list[str]:
    """Return the distinct columns of `table` that match `patterns`, in order.

    Raises:
        UserError: If a pattern matches no column.
    """
    names = []
    for pattern in patterns:
        names += match_columns(table, pattern) or [table.require_column(pattern)]
    return list(dict.fromkeys(names))


def map_unique_values(cells: pd.Series, function: Callable[[Any], Any]) -> pd.Series:
    """Return `cells.map(function)`, but call `function` only once for each distinct value."""
    value_indices, unique_values = factorize_column(cells)
    results = pd.Series(list(map(function, unique_values))).array
    return pd.Series(
        results.take(value_indices), cells.index, results.dtype, cells.name, copy=False
    )


def get_first_item(cell: str) -> str:
    """Return the first item of a cell that holds a list, or else `cell`.

    PsychoPy writes ['m'] or [0.53] when it stores all keys. The first is the response.
    """
    if not cell.startswith("["):
        return cell
    match = re.fullmatch(r"""\[\s*(?:'([^']*)'|"([^"]*)"|([^,\]]*))(?:,.*)?\]""", cell)
    return "".join(match.groups("")).strip() if match else cell


def get_first_items(cells: pd.Series) -> pd.Series:
    """Apply `get_first_item` to each of `cells`."""
    may_have_lists = "[" in "".join(cells.tolist())
    return map_unique_values(cells, get_first_item) if may_have_lists else cells


def join_display_cells(image_columns: pd.DataFrame) -> pd.Series:
    """Return each row's images, joined by `IMAGE_SEPARATOR`, or "" for a row without any.

    A cell may hold a list, as in ["a.png", "b.png"]. A missing image leaves its position empty.
    """
    columns = [map_unique_values(cells, _join_list).tolist() for _, cells in image_columns.items()]
    displays = [IMAGE_SEPARATOR.join(row) if any(row) else "" for row in zip(*columns, strict=True)]
    return pd.Series(displays, image_columns.index, object)


def _join_list(cell: str) -> str:
    if cell in _MISSING_CASE_VARIANTS:
        return ""
    if not (cell.startswith("[") and cell.endswith("]")):
        return cell
    items = cell[1:-1].replace('\\"', '"').split(",")
    return IMAGE_SEPARATOR.join(item.strip("'\" ") for item in items)


def normalize_code(cell: str) -> str:
    """Return the canonical form of a key or code: Z is z, and 1.0 or 1,00 is 1."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", normalize_key_name(cell.replace("−", "-")))


def find_filled_cells(cells: pd.Series) -> pd.Series:
    """Return the mask of the `cells` that hold no missing value, such as NA or None."""
    texts = get_first_items(cells).tolist()
    is_missing = np.fromiter(map(_MISSING_CASE_VARIANTS.__contains__, texts), bool, len(cells))
    return pd.Series(~is_missing, cells.index, name=cells.name)


def get_unique_values(table: TextTable, name: str) -> set[str]:
    """Return the distinct values of the column `name`, without missing ones."""
    cells = table.cells[name].drop_duplicates()
    return {get_first_item(cell) for cell in cells[find_filled_cells(cells)]}


def get_pressed_keys(table: TextTable, name: str) -> set[str]:
    """Return the values of the column `name`, without keys that only advance to the next screen."""
    return get_unique_values(table, name) - _CONTINUE_KEYS


def match_rows(table: TextTable, condition: str) -> pd.Series:
    """Return the mask of the rows that satisfy `condition`.

    COLUMN=A|B selects the rows with one of these values, in which * is a wildcard. COLUMN alone
    selects the rows that are not empty.
    """
    name, separator, alternatives = condition.partition("=")
    cells = table.cells[table.require_column(name)]
    if not separator:
        return cells != ""
    patterns = alternatives.casefold().split("|")
    numbers = set(map(normalize_number, patterns))

    def matches_cell(cell: str) -> bool:
        text = cell.casefold()
        if normalize_number(text) in numbers:
            return True
        return any(fnmatchcase(text, pattern) for pattern in patterns)

    return map_unique_values(cells, matches_cell).astype(bool)


def get_condition_column(condition: str) -> str:
    """Return the COLUMN of the condition COLUMN=A|B."""
    return condition.partition("=")[0]


def split_condition(condition: str) -> list[str]:
    """Return one condition for each value: COLUMN=A|B gives COLUMN=A and COLUMN=B."""
    name, separator, alternatives = condition.partition("=")
    return [f"{name}{separator}{value}" for value in alternatives.split("|")]


def normalize_sign_keys(table: TextTable, codes: Collection[str]) -> TextTable:
    """Replace the keys . and - with their names if `codes` has them, so that they are not missing.

    Only columns that hold nothing but keys in `codes` are changed.
    """
    key_names = {sign: normalize_code(sign) for sign in ".-" if normalize_code(sign) in codes}
    if not key_names:
        return table
    key_columns = {}
    for name, cells in table.cells.items():
        keys = get_unique_values(table, name)
        if keys and all(normalize_code(key) in codes for key in keys):
            key_columns[name] = map_unique_values(cells, lambda cell: key_names.get(cell, cell))
    return TextTable(table.path, table.cells.assign(**key_columns))
