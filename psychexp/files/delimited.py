"""Splitting delimited text, such as CSV, into validated rows."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from psychexp.errors import UserError
from psychexp.files.grids import Rows, iter_batches
from psychexp.files.records import MAX_ROWS
from psychexp.files.text import MAX_FILE_BYTES

# Comments, Excel's "sep=" line, a Markdown fence or blank lines. A header such as "#,name" is not
# a comment.
_LEADING_COMMENTS = re.compile(r"(?:(?:#(?![,;\t]).*|sep=.|`{3,}\w*|[ \t]*)\n)+")
_CLOSING_FENCE = re.compile(r"\n`{3,}\s*\Z")
_DOS_END_OF_FILE = "\x1a"


def strip_comments(text: str) -> str:
    """Return `text` without leading comments and Markdown fences, with unchanged line numbers."""
    text = text.rstrip(_DOS_END_OF_FILE)
    if comments := _LEADING_COMMENTS.match(text):
        text = "\n" * comments[0].count("\n") + text[comments.end() :]
    if "`" in text:
        text = _CLOSING_FENCE.sub("\n", text)
    return text


def split_rows(text: str, delimiter: str) -> Iterator[list[str]]:
    """Return the rows of `text`, and then an empty sentinel row, unless a quote is left open."""
    csv.field_size_limit(MAX_FILE_BYTES)
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="\n")
    return csv.reader(chain(lines, ["\n"]), delimiter=delimiter, skipinitialspace=delimiter != "\t")


def iter_validated_batches(
    text: str, delimiter: str, modal_width: int, max_width: int, path: Path
) -> Iterator[Rows]:
    """Yield the rows of `split_rows` in batches, and stop once they exceed `MAX_ROWS`.

    `modal_width` and `max_width` are the most frequent and the largest number of cells in a row.

    Raises:
        UserError: A quote is not closed, or a row has more than `max_width` cells.
    """
    row_count = 0
    has_quotes = '"' in text and delimiter != " "
    for rows in iter_batches(islice(split_rows(text, delimiter), MAX_ROWS + 2), max_width):
        if has_quotes and "\n" in "".join(chain.from_iterable(rows)):
            for row_number, row in enumerate(rows, row_count + 1):
                if any("\n" in cell and _spans_rows(cell, delimiter, modal_width) for cell in row):
                    raise _make_open_quote_error(path, row_number)
        batch_width = max(map(len, rows))
        if batch_width > max_width:
            row_number = row_count + 1 + list(map(len, rows)).index(batch_width)
            raise UserError(
                f"{path}: not a regular table (row {row_number} has {batch_width} cells, not "
                f"{modal_width}). Look for a stray quote or separator."
            )
        row_count += len(rows)
        yield rows
    ends_with_sentinel = not rows[-1]
    if not ends_with_sentinel and row_count <= MAX_ROWS + 1:
        raise _make_open_quote_error(path, row_count)


def _spans_rows(cell: str, delimiter: str, modal_width: int) -> bool:
    """Return whether a multi-line `cell` consists of rows that lie between two stray quotes."""
    delimiters_per_row = modal_width - 1
    delimiter_count = cell.count(delimiter)
    if delimiter_count < delimiters_per_row:
        return False
    lines = cell.split("\n")
    if delimiter_count == delimiters_per_row * (len(lines) - 1):
        return True
    return any(line.count(delimiter) == delimiters_per_row for line in lines)


def _make_open_quote_error(path: Path, row_number: int) -> UserError:
    return UserError(f"{path}, row {row_number}: a quote is not closed. Remove it.")
