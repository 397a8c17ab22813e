"""Size-limited reading of bytes and text, SHA-256 hashing, and validation and sorting of names."""

import hashlib
import logging
import re
from contextlib import suppress
from pathlib import Path

from psychexp.errors import UserError

MAX_FILE_BYTES = 500_000_000
MAX_NAME_LENGTH = 100
# The start of a cell that a spreadsheet evaluates as a formula. A signed number is harmless.
FORMULA_PATTERN = re.compile(r"(?![+-]\d+(?:\.\d+)?$)[=+\-@\t\r]")
_UNSAFE_CHARACTER = re.compile(r'[/\\:*?"<>|\x00-\x1f]|^\.')
_ENCODINGS = ("utf-8", "cp1252")


def read_bytes(path: Path, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """Return the content of `path`. Raise `UserError` if it is absent or exceeds `max_bytes`."""
    if not path.is_file():
        raise UserError(f"{path}: no such file. Check the path.")
    size_bytes = path.stat().st_size
    if size_bytes > max_bytes:
        raise UserError(
            f"{path}: {size_bytes:,} bytes is over the limit of {max_bytes:,} bytes. "
            "Check that it is the right file, or split it."
        )
    return path.read_bytes()


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Return the text of `path`, with every line ending as a line feed.

    Raises:
        UserError: The file is not in UTF-8, Windows-1252 or the encoding of its byte-order mark.
    """
    text, is_unreliable = _decode_text(read_bytes(path, max_bytes))
    text = text.rstrip("\0")  # a power failure leaves trailing zeros
    if "\0" in text or (text and is_unreliable):
        raise UserError(
            f"{path}: this is not a text file in UTF-8, Windows-1252 or an encoding with a"
            " byte-order mark. Save it as UTF-8 text."
        )
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _decode_text(content: bytes) -> tuple[str, bool]:
    """Return the text of `content`, and whether its encoding was guessed or lost characters."""
    with suppress(UnicodeDecodeError):
        return content.decode("utf-8"), False

    from bs4 import UnicodeDammit  # slow to import

    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns of an empty file
    decoding = UnicodeDammit(content, user_encodings=list(_ENCODINGS))
    is_guessed = decoding.original_encoding not in (*_ENCODINGS, decoding.detector.sniffed_encoding)
    return decoding.unicode_markup or "", is_guessed or decoding.contains_replacement_characters


def compute_sha256(content: bytes) -> str:
    """Return the hexadecimal SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()


def check_name(name: str, description: str) -> str:
    """Return `name` if it is safe in a file name and in a spreadsheet.

    Otherwise raise a `UserError` that starts with `description`, which says what is being named.
    """
    if not name or name != name.strip() or len(name) > MAX_NAME_LENGTH:
        reason = (
            f"must have 1 to {MAX_NAME_LENGTH} characters, with no space at either end;"
            f" got {len(name)} characters"
        )
    elif FORMULA_PATTERN.match(name):
        reason = f"starts with {name[0]!r}, which a spreadsheet would run as a formula"
    elif match := _UNSAFE_CHARACTER.search(name):
        reason = f"contains {match.group()!r}, which is unsafe in a file name"
    else:
        return name
    raise UserError(f"{description} {name!r} {reason}. Rename it.")


def make_natural_sort_key(name: str) -> list[int | str]:
    """Return a sort key that compares runs of digits as numbers, so that s2 precedes s10."""
    tokens = re.split(r"(\d+)", name)
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]
