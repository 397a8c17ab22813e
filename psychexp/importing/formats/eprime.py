"""E-Prime: the table that E-DataAid exports, and the raw .txt log of a run."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.records import tabulate_records
from psychexp.files.tables import TextTable, build_text_table
from psychexp.importing.formats.base import (
    PLAIN_TEXT_SUFFIXES,
    Format,
    MappingProposal,
    ReadOptions,
    TableWithNotes,
    assign_columns,
    find_columns,
    get_cells,
    propose_practice_filters,
    propose_response_columns,
    search_columns,
)
from psychexp.importing.mapping.column_mapping import (
    find_filled_cells,
    get_unique_values,
    map_unique_values,
    normalize_code,
)

_MAX_LEVEL = 10  # as in E-Prime
_HEADER_LEVEL = 0
_HEADER_START = re.compile(r"^\s*\*\*\* Header Start \*\*\*", re.MULTILINE)
_FRAME_DELIMITER = re.compile(r"\*\*\* (?P<type>Header|LogFrame) (?P<edge>Start|End) \*\*\*")

_Fields = dict[str, str]


@dataclass(slots=True)
class _TrialFrame:
    """A frame of a raw log that becomes a row of the table."""

    line_number: int
    fields: _Fields
    outer_fields: dict[int, _Fields]  # by level, those of the enclosing frames and of the header


def _parse_raw_log(text: str, path: Path) -> TextTable | None:
    """Return a row for each innermost frame, indexed by line, or None if `text` is no raw log."""
    if path.suffix.lower() not in PLAIN_TEXT_SUFFIXES or not _HEADER_START.search(text[:2000]):
        return None
    trials = _collect_trial_frames(text, path)
    trial_field_names = {name for trial in trials for name in trial.fields}
    records = [_flatten_frame(trial, trial_field_names) for trial in trials]
    cells = build_text_table(path, tabulate_records(records, path)).cells
    line_numbers = [trials[row_number - 1].line_number for row_number in cells.index]
    return TextTable(path, cells.set_axis(line_numbers))


def _collect_trial_frames(text: str, path: Path) -> list[_TrialFrame]:
    """Return the innermost frames, each with the fields of its enclosing frames and the header."""
    trials: list[_TrialFrame] = []
    # By level, the index of its first trial whose enclosing frame has not been read yet.
    pending_starts: dict[int, int] = {}
    header: _Fields = {}
    for line_number, level, fields in _iter_frames(text, path):
        if level == _HEADER_LEVEL:
            header = fields
            pending_starts = {}
            continue
        inner_levels = [inner_level for inner_level in pending_starts if inner_level > level]
        start_index = min(map(pending_starts.pop, inner_levels), default=len(trials))
        inner_trials = trials[start_index:]
        if level > 1 and _is_trial_frame(fields, inner_trials):
            trials[start_index:] = [_TrialFrame(line_number, fields, {_HEADER_LEVEL: header})]
        else:
            for trial in inner_trials:
                trial.outer_fields[level] = fields
        pending_starts.setdefault(level, start_index)
    return trials


def _is_trial_frame(fields: _Fields, inner_trials: list[_TrialFrame]) -> bool:
    """Return whether a frame is innermost, or takes the response after a list of screens."""
    if not inner_trials:
        return True
    return _has_response(fields) and not any(_has_response(trial.fields) for trial in inner_trials)


def _has_response(fields: _Fields) -> bool:
    return any(name.endswith(".RESP") for name in fields)


def _flatten_frame(trial: _TrialFrame, trial_field_names: set[str]) -> _Fields:
    """Merge the fields of all levels. An outer field named like a trial's becomes NAME[LEVEL]."""
    record = {"ExperimentName": trial.outer_fields[_HEADER_LEVEL].get("Experiment", "")}
    for level in sorted(trial.outer_fields):
        for name, value in trial.outer_fields[level].items():
            column_name = f"{name}[{max(level, 1)}]" if name in trial_field_names else name
            record[column_name] = value
    return record | trial.fields


def _iter_frames(text: str, path: Path) -> Iterator[tuple[int, int, _Fields]]:
    """Yield each frame's line number, level and fields. A frame follows its inner frames."""
    fields: _Fields | None = None  # None between frames
    start_line_number = 0
    level = _HEADER_LEVEL
    for line_number, line in enumerate(text.split("\n"), 1):
        name, colon, value = map(str.strip, line.partition(":"))
        delimiter = _FRAME_DELIMITER.match(name)
        if delimiter and delimiter["edge"] == "Start":
            is_header = delimiter["type"] == "Header"
            if fields is not None or is_header != (level == _HEADER_LEVEL):
                raise _make_frame_error(path, line_number)
            fields = {}
            start_line_number = line_number
        elif delimiter:
            if fields is None:
                raise _make_frame_error(path, line_number)
            yield start_line_number, level, fields
            fields = None
            level = _HEADER_LEVEL
        elif fields is not None and colon:
            fields[name] = value
        elif name == "Level":
            if value not in map(str, range(1, _MAX_LEVEL + 1)):
                raise UserError(
                    f"{path}, line {line_number}: a level must be 1 to {_MAX_LEVEL}; got {value!r}."
                )
            level = int(value)
    if fields is not None:
        raise _make_frame_error(path, start_line_number)


def _make_frame_error(path: Path, line_number: int) -> UserError:
    return UserError(
        f"{path}, line {line_number}: a frame of this E-Prime log is not complete. Remove that"
        " frame from a copy of the file, or export the .edat file as text with E-DataAid."
    )


def _name_sign_keys(table: TextTable, options: ReadOptions) -> TableWithNotes:
    """Spell the keys . and - by name where they have an RT. An export may also use . for NULL."""
    key_columns = {}
    for response_column in search_columns(table, r"\.RESP$"):
        prefix = response_column[: -len("RESP")]
        rt_cells = get_cells(table, f"{prefix}RT")
        has_rt = pd.to_numeric(rt_cells, errors="coerce") > 0
        sign_keys = {".", "-"} & set(table.cells[response_column][has_rt])
        if not sign_keys:
            continue
        key_columns[response_column] = _name_keys(table.cells[response_column], sign_keys, has_rt)
        if correct_column := table.find_column(f"{prefix}CRESP"):
            is_presented = find_filled_cells(rt_cells)
            correct_keys = table.cells[correct_column]
            key_columns[correct_column] = _name_keys(correct_keys, sign_keys, is_presented)
    return assign_columns(table, key_columns), Counter()


def _name_keys(cells: pd.Series, keys: set[str], is_selected: pd.Series) -> pd.Series:
    return cells.mask(cells.isin(keys) & is_selected, map_unique_values(cells, normalize_code))


def _propose_mapping(table: TextTable) -> MappingProposal:
    # The single response of a set-up screen is repeated on every row.
    input_columns = [
        name
        for name in search_columns(table, r"\.RESP$")
        if len(get_unique_values(table, name)) > 1
    ]
    proposal = propose_response_columns(table, input_columns, ".RESP", ".RT")
    correct_names = [name[: -len("RESP")] + "CRESP" for name in proposal.get("response", [])]
    label_columns = [
        name for name in find_columns(table, *correct_names) if get_unique_values(table, name)
    ]
    if label_columns:
        proposal["label"] = label_columns
    proposal["practice"] = propose_practice_filters(table, r"^(Running|Procedure)(\[.*\])?$")
    return proposal | {"rt_unit": "ms", "session": table.find_column("Session")}


FORMAT = Format(
    name="eprime",
    parse_text=_parse_raw_log,
    matches_table=lambda table: search_columns(table, r"^ExperimentName$|\.RESP$"),
    extract_trials=_name_sign_keys,
    propose_mapping=_propose_mapping,
    uses_only_time_column_as_rt=False,
)
