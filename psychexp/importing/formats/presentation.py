"""Presentation writes a row for each stimulus and each key, timed in tenths of a millisecond."""

from collections import Counter

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.tables import EmptyTableError, TextTable
from psychexp.importing.formats import screens
from psychexp.importing.formats.base import (
    Format,
    MappingProposal,
    ReadOptions,
    TableWithNotes,
    assign_columns,
    get_cells,
    is_practice_name,
    make_column_matcher,
    propose_practice_filters,
    select_rows,
)
from psychexp.importing.formats.presentation_stimuli import SCORES, EventRoles, classify_events

_NON_STIMULUS_EVENTS = ("response", "pulse", "port input", "manual", "text input")
_TICKS_PER_MS = 10
_MIN_WITHIN_TRIAL_FRACTION = 0.8  # of the keys, for late keys to be dropped
_MIN_LABEL_CODE_FRACTION = 0.8  # of the codes, which two codes must make up to be labels


def _extract_trials(table: TextTable, options: ReadOptions) -> TableWithNotes:
    """Return the row of each target stimulus, with the first key after it and that key's RT."""
    # A second table, of the stimuli only, may follow the events.
    is_summary = (table.cells.iloc[:, 0] == "Event Type").cummax()
    table = select_rows(table, ~is_summary)
    roles = classify_events(table, options)
    _validate_targets(table, roles)
    codes = get_cells(table, "Code")
    subject_number = screens.number_subjects(table, options)
    window_id = roles.ends_response_window.cumsum() + subject_number * len(subject_number)
    target_row = screens.find_trial_rows(roles.is_target, window_id)
    visible_row = codes.index.to_series().where(roles.is_stimulus).ffill()

    is_valid_key = roles.is_key
    if roles.is_scored_prompt.any():
        table, is_premature = _apply_prompt_scores(table, roles, target_row)
        is_valid_key = roles.is_key & ~is_premature
    # The row number of each target's key, indexed by the row number of the target.
    key_row = screens.take_first_per_trial(codes.index.to_series()[is_valid_key], target_row)
    key_row = key_row[_get_scores(table)[key_row.index] != "miss"]
    key_row, notes = _drop_late_keys(table, roles, key_row, visible_row)
    trials = table.cells[roles.is_target].assign(
        Response=codes[key_row].set_axis(key_row.index),
        RT=_compute_rts_ms(table, roles, key_row).map("{:.2f}".format),
    )

    is_rating = roles.is_key & visible_row.isin(codes.index[roles.is_confidence])
    if is_rating.sum() > 1:
        rated_row = screens.find_trial_rows(roles.is_target, subject_number)
        ratings = screens.take_first_per_trial(codes[is_rating], rated_row)
        trials[screens.CONFIDENCE_COLUMN] = ratings

    is_dropped = ~roles.is_target & ~is_rating & ~codes.index.isin(key_row)
    event_names = codes.where(roles.is_stimulus, get_cells(table, "Event Type").str.lower())
    notes["read as the response to the stimulus before them"] = len(key_row) + int(is_rating.sum())
    notes.update(screens.count_dropped_screens(event_names[is_dropped]))
    notes["dropped as the summary of the stimuli"] = int(is_summary.sum())
    return TextTable(table.path, trials.fillna("").astype(object)), notes


def _get_scores(table: TextTable) -> pd.Series:
    return get_cells(table, "Stim Type").str.lower()


def _validate_targets(table: TextTable, roles: EventRoles) -> None:
    """Raise an error if there is no target, or if a target's code has an unknown event type."""
    if not roles.is_target.any():
        raise EmptyTableError(
            f"{table.path}: no event is a trial's stimulus. Pick them with --only Code=A|B."
        )
    codes = get_cells(table, "Code")
    event_type = get_cells(table, "Event Type").str.lower()
    has_unknown_type = ~roles.is_stimulus & ~event_type.isin(_NON_STIMULUS_EVENTS)
    is_invalid = has_unknown_type & codes.isin(codes[roles.is_target])
    if is_invalid.any():
        raise UserError(
            f"{table.path}, row {is_invalid.idxmax()}: a stimulus's code has the unknown event type"
            f" {event_type[is_invalid].iloc[0]!r}. Correct it to Picture, Sound or Video, or remove"
            " the row."
        )


def _apply_prompt_scores(
    table: TextTable, roles: EventRoles, target_row: pd.Series
) -> tuple[TextTable, pd.Series]:
    """Copy each prompt's score to its target, unless the target itself took a response.

    Also return the mask of the rows before such a prompt, on which the scenario ignores keys.
    """
    scores = _get_scores(table)
    is_answered_target = roles.is_target & scores.isin(SCORES) & (scores != "miss")
    is_prompt = roles.is_scored_prompt & ~target_row.isin(scores.index[is_answered_target])
    prompt_scores = screens.take_first_per_trial(scores[is_prompt], target_row)
    scores[prompt_scores.index] = prompt_scores
    has_prompt = target_row.isin(prompt_scores.index)
    is_premature = has_prompt & (is_prompt.groupby(target_row).cumsum() == 0)
    return assign_columns(table, {table.require_column("Stim Type"): scores}), is_premature


def _drop_late_keys(
    table: TextTable, roles: EventRoles, key_row: pd.Series, visible_row: pd.Series
) -> tuple[pd.Series, Counter[str]]:
    """Drop the unscored keys that follow the end of their trial, if most keys are within theirs.

    `visible_row` is, for each row, the row number of the stimulus that is on the screen.
    """
    trial_number = get_cells(table, "Trial")
    visible_at_key = visible_row[key_row]
    is_within_trial = (
        (trial_number[key_row].to_numpy() == trial_number[key_row.index].to_numpy())
        | (visible_at_key == key_row.index).to_numpy()
        | visible_at_key.isin(table.cells.index[roles.is_continuation]).to_numpy()
    )
    if key_row.empty or is_within_trial.mean() <= _MIN_WITHIN_TRIAL_FRACTION:
        return key_row, Counter()
    is_late = ~is_within_trial & ~_get_scores(table)[key_row.index].isin(SCORES).to_numpy()
    note = "kept without the key that came after their trial had ended"
    return key_row[~is_late], Counter({note: int(is_late.sum())})


def _compute_rts_ms(table: TextTable, roles: EventRoles, key_row: pd.Series) -> pd.Series:
    """Return the time from each target to its key, with the index of `key_row`."""
    timed_events = select_rows(table, roles.is_target | roles.is_key)
    ticks = pd.Series(
        timed_events.parse_matrix([table.require_column("Time")])[:, 0], timed_events.cells.index
    )
    rt_ms = (ticks[key_row].to_numpy() - ticks[key_row.index]) / _TICKS_PER_MS
    if (rt_ms < 0).any():
        raise UserError(
            f"{table.path}, row {rt_ms.idxmin()}: the events are not in order of time."
            " Import the log as Presentation wrote it."
        )
    return rt_ms


def _propose_mapping(table: TextTable) -> MappingProposal:
    code_counts = Counter(name for name in get_cells(table, "Code") if not is_practice_name(name))
    top_counts = dict(code_counts.most_common(2))
    # A rare third code must cause an error later, and must not turn labels into stimulus names.
    has_two_codes = (
        len(top_counts) == 2
        and sum(top_counts.values()) > _MIN_LABEL_CODE_FRACTION * code_counts.total()
    )
    codes_are_labels = has_two_codes and not any(map(screens.is_image, top_counts))
    code_role = "label" if codes_are_labels else "stimulus"
    return {
        code_role: "Code",
        "response": "Response",
        "rt": "RT",
        "rt_unit": "ms",
        "practice": propose_practice_filters(table, "^Code$"),
        **screens.propose_confidence(table),
    }


FORMAT = Format(
    name="presentation",
    suffixes=(".log",),
    matches_table=make_column_matcher("Event Type", "Code", "Time", "TTime"),
    extract_trials=_extract_trials,
    propose_mapping=_propose_mapping,
)
