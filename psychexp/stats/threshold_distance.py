"""The slope of a measure on the distance from a subject's threshold, in adaptive tracks."""

import numpy as np
import pandas as pd

from psychexp.stats.crossed import CrossedSample
from psychexp.stats.differences import TTestResult, run_t_test
from psychexp.stats.slopes import estimate_slope

MIN_SUBJECTS = 3
MIN_TRACK_TRIALS = 10


def estimate_distance_slope(
    values: np.ndarray, distances: np.ndarray, trials: pd.DataFrame
) -> tuple[TTestResult, int]:
    """Return the test of the slope of `values` on `distances`, and the number of subjects in it.

    `trials` has `subject_index`, `track`, `session`, `trial`, `stimulus` and `positive`. Within
    each track and session, both variables are first adjusted for the response and for a smooth
    function of the trial number. Subjects and stimuli are random.
    """
    variables = np.column_stack([values, distances])
    trial_numbers = trials.trial.to_numpy()
    responses = trials.positive.to_numpy(float)
    residuals = np.full(variables.shape, np.nan)
    for rows in trials.groupby(["track", "session"]).indices.values():
        if len(rows) < MIN_TRACK_TRIALS:
            continue
        order = trial_numbers[rows].argsort().argsort() + 1.0
        design = np.column_stack([order**0, order, np.log(order), 1 / order, responses[rows]])
        coefficients = np.linalg.lstsq(design, variables[rows], rcond=None)[0]
        residuals[rows] = variables[rows] - design @ coefficients

    is_used = np.isfinite(residuals).all(axis=1)
    subjects = trials.subject_index.to_numpy()[is_used]
    subject_count = len(set(subjects))
    if subject_count < MIN_SUBJECTS:
        return run_t_test(np.nan, np.nan, np.nan), subject_count
    stimuli = pd.factorize(trials.stimulus[is_used])[0]
    sample = CrossedSample.from_codes(subjects, stimuli, np.zeros_like(subjects))
    return estimate_slope(sample, *residuals[is_used].T), subject_count
