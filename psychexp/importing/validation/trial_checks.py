"""Detect misread trials and mistyped option values, in the logs of any program."""

import pandas as pd

from psychexp.formatting import format_list
from psychexp.importing.log import Batch, Log
from psychexp.importing.mapping.column_classification import (
    CORRECT_CODES,
    ERROR_CODES,
    find_accuracy_columns,
    get_categorical_columns,
    is_auxiliary_name,
    normalize_codes,
)
from psychexp.importing.mapping.column_mapping import ColumnMapping, normalize_code, split_condition
from psychexp.importing.suggestions import quote_argument
from psychexp.importing.validation.row_filters import (
    find_excess_repeats,
    find_missing_stimuli,
    find_repeats,
)
from psychexp.importing.validation.subject_checks import check_constant_fields, check_restarts
from psychexp.protocol.participant_fields import is_age_field, validate_participant_field

_SESSION_COLUMNS = ["subject", "session"]
_UNUSED_VALUE_HINT = "Correct it, or give --allow unused-codes if these logs have none."


def check_trials(batch: Batch) -> None:
    """Raise `UserError`, with the option that resolves it, if the trials appear misread."""
    for log, _ in batch:
        _check_ages(log)
    batch = [(log, trials) for log, trials in batch if not log.format.is_native]
    unpooled_batch = [(log, trials) for log, trials in batch if not log.mapping.pooled]
    check_constant_fields(unpooled_batch)
    check_restarts(unpooled_batch)
    for log, trials in batch:
        _check_repeats(log, trials)
        test_trials = trials[trials.phase == "test"]
        answered_trials = test_trials[test_trials.response != ""]
        _check_stimuli_present(log, answered_trials)
        if log.task.kind == "category":
            _check_corrected_responses(log, answered_trials)
        if log.task.is_classification:
            _check_single_label(log, test_trials)


def _check_ages(log: Log) -> None:
    """Raise `UserError` for an impossible age in a column of --keep."""
    for name in filter(is_age_field, log.get_columns("keep")):
        for row, text in log.table.cells[name].drop_duplicates().items():
            validate_participant_field(name, text, f"{log.table.path}, row {row}")


def _check_repeats(log: Log, trials: pd.DataFrame) -> None:
    """Raise `UserError` if too many rows repeat the previous row's response and RT."""
    if log.mapping.repeats or log.format.stale_values is not None:
        return
    is_repeat = find_excess_repeats(trials, find_repeats(trials))
    if is_repeat.any():
        raise log.make_error(
            f"{is_repeat.sum()} of {len(trials)} rows have the response and RT of the previous row,"
            f" first row {is_repeat.idxmax()}, which is too many for coincidence. Give --repeats"
            " drop if they are copies, or --repeats keep if each is a trial."
        )


def _check_stimuli_present(log: Log, trials: pd.DataFrame) -> None:
    """Raise `UserError` if some answered `trials` lack stimulus and label, as instructions do."""
    stimulus_columns = log.get_columns("stimulus")
    if not stimulus_columns or "stimulus" in log.mapping.partial:
        return
    is_missing = find_missing_stimuli(trials) & (trials.label == "")
    if is_missing.any() and not is_missing.all():
        raise log.make_error(
            f"{is_missing.sum()} of {len(trials)} answered test rows have no image in"
            f" {format_list(stimulus_columns)} and no label, first row {is_missing.idxmax()}. Give"
            f" --only {quote_argument(stimulus_columns[0])} or --only COLUMN=VALUE if they are"
            " other screens, or --partial stimulus if they are trials."
        )


def _check_corrected_responses(log: Log, trials: pd.DataFrame) -> None:
    """Raise `UserError` if a stimulus has one response, whether it is scored correct or not."""
    mapping = log.mapping
    if mapping.derives_response or mapping.all_correct or "two-labels" in mapping.allow:
        return
    has_label = bool(log.get_columns("label"))
    group_column = "label" if has_label else "stimulus"
    trials = trials[trials[group_column] != ""]
    if has_label and (trials.label != trials.response).any():
        return
    group_keys = [trials.subject, trials.session, trials[group_column]]
    if trials.response.nunique() < 2 or trials.response.groupby(group_keys).nunique().max() > 1:
        return
    accuracy_columns = log.get_columns("accuracy")
    if not accuracy_columns:
        unused_cells = log.table.cells.loc[trials.index, log.get_unused_columns()]
        accuracy_columns = find_accuracy_columns(get_categorical_columns(unused_cells))
    for name in accuracy_columns:
        codes = normalize_codes(log.table.cells[name][trials.index])
        is_scored = codes.isin(CORRECT_CODES | ERROR_CODES)
        scores = codes.isin(CORRECT_CODES).astype(float).where(is_scored)
        if not is_auxiliary_name(name) and scores.groupby(group_keys).nunique().max() > 1:
            response_columns = log.get_columns("response")
            label_column = (log.get_columns("label") or response_columns)[0]
            raise log.make_error(
                f"each {'label' if has_label else 'image'} has one response"
                f" ({format_list(response_columns)}), although {name} marks some as errors. If"
                " that is the key which corrected the error, give --response none"
                f" --label {quote_argument(label_column)} --accuracy {quote_argument(name)}. If it"
                " is the first press, give --all-correct."
            )


def _check_single_label(log: Log, trials: pd.DataFrame) -> None:
    """Raise `UserError` if a stimulus has both labels within one session."""
    if "two-labels" in log.mapping.allow or not log.get_columns("stimulus"):
        return
    labelled_trials = trials[(trials.stimulus != "") & (trials.label != "")]
    unique_trials = labelled_trials.drop_duplicates([*_SESSION_COLUMNS, "stimulus", "label"])
    conflicts = unique_trials[unique_trials.duplicated([*_SESSION_COLUMNS, "stimulus"])]
    if conflicts.empty or unique_trials.stimulus.nunique() == 1:  # a constant identifies no image
        return
    first_conflict = conflicts.iloc[0]
    label_quantifier = "both" if len(log.task.options) == 2 else "several"
    stimulus_source = format_list(log.get_columns("stimulus"))
    label_source = (
        format_list(log.mapping.label or log.mapping.accuracy) or log.mapping.name_pattern
    )
    raise log.make_error(
        f"the image {first_conflict.stimulus} ({stimulus_source}) has {label_quantifier} labels"
        f" ({label_source}) for subject {first_conflict.subject}, the second in row"
        f" {first_conflict.name}; {conflicts.stimulus.nunique()} image(s) do. Name the right"
        " columns with --label and"
        " --stimulus (or --stimulus none), give --swap COLUMN=VALUE if the keys changed between"
        " blocks, or select one task with --only. If the labels do change, as in a reversal or"
        " recognition task, give --allow two-labels."
    )


def check_option_values(
    batch: Batch, specified_mapping: ColumnMapping, saved_mapping: ColumnMapping | None
) -> None:
    """Raise `UserError` if a value in `specified_mapping` matches nothing, and trials depend on it.

    The conditions of `saved_mapping` have matched an earlier batch, and are accepted.
    """
    first_log, _ = batch[0]
    if "unused-codes" in first_log.mapping.allow:
        return
    matched_conditions = set().union(*(log.matched_conditions for log, _ in batch))
    for option in ("only", "practice"):
        for condition in getattr(specified_mapping, option):
            if saved_mapping and condition in getattr(saved_mapping, option):
                continue
            for single_condition in split_condition(condition):
                if single_condition not in matched_conditions:
                    raise first_log.make_error(
                        f"--{option} {quote_argument(single_condition)} matches no row."
                        f" {_UNUSED_VALUE_HINT}"
                    )
    if specified_mapping.codes and not first_log.mapping.derives_response:
        _check_codes_used(batch, "--codes", "response", specified_mapping.codes)
    if specified_mapping.label_codes:
        _check_codes_used(batch, "--label-codes", "label", specified_mapping.label_codes)


def _check_codes_used(batch: Batch, option: str, role: str, codes: dict[str, str]) -> None:
    """Raise `UserError` if one of `codes` matches no cell, and may have been logged as missing.

    The conversion rejects unknown values, so a code can only have been lost among missing ones.
    """
    first_log, _ = batch[0]
    logged_codes = {
        normalize_code(cell) for log, _ in batch for cell in log.get_cells(role).unique()
    }
    decoded_categories = {
        normalize_code(name) for _, trials in batch for name in trials[role].unique()
    }
    for key, category in codes.items():
        if (
            not category
            or normalize_code(key) in logged_codes
            or normalize_code(category) in decoded_categories
        ):
            continue
        if _count_ambiguous_missing_values(batch, role, category):
            raise first_log.make_error(
                f"{option} {key}={category} matches no {role}, so no trial has the {role}"
                f" {category} and some have none. The logged values are"
                f" {format_list(sorted(logged_codes - {''}))}. {_UNUSED_VALUE_HINT}"
                " If responses were withheld, as in a go/no-go task, give --go LABEL."
            )


def _count_ambiguous_missing_values(batch: Batch, role: str, category: str) -> int:
    """Count the test trials whose empty `role` may stand for `category`.

    A subject may press only one key and miss some trials. A missing response is therefore
    ambiguous only if it has an RT, or if `category` was the correct response.
    """
    missing_count = 0
    for log, trials in batch:
        is_missing = (trials[role] == "") & (trials.phase == "test")
        if role == "response":
            is_missing &= log.get_filled_mask("rt") | (trials.label == category)
        missing_count += int(is_missing.sum())
    return missing_count
