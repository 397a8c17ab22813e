"""Render faces with one gain in linear light, which keeps all luminance ratios of the set."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from psychexp.parallel import map_in_processes
from psychexp.stimuli.manifest import MEASUREMENT_COLUMNS
from psychexp.stimuli.preparation.alignment import AlignedFace
from psychexp.stimuli.preparation.equating import (
    BACKGROUND_LEVELS,
    MAX_CLIPPED_FRACTION,
    PEAK_LEVEL,
    RenderedFaces,
    compute_rms,
    restore_colour,
)


def scale_faces(
    faces: Sequence[AlignedFace], background_level: int | None, unit_luminance: float | None = None
) -> RenderedFaces:
    """Mask `faces`, and multiply the luminance of all of them by one gain.

    The gain maps `unit_luminance` to the background, unless some face would then clip more than
    MAX_CLIPPED_FRACTION of its pixels. In that case it is lowered.

    Args:
        faces: The aligned faces.
        background_level: By default the lightest of BACKGROUND_LEVELS that needs no lower gain.
        unit_luminance: By default the mean of the faces' mean luminances.
    """
    statistics = map_in_processes(_measure_luminance, faces, "Measuring luminance")
    mean_luminances, peak_luminances = np.array(statistics).clip(1e-6).T
    unit_luminance = unit_luminance or float(mean_luminances.mean())
    max_gain = PEAK_LEVEL / float(peak_luminances.max())
    max_level = max_gain * unit_luminance
    fitting_levels = [level for level in BACKGROUND_LEVELS if level <= max_level]
    level = background_level or max(fitting_levels, default=min(BACKGROUND_LEVELS))
    gain = min(level / unit_luminance, max_gain)

    results = map_in_processes(lambda face: _scale_face(face, gain, level), faces, "Masking")
    images = [image for image, _ in results]
    measurements = pd.DataFrame([row for _, row in results], columns=MEASUREMENT_COLUMNS)
    return RenderedFaces(images, measurements.round(5), level, scale=1.0, is_rolled_off=False)


def _measure_luminance(face: AlignedFace) -> tuple[float, float]:
    """Return the mean luminance of `face`, and the highest one that must not clip."""
    mask = face.mask
    luminance = face.luminance
    peak_luminance = np.quantile(luminance[mask > 0], 1 - MAX_CLIPPED_FRACTION)
    return float(np.average(luminance, weights=mask)), float(peak_luminance)


def _scale_face(
    face: AlignedFace, gain: float, background_level: int
) -> tuple[np.ndarray, dict[str, float]]:
    """Return the 8-bit image of one face, and its measurements for the manifest."""
    mask = face.mask
    unmasked_levels = (gain * face.luminance).clip(0, 255)
    image = np.rint(background_level + mask * (unmasked_levels - background_level)).astype(np.uint8)
    mean_level = float(np.average(unmasked_levels, weights=mask))
    face_levels = image[mask > 0]
    measurements = {
        "area_px": len(face_levels),
        "mean_level": mean_level,
        "rms_contrast": compute_rms(mask * (unmasked_levels / max(mean_level, 1e-6) - 1), mask),
        "clipped_share": ((face_levels == 0) | (face_levels == 255)).mean(),
    }
    if face.linear_image.ndim == 3:
        return restore_colour(image, face, mask, background_level), measurements
    return image, measurements
