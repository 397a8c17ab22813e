"""Noisy-bit dithering (Allard & Faubert, 2008), fast enough for a display of many images."""

import numpy as np

from psychexp.compiled import kernel

MIN_SKIPPED_LENGTH = 16  # a shorter run of background is cheaper to render than to skip


def find_foreground_runs(is_foreground: np.ndarray) -> np.ndarray:
    """Return runs × (start, stop): ranges of flat indices that cover every true entry."""
    is_changed = np.diff(is_foreground.ravel(), prepend=False, append=False)
    starts, stops = np.flatnonzero(is_changed).reshape(-1, 2).T
    is_separate = starts[1:] - stops[:-1] >= MIN_SKIPPED_LENGTH
    merged_starts = np.concatenate([starts[:1], starts[1:][is_separate]])
    merged_stops = np.concatenate([stops[:-1][is_separate], stops[-1:]])
    return np.column_stack([merged_starts, merged_stops])


@kernel
def dither_runs(
    levels: np.ndarray, codes: np.ndarray, noise: np.ndarray, runs: np.ndarray, pixels: np.ndarray
) -> None:
    """Set `pixels` within `runs` to the codes of `levels`, rounded up with their fractions' odds.

    `codes` has 8 fractional bits, and `noise` is uniform on 0 to 255. All but `runs` are flat.
    """
    for run_index in range(len(runs)):
        # Unsigned indices need no test for negative values.
        for index in range(np.uint64(runs[run_index, 0]), np.uint64(runs[run_index, 1])):
            pixels[index] = (codes[levels[index]] + noise[index]) >> 8
