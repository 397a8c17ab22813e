"""A test of each pixel by random sign flips, corrected over pixels by the maximum statistic.

Noise is as likely as its negative. If it does not affect the responses, then flipping its sign
leaves their joint distribution unchanged, whatever biases or sequential effects they have. All
trials that share noise are flipped together.
"""

from typing import NamedTuple

import numpy as np

PERMUTATION_COUNT = 999
ALPHA = 0.05
_UNITS_PER_CHUNK = 4096
_MIN_SD_RATIO = 1e-3  # to the largest SD; a pixel below it has no noise, and is not tested
_TIE_TOLERANCE = 1e-5  # relative; a flip of all or no units reproduces the observed maximum


class PixelMap(NamedTuple):
    """The test of each pixel, as rows × columns."""

    z: np.ndarray  # the smoothed plain average, over its SD under the null hypothesis
    p: np.ndarray  # two-sided, and corrected over pixels


def compute_pixel_map(
    observed: np.ndarray,
    contributions: np.ndarray,
    map_images: np.ndarray,
    rng: np.random.Generator,
    permutation_count: int = PERMUTATION_COUNT,
) -> PixelMap:
    """Test the image of `observed` against those of `contributions` with random signs.

    Args:
        observed: (Features,), the sum of the features weighted by the responses' residuals.
        contributions: Units × features, the terms of that sum that are independent under the null.
        map_images: Features × rows × columns.
        rng: The source of the signs.
        permutation_count: The number of sign flips.
    """
    sums = np.zeros((permutation_count + 1, len(observed)), np.float32)
    sums[0] = observed
    for start in range(0, len(contributions), _UNITS_PER_CHUNK):
        chunk = contributions[start : start + _UNITS_PER_CHUNK]
        bits = rng.integers(2, size=(permutation_count, len(chunk)), dtype=np.int8)
        sums[1:] += (2 * bits - 1).astype(np.float32) @ chunk
    maps = sums @ map_images.reshape(len(observed), -1)
    # The SD includes the observed map, which keeps all maps exchangeable.
    sds = np.sqrt(np.einsum("ij,ij->j", maps, maps) / len(maps))
    maps /= np.where(sds > _MIN_SD_RATIO * sds.max(), sds, np.inf)
    maxima = np.sort(np.abs(maps).max(axis=1))
    smaller_counts = np.searchsorted(maxima, np.abs(maps[0]) * (1 - _TIE_TOLERANCE))
    p = 1 - smaller_counts / len(maxima)
    shape = map_images.shape[1:]
    return PixelMap(maps[0].reshape(shape).copy(), p.reshape(shape))
