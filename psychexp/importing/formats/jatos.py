"""JATOS exports the data of every component of every result, concatenated in one .txt file."""

import csv
import io
import json
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.records import RESULT_NUMBER_COLUMN
from psychexp.files.tables import TextTable
from psychexp.files.text import MAX_FILE_BYTES
from psychexp.importing.formats.base import (
    Format,
    MappingProposal,
    ReadOptions,
    assign_columns,
    get_cells,
    number_consecutive_groups,
)
from psychexp.importing.mapping.column_mapping import ColumnMapping

# The subject columns of web studies. The standard names take precedence over them.
SUBJECT_COLUMNS = ("PROLIFIC_PID", "prolific_id", "workerId", "studyResultId", "srid", "url.srid")
_JSON_START = re.compile(r'^(?:\[\s*)?\{\s*"[^"]|^\[\]$', re.MULTILINE)
# The header of jsPsych's or lab.js's CSV, which may directly follow the end of a JSON list.
_CSV_HEADER = re.compile(
    r'(?:^|(?<=\}\]))(?:[^\n{}:]*,)?"?(?:time_elapsed|sender_type)"? *(?:,[^\n{}:]*)?$',
    re.MULTILINE,
)


def _convert_csv_results(text: str, path: Path) -> str:
    """Return `text` with each CSV result as JSON, if its results differ in format or in columns."""
    max_header_count = text.count("time_elapsed") + text.count("sender_type")
    may_contain_json = text.startswith(("[", "{")) or "\n[" in text or "\n{" in text
    if max_header_count < (1 if may_contain_json else 2):
        return text
    headers = {match.start(): match[0] for match in _CSV_HEADER.finditer(text)}  # by offset
    if not headers:
        return text
    json_offsets = {match.start() for match in _JSON_START.finditer(text)}
    if not json_offsets and len(set(headers.values())) < 2:
        return text
    offsets = sorted({0, len(text), *headers, *json_offsets})
    results = []
    for start, end in pairwise(offsets):
        result = text[start:end]
        results.append(_convert_csv_result(result, path) if start in headers else result)
    return "\n".join(results)


def _convert_csv_result(result: str, path: Path) -> str:
    """Return the rows of one CSV `result` as a JSON list of objects."""
    csv.field_size_limit(MAX_FILE_BYTES)
    reader = csv.DictReader(io.StringIO(result))
    reader.fieldnames = [name.strip() for name in reader.fieldnames or ()]
    rows = list(reader)
    for row_number, row in enumerate(rows, 2):
        if None in row:
            raise UserError(
                f"{path}: row {row_number} of a CSV result has more cells than its header."
                " Correct or remove that result in a copy."
            )
    return json.dumps(rows)


def propagate_subject_ids(
    table: TextTable, options: ReadOptions, is_restart: pd.Series
) -> tuple[TextTable, pd.Series]:
    """Copy a subject id that was logged once to all of that subject's rows.

    Also return each row's component number, which increases with each result and each restart.
    """
    component_number = number_consecutive_groups(
        get_cells(table, RESULT_NUMBER_COLUMN), is_restart.cumsum()
    )
    subject_column = table.find_column(*options.subject_columns)
    if not subject_column:
        return table, component_number
    logged_ids = table.cells[subject_column].where(table.cells[subject_column] != "")
    if (logged_ids.groupby(component_number).nunique() > 1).any():
        return table, component_number
    component_ids = logged_ids.groupby(component_number).first()
    if _can_fill_forward(component_ids):
        component_ids = component_ids.ffill()
    subject_ids = component_number.map(component_ids).fillna("").astype(object)
    return assign_columns(table, {subject_column: subject_ids}), component_number


def _can_fill_forward(component_ids: pd.Series) -> bool:
    """Return whether each component without an id can take the id of the preceding component.

    The first component needs an id, and no subject may get more than the modal component count.
    """
    subject_number = component_ids.notna().cumsum()
    if not subject_number.iloc[0]:
        return False
    component_counts = subject_number.value_counts()
    frequencies = Counter(component_counts)
    modal_count = min(frequencies, key=lambda count: (-frequencies[count], count))
    return bool(component_counts.max() == modal_count)


def propose_subject(table: TextTable) -> MappingProposal:
    """Propose as the subject the first subject column of web studies that `table` has."""
    subject_column = table.find_column(*SUBJECT_COLUMNS)
    return {"subject": subject_column} if subject_column else {}


def require_subject_ids(table: TextTable, mapping: ColumnMapping) -> None:
    """Raise `UserError` if `table` has several results and `mapping` gives no subject id."""
    if mapping.subject or mapping.subject_from_name or mapping.pooled:
        return
    result_count = get_cells(table, RESULT_NUMBER_COLUMN).nunique()
    if result_count > 1:
        raise UserError(
            f"{table.path}: its {result_count} results have no subject id. Name its column with"
            f" --subject, or give --subject {RESULT_NUMBER_COLUMN} if each result is another"
            " person."
        )


FORMAT = Format(name="jatos", normalize_text=_convert_csv_results)
