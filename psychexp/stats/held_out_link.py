"""A logistic link from decision values to choices, cross-validated over identities.

P(second category) = expit(slope × value + bias). `values` is models × stimuli. `positive_counts`
(the choices of the second category), `trial_counts` and `groups` have an element for each stimulus.
"""

import numpy as np
from scipy.special import expit

from psychexp.stats.likelihood import maximize_multinomial_likelihood

FOLD_COUNT = 10
# Bounds the slope per SD and the bias, which keeps an error-free subject's link finite.
_MAX_COEFFICIENT = 30.0


def fit_held_out_link(
    values: np.ndarray, positive_counts: np.ndarray, trial_counts: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the non-negative slopes and the biases, each models × stimuli.

    A stimulus's coefficients are fitted to the choices in the other folds of `groups`, and are 0
    if there are none.
    """
    model_count, stimulus_count = values.shape
    fold_of_stimulus = np.unique(groups, return_inverse=True)[1] % FOLD_COUNT
    sd = values.std(axis=1, keepdims=True)
    sd[sd == 0] = 1
    # Each combination of model and fold is one problem, and one row.
    x = (values / sd).repeat(FOLD_COUNT, axis=0)
    is_training = np.tile(fold_of_stimulus != np.arange(FOLD_COUNT)[:, None], (model_count, 1))
    counts = np.stack([positive_counts, trial_counts - positive_counts], axis=-1)
    # A pseudo-count of 0.5 for each response, divided among the stimuli, prevents separation.
    training_counts = (counts + 0.5 / stimulus_count) * is_training[..., None]

    def predict_probabilities(theta: np.ndarray) -> np.ndarray:
        p = expit(theta[..., :1] * x + theta[..., 1:])
        return np.stack([p, 1 - p], axis=-1)

    initial_theta = np.zeros((len(x), 2))
    lower_bounds = np.array([0, -_MAX_COEFFICIENT])
    upper_bounds = np.array([_MAX_COEFFICIENT, _MAX_COEFFICIENT])
    theta, _ = maximize_multinomial_likelihood(
        predict_probabilities, training_counts, initial_theta, lower_bounds, upper_bounds
    )
    slopes, biases = theta.T.reshape(2, model_count, FOLD_COUNT)[:, :, fold_of_stimulus]
    return slopes / sd, biases


def estimate_held_out_criterion(
    values: np.ndarray, positive_counts: np.ndarray, trial_counts: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Return models × stimuli: the value at which both choices are equally likely.

    It is 0, the model's decision boundary, where the slope is 0. It is clipped to the range of the
    model's values.
    """
    slopes, biases = fit_held_out_link(values, positive_counts, trial_counts, groups)
    criteria = np.divide(-biases, slopes, out=np.zeros_like(biases), where=slopes > 0)
    return criteria.clip(values.min(axis=1)[:, None], values.max(axis=1)[:, None])
