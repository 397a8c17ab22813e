"""The Laplace likelihood against dense algebra and finite differences, and degenerate fits."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import norm

from psychexp.errors import UnavailableError
from psychexp.stats.laplace import LaplaceLikelihood, compute_expected_information
from psychexp.stats.mixed import fit_probit
from psychexp.stats.random_design import RandomDesign

TRIAL_COUNT = 200
UNIT_COUNTS = {"subjects": 5, "stimuli": 12, "identities": 4}


def compute_dense_loss(responses, fixed_probits, random_matrix):
    """Return the negative Laplace log-likelihood, with the modes from a general optimiser."""
    signs = 2 * responses - 1

    def compute_joint_loss(modes):
        probits = fixed_probits + random_matrix @ modes
        return modes @ modes / 2 - norm.logcdf(signs * probits).sum()

    identity = np.eye(random_matrix.shape[1])
    result = minimize(compute_joint_loss, np.zeros(len(identity)))
    probits = fixed_probits + random_matrix @ result.x
    weights = norm.pdf(probits) ** 2 / (norm.cdf(probits) * norm.sf(probits))
    precision = random_matrix.T * weights @ random_matrix + identity
    return result.fun + np.linalg.slogdet(precision).logabsdet / 2


@pytest.mark.parametrize(
    "effect_units",
    [
        ["subjects", "subjects"],
        ["subjects", "stimuli", "subjects", "subjects"],
        ["subjects", "stimuli", "identities", "subjects", "stimuli"],
    ],
)
def test_likelihood_matches_dense_algebra_and_gradient_matches_differences(effect_units):
    rng = np.random.default_rng(0)
    units = {unit: rng.integers(UNIT_COUNTS[unit], size=TRIAL_COUNT) for unit in effect_units}
    values = rng.normal(size=(len(effect_units), TRIAL_COUNT))
    fixed_design = rng.normal(size=(TRIAL_COUNT, 2))
    responses = rng.normal(fixed_design[:, 0]) > 0
    coefficients = np.array([0.7, -0.2])
    sd = rng.uniform(0.2, 1.5, len(effect_units))
    random_design = RandomDesign.build(units, effect_units, values)
    likelihood = LaplaceLikelihood(responses, fixed_design, random_design)
    parameters = np.r_[coefficients, sd]
    loss, gradient = likelihood.evaluate(parameters)

    dense_blocks = [
        np.eye(UNIT_COUNTS[unit])[units[unit]] * scaled_values[:, None]
        for unit, scaled_values in zip(effect_units, values * sd[:, None], strict=True)
    ]
    expected = compute_dense_loss(responses, fixed_design @ coefficients, np.hstack(dense_blocks))
    assert loss == pytest.approx(expected, abs=1e-4)
    differences = [
        likelihood.evaluate(parameters + step)[0] - likelihood.evaluate(parameters - step)[0]
        for step in 1e-4 * np.eye(len(parameters))
    ]
    assert gradient == pytest.approx(np.array(differences) / 2e-4, abs=1e-4)


def test_identical_subjects_give_the_closed_form_fit_without_random_effects():
    responses = np.tile(np.arange(20) < 15, 6)
    fit = fit_probit(responses, np.ones((120, 1)), {"subjects": np.arange(120) // 20}, [])
    expected = norm.ppf(0.75)
    assert fit.estimate == pytest.approx([expected], abs=1e-3)
    assert fit.se == pytest.approx([np.sqrt(0.75 * 0.25 / 120) / norm.pdf(expected)], rel=1e-3)
    assert len(fit.singular_effects) == 1


def test_constant_responses_are_reported_as_a_failure():
    with pytest.raises(UnavailableError, match="did not converge"):
        fit_probit(np.ones(120, bool), np.ones((120, 1)), {"subjects": np.arange(120) // 20}, [])


def test_information_vanishes_at_extreme_probits():
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        information, slopes = compute_expected_information(np.array([-1e3, -37.7, 37.6, 1e3]))
    assert np.r_[information, slopes] == pytest.approx(0)
