"""The scaling, rotation and contrast gain that a condition applies to an image."""

import math
from typing import NamedTuple

import numpy as np


class ImageTransform(NamedTuple):
    """A change of an image's size, orientation and contrast. The default is the identity."""

    size: float = 1.0  # the scale factor
    rotation_deg: float = 0.0  # clockwise
    gain: float = 1.0  # multiplies Weber contrast; negative for reversed polarity

    def get_bounding_size(self, width_px: int, height_px: int) -> tuple[int, int]:
        """Return the width and height, in pixels, of the transformed image's bounding box."""
        angle = math.radians(self.rotation_deg)
        cos = abs(math.cos(angle))
        sin = abs(math.sin(angle))
        box_width_px = round(self.size * (width_px * cos + height_px * sin))
        box_height_px = round(self.size * (width_px * sin + height_px * cos))
        return max(box_width_px, 1), max(box_height_px, 1)

    def apply_geometry(self, levels: np.ndarray, background_level: int) -> np.ndarray:
        """Return `levels` (height × width, or × 3) scaled and rotated about the centre.

        A rotation by a multiple of 90° needs no interpolation. After any other, the corners of the
        bounding box have `background_level`.
        """
        import cv2

        height_px, width_px = levels.shape[:2]
        if self.size != 1:
            interpolation = cv2.INTER_AREA if self.size < 1 else cv2.INTER_LINEAR
            scaled_size_px = ImageTransform(self.size).get_bounding_size(width_px, height_px)
            levels = cv2.resize(levels, scaled_size_px, interpolation=interpolation)
        quarter_turns, remainder_deg = divmod(self.rotation_deg, 90)
        if not remainder_deg:
            return np.ascontiguousarray(np.rot90(levels, -int(quarter_turns)))

        input_size_px = np.array(levels.shape[1::-1])
        output_size_px = self.get_bounding_size(width_px, height_px)
        centre_px = ((input_size_px - 1) / 2).tolist()
        matrix = cv2.getRotationMatrix2D(centre_px, -self.rotation_deg, 1)
        matrix[:, 2] += (output_size_px - input_size_px) / 2
        return cv2.warpAffine(levels, matrix, output_size_px, borderValue=(background_level,) * 3)
