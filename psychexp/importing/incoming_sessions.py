"""Split a converted log into sessions, and write their files.

Studies store the hashes that are computed here, so the hashed texts must never change.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from math import isnan
from pathlib import Path

import numpy as np
import pandas as pd

from psychexp.files.grids import factorize_column
from psychexp.files.text import compute_sha256, read_bytes
from psychexp.importing.log import Log
from psychexp.importing.subject_ids import (
    POOLED_SUBJECT_ID,
    extract_session_tags,
    get_directory_name,
)
from psychexp.protocol.columns import TRIAL_COLUMN_DEFAULTS
from psychexp.protocol.tasks import Task
from psychexp.sessions.bulk_writer import BulkSessionWriter, ColumnEncoder
from psychexp.sessions.header import Header, SourceLog
from psychexp.sessions.writer import get_software_versions

# The RTs of this many initial trials identify a run, even if its later trials were edited.
INITIAL_TRIAL_COUNT = 8


@dataclass(eq=False)
class IncomingSession:
    """One session of a log. Its header has no session number yet."""

    log: Log
    source: SourceLog
    header: Header
    log_trials: pd.DataFrame  # the trials of all sessions of the log
    row_indices: np.ndarray  # this session's positions in `log_trials`

    @property
    def trials(self) -> pd.DataFrame:
        return self.log_trials.iloc[self.row_indices]


def split_into_sessions(
    log: Log, trials: pd.DataFrame, study_directory: Path, stored_task: Task | None
) -> list[IncomingSession]:
    """Return the sessions in the `trials` of `log`, in the order of their first trials.

    `stored_task` is the `task` of their headers.
    """
    source = _describe_source(log, study_directory)
    rounded_rt_column = trials.rt.round(4)
    # Concatenated, these encode a trial as repr([stimulus, label, response, rt]).
    encoders = [
        ColumnEncoder(trials.stimulus, partial(_format_values, "[{!r}, ")),
        ColumnEncoder(trials.label, partial(_format_values, "{!r}, ")),
        ColumnEncoder(trials.response, partial(_format_values, "{!r}, ")),
        ColumnEncoder(rounded_rt_column, partial(_format_values, "{!r}]")),
    ]
    conditions = tuple(name for name in trials if name not in TRIAL_COLUMN_DEFAULTS)
    rts_s = trials.rt.to_numpy()
    rounded_rts_s = rounded_rt_column.to_numpy()
    origin_column = trials.get("origin")

    sessions = []
    for subject, logged_session, row_indices in _group_by_session(trials):
        origins = set() if origin_column is None else set(origin_column.iloc[row_indices].unique())
        encoded_columns = [encoder.get_encoded_values(row_indices) for encoder in encoders]
        trial_texts = map("".join, zip(*encoded_columns, strict=True))
        initial_indices = row_indices[:INITIAL_TRIAL_COUNT]
        header = Header(
            subject=subject,
            session=0,
            logged_session=logged_session,
            origin="simulated" if origins == {"simulated"} else "imported",
            pilot=origins == {"pilot"},
            pooled=log.mapping.pooled or (subject == POOLED_SUBJECT_ID and bool(origins)),
            source=source,
            digest=_hash_rows(trial_texts),
            opening=_hash_initial_rts(rts_s[initial_indices], rounded_rts_s[initial_indices]),
            conditions=conditions,
            planned_trials=len(row_indices),
            task=stored_task,
            software=get_software_versions(),
        )
        sessions.append(IncomingSession(log, source, header, trials, row_indices))
    return sessions


def write_sessions(directory: Path, headers: dict[IncomingSession, Header]) -> Iterator[Path]:
    """Write each session with its final header to `directory`, and yield its path."""
    for _, group in groupby(headers, lambda session: id(session.log_trials)):
        log_sessions = list(group)
        table = BulkSessionWriter(log_sessions[0].log_trials)
        for session in log_sessions:
            yield table.write_session(directory, headers[session], session.row_indices)


def _group_by_session(trials: pd.DataFrame) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yield each session's subject, logged name and row indices, in order of first occurrence."""
    subject_indices, subjects = factorize_column(trials["subject"])
    session_indices, session_names = factorize_column(trials["session"])
    group_indices, _ = pd.factorize(subject_indices * len(session_names) + session_indices)
    group_boundaries = np.bincount(group_indices).cumsum()[:-1]
    for row_indices in np.split(group_indices.argsort(kind="stable"), group_boundaries):
        first_index = row_indices[0]
        subject = subjects[subject_indices[first_index]]
        session_name = session_names[session_indices[first_index]]
        yield subject, session_name, row_indices


def _format_values(template: str, values: list[object]) -> list[str]:
    return list(map(template.format, values))


def _hash_rows(row_texts: Iterable[str]) -> str:
    """Return a hash that ignores the order of the rows, so that a sorted copy has the same."""
    return compute_sha256(repr(sorted(row_texts)).encode())


def _hash_initial_rts(rts_s: np.ndarray, rounded_rts_s: np.ndarray) -> str | None:
    """Return a hash of `rounded_rts_s`, or None if `rts_s` vary too little to identify a run."""
    unique_rts_s = {rt_s for rt_s in rts_s.tolist() if not isnan(rt_s)}
    if len(unique_rts_s) <= 2:
        return None
    return _hash_rows(_format_values("[{!r}]", rounded_rts_s.tolist()))


def _describe_source(log: Log, study_directory: Path) -> SourceLog:
    """Return the provenance of `log`. Its directory is hashed, relative to `study_directory`."""
    path = log.table.path
    directory = str(path.resolve().parent)
    with suppress(ValueError):  # on Windows, another drive has no relative path
        directory = os.path.relpath(directory, study_directory.resolve())
    return SourceLog(
        name=path.name,
        sha256=compute_sha256(read_bytes(path)),
        format=log.mapping.format,
        only=log.mapping.only,
        place=compute_sha256(os.fsencode(Path(directory).as_posix()))[:16],
        occasion=extract_session_tags(f"{get_directory_name(path)} {path.name}"),
    )
