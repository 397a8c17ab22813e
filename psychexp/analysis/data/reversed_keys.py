"""The groups of trials whose responses are reliably below chance, unlike those of the others."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import bdtr

from psychexp.analysis.data.scores import compute_chance_rates, count_confusions
from psychexp.analysis.data.selection import find_adaptive_trials
from psychexp.protocol.tasks import Task
from psychexp.stats.detection import compute_detection_measures, run_below_chance_test
from psychexp.stats.reversal import estimate_reversal_probability

REVERSAL_ALPHA = 0.001
# A short session cannot reach `REVERSAL_ALPHA`, so there the size of the reversal counts too.
LARGE_REVERSAL_ALPHA = 0.01
LARGE_REVERSAL_D_PRIME = -1.35


def find_reversed_keys(trials: pd.DataFrame, key_columns: list[str], task: Task) -> np.ndarray:
    """Return a mask of the groups of answered `trials`, in the order in which they first occur.

    Exchanging two keys of several leaves overall accuracy at or above chance, so each pair of
    options is tested too.
    """
    group_indices = trials.groupby(key_columns, sort=False, observed=True).ngroup().to_numpy()
    is_reversed = np.zeros(group_indices.max(initial=-1) + 1, bool)
    trials = trials.assign(label=trials.label.mask(find_adaptive_trials(trials), ""))
    if (trials.label == "").all():
        return is_reversed
    counts = count_confusions(trials, group_indices, task.options)
    pairs = list(combinations(range(len(task.options)), 2))
    for pair in pairs:
        is_reversed |= _find_reversed_pair(counts[:, pair][:, :, pair], len(pairs))
    if len(pairs) != 1:
        is_reversed |= _find_low_accuracy(trials, group_indices, task)
    return is_reversed


def _find_reversed_pair(counts: np.ndarray, test_count: int) -> np.ndarray:
    """Return which groups are reliably below chance on two options, and mirror the other groups.

    `counts` is groups × 2 labels × 2 responses. p is multiplied by `test_count` (Bonferroni).
    """
    (rejections, false_alarms), (misses, hits) = counts.transpose(1, 2, 0)
    noise_counts, signal_counts = counts.sum(axis=2).T
    measures = compute_detection_measures(hits, signal_counts, false_alarms, noise_counts)
    d_prime = measures.d_prime.to_numpy()
    p = np.ones(len(counts))
    for index in np.flatnonzero(d_prime < 0):
        outcomes = (hits[index], misses[index], false_alarms[index], rejections[index])
        p[index] = test_count * run_below_chance_test(*outcomes)
    is_large = (p < LARGE_REVERSAL_ALPHA) & (d_prime < LARGE_REVERSAL_D_PRIME)
    is_reversed = (p < REVERSAL_ALPHA) | is_large
    if is_reversed.any():
        is_defined = np.isfinite(d_prime)
        # The sampling variance of d′ at chance, which lies between a session and its mirror image.
        variance = np.pi / 2 * (1 / signal_counts[is_defined] + 1 / noise_counts[is_defined])
        probability = estimate_reversal_probability(d_prime[is_defined], variance)
        is_reversed[is_defined] &= probability > 0.5
    return is_reversed


def _find_low_accuracy(trials: pd.DataFrame, group_indices: np.ndarray, task: Task) -> np.ndarray:
    """Return which groups are reliably below chance, provided that the median group is above it."""
    is_labelled = (trials.label != "").to_numpy()
    trial_counts = np.bincount(group_indices, is_labelled).astype(int)
    correct_counts = np.bincount(group_indices, is_labelled & (trials.response == trials.label))
    chance_counts = np.bincount(group_indices, is_labelled * compute_chance_rates(trials, task))
    p = bdtr(correct_counts, trial_counts, chance_counts / np.maximum(trial_counts, 1))
    return (p < REVERSAL_ALPHA) & (np.median(correct_counts - chance_counts) > 0)
