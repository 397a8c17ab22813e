"""The correlation of cross-validated predictions with their targets, and its interval."""

import numpy as np
from scipy.special import stdtrit

from psychexp.stats.association import pearson_correlation

_MAX_CORRELATION = 1 - 1e-12  # keeps Fisher's z finite
_MAX_JACKKNIFE_GROUPS = 200


def estimate_held_out_correlation(
    predictions: np.ndarray, targets: np.ndarray, groups: np.ndarray
) -> tuple[float, float, float]:
    """Return Pearson's r and its 95% limits, from a jackknife of Fisher's z over `groups`.

    Each target also trains the other predictions, which doubles the variance of a correlation near
    0, so the variance is multiplied by 2 − r². Constant predictions have a correlation of 0.
    """
    groups = np.unique(groups, return_inverse=True)[1] % _MAX_JACKKNIFE_GROUPS
    group_count = groups.max() + 1
    # The last mask leaves out no group.
    masks = groups != np.arange(group_count + 1)[:, None]
    correlations = np.nan_to_num(pearson_correlation(predictions, targets, masks))
    *replicates, z = np.arctanh(correlations.clip(-_MAX_CORRELATION, _MAX_CORRELATION))
    r = correlations[-1]
    variance = max((group_count - 1) * np.var(replicates), 1 / (len(targets) - 3))
    margin = stdtrit(group_count - 1, 0.975) * np.sqrt(variance * (2 - r**2))
    return float(r), float(np.tanh(z - margin)), float(np.tanh(z + margin))
