"""Test doubles for a lab: an X server, a frame-counting clock, key presses and process kills.

The benchmarks use these too. As a script, this runs `psychexp` on that clock.
"""

import bisect
import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import time
import zlib
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import tomlkit

SCREEN_PX = (800, 600)
SHORT_ENVELOPE = {"rise_ms": 100, "plateau_ms": 100, "fall_ms": 100, "blank_ms": 150}
PIXELS_ONLY = {"representations": ["pixels"]}  # keeps a comparison fast
PROCESS_TIMEOUT_S = 120


def update_settings(path, **sections):
    """Merge `sections` into a TOML file."""
    document = tomlkit.parse(path.read_text(encoding="utf-8"))
    for key, value in sections.items():
        if isinstance(value, dict):
            document.setdefault(key, {}).update(value)
        else:
            document[key] = value
    path.write_text(tomlkit.dumps(document), encoding="utf-8")


def replace_settings(study, **sections):
    """Replace entire sections of the study's protocol.toml, without merging them."""
    path = study / "protocol.toml"
    values = tomlkit.parse(path.read_text(encoding="utf-8")).unwrap() | sections
    path.write_text(tomlkit.dumps(values), encoding="utf-8")


def compute_crt_luminance(level):
    """Return the luminance in cd/m² of a simulated display, which follows no power law."""
    return 0.3 + 170 * level**2.4 + 30 * level**2 * (1 - level)


def write_readings(path, count=65, noise=0.001):
    """Write photometer readings of the simulated display, with the relative SD `noise`."""
    rng = np.random.default_rng(0)
    levels = rng.permutation(np.linspace(0, 1, count))
    luminances = compute_crt_luminance(levels) * (1 + noise * rng.normal(size=count))
    rows = [f"{level:.6f},{value:.4f}" for level, value in zip(levels, luminances, strict=True)]
    path.write_text("\n".join(["level,luminance", *rows]) + "\n")
    return path


@contextlib.contextmanager
def run_x_server(*screen_sizes_px, options=()):
    """Start Xvfb with a screen of each size, and yield its display name."""
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", *options]
    for index, (width_px, height_px) in enumerate(screen_sizes_px or [SCREEN_PX]):
        command += ["-screen", str(index), f"{width_px}x{height_px}x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            yield f":{int(server.stdout.readline())}"
        finally:
            server.terminate()


class XClient:
    """Presses keys and reads pixels at the X server, without PsychoPy."""

    def __init__(self, display_name):
        from Xlib.display import Display

        self.display = Display(display_name)

    def send_key_event(self, name, is_down):
        """Send a key press or a key release."""
        from Xlib import XK, X
        from Xlib.ext import xtest

        keycode = self.display.keysym_to_keycode(XK.string_to_keysym(name))
        xtest.fake_input(self.display, X.KeyPress if is_down else X.KeyRelease, keycode)
        self.display.flush()

    def tap_key(self, name):
        """Press and release a key."""
        self.send_key_event(name, True)
        self.send_key_event(name, False)

    def move_pointer(self, x_px, y_px):
        """Move the pointer to a position from the screen's top left corner."""
        from Xlib import X
        from Xlib.ext import xtest

        xtest.fake_input(self.display, X.MotionNotify, x=x_px, y=y_px)
        self.display.flush()

    def click_button(self):
        """Press and release the left mouse button."""
        from Xlib import X
        from Xlib.ext import xtest

        for event_type in (X.ButtonPress, X.ButtonRelease):
            xtest.fake_input(self.display, event_type, X.Button1)
        self.display.flush()

    def read_pixels(self, width_px=256, height_px=256, is_corner=False):
        """Return the RGB values (height, width, 3) at the screen's centre or top left corner."""
        from Xlib import X

        screen = self.display.screen()
        left_px = 0 if is_corner else (screen.width_in_pixels - width_px) // 2
        top_px = 0 if is_corner else (screen.height_in_pixels - height_px) // 2
        image = screen.root.get_image(left_px, top_px, width_px, height_px, X.ZPixmap, 0xFFFFFFFF)
        data = image.data.encode() if isinstance(image.data, str) else image.data
        return np.frombuffer(data, np.uint8).reshape(height_px, width_px, 4)[..., 2::-1]


def install_frame_clock(refresh_hz):
    """Make each flip take one refresh on the rig's clock, however busy the computer is.

    A key press is timed at the middle of the frame during which it really occurred.
    """
    from psychopy import logging, visual
    from psychopy.visual.backends.pygletbackend import PygletBackend
    from pyglet.libs.x11 import xlib

    from psychexp.experiment.lab.keyboard import Keyboard
    from psychexp.experiment.lab.psychopy_rig import PsychoPyRig

    real_flip_times_s = []
    original_flip = visual.Window.flip
    original_get_presses = Keyboard.get_key_presses

    def flip_window(window, *arguments, **options):
        time.sleep(0.002)  # yields the CPU to the X server and the process that presses keys
        real_flip_times_s.append(original_flip(window, *arguments, **options))
        xlib.XSync(window.winHandle._x_display, False)  # the server now has this frame
        return len(real_flip_times_s) / refresh_hz

    def convert_time(real_time_s):
        return (bisect.bisect(real_flip_times_s, real_time_s) + 0.5) / refresh_hz

    def get_presses(keyboard):
        presses = original_get_presses(keyboard)
        assert all(press.time_s <= logging.defaultClock.getTime() for press in presses)
        return [press._replace(time_s=convert_time(press.time_s)) for press in presses]

    visual.Window.flip = flip_window
    Keyboard.get_key_presses = get_presses
    PygletBackend.getGammaRamp = lambda _: np.linspace(0, 1, 256)  # Xvfb has none
    PsychoPyRig.get_time = lambda rig: len(real_flip_times_s) / refresh_hz


def start_psychexp(display, *arguments, refresh_hz=60, response_limit=None):
    """Start psychexp in a subprocess, on a display with the refresh rate `refresh_hz`.

    With the rate "virtual" there is no window, and responses stop after `response_limit` trials.
    """
    environment = os.environ | {"DISPLAY": display, "LP_NUM_THREADS": "0"}
    if response_limit is not None:
        environment["RESPONSE_LIMIT"] = str(response_limit)
    return subprocess.Popen(
        [sys.executable, __file__, str(refresh_hz), *map(str, arguments)],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run_probe_script(display, script_name, *arguments):
    """Run a script of tests/experiment on `display`, and assert that it succeeds."""
    tests_directory = Path(__file__).parents[1]
    script_path = tests_directory / "experiment" / f"{script_name}.py"
    search_paths = filter(None, [str(tests_directory), os.environ.get("PYTHONPATH")])
    python_path = os.pathsep.join(search_paths)
    result = subprocess.run(
        [sys.executable, script_path, *map(str, arguments)],
        env=os.environ | {"DISPLAY": display, "LP_NUM_THREADS": "0", "PYTHONPATH": python_path},
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def wait_for_exit(process):
    """Wait for `process` to exit, and return its exit code and output."""
    output, _ = process.communicate(timeout=PROCESS_TIMEOUT_S)
    return process.returncode, output


def press_keys_until(
    display, process, until=lambda: False, keys=("space", "f", "2", "space", "j", "3")
):
    """Press `keys` in a cycle until `process` exits, or `until` returns true."""
    client = XClient(display)
    deadline_s = time.monotonic() + PROCESS_TIMEOUT_S
    for key in itertools.cycle(keys):
        if process.poll() is not None or until() or time.monotonic() > deadline_s:
            break
        client.tap_key(key)
        time.sleep(0.045)
    client.display.close()


def wait_until(process, condition):
    """Wait until `process` exits, or `condition` returns true."""
    while process.poll() is None and not condition():
        time.sleep(0.005)


def read_complete_trials(study, record_types=("trial",)):
    """Return the complete records of these types in the study's files, read without psychexp."""
    records = []
    for path in (study / "sessions").glob("[!.]*.jsonl"):
        for line in path.read_bytes().split(b"\n"):
            with contextlib.suppress(ValueError):
                records.append(json.loads(line))
    return [record for record in records if record["type"] in record_types]


def kill_and_resume(study, start_process, run_until, kill_count, rng, max_delay_s, stride=0):
    """Kill a session at random times, assert that no record is lost, and return the trials.

    `run_until(process, condition)` lets the session proceed until the condition is true. Each kill
    follows a new record, and at least `stride` records for each kill before it.
    """
    signals = [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP]
    read_records = partial(read_complete_trials, study, ("trial", "answer"))
    saved_records = []
    for kill_index in range(kill_count):
        process = start_process()
        min_count = max(len(saved_records), stride * kill_index)
        run_until(process, lambda count=min_count: len(read_records()) > count)
        kill_time_s = time.monotonic() + rng.uniform(0, max_delay_s)
        run_until(process, lambda end_s=kill_time_s: time.monotonic() > end_s)
        records_before_kill = read_records()
        assert records_before_kill[: len(saved_records)] == saved_records
        process.send_signal(signals[kill_index % len(signals)])
        exit_code, output = wait_for_exit(process)
        assert exit_code != 0, output
        saved_records = read_records()
        assert saved_records[: len(records_before_kill)] == records_before_kill
    process = start_process()
    run_until(process, lambda: False)
    exit_code, output = wait_for_exit(process)
    assert exit_code == 0, output
    assert read_records()[: len(saved_records)] == saved_records
    final_trials = read_complete_trials(study)
    assert [trial["trial"] for trial in final_trials] == list(range(1, len(final_trials) + 1))
    return final_trials


def create_virtual_rig_patches(response_limit=sys.maxsize):
    """Return the attributes that make `run` use a slowed virtual rig, and the module to patch.

    The rig stops responding after `response_limit` trials.
    """
    import psychexp.workflows.run as run_module
    from psychexp.experiment.loop import RigPresenter
    from psychexp.experiment.rig import ENTER, KeyPress
    from psychexp.experiment.virtual import VirtualRig, sample_answers

    class SlowRig(VirtualRig):
        def show_text(self, text=""):
            time.sleep(0.001)
            return super().show_text(text)

        def begin_question(self, question):
            time.sleep(0.1)  # long enough for a kill to arrive between two answers
            self._typed_text = f"answer to {question.name}{ENTER}"
            if question.type != "text":
                self._answers = sample_answers([question], np.random.default_rng(0))
                super().begin_question(question)

    class RecordingPresenter(RigPresenter):
        def _run_trial(self, specification):
            specifications.append(specification)
            super()._run_trial(specification)

    specifications = []

    def get_key_presses(trial):
        """Depend only on the trial, so that a resumed session equals an uninterrupted one."""
        if len(specifications) > response_limit:
            return []
        rules = specifications[-1].response_rules
        keys = sorted(rules.response_keys)
        key = keys[zlib.crc32(f"{trial.stimulus} {trial.block}".encode()) % len(keys)]
        confidence_presses = [KeyPress(name, 0.3) for name in rules.confidence_keys[:1]]
        return [KeyPress(key, 0.2), *confidence_presses] if key else []

    equipment = SimpleNamespace(
        checks=[],
        get_rig_metadata=dict,
        get_end_metadata=dict,
        create_rig=lambda _: SlowRig(get_key_presses, "space"),
    )
    replacements = {
        "open_equipment": lambda *_: contextlib.nullcontext(equipment),
        "RigPresenter": RecordingPresenter,
        "require_psychopy": lambda: None,
        "get_software_versions": lambda _: {},
    }
    return replacements, run_module


def main():
    """Run psychexp's command line. The first argument is the refresh rate, or "virtual"."""
    from psychexp.cli import main as run_cli

    refresh_rate = sys.argv.pop(1)
    if refresh_rate == "virtual":
        replacements, module = create_virtual_rig_patches(
            int(os.environ.get("RESPONSE_LIMIT", sys.maxsize))
        )
        vars(module).update(replacements)
    else:
        install_frame_clock(float(refresh_rate))
    run_cli()


if __name__ == "__main__":
    main()
