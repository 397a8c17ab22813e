"""Equate the mean luminance of faces, and optionally their RMS contrast, in linear light.

A `contrast` array holds Weber contrasts (rows × columns): luminance over its mean, minus 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from psychexp.files.images import LUMINANCE_WEIGHTS
from psychexp.parallel import map_in_processes
from psychexp.stimuli.manifest import MEASUREMENT_COLUMNS, ROLL_OFF_COLUMNS
from psychexp.stimuli.preparation.alignment import AlignedFace

MAX_CLIPPED_FRACTION = 0.009  # of a face's pixels: under 1%, with a margin for equating again
# A darker background leaves more headroom for highlights, but needs a brighter display:
# at level 85 the peak is three times the mean.
BACKGROUND_LEVELS = (128, 102, 85)
MIN_CONTRAST_SCALE = 0.8  # of the photos' contrast, before highlights are rolled off instead
PEAK_LEVEL = 254  # the asymptote of rolled-off highlights
KNEE_FRACTION = 0.5  # the start of the roll-off, between the background and PEAK_LEVEL
_RMS_TOLERANCE = 0.002  # relative to the target RMS contrast
_MEAN_CONTRAST_TOLERANCE = 1e-4
_MEAN_LEVEL_TOLERANCE = 0.01  # in 8-bit levels
_MAX_MEAN_ITERATIONS = 20  # to restore an image's mean


class RenderedFaces(NamedTuple):
    """Masked faces on a uniform background."""

    images: list[np.ndarray]  # 8-bit linear levels
    measurements: pd.DataFrame  # manifest columns, with one row for each image
    background_level: int
    scale: float  # the retained fraction of the photos' contrast, or the set's RMS contrast
    is_rolled_off: bool


class _ContrastLimits(NamedTuple):
    """A face's RMS contrast, and the largest gains that clip at most MAX_CLIPPED_FRACTION."""

    rms_contrast: float
    max_shadow_gain: float  # if only shadows can clip
    max_gains: np.ndarray  # if highlights can clip too, for each candidate background level


class _EquatingParameters(NamedTuple):
    """The parameters that all faces of a set share."""

    background_level: int
    scale: float  # the gain on contrast, or with `equal_rms` the target RMS contrast
    equal_rms: bool
    is_rolled_off: bool


def equate_faces(
    faces: Sequence[AlignedFace], background_level: int | None, equal_rms: bool
) -> RenderedFaces:
    """Mask `faces` and render them with the background as their mean level.

    `background_level` defaults to the lightest of BACKGROUND_LEVELS on which no highlight needs
    rolling off. With `equal_rms`, all faces also get the same RMS contrast.
    """
    candidate_levels = BACKGROUND_LEVELS if background_level is None else (background_level,)
    limits = map_in_processes(
        lambda face: _measure_contrast_limits(face, candidate_levels), faces, "Measuring contrast"
    )
    source_rms = np.array([limit.rms_contrast for limit in limits])
    # A face's gain is the set's scale times its unit gain.
    unit_gains = 1 / source_rms.clip(1e-6) if equal_rms else np.ones(len(faces))
    parameters = _select_parameters(limits, unit_gains, candidate_levels, equal_rms)

    def equate_face(index: int) -> tuple[np.ndarray, dict[str, float]]:
        return _equate_face(faces[index], source_rms[index], unit_gains[index], parameters)

    results = map_in_processes(equate_face, range(len(faces)), "Equating")
    images = [image for image, _ in results]
    measurements = pd.DataFrame([row for _, row in results]).round(5)
    scale = parameters.scale
    columns = MEASUREMENT_COLUMNS
    if parameters.is_rolled_off:
        columns = MEASUREMENT_COLUMNS + ROLL_OFF_COLUMNS
        if not equal_rms:
            scale = float(measurements.contrast_kept.mean())
    return RenderedFaces(
        images, measurements[columns], parameters.background_level, scale, parameters.is_rolled_off
    )


def _compute_contrast(face: AlignedFace, mask: np.ndarray) -> np.ndarray:
    """Return the contrast of `face` relative to its mean luminance under `mask`."""
    luminance = face.luminance
    mean_luminance = float(np.average(luminance, weights=mask))
    return luminance / max(mean_luminance, 1e-9) - 1


def compute_rms(contrast: np.ndarray, mask: np.ndarray) -> float:
    """Return the RMS of a masked contrast over the area of `mask`."""
    return float(np.sqrt((contrast**2).sum() / mask.sum()))


def _measure_contrast_limits(
    face: AlignedFace, background_levels: Sequence[int]
) -> _ContrastLimits:
    """Return the RMS contrast of `face`, and the largest gains within `MAX_CLIPPED_FRACTION`.

    The first gain considers clipping at black only. The array has a gain for each of
    `background_levels`, and also considers clipping at white.
    """
    mask = face.mask
    contrast = mask * _compute_contrast(face, mask)
    sorted_contrasts = np.sort(contrast[mask > 0])
    max_clipped_count = MAX_CLIPPED_FRACTION * (len(sorted_contrasts) - 1)
    # Only the two tails can clip.
    tail_length = int(max_clipped_count) + 2
    tails = np.concatenate([sorted_contrasts[:tail_length], sorted_contrasts[-tail_length:]])
    # The fraction of the available range that each pixel uses. Above 1 it clips.
    range_fractions = [-tails]
    for level in background_levels:
        range_fractions.append(np.maximum(tails * level / (254.5 - level), -tails))
    quantile = 1 - max_clipped_count / (len(tails) - 1)
    max_gains = 1 / np.quantile(range_fractions, quantile, axis=1).clip(1e-6)
    return _ContrastLimits(compute_rms(contrast, mask), float(max_gains[0]), max_gains[1:])


def _select_parameters(
    limits: Sequence[_ContrastLimits],
    unit_gains: np.ndarray,
    background_levels: Sequence[int],
    equal_rms: bool,
) -> _EquatingParameters:
    """Select the set's background level and contrast scale from the limits of all faces."""
    max_shadow_gains = np.array([limit.max_shadow_gain for limit in limits])
    max_gains = np.array([limit.max_gains for limit in limits], float)  # faces × backgrounds
    unclipped_indices = np.flatnonzero(max_gains.min(axis=0) >= 1)
    level_index = unclipped_indices[0] if len(unclipped_indices) else len(background_levels) - 1

    source_scale = 1.0
    if equal_rms:
        source_scale = float(np.median([limit.rms_contrast for limit in limits]))
    shadow_limit = float((max_shadow_gains / unit_gains).min())
    highlight_limit = float((max_gains[:, level_index] / unit_gains).min())
    # Slightly lower contrast for all faces is preferred to strong compression of the shiniest.
    # Highlights that still exceed the range are rolled off, by one tone curve for the whole set.
    scale = min(source_scale, shadow_limit, max(highlight_limit, MIN_CONTRAST_SCALE * source_scale))
    is_rolled_off = highlight_limit < scale
    return _EquatingParameters(background_levels[level_index], scale, equal_rms, is_rolled_off)


def _equate_face(
    face: AlignedFace, source_rms: float, unit_gain: float, parameters: _EquatingParameters
) -> tuple[np.ndarray, dict[str, float]]:
    """Return the 8-bit image of one face, and its measurements for the manifest."""
    background_level = parameters.background_level
    mask = face.mask
    source_contrast = _compute_contrast(face, mask)
    gain = parameters.scale * unit_gain
    for _ in range(12):  # clipping and rolling off lower the RMS, so the gain is adjusted
        contrast = source_contrast * np.float32(gain)
        if parameters.is_rolled_off:
            contrast = _roll_off_highlights(contrast, mask, background_level)
        grey_image = _quantize_contrast(mask * contrast, mask, background_level)
        rms = compute_rms(grey_image / background_level - 1, mask)
        if not parameters.equal_rms or abs(rms / parameters.scale - 1) < _RMS_TOLERANCE:
            break
        gain *= parameters.scale / max(rms, 1e-6)

    face_levels = grey_image[mask > 0]
    knee_contrast = KNEE_FRACTION * (PEAK_LEVEL / background_level - 1)
    measurements = {
        "area_px": len(face_levels),
        "mean_level": face_levels.mean(),
        "rms_contrast": rms,
        "clipped_share": ((face_levels == 0) | (face_levels == 255)).mean(),
        "contrast_kept": rms / max(source_rms, 1e-6),
        "rolled_off_share": (contrast[mask > 0] > knee_contrast).mean(),
    }
    if face.linear_image.ndim == 3:
        return restore_colour(grey_image, face, mask, background_level), measurements
    return grey_image, measurements


def _roll_off_highlights(
    contrast: np.ndarray, mask: np.ndarray, background_level: int
) -> np.ndarray:
    """Compress highlights smoothly toward PEAK_LEVEL, and brighten the rest to keep the mean."""
    peak_contrast = PEAK_LEVEL / background_level - 1
    knee_contrast = KNEE_FRACTION * peak_contrast
    headroom = peak_contrast - knee_contrast
    luminance = 1 + contrast
    for _ in range(_MAX_MEAN_ITERATIONS):
        excess = (luminance - 1 - knee_contrast).clip(0)
        compressed_contrast = luminance - 1 - excess + headroom * np.tanh(excess / headroom)
        mean_contrast = np.average(compressed_contrast, weights=mask)
        if abs(mean_contrast) < _MEAN_CONTRAST_TOLERANCE:
            break
        luminance = luminance / (1 + mean_contrast)
    return compressed_contrast


def _quantize_contrast(contrast: np.ndarray, mask: np.ndarray, background_level: int) -> np.ndarray:
    """Return 8-bit levels whose mean is `background_level`, after clipping and rounding."""
    target_levels = background_level * (1 + contrast)
    for _ in range(_MAX_MEAN_ITERATIONS):
        levels = np.rint(target_levels).clip(0, 255)
        mean_error = (levels - background_level).sum() / mask.sum()
        if abs(mean_error) < _MEAN_LEVEL_TOLERANCE:
            break
        target_levels = target_levels * (1 - mask * mean_error / background_level)
    return levels.astype(np.uint8)


def restore_colour(
    grey_image: np.ndarray, face: AlignedFace, mask: np.ndarray, background_level: int
) -> np.ndarray:
    """Return 8-bit RGB with the hues of `face` and the luminance of `grey_image`.

    A colour that would clip is desaturated instead.
    """
    linear_rgb = face.linear_image.astype(np.float32)
    luminance = (linear_rgb @ LUMINANCE_WEIGHTS).clip(1e-6)
    relative_chroma = linear_rgb / luminance[..., None] - 1
    face_levels = (grey_image - background_level * (1 - mask)).clip(0)
    is_not_black = linear_rgb.any(axis=2, keepdims=True)
    chroma = relative_chroma * face_levels[..., None] * is_not_black
    headroom = (PEAK_LEVEL - grey_image.astype(np.float32)).clip(0)
    saturation = (headroom / chroma.max(axis=2).clip(1e-6)).clip(max=1)
    levels = grey_image[..., None] + chroma * saturation[..., None]
    return np.rint(levels).clip(0, 255).astype(np.uint8)
