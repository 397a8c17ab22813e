"""Clicks and typed text, from the events of the window."""

import unicodedata
from collections.abc import Callable
from typing import Any

from psychexp.experiment.rig import BACKSPACE, ENTER
from psychexp.protocol.layout import SizePx


class WindowInput:
    """Handles the events of a PsychoPy window, which it dispatches at each flip and key poll.

    PsychoPy's own mouse reports only the buttons' state, which loses a click within one frame.
    Positions are in frame buffer pixels from the centre, with y increasing downwards.

    Attributes:
        pointer_px: The last position of the pointer, or None if it has not moved.
    """

    def __init__(
        self, window: Any, size_px: SizePx, handle_click: Callable[[float, float], None]
    ) -> None:
        self.pointer_px: tuple[float, float] | None = None
        self._handle = window.winHandle
        self._size_px = size_px
        self._handle_click = handle_click
        self._typed_text = ""
        self._handle.push_handlers(
            on_mouse_press=self._process_press,
            on_mouse_motion=self._process_motion,
            on_text=self._process_text,
            on_text_motion=self._process_text_motion,
        )

    def pop_typed_text(self) -> str:
        """Return the characters since the last call, including `ENTER` and `BACKSPACE`."""
        text = self._typed_text
        self._typed_text = ""
        return text

    def _convert_position(self, x: float, y: float) -> tuple[float, float]:
        """Convert window coordinates, which start at the bottom left and may be HiDPI points."""
        width_px, height_px = self._size_px
        scale = width_px / self._handle.width
        return x * scale - width_px // 2, height_px // 2 - y * scale

    def _process_press(self, x: float, y: float, button: int, modifiers: int) -> None:
        from pyglet.window import mouse

        if button == mouse.LEFT:
            self._handle_click(*self._convert_position(x, y))

    def _process_motion(self, x: float, y: float, dx: float, dy: float) -> None:
        self.pointer_px = self._convert_position(x, y)

    def _process_text(self, text: str) -> None:
        for character in text.replace("\n", ENTER):
            if character == ENTER or unicodedata.category(character) != "Cc":
                self._typed_text += character

    def _process_text_motion(self, motion: int) -> None:
        from pyglet.window import key

        if motion == key.MOTION_BACKSPACE:
            self._typed_text += BACKSPACE
