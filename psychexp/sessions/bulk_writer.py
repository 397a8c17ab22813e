"""Write finished sessions from a table of trials, encoding one column at a time.

The files equal those of `SessionWriter` byte for byte, but large imports are written much faster.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from psychexp.errors import UserError
from psychexp.files.atomic_write import write_text
from psychexp.files.grids import factorize_column
from psychexp.protocol.columns import TRIAL_COLUMN_DEFAULTS
from psychexp.protocol.tasks import Task
from psychexp.sessions.header import Header
from psychexp.sessions.reader import read_session
from psychexp.sessions.records import append_checksums, encode_json, encode_record, encode_scalars
from psychexp.sessions.writer import get_file_name

# A long session is written in chunks, so that its text is never in memory all at once.
TRIALS_PER_CHUNK = 2000
# These come from the header or the row's position, and not from the table.
_DERIVED_COLUMNS = ("subject", "session", "trial", "origin")


class ColumnEncoder:
    """The encoded values of a column. `encode_values` is called once, with the distinct values."""

    def __init__(self, column: pd.Series, encode_values: Callable[[list[Any]], list[Any]]) -> None:
        if column.dtype == float:
            # Compare the bits, since -0.0 equals 0.0 but has another text.
            codes, bit_patterns = pd.factorize(column.to_numpy().view(np.int64))
            distinct_values = bit_patterns.view(float).tolist()
        else:
            codes, distinct_values = factorize_column(column)
        self._codes = codes.astype(np.int32)
        self._encoded_values = np.array(encode_values(distinct_values), object)

    def get_encoded_values(self, row_indices: np.ndarray) -> list[Any]:
        """Return the encoded value in each of the rows."""
        return self._encoded_values[self._codes[row_indices]].tolist()


class BulkSessionWriter:
    """The encoded trials of any number of sessions.

    Columns outside `TRIAL_COLUMN_DEFAULTS` are conditions.
    """

    def __init__(self, trials: pd.DataFrame) -> None:
        field_names = [
            name
            for name in trials
            if name in TRIAL_COLUMN_DEFAULTS and name not in _DERIVED_COLUMNS
        ]
        # A record has the leading fields before its session and trial numbers, and the trailing
        # fields after them.
        self._leading_encoders = [
            ColumnEncoder(trials[name], partial(_encode_field, name)) for name in field_names
        ]
        self._trailing_encoders = []
        if "block" not in field_names:
            blocks = (trials.phase == "test").astype(int)
            self._trailing_encoders.append(ColumnEncoder(blocks, partial(_encode_field, "block")))
        condition_names = [name for name in trials if name not in TRIAL_COLUMN_DEFAULTS]
        for name in condition_names:
            separator = b',"conditions":{' if name == condition_names[0] else b","
            prefix = separator + encode_json(name) + b":"
            suffix = b"}" if name == condition_names[-1] else b""
            encode_values = partial(encode_scalars, prefix, suffix=suffix)
            self._trailing_encoders.append(ColumnEncoder(trials[name], encode_values))

    def write_session(self, directory: Path, header: Header, row_indices: np.ndarray) -> Path:
        """Write the rows as one session, and return its path. The write is not atomic.

        Raises:
            UserError: The file cannot be written.
        """
        path = directory / get_file_name(header)
        try:
            with path.open("xb") as file:
                file.writelines(self._encode_session(header, row_indices))
        except OSError as error:
            raise UserError(
                f"{path} cannot be written ({error.strerror}). Free some disk space and run the"
                " same command again."
            ) from None
        return path

    def _encode_session(self, header: Header, row_indices: np.ndarray) -> Iterator[bytes]:
        """Yield the header's line, the lines of each chunk of trials, and the end record's line."""
        header_line, crc = encode_record({"seq": 0, "type": "header", **header.to_record()}, 0)
        yield header_line
        subject_field = b',"subject":' + encode_json(header.subject)
        session_field = b',"session":' + encode_json(header.session)
        for start in range(0, len(row_indices), TRIALS_PER_CHUNK):
            chunk = row_indices[start : start + TRIALS_PER_CHUNK]
            line_prefixes, trial_fields = _encode_numbering(start)
            pieces_by_trial = zip(
                line_prefixes,
                repeat(subject_field),
                *[encoder.get_encoded_values(chunk) for encoder in self._leading_encoders],
                repeat(session_field),
                trial_fields,
                *[encoder.get_encoded_values(chunk) for encoder in self._trailing_encoders],
                strict=False,
            )
            lines, crc = append_checksums(list(map(b"".join, pieces_by_trial)), crc)
            yield lines
        end = {"seq": len(row_indices) + 1, "type": "end", "how": "completed", "cut_short": None}
        end_line, _ = encode_record(end, crc)
        yield end_line


def replace_task(path: Path, task: Task) -> None:
    """Atomically replace the `task` in the header of an imported session. Its trials stay."""
    session = read_session(path)
    assert session.header
    header = session.header.replace_fields(task=task)
    records = [{"seq": 0, "type": "header", **header.to_record()}, *session.trials, *session.events]
    content, _ = append_checksums([encode_json(record)[:-1] for record in records], 0)
    write_text(path, content.decode())


def _encode_field(name: str, values: list[Any]) -> list[bytes]:
    """Return `,"name":value` for each value, with null for NaN and for an empty string."""
    # Only NaN differs from itself.
    stored_values = [value if value == value and value != "" else None for value in values]
    return encode_scalars(b",%s:" % encode_json(name), stored_values)


@lru_cache(1)
def _encode_numbering(start: int) -> tuple[list[bytes], list[bytes]]:
    """Return the line prefixes and `trial` fields of the chunk that follows `start` trials."""
    numbers = list(range(start + 1, start + TRIALS_PER_CHUNK + 1))
    line_prefixes = encode_scalars(b'{"seq":', numbers, b',"type":"trial"')
    return line_prefixes, _encode_field("trial", numbers)
