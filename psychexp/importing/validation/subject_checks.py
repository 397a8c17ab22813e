"""Detect several people or sessions under one subject id."""

import re
from collections import defaultdict
from dataclasses import dataclass

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.records import RESULT_NUMBER_COLUMN
from psychexp.files.tables import normalize_column_name
from psychexp.formatting import format_list
from psychexp.importing.log import Batch, Log
from psychexp.importing.mapping.column_classification import (
    has_functional_dependency,
    has_word,
    normalize_codes,
)
from psychexp.importing.mapping.column_mapping import map_unique_values
from psychexp.importing.participants import find_id_columns
from psychexp.importing.suggestions import quote_argument

# These patterns match normalised column names.
_TRIAL_COUNTER_PATTERN = r"countlogger|trials?(n|nr|no|num|number|index|idx|count|counter)?"
_RESULT_ID_PATTERN = r"(jatos)?(study)?resultid|srid|sessionid|prolific(p?id)|(jatos)?workerid"
_DEMOGRAPHIC_PATTERN = r"(subject|participant)?(age|sex|gender|handedness)"
_START_TIME_PATTERN = r"(session|start)?date(time)?|(session|start)time|expstart"
# This pattern matches a word of a column name.
_BLOCK_PATTERN = (
    r"block.*|phase|run|part|stage|task|cond.*|list|loop|cycle|round|procedure|display|level"
)
# This counter never restarts within a session, in a log of any format.
_LOGGER_COUNTER = "countlogger"
# A value that is constant for fewer successive rows describes trials, not subjects.
MIN_RUN_ROW_COUNT = 3


@dataclass(frozen=True)
class _CounterRestarts:
    """The restarts of a log's trial counter within sessions. Both series cover the test rows."""

    counter_column: str
    sessions: pd.Series  # each row's session index
    is_restart: pd.Series


def _match_columns(log: Log, pattern: str) -> list[str]:
    """Return the columns whose normalised names match the regular expression `pattern`."""
    return [name for name in log.table.cells if re.fullmatch(pattern, normalize_column_name(name))]


def _get_session_indices(trials: pd.DataFrame) -> pd.Series:
    return trials.groupby(["subject", "session"], sort=False).ngroup()


def _find_restarts(log: Log, trials: pd.DataFrame) -> _CounterRestarts | None:
    """Return the restarts of the log's trial counter, or None if it has no counter."""
    names = sorted(
        _match_columns(log, _TRIAL_COUNTER_PATTERN),
        key=lambda name: normalize_column_name(name) != _LOGGER_COUNTER,
    )
    for name in names:
        test_trials = trials[trials.phase == "test"]
        sessions = _get_session_indices(test_trials)
        cells = log.table.cells[name][sessions.index]
        counts_by_session = map_unique_values(cells, _parse_count).astype(float).groupby(sessions)
        increments = counts_by_session.diff()
        if (increments > 0).sum() <= 2 * (increments < 0).sum():  # shuffled rows, or no counter
            continue
        previous_counts = counts_by_session.shift()
        min_counts = counts_by_session.transform("min")
        current_counts = previous_counts + increments
        is_near_start = current_counts - min_counts <= (previous_counts - min_counts) / 10
        return _CounterRestarts(name, sessions, (increments < 0) & is_near_start)
    return None


def _parse_count(cell: str) -> float:
    return float(cell) if re.fullmatch(r"\d+(\.0+)?", cell) else float("nan")


def _find_new_values(log: Log, names: list[str], sessions: pd.Series) -> pd.Series:
    """Return the rows on which one of the columns `names` has a value new to its session."""
    is_new = pd.Series(False, sessions.index)
    for name in names:
        pairs = pd.DataFrame({"session": sessions, "value": log.table.cells[name][sessions.index]})
        is_new |= ~pairs.duplicated()
    return is_new


def check_restarts(batch: Batch) -> None:
    """Raise `UserError` for a restart of the trial counter that is not evidently a new block.

    It is a block if a block column has a new value there, or if most sessions have restarts.
    """
    session_count = 0
    restarting_session_count = 0
    errors = []
    for log, trials in batch:
        restarts = None if log.mapping.restarts else _find_restarts(log, trials)
        if restarts is None:
            continue
        sessions = restarts.sessions
        session_count += sessions.nunique()
        if not restarts.is_restart.any():
            continue
        is_new_block = _find_new_values(log, _find_block_columns(log), sessions)
        is_unexplained = restarts.is_restart & ~is_new_block
        is_new_session = _find_session_starts(log, restarts, is_unexplained)
        if is_new_session.any():
            raise _make_restart_error(log, trials, restarts, is_new_session.idxmax())
        restarting_session_count += sessions[is_unexplained].nunique()
        if is_unexplained.any():
            errors.append(_make_restart_error(log, trials, restarts, is_unexplained.idxmax()))
    if errors and restarting_session_count <= session_count / 2:
        raise errors[0]


def _find_block_columns(log: Log) -> list[str]:
    """Return the columns whose names denote a block, except counters and timestamps."""
    excluded_columns = _match_columns(log, r"(count|time).+")
    return [
        name
        for name in log.table.cells
        if (has_word(name, _BLOCK_PATTERN) or name == RESULT_NUMBER_COLUMN)
        and name not in excluded_columns
    ]


def _find_session_starts(
    log: Log, restarts: _CounterRestarts, is_unexplained: pd.Series
) -> pd.Series:
    """Return the mask of the restarts that certainly begin another session or subject.

    Some counters run through the whole session, and a start time is logged once for each session.
    """
    counter_name = normalize_column_name(restarts.counter_column)
    if counter_name == _LOGGER_COUNTER:
        return restarts.is_restart
    if counter_name == log.format.session_counter_column:
        return is_unexplained
    start_time_columns = _find_start_times(log, restarts)
    return is_unexplained & _find_new_values(log, start_time_columns, restarts.sessions)


def _find_start_times(log: Log, restarts: _CounterRestarts) -> list[str]:
    """Return the columns of dates or start times that change only where the counter restarts."""
    sessions = restarts.sessions
    run_keys = [sessions, restarts.is_restart.groupby(sessions).cumsum()]
    return [
        name
        for name in _match_columns(log, _START_TIME_PATTERN)
        if log.table.cells[name][sessions.index].groupby(run_keys).nunique().max() == 1
    ]


def _make_restart_error(
    log: Log, trials: pd.DataFrame, restarts: _CounterRestarts, row: int
) -> UserError:
    """Return the error for a trial counter that restarts in `row` within one subject."""
    return log.make_error(
        f"the trial counter {restarts.counter_column} restarts in row {row}, within subject"
        f" {trials.subject[row]}. Name the column that tells people or sessions apart with"
        " --subject or --session, or say what begins there with --restarts subject, --restarts"
        " session or --restarts block."
    )


def split_at_restarts(log: Log, trials: pd.DataFrame) -> pd.DataFrame:
    """Return `trials` with a new subject or session at each restart, if --restarts says so.

    Later subjects get ids such as "7 2". Practice trials belong to the test trials after them.
    """
    column = log.mapping.restarts
    restarts = _find_restarts(log, trials) if column in ("subject", "session") else None
    if restarts is None:
        return trials
    sessions = _get_session_indices(trials)
    restart_counts = restarts.is_restart.groupby(restarts.sessions).cumsum()
    run_numbers = restart_counts.reindex(trials.index) + 1
    run_numbers = run_numbers.groupby(sessions).bfill()
    run_numbers = run_numbers.groupby(sessions).ffill().fillna(1)
    suffixes = map_unique_values(run_numbers, lambda number: f" {number:.0f}" if number > 1 else "")
    split_ids = trials[column].astype(object) + suffixes.astype(object)
    return trials.assign(**{str(column): split_ids})


def check_constant_fields(batch: Batch) -> None:
    """Raise `UserError` if a subject's age, sex, handedness or secondary id changes."""
    for (name, is_id), table in _collect_subject_fields(batch).items():
        # Age and the id of a result may differ between a subject's sessions.
        is_per_session = is_id or normalize_column_name(name).endswith("age")
        group_columns = ["subject", "session", "log_index"] if is_per_session else ["subject"]
        groups = table.groupby(group_columns).ngroup()
        is_change = _find_changes(table, groups, is_id)
        if not is_change.any():
            continue
        first_change = table.loc[is_change.idxmax()]
        group_values = table.value[groups == groups[first_change.name]].unique()
        if is_id:
            remedy = (
                f"Give --subject {quote_argument(name)} if it tells people apart, or --session"
                f" {quote_argument(name)} if it tells sessions apart."
            )
        else:
            remedy = (
                "If two people share the id, correct it, or give --subject, --ids-per or"
                " --restarts subject."
            )
        log, _ = batch[first_change.log_index]
        raise log.make_error(
            f"{name} changes within subject {first_change.subject} ({format_list(group_values)}),"
            f" first in row {first_change.row}. {remedy} Otherwise give --allow changing-fields."
        )


def _collect_subject_fields(batch: Batch) -> dict[tuple[str, bool], pd.DataFrame]:
    """Return the filled cells of each demographic or id column, by (name, whether it is an id).

    Each table has the columns subject, session, stimulus, value, log_index and row.
    """
    tables_by_field = defaultdict(list)
    for log_index, (log, trials) in enumerate(batch):
        if "changing-fields" in log.mapping.allow or log.mapping.restarts == "subject":
            continue
        id_columns = [name for name in find_id_columns(log.table) if len(name) > 3]
        id_columns += _match_columns(log, _RESULT_ID_PATTERN)
        field_columns = [*id_columns, *_match_columns(log, _DEMOGRAPHIC_PATTERN)]
        if not field_columns:
            continue
        columns_without_role = {*log.get_unused_columns(), *log.get_columns("keep")}
        for name in field_columns:
            is_id = name in id_columns
            if name not in columns_without_role or (is_id and log.mapping.restarts == "session"):
                continue
            table = trials[["subject", "session", "stimulus"]].assign(
                value=normalize_codes(log.table.cells[name]), log_index=log_index, row=trials.index
            )
            tables_by_field[name, is_id].append(table[table.value != ""])
    return {key: pd.concat(tables, ignore_index=True) for key, tables in tables_by_field.items()}


def _find_changes(table: pd.DataFrame, groups: pd.Series, is_id: bool) -> pd.Series:
    """Return the mask of the rows on which a subject's field changes within its group of rows.

    No row is selected if the field describes the stimuli, as age and sex also can.
    """
    previous_values = table.value.groupby(groups).shift()
    is_change = previous_values.notna() & (previous_values != table.value)
    if not is_change.any():
        return is_change
    is_changing_group = is_change.groupby(groups).any()
    row_counts = groups.value_counts()[is_changing_group.index[is_changing_group]]
    run_count = is_change.sum() + len(row_counts)
    if row_counts.sum() < MIN_RUN_ROW_COUNT * run_count:
        return pd.Series(False, table.index)
    if is_id or is_changing_group.mean() <= 0.5:
        return is_change

    has_stimuli = (table.stimulus != "").any()
    depends_on_stimulus = has_stimuli and has_functional_dependency(table.stimulus, table.value)
    run_starts = table.assign(group=groups)[is_change | previous_values.isna()]
    has_recurring_value = run_starts.duplicated(["group", "value"]).any()
    if len(is_changing_group) > 1 or depends_on_stimulus or has_recurring_value:
        return pd.Series(False, table.index)
    return is_change
