"""MATLAB files up to version 7: a cell array, a matrix, a struct array or vectors of one length."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from psychexp.errors import UserError
from psychexp.files.records import check_table_size
from psychexp.files.tables import TextTable, build_text_table, normalize_column_name
from psychexp.formatting import format_list
from psychexp.importing.formats.base import Format, ReadOptions
from psychexp.importing.formats.matlab_loading import EXPORT_HINT, load_variables
from psychexp.importing.mapping.column_classification import is_response_name

_SESSION_FIELD = re.compile("subj|partic|^(sub|pp|id)$|session|group|cond", re.IGNORECASE)
_MAX_CELL_VALUES = 100  # a larger array within one cell is not converted to text


@dataclass(frozen=True)
class _VariableTable:
    """A variable that could contain the trials."""

    name: str  # a path such as `out.trials`, or `out.key+rt` for vectors of one length
    cells: pd.DataFrame
    session_fields: dict[str, str]  # scalars in enclosing scopes, such as the subject id


def _read_mat_file(path: Path, options: ReadOptions) -> TextTable:
    """Return the variable that contains the trials, with a column for each session field."""
    candidates = [
        _qualify_columns(candidate, options)
        for candidate in _iter_tables(load_variables(path), "", {}, path, options)
    ]
    variable = _select_variable(candidates, path, options)
    cells = variable.cells
    if (
        cells.columns[0] == "1"
        and options.has_header
        and not any(map(str.isdigit, options.response_columns))
    ):
        raise UserError(
            f"{path}: the MATLAB array {variable.name} has no column names. Its first row is"
            f" {format_list(cells.iloc[0], 12)}. Give --no-header and the columns' numbers, such as"
            " --stimulus 1 --response 2 --rt 3 --label 4."
        )
    constants = {name: text for name, text in variable.session_fields.items() if name not in cells}
    return build_text_table(path, cells.assign(**constants))


def _qualify_columns(variable: _VariableTable, options: ReadOptions) -> _VariableTable:
    """Prefix a column with its struct's name if an option spells it so, as in `out.answer`."""
    struct_names = (variable.name, variable.name.rpartition(".")[0])
    short_names = {f"{struct}.{name}": name for struct in struct_names for name in variable.cells}
    new_names = {
        short_names[name]: name for name in options.expected_columns if name in short_names
    }
    return replace(variable, cells=variable.cells.rename(columns=new_names))


def _select_variable(
    candidates: list[_VariableTable], path: Path, options: ReadOptions
) -> _VariableTable:
    """Return the candidate that --variable names, or the only one with the columns of trials."""
    if not candidates:
        raise UserError(
            f"{path}: no variable of this MATLAB file could contain the trials. Tables and string"
            f" arrays cannot be read. {EXPORT_HINT}."
        )
    selected_tables = [
        table for table in candidates if _matches_variable(table.name, options.matlab_variable)
    ]
    selected_tables = _prefer_columns(selected_tables, options.response_columns, min_count=1)
    selected_tables = _prefer_columns(selected_tables, options.expected_columns, min_count=2)
    # A list of the allowed keys is also named as a response, but is not the longest table.
    response_tables = [
        table for table in selected_tables if any(map(is_response_name, table.cells))
    ]
    if len(response_tables) == 1:
        max_row_count = max(len(table.cells) for table in selected_tables)
        if len(response_tables[0].cells) == max_row_count:
            selected_tables = response_tables
    if len(selected_tables) == 1:
        return selected_tables[0]
    descriptions = [
        f"{table.name} ({len(table.cells)} × {table.cells.shape[1]})"
        for table in selected_tables or candidates
    ]
    if selected_tables:
        reason = "several variables could contain the trials"
    else:
        reason = f"--variable {options.matlab_variable} matches no table of trials"
    raise UserError(
        f"{path}: {reason}. Name one of {format_list(descriptions, 20)} with --variable."
    )


def _prefer_columns(
    candidates: list[_VariableTable], column_names: tuple[str, ...], min_count: int
) -> list[_VariableTable]:
    """Return the candidates with at least `min_count` of `column_names`, or all if none has."""
    preferred_tables = [
        table for table in candidates if _count_shared_names(table.cells, column_names) >= min_count
    ]
    return preferred_tables or candidates


def _count_shared_names(names: Iterable[str], other_names: Iterable[str]) -> int:
    normalized_names = set(map(normalize_column_name, names))
    return len(normalized_names.intersection(map(normalize_column_name, other_names)))


def _matches_variable(table_name: str, variable_name: str | None) -> bool:
    """Return whether `variable_name` is None, the table, a struct around it, or a vector of it."""
    if variable_name in (None, table_name) or table_name.startswith(f"{variable_name}."):
        return True
    struct_name, dot, vector_names = table_name.rpartition(".")
    return variable_name in [struct_name + dot + name for name in vector_names.split("+")]


def _iter_tables(
    variables: dict[str, Any],
    prefix: str,
    session_fields: dict[str, str],
    path: Path,
    options: ReadOptions,
) -> Iterator[_VariableTable]:
    """Yield the tables among `variables`, and recursively those inside scalar structs.

    `prefix` is the path of the enclosing struct, and `session_fields` are inherited from outside.
    """
    arrays = {
        name: value for name, value in variables.items() if type(value) is np.ndarray and value.size
    }
    session_fields = session_fields | {
        name: _format_cell(array)
        for name, array in arrays.items()
        if array.size == 1 and not array.dtype.names and _SESSION_FIELD.search(name)
    }
    vectors_by_length: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
    for name, array in arrays.items():
        field_names = array.dtype.names
        items = array.ravel(order="F")
        if array.dtype == object and all(map(_is_struct, items)):
            # A cell array with a struct for each trial or block.
            blocks = [_tabulate_structs(item.ravel(), path) for item in items]
            cells = pd.concat(blocks, ignore_index=True)
            yield _VariableTable(prefix + name, cells, session_fields)
        elif field_names and array.size == 1:
            members = {field_name: items[0][field_name] for field_name in field_names}
            yield from _iter_tables(members, f"{prefix}{name}.", session_fields, path, options)
        elif field_names:
            yield _VariableTable(prefix + name, _tabulate_structs(items, path), session_fields)
        elif array.size > 1 and array.size in array.shape:
            vectors_by_length[array.size][name] = items
        elif array.size > 1 and array.ndim == 2:
            cells = _tabulate_matrix(array, path, options)
            yield _VariableTable(prefix + name, cells, session_fields)
    for vectors in vectors_by_length.values():
        if len(vectors) > 1:
            cells = _tabulate_columns(vectors, path)
            yield _VariableTable(prefix + "+".join(vectors), cells, session_fields)


def _is_struct(value: Any) -> bool:
    return type(value) is np.ndarray and bool(value.dtype.names) and value.size > 0


def _tabulate_columns(columns: dict[str, np.ndarray], path: Path) -> pd.DataFrame:
    check_table_size(max(map(len, columns.values())), len(columns), path)
    return pd.DataFrame({name: list(map(_format_cell, items)) for name, items in columns.items()})


def _tabulate_structs(structs: np.ndarray, path: Path) -> pd.DataFrame:
    """Return a row for each of the one-dimensional `structs`, and a column for each field."""
    return _tabulate_columns({name: structs[name] for name in structs.dtype.names or ()}, path)


def _tabulate_matrix(matrix: np.ndarray, path: Path, options: ReadOptions) -> pd.DataFrame:
    """Return the cells of a matrix or a cell array, with the columns named 1, 2, … or by a header.

    A first row of unique texts is the header if it precedes numbers or has expected names.
    """
    check_table_size(len(matrix), matrix.shape[1], path)
    columns = {str(number): column for number, column in enumerate(matrix.T, 1)}
    cells = _tabulate_columns(columns, path)
    first_row = cells.iloc[0].tolist()
    if (
        not options.has_header
        or not _is_text_row(matrix[0])
        or len(set(first_row)) < len(first_row)
    ):
        return cells
    if _count_shared_names(first_row, options.expected_columns) > 1 or not _is_text_row(matrix[1]):
        return cells.iloc[1:].set_axis(first_row, axis=1)
    return cells


def _is_text_row(row: np.ndarray) -> bool:
    return all(np.asarray(cell).dtype.kind == "U" for cell in row)


def _format_cell(value: Any) -> str:
    """Return a MATLAB value as text. An empty array or NaN gives an empty string."""
    array = np.asarray(value)
    if array.size == 0:
        return ""
    is_opaque = array.dtype == object and array.ndim == 0
    if array.dtype.names or array.size > _MAX_CELL_VALUES or is_opaque:
        return "(a MATLAB object)"
    if array.size > 1:
        return f"[{', '.join(map(_format_cell, array.ravel()))}]"
    item = array.ravel()[0]
    if isinstance(item, np.floating):
        return "" if np.isnan(item) else np.format_float_positional(item, trim="-")
    return _format_cell(item) if array.dtype == object else str(item)


FORMAT = Format(name="matlab", suffixes=(".mat",), read_binary=_read_mat_file)
