"""Suggest options that would import the labels, RTs or conditions in unused columns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from psychexp.files.tables import TextTable
from psychexp.formatting import format_list
from psychexp.importing.log import Batch, Log
from psychexp.importing.mapping.column_classification import (
    find_accuracy_columns,
    find_rt_like_columns,
    get_categorical_columns,
    get_levels,
    has_functional_dependency,
    has_word,
    is_accuracy_column,
    is_auxiliary_name,
    is_correct_response_name,
    is_label_name,
    is_personal_data,
    is_response_name,
    normalize_codes,
    sample_rows,
)
from psychexp.importing.mapping.column_mapping import normalize_code
from psychexp.importing.mapping.image_names import find_binary_label_patterns
from psychexp.stimuli.preparation.annotations import extract_image_name

_MAX_SAMPLED_LOG_COUNT = 100
_MAX_SUGGESTED_CONDITION_COUNT = 12
# These patterns match a word of a column name.
_METADATA_PATTERN = (
    r"this|count|index|idx|rep|n|started|stopped|onset|offset|version|rate|frames?|time|rt|ran|id"
    r"|timestamp|seed|browser|os|screen|window|width|height|file|path|cycle|sample|nr|number"
)
_COMPONENT_ATTRIBUTE_PATTERN = r"keys|resp|cresp|duration|acc|corr"
_MIN_FILLED_FRACTION = 0.9  # of the rows of a condition column


@dataclass(frozen=True)
class _TrialSample:
    """Test trials with a response. Its tables are indexed by (log index, row number)."""

    logs: list[Log]
    trials: pd.DataFrame
    unused_cells: pd.DataFrame

    def get_cells(self, role: str) -> pd.Series:
        """Return the logged text of `role` on the sampled rows."""
        tables = [
            log.get_cells(role)[self.trials.loc[log_index].index].to_frame(role)
            for log_index, log in enumerate(self.logs)
        ]
        return sample_rows(tables)[role]


def quote_argument(value: str) -> str:
    """Return `value` in single quotes if a shell would interpret any of its characters."""
    return value if re.fullmatch(r"[\w.,=/:\\-]+", value) else f"'{value}'"


def suggest_options(batch: Batch, has_manifest_labels: bool, is_preview: bool) -> Iterator[str]:
    """Yield a message each for missing labels, missing RTs and unused conditions.

    `has_manifest_labels` is whether the study's stimulus set supplies labels for these trials.
    """
    sample = _sample_trials(batch)
    if sample is None:
        return
    first_log = sample.logs[0]
    categorical_columns = get_categorical_columns(sample.unused_cells)
    accuracy_columns = find_accuracy_columns(categorical_columns)

    needs_labels = first_log.task.kind == "category" and not has_manifest_labels
    if needs_labels and (sample.trials.label == "").all():
        label_options = _list_label_options(sample, categorical_columns, accuracy_columns)
        if label_options:
            instruction = "add" if is_preview else "import again with --replace and"
            yield (
                "No trial has a label, so there will be no d′. To read the true category,"
                f" {instruction} {' or '.join(label_options)}."
            )

    if (sample.trials.rt == "").all():
        rt_columns = find_rt_like_columns(TextTable(first_log.table.path, sample.unused_cells))
        if rt_columns:
            option = "--rt" if is_preview else "--replace --rt"
            column_list = format_list(rt_columns)
            yield f"No trial has an RT. If it is in {column_list}, name it with {option}."

    condition_columns = [
        name
        for name, codes in categorical_columns.items()
        if name not in accuracy_columns and _may_be_condition(name, codes, sample.trials)
    ]
    if condition_columns:
        yield _format_condition_suggestion(sample, condition_columns, is_preview)


def _sample_trials(batch: Batch) -> _TrialSample | None:
    """Return a sample from the logs that psychexp did not write, or None if it is empty."""
    log_step = len(batch) // _MAX_SAMPLED_LOG_COUNT + 1
    logs = []
    trial_tables = []
    for log, trials in batch[::log_step]:
        trials = sample_rows([trials]).droplevel(0)
        trials = trials[(trials.phase == "test") & (trials.response != "")]
        if len(trials) and not log.format.is_native:
            logs.append(log)
            trial_tables.append(trials)
    if not logs:
        return None
    sampled_trials = sample_rows(trial_tables)
    unused_tables = [
        log.table.cells.loc[sampled_trials.loc[log_index].index, log.get_unused_columns()]
        for log_index, log in enumerate(logs)
    ]
    return _TrialSample(logs, sampled_trials, sample_rows(unused_tables))


def _list_label_options(
    sample: _TrialSample, categorical_columns: dict[str, pd.Series], accuracy_columns: list[str]
) -> list[str]:
    """Return the options that could supply the label, the most reliable first."""
    response_level_sets = [
        get_levels(normalize_codes(sample.trials.response)),
        get_levels(normalize_codes(sample.get_cells("response"))),
    ]
    options = [
        f"--label {quote_argument(name)}"
        for name, codes in categorical_columns.items()
        if _may_be_label(name, codes, response_level_sets)
    ]
    if sample.logs[0].mapping.midpoint is None and len(sample.logs[0].task.options) == 2:
        options += [f"--accuracy {quote_argument(name)}" for name in accuracy_columns]
    # A logged column is better evidence than an image's name, which may be that of a prime.
    options = options[:3]
    if pattern_option := _suggest_name_pattern(
        sample.get_cells("stimulus"), sample.trials.response
    ):
        options.append(pattern_option)
    return options


def _may_be_label(name: str, codes: pd.Series, response_level_sets: list[set[str]]) -> bool:
    """Return whether a column has a level per category, and a label's name or the responses."""
    levels = get_levels(codes)
    if is_auxiliary_name(name) or is_accuracy_column(name, codes):
        return False
    has_response_levels = levels in response_level_sets and not is_response_name(name)
    category_count = max(len(response_level_sets[0]), 2)
    return len(levels) == category_count and (is_label_name(name) or has_response_levels)


def _suggest_name_pattern(images: pd.Series, responses: pd.Series) -> str | None:
    """Return a --name-pattern that extracts two labels from `images`, if there is one.

    A pattern that yields the category names is preferred to one that needs --label-codes.
    """
    categories = {normalize_code(category): category for category in get_levels(responses)}
    options = []
    for pattern, labels in find_binary_label_patterns(get_levels(images)):
        option = f"--name-pattern '{pattern}'"
        label_codes = sorted({normalize_code(label) for label in labels})
        if set(label_codes) == set(categories):
            return option
        # For each label, the categories that it abbreviates.
        expansions = {
            label: [category for key, category in categories.items() if key.startswith(label)]
            for label in label_codes
        }
        if sorted(expansions.values()) == sorted([category] for category in categories.values()):
            assignments = [f"{label}={category}" for label, (category,) in expansions.items()]
        elif all(label.isalpha() and len(label) > 2 for label in label_codes):
            assignments = [f"{label}=CATEGORY" for label in label_codes]
        else:
            continue
        options.append(f"{option} --label-codes {','.join(assignments)}")
    return options[0] if options else None


def _may_be_condition(name: str, codes: pd.Series, trials: pd.DataFrame) -> bool:
    """Return whether an unused categorical column resembles an experimental condition."""
    if "." in name and has_word(name.rpartition(".")[2], _COMPONENT_ATTRIBUTE_PATTERN):
        return False
    if has_word(name, _METADATA_PATTERN) or is_correct_response_name(name):
        return False
    if is_response_name(name) and not is_auxiliary_name(name):
        return False
    levels = get_levels(codes)
    duplicates_role = len(levels) == 2 and any(
        trials[role].nunique() > 1 and has_functional_dependency(codes, trials[role])
        for role in ("label", "response")
    )
    is_mostly_filled = (codes != "").mean() > _MIN_FILLED_FRACTION
    has_repeated_levels = len(levels) <= len(codes) / 2
    has_image_files = any(extract_image_name(level) != level for level in levels)
    if duplicates_role or has_image_files or not (is_mostly_filled and has_repeated_levels):
        return False
    return not is_personal_data(name, codes)


def _format_condition_suggestion(sample: _TrialSample, names: list[str], is_preview: bool) -> str:
    """Return the message that suggests --keep for the columns `names`."""
    descriptions = [
        f"{name} ({format_list(sorted(get_levels(sample.unused_cells[name])), 3)})"
        for name in names
    ]
    keep_columns = [*sample.logs[0].mapping.keep, *names[:_MAX_SUGGESTED_CONDITION_COUNT]]
    instruction = "add" if is_preview else "import again with --replace"
    return (
        "These unused columns look like conditions:"
        f" {format_list(descriptions, _MAX_SUGGESTED_CONDITION_COUNT)}. To test them,"
        f" {instruction} --keep {quote_argument(','.join(keep_columns))}."
    )
