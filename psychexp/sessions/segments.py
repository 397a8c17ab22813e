"""The table `segments.csv`, with a row for each recorded segment other than the target."""

import re
from collections import Counter
from typing import Any

import pandas as pd

from psychexp.protocol.segments import SEGMENT_CLASSES
from psychexp.sessions.records import Record

TRIAL_KEY_COLUMNS = ["subject", "session", "trial"]
SEGMENT_COLUMN_PREFIX = "segment_"
BLOCK_PREFIX = "block_"  # of the name of a segment from `[[block_segments]]`
# Every table has these columns. Any other field that a segment records follows them.
_STANDARD_FIELDS = [
    "planned",
    "onset",
    "duration",
    "dropped_frames",
    "longest_interval",
    "image",
    "seed",
]
_STANDARD_KEYS = frozenset(["kind", "opens_block", *_STANDARD_FIELDS])
_NAME_PATTERN = re.compile(rf"(?:{BLOCK_PREFIX})?(?P<kind>.*?)(?:_\d+)?")


def extract_segment_rows(records: list[Record]) -> list[tuple]:
    """Return a row for each segment of the trial `records`.

    A row has the trial's key, the segment's name, the standard fields, and a dictionary of its
    other fields. The name is the kind, as in blank, blank_2 (the second blank) or block_image.
    """
    rows = []
    for record in records:
        if "segments" not in record:
            continue
        trial_key = [record.get(column) for column in TRIAL_KEY_COLUMNS]
        name_counts: Counter[str] = Counter()
        for segment in record["segments"]:
            name = segment["kind"]
            if segment.get("opens_block"):
                name = BLOCK_PREFIX + name
            name_counts[name] += 1
            if name_counts[name] > 1:
                name = f"{name}_{name_counts[name]}"
            standard_values = map(segment.get, _STANDARD_FIELDS)
            rows.append((*trial_key, name, *standard_values, _get_extra_fields(segment)))
    return rows


def _get_extra_fields(segment: Record) -> dict[str, Any]:
    if _STANDARD_KEYS.issuperset(segment):
        return {}
    return {key: value for key, value in segment.items() if key not in _STANDARD_KEYS}


def build_segment_table(rows: list[tuple]) -> pd.DataFrame:
    """Return the table of `rows`, with a column for every field that any segment recorded."""
    table = pd.DataFrame(
        rows, columns=[*TRIAL_KEY_COLUMNS, "segment", *_STANDARD_FIELDS, "extra_fields"]
    )
    extra_fields = table.pop("extra_fields").tolist()
    for column in dict.fromkeys(key for fields in extra_fields for key in fields):
        values = pd.array([fields.get(column) for fields in extra_fields])
        # A nullable type keeps integers exact. `insert` refuses the name of an existing column.
        table.insert(len(table.columns), column, values)
    return table.astype({"seed": "Int64", "dropped_frames": float})


def find_image_segments(segments: pd.DataFrame) -> pd.Series:
    """Return a mask of the rows of `segments` whose kind declares `is_image`."""
    image_names = [name for name in segments.segment.unique() if _is_image_name(name)]
    return segments.segment.isin(image_names)


def _is_image_name(name: str) -> bool:
    """Return whether the segment `name` shows an image. An unknown kind is assumed to."""
    match = _NAME_PATTERN.fullmatch(name)
    segment_class = SEGMENT_CLASSES.get(match["kind"]) if match else None
    return segment_class is None or segment_class.is_image


def join_segment_columns(trials: pd.DataFrame, segments: pd.DataFrame) -> pd.DataFrame:
    """Return `trials` with columns such as segment_noise_onset, for one row per trial."""
    for name, rows in segments.groupby("segment", sort=False):
        columns = rows.set_index(TRIAL_KEY_COLUMNS)[["onset", "duration", "image"]]
        columns = columns.dropna(axis=1, how="all")
        trials = trials.join(
            columns.add_prefix(f"{SEGMENT_COLUMN_PREFIX}{name}_"), on=TRIAL_KEY_COLUMNS
        )
    return trials
