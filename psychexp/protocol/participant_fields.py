"""Validation of the values that describe a participant."""

import re

from psychexp.errors import UserError
from psychexp.files.tables import normalize_column_name

MAX_AGE_YEARS = 120
_AGE_NAMES = ("age", "ageyears", "age(years)", "ageinyears", "participantage")
_AGE_PATTERN = re.compile(r"(-?\d+(?:[.,]\d+)?)\s*(?:\+|y\w*)?", re.IGNORECASE)


def is_age_field(name: str) -> bool:
    """Return whether the field `name` holds an age in years."""
    return normalize_column_name(name) in _AGE_NAMES


def parse_age_years(text: str) -> float | None:
    """Return the number in an age such as "31", "31,5" or "31 years", or None for other text."""
    match = _AGE_PATTERN.fullmatch(text.strip())
    return float(match[1].replace(",", ".")) if match else None


def validate_participant_field(name: str, text: str, source: str) -> None:
    """Raise `UserError` if `text` is an impossible value of the field `name`.

    `source` begins the message, and says where the value came from.
    """
    years = parse_age_years(text) if is_age_field(name) else None
    if years is not None and not 0 <= years <= MAX_AGE_YEARS:
        raise UserError(
            f"{source}: {name} must be from 0 to {MAX_AGE_YEARS} years, but is {text!r}."
            " Correct it, or leave it empty if it is unknown."
        )
