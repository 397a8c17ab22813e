"""Encode and decode the records of a session file, one JSON line with a CRC-32 for each."""

import json
import re
import struct
import zlib
from binascii import hexlify
from functools import partial
from typing import Any

from pydantic_core import from_json

FORMAT_VERSION = 2  # the highest format that can be read; header.py states when to raise it
TIME_DECIMALS = 6  # times are stored in seconds, to the microsecond
_LINE_PREFIX = b'{"seq":'
_CRC_SUFFIX = re.compile(rb',"crc":"([0-9a-f]{8})"\}')
_CRC_SUFFIX_LENGTH = len(b',"crc":"00000000"}')
_make_encoder = partial(json.JSONEncoder, ensure_ascii=False, allow_nan=False)
_encode_compact = _make_encoder(separators=(",", ":")).encode
_encode_newline_separated = _make_encoder(separators=("\n", ":")).encode

Record = dict[str, Any]


def encode_json(value: object) -> bytes:
    return _encode_compact(value).encode()


def encode_scalars(prefix: bytes, values: list[Any], suffix: bytes = b"") -> list[bytes]:
    """Return `prefix + JSON + suffix` for each scalar in `values`, with one call of the encoder.

    JSON escapes line feeds inside strings, so a line feed can separate the values.
    """
    lines = _encode_newline_separated(values)[1:-1].encode()
    affixed_lines = prefix + lines.replace(b"\n", suffix + b"\n" + prefix) + suffix
    return affixed_lines.split(b"\n")


def encode_record(record: Record, previous_crc: int) -> tuple[bytes, int]:
    """Return the line that stores `record`, and its checksum."""
    body = encode_json(record)[:-1]
    return append_checksums([body], previous_crc)


def append_checksums(bodies: list[bytes], previous_crc: int) -> tuple[bytes, int]:
    """Complete JSON objects that lack their closing brace, and return the lines and the last CRC.

    Each CRC-32 continues from that of the previous record, so lines cannot be mixed between files.
    """
    crc = previous_crc
    checksums = []
    for body in bodies:
        crc = zlib.crc32(body, crc)
        checksums.append(crc)
    # All suffixes are formatted at once, since an import writes millions of records.
    hex_checksums = hexlify(struct.pack(f">{len(checksums)}I", *checksums), b" ", 4)
    suffixes = b',"crc":"%s"}\n' % hex_checksums.replace(b" ", b'"}\n,"crc":"')
    pieces = [b""] * (2 * len(bodies))
    pieces[::2] = bodies
    pieces[1::2] = suffixes.splitlines(keepends=True)
    return b"".join(pieces), crc


def decode_record(line: bytes, previous_crc: int) -> tuple[Record, int] | None:
    """Return the record in `line` and its checksum, or None if the checksum does not match."""
    suffix = _CRC_SUFFIX.fullmatch(line[-_CRC_SUFFIX_LENGTH:])
    crc = zlib.crc32(line[:-_CRC_SUFFIX_LENGTH], previous_crc)
    if not suffix or int(suffix[1], 16) != crc:
        return None
    record = from_json(line)
    del record["crc"]
    return record, crc


def is_truncated_line(line: bytes) -> bool:
    """Return whether an interrupted write could have left `line`. Power loss can leave zeros."""
    content = line.rstrip(b"\0")
    has_valid_prefix = _LINE_PREFIX.startswith(content[: len(_LINE_PREFIX)])
    return has_valid_prefix and not _CRC_SUFFIX.search(content)
