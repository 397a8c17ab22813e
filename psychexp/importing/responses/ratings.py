"""Read graded responses, and determine their scale."""

import math
import re

import numpy as np
import pandas as pd

from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.importing.log import Log
from psychexp.importing.mapping.column_classification import normalize_codes
from psychexp.importing.mapping.column_mapping import map_unique_values, normalize_code
from psychexp.importing.numeric_fields import parse_role
from psychexp.importing.subject_ids import read_subject_ids
from psychexp.protocol.tasks import STIMULUS_CATEGORY

Scale = tuple[float, float]

_NUMBER = r"([-+−]?\d+(?:[.,]\d+)?)"
# A number with its anchor, as in "7 - very", "very (7)" or "50%". A dash before it is no sign.
_ANCHORED_NUMBER_PATTERN = re.compile(
    rf"\(?{_NUMBER}(?:\s*%|\W*[^\W\d]\D*)|\D*[^\W\d_]\D*?[\s(\[=:_]{_NUMBER}[)\]]?"
)
_MAX_ANCHOR_LENGTH = 200
# Text that changes its number: a spelled sign, or the date that a spreadsheet makes of 3.5.
_OTHER_NUMBER_PATTERN = re.compile(
    r"minus.*|\d+[-./] ?(jan|feb|m[aä]r|mrz|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])\.?",
    re.IGNORECASE,
)
# A batch that spans less than this fraction of the study's scale may have had another scale.
_MIN_SPANNED_FRACTION = 0.92
# A subject whose ratings stay below this fraction of the largest may have had another scale.
_OTHER_SCALE_FRACTION = 0.2
_MIN_RATING_COUNT = 10  # to judge a subject's range
_MIN_RATINGS_PER_POINT = 5  # to judge that an unused point is outside the scale


def read_responses(log: Log, is_swapped: pd.Series) -> dict[str, pd.Series]:
    """Return each row's rating as text, reversed on the rows of `is_swapped`, and no label."""
    assert log.task.scale
    if is_swapped.any() and not log.mapping.scale:
        raise log.make_error("--swap reverses ratings about their scale. State it with --scale.")
    ratings = read_ratings(log)
    ratings = ratings.mask(is_swapped, (sum(log.task.scale) - ratings).round(10))
    columns = {
        "label": pd.Series("", ratings.index, object),
        "response": map_unique_values(ratings, _format_rating),
    }
    is_labelled = log.get_filled_mask("label")
    if is_labelled.any():
        columns[STIMULUS_CATEGORY] = log.get_cells("label").where(is_labelled, "")
    return columns


def read_ratings(log: Log) -> pd.Series:
    """Return each row's rating, or NaN. The keys and words of --codes become their numbers."""
    codes = {normalize_code(key): value for key, value in log.mapping.codes.items()}

    def extract_number(cell: str) -> str:
        if codes and normalize_code(cell) in codes:
            return codes[normalize_code(cell)]
        if len(cell) > _MAX_ANCHOR_LENGTH or _OTHER_NUMBER_PATTERN.fullmatch(cell):
            return cell
        match = _ANCHORED_NUMBER_PATTERN.fullmatch(cell)
        return match[match.lastindex or 0] if match else cell

    cells = map_unique_values(log.get_cells("response"), extract_number)
    try:
        return parse_role(log, "response", cells)
    except UserError as error:
        if not any(code.isalpha() for code in normalize_codes(cells).unique()):
            raise
        raise UserError(
            f"{error} For words or keys, give --codes low=1,high=2 (VALUE= for no response)."
        ) from None


def resolve_scale(
    logs: list[Log], study_scale: Scale | None, is_protocol_scale: bool, is_specified: bool
) -> Scale:
    """Return the scale of the mapping, or else `study_scale`, or else the range of the ratings.

    Args:
        logs: The batch.
        study_scale: The scale of the study's imported sessions or, without any, of its protocol.
        is_protocol_scale: Whether the protocol states `study_scale`.
        is_specified: Whether this import was given --scale, which settles every doubt.

    Raises:
        UserError: A rating is outside the scale, or the logs may have another scale.
    """
    ratings_by_log = [(log, read_ratings(log).dropna()) for log in logs]
    ratings = pd.concat([log_ratings for _, log_ratings in ratings_by_log])
    first_log = logs[0]
    if ratings.empty:
        raise first_log.make_error(
            f"{format_list(first_log.mapping.rating)} contains no ratings. Check --rating."
        )
    declared_scales = {log.mapping.scale for log in logs if log.mapping.scale}
    if len(declared_scales) > 1:
        raise first_log.make_error(
            f"the logs have different scales, {format_list(map(_format_scale, declared_scales))}."
            " Import each scale into a study of its own."
        )
    # A slider is seldom set to its very ends, which are whole numbers.
    observed_range = (float(math.floor(ratings.min())), float(math.ceil(ratings.max())))
    scale = next(iter(declared_scales), study_scale)
    if scale is None:
        _check_missing_codes(first_log, ratings)
        scale = observed_range
    for log, log_ratings in ratings_by_log:
        _check_within_scale(log, log_ratings, scale, observed_range)
        if not is_specified and not log.format.is_native:
            _check_subject_ranges(log, log_ratings, scale)
        if len(log_ratings):
            description = f"rated from {log_ratings.min():g} to {log_ratings.max():g}"
            log.row_counts[description] += len(log_ratings)
    is_exported_scale = first_log.format.is_native and bool(declared_scales)
    is_stated = is_specified or is_protocol_scale or is_exported_scale
    if not is_stated and _may_be_shorter_scale(observed_range, scale):
        raise first_log.make_error(
            f"the ratings run from {_format_scale(observed_range)}, and the study's scale from"
            f" {_format_scale(scale)}. If they were given on that scale, confirm it with"
            f" {_format_option(scale)}. Otherwise import them into another study."
        )
    return scale


def _may_be_shorter_scale(observed_range: Scale, scale: Scale) -> bool:
    """Return whether a range is much shorter than `scale`, and starts as scales do."""
    lowest, highest = observed_range
    is_shorter = highest - lowest < _MIN_SPANNED_FRACTION * (scale[1] - scale[0])
    return is_shorter and lowest in (0, 1, -highest)


def _format_rating(rating: float) -> str:
    return "" if np.isnan(rating) else np.format_float_positional(rating + 0.0, trim="-")


def _format_scale(scale: Scale) -> str:
    return " to ".join(map(_format_rating, scale))


def _format_option(scale: Scale) -> str:
    return f"--scale {','.join(map(_format_rating, scale))}"


def _check_within_scale(log: Log, ratings: pd.Series, scale: Scale, observed_range: Scale) -> None:
    """Raise `UserError` if one of `ratings` is outside `scale`."""
    outliers = ratings[~ratings.between(*scale)]
    if outliers.empty:
        return
    rating = _format_rating(outliers.iloc[0])
    wider_scale = (min(*scale, *observed_range), max(*scale, *observed_range))
    raise log.make_error(
        f"the rating {rating} in row {outliers.index[0]} is outside the scale, which runs from"
        f" {_format_scale(scale)}. If it stands for no answer, give --missing {rating}. If all of"
        f" the study's ratings had one wider scale, state it, as in {_format_option(wider_scale)}."
        " Ratings on another scale need another study."
    )


def _check_subject_ranges(log: Log, ratings: pd.Series, scale: Scale) -> None:
    """Raise `UserError` if a subject's ratings vary, but are all far below the end of `scale`."""
    subjects = read_subject_ids(log).loc[ratings.index]
    magnitudes = ratings.abs().groupby(subjects).agg(["max", "size", "nunique"])
    is_small = magnitudes["max"] <= _OTHER_SCALE_FRACTION * max(map(abs, scale))
    is_suspect = is_small & (magnitudes["size"] >= _MIN_RATING_COUNT) & (magnitudes["nunique"] > 2)
    if is_suspect.any():
        subject = is_suspect.idxmax()
        subject_ratings = ratings[subjects == subject]
        subject_range = (subject_ratings.min(), subject_ratings.max())
        raise log.make_error(
            f"the ratings of subject {subject} run from {_format_scale(subject_range)}, and the"
            f" scale from {_format_scale(scale)}. If everyone had that scale, confirm it with"
            f" {_format_option(scale)}. Otherwise import each scale into a study of its own."
        )


def _check_missing_codes(log: Log, ratings: pd.Series) -> None:
    """Raise `UserError` if `ratings` do not determine a scale, as with a code such as 99 or -1."""
    levels = np.unique(ratings)
    if len(levels) == 1:
        raise log.make_error(
            f"every rating is {_format_rating(levels[0])}. Check --rating, or give --scale MIN,MAX."
        )
    suspects = _find_detached_levels(levels, ratings)
    if len(suspects):
        suspect_list = ",".join(map(_format_rating, suspects))
        raise log.make_error(
            f"the rating {suspect_list} lies apart from the others. If it stands for no answer,"
            f" give --missing {suspect_list}. Otherwise state the scale, as in"
            f" {_format_option((levels[0], levels[-1]))}."
        )


def _find_detached_levels(levels: np.ndarray, ratings: pd.Series) -> np.ndarray:
    """Return those of the sorted `levels` that a gap separates from the rest of the scale."""
    if len(levels) < 4:
        return levels[:0]
    if levels[0] < 0 <= levels[1] and -levels[0] != levels[-1] and levels[0] % 1 == 0:
        return levels[:1]
    gaps = np.diff(levels)
    split_index = gaps.argmax() + 1
    detached_levels, main_levels = sorted(np.split(levels, [split_index]), key=len)
    is_dense = len(ratings) >= _MIN_RATINGS_PER_POINT * len(levels)
    is_only_gap = is_dense and gaps.max() > 1 and (np.diff(main_levels) == 1).all()
    is_wide_gap = gaps.max() > np.ptp(main_levels)
    if len(detached_levels) <= 3 and len(main_levels) > 2 and (is_only_gap or is_wide_gap):
        return detached_levels
    return levels[:0]
