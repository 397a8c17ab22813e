"""The Gaussian windows that divide an image into overlapping regions."""

import numpy as np

GRID_SIZE = 5  # regions along each side
REGION_COUNT = GRID_SIZE**2
WINDOW_SD = 0.6  # in units of the distance between neighbouring regions


def make_windows(row_count: int, column_count: int) -> np.ndarray:
    """Return regions × rows × columns of weights with a peak of 1, in row-major region order."""
    windows = np.einsum("ar,bc->abrc", _make_profiles(row_count), _make_profiles(column_count))
    return windows.reshape(REGION_COUNT, row_count, column_count)


def _make_profiles(position_count: int) -> np.ndarray:
    """Return `GRID_SIZE` × `position_count`: each window's profile along one axis."""
    centres = np.arange(GRID_SIZE) + 0.5
    positions = (np.arange(position_count) + 0.5) * GRID_SIZE / position_count
    distances = (positions - centres[:, None]) / WINDOW_SD
    return np.exp(-(distances**2) / 2)
