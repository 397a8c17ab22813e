"""Detect a mapping that misreads a batch although every cell could be parsed."""

import re

import pandas as pd

from psychexp.files.tables import TextTable
from psychexp.formatting import format_list
from psychexp.importing.log import Batch, Log, is_rare
from psychexp.importing.mapping.column_classification import CORRECT_CODES, normalize_codes
from psychexp.importing.mapping.column_mapping import (
    find_filled_cells,
    get_first_item,
    get_unique_values,
    map_unique_values,
    normalize_code,
)
from psychexp.importing.responses.key_assignments import check_key_assignments
from psychexp.protocol.tasks import GO

# The roles that a log may lack, with their names in messages.
_OPTIONAL_ROLES = {"stimulus": "image", "label": "label", "rt": "RT", "confidence": "confidence"}
# In an easy task, this many trials can all be correct.
MAX_ERROR_FREE_TRIAL_COUNT = 50
_COMPONENT_RESPONSE_PATTERN = re.compile(r"\.(keys|RESP)$|^response_")
_MIN_FILLED_FRACTION = 0.9  # of the rows without a value, which a complementary column fills
_MIN_REVERSED_FRACTION = 0.9  # of a subject's trials, which contradict the logged accuracy


def check_batch(batch: Batch, manifest_labels: dict[str, str]) -> None:
    """Raise `UserError` for reversed keys, for a partly missing role, or for no errors at all.

    `manifest_labels` has the label of each stimulus in the study's set, if it has a set.
    """
    for log, trials in batch:
        if len(log.task.options) > 2:
            check_key_assignments(log, trials)
        _check_logged_accuracy(log, trials)
        _check_missing_responses(log, trials.response[trials.phase == "test"] == "")
    answered_batch = [
        (log, trials[(trials.phase == "test") & (trials.response != "")])
        for log, trials in batch
        if not log.format.is_native
    ]
    for role in _OPTIONAL_ROLES:
        _check_role_filled(answered_batch, role, manifest_labels)
    batches_by_response: dict[tuple[str, ...], Batch] = {}
    for log, trials in answered_batch:
        batches_by_response.setdefault(log.mapping.response, []).append((log, trials))
    for response_batch in batches_by_response.values():
        _check_errors_present(response_batch, manifest_labels)


def find_complementary_columns(log: Log, is_missing: pd.Series) -> list[str]:
    """Return the unused columns that are filled on the rows of `is_missing`, and few others."""
    if is_missing.sum() < 3 or is_missing.all():
        return []
    cells = log.table.cells
    missing_rows = is_missing.index[is_missing]
    other_rows = is_missing.index[~is_missing]
    return [
        name
        for name in log.get_unused_columns()
        if find_filled_cells(cells[name][missing_rows]).mean() > _MIN_FILLED_FRACTION
        and cells[name][missing_rows].nunique() > 1
        and _is_rarely_filled(cells[name], other_rows)
    ]


def _is_rarely_filled(cells: pd.Series, rows: pd.Index) -> bool:
    """Return whether `cells` is filled on less than a tenth of `rows`."""
    # Testing the first eighth first is enough to reject a full column.
    row_subsets = (rows[: len(rows) // 8], rows)
    return all(find_filled_cells(cells[subset]).sum() < len(rows) / 10 for subset in row_subsets)


def _check_logged_accuracy(log: Log, trials: pd.DataFrame) -> None:
    """Detect swapped keys from the accuracy that PsychoPy and E-Prime log for each response."""
    components = [name.rpartition(".")[0] for name in log.get_columns("response")]
    component_columns = [
        log.table.find_column(f"{name}.corr", f"{name}.ACC") for name in components
    ]
    accuracy_columns = log.get_columns("accuracy") or component_columns
    if not all(accuracy_columns):
        return
    trials = trials[(trials.response != "") & (trials.label != "")]
    if trials.empty:
        return
    logged_scores = log.table.cells.loc[trials.index, accuracy_columns].apply(normalize_codes)
    is_logged_correct = logged_scores.isin(CORRECT_CODES).any(axis=1)
    is_mismatch = is_logged_correct != (trials.label == trials.response)
    mismatch_fractions = is_mismatch.groupby(trials.subject).mean()
    reversed_subjects = mismatch_fractions.index[mismatch_fractions > _MIN_REVERSED_FRACTION]
    if is_logged_correct.any() and len(reversed_subjects):
        option = "--go" if log.mapping.go else "--codes"
        raise log.make_error(
            f"for subject {format_list(reversed_subjects)}, {accuracy_columns[0]} says the opposite"
            f" of the mapping about which responses are right. Check {option}, and name those"
            " who had the keys the other way round with --swap."
        )


def _check_missing_responses(log: Log, is_missing: pd.Series) -> None:
    """Raise `UserError` if another component logged the task's keys on the rows of `is_missing`."""
    if not is_missing.any() or "response" in log.mapping.partial:
        return
    other_response_columns = list(
        filter(_COMPONENT_RESPONSE_PATTERN.search, log.get_unused_columns())
    )
    if not other_response_columns:
        return
    missing_rows = TextTable(log.table.path, log.table.cells.loc[is_missing.index[is_missing]])
    task_keys = {
        normalize_code(cell)
        for role in ("response", "label")
        for cell in log.get_cells(role).unique()
    }
    for name in other_response_columns:
        keys = set(map(normalize_code, get_unique_values(missing_rows, name)))
        if (
            len(keys) > 1
            and keys <= task_keys
            and find_filled_cells(missing_rows.cells[name]).mean() > _MIN_FILLED_FRACTION
        ):
            raise log.make_error(
                f"{is_missing.sum()} of {len(is_missing)} test trials have no response in"
                f" {format_list(log.get_columns('response'))}, but have one in {name}. Add"
                f" --response {name}, with --first-press if one corrects the other, or give"
                " --partial response."
            )


def _check_role_filled(batch: Batch, role: str, manifest_labels: dict[str, str]) -> None:
    """Raise `UserError` if some rows have `role`, but more than a few trials of `batch` lack it."""
    batch = [(log, trials) for log, trials in batch if log.get_columns(role)]
    # Practice rows count here, so that a column which only they fill is not taken as empty.
    if not any(log.get_filled_mask(role).any() for log, _ in batch):
        return
    for log, trials in batch:
        if role in log.mapping.partial:
            continue
        is_go_no_go = log.task.kind == "go-no-go"
        if is_go_no_go and role in ("rt", "confidence"):
            trials = trials[trials.response == GO]
        is_missing = ~log.get_filled_mask(role).loc[trials.index]
        if is_go_no_go and role == "label":  # an empty correct key denotes no-go
            is_missing = trials.label == ""
        if role == "label" and is_missing.any():
            is_missing &= ~trials.stimulus.isin(manifest_labels.keys())
        if not is_missing.any():
            continue
        complementary_columns = find_complementary_columns(log, is_missing)
        if complementary_columns:
            detail = f" Just those rows fill {format_list(complementary_columns)}."
        elif is_rare(is_missing) or (
            role == "label" and _has_unlabelled_stimuli(trials, is_missing)
        ):
            continue
        else:
            detail = ""
        raise log.make_error(
            f"{is_missing.sum()} of {len(is_missing)} answered test trials have no"
            f" {_OPTIONAL_ROLES[role]} in {format_list(log.get_columns(role))}, first in row"
            f" {is_missing.idxmax()}.{detail} Name every column that contains it by repeating"
            f" --{role}, or give --partial {role} if these trials have none. If they are not test"
            " trials, use --practice or --only."
        )


def _has_unlabelled_stimuli(trials: pd.DataFrame, is_missing: pd.Series) -> bool:
    """Return whether the label is missing for particular stimuli, and not for one block."""
    unlabelled_stimuli = set(trials.stimulus[is_missing])
    if "" in unlabelled_stimuli or not unlabelled_stimuli.isdisjoint(trials.stimulus[~is_missing]):
        return False
    gap_count = (is_missing & ~is_missing.shift(fill_value=False)).sum()
    session_count = len(trials.loc[is_missing, ["subject", "session"]].drop_duplicates())
    return bool(gap_count > session_count)


def _check_errors_present(batch: Batch, manifest_labels: dict[str, str]) -> None:
    """Raise `UserError` if the response column has no error: it is the label or a correction."""
    labelled_rows_by_log = []
    for log, trials in batch:
        labels = trials.label
        if manifest_labels:
            labels = labels.where(labels != "", trials.stimulus.map(manifest_labels)).fillna("")
        has_label = labels != ""
        if log.mapping.all_correct or (has_label & (labels != trials.response)).any():
            return
        labelled_rows_by_log.append((log, trials.index[has_label]))

    trial_count = sum(len(rows) for _, rows in labelled_rows_by_log)
    for log, rows in labelled_rows_by_log:
        response_columns = log.get_columns("response")
        if alternatives := _find_alternative_responses(log, rows):
            options = " ".join(
                f"--response {name}" for name in [alternatives[0], *response_columns]
            )
            remedy = (
                f"{format_list(alternatives)} contains other answers. Name the right column with"
                f" --response, or if errors had to be corrected, give {options} --first-press."
            )
        elif trial_count > MAX_ERROR_FREE_TRIAL_COUNT:
            remedy = "If it is the correct key, or a forced correction, name another --response."
        else:
            continue
        raise log.make_error(
            f"the response ({format_list(response_columns)}) equals the label on all {trial_count}"
            f" test trials. {remedy} If nobody erred, give --all-correct."
        )


def _find_alternative_responses(log: Log, rows: pd.Index) -> list[str]:
    """Return the unused columns that hold the response keys on `rows`, but differ on some."""
    if log.mapping.derives_response:
        return []
    responses = map_unique_values(log.get_cells("response")[rows], normalize_code)
    alternatives = []
    for name in log.get_unused_columns():
        cells = log.table.cells[name][rows]
        keys = map_unique_values(
            cells[find_filled_cells(cells)], lambda cell: normalize_code(get_first_item(cell))
        )
        is_constant = len(keys) == len(rows) and keys.nunique() == 1
        if (
            not is_constant
            and set(keys) <= set(responses)
            and (keys != responses[keys.index]).any()
        ):
            alternatives.append(name)
    return alternatives
