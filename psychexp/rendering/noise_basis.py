"""Noise fields that are linear in independent standard normal coefficients."""

import math
from abc import ABC, abstractmethod

import numpy as np

from psychexp.errors import UserError
from psychexp.seeds import make_rng

Shape = tuple[int, int]  # height and width, in pixels

_PIXELS_PER_CHUNK = 4096
# Relative to the mean eigenvalue. It keeps the weights continuous where an eigenvalue is near 0.
_EIGENVALUE_OFFSET = 1e-3


class NoiseBasis(ABC):
    """A linear map from coefficients to fields of Weber contrast.

    Attributes:
        coefficient_count: The number of coefficients of one field.
        shape: The height and width of a field, in pixels.
    """

    coefficient_count: int
    shape: Shape

    def sample_coefficients(self, seed: int, field_count: int) -> np.ndarray:
        """Return independent standard normal values, as fields × coefficients."""
        return make_rng(seed, "coefficients").standard_normal((field_count, self.coefficient_count))

    @abstractmethod
    def synthesize_images(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the fields of `coefficients` (… × coefficients), as … × height × width."""

    @abstractmethod
    def project_image(self, image: np.ndarray) -> np.ndarray:
        """Apply the adjoint of `synthesize_images`: … × height × width → … × coefficients.

        Its inner product with some coefficients equals that of `image` with their field.
        """


class WhiteBasis(NoiseBasis):
    """Independent squares of `grain_px`, with an SD of `rms_contrast`."""

    def __init__(self, shape: Shape, rms_contrast: float, grain_px: int) -> None:
        self.shape = shape
        self._rms_contrast = rms_contrast
        self._grain_px = grain_px
        self._grid_shape = (math.ceil(shape[0] / grain_px), math.ceil(shape[1] / grain_px))
        self.coefficient_count = math.prod(self._grid_shape)

    def synthesize_images(self, coefficients: np.ndarray) -> np.ndarray:
        squares = self._rms_contrast * coefficients.reshape(
            *coefficients.shape[:-1], *self._grid_shape
        )
        fields = squares.repeat(self._grain_px, axis=-1).repeat(self._grain_px, axis=-2)
        return fields[..., : self.shape[0], : self.shape[1]]

    def project_image(self, image: np.ndarray) -> np.ndarray:
        sums = self._rms_contrast * image
        for axis in (-2, -1):
            sums = np.add.reduceat(sums, np.arange(0, self.shape[axis], self._grain_px), axis)
        return sums.reshape(*image.shape[:-2], self.coefficient_count)


class BandBasis(NoiseBasis):
    """Equal power at every orientation and every frequency within `cycles`, and none outside.

    `cycles` has the lowest and the highest frequency, in cycles per image width. The coefficients
    are those of the discrete Hartley transform, which is real and its own adjoint.

    Raises:
        UserError: An image of `shape` has no frequency within `cycles`.
    """

    def __init__(self, shape: Shape, rms_contrast: float, cycles: tuple[float, float]) -> None:
        height_px, width_px = shape
        low_cycles, high_cycles = cycles
        y_cycles, x_cycles = (np.minimum(np.arange(size), size - np.arange(size)) for size in shape)
        # In integers, so that rounding cannot move a frequency across a limit.
        squared_radii = (y_cycles[:, None] * width_px) ** 2 + (x_cycles * height_px) ** 2
        self._is_in_band = squared_radii >= (low_cycles * height_px) ** 2
        self._is_in_band &= squared_radii <= (high_cycles * height_px) ** 2
        self.shape = shape
        self.coefficient_count = int(self._is_in_band.sum())
        if not self.coefficient_count:
            raise UserError(
                f"Images of {width_px} × {height_px} px have no frequency from {low_cycles:g} to"
                f" {high_cycles:g} cycles per image width. Change envelope.noise.cycles."
            )
        self._amplitude = rms_contrast / math.sqrt(self.coefficient_count)

    def synthesize_images(self, coefficients: np.ndarray) -> np.ndarray:
        spectrum = np.zeros((*coefficients.shape[:-1], *self.shape))
        spectrum[..., self._is_in_band] = self._amplitude * coefficients
        return _compute_hartley_transform(spectrum)

    def project_image(self, image: np.ndarray) -> np.ndarray:
        return self._amplitude * _compute_hartley_transform(image)[..., self._is_in_band]


def _compute_hartley_transform(values: np.ndarray) -> np.ndarray:
    spectrum = np.fft.fft2(values)
    return spectrum.real - spectrum.imag


class ComponentBasis(NoiseBasis):
    """The principal components of `images` (images × height × width, in Weber contrast).

    A component's SD is proportional to its SD in `images` to the power 1 − `whitening`.
    `rms_contrast` is over the pixels that differ between the images.

    With the centred images as the rows of X, the basis is (XXᵀ + εI)^(−whitening / 2) X, so each
    image has one coefficient. Unlike the eigenvectors, whose signs and rotations depend on the
    linear algebra library, this matrix is unique.

    Raises:
        UserError: The images are identical.
    """

    def __init__(self, images: np.ndarray, rms_contrast: float, whitening: float) -> None:
        image_count, height_px, width_px = images.shape
        self.shape = (height_px, width_px)
        self.coefficient_count = image_count
        rows = images.reshape(image_count, -1)
        self._pixel_indices = np.flatnonzero(rows.min(axis=0) != rows.max(axis=0))
        pixel_count = len(self._pixel_indices)
        if not pixel_count:
            raise UserError(
                f"Noise from principal components needs images that differ, but the set's"
                f' {image_count} do not. Set envelope.noise.kind to "white" or "band".'
            )
        starts = range(0, pixel_count, _PIXELS_PER_CHUNK)
        chunks = [slice(start, start + _PIXELS_PER_CHUNK) for start in starts]

        def centre_chunk(chunk: slice) -> np.ndarray:
            values = rows[:, self._pixel_indices[chunk]].astype(float)
            return values - values.mean(axis=0)

        gram = sum(values @ values.T for values in map(centre_chunk, chunks))
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        gains = (eigenvalues + _EIGENVALUE_OFFSET * eigenvalues.mean()) ** (-whitening / 2)
        gains *= rms_contrast / math.sqrt(gains**2 @ eigenvalues / pixel_count)
        weights = (eigenvectors * gains) @ eigenvectors.T
        self._fields = np.empty((image_count, pixel_count), np.float32)
        for chunk in chunks:
            self._fields[:, chunk] = weights @ centre_chunk(chunk)

    def synthesize_images(self, coefficients: np.ndarray) -> np.ndarray:
        leading_shape = coefficients.shape[:-1]
        fields = np.zeros((*leading_shape, math.prod(self.shape)), np.float32)
        fields[..., self._pixel_indices] = coefficients.astype(np.float32) @ self._fields
        return fields.reshape(*leading_shape, *self.shape)

    def project_image(self, image: np.ndarray) -> np.ndarray:
        values = image.reshape(*image.shape[:-2], -1)[..., self._pixel_indices]
        return (values.astype(np.float32) @ self._fields.T).astype(float)
