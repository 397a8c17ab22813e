"""Face outlines in polar form, and the soft masks inside them.

An outline is an array `radii` with one radius for each of ANGLES. Radii are in standard pixels:
those of an image of STANDARD_SIZE_PX.
"""

from functools import cache
from typing import Any

import numpy as np

STANDARD_SIZE_PX = 256
STANDARD_CENTRE_PX = (STANDARD_SIZE_PX - 1) / 2
STANDARD_AREA_PX = 0.42 * STANDARD_SIZE_PX**2
FEATHER_PX = 7.0  # the width of the mask's transition
ANGLES = np.linspace(-np.pi, np.pi, 360, endpoint=False)
UNIT_VECTORS = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])  # angles × (x, y)
_SMOOTHING_HARMONIC = 12  # the harmonic that smoothing attenuates by 1/e


def compute_standard_scale(radii: np.ndarray) -> float:
    """Return the factor that gives an outline the area STANDARD_AREA_PX."""
    area_px = float(np.pi * np.mean(radii**2))
    return float(np.sqrt(STANDARD_AREA_PX / area_px))


def make_oval(aspect_ratio: float = 0.76) -> np.ndarray:
    """Return an ellipse of the standard area. `aspect_ratio` is its width over its height."""
    radii = 1 / np.hypot(np.cos(ANGLES) / aspect_ratio, np.sin(ANGLES))
    return radii * compute_standard_scale(radii)


def make_aperture() -> np.ndarray:
    """Return the circle that masks a head with its hair. It leaves a margin of 2 pixels."""
    return np.full(len(ANGLES), STANDARD_SIZE_PX / 2 - 2)


def compute_width_fraction(radii: np.ndarray) -> float:
    """Return the width of an outline over the width of the image."""
    return float(np.ptp(radii * np.cos(ANGLES))) / STANDARD_SIZE_PX


def fit_outline(points: np.ndarray) -> np.ndarray:
    """Return a smooth outline through `points` (points × (x, y)), which surround the origin."""
    angles = np.arctan2(points[:, 1], points[:, 0])
    radii = np.interp(ANGLES, angles, np.hypot(*points.T), period=2 * np.pi)
    harmonics = np.fft.rfft(radii)
    low_pass_gains = np.exp(-((np.arange(len(harmonics)) / _SMOOTHING_HARMONIC) ** 2))
    return np.fft.irfft(harmonics * low_pass_gains)


@cache
def get_polar_grid(size_px: int = STANDARD_SIZE_PX) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's distance from the centre in standard pixels, and its angle in radians."""
    y, x = (np.mgrid[:size_px, :size_px] - (size_px - 1) / 2) * STANDARD_SIZE_PX / size_px
    return np.hypot(x, y), np.arctan2(y, x)


@cache
def _get_angle_indices(size_px: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the integer and fractional parts of each pixel's index in ANGLES."""
    _, angles = get_polar_grid(size_px)
    indices = (angles + np.pi) * len(ANGLES) / (2 * np.pi)
    return indices.astype(np.intp) % len(ANGLES), indices % 1


def compute_bounding_box(
    radii: np.ndarray, size_px: int = STANDARD_SIZE_PX, margin_px: int = 1
) -> tuple[slice, slice]:
    """Return the row and column slices of an image of `size_px` that contain the outline."""

    def compute_slice(coordinates: np.ndarray) -> slice:
        start = max(int(coordinates.min()) - margin_px - 1, 0)
        return slice(start, int(coordinates.max()) + margin_px + 2)

    x, y = radii * UNIT_VECTORS.T * size_px / STANDARD_SIZE_PX + size_px / 2
    return compute_slice(y), compute_slice(x)


def interpolate_radii(
    radii: np.ndarray, size_px: int = STANDARD_SIZE_PX, region: Any = slice(None)
) -> np.ndarray:
    """Return the outline's radius in the direction of each pixel in `region`."""
    indices, fractions = (grid[region] for grid in _get_angle_indices(size_px))
    increments = np.roll(radii, -1) - radii
    return radii.take(indices) + fractions * increments.take(indices)


def make_mask(radii: np.ndarray, size_px: int = STANDARD_SIZE_PX) -> np.ndarray:
    """Return a mask (`size_px` × `size_px`) that is 1 in the interior and 0 outside the outline.

    The smoothstep transition lies inside the outline, so that no backdrop shows as a rim.
    """
    region = compute_bounding_box(radii, size_px)
    distances, _ = get_polar_grid(size_px)
    depth_px = interpolate_radii(radii, size_px, region) - distances[region]
    ramp = np.clip(depth_px / FEATHER_PX, 0, 1)
    mask = np.zeros((size_px, size_px), np.float32)
    mask[region] = ramp * ramp * (3 - 2 * ramp)
    return mask
