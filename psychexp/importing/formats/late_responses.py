"""Merge responses that a later screen recorded after the stimulus screen timed out."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.tables import TextTable
from psychexp.importing.formats.base import ReadOptions, assign_columns, find_columns
from psychexp.importing.formats.screens import CONFIDENCE_PATTERN, ScreenRows, find_trial_rows
from psychexp.importing.mapping.column_mapping import (
    find_filled_cells,
    map_unique_values,
    normalize_code,
)

_TIMEOUT_FEEDBACK = re.compile(
    r"too (slow|late)|missed|time.?out|no response|continue|any key|feedback", re.IGNORECASE
)
_MIN_TASK_KEY_FRACTION = 0.8  # of the responses on a screen that collects late responses


@dataclass(frozen=True)
class Timeline:
    """A format's description of the order and timing of its screens."""

    is_stimulus: pd.Series  # whether the row is the trial's first screen that accepts a response
    screen_name: pd.Series  # equal for each repetition of a later screen
    duration_ms: pd.Series  # of a screen that timed out; NaN if it is not logged
    rt_column: str
    response_columns: tuple[str, ...]


def merge_late_responses(
    table: TextTable, screens: ScreenRows, timeline: Timeline, options: ReadOptions
) -> tuple[TextTable, ScreenRows, Counter[str]]:
    """Move each late response to its stimulus's row, with the RT from the stimulus's onset.

    Raises:
        UserError: Neither the log nor --late-onset gives the second screen's onset.
    """
    stimulus_row = find_trial_rows(timeline.is_stimulus, screens.run_number)
    late_rows = _find_late_rows(screens, timeline, stimulus_row, options)
    if late_rows.empty:
        return table, screens, Counter()
    response = screens.response.mask(screens.response.index.isin(late_rows), "")
    if options.late_onset_ms == "none":
        return table, replace(screens, response=response), Counter()

    trial_rows = pd.Index(stimulus_row[late_rows].astype(int))
    response[trial_rows] = screens.response[late_rows].to_numpy()
    columns = {}
    for name in find_columns(table, *timeline.response_columns, "correct"):
        columns[name] = table.cells[name].copy()
        columns[name][trial_rows] = table.cells[name][late_rows].to_numpy()
    rt_column = table.find_column(timeline.rt_column)
    if rt_column and options.reads_rt:
        onset_ms = _compute_onsets_ms(table, timeline, stimulus_row, late_rows, options)
        rt_ms = onset_ms + pd.to_numeric(table.cells[rt_column][late_rows], errors="coerce")
        columns[rt_column] = table.cells[rt_column].copy()
        columns[rt_column][trial_rows] = rt_ms.map("{:.2f}".format).to_numpy()
    notes = Counter({"read with the late response that a second screen took": len(late_rows)})
    return assign_columns(table, columns), replace(screens, response=response), notes


def _find_late_rows(
    screens: ScreenRows, timeline: Timeline, stimulus_row: pd.Series, options: ReadOptions
) -> pd.Index:
    """Return each trial's first late response, from screens that mostly follow a timeout."""
    response = map_unique_values(screens.response, normalize_code)
    is_answered = find_filled_cells(response)
    # A stimulus screen that never records a response is joined to its prompt by `join_screens`.
    answered_types = screens.screen_type[timeline.is_stimulus & is_answered]
    accepts_response = timeline.is_stimulus & screens.screen_type.isin(answered_types)
    missed_rows = response.index[accepts_response & ~is_answered]
    is_candidate = is_answered & ~timeline.is_stimulus & stimulus_row.notna()
    follows_miss = stimulus_row.isin(missed_rows)
    task_keys = set(response[accepts_response & is_answered]) | options.response_codes
    late_rows: list[int] = []
    for screen_name in timeline.screen_name[is_candidate & follows_miss].unique():
        is_screen = timeline.screen_name == screen_name
        rows = response.index[is_screen & is_candidate]
        prompt_text = screens.prompt_text[rows[0]]
        has_known_keys = response[rows].isin(task_keys).mean() > _MIN_TASK_KEY_FRACTION
        may_have_task_keys = len(task_keys) < 2 and response[rows].nunique() <= 2
        mostly_follows_miss = follows_miss[rows].mean() > 0.5
        follows_most_misses = missed_rows.isin(stimulus_row[is_screen]).mean() > 0.5
        continue_keys = screens.continue_keys - options.response_codes
        has_only_continue_keys = set(response[rows]) <= continue_keys
        if (
            (has_known_keys or may_have_task_keys)
            and mostly_follows_miss
            and follows_most_misses
            and not has_only_continue_keys
            and not CONFIDENCE_PATTERN.search(prompt_text)
            and not _TIMEOUT_FEEDBACK.search(prompt_text)
        ):
            late_rows.extend(rows[follows_miss[rows]])
    return stimulus_row[sorted(late_rows)].drop_duplicates().index


def _compute_onsets_ms(
    table: TextTable,
    timeline: Timeline,
    stimulus_row: pd.Series,
    late_rows: pd.Index,
    options: ReadOptions,
) -> pd.Series:
    """Return the time in ms from the stimulus's onset to that of each of `late_rows`."""
    if options.late_onset_ms is not None:
        return pd.Series(options.late_onset_ms, late_rows, float)
    preceding_ms = timeline.duration_ms.groupby(stimulus_row).shift(fill_value=0)
    onset_ms = preceding_ms.groupby(stimulus_row).cumsum(skipna=False)[late_rows]
    if onset_ms.isna().any():
        raise UserError(
            f"{table.path}, row {late_rows[0]}: {len(late_rows)} responses were recorded on a"
            " second screen after the stimulus timed out. Their RTs are relative to that screen's"
            " onset, which is not logged."
            " Give --late-onset MS with the time from the stimulus's onset to that screen,"
            " or --late-onset none if these trials are misses."
        )
    return onset_ms
