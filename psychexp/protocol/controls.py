"""On-screen response controls, and their geometry in a window of any size."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from psychexp.protocol.layout import Box, SizePx

# As fractions of the window's height.
CONTROL_AREA_HEIGHT = 0.2  # at the bottom of the window, which no image may enter
_ROW_HEIGHT = 0.08
_GAP = 0.012
_MAX_BUTTON_WIDTH = 0.32
_MAX_POINT_WIDTH = 0.12
_MAX_SLIDER_WIDTH = 0.9
_MAX_WIDTH_FRACTION = 0.94  # of the window's width
_MAX_BUTTONS_PER_ROW = 8


class Controls(NamedTuple):
    """A row of buttons, a scale of buttons, a slider, or the target's images."""

    kind: Literal["buttons", "scale", "slider", "images"]
    inputs: tuple[str, ...]  # what each part gives, from left to right
    captions: tuple[str, ...] = ()  # the text in each button
    anchors: tuple[str, ...] = ()  # spaced evenly below a scale or a slider
    is_clickable: bool = True  # false for a legend of the keys
    is_form: bool = False  # whether it belongs to a form, and not to a trial


class ControlLayout(NamedTuple):
    """The rectangles of some `Controls`."""

    regions: list[tuple[Box, str]]  # each with the input that a click in it gives
    outlines: list[Box]  # drawn as thin frames
    texts: list[tuple[Box, str]]

    def find_region(self, x_px: float, y_px: float) -> tuple[Box, str] | None:
        """Return the region at a point. Of those that overlap, it is the one drawn last."""
        regions = (
            region for region in reversed(self.regions) if region[0].contains_point(x_px, y_px)
        )
        return next(regions, None)


def lay_out_controls(
    controls: Controls, window_px: SizePx, image_boxes: Sequence[Box] = ()
) -> ControlLayout:
    """Return the geometry of `controls`. `image_boxes` are those of the trial's target."""
    if controls.kind == "images":
        regions = list(zip(image_boxes, controls.inputs, strict=True))
        return ControlLayout(regions, list(image_boxes), [])
    if controls.kind == "slider":
        return _lay_out_slider(controls, window_px)
    return _lay_out_buttons(controls, window_px)


def _get_row_top_px(window_px: SizePx, row_index: int) -> int:
    offset = 0.5 - CONTROL_AREA_HEIGHT + _GAP + row_index * (_ROW_HEIGHT + _GAP)
    return round(offset * window_px[1])


def _lay_out_buttons(controls: Controls, window_px: SizePx) -> ControlLayout:
    """Return equal buttons in one row or, if they are many and no scale, in two."""
    width_px, height_px = window_px
    is_scale = controls.kind == "scale"
    button_count = len(controls.inputs)
    row_count = 1 if is_scale else math.ceil(button_count / _MAX_BUTTONS_PER_ROW)
    column_count = math.ceil(button_count / row_count)
    max_pitch_px = (_MAX_POINT_WIDTH if is_scale else _MAX_BUTTON_WIDTH) * height_px
    # A scale leaves room for the anchors that extend beyond its ends.
    pitch_px = int(min(max_pitch_px, _MAX_WIDTH_FRACTION * width_px / (column_count + is_scale)))
    size_px = (pitch_px - round(_GAP * height_px), round(_ROW_HEIGHT * height_px))
    boxes = []
    for index in range(button_count):
        row_index, column_index = divmod(index, column_count)
        centre_px = round((column_index - (column_count - 1) / 2) * pitch_px)
        boxes.append(
            Box(centre_px - size_px[0] // 2, _get_row_top_px(window_px, row_index), *size_px)
        )
    texts = list(zip(boxes, controls.captions, strict=True))
    texts += _lay_out_anchors(controls.anchors, boxes[0].centre[0], boxes[-1].centre[0], window_px)
    return ControlLayout(list(zip(boxes, controls.inputs, strict=True)), boxes, texts)


def _lay_out_slider(controls: Controls, window_px: SizePx) -> ControlLayout:
    """Return a line with a tick for each anchor. A click just beyond an end gives that end."""
    width_px, height_px = window_px
    half_length_px = int(min(_MAX_SLIDER_WIDTH * height_px, 0.7 * width_px)) // 2
    top_px = _get_row_top_px(window_px, 0)
    row_height_px = round(_ROW_HEIGHT * height_px)
    step_px = 2 * half_length_px / (len(controls.inputs) - 1)
    edges_px = [
        round((index - 0.5) * step_px) - half_length_px for index in range(1, len(controls.inputs))
    ]
    end_px = half_length_px + row_height_px // 2
    regions = [
        (Box(left_px, top_px, right_px - left_px, row_height_px), name)
        for left_px, right_px, name in zip(
            [-end_px, *edges_px], [*edges_px, end_px], controls.inputs, strict=True
        )
    ]
    middle_px = top_px + row_height_px // 2
    outlines = [Box.from_centre(0, middle_px, (2 * half_length_px, 2))]
    texts = _lay_out_anchors(controls.anchors, -half_length_px, half_length_px, window_px)
    outlines += [
        Box.from_centre(box.centre[0], middle_px, (2, row_height_px // 3)) for box, _ in texts
    ]
    return ControlLayout(regions, outlines, texts)


def _lay_out_anchors(
    anchors: Sequence[str], left_px: int, right_px: int, window_px: SizePx
) -> list[tuple[Box, str]]:
    """Return a box for each anchor in the second row, centred from `left_px` to `right_px`."""
    if not anchors:
        return []
    width_px, height_px = window_px
    pitch_px = (right_px - left_px) / (len(anchors) - 1)
    box_width_px = int(min(pitch_px, width_px - 2 * right_px, _MAX_BUTTON_WIDTH * height_px))
    size_px = (box_width_px - 2, round(_ROW_HEIGHT * height_px))
    middle_px = _get_row_top_px(window_px, 1) + size_px[1] // 2
    return [
        (Box.from_centre(left_px + index * pitch_px, middle_px, size_px), anchor)
        for index, anchor in enumerate(anchors)
    ]
