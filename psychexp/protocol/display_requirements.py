"""The image sizes and contrasts that a protocol requires of a display."""

import math

import numpy as np

from psychexp.protocol.controls import CONTROL_AREA_HEIGHT
from psychexp.protocol.layout import SizePx, compute_bounding_box
from psychexp.protocol.legends import has_controls
from psychexp.protocol.settings.schema import ProtocolSettings


def compute_required_extent(protocol: ProtocolSettings, image_px: SizePx) -> SizePx:
    """Return the smallest window for every segment and any controls, given a stimulus's size."""
    width_px, height_px = 1, 1
    for phase in protocol.phase_protocols.values():
        response = phase.response
        are_images_clicked = response.kind == "choice" and response.device == "mouse"
        has_control_area = has_controls(response) and not are_images_clicked
        for segment in phase.all_segments:
            box = compute_bounding_box(segment.compute_boxes(image_px))
            x_px, y_px = box.centre
            width_px = max(width_px, box.width + 2 * abs(x_px))
            height_px = max(height_px, box.height + 2 * abs(y_px))
            if has_control_area:
                height_px = max(height_px, math.ceil(box.bottom / (0.5 - CONTROL_AREA_HEIGHT)))
    return width_px, height_px


def get_required_contrasts(
    protocol: ProtocolSettings, image_contrasts: np.ndarray, level_contrasts: np.ndarray
) -> np.ndarray:
    """Return the lowest and highest Weber contrast of each segment that has any, as segments × 2.

    `image_contrasts` has any shape, and includes the extreme contrasts of the stimulus images.
    `level_contrasts` has those of all 256 levels, any of which noise can reach.
    """
    image_range = (float(image_contrasts.min()), float(image_contrasts.max()))
    level_range = (float(level_contrasts.min()), float(level_contrasts.max()))
    ranges = (
        segment.get_contrast_range(level_range if segment.has_noise else image_range)
        for segment in protocol.all_segments
    )
    return np.array([contrast_range for contrast_range in ranges if contrast_range is not None])
