"""Independent components and non-negative factors of the pixels."""

import warnings
from typing import Any

import numpy as np

from psychexp.representations.images import Images

MAX_COMPONENT_COUNT = 40
IMAGE_SIZE_PX = 64


def compute_ica_features(images: Images, seed: int) -> np.ndarray:
    """Return images × independent components."""
    from sklearn.decomposition import FastICA

    return _factorise_pixels(FastICA(_count_components(images), random_state=seed), images)


def compute_nmf_features(images: Images, seed: int) -> np.ndarray:
    """Return images × non-negative factors."""
    from sklearn.decomposition import NMF

    model = NMF(_count_components(images), init="nndsvd", random_state=seed, max_iter=300)
    return _factorise_pixels(model, images)


def _count_components(images: Images) -> int:
    untransformed_count = len(images.groups[images.untransformed_rows])
    return min(MAX_COMPONENT_COUNT, untransformed_count - 1)


def _factorise_pixels(model: Any, images: Images) -> np.ndarray:
    """Fit a scikit-learn `model` to the untransformed images, and return the scores of all."""
    from sklearn.exceptions import ConvergenceWarning

    pixels = images.resize_pixels(IMAGE_SIZE_PX).reshape(len(images), -1)
    with warnings.catch_warnings():
        # Near-Gaussian components never converge, and all their rotations are equivalent.
        warnings.simplefilter("ignore", ConvergenceWarning)
        scores = model.fit_transform(pixels[images.untransformed_rows])
        return scores if len(scores) == len(pixels) else model.transform(pixels)
