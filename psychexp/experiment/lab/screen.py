"""A PsychoPy window that shows pixel values without altering them."""

from contextlib import suppress
from functools import cached_property
from typing import Self

import numpy as np

from psychexp.experiment.lab import require_psychopy
from psychexp.experiment.lab.texture import Texture
from psychexp.experiment.lab.typesetting import Typesetter
from psychexp.experiment.lab.window import open_window, read_nominal_refresh_hz
from psychexp.experiment.preflight import measure_refresh
from psychexp.files.text import compute_sha256
from psychexp.protocol.layout import Box
from psychexp.protocol.settings.texts import TextSettings
from psychexp.rendering.frames import pack_codes, unpack_code
from psychexp.rendering.settings import (
    UNREADABLE_RAMP,
    DisplayState,
    RigSettings,
    get_machine_id,
    get_max_code,
)

TEXT_CACHE_SIZE = 64
CENTRE = (0.5, 0.5)
BOTTOM = (0.5, 1.0)


class Screen:
    """An open window with its measured refresh timing, as a context manager that closes it.

    Sizes are (width, height) in frame buffer pixels, also on HiDPI screens. A position is (x, y),
    from 0 (aligned with the left or top edge) to 1 (with the right or bottom edge).
    """

    def __init__(
        self,
        settings: RigSettings,
        text_settings: TextSettings | None = None,
        is_windowed: bool = False,
        allow_screen_fallback: bool = False,
    ) -> None:
        require_psychopy()
        self.settings = settings
        self.window = open_window(settings.screen, is_windowed, allow_screen_fallback)
        width_px, height_px = map(int, self.window.frameBufferSize)
        self.size_px = (width_px, height_px)
        self.full_width_px = self.window.winHandle.screen.width if is_windowed else width_px
        self._text_settings = text_settings or TextSettings(instructions="")
        self._text_cache: dict[tuple, Texture] = {}  # the least recently used is first
        self._background_code = get_max_code(settings.mode) // 2
        self.refresh = measure_refresh(self.window.flip)
        self.nominal_hz = settings.refresh_hz or read_nominal_refresh_hz(self.window)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.window.close()

    @cached_property
    def typesetter(self) -> Typesetter:
        return Typesetter(self.size_px, self._text_settings)

    @property
    def state(self) -> DisplayState:
        """The current values of the display properties on which a calibration depends."""
        return DisplayState(
            machine=get_machine_id(),
            screen=self.settings.screen,
            mode=self.settings.mode,
            resolution_px=self.size_px,
            refresh_hz=round(1 / self.refresh.frame_s, 2) if self.refresh.is_synchronized else None,
            gamma_ramp=self.read_ramp_digest(),
        )

    def read_ramp_digest(self) -> str:
        """Return a short hash of the graphics card's gamma ramp, or `UNREADABLE_RAMP`."""
        ramp = None  # PsychoPy also returns None if it detects a virtual machine
        with suppress(OSError, RuntimeError, AssertionError):
            ramp = self.window.backend.getGammaRamp()
        if ramp is None:
            return UNREADABLE_RAMP
        rounded_ramp = np.round(np.asarray(ramp, float), 4)
        return compute_sha256(rounded_ramp.tobytes())[:12]

    def encode_level(self, level: float) -> np.ndarray:
        """Return a packed image of one pixel at the drive `level`, from 0 to 1."""
        mode = self.settings.mode
        code = round(level * get_max_code(mode))
        return pack_codes(np.array([[code]]), mode)

    def set_background(self, pixel: np.ndarray) -> None:
        """Set the background to `pixel`, a packed image of one pixel. This flips the window."""
        self._background_code = unpack_code(pixel, self.settings.mode)
        self._text_cache.clear()
        self.window.color = np.broadcast_to(pixel[0, 0], 3) / 127.5 - 1
        self.window.flip()  # the colour takes effect when the buffer is next cleared

    def create_texture(
        self, size_px: tuple[int, int], position: tuple[float, float] = CENTRE
    ) -> Texture:
        """Return an empty texture that is drawn at `position`, aligned to whole pixels."""
        screen_px = np.array(self.size_px)
        texture_px = np.array(size_px)
        top_left_px = np.floor((screen_px - texture_px) * np.array(position))
        centre = self._normalize_centre(top_left_px, texture_px)
        return Texture(self.window, 2 * texture_px / screen_px, centre)

    def move_texture(self, texture: Texture, box: Box) -> None:
        """Make `texture` cover `box`, which must have its size."""
        top_left_px = np.array(self.size_px) // 2 + (box.left, box.top)
        texture.set_centre(self._normalize_centre(top_left_px, np.array([box.width, box.height])))

    def _normalize_centre(self, top_left_px: np.ndarray, size_px: np.ndarray) -> np.ndarray:
        """Return a centre in PsychoPy's units, which run from -1 to 1 with y increasing upwards."""
        return ((2 * top_left_px + size_px) / np.array(self.size_px) - 1) * (1, -1)

    def get_text_texture(self, text: str, position: tuple[float, float] = CENTRE) -> Texture:
        """Return the texture of `text`, from an LRU cache."""
        texture = self._text_cache.pop((text, position), None)
        if texture is None:
            pixels = self.encode_coverage(self.typesetter.render_coverage(text))
            height_px, width_px = pixels.shape[:2]
            texture = self.create_texture((width_px, height_px), position)
            texture.upload_pixels(pixels)
        self._text_cache[text, position] = texture
        if len(self._text_cache) > TEXT_CACHE_SIZE:
            oldest_key = next(iter(self._text_cache))
            self._text_cache.pop(oldest_key).delete()
        return texture

    def encode_coverage(self, coverage: np.ndarray) -> np.ndarray:
        """Return the packed pixels of a shape that covers these fractions of the background.

        The shape is black, the only colour that is the same in every display mode.
        """
        codes = np.rint(self._background_code * (1 - coverage)).astype(np.uint16)
        return pack_codes(codes, self.settings.mode)
