"""The hardware rig: a PsychoPy window, a keyboard, a mouse, and any photodiode and trigger box."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from psychexp.experiment.lab.control_panel import ControlPanel
from psychexp.experiment.lab.keyboard import Keyboard
from psychexp.experiment.lab.screen import BOTTOM, CENTRE, Screen
from psychexp.experiment.lab.texture import Texture
from psychexp.experiment.lab.triggers import TRIGGER_OFF, TriggerBox
from psychexp.experiment.lab.window_input import WindowInput
from psychexp.experiment.rig import KeyPress
from psychexp.protocol.controls import Controls
from psychexp.protocol.layout import Box, SizePx, compute_bounding_box
from psychexp.protocol.segment_base import Bitmap, RenderContext
from psychexp.protocol.settings.forms import Question
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.tasks import split_display
from psychexp.protocol.trial import Trial
from psychexp.protocol.triggers import get_target_code
from psychexp.rendering.frames import PreparedBitmap, Renderer


def set_priority(is_high: bool) -> bool:
    """Raise or restore the process priority, and return whether the system allowed it."""
    from psychopy import core

    return bool(core.rush(is_high))


class _PreparedImage(NamedTuple):
    bitmap: PreparedBitmap
    texture: Texture


class _PreparedSegment(NamedTuple):
    """The data that each frame of a segment needs."""

    image: _PreparedImage | None  # None for the background alone
    is_target: bool
    trigger_code: int


class PsychoPyRig:
    """The implementation of `Rig` for lab hardware. That interface documents its public methods.

    `get_image` returns the levels of a stimulus by name, at its size on the screen, `image_px`.
    """

    def __init__(
        self,
        screen: Screen,
        keyboard: Keyboard,
        renderer: Renderer,
        get_image: Callable[[str], np.ndarray],
        image_px: SizePx,
        protocol: ProtocolSettings,
        trigger_box: TriggerBox | None = None,
    ) -> None:
        from psychopy import logging

        self.frame_s = screen.refresh.frame_s
        self.is_synchronized = screen.refresh.is_synchronized
        self._screen = screen
        self._keyboard = keyboard
        self._renderer = renderer
        self._get_image = get_image
        self._trigger_box = trigger_box
        self._image_px = image_px
        self._protocol = protocol
        self._clock = logging.defaultClock  # times both the flips and the key presses
        self._last_trigger_code = TRIGGER_OFF  # the last trigger code that was sent
        screen.set_background(renderer.background)
        self._photodiode_patches = _create_photodiode_patches(screen)
        self._textures: dict[int, tuple[SizePx, Texture]] = {}  # by segment index
        self._target_boxes: list[Box] = []
        self._panel = ControlPanel(screen)
        self._clicks: list[KeyPress] = []
        self._window_input = WindowInput(screen.window, screen.size_px, self._record_click)
        self._segments: list[_PreparedSegment] = []

    @property
    def hardware_error(self) -> str:
        return self._trigger_box.error_message if self._trigger_box else ""

    @contextmanager
    def activate(self, is_after_crash: bool) -> Iterator[None]:
        if is_after_crash:
            self._send_trigger(TRIGGER_OFF)
        # Unsynchronised flips never block, so a raised priority would starve other processes.
        is_priority_raised = self.is_synchronized and set_priority(True)
        try:
            yield
        finally:
            gc.enable()
            if self._last_trigger_code != TRIGGER_OFF:
                self._send_trigger(TRIGGER_OFF)
            if is_priority_raised:
                set_priority(False)

    def get_key_x_position(self, key: str) -> float:
        return self._keyboard.layout.get_key_x_position(key)

    def split_pages(self, text: str, has_controls: bool = False) -> list[str]:
        return self._screen.typesetter.split_pages(text, has_controls)

    def prepare_text(self, text: str) -> None:
        self._screen.get_text_texture(text)

    def get_time(self) -> float:
        return self._clock.getTime()

    def prepare_trial(self, trial: Trial) -> None:
        renderer = self._renderer
        first_image = split_display(trial.stimulus)[0]
        context = RenderContext(
            first_image, self._get_image, renderer.background_level, renderer.contrasts
        )
        task = self._protocol.get_phase_protocol(trial.conditions).task
        target_code = get_target_code(task, trial.label)
        self._segments = []
        for index, segment in enumerate(trial.segments):
            boxes = segment.compute_boxes(self._image_px)
            if segment.is_target:
                self._target_boxes = boxes
            bitmap = segment.render_bitmap(context)
            image = None if bitmap is None else self._prepare_image(index, bitmap, boxes)
            trigger_code = target_code if segment.is_target else segment.trigger or TRIGGER_OFF
            self._segments.append(_PreparedSegment(image, segment.is_target, trigger_code))

    def prepare_controls(self, controls: Controls) -> None:
        self._panel.prepare_controls(controls, self._target_boxes)

    def set_controls(self, controls: Controls | None) -> None:
        self._panel.set_controls(controls, self._target_boxes)

    def begin_question(self, question: Question) -> None:
        self._window_input.pop_typed_text()

    def get_typed_text(self) -> str:
        return self._window_input.pop_typed_text()

    def show_segment(self, index: int, contrast: float) -> float:
        gc.disable()  # a full collection takes longer than a frame
        image, is_target, trigger_code = self._segments[index]
        if not self._panel.has_image_outlines:
            self._panel.draw_controls(self._window_input.pointer_px)
        if image is not None:
            self._draw_image(image, contrast)
        return self._flip_window(is_target, trigger_code)

    def show_text(self, text: str = "") -> float:
        if text:
            position = BOTTOM if self._panel.has_image_outlines else CENTRE
            self._screen.get_text_texture(text, position).draw()
        self._panel.draw_controls(self._window_input.pointer_px)
        flip_time_s = self._flip_window(False, TRIGGER_OFF)
        gc.enable()
        return flip_time_s

    def get_key_presses(self) -> list[KeyPress]:
        presses = self._keyboard.get_key_presses()  # this also dispatches the window's clicks
        if self._clicks:
            presses = sorted(presses + self._clicks, key=lambda press: press.time_s)
            self._clicks = []
        return presses

    def advance_clock(self, until_s: float) -> float:
        return 0.0

    def _record_click(self, x_px: float, y_px: float) -> None:
        if name := self._panel.find_input(x_px, y_px):
            self._clicks.append(KeyPress(name, self.get_time()))

    def _prepare_image(self, index: int, bitmap: Bitmap, boxes: list[Box]) -> _PreparedImage:
        """Return the pixels of the segment at `index`, with a texture at the centre of `boxes`."""
        height_px, width_px = bitmap.levels.shape[:2]
        size_px = (width_px, height_px)
        previous_size_px, texture = self._textures.get(index, (None, None))
        if texture is None or previous_size_px != size_px:
            if texture:
                texture.delete()
            texture = self._screen.create_texture(size_px)
            self._textures[index] = (size_px, texture)
        x_px, y_px = compute_bounding_box(boxes).centre
        self._screen.move_texture(texture, Box.from_centre(x_px, y_px, size_px))
        image = _PreparedImage(self._renderer.prepare_bitmap(*bitmap), texture)
        # The first draw compiles the shaders and applies the position. At zero contrast it equals
        # the background.
        self._draw_image(image, 0)
        return image

    def _draw_image(self, image: _PreparedImage, contrast: float) -> None:
        image.texture.upload_pixels(self._renderer.render_frame(image.bitmap, contrast))
        image.texture.draw()

    def _flip_window(self, is_target: bool, trigger_code: int) -> float:
        """Draw the photodiode patch, flip, send a changed trigger, and return the flip time."""
        if self._photodiode_patches:
            self._photodiode_patches[is_target].draw()
        flip_time_s = self._screen.window.flip()
        if trigger_code != self._last_trigger_code:
            self._send_trigger(trigger_code)
        return flip_time_s

    def _send_trigger(self, trigger_code: int) -> None:
        self._last_trigger_code = trigger_code
        if self._trigger_box:
            self._trigger_box.send_code(trigger_code)


def _create_photodiode_patches(screen: Screen) -> dict[bool, Texture]:
    """Return the top left patch by whether the target is visible: white if so, otherwise black.

    The result is empty if `photodiode_px` is 0.
    """
    side_px = screen.settings.photodiode_px
    if not side_px:
        return {}
    patches = {}
    for is_target, level in ((False, 0), (True, 1)):
        patch = screen.create_texture((side_px, side_px), position=(0, 0))
        patch.upload_pixels(screen.encode_level(level))
        patches[is_target] = patch
    return patches
