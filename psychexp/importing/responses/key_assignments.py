"""Infer which of more than two categories each key stood for, separately for each session."""

from collections.abc import Iterator

import pandas as pd

from psychexp.formatting import format_list
from psychexp.importing.log import Log
from psychexp.importing.mapping.column_classification import (
    CORRECT_CODES,
    ERROR_CODES,
    get_levels,
    is_accuracy_column,
    is_auxiliary_name,
    is_correct_response_name,
    normalize_codes,
)
from psychexp.importing.mapping.column_mapping import map_unique_values, normalize_code
from psychexp.importing.subject_ids import read_session_names, read_subject_ids
from psychexp.protocol.tasks import MAX_CATEGORIES

_MAX_ERROR_FRACTION = 0.8  # of one subject's trials with one label that are logged as correct


def decode_keys(log: Log) -> None:
    """Replace the responses of `log` with labels, if they are keys whose meaning it determines.

    The evidence is a column with the accuracy or the correct key. Without one, nothing changes.

    Raises:
        UserError: The evidence leaves the meaning of a key open.
    """
    mapping = log.mapping
    if any(mapping.codes.values()) or mapping.derives_response or mapping.midpoint is not None:
        return
    names = {normalize_code(code): name for code, name in mapping.label_codes.items()}
    label_cells = map_unique_values(
        log.get_cells("label"), lambda cell: names.get(normalize_code(cell), cell)
    )
    labels = normalize_codes(label_cells)
    if not 2 < len(get_levels(labels)) <= MAX_CATEGORIES:
        return
    keys = normalize_codes(log.get_cells("response"))
    keys = keys.mask(keys.isin(normalize_codes(pd.Series([*mapping.codes, ""]))), "")
    # With two keys, the third label is a typo or an ambiguous stimulus.
    if len(get_levels(keys)) <= 2:
        return
    for column, correct_keys, is_error in _list_evidence(log, keys):
        if (correct_keys == labels)[(correct_keys != "") & (labels != "")].all():
            return  # the responses are the labels already
        subjects = read_subject_ids(log)
        trials = pd.DataFrame({"subject": subjects, "key": keys, "label": labels})
        trials["session"] = subjects.groupby(
            [subjects, read_session_names(log, subjects)], sort=False
        ).ngroup()
        assignments = trials.assign(key=correct_keys)[(correct_keys != "") & (labels != "")]
        assignments = assignments.drop_duplicates()
        if any(assignments.duplicated(["session", name]).any() for name in ("key", "label")):
            continue
        responses = _look_up_keys(trials, assignments)
        if (responses == labels)[is_error].any():
            continue
        responses = _complete_by_elimination(log, trials, assignments, responses, column)
        cells_by_label = label_cells.groupby(labels).first()
        log.set_cells("response", responses.map(cells_by_label).fillna(""))
        description = f"with the key's category inferred from {column}, for each session"
        log.row_counts[description] += int((keys != "").sum())
        return


def check_key_assignments(log: Log, trials: pd.DataFrame) -> None:
    """Raise `UserError` if a subject's trials that the log shows as correct are read as errors."""
    keys = normalize_codes(log.get_cells("response"))
    is_scored = (trials.label != "") & (trials.response != "")
    for column, correct_keys, _ in _list_evidence(log, keys):
        correct_trials = trials[is_scored & (keys == correct_keys)]
        is_error = correct_trials.label != correct_trials.response
        error_fractions = is_error.groupby([correct_trials.subject, correct_trials.label]).mean()
        subjects = error_fractions[error_fractions > _MAX_ERROR_FRACTION].index.unique("subject")
        if len(subjects):
            raise log.make_error(
                f"for subject {format_list(subjects)}, {column} shows responses as correct that the"
                " mapping reads as errors. Check --label and --codes. If the keys differ between"
                " subjects, import without --codes, so that they are inferred."
            )


def _list_evidence(log: Log, keys: pd.Series) -> Iterator[tuple[str, pd.Series, pd.Series]]:
    """Yield a column's name, each row's correct key or "", and the mask of the logged errors."""
    accuracy_columns = log.get_columns("accuracy")
    for name in accuracy_columns or log.get_unused_columns():
        if not accuracy_columns and is_auxiliary_name(name):
            continue
        cells = log.table.cells[name]
        if len(cells.head(1000).unique()) > 2 * MAX_CATEGORIES:
            continue
        codes = normalize_codes(cells)
        if accuracy_columns or is_accuracy_column(name, codes):
            if codes.isin(CORRECT_CODES).any():
                yield name, keys.where(codes.isin(CORRECT_CODES), ""), codes.isin(ERROR_CODES)
        elif is_correct_response_name(name) and len(get_levels(codes) & get_levels(keys)) > 2:
            yield name, codes, pd.Series(False, codes.index)


def _look_up_keys(trials: pd.DataFrame, assignments: pd.DataFrame) -> pd.Series:
    """Return the label that `assignments` gives each trial's key in its session, or NaN."""
    pairs = trials[["session", "key"]].merge(assignments, "left", ["session", "key"])
    return pairs.label.set_axis(trials.index)


def _complete_by_elimination(
    log: Log, trials: pd.DataFrame, assignments: pd.DataFrame, responses: pd.Series, column: str
) -> pd.Series:
    """Return `responses` with the keys that were never correct in their session.

    Such a key has the one unassigned label, if it is the one unassigned key of the task.
    """
    responses = responses.astype(object)
    open_trials = trials[responses.isna() & (trials.key != "")]
    labels = get_levels(trials.label)
    for session, session_trials in open_trials.groupby("session"):
        open_keys = session_trials.key.unique()
        open_labels = labels - set(assignments.label[assignments.session == session])
        is_task_key = open_keys[0] in set(assignments.key)
        if len(open_keys) > 1 or len(open_labels) != 1 or not is_task_key:
            raise log.make_error(
                f"{column} does not show what the key(s) {format_list(open_keys)} meant for subject"
                f" {session_trials.subject.iloc[0]}, first in row {session_trials.index[0]}. Give"
                " --codes KEY= for a stray key, or --codes KEY=CATEGORY for every key."
            )
        responses[session_trials.index] = open_labels.pop()
    return responses
