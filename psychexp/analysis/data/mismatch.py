"""Detect responses that agree about each image, but that no feature of the images predicts."""

import numpy as np

MISMATCH_WARNING = (
    "Subjects agree about the images, but nothing in the images predicts their responses. The"
    " trials and the images may be mismatched, as by a reversed or shifted codebook. Check for a"
    " few trials that the file named in the log is the image that was shown."
)
MIN_AGREEMENT_Z = 3.1  # of the correlation between split halves; a one-sided p of 0.001
MAX_EXPLAINED_PROPORTION = 0.25  # of the explainable variance or log-likelihood


def is_unexplained(low: float, high: float) -> bool:
    """Return whether the interval of an explained proportion includes 0 and no large value."""
    return low <= 0 and high < MAX_EXPLAINED_PROPORTION


def is_agreement_unexplained(correlation: float, ceiling: float, identity_count: int) -> bool:
    """Return whether responses are reliable, and a predictor's `correlation` with them is null.

    `ceiling` is the square root of the reliability of the images' mean responses.
    """
    standard_error = 1 / np.sqrt(identity_count)  # of a correlation near 0
    split_half_correlation = ceiling**2 / (2 - ceiling**2)
    if not split_half_correlation > MIN_AGREEMENT_Z * standard_error:  # true for NaN
        return False
    limits = (correlation + np.array([-2, 2]) * standard_error).clip(0) / ceiling
    return is_unexplained(*limits**2)
