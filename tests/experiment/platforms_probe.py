"""Simulate other platforms and hardware failures, and save the outcomes in STUDY/results.json.

python platforms_probe.py STUDY

The mocks follow the source code of the libraries that they replace.
"""

import ctypes
import doctest
import gc
import json
import os
import re
import sys
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pyglet
from psychopy import core, visual
from psychopy.hardware import keyboard as psychopy_keyboard
from psychopy.visual.backends.pygletbackend import PygletBackend
from support.fake_lab import install_frame_clock, update_settings, write_readings

import psychexp
from psychexp.experiment.lab import keyboard as lab_keyboard
from psychexp.experiment.lab import layouts, screen
from psychexp.experiment.lab.photometry import read_typed_luminance
from psychexp.experiment.lab.psychopy_rig import PsychoPyRig
from psychexp.experiment.preflight import RefreshTiming
from psychexp.experiment.rig import KeyPress
from psychexp.rendering.settings import RigSettings
from psychexp.sessions.reader import read_session

study = Path(sys.argv[1])
results = {}
original_get_gamma_ramp = PygletBackend.getGammaRamp
original_show_segment = PsychoPyRig.show_segment


@contextmanager
def simulate_platform(platform, key_names):
    """Patch `sys.platform` for the keyboard modules, and PsychoPy's table of key names."""
    fake_sys = SimpleNamespace(platform=platform)
    with (
        patch.object(layouts, "sys", fake_sys),
        patch.object(lab_keyboard, "sys", fake_sys),
        patch.object(psychopy_keyboard, "keyNames", key_names),
    ):
        yield


def create_keyboard(*key_codes):
    """Return a keyboard on which `key_codes` were pressed. Its queue holds them in reverse."""
    keyboard = lab_keyboard.Keyboard()
    responses = [
        SimpleNamespace(code=code, tDown=-index) for index, code in enumerate(reversed(key_codes))
    ]
    keyboard.device = SimpleNamespace(dispatchMessages=lambda: None, responses=responses)
    return keyboard


def get_key_names(*key_codes):
    return [press.name for press in create_keyboard(*key_codes).get_key_presses()]


def type_luminance(*key_codes):
    return read_typed_luminance(create_keyboard(*key_codes), lambda caption: 0.0)


def run_checks():
    return {check.name: str(check) for check in psychexp.check(study)}


def probe_german_windows():
    """The Z key has the scan code of the US Y, and the key to the right of L is Ö."""
    virtual_key_codes = {
        scan_code: ord(us_character.upper())
        for us_character, scan_code in layouts.SCAN_CODES.items()
        if us_character.isalpha()
    }
    virtual_key_codes |= {0x15: ord("Z"), 0x2C: ord("Y"), 0x27: 192}

    def map_virtual_key(code, map_type):
        if map_type == 1:  # from a scan code
            return virtual_key_codes.get(code, 0)
        return ord("ö") if code == 192 else code

    windll = SimpleNamespace(user32=SimpleNamespace(MapVirtualKeyW=map_virtual_key))
    with (
        simulate_platform("win32", psychopy_keyboard.keyNamesWin),
        patch.object(ctypes, "windll", windll, create=True),
    ):
        results["Windows keys"] = get_key_names(ord("Z"), 192)
        results["numpad reading"] = type_luminance(97, 98, 110, 101, 13)
        results["corrected reading"] = type_luminance(49, 50, 250, 53, 13, 8, 8, 110, 53, 13)


def probe_french_macos():
    """The A and Q keys are swapped. The virtual key codes come from pyglet's table."""
    table_source = (Path(pyglet.__file__).parent / "libs/darwin/quartzkey.py").read_text()
    us_letters = {
        int(code, 16): letter for letter, code in re.findall(r"QZ_([a-z]) = (\w+)", table_source)
    }
    assert len(us_letters) == 26
    assert all(layouts.MACOS_US_CHARACTERS[code] == letter for code, letter in us_letters.items())
    swaps = {"a": "q", "q": "a"}
    french_letters = {code: swaps.get(letter, letter) for code, letter in us_letters.items()}
    quartz = SimpleNamespace(
        CGEventCreateKeyboardEvent=lambda source, code, is_down: code,
        CGEventKeyboardGetUnicodeString=lambda code, *_: (1, french_letters.get(code, "")),
    )
    with (
        simulate_platform("darwin", psychopy_keyboard.keyNamesMac),
        patch.dict(sys.modules, Quartz=quartz),
    ):
        results["macOS keys"] = get_key_names(20, 4)
        error = OSError("Failed to connect")
        with patch.object(psychopy_keyboard, "KeyboardDevice", side_effect=error):
            backend_check, _ = lab_keyboard.Keyboard().run_checks([])
            results["no permission"] = str(backend_check)


def probe_macos_without_display_link():
    window_class = visual.Window

    def create_window(*arguments, **options):
        window = window_class(*arguments, **options)
        window.backend.refreshEventHandlerMacOS = SimpleNamespace()
        return window

    with (
        patch.object(visual, "Window", create_window),
        patch("platform.mac_ver", lambda: ("13.6", "", "")),
        screen.Screen(RigSettings()) as macos_screen,
    ):
        results["macOS 13 has vsync"] = macos_screen.refresh.is_synchronized


def run_check_doctest():
    with TemporaryDirectory() as directory, chdir(directory):
        (example,) = doctest.DocTestFinder().find(psychexp.check, globs={})
        assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed


def probe_display_checks():
    """Check a display at half its nominal rate with no gamma ramp, and then a calibrated one."""
    update_settings(study / "rig.toml", refresh_hz=120)
    with patch.object(PygletBackend, "getGammaRamp", original_get_gamma_ramp):
        results["faulty display checks"] = run_checks()
    update_settings(study / "rig.toml", refresh_hz=60)

    # The flips are unsynchronised while the readings are imported.
    timing_without_vsync = RefreshTiming(0.001, 0.0, 0.0, False)
    with patch.object(screen, "measure_refresh", lambda flip: timing_without_vsync):
        readings_path = write_readings(study / "readings.csv")
        calibration = psychexp.calibrate(study, readings_path, say=len)
    results["stored refresh rate"] = calibration.state.refresh_hz
    results["calibrated display checks"] = run_checks()
    (study / "display.toml").unlink()


def run_session(subject, on_target):
    """Run a session. `on_target` is called on frames near full contrast, and returns keys."""
    pending_keys = []
    priority_requests = []

    def show_segment(rig, index, contrast):
        if contrast > 0.9:
            pending_keys.extend(on_target())
        return original_show_segment(rig, index, contrast)

    def pop_presses(rig):
        key_presses = [KeyPress(key, rig.get_time()) for key in ["space", *pending_keys]]
        pending_keys.clear()
        return key_presses

    def record_priority(is_high):
        priority_requests.append(is_high)
        return True

    PsychoPyRig.show_segment = show_segment
    PsychoPyRig.get_key_presses = pop_presses
    with patch.object(core, "rush", record_priority):
        try:
            psychexp.run(study, subject, say=len)
        except (psychexp.UserError, ZeroDivisionError) as error:
            results[f"{subject} error"] = str(error)
    results[f"{subject} gc enabled"] = gc.isenabled()
    results[f"{subject} priority requests"] = priority_requests[-2:]


def probe_session_failures():
    """Run sessions on an uncalibrated display with a trigger box, each with one failure."""
    master_fd, slave_fd = os.openpty()
    open_fds = [master_fd]
    update_settings(study / "rig.toml", assume_srgb=True, trigger_port=os.ttyname(slave_fd))

    def change_gamma_ramp():
        PygletBackend.getGammaRamp = lambda _: np.linspace(0, 0.8, 256)
        return ["f", "1"]

    def disconnect_trigger_box():
        if open_fds:
            os.close(open_fds.pop())
        return ["f", "1"]

    run_session("escape", lambda: ["escape"])
    results["escape triggers"] = list(os.read(master_fd, 99))
    run_session("crash", lambda: 1 / 0)
    results["crash triggers"] = list(os.read(master_fd, 99))
    run_session("gamma", change_gamma_ramp)
    run_session("disconnected", disconnect_trigger_box)
    (session_path,) = (study / "sessions").glob("sub-disconnected*")
    results["disconnected trial count"] = len(read_session(session_path).trials)


install_frame_clock(60)
probe_german_windows()
probe_french_macos()
probe_macos_without_display_link()
run_check_doctest()
probe_display_checks()
probe_session_failures()
(study / "results.json").write_text(json.dumps(results))
