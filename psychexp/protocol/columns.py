"""The columns of trials.csv, and the names that a condition cannot have."""

from typing import Any

import numpy as np

# Each column of trials.csv, with the value that stands for "not recorded".
TRIAL_COLUMN_DEFAULTS: dict[str, Any] = {
    "subject": "",
    "session": 1,
    "trial": 0,
    "phase": "test",
    "block": 1,
    "stimulus": "",
    "label": "",
    "response": "",
    "rt": np.nan,
    "confidence": np.nan,
    "key": "",
    "confidence_rt": np.nan,
    "onset": np.nan,
    "duration": np.nan,
    "dropped_frames": np.nan,
    "longest_interval": np.nan,
    "early_keys": np.nan,
    "stray_keys": np.nan,
    "two_keys": False,
    "shown_again": False,
    "feedback": False,
    "origin": "",
}
# The further columns of a study whose targets carry noise. Both are text, and empty without noise.
NOISE_SEED = "noise_seed"
NOISE_CHECKSUM = "noise_checksum"
NOISE_COLUMNS = (NOISE_SEED, NOISE_CHECKSUM)
# The names above, and those of the columns that the analysis and the export add.
_RESERVED_NAMES = {
    *TRIAL_COLUMN_DEFAULTS,
    *NOISE_COLUMNS,
    "condition",
    "error",
    "excluded",
    "face",
    "level",
    "positive",
    "response_time",
    "row",
    "rt_median",
    "rt_outlier",
    "stim_file",
    "who",
}


def escape_condition_name(name: str) -> str:
    """Return the column of the condition `name`, with a prefix if that name is reserved."""
    return f"condition_{name}" if name in _RESERVED_NAMES else name
