"""Tune the GLM's prior by cross-validation, for all trials, for each fold and for each half.

The model is fitted to every subset of the folds. A subset's fits are averaged over the priors, in
proportion to their held-out likelihoods, which varies less than the best fit does. Those come from
leaving out each of the subset's own folds, so the result depends on no response outside it.
"""

from itertools import combinations, product

import numpy as np
from scipy.special import softmax

from psychexp.stats.classification_images.glm import ChoiceData, compute_losses, fit_weights

FOLD_COUNT = 4
# The prior SD of a weight is its feature's scale to this power, which sets the smoothness.
PRIOR_EXPONENTS = (0, 1, 2)
PRIOR_LOGIT_SDS = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)  # the prior SD of the decision value
PRIORS = tuple(product(PRIOR_EXPONENTS, PRIOR_LOGIT_SDS))

Subset = tuple[int, ...]  # fold indices, in ascending order
ALL_FOLDS: Subset = tuple(range(FOLD_COUNT))
SUBSETS = [subset for size in ALL_FOLDS for subset in combinations(ALL_FOLDS, size + 1)]

_TOLERANCE = 1e-4  # see `fit_weights`
_MAX_BATCH_SIZE = 4_000_000  # alternatives × trials × fits


def exclude_folds(subset: Subset, *folds: int) -> Subset:
    """Return `subset` without `folds`."""
    return tuple(fold for fold in subset if fold not in folds)


TRAINING_SUBSETS = [exclude_folds(ALL_FOLDS, fold) for fold in ALL_FOLDS]
HALF_SPLITS = [
    (half, exclude_folds(ALL_FOLDS, *half))
    for half in combinations(ALL_FOLDS, FOLD_COUNT // 2)
    if 0 in half
]


def compute_prior_precisions(data: ChoiceData, scales: np.ndarray) -> np.ndarray:
    """Return features × `PRIORS` of precisions, from the features' relative prior `scales`."""
    precisions = []
    for exponent, logit_sd in PRIORS:
        variances = scales ** (2.0 * exponent)
        logit_variance = max(variances @ data.mean_squares, np.finfo(np.float32).tiny)
        precisions.append(logit_variance / logit_sd**2 / variances)
    return np.column_stack(precisions)


def fit_tuned_weights(
    data: ChoiceData, scales: np.ndarray, folds: np.ndarray
) -> dict[Subset, tuple[np.ndarray, int]]:
    """Return, for each subset of two or more folds, its weights and its best index in `PRIORS`.

    `scales` has each feature's relative prior SD, and `folds` each trial's fold index.
    """
    precisions = compute_prior_precisions(data, scales)
    batch_size = max(_MAX_BATCH_SIZE // (data.offsets.size * len(PRIORS)), 1)
    weights: dict[Subset, np.ndarray] = {}
    for start in range(0, len(SUBSETS), batch_size):
        subsets = SUBSETS[start : start + batch_size]
        masks = np.column_stack([np.isin(folds, subset) for subset in subsets])
        batch_weights = fit_weights(
            data, np.tile(precisions, len(subsets)), masks.repeat(len(PRIORS), axis=1), _TOLERANCE
        )
        weights |= dict(zip(subsets, np.hsplit(batch_weights, len(subsets)), strict=True))

    is_in_fold = (np.arange(FOLD_COUNT)[:, None] == folds).astype(float)
    fold_losses = {subset: is_in_fold @ compute_losses(data, weights[subset]) for subset in SUBSETS}
    tuned_weights = {}
    for subset in SUBSETS[FOLD_COUNT:]:
        losses = [fold_losses[exclude_folds(subset, fold)][fold] for fold in subset]
        likelihoods = softmax(-np.sum(losses, axis=0))
        tuned_weights[subset] = weights[subset] @ likelihoods, int(likelihoods.argmax())
    return tuned_weights
