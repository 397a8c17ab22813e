"""Read a batch of logs: skip the files without trials, and complete each log's mapping."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.tables import EmptyTableError, TextTable
from psychexp.formatting import format_list
from psychexp.importing import discovery, formats
from psychexp.importing.default_mapping import find_rt_named_columns
from psychexp.importing.log import Log
from psychexp.importing.log_reader import find_component_rt_columns, read_log
from psychexp.importing.mapping.column_classification import (
    find_rt_like_columns,
    get_binary_levels,
    get_categorical_columns,
    sample_rows,
)
from psychexp.importing.mapping.column_mapping import (
    CONFIDENCE_NAME_PATTERN,
    ROLES,
    ColumnMapping,
    get_condition_column,
    match_columns,
    match_rows,
)
from psychexp.importing.mapping.role_detection import ColumnRoleDetector
from psychexp.importing.subject_ids import assign_directory_ids
from psychexp.importing.suggestions import quote_argument
from psychexp.parallel import iter_with_progress

_DOCUMENTATION_SKIP_REASON = "it is a note, and no table of trials."


def read_batch(
    input_paths: list[Path],
    saved_mapping: ColumnMapping | None,
    options: dict[str, Any],
    on_message: Callable[[str], object],
) -> list[Log]:
    """Return the logs at `input_paths`, each with its complete mapping and only its trial rows.

    Args:
        input_paths: Files, directories or wildcard patterns.
        saved_mapping: The content of the study's `import.toml`, if there is one.
        options: The options of `psychexp import` that the user specified.
        on_message: Receives each distinct mapping, and the name of each skipped file.

    Raises:
        UserError: No file contains trials.
    """
    specified_mapping = ColumnMapping.build(options, "import")
    overrides = {
        name: getattr(specified_mapping, name) for name in specified_mapping.model_fields_set
    }
    overrides = _add_implied_roles(overrides)
    paths = discovery.find_log_paths(input_paths, specified_mapping.skip, on_message)
    if specified_mapping.participants:
        participants_path = specified_mapping.participants.resolve()
        paths = [path for path in paths if path.resolve() != participants_path]
    logs = _read_logs(paths, saved_mapping, overrides, on_message)
    if not logs:
        raise UserError(
            f"There are no trials to import in {format_list(input_paths) or 'no files'}."
        )

    logs = _exclude_participant_tables(logs, on_message)
    _complete_mappings(logs, saved_mapping, overrides)
    logs = _exclude_tables_without_responses(logs, on_message)
    assign_directory_ids(logs, on_message)
    first_log_by_description = {_describe_mapping(log.mapping): log for log in reversed(logs)}
    for description, log in first_log_by_description.items():
        on_message(f"Mapping, as for {log.table.path.name}:\n{description}")

    for log in logs:
        log.table, row_counts = formats.prepare_mapped_table(log.table, log.mapping)
        log.row_counts.update(row_counts)
        log.select_trials()
    for role in ROLES:
        logs_without_role = [log for log in logs if not log.has_role(role)]
        if len(logs_without_role) < len(logs):
            for log in logs_without_role:
                _check_missing_role(log, role)
    return logs


def _add_implied_roles(overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `overrides` with the response of --rating, and the stimulus of a display's options."""
    implied_roles = {"rating": "response", "alternatives": "stimulus", "display": "stimulus"}
    role_overrides = dict(overrides)
    for option, role in implied_roles.items():
        columns = overrides.get(option)
        if columns and role_overrides.setdefault(role, columns) != columns:
            raise UserError(
                f"--{option} {format_list(columns)} names the {role}, and so does"
                f" {format_list(role_overrides[role])}. Name it once, and use --keep for a column"
                " that is a condition."
            )
    return role_overrides


def _read_logs(
    paths: list[Path],
    saved_mapping: ColumnMapping | None,
    overrides: dict[str, Any],
    on_message: Callable[[str], object],
) -> list[Log]:
    """Read `paths`, and skip empty tables. Among several files, also skip documentation."""
    is_only_file = len(paths) == 1
    logs = []
    for path in iter_with_progress(paths, "Reading logs"):
        try:
            log = read_log(path, saved_mapping, overrides, is_only_file)
            if not is_only_file and discovery.is_headerless_prose(log):
                raise EmptyTableError(f"{path}: {_DOCUMENTATION_SKIP_REASON}")
            logs.append(log)
        except EmptyTableError as error:
            on_message(f"Skipped {error}")
        except UserError as error:
            if is_only_file or not path.is_file():
                raise
            if not discovery.has_documentation_name(path):
                raise UserError(f"{error} {_format_skip_hint(path)}") from None
            on_message(f"Skipped {path}: {_DOCUMENTATION_SKIP_REASON}")
    return logs


def _format_skip_hint(path: Path) -> str:
    return f"To import the other files without it, give --skip {quote_argument(str(path))}."


def _exclude_participant_tables(logs: list[Log], on_message: Callable[[str], object]) -> list[Log]:
    """Return `logs` without the tables that have one row for each participant."""
    participant_tables = []
    other_logs = []
    for log in logs:
        if discovery.is_participant_table(log):
            participant_tables.append(log)
        else:
            other_logs.append(log)
    # In a study with one trial for each participant, such a table is the log.
    if not any(log.mapping.response or discovery.may_contain_trials(log, []) for log in other_logs):
        return logs
    for log in participant_tables:
        path = log.table.path
        message = f"Skipped {path}: it has a row for each person, not each trial."
        if not log.mapping.participants:
            message += f" To join it by id, give --participants {quote_argument(str(path))}."
        on_message(message)
    return other_logs


def _complete_mappings(
    logs: list[Log], saved_mapping: ColumnMapping | None, overrides: dict[str, Any]
) -> None:
    """Detect the unassigned roles from the values, jointly for all `logs` with one layout."""
    logs_by_layout = defaultdict(list)
    for log in logs:
        logs_by_layout[repr(log.mapping), tuple(sorted(log.table.cells))].append(log)
    for layout_logs in logs_by_layout.values():
        mapping = layout_logs[0].mapping
        if (
            saved_mapping
            and saved_mapping.layout == mapping.layout
            and saved_mapping.matches_table(layout_logs[0].table)
        ):
            continue
        detected_options = _detect_options(layout_logs, overrides)
        for log in layout_logs:
            log.mapping = ColumnMapping.build(dict(mapping) | detected_options, "import")


def _detect_options(logs: list[Log], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the options to add to the mapping that all `logs` share."""
    first_log = logs[0]
    mapping = first_log.mapping
    specified_options = set(overrides)
    if mapping.has_label_field:
        specified_options.add("label")
    sampled_rows = sample_rows([_sample_selected_rows(log) for log in logs])
    sample = TextTable(first_log.table.path, sampled_rows)
    detected_options = {}
    if len(sampled_rows):
        detector = ColumnRoleDetector(
            sample, mapping, specified_options, first_log.format.is_generic
        )
        detected_options = detector.detect_options()

    if "rt" in overrides or mapping.rt:
        return detected_options
    if find_component_rt_columns(first_log.table, overrides.get("response", ())) is None:
        rt_columns = (
            _find_single_rt_column(sample) if first_log.format.uses_only_time_column_as_rt else []
        )
        detected_options["rt"] = rt_columns or detected_options.get("rt", [])
    return detected_options


def _sample_selected_rows(log: Log) -> pd.DataFrame:
    """Return a sample of the rows of `log` that satisfy the applicable conditions of --only."""
    cells = sample_rows([log.table.cells]).droplevel(0)
    for condition in log.mapping.only:
        if log.table.find_column(get_condition_column(condition)):
            cells = cells[match_rows(TextTable(log.table.path, cells), condition)]
    return cells


def _find_single_rt_column(table: TextTable) -> list[str]:
    """Return the column that is named like an RT, if any. Raise `UserError` for several."""
    rt_columns = find_rt_named_columns(table)
    if len(rt_columns) > 1:
        raise UserError(
            f"{table.path}: the reaction time could be in {format_list(rt_columns)}. Name it with"
            " --rt, or give --rt none."
        )
    return rt_columns


def _exclude_tables_without_responses(
    logs: list[Log], on_message: Callable[[str], object]
) -> list[Log]:
    """Return the `logs` with a response column. Raise `UserError` if another resembles a log."""
    accepted_logs = []
    rejected_logs = []
    for log in logs:
        if any(match_columns(log.table, pattern) for pattern in log.mapping.response):
            accepted_logs.append(log)
        else:
            rejected_logs.append(log)
    for log in rejected_logs:
        path = log.table.path
        if not discovery.may_contain_trials(log, accepted_logs):
            if len(logs) > 1:
                on_message(f"Skipped {path}: it contains no responses or reaction times.")
        elif accepted_logs:
            raise log.make_error(
                "it seems to contain trials, in another layout than"
                f" {accepted_logs[0].table.path.name}. {_format_skip_hint(path)} Then import it on"
                f" its own: {_describe_missing_response(log)}"
            )
        else:
            raise log.make_error(_describe_missing_response(log))
    if not accepted_logs:
        raise logs[0].make_error(_describe_missing_response(logs[0]))
    return accepted_logs


def _describe_missing_response(log: Log) -> str:
    """Return the error message for a log without a response column, with the candidates."""
    if requested_names := format_list(log.mapping.response):
        option = "--rating" if log.mapping.rating else "--response"
        message = f"there is no column {requested_names!r}. Name it with {option}."
    else:
        message = (
            "no column is plainly the response. Name it with --response, or --rating if graded."
        )
    binary_columns = []
    for name, codes in get_categorical_columns(_sample_selected_rows(log)).items():
        if levels := get_binary_levels(codes):
            binary_columns.append(f"{name} ({format_list(sorted(levels))})")
    if binary_columns:
        message += f" These vary between two values: {format_list(binary_columns, 20)}."
    return f"{message} The columns are {format_list(log.table.cells, 40)}."


def _check_missing_role(log: Log, role: str) -> None:
    """Count the rows of a log that lacks a `role` which other logs have, or raise `UserError`.

    Without --partial, only the RT and the confidence may be absent, as in an older layout, and
    only if no unused column could supply them.
    """
    unused_table = TextTable(log.table.path, log.table.cells[log.get_unused_columns()])
    if role in log.mapping.partial:
        is_allowed = True
    elif role == "rt":
        is_allowed = not find_rt_like_columns(unused_table)
    elif role == "confidence":
        is_allowed = not any(map(CONFIDENCE_NAME_PATTERN.search, unused_table.cells))
    else:
        is_allowed = False
    if not is_allowed:
        raise log.make_error(
            f"it has no {role} column, unlike other files of this batch. If it has none, give"
            f" --partial {role}. If it has one under another name, import it on its own, with"
            f" --{role}. {_format_skip_hint(log.table.path)}"
        )
    log.row_counts[f"without the {role} that other files have"] += len(log.table.cells)


def _describe_mapping(mapping: ColumnMapping) -> str:
    """Return one indented line for each option of `mapping` that differs from its default."""
    lines = []
    for name, value in mapping.model_dump(exclude_defaults=True, exclude={"layout"}).items():
        text = format_list(value) if isinstance(value, tuple) else value
        lines.append(f"  {name}: {text}")
    return "\n".join(lines)
