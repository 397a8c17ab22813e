"""Classify a column by the words of its name and by its values."""

import re
from collections.abc import Sequence

import pandas as pd

from psychexp.files.numbers import MISSING_VALUE_TEXTS
from psychexp.files.tables import TextTable
from psychexp.importing.mapping.column_mapping import (
    CONFIDENCE_NAME_PATTERN,
    get_first_item,
    map_unique_values,
    normalize_code,
)
from psychexp.protocol.tasks import MAX_CATEGORIES
from psychexp.stimuli.names import MAX_CONDITION_LEVELS

SAMPLE_ROW_COUNT = 5000
_MIN_SAMPLE_ROWS_PER_TABLE = 20

# The normalised values of an accuracy column.
CORRECT_REJECTION_CODES = {"cr", "correct rejection", "correct_rejection"}
FALSE_ALARM_CODES = {"fa", "false alarm", "false_alarm"}
CORRECT_CODES = {"1", "true", "correct", "right", "yes", "hit", *CORRECT_REJECTION_CODES}
ERROR_CODES = {"0", "false", "incorrect", "wrong", "error", "no", "miss", *FALSE_ALARM_CODES}

_ACCURACY_WORDS = {"acc", "accuracy", "accurate", "correct", "corr", "iscorrect", "correctness"}
_STOP_WORDS = {"is", "was", "trial", "this"}

# Each of these patterns matches one word of a column name.
_CORRECT_RESPONSE_PATTERN = (
    r"corr(ect)?(ans|answer|resp|response|key)?|cresp|true|truth|expected|actual|solution|required"
)
_CATEGORY_PATTERN = r"label|category|categ|cat|class|target"
_ANSWER_PATTERN = r"ans|answer(ed)?"
_RESPONSE_PATTERN = (
    r"resp|response|keys?|(key)?press(ed)?|choice|chosen|button|decision|judge?ment|guess|reply"
    rf"|selected|selection|responsekey|respkey|given|clicked|{_ANSWER_PATTERN}"
)
_AUXILIARY_PATTERN = (
    r"prev(ious)?|last|next|lag|prime|cue|adapt.*|flank.*|distr.*|mask|context|foil|map(ping)?"
    r"|hand|order|allowed|layout|side|pos(ition)?|loc(ation)?|left|right|feedback|block"
    r"|group|session|type|mode|device|made|missed|timeout|late|model|predicted"
)
_TIMEOUT_PATTERN = r"time.?out|too.?slow|no.?resp(onse)?|miss(ed|ing)?|-\d+|99+"
_TIME_PATTERN = r"time|ms|msec|s|secs?|seconds|milliseconds|speed"
_PERSONAL_DATA_PATTERN = (
    r".*names?|first|last|initials?|e?mail|.*phone|tel|mobile|address|street|zip|post(al|code)|ip"
    r"|.*birth.*|dob|born|date|comments?|notes?|remarks?|signature|contact|prolific|worker|iban"
)

# Matches a cell with an email address, a date, four words or more than 40 characters.
_PERSONAL_CELL_PATTERN = r"\S@\S|\d{1,4}[-./]\d{1,2}[-./]\d{2,4}|(\S+\s+){3}\S|.{41}"
_MIN_RT_COUNT = 4  # to judge a column's distribution
_MAX_NON_NUMERIC_FRACTION = 0.1  # of the filled cells of an RT column


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a name such as thisResponse, this_response or key.resp."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return re.findall(r"[^\W\d_]+", spaced_name.casefold())


def has_word(name: str, pattern: str) -> bool:
    """Return whether a whole word of `name` matches the regular expression `pattern`."""
    return any(re.fullmatch(pattern, word) for word in split_words(name))


def is_auxiliary_name(name: str) -> bool:
    """Return whether `name` refers to another trial or image, a task setting or a rating."""
    return has_word(name, _AUXILIARY_PATTERN) or bool(CONFIDENCE_NAME_PATTERN.search(name))


def is_correct_response_name(name: str) -> bool:
    """Return whether `name` denotes the correct response, as corrAns does."""
    return has_word(name, _CORRECT_RESPONSE_PATTERN)


def is_label_name(name: str) -> bool:
    """Return whether `name` denotes the correct response or the stimulus category."""
    if is_correct_response_name(name):
        return True
    return has_word(name, _CATEGORY_PATTERN) and not has_word(name, _RESPONSE_PATTERN)


def is_response_name(name: str) -> bool:
    """Return whether `name` denotes the subject's response."""
    return has_word(name, _RESPONSE_PATTERN) and not is_correct_response_name(name)


def is_ambiguous_answer_name(name: str) -> bool:
    """Return whether `name` is just "answer", which may be the response or the correct response."""
    return bool(re.fullmatch(_ANSWER_PATTERN, "".join(split_words(name))))


def is_response_time_name(name: str) -> bool:
    """Return whether `name` denotes a time, and refers to no event other than the response."""
    if not has_word(name, _TIME_PATTERN):
        return False
    allowed_pattern = f"{_TIME_PATTERN}|{_RESPONSE_PATTERN}|this|to|in|taken|respond"
    return all(re.fullmatch(allowed_pattern, word) for word in split_words(name))


def is_personal_data(name: str, cells: pd.Series) -> bool:
    """Return whether a column could identify a subject: names, addresses, dates or free text."""
    if has_word(name, _PERSONAL_DATA_PATTERN):
        return True
    return any(re.search(_PERSONAL_CELL_PATTERN, cell) for cell in cells.unique())


def sample_rows(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return a reproducible sample of about `SAMPLE_ROW_COUNT` rows from all `tables`.

    Rows keep their order, and are indexed by (table index, row number). NaN becomes "".
    """
    max_row_count = max(SAMPLE_ROW_COUNT // len(tables), _MIN_SAMPLE_ROWS_PER_TABLE)
    samples = []
    for table in tables:
        if len(table) > max_row_count:
            samples.append(table.sample(max_row_count, random_state=0).sort_index())
        else:
            samples.append(table)
    rows = pd.concat(samples, keys=range(len(samples)))
    return rows.astype(object).where(rows.notna(), "")


def normalize_codes(cells: pd.Series) -> pd.Series:
    """Return the canonical code of each of `cells`, or "" for a missing value."""
    return map_unique_values(cells, _normalize_cell)


def _normalize_cell(cell: str) -> str:
    item = get_first_item(cell)
    return "" if item.casefold() in MISSING_VALUE_TEXTS else normalize_code(item)


def get_levels(cells: pd.Series) -> set[str]:
    """Return the distinct values of `cells`, without the empty string."""
    return set(cells.unique()) - {""}


def get_categorical_columns(cells: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the normalised cells of each column that has 2 to 8 levels, by column name."""
    categorical_columns = {}
    for name in cells:
        if cells[name].nunique() > 50:  # too many values to normalise to 8 levels
            continue
        codes = normalize_codes(cells[name])
        if 2 <= len(get_levels(codes)) <= MAX_CONDITION_LEVELS:
            categorical_columns[name] = codes
    return categorical_columns


def get_binary_levels(codes: pd.Series) -> set[str]:
    """Return the two levels of a normalised column, or an empty set if it is not binary.

    Rare further values, such as an accidental key press, are ignored.
    """
    counts = codes[codes != ""].value_counts()
    if len(counts) < 2:
        return set()
    max_rare_count = min(counts.sum() / 10, counts.iloc[1] / 2)
    rare_count = counts.iloc[2:].sum()
    return set(counts.index[:2]) if rare_count <= max_rare_count else set()


def share_many_categories(label_counts: pd.Series, response_counts: pd.Series) -> bool:
    """Return whether labels and responses agree on more than two categories.

    Both arguments count the trials by normalised value. Each label must be frequent, which a typo
    is not, must occur as a response, and must not denote a timeout.
    """
    label_counts = label_counts.drop("", errors="ignore")
    if not 2 < len(label_counts) <= MAX_CATEGORIES:
        return False
    is_frequent = label_counts >= max(2, label_counts.mean() / 5)
    is_response = label_counts.index.isin(response_counts.index)
    has_timeout = any(re.fullmatch(_TIMEOUT_PATTERN, label) for label in label_counts.index)
    return bool(is_frequent.all() and is_response.all() and not has_timeout)


def is_accuracy_column(name: str, cells: pd.Series) -> bool:
    """Return whether a column of normalised `cells` records if each response was correct."""
    levels = get_levels(cells)
    if levels & {"correct", "hit"} and levels & ERROR_CODES:
        return True
    words = [word for word in split_words(name) if word not in _STOP_WORDS]
    if not words:
        return False
    # CorrectResponse is the correct key, and ResponseCorrect is the accuracy.
    has_accuracy_suffix = words[-1] in _ACCURACY_WORDS
    has_accuracy_prefix = words[0] in _ACCURACY_WORDS - {"correct", "corr"}
    has_accuracy_levels = levels <= CORRECT_CODES | ERROR_CODES | {"-1"}
    return (has_accuracy_suffix or has_accuracy_prefix) and has_accuracy_levels


def find_accuracy_columns(categorical_columns: dict[str, pd.Series]) -> list[str]:
    """Return the names of the `categorical_columns` that record if each response was correct."""
    return [name for name, codes in categorical_columns.items() if is_accuracy_column(name, codes)]


def has_functional_dependency(determinant: pd.Series, dependent: pd.Series) -> bool:
    """Return whether each value of `determinant` occurs with only one value of `dependent`.

    Rows on which either is empty are ignored.
    """
    has_both = (determinant != "") & (dependent != "")
    level_counts = dependent[has_both].groupby(determinant[has_both]).nunique()
    return bool((level_counts <= 1).all())


def find_rt_like_columns(table: TextTable) -> list[str]:
    """Return the columns, except ratings, whose first 500 values are distributed like RTs."""
    cells = table.cells.head(500)
    return [
        name
        for name in cells
        if not CONFIDENCE_NAME_PATTERN.search(name) and _has_rt_distribution(cells[name])
    ]


def _has_rt_distribution(cells: pd.Series) -> bool:
    """Return whether `cells` vary like RTs, and not like a counter, a clock or fixed durations."""
    cells = cells[~cells.str.casefold().isin(MISSING_VALUE_TEXTS)]
    numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
    if len(cells) < _MIN_RT_COUNT or numbers.isna().mean() > _MAX_NON_NUMERIC_FRACTION:
        return False
    numbers = numbers[numbers > 0]
    median = numbers.median()
    is_plausible_in_ms = 150 <= median <= 10_000
    is_plausible_in_s = 0.15 <= median <= 10 and not (numbers % 1 == 0).all()
    if not (is_plausible_in_ms or is_plausible_in_s):
        return False
    if numbers.nunique() <= min(len(cells) / 2, 50):
        return False
    decrease_fraction = (numbers.diff() < 0).mean()
    # About half of successive RTs decrease, whereas a counter or a clock rarely does.
    return bool(0.2 < decrease_fraction < 0.8)
