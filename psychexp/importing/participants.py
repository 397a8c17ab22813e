"""Read the table of --participants, whose columns become conditions of each subject's trials."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.numbers import normalize_integer, normalize_number
from psychexp.files.tables import TextTable, normalize_column_name, read_table
from psychexp.formatting import format_list
from psychexp.importing.mapping.column_classification import is_personal_data, split_words
from psychexp.importing.mapping.column_mapping import find_filled_cells, map_unique_values
from psychexp.protocol.participant_fields import validate_participant_field
from psychexp.stimuli.names import MAX_CONDITION_LEVELS

_ID_COLUMN_PATTERN = re.compile(
    r"(subject|subj|sub|participant|ppt|pp|observer|rater|annotator)(id|nr|no|num|number|code|idx)?|[ps]?id"
)


def find_id_columns(table: TextTable) -> list[str]:
    """Return the columns of `table` whose names denote a subject id."""
    return [
        name for name in table.cells if _ID_COLUMN_PATTERN.fullmatch("".join(split_words(name)))
    ]


def match_ids(subjects: Collection[str], table_ids: Collection[str]) -> dict[str, str]:
    """Return the id in `table_ids` of each of `subjects` that has one.

    Ids such as 007, 7 and P07 match only if the match is unique on both sides.
    """
    matches = {subject: subject for subject in subjects if subject in table_ids}
    for get_key in (_split_id, _get_id_number):
        table_groups = _group_ids(table_ids, get_key)
        for key, subject_group in _group_ids(subjects, get_key).items():
            if len(subject_group) != 1 or len(table_groups[key]) != 1:
                continue
            (subject,) = subject_group
            (table_id,) = table_groups[key]
            # Two prefixes, as in C07 and P07, may distinguish a control from a patient.
            prefixes = {_split_id(subject)[0], _split_id(table_id)[0]} - {"", "sub"}
            if len(prefixes) < 2:
                matches.setdefault(subject, table_id)
    return matches


def _split_id(subject_id: str) -> tuple[str, str]:
    """Return the prefix and the number of an id such as P07, or else "" and the id."""
    text = subject_id.casefold()
    if match := re.fullmatch(r"([^\W\d_]*)[-_ ]?0*(\d+)(?:\.0)?", text):
        return match[1], match[2]
    return "", text.removeprefix("sub-")


def _get_id_number(subject_id: str) -> str:
    return _split_id(subject_id)[1]


def _group_ids(ids: Collection[str], get_key: Callable[[str], object]) -> dict[object, list[str]]:
    groups = defaultdict(list)
    for subject_id in ids:
        groups[get_key(subject_id)].append(subject_id)
    return groups


def read_participants(
    path: Path,
    subjects: Sequence[str],
    requested_columns: Sequence[str],
    trial_columns: Collection[str],
) -> tuple[pd.DataFrame, list[str]]:
    """Return the columns to join, indexed by `subjects`, and messages for the user.

    Without `requested_columns`, these are the columns that divide the subjects into groups and
    are not among the `trial_columns` already.
    """
    table = read_table(path)
    id_columns = find_id_columns(table) or list(table.cells.columns[:1])
    for name in id_columns:
        table.cells[name] = map_unique_values(table.cells[name], normalize_integer)
    id_column, id_matches = _select_id_column(table, id_columns, subjects)
    table_ids = table.cells[id_column]
    rows = table.cells[table_ids.isin(id_matches.values())]
    rows = rows.apply(_normalize_cells).assign(**{id_column: rows[id_column]})

    joined_columns = [table.require_column(name) for name in requested_columns]
    if not joined_columns:
        existing_names = set(map(normalize_column_name, trial_columns))
        joined_columns = [
            name
            for name in rows
            if name not in id_columns
            and normalize_column_name(name) not in existing_names
            and _is_group_column(name, rows[name])
        ]
    _validate_columns(path, rows, id_column, joined_columns)
    participants = rows.drop_duplicates(id_column).set_index(id_column, drop=False)[joined_columns]
    participants = participants.reindex([id_matches.get(subject) for subject in subjects])
    participants = participants.set_axis(subjects).fillna("")

    skipped_columns = [name for name in rows if name not in (id_column, *joined_columns)]
    inexact_matches = [
        f"{subject} = {table_id}" for subject, table_id in id_matches.items() if subject != table_id
    ]
    unmatched_subjects = [subject for subject in subjects if subject not in id_matches]
    unmatched_ids = sorted(set(table_ids) - {"", *id_matches.values()})
    items_by_heading = {
        f"Joined from {path.name}, by {id_column}": joined_columns,
        "Not joined": skipped_columns,
        "Ids taken as the same": inexact_matches,
        f"Subjects with no row in {path.name} that is plainly theirs, and so in no group": (
            unmatched_subjects
        ),
        f"Ids in {path.name} with no trials here": unmatched_ids,
    }
    messages = [
        f"{heading}: {format_list(items, 50)}."
        for heading, items in items_by_heading.items()
        if items
    ]
    return participants, messages


def _select_id_column(
    table: TextTable, id_columns: list[str], subjects: Sequence[str]
) -> tuple[str, dict[str, str]]:
    """Return the one of `id_columns` that matches most `subjects`, and its id for each of them."""
    matches = {name: match_ids(subjects, set(table.cells[name]) - {""}) for name in id_columns}
    best_column = max(matches, key=lambda name: len(matches[name]))
    match_count = len(matches[best_column])
    if not match_count:
        raise UserError(
            f"{table.path}: no id in {best_column} ({format_list(table.cells[best_column])}) is"
            f" plainly that of a subject ({format_list(subjects)}). Put the logs' ids in a column"
            " called subject."
        )

    def get_row_subjects(name: str) -> pd.Series:
        subjects_by_id = {table_id: subject for subject, table_id in matches[name].items()}
        return table.cells[name].map(subjects_by_id)

    tied_columns = [
        name for name in matches if name != best_column and len(matches[name]) == match_count
    ]
    if any(
        not get_row_subjects(name).equals(get_row_subjects(best_column)) for name in tied_columns
    ):
        raise UserError(
            f"{table.path}: the id could be in {format_list([best_column, *tied_columns])}."
            " Rename one."
        )
    return best_column, matches[best_column]


def _normalize_cells(cells: pd.Series) -> pd.Series:
    """Return `cells` with canonical numbers, and empty where missing. None is a group's name."""
    has_value = find_filled_cells(cells) | (cells.str.casefold() == "none")
    return map_unique_values(cells.where(has_value, ""), normalize_number)


def _is_group_column(name: str, cells: pd.Series) -> bool:
    """Return whether a column divides the subjects into a few groups and has no personal data."""
    filled_cells = cells[cells != ""]
    level_count = filled_cells.nunique()
    if not 2 <= level_count <= MAX_CONDITION_LEVELS:
        return False
    is_identifier = level_count > 2 and level_count == len(filled_cells)
    return not is_identifier and not is_personal_data(name, cells)


def _validate_columns(path: Path, rows: pd.DataFrame, id_column: str, names: list[str]) -> None:
    """Raise `UserError` unless the columns `names` exist, may be stored and are unambiguous."""
    if not names:
        raise UserError(
            f"{path}: no column splits these subjects into 2 to {MAX_CONDITION_LEVELS} groups. Name"
            f" those to join with --keep. The columns are {format_list(rows, 30)}."
        )
    for name in names:
        if is_personal_data(name, rows[name]):
            raise UserError(
                f"{path}: {name} seems to contain names, addresses, dates or free text, which"
                " are never stored. Leave it out of --keep, or put short codes for its groups in a"
                " column called group."
            )
        for row, text in rows[name].drop_duplicates().items():
            validate_participant_field(name, text, f"{path}, row {row}")
        has_conflict = rows.groupby(id_column)[name].nunique() > 1
        if has_conflict.any():
            raise UserError(
                f"{path}: {has_conflict.idxmax()} has several rows, which differ in {name}. Keep"
                " one row for each participant, or name other columns with --keep."
            )
