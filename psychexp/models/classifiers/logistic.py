"""Logistic regression in dual form: minimise C Σ log(1 + exp(−yᵢfᵢ)) + ½‖w‖².

The symbols are:

    a    the dual weights, with w = Σ aᵢxᵢ
    f    the logits, fᵢ = ⟨w|xᵢ⟩ + b
    σ    the logistic function
    K    the Gram matrix
    D    the diagonal matrix 1 / (C σ(fᵢ) σ(−fᵢ)), or `inverse_curvatures`
"""

from collections.abc import Sequence

import numpy as np

from psychexp.compiled import inlined, kernel, negative_exp
from psychexp.models.classifiers.hyperplane import make_hyperplane_rule

# With a smaller C all patterns have equal weight, which is the prototype rule.
C_GRID = (10.0, 100.0)
# Newton's method stops when no logit has changed by this much. The next step would be far smaller.
LOGIT_TOLERANCE = 1e-3
SEARCH_LOGIT_TOLERANCE = 0.05  # in a grid search, which uses only the signs
MAX_NEWTON_STEPS = 200
FORCING_TERM = 1e-2  # the fraction of a Newton system's squared residual that may remain
_MIN_SQUARED_RESIDUAL = 1e-24  # a smaller value is rounding error


def fit_hyperplane(
    gram: np.ndarray, y: np.ndarray, c_grid: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the dual weights (values of C × patterns) and the offsets."""
    tolerance = SEARCH_LOGIT_TOLERANCE if len(c_grid) > 1 else LOGIT_TOLERANCE
    return _solve_path(gram, y, np.asarray(c_grid, dtype=float), tolerance)


@kernel
def _solve_path(
    gram: np.ndarray, y: np.ndarray, c_grid: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Solve for each C by damped Newton steps, with a warm start from the previous solution."""
    n = len(y)
    dual_weights = np.zeros((len(c_grid), n))
    offsets = np.zeros(len(c_grid))
    a = np.zeros(n)
    f = np.zeros(n)
    inverse_curvatures = np.empty(n)
    residual = np.empty(n)
    offset = 0.0
    for grid_index in range(len(c_grid)):
        for _ in range(MAX_NEWTON_STEPS):
            for i in range(n):
                inverse_curvatures[i], residual[i] = _linearize_condition(
                    f[i], y[i], a[i], c_grid[grid_index]
                )
            a_step, projection_step, offset_step = _solve_newton_system(
                gram, inverse_curvatures, residual
            )
            max_logit_step = 0.0
            for i in range(n):
                max_logit_step = max(max_logit_step, abs(projection_step[i] + offset_step))
            # No logit may change by more than 5 in one step.
            step_size = min(1.0, 5 / max(max_logit_step, 1e-9))
            offset += step_size * offset_step
            for i in range(n):
                a[i] += step_size * a_step[i]
                f[i] += step_size * (projection_step[i] + offset_step)
            if max_logit_step < tolerance:
                break
        offsets[grid_index] = offset
        for i in range(n):
            dual_weights[grid_index, i] = a[i]
    return dual_weights, offsets


@inlined
def _linearize_condition(f: float, y: float, a: float, c: float) -> tuple[float, float]:
    """Linearise one pattern's optimality condition, a = C y σ(−yf).

    Returns D = 1 / (C σ(f) σ(−f)) and the residual D (C y σ(−yf) − a).
    """
    odds = negative_exp(min(abs(f), 30.0))
    inverse_curvature = (1 + odds) ** 2 / (c * odds)
    optimal_a = c * y * (odds if y * f > 0 else 1.0) / (1 + odds)
    return inverse_curvature, inverse_curvature * (optimal_a - a)


@kernel
def _solve_newton_system(
    gram: np.ndarray, inverse_curvatures: np.ndarray, residual: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Solve (K + D) Δa + Δb = `residual` by conjugate gradients with a Jacobi preconditioner.

    Returns Δa, K Δa and Δb, and overwrites `residual`. The offset has no penalty, so every search
    direction is projected onto Σ Δa = 0.
    """
    n = len(inverse_curvatures)
    a_step = np.zeros(n)
    projection_step = np.zeros(n)
    direction = np.zeros(n)
    preconditioner = np.empty(n)
    preconditioner_sum = 0.0
    offset_step = 0.0
    initial_squared_norm = 0.0
    for i in range(n):
        preconditioner[i] = 1 / (gram[i, i] + inverse_curvatures[i])
        preconditioner_sum += preconditioner[i]
    previous_squared_norm = np.inf
    for _ in range(10 * n):
        mean_residual = 0.0
        squared_norm = 0.0
        curvature = 0.0
        for i in range(n):
            mean_residual += preconditioner[i] * residual[i] / preconditioner_sum
        offset_step += mean_residual
        for i in range(n):
            residual[i] -= mean_residual
            squared_norm += preconditioner[i] * residual[i] ** 2
        initial_squared_norm = initial_squared_norm or squared_norm
        if (
            squared_norm <= FORCING_TERM * initial_squared_norm
            or squared_norm < _MIN_SQUARED_RESIDUAL
        ):
            break
        for i in range(n):
            direction[i] = (
                preconditioner[i] * residual[i]
                + squared_norm / previous_squared_norm * direction[i]
            )
        product = _multiply_symmetric(gram, direction)
        for i in range(n):
            curvature += direction[i] * (product[i] + inverse_curvatures[i] * direction[i])
        step_size = squared_norm / curvature
        previous_squared_norm = squared_norm
        for i in range(n):
            a_step[i] += step_size * direction[i]
            projection_step[i] += step_size * product[i]
            residual[i] -= step_size * (product[i] + inverse_curvatures[i] * direction[i])
    return a_step, projection_step, offset_step


@kernel
def _multiply_symmetric(gram: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Return `gram @ vector` from the lower triangle alone, since memory reads limit the speed."""
    product = np.zeros(len(vector))
    for i in range(len(vector)):
        row_sum = gram[i, i] * vector[i]
        element = vector[i]
        for j in range(i):
            row_sum += gram[i, j] * vector[j]
            product[j] += gram[i, j] * element
        product[i] = row_sum
    return product


RULE = make_hyperplane_rule("logistic", fit_hyperplane, C_GRID, family="boundary")
