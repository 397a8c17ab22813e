"""Read a user's table of features, which has one row for each image."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from psychexp.errors import UserError
from psychexp.files.numbers import NUMBER_PREFIX_PATTERN
from psychexp.files.tables import TextTable, normalize_column_name, read_table
from psychexp.formatting import format_list
from psychexp.stimuli.names import make_name_key
from psychexp.stimuli.preparation.annotations import (
    FILE_COLUMNS,
    LABEL_COLUMNS,
    UNTITLED_FIRST_COLUMN,
    find_image_rows,
    find_row_number_columns,
    make_recoding_predicate,
    resolve_image_references,
)

_DUPLICATE_COLUMN_SUFFIX = re.compile(r" \(\d+\)$")
_ID_COLUMN_NAME = re.compile(
    r"identity|person|subject|participant|"
    r"(identity|person|subject|participant|face|model|image|photo|stimulus|stim|item|file|row)?"
    r"(id|index|number|no|nr)"
)


def read_features(
    path: Path,
    names: Sequence[str],
    labels: Sequence[str] | None = None,
    say: Callable[[str], object] = lambda message: None,
) -> np.ndarray:
    """Return the features (images × features) of the images in `names`.

    The images are named in a `stimulus` column, or else in the first. Text, ids and row numbers
    are excluded. So is the true label under any name or code, which would leak into every model.

    Args:
        path: The table.
        names: The image names, in the order of the result.
        labels: Each image's label, which may be empty.
        say: Receives a message that lists the excluded numeric columns.

    Raises:
        UserError: The table has fewer than two feature columns.
    """
    table = read_table(path, FILE_COLUMNS)
    image_column = _find_image_column(table, names)
    row_number_columns = find_row_number_columns(table)
    table = TextTable(path, table.cells.loc[find_image_rows(table, names, image_column)])
    columns = {
        name: cells
        for name, cells in table.column_arrays.items()
        if name != image_column and name not in row_number_columns
    }
    feature_columns, excluded_columns = _partition_numeric_columns(columns, names, labels)
    features = table.parse_matrix(feature_columns)
    if len(feature_columns) < 2:
        raise UserError(
            f"{path}: expected a `stimulus` column and two or more columns of numbers, "
            f"besides labels and ids; got {len(feature_columns)}."
        )
    if excluded_columns:
        say(
            f"{path.name}: labels and ids are no features, which leaves out"
            f" {format_list(excluded_columns)}."
        )
    return features


def read_image_names(path: Path, names: Sequence[str]) -> set[str]:
    """Return the casefolded names of the images for which the table has a row."""
    table = read_table(path, FILE_COLUMNS)
    return set(resolve_image_references(table, names, _find_image_column(table, names)))


def _partition_numeric_columns(
    columns: dict[str, np.ndarray], image_names: Sequence[str], labels: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """Return the names of the numeric columns that are features, and of the labels and ids."""
    titles = {
        name: normalize_column_name(_DUPLICATE_COLUMN_SUFFIX.sub("", name)) for name in columns
    }
    labelings = [columns[name].tolist() for name in columns if titles[name] in LABEL_COLUMNS]
    if labels is not None:
        labelings.append(list(labels))
    recoding_predicates = [make_recoding_predicate(labeling) for labeling in labelings]
    image_numbers = [make_name_key(_extract_last_number(name)) for name in image_names]

    def is_label_or_id(title: str, cells: np.ndarray) -> bool:
        if title in FILE_COLUMNS + LABEL_COLUMNS or _ID_COLUMN_NAME.fullmatch(title):
            return True
        if all(
            make_name_key(cell) == number for cell, number in zip(cells, image_numbers, strict=True)
        ):
            return True
        return any(is_recoding(cells) for is_recoding in recoding_predicates)

    match_number = re.compile(NUMBER_PREFIX_PATTERN).match
    feature_columns = []
    excluded_columns = []
    for name, cells in columns.items():
        if not any(map(match_number, cells)):
            continue
        if is_label_or_id(titles[name], cells):
            excluded_columns.append(name)
        else:
            feature_columns.append(name)
    return feature_columns, excluded_columns


def _extract_last_number(name: str) -> str:
    """Return the last run of digits in `name`, or "" if it has none."""
    numbers = re.findall(r"\d+", name)
    return numbers[-1] if numbers else ""


def _find_image_column(table: TextTable, names: Sequence[str]) -> str:
    """Return the column of image names.

    Without a recognised title it is the first, or the second if that names every image and the
    first holds the untitled row numbers of R or pandas.
    """
    if titled_column := table.find_column(*FILE_COLUMNS):
        return titled_column
    first_column, *other_columns = table.cells.columns
    if (
        first_column == UNTITLED_FIRST_COLUMN
        and first_column in find_row_number_columns(table)
        and other_columns
    ):
        referenced_names = set(resolve_image_references(table, names, other_columns[0]))
        if referenced_names >= set(map(str.casefold, names)):
            return other_columns[0]
    return first_column
