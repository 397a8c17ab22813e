"""Generate the pixels of masks."""

import math

import numpy as np


def generate_white_noise(
    size_px: tuple[int, int], grain_px: int, rng: np.random.Generator
) -> np.ndarray:
    """Return uniform 8-bit noise in squares of `grain_px`. `size_px` is (width, height)."""
    width_px, height_px = size_px
    grid_shape = (math.ceil(height_px / grain_px), math.ceil(width_px / grain_px))
    squares = rng.integers(0, 256, grid_shape, np.uint8)
    return squares.repeat(grain_px, 0).repeat(grain_px, 1)[:height_px, :width_px]


def scramble_phases(image: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask with the amplitude spectrum and the RMS contrast of `image`.

    `image` has Weber contrasts, as height × width (× 3). The result is 8-bit levels of that shape,
    and the contrast of each of the 256 levels. The mask is clipped to the range of `image`, so a
    display that can show the image can show the mask.
    """
    from scipy import fft

    # Single precision and in-place steps matter, since a server makes a mask for each trial.
    shape = image.shape[:2]
    # The phases of real noise have the symmetry that keeps the result real.
    phase_shifts = fft.rfft2(rng.standard_normal(shape).astype(np.float32))
    phase_shifts[phase_shifts == 0] = 1
    phase_shifts *= 1 / np.abs(phase_shifts)
    phase_shifts[0, 0] = 0  # the mean luminance is added below
    if image.ndim == 3:
        phase_shifts = phase_shifts[..., None]  # one shift for all channels preserves the hues
    mean = image.mean(axis=(0, 1), dtype=float)
    spectrum = fft.rfft2(np.asarray(image, np.float32), axes=(0, 1))
    spectrum *= phase_shifts
    mask = fft.irfft2(spectrum, shape, axes=(0, 1), overwrite_x=True)

    # Scrambling distributes the foreground's power over the background too, lowering its contrast.
    foreground_fraction = np.count_nonzero(image != 0) / image.size
    mask /= math.sqrt(foreground_fraction or 1)

    min_contrast = float(image.min())
    max_contrast = float(image.max())
    mask += (mean - min_contrast).astype(np.float32)
    mask *= 255 / ((max_contrast - min_contrast) or 1)
    levels = np.rint(mask, out=mask).clip(0, 255, out=mask).astype(np.uint8)
    return levels, np.linspace(min_contrast, max_contrast, 256)
