"""Compute the size on the screen of the images, and of the faces in them."""

from collections.abc import Callable
from typing import NamedTuple

from psychexp.errors import UserError
from psychexp.protocol.layout import SizePx
from psychexp.protocol.settings.sections import AppearanceSettings
from psychexp.rendering.settings import RigSettings
from psychexp.stimuli.sets import StimulusSet


class DisplayedSize(NamedTuple):
    """The size of the images on the screen. Angles are None without the rig's geometry."""

    image_px: tuple[int, int]  # width and height
    face_width_px: float  # the median over the images
    width_deg: float | None
    face_width_deg: float | None

    def __str__(self) -> str:
        width_px, height_px = self.image_px
        return (
            f"images are {width_px} px wide{_format_angle(self.width_deg)} and {height_px} px high,"
            f" and the median face in them is {self.face_width_px:.0f} px"
            f" wide{_format_angle(self.face_width_deg)}."
        )


def _format_angle(angle_deg: float | None) -> str:
    return f" ({angle_deg:.1f}°)" if angle_deg else ""


def compute_displayed_size(
    appearance: AppearanceSettings,
    stimuli: StimulusSet,
    rig: RigSettings,
    screen_width_px: int,
    window_px: tuple[int, int],
    compute_extent: Callable[[SizePx], SizePx] = lambda image_px: image_px,
) -> DisplayedSize:
    """Return the size that `appearance` gives the images.

    Raises `UserError` if it is under one pixel, or if the window that `compute_extent` requires for
    it exceeds `window_px`.
    """
    row_count, column_count = stimuli.pixels.shape[1:]
    face_fraction = stimuli.face_width_fraction
    width_px = appearance.width_px or column_count
    if appearance.width_deg:
        width_px = rig.degrees_to_px(appearance.width_deg, screen_width_px)
    if appearance.face_width_deg:
        requested_face_px = rig.degrees_to_px(appearance.face_width_deg, screen_width_px)
        width_px = round(requested_face_px / face_fraction)
    height_px = round(width_px * row_count / column_count)
    if min(width_px, height_px) < 1:
        raise UserError(
            f"The images would be under one pixel ({width_px} × {height_px} px). Check [appearance]"
            " in protocol.toml, and width_cm and distance_cm in rig.toml."
        )

    extent_width_px, extent_height_px = compute_extent((width_px, height_px))
    window_width_px, window_height_px = window_px
    if extent_width_px > window_width_px or extent_height_px > window_height_px:
        max_width_px = min(
            window_width_px * width_px // extent_width_px,
            window_height_px * width_px // extent_height_px,
        )
        setting, limit = _get_size_limit(
            appearance, max_width_px, face_fraction, rig, screen_width_px
        )
        raise UserError(
            f"Images that need {extent_width_px} × {extent_height_px} px do not fit the window of"
            f" {window_width_px} × {window_height_px}. Set {setting} to {limit:g} or less, under"
            " [appearance] in protocol.toml."
        )
    face_width_px = width_px * face_fraction
    return DisplayedSize(
        (width_px, height_px),
        face_width_px,
        rig.px_to_degrees(width_px, screen_width_px),
        rig.px_to_degrees(face_width_px, screen_width_px),
    )


def _get_size_limit(
    appearance: AppearanceSettings,
    max_width_px: int,
    face_fraction: float,
    rig: RigSettings,
    screen_width_px: int,
) -> tuple[str, float]:
    """Return the name of the size setting in use, and its value for images of `max_width_px`."""
    if appearance.width_deg:
        setting = "width_deg"
        limit_px = max_width_px
    elif appearance.face_width_deg:
        setting = "face_width_deg"
        limit_px = int(max_width_px * face_fraction)
    else:
        return "width_px", max_width_px
    limit_deg = rig.px_to_degrees(limit_px, screen_width_px) or 0
    return setting, int(10 * limit_deg) / 10
