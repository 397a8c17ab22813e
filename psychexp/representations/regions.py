"""The representations that have a spatial layout, divided into regions of the image."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from psychexp.files.cache import load_or_compute
from psychexp.models.space import RowSelection
from psychexp.representations import PIXELS, dinov2, gabor
from psychexp.representations.images import Images
from psychexp.representations.windows import make_windows

COMPONENT_COUNT = 64  # of each region
IMAGE_SIZE_PX = 32  # of the pixels; the Gabor magnitudes cover the finer scales
_MIN_WINDOW_WEIGHT = 0.02  # positions with a lower weight are dropped
_MIN_LENGTH = 1e-6  # keeps a divisor above 0, and a uniform region's rounding errors near 0


def _apply_windows(maps: np.ndarray) -> Iterator[np.ndarray]:
    """Yield images × features for each region of `maps` (images × channels × rows × columns)."""
    for window in make_windows(*maps.shape[2:]):
        is_inside = window > _MIN_WINDOW_WEIGHT
        yield (maps[:, :, is_inside] * window[is_inside]).reshape(len(maps), -1)


def _split_pixels(images: Images) -> Iterable[np.ndarray]:
    return _apply_windows(images.resize_pixels(IMAGE_SIZE_PX)[:, None])


def _split_gabor_magnitudes(images: Images) -> Iterable[np.ndarray]:
    features = gabor.compute_gabor_features(images, seed=0)
    return _apply_windows(features.reshape(len(images), -1, gabor.GRID_SIZE, gabor.GRID_SIZE))


# By representation: a function that gives images × features for each region.
REGION_SPLITTERS: dict[str, Callable[[Images], Iterable[np.ndarray]]] = {
    PIXELS: _split_pixels,
    "gabor": _split_gabor_magnitudes,
    "dinov2": dinov2.compute_region_features,
}


def compute_region_codes(images: Images, name: str, source_digest: str) -> np.ndarray:
    """Return regions × images × components of the representation `name`.

    Each region is centred and scaled to unit length on its own, which normalises its contrast.
    `source_digest` identifies the stimulus sets of `images` in the cache.
    """

    def encode_regions() -> list[np.ndarray]:
        regions = REGION_SPLITTERS[name](images)
        codes = [_encode_region(features, images.untransformed_rows) for features in regions]
        return [np.array(codes, np.float32)]

    (codes,) = load_or_compute("regions", [source_digest, images.pixels, name], encode_regions)
    return codes


def _encode_region(features: np.ndarray, basis: RowSelection) -> np.ndarray:
    """Return images × `COMPONENT_COUNT` scores on the principal axes of the rows `basis`."""
    features = features - features[basis].mean(axis=0, dtype=float)
    features /= np.linalg.norm(features, axis=1, keepdims=True).clip(_MIN_LENGTH)
    basis_features = features[basis]
    # The smaller of the two cross-product matrices gives the same axes.
    if len(basis_features) < features.shape[1]:
        eigenvalues, eigenvectors = np.linalg.eigh(basis_features @ basis_features.T)
        singular_values = np.sqrt(eigenvalues[-COMPONENT_COUNT:].clip(_MIN_LENGTH))
        axes = basis_features.T @ eigenvectors[:, -COMPONENT_COUNT:] / singular_values
    else:
        axes = np.linalg.eigh(basis_features.T @ basis_features)[1][:, -COMPONENT_COUNT:]
    return np.pad(features @ axes, [(0, 0), (COMPONENT_COUNT - axes.shape[1], 0)])
