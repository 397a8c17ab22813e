"""The table reader for delimited text, workbooks and JSON. Every cell is read as text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from psychexp.errors import UserError
from psychexp.files.delimited import iter_validated_batches, split_rows, strip_comments
from psychexp.files.grids import Rows, build_grid, find_equal_rows, iter_batches, sample_first_rows
from psychexp.files.numbers import parse_floats, parse_numbers
from psychexp.files.records import MAX_COLUMNS, MAX_ROWS, tabulate_json
from psychexp.files.sheets import HEADER_SEARCH_ROWS, find_data_sheets, read_sheets
from psychexp.files.text import read_text
from psychexp.formatting import format_list

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xls", ".ods"}
_JSON_SUFFIXES = {".json", ".jsonl"}
TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", *_JSON_SUFFIXES, *WORKBOOK_SUFFIXES}
# Commas and spaces also occur inside cells, so they come last and lose ties.
_DELIMITERS = "\t;|, "
_DIALECT_SAMPLE_CHARACTERS = 4_000_000
_NUMERIC_CELL = re.compile(r"[\d.,+\-−eE]+|(?i:nan)")
_MIN_SPLIT_FRACTION = 0.6  # of the rows, which a delimiter must split


class EmptyTableError(UserError):
    """The file contains no rows of data."""


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case and Unicode NFC, without whitespace, underscores and hyphens."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", name).casefold())


@lru_cache
def _normalize_column_names(names: tuple[str, ...]) -> list[str]:
    return list(map(normalize_column_name, names))


@dataclass(frozen=True)
class TextTable:
    """Text cells, indexed by their row number in the file."""

    path: Path
    cells: pd.DataFrame
    preamble: tuple[tuple[str, ...], ...] = ()  # the rows above the header

    @property
    def column_arrays(self) -> dict[str, np.ndarray]:
        """The cells by column name. For thousands of columns this is much faster than series."""
        return dict(zip(self.cells.columns.tolist(), self.cells.to_numpy(object).T, strict=True))

    def find_column(self, *names: str) -> str | None:
        """Return the table's spelling of the first of `names` that it has, or None.

        Names are compared by `normalize_column_name`, and an exact match takes precedence.

        Raises:
            UserError: Several columns match that name.
        """
        column_names = self.cells.columns.tolist()
        normalized_names = _normalize_column_names(tuple(column_names))
        for name in names:
            normalized_name = normalize_column_name(name)
            if normalized_name not in normalized_names:
                continue
            is_match = [candidate == normalized_name for candidate in normalized_names]
            matches = list(compress(column_names, is_match))
            if name in matches:
                matches = [name]
            if len(matches) > 1 or f"{matches[0]} (2)" in column_names:
                raise UserError(f"{self.path}: two columns are called {name!r}. Rename one.")
            return matches[0]
        return None

    def require_column(self, *names: str) -> str:
        """Return the table's spelling of the first of `names` that it has, or raise `UserError`."""
        column_name = self.find_column(*names)
        if column_name is None:
            raise UserError(
                f"{self.path}: there is no column {names[0]!r}. "
                f"Its columns are {format_list(self.cells, 30)}."
            )
        return column_name

    def parse_column(self, column_name: str) -> pd.Series:
        """Return a column as floats, with NaN for missing values."""
        return parse_numbers(self.cells[column_name], f"{self.path}, column {column_name!r}")

    def parse_matrix(self, column_names: list[str]) -> np.ndarray:
        """Return columns as floats of shape (rows, columns), each with its own decimal separator.

        Raises:
            UserError: A value is missing or is not a number.
        """
        arrays = self.column_arrays
        values = np.empty((len(column_names), len(self.cells)))
        for column_index, name in enumerate(column_names):
            values[column_index] = self._parse_cells(name, arrays[name].tolist())
        missing_indices = np.argwhere(np.isnan(values))
        if len(missing_indices):
            column_index, row_index = missing_indices[0]
            location = self._format_location(column_names[column_index], row_index)
            raise UserError(f"{location}: fill in the empty cell.")
        return np.ascontiguousarray(values.T)

    def _parse_cells(self, column_name: str, cells: list[str]) -> np.ndarray:
        return parse_floats(
            cells, lambda cell: self._format_location(column_name, cells.index(cell))
        )

    def _format_location(self, column_name: str, row_index: int) -> str:
        return f"{self.path}, column {column_name!r}, row {self.cells.index[row_index]}"


def read_table(
    path: Path,
    expected_columns: Collection[str] = (),
    header: bool | None = True,
    text: str | None = None,
) -> TextTable:
    """Read a table, skipping titles, comments, empty rows and empty columns.

    Args:
        path: The file, whose suffix selects the parser.
        expected_columns: Column names that help to identify the sheet and the header row.
        header: Whether there is a header row. Without one, the columns are named 1, 2, …. With
            None, there is a header unless the first row is numeric.
        text: The content of a text file, if the caller has already read it.
    """
    suffix = path.suffix.lower()
    expected_names = set(map(normalize_column_name, expected_columns))
    if suffix in WORKBOOK_SUFFIXES:
        grid = _clean_cells(_read_data_sheet(path, expected_names), path)
        return _apply_header(grid, MAX_COLUMNS, expected_names, header, path)
    if text is None:
        text = read_text(path)
    if suffix in _JSON_SUFFIXES:
        return TextTable(path, _clean_cells(tabulate_json(text, path), path))
    grid, modal_width = _parse_delimited_text(text, path)
    return _apply_header(grid, modal_width, expected_names, header, path)


def build_text_table(path: Path, cells: pd.DataFrame) -> TextTable:
    """Return a table of the `cells` that another reader extracted from the file at `path`."""
    return TextTable(path, _clean_cells(cells.reset_index(drop=True), path))


def _clean_cells(cells: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Return `cells` as stripped text, with the rows numbered from 1 and empty rows dropped."""
    rows = (list(map(str, row)) for row in cells.to_numpy(object, na_value=""))
    row_count, column_count = cells.shape
    grid = build_grid(iter_batches(rows, column_count), column_count, row_count)
    return _drop_empty_rows(grid, cells.columns, path)


def _drop_empty_rows(grid: np.ndarray, column_names: Iterable[object], path: Path) -> pd.DataFrame:
    """Return the non-empty rows of `grid`, indexed by their row number from 1."""
    if len(grid) > MAX_ROWS:
        raise UserError(f"{path}: over the limit of {MAX_ROWS:,} rows. Split the file.")
    cells = pd.DataFrame(grid, pd.RangeIndex(1, len(grid) + 1), column_names, object, copy=False)
    cells = cells[~find_equal_rows(grid, [""] * grid.shape[1])]
    if cells.empty:
        raise EmptyTableError(f"{path}: the file is empty.")
    return cells


def _parse_delimited_text(text: str, path: Path) -> tuple[pd.DataFrame, int]:
    """Return the non-empty rows of `text`, and the most frequent number of cells in a row."""
    text = strip_comments(text)
    if not text or text.isspace():
        raise EmptyTableError(f"{path}: the file is empty.")
    delimiter, modal_width, max_width = _detect_dialect(text)
    if max_width > MAX_COLUMNS:
        raise UserError(f"{path}: over the limit of {MAX_COLUMNS:,} columns.")
    if delimiter == " ":
        text = "\n".join(line.rstrip() for line in text.replace("\t", " ").split("\n"))
    # The last line may lack its line feed, and a sentinel row follows it.
    max_row_count = min(text.count("\n"), MAX_ROWS) + 2
    batches = iter_validated_batches(text, delimiter, modal_width, max_width, path)
    grid = build_grid(batches, max_width, max_row_count)[:-1]
    return _drop_empty_rows(grid, range(max_width), path), modal_width


def _detect_dialect(text: str) -> tuple[str, int, int]:
    """Return the delimiter that splits the most rows, and the modal and maximum row widths."""
    sample = text[:_DIALECT_SAMPLE_CHARACTERS]
    row_widths = {}  # by delimiter
    split_counts = {}  # by delimiter, the number of rows of each width above 1
    for delimiter in _DELIMITERS:
        if delimiter in sample:
            rows = sample_first_rows(filter(None, split_rows(sample, delimiter)))
            row_widths[delimiter] = list(map(len, rows))
            split_counts[delimiter] = Counter(len(row) for row in rows if len(row) > 1)
    candidates = [
        delimiter
        for delimiter, widths in row_widths.items()
        if split_counts[delimiter].total() >= _MIN_SPLIT_FRACTION * len(widths)
    ]
    if not candidates:
        return ",", 1, max(row_widths.get(",", [1]))
    candidates = [delimiter for delimiter in candidates if delimiter != " "] or candidates

    def score_delimiter(delimiter: str) -> tuple[int, int]:
        return split_counts[delimiter].total(), max(split_counts[delimiter].values())

    delimiter = max(candidates, key=score_delimiter)
    modal_width, _ = split_counts[delimiter].most_common(1)[0]
    return delimiter, modal_width, max(row_widths[delimiter])


def _read_data_sheet(path: Path, expected_names: set[str]) -> pd.DataFrame:
    """Return the only sheet of data in a workbook, or raise `UserError`."""
    sheets = read_sheets(path)
    if len(sheets) > 1:
        normalized_sheets = {
            name: sheet.fillna("").map(normalize_column_name) for name, sheet in sheets.items()
        }
        data_sheet_names = find_data_sheets(normalized_sheets, expected_names)
        sheets = {name: sheets[name] for name in data_sheet_names}
    if len(sheets) != 1:
        raise UserError(
            f"{path}: {len(sheets)} sheets contain a table ({format_list(sheets)}). "
            "Save each table as a file of its own."
        )
    return next(iter(sheets.values()))


def _apply_header(
    grid: pd.DataFrame, modal_width: int, expected_names: set[str], header: bool | None, path: Path
) -> TextTable:
    """Split `grid` into preamble, header and data, and drop the empty columns without a name."""
    first_rows = sample_first_rows(list(filter(None, row)) for row in grid.to_numpy())
    start_index = _find_table_start(first_rows, expected_names, header)
    if header is None:
        header = not all(map(_NUMERIC_CELL.fullmatch, first_rows[start_index]))
    if header:
        column_names = grid.iloc[start_index].tolist()
        cells = grid.iloc[start_index + 1 :]
    else:
        column_names = [""] * grid.shape[1]
        cells = grid.iloc[start_index:]
    # Concatenated files repeat the header.
    cells = cells[~find_equal_rows(cells.to_numpy(), column_names)]
    _require_no_extra_cells(cells, column_names, modal_width, path)

    is_used = [
        bool(name) or any(column)
        for name, column in zip(column_names, cells.to_numpy().T, strict=True)
    ]
    if not all(is_used):
        cells = cells.loc[:, is_used]
    cells.columns = _make_names_unique(compress(column_names, is_used))
    if cells.empty:
        raise EmptyTableError(f"{path}: the table has no rows of data.")
    preamble = tuple(map(tuple, grid.iloc[:start_index].to_numpy()))
    return TextTable(path, cells, preamble)


def _find_table_start(first_rows: Rows, expected_names: set[str], header: bool | None) -> int:
    """Return the index of the header or, without one, of the first row of data.

    `first_rows` holds the non-empty cells of each row.
    """
    for row_index, row in enumerate(first_rows[:HEADER_SEARCH_ROWS]):
        # The row is normalized as one string, since it may have thousands of cells.
        normalized_cells = normalize_column_name("\0".join(row)).split("\0")
        if len(expected_names.intersection(normalized_cells)) > 1:
            return row_index
    # Titles fill few cells, and the type rows of an E-Prime export repeat a few words.
    cell_counts = [len(set(row) if header else row) for row in first_rows]
    full_count = max(cell_counts)
    if header is False:
        full_count = min(full_count, 2)
    return next(index for index, count in enumerate(cell_counts) if count > full_count / 2)


def _require_no_extra_cells(
    cells: pd.DataFrame, column_names: list[str], modal_width: int, path: Path
) -> None:
    """Raise `UserError` if a row has text beyond both `modal_width` and the last named column."""
    header_positions = [position for position, name in enumerate(column_names, 1) if name]
    column_count = max([modal_width, *header_positions])
    has_extra_cells = (cells.to_numpy()[:, column_count:] != "").any(axis=1)
    if has_extra_cells.any():
        raise UserError(
            f"{path}, row {cells.index[has_extra_cells][0]}: there are more cells than columns. "
            "Look for a separator inside a value, such as a decimal comma."
        )


def _make_names_unique(names: Iterable[str]) -> list[str]:
    """Replace an empty name with its position from 1, and number repetitions as in "rt (2)"."""
    name_counts: Counter[str] = Counter()
    unique_names = []
    for position, name in enumerate(names, 1):
        name = name or str(position)
        name_counts[name] += 1
        unique_names.append(name if name_counts[name] == 1 else f"{name} ({name_counts[name]})")
    return unique_names
