"""Normalise numeric stimulus names and condition levels, so that 1 and 1.0 are one value."""

from collections.abc import Callable, Iterable

from psychexp.files.numbers import (
    MISSING_VALUE_TEXTS,
    is_decimal,
    normalize_integer,
    normalize_number,
)
from psychexp.importing.log import Batch
from psychexp.importing.mapping.column_mapping import map_unique_values
from psychexp.protocol.participant_fields import is_age_field
from psychexp.stimuli.names import MAX_CONDITION_LEVELS


def normalize_values(
    batch: Batch, column_names: Iterable[str], list_stored_values: Callable[[str], set[str]]
) -> None:
    """Normalise the numbers in the columns `column_names` of each log's trials, in place.

    Args:
        batch: The logs and their trials.
        column_names: The stimulus column, or condition columns.
        list_stored_values: Returns the values that the study has in a column. A number that the
            study stores in another notation takes that notation, so that it stays one level.
    """
    for column in column_names:
        tables = [trials for _, trials in batch if column in trials]
        texts = {text for trials in tables for text in trials[column].unique()}
        normalize = normalize_integer if column == "stimulus" else normalize_number
        replacements = {text: normalize(text) for text in texts}
        if _has_changes(replacements):
            # The shortest notation comes last, and is the canonical one if the study has it.
            stored_texts = sorted(list_stored_values(column), key=lambda text: (-len(text), text))
            stored_notations = {normalize(text): text for text in stored_texts}
            replacements = {
                text: stored_notations.get(normalized_text, normalized_text)
                for text, normalized_text in replacements.items()
            }
        if column != "stimulus" and _is_covariate(column, set(replacements.values())):
            replacements |= {text: "" for text in texts if text.casefold() in MISSING_VALUE_TEXTS}
        if _has_changes(replacements):
            for trials in tables:
                trials[column] = map_unique_values(trials[column], replacements.get)


def _has_changes(replacements: dict[str, str]) -> bool:
    return any(text != replacement for text, replacement in replacements.items())


def _is_covariate(column: str, texts: set[str]) -> bool:
    """Return whether the column is a measurement, in which None or NA is no group's name."""
    levels = [text for text in texts if text.casefold() not in MISSING_VALUE_TEXTS]
    return all(map(is_decimal, levels)) and (
        is_age_field(column) or len(levels) > MAX_CONDITION_LEVELS
    )
