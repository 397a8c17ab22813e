"""Draw the detected landmarks on a crop of the photo, for the landmark sheet."""

import cv2
import numpy as np

from psychexp.stimuli.face_detection import FaceDetection
from psychexp.stimuli.face_detection.photo import CropRegion, Photo

OVERLAY_SIZE_PX = 160
_FRACTION_BITS = 4  # of the fixed-point coordinates of OpenCV's drawing functions
_PUPIL_RADIUS = 24  # in fixed point
_RED = (255, 0, 0)
_GREEN = (0, 220, 0)


def draw_landmark_overlay(
    photo: Photo, pupils: np.ndarray, detection: FaceDetection | None
) -> np.ndarray:
    """Return an RGB crop with red pupils, a green mask outline and the other landmarks in white."""
    eye_distance_px = float(np.linalg.norm(pupils[1] - pupils[0]))
    centre = pupils.mean(axis=0) + np.array([0, 0.4 * eye_distance_px])
    region = CropRegion(centre, 3.8 * eye_distance_px)
    image = photo.extract_crop(region, OVERLAY_SIZE_PX)

    def map_to_overlay(points: np.ndarray, fraction_bits: int) -> np.ndarray:
        coordinates = ((points - region.centre) / region.side_px + 0.5) * OVERLAY_SIZE_PX - 0.5
        return np.rint(coordinates * 2**fraction_bits).astype(np.int32)

    if detection:
        x, y = map_to_overlay(detection.landmarks, 0).clip(0, OVERLAY_SIZE_PX - 1).T
        image[y, x] = image[y, x] // 2 + 128
        outline = map_to_overlay(detection.mesh.outline, _FRACTION_BITS)
        cv2.polylines(image, [outline], True, _GREEN, 1, cv2.LINE_AA, _FRACTION_BITS)
    for x, y in map_to_overlay(pupils, _FRACTION_BITS).tolist():
        cv2.circle(image, (x, y), _PUPIL_RADIUS, _RED, cv2.FILLED, cv2.LINE_AA, _FRACTION_BITS)
    return image
