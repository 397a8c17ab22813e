"""PsychoPy quotes a cell that has a comma or a line break, but does not escape its quotes."""

import re
from pathlib import Path

from psychexp.errors import UserError

# PsychoPy ends every cell with a comma, also the last of a row.
_HEADER = re.compile(r"(?=.*(?:psychopyVersion|\.keys),).*,\n")
_STANDARD_CELL = re.compile(r'(?:"(?:[^"]++|"")*+"|[^",\n][^,\n]*+|),')
# In typed text a space follows a comma, so a quote before ", " does not close the cell.
_UNESCAPED_CELL = re.compile(r'"((?s:.*?))",(?! )|([^,\n]*+),')


def escape_quotes(text: str, path: Path) -> str:
    """Return `text` as standard CSV if PsychoPy wrote it, and unchanged otherwise.

    Raises:
        UserError: The quotes of a row cannot be paired so that it has a cell for each column.
    """
    header = _HEADER.match(text)
    if not header or '"' not in text:
        return text
    column_count = header[0].count(",")
    rows: list[str] = []
    start = 0
    while start < len(text):
        line_end = text.find("\n", start)
        line = text[start:line_end] if line_end >= 0 else text[start:]
        if '"' not in line and _HEADER.match(line + "\n"):  # an appended run may have other columns
            column_count = line.count(",")
        if '"' not in line or (not line.endswith(",") and _is_standard_row(line + ",")):
            row = line
            end = start + len(line)
        else:
            parsed_row = _parse_row(text, start, line, column_count)
            if parsed_row is None:
                raise UserError(
                    f"{path}, row {len(rows) + 1}: PsychoPy did not escape the quotes in a text,"
                    f" so the row cannot be split into its {column_count} columns. Remove the"
                    " quotes inside that text, in a copy of the file."
                )
            row, end = parsed_row
        rows.append(row)
        start = end + 1
    return "\n".join(rows) + "\n"


def _is_standard_row(line: str) -> bool:
    return _match_cells(_STANDARD_CELL, line, 0) is not None


def _parse_row(text: str, start: int, line: str, column_count: int) -> tuple[str, int] | None:
    """Return the row at offset `start` as standard CSV, and the offset of its end."""
    cells = _match_cells(_STANDARD_CELL, text, start)
    if cells and len(cells) == column_count:
        return text[start : cells[-1].end()], cells[-1].end()
    if line.count(",") == column_count and line.endswith(","):  # no cell was quoted
        return _format_row(line.split(",")[:-1]), start + len(line)
    cells = _match_cells(_UNESCAPED_CELL, text, start)
    if cells and len(cells) == column_count:
        return _format_row([cell[1] or cell[2] or "" for cell in cells]), cells[-1].end()
    return None


def _match_cells(pattern: re.Pattern[str], text: str, offset: int) -> list[re.Match[str]] | None:
    """Return the successive matches from `offset` to the end of the row, or None at a mismatch."""
    cells = []
    while offset < len(text) and text[offset] != "\n":
        cell = pattern.match(text, offset)
        if cell is None:
            return None
        cells.append(cell)
        offset = cell.end()
    return cells


def _format_row(cells: list[str]) -> str:
    return "".join('"' + cell.replace('"', '""') + '",' for cell in cells)
