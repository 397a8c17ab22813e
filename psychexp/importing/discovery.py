"""Find the logs in a directory, and distinguish them from the auxiliary files beside them."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.numbers import NUMBER_PREFIX_PATTERN
from psychexp.files.tables import TextTable
from psychexp.files.text import make_natural_sort_key
from psychexp.formatting import format_list
from psychexp.importing.default_mapping import find_rt_named_columns
from psychexp.importing.formats import LOG_SUFFIXES, unreadable
from psychexp.importing.log import Log
from psychexp.importing.mapping.column_classification import (
    SAMPLE_ROW_COUNT,
    find_accuracy_columns,
    find_rt_like_columns,
    get_categorical_columns,
    has_word,
    is_response_name,
)
from psychexp.importing.mapping.column_mapping import find_filled_cells
from psychexp.importing.participants import find_id_columns

# A program may write a binary copy of a table, or an event log, with the table's file stem.
_SECONDARY_SUFFIXES = (".mat", ".log")
_DOCUMENTATION_PATTERN = (
    r"read|readme|notes?|codebook|dictionary|licen[cs]e|changelog|changes|instructions?|consent"
    r"|config|settings|metadata|description|requirements"
)
_MIN_PROSE_FRACTION = 0.6  # of the filled cells, which must have letters and no digits
_MIN_ROWS_PER_ID = 4  # in a table of trials, as opposed to a table of subjects


def find_log_paths(
    input_paths: list[Path], skip_patterns: Sequence[str], on_message: Callable[[str], object]
) -> list[Path]:
    """Expand `input_paths` to files, without those that match `skip_patterns` (--skip).

    Raises:
        UserError: One of `skip_patterns` matches no file.
    """
    paths = []
    for input_path in input_paths:
        if input_path.is_dir():
            paths += _find_logs_in_directory(input_path, on_message)
        else:
            paths += _expand_wildcard(input_path)
    for pattern in skip_patterns:
        skipped_paths = [path for path in paths if _matches_skip_pattern(path, pattern)]
        if not skipped_paths:
            raise UserError(
                f"--skip {pattern} matches none of {format_list(path.name for path in paths)}."
            )
        on_message(f"Skipped, as --skip says: {format_list(skipped_paths, 20)}.")
        excluded_paths = set(skipped_paths)
        paths = [path for path in paths if path not in excluded_paths]
    return paths


def _matches_skip_pattern(path: Path, pattern: str) -> bool:
    """Return whether `path` or one of its parents ends in the glob `pattern`, ignoring case."""
    suffix_pattern = f"*/{Path(pattern).as_posix().lstrip('/')}".casefold()
    return any(
        fnmatchcase(f"/{candidate.as_posix()}".casefold(), suffix_pattern)
        for candidate in (path, *path.parents)
    )


def _expand_wildcard(path: Path) -> list[Path]:
    """Return the matches of a name such as *.csv, which Windows shells do not expand, or `path`."""
    matches = sorted(path.parent.glob(path.name)) if "*" in path.name else []
    return matches or [path]


def _find_logs_in_directory(directory: Path, on_message: Callable[[str], object]) -> list[Path]:
    """Return the possible logs below `directory` in natural order, and report the other files."""
    paths = [path for path in directory.rglob("*") if not path.name.startswith((".", "~$"))]
    paths.sort(key=lambda path: make_natural_sort_key(path.as_posix()))
    if (directory / "dataset_description.json").exists():  # a BIDS data set
        paths = [path for path in paths if path.name.endswith(("_events.tsv", "_beh.tsv"))]
    log_paths = [path for path in paths if path.suffix.lower() in LOG_SUFFIXES]
    table_stems = {path.with_suffix("") for path in log_paths if not _is_secondary(path)}
    log_paths = [
        path
        for path in log_paths
        if not _is_secondary(path) or path.with_suffix("") not in table_stems
    ]

    paths_without_table = [path for path in paths if path.with_suffix("") not in table_stems]
    first_path_by_suffix = {path.suffix: path for path in reversed(paths_without_table)}
    skip_reasons = list(
        filter(None, map(unreadable.describe_unsupported_file, first_path_by_suffix.values()))
    )
    if not log_paths:
        message = (
            f"{directory} contains no logs. They end in {format_list(sorted(LOG_SUFFIXES), 20)}."
        )
        raise UserError(" ".join([message, *skip_reasons]))
    for reason in skip_reasons:
        on_message(f"Skipped {reason}")

    skipped_names_by_suffix = defaultdict(list)
    for path in sorted(set(paths) - set(log_paths)):
        if path.is_file():
            skipped_names_by_suffix[path.suffix.lower()].append(path.name)
    if skipped_names_by_suffix:
        examples = "; ".join(format_list(names, 3) for names in skipped_names_by_suffix.values())
        on_message(f"Skipped files of other kinds in {directory}: {examples}.")
    return log_paths


def _is_secondary(path: Path) -> bool:
    return path.suffix.lower() in _SECONDARY_SUFFIXES


def has_documentation_name(path: Path) -> bool:
    """Return whether `path` is named like a README, a codebook or a configuration file."""
    return has_word(path.stem, _DOCUMENTATION_PATTERN)


def is_headerless_prose(log: Log) -> bool:
    """Return whether a file that was read without a header is prose, and not rows of trials."""
    if log.mapping.header:
        return False
    cells = log.table.cells.head(SAMPLE_ROW_COUNT)
    if response_column := log.table.find_column(*log.mapping.response):
        responses = cells[response_column]
        if responses.nunique() <= len(cells) / 2 and find_filled_cells(responses).mean() > 0.5:
            return False
    words = pd.Series(cells.to_numpy().ravel())
    words = words[words != ""]
    is_prose = words.str.fullmatch(r"\W*[^\W\d_]\D*").mean() > _MIN_PROSE_FRACTION
    has_numeric_column = any(cells[name].str.match(NUMBER_PREFIX_PATTERN).all() for name in cells)
    return is_prose and (has_documentation_name(log.table.path) or not has_numeric_column)


def is_participant_table(log: Log) -> bool:
    """Return whether `log` has one row for each participant, and so none for each trial."""
    if log.mapping.stimulus or not log.format.is_generic:
        return False
    id_columns = find_id_columns(log.table)
    # A column called `id` may also number the trials.
    subject_columns = [name for name in id_columns if name.casefold() != "id"]
    if not (subject_columns or log.mapping.response or find_rt_named_columns(log.table)):
        subject_columns = id_columns
    cells = log.table.cells
    if not subject_columns or len(cells) < 2:
        return False
    return all(cells[name].is_unique for name in subject_columns)


def may_contain_trials(log: Log, accepted_logs: Sequence[Log]) -> bool:
    """Return whether a table without a detected response column still resembles a log."""
    table = TextTable(log.table.path, log.table.cells.head(SAMPLE_ROW_COUNT))
    if find_rt_named_columns(table) or find_rt_like_columns(table):
        return True
    cells = table.cells
    if has_documentation_name(table.path) or cells.shape[1] < 2:
        return False
    if any(
        len(cells) >= _MIN_ROWS_PER_ID * cells[name].nunique() for name in find_id_columns(table)
    ):
        return True
    categorical_columns = get_categorical_columns(cells)
    if not categorical_columns:
        return False
    if any(map(is_response_name, categorical_columns)) or find_accuracy_columns(
        categorical_columns
    ):
        return True
    name_templates = {_get_name_template(other_log.table.path) for other_log in accepted_logs}
    return _get_name_template(table.path) in name_templates


def _get_name_template(path: Path) -> str:
    """Return the file name in lower case, with each number replaced by 0."""
    return re.sub(r"\d+", "0", path.name.casefold())
