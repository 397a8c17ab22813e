"""Posterior estimates of logistic psychometric functions, and of the population's median spread.

All of them integrate the likelihood over a grid. That stays informative for a subject whose curve
is too steep for the levels, where a bootstrap around the best fit does not. The parameters are
those of `maximum_likelihood`, and the levels `x` are between 0 and 1. `positive_counts` and
`trial_counts` are curves × levels, usually with one curve for each subject.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import comb, logsumexp, softmax, xlogy

from psychexp.stats.thresholds.maximum_likelihood import SIGMOIDS

LOCATIONS = np.linspace(-0.25, 1.25, 201)
LOG_SPREADS = np.linspace(np.log(0.01), np.log(6), 97)
LAPSE_FRACTIONS = np.array([0, 1 / 12, 1 / 4, 1 / 2, 1])  # of the maximum lapse rate
SUBJECT_SD_SCALE = 0.6  # of the half-normal prior on the SD of log spread between subjects
_INTERVAL_QUANTILES = (0.025, 0.975)
_MEDIAN_AND_INTERVAL_QUANTILES = (0.5, *_INTERVAL_QUANTILES)
_CURVES_PER_CHUNK = 64
# These floors keep logarithms finite.
_MIN_PROBABILITY = 1e-9
_MIN_LIKELIHOOD = 1e-300


class MarginalLikelihoods(NamedTuple):
    """Log-likelihoods, each curves × pairs of lapse rates × the grid of one parameter."""

    location: np.ndarray
    log_spread: np.ndarray


def compute_marginal_likelihoods(
    x: np.ndarray, positive_counts: np.ndarray, trial_counts: np.ndarray, max_lapse: float
) -> MarginalLikelihoods:
    """Return the log-likelihoods of location and of log spread.

    In each, the other parameter is integrated out, under a flat prior on location or on spread.
    """
    lapse_pairs = np.array(list(product(max_lapse * LAPSE_FRACTIONS, repeat=2)))
    result = _allocate_marginals(len(trial_counts), lapse_pairs, LOG_SPREADS)
    chunks = _iter_grid_likelihoods(x, positive_counts, trial_counts, lapse_pairs, LOG_SPREADS)
    for rows, pair_index, log_scale, likelihood in chunks:
        result.location[rows, pair_index] = log_scale + np.log(likelihood @ np.exp(LOG_SPREADS))
        result.log_spread[rows, pair_index] = log_scale + np.log(likelihood.sum(axis=1))
    return result


def _allocate_marginals(
    curve_count: int, lapse_pairs: np.ndarray, log_spreads: np.ndarray
) -> MarginalLikelihoods:
    """Return uninitialised arrays for the grid of LOCATIONS and `log_spreads`."""
    return MarginalLikelihoods(
        np.empty((curve_count, len(lapse_pairs), len(LOCATIONS))),
        np.empty((curve_count, len(lapse_pairs), len(log_spreads))),
    )


def _iter_grid_likelihoods(
    x: np.ndarray,
    positive_counts: np.ndarray,
    trial_counts: np.ndarray,
    lapse_pairs: np.ndarray,
    log_spreads: np.ndarray,
) -> Iterator[tuple[slice, int, np.ndarray, np.ndarray]]:
    """Yield the likelihood on the grid, for each pair of lapse rates and each chunk of curves.

    An item has the chunk's rows, the index in `lapse_pairs`, the maximum log-likelihood (curves ×
    1), and the likelihood relative to that maximum (curves × LOCATIONS × `log_spreads`).
    """
    sigmoid = SIGMOIDS["logistic"](x, LOCATIONS[:, None, None], np.exp(log_spreads)[:, None])
    location_count, spread_count, level_count = sigmoid.shape
    counts = np.hstack([positive_counts, trial_counts - positive_counts])
    for pair_index, (lapse_low, lapse_high) in enumerate(lapse_pairs):
        p = lapse_low + (1 - lapse_low - lapse_high) * sigmoid
        p = p.reshape(-1, level_count).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        log_probabilities = np.log(np.hstack([p, 1 - p]))
        for start in range(0, len(counts), _CURVES_PER_CHUNK):
            rows = slice(start, start + _CURVES_PER_CHUNK)
            log_likelihood = counts[rows] @ log_probabilities.T
            log_scale = log_likelihood.max(axis=1, keepdims=True)
            # Each array has up to 10 MB, so these operations are in place.
            log_likelihood -= log_scale
            np.maximum(log_likelihood, -100, out=log_likelihood)
            likelihood = np.exp(log_likelihood, out=log_likelihood)
            yield rows, pair_index, log_scale, likelihood.reshape(-1, location_count, spread_count)


def _compute_quantiles(
    grid: np.ndarray, log_posterior: np.ndarray, probabilities: tuple[float, ...]
) -> np.ndarray:
    """Return the quantiles of a posterior whose mass is uniform in a bin around each grid point."""
    half_step = (grid[1] - grid[0]) / 2
    bin_edges = np.r_[grid - half_step, grid[-1] + half_step]
    cumulative = np.r_[0, softmax(log_posterior).cumsum()]
    return np.interp(probabilities, cumulative, bin_edges)


def _compute_curve_quantiles(
    grid: np.ndarray, log_likelihoods: np.ndarray, probabilities: tuple[float, ...]
) -> np.ndarray:
    """Return curves × quantiles, from curves × pairs of lapse rates × `grid`."""
    log_posteriors = logsumexp(log_likelihoods, axis=1)
    return np.array([_compute_quantiles(grid, row, probabilities) for row in log_posteriors])


def compute_credible_intervals(likelihoods: MarginalLikelihoods) -> tuple[np.ndarray, np.ndarray]:
    """Return the 95% credible intervals of location and of spread, each curves × 2."""

    def compute_intervals(grid: np.ndarray, log_likelihoods: np.ndarray) -> np.ndarray:
        intervals = _compute_curve_quantiles(grid, log_likelihoods, _INTERVAL_QUANTILES)
        # Widen by half a step on each side, since a posterior can be narrower than the grid step.
        return intervals + np.array([-0.5, 0.5]) * (grid[1] - grid[0])

    location_intervals = compute_intervals(LOCATIONS, likelihoods.location)
    # Adding the log spread makes the prior flat on the spread.
    log_spread_intervals = compute_intervals(LOG_SPREADS, likelihoods.log_spread + LOG_SPREADS)
    return location_intervals, np.exp(log_spread_intervals)


class PosteriorEstimates(NamedTuple):
    """The posterior summaries of each curve."""

    location: np.ndarray  # curves × the median and the two ends of the 95% interval
    spread: np.ndarray  # likewise
    lapses: np.ndarray  # curves × the mean lapse rate at the low and the high end
    log_evidence: np.ndarray  # the log-likelihood, averaged over the priors


def summarize_posteriors(
    x: np.ndarray, positive_counts: np.ndarray, trial_counts: np.ndarray, max_lapse: float
) -> PosteriorEstimates:
    """Return each curve's posterior summaries, under flat priors on location and log spread.

    Few or clustered trials leave the slope undetermined, so that the best fit is often a step or
    nearly flat. The location's posterior is still valid, however the levels were selected.
    """
    log_spreads = LOG_SPREADS[::3]
    lapse_pairs = np.array(list(product(max_lapse * LAPSE_FRACTIONS[::2], repeat=2)))
    marginal = _allocate_marginals(len(trial_counts), lapse_pairs, log_spreads)
    chunks = _iter_grid_likelihoods(x, positive_counts, trial_counts, lapse_pairs, log_spreads)
    for rows, pair_index, log_scale, likelihood in chunks:
        marginal.location[rows, pair_index] = log_scale + np.log(likelihood.sum(axis=2))
        marginal.log_spread[rows, pair_index] = log_scale + np.log(likelihood.sum(axis=1))
    probabilities = _MEDIAN_AND_INTERVAL_QUANTILES
    location = _compute_curve_quantiles(LOCATIONS, marginal.location, probabilities)
    log_spread = _compute_curve_quantiles(log_spreads, marginal.log_spread, probabilities)
    lapse_log_likelihoods = logsumexp(marginal.location, axis=2)
    mean_lapses = softmax(lapse_log_likelihoods, axis=1) @ lapse_pairs
    grid_size = len(LOCATIONS) * len(log_spreads) * len(lapse_pairs)
    log_evidence = logsumexp(lapse_log_likelihoods, axis=1) - np.log(grid_size)
    return PosteriorEstimates(location, np.exp(log_spread), mean_lapses, log_evidence)


def compute_log_bayes_factor(
    x: np.ndarray, positive_counts: np.ndarray, trial_counts: np.ndarray, max_lapse: float
) -> float:
    """Return the evidence that the curves rise, against each one's best constant probability.

    Unlike a test of trend, this remains valid if a schedule selected the levels.
    """
    posteriors = summarize_posteriors(x, positive_counts, trial_counts, max_lapse)
    positives = positive_counts.sum(axis=1)
    totals = trial_counts.sum(axis=1)
    counts = np.array([positives, totals - positives])
    return float(posteriors.log_evidence.sum() - xlogy(counts, counts / totals).sum())


def _build_lapse_distributions() -> np.ndarray:
    """Return candidate populations × the probability of each pair of lapse rates.

    At each end of the curve, the rate's index in LAPSE_FRACTIONS has a binomial distribution.
    """
    indices = np.arange(len(LAPSE_FRACTIONS))
    p = np.linspace(0, 1, 9)[:, None]
    binomial = comb(indices[-1], indices) * p**indices * (1 - p) ** indices[::-1]
    return np.kron(binomial, binomial)


def estimate_median_spread(log_likelihoods: np.ndarray) -> np.ndarray:
    """Return the population's median spread and the two ends of its 95% credible interval.

    `log_likelihoods` is `MarginalLikelihoods.log_spread`, with a curve for each subject. Spreads
    are log-normal over subjects, and the distribution of their lapse rates is integrated out.
    """
    means = np.linspace(LOG_SPREADS[0], LOG_SPREADS[-1], 2 * len(LOG_SPREADS))
    sds = SUBJECT_SD_SCALE * np.arange(0.07, 2.5, 0.14)
    z = (LOG_SPREADS - means[:, None, None]) / sds[:, None]
    spread_distributions = softmax(-(z**2) / 2, axis=-1).reshape(-1, len(LOG_SPREADS))
    lapse_distributions = _build_lapse_distributions()
    total_log_likelihood = np.zeros((len(lapse_distributions), len(spread_distributions)))
    for subject_log_likelihood in log_likelihoods:
        likelihood_by_lapse = softmax(subject_log_likelihood) @ spread_distributions.T
        total_log_likelihood += np.log(lapse_distributions @ likelihood_by_lapse + _MIN_LIKELIHOOD)
    log_prior = -((sds / SUBJECT_SD_SCALE) ** 2) / 2
    log_posterior = total_log_likelihood.reshape(-1, len(means), len(sds)) + log_prior
    mean_log_posterior = logsumexp(log_posterior, axis=(0, 2))
    return np.exp(_compute_quantiles(means, mean_log_posterior, _MEDIAN_AND_INTERVAL_QUANTILES))
