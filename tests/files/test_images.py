"""Discovery and decoding of image files."""

import struct

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from psychexp import UserError
from psychexp.files.images import compute_luminance, find_images, read_image

RAMP = np.tile(np.linspace(0, 1, 64), (16, 1))
LEVELS = np.rint(255 * RAMP).astype(np.uint8)
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# The primaries of Adobe RGB (1998), adapted to D50, as XYZ.
ADOBE_RGB_PRIMARIES = [
    (0.60974, 0.31111, 0.01947),
    (0.20528, 0.62567, 0.06087),
    (0.14919, 0.06322, 0.74457),
]


def encode_xyz_tag(values):
    return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(value * 65536) for value in values))


def build_icc_profile(gamma, primaries=()):
    """Return a minimal ICC profile: grey, or RGB with these `primaries`."""
    tone_curve = b"curv" + struct.pack(">2IH2x", 0, 1, round(gamma * 256))
    white_point = encode_xyz_tag((0.9642, 1, 0.8249))
    channels = "rgb" if primaries else "k"
    tags = {"wtpt": white_point} | {f"{channel}TRC": tone_curve for channel in channels}
    for channel, primary in zip(channels, primaries, strict=False):
        tags[f"{channel}XYZ"] = encode_xyz_tag(primary)
    tag_table = struct.pack(">I", len(tags))
    tag_data = b""
    data_offset = 132 + 12 * len(tags)
    for name, content in tags.items():
        tag_table += name.encode() + struct.pack(">2I", data_offset + len(tag_data), len(content))
        tag_data += content
    class_and_spaces = b"mntr" + (b"RGB " if primaries else b"GRAY") + b"XYZ "
    size_bytes = data_offset + len(tag_data)
    header = struct.pack(
        ">I4xI12s12x4s28x12s48x", size_bytes, 2 << 24, class_and_spaces, b"acsp", white_point[8:]
    )
    return header + tag_table + tag_data


def read_levels(path):
    """Return the grey levels from 0 to 1, without decoding sRGB."""
    return compute_luminance(read_image(path), "linear")


@pytest.mark.parametrize(
    ("dtype", "white_level"),
    [
        *[("f4", white_level) for white_level in (1, 255, 65535)],
        *[("i4", white_level) for white_level in (255, 65535, 2**31 - 1)],
        ("u2", 65535),
        ("i2", 32767),
    ],
)
def test_high_bit_depth_grey_tiff_is_scaled_to_its_white_level(tmp_path, dtype, white_level):
    cv2.imwrite(str(tmp_path / "a.tif"), (RAMP * white_level).astype(dtype))
    quantization_step = 1 / white_level if white_level > 1 else 0
    np.testing.assert_allclose(
        read_levels(tmp_path / "a.tif"), RAMP, atol=max(1e-4, quantization_step)
    )


def test_dark_16_bit_image_is_not_rescaled(tmp_path):
    for name in ("a.pgm", "a.png", "a.tif"):
        cv2.imwrite(str(tmp_path / name), LEVELS.astype(np.uint16))
        np.testing.assert_allclose(read_levels(tmp_path / name), LEVELS / 65535, atol=1e-7)


@pytest.mark.parametrize("values", [2 * RAMP - 1, 4 * RAMP, RAMP * np.nan])
def test_floats_with_unknown_white_level_are_rejected(tmp_path, values):
    Image.fromarray(values.astype("f4")).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match="black and white are unknown"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("mode", ["CMYK", "LAB", "P", "LA", "RGBA"])
def test_other_colour_modes_preserve_grey_levels(tmp_path, mode):
    Image.fromarray(LEVELS).convert(mode).save(tmp_path / "a.tif")
    np.testing.assert_allclose(read_levels(tmp_path / "a.tif"), RAMP, atol=0.012)


@pytest.mark.parametrize("gamma", [1, 1.8])
@pytest.mark.parametrize("mode", ["L", "LA", "I;16", "RGB", "RGBA", "P"])
def test_icc_tone_curve_determines_luminance(tmp_path, gamma, mode):
    image = Image.fromarray(LEVELS.astype(np.uint16) * 257 if mode == "I;16" else LEVELS)
    icc_profile = build_icc_profile(gamma, ADOBE_RGB_PRIMARIES if mode[0] in "RP" else ())
    image.convert(mode).save(tmp_path / "a.png", icc_profile=icc_profile)
    actual = compute_luminance(read_image(tmp_path / "a.png"))
    np.testing.assert_allclose(actual, (LEVELS / 255) ** gamma, atol=0.006)
    np.testing.assert_allclose(
        compute_luminance(read_image(tmp_path / "a.png", "linear"), "linear"), RAMP, atol=0.003
    )


def test_icc_primaries_determine_luminance_of_colour(tmp_path):
    skin_rgb = np.array([190, 130, 100])
    Image.new("RGB", (8, 8), tuple(skin_rgb)).save(
        tmp_path / "a.png", icc_profile=build_icc_profile(2.2, ADOBE_RGB_PRIMARIES)
    )
    # Adobe RGB's weights for luminance.
    expected = (skin_rgb / 255) ** 2.2 @ [0.29734, 0.62736, 0.07529]
    assert compute_luminance(read_image(tmp_path / "a.png"))[0, 0] == pytest.approx(
        expected, abs=0.003
    )


def test_png_gamma_determines_luminance(tmp_path):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 100_000))
    Image.fromarray(LEVELS).save(tmp_path / "a.png", pnginfo=chunks)
    np.testing.assert_allclose(compute_luminance(read_image(tmp_path / "a.png")), RAMP, atol=0.007)


def test_srgb_profile_preserves_pixels_and_corrupt_profile_is_rejected(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png", icc_profile=SRGB_PROFILE)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), pixels)
    Image.fromarray(pixels).save(tmp_path / "a.png", icc_profile=SRGB_PROFILE[:40])
    with pytest.raises(UserError, match="profile is damaged"):
        read_image(tmp_path / "a.png")


def test_avif_jfif_and_heic_are_discovered_and_rotated_upright(tmp_path):
    rotated_image = Image.fromarray(np.rot90(LEVELS)).convert("RGB")
    exif = Image.Exif()
    exif[0x0112] = 6  # orientation: rotate clockwise to display
    rotated_image.save(tmp_path / "a.avif", quality=95, exif=exif.tobytes())
    rotated_image.save(tmp_path / "b.jfif", quality=95, exif=exif.tobytes())
    heif = pillow_heif.from_bytes("RGB", rotated_image.size, rotated_image.tobytes())
    heif.save(tmp_path / "c.HEIC", quality=95, exif=exif.tobytes())
    image_paths = find_images(tmp_path)
    assert [path.stem for path in image_paths] == ["a", "b", "c"]
    for path in image_paths:
        np.testing.assert_allclose(read_levels(path), RAMP, atol=0.03)


@pytest.mark.parametrize("name", ["b.CR2", "b.dng", "b", "b.jpg_large"])
def test_photo_with_unsupported_suffix_is_reported(tmp_path, name):
    for other_name in ("a.cr2", "a.tem", "notes.txt", "Thumbs.db", "._a.jpg"):
        (tmp_path / other_name).write_text("other")
    Image.fromarray(LEVELS).save(tmp_path / "a.jpg")
    assert find_images(tmp_path) == [tmp_path / "a.jpg"]
    is_raw = name[2:] in ("CR2", "dng")
    (tmp_path / name).write_bytes(b"raw" if is_raw else (tmp_path / "a.jpg").read_bytes())
    with pytest.raises(UserError, match=f"{name} cannot be read"):
        find_images(tmp_path)
