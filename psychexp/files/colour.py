"""Conversion of an image's sample values and colour profile to sRGB (IEC 61966-2-1)."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_UINT16 = 65535
# TIFF 6.0 tags, and values of them.
_BITS_PER_SAMPLE_TAG = 258
_PHOTOMETRIC_TAG = 262
_SAMPLE_FORMAT_TAG = 339
_WHITE_IS_ZERO = 0
_UNSIGNED_INTEGER = 1
_SIGNED_INTEGER = 2
# The codes of the PQ and HLG transfer functions in ITU-T H.273.
_HDR_TRANSFER_CODES = (16, 18)
_SRGB_PNG_GAMMA = 1 / 2.2  # in a PNG file, this gamma denotes sRGB
_GAMMA_TOLERANCE = 0.01


def decode_srgb(values: np.ndarray) -> np.ndarray:
    """Return the linear intensities of sRGB-encoded `values`. Both range from 0 to 1."""
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def encode_srgb(linear: np.ndarray) -> np.ndarray:
    """Return the sRGB encoding of `linear` intensities, which are clipped to the range 0 to 1."""
    linear = np.clip(linear, 0, 1)
    return np.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)


def scale_grey_to_uint16(values: np.ndarray, tiff_tags: dict) -> np.ndarray:
    """Return 16-bit levels from grey `values` of more than 8 bits.

    `tiff_tags` is empty for a file of another format.
    """
    bit_depth = tiff_tags.get(_BITS_PER_SAMPLE_TAG, (16,))[0]
    is_signed = tiff_tags.get(_SAMPLE_FORMAT_TAG, (_UNSIGNED_INTEGER,))[0] == _SIGNED_INTEGER
    if values.dtype.kind == "f":
        white_level = _infer_white_level(values, (1, 255, MAX_UINT16))
    elif bit_depth == 32 or is_signed:
        if not is_signed:  # Pillow stores unsigned 32-bit samples as signed ones
            values = values.view(np.uint32)
        magnitude_bits = bit_depth - 1 if is_signed else bit_depth
        max_value = 2**magnitude_bits - 1
        white_level = _infer_white_level(values, (255, min(MAX_UINT16, max_value), max_value))
    else:
        white_level = 2**bit_depth - 1
    levels = np.rint(np.clip(values / white_level, 0, 1) * MAX_UINT16).astype(np.uint16)
    if tiff_tags.get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO:
        return MAX_UINT16 - levels
    return levels


def _infer_white_level(values: np.ndarray, candidates: tuple[int, ...]) -> int:
    """Return the first of `candidates` that fits the range of `values`, or raise `ValueError`.

    Floats and wide integers have no fixed white level.
    """
    minimum = float(values.min())
    maximum = float(values.max())
    for white_level in candidates:
        # Resampling overshoots slightly.
        is_in_range = minimum >= -0.1 * white_level and maximum <= 1.1 * white_level
        if is_in_range and (white_level == candidates[0] or maximum >= white_level / 16):
            return white_level
    raise ValueError(
        f"its values run from {minimum:g} to {maximum:g}, so black and white are unknown"
    )


def convert_to_srgb(image: Image, metadata: dict) -> Image:
    """Apply the colour profile in `metadata` to an 8-bit `image` without transparency.

    `metadata` has the keys of Pillow's `Image.info`. The result has the mode L or RGB.

    Raises:
        ValueError: The image has a high dynamic range, or its ICC profile is corrupt.
    """
    if metadata.get("nclx_profile", {}).get("transfer_characteristics") in _HDR_TRANSFER_CODES:
        raise ValueError("it has a high dynamic range")
    unmanaged_image = image if image.mode == "L" else image.convert("RGB")
    if metadata.get("icc_profile"):
        return _apply_icc_profile(image, unmanaged_image, metadata["icc_profile"])
    if "srgb" in metadata:
        return unmanaged_image
    return _apply_png_gamma(unmanaged_image, metadata.get("gamma") or _SRGB_PNG_GAMMA)


def _apply_png_gamma(image: Image, gamma: float) -> Image:
    """Return `image` in sRGB, given the `gamma` that a PNG file may have instead of a profile."""
    if abs(gamma - _SRGB_PNG_GAMMA) < _GAMMA_TOLERANCE:
        return image
    lookup_table = np.rint(255 * encode_srgb(np.linspace(0, 1, 256) ** (1 / gamma)))
    band_count = len(image.getbands())
    return image.point(lookup_table.astype(int).tolist() * band_count)


def _apply_icc_profile(image: Image, unmanaged_image: Image, icc_profile: bytes) -> Image:
    """Return `image` in sRGB, or `unmanaged_image` if `icc_profile` is inapplicable or is sRGB.

    `unmanaged_image` is `image` converted to the mode L or RGB without colour management.
    """
    from PIL import ImageChops, ImageCms

    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile))
        colour_space = profile.profile.xcolor_space.strip()
        if not _is_profile_applicable(colour_space, image.mode):
            return unmanaged_image
        input_mode = "RGB" if colour_space == "RGB" else image.mode
        flags = ImageCms.Flags.BLACKPOINTCOMPENSATION
        if input_mode == "L":  # the optimization for 8-bit grey is coarse in the shadows
            flags |= ImageCms.Flags.NOOPTIMIZE
        transform = ImageCms.buildTransform(
            profile,
            ImageCms.createProfile("sRGB"),
            input_mode,
            "RGB",
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            flags,
        )
        srgb_image = transform.apply(image.convert(input_mode)).convert(unmanaged_image.mode)
    except (OSError, ImageCms.PyCMSError):
        raise ValueError("its colour profile is damaged") from None
    # The many sRGB profiles differ by rounding, which must not make two copies of an image differ.
    max_difference = np.asarray(ImageChops.difference(srgb_image, unmanaged_image)).max()
    return srgb_image if max_difference > 1 else unmanaged_image


def _is_profile_applicable(colour_space: str, image_mode: str) -> bool:
    """Return False for a profile that remained after a conversion to another colour space."""
    if colour_space == "RGB":
        return image_mode not in ("CMYK", "LAB")
    return (colour_space, image_mode) in {("GRAY", "L"), ("CMYK", "CMYK")}
