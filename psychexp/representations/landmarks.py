"""The shape of each face, without its shading."""

import numpy as np

from psychexp.representations.images import Images


def compute_landmark_features(images: Images, seed: int) -> np.ndarray:
    """Return images × landmark coordinates, as fractions of the image's width."""
    width_px = images.pixels.shape[2]
    return images.get_landmarks().reshape(len(images), -1) / width_px
