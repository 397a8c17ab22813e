"""The Laplace approximation to the likelihood of a probit mixed model, and its gradient.

The linear predictor is η = Xβ + Zu, with u ~ N(0, I). Each random effect's columns of Z are scaled
by its SD. With û as the mode of u given the responses y, the negative log-likelihood is

    −log p(y | η̂) + ½ ûᵀû + ½ log det(ZᵀWZ + I).

W holds each trial's expected information about η̂, as in lme4's `glmer`. The parameter vector is β
followed by the SDs. The likelihood is an even function of each SD, so they need no bounds.
"""

import numpy as np
from scipy.linalg import block_diag
from scipy.special import erfcx, log_ndtr

from psychexp.stats.random_design import Precision, RandomDesign

MAX_NEWTON_STEPS = 100
MODE_TOLERANCE = 1e-5  # of the last Newton step; the remaining error is about its square
# In probits. The loss is nearly quadratic over a smaller step, which needs no line search.
MAX_UNCHECKED_STEP = 0.2


def compute_inverse_mills_ratio(probits: np.ndarray) -> np.ndarray:
    """Return φ(η) / Φ(η), which is the derivative of log Φ(η), for η = `probits`."""
    return np.sqrt(2 / np.pi) / erfcx(-probits / np.sqrt(2))


def compute_expected_information(probits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return φ(η)² / (Φ(η) Φ(−η)) and its derivative, for η = `probits`."""
    positive_ratio = compute_inverse_mills_ratio(probits)
    negative_ratio = compute_inverse_mills_ratio(-probits)
    information = positive_ratio * negative_ratio
    return information, information * (negative_ratio - positive_ratio - 2 * probits)


class LaplaceLikelihood:
    """The likelihood of Boolean `responses`, for X = `fixed_design` and Z before scaling.

    `modes` and `probits` hold û and η̂ of the last evaluation. The next one starts from that û.
    """

    def __init__(
        self, responses: np.ndarray, fixed_design: np.ndarray, random_design: RandomDesign
    ) -> None:
        self._signs = 2.0 * responses - 1
        self._fixed_design = fixed_design
        self._random_design = random_design
        self.modes = np.zeros(random_design.column_count)
        self.probits = np.zeros(len(responses))

    def evaluate(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log-likelihood at `parameters`, and its gradient."""
        coefficients, sd = np.split(parameters, [self._fixed_design.shape[1]])
        design = self._random_design.scale_effects(sd)
        mode_hessian = self._update_modes(self._fixed_design @ coefficients, design)
        weights, weight_slopes = compute_expected_information(self.probits)
        precision = Precision(design, weights)
        value = self._compute_joint_loss(self.probits, self.modes) + precision.log_determinant / 2

        # The derivative of ½ log det with respect to each trial's η, through its weight.
        solved_rows = precision.solve_design_rows()
        predictor_variances = (design.values * solved_rows).sum(axis=0)
        determinant_slopes = predictor_variances * weight_slopes / 2

        # û moves with the parameters, which changes only the log determinant to first order.
        # Implicit differentiation of Zᵀ · scores = û gives the terms in `adjoint`.
        scores, curvatures = self._differentiate_trials(self.probits)
        adjoint = mode_hessian.solve(design.multiply_transposed(determinant_slopes))
        probit_gradient = determinant_slopes - scores - curvatures * design.multiply(adjoint)

        # An SD acts through η, through the equation for û, and through Z in the determinant.
        entry_gradient = probit_gradient * self.modes[design.columns]
        entry_gradient += scores * adjoint[design.columns]
        entry_gradient += weights * solved_rows
        sd_gradient = (self._random_design.values * entry_gradient).sum(axis=1)
        return value, np.concatenate([probit_gradient @ self._fixed_design, sd_gradient])

    def approximate_information(self, parameters: np.ndarray) -> np.ndarray:
        """Return a positive definite approximation to the Hessian, for preconditioning.

        It is that of a linear mixed model with the weights W, without covariances of the SDs.
        """
        fixed_design = self._fixed_design
        coefficients, sd = np.split(parameters, [fixed_design.shape[1]])
        design = self._random_design.scale_effects(sd)
        self._update_modes(fixed_design @ coefficients, design)
        weights, _ = compute_expected_information(self.probits)
        precision = Precision(design, weights)
        residual_columns = [
            column - design.multiply(precision.solve(design.multiply_transposed(weights * column)))
            for column in fixed_design.T
        ]
        fixed_information = (np.array(residual_columns) * weights) @ fixed_design
        sd_information = []
        for columns, values, effect_sd in zip(design.columns, design.values, sd, strict=True):
            signal_to_noise = np.bincount(columns, weights * values**2)
            reliabilities = signal_to_noise / (1 + signal_to_noise)
            sd_information.append(1 + 2 * (reliabilities**2).sum() / effect_sd**2)
        return block_diag(fixed_information, np.diag(sd_information))

    def _update_modes(self, fixed_probits: np.ndarray, design: RandomDesign) -> Precision:
        """Find û by Newton's method, and return the joint loss's Hessian."""
        self.probits = fixed_probits + design.multiply(self.modes)
        for _ in range(MAX_NEWTON_STEPS):
            scores, curvatures = self._differentiate_trials(self.probits)
            hessian = Precision(design, curvatures)
            step = hessian.solve(design.multiply_transposed(scores) - self.modes)
            self._apply_step(step, design.multiply(step))
            if np.abs(step).max() < MODE_TOLERANCE:
                return hessian
            del hessian  # frees its matrices before the next ones are allocated
        raise FloatingPointError(f"the modes did not converge in {MAX_NEWTON_STEPS} Newton steps")

    def _apply_step(self, mode_step: np.ndarray, probit_step: np.ndarray) -> None:
        """Add a step to `modes` and `probits`, and halve it first while it increases the loss."""
        while np.abs(probit_step).max() > MAX_UNCHECKED_STEP:
            new_loss = self._compute_joint_loss(self.probits + probit_step, self.modes + mode_step)
            if new_loss <= self._compute_joint_loss(self.probits, self.modes):
                break
            mode_step = mode_step / 2
            probit_step = probit_step / 2
        self.modes = self.modes + mode_step
        self.probits = self.probits + probit_step

    def _compute_joint_loss(self, probits: np.ndarray, modes: np.ndarray) -> float:
        """Return −log p(y | η) + ½ uᵀu, for η = `probits` and u = `modes`."""
        return modes @ modes / 2 - log_ndtr(self._signs * probits).sum()

    def _differentiate_trials(self, probits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the negated second derivative of each trial's log p(y | η)."""
        scores = self._signs * compute_inverse_mills_ratio(self._signs * probits)
        return scores, scores * (scores + probits)
