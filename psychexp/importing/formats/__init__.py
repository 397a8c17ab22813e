"""The registry of log formats, and the functions that dispatch to them. Each has one module."""

from collections import Counter
from pathlib import Path

from psychexp.files.records import is_json_records, tabulate_json
from psychexp.files.tables import (
    TABLE_SUFFIXES,
    WORKBOOK_SUFFIXES,
    TextTable,
    build_text_table,
    read_table,
)
from psychexp.files.text import read_text
from psychexp.importing.formats import (
    bids,
    confidence_database,
    eprime,
    generic,
    gorilla,
    inquisit,
    jatos,
    jspsych,
    labjs,
    matlab,
    native,
    opensesame,
    presentation,
    psychopy,
    testable,
    unreadable,
)
from psychexp.importing.formats.base import Format, MappingProposal, ReadOptions, TableWithNotes
from psychexp.importing.mapping.column_mapping import ColumnMapping

# The first format that matches a table is used, and texts are normalized in this order.
FORMATS = (
    jatos.FORMAT,
    matlab.FORMAT,
    native.FORMAT,
    bids.FORMAT,
    psychopy.FORMAT,
    jspsych.FORMAT,
    labjs.FORMAT,
    gorilla.FORMAT,
    testable.FORMAT,
    inquisit.FORMAT,
    presentation.FORMAT,
    opensesame.FORMAT,
    eprime.FORMAT,
    confidence_database.FORMAT,
    generic.FORMAT,
)
LOG_SUFFIXES = TABLE_SUFFIXES.union(*(log_format.suffixes for log_format in FORMATS))
WEB_SUBJECT_COLUMNS = jatos.SUBJECT_COLUMNS


def get_format(name: str) -> Format:
    """Return the format called `name`, or one without peculiarities if `name` is unknown."""
    for log_format in FORMATS:
        if log_format.name == name:
            return log_format
    return Format(name=name)


def detect_format(table: TextTable) -> Format:
    """Return the first format that matches `table`. The generic format matches any."""
    return next(log_format for log_format in FORMATS if log_format.matches_table(table))


def read_log_table(path: Path, options: ReadOptions) -> TextTable:
    """Read a log of any supported format as a table of text."""
    unreadable.require_supported_file(path)
    suffix = path.suffix.lower()
    for log_format in FORMATS:
        if log_format.read_binary and suffix in log_format.suffixes:
            return log_format.read_binary(path, options)
    if suffix in WORKBOOK_SUFFIXES:
        return read_table(path, options.expected_columns, options.has_header)
    return _parse_text(read_text(path), path, options)


def _parse_text(text: str, path: Path, options: ReadOptions) -> TextTable:
    """Parse a log with its format's parser if it has one, or else as JSON or delimited text."""
    for log_format in FORMATS:
        table = log_format.parse_text(text, path) if log_format.parse_text else None
        if table is not None:
            return table
    for log_format in FORMATS:
        if log_format.normalize_text:
            text = log_format.normalize_text(text, path)
    if is_json_records(text):
        return build_text_table(path, tabulate_json(text, path))
    return read_table(path, options.expected_columns, options.has_header, text)


def find_skip_reason(table: TextTable, options: ReadOptions) -> str | None:
    """Return why `table` is not a log of trials, if it is an auxiliary file of some program."""
    for log_format in FORMATS:
        reason = (
            log_format.find_skip_reason(table, options) if log_format.find_skip_reason else None
        )
        if reason:
            return reason
    return None


def extract_trials(table: TextTable, options: ReadOptions) -> TableWithNotes:
    """Return `table` with one row for each trial, and the counts of dropped or merged rows."""
    log_format = detect_format(table)
    if log_format.extract_trials:
        return log_format.extract_trials(table, options)
    return table, Counter()


def propose_web_subject(table: TextTable) -> MappingProposal:
    """Propose as the subject a column of `WEB_SUBJECT_COLUMNS`, if `table` has one."""
    return jatos.propose_subject(table)


def prepare_mapped_table(table: TextTable, mapping: ColumnMapping) -> TableWithNotes:
    """Apply the steps that need the final `mapping`, and that concern logs of any format.

    Raise `UserError` if several JATOS results have no subject id, and move confidence ratings
    that have their own rows to the rows of their trials.
    """
    jatos.require_subject_ids(table, mapping)
    return generic.join_confidence_rows(table, mapping)
