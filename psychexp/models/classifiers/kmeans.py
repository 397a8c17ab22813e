"""The K-means classifier: K means for each class, and a hyperplane between the nearest two.

Section numbers are those of Graf et al. (2006). A mean p is defined by its cluster of patterns, so
all computation uses the Gram matrix:

    assignments[i]      the cluster of pattern xᵢ, or −1 if it has none yet
    sizes[k]            the number of patterns in cluster k
    gram_sums[k, i]     Σ ⟨x|xᵢ⟩ over the patterns x of cluster k
    cross_gram[i, j]    the inner product of pattern xᵢ and probe j
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from psychexp.compiled import inlined, kernel, take_submatrix
from psychexp.models.rule import Rule
from psychexp.models.space import StimulusSpace

K_GRID = tuple(range(1, 11))
MAX_ITERATIONS = 300
_MIN_SQUARED_SEPARATION = 1e-18  # two means that are closer coincide, and have no bisector


@inlined
def _squared_distance(gram: np.ndarray, i: int, j: int) -> float:
    """Return ‖u − v‖² = ⟨u|u⟩ + ⟨v|v⟩ − 2⟨u|v⟩, for the vectors i and j of `gram`."""
    return gram[i, i] + gram[j, j] - 2 * gram[i, j]


@kernel
def select_initial_patterns(gram: np.ndarray, uniform_draws: np.ndarray) -> np.ndarray:
    """Return a pattern index for each of `uniform_draws`, by k-means++ seeding.

    The first K indices are the seeding for K means.
    """
    n = len(gram)
    initial_indices = np.zeros(min(len(uniform_draws), n), np.int64)
    # Uniform at first, and then the squared distance to the nearest selected pattern.
    sampling_weights = np.ones(n)
    for k in range(len(initial_indices)):
        total_weight = 0.0
        for i in range(n):
            total_weight += sampling_weights[i]
        selected_index = 0
        remaining_weight = uniform_draws[k] * total_weight - sampling_weights[0]
        while remaining_weight >= 0 and selected_index < n - 1:
            selected_index += 1
            remaining_weight -= sampling_weights[selected_index]
        initial_indices[k] = selected_index
        for i in range(n):
            squared_distance = max(_squared_distance(gram, selected_index, i), 0.0)
            sampling_weights[i] = (
                min(sampling_weights[i], squared_distance) if k else squared_distance
            )
    return initial_indices


@kernel
def run_lloyd(gram: np.ndarray, initial_indices: np.ndarray) -> np.ndarray:
    """Return each pattern's cluster, by Lloyd's algorithm from the patterns `initial_indices`."""
    n = len(gram)
    cluster_count = len(initial_indices)
    assignments = np.zeros(n, np.int64)
    nearest_clusters = np.zeros(n, np.int64)
    min_distances = np.empty(n)
    gram_sums = np.zeros((cluster_count, n))
    sizes = np.zeros(cluster_count)
    within_sums = np.zeros(cluster_count)
    for i in range(n):
        assignments[i] = -1
    for k in range(cluster_count):
        if assignments[initial_indices[k]] < 0:
            _move_pattern(gram, initial_indices[k], k, assignments, gram_sums, sizes)
    for _ in range(MAX_ITERATIONS):
        _find_nearest_clusters(
            assignments, gram_sums, sizes, within_sums, min_distances, nearest_clusters
        )
        has_converged = True
        for i in range(n):
            if nearest_clusters[i] != assignments[i]:
                _move_pattern(gram, i, nearest_clusters[i], assignments, gram_sums, sizes)
                has_converged = False
        if has_converged:
            break
    return assignments


@inlined
def _find_nearest_clusters(
    assignments: np.ndarray,
    gram_sums: np.ndarray,
    sizes: np.ndarray,
    within_sums: np.ndarray,
    min_distances: np.ndarray,
    nearest_clusters: np.ndarray,
) -> None:
    """Fill `nearest_clusters` with each pattern's nearest mean: Lloyd's assignment step.

    The relative distance ‖p‖² − 2⟨p|x⟩ is ‖x − p‖² without the constant ‖x‖². `within_sums` (of
    the inner products within each cluster) and `min_distances` are scratch buffers.
    """
    cluster_count, n = gram_sums.shape
    for k in range(cluster_count):
        within_sums[k] = 0.0
    for i in range(n):
        min_distances[i] = np.inf
        if assignments[i] >= 0:
            within_sums[assignments[i]] += gram_sums[assignments[i], i]
    for k in range(cluster_count):
        if sizes[k]:
            squared_norm = within_sums[k] / sizes[k] ** 2
            scale = 2 / sizes[k]
            for i in range(n):
                distance = squared_norm - scale * gram_sums[k, i]
                nearest_clusters[i] = k if distance < min_distances[i] else nearest_clusters[i]
                min_distances[i] = min(min_distances[i], distance)


@inlined
def _move_pattern(
    gram: np.ndarray,
    i: int,
    new_cluster: int,
    assignments: np.ndarray,
    gram_sums: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Move pattern i to `new_cluster`, and update both means in place: Lloyd's update step."""
    old_cluster = assignments[i]
    if old_cluster >= 0:
        sizes[old_cluster] -= 1
        for j in range(len(gram)):
            gram_sums[old_cluster, j] -= gram[i, j]
    assignments[i] = new_cluster
    sizes[new_cluster] += 1
    for j in range(len(gram)):
        gram_sums[new_cluster, j] += gram[i, j]


@kernel
def cluster_classes(
    gram: np.ndarray, y: np.ndarray, k_grid: np.ndarray, uniform_draws: np.ndarray
) -> np.ndarray:
    """Cluster each class separately (§3), and return the assignments, values of K × patterns.

    The negative class has the clusters 0 … K − 1, and the positive class K … 2K − 1.
    `uniform_draws` is 2 classes × the largest K.
    """
    assignments = np.zeros((len(k_grid), len(y)), np.int64)
    class_rows = np.zeros(len(y), np.int64)
    for class_index in range(2):
        n = 0
        for i in range(len(y)):
            if (y[i] > 0) == class_index:
                class_rows[n] = i
                n += 1
        class_gram = np.empty((n, n))
        for i in range(n):
            for j in range(n):
                class_gram[i, j] = gram[class_rows[i], class_rows[j]]
        initial_indices = select_initial_patterns(class_gram, uniform_draws[class_index])
        for grid_index in range(len(k_grid)):
            class_assignments = run_lloyd(class_gram, initial_indices[: k_grid[grid_index]])
            for i in range(n):
                assignments[grid_index, class_rows[i]] = (
                    class_assignments[i] + class_index * k_grid[grid_index]
                )
    return assignments


@kernel
def compute_distances(
    gram: np.ndarray, cross_gram: np.ndarray, assignments: np.ndarray, k_grid: np.ndarray
) -> np.ndarray:
    """Return δ to the hyperplane between the nearest mean of each class (§5).

    `assignments` is values of K × patterns, and the result is values of K × probes.
    """
    distances = np.zeros((len(k_grid), cross_gram.shape[1]))
    for grid_index in range(len(k_grid)):
        k = k_grid[grid_index]
        mean_gram, probe_sums, inverse_sizes = _compute_mean_products(
            gram, cross_gram, assignments[grid_index], 2 * k
        )
        for j in range(cross_gram.shape[1]):
            negative_mean, negative_distance = _find_nearest_mean(
                mean_gram, probe_sums, inverse_sizes, j, 0, k
            )
            positive_mean, positive_distance = _find_nearest_mean(
                mean_gram, probe_sums, inverse_sizes, j, k, 2 * k
            )
            squared_separation = _squared_distance(mean_gram, positive_mean, negative_mean)
            distances[grid_index, j] = _bisector_distance(
                negative_distance, positive_distance, squared_separation
            )
    return distances


@kernel
def _compute_mean_products(
    gram: np.ndarray, cross_gram: np.ndarray, assignments: np.ndarray, cluster_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the inner products that represent the means p = Σ x / size (§3).

    These are ⟨p|p′⟩ (clusters × clusters), Σ ⟨x|probe⟩ over each cluster's patterns (clusters ×
    probes), and each cluster's 1 / size, which is 0 for an empty cluster.
    """
    n, probe_count = cross_gram.shape
    gram_sums = np.zeros((cluster_count, n))
    probe_sums = np.zeros((cluster_count, probe_count))
    mean_gram = np.zeros((cluster_count, cluster_count))
    sizes = np.zeros(cluster_count)
    inverse_sizes = np.empty(cluster_count)
    for i in range(n):
        k = assignments[i]
        sizes[k] += 1
        for j in range(n):
            gram_sums[k, j] += gram[i, j]
        for j in range(probe_count):
            probe_sums[k, j] += cross_gram[i, j]
    for k in range(cluster_count):
        inverse_sizes[k] = 1 / sizes[k] if sizes[k] else 0.0
    for i in range(n):
        for k in range(cluster_count):
            mean_gram[assignments[i], k] += (
                gram_sums[k, i] * inverse_sizes[k] * inverse_sizes[assignments[i]]
            )
    return mean_gram, probe_sums, inverse_sizes


@inlined
def _find_nearest_mean(
    mean_gram: np.ndarray,
    probe_sums: np.ndarray,
    inverse_sizes: np.ndarray,
    probe_index: int,
    start: int,
    stop: int,
) -> tuple[int, float]:
    """Return the nearest mean p in range(start, stop) to probe x (§3), and ‖x − p‖² − ‖x‖²."""
    nearest_mean = 0
    min_distance = np.inf
    for k in range(start, stop):
        if inverse_sizes[k]:
            distance = mean_gram[k, k] - 2 * probe_sums[k, probe_index] * inverse_sizes[k]
        else:
            distance = np.inf
        if distance < min_distance:
            nearest_mean = k
            min_distance = distance
    return nearest_mean, min_distance


@inlined
def _bisector_distance(
    negative_distance: float, positive_distance: float, squared_separation: float
) -> float:
    """Return δ = (‖x − p₋‖² − ‖x − p₊‖²) / 2‖p₊ − p₋‖, from the three squared distances.

    This is δ of §5 with the prototype's w = p₊ − p₋ and b = (‖p₋‖² − ‖p₊‖²) / 2 of §3.
    """
    if squared_separation > _MIN_SQUARED_SEPARATION:
        return (negative_distance - positive_distance) / (2 * np.sqrt(squared_separation))
    return 0.0


@kernel
def _cluster_and_compute_distances(
    gram: np.ndarray,
    cross_gram: np.ndarray,
    y: np.ndarray,
    k_grid: np.ndarray,
    uniform_draws: np.ndarray,
) -> np.ndarray:
    """Train and test in one compiled call, because each return to Python contends for the GIL."""
    assignments = cluster_classes(gram, y, k_grid, uniform_draws)
    return compute_distances(gram, cross_gram, assignments, k_grid)


@lru_cache(64)
def _draw_uniforms(seed: int, max_k: int) -> np.ndarray:
    """Return 2 classes × `max_k` uniform draws. The first columns do not depend on `max_k`.

    The result is cached because the folds of one grid search share a seed.
    """
    return np.random.default_rng(seed).random((max_k, 2)).T.copy()


def _compute_decision_values(
    space: StimulusSpace,
    train_indices: np.ndarray,
    y: np.ndarray,
    test_indices: np.ndarray,
    grid: Sequence,
    seed: int,
) -> np.ndarray:
    """Implement `Rule.compute_decision_values`, with values of K in `grid`."""
    gram = take_submatrix(space.gram, train_indices, train_indices)
    cross_gram = take_submatrix(space.gram, train_indices, test_indices)
    k_grid = np.array(grid, np.int64)
    uniform_draws = _draw_uniforms(seed, max(grid))
    return _cluster_and_compute_distances(gram, cross_gram, y, k_grid, uniform_draws)


RULE = Rule("kmeans", _compute_decision_values, K_GRID, family="similarity")
