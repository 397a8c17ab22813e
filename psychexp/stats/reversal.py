"""The probability that a session's keys were reversed, given the rest of the group."""

import numpy as np
from scipy.special import logsumexp, softmax

# The group's d′ is normal. It may be below chance, but a mean under −1 implies reversed codes.
GROUP_MEANS = np.arange(-1.0, 6.0, 0.1)
GROUP_SDS = np.array([0.1, 0.2, 0.35, 0.5, 0.75, 1.0])
# The fraction of reversed sessions, and its prior probability: a few confused subjects, a
# counterbalanced assignment that the import did not undo, or reversed codes for everyone.
REVERSAL_RATES = {0.03: 0.9, 0.5: 0.08, 0.97: 0.02}


def estimate_reversal_probability(d_prime: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return each session's posterior probability of being the mirror image of the group.

    `d_prime` and its sampling `variance` have one finite value for each session. A session in the
    lower tail of a group near or below chance gets a low probability, however negative its d′.
    """
    log_evidence = []
    probabilities = []
    for group_sd in GROUP_SDS:
        total_variance = group_sd**2 + variance
        log_scale = -np.log(total_variance) / 2
        # Group means × sessions
        log_direct = log_scale - (d_prime - GROUP_MEANS[:, None]) ** 2 / (2 * total_variance)
        log_mirrored = log_scale - (d_prime + GROUP_MEANS[:, None]) ** 2 / (2 * total_variance)
        for rate, prior in REVERSAL_RATES.items():
            log_reversed = np.log(rate) + log_mirrored
            log_either = np.logaddexp(np.log1p(-rate) + log_direct, log_reversed)
            log_joint = np.log(prior) + log_either.sum(axis=1)
            log_evidence.append(logsumexp(log_joint))
            probabilities.append(softmax(log_joint) @ np.exp(log_reversed - log_either))
    return softmax(log_evidence) @ np.array(probabilities)
