"""Tables from records with named fields, such as JSON objects, and the size limits of any table."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from psychexp.errors import UserError

MAX_ROWS = 2_000_000
MAX_COLUMNS = 20_000
# Records may be sparse, so a small file can describe a very large table.
MAX_CELLS = 100_000_000
MAX_DEPTH = 50
RESULT_NUMBER_COLUMN = "result_number"  # the column that numbers the JSON results of a file, from 1
_VALUE_SEPARATOR = re.compile(r"[\s,]*")
_TRIAL_LIST_KEYS = ("data", "trials", "results")


def check_table_size(row_count: int, column_count: int, path: Path) -> None:
    """Raise `UserError` if a table of this shape exceeds a limit."""
    for count, limit, unit in (
        (row_count, MAX_ROWS, "rows"),
        (column_count, MAX_COLUMNS, "columns"),
        (row_count * column_count, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise UserError(f"{path}: over the limit of {limit:,} {unit}. Split the file.")


def tabulate_records(records: list[dict[str, str]], path: Path) -> pd.DataFrame:
    """Return a row for each of `records`, with NaN for the fields that it lacks."""
    field_names = {name for record in records for name in record}
    check_table_size(len(records), len(field_names), path)
    return pd.DataFrame(records, dtype=object)


def is_json_records(text: str) -> bool:
    """Return whether `text` starts with a JSON object or a list of objects, after empty lists."""
    return bool(re.match(r'\s*(\[\s*\]\s*)*(\[\s*)?\{\s*"', text))


def tabulate_json(text: str, path: Path) -> pd.DataFrame:
    """Return a row for each object of a JSON list, or of concatenated lists and objects.

    Each top-level value is one result. If there are several, and not all are single records, a
    column numbers them.

    Raises:
        UserError: The text is not valid JSON.
    """
    try:
        results = _parse_results(text, path)
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{path}: not valid JSON ({error}). Correct or remove that part in a copy."
        ) from None
    has_result_numbers = len(results) > 1 and max(map(len, results)) > 1
    records = []
    for result_number, result in enumerate(results, 1):
        if has_result_numbers:
            records += [{RESULT_NUMBER_COLUMN: str(result_number)} | record for record in result]
        else:
            records += result
    return tabulate_records(records, path)


def _parse_results(text: str, path: Path) -> list[list[dict[str, str]]]:
    """Return the records of each result in `text`, with their values as text."""
    values = list(_iter_json_values(text))
    is_single_list = len(values) == 1 and isinstance(values[0], list)
    if is_single_list and all(isinstance(item, list) for item in values[0]):
        values = values[0]
    results = [_extract_records(value, len(values) == 1, path) for value in values]
    return [
        [{name: _format_cell(value) for name, value in record.items()} for record in result]
        for result in results
    ]


def _iter_json_values(text: str) -> Iterator[Any]:
    """Yield the top-level values of `text`, which whitespace or commas may separate."""
    decoder = json.JSONDecoder()
    offset = 0
    while separator := _VALUE_SEPARATOR.match(text, offset):
        if separator.end() == len(text):
            return
        value, offset = decoder.raw_decode(text, separator.end())
        yield value


def _extract_records(result: Any, is_only_result: bool, path: Path) -> list[dict[str, Any]]:
    """Return the records of a list of objects, of an object that wraps one, or of one record.

    The scalar fields of a wrapper are added to each of its records.
    """
    if _is_record_list(result):
        return list(result)
    if isinstance(result, dict):
        list_keys = [key for key, value in result.items() if value and _is_record_list(value)]
        # A trial may contain a list too, such as a mouse trajectory.
        if len(list_keys) == 1 and (is_only_result or list_keys[0] in _TRIAL_LIST_KEYS):
            scalars = {
                key: value for key, value in result.items() if not isinstance(value, list | dict)
            }
            return [scalars | record for record in result[list_keys[0]]]
        if not is_only_result:
            return [result]
    raise UserError(f"{path}: expected a JSON list with one object for each trial.")


def _is_record_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)
