"""Instruction, rest and questionnaire screens that use the same jsPsych plugin as the trials."""

import re

import pandas as pd

from psychexp.files.tables import TextTable
from psychexp.importing.formats import screens
from psychexp.importing.formats.base import map_predicate
from psychexp.importing.mapping.column_mapping import (
    find_filled_cells,
    map_unique_values,
    normalize_code,
)

_INSTRUCTION = re.compile(
    r"\b(press|click|continue|welcome|thanks?|instructions?|begin|start|ready|please|experiment"
    r"|study|task|you|your|end)\b|\w\s*\?",
    re.IGNORECASE,
)
_REST = re.compile(r"\b(break|rest|pause|block)\b", re.IGNORECASE)
_IMAGE_SOURCE = re.compile(r"""src\s*=\s*["']?([^"'>]+)""")
_CONTINUE = re.compile(r"\b(continue|next|proceed|press|click)\b", re.IGNORECASE)
# Columns that jsPsych fills on any screen, or that depend on the response.
_STANDARD_COLUMN = re.compile(
    r"trial_(type|index)|time_elapsed|internal_node_id|stimulus"
    r"|rt|resp(onse)?s?|key_press|button_pressed|correct|acc(uracy)?"
)
_MIN_SENTENCE_WORDS = 3
_MIN_PARAGRAPH_WORDS = 10
_MIN_REPETITIONS = 4


def find_instructions(
    table: TextTable, stimulus: pd.Series, response: pd.Series, run_number: pd.Series
) -> pd.Series:
    """Return whether each row is a text screen that differs from the typical trial.

    The three series cover the rows that could be choices, and the result has their index.
    """
    is_answered = find_filled_cells(response)
    if is_answered.sum() < _MIN_REPETITIONS:
        return pd.Series(False, response.index)
    text = map_unique_values(stimulus, _extract_text)
    images = map_unique_values(stimulus, lambda cell: " ".join(_IMAGE_SOURCE.findall(cell)))
    word_count = map_unique_values(text, lambda cell: len(cell.split())).astype(int)
    is_sentence = word_count >= _MIN_SENTENCE_WORDS
    is_rest = map_predicate(text, _REST.search)
    has_keyword = is_rest | map_predicate(text, _INSTRUCTION.search)
    repetitions = text.map(text.value_counts())
    is_rare = repetitions < _MIN_REPETITIONS * run_number.nunique()
    is_rare |= is_rest & (repetitions < len(text) / 4)
    is_caption = images.groupby(text).transform("nunique") > 1

    # A screen with one button, such as feedback, always has the same response.
    response_codes = map_unique_values(response, normalize_code).where(is_answered)
    response_count = response_codes.groupby(text).transform("nunique")
    only_continues = (
        is_sentence & (response_count == 1) & (is_rest | map_predicate(text, _CONTINUE.search))
    )
    is_trial_sample = is_answered & ~only_continues
    if not is_trial_sample.any():
        return pd.Series(False, response.index)

    markup = map_unique_values(stimulus, _describe_markup)
    is_typical = is_trial_sample & (markup == markup[is_trial_sample].mode().iloc[0])
    has_other_markup = markup != markup[is_typical].iloc[0]
    is_distinct_typical = is_typical & ~stimulus.duplicated()
    stimuli_are_sentences = (is_sentence & ~is_caption)[is_distinct_typical].mean() > 0.5
    is_prose = (is_sentence & has_keyword) | (word_count >= _MIN_PARAGRAPH_WORDS)
    fields = _find_trial_fields(table.cells.loc[response.index], is_typical, run_number)
    if not fields.empty:
        lacks_fields = fields.mean(axis=1) < 0.5
        if stimuli_are_sentences:  # a filler sentence may lack the fields too
            is_text = has_keyword | has_other_markup
        else:
            is_text = is_sentence | (has_keyword & has_other_markup)
        is_instruction = lacks_fields & ((is_text & is_rare) | only_continues)
    elif stimuli_are_sentences:
        is_instruction = has_other_markup & has_keyword & is_rare
    else:
        is_text = is_prose | (has_other_markup & (is_sentence | has_keyword))
        is_instruction = (is_text & is_rare) | only_continues
    return is_instruction & ~is_caption


def _find_trial_fields(
    cells: pd.DataFrame, is_typical: pd.Series, run_number: pd.Series
) -> pd.DataFrame:
    """Return where the study's custom columns are filled, of those that vary between trials."""
    fields = {}
    for name in cells:
        if not _STANDARD_COLUMN.fullmatch(name.lower()):
            is_filled = cells[name] != ""
            is_sample = is_typical & is_filled
            varies = (cells[name][is_sample].groupby(run_number).nunique() > 1).any()
            if varies and is_sample.sum() > is_typical.sum() / 3:
                fields[name] = is_filled
    return pd.DataFrame(fields)


def _describe_markup(cell: str) -> str:
    """Return the outermost HTML element of a stimulus, and whether it holds an image."""
    element = re.match(r"<(\w+)", cell)
    return f"{element[1] if element else ''} {screens.is_image(cell)}"


def _extract_text(cell: str) -> str:
    """Return the words of a stimulus, without markup and numbers. A file's name has none."""
    if "<" not in cell and screens.is_image(cell):
        return ""
    return strip_markup(cell)


def strip_markup(cell: str) -> str:
    """Return `cell` without HTML tags and digits, with single spaces between its words."""
    return " ".join(re.sub(r"<[^>]*>|\d", " ", cell).split())
