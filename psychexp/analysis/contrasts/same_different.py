"""The d′ of a same/different task, from the probits of the rates of correct responses."""

import numpy as np

from psychexp.analysis.contrasts.layout import FactorLayout
from psychexp.analysis.settings import LABEL
from psychexp.analysis.task_types import SameDifferentTask
from psychexp.stats.crossed import estimate_cell_means
from psychexp.stats.pooled_probit import ProbitScores
from psychexp.stats.same_different import D_PRIME_BY_MODEL, estimate_d_prime_slopes


def _pair_cells(layout: FactorLayout) -> np.ndarray:
    """Return 2 × combinations of the other factors: the flat cell of same and different pairs."""
    cells = np.arange(np.prod(layout.shape)).reshape(layout.shape)
    return np.moveaxis(cells, layout.factors.index(LABEL), 0).reshape(2, -1)


def convert_subject_probits(
    probits: np.ndarray, layout: FactorLayout, task: SameDifferentTask
) -> np.ndarray:
    """Return subjects × cells: d′, which the two cells of one condition share, from `probits`."""
    same_cells, different_cells = _pair_cells(layout)
    d_prime = D_PRIME_BY_MODEL[task.model](probits[:, different_cells], -probits[:, same_cells])
    scores = np.empty_like(probits)
    scores[:, same_cells] = d_prime
    scores[:, different_cells] = d_prime
    return scores


def linearize_d_prime(
    probits: ProbitScores, layout: FactorLayout, task: SameDifferentTask
) -> ProbitScores:
    """Return trial values whose mean over the two cells of a condition is its d′ (delta method).

    A cell whose counterpart is not populated enters no contrast, and gets the value 0.
    """
    sample = layout.sample
    cell_means = estimate_cell_means(sample, probits.values, probits.added_variance)
    pairs = _pair_cells(layout)
    pairs = pairs[:, layout.is_populated[pairs].all(axis=0)]
    same_cells, different_cells = (layout.is_populated.cumsum() - 1)[pairs]
    identity = np.eye(sample.shape[1])
    sums = identity[same_cells] + identity[different_cells]
    standard_errors = np.array([cell_means.run_t_test(weights).se for weights in sums])

    z_hit = cell_means.means[different_cells]
    z_false_alarm = -cell_means.means[same_cells]
    compute_d_prime = D_PRIME_BY_MODEL[task.model]
    d_prime = np.zeros(sample.shape[1])
    d_prime[same_cells] = compute_d_prime(z_hit, z_false_alarm)
    d_prime[different_cells] = d_prime[same_cells]
    slopes = np.zeros(sample.shape[1])
    slopes[different_cells], slopes[same_cells] = estimate_d_prime_slopes(
        compute_d_prime, z_hit, z_false_alarm, standard_errors
    )
    gains = 2 * slopes  # each cell has the weight ½ in its condition's mean
    deviations = probits.values - cell_means.means[sample.cell]
    values = d_prime[sample.cell] + gains[sample.cell] * deviations
    return ProbitScores(values, gains**2 * probits.added_variance, probits.is_perfect)
