"""Read a choice among a trial's images, logged as a name, a position, a side or a key."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from psychexp.files.numbers import MISSING_VALUE_TEXTS
from psychexp.formatting import format_list
from psychexp.importing.log import Log
from psychexp.importing.mapping.column_classification import (
    get_levels,
    normalize_codes,
    split_words,
)
from psychexp.importing.mapping.column_mapping import map_unique_values, normalize_code
from psychexp.importing.responses.categories import derive_responses
from psychexp.importing.stimulus_names import name_display_images, split_image_path
from psychexp.importing.suggestions import quote_argument
from psychexp.protocol.tasks import IMAGE_SEPARATOR, split_display
from psychexp.stimuli.names import make_name_key

_CODES_FIELD_BY_ROLE = {"response": "codes", "label": "label_codes"}
_NO_RESPONSE = -1
_UNKNOWN_POSITION = -2
_WORDS_BY_SIDE = {
    "left": {"left", "l"},
    "right": {"right", "r"},
    "up": {"up", "top", "upper"},
    "down": {"down", "bottom", "lower"},
}


def read_responses(log: Log, is_swapped: pd.Series) -> dict[str, pd.Series]:
    """Return the name of the correct image and of the chosen image on each row."""
    if is_swapped.any():
        raise log.make_error(
            "--swap does not apply to --alternatives. Import each group with its own --codes."
        )
    references = _split_displays(log)
    names = name_display_images(log)
    positions_by_role = {"label": _read_positions(log, "label", references)}
    if log.mapping.derives_response:
        positions_by_role["response"] = _derive_positions(log, positions_by_role["label"])
    else:
        positions_by_role["response"] = _read_positions(log, "response", references)
    columns = {}
    for role, positions in positions_by_role.items():
        chosen_references = references.to_numpy()[np.arange(len(references)), positions]
        cells = pd.Series(chosen_references, references.index, object).where(positions >= 0, "")
        columns[role] = map_unique_values(cells, lambda cell: names.get(cell, ""))
    return columns


def infer_position_codes(logs: list[Log]) -> None:
    """Add to each log's mapping the positions that its responses and labels denote, if certain.

    Whether positions count from 0 or 1 is decided for the whole batch.
    """
    references_by_log = [(log, _split_displays(log)) for log in logs]
    position_count = max(references.shape[1] for _, references in references_by_log)
    if position_count < 2:
        raise logs[0].make_error(
            f"--alternatives needs at least two images on a trial; got"
            f" {format_list(logs[0].mapping.alternatives)}. Separate the columns with commas."
        )
    if position_count > 2 and any(log.mapping.derives_response for log in logs):
        raise logs[0].make_error(
            "the label and the accuracy give the response only with two alternatives, and there"
            f" are {position_count}. Name the response's column with --response."
        )
    for role, field_name in _CODES_FIELD_BY_ROLE.items():
        uncoded_logs = [
            log
            for log, references in references_by_log
            if not (role == "response" and log.mapping.derives_response)
            and not any(_get_codes(log, role).values())
            and not _has_names(log, role, references)
        ]
        values = {
            value
            for log in uncoded_logs
            for value in get_levels(normalize_codes(log.get_cells(role)))
            if value not in _get_codes(log, role)
        }
        for log in uncoded_logs:
            codes = _match_column_names(values, log.get_columns("stimulus"))
            codes = codes or _match_numbers(values, position_count)
            codes = getattr(log.mapping, field_name) | codes
            log.mapping = log.mapping.model_copy(update={field_name: codes})


def _derive_positions(log: Log, correct_positions: np.ndarray) -> np.ndarray:
    """Return the chosen one of two positions, from the correct one and the accuracy."""
    names = ("0", "1")
    labels = pd.Series(correct_positions, log.table.cells.index).map(
        {0: names[0], 1: names[1], _NO_RESPONSE: ""}
    )
    responses = derive_responses(log, labels, names)
    return responses.map({names[0]: 0, names[1]: 1, "": _NO_RESPONSE}).to_numpy(int)


def _split_displays(log: Log) -> pd.DataFrame:
    """Return the logged reference of each image, as rows × positions."""
    cells = log.get_cells("stimulus")
    return pd.DataFrame(list(map(split_display, cells.tolist())), cells.index, dtype=object).fillna(
        ""
    )


def _get_codes(log: Log, role: str) -> dict[str, str]:
    """Return the codes of `role` by normalised key. A label that is a key has the response's."""
    mapping = log.mapping
    codes = dict.fromkeys(map("{:g}".format, mapping.missing), "")
    codes |= mapping.codes if role == "response" else mapping.label_codes
    if role == "label" and not mapping.label_codes:
        labels = get_levels(normalize_codes(log.get_cells("label")))
        # Numbers are excluded, since they may count from another origin than the responses.
        if labels <= {normalize_code(key) for key in mapping.codes if not key.isdecimal()}:
            codes |= mapping.codes
    return {normalize_code(key): position for key, position in codes.items()}


def _has_names(log: Log, role: str, references: pd.DataFrame) -> bool:
    """Return whether `role` is logged as an image's name.

    Raises:
        UserError: Every value is both the name of one image and the position of another.
    """
    is_filled = log.get_filled_mask(role).to_numpy()
    positions = _match_names(log.get_cells(role), references)[is_filled]
    if not is_filled.any() or (positions >= 0).mean() <= 0.5:
        return False
    values = normalize_codes(log.get_cells(role))[is_filled]
    if log.format.is_native or "numeric-names" in log.mapping.allow:
        return True
    if not get_levels(values) <= set(map(str, range(references.shape[1] + 1))):
        return True
    if len(np.unique(values.astype(int) - positions)) == 1:
        return True
    option = "--codes" if role == "response" else "--label-codes"
    raise log.make_error(
        f"the {role} ({format_list(sorted(get_levels(values)))}) could be an image's name or its"
        f" position. Give {option} VALUE=1,VALUE=2 for positions, or --allow numeric-names."
    )


def _match_names(cells: pd.Series, references: pd.DataFrame) -> np.ndarray:
    """Return the position of the image that each cell names, or `_UNKNOWN_POSITION`."""

    def get_path_key(cell: str) -> str:
        return IMAGE_SEPARATOR.join(split_image_path(cell)).casefold()

    def get_name_key(cell: str) -> object:
        return make_name_key(split_image_path(cell)[1])

    def compare_keys(get_key: Callable[[str], object]) -> np.ndarray:
        image_keys = references.apply(map_unique_values, args=(get_key,)).to_numpy(object)
        return image_keys == map_unique_values(cells, get_key).to_numpy(object)[:, None]

    has_same_path = compare_keys(get_path_key)
    positions = np.where(has_same_path.any(axis=1), has_same_path.argmax(axis=1), _UNKNOWN_POSITION)
    has_same_name = compare_keys(get_name_key)
    is_unique_name = (positions < 0) & (has_same_name.sum(axis=1) == 1)
    return np.where(is_unique_name, has_same_name.argmax(axis=1), positions)


def _match_column_names(values: set[str], columns: list[str]) -> dict[str, str]:
    """Return the column of each of `values` that is a word of one column's name, as left is."""
    words_by_column = {name: {*split_words(name), name.casefold()} for name in columns}
    codes = {}
    for value in sorted(values):
        word = re.sub(r"^arrow|arrow$", "", value)
        synonyms = next((words for words in _WORDS_BY_SIDE.values() if word in words), {word})
        matching_columns = [name for name, words in words_by_column.items() if words & synonyms]
        # A number is a position, even if a log without a header has a column of that name.
        if len(matching_columns) == 1 and not value.isdecimal():
            codes[value] = matching_columns[0]
    # One key may match by chance, as l does among the keys a and l.
    has_distinct_columns = len(set(codes.values())) >= min(2, len(values))
    return codes if has_distinct_columns else {}


def _match_numbers(values: set[str], position_count: int) -> dict[str, str]:
    """Return the position, from 1, of each number if `values` show whether they count from 0."""
    counts_from_zero = "0" in values
    if counts_from_zero == (str(position_count) in values):
        return {}
    first_number = 0 if counts_from_zero else 1
    return {str(first_number + index): str(index + 1) for index in range(position_count)}


def _parse_position(log: Log, text: str, position_count: int) -> int:
    """Return the index that a value of --codes denotes, which is a position or a column."""
    columns = log.get_columns("stimulus")
    if not text:
        return _NO_RESPONSE
    if text.isdecimal() and 1 <= int(text) <= max(position_count, len(columns)):
        return int(text) - 1
    column = log.table.find_column(text)
    if column not in columns:
        raise log.make_error(
            f"a code must stand for a position from 1 to {position_count}, or for one of the"
            f" columns {format_list(columns)}; got {text!r}."
        )
    return columns.index(column)


def _read_positions(log: Log, role: str, references: pd.DataFrame) -> np.ndarray:
    """Return the index of the image that `role` denotes on each row, or `_NO_RESPONSE`."""
    position_count = references.shape[1]
    cells = log.get_cells(role)
    positions_by_code = dict.fromkeys(MISSING_VALUE_TEXTS, _NO_RESPONSE)
    for code, text in _get_codes(log, role).items():
        positions_by_code[code] = _parse_position(log, text, position_count)
    positions = map_unique_values(
        normalize_codes(cells), lambda code: positions_by_code.get(code, _UNKNOWN_POSITION)
    ).to_numpy(int, copy=True)
    is_uncoded = positions == _UNKNOWN_POSITION
    if is_uncoded.any() and max(positions_by_code.values()) < 0:
        positions[is_uncoded] = _match_names(cells[is_uncoded], references[is_uncoded])
    chosen_references = references.to_numpy()[np.arange(len(cells)), positions.clip(0)]
    # A row without any image is another screen, which the row filters drop or report.
    has_images = log.get_filled_mask("stimulus").to_numpy()
    positions[~has_images] = _NO_RESPONSE
    is_unknown = (positions == _UNKNOWN_POSITION) | ((positions >= 0) & (chosen_references == ""))
    if is_unknown.any():
        unknown_values = sorted(cells[is_unknown].unique())
        option = "--codes" if role == "response" else "--label-codes"
        columns = log.get_columns("stimulus")
        targets = columns if len(columns) > 1 else ["1", "2"]
        example = quote_argument(",".join(f"VALUE={target}" for target in targets[:2]))
        alternative = " If no image is correct, give --label none." if role == "label" else ""
        raise log.make_error(
            f"the {role} ({format_list(log.get_columns(role))}) has the value(s)"
            f" {format_list(unknown_values)}, first in row {cells.index[is_unknown][0]}, which do"
            f" not identify one of the images in {format_list(columns)}. Say which each means with"
            f" {option} {example} (VALUE= for none).{alternative}"
        )
    return positions
