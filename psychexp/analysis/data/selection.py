"""Adaptive trials, whose stimulus a schedule selected from the earlier responses.

A likelihood is as valid on them as on random trials. An average over them describes the schedule
as much as the subject, so averages use only the random trials.
"""

import pandas as pd

from psychexp.errors import UnavailableError
from psychexp.protocol.selection import INFORMATIVE, QUEST, RANDOM, SELECTION

_MIN_PRECISE_TRIALS = 30  # random trials for each subject; with fewer, the warning says so


def has_selection_column(trials: pd.DataFrame) -> bool:
    """Return whether `trials` records each trial's selection method.

    An imported log may have an unrelated condition of the same name.
    """
    return SELECTION in trials and bool(trials[SELECTION].isin([RANDOM, INFORMATIVE, QUEST]).any())


def find_adaptive_trials(trials: pd.DataFrame) -> pd.Series:
    """Return a mask of the adaptive trials."""
    if not has_selection_column(trials):
        return pd.Series(False, trials.index)
    return ~trials[SELECTION].isin([RANDOM, ""])


def select_random_trials(trials: pd.DataFrame) -> pd.DataFrame:
    """Return `trials` without the adaptive ones."""
    return trials[~find_adaptive_trials(trials)] if has_selection_column(trials) else trials


def require_random_trials(trials: pd.DataFrame) -> None:
    """Raise `UnavailableError` if any of `trials` is adaptive."""
    if find_adaptive_trials(trials).any():
        raise UnavailableError(
            "This needs a random sample of the images, and a schedule chose them."
        )


def list_adaptive_warnings(trials: pd.DataFrame) -> list[str]:
    """Return a warning that averages omit the adaptive `trials`, if there are any."""
    adaptive_count = int(find_adaptive_trials(trials).sum())
    if not adaptive_count:
        return []
    prefix = (
        f"An adaptive schedule selected the images of {adaptive_count:,} of {len(trials):,} test"
        " trials. d′, bias, accuracy, mean RT and confidence"
    )
    if adaptive_count == len(trials):
        return [f"{prefix} are therefore not reported, since they would reflect its selection."]
    mean_count = (len(trials) - adaptive_count) / trials.subject.nunique()
    warning = (
        f"{prefix} come from the random trials alone, about {mean_count:.0f} for each subject."
    )
    if mean_count < _MIN_PRECISE_TRIALS:
        warning += " So few give rough figures, and too low a d′ for a good subject."
    return [warning]
