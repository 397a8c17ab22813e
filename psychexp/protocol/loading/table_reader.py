"""Read a trial table, and bind its columns to the "{COLUMN}" settings of a protocol."""

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.tables import TextTable, normalize_column_name, read_table
from psychexp.files.text import check_name
from psychexp.formatting import format_list
from psychexp.protocol.segment_base import set_nested_value
from psychexp.protocol.segments import IMAGE_PLACEHOLDERS
from psychexp.protocol.settings.sections import MAX_TRIALS
from psychexp.protocol.settings.table import TableRow, TrialTable
from psychexp.protocol.tasks import PHASE_NAME
from psychexp.stimuli.names import normalize_case, normalize_names

MAX_TABLE_COLUMNS = 100
STIMULUS_COLUMNS = ("stimulus", "image", "face", "file")
ANSWER_COLUMNS = ("answer", "corrAns", "correct answer", "correct response", "correct", "label")
PRACTICE_COLUMN = "practice"
PHASE_COLUMNS = ("phase", PHASE_NAME)
_IMAGE_SETTINGS = ("image", "images")
_PLACEHOLDER_PATTERN = re.compile(r"\{([^{}]+)\}")
_TRUTH_VALUES = dict.fromkeys(("true", "yes", "y", "x", "1", "practice"), True)
_TRUTH_VALUES |= dict.fromkeys(("false", "no", "n", "0", "", "test"), False)

Values = dict[str, Any]  # unvalidated settings


def bind_table(
    values: Values, directory: Path, row_phases: Sequence[str] = (), all_phases: Sequence[str] = ()
) -> Values:
    """Return one phase's `values` with the table that `trials.table` names in `directory`.

    Each "{COLUMN}" is replaced by the column's first cell, and listed in its segment's
    `from_table`. If the table has a column of `all_phases`, only the rows of the first of
    `row_phases` that has any are used.
    """
    values = deepcopy(values)
    file_name = check_name(values["trials"]["table"], "protocol.toml: trials.table")
    envelope = values.setdefault("envelope", {})
    sections = [envelope, *values.get("segments", ()), *values.get("block_segments", ())]
    names = [name for section in sections for _, name in _find_placeholders(section)]
    expected_columns = [*names, *STIMULUS_COLUMNS, *ANSWER_COLUMNS, PRACTICE_COLUMN, *PHASE_COLUMNS]
    table = read_table(directory / file_name, expected_columns)
    _validate_size(table)
    if all_phases:
        table = _select_phase_rows(table, row_phases, all_phases)
    if "images" not in envelope:
        envelope["images"] = [f"{{{table.require_column(*STIMULUS_COLUMNS)}}}"]

    image_columns: dict[str, pd.Series] = {}
    numeric_columns: dict[str, pd.Series] = {}
    for section in sections:
        bindings = []
        for path, name in list(_find_placeholders(section)):
            is_image = path.partition(".")[0] in _IMAGE_SETTINGS
            if is_image and f"{{{name}}}" in IMAGE_PLACEHOLDERS and not table.find_column(name):
                continue
            column = table.require_column(name)
            cells = _require_filled_cells(table, column, is_image)
            (image_columns if is_image else numeric_columns)[column] = cells
            set_nested_value(section, path, cells.iloc[0])
            bindings.append((path, column))
        if bindings:
            section["from_table"] = bindings

    answer_name = str(values.get("response", {}).get("answer") or "").strip("{}")
    trial_table = _build_table(table, image_columns, numeric_columns, answer_name)
    practice_count = sum(row.is_practice for row in trial_table.rows)
    test_count = len(trial_table.rows) - practice_count
    if not test_count:
        raise UserError(f"{table.path}: all {practice_count} rows are practice. Add test rows.")
    values["trials"] |= {"table": trial_table, "faces": test_count, "practice": practice_count}
    return values


def _find_placeholders(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted path and the name of each "{NAME}" in nested settings."""
    if isinstance(value, dict | list):
        entries = value.items() if isinstance(value, dict) else enumerate(value)
        for key, entry in entries:
            yield from _find_placeholders(entry, f"{path}.{key}".lstrip("."))
    elif isinstance(value, str) and (match := _PLACEHOLDER_PATTERN.fullmatch(value)):
        yield path, match[1]


def _validate_size(table: TextTable) -> None:
    row_count, column_count = table.cells.shape
    if row_count > MAX_TRIALS or column_count > MAX_TABLE_COLUMNS:
        raise UserError(
            f"{table.path}: a trial table is limited to {MAX_TRIALS:,} rows and"
            f" {MAX_TABLE_COLUMNS} columns; got {row_count:,} and {column_count:,}."
        )


def _select_phase_rows(
    table: TextTable, row_phases: Sequence[str], all_phases: Sequence[str]
) -> TextTable:
    """Return the rows of one phase, or all rows if no column names the phases."""
    column = table.find_column(*PHASE_COLUMNS)
    if column is None:
        return table
    names = pd.Series(normalize_names(table.cells[column], all_phases), table.cells.index)
    unknown_names = names[~names.isin(all_phases)]
    if len(unknown_names):
        raise UserError(
            f"{table.path}, column {column!r}, row {unknown_names.index[0]}: expected one of"
            f" {format_list(all_phases, 20)}; got {unknown_names.iloc[0]!r}."
        )
    for name in row_phases:
        if (names == name).any():
            return replace(table, cells=table.cells[names == name].drop(columns=column))
    raise UserError(f"{table.path}: no row has {row_phases[0]!r} in the column {column!r}.")


def _require_filled_cells(table: TextTable, column: str, is_image: bool) -> pd.Series:
    """Return a column of image names, or of numbers in their canonical spelling."""
    cells = table.cells[column]
    if not is_image:
        cells = table.parse_column(column).map("{:.15g}".format, "ignore").fillna("")
    if (cells == "").any():
        row_number = cells.index[cells == ""][0]
        remedy = "an image, or none" if is_image else "a number"
        raise UserError(f"{table.path}, column {column!r}, row {row_number}: fill in {remedy}.")
    return cells


def _build_table(
    table: TextTable,
    image_columns: dict[str, pd.Series],
    numeric_columns: dict[str, pd.Series],
    answer_name: str,
) -> TrialTable:
    """Return the rows of `table`. A column without another role is a condition."""
    if answer_name:
        answer_column: str | None = table.require_column(answer_name)
    else:
        used_names = set(map(normalize_column_name, [*image_columns, *numeric_columns]))
        names = (name for name in ANSWER_COLUMNS if normalize_column_name(name) not in used_names)
        answer_column = table.find_column(*names)
    practice_column = table.find_column(PRACTICE_COLUMN)
    phase_column = table.find_column(*PHASE_COLUMNS)
    if phase_column and not practice_column:
        is_practice_marker = table.cells[phase_column].str.casefold().isin(["practice", "test"])
        practice_column = phase_column if is_practice_marker.all() else None
    columns = {}
    for name, cells in table.cells.items():
        table.require_column(name.removesuffix(" (2)"))  # refuses a repeated name
        if name in image_columns or name in numeric_columns:
            columns[name] = (image_columns | numeric_columns)[name].tolist()
        elif name not in (answer_column, practice_column) and (cells != "").any():
            columns[name] = normalize_case(cells)
    row_count = len(table.cells)
    answers = table.cells[answer_column].tolist() if answer_column else [None] * row_count
    is_practice = [False] * row_count
    if practice_column:
        is_practice = _parse_truth_values(table, practice_column)
    cell_rows = zip(*columns.values(), strict=True) if columns else [()] * row_count
    return TrialTable(
        file=table.path.name,
        columns=tuple(columns),
        condition_columns=tuple(name for name in columns if name not in image_columns),
        rows=tuple(map(TableRow, cell_rows, answers, is_practice)),
        row_numbers=tuple(table.cells.index),
    )


def _parse_truth_values(table: TextTable, column: str) -> list[bool]:
    cells = table.cells[column].str.casefold()
    unknown_cells = cells[~cells.isin(_TRUTH_VALUES)]
    if len(unknown_cells):
        raise UserError(
            f"{table.path}, column {column!r}, row {unknown_cells.index[0]}: expected yes, no or"
            f" an empty cell; got {format_list(unknown_cells.unique())}."
        )
    return cells.map(_TRUTH_VALUES).tolist()
