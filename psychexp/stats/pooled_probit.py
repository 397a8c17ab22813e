"""The mean over subjects of a probit-transformed rate, without correcting any subject's counts.

The conventional d′ corrects each subject's rates of 0 or 1, which biases it by an amount that
depends on the trial count and the criterion. Here subjects' probits in a cell are taken as normal.
Their mean is then Φ⁻¹(p) / √(1 − ρ), where p is the mean rate and ρ is the tetrachoric correlation
between two trials of one subject. Both come from moments whose expectations do not depend on the
trial count.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, owens_t

from psychexp.stats.crossed import CrossedSample

CORRELATIONS = np.arange(-0.1, 0.8, 0.0025)
# Sets the precision of a cell's ρ, and is the estimate if no cell has data on ρ.
DEFAULT_CORRELATION = 0.1
# The prior of a cell's ρ around the common one is Student's t, so a clear difference is retained.
PRIOR_SCALE = 0.045
PRIOR_DF = 4
PSEUDO_COUNT = 0.5  # added to a cell's pooled successes and failures


class ProbitScores(NamedTuple):
    """The linearisation of each cell's mean probit."""

    values: np.ndarray  # of each trial; a cell's mean of these is its mean probit
    added_variance: np.ndarray  # of each cell's mean, from the pseudo-counts
    is_perfect: np.ndarray  # for each cell, whether all outcomes are the same


def linearize_probit(sample: CrossedSample, outcomes: np.ndarray) -> ProbitScores:
    """Return trial-level values whose means and variances are those of each cell's mean probit.

    `outcomes` are 0 or 1. The values are the estimate plus each trial's influence on it.
    """
    subject_rates = sample.average_by_subject(outcomes)
    raw_rates = subject_rates.sum(axis=0) / sample.subject_counts
    effective_counts = 1 / np.bincount(sample.cell, sample.weights**2)
    rates = (raw_rates * effective_counts + PSEUDO_COUNT) / (effective_counts + 2 * PSEUDO_COUNT)
    z = ndtri(rates)

    covariance = _estimate_subject_covariance(sample, outcomes, raw_rates)
    precision = _estimate_precision(sample, z, covariance.has_pairs)
    rho, prior_precision = _fit_correlations(z, covariance.estimate, precision)

    # The partial derivatives of the covariance, and then those of the mean probit
    covariance_by_rho = np.exp(-(z**2) / (1 + rho)) / (2 * np.pi * np.sqrt(1 - rho**2))
    covariance_by_rate = 2 * ndtr(z * np.sqrt((1 - rho) / (1 + rho))) - 2 * rates
    rho_gain = covariance_by_rho * precision / (covariance_by_rho**2 * precision + prior_precision)
    covariance_slope = z / 2 * (1 - rho) ** -1.5 * rho_gain
    rate_slope = np.sqrt(2 * np.pi / (1 - rho)) * np.exp(z**2 / 2)

    scores = z / np.sqrt(1 - rho) + covariance_slope * covariance.influence
    scores += (rate_slope - covariance_slope * covariance_by_rate) * (subject_rates - raw_rates)
    trial_index = (sample.subject, sample.cell)
    values = scores[trial_index] + rate_slope[sample.cell] * (outcomes - subject_rates[trial_index])
    added_variance = PSEUDO_COUNT * np.square((1 - 2 * rates) * rate_slope / effective_counts)
    return ProbitScores(values, added_variance, np.isclose(raw_rates, np.round(raw_rates)))


class _SubjectCovariance(NamedTuple):
    """The covariance of two outcomes of one subject, and each subject's influence on it."""

    estimate: np.ndarray  # of each cell
    influence: np.ndarray  # subjects × cells
    has_pairs: np.ndarray  # subjects × cells: whether there are trials with two different stimuli


def _estimate_subject_covariance(
    sample: CrossedSample, outcomes: np.ndarray, rates: np.ndarray
) -> _SubjectCovariance:
    """Return each cell's covariance of two trials that share a subject but no stimulus."""
    residuals = outcomes - rates[sample.cell]
    group = np.unique(sample.pair * sample.shape[1] + sample.cell, return_inverse=True)[1]

    def sum_pair_products(values: np.ndarray) -> np.ndarray:
        same_stimulus = sample.sum_by_subject(values * np.bincount(group, values)[group])
        return sample.sum_by_subject(values) ** 2 - same_stimulus

    pair_counts = sum_pair_products(np.ones(len(outcomes)))
    has_pairs = pair_counts > 0
    products = sum_pair_products(residuals) / np.maximum(pair_counts, 1)
    subject_counts = np.maximum(has_pairs.sum(axis=0), 1)
    mean_products = products.sum(axis=0) / subject_counts
    # Centring on the estimated rate has lowered each product by that rate's variance.
    subject_squares = np.diag(sample.sum_products(sample.weights * residuals, sample.subject))
    rate_variance = subject_squares / (1 - 1 / sample.subject_counts)
    rate_variance += np.diag(sample.estimate_stimulus_covariance(residuals))
    scale = has_pairs * sample.subject_counts / subject_counts
    influence = scale * (products - mean_products)
    return _SubjectCovariance(mean_products + rate_variance, influence, has_pairs)


def _compute_covariance(z: np.ndarray, rho: np.ndarray | float) -> np.ndarray:
    """Return the covariance of two outcomes of rate Φ(`z`) with tetrachoric correlation `rho`."""
    return ndtr(z) * ndtr(-z) - 2 * owens_t(z, np.sqrt((1 - rho) / (1 + rho)))


def _estimate_precision(sample: CrossedSample, z: np.ndarray, has_pairs: np.ndarray) -> np.ndarray:
    """Return the approximate inverse variance of each cell's estimated covariance."""
    binomial_variance = ndtr(z) * ndtr(-z) / np.maximum(sample.trial_counts - 1, 1)
    variance = 2 * np.square(_compute_covariance(z, DEFAULT_CORRELATION) + binomial_variance)
    subject_counts = has_pairs.sum(axis=0)
    total_variance = np.where(subject_counts > 0, (variance * has_pairs).sum(axis=0), 1)
    return subject_counts * (subject_counts - 1) / total_variance


def _fit_correlations(
    z: np.ndarray, covariance: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's ρ, shrunk towards the common value, and the prior's precision there."""
    chi_squared = precision * np.square(covariance - _compute_covariance(z, CORRELATIONS[:, None]))
    prior = np.square((CORRELATIONS - DEFAULT_CORRELATION) / (2 * DEFAULT_CORRELATION))
    common_rho = CORRELATIONS[np.argmin(chi_squared.sum(axis=1) + prior)]
    prior_variance = PRIOR_DF * PRIOR_SCALE**2 + np.square(CORRELATIONS - common_rho)
    penalty = (PRIOR_DF + 1) * np.log(prior_variance)
    best_indices = np.argmin(chi_squared + penalty[:, None], axis=0)
    return CORRELATIONS[best_indices], (PRIOR_DF + 1) / prior_variance[best_indices]
