"""Conversion of a log with a row for each screen to one row for each trial."""

import re
from collections import Counter
from dataclasses import dataclass

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.tables import TextTable
from psychexp.formatting import format_list
from psychexp.importing.formats.base import (
    MappingProposal,
    ReadOptions,
    TableWithNotes,
    get_cells,
    is_practice_name,
    map_predicate,
    number_consecutive_groups,
)
from psychexp.importing.mapping.column_mapping import (
    find_filled_cells,
    map_unique_values,
    match_rows,
    normalize_code,
)
from psychexp.stimuli.preparation.annotations import extract_image_name

CONFIDENCE_PATTERN = re.compile(
    r"conf(?!i[rg]|lic|us|orm)|(?<![a-z])(un)?sure|certain|sicher|zeker|segur", re.IGNORECASE
)
# The added columns, which take a rating from a later row.
CONFIDENCE_COLUMN = "confidence_after"
RATING_COLUMN = "rating_after"
_RATING_NOTES = {
    CONFIDENCE_COLUMN: "read as the confidence in the choice before them",
    RATING_COLUMN: f"hold a rating (--confidence {RATING_COLUMN} reads it)",
}
_CONTINUE_KEYS = frozenset({"space", "return", "enter", "continue", "next"})
_MIN_GRADED_KEY_FRACTION = 0.25  # of a graded screen's responses, which are not choice keys
_MIN_ONCE_PER_TRIAL_FRACTION = 0.7  # of a rating screen's rows, which are its first in a trial
_MIN_RATED_FRACTION = 0.25  # of the choices, unless consecutive choices are rated
_CONSTANT_IMAGE_FRACTION = 0.9  # of the trials, from which an image is not a stimulus


@dataclass(frozen=True)
class ScreenRows:
    """A format's description of its screens, as series over the rows of a log."""

    screen_type: pd.Series  # equal for the rows that one part of the script wrote
    response: pd.Series
    run_number: pd.Series  # changes with the subject or the session
    prompt_text: pd.Series  # any text that may indicate that the screen asks for confidence
    is_scale: pd.Series | None = None  # whether the screen is a slider or a rating scale
    trial_id: pd.Series | None = None  # equal for the screens of one trial
    is_likely_choice: pd.Series | None = None  # where to search for choices, unless --only is set
    continue_keys: frozenset[str] = _CONTINUE_KEYS  # responses that only advance to the next screen

    @property
    def group_id(self) -> pd.Series:
        """The trial if it is known, or else the run. A rating belongs to a choice of its group."""
        return self.run_number if self.trial_id is None else self.trial_id


@dataclass(frozen=True)
class _ResponseCodes:
    """The normalized responses of a log, without those that only advance to the next screen."""

    code_by_row: pd.Series  # NaN for a row without a response
    codes_by_type: dict[str, set[str]]  # only for the screen types that have a response


def match_row_filters(table: TextTable, options: ReadOptions) -> pd.Series | None:
    """Return the mask of the rows that --only selects, or None if it names no column of `table`."""
    row_filters = [
        text for text in options.row_filters if table.find_column(text.partition("=")[0])
    ]
    if not row_filters:
        return None
    masks = [match_rows(table, row_filter) for row_filter in row_filters]
    return pd.concat(masks, axis=1).all(axis=1)


def is_image(cell: str) -> bool:
    """Return whether `cell` is the path of an image file, or HTML with an image."""
    return "<img" in cell or extract_image_name(cell) != re.split(r"[/\\]", cell)[-1]


def number_subjects(table: TextTable, options: ReadOptions) -> pd.Series:
    """Return a number for each row, which increases whenever the subject id changes."""
    subject_ids = get_cells(table, *options.subject_columns)
    subject_ids = subject_ids.where(subject_ids != "").ffill().bfill().fillna("")
    return number_consecutive_groups(subject_ids)


def find_trial_rows(is_trial: pd.Series, group_id: pd.Series) -> pd.Series:
    """Return for each row the number of the latest trial row in its group, or NaN."""
    return is_trial.index.to_series().where(is_trial).groupby(group_id).ffill()


def take_first_per_trial(cells: pd.Series, trial_row: pd.Series) -> pd.Series:
    """Return the first of `cells` in each trial, indexed by `trial_row` (see `find_trial_rows`)."""
    first_rows = trial_row[cells.index].dropna().drop_duplicates()
    return cells[first_rows.index].set_axis(first_rows.astype(int))


def count_dropped_screens(screen_types: pd.Series) -> Counter[str]:
    """Return the note about dropped rows, which lists their most frequent `screen_types`."""
    names = [name[:40] for name in screen_types.value_counts().index if name]
    name_list = format_list(names or ["unnamed"], 6)
    return Counter({f"dropped as other screens ({name_list}; see --only)": len(screen_types)})


def propose_confidence(table: TextTable) -> MappingProposal:
    """Propose the confidence column that `join_screens` adds, if `table` has it."""
    return {"confidence": CONFIDENCE_COLUMN} if CONFIDENCE_COLUMN in table.cells else {}


def join_screens(table: TextTable, screens: ScreenRows, options: ReadOptions) -> TableWithNotes:
    """Return the rows that take the choice, each with the ratings that follow it.

    `table` is returned unchanged if it has no response, or if --only selects none.

    Raises:
        UserError: Several screens of one trial take a choice.
    """
    codes = _collect_response_codes(screens, options)
    has_response = codes.code_by_row.notna()
    is_selected = match_row_filters(table, options)
    if not has_response.any() or (is_selected is not None and not has_response[is_selected].any()):
        return table, Counter()
    takes_response = screens.screen_type.isin(codes.codes_by_type.keys())
    mentions_confidence = map_predicate(screens.prompt_text, CONFIDENCE_PATTERN.search)
    is_confidence = _apply_type_majority(mentions_confidence, screens)
    is_choice = _find_named_task_rows(table, screens, codes, options, is_selected, is_confidence)
    if is_choice is None:
        is_selected = screens.is_likely_choice if is_selected is None else is_selected
        is_candidate = takes_response
        if is_selected is not None and has_response[is_selected].any():
            is_candidate = is_selected & takes_response
        is_choice, is_rating = _classify_screens(screens, codes, is_candidate, is_confidence)
    else:
        is_candidate = takes_response & is_confidence & ~is_choice
        is_rating = _find_trial_ratings(screens, is_candidate, is_choice)
    if screens.trial_id is not None:
        _require_one_choice(table, screens.trial_id[is_choice], screens.screen_type)

    trial_row = find_trial_rows(is_choice, screens.group_id)
    trials = table.cells[is_choice].copy()
    notes = count_dropped_screens(screens.screen_type[~is_choice & ~is_rating])
    if screens.trial_id is None:
        _copy_preceding_images(trials, table.cells[~takes_response], trial_row, screens.run_number)
    notes.update(
        _add_ratings(trials, CONFIDENCE_COLUMN, is_rating & is_confidence, screens, trial_row)
    )
    notes.update(
        _add_ratings(trials, RATING_COLUMN, is_rating & ~is_confidence, screens, trial_row)
    )
    return TextTable(table.path, trials.fillna("").astype(object)), notes


def _collect_response_codes(screens: ScreenRows, options: ReadOptions) -> _ResponseCodes:
    """Return the normalised responses, without continue keys that are not response codes."""
    codes = map_unique_values(screens.response, normalize_code)
    has_response = find_filled_cells(codes) & ~codes.isin(
        screens.continue_keys - options.response_codes
    )
    codes_by_type = codes[has_response].groupby(screens.screen_type)
    return _ResponseCodes(
        code_by_row=codes.where(has_response),
        codes_by_type={screen_type: set(cells) for screen_type, cells in codes_by_type},
    )


def _find_named_task_rows(
    table: TextTable,
    screens: ScreenRows,
    codes: _ResponseCodes,
    options: ReadOptions,
    is_selected: pd.Series | None,
    is_confidence: pd.Series,
) -> pd.Series | None:
    """Return the trial rows under --rating or --go, or None to search for a choice's screens.

    Raises:
        UserError: Several screens take ratings, and `is_selected` does not pick any.
    """
    if options.response_kind == "go-no-go":
        return is_selected  # a no-go screen may never have a response
    is_joined_rating = any(
        name.startswith((RATING_COLUMN, CONFIDENCE_COLUMN)) for name in options.response_columns
    )
    if options.response_kind != "rating" or is_joined_rating:
        return None
    screen_type = screens.screen_type
    graded_types = [name for name, keys in codes.codes_by_type.items() if len(keys) > 2]
    is_graded = screen_type.isin(graded_types)
    if screens.is_scale is not None:
        is_graded |= screens.is_scale & screen_type.isin(codes.codes_by_type.keys())
    is_graded &= _is_repeated(screens) & (True if is_selected is None else is_selected)
    if (is_graded & ~is_confidence).any():
        is_graded &= ~is_confidence
    test_types = [name for name in screen_type[is_graded].unique() if not is_practice_name(name)]
    if is_selected is None and len(test_types) > 1:
        raise UserError(
            f"{table.path}: several screens take ratings ({format_list(test_types)}). Select the"
            " rows of one question with --only COLUMN=VALUE."
        )
    return is_graded if is_graded.any() else None


def _classify_screens(
    screens: ScreenRows, codes: _ResponseCodes, is_candidate: pd.Series, is_confidence: pd.Series
) -> tuple[pd.Series, pd.Series]:
    """Return the mask of the choices among `is_candidate`, and that of the ratings after them."""
    screen_type = screens.screen_type
    resembles_rating = is_confidence
    if screens.is_scale is not None:
        resembles_rating = is_confidence | _apply_type_majority(screens.is_scale, screens)
    is_choice = _find_task_screens(screens, codes, is_candidate & ~resembles_rating)
    is_fallback = is_candidate & resembles_rating
    if is_choice.sum() < is_fallback.sum() / 4:
        # The task itself is a scale or mentions confidence. Its choice then has two responses.
        binary_types = [name for name, keys in codes.codes_by_type.items() if len(keys) <= 2]
        is_binary = is_fallback & screen_type.isin(binary_types)
        is_choice = _find_task_screens(
            screens, codes, is_binary if is_binary.any() else is_fallback
        )

    is_graded = _find_graded_screens(screens, codes, is_choice)
    takes_response = screen_type.isin(codes.codes_by_type.keys())
    may_be_rating = takes_response & ((resembles_rating & ~is_choice) | is_graded)
    is_rating = _find_trial_ratings(screens, may_be_rating, is_choice & ~is_graded)

    # A block's name may mention confidence although its screens take the choice.
    choice_keys = set(codes.code_by_row[is_choice & ~is_rating].dropna())
    choice_types = [name for name, keys in codes.codes_by_type.items() if keys <= choice_keys]
    takes_choice_keys = is_candidate & screen_type.isin(choice_types) & _is_repeated(screens)
    return (is_choice | takes_choice_keys) & ~is_rating, is_rating


def _apply_type_majority(mask: pd.Series, screens: ScreenRows) -> pd.Series:
    """Return for each row whether `mask` is true for most rows of its screen type."""
    return mask.astype(float).groupby(screens.screen_type).transform("mean") > 0.5


def _is_repeated(screens: ScreenRows) -> pd.Series:
    """Return for each row whether its screen type occurs more than once in some run."""
    is_duplicate = pd.concat([screens.screen_type, screens.run_number], axis=1).duplicated()
    return is_duplicate.groupby(screens.screen_type).transform("any")


def _find_task_screens(
    screens: ScreenRows, codes: _ResponseCodes, is_candidate: pd.Series
) -> pd.Series:
    """Return the candidates that share a response with a repeated screen whose responses vary.

    Without such a screen, return all candidates.
    """
    candidate_types = set(screens.screen_type[is_candidate])
    repeated_types = candidate_types & set(screens.screen_type[_is_repeated(screens)])
    task_types = {name for name in repeated_types if len(codes.codes_by_type[name]) > 1}
    if not task_types:
        return is_candidate
    task_keys = set().union(*(codes.codes_by_type[name] for name in task_types))
    matching_types = [name for name in candidate_types if codes.codes_by_type[name] & task_keys]
    return is_candidate & screens.screen_type.isin(matching_types)


def _find_graded_screens(
    screens: ScreenRows, codes: _ResponseCodes, is_choice: pd.Series
) -> pd.Series:
    """Return the mask of the screens that take a range of numbers, if choices take two keys."""
    key_sets = [codes.codes_by_type[name] for name in set(screens.screen_type[is_choice])]
    binary_keys = set().union(*(keys for keys in key_sets if len(keys) <= 2))
    is_other_key = ~codes.code_by_row.dropna().isin(binary_keys)
    other_key_fraction = is_other_key.groupby(screens.screen_type).mean()
    graded_types = [
        name
        for name, keys in codes.codes_by_type.items()
        if len(binary_keys) > 1
        and len(keys - binary_keys) > 1
        and other_key_fraction[name] > _MIN_GRADED_KEY_FRACTION
        and all(re.fullmatch(r"-?[\d.,]+", key) for key in keys)
    ]
    return screens.screen_type.isin(graded_types)


def _find_trial_ratings(
    screens: ScreenRows, is_candidate: pd.Series, is_choice: pd.Series
) -> pd.Series:
    """Return the candidates whose screen type occurs once after a choice, not once in a block."""
    no_rows = pd.Series(False, is_candidate.index)
    trial_row = find_trial_rows(is_choice, screens.group_id)
    is_duplicate = pd.concat([trial_row, screens.screen_type], axis=1).duplicated()
    is_first_in_trial = is_candidate & trial_row.notna() & ~is_duplicate
    occurs_once_per_trial = (
        is_first_in_trial.groupby(screens.screen_type).transform("mean")
        > _MIN_ONCE_PER_TRIAL_FRACTION
    )
    is_rating = is_candidate & occurs_once_per_trial & _is_repeated(screens)
    if screens.trial_id is None and is_rating.any():
        # If a run starts with a rating and ends with a choice, ratings precede their choices.
        sequences = is_rating[is_rating | is_choice].groupby(screens.run_number)
        if (sequences.first() & ~sequences.last()).any():
            return no_rows
    is_rated = is_choice.index[is_choice].to_series().isin(trial_row[is_rating])
    has_consecutive_ratings = (is_rated & is_rated.shift(fill_value=False)).any()
    return (
        is_rating if is_rated.mean() > _MIN_RATED_FRACTION or has_consecutive_ratings else no_rows
    )


def _require_one_choice(table: TextTable, trial_id: pd.Series, screen_type: pd.Series) -> None:
    """Raise `UserError` if `trial_id`, which covers the rows of choices, has duplicates."""
    is_duplicate = trial_id.duplicated(keep=False)
    if is_duplicate.any():
        conflicting_types = screen_type[trial_id.index[is_duplicate]].unique()
        raise UserError(
            f"{table.path}, row {is_duplicate.idxmax()}: several screens of a trial take a response"
            f" ({format_list(conflicting_types)}). Pick the choice's rows with --only COLUMN=VALUE."
        )


def _add_ratings(
    trials: pd.DataFrame,
    column_name: str,
    is_rating: pd.Series,
    screens: ScreenRows,
    trial_row: pd.Series,
) -> dict[str, int]:
    """Add the ratings to `trials` in place as `column_name`, and return the note about them."""
    if not is_rating.any():
        return {}
    ratings = screens.response[is_rating]
    question_counts = screens.screen_type[is_rating].groupby(trial_row).nunique()
    if (question_counts > 1).mean() > 0.5:
        # Each question gets a numbered column, so that one cannot replace a missing other.
        questions = ratings.groupby(screens.screen_type, sort=False)
        for number, (_, question_ratings) in enumerate(questions, 1):
            trials[f"{column_name}_{number}"] = take_first_per_trial(question_ratings, trial_row)
        note = f"hold several ratings (--confidence {column_name}_1 reads the first)"
    else:
        trials[column_name] = take_first_per_trial(ratings, trial_row)
        note = _RATING_NOTES[column_name]
    return {note: len(ratings)}


def _copy_preceding_images(
    trials: pd.DataFrame, passive_rows: pd.DataFrame, trial_row: pd.Series, run_number: pd.Series
) -> None:
    """If `trials` name no image, fill them in place from the one image screen before each.

    `passive_rows` are those of the screen types that never take a response. The image's column
    is copied, and so is any column that is empty in `trials`.
    """
    if passive_rows.empty:
        return
    if any(is_image(cell) for name in trials for cell in trials[name].unique()):
        return
    next_trial_row = trial_row.where(trial_row == trial_row.index).groupby(run_number).bfill()
    for image_column, cells in passive_rows.items():
        images = cells[map_predicate(cells, is_image)]
        # A mask or a fixation cross is the same image on every trial.
        images = images[images.map(images.value_counts()) < _CONSTANT_IMAGE_FRACTION * len(trials)]
        target_row = next_trial_row[images.index].dropna().drop_duplicates(keep=False)
        if len(target_row) > len(trials) / 2:
            image_rows = passive_rows.loc[target_row.index].set_axis(target_row.astype(int))
            image_rows = image_rows.reindex(trials.index)
            empty_columns = [name for name in trials if (trials[name] == "").all()]
            for name in [image_column, *empty_columns]:
                trials[name] = image_rows[name]
            return
