"""Read one log, and combine the proposed mapping, the saved mapping and the user's options."""

import re
from pathlib import Path
from typing import Any

from psychexp.files.tables import EmptyTableError, TextTable
from psychexp.importing import formats
from psychexp.importing.default_mapping import (
    STANDARD_NAMES,
    STANDARD_NAMES_BY_ROLE,
    propose_mapping,
)
from psychexp.importing.formats.base import ReadOptions, TableWithNotes
from psychexp.importing.log import Log
from psychexp.importing.mapping.column_mapping import (
    TASK_OPTIONS,
    ColumnMapping,
    get_condition_column,
    match_columns,
    normalize_code,
    normalize_sign_keys,
)
from psychexp.importing.mapping.image_names import get_field_names

# The alternative sources of the subject id, with the values that disable them.
_SUBJECT_OPTION_DEFAULTS = {"subject": None, "subject_from_name": None, "pooled": False}


def read_log(
    path: Path, saved_mapping: ColumnMapping | None, overrides: dict[str, Any], is_only_file: bool
) -> Log:
    """Read the log at `path`. Its mapping may still lack roles that depend on the values.

    Args:
        path: The file to read.
        saved_mapping: The content of the study's `import.toml`, if there is one.
        overrides: The validated options that the user specified, which take precedence.
        is_only_file: Whether the batch has no other file.

    Raises:
        EmptyTable: If the file contains no trials.
    """
    table, row_counts = _read_trial_rows(path, saved_mapping, overrides, is_only_file)
    proposal = propose_mapping(table)
    defaults = _merge_saved_mapping(proposal, saved_mapping, table)
    described_task = {name: proposal[name] for name in (*TASK_OPTIONS, "scale") if name in proposal}
    if described_task:  # a table that describes its own task outranks the saved mapping
        _clear_other_task(defaults, described_task)
        defaults |= described_task
    if overrides.keys() & _SUBJECT_OPTION_DEFAULTS:
        defaults |= _SUBJECT_OPTION_DEFAULTS
    specified_responses = overrides.get("response", ())
    if overrides.get("first_press") and len(specified_responses) < 2:
        # --first-press needs several columns, so add the log's other response columns.
        proposed_responses = ColumnMapping.build(proposal, "import").response
        specified_responses = tuple(dict.fromkeys([*specified_responses, *proposed_responses]))
        overrides = overrides | {"response": specified_responses}
    if "rt" not in overrides:
        rt_columns = find_component_rt_columns(table, specified_responses)
        if rt_columns is not None:
            defaults["rt"] = rt_columns
    _clear_overridden_defaults(defaults, overrides)
    _clear_other_task(defaults, overrides)
    return Log(table, ColumnMapping.build(defaults | overrides, "import"), row_counts)


def find_component_rt_columns(table: TextTable, responses: tuple[str, ...]) -> list[str] | None:
    """Return the RT columns of the components that logged the columns `responses`.

    The result is empty if they logged no RT, and None if the column names do not determine it.
    """
    if (
        responses == ("response",)
        and table.find_column("subject_nr")
        and table.find_column("response_time")
    ):
        return ["response_time"]
    rt_columns = []
    for name in responses:
        component = name.rpartition(".")[0]
        rt_name = f"{component}.rt" if component else re.sub("^response_", "response_time_", name)
        if rt_name != name and match_columns(table, rt_name):
            rt_columns.append(rt_name)
    if rt_columns:
        return rt_columns
    # The RT column that is proposed by default then belongs to another component.
    is_component_response = any(re.search(r"\.(keys|RESP)$", name) for name in responses)
    return [] if is_component_response and not table.find_column("rt") else None


def _read_trial_rows(
    path: Path, saved_mapping: ColumnMapping | None, overrides: dict[str, Any], is_only_file: bool
) -> TableWithNotes:
    """Return the table with one row for each trial, using `saved_mapping` if it matches."""
    has_header = overrides.get("header", saved_mapping.header if saved_mapping else True)

    def make_read_options(mapping: ColumnMapping) -> ReadOptions:
        """Return the options with which a format reads a log under `mapping`."""
        subject_columns = (
            *filter(None, [mapping.subject]),
            *STANDARD_NAMES_BY_ROLE["subject"],
            *formats.WEB_SUBJECT_COLUMNS,
        )
        go_keys = ["space"] if mapping.go else []  # otherwise it only advances to the next screen
        return ReadOptions(
            expected_columns=(*STANDARD_NAMES, *mapping.role_patterns),
            subject_columns=subject_columns,
            has_header=has_header,
            response_kind=mapping.response_kind,
            response_columns=mapping.response,
            row_filters=mapping.only,
            response_codes=frozenset(map(normalize_code, [*mapping.codes, *go_keys])),
            matlab_variable=mapping.variable,
            late_onset_ms=mapping.late_onset,
            reads_rt=overrides.get("rt") != (),
            is_only_file=is_only_file,
        )

    specified_options = make_read_options(ColumnMapping.build(overrides, "import"))
    merged_options = specified_options
    if saved_mapping:
        saved_options = dict(saved_mapping)
        _clear_other_task(saved_options, overrides)
        merged_options = make_read_options(ColumnMapping.build(saved_options | overrides, "import"))
    table = normalize_sign_keys(
        formats.read_log_table(path, merged_options), merged_options.response_codes
    )
    if skip_reason := formats.find_skip_reason(table, merged_options):
        raise EmptyTableError(f"{path}: {skip_reason}.")
    if saved_mapping:
        trial_table, row_counts = formats.extract_trials(table, merged_options)
        if saved_mapping.matches_table(trial_table):
            return trial_table, row_counts
    return formats.extract_trials(table, specified_options)


def _merge_saved_mapping(
    proposal: dict[str, Any], saved_mapping: ColumnMapping | None, table: TextTable
) -> dict[str, Any]:
    """Return the default options for `table`.

    The saved mapping applies unchanged to the layout that it was made for. For another layout,
    `proposal` supplies whatever the saved mapping does not set.
    """
    if saved_mapping is None or not saved_mapping.matches_table(table):
        return proposal | {"header": saved_mapping.header if saved_mapping else True}
    if saved_mapping.layout == proposal["layout"]:
        return saved_mapping.model_dump()
    saved_options = saved_mapping.model_dump(exclude_defaults=True, exclude={"format", "layout"})
    if proposal.get("subject") and not saved_mapping.subject:
        saved_options |= _SUBJECT_OPTION_DEFAULTS | {"subject": proposal["subject"]}
    if saved_mapping.format != proposal["format"]:
        saved_options.pop("rt_unit", None)
    practice_filters = [
        condition
        for condition in saved_mapping.practice
        if table.find_column(get_condition_column(condition))
    ]
    practice_filters += proposal["practice"]
    return proposal | saved_options | {"practice": list(dict.fromkeys(practice_filters))}


def _clear_other_task(defaults: dict[str, Any], overrides: dict[str, Any]) -> None:
    """Remove in place the `defaults` that do not apply to the task that `overrides` describes."""
    specified_options = overrides.keys() & TASK_OPTIONS
    obsolete_options = {*TASK_OPTIONS} - specified_options if specified_options else set()
    if specified_options & {"categories", "midpoint"}:
        obsolete_options -= {"categories", "midpoint"}
    if "response" in overrides and defaults.get("rating"):
        defaults["rating"] = overrides["response"]
    if "stimulus" in overrides:
        obsolete_options |= {"alternatives", "display"}
    if "rating" in obsolete_options:
        obsolete_options.add("scale")
    if overrides.get("rating") and not defaults.get("rating"):
        obsolete_options |= {"label", "accuracy", "codes", "label_codes", "swap", "high"}
        if ColumnMapping.build(defaults, "import").confidence == overrides["rating"]:
            obsolete_options.add("confidence")
    for name in obsolete_options:
        defaults.pop(name, None)


def _clear_overridden_defaults(defaults: dict[str, Any], overrides: dict[str, Any]) -> None:
    """Clear the default accuracy or label in place, if `overrides` supersedes it."""
    default_accuracy = defaults.get("accuracy")
    default_response = defaults.get("response")
    if default_accuracy and default_accuracy == default_response and "response" not in overrides:
        return  # the response is derived from both
    # A saved accuracy column scores the saved response against the saved label.
    if "label" in overrides or overrides.get("response", default_response) != default_response:
        defaults["accuracy"] = ()
    if overrides.get("accuracy") or "label" in get_field_names(overrides.get("name_pattern")):
        defaults["label"] = ()
