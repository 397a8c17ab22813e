"""How often the group's interval for a category's score contains the true value."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from psychexp.analysis.confusion.group import estimate_group_scores
from psychexp.analysis.confusion.subjects import tabulate_subject_scores
from support.task_trials import FAMILIES, simulate_task

# The options of `simulate_task`.
CATEGORY_CASES = {
    "30 subjects, 60 stimuli": {"subject_count": 30, "stimulus_counts": (60, 0)},
    "6 subjects, biased": {"subject_count": 6, "stimulus_counts": (60, 0), "bias": 0.6},
    "30 subjects, 15 stimuli that differ widely, twice each": {
        "subject_count": 30,
        "stimulus_counts": (15, 15),
        "strength_sd": 0.6,
        "bias_sd": 0.3,
    },
    "12 subjects, 95% correct": {"subject_count": 12, "stimulus_counts": (60, 0), "strength": 2.8},
}


def compute_true_values(options, rng):
    """Return the first category's true hit rate, unbiased hit rate and d′.

    The rates are expected values at the design's trial count, so each of many subjects gets new
    stimuli. d′ is the mean over subjects with so many trials that their rates are nearly exact.
    """
    large_options = options | {"subject_count": 500, "stimulus_counts": (3000, 0)}
    trials = simulate_task("categories", rng, **large_options)
    is_signal = (trials.label == FAMILIES[0]).to_numpy().reshape(500, -1)
    is_chosen = (trials.response == FAMILIES[0]).to_numpy().reshape(500, -1)
    is_hit = is_signal & is_chosen
    hit_rates = (is_hit.sum(axis=1) + 0.5) / 1001
    false_alarm_rates = ((is_chosen & ~is_signal).sum(axis=1) + 0.5) / 2001
    shape = (500, -1, sum(options["stimulus_counts"]))
    hits, signals, responses = (
        values.reshape(shape).sum(axis=2) for values in (is_hit, is_signal, is_chosen)
    )
    return {
        "hit_rate": is_hit.sum() / is_signal.sum(),
        "unbiased_hit_rate": (hits**2 / (signals * np.maximum(responses, 1))).mean(),
        "d_prime": (ndtri(hit_rates) - ndtri(false_alarm_rates)).mean(),
    }


def measure_category_coverage(options, study_count, seed=0):
    """Return for each measure the fraction of the intervals that contain its true value."""
    true_values = pd.Series(compute_true_values(options, np.random.default_rng(seed)))
    rows = []
    for index in range(study_count):
        trials = simulate_task("categories", np.random.default_rng([seed, index]), **options)
        units = {"stimuli": pd.factorize(trials.stimulus)[0]}
        scores = estimate_group_scores(trials, tabulate_subject_scores(trials, FAMILIES), units)
        scores = scores[scores.category == FAMILIES[0]].set_index("measure").loc[true_values.index]
        is_covered = (scores.low < true_values) & (true_values < scores.high)
        rows.append(is_covered.astype(float).where(scores.low.notna()))
    return pd.DataFrame(rows).mean()
