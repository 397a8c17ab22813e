"""Check that a rig's timing, calibration and disk are adequate for collecting data."""

import shutil
import time
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np

from psychexp.errors import UserError
from psychexp.rendering.settings import (
    UNREADABLE_RAMP,
    Calibration,
    DisplayState,
    RigSettings,
    is_same_refresh_rate,
)

MAX_JITTER_MS = 1.0
MAX_IRREGULAR_FRACTION = 0.05
MIN_FREE_MB = 50
MIN_REFRESH_HZ = 47  # monitors go down to 48
MAX_REFRESH_HZ = 520
WARM_UP_FLIP_COUNT = 15
DELAYED_FLIP_COUNT = 20
_PROBE_DELAY_FRAMES = 0.4  # the delay before a flip that tests for synchronisation
_MAX_DELAYED_INTERVAL_FRAMES = 1.1  # on a synchronised display
_REGULAR_TOLERANCE_FRAMES = 0.5  # the largest deviation of a regular interval from the median


class Check(NamedTuple):
    """The result of one check of the rig."""

    name: str
    passed: bool
    finding: str
    remedy: str = ""
    is_inconclusive: bool = False  # it passed, but something could not be tested

    def __str__(self) -> str:
        if self.passed and not self.is_inconclusive:
            return f"ok   {self.name}: {self.finding}"
        status = "note" if self.passed else "FAIL"
        remedy = f" {self.remedy}".rstrip()
        return f"{status} {self.name}: {self.finding}{remedy}"


class RefreshTiming(NamedTuple):
    """The measured timing of a display's flips."""

    frame_s: float
    jitter_ms: float  # the SD of the regular intervals
    irregular_fraction: float  # of intervals that differ from the median by over half of it
    is_synchronized: bool


def measure_refresh(flip: Callable[[], float], frame_count: int = 120) -> RefreshTiming:
    """Time `frame_count` calls of `flip`, which returns the flip time in seconds."""
    flip_times_s = [flip() for _ in range(WARM_UP_FLIP_COUNT + frame_count)]
    intervals_s = np.diff(flip_times_s[WARM_UP_FLIP_COUNT:])
    median_s = float(np.median(intervals_s))
    # A synchronised flip absorbs a delay before it, and an unsynchronised flip does not.
    delayed_interval_s = _measure_delayed_interval(flip, _PROBE_DELAY_FRAMES * median_s)
    is_synchronized = (
        median_s > 1 / MAX_REFRESH_HZ
        and delayed_interval_s < _MAX_DELAYED_INTERVAL_FRAMES * median_s
    )
    is_regular = np.abs(intervals_s - median_s) <= _REGULAR_TOLERANCE_FRAMES * median_s
    if is_regular.any():
        frame_s = float(intervals_s[is_regular].mean())
        jitter_s = float(intervals_s[is_regular].std())
    else:
        frame_s = median_s
        jitter_s = median_s
    return RefreshTiming(frame_s, 1000 * jitter_s, float(1 - is_regular.mean()), is_synchronized)


def _measure_delayed_interval(flip: Callable[[], float], delay_s: float) -> float:
    """Return the median interval in seconds between flips that each follow a busy wait."""
    flip_times_s = []
    for _ in range(DELAYED_FLIP_COUNT):
        end_s = time.perf_counter() + delay_s
        while time.perf_counter() < end_s:
            pass
        flip_times_s.append(flip())
    return float(np.median(np.diff(flip_times_s)))


def check_timing(refresh: RefreshTiming) -> list[Check]:
    """Return the checks of vertical sync and of jitter."""
    sync_state = "locked" if refresh.is_synchronized else "not locked"
    vsync_check = Check(
        "vsync",
        refresh.is_synchronized,
        f"flips at {1 / refresh.frame_s:.2f} Hz, {sync_state} to the display.",
        "Turn vertical sync on in the graphics driver, and use a local screen.",
    )
    jitter_check = Check(
        "jitter",
        refresh.jitter_ms <= MAX_JITTER_MS and refresh.irregular_fraction <= MAX_IRREGULAR_FRACTION,
        f"SD {refresh.jitter_ms:.2f} ms (limit {MAX_JITTER_MS:g}),"
        f" {refresh.irregular_fraction:.0%} of frames off time"
        f" (limit {MAX_IRREGULAR_FRACTION:.0%}).",
        "Get vsync first. Then close other programs, and turn off compositing and variable"
        " refresh.",
    )
    return [vsync_check, jitter_check]


def check_refresh_rate(refresh: RefreshTiming, nominal_hz: float | None) -> Check:
    """Compare the measured refresh rate with the monitor's nominal rate.

    The jitter check alone would pass a computer that misses every other refresh.
    """
    measured_hz = 1 / refresh.frame_s
    if nominal_hz is None and measured_hz >= MIN_REFRESH_HZ:
        finding = f"{measured_hz:.1f} Hz, but the system does not say what the monitor's is."
        remedy = "Put it into rig.toml as refresh_hz."
        return Check("refresh rate", True, finding, remedy, is_inconclusive=True)
    expectation = f"the monitor has {nominal_hz:g}" if nominal_hz else "monitors have 48 or more"
    return Check(
        "refresh rate",
        nominal_hz is not None and is_same_refresh_rate(measured_hz, nominal_hz),
        f"{measured_hz:.1f} Hz, and {expectation}.",
        "Turn off power saving, compositing, mirroring and variable refresh, or use a lower"
        " resolution. If the monitor really has this rate, set refresh_hz in rig.toml.",
    )


def check_gamma_ramp(state: DisplayState, settings: RigSettings) -> Check:
    """Check that the gamma ramp is readable, unless `settings` allows an unreadable one."""
    if state.gamma_ramp != UNREADABLE_RAMP:
        return Check("gamma ramp", True, "it can be read, and is read again after each session.")
    is_allowed = settings.allow_unreadable_ramp or settings.assume_srgb
    finding = "it cannot be read, so a night light or a colour profile would go unseen."
    if is_allowed:
        remedy = "Turn those off."
    else:
        remedy = (
            "On Linux, log in with X11 and not Wayland. Or turn those off, and set"
            " allow_unreadable_ramp = true in rig.toml."
        )
    return Check("gamma ramp", is_allowed, finding, remedy, is_inconclusive=True)


def check_calibration(
    calibration: Calibration | None, state: DisplayState, settings: RigSettings
) -> list[Check]:
    """Return the check that `calibration` applies to `state`, and that of its age if it exists."""
    if settings.assume_srgb and calibration:
        finding = "rig.toml has assume_srgb = true, but there is a display.toml."
        return [Check("calibration", False, finding, "Remove one of them.")]
    if settings.assume_srgb:
        finding = "there is none, and rig.toml says to assume sRGB."
        return [
            Check("calibration", True, finding, "The report will say so.", is_inconclusive=True)
        ]
    remedy = "Run `psychexp calibrate STUDY` on this computer."
    if calibration is None:
        remedy += " With no photometer, see assume_srgb in rig.toml."
        return [Check("calibration", False, "there is no display.toml.", remedy)]
    differences = calibration.state.describe_differences(state)
    finding = "; ".join(differences) or "made on this computer, screen, mode and gamma ramp"
    is_rate_unknown = not differences and calibration.state.refresh_hz is None
    if is_rate_unknown:
        finding += ", at an unknown refresh rate"
        remedy = "`psychexp calibrate STUDY --verify` ties it to this one."
    age_days = (date.today() - (calibration.verified or calibration.measured)).days
    return [
        Check("calibration", not differences, f"{finding}.", remedy, is_rate_unknown),
        Check(
            "calibration age",
            age_days <= settings.max_calibration_age_days,
            f"{age_days} days (limit {settings.max_calibration_age_days}).",
            "Run `psychexp calibrate STUDY --verify`, or calibrate again.",
        ),
    ]


def check_disk(directory: Path) -> Check:
    """Check that the disk of `directory` has at least `MIN_FREE_MB` free."""
    free_mb = shutil.disk_usage(directory).free / 1e6
    return Check("disk", free_mb >= MIN_FREE_MB, f"{free_mb:,.0f} MB free.", "Free some space.")


def run_as_check(name: str, action: Callable[[], str]) -> Check:
    """Run `action` as a check. It returns the finding, or raises `UserError` with the remedy."""
    try:
        return Check(name, True, action())
    except UserError as error:
        return Check(name, False, str(error))
