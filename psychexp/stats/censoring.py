"""Mean counts up to a terminal event, when some subjects are censored before it."""

from typing import NamedTuple

import numpy as np

# The horizon ends when a smaller fraction of the subjects would still be under observation.
MIN_FOLLOW_UP_FRACTION = 0.5


class CensoredCounts(NamedTuple):
    """Each subject's count in each block, up to the event or to censoring."""

    counts: np.ndarray  # subjects × blocks, NaN after a subject's last block
    has_event: np.ndarray  # whether each subject's last block ended in the event

    def find_horizon(self) -> float:
        """Return the number of blocks that the data cover, or infinity without censoring."""
        if self.has_event.all():
            return np.inf
        is_at_risk, is_last = self._get_risk_sets()
        survivor_counts = (is_at_risk & ~(is_last & self.has_event[:, None])).sum(axis=0)
        censored_counts = (is_last & ~self.has_event[:, None]).sum(axis=0)
        follow_up = np.cumprod(1 - censored_counts / np.maximum(survivor_counts, 1))
        is_beyond_horizon = follow_up < MIN_FOLLOW_UP_FRACTION
        if is_beyond_horizon.any():
            return float(is_beyond_horizon.argmax() + 1)
        return float(is_at_risk.any(axis=0).sum())

    def compute_pseudo_values(self, horizon: float) -> np.ndarray:
        """Return each subject's jackknife pseudo-value of the mean count in `horizon` blocks.

        The mean sums, over blocks, the Kaplan–Meier probability of starting the block times the
        mean count of those who started it. If no subject is censored before `horizon`, a
        pseudo-value is the subject's observed count.
        """
        is_at_risk, is_last = self._get_risk_sets()
        terms = np.array(
            [is_at_risk, is_last & self.has_event[:, None], np.nan_to_num(self.counts)]
        )
        terms = terms[..., : int(min(horizon, terms.shape[-1]))]
        totals = terms.sum(axis=1, keepdims=True)
        estimate = _estimate_restricted_mean(*totals)
        leave_one_out = _estimate_restricted_mean(*(totals - terms))
        return estimate + (len(self.has_event) - 1) * (leave_one_out.mean() - leave_one_out)

    def _get_risk_sets(self) -> tuple[np.ndarray, np.ndarray]:
        """Return two masks of subjects × blocks: the blocks done, and each subject's last one."""
        is_at_risk = np.isfinite(self.counts)
        return is_at_risk, np.diff(is_at_risk, append=False, axis=1)


def _estimate_restricted_mean(
    at_risk_counts: np.ndarray, event_counts: np.ndarray, count_sums: np.ndarray
) -> np.ndarray:
    """Return the mean total count. The last axis of each argument is the block."""
    at_risk_counts = np.maximum(at_risk_counts, 1)
    survival = np.cumprod(1 - event_counts / at_risk_counts, axis=-1)
    start_probability = np.insert(survival[..., :-1], 0, 1, axis=-1)
    return (start_probability * count_sums / at_risk_counts).sum(axis=-1)
