"""Gorilla writes a row for each event of each zone, and repeats the spreadsheet's row on all."""

import pandas as pd

from psychexp.files.tables import TextTable
from psychexp.importing.formats import screens
from psychexp.importing.formats.base import (
    Format,
    MappingProposal,
    ReadOptions,
    TableWithNotes,
    assign_columns,
    find_columns,
    get_cells,
    is_practice_name,
    number_consecutive_groups,
    propose_practice_filters,
    search_columns,
    select_rows,
)
from psychexp.importing.mapping.column_mapping import find_filled_cells, get_unique_values

_PRIVATE_ID_COLUMN = "Participant Private ID"
_SUBJECT_COLUMNS = (_PRIVATE_ID_COLUMN, "Participant Public ID")
_LABEL_COLUMN = r"^(spreadsheet: )?(correct[ _]?)?answer$|^(spreadsheet: )?correct[ _]?response$"


def _matches_table(table: TextTable) -> bool:
    # Task Builder 1 has zones, and Task Builder 2 has response types.
    return bool(
        table.find_column(*_SUBJECT_COLUMNS)
        and table.find_column("Zone Type", "Response Type")
        and table.find_column("Response")
    )


def _extract_trials(table: TextTable, options: ReadOptions) -> TableWithNotes:
    """Reduce the events to one for each screen, and the screens to one row for each trial."""
    zone_type = get_cells(table, "Zone Type", "Component Name").str.lower()
    event_type = get_cells(table, "Response Type").str.lower()
    is_response_event = zone_type.str.startswith("response") | (event_type == "response")
    is_timeout = get_cells(table, "Timed Out").str.lower().isin(["1", "1.0", "true"])
    is_timeout |= event_type == "timedout"
    response = get_cells(table, "Response").where(is_response_event & ~is_timeout, "")
    run_number = number_consecutive_groups(
        get_cells(table, *_SUBJECT_COLUMNS), get_cells(table, "Task Name")
    )
    trial_id = _number_trials(table, run_number)

    # A scale that shares its screen with another response zone counts as a separate screen.
    screen_name = _name_screens(table)
    is_scale = zone_type.str.contains("slider|rating")
    has_other_zone = (is_response_event & ~is_scale).groupby(screen_name).transform("any")
    screen_type = screen_name.mask(is_scale & has_other_zone, screen_name + " scale")

    is_selected = screens.match_row_filters(table, options)
    rank = _rank_events(find_filled_cells(response), is_response_event, is_scale, is_selected)
    best_rows = rank.groupby([trial_id, screen_type]).idxmin()
    is_retained = pd.Series(rank.index.isin(best_rows), rank.index)

    table = assign_columns(table, {table.require_column("Response"): response})
    # A spreadsheet may have saved the id as 900001.0.
    if id_column := table.find_column(_PRIVATE_ID_COLUMN):
        table = assign_columns(table, {id_column: table.cells[id_column].str.removesuffix(".0")})
    title = get_cells(table, "Screen Name", "Screen")
    prompt_text = title + " " + get_cells(table, "Zone Name", "Object Name")
    screen_rows = screens.ScreenRows(
        screen_type=screen_type[is_retained],
        response=response[is_retained],
        run_number=run_number[is_retained],
        prompt_text=prompt_text[is_retained],
        is_scale=is_scale[is_retained],
        trial_id=trial_id[is_retained],
    )
    trials, notes = screens.join_screens(select_rows(table, is_retained), screen_rows, options)
    dropped_count = int((~is_retained).sum())
    notes["dropped as further events of a screen, such as a second attempt"] += dropped_count
    return trials, notes


def _number_trials(table: TextTable, run_number: pd.Series) -> pd.Series:
    """Return a number for each row, which increases with each trial."""
    trial_id = number_consecutive_groups(
        run_number,
        get_cells(table, "Trial Number"),
        get_cells(table, "Spreadsheet Row"),
        get_cells(table, "display"),
    )
    if not table.find_column("Screen Number"):
        return trial_id
    # A display may follow itself under the same trial number.
    is_restart = pd.to_numeric(get_cells(table, "Screen Number"), errors="coerce").diff() < 0
    return number_consecutive_groups(trial_id, is_restart.cumsum())


def _name_screens(table: TextTable) -> pd.Series:
    """Return the name of each row's screen, from its display and its title or number."""
    prefix = get_cells(table, "display") + " screen "
    title = get_cells(table, "Screen Name", "Screen")
    screen_number = get_cells(table, "Screen Number", "Screen Counter")
    if table.find_column("Screen Number"):
        return (prefix + screen_number + " " + title).str.strip()
    return prefix + title.where(title != "", screen_number)


def _rank_events(
    has_response: pd.Series,
    is_response_event: pd.Series,
    is_scale: pd.Series,
    is_selected: pd.Series | None,
) -> pd.Series:
    """Return a rank for each event. That with the lowest rank represents its screen.

    This is the first response, or a scale's last. Without a response it is the last event, and
    preferably one of a response zone. The events that --only selects precede all others.
    """
    event_count = len(has_response)
    position = pd.Series(range(event_count), has_response.index)
    rank = position.where(has_response & ~is_scale, 3 * event_count - position)
    is_preferred = (has_response & is_scale) | (is_response_event & ~has_response & ~is_scale)
    rank = rank.mask(is_preferred, rank - event_count)
    if is_selected is not None:
        rank = rank.where(is_selected, rank + 4 * event_count)
    return rank


def _find_skip_reason(table: TextTable, options: ReadOptions) -> str | None:
    """Skip a questionnaire, unless it is the only file. A download has a file for each node."""
    if options.is_only_file or not table.find_column(*_SUBJECT_COLUMNS):
        return None
    node_keys = get_cells(table, "Tree Node Key")
    has_questions = table.find_column("Question Key", "Question") and not table.find_column(
        "Trial Number"
    )
    if has_questions or node_keys.str.startswith("questionnaire").any():
        return "it is a Gorilla questionnaire"
    return None


def _propose_mapping(table: TextTable) -> MappingProposal:
    practice_filters = propose_practice_filters(table, "^(spreadsheet: )?display$|^task name$")
    task_names = get_cells(table, "Task Name").unique()
    if all(is_practice_name(name) and "prac" in name.lower() for name in task_names):
        practice_filters = ["Task Name"]
    subject_columns = find_columns(table, *_SUBJECT_COLUMNS)
    proposal: MappingProposal = {
        "subject": next((name for name in subject_columns if get_unique_values(table, name)), None),
        "response": "Response",
        "rt": table.find_column("Reaction Time") or [],
        "rt_unit": "ms",
        "practice": practice_filters,
    }
    label_columns = [
        name for name in search_columns(table, _LABEL_COLUMN) if get_unique_values(table, name)
    ]
    if label_columns:
        proposal["label"] = label_columns[0]
    return proposal | screens.propose_confidence(table)


FORMAT = Format(
    name="gorilla",
    find_skip_reason=_find_skip_reason,
    matches_table=_matches_table,
    extract_trials=_extract_trials,
    propose_mapping=_propose_mapping,
)
