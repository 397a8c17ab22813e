"""Bounded maximum likelihood for many small multinomial problems at once.

One vectorised search replaces a loop over subjects or bootstrap samples.
"""

from collections.abc import Callable

import numpy as np

_DIFFERENCE_STEP = 1e-6  # of the forward differences
_MIN_PROBABILITY = 1e-9
_MAX_ITERATIONS = 200
_RIDGE = 1e-9  # keeps the information matrix invertible
_LOG_LIKELIHOOD_TOLERANCE = 1e-8  # a smaller change ends the search
_DAMPING_LIMITS = (1e-9, 1e6)
_STALLED_DAMPING = 1e5  # more damping ends the search, because steps keep being rejected


def maximize_multinomial_likelihood(
    predict_probabilities: Callable[[np.ndarray], np.ndarray],
    counts: np.ndarray,
    initial_theta: np.ndarray,
    lower_bounds: np.ndarray,
    upper_bounds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Maximise each problem's likelihood by Fisher scoring with Levenberg–Marquardt damping.

    Args:
        predict_probabilities: Maps parameters to the probabilities of the outcomes in `counts`.
            It must accept extra leading axes.
        counts: Problems × conditions × outcomes.
        initial_theta: Problems × parameters.
        lower_bounds: The minimum of each parameter.
        upper_bounds: The maximum of each parameter.

    Returns:
        The parameters (problems × parameters), and each problem's log-likelihood.
    """

    def evaluate_likelihood(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        probabilities = predict_probabilities(theta).clip(_MIN_PROBABILITY)
        return probabilities, (counts * np.log(probabilities)).sum(axis=(1, 2))

    theta = np.clip(initial_theta, lower_bounds, upper_bounds)
    problem_count, parameter_count = theta.shape
    eye = np.eye(parameter_count)
    p, log_likelihood = evaluate_likelihood(theta)
    trial_counts = counts.sum(axis=2, keepdims=True)
    damping = np.full(problem_count, 1e-2)
    has_converged = np.zeros(problem_count, bool)
    for _ in range(_MAX_ITERATIONS):
        shifted_theta = theta + _DIFFERENCE_STEP * eye[:, None]
        differences = predict_probabilities(shifted_theta).clip(_MIN_PROBABILITY) - p
        # Problems × parameters × flattened conditions and outcomes
        jacobian = differences.reshape(parameter_count, problem_count, -1).swapaxes(0, 1)
        jacobian = jacobian / _DIFFERENCE_STEP
        gradient = (jacobian @ (counts / p).reshape(problem_count, -1, 1))[..., 0]

        # A parameter is fixed while its gradient points outward from a bound.
        is_fixed_at_lower = (theta <= lower_bounds) & (gradient < 0)
        is_fixed_at_upper = (theta >= upper_bounds) & (gradient > 0)
        is_free = ~(is_fixed_at_lower | is_fixed_at_upper)
        jacobian *= is_free[..., None]
        weights = (trial_counts / p).reshape(problem_count, 1, -1)
        information = (jacobian * weights) @ jacobian.swapaxes(1, 2)
        information += eye * (damping[:, None, None] * (information + 1) + _RIDGE)
        step = np.linalg.solve(information, (gradient * is_free)[..., None])[..., 0]

        new_theta = np.clip(theta + step, lower_bounds, upper_bounds)
        new_p, new_log_likelihood = evaluate_likelihood(new_theta)
        is_accepted = (new_log_likelihood > log_likelihood) & ~has_converged
        has_converged |= np.abs(new_log_likelihood - log_likelihood) < _LOG_LIKELIHOOD_TOLERANCE
        has_converged |= damping > _STALLED_DAMPING
        theta[is_accepted] = new_theta[is_accepted]
        p[is_accepted] = new_p[is_accepted]
        log_likelihood[is_accepted] = new_log_likelihood[is_accepted]
        damping = np.where(is_accepted, damping / 5, damping * 5).clip(*_DAMPING_LIMITS)
        if has_converged.all():
            break
    return theta, log_likelihood
