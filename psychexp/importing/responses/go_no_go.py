"""Read go/no-go logs, in which an empty response is a withheld one, and recognise such logs."""

import re

import pandas as pd

from psychexp.files.numbers import MISSING_VALUE_TEXTS
from psychexp.formatting import format_list
from psychexp.importing.log import NON_TRIAL_REASON, Log
from psychexp.importing.mapping.column_classification import get_levels, normalize_codes
from psychexp.importing.mapping.column_mapping import map_unique_values, normalize_code
from psychexp.importing.numeric_fields import parse_role
from psychexp.importing.responses.categories import derive_from_scores, swap_categories
from psychexp.importing.subject_ids import read_subject_ids
from psychexp.importing.suggestions import quote_argument
from psychexp.protocol.tasks import GO, NO_GO, STIMULUS_CATEGORY

_NO_GO_PATTERN = re.compile(r"no[ _-]?go")
_WITHHELD_PATTERN = re.compile(rf"{_NO_GO_PATTERN.pattern}|time.?out|no.?resp(onse)?|withheld|")
_MIN_TRIAL_COUNT = 5  # of a subject, from which some must be no-go trials
_MIN_WITHHELD_COUNT = 3
_MIN_WITHHELD_FRACTION = 0.1  # of all trials, in a log without labels
_MIN_MAIN_KEY_FRACTION = 0.95  # of a subject's key presses, so that stray keys do not matter


def read_responses(log: Log, is_swapped: pd.Series) -> dict[str, pd.Series]:
    """Return "go" or "no-go" as each row's label and response, and the image's category.

    The rule of --go is reversed on the rows of `is_swapped`.
    """
    categories = _read_categories(log)
    labels = swap_categories(_read_labels(log, categories), is_swapped, log.task.options)
    _check_both_labels(log, labels)
    if log.mapping.derives_response:
        responses = derive_from_scores(log, labels, log.task.options)
    else:
        responses = _read_key_presses(log)
    log.row_counts["read as a withheld response"] += int((responses == NO_GO).sum())
    columns = {"label": labels, "response": responses}
    codes = get_levels(normalize_codes(categories))
    if len(codes) > 1 and not any(map(_NO_GO_PATTERN.fullmatch, codes)):
        columns[STIMULUS_CATEGORY] = categories
    return columns


def check_go_labels(logs: list[Log]) -> None:
    """Raise `UserError` unless every value of --go is the label of some trial."""
    first_log = logs[0]
    labels = {label for log in logs for label in get_levels(_read_categories(log))}
    if not labels:
        raise first_log.make_error("--go needs each trial's label. Name its column with --label.")
    codes = set(map(normalize_code, labels))
    unknown_labels = [name for name in first_log.mapping.go if normalize_code(name) not in codes]
    if unknown_labels and "unused-codes" not in first_log.mapping.allow:
        raise first_log.make_error(
            f"--go {format_list(unknown_labels)} matches no label. The labels are"
            f" {format_list(sorted(labels), 20)}. Correct it, or give --allow unused-codes."
        )


def check_withheld_responses(logs: list[Log]) -> None:
    """Raise `UserError` if every subject has one key, and the other trials have no response.

    If --codes names two keys, the responses must also be missing for particular labels.
    """
    first_log = logs[0]
    mapping = first_log.mapping
    decodes_missing = any(name and _is_missing_code(key) for key, name in mapping.codes.items())
    if "response" in mapping.partial or decodes_missing or first_log.format.is_native:
        return
    keys = pd.concat(map(_read_pressed_keys, logs), ignore_index=True)
    is_withheld = keys == ""
    if is_withheld.sum() < _MIN_WITHHELD_COUNT or is_withheld.all():
        return
    subjects = pd.concat(map(_identify_subjects, logs), ignore_index=True)
    key_counts = keys[~is_withheld].groupby(subjects).value_counts()
    if key_counts.groupby(level=0).max().sum() < _MIN_MAIN_KEY_FRACTION * key_counts.sum():
        return
    labels = pd.concat(map(_read_categories, logs), ignore_index=True)
    if labels.nunique() == 1 and labels[0]:
        return  # no label could call for withholding the response
    fractions_by_subject = is_withheld.groupby([subjects, labels]).mean().groupby(level=0)
    is_selective = (fractions_by_subject.max() > 0.5) & (fractions_by_subject.min() < 0.5)
    is_frequent = is_withheld.mean() >= _MIN_WITHHELD_FRACTION
    has_two_keys = mapping.derives_response or len(set(mapping.codes.values()) - {""}) > 1
    if is_selective.mean() < 0.5 and (has_two_keys or not is_frequent):
        return
    fractions = is_withheld.groupby(labels).mean()
    go_labels = [name for name in fractions.index[fractions < 0.5] if name]
    example = ",".join(go_labels) if 0 < len(go_labels) < len(fractions) else "LABEL"
    raise first_log.make_error(
        f"each subject has one key ({format_list(keys[~is_withheld].unique())}), and"
        f" {is_withheld.sum()} of {len(keys)} trials have no response, as in a go/no-go task. Name"
        f" the labels that called for a response, as in --go {quote_argument(example)}. If those"
        " trials were missed, give --partial response."
    )


def _is_missing_code(key: str) -> bool:
    return key.casefold() in MISSING_VALUE_TEXTS - {".", "-"} or _is_withheld(normalize_code(key))


def _read_pressed_keys(log: Log) -> pd.Series:
    """Return each row's key, or "". If only the accuracy was logged, an RT stands for the key."""
    if log.mapping.derives_response:
        has_rt = ~normalize_codes(log.get_cells("rt")).isin(["", "0", "-1"])
        return has_rt.map({True: "with an RT", False: ""})
    ignored_keys = {normalize_code(key) for key, name in log.mapping.codes.items() if not name}
    return map_unique_values(
        normalize_codes(log.get_cells("response")),
        lambda key: "" if key in ignored_keys or _is_withheld(key) else key,
    )


def _identify_subjects(log: Log) -> pd.Series:
    """Return each row's subject id. Without an id column, the log is one subject."""
    if log.mapping.subject:
        return read_subject_ids(log)
    return pd.Series(str(log.table.path), log.table.cells.index)


def _is_withheld(code: str) -> bool:
    return bool(_WITHHELD_PATTERN.fullmatch(code))


def _read_categories(log: Log) -> pd.Series:
    """Return each row's logged label after --label-codes, in one spelling, or ""."""
    cells = log.get_cells("label")
    names = {normalize_code(cell): cell for cell in cells.value_counts().index[::-1]}
    names |= {normalize_code(key): name for key, name in log.mapping.label_codes.items()}
    return map_unique_values(normalize_codes(cells), lambda code: code and names.get(code, code))


def _read_labels(log: Log, categories: pd.Series) -> pd.Series:
    """Return the correct response to each of `categories`."""
    go_codes = set(map(normalize_code, log.mapping.go))
    codes = normalize_codes(categories)
    labels = map_unique_values(codes, lambda code: code and (GO if code in go_codes else NO_GO))
    if (labels == NO_GO).any():
        return labels
    # The label is the correct key, which no-go trials lack.
    if log.mapping.stimulus:
        return labels.mask((labels == "") & log.get_filled_mask("stimulus"), NO_GO)
    if log.row_counts[NON_TRIAL_REASON]:
        raise log.make_error(
            f"{log.row_counts[NON_TRIAL_REASON]} rows have neither a label nor a response, and may"
            " be no-go trials. Name a column that every trial fills with --stimulus or --label."
        )
    return labels.replace("", NO_GO)


def _check_both_labels(log: Log, labels: pd.Series) -> None:
    """Raise `UserError` if a subject has only go trials, as when rows without a key were lost."""
    if log.format.is_native or "label" in log.mapping.partial:
        return
    counts = (labels[labels != ""] == NO_GO).groupby(_identify_subjects(log)).agg(["size", "sum"])
    is_suspect = (counts["size"] >= _MIN_TRIAL_COUNT) & (counts["sum"] == 0)
    if is_suspect.any():
        raise log.make_error(
            f"subject {is_suspect.idxmax()} has no no-go trial. Check --go and --label. In a log"
            " with a row for each screen, select all trials with --only COLUMN=VALUE. If there"
            " were none, give --partial label."
        )


def _read_key_presses(log: Log) -> pd.Series:
    """Return "go" for a row with the key or, if the response column is the RT, with an RT."""
    mapping = log.mapping
    if log.format.is_native:
        return normalize_codes(log.get_cells("response"))
    if log.get_columns("response") == log.get_columns("rt"):
        rts = parse_role(log, "rt", log.get_cells("rt"))
        if (rts > 0).sum() > 20 and (rts == rts.max()).mean() > 0.05:
            raise log.make_error(
                f"the RT is {rts.max():g} on {(rts == rts.max()).sum()} trials. If that is the"
                f" deadline, give --missing {rts.max():g}."
            )
        return (rts > 0).map({True: GO, False: NO_GO})
    responses_by_key = dict.fromkeys(map("{:g}".format, mapping.missing), NO_GO) | {GO: GO}
    for key, name in mapping.codes.items():
        if name != GO and not _is_withheld(name):
            raise log.make_error(f"with --go, a code stands for go or no-go; got {key}={name}.")
        responses_by_key[normalize_code(key)] = GO if name == GO else NO_GO
    codes = normalize_codes(log.get_cells("response"))
    responses_by_key = dict.fromkeys(filter(_is_withheld, codes.unique()), NO_GO) | responses_by_key
    keys = sorted(set(codes.unique()) - responses_by_key.keys())
    has_go_key = any(responses_by_key.get(code) == GO for code in codes.unique())
    # A lone 0 or -1 is more likely the code of a withheld response than a key.
    if (len(keys) + has_go_key > 1 and keys) or keys in (["0"], ["-1"]):
        raise log.make_error(
            f"the response ({format_list(mapping.response)}) has the value(s) {format_list(keys)},"
            " and a go/no-go task has one key. Say what each means with --codes"
            " VALUE=go,VALUE=no-go."
        )
    return map_unique_values(codes, lambda code: responses_by_key.get(code, GO))
