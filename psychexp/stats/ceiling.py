"""The noise ceiling: the gain from knowing each stimulus's effect that the subjects share.

A normal random effect for each stimulus is added to a fitted link. The expected log-likelihood of
the choices given those effects estimates that of a model which knew them. Unlike a prediction from
the other subjects, it does not shrink when they are few, and it needs no subject ids.
"""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from psychexp.stats.link import PRIOR_PRECISION, ResponseCounts, softplus

# The random effect's SDs that are fitted, in logits. The prior is flat over their range.
EFFECT_SDS = np.array([0, 0.15, 0.3, 0.45, 0.6, 0.8, 1, 1.25, 1.6, 2, 2.5, 3.2, 4, 5])
_LOGIT_GRID = np.arange(-14, 14.01, 0.125)  # over which a stimulus's logit is integrated
_MAX_EVIDENCE_DROP_NATS = 8  # once the log evidence is this far below its maximum, the fits stop
_MIN_SD_COUNT = 4  # of `EFFECT_SDS` that are evaluated before the search may stop
_MAX_NEWTON_STEPS = 50
_NEWTON_DECREMENT_TOLERANCE = 1e-3  # twice the expected gain in nats from a further step


class ResidualEffects(NamedTuple):
    """The fits of the stimuli's random effect, one for each of its SDs."""

    gains: np.ndarray  # SDs × stimuli: the log-likelihood that knowing the effect would add
    sds: np.ndarray
    log_evidence: np.ndarray  # the log marginal likelihood of each SD, minus that of an SD of 0

    def compute_gain_quantiles(
        self, quantiles: np.ndarray, stimulus_weights: np.ndarray
    ) -> np.ndarray:
        """Return the total gain at each of the `quantiles` of the SD's posterior.

        `stimulus_weights` is quantiles × stimuli. The gain is interpolated linearly in variance.
        """
        fine_sds = np.linspace(0, self.sds[-1], 400)
        log_evidence = CubicSpline(self.sds, self.log_evidence)(fine_sds)
        cumulative = np.exp(log_evidence - log_evidence.max()).cumsum()
        quantile_sds = np.interp(quantiles, cumulative / cumulative[-1], fine_sds)
        fractional_indices = np.interp(quantile_sds**2, self.sds**2, np.arange(len(self.sds)))
        lower_indices = np.minimum(fractional_indices.astype(int), len(self.sds) - 2)
        total_gains = stimulus_weights @ self.gains.T
        rows = np.arange(len(lower_indices))
        lower_gains = total_gains[rows, lower_indices]
        upper_gains = total_gains[rows, lower_indices + 1]
        return lower_gains + (fractional_indices - lower_indices) * (upper_gains - lower_gains)


class _LogitPosterior(NamedTuple):
    """The posterior of each stimulus's logit on `_LOGIT_GRID`, with its intermediate terms."""

    theta: np.ndarray
    sd: float
    log_evidence: float  # log(marginal likelihood × prior of `theta`)
    density: np.ndarray  # stimuli × grid, summing to 1 for each stimulus
    prior_means: np.ndarray  # of each stimulus's logit
    row_logits: np.ndarray  # rows × grid, with the rows' biases added
    log_partitions: np.ndarray  # rows × grid, the softplus of `row_logits`


class _RandomEffectModel:
    """A link in which each stimulus's logit is normal around its linear prediction.

    `theta` has a slope for each predictor, an intercept, and a factor on the rows' centred biases.
    The factor is needed because adding a random effect makes all the biases grow.
    """

    def __init__(
        self, cells: ResponseCounts, centred_bias: np.ndarray, predictors: np.ndarray
    ) -> None:
        stimulus_count = predictors.shape[1]
        self._bias = centred_bias
        self._design = np.vstack([predictors, np.ones(stimulus_count)])
        self._trial_counts = np.zeros((len(centred_bias), stimulus_count))
        self._trial_counts[cells.row, cells.stimulus] = cells.trial_counts
        self._positive_counts = np.bincount(cells.stimulus, cells.positive_counts, stimulus_count)
        # For each stimulus, the sum of the biases over its choices of the second category.
        self._positive_bias_sums = np.bincount(
            cells.stimulus, cells.positive_counts * centred_bias[cells.row], stimulus_count
        )

    def compute_posterior(self, theta: np.ndarray, sd: float) -> _LogitPosterior:
        """Return the posterior of the stimuli's logits, given `theta` and the effect's `sd`."""
        row_logits = _LOGIT_GRID + theta[-1] * self._bias[:, None]
        prior_means = (theta[:-1] @ self._design).clip(_LOGIT_GRID[0], _LOGIT_GRID[-1])
        log_partitions = softplus(row_logits)
        # Stimuli × grid: log(likelihood × prior), without the terms that are constant on the grid.
        linear_coefficients = self._positive_counts + prior_means / sd**2
        coefficients = np.vstack(
            [self._trial_counts, linear_coefficients, np.ones(len(prior_means))]
        )
        grid_terms = np.vstack([-log_partitions, _LOGIT_GRID, -((_LOGIT_GRID / sd) ** 2) / 2])
        log_joint = coefficients.T @ grid_terms
        log_scale = log_joint.max(axis=1)
        log_joint -= log_scale[:, None]
        density = np.exp(log_joint.astype(np.float32).clip(-40)).astype(float)
        total_density = density.sum(axis=1)
        density /= total_density[:, None]

        quadrature_weight = (_LOGIT_GRID[1] - _LOGIT_GRID[0]) / (sd * np.sqrt(2 * np.pi))
        log_integrals = log_scale + np.log(total_density * quadrature_weight)
        log_likelihood = (log_integrals - (prior_means / sd) ** 2 / 2).sum()
        log_likelihood += theta[-1] * self._positive_bias_sums.sum()
        log_evidence = log_likelihood - _compute_penalty(theta)
        return _LogitPosterior(
            theta, sd, log_evidence, density, prior_means, row_logits, log_partitions
        )

    def compute_derivatives(self, posterior: _LogitPosterior) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient of `posterior.log_evidence` in `theta`, and minus its Hessian.

        The gradient is the posterior mean of the score given the logits. Minus the Hessian is the
        mean information given the logits, minus the covariance of that score (Louis, 1982).
        """
        density = posterior.density
        precision = posterior.sd**-2
        design = self._design * (abs(posterior.prior_means) < _LOGIT_GRID[-1])  # 0 where clipped
        means = density @ _LOGIT_GRID
        variances = density @ _LOGIT_GRID**2 - means**2

        # Stimuli × grid: the expected sum of the biases over the choices of the second category.
        probabilities = np.exp(posterior.row_logits - posterior.log_partitions)
        bias_sums = self._trial_counts.T @ (self._bias[:, None] * probabilities)
        weighted_sums = density * bias_sums
        mean_sums = weighted_sums.sum(axis=1)
        sum_variance = np.vdot(weighted_sums, bias_sums) - mean_sums @ mean_sums
        covariances = weighted_sums @ _LOGIT_GRID - mean_sums * means
        row_weights = self._bias[:, None] ** 2 * probabilities * (1 - probabilities)
        factor_information = np.vdot(row_weights, self._trial_counts @ density)

        mean_gradient = design @ (means - posterior.prior_means) * precision
        factor_gradient = (self._positive_bias_sums - mean_sums).sum()
        gradient = np.append(mean_gradient, factor_gradient) - PRIOR_PRECISION * posterior.theta

        information = np.empty((len(gradient), len(gradient)))
        stimulus_weights = (precision - variances * precision**2).clip(0)
        information[:-1, :-1] = design * stimulus_weights @ design.T
        information[:-1, -1] = information[-1, :-1] = design @ covariances * precision
        information[-1, -1] = factor_information - sum_variance
        return gradient, information + PRIOR_PRECISION * np.eye(len(gradient))

    def maximize_evidence(self, theta: np.ndarray, sd: float) -> _LogitPosterior:
        """Return the posterior at the best `theta` for `sd`, by Newton steps from `theta`."""
        posterior = self.compute_posterior(theta, sd)
        for _ in range(_MAX_NEWTON_STEPS):
            gradient, information = self.compute_derivatives(posterior)
            # The log evidence is concave, except where the grid truncates a logit.
            eigenvalues, eigenvectors = np.linalg.eigh(information)
            step = eigenvectors @ (gradient @ eigenvectors / eigenvalues.clip(PRIOR_PRECISION))
            while gradient @ step > _NEWTON_DECREMENT_TOLERANCE:
                proposal = self.compute_posterior(posterior.theta + step, sd)
                if proposal.log_evidence > posterior.log_evidence:
                    posterior = proposal
                    break
                step /= 2
            else:
                break
        return posterior

    def compute_expected_log_likelihoods(self, posterior: _LogitPosterior) -> np.ndarray:
        """Return each stimulus's log-likelihood given its effect, averaged over `posterior`."""
        logit_terms = self._positive_counts * (posterior.density @ _LOGIT_GRID)
        bias_terms = posterior.theta[-1] * self._positive_bias_sums
        mean_partitions = posterior.log_partitions @ posterior.density.T
        return logit_terms + bias_terms - (self._trial_counts * mean_partitions).sum(axis=0)


def _compute_penalty(theta: np.ndarray) -> float:
    """Return the negative log prior of `theta`, up to a constant."""
    return PRIOR_PRECISION * theta @ theta / 2


def fit_residual_effects(
    cells: ResponseCounts, bias: np.ndarray, predictors: np.ndarray, slopes: np.ndarray
) -> ResidualEffects:
    """Add a random effect of the stimuli to a fitted link, and refit it for increasing SDs.

    The link has a `bias` for each row of `cells`, and `slopes` on `predictors` (predictors ×
    stimuli).
    """
    stimulus_count = predictors.shape[1]
    intercept = bias.mean()
    centred_bias = bias - intercept
    logits = (slopes @ predictors + intercept)[cells.stimulus] + centred_bias[cells.row]
    link_log_likelihoods = np.bincount(cells.stimulus, cells.log_likelihood(logits), stimulus_count)

    model = _RandomEffectModel(cells, centred_bias, predictors)
    theta = np.append(slopes, [intercept, 1.0])
    gains = [np.zeros(stimulus_count)]
    log_evidence: list[float] = [link_log_likelihoods.sum() - _compute_penalty(theta)]
    for sd in EFFECT_SDS[1:]:
        posterior = model.maximize_evidence(theta, sd)
        theta = posterior.theta
        gains.append(model.compute_expected_log_likelihoods(posterior) - link_log_likelihoods)
        log_evidence.append(posterior.log_evidence)
        if (
            len(gains) >= _MIN_SD_COUNT
            and log_evidence[-1] < max(log_evidence) - _MAX_EVIDENCE_DROP_NATS
        ):
            break
    relative_evidence = np.array(log_evidence) - log_evidence[0]
    return ResidualEffects(np.array(gains), EFFECT_SDS[: len(gains)], relative_evidence)
