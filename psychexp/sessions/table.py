"""Load session files into a trial table for each kind of data."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from psychexp.errors import UserError
from psychexp.files.text import make_natural_sort_key
from psychexp.formatting import format_list
from psychexp.protocol.columns import NOISE_COLUMNS, TRIAL_COLUMN_DEFAULTS
from psychexp.sessions.directory import drop_duplicate_sessions, list_session_paths
from psychexp.sessions.header import DataKind, Header
from psychexp.sessions.levels import index_level_definitions, require_consistent_levels
from psychexp.sessions.online import OnlineSummary, get_origin, summarize_online_session
from psychexp.sessions.reader import (
    RAMP_CHANGE_ADVICE,
    RAMP_CHANGE_WARNING,
    DamagedSessionError,
    read_session,
)
from psychexp.sessions.records import Record
from psychexp.sessions.segments import build_segment_table, extract_segment_rows
from psychexp.sessions.store import MemoryStore
from psychexp.sessions.withdrawals import Withdrawals

DATA_KINDS: tuple[DataKind, ...] = ("people", "simulated", "pilot")
# The values of --data that select a part of a kind. "Lab" includes imported sessions.
_ONLINE_SELECTIONS = {"people": "online", "pilot": "online-pilot"}
_LAB_SELECTIONS = {"people": "lab", "pilot": "lab-pilot"}
DATA_SELECTIONS = (*DATA_KINDS, *_ONLINE_SELECTIONS.values(), *_LAB_SELECTIONS.values())


class SessionSummary(NamedTuple):
    """The description of one session file in a dataset."""

    header: Header  # without its plan
    file_name: str  # relative to the sessions directory
    sha256: str
    trial_count: int
    is_finished: bool
    online: OnlineSummary | None = None  # None unless it was run in a browser

    @property
    def expected_trial_count(self) -> int:
        """The number of planned trials, or fewer if the schedule ended the session early."""
        return self.trial_count if self.is_finished else self.header.planned_trials


@dataclass
class SessionDataset:
    """The sessions of one kind of data: a trial table, and the sessions in the table's order."""

    kind: str
    trials: pd.DataFrame
    summaries: list[SessionSummary]
    warnings: list[str] = field(default_factory=list)
    segments: pd.DataFrame = field(default_factory=lambda: build_segment_table([]))
    study_subjects: set[str] = field(default_factory=set)  # of this kind, whether selected or not

    @property
    def headers(self) -> list[Header]:
        return [summary.header for summary in self.summaries]

    @property
    def conditions(self) -> list[str]:
        """The names of the table's condition columns."""
        standard_names = {*TRIAL_COLUMN_DEFAULTS, *NOISE_COLUMNS}
        return [name for name in self.trials if name not in standard_names]


class _LoadedSession(NamedTuple):
    """The content of a session file, in less memory than its records take."""

    summary: SessionSummary
    trial_columns: dict[str, np.ndarray]
    segment_rows: list
    is_truncated: bool
    has_ramp_changed: bool


def load_dataset(
    directory: Path,
    selection: str | None = None,
    skip_damaged: bool = False,
    withdrawals: Withdrawals | None = None,
) -> SessionDataset:
    """Load one of `DATA_SELECTIONS`. The default is people's if there are any, else simulated.

    Online sessions are pooled with others only if `selection` is "people".

    Raises:
        UserError: `selection` is unknown, has no trials, or would pool online and other sessions.
    """
    if selection not in (None, *DATA_SELECTIONS):
        raise UserError(
            f"There is no kind of data {selection!r}. Choose from"
            f" {format_list(DATA_SELECTIONS, len(DATA_SELECTIONS))}."
        )
    sessions, warnings = _load_usable_sessions(directory, withdrawals, skip_damaged)
    may_pool = selection == "people"
    if selection is None:
        kinds = {session.summary.header.kind for session in sessions}
        selection = "simulated" if "simulated" in kinds and "people" not in kinds else "people"
    selected_sessions = [session for session in sessions if _is_selected(session, selection)]
    unused_counts = {
        name: len(group)
        for name, group in _group_sessions(sessions).items()
        if not _is_selected(group[0], selection)
    }
    if not any(session.summary.trial_count for session in selected_sessions):
        hints = [
            f"Add --data {name} for its {count} {name} session(s)."
            for name, count in unused_counts.items()
        ]
        hints = hints or ["Use `run`, `serve`, `simulate` or `import` first."]
        details = " ".join([*warnings, *hints])
        raise UserError(f"{directory} has no trials of the kind '{selection}'. {details}")
    dataset = _build_dataset(selected_sessions[0].summary.header.kind, selected_sessions)
    warnings += _check_online_pooling(dataset, directory, may_pool)
    require_poolable(dataset, directory)
    dataset.warnings = warnings + [
        f"{count} {name} session(s) are in the study and are not used (see --data)."
        for name, count in unused_counts.items()
    ]
    headers = (session.summary.header for session in sessions)
    dataset.study_subjects = {header.subject for header in headers if header.kind == dataset.kind}
    return dataset


def load_all_datasets(
    directory: Path, withdrawals: Withdrawals | None = None, skip_damaged: bool = False
) -> tuple[dict[str, SessionDataset], list[str]]:
    """Return the datasets in `directory` by their selection, and warnings about its files.

    Each session is in one dataset, and no dataset has both online and other sessions.
    """
    sessions, warnings = _load_usable_sessions(directory, withdrawals, skip_damaged)
    datasets = {
        name: _build_dataset(group[0].summary.header.kind, group)
        for name, group in _group_sessions(sessions).items()
    }
    return datasets, warnings


def _load_usable_sessions(
    directory: Path, withdrawals: Withdrawals | None, skip_damaged: bool
) -> tuple[list[_LoadedSession], list[str]]:
    """Return the sessions in order of subject, without copies or withdrawals, and warnings."""
    sessions_by_path, warnings = _load_sessions(directory, skip_damaged)
    headers = {path: session.summary.header for path, session in sessions_by_path.items()}
    headers = drop_duplicate_sessions(headers)
    paths = list(headers)
    if withdrawals:
        paths = [path for path in paths if not withdrawals.is_excluded(headers[path])]
        warnings += withdrawals.describe_excluded(headers.values())
    paths.sort(
        key=lambda path: (make_natural_sort_key(headers[path].subject), headers[path].session)
    )
    sessions = [sessions_by_path[path] for path in paths]
    return sessions, warnings + _describe_irregularities(sessions)


def _is_selected(session: _LoadedSession, selection: str) -> bool:
    header = session.summary.header
    selections = _ONLINE_SELECTIONS if header.browser else _LAB_SELECTIONS
    return selection in (header.kind, selections.get(header.kind))


def _group_sessions(sessions: list[_LoadedSession]) -> dict[str, list[_LoadedSession]]:
    """Return `sessions` by kind, but divide a kind that has online sessions into online and lab."""
    online_kinds = {session.summary.header.kind for session in sessions if session.summary.online}
    groups = {}
    for kind in DATA_KINDS:
        names: list[str] = [kind]
        if kind in online_kinds:
            names = [_LAB_SELECTIONS[kind], _ONLINE_SELECTIONS[kind]]
        for name in names:
            groups[name] = [session for session in sessions if _is_selected(session, name)]
    return {name: group for name, group in groups.items() if group}


def _check_online_pooling(dataset: SessionDataset, directory: Path, may_pool: bool) -> list[str]:
    """Return a warning if `dataset` has online and other sessions, or raise unless `may_pool`."""
    online_count = sum(bool(summary.online) for summary in dataset.summaries)
    lab_count = len(dataset.summaries) - online_count
    if not (online_count and lab_count):
        return []
    counts = f"{online_count} online session(s) and {lab_count} lab or imported session(s)"
    if may_pool:
        return [f"{counts} are pooled. The column origin tells their trials apart."]
    choices = f"--data {_ONLINE_SELECTIONS[dataset.kind]} or --data {_LAB_SELECTIONS[dataset.kind]}"
    if dataset.kind == "people":
        choices += ", or pool them with --data people"
    raise UserError(
        f"{directory} has {counts} of the kind '{dataset.kind}', which differ in display and"
        f" timing. For `analyze` or `export`, choose {choices}."
    )


def build_memory_dataset(stores: Sequence[MemoryStore]) -> SessionDataset:
    """Return the dataset of finished simulated sessions that have no file."""
    sessions = []
    for store in stores:
        header = store.header.model_copy(update={"plan": (), "participant": store.answers})
        summary = SessionSummary(header, "", "", len(store.trials), is_finished=True)
        columns = _build_trial_columns(store.trials, header)
        sessions.append(_LoadedSession(summary, columns, [], False, False))
    return _build_dataset("simulated", sessions)


def _load_sessions(
    directory: Path, skip_damaged: bool
) -> tuple[dict[Path, _LoadedSession], list[str]]:
    """Return the readable sessions under `directory`, and a warning for each other file."""
    sessions = {}
    warnings = []
    stimulus_tables: list[dict[str, str]] = []
    for path in list_session_paths(directory):
        file_name = path.relative_to(directory).as_posix()
        try:
            session = read_session(path)
        except DamagedSessionError as error:
            if not skip_damaged:
                raise UserError(
                    f"{error} To go on without it, set skip_damaged = true in analysis.toml."
                ) from None
            warnings.append(f"Left out as damaged: {str(error).replace(str(path), file_name)}")
            continue
        if not session.header:
            warnings.append(f"{file_name} ends inside its first record and holds no trials.")
            continue
        header = _compact_header(session.header, stimulus_tables)
        if header.questions:
            # A field in the header is a correction by `rename`, so it takes precedence.
            participant = session.answers | header.participant
            header = header.model_copy(update={"participant": participant})
        sessions[path] = _LoadedSession(
            SessionSummary(
                header,
                file_name,
                session.sha256,
                len(session.trials),
                session.is_finished,
                summarize_online_session(session),
            ),
            _build_trial_columns(session.trials, header),
            extract_segment_rows(session.trials),
            # A server may be writing the line, and a browser sends a lost trial again.
            session.truncated_line_count > 0 and not header.browser,
            session.has_ramp_changed,
        )
    return sessions, warnings


def _compact_header(header: Header, stimulus_tables: list[dict[str, str]]) -> Header:
    """Return `header` without its plan, and with its stimuli interned in `stimulus_tables`."""
    if header.stimuli not in stimulus_tables:
        stimulus_tables.append(header.stimuli)
    shared_table = stimulus_tables[stimulus_tables.index(header.stimuli)]
    return header.model_copy(update={"plan": (), "stimuli": shared_table})


def _build_trial_columns(records: list[Record], header: Header) -> dict[str, np.ndarray]:
    """Return an array of shape (trials,) for each standard column and each condition."""
    columns = {}
    for name, default in TRIAL_COLUMN_DEFAULTS.items():
        stored_values = [record.get(name) for record in records]
        values: list = [default if value is None else value for value in stored_values]
        if isinstance(default, str):
            # One string object for each distinct text keeps a million trials small.
            columns[name] = np.array(list(map(sys.intern, values)), object)
        else:
            columns[name] = np.array(values, type(default))
    columns["origin"][:] = get_origin(header)
    if header.protocol and header.protocol.has_noise:
        for name in NOISE_COLUMNS:
            columns[name] = np.array([str(record.get(name, "")) for record in records], object)
    for name in header.conditions:
        columns[name] = np.array([record["conditions"][name] for record in records], object)
    return columns


def _describe_irregularities(sessions: list[_LoadedSession]) -> list[str]:
    """Return warnings about truncated files and changes of the gamma ramp."""
    warnings = [
        f"{session.summary.file_name} ends in a torn line; the trials before it are whole."
        for session in sessions
        if session.is_truncated
    ]
    file_names = [session.summary.file_name for session in sessions if session.has_ramp_changed]
    if file_names:
        warnings.append(
            f"{RAMP_CHANGE_WARNING} during {format_list(file_names)}. {RAMP_CHANGE_ADVICE}"
        )
    return warnings


def _build_dataset(kind: str, sessions: list[_LoadedSession]) -> SessionDataset:
    trials = _concatenate_columns([session.trial_columns for session in sessions])
    summaries = [session.summary for session in sessions]
    segments = build_segment_table([row for session in sessions for row in session.segment_rows])
    return SessionDataset(kind, trials, summaries, segments=segments)


def _concatenate_columns(columns_by_session: list[dict[str, np.ndarray]]) -> pd.DataFrame:
    """Return the sessions' columns as one table, with "" for a condition that a session lacks."""
    table = {}
    for name in dict.fromkeys(name for columns in columns_by_session for name in columns):
        arrays = [
            columns[name] if name in columns else np.full(len(columns["trial"]), "", object)
            for columns in columns_by_session
        ]
        values = np.concatenate(arrays)
        table[name] = pd.Series(values, dtype=values.dtype)
    return pd.DataFrame(table)


def require_poolable(dataset: SessionDataset, directory: Path) -> None:
    """Raise `UserError` if one id denotes two people, or one level two conditions."""
    _require_distinct_sessions(dataset.summaries, directory)
    sessions = []
    start = 0
    for summary in dataset.summaries:
        if summary.header.protocol and summary.header.protocol.all_factors:
            rows = dataset.trials.iloc[start : start + summary.trial_count]
            sessions.append((summary.file_name, summary.header, rows))
        start += summary.trial_count
    require_consistent_levels(index_level_definitions(sessions))


def _require_distinct_sessions(summaries: list[SessionSummary], directory: Path) -> None:
    """Raise `UserError` if a session occurs twice, or two ids differ only in case."""
    session_counts = Counter(
        (summary.header.subject.casefold(), summary.header.session) for summary in summaries
    )
    file_by_previous_name = {
        name: summary.file_name for summary in summaries for name in summary.header.renamed_from
    }
    first_spellings: dict[str, str] = {}
    for summary in summaries:
        renamed_file = file_by_previous_name.get(Path(summary.file_name).name, summary.file_name)
        if renamed_file != summary.file_name:
            raise UserError(
                f"{directory}: {summary.file_name} has gone on since it was renamed to"
                f" {renamed_file}. Move the renamed file out of the directory, and use"
                " `psychexp rename` again."
            )
        subject = summary.header.subject
        subject_key = subject.casefold()
        has_other_spelling = first_spellings.setdefault(subject_key, subject) != subject
        if has_other_spelling or session_counts[subject_key, summary.header.session] > 1:
            file_names = [
                other.file_name
                for other in summaries
                if other.header.subject.casefold() == subject_key
            ]
            raise UserError(
                f"{directory}: subject {subject!r} is there twice, in {format_list(file_names)}. If"
                " they are two people, give one another id with `psychexp rename`. Otherwise move"
                " one file out of the directory."
            )
