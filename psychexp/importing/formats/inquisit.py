"""Inquisit writes a row for each trial element. A key is its scan code, and 0 is no response."""

import pandas as pd

from psychexp.files.tables import TextTable
from psychexp.importing.formats import screens
from psychexp.importing.formats.base import (
    Format,
    MappingProposal,
    ReadOptions,
    TableWithNotes,
    assign_columns,
    get_cells,
    make_column_matcher,
    number_consecutive_groups,
    propose_practice_filters,
)
from psychexp.importing.mapping.column_mapping import map_unique_values, normalize_code

_SUBJECT_COLUMNS = ("subject", "subjectid", "script.subjectid")
_SESSION_COLUMNS = ("session", "sessionid", "script.sessionid")
_CONTINUE_SCAN_CODES = frozenset({"57", "28"})  # space and enter


def _extract_trials(table: TextTable, options: ReadOptions) -> TableWithNotes:
    """Restore the first key of corrected responses, and join the screens into trials."""
    logged_keys = get_cells(table, "response")
    if "0" not in options.response_codes:
        logged_keys = logged_keys.mask(map_unique_values(logged_keys, normalize_code) == "0", "")
    run_number = number_consecutive_groups(
        get_cells(table, *options.subject_columns, *_SUBJECT_COLUMNS),
        get_cells(table, *_SESSION_COLUMNS),
    )
    keys = _restore_first_keys(table, logged_keys, run_number)
    table = assign_columns(table, {table.require_column("response"): keys})
    # The digit 1 has the scan code 2, so a rating is taken from the key's text if that is logged.
    key_text = get_cells(table, "responsetext")
    is_digit = key_text.str.fullmatch(r"\d") & (keys != "")
    trial_code = get_cells(table, "trialcode")
    screen_rows = screens.ScreenRows(
        screen_type=trial_code,
        response=keys.mask(is_digit, key_text),
        run_number=run_number,
        prompt_text=trial_code,
        continue_keys=_CONTINUE_SCAN_CODES,
    )
    trials, notes = screens.join_screens(table, screen_rows, options)
    corrected_count = int((keys != logged_keys).sum())
    notes["read as the other key, since the logged key corrected an error"] += corrected_count
    return trials, notes


def _restore_first_keys(table: TextTable, keys: pd.Series, run_number: pd.Series) -> pd.Series:
    """Return `keys` with the first press of each error that had to be corrected.

    Inquisit then logs the last key with `correct` = 0. Such a block is recognised by its two
    keys, of which each trial code has only one, although it has errors and correct trials.
    """
    scores = map_unique_values(get_cells(table, "correct"), normalize_code)
    rows = pd.DataFrame({"key": keys, "score": scores, "trial_code": get_cells(table, "trialcode")})
    rows = rows[(keys != "") & scores.isin(["0", "1"])]
    first_keys = keys.copy()
    for _, block in rows.groupby([run_number, get_cells(table, "blockcode")]):
        if block.key.nunique() > 2:  # instruction pages take other keys
            block = block[~block.key.isin(_CONTINUE_SCAN_CODES)]
        block_keys = block.key.unique()
        unique_counts = block.groupby("trial_code")[["key", "score"]].nunique()
        if len(block_keys) == 2 and unique_counts.key.max() == 1 and unique_counts.score.max() == 2:
            opposite_keys = dict(zip(block_keys, block_keys[::-1], strict=True))
            error_keys = block.key[block.score == "0"]
            first_keys[error_keys.index] = error_keys.map(opposite_keys)
    return first_keys


def _propose_mapping(table: TextTable) -> MappingProposal:
    proposal: MappingProposal = {
        "rt": "latency",
        "rt_unit": "ms",
        "session": table.find_column(*_SESSION_COLUMNS),
        "practice": propose_practice_filters(table, "^(block|trial)code$"),
    }
    if subject_column := table.find_column(*_SUBJECT_COLUMNS):
        proposal["subject"] = subject_column
    return proposal | screens.propose_confidence(table)


FORMAT = Format(
    name="inquisit",
    suffixes=(".iqdat",),
    matches_table=make_column_matcher("trialcode", "response", "latency"),
    extract_trials=_extract_trials,
    propose_mapping=_propose_mapping,
)
