"""Parse the numeric fields of a log's trials: the RT, the confidence and a rating response."""

import re

import numpy as np
import pandas as pd

from psychexp.errors import UserError
from psychexp.files.numbers import MISSING_VALUE_TEXTS, is_decimal, parse_numbers
from psychexp.files.tables import normalize_column_name
from psychexp.formatting import format_list
from psychexp.importing.log import Log
from psychexp.importing.mapping.column_mapping import map_unique_values, normalize_code
from psychexp.protocol.keyboards import normalize_key_name

_UNIT_SUFFIX_PATTERN = re.compile(r"(?<=\d)\s*(m?s)$")
_MIN_MEDIAN_RT_S = 0.02
_MAX_MEDIAN_RT_S = 90


def read_rts(log: Log, has_response: pd.Series) -> pd.Series:
    """Return the RTs in seconds. An RT of 0 or less, or one without a response, is NaN.

    Raises:
        UserError: If the unit cannot be inferred, or gives an implausible median.
    """
    cells = log.get_cells("rt").where(has_response, "")
    cell_units = None
    if "s" in "".join(cells.tolist()):
        cell_units = map_unique_values(
            cells, lambda cell: "".join(_UNIT_SUFFIX_PATTERN.findall(cell))
        )
        cells = map_unique_values(cells, lambda cell: _UNIT_SUFFIX_PATTERN.sub("", cell))
    rts = parse_role(log, "rt", cells)
    log.row_counts["kept without their RT of 0 or less"] += int((rts <= 0).sum())
    rts = rts.where(rts > 0)
    if rts.isna().all():
        return rts

    median_rt = rts.median()
    column_unit = log.mapping.rt_unit or _infer_rt_unit(log.mapping.rt[0], median_rt)
    units = column_unit if cell_units is None else cell_units.replace("", column_unit or "")
    rts_s = rts / np.where(units == "ms", 1000, 1)
    if column_unit is None or not _MIN_MEDIAN_RT_S <= rts_s.median() <= _MAX_MEDIAN_RT_S:
        detail = f" (it cannot be {column_unit})" if column_unit else ""
        raise log.make_error(
            f"the median RT is {median_rt:g}, so its unit is unclear{detail}. Give --rt-unit s or"
            " --rt-unit ms."
        )
    return rts_s


def read_confidence(log: Log) -> pd.Series:
    """Return the confidence ratings. The words of --confidence-order become their ranks from 1.

    Raises:
        UserError: A rating cannot be converted to a number.
    """
    ranks = {
        normalize_code(word): str(rank) for rank, word in enumerate(log.mapping.confidence_order, 1)
    }
    cells = map_unique_values(
        log.get_cells("confidence"),
        lambda cell: ranks.get(normalize_code(cell), normalize_key_name(cell)),
    )
    try:
        ratings = parse_role(log, "confidence", cells)
    except UserError as error:
        if all(
            is_decimal(cell) or cell.casefold() in MISSING_VALUE_TEXTS for cell in cells.unique()
        ):
            raise
        raise UserError(f"{error} For words, give --confidence-order low,high.") from None
    _check_missing_value_codes(log, "confidence", ratings)
    return ratings


def split_rating_response(
    log: Log, categories: tuple[str, ...], midpoint: float
) -> tuple[pd.Series, pd.Series]:
    """Return the category that each rating selects, and its distance from `midpoint`.

    A rating equal to `midpoint` selects no category.

    Raises:
        UserError: --high is not one of `categories`.
    """
    high_category = log.mapping.high or categories[1]
    if high_category not in categories:
        raise log.make_error(f"--high {high_category} is not one of {format_list(categories)}.")
    low_category = categories[1 - categories.index(high_category)]
    ratings = parse_role(log, "response", log.get_cells("response"))
    _check_missing_value_codes(log, "response", ratings)
    offsets = ratings - midpoint
    description = f"rated above {midpoint:g}, read as {high_category} (see --high)"
    log.row_counts[description] += int((offsets > 0).sum())
    responses = np.select([offsets > 0, offsets < 0], [high_category, low_category], "")
    return pd.Series(responses, offsets.index, object), offsets.abs()


def _infer_rt_unit(column_name: str, median_rt: float) -> str | None:
    """Return "s" or "ms" from the column's name or its median, or None if neither decides."""
    # A plausible median RT is 0.1 to 10 s, which is at least 100 in milliseconds.
    if normalize_column_name(column_name).strip(")]").endswith("ms") or median_rt >= 100:
        return "ms"
    return "s" if 0.1 <= median_rt <= 10 else None


def parse_role(log: Log, role: str, cells: pd.Series) -> pd.Series:
    """Return the `cells` of `role` as numbers, with NaN for the values of --missing."""
    location = f"{log.table.path}, {role} ({format_list(getattr(log.mapping, role))})"
    numbers = parse_numbers(cells, location)
    return numbers.mask(numbers.isin(log.mapping.missing)) if log.mapping.missing else numbers


def _check_missing_value_codes(log: Log, role: str, ratings: pd.Series) -> None:
    """Raise `UserError` for an outlier such as 99 or -9, which probably denotes a missing value."""
    levels = np.sort(ratings.dropna().unique())
    if len(levels) <= 2:
        return
    for extreme, other_levels in ((levels[0], levels[1:]), (levels[-1], levels[:-1])):
        is_outlier = np.abs(other_levels - extreme).min() > np.ptp(other_levels)
        if is_outlier and re.fullmatch(r"-?9+", f"{extreme:g}"):
            raise log.make_error(
                f"the {role} {extreme:g} in row {(ratings == extreme).idxmax()} is far from the"
                f" others. If it stands for no answer, give --missing {extreme:g}."
            )
