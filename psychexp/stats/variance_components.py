"""The variance of ratings over stimuli, raters, their interaction and repeats.

The model is rating = mean + stimulus + rater + stimulus × rater + noise, with all terms random. It
is fitted by restricted maximum likelihood (REML), so the design may be incomplete and unbalanced.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.optimize import minimize
from scipy.special import stdtrit

MAX_JACKKNIFE_GROUPS = 40
_MIN_JACKKNIFE_GROUPS = 3
# Variance ratios are optimised as log(ratio + offset), so that a ratio of 0 is a reachable bound.
_RATIO_OFFSET = 0.01
_MAX_RATIO = 1e8
_MIN_NOISE_FRACTION = 1e-5  # of the variance; it keeps the ratios finite if there is no noise
_MIN_DENSE_FRACTION = 0.05  # of stimulus × rater cells; below it, sparse products are faster
_BACKFITTING_STEPS = 30
_MIN_VARIANCE = 1e-100  # keeps a divisor above 0


class VarianceComponents(NamedTuple):
    """Variances in squared scale units. Without repeats, `noise` includes the interaction."""

    stimulus: float
    rater: float
    interaction: float
    noise: float


@dataclass(frozen=True)
class RatingCells:
    """Each rater's ratings of each stimulus. Every array has an element for each such cell.

    `stimulus` and `rater` are indices from 0. If the raters are unknown, all have the index 0, and
    each rating is a cell.
    """

    stimulus: np.ndarray
    rater: np.ndarray
    mean: np.ndarray
    count: np.ndarray
    sum_of_squares: np.ndarray  # about the cell's mean

    @classmethod
    def from_ratings(
        cls, ratings: np.ndarray, stimuli: np.ndarray, raters: np.ndarray | None = None
    ) -> Self:
        """Group `ratings` by their keys in `stimuli` and `raters`."""
        stimulus = np.unique(stimuli, return_inverse=True)[1]
        if raters is None:
            zeros = np.zeros(len(ratings), int)
            return cls(stimulus, zeros, ratings, zeros + 1, zeros)
        rater = np.unique(raters, return_inverse=True)[1]
        _, first_indices, cell, count = np.unique(
            stimulus * (rater.max() + 1) + rater,
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        mean = np.bincount(cell, ratings) / count
        sum_of_squares = np.bincount(cell, (ratings - mean[cell]) ** 2)
        return cls(stimulus[first_indices], rater[first_indices], mean, count, sum_of_squares)

    def __len__(self) -> int:
        return len(self.mean)

    @property
    def stimulus_count(self) -> int:
        return int(self.stimulus.max()) + 1

    @property
    def rater_count(self) -> int:
        return int(self.rater.max()) + 1

    @property
    def repeat_df(self) -> int:
        """The degrees of freedom within cells."""
        return int(self.count.sum()) - len(self)

    @property
    def interaction_df(self) -> int:
        """The degrees of freedom between cells, beyond the stimuli's and the raters' means."""
        return len(self) - self.stimulus_count - self.rater_count + 1

    @property
    def raters_per_stimulus(self) -> float:
        """The harmonic mean of the stimuli's numbers of cells."""
        return float(1 / np.mean(1 / np.bincount(self.stimulus)))

    def average_repeats(self) -> Self:
        """Return the cells with each mean as a single rating."""
        zeros = np.zeros(len(self), int)
        return replace(self, count=zeros + 1, sum_of_squares=zeros)


def fit_variance_components(cells: RatingCells) -> VarianceComponents:
    """Return the REML estimates. The cells' means must vary."""
    cells = replace(cells, mean=cells.mean - cells.mean.mean())
    moments = estimate_moments(cells, cells.mean)
    is_free = np.array([True, cells.rater_count > 1, cells.repeat_df > 0])
    initial_ratios = np.array([moments.stimulus, moments.noise / 2, moments.interaction / 2])
    initial_ratios = (initial_ratios / max(moments.noise, _MIN_VARIANCE)).clip(0.1, 100)

    def convert_to_ratios(theta: np.ndarray) -> np.ndarray:
        ratios = np.zeros(3)
        ratios[is_free] = np.maximum(np.exp(theta) - _RATIO_OFFSET, 0)
        return ratios

    solution = minimize(
        lambda theta: _compute_deviance(cells, convert_to_ratios(theta))[0],
        np.log(initial_ratios[is_free] + _RATIO_OFFSET),
        method="L-BFGS-B",
        bounds=[(np.log(_RATIO_OFFSET), np.log(_MAX_RATIO))] * is_free.sum(),
        options={"eps": 1e-6, "ftol": 1e-11},
    )
    ratios = convert_to_ratios(solution.x)
    _, noise = _compute_deviance(cells, ratios)
    stimulus, rater, interaction = (ratios.round(12) * noise).tolist()
    return VarianceComponents(stimulus, rater, interaction, noise)


def _compute_deviance(cells: RatingCells, ratios: np.ndarray) -> tuple[float, float]:
    """Return the profiled REML deviance, up to a constant, and the noise variance.

    `ratios` are the stimulus, rater and interaction variances divided by the noise variance. The
    factor with more levels has a diagonal block in the mixed-model equations, and is eliminated.
    """
    factors = [(cells.stimulus, ratios[0]), (cells.rater, ratios[1])]
    (minor, minor_ratio), (major, major_ratio) = sorted(factors, key=lambda pair: pair[0].max())
    weights = 1 / (ratios[2] + 1 / cells.count)
    fixed_columns = np.column_stack([np.ones(len(cells)), cells.mean])
    weighted_columns = fixed_columns * weights[:, None]
    major_sums = np.column_stack([np.bincount(major, column) for column in weighted_columns.T])
    minor_sums = np.column_stack([np.bincount(minor, column) for column in weighted_columns.T])
    major_diagonal = 1 + major_ratio * major_sums[:, 0]
    major_scale = np.sqrt(major_ratio / major_diagonal)
    major_sums *= major_scale[:, None]

    coupling = sparse.csr_array((weights * major_scale[major] * minor_ratio**0.5, (major, minor)))
    if len(cells) > _MIN_DENSE_FRACTION * np.prod(coupling.shape):
        coupling = coupling.toarray()
    minor_block = np.diag(1 + minor_ratio * minor_sums[:, 0]) - coupling.T @ coupling
    mixed_block = minor_ratio**0.5 * minor_sums - coupling.T @ major_sums
    factor = np.linalg.cholesky(minor_block)
    mixed_block = solve_triangular(factor, mixed_block, lower=True)
    # What remains of the products of the intercept and the ratings, given both factors.
    fixed_block = fixed_columns.T @ weighted_columns
    fixed_block -= major_sums.T @ major_sums + mixed_block.T @ mixed_block

    sum_of_squares = fixed_block[1, 1] - fixed_block[0, 1] ** 2 / fixed_block[0, 0]
    df = cells.count.sum() - 1
    noise = (sum_of_squares + cells.sum_of_squares.sum()) / df
    noise += _MIN_NOISE_FRACTION * cells.mean.var()
    log_determinant = np.log(major_diagonal).sum() + 2 * np.log(factor.diagonal()).sum()
    log_determinant += np.log(fixed_block[0, 0]) - np.log(weights).sum()
    return log_determinant + df * np.log(noise), float(noise)


def remove_rater_effects(cells: RatingCells, components: VarianceComponents) -> np.ndarray:
    """Return the cells' means less their grand mean and the raters' shrunken offsets."""
    residual_variance = components.interaction + components.noise * np.mean(1 / cells.count)
    centered_means = cells.mean - cells.mean.mean()

    def estimate_effects(values: np.ndarray, levels: np.ndarray, variance: float) -> np.ndarray:
        shrinkage = variance / (variance * np.bincount(levels) + residual_variance)
        return (shrinkage * np.bincount(levels, values))[levels]

    adjusted_means = centered_means
    for _ in range(_BACKFITTING_STEPS):
        effects = estimate_effects(adjusted_means, cells.stimulus, components.stimulus)
        offsets = estimate_effects(centered_means - effects, cells.rater, components.rater)
        adjusted_means = centered_means - offsets
    return adjusted_means


def estimate_moments(
    cells: RatingCells, adjusted_means: np.ndarray, mask: np.ndarray | slice = slice(None)
) -> VarianceComponents:
    """Return fast, approximate components of the cells in `mask`, from one-way ANOVAs.

    `adjusted_means` comes from `remove_rater_effects`. An estimate may be negative.
    """
    stimulus = cells.stimulus[mask]
    stimulus_variance, residual_variance = _run_one_way_anova(adjusted_means[mask], stimulus)
    rater_variance = _run_one_way_anova(cells.mean[mask], stimulus)[1] - residual_variance
    if not cells.repeat_df:
        return VarianceComponents(stimulus_variance, rater_variance, 0.0, residual_variance)
    count = cells.count[mask]
    noise = cells.sum_of_squares[mask].sum() / max((count - 1).sum(), 1)
    interaction = residual_variance - noise * np.mean(1 / count)
    return VarianceComponents(stimulus_variance, rater_variance, interaction, noise)


def _run_one_way_anova(values: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Return the ANOVA estimates of the variance between and within `groups`."""
    sizes = np.bincount(groups)
    group_count = np.count_nonzero(sizes)
    means = np.bincount(groups, values) / np.maximum(sizes, 1)
    within = np.square(values - means[groups]).sum() / max(len(values) - group_count, 1)
    between = sizes @ (means - values.mean()) ** 2 - (group_count - 1) * within
    return between / max(len(values) - sizes @ sizes / len(values), 1), within


def compute_jackknife_margins(
    cells: RatingCells,
    components: VarianceComponents,
    compute_statistics: Callable[[VarianceComponents], np.ndarray],
) -> np.ndarray:
    """Return the half-width of a 95% interval for each of `compute_statistics(components)`.

    The jackknife variances over stimuli and over raters are added, with Satterthwaite's degrees of
    freedom. They assume neither normal effects nor raters of equal variance.
    """
    adjusted_means = remove_rater_effects(cells, components)
    variance = 0.0
    df_denominator = 0.0
    for levels in (cells.stimulus, cells.rater):
        groups = levels % MAX_JACKKNIFE_GROUPS
        group_count = groups.max() + 1
        if group_count < _MIN_JACKKNIFE_GROUPS:
            continue
        replicates = [
            compute_statistics(estimate_moments(cells, adjusted_means, groups != group))
            for group in range(group_count)
        ]
        factor_variance = (group_count - 1) * np.var(replicates, axis=0) + _MIN_VARIANCE
        variance += factor_variance
        df_denominator += factor_variance**2 / (group_count - 1)
    return stdtrit(variance**2 / df_denominator, 0.975) * np.sqrt(variance)
