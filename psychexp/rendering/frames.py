"""Compute each frame's pixel codes: linearised, dithered and packed for the output mode."""

from typing import NamedTuple

import cv2
import numpy as np

from psychexp.errors import UserError
from psychexp.files.colour import decode_srgb
from psychexp.rendering.luminance_range import require_luminance_range
from psychexp.rendering.settings import OutputMode, get_max_code

# The luminance curve without a calibration: a standard sRGB screen, with white as 1.
SRGB_CURVE = decode_srgb(np.linspace(0, 1, 1021))
# Each frame reads the dither noise from a random offset below this.
_NOISE_OFFSET_COUNT = 1 << 18
_GAIN_TOLERANCE = 1e-6  # for rounding error


def pack_codes(codes: np.ndarray, mode: OutputMode) -> np.ndarray:
    """Return `codes` as 8-bit pixels for `mode`.

    Mono++ adds a channel axis, with the high byte in red, the low byte in green and zero in blue.
    """
    if mode != "mono++":
        return codes.astype(np.uint8)
    return np.stack([codes >> 8, codes & 255, np.zeros_like(codes)], axis=-1).astype(np.uint8)


def unpack_code(pixels: np.ndarray, mode: OutputMode) -> int:
    """Return the code of the first of the packed `pixels`."""
    if mode != "mono++":
        return int(pixels[0, 0])
    return 256 * int(pixels[0, 0, 0]) + int(pixels[0, 0, 1])


def require_colour(mode: OutputMode) -> None:
    """Raise `UserError` if `mode` cannot show colour."""
    if mode == "mono++":
        raise UserError(
            'Mono++ shows only grey, and these images are in colour. Set mode = "dithered" in'
            " rig.toml and calibrate again, or prepare grey images."
        )


class PreparedBitmap(NamedTuple):
    """An image in the form from which frames are rendered without conversion."""

    levels: np.ndarray  # indices into `contrasts`, height × width (× 3 for colour)
    contrasts: np.ndarray  # the Weber contrast of each level, after the renderer's gain
    pixels: np.ndarray  # the buffer of each frame, which starts as the background
    runs: np.ndarray  # the ranges of flat indices that dithering can change


class Renderer:
    """Renders L = mean · (1 + contrast · (image / background − 1)).

    The mean is rounded to the nearest luminance that one code gives. The background and an image's
    surround are then that same code in every mode, with no dither to distinguish them.
    """

    def __init__(
        self,
        curve: np.ndarray,
        mode: OutputMode,
        linear_levels: np.ndarray,
        background_level: int,
        mean_cd_m2: float,
        rng: np.random.Generator,
        gain: float = 1,
    ) -> None:
        """`curve` is the display's luminance at evenly spaced codes, from black to white.

        `linear_levels` is the relative luminance of each of the 256 image levels, and `gain`
        multiplies every contrast.
        """
        self.mode = mode
        self.background_level = background_level
        self.contrasts = linear_levels / linear_levels[background_level] - 1
        self._rng = rng
        self._gain = gain
        self._curve = curve
        self._curve_codes = np.linspace(0, get_max_code(mode), len(curve))
        self._requested_mean_cd_m2 = mean_cd_m2
        self._background_code = round(float(np.interp(mean_cd_m2, curve, self._curve_codes)))
        self.mean_cd_m2 = float(np.interp(self._background_code, self._curve_codes, curve))
        self._dither_noise = np.empty(0, np.uint8)

    @property
    def background(self) -> np.ndarray:
        """The background as a packed image of one pixel."""
        return pack_codes(np.array([[self._background_code]]), self.mode)

    def require_calibrated_range(self, contrasts: np.ndarray) -> None:
        """Raise `UserError` unless a calibrated display can show these Weber `contrasts`."""
        require_luminance_range(
            black_cd_m2=self._curve[0],
            white_cd_m2=self._curve[-1],
            mean_cd_m2=self._requested_mean_cd_m2,
            gain=self._gain,
            min_contrast=float(contrasts.min()),
            max_contrast=float(contrasts.max()),
        )

    def require_uncalibrated_range(self, contrasts: np.ndarray) -> None:
        """Raise `UserError` unless an uncalibrated display can show these Weber `contrasts`.

        Its curve runs from 0 to 1, and the mean is the images' background.
        """
        white_contrast = (1 / self._requested_mean_cd_m2 - 1) or 1e-9
        max_gain = 1 / max(-contrasts.min(), contrasts.max() / white_contrast)
        if self._gain > max_gain + _GAIN_TOLERANCE:
            raise UserError(
                "The conditions ask for more than the display's black or white. Set contrast ="
                f" {np.floor(100 * max_gain) / 100:g} under [appearance] in protocol.toml."
            )

    def compute_codes(self, contrasts: np.ndarray) -> np.ndarray:
        """Return the fractional codes that give these Weber `contrasts`, clipped to the display."""
        codes = np.interp(self.mean_cd_m2 * (1 + contrasts), self._curve, self._curve_codes)
        codes[contrasts == 0] = self._background_code
        return codes

    def prepare_bitmap(self, levels: np.ndarray, contrasts: np.ndarray) -> PreparedBitmap:
        """Prepare an image for rendering, so that all allocation precedes its first frame."""
        levels = np.ascontiguousarray(levels, np.uint8)
        contrasts = self._gain * contrasts
        pixels = np.full(levels.shape, self._background_code % 256, np.uint8)
        if self.mode != "dithered":
            return PreparedBitmap(levels, contrasts, pixels, np.empty((0, 2), int))
        from psychexp.rendering.dithering import find_foreground_runs  # numba loads slowly

        noise_length = levels.size + _NOISE_OFFSET_COUNT
        if len(self._dither_noise) < noise_length:
            self._dither_noise = self._rng.integers(0, 256, noise_length, dtype=np.uint8)
        is_foreground = cv2.LUT(levels, (contrasts != 0).astype(np.uint8)).view(bool)
        return PreparedBitmap(levels, contrasts, pixels, find_foreground_runs(is_foreground))

    def render_frame(self, bitmap: PreparedBitmap, contrast: float) -> np.ndarray:
        """Return the 8-bit pixels of `bitmap`, with its contrasts multiplied by `contrast`.

        The shape is height × width, and × 3 for colour or Mono++. Each channel of a colour image
        uses the one measured curve. The next call may overwrite the result.
        """
        codes = self.compute_codes(contrast * bitmap.contrasts)
        if self.mode == "8-bit":
            return cv2.LUT(bitmap.levels, np.rint(codes).astype(np.uint8), bitmap.pixels)
        if self.mode != "dithered":
            packed_codes = pack_codes(np.rint(codes).astype(np.uint16), self.mode)
            return packed_codes.take(bitmap.levels, axis=0)
        from psychexp.rendering.dithering import dither_runs

        noise = self._dither_noise[self._rng.integers(_NOISE_OFFSET_COUNT) :]
        fixed_point_codes = np.rint(codes * 256).astype(np.uint16)
        levels = bitmap.levels.ravel()
        dither_runs(levels, fixed_point_codes, noise, bitmap.runs, bitmap.pixels.ravel())
        return bitmap.pixels
