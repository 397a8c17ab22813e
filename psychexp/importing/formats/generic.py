"""Any other table, and the two layouts in which confidence has a separate row."""

from collections import Counter

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.tables import TextTable
from psychexp.formatting import format_list
from psychexp.importing.formats import screens
from psychexp.importing.formats.base import (
    Format,
    MappingProposal,
    ReadOptions,
    TableWithNotes,
    assign_columns,
    get_cells,
    search_columns,
    select_rows,
)
from psychexp.importing.mapping.column_mapping import (
    ColumnMapping,
    find_filled_cells,
    resolve_columns,
)

_SCREEN_TYPE_COLUMN = r"^(event|screen|question|task|phase|part|stage|(trial|event|row)?[ _]?type)$"
_SCREEN_TYPE_LIMIT = 10  # a column of screen types has fewer distinct values


def _extract_trials(table: TextTable, options: ReadOptions) -> TableWithNotes:
    """Join rows if a column such as `event` says that some responses are confidence ratings."""
    for column_name in search_columns(table, _SCREEN_TYPE_COLUMN):
        screen_type = table.cells[column_name]
        type_names = screen_type.unique()
        if len(type_names) >= _SCREEN_TYPE_LIMIT or not any(
            map(screens.CONFIDENCE_PATTERN.search, type_names)
        ):
            continue
        response = get_cells(table, *options.response_columns, "response", "resp", "answer", "key")
        screen_rows = screens.ScreenRows(
            screen_type=screen_type,
            response=response,
            run_number=screens.number_subjects(table, options),
            prompt_text=screen_type,
        )
        trials, notes = screens.join_screens(table, screen_rows, options)
        # A condition that is called "confidence" has the same responses as other conditions.
        ratings = set(get_cells(trials, screens.CONFIDENCE_COLUMN))
        if ratings - {"", *response[trials.cells.index]}:
            return trials, notes
    return table, Counter()


def join_confidence_rows(table: TextTable, mapping: ColumnMapping) -> TableWithNotes:
    """Move each confidence rating to its trial's row, if only rows without a response have one.

    Raises:
        UserError: The ratings cannot be paired one to one with trials of the same stimulus.
    """
    if not mapping.confidence or not mapping.response:
        return table, Counter()
    is_rating = _has_any_value(table, mapping.confidence)
    has_response = _has_any_value(table, mapping.response)
    if not is_rating.any() or not has_response.any() or (is_rating & has_response).any():
        return table, Counter()
    trial_row = _pair_ratings_with_trials(table, mapping, is_rating)
    confidence_columns = {}
    for name in resolve_columns(table, mapping.confidence):
        ratings = screens.take_first_per_trial(table.cells[name][is_rating], trial_row)
        confidence_columns[name] = ratings.reindex(is_rating.index, fill_value="")
    notes = Counter({"read as the confidence of the trial beside them": int(is_rating.sum())})
    return select_rows(assign_columns(table, confidence_columns), ~is_rating), notes


def _has_any_value(table: TextTable, column_patterns: tuple[str, ...]) -> pd.Series:
    return table.cells[resolve_columns(table, column_patterns)].apply(find_filled_cells).any(axis=1)


def _pair_ratings_with_trials(
    table: TextTable, mapping: ColumnMapping, is_rating: pd.Series
) -> pd.Series:
    """Return the row number of the trial of each rating's row."""
    trial_columns = (*mapping.stimulus, *mapping.label, *mapping.response)
    is_trial = ~is_rating & _has_any_value(table, trial_columns)
    subject_columns = (mapping.subject,) if mapping.subject else ()
    subject_number = screens.number_subjects(table, ReadOptions(subject_columns=subject_columns))
    stimuli = table.cells[resolve_columns(table, mapping.stimulus)]
    trial_row = screens.find_trial_rows(is_trial, subject_number)[is_rating]
    if (
        not _is_valid_pairing(trial_row, stimuli)
        and find_filled_cells(stimuli[is_rating].stack()).any()
    ):
        # PsychoPy writes the rows of an inner loop before the row of their trial.
        trial_row = screens.find_trial_rows(is_trial[::-1], subject_number[::-1])[::-1][is_rating]
    if not _is_valid_pairing(trial_row, stimuli):
        raise UserError(
            f"{table.path}: {format_list(mapping.confidence)} is filled on rows of its own, first"
            f" in row {is_rating.idxmax()}, and not each follows one trial of the same image. Put"
            " it on its trial's row, or give --confidence none."
        )
    return trial_row


def _is_valid_pairing(trial_row: pd.Series, stimuli: pd.DataFrame) -> bool:
    """Return whether each rating has a distinct trial, and names that trial's stimulus or none."""
    if trial_row.isna().any() or trial_row.duplicated().any():
        return False
    rating_stimuli = stimuli.loc[trial_row.index].to_numpy()
    trial_stimuli = stimuli.loc[trial_row.astype(int)].to_numpy()
    return bool(((rating_stimuli == "") | (rating_stimuli == trial_stimuli)).all())


def _propose_mapping(table: TextTable) -> MappingProposal:
    return {"session": table.find_column("session"), **screens.propose_confidence(table)}


FORMAT = Format(
    name="table",
    suffixes=(".xpd",),  # Expyriment's CSV
    matches_table=lambda table: True,
    extract_trials=_extract_trials,
    propose_mapping=_propose_mapping,
    is_generic=True,
)
