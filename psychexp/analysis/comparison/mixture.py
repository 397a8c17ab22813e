"""Test a mixture of two families against one population whose rule is not among the candidates.

Random-effects model selection assumes that every subject uses a candidate. If all subjects use a
rule between two candidates, it divides them between the two and reports narrow intervals. The null
hypothesis here is therefore a single population on the line through the two candidates.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.special import softmax

from psychexp.analysis.comparison.held_out_predictions import HeldOutPredictions
from psychexp.analysis.comparison.subject_posteriors import compute_subject_gains
from psychexp.stats.link import ResponseCounts, standardize_within_label

# A blend's weight on the second candidate: 0 is the first candidate, and 1 is the second.
BLEND_WEIGHTS = np.linspace(-0.5, 1.5, 17)
# SDs of the blend weight in one population. The last is that of a uniform distribution on [0, 1].
NULL_SDS = np.array([0.01, 0.1, 0.2, 0.29])
MIXTURE_PROPORTIONS = np.linspace(0.1, 0.9, 9)
# Log-likelihood ratio above which a mixture is reported. benchmarks/verdict.py measures its errors.
MIN_LOG_RATIO = 3.0
_MIN_SD = 1e-12  # keeps a divisor above 0
_MIN_LIKELIHOOD = 1e-300  # keeps logarithms finite


def is_mixture(
    families: Sequence[str],
    predictions: HeldOutPredictions,
    gains: np.ndarray,
    labels: np.ndarray,
    counts: ResponseCounts,
) -> bool:
    """Return whether there are several `families`, and each pair of them forms two groups.

    `gains` is variants × subjects, from `compute_subject_gains`.
    """
    log_ratios = []
    for family_pair in combinations(families, 2):
        variant_indices = select_variant_pair(predictions, gains, family_pair)
        pair_values = predictions.variants[list(variant_indices)]
        log_ratios.append(compute_mixture_log_ratio(pair_values, labels, counts))
    return min(log_ratios, default=-np.inf) > MIN_LOG_RATIO


def select_variant_pair(
    predictions: HeldOutPredictions, gains: np.ndarray, families: Sequence[str]
) -> tuple[int, int]:
    """Return the index of a variant of each of two `families`, whose equal mixture fits best."""
    variant_families = np.array(
        [predictions.candidates[index].family for index in predictions.candidate_indices]
    )
    first_indices = np.flatnonzero(variant_families == families[0])
    second_indices = np.flatnonzero(variant_families == families[1])
    log_likelihoods = np.array(
        [np.logaddexp(gains[index], gains[second_indices]).sum(axis=1) for index in first_indices]
    )
    row, column = np.unravel_index(log_likelihoods.argmax(), log_likelihoods.shape)
    return int(first_indices[row]), int(second_indices[column])


def compute_mixture_log_ratio(
    pair_values: np.ndarray, labels: np.ndarray, counts: ResponseCounts
) -> float:
    """Return the log-likelihood ratio of two groups over one population of blends.

    `pair_values` is 2 × stimuli, the values of two candidates. Each subject has a separate link.
    """
    endpoints = standardize_within_label(pair_values, labels)
    endpoints /= endpoints.std(axis=1, keepdims=True).clip(_MIN_SD)
    blends = np.column_stack([1 - BLEND_WEIGHTS, BLEND_WEIGHTS]) @ endpoints
    gains = compute_subject_gains(blends, labels, counts)
    likelihood = np.exp(gains - gains.max(axis=0)).clip(_MIN_LIKELIHOOD)

    proportions = np.column_stack([1 - MIXTURE_PROPORTIONS, MIXTURE_PROPORTIONS])
    mixture_likelihood = proportions @ likelihood[np.isin(BLEND_WEIGHTS, (0, 1))]
    mixture_log_likelihood = np.log(mixture_likelihood).sum(axis=1).max()

    z_scores = (BLEND_WEIGHTS - BLEND_WEIGHTS[:, None]) / NULL_SDS[:, None, None]
    densities = softmax(-(z_scores**2) / 2, axis=-1).reshape(-1, len(BLEND_WEIGHTS))
    null_log_likelihood = np.log(densities @ likelihood).sum(axis=1).max()
    return float(mixture_log_likelihood - null_log_likelihood)
