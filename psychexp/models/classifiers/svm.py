"""The soft-margin SVM in dual form (Graf et al., 2006, §3), by sequential minimal optimisation.

With the dual weights aᵢ = yᵢαᵢ, it maximises Σ yᵢaᵢ − ½ Σ aᵢaⱼ⟨xᵢ|xⱼ⟩, subject to Σ aᵢ = 0 and
the box constraint 0 ≤ αᵢ ≤ C. The αᵢ are the Lagrange multipliers, and b is the offset.

    residual[i]        yᵢ − ⟨w|xᵢ⟩, which is the gradient of the dual
    upper_barrier[i]   1e100 if aᵢ is at its upper bound, and otherwise 0
    lower_barrier[i]   1e100 if aᵢ is at its lower bound, and otherwise 0

A barrier excludes a weight from a maximum or minimum without a branch, so that loops vectorise.
"""

from collections.abc import Sequence

import numpy as np

from psychexp.compiled import inlined, kernel, take_submatrix
from psychexp.models.classifiers.hyperplane import make_hyperplane_rule

C_GRID = tuple(np.logspace(-2, 2, 9).tolist())
TOLERANCE = 1e-4  # on the violation of the optimality conditions
MAX_ROUNDS = 10_000
# Each round optimises all the weights, and then those of the active set.
FULL_STEPS_PER_ROUND = 200
ACTIVE_STEPS_PER_ROUND = 1000
_BOUND_TOLERANCE = 1e-12  # relative to C; a weight this close to a bound is at the bound
_BARRIER = 1e100  # exceeds every gradient
_MIN_CURVATURE = 1e-12  # avoids division by 0 for duplicate stimuli


def fit_hyperplane(
    gram: np.ndarray, y: np.ndarray, c_grid: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the dual weights (values of C × patterns) and the offsets. `c_grid` must ascend."""
    return _solve_path(gram, np.asarray(y, dtype=float), np.asarray(c_grid, dtype=float))


@kernel
def _solve_path(
    gram: np.ndarray, y: np.ndarray, c_grid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Solve the dual for each C, with a warm start from the previous solution."""
    n = len(y)
    dual_weights = np.zeros((len(c_grid), n))
    offsets = np.zeros(len(c_grid))
    a = np.zeros(n)
    residual = y.copy()
    for grid_index in range(len(c_grid)):
        if grid_index:
            _rescale_solution(a, residual, y, c_grid[grid_index] / c_grid[grid_index - 1])
        for _ in range(MAX_ROUNDS):
            offsets[grid_index], min_offset, max_offset = _optimize_pairs(
                gram, y, c_grid[grid_index], a, residual, np.int64(FULL_STEPS_PER_ROUND)
            )
            if min_offset - max_offset <= 1.001 * TOLERANCE:
                break
            _optimize_active_set(gram, y, c_grid[grid_index], a, residual, min_offset, max_offset)
        for i in range(n):
            dual_weights[grid_index, i] = a[i]
    return dual_weights, offsets


@inlined
def _rescale_solution(
    a: np.ndarray, residual: np.ndarray, y: np.ndarray, max_factor: float
) -> None:
    """Multiply `a` by the factor up to `max_factor` that maximises the dual. Update `residual`."""
    linear_term = 0.0
    quadratic_term = 0.0
    for i in range(len(y)):
        linear_term += y[i] * a[i]
        quadratic_term += a[i] * (y[i] - residual[i])
    is_bounded = quadratic_term * max_factor <= linear_term
    factor = max_factor if is_bounded else linear_term / quadratic_term
    for i in range(len(y)):
        a[i] *= factor
        residual[i] = y[i] - factor * (y[i] - residual[i])


@kernel
def _optimize_active_set(
    gram: np.ndarray,
    y: np.ndarray,
    c: float,
    a: np.ndarray,
    residual: np.ndarray,
    min_offset: float,
    max_offset: float,
) -> None:
    """Optimise only the weights in a violating pair (shrinking). Update `a` and `residual`."""
    active_rows = np.empty(len(y), np.int64)
    active_count = 0
    for k in range(len(y)):
        upper_barrier, lower_barrier = _compute_barriers(a[k], y[k], c)
        if residual[k] - upper_barrier >= max_offset or residual[k] + lower_barrier <= min_offset:
            active_rows[active_count] = k
            active_count += 1
    active_y = np.empty(active_count)
    active_a = np.empty(active_count)
    active_residual = np.empty(active_count)
    for i in range(active_count):
        active_y[i] = y[active_rows[i]]
        active_a[i] = a[active_rows[i]]
        active_residual[i] = residual[active_rows[i]]
    active_gram = take_submatrix(gram, active_rows[:active_count], active_rows[:active_count])
    _optimize_pairs(
        active_gram, active_y, c, active_a, active_residual, np.int64(ACTIVE_STEPS_PER_ROUND)
    )
    for i in range(active_count):
        row = active_rows[i]
        weight_change = active_a[i] - a[row]
        a[row] = active_a[i]
        if weight_change:
            for k in range(len(y)):
                residual[k] -= weight_change * gram[row, k]


@kernel
def _optimize_pairs(
    gram: np.ndarray, y: np.ndarray, c: float, a: np.ndarray, residual: np.ndarray, max_steps: int
) -> tuple[float, float, float]:
    """Increase aᵢ and decrease aⱼ equally, which keeps Σ aᵢ = 0, until no pair improves the dual.

    Updates `a` and `residual`. Returns b with its lower and upper bound. Before convergence, the
    lower bound exceeds the upper.
    """
    n = len(y)
    upper_barrier = np.empty(n)
    lower_barrier = np.empty(n)
    diagonal = np.empty(n)
    j = 0  # at the start of each step, the index of a weight that can increase
    for k in range(n):
        upper_barrier[k], lower_barrier[k] = _compute_barriers(a[k], y[k], c)
        diagonal[k] = gram[k, k]
        j = j if upper_barrier[k] else k
    for _ in range(max_steps):
        i = _select_weight_to_increase(residual, upper_barrier, j)
        j = _select_weight_to_decrease(i, gram, diagonal, residual, lower_barrier)
        if j < 0:
            break
        step = (residual[i] - residual[j]) / _curvature(diagonal[i], diagonal[j], gram[i, j])
        step = min(step, _get_bounds(y[i], c)[1] - a[i], a[j] - _get_bounds(y[j], c)[0])
        a[i] += step
        a[j] -= step
        upper_barrier[i], lower_barrier[i] = _compute_barriers(a[i], y[i], c)
        upper_barrier[j], lower_barrier[j] = _compute_barriers(a[j], y[j], c)
        for k in range(n):
            residual[k] -= step * (gram[i, k] - gram[j, k])
    return _compute_offset(residual, upper_barrier, lower_barrier)


@inlined
def _get_bounds(label: float, c: float) -> tuple[float, float]:
    """Return the box constraint 0 ≤ α ≤ C (§3) as the lower and upper bound of a = yα."""
    return min(label * c, 0.0), max(label * c, 0.0)


@inlined
def _compute_barriers(weight: float, label: float, c: float) -> tuple[float, float]:
    """Return the upper and the lower barrier of one dual `weight`."""
    lower_bound, upper_bound = _get_bounds(label, c)
    tolerance = _BOUND_TOLERANCE * c
    upper_barrier = _BARRIER if weight >= upper_bound - tolerance else 0.0
    lower_barrier = _BARRIER if weight <= lower_bound + tolerance else 0.0
    return upper_barrier, lower_barrier


@inlined
def _curvature(gram_ii: float, gram_jj: float, gram_ij: float) -> float:
    """Return ‖xᵢ − xⱼ‖², which is minus the dual's second derivative along the pair (i, j)."""
    return max(gram_ii + gram_jj - 2 * gram_ij, _MIN_CURVATURE)


@inlined
def _select_weight_to_increase(
    residual: np.ndarray, upper_barrier: np.ndarray, feasible_index: int
) -> int:
    """Return the index of the largest gradient among the weights that can increase.

    `feasible_index` is any such weight.
    """
    best_key = np.int64(0)
    baseline = residual[feasible_index] - 1.0  # makes the best key positive
    for k in range(len(residual)):
        best_key = max(best_key, _pack_index(residual[k] - baseline - upper_barrier[k], k))
    return int(best_key & 0xFFFF)


@inlined
def _select_weight_to_decrease(
    i: int, gram: np.ndarray, diagonal: np.ndarray, residual: np.ndarray, lower_barrier: np.ndarray
) -> int:
    """Return the j with the largest gain, violation² / curvature (Fan, Chen & Lin, 2005).

    Returns −1 if no pair (i, j) violates the optimality conditions.
    """
    best_key = np.int64(0)
    residual_i = residual[i]
    gram_ii = diagonal[i]
    violation_count = 0
    for k in range(len(residual)):
        violation = residual_i - residual[k] - lower_barrier[k]
        gain = violation * abs(violation) / _curvature(gram_ii, diagonal[k], gram[i, k])
        best_key = max(best_key, _pack_index(gain, k))
        violation_count += violation > TOLERANCE
    return int(best_key & 0xFFFF) if violation_count else -1


@inlined
def _pack_index(value: float, index: int) -> np.int64:
    """Return the bits of `value`, with `index` in the lowest 16.

    Positive floats sort like their bits, so an argmax becomes a maximum, which vectorises.
    """
    return (np.float64(value).view(np.int64) & -0x10000) | index


@inlined
def _compute_offset(
    residual: np.ndarray, upper_barrier: np.ndarray, lower_barrier: np.ndarray
) -> tuple[float, float, float]:
    """Return b, the mean of yᵢ − ⟨w|xᵢ⟩ over 0 < αᵢ < C (§3), with its lower and upper bound.

    If there is no such αᵢ, b is the midpoint of its bounds.
    """
    free_sum = 0.0
    free_count = 0
    min_offset = -np.inf
    max_offset = np.inf
    for k in range(len(residual)):
        min_offset = max(min_offset, residual[k] - upper_barrier[k])
        max_offset = min(max_offset, residual[k] + lower_barrier[k])
        if upper_barrier[k] == 0 and lower_barrier[k] == 0:
            free_sum += residual[k]
            free_count += 1
    offset = free_sum / free_count if free_count else (min_offset + max_offset) / 2
    return offset, min_offset, max_offset


RULE = make_hyperplane_rule("svm", fit_hyperplane, C_GRID, family="boundary")
