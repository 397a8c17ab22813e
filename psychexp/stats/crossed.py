"""Cell means and their tests, with subjects and stimuli both random.

A cell's mean is the mean of its subjects' means. Its sampling covariance has a part from the
subjects and a part from the stimuli, and each is estimated by clustering the residuals, so neither
needs equal variances, a balanced design or an iterative fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import fdtrc

from psychexp.stats.differences import TTestResult, run_t_test

# The working ratio of residual to subject variance. A small one estimates differences within
# subjects, so that they are not biased by missing cells. Complete data do not depend on it.
RESIDUAL_VARIANCE_RATIO = 0.05
# The stimuli's variance is a difference of mean squares, so it is less certain than its size
# implies. Its df are lowered as if it included a multiple of the subjects' variance. That multiple
# is the first constant, plus the second divided by the stimuli's df.
BASE_UNCERTAINTY = 0.2
SMALL_SAMPLE_UNCERTAINTY = 6.0
_TOLERANCE = 1e-9
_MIN_VARIANCE = 1e-24  # a smaller value is rounding error
_MIN_SQUARED_VARIANCE = 1e-48


class OmnibusTest(NamedTuple):
    """An F test. The degrees of freedom include the sphericity correction `epsilon`."""

    df1: float
    df2: float
    F: float
    p: float
    epsilon: float


class Strata(NamedTuple):
    """Groups of cells that share no subjects, or no stimuli, with each other."""

    stratum: np.ndarray  # of each cell
    df: np.ndarray  # of each cell: its effective number of units, minus 1


@dataclass(frozen=True)
class CrossedSample:
    """The subject, stimulus and cell of each trial, as indices from 0.

    `stimulus` is None if the stimuli are fixed. Every cell must have two or more subjects.
    """

    subject: np.ndarray
    stimulus: np.ndarray | None
    cell: np.ndarray

    @classmethod
    def from_codes(cls, subject: np.ndarray, stimulus: np.ndarray | None, cell: np.ndarray) -> Self:
        """Return the sample of trials whose non-negative codes may have gaps."""
        stimulus = None if stimulus is None else _renumber_codes(stimulus)
        return cls(_renumber_codes(subject), stimulus, _renumber_codes(cell))

    def select(self, mask: np.ndarray) -> Self:
        """Return the sample of the trials in `mask`."""
        stimulus = None if self.stimulus is None else self.stimulus[mask]
        return self.from_codes(self.subject[mask], stimulus, self.cell[mask])

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The numbers of subjects and of cells."""
        return self.subject.max() + 1, self.cell.max() + 1

    @cached_property
    def trial_counts(self) -> np.ndarray:
        """Subjects × cells."""
        return self.sum_by_subject(np.ones(len(self.cell)))

    @cached_property
    def subject_counts(self) -> np.ndarray:
        """The number of subjects in each cell."""
        return (self.trial_counts > 0).sum(axis=0)

    @cached_property
    def weights(self) -> np.ndarray:
        """Each trial's weight in its cell's mean."""
        return 1 / (self.trial_counts * self.subject_counts)[self.subject, self.cell]

    @cached_property
    def pair(self) -> np.ndarray:
        """The index of each trial's combination of subject and stimulus."""
        if self.stimulus is None:
            return np.arange(len(self.cell))
        return np.unique(self.stimulus * self.shape[0] + self.subject, return_inverse=True)[1]

    def sum_by_subject(self, values: np.ndarray) -> np.ndarray:
        """Return subjects × cells: the sums of the trials' `values`."""
        index = self.subject * self.shape[1] + self.cell
        return np.bincount(index, values, np.prod(self.shape)).reshape(self.shape)

    def average_by_subject(self, values: np.ndarray) -> np.ndarray:
        """Return subjects × cells: the means of the trials' `values`, and 0 in an empty cell."""
        return self.sum_by_subject(values) / np.maximum(self.trial_counts, 1)

    def sum_products(self, values: np.ndarray, cluster: np.ndarray) -> np.ndarray:
        """Return cells × cells: the sum of `values` products over trial pairs in one `cluster`."""
        cluster_count = cluster.max() + 1
        cell_count = self.shape[1]
        shape = (cluster_count, cell_count)
        is_dense = cluster_count * cell_count <= 20 * len(values)
        if is_dense:
            index = cluster * cell_count + self.cell
            sums = np.bincount(index, values, cluster_count * cell_count).reshape(shape)
            return sums.T @ sums
        sparse_sums = sparse.csr_array((values, (cluster, self.cell)), shape)
        return (sparse_sums.T @ sparse_sums).toarray()

    @cached_property
    def subject_overlap(self) -> np.ndarray:
        """Cells × cells: the weight of the trial pairs that share a subject."""
        return self.sum_products(self.weights, self.subject)

    @cached_property
    def stimulus_overlap(self) -> np.ndarray:
        """Cells × cells: the weight of the trial pairs that share a stimulus."""
        assert self.stimulus is not None
        return self.sum_products(self.weights, self.stimulus)

    @cached_property
    def independent_weight(self) -> np.ndarray:
        """Cells × cells: the weight of the trial pairs that share neither subject nor stimulus."""
        pair_overlap = self.sum_products(self.weights, self.pair)
        return 1 - self.subject_overlap - self.stimulus_overlap + pair_overlap

    @cached_property
    def subject_strata(self) -> Strata:
        """The groups of cells that are connected by shared subjects."""
        return _find_strata(self.subject_overlap)

    @cached_property
    def stimulus_strata(self) -> Strata:
        """The groups of cells that are connected by shared stimuli."""
        return _find_strata(self.stimulus_overlap)

    def estimate_stimulus_covariance(self, residuals: np.ndarray) -> np.ndarray:
        """Return cells × cells: the covariance that sampling the stimuli adds to the cell means.

        The mean product of residuals over independent trial pairs is minus the total covariance.
        The subjects' part is subtracted from that, so the estimate is unbiased and may be negative.
        """
        if self.stimulus is None:
            return np.zeros((self.shape[1], self.shape[1]))
        weighted_residuals = self.weights * residuals
        subject_products = self.sum_products(weighted_residuals, self.subject)
        dependent = subject_products + self.sum_products(weighted_residuals, self.stimulus)
        dependent -= self.sum_products(weighted_residuals, self.pair)
        is_estimable = self.independent_weight > _TOLERANCE
        total = dependent / np.where(is_estimable, self.independent_weight, 1)
        return np.where(is_estimable, total - subject_products / (1 - self.subject_overlap), 0)


def _renumber_codes(codes: np.ndarray) -> np.ndarray:
    """Return `codes` as consecutive indices from 0, in the same order."""
    return ((np.bincount(codes) > 0).cumsum() - 1)[codes]


def _find_strata(overlap: np.ndarray) -> Strata:
    """Label each cell with the lowest index among the cells that it is connected to."""
    index = np.arange(len(overlap))
    previous = index - 1
    while not np.array_equal(index, previous):
        previous = index
        index = np.where(overlap > 0, index, len(index)).min(axis=1)
    return Strata(index, np.maximum(1 / np.diag(overlap) - 1, 1))


@dataclass(frozen=True)
class CellMeans:
    """The estimated mean of each cell, and the two parts of their covariance (cells × cells)."""

    sample: CrossedSample
    means: np.ndarray
    subject_covariance: np.ndarray
    stimulus_covariance: np.ndarray

    def run_t_test(self, weights: np.ndarray) -> TTestResult:
        """Return the two-sided t test of the weighted sum of the cell means against 0."""
        covariance, df = self._estimate_covariance(weights[None])
        return run_t_test(weights @ self.means, np.sqrt(max(covariance.item(), 0)), df)

    def run_omnibus_test(self, contrasts: np.ndarray) -> OmnibusTest:
        """Return the ANOVA-type test that the orthonormal rows of `contrasts` are all 0.

        The degrees of freedom follow Box's approximation. For a complete design within subjects
        with fixed stimuli, this is the Greenhouse–Geisser test.
        """
        covariance, df2 = self._estimate_covariance(contrasts)
        variance = np.trace(covariance)
        if not variance > _MIN_VARIANCE:
            return OmnibusTest(len(contrasts), df2, np.nan, np.nan, np.nan)
        df1 = max(variance**2 / np.square(covariance).sum(), 1)
        statistic = np.square(contrasts @ self.means).sum() / variance
        return OmnibusTest(df1, df2, statistic, fdtrc(df1, df2, statistic), df1 / len(contrasts))

    def compute_stimulus_variance_fraction(self, contrasts: np.ndarray) -> float:
        """Return the fraction of the sampling variance of `contrasts` that the stimuli cause."""
        subject_variance = np.trace(contrasts @ self.subject_covariance @ contrasts.T)
        stimulus_variance = np.trace(contrasts @ self.stimulus_covariance @ contrasts.T)
        if not stimulus_variance > _MIN_VARIANCE:
            return 0.0
        return stimulus_variance / (subject_variance + stimulus_variance)

    def _estimate_covariance(self, contrasts: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the covariance of `contrasts`, and its Welch–Satterthwaite degrees of freedom."""
        components = list(
            _split_by_stratum(contrasts, self.subject_covariance, self.sample.subject_strata)
        )
        subject_df = sum(df for _, df in components)
        stimulus_fraction = self.compute_stimulus_variance_fraction(contrasts)
        if stimulus_fraction > 0:
            stimulus_components = list(
                _split_by_stratum(contrasts, self.stimulus_covariance, self.sample.stimulus_strata)
            )
            stimulus_df = sum(df for _, df in stimulus_components)
            multiple = BASE_UNCERTAINTY + SMALL_SAMPLE_UNCERTAINTY / stimulus_df
            df_scale = stimulus_fraction / (stimulus_fraction + multiple * (1 - stimulus_fraction))
            components += [(component, df * df_scale) for component, df in stimulus_components]
        covariance = np.sum([component for component, _ in components], axis=0)
        uncertainty = sum(np.square(component).sum() / df for component, df in components)
        if not uncertainty > _MIN_SQUARED_VARIANCE:
            return np.zeros_like(covariance), subject_df
        return covariance, max(np.trace(covariance) ** 2 / uncertainty, 1)


def _split_by_stratum(
    contrasts: np.ndarray, covariance: np.ndarray, strata: Strata
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield each stratum's contribution to the covariance of `contrasts`, and its df."""
    loadings = np.square(contrasts).sum(axis=0)
    for stratum in np.unique(strata.stratum[loadings > 0]):
        is_member = strata.stratum == stratum
        stratum_contrasts = contrasts * is_member
        # A cell with fewer units has a greater variance, and so a greater weight in the df.
        weights = loadings[is_member] / (strata.df[is_member] + 1)
        df = weights.sum() / (weights / strata.df[is_member]).sum()
        yield stratum_contrasts @ covariance @ stratum_contrasts.T, df


def estimate_cell_means(
    sample: CrossedSample, values: np.ndarray, added_variance: np.ndarray | float = 0.0
) -> CellMeans:
    """Estimate each cell's mean of the trials' `values`.

    `added_variance` is added to the variance of each cell's mean.

    The estimating equations give each subject an intercept, and the subjects' covariance is their
    sandwich estimate with a correction for small samples.
    """
    scores = sample.average_by_subject(values)
    is_observed = (sample.trial_counts > 0).astype(float)
    cell_counts = is_observed.sum(axis=1, keepdims=True)
    projection = is_observed / (cell_counts + RESIDUAL_VARIANCE_RATIO)
    information = np.diag(sample.subject_counts) - is_observed.T @ projection
    inverse = np.linalg.inv(information)
    means = inverse @ (scores.sum(axis=0) - scores.sum(axis=1) @ projection)

    residuals = (scores - means) * is_observed
    intercepts = residuals.sum(axis=1, keepdims=True) / np.maximum(cell_counts, 1)
    deviations = residuals - intercepts * is_observed
    strata = sample.subject_strata.stratum
    stratum_sizes = ((is_observed @ (strata[:, None] == strata)) > 0).sum(axis=0)
    paired_counts = np.maximum((is_observed * (cell_counts > 1)).sum(axis=0), 2)
    influence = deviations * np.sqrt(paired_counts / (paired_counts - 1))
    influence += (
        RESIDUAL_VARIANCE_RATIO
        * intercepts
        * projection
        * np.sqrt(stratum_sizes / (stratum_sizes - 1))
    )
    influence = influence @ inverse
    subject_covariance = influence.T @ influence + np.eye(len(means)) * added_variance

    centered_values = values - intercepts[sample.subject, 0]
    centered_values -= np.bincount(sample.cell, sample.weights * centered_values)[sample.cell]
    return CellMeans(
        sample, means, subject_covariance, sample.estimate_stimulus_covariance(centered_values)
    )
