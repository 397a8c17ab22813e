"""lab.js writes a row as each component ends, so a loop's row follows those of its screens."""

import json
from collections import Counter
from contextlib import suppress

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.tables import TextTable, normalize_column_name
from psychexp.formatting import format_list
from psychexp.importing.formats import jatos, screens
from psychexp.importing.formats.base import (
    Format,
    MappingProposal,
    ReadOptions,
    TableWithNotes,
    assign_columns,
    get_cells,
    make_column_matcher,
    number_consecutive_groups,
    propose_practice_filters,
    select_rows,
)
from psychexp.importing.formats.late_responses import Timeline, merge_late_responses
from psychexp.importing.formats.screens import CONFIDENCE_PATTERN, ScreenRows
from psychexp.importing.mapping.column_classification import (
    is_accuracy_column,
    is_label_name,
    is_response_name,
    normalize_codes,
)
from psychexp.importing.mapping.column_mapping import find_filled_cells, map_unique_values

_BLOCK_COLUMN = "sender_block"  # added, with the names of a component's ancestors
_FORM_TYPE = "Form|Page"
_MIN_IN_LOOP_FRACTION = 0.9  # of the responses, for the trial ids to be used


def _extract_trials(table: TextTable, options: ReadOptions) -> TableWithNotes:
    """Group the screens by loop iteration, and return one row for each trial."""
    table, run_number = _identify_runs(table, options)
    is_skipped = get_cells(table, "ended_on") == "skipped"
    notes = Counter({"dropped as skipped screens": int(is_skipped.sum())})
    table = select_rows(table, ~is_skipped)
    run_number = run_number[~is_skipped]
    block_name, trial_id = _resolve_ancestors(table, run_number)
    table = assign_columns(table, {_BLOCK_COLUMN: block_name})

    response_column = table.find_column(*options.response_columns) or "response"
    if response_column == "response":
        table, form_notes = _copy_form_choice(table, run_number)
        notes.update(form_notes)
    screen_rows = _describe_screens(table, response_column, run_number, trial_id)
    if screen_rows.trial_id is not None:
        timeline = _build_timeline(table, response_column, trial_id)
        table, screen_rows, late_notes = merge_late_responses(table, screen_rows, timeline, options)
        notes.update(late_notes)
    trials, screen_notes = screens.join_screens(table, screen_rows, options)
    return trials, screen_notes + notes


def _identify_runs(table: TextTable, options: ReadOptions) -> tuple[TextTable, pd.Series]:
    """Return `table` with a subject id on each row, and the number of each row's run."""
    # An id such as 2_5_1 occurs once in a run, so that of the first screen starts the next run.
    sender_id = get_cells(table, "sender_id")
    first_sender_id = next(iter(sender_id[sender_id != ""]), None)
    table = _add_subject_id_from_url(table, options)
    is_restart = sender_id == first_sender_id
    table, component_number = jatos.propagate_subject_ids(table, options, is_restart)
    return table, number_consecutive_groups(
        component_number, screens.number_subjects(table, options)
    )


def _resolve_ancestors(table: TextTable, run_number: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return for each row the names of its ancestors, and the iteration of its innermost loop.

    `sender_id` is a path in the tree of components. The iteration is empty outside any loop.
    """
    component_keys = list(zip(run_number, get_cells(table, "sender_id"), strict=True))
    names = dict(zip(component_keys, get_cells(table, "sender"), strict=True))
    types = dict(zip(component_keys, get_cells(table, "sender_type"), strict=True))
    block_names = []
    trial_ids = []
    for run, sender_id in component_keys:
        steps = sender_id.split("_")
        ancestors = [(run, "_".join(steps[:depth])) for depth in range(1, len(steps))]
        block_names.append(" / ".join(names[key] for key in ancestors if key in names))
        loop_depths = [
            depth for depth, key in enumerate(ancestors, 1) if types.get(key) == "flow.Loop"
        ]
        if loop_depths:
            iteration_steps = steps[: loop_depths[-1] + 1]
            trial_ids.append(f"{run} {'_'.join(iteration_steps)}")
        else:
            trial_ids.append("")
    index = table.cells.index
    return pd.Series(block_names, index, object), pd.Series(trial_ids, index, object)


def _is_container(table: TextTable) -> pd.Series:
    """Return the mask of the components that contain screens, such as loops and sequences."""
    sender_type = get_cells(table, "sender_type")
    return sender_type.str.startswith("flow.") | sender_type.str.endswith(".Frame")


def _find_choice_screens(table: TextTable, response_column: str) -> pd.Series:
    """Return the mask of the screens that fill `response_column` on any of their repetitions."""
    sender = get_cells(table, "sender")
    has_choice = (get_cells(table, response_column) != "") & ~_is_container(table)
    return sender.isin(sender[has_choice])


def _describe_screens(
    table: TextTable, response_column: str, run_number: pd.Series, trial_id: pd.Series
) -> ScreenRows:
    """Return the screens. They have trial ids only if nearly all responses are inside loops."""
    sender = get_cells(table, "sender")
    sender_type = get_cells(table, "sender_type")
    is_container = _is_container(table)
    choice = get_cells(table, response_column)
    response = choice.where(choice != "", get_cells(table, "response")).mask(is_container, "")

    # A form or a slider writes its value to a column with the field's name.
    confidence_columns = list(filter(CONFIDENCE_PATTERN.search, table.cells))
    is_confidence_form = pd.Series(False, table.cells.index)
    if len(confidence_columns) == 1:
        confidence = table.cells[confidence_columns[0]]
        is_confidence_form = (response == "") & ~is_container & (confidence != "")
        is_confidence_form &= sender_type.str.contains(_FORM_TYPE)
        response = response.mask(is_confidence_form, confidence)

    # The rows of the loops are missing if the study was abandoned.
    has_trial_ids = (trial_id[response != ""] != "").mean() > _MIN_IN_LOOP_FRACTION
    trial_or_row_id = trial_id.where(trial_id != "", table.cells.index.astype(str))
    is_custom_column = response_column != "response"
    return ScreenRows(
        screen_type=sender.mask(is_container, sender_type),
        response=response,
        run_number=run_number,
        prompt_text=sender.mask(is_confidence_form, "confidence"),
        trial_id=trial_or_row_id if has_trial_ids else None,
        is_likely_choice=_find_choice_screens(table, response_column) if is_custom_column else None,
    )


def _build_timeline(table: TextTable, response_column: str, trial_id: pd.Series) -> Timeline:
    """Return the timeline, whose stimuli are the first choice screen of each `trial_id`."""
    takes_choice = _find_choice_screens(table, response_column) & (trial_id != "")
    return Timeline(
        is_stimulus=takes_choice & (takes_choice.groupby(trial_id).cumsum() == 1),
        screen_name=get_cells(table, "sender"),
        duration_ms=pd.to_numeric(get_cells(table, "duration"), errors="coerce"),
        rt_column="duration",
        response_columns=(response_column,),
    )


def _copy_form_choice(table: TextTable, run_number: pd.Series) -> TableWithNotes:
    """Copy a repeated form's two-valued field to `response`, unless a screen's responses vary."""
    sender = get_cells(table, "sender")
    response = get_cells(table, "response")
    is_repeated = sender.groupby([run_number, sender]).transform("size") > 3
    is_form = is_repeated & get_cells(table, "sender_type").str.contains(_FORM_TYPE)
    is_answered = is_repeated & find_filled_cells(response)
    if not is_form.any() or (response[is_answered].groupby(sender).nunique() > 1).any():
        return table, Counter()
    field_name = _find_choice_field(table, is_form)
    if field_name is None:
        return table, Counter()
    choice = table.cells[field_name]
    has_choice = is_form & sender.isin(sender[find_filled_cells(choice)])
    note = f"read with the form field {field_name} as the response"
    table = assign_columns(table, {"response": response.mask(has_choice, choice)})
    return table, Counter({note: int(has_choice.sum())})


def _find_choice_field(table: TextTable, is_form: pd.Series) -> str | None:
    """Return the two-valued column that only forms fill, and that has no other role.

    Raises:
        UserError: There are several such columns.
    """
    # A loop's parameters also fill the rows of the other components.
    field_names = [
        name
        for name, cells in table.cells.items()
        if cells[is_form & find_filled_cells(cells)].nunique() == 2
        and not find_filled_cells(cells[~is_form]).any()
        and not CONFIDENCE_PATTERN.search(name)
        and not is_label_name(name)
        and not is_accuracy_column(name, normalize_codes(cells))
    ]
    if len(field_names) > 1:
        field_names = list(filter(is_response_name, field_names)) or field_names
    if len(field_names) > 1:
        raise UserError(
            f"{table.path}: the response could be in the form fields {format_list(field_names)}."
            " Name it with --response."
        )
    return field_names[0] if field_names else None


def _add_subject_id_from_url(table: TextTable, options: ReadOptions) -> TextTable:
    """Add a subject column from the URL's query parameters, which a run's first row contains."""
    if table.find_column(*options.subject_columns) or not table.find_column("url"):
        return table
    id_names = list(map(normalize_column_name, options.subject_columns))

    def parse_subject_id(cell: str) -> str:
        with suppress(ValueError, RecursionError, AttributeError):
            parameters = {
                normalize_column_name(name): value for name, value in json.loads(cell).items()
            }
            return next((str(parameters[name]) for name in id_names if name in parameters), "")
        return ""

    subject_ids = map_unique_values(get_cells(table, "url"), parse_subject_id)
    if (subject_ids == "").all():
        return table
    return assign_columns(table, {options.subject_columns[0]: subject_ids})


def _propose_mapping(table: TextTable) -> MappingProposal:
    return {
        "rt": "duration",
        "rt_unit": "ms",
        "practice": propose_practice_filters(table, f"^({_BLOCK_COLUMN}|sender)$"),
        **screens.propose_confidence(table),
    }


FORMAT = Format(
    name="labjs",
    matches_table=make_column_matcher("sender", "sender_type", "duration"),
    extract_trials=_extract_trials,
    propose_mapping=_propose_mapping,
)
