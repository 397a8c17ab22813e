"""A probit model with crossed, uncorrelated random effects.

`responses` has each trial's Boolean response, and `design` is trials × fixed effects. `units` maps
each grouping factor, such as subject or stimulus, to the trials' indices on it. Every grouping
factor has a random intercept.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, solve_triangular
from scipy.special import chdtrc

from psychexp.errors import UnavailableError
from psychexp.stats.laplace import (
    LaplaceLikelihood,
    compute_expected_information,
    compute_inverse_mills_ratio,
)
from psychexp.stats.random_design import RandomDesign

# A smaller SD counts as 0. The optimiser approaches 0 without reaching it.
SINGULAR_SD = 0.02
# In probits. A larger estimate indicates complete separation, where it diverges.
MAX_COEFFICIENT = 8
# In probits. Under separation the gradient vanishes, but the Newton step stays above this.
MAX_FINAL_STEP = 0.05
INITIAL_SD = 0.5
# The gradient with respect to an SD vanishes at 0, so no fit starts there.
MIN_INITIAL_SD = 0.1
GRADIENT_TOLERANCE = 1e-3  # about the distance from the maximum, in standard errors
MAX_EVALUATIONS = 500
DIFFERENCE_STEP = 1e-3


class RandomEffect(NamedTuple):
    """A random effect: a slope on `values` that varies over the grouping factor `unit`."""

    unit: str
    name: str
    values: np.ndarray  # of each trial; all 1 for an intercept


@dataclass(frozen=True)
class MixedModelFit:
    """A fitted mixed model, in probits."""

    estimate: np.ndarray  # of each fixed effect
    se: np.ndarray  # of each fixed effect
    effects: Sequence[RandomEffect]
    sd: np.ndarray  # of each random effect
    trial_probits: np.ndarray  # the linear predictor, with the random effects at their modes

    @property
    def singular_effects(self) -> list[RandomEffect]:
        """The random effects whose estimated variance is effectively 0."""
        return [
            effect for effect, sd in zip(self.effects, self.sd, strict=True) if sd < SINGULAR_SD
        ]


def fit_probit(
    responses: np.ndarray,
    design: np.ndarray,
    units: Mapping[str, np.ndarray],
    slopes: Sequence[RandomEffect],
    initial_parameters: np.ndarray | None = None,
) -> MixedModelFit:
    """Fit the model with the random `slopes`, by maximising its Laplace likelihood.

    `initial_parameters` are the fixed effects, followed by the positive SDs of the intercepts and
    `slopes`. Raises UnavailableError if the fit fails or does not converge.
    """
    intercepts = [RandomEffect(unit, "intercept", np.ones(len(responses))) for unit in units]
    effects = [*intercepts, *slopes]
    effect_values = np.array([effect.values for effect in effects])
    random_design = RandomDesign.build(units, [effect.unit for effect in effects], effect_values)
    likelihood = LaplaceLikelihood(responses, design, random_design)
    fixed_count = design.shape[1]
    if initial_parameters is None:
        initial_parameters = np.r_[np.zeros(fixed_count), np.full(len(effects), INITIAL_SD)]
    try:
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            parameters = _maximize_likelihood(likelihood, initial_parameters)
            _, gradient = likelihood.evaluate(parameters)
            trial_probits = likelihood.probits
            covariance = _estimate_covariance(likelihood, parameters, gradient, fixed_count)
    except (np.linalg.LinAlgError, FloatingPointError) as error:
        raise UnavailableError(f"The fit failed ({error}).") from None
    estimate, signed_sd = np.split(parameters, [fixed_count])
    remaining_step = covariance @ gradient[:fixed_count]
    if np.abs(estimate).max() > MAX_COEFFICIENT or np.abs(remaining_step).max() > MAX_FINAL_STEP:
        raise UnavailableError("The fit did not converge, since the responses hardly vary.")
    se = np.sqrt(covariance.diagonal())
    return MixedModelFit(estimate, se, effects, np.abs(signed_sd), trial_probits)


def _maximize_likelihood(
    likelihood: LaplaceLikelihood, initial_parameters: np.ndarray
) -> np.ndarray:
    """Return the parameters at the maximum, by L-BFGS in units of approximate standard errors."""
    from scipy.optimize import minimize  # slow to import, and many analyses fit no model

    information = likelihood.approximate_information(initial_parameters)
    basis = np.linalg.inv(np.linalg.cholesky(information))

    def evaluate_offsets(offsets: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = likelihood.evaluate(initial_parameters + offsets @ basis)
        return value, basis @ gradient

    options = {"gtol": GRADIENT_TOLERANCE, "ftol": 0, "maxcor": 30, "maxfun": MAX_EVALUATIONS}
    initial_offsets = np.zeros(len(basis))
    result = minimize(
        evaluate_offsets, initial_offsets, method="L-BFGS-B", jac=True, options=options
    )
    # Rounding can end a line search just short of the tolerance.
    if np.abs(result.jac).max() > 10 * GRADIENT_TOLERANCE:
        raise UnavailableError("The fit did not converge.")
    return initial_parameters + result.x @ basis


def _estimate_covariance(
    likelihood: LaplaceLikelihood, parameters: np.ndarray, gradient: np.ndarray, fixed_count: int
) -> np.ndarray:
    """Return the fixed effects' covariance, from differences of the `gradient` at `parameters`.

    It includes the uncertainty of the SDs, unless those are singular or not identifiable.
    """
    is_free = np.abs(parameters) >= SINGULAR_SD
    is_free[:fixed_count] = True
    steps = DIFFERENCE_STEP * np.eye(len(parameters))[is_free]
    shifted_gradients = np.array([likelihood.evaluate(parameters + step)[1] for step in steps])
    hessian = (shifted_gradients - gradient)[:, is_free] / DIFFERENCE_STEP
    hessian = (hessian + hessian.T) / 2
    for block in (hessian, hessian[:fixed_count, :fixed_count]):
        if np.linalg.eigvalsh(block).min() > 0:
            return np.linalg.inv(block)[:fixed_count, :fixed_count]
    raise UnavailableError("The fit did not converge.")


def fit_with_slope_selection(
    responses: np.ndarray,
    design: np.ndarray,
    units: Mapping[str, np.ndarray],
    slopes: Sequence[RandomEffect],
    candidate_slopes: Sequence[RandomEffect],
    significance_levels: Mapping[str, float],
) -> MixedModelFit:
    """Fit the model with `slopes`, and with each of `candidate_slopes` that the data support.

    A candidate is added if the score test of its variance has a p under the significance level of
    its grouping factor, and that variance is not singular.
    """
    fit = fit_probit(responses, design, units, slopes)
    tests = run_variance_tests(fit, responses, design, units, candidate_slopes)
    added_slopes = []
    added_variances = []
    for slope, (p, variance) in zip(candidate_slopes, tests, strict=True):
        if p < significance_levels[slope.unit] and variance > SINGULAR_SD**2:
            added_slopes.append(slope)
            added_variances.append(variance)
    if not added_slopes:
        return fit
    initial_sd = np.r_[fit.sd, np.sqrt(added_variances)].clip(MIN_INITIAL_SD)
    initial_parameters = np.r_[fit.estimate, initial_sd]
    return fit_probit(responses, design, units, [*slopes, *added_slopes], initial_parameters)


def run_variance_tests(
    fit: MixedModelFit,
    responses: np.ndarray,
    design: np.ndarray,
    units: Mapping[str, np.ndarray],
    candidate_effects: Sequence[RandomEffect],
) -> list[tuple[float, float]]:
    """Return for each candidate the p of a score test of its variance, and a one-step estimate.

    The statistic is the sum of the units' squared scores. Its null distribution is approximated by
    a scaled χ² with the same mean and variance.
    """

    def build_effect_design(effect: RandomEffect) -> sparse.csr_array:
        """Return trials × units: each trial's value of `effect`, in the column of its unit."""
        return sparse.csr_array((effect.values, (np.arange(len(responses)), units[effect.unit])))

    signs = 2.0 * responses - 1
    trial_scores = signs * compute_inverse_mills_ratio(signs * fit.trial_probits)
    trial_information, _ = compute_expected_information(fit.trial_probits)
    weights = sparse.diags_array(trial_information)

    # Scaled by their SDs, the fitted random effects have a prior precision of 1.
    random_designs = [
        build_effect_design(effect) * sd for effect, sd in zip(fit.effects, fit.sd, strict=True)
    ]
    fitted_design = sparse.hstack([sparse.csr_array(design), *random_designs], format="csr")
    is_random = np.arange(fitted_design.shape[1]) >= design.shape[1]
    weighted_transpose = fitted_design.T @ weights
    precision = weighted_transpose @ fitted_design + sparse.diags_array(is_random.astype(float))
    precision_factor = cholesky(precision.toarray(order="F"), lower=True, overwrite_a=True)

    tests = []
    for effect in candidate_effects:
        effect_design = build_effect_design(effect)
        unit_scores = effect_design.T @ trial_scores
        # The covariance of the scores, adjusted for all the fitted effects.
        information = (effect_design.T @ weights @ effect_design).toarray()
        cross_information = (weighted_transpose @ effect_design).toarray()
        whitened_information = solve_triangular(precision_factor, cross_information, lower=True)
        covariance = information - whitened_information.T @ whitened_information
        statistic = unit_scores @ unit_scores
        null_mean = np.trace(covariance)
        half_null_variance = (covariance**2).sum()
        df = null_mean**2 / half_null_variance
        p = chdtrc(df, statistic * null_mean / half_null_variance)
        tests.append((p, (statistic - null_mean) / half_null_variance))
    return tests
