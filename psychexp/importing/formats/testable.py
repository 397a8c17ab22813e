"""Testable writes two lines about the participant, and then a row for each screen or question."""

from collections import Counter
from itertools import pairwise

from psychexp.files.tables import TextTable, normalize_column_name
from psychexp.importing.formats import screens
from psychexp.importing.formats.base import (
    Format,
    MappingProposal,
    ReadOptions,
    TableWithNotes,
    assign_columns,
    get_cells,
    make_column_matcher,
    search_columns,
)
from psychexp.importing.mapping.column_mapping import get_unique_values

_NON_TRIAL_TYPES = ("form", "instructions", "learn", "")


def _extract_trials(table: TextTable, options: ReadOptions) -> TableWithNotes:
    """Return the rows of trials, with timeouts as empty responses and with the subject id."""
    row_type = get_cells(table, "type")
    is_trial = ~row_type.str.lower().isin(_NON_TRIAL_TYPES)
    is_selected = screens.match_row_filters(table, options)
    if is_selected is not None and not (is_selected & is_trial).any():
        is_trial = is_selected
    if not is_trial.any():
        return table, Counter()
    response = get_cells(table, "response")
    if "timeout" not in options.response_codes:
        response = response.mask(response.str.lower() == "timeout", "")
    cells = assign_columns(table, {table.require_column("response"): response}).cells[is_trial]
    cells = cells.assign(**_find_participant_ids(table, options))
    return TextTable(table.path, cells), screens.count_dropped_screens(row_type[~is_trial])


def _find_participant_ids(table: TextTable, options: ReadOptions) -> dict[str, str]:
    """Return the fields of the preamble that can be the subject's id. The others stay unread."""
    id_names = set(map(normalize_column_name, (*options.subject_columns, "id")))
    return {
        name: value
        for names, row in pairwise(table.preamble)
        for name, value in zip(names, row, strict=True)
        if normalize_column_name(name) in id_names and value and not table.find_column(name)
    }


def _propose_mapping(table: TextTable) -> MappingProposal:
    proposal: MappingProposal = {"response": "response", "rt": "RT", "rt_unit": "ms"}
    id_column = table.find_column("participant", "subject", "participant_id", "subject_id", "id")
    if id_column:
        proposal["subject"] = id_column
    key_column = table.find_column("key")
    if key_column and get_unique_values(table, key_column):
        proposal["label"] = key_column
    # A fixation cross or a mask fills a stimulus column with a constant.
    stimulus_columns = [
        name
        for name in search_columns(table, r"^stim\d*$")
        if len(get_unique_values(table, name)) > 1
    ]
    if len(stimulus_columns) == 1:
        proposal["stimulus"] = stimulus_columns[0]
    return proposal


FORMAT = Format(
    name="testable",
    matches_table=make_column_matcher("rowNo", "type", "response", "RT"),
    extract_trials=_extract_trials,
    propose_mapping=_propose_mapping,
)
