"""The geometry of image transforms."""

import numpy as np
import pytest

from psychexp.rendering.transforms import ImageTransform


@pytest.mark.parametrize("rotation_deg", [0, 30, 90, 180, 270, 315])
@pytest.mark.parametrize("size", [0.5, 1, 2])
def test_transform_scales_and_rotates_clockwise_about_centre(rotation_deg, size):
    image = np.full((80, 60), 100, np.uint8)
    image[16:24, 26:34] = 200  # 20 px above the centre
    weights = ImageTransform(size, rotation_deg).apply_geometry(image, 100) - 100.0
    offset_px = [
        (weights * coordinates).sum() / weights.sum() - coordinates.mean()
        for coordinates in np.indices(weights.shape)
    ]
    angle = np.radians(rotation_deg)
    expected_px = 20 * size * np.array([-np.cos(angle), np.sin(angle)])
    assert offset_px == pytest.approx(expected_px, abs=0.1)
