"""Psychometric functions with bounded lapse rates (Wichmann & Hill, 2001).

ψ(x) = γ + (1 − γ − λ) F(x; a, b), where the stimulus level x is between 0 and 1. F is a sigmoid
with the location a and the spread b. γ and λ are the lapse rates at the low and the high end.
"""

from itertools import product

import numpy as np

from psychexp.stats.likelihood import maximize_multinomial_likelihood

# The sigmoids F(x; a, b).
SIGMOIDS = {
    "linear": lambda x, a, b: np.clip(0.5 + (x - a) / b, 0, 1),
    "weibull": lambda x, a, b: -np.expm1(-((x / a) ** (1 / b))),
    "logistic": lambda x, a, b: 0.5 + 0.5 * np.tanh(2 * (x - a) / b),
}
LOGISTIC_WIDTH = np.log(19) / 2  # from 5% to 95%, in units of b
PARAMETER_NAMES = ["location", "spread", "lapse_low", "lapse_high"]  # a, b, γ and λ
_INITIAL_THETAS = np.array([(a, b, 0.01, 0.01) for a, b in product((0.35, 0.6), (0.15, 0.6))])


def evaluate_curve(shape: str, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """Return ψ(x) for the sigmoid `shape`. The last axis of `theta` has a, b, γ and λ."""
    a, b, lapse_low, lapse_high = (theta[..., index, None] for index in range(4))
    return lapse_low + (1 - lapse_low - lapse_high) * SIGMOIDS[shape](x, a, b)


def fit_curves(
    shape: str,
    x: np.ndarray,
    positive_counts: np.ndarray,
    trial_counts: np.ndarray,
    max_lapse: float,
    initial_thetas: np.ndarray = _INITIAL_THETAS,
) -> np.ndarray:
    """Return curves × (a, b, γ, λ), the best maximum-likelihood fit from any of `initial_thetas`.

    The counts are curves × levels, or levels for one curve. `x` is curves × levels, or levels if
    all curves share them.
    """
    counts = np.stack([positive_counts, trial_counts - positive_counts], axis=-1)
    counts = counts.reshape(-1, x.shape[-1], 2)
    curve_count = len(counts)
    start_count = len(initial_thetas)
    # Each combination of curve and start is one problem.
    if x.ndim == 2:
        x = x.repeat(start_count, axis=0)

    def predict_probabilities(theta: np.ndarray) -> np.ndarray:
        p = evaluate_curve(shape, x, theta)
        return np.stack([p, 1 - p], axis=-1)

    lower_bounds = np.array([0.01, 0.02, 0, 0])
    upper_bounds = np.array([1, 3, max_lapse, max_lapse])
    thetas, log_likelihoods = maximize_multinomial_likelihood(
        predict_probabilities,
        counts.repeat(start_count, axis=0),
        np.tile(initial_thetas, (curve_count, 1)),
        lower_bounds,
        upper_bounds,
    )
    best_starts = log_likelihoods.reshape(curve_count, -1).argmax(axis=1)
    return thetas.reshape(curve_count, -1, 4)[np.arange(curve_count), best_starts]


def compute_variance_explained(observed_values: np.ndarray, fitted_values: np.ndarray) -> float:
    """Return R², the fraction of variance in `observed_values` that `fitted_values` explains."""
    residual_sum_of_squares = ((observed_values - fitted_values) ** 2).sum()
    total_sum_of_squares = ((observed_values - observed_values.mean()) ** 2).sum()
    return float(1 - residual_sum_of_squares / total_sum_of_squares)
