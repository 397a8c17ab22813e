"""Draw response controls in the window, and turn clicks on them into inputs."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from psychexp.experiment.lab.screen import Screen
from psychexp.experiment.lab.texture import Texture
from psychexp.experiment.lab.typesetting import Typesetter
from psychexp.protocol.controls import ControlLayout, Controls, lay_out_controls
from psychexp.protocol.layout import Box, compute_bounding_box

OUTLINE_WIDTH_PX = 2
MARKER_WIDTH_PX = 6
_CACHE_SIZE = 128


def render_controls(layout: ControlLayout, typesetter: Typesetter) -> tuple[Box, np.ndarray]:
    """Return the bounding box of `layout`, and the fraction of each of its pixels that is black."""
    canvas = compute_bounding_box([*layout.outlines, *(box for box, _ in layout.texts)])
    coverage = np.zeros((canvas.height, canvas.width))
    labels = typesetter.render_labels(
        [(text, (box.width, box.height)) for box, text in layout.texts]
    )
    for (box, _), label in zip(layout.texts, labels, strict=True):
        coverage[box.get_slices(canvas)] = label
    for box in layout.outlines:
        frame = coverage[box.get_slices(canvas)]
        is_edge = np.ones(frame.shape, bool)
        is_edge[OUTLINE_WIDTH_PX:-OUTLINE_WIDTH_PX, OUTLINE_WIDTH_PX:-OUTLINE_WIDTH_PX] = False
        frame[is_edge] = 1
    return canvas, coverage


class _RenderedControls(NamedTuple):
    controls: Controls
    layout: ControlLayout
    texture: Texture
    marker: Texture | None  # follows the pointer along a slider


class ControlPanel:
    """The controls that are on a screen. They are black on the background, as text is."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._is_pointer_always_visible = screen.window.mouseVisible
        self._visible: _RenderedControls | None = None
        self._render_cached = lru_cache(_CACHE_SIZE)(self._render_controls)

    @property
    def has_image_outlines(self) -> bool:
        """Whether the controls are the outlines of images, which show only once those are gone."""
        return self._visible is not None and self._visible.controls.kind == "images"

    def prepare_controls(self, controls: Controls, image_boxes: Sequence[Box]) -> _RenderedControls:
        """Render `controls`, unless they are cached."""
        return self._render_cached(
            controls, tuple(image_boxes) if controls.kind == "images" else ()
        )

    def set_controls(self, controls: Controls | None, image_boxes: Sequence[Box]) -> None:
        """Replace the controls, and show the pointer only if they can be clicked."""
        self._visible = self.prepare_controls(controls, image_boxes) if controls else None
        is_visible = self._is_pointer_always_visible or bool(controls and controls.is_clickable)
        if self._screen.window.mouseVisible != is_visible:
            self._screen.window.mouseVisible = is_visible

    def find_input(self, x_px: float, y_px: float) -> str | None:
        """Return the input that a click at a point gives, if any."""
        if self._visible is None or not self._visible.controls.is_clickable:
            return None
        region = self._visible.layout.find_region(x_px, y_px)
        return region[1] if region else None

    def draw_controls(self, pointer_px: tuple[float, float] | None) -> None:
        """Draw the controls, with a slider's marker at the point that a click would give."""
        if self._visible is None:
            return
        controls, layout, texture, marker = self._visible
        texture.draw()
        region = layout.find_region(*pointer_px) if marker and pointer_px else None
        if marker and region:
            track = layout.outlines[0]
            fraction = controls.inputs.index(region[1]) / (len(controls.inputs) - 1)
            size_px = (MARKER_WIDTH_PX, region[0].height // 2)
            x_px = track.left + fraction * track.width
            self._screen.move_texture(marker, Box.from_centre(x_px, track.centre[1], size_px))
            marker.draw()

    def _render_controls(
        self, controls: Controls, image_boxes: tuple[Box, ...]
    ) -> _RenderedControls:
        screen = self._screen
        layout = lay_out_controls(controls, screen.size_px, image_boxes)
        canvas, coverage = render_controls(layout, screen.typesetter)
        texture = self._create_texture(coverage)
        screen.move_texture(texture, canvas)
        marker = None
        if controls.kind == "slider":
            marker = self._create_texture(
                np.ones((layout.regions[0][0].height // 2, MARKER_WIDTH_PX))
            )
        return _RenderedControls(controls, layout, texture, marker)

    def _create_texture(self, coverage: np.ndarray) -> Texture:
        height_px, width_px = coverage.shape
        texture = self._screen.create_texture((width_px, height_px))
        texture.upload_pixels(self._screen.encode_coverage(coverage))
        return texture
