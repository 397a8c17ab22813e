"""Show uniform patches, and measure the luminance of each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from psychexp.errors import UserError
from psychexp.experiment.lab import require_psychopy
from psychexp.experiment.lab.keyboard import Keyboard
from psychexp.experiment.lab.photometers import open_photometer
from psychexp.experiment.lab.screen import Screen
from psychexp.experiment.preflight import check_refresh_rate
from psychexp.protocol.keyboards import normalize_key_name
from psychexp.rendering.settings import DisplayState, RigSettings

SETTLING_TIME_S = 0.3
_SURROUND_LEVEL = 0.6
_CAPTION_POSITION = (0.5, 0.85)
# On a French keyboard, the full stop is on the semicolon key.
_DECIMAL_SEPARATOR_KEYS = ("period", "comma", "num_decimal", "semicolon")
_MODIFIER_KEYS = ("lshift", "rshift", "capslock", "numlock")

# Takes a caption, redraws the patch with it, and returns the flip time in seconds.
PatchDrawer = Callable[[str], float]
# Returns the luminance of the current patch in cd/m², or NaN to skip it.
PatchReader = Callable[[PatchDrawer], float]


def measure_luminances(
    settings: RigSettings,
    levels: Sequence[float],
    photometer: str | None,
    port: str | None,
    on_reading: Callable[[int, float], object],
) -> DisplayState:
    """Measure a patch at each of `levels` (0 to 1), and return the display's state.

    `on_reading` gets each level's index and luminance in cd/m² as soon as it is measured. If
    `photometer` is None, the user types the readings.
    """
    require_psychopy()
    # A driver may prompt in the terminal, so it is opened before the window covers that.
    read_photometer = open_photometer(photometer, port) if photometer else None
    with Screen(settings) as screen:
        read_patch: PatchReader = (
            (lambda _: read_photometer())
            if read_photometer
            else partial(read_typed_luminance, Keyboard())
        )
        for index, luminance in enumerate(_iter_luminances(screen, levels, read_patch)):
            on_reading(index, luminance)
        return _get_calibration_state(screen)


def read_display_state(settings: RigSettings) -> DisplayState:
    """Open a window briefly, and return the display state to store with a calibration."""
    with Screen(settings) as screen:
        return _get_calibration_state(screen)


def read_typed_luminance(keyboard: Keyboard, draw_patch: PatchDrawer) -> float:
    """Return the luminance in cd/m² that the user types, or NaN for an empty entry.

    It is typed into the window, which covers the terminal. Escape raises `UserError`.
    """
    entry = ""
    while True:
        draw_patch(f"cd/m², then Return: {entry}")
        for press in keyboard.get_key_presses():
            key = normalize_key_name(press.name)
            if key == "escape":
                raise UserError("Calibration was stopped. The readings so far are saved.")
            if key in ("return", "num_enter"):
                with suppress(ValueError):
                    return float(entry or "nan")
            elif key == "backspace":
                entry = entry[:-1]
            elif key not in _MODIFIER_KEYS:
                entry += _get_entry_character(key)


def _get_entry_character(key: str) -> str:
    """Return the digit or decimal point that `key` types.

    Any other key gives "?", because ignoring it could turn 12.5 into 125.
    """
    if key in _DECIMAL_SEPARATOR_KEYS:
        return "."
    return key if key.isdigit() else "?"


def _iter_luminances(
    screen: Screen, levels: Sequence[float], read_patch: PatchReader
) -> Iterator[float]:
    """Show a central patch at each of `levels`, and yield its luminance in cd/m².

    The surround stays at a medium level, because a CRT's luminance depends on its total load.
    """
    screen.set_background(screen.encode_level(_SURROUND_LEVEL))
    side_px = min(screen.size_px) // 3
    patch = screen.create_texture((side_px, side_px))

    def draw_patch(caption: str) -> float:
        patch.draw()
        if caption:
            screen.get_text_texture(caption, _CAPTION_POSITION).draw()
        return screen.window.flip()

    for level in levels:
        patch.upload_pixels(screen.encode_level(level))
        onset_s = draw_patch("")
        while draw_patch("") < onset_s + SETTLING_TIME_S:
            pass
        yield read_patch(draw_patch)


def _get_calibration_state(screen: Screen) -> DisplayState:
    """Return the display state, with the nominal refresh rate if the measured one is invalid.

    Luminance depends on the monitor's rate, whether or not the flips are synchronised to it.
    """
    if (
        screen.refresh.is_synchronized
        and check_refresh_rate(screen.refresh, screen.nominal_hz).passed
    ):
        return screen.state
    return screen.state.model_copy(update={"refresh_hz": screen.nominal_hz})
