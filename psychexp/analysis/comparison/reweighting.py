"""The prototype rule on partially whitened features, as a control for the other families.

Dividing each principal component by a power of its SD moves the prototype rule towards a
regularised discriminant, whose values can correlate at 0.99 with an SVM's. Another family is
selected alone only if it also beats these controls. They are never candidates themselves.
"""

from dataclasses import replace

import numpy as np

from psychexp.models.classifiers import prototype
from psychexp.models.space import StimulusSpace
from psychexp.models.validation import make_splits, predict_test_folds
from psychexp.seeds import make_rng
from psychexp.stats.summaries import divide_or_nan

CONTROL_RULE = prototype.RULE
WHITENING_EXPONENTS = (1 / 3, 2 / 3)  # 0 is the space itself, and 1 is full whitening
FOLD_COUNT = 10
REPEAT_COUNT = 4
_MIN_LENGTH = 1e-12  # keeps a divisor above 0


def whiten_partially(space: StimulusSpace, exponent: float) -> StimulusSpace:
    """Return `space` with each component divided by its SD ** `exponent`, at unit length."""
    scores = space.codes * space.lengths[:, None]
    scores = scores / scores[space.basis].std(axis=0) ** exponent
    lengths = np.linalg.norm(scores, axis=1).clip(_MIN_LENGTH)
    codes = np.ascontiguousarray(scores / lengths[:, None])
    return replace(space, codes=codes, gram=codes @ codes.T, lengths=lengths, variants=())


def train_controls(space: StimulusSpace, labels: np.ndarray, seed: int) -> np.ndarray:
    """Return `WHITENING_EXPONENTS` × stimuli: mean held-out values of `REPEAT_COUNT` splits."""
    rng = make_rng(seed, "reweighted prototypes")
    partitions = [make_splits(labels, space.groups, FOLD_COUNT, rng) for _ in range(REPEAT_COUNT)]
    means = []
    for exponent in WHITENING_EXPONENTS:
        whitened_space = whiten_partially(space, exponent)
        values = np.vstack(
            [
                predict_test_folds([CONTROL_RULE], whitened_space, labels, folds, rng)
                for folds in partitions
            ]
        )
        means.append(divide_or_nan(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0)))
    return np.nan_to_num(means)
