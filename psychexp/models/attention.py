"""Spatial attention: a weighted sum of linear rules, each trained on one region of the image.

The rules learn the true labels, and the weights are fitted to the choices. The `evidence` of the
rules is representations × regions × stimuli. A region has one weight for all representations.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import nnls
from scipy.special import logit

from psychexp.models.validation import has_both_classes, make_folds, make_splits

FOLD_COUNT = 10
REPEAT_COUNT = 3  # of the division into folds
RULE_PENALTY = 0.01  # of each region's ridge regression, per training stimulus
# On the weights' deviations from their mean, relative to a region's sum of squared evidence.
WEIGHT_PENALTIES = np.logspace(-2, 2, 9)
SPLIT_COUNT = 200  # of the identities into halves
_INTRACLASS_CORRELATION = 0.1  # of the choices for one stimulus, which limits its precision
_MIN_DIVISOR = 1e-9


def train_region_rules(
    codes: np.ndarray, labels: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return regions × stimuli: the values of ridge regressions on other identities' labels.

    `codes` is regions × stimuli × components. A stimulus with the label 0 is never trained on.
    """
    sums = np.zeros(codes.shape[:2])
    test_counts = np.zeros(len(labels))
    identity_matrix = np.eye(codes.shape[2])
    for _ in range(REPEAT_COUNT):
        for fold_indices, test_indices in make_splits(labels, groups, FOLD_COUNT, rng):
            train_indices = fold_indices[labels[fold_indices] != 0]
            y = labels[train_indices]
            if not has_both_classes(y):
                continue
            means = codes[:, train_indices].mean(axis=1, keepdims=True)
            x = codes[:, train_indices] - means
            covariances = x.swapaxes(1, 2) @ x + RULE_PENALTY * len(y) * identity_matrix
            normals = np.linalg.solve(covariances, (y @ x)[..., None])
            sums[:, test_indices] += ((codes[:, test_indices] - means) @ normals)[..., 0]
            test_counts[test_indices] += 1
    return sums / test_counts.clip(1)


class AttentionPredictions(NamedTuple):
    """Each stimulus's value, from weights that were fitted to other identities' choices."""

    weighted: np.ndarray
    unweighted: np.ndarray  # with equal weights for all regions


@dataclass(frozen=True)
class AttentionRegression:
    """The regression of the stimuli's choice logits on the regions' evidence, within each label."""

    evidence: np.ndarray
    logits: np.ndarray
    precisions: np.ndarray
    labels: np.ndarray
    identities: np.ndarray

    @classmethod
    def from_counts(
        cls,
        evidence: np.ndarray,
        labels: np.ndarray,
        identities: np.ndarray,
        positive_counts: np.ndarray,
        trial_counts: np.ndarray,
    ) -> Self:
        """Build the regression from each stimulus's second-category and total choice counts."""
        evidence = _centre_within_label(evidence, labels, np.ones(len(labels)))
        evidence /= evidence.std(axis=-1, keepdims=True).clip(_MIN_DIVISOR)
        logits = logit((positive_counts + 0.5) / (trial_counts + 1))
        precisions = trial_counts / (1 + _INTRACLASS_CORRELATION * (trial_counts - 1))
        return cls(evidence, logits, precisions, labels, identities)

    def predict_held_out(self, rng: np.random.Generator) -> AttentionPredictions:
        """Return the mean predictions of repeated cross-validation over the identities."""
        sums = np.zeros((2, len(self.labels)))
        for _ in range(REPEAT_COUNT):
            folds = make_folds(self.labels, self.identities, FOLD_COUNT, rng)
            for train_indices, test_indices in folds:
                regions = self.combine_representations(train_indices)
                weights = _fit_region_weights(*self._weight_rows(regions, train_indices))
                sums[0, test_indices] += weights @ regions[:, test_indices]
                sums[1, test_indices] += regions[:, test_indices].mean(axis=0)
        return AttentionPredictions(*sums / REPEAT_COUNT)

    def estimate_weights(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return each region's weight as a multiple of the mean weight, and its agreement.

        The agreement is the proportion of `SPLIT_COUNT` random splits of the identities in which
        both halves give the region more than the mean weight.
        """
        all_indices = np.arange(len(self.labels))
        regions = self.combine_representations(all_indices)
        design, targets = self._weight_rows(regions, all_indices)
        penalty = _select_penalty(design, targets)
        weights = _fit_region_weights(design, targets, penalty)
        agreement_counts = np.zeros(len(weights))
        for _ in range(SPLIT_COUNT):
            halves = make_folds(self.labels, self.identities, 2, rng)[0]
            half_weights = np.array(
                [_fit_region_weights(design[half], targets[half], penalty) for half in halves]
            )
            is_above_mean = half_weights > half_weights.mean(axis=1, keepdims=True)
            agreement_counts += is_above_mean.all(axis=0)
        return weights / max(weights.mean(), _MIN_DIVISOR), agreement_counts / SPLIT_COUNT

    def combine_representations(self, train_indices: np.ndarray) -> np.ndarray:
        """Return regions × stimuli: the evidence, summed with a weight for each representation."""
        design, targets = self._weight_rows(self.evidence.mean(axis=1), train_indices)
        weights, _ = nnls(design, targets)
        # Evidence that cancels over the whole image may still predict choices within a region.
        if not weights.any():
            weights = np.full(len(weights), _MIN_DIVISOR**0.5)
        return np.tensordot(weights, self.evidence, 1)

    def _weight_rows(
        self, predictors: np.ndarray, indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the design and the targets of weighted least squares for the stimuli `indices`."""
        precisions = self.precisions[indices]
        columns = np.vstack([predictors[:, indices], self.logits[indices]])
        columns = _centre_within_label(columns, self.labels[indices], precisions)
        columns *= np.sqrt(precisions)
        return columns[:-1].T, columns[-1]


def _centre_within_label(values: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `values` (… × stimuli) minus the weighted mean of each stimulus's label."""
    centred_values = values.astype(float)
    for label in np.unique(labels):
        has_label = labels == label
        means = np.average(values[..., has_label], axis=-1, weights=weights[has_label])
        centred_values[..., has_label] -= means[..., None]
    return centred_values


def _make_penalty_rows(design: np.ndarray, penalty: float) -> np.ndarray:
    """Return the rows that extend `design` to penalise the weights' deviations from their mean."""
    region_count = design.shape[1]
    scale = np.sqrt(penalty * (design**2).sum() / region_count)
    return scale * (np.eye(region_count) - 1 / region_count)


def _select_penalty(design: np.ndarray, targets: np.ndarray) -> float:
    """Return the value of `WEIGHT_PENALTIES` with the lowest generalised cross-validation error."""
    cross_products = design.T @ design
    rows = _make_penalty_rows(design, 1)
    systems = cross_products + WEIGHT_PENALTIES[:, None, None] * (rows.T @ rows)
    inverses = np.linalg.pinv(systems, hermitian=True)
    residuals = targets - inverses @ (targets @ design) @ design.T
    residual_df = len(targets) - np.einsum("pij,ji->p", inverses, cross_products)
    errors = (residuals**2).sum(axis=1) / residual_df.clip(_MIN_DIVISOR) ** 2
    return float(WEIGHT_PENALTIES[errors.argmin()])


def _fit_region_weights(
    design: np.ndarray, targets: np.ndarray, penalty: float | None = None
) -> np.ndarray:
    """Return non-negative weights, shrunk towards equality by `penalty` or a tuned one."""
    rows = _make_penalty_rows(design, penalty or _select_penalty(design, targets))
    weights, _ = nnls(np.vstack([design, rows]), np.append(targets, np.zeros(len(rows))))
    return weights
