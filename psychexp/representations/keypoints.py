"""Histograms of visual words, from SIFT descriptors at corners."""

from collections.abc import Sequence

import cv2
import numpy as np

from psychexp.errors import UnavailableError
from psychexp.representations.images import Images

KEYPOINT_SIZE_PX = 16
WORD_COUNT = 250
MAX_VOCABULARY_IMAGES = 300


def compute_corner_descriptors(image: np.ndarray, size_px: float = KEYPOINT_SIZE_PX) -> np.ndarray:
    """Return upright SIFT descriptors (corners × 128) at an 8-bit grey image's Harris corners."""
    corners = cv2.goodFeaturesToTrack(
        image,
        maxCorners=1000,
        qualityLevel=0.01,
        minDistance=1,
        blockSize=3,
        useHarrisDetector=True,
    )
    if corners is None:
        return np.empty((0, 128), np.float32)
    keypoints = [cv2.KeyPoint(float(x), float(y), size_px, 0) for x, y in corners.reshape(-1, 2)]
    _, descriptors = cv2.SIFT.create().compute(image, keypoints)
    return descriptors


def compute_word_histograms(
    descriptors: Sequence[np.ndarray], sample_indices: Sequence[int], word_count: int, seed: int
) -> np.ndarray:
    """Return relative word frequencies (images × words). An image without corners gets zeros.

    The vocabulary is the k-means centres of the `descriptors` of the images at `sample_indices`.

    Raises `UnavailableError` if the sample has fewer than two distinct descriptors.
    """
    from sklearn.cluster import KMeans

    sample = np.vstack([descriptors[index] for index in sample_indices])
    # A scalar summary of each descriptor is faster to count than distinct rows.
    summaries = sample.sum(axis=1) + sample[:, ::3].std(axis=1)
    distinct_count = len(np.unique(summaries))
    if distinct_count < 2:
        raise UnavailableError(
            "The images have almost no corners, so keypoints cannot describe them."
        )
    word_count = min(word_count, distinct_count)
    vocabulary = KMeans(word_count, init="random", n_init=1, max_iter=30, random_state=seed)
    vocabulary.fit(sample)

    corner_counts = np.array([len(image_descriptors) for image_descriptors in descriptors])
    image_indices = np.repeat(np.arange(len(descriptors)), corner_counts)
    word_indices = vocabulary.predict(np.vstack(descriptors))
    histograms = np.zeros((len(descriptors), word_count))
    np.add.at(histograms, (image_indices, word_indices), 1)
    return histograms / np.maximum(corner_counts, 1)[:, None]


def compute_keypoint_features(images: Images, seed: int) -> np.ndarray:
    """Return images × word frequencies, with a vocabulary from untransformed images."""
    untransformed_indices = np.arange(len(images))[images.untransformed_rows]
    shuffled_indices = np.random.default_rng(seed).permutation(untransformed_indices)
    sample_indices = shuffled_indices[:MAX_VOCABULARY_IMAGES].tolist()
    descriptors = [compute_corner_descriptors(image) for image in images.pixels]
    return compute_word_histograms(descriptors, sample_indices, WORD_COUNT, seed)
