"""The timing measurements of rig.py. Each needs its own process, and an X server at $DISPLAY."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from measurement import ROOT

sys.path.insert(0, str(ROOT / "tests"))
from support.fake_lab import SHORT_ENVELOPE, XClient, update_settings

import psychexp
from psychexp.experiment.controller import start_schedule
from psychexp.experiment.enrollment import make_header
from psychexp.experiment.lab.equipment import Equipment, open_equipment
from psychexp.experiment.lab.psychopy_rig import PsychoPyRig
from psychexp.experiment.lab.triggers import TRIGGER_OFF
from psychexp.experiment.loop import RigPresenter
from psychexp.experiment.rig import KeyPress
from psychexp.sessions.records import Record
from psychexp.sessions.writer import SessionWriter
from psychexp.workflows.study import Study

DEFAULT_REFRESH_HZ = 60
BUSY_WAIT_S = 0.002  # the end of each emulated refresh interval, where a sleep is too imprecise
PRESS_COUNT = 200
TARGET_DURATION_S = 2  # in the protocol `quick`
DROP_INTERVAL_FRAMES = 50


def emulate_vsync(refresh_hz: float) -> None:
    """Make every buffer swap end at the next refresh, because Xvfb has no vertical sync."""
    from psychopy.visual.backends.pygletbackend import PygletBackend

    original_swap = PygletBackend.swapBuffers

    def swap_buffers(backend: PygletBackend, *arguments: object) -> None:
        original_swap(backend, *arguments)
        next_frame_index = int(time.perf_counter() * refresh_hz) + 1
        refresh_time_s = next_frame_index / refresh_hz
        time.sleep(max(refresh_time_s - time.perf_counter() - BUSY_WAIT_S, 0))
        while time.perf_counter() < refresh_time_s:
            pass

    PygletBackend.swapBuffers = swap_buffers


def is_target_visible(rig: PsychoPyRig) -> bool:
    """Return whether the last flip showed the target, in a protocol with no other triggers."""
    return rig._last_trigger_code != TRIGGER_OFF


def dismiss_text_screens(rig: PsychoPyRig, client: XClient) -> None:
    """Make `client` tap the space bar whenever `rig` shows a text."""
    original_show_text = rig.show_text

    def show_text(text: str = "") -> float:
        if text:
            client.tap_key("space")
        return original_show_text(text)

    rig.show_text = show_text


def run_session(
    study_directory: Path,
    refresh_hz: int,
    instrument_rig: Callable[[PsychoPyRig, Equipment, XClient], None] | None = None,
) -> list[Record]:
    """Present a session in a window, and return its trials.

    `instrument_rig` is called before the session, and may wrap the methods of its arguments.
    """
    emulate_vsync(refresh_hz)
    study = Study(study_directory)
    client = XClient(os.environ["DISPLAY"])
    plan = study.make_planner().plan_first_session("1", np.random.default_rng(0))
    header = make_header(
        str(time.time()),
        session_number=1,
        seed=0,
        protocol=study.protocol,
        plan=plan,
        origin="simulated",
    )
    with (
        open_equipment(study, pilot=True) as equipment,
        SessionWriter.create(study.sessions_directory, header) as writer,
    ):
        rig = equipment.create_rig(seed=0)
        dismiss_text_screens(rig, client)
        if instrument_rig:
            instrument_rig(rig, equipment, client)
        RigPresenter(rig, start_schedule(header, study.stimuli), writer).run()
    return writer.trials


def count_dropped_frames(records: list[Record]) -> int:
    """Return the total of `dropped_frames` over the records of trials or segments."""
    return sum(record["dropped_frames"] or 0 for record in records)


def format_work_time(work_times_s: list[float]) -> str:
    median_ms, high_ms = 1000 * np.quantile(work_times_s, [0.5, 0.99])
    return f"{median_ms:.2f} ms at the median and {high_ms:.2f} ms at the 99th percentile"


def print_checks(study_directory: Path) -> None:
    """Print the first two results of `check`, without vertical sync and then with it."""
    print("No sync:", *psychexp.check(study_directory)[:2], sep="\n  ")
    emulate_vsync(DEFAULT_REFRESH_HZ)
    print(f"{DEFAULT_REFRESH_HZ} Hz:", *psychexp.check(study_directory)[:2], sep="\n  ")


def press_keys_on_request(connection: Connection) -> None:
    """Press F at a random delay after each message, and reply with the time of the press.

    This runs in its own process, so that presses fall anywhere within a frame. Half last 2 ms.
    """
    client = XClient(os.environ["DISPLAY"])
    rng = np.random.default_rng(0)
    for press_index in range(PRESS_COUNT):
        connection.recv()
        time.sleep(rng.uniform(0.03, 0.15))
        connection.send(time.perf_counter())
        client.send_key_event("f", is_down=True)
        time.sleep(0.002 if press_index % 2 else 0.06)
        client.send_key_event("f", is_down=False)


def print_rt_errors(source_name: str, rts_s: dict[int, float], true_rts_s: list[float]) -> None:
    """Print the missed presses and the absolute errors of `rts_s`, which is by trial index."""
    errors_ms = 1000 * np.abs([rt_s - true_rts_s[index] for index, rt_s in rts_s.items()])
    print(
        f"{source_name}: missed {PRESS_COUNT - len(rts_s)} of {PRESS_COUNT};"
        f" RT error mean {errors_ms.mean():.2f} ms, largest {errors_ms.max():.2f} ms"
    )


def measure_key_timing(study_directory: Path) -> None:
    """Print the RT errors of psychexp and of PsychoPy's `getKeys`, for the same key presses."""
    update_settings(
        study_directory / "protocol.toml",
        envelope=SHORT_ENVELOPE,
        trials={"faces": PRESS_COUNT // 10, "blocks": 10},
    )
    connection, child_connection = multiprocessing.Pipe()
    # As a daemon, it does not block the exit if the session fails.
    multiprocessing.get_context("spawn").Process(
        target=press_keys_on_request, args=[child_connection], daemon=True
    ).start()
    rig_onsets_s = []  # of each target, on the rig's clock
    system_onsets_s = []  # the same on `time.perf_counter`, which both processes share
    psychopy_rts_s = {}

    def instrument_rig(rig: PsychoPyRig, equipment: Equipment, client: XClient) -> None:
        original_show_segment = rig.show_segment
        original_get_presses = rig.get_key_presses
        device = equipment.keyboard.device

        def show_segment(index: int, contrast: float) -> float:
            is_onset = not is_target_visible(rig)
            flip_time_s = original_show_segment(index, contrast)
            if is_onset:
                clock_offset_s = time.perf_counter() - rig.get_time()
                rig_onsets_s.append(flip_time_s)
                system_onsets_s.append(flip_time_s + clock_offset_s)
                connection.send(None)
            return flip_time_s

        def get_key_presses() -> list[KeyPress]:
            trial_index = len(rig_onsets_s) - 1
            for key in device.getKeys(["f"], waitRelease=False, clear=False):
                psychopy_rts_s[trial_index] = key.tDown - rig_onsets_s[trial_index]
            return original_get_presses()

        rig.show_segment = show_segment
        rig.get_key_presses = get_key_presses

    trials = run_session(study_directory, DEFAULT_REFRESH_HZ, instrument_rig)
    true_rts_s = [connection.recv() - onset_s for onset_s in system_onsets_s]
    rts_s = {index: trial["rt"] for index, trial in enumerate(trials) if trial["rt"] is not None}
    print_rt_errors("psychexp", rts_s, true_rts_s)
    print_rt_errors("PsychoPy's getKeys", psychopy_rts_s, true_rts_s)


def measure_frame_timing(
    study_directory: Path, refresh_hz: int, width_px: int, should_drop_frames: bool = False
) -> None:
    """Print the time between flips of a target, its dropped frames and its duration's error."""
    update_settings(
        study_directory / "protocol.toml", appearance={"width_px": width_px}, trials={"faces": 4}
    )
    work_times_s = []
    cpu_times_s = []  # without the time that a busy host takes from this thread

    def instrument_rig(rig: PsychoPyRig, equipment: Equipment, client: XClient) -> None:
        window = equipment.screen.window
        original_flip = window.flip
        original_show_segment = rig.show_segment
        last_flip_end_s = 0.0

        last_flip_cpu_s = 0.0

        def flip_window() -> float:
            nonlocal last_flip_end_s, last_flip_cpu_s
            if is_target_visible(rig):
                cpu_times_s.append(time.thread_time() - last_flip_cpu_s)
                work_times_s.append(time.perf_counter() - last_flip_end_s)
                position = (len(work_times_s) - 1) % DROP_INTERVAL_FRAMES
                if should_drop_frames and position == DROP_INTERVAL_FRAMES // 2:
                    time.sleep(1.2 / refresh_hz)
            flip_time_s = original_flip()
            last_flip_end_s = time.perf_counter()
            last_flip_cpu_s = time.thread_time()
            return flip_time_s

        def show_segment(index: int, contrast: float) -> float:
            if 0.2 < contrast < 0.4:  # respond during the ramps of the envelope
                client.tap_key("f")
            return original_show_segment(index, contrast)

        window.flip = flip_window
        rig.show_segment = show_segment

    trials = run_session(study_directory, refresh_hz, instrument_rig)
    max_error_s = max(abs(trial["duration"] - TARGET_DURATION_S) for trial in trials)
    condition = f"{refresh_hz} Hz, {width_px} px"
    if should_drop_frames:
        condition += ", drops injected"
    print(
        f"{condition}: work {format_work_time(work_times_s)};"
        f" CPU time {format_work_time(cpu_times_s)};"
        f" {count_dropped_frames(trials)} of {len(work_times_s)} frames dropped;"
        f" duration off by at most {max_error_s * refresh_hz:.2f} frames"
    )


def measure_array_timing(study_directory: Path, width_px: int, mode: str) -> None:
    """Print the work in each frame of a choice among 12 images of `width_px`, as they fade."""
    update_settings(study_directory / "rig.toml", mode=mode)
    update_settings(
        study_directory / "protocol.toml",
        response={"kind": "choice", "device": "mouse"},
        envelope={"images": ["{face}", *11 * ["{any}"]], "grid": [3, 4]},
        text={"instructions": "Click on a face."},
    )
    print(f"12 images, {mode}:", end=" ")
    measure_frame_timing(study_directory, DEFAULT_REFRESH_HZ, width_px)


def measure_fixation_timing(study_directory: Path) -> None:
    """Print the error in the duration of a fixation cross with jitter."""
    update_settings(
        study_directory / "protocol.toml",
        envelope=SHORT_ENVELOPE,
        segments=[{"kind": "fixation", "duration_ms": 400, "jitter_ms": 200}],
        trials={"faces": 8},
    )
    trials = run_session(study_directory, DEFAULT_REFRESH_HZ)
    fixations = [trial["segments"][0] for trial in trials]
    max_error_s = max(abs(fixation["duration"] - fixation["planned"]) for fixation in fixations)
    print(
        f"{len(fixations)} crosses at {DEFAULT_REFRESH_HZ} Hz:"
        f" off by at most {max_error_s * DEFAULT_REFRESH_HZ:.2f} frames;"
        f" {count_dropped_frames(fixations)} dropped"
    )


def measure_mask_timing(study_directory: Path, refresh_hz: int) -> None:
    """Print the work in every frame of the cross, target and mask, including their transitions."""
    update_settings(study_directory / "protocol.toml", trials={"faces": 24, "feedback": False})
    work_times_s = []

    def instrument_rig(rig: PsychoPyRig, equipment: Equipment, client: XClient) -> None:
        window = equipment.screen.window
        original_flip = window.flip
        original_show_segment = rig.show_segment
        last_flip_end_s = 0.0
        last_work_time_s = 0.0

        def flip_window() -> float:
            nonlocal last_flip_end_s, last_work_time_s
            last_work_time_s = time.perf_counter() - last_flip_end_s
            flip_time_s = original_flip()
            last_flip_end_s = time.perf_counter()
            return flip_time_s

        def show_segment(index: int, contrast: float) -> float:
            flip_time_s = original_show_segment(index, contrast)
            work_times_s.append(last_work_time_s)
            return flip_time_s

        window.flip = flip_window
        rig.show_segment = show_segment

    trials = run_session(study_directory, refresh_hz, instrument_rig)
    exact_count = 0
    for trial in trials:
        expected_frame_count = round(int(trial["conditions"]["duration_ms"]) * refresh_hz / 1000)
        if round(trial["duration"] * refresh_hz) == expected_frame_count:
            exact_count += 1
    print(
        f"masked, {refresh_hz} Hz: work {format_work_time(work_times_s)}"
        f" of {len(work_times_s)} frames;"
        f" {exact_count} of {len(trials)} targets had the expected number of frames"
    )
