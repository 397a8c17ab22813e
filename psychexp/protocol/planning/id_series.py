"""The position of a subject id in its computer's series, such as A01, A02 or 201, 202."""

import re
from typing import NamedTuple

SERIES_LENGTH = 100


class SeriesPosition(NamedTuple):
    number: int
    is_reversed: bool  # whether the series takes the groups from last to first


def parse_series_position(subject: str) -> SeriesPosition | None:
    """Return the position of the id `subject`, or None if it has no number.

    The series is the id without its last two digits. Successive series (A and B, 1xx and 2xx,
    lab1- and lab2-) run in opposite directions, so two computers that share no files fill
    complementary groups.
    """
    match = re.fullmatch(r"(.*?)(\d+)(\D*)", subject.casefold())
    if not match:
        return None
    series_number, number = divmod(int(match[2]), SERIES_LENGTH)
    digit_sum = sum(map(int, str(series_number)))
    character_sum = sum(map(ord, match[1] + match[3]))
    return SeriesPosition(number, (digit_sum + character_sum) % 2 == 1)
