"""The description of a log format, and the table operations that several formats share."""

import glob
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from psychexp.files.tables import TextTable, normalize_column_name
from psychexp.importing.mapping.column_mapping import (
    CONFIDENCE_NAME_PATTERN,
    map_unique_values,
    match_rows,
)
from psychexp.protocol.tasks import ResponseKind

MappingProposal = dict[str, Any]  # values for fields of `ColumnMapping`
# A table with one row for each trial, and row counts by the note that tells the user about them.
TableWithNotes = tuple[TextTable, Counter[str]]

# The suffixes of text files whose content need not be a table.
PLAIN_TEXT_SUFFIXES = (".txt", ".log", ".dat")
_PRACTICE = re.compile(r"(?i:(?<![a-z])prac|practi[cs]e|^train)|Prac")
_AFTER_PRACTICE = re.compile(r"(?<![a-z])(non?|post|after)[ _-]?(prac|train)", re.IGNORECASE)


@dataclass(frozen=True)
class ReadOptions:
    """The user's options and the saved mapping, as far as they affect how a log is read."""

    expected_columns: tuple[str, ...] = ()  # possible names of the columns of a trial table
    subject_columns: tuple[str, ...] = ()  # possible names of the subject column
    has_header: bool = True
    response_kind: ResponseKind = "category"
    response_columns: tuple[str, ...] = ()  # the names of the response columns
    row_filters: tuple[str, ...] = ()  # the row filters of --only
    response_codes: frozenset[str] = frozenset()  # the response codes that are mapped to a category
    matlab_variable: str | None = None  # the MATLAB variable that contains the trials
    late_onset_ms: float | Literal["none"] | None = None  # of a screen for late responses, in ms
    reads_rt: bool = True  # False after --rt none
    is_only_file: bool = True


@dataclass(frozen=True)
class StaleValueHandlers:
    """Functions that distinguish newly assigned values from those left by an earlier row."""

    # Given the table and the columns of one role, return those columns with stale cells emptied.
    clear_stale_cells: Callable[[TextTable, pd.DataFrame], pd.DataFrame]
    # Given the table and its RT columns, return the mask of the rows on which a response was
    # certainly collected, and whether the mask includes all such rows.
    find_fresh_responses: Callable[[TextTable, list[str]], tuple[pd.Series, bool]]


@dataclass(frozen=True, kw_only=True)
class Format:
    """How the logs of one program are read, recognised and interpreted.

    A container, such as a MATLAB file, sets only the fields for reading. Its table then has
    whichever format matches it.
    """

    name: str

    # Reading a file

    # The format's file suffixes, other than those that `read_table` supports.
    suffixes: tuple[str, ...] = ()
    # Read a file that has one of `suffixes`.
    read_binary: Callable[[Path, ReadOptions], TextTable] | None = None
    # The next three receive every file, before its format is known, and must ignore those of
    # other programs.
    # Parse text that is neither delimited nor JSON. Return None for another program's text.
    parse_text: Callable[[str, Path], TextTable | None] | None = None
    # Return the text as standard CSV or JSON.
    normalize_text: Callable[[str, Path], str] | None = None
    # Return why the table contains no trials, if it is an auxiliary file.
    find_skip_reason: Callable[[TextTable, ReadOptions], str | None] | None = None

    # Interpreting its table

    # Return a true value if the table has this format.
    matches_table: Callable[[TextTable], object] = lambda table: False
    # Convert the table to one row for each trial.
    extract_trials: Callable[[TextTable, ReadOptions], TableWithNotes] | None = None
    # Return the fields of the mapping that follow from the columns.
    propose_mapping: Callable[[TextTable], MappingProposal] = lambda table: {}
    # Return the mask of the rows that a practice filter of the mapping selects.
    find_practice_rows: Callable[[TextTable, str], pd.Series] = match_rows

    # Peculiarities

    # If only one column is named as a time, it is the RT.
    uses_only_time_column_as_rt: bool = True
    # No known program wrote the table, so only column names and values identify the roles.
    is_generic: bool = False
    # psychexp wrote the table: every row is a trial, and its standard columns are imported as is.
    is_native: bool = False
    # A subject id denotes the same participant in every file of a study.
    has_study_wide_subject_ids: bool = False
    # The last row of every run in a file may lack its subject and session, as after an abort.
    omits_ids_at_end_of_run: bool = False
    # The normalized name of a counter that never restarts within a session.
    session_counter_column: str | None = None
    # Set if the program logs every variable on every row, whether or not it was assigned again.
    stale_values: StaleValueHandlers | None = None


def make_column_matcher(*names: str) -> Callable[[TextTable], bool]:
    """Return a predicate for whether a table has all of the columns `names`."""
    required_names = set(map(normalize_column_name, names))
    return lambda table: required_names <= set(map(normalize_column_name, table.cells))


def search_columns(table: TextTable, pattern: str) -> list[str]:
    """Return the column names that contain the regular expression `pattern`, in any case."""
    return [name for name in table.cells if re.search(pattern, name, re.IGNORECASE)]


def find_columns(table: TextTable, *names: str) -> list[str]:
    """Return the table's spelling of each of `names` that it has."""
    return list(filter(None, map(table.find_column, names)))


def get_cells(table: TextTable, *names: str) -> pd.Series:
    """Return the cells of the first of the columns `names` that exists, or empty cells."""
    name = table.find_column(*names)
    return table.cells[name] if name else pd.Series("", table.cells.index, object)


def assign_columns(table: TextTable, columns: dict[str, pd.Series]) -> TextTable:
    """Return a copy of `table` with `columns` added or replaced."""
    return TextTable(table.path, table.cells.assign(**columns))


def select_rows(table: TextTable, is_selected: pd.Series) -> TextTable:
    return TextTable(table.path, table.cells[is_selected])


def map_predicate(cells: pd.Series, predicate: Callable[[str], object]) -> pd.Series:
    """Return the mask of the `cells` that satisfy `predicate`, which runs once for each value."""
    return map_unique_values(cells, lambda cell: bool(predicate(cell))).astype(bool)


def number_consecutive_groups(*keys: pd.Series) -> pd.Series:
    """Return a number for each row, which increases whenever any of `keys` changes."""
    return pd.concat([key != key.shift() for key in keys], axis=1).any(axis=1).cumsum()


def is_practice_name(name: str) -> bool:
    """Return whether a block's `name` denotes practice, unlike "post_practice" or "main"."""
    return bool(_PRACTICE.search(name)) and not _AFTER_PRACTICE.search(name)


def propose_practice_filters(table: TextTable, column_pattern: str) -> list[str]:
    """Return a filter COLUMN=A|B for each matching column in which only some names are practice."""
    filters = []
    for column_name in search_columns(table, column_pattern):
        block_names = table.cells[column_name].unique()
        practice_names = sorted(filter(is_practice_name, block_names))
        if 0 < len(practice_names) < len(block_names):
            filters.append(f"{column_name}={'|'.join(map(glob.escape, practice_names))}")
    return filters


def propose_response_columns(
    table: TextTable, input_columns: list[str], response_suffix: str, rt_suffix: str
) -> MappingProposal:
    """Assign `input_columns` to the response or the confidence, and find each response's RT.

    The RT column has the name of its response column, with `rt_suffix` for `response_suffix`.
    """
    rating_columns = [name for name in input_columns if CONFIDENCE_NAME_PATTERN.search(name)]
    response_columns = [name for name in input_columns if name not in rating_columns]
    rt_names = [name[: -len(response_suffix)] + rt_suffix for name in response_columns]
    columns_by_role = {
        "response": response_columns,
        "rt": find_columns(table, *rt_names),
        "confidence": rating_columns,
    }
    return {role: names for role, names in columns_by_role.items() if names}
