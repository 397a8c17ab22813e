"""A conditional logit model of choices with a Gaussian prior, fitted for many priors at once.

A choice among several images has one alternative for each position. A binary response to one image
has two alternatives, of which the first has no noise, and the model is then logistic regression.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

MAX_ITERATIONS = 500
_MAX_LOGIT = 60  # keeps the exponential within float32
_MAX_STEP_HALVINGS = 20
_MAX_OVERSHOOT = 0.5  # the slope at the end of a step, as a fraction of the descent at its start


@dataclass(frozen=True)
class ChoiceData:
    """Choices, and the features of each alternative less those of the first alternative."""

    features: np.ndarray  # (alternatives − 1) × trials × features, float32
    chosen: np.ndarray  # (trials,), the index of the chosen alternative
    offsets: np.ndarray  # (alternatives − 1) × trials, the log odds from response bias alone

    @property
    def alternative_count(self) -> int:
        return len(self.features) + 1

    @cached_property
    def indicators(self) -> np.ndarray:
        """(Alternatives − 1) × trials, which is 1 where that alternative was chosen."""
        return (np.arange(1, self.alternative_count)[:, None] == self.chosen).astype(np.float32)

    @cached_property
    def mean_squares(self) -> np.ndarray:
        """The mean square of each feature."""
        rows = self.features.reshape(-1, self.features.shape[-1])
        return np.einsum("ij,ij->j", rows, rows) / len(rows)

    def compute_values(self, weights: np.ndarray) -> np.ndarray:
        """Return (alternatives − 1) × trials × fits of decision values, without the offsets."""
        return self.features @ weights.astype(np.float32)

    def sum_features(self, trial_weights: np.ndarray) -> np.ndarray:
        """Return features × fits, the adjoint of `compute_values` applied to `trial_weights`."""
        rows = self.features.reshape(-1, self.features.shape[-1])
        return rows.T @ trial_weights.reshape(len(rows), -1)


def compute_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return the softmax over the first axis, to which a first alternative adds a logit of 0."""
    odds = np.exp(logits.clip(-_MAX_LOGIT, _MAX_LOGIT))
    odds /= 1 + odds.sum(axis=0)
    return odds


def compute_losses(data: ChoiceData, weights: np.ndarray) -> np.ndarray:
    """Return trials × fits of negative log-likelihoods, for `weights` of features × fits."""
    logits = data.compute_values(weights) + data.offsets[..., None]
    logits = logits.clip(-_MAX_LOGIT, _MAX_LOGIT)
    chosen_logits = (logits * data.indicators[..., None]).sum(axis=0)
    return np.log1p(np.exp(logits).sum(axis=0)) - chosen_logits


def fit_weights(
    data: ChoiceData, precisions: np.ndarray, is_training: np.ndarray, tolerance: float = 1e-6
) -> np.ndarray:
    """Return features × fits of posterior modes, by preconditioned conjugate gradients.

    Args:
        data: The choices.
        precisions: Features × fits, the inverse variances of the zero-mean priors.
        is_training: Trials × fits, a mask of the trials that each fit uses.
        tolerance: A fit ends when its squared gradient norm is this fraction of the initial one.
    """
    # Noise features are nearly uncorrelated, so the Hessian at zero is nearly diagonal.
    curvature = (1 - 1 / data.alternative_count) / 2
    diagonals = precisions + curvature * np.outer(data.mean_squares, is_training.sum(axis=0))
    weights = np.zeros(precisions.shape)
    directions = np.zeros(precisions.shape)
    previous_gradients = np.zeros(precisions.shape)
    previous_norms = np.full(precisions.shape[1], np.inf)
    active = np.arange(precisions.shape[1])  # the indices of the fits that have not converged
    masks = is_training.astype(np.float32)
    logits = np.repeat(data.offsets[..., None].astype(np.float32), len(active), axis=2)
    probabilities = compute_probabilities(logits)
    for iteration in range(MAX_ITERATIONS):
        residuals = (probabilities - data.indicators[..., None]) * masks
        gradients = data.sum_features(residuals) + precisions[:, active] * weights[:, active]
        scaled_gradients = gradients / diagonals[:, active]
        norms = (gradients * scaled_gradients).sum(axis=0)
        if iteration == 0:
            min_norms = tolerance * norms

        # Polak and Ribière's direction, restarted wherever it would not descend.
        overlaps = (previous_gradients[:, active] * scaled_gradients).sum(axis=0)
        momentum = np.maximum(norms - overlaps, 0) / previous_norms[active]
        candidates = momentum * directions[:, active] - scaled_gradients
        is_descent = (candidates * gradients).sum(axis=0) < 0
        directions[:, active] = np.where(is_descent, candidates, -scaled_gradients)
        previous_gradients[:, active] = gradients
        previous_norms[active] = norms

        is_active = norms > min_norms[active]
        if not is_active.any():
            break
        if not is_active.all():
            active = active[is_active]
            masks = masks.compress(is_active, axis=-1)
            logits = logits.compress(is_active, axis=-1)
            probabilities = probabilities.compress(is_active, axis=-1)

        direction = directions[:, active]
        changes = data.compute_values(direction)
        slopes = (previous_gradients[:, active] * direction).sum(axis=0)
        prior_curvatures = (precisions[:, active] * direction**2).sum(axis=0)
        steps, logits, probabilities = _search_line(
            logits, probabilities, changes, masks, slopes, prior_curvatures
        )
        weights[:, active] += steps * direction
    return weights


def _search_line(
    logits: np.ndarray,
    probabilities: np.ndarray,
    changes: np.ndarray,
    masks: np.ndarray,
    slopes: np.ndarray,
    prior_curvatures: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Take a Newton step for each fit, halved while it overshoots.

    `changes` are the changes of `logits` for a unit step, and `slopes` the objective's derivatives.
    Returns the step sizes, and the new logits and probabilities.
    """
    masked_changes = changes * masks
    weighted_changes = probabilities * masked_changes
    mean_changes = weighted_changes.sum(axis=0)
    curvatures = np.einsum("atf,atf->f", weighted_changes, changes) + prior_curvatures
    curvatures -= np.einsum("tf,tf->f", mean_changes, mean_changes)
    steps = -slopes / np.maximum(curvatures, prior_curvatures)
    for halving_count in range(_MAX_STEP_HALVINGS + 1):
        new_logits = logits + steps.astype(np.float32) * changes
        new_probabilities = compute_probabilities(new_logits)
        new_slopes = slopes + steps * prior_curvatures
        new_slopes += np.einsum("atf,atf->f", new_probabilities - probabilities, masked_changes)
        is_overshoot = new_slopes > -_MAX_OVERSHOOT * slopes
        if not is_overshoot.any() or halving_count == _MAX_STEP_HALVINGS:
            break
        steps[is_overshoot] /= 2
    return steps, new_logits, new_probabilities
