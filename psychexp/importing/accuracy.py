"""Parse the column that records whether each response was correct."""

import numpy as np
import pandas as pd

from psychexp.formatting import format_list
from psychexp.importing.log import Log
from psychexp.importing.mapping.column_classification import (
    CORRECT_CODES,
    CORRECT_REJECTION_CODES,
    ERROR_CODES,
    FALSE_ALARM_CODES,
    get_levels,
    normalize_codes,
)

_TIMEOUT_CODES = ("timeout", "too slow", "no response")
_SCORES_BY_STATUS = {"1": 1.0, "2": 0.0, "3": np.nan}  # as PsyToolkit logs them


def read_scores(log: Log, mask: pd.Series) -> pd.Series:
    """Return 1 for a correct response and 0 for an error, on the rows of `mask`.

    Other rows, and trials without a score or a response, are NaN.

    Raises:
        UserError: If the accuracy column has an unknown value.
    """
    codes = normalize_codes(log.get_cells("accuracy")).where(mask, "")
    levels = get_levels(codes)
    scores = dict.fromkeys(CORRECT_CODES, 1.0) | dict.fromkeys(ERROR_CODES, 0.0)
    scores |= dict.fromkeys(["", *_TIMEOUT_CODES], np.nan)
    has_detection_codes = bool(levels & (CORRECT_REJECTION_CODES | FALSE_ALARM_CODES))
    if log.mapping.derives_response and not (has_detection_codes or log.mapping.go):
        scores["miss"] = np.nan  # outside signal detection, a miss is a timeout
    is_status = not log.mapping.header or log.get_columns("accuracy") == [
        log.table.find_column("status")
    ]
    if is_status and levels <= _SCORES_BY_STATUS.keys():
        scores |= _SCORES_BY_STATUS
        description = "read as errors (accuracy 2) or timeouts (accuracy 3), as in PsyToolkit"
        log.row_counts[description] += int(codes.isin(["2", "3"]).sum())
    is_unknown = ~codes.isin(scores.keys())
    if is_unknown.any():
        raise log.make_error(
            f"the accuracy ({format_list(log.mapping.accuracy)}) is {codes[is_unknown].iloc[0]} in"
            f" row {is_unknown.idxmax()}, not 1 or 0. Name another column with --accuracy, or give"
            " --accuracy none."
        )
    return codes.map(scores).astype(float)
