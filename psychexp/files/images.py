"""Discovery, decoding and encoding of image files."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from psychexp.errors import UserError
from psychexp.files.colour import (
    MAX_UINT16,
    convert_to_srgb,
    decode_srgb,
    encode_srgb,
    scale_grey_to_uint16,
)
from psychexp.files.text import make_natural_sort_key
from psychexp.formatting import format_list

if TYPE_CHECKING:
    import PIL.Image

LUMINANCE_WEIGHTS = np.array([0.2126, 0.7152, 0.0722], np.float32)  # of the sRGB primaries
MAX_PIXELS = 80_000_000
MAX_IMAGES = 5_000
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".jp2", ".png", ".bmp", ".tif", ".tiff"),
    *(".webp", ".heic", ".heif", ".hif", ".avif", ".pbm", ".pgm", ".ppm", ".pnm", ".gif", ".tga"),
}
# Camera RAW formats, image editors' formats and high dynamic range formats.
_UNSUPPORTED_SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".iiq", ".kdc", ".mef"),
    *(".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2"),
    *(".srf", ".srw", ".x3f", ".psd", ".psb", ".xcf", ".svg", ".jxl", ".jxr", ".exr", ".hdr"),
    *(".pct", ".pict", ".pcx", ".dcm"),
}
_PHOTO_FORMATS = ("JPEG", "JPEG2000", "PNG", "TIFF", "WEBP", "HEIF", "AVIF", "GIF")
_MID_GREY = (128, 128, 128)


def quantize_to_uint8(values: np.ndarray) -> np.ndarray:
    """Return `values`, clipped to the range 0 to 1, as 8-bit levels."""
    return np.rint(np.clip(values, 0, 1) * 255).astype(np.uint8)


@cache
def _register_heif_opener() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener()


def list_visible_files(directory: Path) -> list[Path]:
    """Return the files below `directory` in natural order, without hidden files.

    The resource forks of macOS are hidden files too.

    Raises:
        UserError: `directory` does not exist.
    """
    if not directory.is_dir():
        raise UserError(f"{directory}: no such directory. Check the path.")
    paths = []
    for parent, subdirectories, file_names in os.walk(directory, followlinks=True):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        paths += [Path(parent, name) for name in file_names if not name.startswith(".")]
    return sorted(paths, key=lambda path: make_natural_sort_key(path.as_posix()))


def find_images(directory: Path) -> list[Path]:
    """Return the image files below `directory`, in natural order.

    Raises:
        UserError: There is no image, or a photo would be omitted because of its suffix.
    """
    paths = list_visible_files(directory)
    image_paths = [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    other_paths = [path for path in paths if path.suffix.lower() not in IMAGE_SUFFIXES]
    # A camera saves x.cr2 beside x.jpg, and both are the same photo.
    image_stems = {*image_paths, *(path.with_suffix("") for path in image_paths)}
    omitted_photos = [
        path.relative_to(directory)
        for path in other_paths
        if path.with_suffix("") not in image_stems and _is_photo(path)
    ]
    if omitted_photos:
        raise UserError(
            f"{directory}: {format_list(omitted_photos)} cannot be read as named. "
            "Save each as a .jpg, .png or .tif file, or take it out."
        )
    if not image_paths:
        raise UserError(
            f"{directory} contains no images. Use JPEG, PNG, TIFF, BMP, WebP, HEIC or AVIF files."
        )
    return image_paths


def _is_photo(path: Path) -> bool:
    """Return whether `path` has an unsupported image suffix, or the content of a photo."""
    from PIL import Image

    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        return True
    _register_heif_opener()
    try:
        with Image.open(path, formats=_PHOTO_FORMATS):
            return True
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def check_image_count(image_count: int, source: Path) -> None:
    """Raise `UserError` if `image_count` exceeds `MAX_IMAGES`."""
    if image_count > MAX_IMAGES:
        raise UserError(
            f"{source}: {image_count} images are over the limit of {MAX_IMAGES}. Use fewer."
        )


def read_image(path: Path, encoding: str | None = None) -> np.ndarray:
    """Return upright sRGB pixels: 8- or 16-bit grey (height, width), or 8-bit (height, width, 3).

    Transparent regions become mid grey. An `encoding` ("srgb" or "linear") overrides the colour
    profile, except that "srgb" still converts a colour image to sRGB.

    Raises:
        UserError: The file is not a readable image, or exceeds the pixel limit.
    """
    from PIL import Image, ImageOps

    _register_heif_opener()
    try:
        with Image.open(path) as stored_image:
            if stored_image.width * stored_image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            tiff_tags = dict(getattr(stored_image, "tag_v2", {}))
            image = ImageOps.exif_transpose(stored_image)
        return _extract_srgb_pixels(image, tiff_tags, encoding)
    except Image.DecompressionBombError:
        max_megapixels = MAX_PIXELS // 10**6
        raise UserError(
            f"{path}: over the limit of {max_megapixels} megapixels. Reduce it."
        ) from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise UserError(
            f"{path}: cannot be read as an image ({error}). "
            "Save it again as an sRGB image of 8 or 16 bits."
        ) from None


def _extract_srgb_pixels(
    image: PIL.Image.Image, tiff_tags: dict, encoding: str | None
) -> np.ndarray:
    """Return the pixels of an upright `image`, as `read_image` describes them."""
    from PIL import Image

    is_grey = Image.getmodebase(image.mode) == "L"
    ignores_profile = encoding == "linear" or (encoding and is_grey)
    metadata = {} if ignores_profile else image.info
    if image.mode[0] in "IF":  # integer or floating-point grey of more than 8 bits
        levels = scale_grey_to_uint16(np.asarray(image), tiff_tags)
        return _convert_uint16_to_srgb(levels, metadata)
    if not image.has_transparency_data:
        return np.asarray(convert_to_srgb(image, metadata))
    image = image.convert("RGBA")
    opaque_image = image.convert("L" if is_grey else "RGB")
    foreground = convert_to_srgb(opaque_image, metadata).convert("RGBA")
    foreground.putalpha(image.getchannel("A"))
    background = Image.new("RGBA", image.size, _MID_GREY)
    return np.asarray(Image.alpha_composite(background, foreground).convert("RGB"))


def _convert_uint16_to_srgb(levels: np.ndarray, metadata: dict) -> np.ndarray:
    """Apply the profile in `metadata` to 16-bit grey, by interpolating its 8-bit tone curve."""
    from PIL import Image

    ramp = np.arange(256, dtype=np.uint8)
    tone_curve = np.asarray(convert_to_srgb(Image.fromarray(ramp[None]), metadata))[0]
    if np.array_equal(tone_curve, ramp):
        return levels
    linear = np.interp(np.arange(MAX_UINT16 + 1) / 257, ramp, decode_srgb(tone_curve / 255))
    lookup_table = np.rint(encode_srgb(linear) * MAX_UINT16).astype(np.uint16)
    return lookup_table[levels]


def _linearize(pixels: np.ndarray, encoding: str) -> np.ndarray:
    """Return integer `pixels` as linear float32 intensities from 0 to 1, in the same shape."""
    lookup_table: np.ndarray = np.linspace(0, 1, np.iinfo(pixels.dtype).max + 1)
    if encoding == "srgb":
        lookup_table = decode_srgb(lookup_table)
    return lookup_table.astype(np.float32)[pixels]


def compute_luminance(pixels: np.ndarray, encoding: str = "srgb") -> np.ndarray:
    """Return the linear relative luminance of `pixels`, from 0 to 1, as (height, width)."""
    linear = _linearize(pixels, encoding)
    return linear @ LUMINANCE_WEIGHTS if pixels.ndim == 3 else linear


def compute_linear_rgb(pixels: np.ndarray, encoding: str = "srgb") -> np.ndarray:
    """Return linear RGB from 0 to 1, as (height, width, 3), also for grey `pixels`."""
    linear = _linearize(pixels, encoding)
    return linear if pixels.ndim == 3 else np.dstack([linear] * 3)


def encode_png(pixels: np.ndarray) -> bytes:
    """Return the content of a PNG file with the grey or RGB `pixels`."""
    import cv2

    if pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".png", pixels)[1].tobytes()
