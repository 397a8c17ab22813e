"""The random effect of the noise ceiling, against a general optimiser and quadrature."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logsumexp

from psychexp.stats.ceiling import fit_residual_effects
from psychexp.stats.link import PRIOR_PRECISION, ResponseCounts


def test_evidence_matches_gauss_hermite_quadrature():
    rng = np.random.default_rng(0)
    predictors = rng.normal(size=(2, 30))
    slopes = np.array([1.0, 0.5])
    bias = np.linspace(-1, 1, 6)
    logits = slopes @ predictors + rng.normal(0, 0.7, 30) + bias[:, None]
    choices = (rng.random(logits.shape) < expit(logits)).astype(float)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)

    def compute_loss(theta, sd):
        cell_logits = theta[:2] @ predictors + theta[2] + theta[3] * bias[:, None]
        signed_logits = (cell_logits[..., None] + sd * nodes) * (2 * choices[..., None] - 1)
        log_likelihoods = logsumexp(
            log_expit(signed_logits).sum(axis=0), 1, weights / weights.sum()
        )
        return PRIOR_PRECISION * theta @ theta / 2 - log_likelihoods.sum()

    cells = ResponseCounts.from_matrices(choices, np.ones_like(choices))
    effects = fit_residual_effects(cells, bias, predictors, slopes)

    link_theta = np.array([*slopes, 0, 1])
    losses = np.array([minimize(compute_loss, link_theta, (sd,)).fun for sd in effects.sds[1:8]])
    expected = compute_loss(link_theta, 0) - losses
    assert effects.log_evidence[1:8] == pytest.approx(expected, abs=0.005)
