"""A drift-diffusion model with a start point, fast guesses and a drift linear in distance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

CONTAMINATION = 0.02  # the fraction of trials with a random choice at a uniform time
PARAMETER_NAMES = ["drift", "drift_slope", "bound", "non_decision_s", "start", "guess_rate"]
MAX_START = 0.9
MAX_GUESS_RATE = 0.4
# Fast guesses are modelled if they raise the log-likelihood by more than this.
MIN_GUESS_GAIN_NATS = 4.0
# A parameter vector has `PARAMETER_NAMES`, then the mean and SD of the guesses' RTs in seconds.
_SCALES = np.array([1, 1, 0.3, 0.07, 0.4, 0.2, 0.1, 0.07])  # equalise the curvature of the loss
_DIFFERENCE_STEP = 1e-7  # of the forward differences, in `_SCALES`
_MAX_GRADIENT = 0.01  # at convergence, in nats per trial and `_SCALES`
_MAX_RESTARTS = 3
_MIN_TIME_S = 1e-6  # the density's series are undefined at time 0
_MAX_LOG_DRIFT_FACTOR = 500  # avoids overflow
_SERIES_CROSSOVER = 0.2  # the u below which the small-time series is used
_LIMIT_TOLERANCE = 1e-4  # a parameter this close to a limit is at the limit
_MIN_DENSITY = 1e-300  # keeps logarithms finite


def first_passage_density(
    time: np.ndarray,
    drift: np.ndarray | float,
    bound: np.ndarray | float,
    start: np.ndarray | float = 0,
) -> np.ndarray:
    """Return the density of first reaching +`bound` at `time` (Navarro & Fuss, 2009).

    The walk has unit noise, lies between ±`bound` and begins at `start` × `bound`. As in the
    paper, u is the time and w the start point for a unit separation of the bounds.
    """
    t = time.clip(_MIN_TIME_S)
    u = t / (2 * bound) ** 2
    w = (1 - start) / 2
    small_time_series = sum(image * np.exp(-(image**2) / (2 * u)) for image in (w - 2, w, w + 2))
    small_time_series /= np.sqrt(2 * np.pi * u) * u
    large_time_series = sum(
        k * np.sin(k * np.pi * w) * np.exp(-((k * np.pi) ** 2) / 2 * u) for k in (1, 2, 3)
    )
    log_drift_factor = np.minimum(2 * drift * bound * w - drift**2 * t / 2, _MAX_LOG_DRIFT_FACTOR)
    standard_density = np.where(u < _SERIES_CROSSOVER, small_time_series, np.pi * large_time_series)
    return standard_density * np.exp(log_drift_factor) / (2 * bound) ** 2


class DiffusionTrials(NamedTuple):
    """The trials to fit. All but the last field have an element for each trial."""

    rt: np.ndarray  # in seconds
    side: np.ndarray  # +1 for the upper bound and −1 for the lower
    distance: np.ndarray  # of the stimulus from the decision boundary
    contaminant_range_s: float  # the width of the contaminants' uniform RT distribution

    def select(self, mask: np.ndarray) -> "DiffusionTrials":
        """Return the trials in `mask`."""
        return self._replace(rt=self.rt[mask], side=self.side[mask], distance=self.distance[mask])


class DiffusionFit(NamedTuple):
    """The result of one maximum-likelihood search."""

    theta: np.ndarray  # a parameter vector
    log_likelihood: float
    limits: np.ndarray  # parameters × (low, high); equal limits fix a parameter
    has_converged: bool

    def find_parameters_at_limit(self) -> list[str]:
        """Return the names of the free PARAMETER_NAMES on a limit, other than a guess rate of 0."""
        low, high = self.limits.T
        distances_to_limit = np.minimum(self.theta - low, high - self.theta)
        is_at_limit = (distances_to_limit < _LIMIT_TOLERANCE) & (low < high)
        return [
            name
            for index, name in enumerate(PARAMETER_NAMES)
            if is_at_limit[index] and (name != "guess_rate" or self.theta[index] > _LIMIT_TOLERANCE)
        ]


def compute_log_likelihoods(
    theta: np.ndarray, trials: DiffusionTrials, contamination: float = CONTAMINATION
) -> np.ndarray:
    """Return each trial's log density. Leading axes of `theta` are kept.

    `contamination` is the mixture weight of a uniform density over RTs and responses.
    """
    drift, slope, bound, delay_s, start, guess_rate, guess_mean_s, guess_sd_s = theta.T[..., None]
    drifts = trials.side * (drift + slope * trials.distance)
    diffusion_density = first_passage_density(
        trials.rt - delay_s, drifts, bound, trials.side * start
    )
    guess_density = np.exp(-(((trials.rt - guess_mean_s) / guess_sd_s) ** 2) / 2)
    guess_density /= 2 * np.sqrt(2 * np.pi) * guess_sd_s
    mixture = (1 - guess_rate) * diffusion_density + guess_rate * guess_density
    contaminant_density = contamination / (2 * trials.contaminant_range_s) + _MIN_DENSITY
    return np.log((1 - contamination) * mixture + contaminant_density)


def maximize_likelihood(
    trials: DiffusionTrials,
    initial_theta: np.ndarray,
    limits: np.ndarray,
    contamination: float = CONTAMINATION,
) -> DiffusionFit:
    """Search from `initial_theta`, and restart until the projected gradient is near 0.

    `limits` is parameters × (lower, upper); equal limits fix a parameter. `contamination` is passed
    to `compute_log_likelihoods`.
    """
    theta = initial_theta.clip(*limits.T)
    is_free = limits[:, 0] < limits[:, 1]
    scales = _SCALES[is_free]
    bounds = limits[is_free] / scales[:, None]
    offsets = _DIFFERENCE_STEP * np.eye(len(scales) + 1, len(scales), -1)
    thetas = np.tile(theta, (len(offsets), 1))

    def compute_loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        thetas[:, is_free] = (point + offsets) * scales
        losses = -compute_log_likelihoods(thetas, trials, contamination).mean(axis=1)
        return losses[0], (losses[1:] - losses[0]) / _DIFFERENCE_STEP

    point = theta[is_free] / scales
    for _ in range(_MAX_RESTARTS):
        result = minimize(
            compute_loss, point, jac=True, bounds=bounds, options={"gtol": 3e-4, "maxiter": 300}
        )
        point = result.x
        projected_gradient = (point - result.jac).clip(*bounds.T) - point
        has_converged = np.abs(projected_gradient).max() < _MAX_GRADIENT
        if has_converged:
            break
    theta[is_free] = point * scales
    return DiffusionFit(theta, -result.fun * len(trials.rt), limits, bool(has_converged))


def fit_diffusion(
    trials: DiffusionTrials, nested_fits: Sequence[DiffusionFit] = ()
) -> DiffusionFit:
    """Return the best of several searches, which also start from each of the `nested_fits`.

    The slope is fixed at 0 if the distance is constant.
    """
    earliest_s, early_s, quartile_s, median_s = np.quantile(trials.rt, [0.02, 0.1, 0.25, 0.5])
    max_slope = 10 if np.ptp(trials.distance) > 0 else 0
    guess_limits = np.array(
        [
            (-10, 10),
            (-max_slope, max_slope),
            (0.1, 5),
            (0, median_s),
            (-MAX_START, MAX_START),
            (0, MAX_GUESS_RATE),
            (0, early_s),
            (0.03, 0.15),
        ]
    )
    no_guess_limits = guess_limits.copy()
    no_guess_limits[-3:, 1] = no_guess_limits[-3:, 0]

    def make_initial_theta(delay_s: float, guess_rate: float) -> np.ndarray:
        bound = np.sqrt(median_s - delay_s)
        return np.array([0, 0, bound, delay_s, 0, guess_rate, (earliest_s + early_s) / 2, 0.06])

    searches = [
        (make_initial_theta(0.8 * earliest_s, 0), no_guess_limits),
        (make_initial_theta(0.8 * early_s, 0), no_guess_limits),
        (make_initial_theta(0.8 * quartile_s, 0.1), guess_limits),
        *(
            (fit.theta, guess_limits if _has_guesses(fit) else no_guess_limits)
            for fit in nested_fits
        ),
    ]
    fits = [maximize_likelihood(trials, theta, limits) for theta, limits in searches]
    return max(fits, key=lambda fit: fit.log_likelihood - MIN_GUESS_GAIN_NATS * _has_guesses(fit))


def _has_guesses(fit: DiffusionFit) -> bool:
    """Return whether the guess rate was a free parameter of `fit`."""
    return bool(fit.limits[PARAMETER_NAMES.index("guess_rate"), 1] > 0)


def cross_validate(
    trials: DiffusionTrials, fit: DiffusionFit, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Refit without each fold, given each trial's fold in `folds`.

    Returns each trial's held-out log density, and jackknife pseudo-values (trials × parameters).
    These are equal within a fold, and their mean is the estimate in `fit`.
    """
    log_likelihoods = np.empty(len(folds))
    influence = np.empty((len(folds), len(fit.theta)))
    for fold in np.unique(folds):
        is_held_out = folds == fold
        theta = maximize_likelihood(trials.select(~is_held_out), fit.theta, fit.limits).theta
        log_likelihoods[is_held_out] = compute_log_likelihoods(theta, trials.select(is_held_out))
        influence[is_held_out] = (fit.theta - theta) * (1 / is_held_out.mean() - 1)
    pseudo_values = fit.theta + influence - influence.mean(axis=0)
    return log_likelihoods, pseudo_values[:, : len(PARAMETER_NAMES)]
