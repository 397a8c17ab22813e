"""Reading a workbook, and identifying the sheets that contain data."""

import io
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.records import MAX_ROWS
from psychexp.files.text import read_bytes

HEADER_SEARCH_ROWS = 30


def read_sheets(path: Path) -> dict[str, pd.DataFrame]:
    """Return the text cells of each sheet that has several columns. The others contain notes.

    Raises:
        UserError: The file is not a readable workbook.
    """
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            io.BytesIO(read_bytes(path)),
            sheet_name=None,
            header=None,
            dtype=str,
            na_filter=False,
            engine="calamine",
            nrows=MAX_ROWS + 1,
        )
    except CalamineError as error:
        raise UserError(f"{path}: not a readable workbook ({error}). Save it again.") from None
    return {name: sheet for name, sheet in sheets.items() if sheet.shape[1] > 1}


def find_data_sheets(sheets: Mapping[str, pd.DataFrame], expected_names: set[str]) -> list[str]:
    """Return the sheets that have the expected columns or, if none does, all but the codebooks.

    The cells of `sheets` must be normalized in the same way as `expected_names`.
    """
    headers = {name: _find_header(sheet, expected_names) for name, sheet in sheets.items()}
    match_counts = {}
    for name, sheet in sheets.items():
        other_headers = [header for other_name, header in headers.items() if other_name != name]
        if not _is_codebook(sheet, other_headers, expected_names):
            match_counts[name] = len(headers[name] & expected_names)
    min_match_count = min(2, max(match_counts.values(), default=0))
    data_sheets = [name for name, count in match_counts.items() if count >= min_match_count]
    return data_sheets or list(sheets)


def _find_header(sheet: pd.DataFrame, expected_names: set[str]) -> set[str]:
    """Return the non-empty cells of the first row with the most `expected_names`."""
    rows = (set(row) - {""} for row in sheet.head(HEADER_SEARCH_ROWS).to_numpy())
    return max(rows, key=lambda row: len(row & expected_names))


def _is_codebook(
    sheet: pd.DataFrame, other_headers: list[set[str]], expected_names: set[str]
) -> bool:
    """Return whether a column of `sheet` lists the column names of another sheet."""
    for _, column in sheet.items():
        cells = set(column)
        for header in other_headers:
            listed_names = header & cells
            if len(listed_names) > 1 and listed_names & expected_names:
                return True
    return False
