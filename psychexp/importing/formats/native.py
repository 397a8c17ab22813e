"""The trial tables that psychexp writes, whose values or BIDS sidecar show their task."""

from collections import Counter

import pandas as pd
from pydantic import BaseModel, Field, ValidationError

from psychexp.errors import UserError
from psychexp.files.numbers import is_decimal
from psychexp.files.tables import TextTable
from psychexp.files.text import read_text
from psychexp.formatting import format_list
from psychexp.importing.formats.base import (
    Format,
    MappingProposal,
    ReadOptions,
    TableWithNotes,
    get_cells,
    make_column_matcher,
    select_rows,
)
from psychexp.importing.formats.screens import match_row_filters
from psychexp.importing.mapping.column_mapping import find_filled_cells, get_condition_column
from psychexp.protocol.columns import NOISE_COLUMNS, TRIAL_COLUMN_DEFAULTS
from psychexp.protocol.tasks import GO, IMAGE_SEPARATOR, NO_GO, PHASE_NAME, split_display
from psychexp.sessions.segments import SEGMENT_COLUMN_PREFIX

_STANDARD_COLUMNS = {*TRIAL_COLUMN_DEFAULTS, "rt_outlier", "excluded", "response_time", "stim_file"}
_STANDARD_COLUMNS |= set(NOISE_COLUMNS)  # only the session that was run can regenerate its noise


class _ColumnEntry(BaseModel):
    """The fields of a sidecar's entry that describe the possible values."""

    levels: dict[str, object] = Field(default={}, alias="Levels")
    minimum: float | None = Field(default=None, alias="Minimum")
    maximum: float | None = Field(default=None, alias="Maximum")


class _Sidecar(BaseModel):
    response: _ColumnEntry = _ColumnEntry()


def _read_response_entry(table: TextTable) -> _ColumnEntry:
    """Return the entry `response` of the table's sidecar, or an empty one if it has no sidecar."""
    path = table.path.with_suffix(".json")
    if table.path.suffix != ".tsv" or not path.is_file():
        return _ColumnEntry()
    try:
        return _Sidecar.model_validate_json(read_text(path)).response
    except ValidationError as error:
        raise UserError(f"{path} is not a valid sidecar: {error.errors()[0]['msg']}.") from None


def _get_values(table: TextTable, name: str) -> set[str]:
    cells = get_cells(table, name).drop_duplicates()
    return set(cells[find_filled_cells(cells)])


def _infer_task_options(table: TextTable) -> MappingProposal:
    """Return the options that describe the task, from the values in `table`."""
    labels = _get_values(table, "label")
    responses = _get_values(table, "response")
    options: MappingProposal = {}
    if any(IMAGE_SEPARATOR in stimulus for stimulus in _get_values(table, "stimulus")):
        images = split_display(IMAGE_SEPARATOR.join(_get_values(table, "stimulus")))
        if responses and responses <= set(images) and not _has_response_outside_display(table):
            return {"alternatives": ["stimulus"]}
        options["display"] = ["stimulus"]
    if labels and labels | responses <= {GO, NO_GO}:
        rts = get_cells(table, "rt", "response_time")[get_cells(table, "response") == NO_GO]
        if not find_filled_cells(rts).any():
            options["go"] = [GO]
    elif not labels and len(responses) > 2 and all(map(is_decimal, responses)):
        options["rating"] = ["response"]
    return options


def _has_response_outside_display(table: TextTable) -> bool:
    responses = get_cells(table, "response")
    pairs = pd.concat([get_cells(table, "stimulus"), responses], axis=1)
    pairs = pairs[find_filled_cells(responses)].drop_duplicates()
    return any(response not in split_display(stimulus) for stimulus, response in pairs.to_numpy())


def _select_task_rows(table: TextTable, options: ReadOptions) -> TableWithNotes:
    """Apply --only before the task is inferred, and refuse phases that have different tasks."""
    notes: Counter[str] = Counter()
    if PHASE_NAME not in table.cells:
        return table, notes
    if PHASE_NAME in map(get_condition_column, options.row_filters):
        is_selected = match_row_filters(table, options)
        if is_selected is not None and is_selected.any():
            notes["dropped by --only"] = int((~is_selected).sum())
            table = select_rows(table, is_selected)
        return table, notes
    if _read_response_entry(table) != _ColumnEntry():
        return table, notes  # an export has a file for each task
    phase_names_by_task: dict[object, list[str]] = {}
    for phase_name, cells in table.cells.groupby(PHASE_NAME, sort=False):
        phase_table = TextTable(table.path, cells)
        option_names = _infer_task_options(phase_table).keys() - {"display"}
        categories = _get_values(phase_table, "label") | _get_values(phase_table, "response")
        phase_names_by_task.setdefault(frozenset(option_names or categories), []).append(
            str(phase_name)
        )
    if len(phase_names_by_task) > 1:
        selections = ["|".join(names) for names in phase_names_by_task.values()]
        raise UserError(
            f"{table.path}: its phases have different tasks ({format_list(selections)}). Import"
            f" each into a study of its own, as with --only '{PHASE_NAME}={selections[0]}'."
        )
    return table, notes


def _propose_mapping(table: TextTable) -> MappingProposal:
    condition_columns = [
        name
        for name in table.cells
        if name not in _STANDARD_COLUMNS
        and not name.startswith((SEGMENT_COLUMN_PREFIX, "stim_file_"))
    ]
    task_options = _infer_task_options(table)
    entry = _read_response_entry(table)
    if entry.minimum is not None and entry.maximum is not None:
        task_options.pop("alternatives", None)
        task_options |= {"rating": ["response"], "scale": (entry.minimum, entry.maximum)}
    elif len(entry.levels) > 2:
        task_options.pop("rating", None)
        task_options["categories"] = list(entry.levels)
    return {"rt_unit": "s", "session": "session", "keep": condition_columns, **task_options}


FORMAT = Format(
    name="psychexp",
    matches_table=make_column_matcher("origin", "shown_again", "phase"),
    extract_trials=_select_task_rows,
    propose_mapping=_propose_mapping,
    is_native=True,
    has_study_wide_subject_ids=True,
)
