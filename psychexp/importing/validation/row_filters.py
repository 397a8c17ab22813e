"""Drop the rows that convert to trials but are not trials: stale responses and other screens."""

import numpy as np
import pandas as pd

from psychexp.importing.conversion import convert_to_trials
from psychexp.importing.log import Log, is_rare
from psychexp.importing.validation.batch_checks import find_complementary_columns

# A key that is held down gives equal RTs below this.
MIN_REPEATED_RT_S = 0.1
# The minimum probability that successive trials agree in response and RT, at a resolution of 1 ms.
MIN_COINCIDENCE_PROBABILITY = 0.004
# An excess of repeats has this many times the expected count, and at most this p-value.
MIN_EXCESS_RATIO = 3
MAX_EXCESS_P_VALUE = 1e-5


def read_trials(log: Log) -> pd.DataFrame:
    """Convert `log` to trials, and remove from both the rows that are not trials."""
    filters = {
        "dropped as repeats of the previous row's response and RT": _find_stale_rows,
        "dropped as not trials (without the stimulus or label of the others)": _find_other_screens,
    }
    counts_before_conversion = log.row_counts.copy()
    trials = convert_to_trials(log)
    if log.format.is_native:
        return trials
    for reason, find_rows in filters.items():
        is_dropped = find_rows(log, trials)
        if is_dropped.any():
            log.row_counts = counts_before_conversion  # the next conversion counts its rows again
            log.keep_rows(~is_dropped, reason)
            counts_before_conversion = log.row_counts.copy()
            trials = convert_to_trials(log)
    return trials


def find_repeats(trials: pd.DataFrame) -> pd.Series:
    """Return the rows with the subject, session, response and RT of the previous row."""
    is_repeat = (trials.rt == trials.rt.shift()) & (trials.rt >= MIN_REPEATED_RT_S)
    row_indices = np.flatnonzero(is_repeat)
    keys = trials[["subject", "session", "response"]]
    is_equal = keys.iloc[row_indices].to_numpy() == keys.iloc[row_indices - 1].to_numpy()
    is_repeat.iloc[row_indices] = is_equal.all(axis=1)
    return is_repeat


def find_excess_repeats(trials: pd.DataFrame, is_repeat: pd.Series) -> pd.Series:
    """Return the rows of `is_repeat` in sessions that have more than coincidence explains.

    The probability of a coincidence is the fraction of a session's other trial pairs that agree
    in response and RT, so a coarse clock raises it.
    """
    if is_repeat.sum() < 3:
        return pd.Series(False, is_repeat.index)
    sessions = trials.groupby(["subject", "session"], sort=False).ngroup()
    other_trials = trials[["response", "rt"]].assign(session=sessions)
    other_trials = other_trials[~is_repeat & trials.rt.notna()]
    value_counts = other_trials.groupby(["session", "response", "rt"], sort=False).size()
    trial_counts = value_counts.groupby("session").sum()
    equal_pair_counts = (value_counts * (value_counts - 1)).groupby("session").sum()
    probabilities = equal_pair_counts / (trial_counts * (trial_counts - 1))
    probabilities = probabilities.clip(lower=MIN_COINCIDENCE_PROBABILITY)
    observed_counts = is_repeat.groupby(sessions).sum()
    expected_counts = probabilities * (trial_counts + observed_counts)
    # A nearly constant RT is a duration of the task, and is no evidence of repeats.
    unique_rt_counts = other_trials.groupby("session").rt.nunique().reindex(expected_counts.index)
    expected_counts = expected_counts[unique_rt_counts > 2]
    observed_counts = observed_counts[expected_counts.index]
    if _is_excess(observed_counts.sum(), expected_counts.sum()):
        return is_repeat & sessions.isin(observed_counts.index)
    excess_sessions = [
        session
        for session in observed_counts.index[observed_counts > 2]
        if _is_excess(observed_counts[session], expected_counts[session])
    ]
    return is_repeat & sessions.isin(excess_sessions)


def _is_excess(observed_count: float, expected_count: float) -> bool:
    """Test a count against its Poisson expectation, with the Chernoff bound as the p-value."""
    if observed_count <= MIN_EXCESS_RATIO * expected_count:
        return False
    log_p_value = (
        observed_count - expected_count - observed_count * np.log(observed_count / expected_count)
    )
    return bool(log_p_value < np.log(MAX_EXCESS_P_VALUE))


def _find_stale_rows(log: Log, trials: pd.DataFrame) -> pd.Series:
    """Return the repeats that --repeats drops, or that the log's format is known to contain."""
    mapping = log.mapping
    stale_values = log.format.stale_values if mapping.rt else None
    if mapping.repeats == "keep" or not (mapping.repeats or stale_values):
        return pd.Series(False, trials.index)
    is_repeat = find_repeats(trials)
    if stale_values:
        is_fresh, is_complete = stale_values.find_fresh_responses(log.table, log.get_columns("rt"))
        is_repeat &= ~is_fresh
        if is_complete:
            return is_repeat
    if not mapping.repeats:
        is_repeat = find_excess_repeats(trials, is_repeat)
    # Among copies, a repeat with another stimulus is a coincidence, unless those are in excess too.
    has_new_stimulus = (trials.stimulus != "") & (trials.stimulus != trials.stimulus.shift())
    is_copy = is_repeat & ~has_new_stimulus
    is_excess = find_excess_repeats(trials[~is_copy], is_repeat[~is_copy])
    return is_copy | is_excess.reindex(trials.index, fill_value=False)


def find_missing_stimuli(trials: pd.DataFrame) -> pd.Series:
    """Return the rows without a stimulus. Among image names, rare HTML counts as missing."""
    html_stimuli = [name for name in trials.stimulus.unique() if "<" in name]
    is_html = trials.stimulus.isin(html_stimuli)
    return (trials.stimulus == "") | (is_html & is_rare(is_html))


def _find_other_screens(log: Log, trials: pd.DataFrame) -> pd.Series:
    """Return the test rows that lack the stimulus and the label which the answered trials have.

    An answered row must lack both. Many such rows, or rows that fill another column, may be a
    block with separate columns, and are left to the checks.
    """
    is_test = trials.phase == "test"
    is_answered = is_test & (trials.response != "")
    missing_masks = {"stimulus": find_missing_stimuli(trials), "label": trials.label == ""}
    required_roles = [
        role
        for role, is_missing in missing_masks.items()
        if log.get_columns(role)
        and role not in log.mapping.partial
        and is_rare(is_missing[is_answered])
    ]
    is_missing_both = is_test & missing_masks["stimulus"] & missing_masks["label"]
    if not required_roles or not is_missing_both.any():
        return pd.Series(False, trials.index)
    is_answered_missing_both = is_missing_both[is_answered]
    if len(required_roles) == 2 and not find_complementary_columns(log, is_answered_missing_both):
        return is_missing_both
    if is_answered_missing_both.any():
        return pd.Series(False, trials.index)
    return is_missing_both
