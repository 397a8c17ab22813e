"""Parsing of numbers with a decimal point or a decimal comma, and with thousands separators."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd
from pydantic_core import SchemaValidator, core_schema

from psychexp.errors import UserError
from psychexp.files.grids import factorize_column

NUMBER_PREFIX_PATTERN = r"[-+−]?[.,]?\d"
MISSING_VALUE_TEXTS = {
    "",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "none",
    "null",
    "undefined",
    "-",
    "–",
    "—",
    ".",
    "[]",
}
# Rounds as `float` does, in less than half its time. Text that it cannot parse becomes NaN.
_parse_standard_floats = SchemaValidator(
    core_schema.list_schema(
        core_schema.with_default_schema(
            core_schema.float_schema(), default=np.nan, on_error="default"
        )
    )
).validate_python
# An integer with groups of three digits, by thousands separator.
_GROUPED_INTEGER = {
    separator: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:{re.escape(separator)}\d{{3}})+")
    for separator in ".,"
}
_GROUP_SPACING = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))|^'")
# By decimal separator, the translation to a decimal point. It also invalidates underscores, since
# Python would parse 1_0 as 10.
_TO_DECIMAL_POINT = {".": str.maketrans("_", "?"), ",": str.maketrans("_,.", "?.,")}
_DECIMAL = re.compile(r"([-−]?)(\d+)(?:[.,](\d+))?")

CellLocator = Callable[[str], str]  # returns the location of a cell's text, for an error message


def _normalize_typography(cell: str) -> str:
    """Remove grouping spaces and apostrophes, and replace a typographic minus sign."""
    return _GROUP_SPACING.sub("", cell).replace("−", "-")


def _detect_decimal_separator(
    cells: list[str], candidates: list[str], locate_cell: CellLocator
) -> str:
    """Return the decimal separator of a column, since a cell such as 1,234 alone is ambiguous.

    Raises:
        UserError: No cell resolves the ambiguity.
    """
    ambiguous_cells = {}  # by separator
    for separator in candidates:
        other_separator = "," if separator == "." else "."
        for cell in cells:
            if (
                cell.rfind(separator) > cell.rfind(other_separator)
                and cell not in MISSING_VALUE_TEXTS
            ):
                if not _GROUPED_INTEGER[separator].fullmatch(_normalize_typography(cell)):
                    return separator
                ambiguous_cells[separator] = cell
    if "," in ambiguous_cells:
        ambiguous_cell = ambiguous_cells[","]
    elif "." in ambiguous_cells and any(re.fullmatch(r"'?\d{3}", cell) for cell in cells):
        # 1.234 is a decimal, unless the column also has values such as 987.
        ambiguous_cell = ambiguous_cells["."]
    else:
        return "."
    raise UserError(
        f"{locate_cell(ambiguous_cell)}: {ambiguous_cell!r} could be a decimal or a number in the "
        "thousands. Save the column with decimal points and no thousands separators."
    )


def _parse_formatted_float(text: str) -> float:
    """Parse a number with thousands separators or a typographic sign. Return NaN if invalid."""
    text = _normalize_typography(text)
    if _GROUPED_INTEGER[","].fullmatch(text.partition(".")[0]):
        text = text.replace(",", "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return np.nan


def _make_parse_error(cell: str, locate_cell: CellLocator) -> UserError:
    return UserError(f"{locate_cell(cell)}: {cell!r} is not a number. Correct or empty it.")


def parse_floats(cells: list[str], locate_cell: CellLocator) -> np.ndarray:
    """Return the `cells` of one column as floats, with NaN for the spellings of a missing value.

    Raises:
        UserError: A cell is not a finite number, or the decimal separator is ambiguous.
    """
    joined_cells = "\0".join(cells)
    candidates = [separator for separator in ".," if separator in joined_cells]
    decimal_separator = _detect_decimal_separator(cells, candidates, locate_cell)
    texts = cells
    if decimal_separator == "," or "_" in joined_cells:
        texts = joined_cells.translate(_TO_DECIMAL_POINT[decimal_separator]).split("\0")
        if len(texts) > len(cells):
            raise _make_parse_error(next(cell for cell in cells if "\0" in cell), locate_cell)
    values = np.fromiter(_parse_standard_floats(texts), float, len(cells))
    for index in np.flatnonzero(~np.isfinite(values)).tolist():
        if cells[index].casefold() not in MISSING_VALUE_TEXTS:
            values[index] = _parse_formatted_float(texts[index])
            if not np.isfinite(values[index]):
                raise _make_parse_error(cells[index], locate_cell)
    return values


def parse_numbers(cells: pd.Series, location: str) -> pd.Series:
    """Apply `parse_floats` to a series. An error names `location` and the row's index label."""

    def locate_cell(cell: str) -> str:
        return f"{location}, row {cells.index[cells == cell][0]}"

    codes, unique_texts = factorize_column(cells)
    values = parse_floats(unique_texts, locate_cell)
    return pd.Series(values[codes], cells.index, name=cells.name)


def is_decimal(text: str) -> bool:
    """Return whether `text` is a number without an exponent or grouping, such as -1 or 0,5."""
    return bool(_DECIMAL.fullmatch(text))


def normalize_number(text: str) -> str:
    """Return the canonical spelling of a decimal: -1.0 is -1, and 0,50 is 0.5.

    Leading zeros (007), an ambiguous comma (1,000) and any other text are unchanged.
    """
    match = _DECIMAL.fullmatch(text)
    if not match or _GROUPED_INTEGER[","].fullmatch(text):
        return text
    sign, integer, fraction = match.groups("")
    magnitude = f"{integer}.{fraction.rstrip('0')}".removesuffix(".")
    return f"-{magnitude}" if sign and magnitude != "0" else magnitude


def normalize_integer(text: str) -> str:
    """Return an identifier without the zero fraction that a float column added: 11.0 is 11."""
    return re.sub(r"^(\d+)(?:\.0+|,00?)$", r"\1", text)
