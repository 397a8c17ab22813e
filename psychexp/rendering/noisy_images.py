"""Add a field of Weber contrast to the 8-bit levels of an image."""

from functools import lru_cache

import numpy as np

_TABLE_LENGTH = 1 << 16


def add_noise(levels: np.ndarray, field: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """Return the levels nearest to `levels` plus `field`, clipped to black and white.

    Args:
        levels: The image, as height × width (× 3). Each channel gets the same noise.
        field: The noise in Weber contrast. It is resized to the image.
        contrasts: The Weber contrast of each of the 256 levels, in ascending order.
    """
    import cv2

    height_px, width_px = levels.shape[:2]
    field = field.astype(np.float32)
    if field.shape != (height_px, width_px):
        interpolation = cv2.INTER_AREA if width_px < field.shape[1] else cv2.INTER_CUBIC
        field = cv2.resize(field, (width_px, height_px), interpolation=interpolation)
    steps_per_contrast = float((_TABLE_LENGTH - 1) / (contrasts[-1] - contrasts[0]))
    level_positions = (contrasts - contrasts[0]) * steps_per_contrast
    positions: np.ndarray = cv2.LUT(levels, level_positions.astype(np.float32))
    positions += steps_per_contrast * (field if levels.ndim == 2 else field[..., None])
    indices = np.rint(positions).clip(0, _TABLE_LENGTH - 1).astype(np.uint16)
    return _tabulate_nearest_levels(level_positions.astype(float).tobytes()).take(indices)


@lru_cache(maxsize=8)
def _tabulate_nearest_levels(position_bytes: bytes) -> np.ndarray:
    """Return the nearest level to each table index, given the levels' positions as float64."""
    positions = np.frombuffer(position_bytes)
    boundaries = (positions[1:] + positions[:-1]) / 2
    return boundaries.searchsorted(np.arange(_TABLE_LENGTH)).astype(np.uint8)
