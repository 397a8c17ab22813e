"""Open a PsychoPy window on each platform, and query its monitor's refresh rate."""

import math
import platform
import sys
from contextlib import suppress
from typing import Any

from psychexp.errors import UserError

WINDOWED_SIZE_PX = (900, 700)
MIN_DISPLAY_LINK_MACOS_VERSION = 14


def open_window(screen_index: int, is_windowed: bool, allow_screen_fallback: bool) -> Any:
    """Return a PsychoPy window on the screen `screen_index`, or raise `UserError`.

    With `allow_screen_fallback`, screen 0 is used if that screen does not exist.
    """
    if sys.platform == "win32":
        import ctypes

        # Without this call, Windows rescales the window on a HiDPI screen.
        ctypes.windll.shcore.SetProcessDpiAwareness(2)
    try:
        window = _create_window(screen_index, is_windowed, allow_screen_fallback)
    except UserError:
        raise
    except Exception as error:  # pyglet has an error type for each platform and driver
        raise UserError(
            f"Cannot open a window on screen {screen_index}: {error}. OpenGL support is required."
        ) from error
    macos_version = platform.mac_ver()[0]
    if macos_version and int(macos_version.split(".")[0]) < MIN_DISPLAY_LINK_MACOS_VERSION:
        # PsychoPy cannot link this handler to the display, so its first flip would never return.
        vars(window.backend).pop("refreshEventHandlerMacOS", None)
    window.mouseVisible = is_windowed
    return window


def _create_window(screen_index: int, is_windowed: bool, allow_screen_fallback: bool) -> Any:
    """Select the monitor, and create the window. PsychoPy's and pyglet's errors propagate."""
    from psychopy import logging, visual
    from pyglet import gl

    logging.console.setLevel(logging.ERROR)
    # PsychoPy would silently fall back to screen 0, so the monitor is looked up first.
    monitor = _find_monitor(screen_index)
    if monitor is None and allow_screen_fallback:
        screen_index = 0
        monitor = _find_monitor(screen_index)
    if monitor is None:
        raise UserError(
            f"rig.toml has screen = {screen_index}, but that screen does not exist. Screens are"
            " numbered from 0."
        )
    if getattr(monitor.display, "x_screen", 0):
        # pyglet would share its hidden window's context, which cannot cross X screens.
        gl.current_context = None
    return visual.Window(
        WINDOWED_SIZE_PX if is_windowed else (monitor.width, monitor.height),
        screen=screen_index,
        fullscr=not is_windowed,
        allowGUI=is_windowed,
        useFBO=False,
        checkTiming=False,
        autoLog=False,
    )


def _find_monitor(screen_index: int) -> Any:
    """Return the pyglet screen that PsychoPy uses for `screen_index`, or None if there is none.

    A separate X screen with that index takes precedence.
    """
    import pyglet

    if sys.platform == "linux" and screen_index:
        with suppress(pyglet.canvas.xlib.NoSuchDisplayException):
            monitors = pyglet.canvas.Display(x_screen=screen_index).get_screens()
            return monitors[screen_index if screen_index < len(monitors) else 0]
    monitors = pyglet.canvas.get_display().get_screens()
    return monitors[screen_index] if screen_index < len(monitors) else None


def read_nominal_refresh_hz(window: Any) -> float | None:
    """Return the refresh rate that the system reports for the window's monitor, or None."""
    monitor = window.winHandle.screen
    if sys.platform == "linux":
        refresh_hz = _read_xrandr_refresh_hz(monitor)
    else:
        refresh_hz = monitor.get_mode().rate
    return refresh_hz if refresh_hz > 1 else None  # 0 and 1 denote an unknown rate


def _read_xrandr_refresh_hz(monitor: Any) -> float:
    """Return the rounded refresh rate of `monitor` from XRandR, or 0 if it is unknown."""
    from Xlib.display import Display

    display = Display()
    try:
        if not display.has_extension("RANDR"):
            return 0
        resources = display.screen(monitor.display.x_screen).root.xrandr_get_screen_resources()
        modes_by_id = {mode.id: mode for mode in resources.modes}
        rates_hz = set()
        for crtc_id in resources.crtcs:
            crtc = display.xrandr_get_crtc_info(crtc_id, resources.config_timestamp)
            if crtc.mode and (crtc.x, crtc.y) == (monitor.x, monitor.y):
                mode = modes_by_id[crtc.mode]
                pixels_per_frame = mode.h_total * mode.v_total or math.inf
                rates_hz.add(round(mode.dot_clock / pixels_per_frame))
        return rates_hz.pop() if len(rates_hz) == 1 else 0  # mirrored monitors may differ
    finally:
        display.close()
