"""Determine the subject and the session of each row of a log."""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from psychexp.files.numbers import normalize_integer
from psychexp.files.text import check_name
from psychexp.formatting import format_list
from psychexp.importing.log import Log
from psychexp.importing.mapping.column_mapping import (
    find_filled_cells,
    map_unique_values,
    match_rows,
)

POOLED_SUBJECT_ID = "pooled"
_GENERIC_DIRECTORY_NAMES = {"data", "log", "logs", "raw", "results", "output"}
_GENERIC_FILE_NAMES = {"", "trials", "responses", *_GENERIC_DIRECTORY_NAMES}
_SUBJECT_ID_PATTERN = (
    r"(s|p|pp|ppt|vp|id|sub|subj|subject|participant|obs|observer)[-_ ]?\d+|\d{1,3}|sub-\w+"
)
_SESSION_TAG_PATTERN = (
    r"(?<![a-z])(?:(ses|session|day|visit|week|wave|run|block|part)[-_ ]?0*(\d+)"
    r"|(pre|post)(?:test)?(?![a-z]))"
)


def get_directory_name(path: Path) -> str:
    """Return the nearest directory name of `path` that is not generic, as "data" and "logs" are."""
    names = [directory.name for directory in path.resolve().parents]
    return next(name for name in names if name.casefold() not in _GENERIC_DIRECTORY_NAMES)


def extract_session_tags(name: str) -> str:
    """Return the parts of `name` that identify a session, such as day2, joined by spaces."""
    return " ".join("".join(groups) for groups in re.findall(_SESSION_TAG_PATTERN, name.casefold()))


def assign_directory_ids(logs: list[Log], on_message: Callable[[str], object]) -> None:
    """Use directory names as the ids of logs that have none, if only they can denote subjects."""
    anonymous_logs = [
        log
        for log in logs
        if not (log.mapping.subject or log.mapping.subject_from_name or log.mapping.pooled)
    ]
    directory_ids = []
    file_names = set()
    for log in anonymous_logs:
        directory_id = _get_subject_directory_name(log.table.path)
        directory_ids.append(directory_id)
        file_name = log.table.path.stem.casefold().replace(directory_id.casefold(), "")
        file_name = re.sub(_SESSION_TAG_PATTERN, "", file_name)
        file_names.add(re.sub(r"[\W_]", "", file_name))
    unique_ids = list(dict.fromkeys(directory_ids))
    if _are_subject_directories(unique_ids, file_names):
        for log, directory_id in zip(anonymous_logs, directory_ids, strict=True):
            log.directory_subject_id = directory_id
        on_message(f"The subject ids are the folders' names: {format_list(unique_ids)}.")


def _get_subject_directory_name(path: Path) -> str:
    """Return the nearest directory name of `path` that is neither generic nor a session tag."""
    for directory in path.resolve().parents:
        name = directory.name.casefold()
        if name not in _GENERIC_DIRECTORY_NAMES and not re.fullmatch(_SESSION_TAG_PATTERN, name):
            return directory.name
    return ""


def _are_subject_directories(directory_names: list[str], file_names: set[str]) -> bool:
    """Return whether the distinct `directory_names`, and not the `file_names`, denote subjects.

    `file_names` holds the stems of the logs, without the directory name and session tags.
    """
    if not all(re.fullmatch(_SUBJECT_ID_PATTERN, name, re.IGNORECASE) for name in directory_names):
        return False
    # File names that differ, or are numbered, may be the subject ids themselves.
    if len(file_names) != 1 or re.search(r"\d", "".join(file_names)):
        return False
    if len(directory_names) > 1:
        return True
    return not directory_names[0].isdigit() and file_names <= _GENERIC_FILE_NAMES


def read_subject_ids(log: Log) -> pd.Series:
    """Return the subject id of each row. Raise `UserError` if one is missing or invalid."""
    table = log.table
    mapping = log.mapping
    if mapping.pooled:
        subject_ids = pd.Series(POOLED_SUBJECT_ID, table.cells.index, object)
    elif mapping.subject_from_name:
        subject_id = _extract_id_from_path(log, mapping.subject_from_name)
        subject_ids = pd.Series(subject_id, table.cells.index, object)
    elif mapping.subject:
        cells = table.cells[table.require_column(mapping.subject)]
        subject_ids = _fill_empty_ids(log, map_unique_values(cells, normalize_integer))
    else:
        subject_ids = pd.Series(log.directory_subject_id or "", table.cells.index, object)

    is_empty = subject_ids == ""
    if is_empty.any():
        raise log.make_error(
            f"row {is_empty.idxmax()} has no subject id. Name its column with --subject,"
            " take it from the file's name with --subject-from-name '.*' ('(.*)/' for its"
            " directory's, '.*/.*' for both), or use --pooled if there is none."
        )
    if mapping.ids_per in ("folder", "file") and not mapping.pooled:
        prefix = get_directory_name(table.path) if mapping.ids_per == "folder" else table.path.stem
        subject_ids = map_unique_values(
            subject_ids, lambda subject: subject if subject == prefix else f"{prefix} {subject}"
        )
    for subject in subject_ids.unique():
        check_name(subject, f"{table.path}: the subject id")
    return subject_ids


def _extract_id_from_path(log: Log, pattern: str) -> str:
    """Return the id that the regular expression `pattern` matches in the log's file stem.

    If `pattern` contains a slash, parent directories are prepended until it matches.
    """
    name = log.table.path.stem
    if match := re.search(pattern, name):
        return match[match.lastindex or 0]
    if "/" in pattern:
        for directory in log.table.path.resolve().parents:
            name = f"{directory.name}/{name}"
            if match := re.search(pattern, name):
                groups = match.groups() or [match[0]]
                return " ".join(filter(None, groups)).replace("/", " ").strip()
    raise log.make_error(
        f"its name does not match --subject-from-name {pattern}. A pattern with a slash, such as"
        " '(.*)/', is also applied to the directory."
    )


def _fill_empty_ids(log: Log, cells: pd.Series) -> pd.Series:
    """Fill the empty `cells` of a subject or session column whose value is unambiguous.

    Aborting a run with Escape leaves them empty in its last row.
    """
    is_empty = cells == ""
    if not is_empty.any():
        return cells
    unique_ids = cells[~is_empty].unique()
    if len(unique_ids) == 1:
        return cells.mask(is_empty, unique_ids[0])
    is_run_end = is_empty & ~is_empty.shift(-1, fill_value=False)
    if not log.format.omits_ids_at_end_of_run:
        is_run_end &= cells.index == cells.index[-1]
    return cells.mask(is_run_end, cells.shift(fill_value=""))


def read_session_names(log: Log, subjects: pd.Series) -> pd.Series:
    """Return the logged session of each row as text. The default is "1".

    Raises:
        UserError: A row has no session, and its subject has several.
    """
    if not log.mapping.session:
        return pd.Series("1", subjects.index, object)
    cells = log.table.cells[log.table.require_column(log.mapping.session)]
    sessions = map_unique_values(cells, lambda cell: re.sub(r"^0*(\d+)(?:[.,]0+)?$", r"\1", cell))
    sessions = sessions.where(find_filled_cells(cells), "")
    for subject in subjects[sessions == ""].unique():
        subject_sessions = _fill_empty_ids(log, sessions[subjects == subject])
        is_empty = subject_sessions == ""
        if is_empty.any() and not is_empty.all():
            raise log.make_error(
                f"row {is_empty.idxmax()} has no session, and subject {subject} has several."
                " Fill it in, or name another column with --session."
            )
        sessions[subject_sessions.index] = subject_sessions.replace("", "1")
    return sessions


def parse_subject_ids(text: str) -> set[str]:
    """Return the normalised ids of a comma-separated list."""
    return {normalize_integer(name.strip()) for name in text.split(",")}


def find_swapped_rows(log: Log, subjects: pd.Series) -> pd.Series:
    """Return the mask of the rows on which --swap reverses the meaning of the two keys.

    Raises:
        UserError: --swap selects by number, and a subject id contains none.
    """
    swap = log.mapping.swap
    if not swap:
        return pd.Series(False, subjects.index)
    if "=" in swap:
        return match_rows(log.table, swap)
    if swap not in ("odd", "even"):
        return subjects.isin(parse_subject_ids(swap))
    subject_numbers = map_unique_values(subjects, _parse_last_number)
    if (subject_numbers < 0).any():
        raise log.make_error(
            f"--swap {swap} needs a number in every subject id, but"
            f" {subjects[subject_numbers < 0].iloc[0]!r} has none. List the ids instead."
        )
    swapped_parity = 1 if swap == "odd" else 0
    return subject_numbers % 2 == swapped_parity


def _parse_last_number(subject: str) -> int:
    """Return the last number in `subject`, or -1 if it has none."""
    numbers = re.findall(r"\d+", subject)
    return int(numbers[-1]) if numbers else -1
