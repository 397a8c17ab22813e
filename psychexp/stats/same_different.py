"""d′ in a same/different task (Macmillan & Creelman, 2005, chapter 9).

A hit is the response "different" to a different pair, and a false alarm is that response to a same
pair. Neither model predicts fewer hits than false alarms. For such rates d′ is minus that of the
exchanged rates, so that its mean at chance is 0.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import chdtri, chndtrinc, ndtr, ndtri

# Within this many standard errors of chance the slope is the secant's, and beyond twice as many it
# is the derivative.
NEAR_CHANCE_ERRORS = 3
_DERIVATIVE_STEP = 1e-3


def compute_independent_d_prime(z_hit: np.ndarray, z_false_alarm: np.ndarray) -> np.ndarray:
    """Return d′ of the independent-observation model, from the probits of the two rates.

    An unbiased observer's proportion correct is Φ(d′/2)² + Φ(−d′/2)².
    """
    difference = z_hit - z_false_alarm
    unbiased_accuracy = ndtr(np.abs(difference) / 2)
    return np.sign(difference) * 2 * ndtri((1 + np.sqrt(2 * unbiased_accuracy - 1)) / 2)


def compute_differencing_d_prime(z_hit: np.ndarray, z_false_alarm: np.ndarray) -> np.ndarray:
    """Return d′ of the differencing model, from the probits of the two rates.

    The observer responds "different" if the observations differ by more than a criterion k. Half
    their squared difference is χ² with 1 df, and its noncentrality for a different pair is d′²/2.
    """
    false_alarm_rate = ndtr(np.minimum(z_hit, z_false_alarm))
    miss_rate = ndtr(-np.maximum(z_hit, z_false_alarm))
    half_squared_criterion = chdtri(1, false_alarm_rate)
    noncentrality = chndtrinc(half_squared_criterion, 1, miss_rate)
    difference = z_hit - z_false_alarm
    is_at_chance = np.abs(difference) < 1e-9
    return np.where(is_at_chance, 0.0, np.sign(difference) * np.sqrt(2 * noncentrality))


D_PRIME_BY_MODEL = {
    "differencing": compute_differencing_d_prime,
    "independent": compute_independent_d_prime,
}


def estimate_d_prime_slopes(
    compute_d_prime: Callable[[np.ndarray, np.ndarray], np.ndarray],
    z_hit: np.ndarray,
    z_false_alarm: np.ndarray,
    standard_error: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the change in d′ for a unit rise in `z_hit`, and for a unit fall in `z_false_alarm`.

    Near chance, d′ grows as the square root of the probits' difference, so its derivative gives
    half the true standard error. There the slope is that of the secant from chance, with which a
    test of d′ against 0 equals the test of that difference, whose `standard_error` is given.
    """
    standard_error = np.fmax(standard_error, _DERIVATIVE_STEP)
    difference = np.maximum(np.abs(z_hit - z_false_alarm), standard_error)
    midpoint = (z_hit + z_false_alarm) / 2
    z_upper = midpoint + difference / 2
    z_lower = midpoint - difference / 2
    d_prime = compute_d_prime(z_upper, z_lower)
    secant_weight = np.clip(2 - difference / (NEAR_CHANCE_ERRORS * standard_error), 0, 1)

    def blend_slope(shifted_d_prime: np.ndarray) -> np.ndarray:
        derivative = (shifted_d_prime - d_prime) / _DERIVATIVE_STEP
        return secant_weight * d_prime / difference + (1 - secant_weight) * derivative

    upper_slope = blend_slope(compute_d_prime(z_upper + _DERIVATIVE_STEP, z_lower))
    lower_slope = blend_slope(compute_d_prime(z_upper, z_lower - _DERIVATIVE_STEP))
    is_above_chance = z_hit >= z_false_alarm
    return (
        np.where(is_above_chance, upper_slope, lower_slope),
        np.where(is_above_chance, lower_slope, upper_slope),
    )
