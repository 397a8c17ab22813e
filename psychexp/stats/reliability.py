"""The noise ceiling of a rank correlation with the stimuli's choices, from split halves.

`positive_counts` counts the choices of the second category, out of `trial_counts`.
"""

import numpy as np
from scipy.special import expit, log_expit

from psychexp.stats.association import compute_correlation
from psychexp.stats.summaries import divide_or_nan

SPLIT_COUNT = 50
SIMULATED_STIMULUS_COUNT = 100_000
# The stimuli's true logits are modelled as a mixture of normals with these means and this SD.
_COMPONENT_MEANS = np.arange(-7, 7.01, 0.5)
_COMPONENT_SD = 0.4
_LOGITS = np.arange(-8.5, 8.51, 0.1)
_EM_STEPS = 200


def estimate_rank_ceiling(
    positive_counts: np.ndarray, trial_counts: np.ndarray, rng: np.random.Generator
) -> float:
    """Return the Spearman correlation that the true probabilities would have with the choices.

    The counts are subjects × stimuli. Each stimulus's subjects are split into halves. If most
    stimuli have only one subject, which may be pooled data, their trials are split instead.
    """
    subject_counts = np.count_nonzero(trial_counts, axis=0)
    has_several_subjects = (subject_counts > 1).sum() >= (subject_counts == 1).sum()
    split_halves = _split_subjects if has_several_subjects else _split_trials
    correlations = np.array(
        [
            compute_correlation(*split_halves(positive_counts, trial_counts, rng))
            for _ in range(SPLIT_COUNT)
        ]
    )
    if np.isnan(correlations).all():
        return np.nan
    correction = _estimate_tie_correction(
        positive_counts.sum(axis=0), trial_counts.sum(axis=0), rng
    )
    return min(correction * apply_spearman_brown(np.nanmean(correlations)) ** 0.5, 1.0)


def _estimate_tie_correction(
    positive_counts: np.ndarray, trial_counts: np.ndarray, rng: np.random.Generator
) -> float:
    """Return the ratio of the true ceiling to its split-half estimate, in simulated stimuli.

    Unanimous stimuli tie in both halves, which counts as agreement although their true order is
    unknown. The simulation is fitted to the counts, which have an element for each stimulus.
    """
    has_trials = trial_counts > 0
    density = _fit_logit_density(positive_counts[has_trials], trial_counts[has_trials])
    step = _LOGITS[1] - _LOGITS[0]
    logits = rng.choice(_LOGITS, SIMULATED_STIMULUS_COUNT, p=density)
    logits += rng.uniform(-step / 2, step / 2, SIMULATED_STIMULUS_COUNT)
    simulated_trial_counts = rng.choice(
        trial_counts[has_trials].astype(int), (1, SIMULATED_STIMULUS_COUNT)
    )
    simulated_positive_counts = rng.binomial(simulated_trial_counts, expit(logits))
    halves = _split_trials(simulated_positive_counts, simulated_trial_counts, rng)
    estimate = apply_spearman_brown(compute_correlation(*halves)) ** 0.5
    ceiling = compute_correlation(logits, (simulated_positive_counts / simulated_trial_counts)[0])
    return ceiling / estimate if estimate > 0 and ceiling > 0 else 1.0


def _fit_logit_density(positive_counts: np.ndarray, trial_counts: np.ndarray) -> np.ndarray:
    """Return the probability of each of _LOGITS among the stimuli, by expectation–maximisation."""
    components = np.exp(-(((_LOGITS - _COMPONENT_MEANS[:, None]) / _COMPONENT_SD) ** 2) / 2)
    components /= components.sum(axis=1, keepdims=True)
    log_likelihood = np.outer(positive_counts, log_expit(_LOGITS))
    log_likelihood += np.outer(trial_counts - positive_counts, log_expit(-_LOGITS))
    likelihood = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True)) @ components.T
    weights = np.full(len(components), 1 / len(components))
    for _ in range(_EM_STEPS):
        weights *= (1 / (likelihood @ weights)) @ likelihood / len(likelihood)
    return weights @ components


def apply_spearman_brown(r: float) -> float:
    """Return the Spearman–Brown reliability for the split-half correlation `r`, or 0 if r ≤ 0."""
    return float(2 * r / (1 + r)) if r > 0 else 0.0


def _split_subjects(
    positive_counts: np.ndarray, trial_counts: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each stimulus's mean proportion of positive choices in two halves of its subjects."""
    order = rng.permutation(len(trial_counts))
    has_trials = trial_counts[order] > 0
    proportions = np.nan_to_num(divide_or_nan(positive_counts, trial_counts))[order]
    is_even = has_trials.cumsum(axis=0) % 2 == 0

    def average_subjects(is_included: np.ndarray) -> np.ndarray:
        return divide_or_nan((proportions * is_included).sum(axis=0), is_included.sum(axis=0))

    return average_subjects(has_trials & is_even), average_subjects(has_trials & ~is_even)


def _split_trials(
    positive_counts: np.ndarray, trial_counts: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each stimulus's proportion of positive choices in two halves of its pooled trials."""
    positive_totals = positive_counts.sum(axis=0).astype(int)
    trial_totals = trial_counts.sum(axis=0).astype(int)
    half_sizes = trial_totals // 2
    half_positives = rng.hypergeometric(positive_totals, trial_totals - positive_totals, half_sizes)
    first_half = divide_or_nan(half_positives, half_sizes)
    second_half = divide_or_nan(positive_totals - half_positives, trial_totals - half_sizes)
    return first_half, second_half
