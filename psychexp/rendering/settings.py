"""`rig.toml`, which describes a lab's equipment, and `display.toml`, its calibration."""

import math
import platform
from datetime import date
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from psychexp.errors import UserError
from psychexp.files.settings import Settings
from psychexp.files.text import compute_sha256

OutputMode = Literal["dithered", "8-bit", "mono++"]
UNREADABLE_RAMP = "unreadable"  # replaces the digest of a gamma ramp that cannot be read


def get_max_code(mode: OutputMode) -> int:
    """Return the pixel code of white in `mode`."""
    return 65535 if mode == "mono++" else 255


class RigSettings(Settings):
    """The contents of `rig.toml`."""

    screen: int = Field(default=0, ge=0)
    mode: OutputMode = "dithered"
    width_cm: float | None = Field(default=None, gt=0)
    distance_cm: float | None = Field(default=None, gt=0)
    photodiode_px: int = Field(default=0, ge=0, le=500)
    trigger_port: str | None = None
    trigger_baud: int = Field(default=115200, gt=0)
    max_calibration_age_days: int = Field(default=90, gt=0)
    assume_srgb: bool = False
    allow_unreadable_ramp: bool = False
    refresh_hz: float | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _validate_mode(self) -> Self:
        if self.assume_srgb and self.mode == "mono++":
            raise ValueError("Mono++ needs a calibration, so assume_srgb must be false")
        return self

    def degrees_to_px(self, degrees: float, screen_width_px: int) -> int:
        """Return the width in pixels of a centred image that subtends `degrees`.

        Raises:
            UserError: `width_cm` or `distance_cm` is not set.
        """
        if self.width_cm is None or self.distance_cm is None:
            raise UserError("A size in degrees needs width_cm and distance_cm in rig.toml.")
        width_cm = 2 * self.distance_cm * math.tan(math.radians(degrees) / 2)
        return round(width_cm * screen_width_px / self.width_cm)

    def px_to_degrees(self, width_px: float, screen_width_px: int) -> float | None:
        """Return the visual angle of a centred image, or None if the geometry is unset."""
        if self.width_cm is None or self.distance_cm is None:
            return None
        width_cm = width_px * self.width_cm / screen_width_px
        return math.degrees(2 * math.atan(width_cm / 2 / self.distance_cm))


def get_machine_id() -> str:
    """Return a hash that identifies this computer without putting its name in the data."""
    return compute_sha256(platform.node().encode())[:12]


def is_same_refresh_rate(rate_hz: float, reference_hz: float) -> bool:
    """Return whether two refresh rates are within 2% of each other."""
    return abs(rate_hz / reference_hz - 1) < 0.02


class DisplayState(Settings):
    """The configuration for which a calibration is valid. The optional fields need a window."""

    machine: str
    screen: int
    mode: OutputMode
    resolution_px: tuple[int, int] | None = None
    refresh_hz: float | None = None
    gamma_ramp: str | None = None

    def describe_differences(self, current_state: Self) -> list[str]:
        """Describe each field that differs in `current_state`, ignoring an unknown refresh rate."""
        stored_fields = self.model_dump()
        current_fields = current_state.model_dump()
        if (
            not self.refresh_hz
            or not current_state.refresh_hz
            or is_same_refresh_rate(self.refresh_hz, current_state.refresh_hz)
        ):
            current_fields["refresh_hz"] = self.refresh_hz
        return [
            f"{key} was {stored_fields[key]}, now {current_fields[key]}"
            for key in stored_fields
            if stored_fields[key] != current_fields[key]
        ]


class Calibration(Settings):
    """The contents of `display.toml`: the luminance at evenly spaced drive levels from 0 to 1."""

    format: Literal[1] = 1
    measured: date
    readings: int
    median_error: float
    verified: date | None = None
    verification_error: float | None = None
    state: DisplayState
    luminance_cd_m2: tuple[float, ...] = Field(min_length=2)

    @model_validator(mode="after")
    def _validate_curve(self) -> Self:
        if (np.diff(self.luminance_cd_m2) < 0).any() or self.luminance_cd_m2[-1] <= 0:
            raise ValueError("luminance_cd_m2 must rise; run `psychexp calibrate` again")
        return self


def load_rig_settings(study_directory: Path) -> RigSettings:
    """Return the study's `rig.toml`, or the defaults if it has none."""
    path = study_directory / "rig.toml"
    return RigSettings.load(path) if path.exists() else RigSettings()


def load_calibration(study_directory: Path) -> Calibration | None:
    """Return the study's `display.toml`, or None if it has none."""
    path = study_directory / "display.toml"
    return Calibration.load(path) if path.exists() else None
