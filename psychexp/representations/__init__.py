"""Image representations. Each is a function of the images and a seed, and never of the labels."""

from collections.abc import Callable

import numpy as np

from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.models.space import StimulusSpace
from psychexp.representations import dinov2, factors, gabor, keypoints, landmarks, whitened
from psychexp.representations.images import Images

# Returns images × features, or a space if its components are already ordered.
Representation = Callable[[Images, int], np.ndarray | StimulusSpace]

PIXELS = "pixels"
REPRESENTATIONS: dict[str, Representation] = {
    PIXELS: lambda images, seed: images.pixel_space,
    "whitened": whitened.compute_whitened_space,
    "gabor": gabor.compute_gabor_features,
    "dinov2": dinov2.compute_dinov2_features,
    "landmarks": landmarks.compute_landmark_features,
    "ica": factors.compute_ica_features,
    "nmf": factors.compute_nmf_features,
    "keypoints": keypoints.compute_keypoint_features,
}


def compute_space(images: Images, name: str = PIXELS, seed: int = 0) -> StimulusSpace:
    """Return `images` in the representation `name`, after PCA and scaling to unit length.

    Raises `UserError` if `name` is not in `REPRESENTATIONS`.
    """
    if name not in REPRESENTATIONS:
        valid_names = format_list(REPRESENTATIONS, 20)
        raise UserError(f"There is no representation {name!r}. Choose from {valid_names}.")
    features = REPRESENTATIONS[name](images, seed)
    return features if isinstance(features, StimulusSpace) else images.encode_features(features)
