"""Classification of the events of a Presentation log, to identify the stimuli of trials."""

import re
from dataclasses import dataclass

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.tables import TextTable
from psychexp.formatting import format_list
from psychexp.importing.formats import screens
from psychexp.importing.formats.base import ReadOptions, get_cells, map_predicate

SCORES = ("hit", "incorrect", "miss", "false_alarm")
_STIMULUS_EVENTS = ("picture", "sound", "video", "nothing")
# A response to the target may occur during a waiting screen, but not after a closing screen.
_WAITING_CODE = r"fix\w*|cross|iti|isi|blank|mask|prompt|cue|resp\w*|question|jitter"
_CLOSING_CODE = r"feedback|fb|(in)?correct|wrong|instr\w*|pause|break|rest|start|end|welcome|thanks"
_MASK_CODE = "mask|noise|scrambl"
_MIN_IMAGE_FRACTION = 0.7  # of the scored events, for the targets to count as images
_MIN_PATTERN_FRACTION = 0.8  # of the events, which must follow a sequence pattern
_MIN_ALTERNATION_FRACTION = 0.9  # of the events, for two sets of codes to alternate
_MIN_PATTERN_EVENTS = 8  # to detect a sequence pattern
_MAX_PAIRED_ANSWER_FRACTION = 0.6  # one key per pair of events gives 0.5
_RARER_CODE_RATIO = 0.75  # of two codes' counts, below which one code counts as rarer


@dataclass(frozen=True)
class EventRoles:
    """Boolean masks over the rows of a log."""

    is_key: pd.Series
    is_stimulus: pd.Series  # any stimulus event
    is_target: pd.Series  # the stimulus of a trial
    is_continuation: pd.Series  # a mask or prompt that takes the response to the target before it
    is_scored_prompt: pd.Series  # a continuation that holds the target's score
    is_confidence: pd.Series
    ends_response_window: pd.Series


def classify_events(table: TextTable, options: ReadOptions) -> EventRoles:
    """Assign the stimulus events their roles, by --only, the scores, or the codes and their order.

    Raises:
        UserError: Each trial shows two stimuli before its response, and either could be the target.
    """
    event_type = get_cells(table, "Event Type").str.lower()
    codes = get_cells(table, "Code")
    is_stimulus = event_type.isin(_STIMULUS_EVENTS)
    is_key = event_type == "response"
    is_confidence = is_stimulus & map_predicate(codes, screens.CONFIDENCE_PATTERN.search)
    has_score = get_cells(table, "Stim Type").str.lower().isin(SCORES)
    is_scored = is_stimulus & ~is_confidence & has_score
    is_waiting = is_stimulus & _match_codes(codes, _WAITING_CODE)
    is_closing = is_stimulus & _match_codes(codes, _CLOSING_CODE)
    is_scored_rest = _find_scored_rests(codes, is_scored, is_waiting, is_closing)
    is_scored &= ~is_scored_rest
    is_closing |= is_scored_rest | is_confidence | event_type.isin(["pause", "quit"])
    is_candidate = is_stimulus & ~is_closing & ~is_waiting
    is_candidate &= ~codes.isin(_find_per_trial_codes(codes[is_candidate]))

    is_mask = pd.Series(False, codes.index)
    is_prompt = _find_scored_prompts(codes, is_scored, is_waiting, is_candidate)
    is_scored &= ~is_prompt
    is_selected = screens.match_row_filters(table, options)
    if is_selected is not None:
        is_target = is_stimulus & is_selected
        is_prompt &= ~is_target
        is_other = is_stimulus & ~is_target & ~is_waiting & ~is_prompt
        is_other &= ~codes.isin(_find_per_trial_codes(codes[is_stimulus]))
        is_mask = _find_masks(codes, is_target, is_other & ~is_closing, is_key)
        # A stimulus that --only excludes takes the response that follows it.
        is_closing |= is_other & ~is_mask
    elif is_scored.sum() > is_prompt.sum() / 2:
        # A withheld response is scored as "other", like any screen that takes none.
        has_scored_code = codes.isin(codes[is_scored])
        is_target = is_scored | (is_stimulus & ~is_closing & ~is_waiting & has_scored_code)
    else:
        is_target = is_candidate & ~codes.isin(codes[is_prompt])
        is_mask = _find_paired_masks(table, codes, is_target, is_key)
        is_target &= ~is_mask
    has_mask_code = is_stimulus & ~is_target & _match_codes(codes, "mask")
    return EventRoles(
        is_key=is_key,
        is_stimulus=is_stimulus,
        is_target=is_target,
        is_continuation=is_mask | is_prompt | has_mask_code,
        is_scored_prompt=is_prompt,
        is_confidence=is_confidence,
        ends_response_window=is_closing & ~is_target,
    )


def _match_codes(codes: pd.Series, word_pattern: str) -> pd.Series:
    """Return the mask of the `codes` whose first word matches `word_pattern`, in any case."""
    return map_predicate(codes, re.compile(rf"({word_pattern})(?![a-z])", re.IGNORECASE).match)


def _find_scored_rests(
    codes: pd.Series, is_scored: pd.Series, is_waiting: pd.Series, is_closing: pd.Series
) -> pd.Series:
    """Return the rest screens that are scored because they reuse the object of the trials.

    They are much rarer than the trials.
    """
    is_image = map_predicate(codes, screens.is_image)
    is_rest = is_scored & ~is_image & ~is_waiting
    targets_are_images = is_scored.any() and is_image[is_scored].mean() > _MIN_IMAGE_FRACTION
    if not targets_are_images:
        is_rest &= is_closing
    if is_rest.sum() < is_scored.sum() / 3:
        return is_rest
    return pd.Series(False, codes.index)


def _find_scored_prompts(
    codes: pd.Series, is_scored: pd.Series, is_waiting: pd.Series, is_candidate: pd.Series
) -> pd.Series:
    """Return the scored events that are prompts, each after a stimulus that varies."""
    is_prompt = is_scored if codes[is_scored].nunique() == 1 else is_scored & is_waiting
    is_target = is_candidate & ~codes.isin(codes[is_prompt])
    follows_target = is_target[is_target | is_prompt].shift(fill_value=False)
    are_prompts = (
        is_prompt.sum() > is_scored.sum() / 4
        and codes[is_target].nunique() > 1
        and follows_target[is_prompt].mean() > _MIN_PATTERN_FRACTION
    )
    return is_prompt & bool(are_prompts)


def _find_masks(
    codes: pd.Series, is_target: pd.Series, is_other: pd.Series, is_key: pd.Series
) -> pd.Series:
    """Return those of `is_other` that follow nearly every target and share its one response."""
    is_mask = pd.Series(False, codes.index)
    while is_target.any():
        is_event = is_target | (is_other & ~is_mask)
        is_answered = _find_answered(is_event, is_key)
        is_follower = is_target[is_event].shift(fill_value=False) & ~is_target[is_event]
        both_answered = is_follower & is_answered & is_answered.shift(fill_value=False)
        if (
            is_follower.sum() <= _MIN_PATTERN_FRACTION * is_target.sum()
            or both_answered.sum() > is_target.sum() / 5
        ):
            break
        is_mask |= is_other & codes.isin(codes[is_event][is_follower])
    return is_mask


def _find_paired_masks(
    table: TextTable, codes: pd.Series, is_target: pd.Series, is_key: pd.Series
) -> pd.Series:
    """Return the masks among the targets, if two sets of codes alternate with one key to a pair."""
    is_answered = _find_answered(is_target, is_key)
    target_codes = codes[is_target]
    ends_pair = is_answered & ~is_answered.shift(fill_value=True)
    has_mask_code = target_codes.str.contains(_MASK_CODE, case=False)
    for is_second in (has_mask_code, target_codes.isin(target_codes[ends_pair])):
        alternates = (is_second != is_second.shift()).mean() > _MIN_ALTERNATION_FRACTION
        if (
            len(is_second) < _MIN_PATTERN_EVENTS
            or not alternates
            or is_answered.mean() > _MAX_PAIRED_ANSWER_FRACTION
        ):
            continue
        if is_second is has_mask_code:
            return is_second.reindex(codes.index, fill_value=False)
        first_codes = format_list(target_codes[~is_second].unique())
        second_codes = format_list(target_codes[is_second].unique())
        raise UserError(
            f"{table.path}: each trial shows one of {first_codes} and then one of {second_codes}"
            " before its response. Name the codes of the stimuli that were judged with"
            " --only 'Code=A|B'."
        )
    return pd.Series(False, codes.index)


def _find_answered(is_event: pd.Series, is_key: pd.Series) -> pd.Series:
    """Return, for each row of `is_event`, whether a key comes before the next such row."""
    return is_key.groupby(is_event.cumsum()).transform("any")[is_event]


def _find_per_trial_codes(codes: pd.Series) -> list[str]:
    """Return the codes that come once for each of the rarer codes together, as a fixation does."""
    counts = codes.value_counts()
    per_trial_codes = []
    for name, count in counts.head(10).items():
        rarer_counts = counts[counts < _RARER_CODE_RATIO * count]
        has_repeats = ((codes == name) & (codes.shift() == name)).sum() > count / 10
        matches_count = abs(rarer_counts.sum() - count) <= 1 + count / 10
        # Before a stimulus and its mask, it is exactly every third event.
        intervals = pd.Series((codes == name).to_numpy().nonzero()[0]).diff()
        matches_count |= (
            count >= _MIN_PATTERN_EVENTS and (intervals == 3).mean() > _MIN_PATTERN_FRACTION
        )
        if len(rarer_counts) > 1 and count > 3 and not has_repeats and matches_count:
            per_trial_codes.append(str(name))
    return per_trial_codes
