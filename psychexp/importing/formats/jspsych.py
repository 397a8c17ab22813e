"""jsPsych writes a row for each screen, with the plugin's name in `trial_type`."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from psychexp.files.tables import TextTable, normalize_column_name
from psychexp.importing.formats import jatos, screens
from psychexp.importing.formats.base import (
    Format,
    MappingProposal,
    ReadOptions,
    TableWithNotes,
    assign_columns,
    find_columns,
    get_cells,
    make_column_matcher,
    map_predicate,
    number_consecutive_groups,
)
from psychexp.importing.formats.jspsych_instructions import find_instructions, strip_markup
from psychexp.importing.formats.late_responses import Timeline, merge_late_responses
from psychexp.importing.formats.screens import CONFIDENCE_PATTERN, ScreenRows
from psychexp.importing.mapping.column_mapping import (
    find_filled_cells,
    get_unique_values,
    map_unique_values,
)

# Before version 7, each type of plugin had a separate response column.
_KEY_AND_BUTTON_COLUMNS = ("key_press", "button_pressed")
_SURVEY_COLUMNS = ("response", "responses")
_RESPONSE_COLUMNS = (*_KEY_AND_BUTTON_COLUMNS, *_SURVEY_COLUMNS)
_LABEL_COLUMNS = (
    "correct_response",
    "key_answer",
    "correct_key",
    "correct_choice",
    "correct_button",
)
_TASK_COLUMNS = ("task", "test_part", "trial_part", "screen", "trial_id")
_CHOICE_PLUGIN_PATTERN = r"-response$|^categorize-|^iat-"
_SCALE_PLUGIN_PATTERN = "slider|likert"
_CONTINUE_KEYS = frozenset({"space", "enter", "32", "13"})
_DETECTION_CHARACTERS = 200_000  # a first record may contain long instructions
_UNQUOTED_BLANK = re.compile(r"(?<=[,;\t]) (?=[,;\t\n])|(?<=\n) (?=[,;\t])")
_MIN_KEYS_PER_RUN = 4  # with fewer key responses, the choices are sought in repeated surveys


@dataclass(frozen=True)
class _ScreenFeatures:
    """Series over the rows of a log, from which the role of each screen is inferred."""

    plugin: pd.Series
    stimulus: pd.Series
    text: pd.Series  # the stimulus without markup and digits
    raw_response: pd.Series  # a JSON object for a survey
    response: pd.Series
    is_choice_plugin: pd.Series
    is_survey: pd.Series
    is_scale: pd.Series  # a slider, a Likert scale or a survey
    is_image: pd.Series
    is_confidence: pd.Series
    is_constant: pd.Series  # recurs on every trial, like a fixation cross, a mask or a question


def _replace_blank_responses(text: str, path: Path) -> str:
    """Return `text` with each blank response replaced by `space`, which stripping preserves."""
    sample = normalize_column_name(text[:_DETECTION_CHARACTERS])
    if "trialtype" not in sample or "timeelapsed" not in sample:
        return text
    if not re.search(r' [",;\t\n](?<=[",;\t\n]..)', text):
        return text
    if re.match(r"\s*[\[{]", text):
        return re.sub(r'(?<=":)\s*" "(?=\s*[,}])', '"space"', text)
    # Tokens with an odd index are quoted. An empty token lies within an escaped quote.
    tokens = text.split('"')
    for index in range(1, len(tokens) - 1, 2):
        if tokens[index] == " " and tokens[index - 1] and tokens[index + 1]:
            tokens[index] = "space"
    has_padded_delimiters = re.search(r"[,;\t] ", text.partition("\n")[0])
    if not has_padded_delimiters:
        tokens[::2] = [_UNQUOTED_BLANK.sub("space", token) for token in tokens[::2]]
    return '"'.join(tokens)


def _extract_trials(table: TextTable, options: ReadOptions) -> TableWithNotes:
    """Classify the screens, and return the choices with their late responses and ratings."""
    trial_index = pd.to_numeric(get_cells(table, "trial_index"), errors="coerce")
    table, component_number = jatos.propagate_subject_ids(table, options, trial_index.diff() < 0)
    table = _replace_button_indices(_clear_timeouts(table), options)
    features = _compute_features(table, options)
    table = _unpack_surveys(table, features.is_survey)
    screen_rows = _describe_screens(table, features, component_number, options)
    timeline = _build_timeline(table, features, options)
    table, screen_rows, late_notes = merge_late_responses(table, screen_rows, timeline, options)

    is_instruction = _find_instruction_rows(table, features, screen_rows, options)
    screen_rows = replace(screen_rows, response=screen_rows.response.mask(is_instruction, ""))
    screen_rows = replace(
        screen_rows,
        screen_type=screen_rows.screen_type.mask(is_instruction, "instructions and questions"),
        is_likely_choice=_find_likely_choices(features, screen_rows, is_instruction, options),
    )
    trials, notes = screens.join_screens(table, screen_rows, options)
    return trials, notes + late_notes


def _merge_response_columns(table: TextTable, options: ReadOptions) -> pd.Series:
    """Return each row's response, from whichever response column has one."""
    response = pd.Series("", table.cells.index, object)
    for name in _RESPONSE_COLUMNS:
        response = response.where(find_filled_cells(response), get_cells(table, name))
    custom_response = get_cells(table, *options.response_columns)
    # A custom plugin has a separate column.
    if not (find_filled_cells(custom_response) & find_filled_cells(response)).any():
        response = response.where(find_filled_cells(response), custom_response)
    return response


def _compute_features(table: TextTable, options: ReadOptions) -> _ScreenFeatures:
    """Classify each row by its plugin, its stimulus and how often that stimulus repeats."""
    plugin = get_cells(table, "trial_type")
    stimulus = get_cells(table, "stimulus")
    text = map_unique_values(stimulus, strip_markup)
    is_survey = plugin.str.startswith("survey")
    is_scale = plugin.str.contains(_SCALE_PLUGIN_PATTERN) | is_survey
    is_image = map_predicate(stimulus, screens.is_image) | plugin.str.contains("image")
    raw_response = _merge_response_columns(table, options)
    response = _unpack_survey_cells(raw_response, is_survey)

    repetition_counts = stimulus.map(stimulus.value_counts())
    image_choice_count = (is_image & ~is_scale & find_filled_cells(response)).sum()
    # A constant image, such as a fixation cross, is clearly more frequent than the rarest image,
    # and occurs about once per choice.
    is_constant_image = repetition_counts > 1.5 * repetition_counts[is_image].min()
    is_constant_image &= repetition_counts >= 0.9 * image_choice_count
    is_constant = (repetition_counts >= max(4, len(stimulus) / 10)) & (
        ~is_image | is_constant_image
    )
    return _ScreenFeatures(
        plugin=plugin,
        stimulus=stimulus,
        text=text,
        raw_response=raw_response,
        response=response,
        is_choice_plugin=plugin.str.contains(_CHOICE_PLUGIN_PATTERN),
        is_survey=is_survey,
        is_scale=is_scale,
        is_image=is_image,
        is_confidence=map_predicate(text, CONFIDENCE_PATTERN.search),
        is_constant=is_constant,
    )


def _describe_screens(
    table: TextTable, features: _ScreenFeatures, component_number: pd.Series, options: ReadOptions
) -> ScreenRows:
    """Return the screens, with a type that consists of their fixed content, task and plugin."""
    has_fixed_content = features.is_constant | (features.is_confidence & ~features.is_image)
    content = features.text.where(~features.is_image, features.stimulus)
    content = content.where(has_fixed_content, "")
    content = content.mask(features.is_image & (content == ""), "image")
    surveys = features.raw_response[features.is_survey]
    content = content.mask(features.is_survey, map_unique_values(surveys, _get_question_name))
    # A task name describes a type of screen only if it recurs within a component.
    task = get_cells(table, *_TASK_COLUMNS)
    task = task.where(task.map(task.value_counts()) > component_number.nunique(), "")
    survey_text = features.raw_response.where(features.is_survey, "")
    subject_number = screens.number_subjects(table, options)
    return ScreenRows(
        screen_type=(content + " " + task + " " + features.plugin).str.split().str.join(" "),
        response=features.response,
        run_number=number_consecutive_groups(component_number, subject_number),
        prompt_text=features.text + " " + task + " " + get_cells(table, "prompt") + survey_text,
        is_scale=features.is_scale,
        continue_keys=_CONTINUE_KEYS,
    )


def _build_timeline(table: TextTable, features: _ScreenFeatures, options: ReadOptions) -> Timeline:
    """Return the timeline, whose stimuli are the varying choice screens, preferably images."""
    is_stimulus = features.is_choice_plugin & ~features.is_scale
    is_stimulus &= ~features.is_constant & ~features.is_confidence
    if (is_stimulus & features.is_image & find_filled_cells(features.response)).any():
        is_stimulus &= features.is_image
    return Timeline(
        is_stimulus=is_stimulus,
        screen_name=features.plugin + " " + features.text,
        duration_ms=pd.to_numeric(get_cells(table, "trial_duration"), errors="coerce"),
        rt_column="rt",
        response_columns=(*_RESPONSE_COLUMNS, *options.response_columns),
    )


def _find_instruction_rows(
    table: TextTable, features: _ScreenFeatures, screen_rows: ScreenRows, options: ReadOptions
) -> pd.Series:
    """Return the mask of the rows that could be choices, but are instructions or questions."""
    is_selected = screens.match_row_filters(table, options)
    if is_selected is None:
        is_selected = features.is_choice_plugin
    answered_types = screen_rows.screen_type[find_filled_cells(screen_rows.response)]
    is_candidate = is_selected & ~features.is_scale & ~features.is_confidence
    is_candidate &= screen_rows.screen_type.isin(answered_types)
    is_instruction = find_instructions(
        table,
        features.stimulus[is_candidate],
        screen_rows.response[is_candidate],
        screen_rows.run_number[is_candidate],
    )
    return is_instruction.reindex(table.cells.index, fill_value=False)


def _find_likely_choices(
    features: _ScreenFeatures,
    screen_rows: ScreenRows,
    is_instruction: pd.Series,
    options: ReadOptions,
) -> pd.Series:
    """Return the mask of the rows among which the choices are sought, preferably images."""
    has_response = find_filled_cells(screen_rows.response)
    is_likely_choice = features.is_choice_plugin & features.is_image & ~is_instruction
    if not (is_likely_choice & ~features.is_scale & has_response).any():
        is_likely_choice = features.is_choice_plugin
    # With too few key responses per run, repeated surveys of one question are the choices.
    is_continue_key = screen_rows.response.isin(screen_rows.continue_keys - options.response_codes)
    key_count = (is_likely_choice & has_response & ~is_continue_key).sum()
    screen_type = screen_rows.screen_type
    repetition_counts = screen_type.groupby([screen_rows.run_number, screen_type]).transform("size")
    is_repeated_survey = features.is_survey & (repetition_counts > 3)
    if (
        key_count < _MIN_KEYS_PER_RUN * screen_rows.run_number.nunique()
        and is_repeated_survey.any()
    ):
        return is_repeated_survey
    return is_likely_choice


def _parse_json(cell: str) -> Any:
    """Return the JSON value in `cell`, or None if it is invalid."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell)


def _extract_survey_answer(cell: str) -> str:
    """Return a survey's answer, if it has one question or one about confidence."""
    answers = _parse_json(cell)
    if not isinstance(answers, dict):
        return cell
    questions = list(filter(CONFIDENCE_PATTERN.search, answers)) or list(answers)
    return str(answers[questions[0]]) if len(questions) == 1 else ""


def _get_question_name(cell: str) -> str:
    """Return the name of a survey's question if it has only one, and otherwise an empty string."""
    answers = _parse_json(cell)
    return next(iter(answers)) if isinstance(answers, dict) and len(answers) == 1 else ""


def _unpack_survey_cells(cells: pd.Series, is_survey: pd.Series) -> pd.Series:
    return cells.mask(is_survey, map_unique_values(cells[is_survey], _extract_survey_answer))


def _unpack_surveys(table: TextTable, is_survey: pd.Series) -> TextTable:
    """Replace the JSON object of each survey with its answer."""
    columns = {
        name: _unpack_survey_cells(table.cells[name], is_survey)
        for name in find_columns(table, *_SURVEY_COLUMNS)
    }
    return assign_columns(table, columns)


def _clear_timeouts(table: TextTable) -> TextTable:
    """Replace the timeout code -1 of early jsPsych versions with an empty string."""
    names = find_columns(table, *_KEY_AND_BUTTON_COLUMNS)
    return assign_columns(table, {name: table.cells[name].replace("-1", "") for name in names})


def _replace_button_indices(table: TextTable, options: ReadOptions) -> TextTable:
    """Replace each button's index with its name, if the study saved the column `choices`."""
    choices = get_cells(table, "choices")
    has_buttons = get_cells(table, "trial_type").str.contains("button") & find_filled_cells(choices)
    if not has_buttons.any() or {"0", "1"} <= options.response_codes:
        return table
    names_by_row = map_unique_values(choices[has_buttons], _parse_button_names)
    columns = {}
    for column_name in find_columns(table, "button_pressed", "response", *_LABEL_COLUMNS):
        is_label_column = column_name not in _RESPONSE_COLUMNS
        cells = table.cells[column_name].copy()
        cells[has_buttons] = [
            # A correct answer may already be a name.
            cell if is_label_column and cell in names.values() else names.get(cell, cell)
            for cell, names in zip(cells[has_buttons], names_by_row, strict=True)
        ]
        columns[column_name] = cells
    return assign_columns(table, columns)


def _parse_button_names(cell: str) -> dict[str, str]:
    """Return the buttons' names by index, spelt as 0 and as 0.0, or none if one lacks a name."""
    choices = _parse_json(cell)
    if not isinstance(choices, list):
        return {}
    names = [re.sub("<[^>]*>", "", str(choice)).strip() for choice in choices]
    if not all(names):
        return {}
    return {f"{index}{suffix}": name for index, name in enumerate(names) for suffix in ("", ".0")}


def _propose_mapping(table: TextTable) -> MappingProposal:
    response_columns = [
        name
        for name in find_columns(table, *_KEY_AND_BUTTON_COLUMNS)
        if get_unique_values(table, name)
    ]
    if not response_columns and not table.find_column("response"):
        response_columns = find_columns(table, "responses")
    proposal: MappingProposal = {"rt_unit": "ms", **screens.propose_confidence(table)}
    if get_cells(table, "session").str.fullmatch(r"\d{1,2}").all():
        proposal["session"] = table.find_column("session")
    if table.find_column("key_answer") and not table.find_column("label", "category"):
        proposal["label"] = "key_answer"
    if response_columns:
        proposal["response"] = response_columns
    return proposal


FORMAT = Format(
    name="jspsych",
    normalize_text=_replace_blank_responses,
    matches_table=make_column_matcher("trial_type", "time_elapsed"),
    extract_trials=_extract_trials,
    propose_mapping=_propose_mapping,
    session_counter_column="trialindex",
)
