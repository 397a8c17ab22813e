"""Gabor jets (Lades et al., 1993)."""

import numpy as np

from psychexp.representations.images import Images

IMAGE_SIZE_PX = 128
SCALE_COUNT = 5
ORIENTATION_COUNT = 8
GRID_SIZE = 10  # filter positions along each side


def compute_gabor_features(images: Images, seed: int) -> np.ndarray:
    """Return images × filter magnitudes, for 5 scales × 8 orientations on a 10 × 10 grid."""
    pixels = images.resize_pixels(IMAGE_SIZE_PX).astype(np.float32)
    pixels -= pixels.mean(axis=(1, 2), keepdims=True)
    centres_px = np.linspace(0.14, 0.86, GRID_SIZE) * IMAGE_SIZE_PX
    offsets_px = np.arange(IMAGE_SIZE_PX)[:, None] - centres_px
    wavenumbers = np.pi / 2 / np.sqrt(2) ** np.arange(SCALE_COUNT)  # in radians per pixel
    angles = np.arange(ORIENTATION_COUNT) * np.pi / ORIENTATION_COUNT
    magnitudes = []
    for wavenumber in wavenumbers:
        exponents = (wavenumber * offsets_px / (2 * np.pi)) ** 2 / 2
        # The envelope is negligible beyond exp(−30); the limit avoids underflow.
        envelope = wavenumber * np.exp(-exponents.clip(0, 30))
        for angle in angles:
            x_filters = envelope * np.exp(1j * wavenumber * np.cos(angle) * offsets_px)
            y_filters = envelope * np.exp(1j * wavenumber * np.sin(angle) * offsets_px)
            responses = _apply_separable_filters(pixels, x_filters, y_filters)
            magnitudes.append(np.abs(responses).reshape(len(pixels), -1))
    return np.hstack(magnitudes)


def _apply_separable_filters(
    pixels: np.ndarray, x_filters: np.ndarray, y_filters: np.ndarray
) -> np.ndarray:
    """Return the complex responses (images × grid × grid) to filters of pixels × grid."""
    # Interleaved real and imaginary parts make the larger product a real one.
    interleaved_filters = x_filters.astype(np.complex64).view(np.float32)
    row_responses = (pixels.reshape(-1, IMAGE_SIZE_PX) @ interleaved_filters).view(np.complex64)
    return y_filters.astype(np.complex64).T @ row_responses.reshape(len(pixels), IMAGE_SIZE_PX, -1)
