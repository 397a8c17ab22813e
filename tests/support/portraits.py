"""The London photos with other framings, and their annotated pupil positions."""

import cv2
import numpy as np

from support.shared_data import require_shared_path


def list_london_photos():
    """Return the paths of the London photos, sorted."""
    return sorted(require_shared_path("data/london/photos").glob("*.jpg"))


def load_portrait(path, rotation_deg=0.0, scale=1.0, shift_px=(0, 0), frame_px=(1350, 1350)):
    """Return the transformed photo in RGB, and the pupils that the set's authors annotated."""
    image = cv2.imread(str(path))[..., ::-1]
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    centre = (len(image) - 1) / 2
    affine = cv2.getRotationMatrix2D((centre, centre), rotation_deg, 1)
    affine[:, 2] += (np.array(frame_px) - 1) / 2 - centre + shift_px
    image = cv2.warpAffine(
        image, affine, frame_px, flags=cv2.INTER_CUBIC, borderValue=(150, 150, 150)
    )
    pupils = np.loadtxt(path.with_suffix(".tem"), skiprows=1, max_rows=2)
    scaled_pupils = (pupils + 0.5) * scale - 0.5
    return image, scaled_pupils @ affine[:, :2].T + affine[:, 2]


def save_rgb_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), image[..., ::-1])


def compute_pupil_errors(actual, expected):
    """Return each pupil's error, as a fraction of the distance between the `expected` pupils."""
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected[1] - expected[0])
