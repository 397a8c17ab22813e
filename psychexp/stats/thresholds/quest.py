"""QUEST+ (Watson, 2017): select the level that minimises the expected entropy of the posterior.

P(positive response | level) = lapse + (1 − 2 lapse) Φ((level − threshold) / sd), with a flat prior
over a grid of the threshold, the sd and the lapse rate.
"""

import numpy as np
from scipy.special import ndtr

# Symmetric levels tie, and rounding, which varies with the BLAS, must not decide between them.
TIE_TOLERANCE_NATS = 1e-9


def _binary_entropy(p: np.ndarray) -> np.ndarray:
    """Return the entropy in nats of a response with probability `p`. Lapses keep it in (0, 1)."""
    return -(p * np.log(p) + (1 - p) * np.log1p(-p))


class QuestGrid:
    """The likelihood of a positive response at each level, for each point of the parameter grid.

    A `posterior` is a flat array of thresholds × SDs × lapse rates, and `prior` is the initial one.
    The grid stores no posterior, so that tracks can share it.
    """

    def __init__(
        self, levels: np.ndarray, thresholds: np.ndarray, sds: np.ndarray, lapses: np.ndarray
    ) -> None:
        sigmoid = ndtr((levels[:, None, None] - thresholds[:, None]) / sds)[..., None]
        self._p_positive = (lapses + (1 - 2 * lapses) * sigmoid).reshape(len(levels), -1)
        self._response_entropy = _binary_entropy(self._p_positive)
        point_count = self._p_positive.shape[1]
        self.prior = np.full(point_count, 1 / point_count)

    def update_posterior(
        self, posterior: np.ndarray, level_index: int, is_positive: bool
    ) -> np.ndarray:
        """Return the posterior after one response at the level `level_index`."""
        p_positive = self._p_positive[level_index]
        joint = posterior * (p_positive if is_positive else 1 - p_positive)
        return joint / joint.sum()

    def compute_information(self, posterior: np.ndarray) -> np.ndarray:
        """Return each level's expected reduction of the posterior's entropy, in nats.

        That equals the entropy of the response minus its conditional entropy given the parameters.
        So it takes two matrix products, and no logarithm of a posterior.
        """
        return _binary_entropy(self._p_positive @ posterior) - self._response_entropy @ posterior

    def select_level(
        self, posterior: np.ndarray, candidate_indices: np.ndarray | None = None
    ) -> int:
        """Return the index of the most informative level, among all or `candidate_indices`.

        Of the candidates within `TIE_TOLERANCE_NATS` of the maximum, the first is returned.
        """
        gains = self.compute_information(posterior)
        if candidate_indices is None:
            candidate_indices = np.arange(len(gains))
        candidate_gains = gains[candidate_indices]
        is_best = candidate_gains > candidate_gains.max() - TIE_TOLERANCE_NATS
        return int(candidate_indices[np.argmax(is_best)])
