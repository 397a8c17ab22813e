"""The relevance vector machine, by the sequential algorithm of Tipping & Faul (2003).

Each step adds, re-estimates or deletes the one basis function that most increases the marginal
likelihood, under the Laplace approximation. Deletions take priority and the offset has a flat
prior, as in fastrvm, which the tests compare with.

Equation numbers are those of Bishop (2006), Pattern Recognition and Machine Learning, §7.2.2 and
§7.2.3. There are n patterns, indexed by t. The model has m basis functions, one in each slot.

    basis       (n + 1) × n, each candidate basis function φ at unit length; the last is constant
    design      Φᵀ, m × n, the rows of `basis` that are in the model
    w           the posterior mean of the weights
    alpha       α, the prior precision of each weight; A = diag(α)
    error       the target (1 for y = +1, 0 for y = −1) minus the predicted probability p
    variance    p(1 − p); B = diag(p(1 − p))
    root        the lower triangular R for which the posterior covariance is Σ = RᵀR
    s, q        the sparsity and quality factors of a basis function; S and Q if not in the model

The kernels are in one file because Numba's cache does not detect changes in other files.
"""

from collections.abc import Sequence

import numpy as np

from psychexp.compiled import inlined, kernel, negative_exp
from psychexp.models.classifiers.hyperplane import make_hyperplane_rule

MAX_STEPS = 10_000
MAX_NEWTON_STEPS = 100
LOG_ALPHA_TOLERANCE = 1e-3  # a smaller change of log α counts as convergence
MAX_COSINE = 1 - 1e-3  # between basis functions in the model
OFFSET_ALPHA = 2.2e-16  # a flat prior
# In a large data set, additions come from a shortlist, which is refreshed at this interval of
# steps and before convergence is accepted.
SHORTLIST_SIZE = 128
REFRESH_INTERVAL = 16
_ADDITION_TOLERANCE = 1e-9  # by which q² / s must exceed 1 to add a basis function
_DELETION_TOLERANCE = 1e-12  # a basis function with q² − s up to this may be deleted
_CONVERGED_DECREMENT = 1e-5  # the squared Newton decrement below which the weights are final
_MIN_PIVOT = 1e-300  # keeps a Cholesky pivot positive despite rounding


def fit_hyperplane(
    gram: np.ndarray, y: np.ndarray, grid: Sequence[None]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the dual weights (1 × patterns) and the offset (1)."""
    weights = _maximize_evidence(*_build_basis(gram), y)
    return weights[None, :-1], weights[-1:]


@kernel
def _build_basis(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `basis`, its transpose in float32, and its rows' norms before normalisation."""
    n = len(gram)
    basis = np.ones((n + 1, n))
    basis_columns = np.empty((n, n + 1), np.float32)
    norms = np.zeros(n + 1)
    for i in range(n + 1):
        for t in range(n):
            basis[i, t] = gram[i, t] if i < n else 1.0
            norms[i] += basis[i, t] ** 2
        norms[i] = np.sqrt(norms[i]) if norms[i] else 1.0
        for t in range(n):
            basis[i, t] /= norms[i]
            basis_columns[t, i] = basis[i, t]
    return basis, basis_columns, norms


@kernel
def _maximize_evidence(
    basis: np.ndarray, basis_columns: np.ndarray, norms: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """Run the sequential algorithm, and return the n dual weights followed by the offset."""
    basis_count, n = basis.shape
    # By slot. The first m slots are the model, and slot 0 is the offset.
    basis_indices = np.zeros(basis_count, np.int64)
    alpha = np.zeros(basis_count)
    w = np.zeros(basis_count)
    design = np.zeros((basis_count, n))
    # By basis function: its slot, and 1 + the index of a collinear one in the model. 0 is none.
    slots = np.zeros(basis_count, np.int64)
    blocked_by = np.zeros(basis_count, np.int64)
    m = 1
    basis_indices[0] = n
    alpha[0] = OFFSET_ALPHA
    for t in range(n):
        design[0, t] = basis[n, t]

    all_indices = np.arange(n)
    shortlist_age = 0
    shortlist = all_indices
    shortlist_columns = basis_columns
    for _ in range(MAX_STEPS):
        error, variance, root = _find_posterior_mode(design[:m], alpha, w, y)
        j, new_alpha, gain = _select_revision(root, alpha, w)
        revised_index = basis_indices[j]
        root_column = root[:, j].copy()
        if new_alpha < np.inf:
            # No deletion is due, so an addition competes with the re-estimation of slot j.
            whitened_design = _scale_by_variance(np.dot(root, design[:m]), variance)
            is_full_scan = shortlist_age % REFRESH_INTERVAL == 0 or n <= 2 * SHORTLIST_SIZE
            candidate_columns = basis_columns if is_full_scan else shortlist_columns
            scores = _score_candidates(candidate_columns, whitened_design, error, variance)
            candidates = all_indices if is_full_scan else shortlist
            shortlist_age += 1
            if is_full_scan and n > 2 * SHORTLIST_SIZE:
                shortlist, shortlist_columns = _select_shortlist(scores, basis_columns, slots)
            added_index = _select_addition(
                basis, scores, candidates, design[:m], slots, basis_indices, blocked_by
            )
            if added_index >= 0:
                projection = np.dot(whitened_design, basis[added_index])
                s, q = _compute_candidate_factors(basis[added_index], projection, error, variance)
                if q * q / s > 1 + _ADDITION_TOLERANCE and _optimal_evidence(s, q) > gain:
                    basis_indices[m] = added_index
                    alpha[m] = _optimal_alpha(s, q)
                    slots[added_index] = m
                    # The Gaussian update of w is a warm start for the next search for the mode.
                    w[m] = q / (alpha[m] + s)
                    _shift_weights(w, root, projection, w[m])
                    for t in range(n):
                        design[m, t] = basis[added_index, t]
                    m += 1
                    continue
            if j == 0 or abs(np.log(new_alpha / alpha[j])) < LOG_ALPHA_TOLERANCE:
                if is_full_scan:
                    break
                shortlist_age = 0
                continue

        # Re-estimate slot j, with Δw = −wⱼ Σⱼ / (Σⱼⱼ + 1 / Δα).
        denominator = 1 / (new_alpha - alpha[j])
        for k in range(m):
            denominator += root_column[k] ** 2
        _shift_weights(w, root, root_column, w[j] / denominator)
        alpha[j] = new_alpha
        if new_alpha == np.inf:
            # Delete slot j by moving the last slot into it.
            m -= 1
            basis_indices[j] = basis_indices[m]
            alpha[j] = alpha[m]
            w[j] = w[m]
            slots[basis_indices[j]] = j
            slots[revised_index] = 0
            for t in range(n):
                design[j, t] = design[m, t]
            for i in range(basis_count):
                blocked_by[i] = 0 if blocked_by[i] == revised_index + 1 else blocked_by[i]

    weights = np.zeros(basis_count)
    for j in range(m):
        weights[basis_indices[j]] = w[j] / norms[basis_indices[j]]
    return weights


@inlined
def _evidence(alpha: float, s: float, q: float) -> float:
    """Return the log marginal likelihood that a basis function adds (equation 7.97), doubled."""
    return q * q / (s + alpha) - np.log1p(s / alpha)


@inlined
def _optimal_alpha(s: float, q: float) -> float:
    """Return α = s² / (q² − s), for q² > s (equation 7.101)."""
    return s * s / (q * q - s)


@inlined
def _optimal_evidence(s: float, q: float) -> float:
    """Return equation 7.97, doubled, at the α of equation 7.101."""
    return q * q / s - 1 - np.log(q * q / s)


@inlined
def _compute_slot_factors(j: int, root: np.ndarray, alpha: float, w: float) -> tuple[float, float]:
    """Return s = 1 / Σⱼⱼ − α and q = w / Σⱼⱼ for slot j (equations 7.104 and 7.105)."""
    posterior_variance = 0.0
    for k in range(j, len(root)):
        posterior_variance += root[k, j] ** 2
    return 1 / posterior_variance - alpha, w / posterior_variance


@inlined
def _compute_candidate_factors(
    phi: np.ndarray, projection: np.ndarray, error: np.ndarray, variance: np.ndarray
) -> tuple[float, float]:
    """Return S and Q of a φ outside the model (equations 7.106 and 7.107, with B for β).

    S = φᵀBφ − φᵀBΦΣΦᵀBφ, and at the posterior mode Q = φᵀ error. `projection` is RΦᵀBφ.
    """
    sparsity = 0.0
    quality = 0.0
    for t in range(len(phi)):
        sparsity += variance[t] * phi[t] ** 2
        quality += error[t] * phi[t]
    for k in range(len(projection)):
        sparsity -= projection[k] ** 2
    return sparsity, quality


@kernel
def _scale_by_variance(matrix: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return `matrix` · B."""
    product = np.empty(matrix.shape)
    for k in range(len(matrix)):
        for t in range(len(variance)):
            product[k, t] = matrix[k, t] * variance[t]
    return product


@kernel
def _shift_weights(w: np.ndarray, root: np.ndarray, direction: np.ndarray, scale: float) -> None:
    """Subtract `scale` · Rᵀ `direction` from `w` in place."""
    for k in range(len(root)):
        for j in range(k + 1):
            w[j] -= scale * direction[k] * root[k, j]


@kernel
def _select_revision(
    root: np.ndarray, alpha: np.ndarray, w: np.ndarray
) -> tuple[int, float, float]:
    """Return the slot to revise (0 for none), its new α (infinite to delete), and the gain."""
    update_slot = 0
    new_alpha = 1.0
    update_gain = 0.0
    delete_slot = 0
    delete_gain = 0.0
    for j in range(1, len(root)):
        s, q = _compute_slot_factors(j, root, alpha[j], w[j])
        current_evidence = _evidence(alpha[j], s, q)
        if q * q - s <= _DELETION_TOLERANCE or s <= 0:
            if -current_evidence > delete_gain:
                delete_slot = j
                delete_gain = -current_evidence
        elif _optimal_evidence(s, q) - current_evidence > update_gain:
            update_slot = j
            new_alpha = _optimal_alpha(s, q)
            update_gain = _optimal_evidence(s, q) - current_evidence
    if delete_slot:
        return delete_slot, np.inf, delete_gain
    return update_slot, new_alpha, update_gain


@kernel
def _score_candidates(
    columns: np.ndarray, whitened_design: np.ndarray, error: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """Return Q² / S for each φ in `columns` (n × candidates). `whitened_design` is RΦᵀB.

    This is `_compute_candidate_factors` for all candidates at once. It dominates the run time,
    and single precision is enough to rank them.
    """
    m, n = whitened_design.shape
    candidate_count = columns.shape[1]
    # With `error` below RΦᵀB, one matrix product gives the projections and, in row m, Q.
    stacked_rows = np.empty((m + 1, n), np.float32)
    sparsity = np.zeros(candidate_count, np.float32)
    for t in range(n):
        stacked_rows[m, t] = error[t]
        pattern_variance = np.float32(variance[t])
        for i in range(candidate_count):
            sparsity[i] += pattern_variance * columns[t, i] * columns[t, i]
    for k in range(m):
        for t in range(n):
            stacked_rows[k, t] = whitened_design[k, t]
    products = np.dot(stacked_rows, columns)
    for k in range(m):
        for i in range(candidate_count):
            sparsity[i] -= products[k, i] * products[k, i]
    scores = np.zeros(candidate_count)
    for i in range(candidate_count):
        scores[i] = products[m, i] ** 2 / sparsity[i] if sparsity[i] > 0 else 0.0
    return scores


@kernel
def _select_shortlist(
    scores: np.ndarray, basis_columns: np.ndarray, slots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and the columns of the φ outside the model with the highest `scores`."""
    n = len(basis_columns)
    shortlist = np.zeros(SHORTLIST_SIZE, np.int64)
    is_excluded = slots.copy()
    columns = np.empty((n, SHORTLIST_SIZE), np.float32)
    for k in range(SHORTLIST_SIZE):
        best_score = -1.0
        for i in range(n):
            if scores[i] > best_score and not is_excluded[i]:
                shortlist[k] = i
                best_score = scores[i]
        is_excluded[shortlist[k]] = 1
    for t in range(n):
        for k in range(SHORTLIST_SIZE):
            columns[t, k] = basis_columns[t, shortlist[k]]
    return shortlist, columns


@kernel
def _select_addition(
    basis: np.ndarray,
    scores: np.ndarray,
    candidates: np.ndarray,
    design: np.ndarray,
    slots: np.ndarray,
    basis_indices: np.ndarray,
    blocked_by: np.ndarray,
) -> int:
    """Return the one of `candidates` outside the model with the largest Q² / S, or −1.

    A φ that is collinear with one in the model is recorded in `blocked_by`, and is not eligible
    until that one is deleted.
    """
    m = len(design)
    while True:
        best_index = -1
        best_score = 0.99
        for k, i in enumerate(candidates):
            if scores[k] > best_score and slots[i] + blocked_by[i] == 0:
                best_index = i
                best_score = scores[k]
        if best_index < 0:
            return best_index
        cosines = np.dot(design, basis[best_index])
        for k in range(m):
            if abs(cosines[k]) > MAX_COSINE:
                blocked_by[best_index] = basis_indices[k] + 1
        if blocked_by[best_index] == 0:
            return best_index


@kernel
def _find_posterior_mode(
    design: np.ndarray, alpha: np.ndarray, w: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Maximise equation 7.109 over `w`, in place, by Newton's method.

    Returns `error`, `variance` and `root` at the mode.
    """
    m, n = design.shape
    error = np.empty(n)
    variance = np.empty(n)
    for _ in range(MAX_NEWTON_STEPS):
        logits = np.dot(w[:m], design)
        _fill_bernoulli_terms(logits, y, error, variance)
        root = _covariance_root(_hessian(design, variance, alpha))
        whitened_gradient = np.dot(root, _gradient(design, error, alpha, w))
        decrement = 0.0
        for j in range(m):
            decrement += whitened_gradient[j] ** 2
        scale = -1.0 if decrement < 1 else -1 / np.sqrt(decrement)
        _shift_weights(w, root, whitened_gradient, scale)
        if decrement < _CONVERGED_DECREMENT:
            # After so short a step a linear update of `error` is enough, and saves an iteration.
            new_logits = np.dot(w[:m], design)
            for t in range(n):
                error[t] -= variance[t] * (new_logits[t] - logits[t])
            break
    return error, variance, root


@inlined
def _fill_bernoulli_terms(
    logits: np.ndarray, y: np.ndarray, error: np.ndarray, variance: np.ndarray
) -> None:
    """Fill `error` and `variance` from p = σ(wᵀφ) (equation 7.108), where σ is logistic."""
    for t in range(len(y)):
        odds = negative_exp(abs(logits[t]))
        max_probability = 1 / (1 + odds)
        variance[t] = odds * max_probability * max_probability
        error[t] = y[t] * (odds * max_probability if y[t] * logits[t] > 0 else max_probability)


@kernel
def _gradient(
    design: np.ndarray, error: np.ndarray, alpha: np.ndarray, w: np.ndarray
) -> np.ndarray:
    """Return Φᵀ error − Aw (equation 7.110)."""
    gradient = np.dot(design, error)
    for j in range(len(design)):
        gradient[j] -= alpha[j] * w[j]
    return gradient


@kernel
def _hessian(design: np.ndarray, variance: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return ΦᵀBΦ + A (equation 7.111, negated)."""
    hessian = np.dot(_scale_by_variance(design, variance), design.T)
    for j in range(len(design)):
        hessian[j, j] += alpha[j]
    return hessian


@kernel
def _covariance_root(hessian: np.ndarray) -> np.ndarray:
    """Return R, the inverse Cholesky factor, so that RᵀR = Σ = (ΦᵀBΦ + A)⁻¹ (equation 7.113)."""
    m = len(hessian)
    root = np.zeros((m, m))
    for i in range(m):
        pivot = hessian[i, i]
        root[i, i] = 1.0
        for j in range(i):
            cholesky_entry = 0.0
            for k in range(j + 1):
                cholesky_entry += root[j, k] * hessian[i, k]
            pivot -= cholesky_entry * cholesky_entry
            for k in range(j + 1):
                root[i, k] -= cholesky_entry * root[j, k]
        scale = 1 / np.sqrt(max(pivot, _MIN_PIVOT))
        for k in range(i + 1):
            root[i, k] *= scale
    return root


RULE = make_hyperplane_rule("rvm", fit_hyperplane, family="boundary")
