"""Orthonormal images in which a classification image is expanded, and their prior scales."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import cv2
import numpy as np
from scipy import fft, ndimage

MAP_SIZE_PX = 64  # the longer side of the grid on which pixels are tested
MAP_SMOOTHING = 0.02  # the SD of the Gaussian that smooths a map, as a fraction of that side
CORNER_FREQUENCY = 2  # cycles per image, below which the smoothness prior is flat
_FIELDS_PER_CHUNK = 16
_MIN_VARIANCE_RATIO = 1e-6  # of a feature's noise variance to the largest


class LinearNoise(Protocol):
    """Noise fields that are linear in their coefficients."""

    coefficient_count: int
    shape: tuple[int, int]  # height and width

    def synthesize_images(self, coefficients: np.ndarray, /) -> np.ndarray:
        """Return the field of each row of `coefficients`."""

    def project_image(self, image: np.ndarray, /) -> np.ndarray:
        """Apply the adjoint of `synthesize_images` to `image`, which is … × height × width."""


class FeatureSpace(NamedTuple):
    """Orthonormal images. A field's features are its inner products with them."""

    loadings: np.ndarray  # coefficients × features, which converts coefficients to features
    scales: np.ndarray  # (features,), the relative prior SD of each weight
    render: Callable[[np.ndarray], np.ndarray]  # from weights (features,) to height × width
    map_images: np.ndarray  # features × rows × columns: the images, reduced and smoothed
    is_components: bool


class ImageNoise:
    """Images as linear noise, with a coefficient for each image's difference from the mean."""

    def __init__(self, images: np.ndarray) -> None:
        """Take `images` (images × height × width, float32), which are centred in place."""
        is_varying = images.min(axis=0) != images.max(axis=0)
        images -= images.mean(axis=0)
        images *= is_varying  # removes rounding error
        self.coefficient_count = len(images)
        self.shape = (images.shape[1], images.shape[2])
        self._rows = images.reshape(len(images), -1)

    def synthesize_images(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the weighted sum of the images for each row of `coefficients`."""
        sums = coefficients.astype(np.float32) @ self._rows
        return sums.reshape(*coefficients.shape[:-1], *self.shape)

    def project_image(self, image: np.ndarray) -> np.ndarray:
        """Return the inner product of `image` with each image."""
        return image.astype(np.float32).reshape(*image.shape[:-2], -1) @ self._rows.T

    def compute_cosine_loadings(self, indices: np.ndarray) -> np.ndarray:
        """Return images × `indices` of the images' flattened cosine transforms."""
        spectra = (fft.dctn(row.reshape(self.shape), norm="ortho") for row in self._rows)
        return np.array([spectrum.ravel()[indices] for spectrum in spectra])


def resize_image(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return `image` as float32 of `shape` (height, width)."""
    interpolation = cv2.INTER_AREA if shape[0] < len(image) else cv2.INTER_LINEAR
    return cv2.resize(image.astype(np.float32), (shape[1], shape[0]), interpolation=interpolation)


def limit_shape(shape: tuple[int, ...], max_side_px: float) -> tuple[int, int]:
    """Return `shape` (height, width), reduced if necessary so that no side exceeds the limit."""
    factor = min(max_side_px / max(shape), 1)
    return max(round(shape[0] * factor), 1), max(round(shape[1] * factor), 1)


def build_component_space(noise: LinearNoise, max_feature_count: int) -> FeatureSpace:
    """Return the space of the first principal components of `noise`.

    The prior SD falls with the root of a component's rank, much as the SDs of images' do.
    """
    identity = np.eye(noise.coefficient_count)
    chunks = np.array_split(identity, len(identity) // _FIELDS_PER_CHUNK + 1)
    gram = np.vstack([noise.project_image(noise.synthesize_images(chunk)) for chunk in chunks])
    variances, vectors = np.linalg.eigh(gram.astype(float))
    indices = np.flatnonzero(variances > _MIN_VARIANCE_RATIO * variances[-1])
    indices = indices[::-1][:max_feature_count]
    sds = np.sqrt(variances[indices])
    synthesis = vectors[:, indices] / sds
    return FeatureSpace(
        loadings=(vectors[:, indices] * sds).astype(np.float32),
        scales=np.arange(1, len(indices) + 1) ** -0.5,
        render=lambda weights: noise.synthesize_images(synthesis @ weights),
        map_images=np.array(list(map(_reduce_for_map, _iterate_fields(noise, synthesis.T)))),
        is_components=True,
    )


def _iterate_fields(noise: LinearNoise, coefficients: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the field of each row of `coefficients`, with few in memory at once."""
    for start in range(0, len(coefficients), _FIELDS_PER_CHUNK):
        yield from noise.synthesize_images(coefficients[start : start + _FIELDS_PER_CHUNK])


def build_cosine_space(
    noise: LinearNoise, sample_coefficients: np.ndarray, max_feature_count: int
) -> FeatureSpace:
    """Return the space of the cosine gratings that can most affect a smooth template's response.

    The prior SD falls with spatial frequency. `sample_coefficients` is fields × coefficients of
    typical noise, which gives its spectrum.
    """
    shape = noise.shape
    fields = _iterate_fields(noise, sample_coefficients)
    variances = sum(fft.dctn(field, norm="ortho") ** 2 for field in fields)
    variances = ndimage.gaussian_filter(variances, 1).ravel()
    vertical, horizontal = (np.arange(size) / size * max(shape) / 2 for size in shape)
    frequencies = np.hypot(vertical[:, None], horizontal).ravel()
    scales = 1 / np.hypot(1, frequencies / CORNER_FREQUENCY)
    indices = np.argsort(-variances * scales**2, kind="stable")[:max_feature_count]
    indices = indices[variances[indices] >= _MIN_VARIANCE_RATIO * variances.max()]

    def render_weights(weights: np.ndarray) -> np.ndarray:
        spectrum = np.zeros(shape, np.float32)
        spectrum.flat[indices] = weights
        return fft.idctn(spectrum, norm="ortho")

    row_cosines, column_cosines = (
        fft.dct(np.eye(size, dtype=np.float32), axis=0, norm="ortho") for size in shape
    )
    index_pairs = list(zip(*np.unravel_index(indices, shape), strict=True))

    def make_grating(row: int, column: int) -> np.ndarray:
        return np.outer(row_cosines[row], column_cosines[column])

    if isinstance(noise, ImageNoise):
        loadings = noise.compute_cosine_loadings(indices)
    else:
        loadings = np.column_stack(
            [noise.project_image(make_grating(*pair)) for pair in index_pairs]
        )
    map_images = np.array([_reduce_for_map(make_grating(*pair)) for pair in index_pairs])
    return FeatureSpace(
        loadings.astype(np.float32), scales[indices], render_weights, map_images, False
    )


def _reduce_for_map(image: np.ndarray) -> np.ndarray:
    reduced_image = resize_image(image, limit_shape(image.shape, MAP_SIZE_PX))
    return ndimage.gaussian_filter(reduced_image, MAP_SMOOTHING * max(reduced_image.shape))
