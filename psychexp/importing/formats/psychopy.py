"""PsychoPy writes a column for each field of each component."""

import re
from collections import Counter
from pathlib import Path

from psychexp.errors import UserError
from psychexp.files.tables import EmptyTableError, TextTable
from psychexp.importing.formats.base import (
    PLAIN_TEXT_SUFFIXES,
    Format,
    MappingProposal,
    ReadOptions,
    TableWithNotes,
    get_cells,
    propose_response_columns,
    search_columns,
)
from psychexp.importing.formats.psychopy_quotes import escape_quotes
from psychexp.importing.mapping.column_mapping import get_pressed_keys, get_unique_values

_EVENT_LOG_LINE = re.compile(r"\s*[\d.]+ *\t(EXP|DATA|INFO|DEBUG|WARNING|ERROR)\b")
_SHORT_LOG_ROW_LIMIT = 4  # a log with fewer rows may have ended during the instructions


def _reject_event_log(text: str, path: Path) -> None:
    """Raise `EmptyTableError` if `text` is the event log that PsychoPy writes beside its trials."""
    if path.suffix.lower() in PLAIN_TEXT_SUFFIXES and _EVENT_LOG_LINE.match(text):
        raise EmptyTableError(
            f"{path}: it is PsychoPy's log of events. The trials are in the .csv."
        )


def _reject_shifted_rows(table: TextTable, options: ReadOptions) -> TableWithNotes:
    """Reject a row that an unescaped quote shifted before a spreadsheet saved the file again."""
    version = get_cells(table, "psychopyVersion")
    # The table reader names a column without a header by its number.
    has_extra_cells = (table.cells[search_columns(table, r"^\d+$")] != "").any(axis=1)
    is_shifted = has_extra_cells & ~version.isin(version[~has_extra_cells])
    if is_shifted.any() and not has_extra_cells.all():
        raise UserError(
            f"{table.path}, row {is_shifted.idxmax()}: the cells are shifted to the right, as by a"
            " text with a quote and a comma. Import the file as PsychoPy wrote it."
        )
    return table, Counter()


def _find_skip_reason(table: TextTable, options: ReadOptions) -> str | None:
    """Skip a loop summary, and the log of a session that was aborted before any response."""
    if search_columns(table, r"\.keys_raw$"):
        return "it is a PsychoPy loop summary, which repeats trials of the main log"
    is_short_log = table.find_column("psychopyVersion") and len(table.cells) < _SHORT_LOG_ROW_LIMIT
    if (
        is_short_log
        and "response" not in _propose_mapping(table)
        and not _has_rating(table, options)
    ):
        return "the session stopped before its first response"
    return None


def _has_rating(table: TextTable, options: ReadOptions) -> bool:
    return options.response_kind == "rating" and bool(table.find_column(*options.response_columns))


def _propose_mapping(table: TextTable) -> MappingProposal:
    key_columns = search_columns(table, r"\.keys$")
    # A loop repeats the columns of its components, prefixed with its name.
    key_columns = [name for name in key_columns if name.partition(".")[2] not in key_columns]
    # Space only advances to the next screen, unless it is the one key of a scored go/no-go task.
    scored_columns = [
        name for name in key_columns if table.find_column(f"{name.rpartition('.')[0]}.corr")
    ]
    key_columns = [name for name in key_columns if get_pressed_keys(table, name)] or [
        name for name in scored_columns if get_unique_values(table, name)
    ]
    proposal = propose_response_columns(table, key_columns, ".keys", ".rt")
    if slider_columns := search_columns(table, r"(conf|sure).*\.response$"):
        proposal["confidence"] = slider_columns
    return proposal | {
        "rt_unit": "s",
        "practice": search_columns(table, r"^(prac|train).*\.(thisN|keys)$"),
        "session": table.find_column("session"),
    }


FORMAT = Format(
    name="psychopy",
    parse_text=_reject_event_log,
    normalize_text=escape_quotes,
    find_skip_reason=_find_skip_reason,
    matches_table=lambda table: search_columns(table, r"^psychopyVersion$|\.keys$"),
    extract_trials=_reject_shifted_rows,
    propose_mapping=_propose_mapping,
    uses_only_time_column_as_rt=False,
    omits_ids_at_end_of_run=True,
)
