"""Read a lab's annotations of its photos: landmarks, eye positions, labels and identities."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from psychexp.errors import UserError
from psychexp.files.images import IMAGE_SUFFIXES, list_visible_files
from psychexp.files.numbers import parse_numbers
from psychexp.files.tables import TextTable, normalize_column_name, read_table
from psychexp.files.text import check_name, read_text
from psychexp.formatting import format_list
from psychexp.stimuli.identities import fill_identities
from psychexp.stimuli.identity_columns import NO_COLUMN
from psychexp.stimuli.manifest import RESERVED_COLUMNS, select_user_columns
from psychexp.stimuli.names import MAX_CONDITION_LEVELS, normalize_case, normalize_names

TEMPLATE_POINT_COUNT = 189
TEMPLATE_OUTLINE_INDICES = [*range(109, 115), *range(125, 145)]
FILE_COLUMNS = ("file", "filename", "image", "photo", "stimulus", "name")
LABEL_COLUMNS = ("label", "category", "class", "gender", "sex")
EYE_COLUMNS = ("left_x", "left_y", "right_x", "right_y")
UNTITLED_FIRST_COLUMN = "1"  # the name that the table reader gives it


def extract_image_name(reference: str) -> str:
    """Return the file name in a POSIX or Windows path, in NFC and without an image suffix."""
    name = unicodedata.normalize("NFC", _split_path(reference)[-1])
    stem, dot, suffix = name.rpartition(".")
    has_image_suffix = bool(dot) and f".{suffix.lower()}" in IMAGE_SUFFIXES
    return stem if has_image_suffix else name


def _split_path(reference: str) -> list[str]:
    return re.split(r"[/\\]", reference)


def read_template(path: Path) -> np.ndarray:
    """Return the points × (x, y) of a WebMorph `.tem` file. The first two are the pupils.

    Raises:
        UserError: The file does not have `TEMPLATE_POINT_COUNT` points of two coordinates.
    """
    numbered_lines = enumerate(read_text(path, 1_000_000).split("\n"), 1)
    rows = [(row_number, line.split()) for row_number, line in numbered_lines if line.strip()]
    point_rows = dict(rows[1 : TEMPLATE_POINT_COUNT + 1])
    # The first row holds the number of points.
    if len(point_rows) < TEMPLATE_POINT_COUNT or rows[0][1] != [str(TEMPLATE_POINT_COUNT)]:
        raise UserError(
            f"{path}: expected WebMorph's {TEMPLATE_POINT_COUNT}-point template. "
            "For other landmarks, give a table of eye positions with --eyes."
        )
    for row_number, fields in point_rows.items():
        if len(fields) != 2:
            raise UserError(
                f"{path}, row {row_number}: expected two numbers, x and y; got {len(fields)}."
            )
    cells = pd.DataFrame.from_dict(point_rows, orient="index").stack().droplevel(1)
    return parse_numbers(cells, str(path)).to_numpy().reshape(-1, 2)


def resolve_image_references(
    table: TextTable, names: Sequence[str], column: str | None = None
) -> pd.Series:
    """Return the casefolded image name in each non-empty row of `column`, by row number.

    `names` are the expected image names. `column` defaults to one of FILE_COLUMNS.
    """
    references = table.cells[column or table.require_column(*FILE_COLUMNS)]
    references = references[references != ""]
    referenced_names = references.map(extract_image_name).str.casefold()
    expected_names = set(map(str.casefold, names))
    # A spreadsheet saves 001 as 1 but does not change 001.jpg, so only bare names are restored.
    is_bare = referenced_names == references.str.casefold()
    is_unmatched = ~referenced_names.isin(expected_names)
    restored_names = pd.Series(
        normalize_names(referenced_names, expected_names), referenced_names.index, dtype=object
    )
    is_restorable = is_bare & is_unmatched & ~restored_names.isin(referenced_names)
    return restored_names.where(is_restorable, referenced_names)


def find_image_rows(table: TextTable, names: Sequence[str], column: str | None = None) -> list[int]:
    """Return the row number for each of `names`. Missing or conflicting rows are a UserError."""
    row_by_name: dict[str, int] = {}
    for row, name in resolve_image_references(table, names, column).items():
        first_row = row_by_name.setdefault(name, row)
        if row != first_row and not table.cells.loc[row].equals(table.cells.loc[first_row]):
            raise UserError(
                f"{table.path}, rows {first_row} and {row}: {name} is listed twice. Remove one."
            )
    if missing_names := [name for name in names if name.casefold() not in row_by_name]:
        raise UserError(
            f"{table.path} has no row for {format_list(missing_names)}. Add one, or take the image"
            " out."
        )
    return [row_by_name[name.casefold()] for name in names]


def read_eyes(path: Path, names: Sequence[str]) -> dict[int, np.ndarray]:
    """Return the pupils (2 × (x, y)) of the images that the table lists, by index in `names`.

    The coordinates are in pixels from the top left of the upright photo.

    Raises:
        UserError: The table lists an unknown image, and also omits one of `names`.
    """
    table = _qualify_file_names(read_table(path, FILE_COLUMNS + EYE_COLUMNS), names)
    referenced_names = set(resolve_image_references(table, names))
    unlisted_names = [name for name in names if name.casefold() not in referenced_names]
    unmatched_names = referenced_names - set(map(str.casefold, names))
    # A misspelt name would leave its photo uncorrected.
    if unlisted_names and unmatched_names:
        raise UserError(
            f"{path} names {format_list(sorted(unmatched_names))}, which is not among the photos,"
            f" and has no row for {format_list(unlisted_names)}. Correct the name, or remove that"
            " row."
        )
    indices = [index for index, name in enumerate(names) if name.casefold() in referenced_names]
    rows = find_image_rows(table, [names[index] for index in indices])
    table = TextTable(path, table.cells.loc[rows])
    coordinates = table.parse_matrix([table.require_column(name) for name in EYE_COLUMNS])
    return dict(zip(indices, coordinates.reshape(-1, 2, 2), strict=True))


def _qualify_file_names(table: TextTable, names: Sequence[str]) -> TextTable:
    """Rewrite `female/1.jpg` as `female-1.jpg` where only the latter matches one of `names`.

    Images get such names when two directories share file names.
    """
    column = table.require_column(*FILE_COLUMNS)
    expected_names = set(map(str.casefold, names))

    def is_expected(reference: str) -> bool:
        return extract_image_name(reference).casefold() in expected_names

    def qualify_reference(reference: str) -> str:
        qualified_name = "-".join(_split_path(reference)[-2:])
        return (
            qualified_name
            if is_expected(qualified_name) and not is_expected(reference)
            else reference
        )

    cells = table.cells.copy()
    cells[column] = cells[column].map(qualify_reference)
    return TextTable(table.path, cells)


def read_labels(
    path: Path | None,
    names: Sequence[str],
    photo_directory: Path,
    say: Callable[[str], object],
    identity_column: str | None = None,
) -> pd.DataFrame:
    """Return `stimulus`, `label` and `identity` for each image, and the table's other columns.

    A label may be empty. `identity_column` defaults to a column called `identity` or `person`.

    Raises:
        UserError: `identity_column` is specified without a table of labels.
    """
    rows = pd.DataFrame({"stimulus": names, "label": "", "identity": names})
    if path is None:
        if identity_column not in (None, NO_COLUMN):
            raise UserError(f"--identity {identity_column} names a column, so it needs --labels.")
        return rows
    table = read_table(path, FILE_COLUMNS + LABEL_COLUMNS)
    _check_unmatched_rows(table, names, photo_directory, say)
    cells = table.cells.loc[find_image_rows(table, names)]
    label_column = table.require_column(*LABEL_COLUMNS)
    rows["label"] = normalize_case(cells[label_column])
    for label in filter(None, rows.label.unique()):
        check_name(label, f"{path}: the label")
    identity_column = _resolve_identity_column(table, identity_column)
    if identity_column:
        rows["identity"] = fill_identities(cells[identity_column], names)

    consumed_columns = [table.require_column(*FILE_COLUMNS), label_column, identity_column]
    if UNTITLED_FIRST_COLUMN in find_row_number_columns(table):
        consumed_columns.append(UNTITLED_FIRST_COLUMN)
    renamed_columns = {
        _get_manifest_column_name(name, table): cells[name]
        for name in cells
        if name not in consumed_columns
    }
    extra_columns = {
        name: normalize_case(values)
        for name, values in renamed_columns.items()
        if (values != "").any()
    }
    if {"continuum", "level"} <= set(extra_columns):
        extra_columns["level"] = (
            TextTable(path, cells).parse_column(table.require_column("level")).tolist()
        )
    return rows.join(pd.DataFrame(extra_columns, rows.index))


def _resolve_identity_column(table: TextTable, requested_column: str | None) -> str | None:
    """Return the table's column for the value of --identity, or None if there is none."""
    default_column = table.find_column("identity", "person")
    if requested_column is None:
        return default_column
    return None if requested_column == NO_COLUMN else table.require_column(requested_column)


def _get_manifest_column_name(name: str, table: TextTable) -> str:
    """Return the manifest's name for a user column. A reserved name gets the prefix `given_`."""
    normalized_name = normalize_column_name(name)
    is_continuum_column = normalized_name in ("continuum", "level")
    if is_continuum_column and table.find_column("continuum") and table.find_column("level"):
        return normalized_name
    reserved_names = map(normalize_column_name, [*RESERVED_COLUMNS, "continuum"])
    return f"given_{name}" if normalized_name in reserved_names else name


def _check_unmatched_rows(
    table: TextTable, names: Sequence[str], photo_directory: Path, say: Callable[[str], object]
) -> None:
    """Report the rows that match none of `names`, as a table may list a whole database.

    Raises:
        UserError: Such a row names a file that exists but is not a supported image.
    """
    referenced_names = resolve_image_references(table, names)
    unmatched_names = referenced_names[~referenced_names.isin([name.casefold() for name in names])]
    references = table.cells.loc[unmatched_names.index, table.require_column(*FILE_COLUMNS)]
    existing_names = [
        extract_image_name(path.name).casefold() for path in list_visible_files(photo_directory)
    ]
    unreadable_files = references[unmatched_names.isin(existing_names)]
    if len(unreadable_files):
        raise UserError(
            f"{table.path} names {format_list(unreadable_files)}, which cannot be read as an"
            " image. Save it as a .jpg, .png or .tif file, or take it out."
        )
    if len(references):
        say(
            f"{table.path} names {len(references)} photo(s) that {photo_directory} lacks:"
            f" {format_list(references)}."
        )


def find_condition_columns(rows: pd.DataFrame) -> tuple[str, ...]:
    """Return the user columns that have a few distinct values and do not recode the label."""
    max_level_count = min(MAX_CONDITION_LEVELS, len(rows) / 2)
    is_recoding = make_recoding_predicate(rows.label.tolist())
    condition_columns = []
    for name in select_user_columns(rows):
        level_count = len(set(rows[name]) - {""})
        if 2 <= level_count <= max_level_count and not is_recoding(rows[name].to_numpy()):
            condition_columns.append(name)
    return tuple(condition_columns)


def find_row_number_columns(table: TextTable) -> list[str]:
    """Return the columns that count the rows from 0 or 1, or are an untitled integer index."""
    row_count = len(table.cells)
    sequences = [[str(start + offset) for offset in range(row_count)] for start in (0, 1)]
    names = [
        name
        for name, cells in table.column_arrays.items()
        if cells[0] in ("0", "1") and cells.tolist() in sequences
    ]
    # The untitled row numbers of R and pandas stay with their rows through a sort or a filter.
    first_column = table.cells.iloc[:, 0]
    is_untitled = first_column.name == UNTITLED_FIRST_COLUMN
    if is_untitled and first_column.is_unique and all(first_column.str.isdigit()):
        names.append(UNTITLED_FIRST_COLUMN)
    return names


def make_recoding_predicate(labels: list[str]) -> Callable[[np.ndarray], bool]:
    """Return a function that tests whether a column is a recoding of `labels`.

    A recoding has one distinct value for each label, and at most one more for unlabelled rows.
    """
    labelled_rows = [(row, label.casefold()) for row, label in enumerate(labels) if label]
    label_count = len({label for _, label in labelled_rows})
    # Labels that never repeat would match any measurement.
    has_repeated_labels = 1 < label_count <= len(labelled_rows) / 2

    def is_recoding(column: np.ndarray) -> bool:
        """Return whether `column` has one distinct code per label, and at most one other value."""
        if not has_repeated_labels:
            return False
        code_by_label: dict[str, str] = {}
        for row, label in labelled_rows:
            if code_by_label.setdefault(label, column[row]) != column[row]:
                return False
        has_distinct_codes = len(set(code_by_label.values())) == label_count
        return has_distinct_codes and len(set(column)) <= label_count + 1

    return is_recoding
