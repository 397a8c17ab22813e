"""Measure the window's timing and the recovery from kills, under Xvfb with emulated vertical sync.

python benchmarks/rig.py [check] [keys] [frames] [arrays] [cross] [masks] [kills]
                         [schedules] [designs]

It needs the lab extra.
"""

import argparse
import multiprocessing
import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import window_timing
from measurement import ROOT

sys.path.insert(0, str(ROOT / "tests"))
from support import fake_lab
from support.design_studies import create_mixed_study, read_outcomes

import psychexp

SCHEDULE_KILL_COUNT = 25
DESIGN_KILL_COUNT = 100
# The settings that make a session of each protocol long enough for `SCHEDULE_KILL_COUNT` kills.
LONG_SESSION_SETTINGS = {
    "threshold": {"schedule": {"trials_per_track": 600}},
    "adaptation": {"schedule": {"trials_per_track": 300}},
    "informative": {"trials": {"faces": 180, "repeats": 2}},
    "shepard": {"trials": {"blocks": 50}},
}


class WindowCase(NamedTuple):
    """A measurement that runs in a new process, with its own study and X server."""

    measure: Callable[[Path], None]  # takes the study's directory
    protocol: str = "quick"
    screen_side_px: int = 400  # small, because Xvfb copies the whole screen on every flip
    has_confidence_keys: bool = False


def run_with_kills(
    study_directory: Path, kill_count: int, max_delay_s: float, display: str = "", stride: int = 0
) -> list[dict]:
    """Complete a session that is killed `kill_count` times, and return its trials.

    Each kill follows a finished trial by at most `max_delay_s`. With a `display` the session is a
    pilot in a window, and otherwise it runs on the virtual rig. A lost or duplicated trial raises
    an `AssertionError`.
    """
    arguments = ["run", study_directory, "--subject", "k"]
    if display:
        start_process = partial(fake_lab.start_psychexp, display, *arguments, "--pilot")
        run_until = partial(fake_lab.press_keys_until, display)
    else:
        start_process = partial(fake_lab.start_psychexp, "", *arguments, refresh_hz="virtual")
        run_until = fake_lab.wait_until
    rng = np.random.default_rng(1)
    return fake_lab.kill_and_resume(
        study_directory, start_process, run_until, kill_count, rng, max_delay_s, stride
    )


def check_kill_recovery(study_directory: Path, kill_count: int, has_window: bool) -> None:
    """Check that `kill_count` kills lose no trial, in the window or on the virtual rig."""
    fake_lab.update_settings(
        study_directory / "protocol.toml",
        envelope=fake_lab.SHORT_ENVELOPE,
        trials={"faces": 20, "repeats": 2 if has_window else 200},
    )
    if has_window:
        trials = run_with_kills(study_directory, kill_count, 0.6, os.environ["DISPLAY"])
    else:
        trials = run_with_kills(study_directory, kill_count, 0.04)
    rig_name = "in the window" if has_window else "on the virtual rig"
    print(f"{kill_count} kills {rig_name}: all {len(trials)} trials stored once")


def get_trial_sequence(trials: list[dict]) -> list[tuple]:
    """Return the stimulus, the conditions and the response key of each trial."""
    return [(trial["stimulus"], trial["conditions"], trial["key"]) for trial in trials]


def check_schedule_recovery(directory: Path, protocol: str) -> None:
    """Compare a session that is killed and resumed with an uninterrupted one.

    The simulated responses depend only on the trial, so the two sessions must be equal.
    """
    study_directory = directory / "killed"
    psychexp.init(study_directory, protocol=protocol, seed=1, say=lambda message: None)
    fake_lab.update_settings(study_directory / "protocol.toml", **LONG_SESSION_SETTINGS[protocol])
    reference_directory = shutil.copytree(study_directory, directory / "uninterrupted")
    trials = run_with_kills(study_directory, SCHEDULE_KILL_COUNT, max_delay_s=0.01)
    expected_trials = run_with_kills(reference_directory, kill_count=0, max_delay_s=0.01)
    is_equal = get_trial_sequence(trials) == get_trial_sequence(expected_trials)
    relation = "equal" if is_equal else "NOT equal"
    print(
        f"{protocol}: {SCHEDULE_KILL_COUNT} kills, all {len(trials)} trials stored once, and"
        f" {relation} to those of an uninterrupted session",
        flush=True,
    )


def check_design_recovery(directory: Path) -> None:
    """Compare a killed session of forms and of every kind of response with an uninterrupted one."""
    study_directory = create_mixed_study(directory / "killed", block_count=40, question_count=100)
    reference_directory = shutil.copytree(study_directory, directory / "uninterrupted")
    run_with_kills(study_directory, DESIGN_KILL_COUNT, max_delay_s=0.02, stride=11)
    run_with_kills(reference_directory, kill_count=0, max_delay_s=0)
    is_equal = read_outcomes(study_directory) == read_outcomes(reference_directory)
    records = fake_lab.read_complete_trials(study_directory, ("trial", "answer", "resume"))
    resumed_steps = Counter(
        following.get("conditions", {}).get("phase_name", "questions")
        for record, following in pairwise(records)
        if record["type"] == "resume"
    )
    print(
        f"{DESIGN_KILL_COUNT} kills, resumed in {dict(resumed_steps)}: all"
        f" {len(read_outcomes(study_directory))} trials and answers stored once, and"
        f" {'equal' if is_equal else 'NOT equal'} to those of an uninterrupted session"
    )


def make_frame_case(refresh_hz: int, width_px: int, should_drop_frames: bool = False) -> WindowCase:
    measure = partial(
        window_timing.measure_frame_timing,
        refresh_hz=refresh_hz,
        width_px=width_px,
        should_drop_frames=should_drop_frames,
    )
    return WindowCase(measure, screen_side_px=max(width_px, 300))


def make_mask_case(refresh_hz: int) -> WindowCase:
    measure = partial(window_timing.measure_mask_timing, refresh_hz=refresh_hz)
    return WindowCase(measure, protocol="masked")


def make_array_case(width_px: int, mode: str) -> WindowCase:
    measure = partial(window_timing.measure_array_timing, width_px=width_px, mode=mode)
    return WindowCase(measure, screen_side_px=round(4.4 * width_px))


def make_kill_case(kill_count: int, has_window: bool) -> WindowCase:
    measure = partial(check_kill_recovery, kill_count=kill_count, has_window=has_window)
    return WindowCase(measure, has_confidence_keys=True)


def list_frame_cases() -> list[WindowCase]:
    """Return each refresh rate without and with dropped frames, and then the larger images."""
    cases = []
    for refresh_hz in (60, 85, 120, 144, 240):
        cases.append(make_frame_case(refresh_hz, 256))
        cases.append(make_frame_case(refresh_hz, 256, should_drop_frames=True))
    return cases + [make_frame_case(60, width_px) for width_px in (512, 1024)]


CASES_BY_JOB = {
    "check": [WindowCase(window_timing.print_checks)],
    "keys": [WindowCase(window_timing.measure_key_timing)],
    "frames": list_frame_cases(),
    "arrays": [make_array_case(width_px, "dithered") for width_px in (128, 256)],
    "cross": [WindowCase(window_timing.measure_fixation_timing)],
    "masks": [make_mask_case(60), make_mask_case(240)],
    "kills": [make_kill_case(12, has_window=True), make_kill_case(188, has_window=False)],
}


def run_window_case(case: WindowCase, study_directory: Path, stimuli_directory: Path) -> None:
    """Create the study and the X server of `case`, run it, and raise an error if it fails."""
    psychexp.init(study_directory, stimuli_directory, case.protocol, say=lambda message: None)
    key_settings = {} if case.has_confidence_keys else {"confidence": []}
    fake_lab.update_settings(
        study_directory / "protocol.toml",
        keys=key_settings,
        trials={"practice": 0, "deadline_ms": 1000},
    )
    with fake_lab.run_x_server((case.screen_side_px, case.screen_side_px)) as display:
        os.environ |= {"DISPLAY": display, "LP_NUM_THREADS": "0"}
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=case.measure, args=[study_directory])
        process.start()
        process.join()
    if process.exitcode:
        raise RuntimeError(f"{case.measure} failed with exit code {process.exitcode}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[*CASES_BY_JOB, "schedules", "designs"])
    options = parser.parse_args()
    cases = []
    for job_name in options.jobs:
        if job_name not in ("schedules", "designs"):
            cases += CASES_BY_JOB[job_name]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        stimuli = psychexp.generate_stimuli(directory / "set", 40)
        for case_index, case in enumerate(cases):
            run_window_case(case, directory / f"study-{case_index}", stimuli.folder)
        if "schedules" in options.jobs:
            for protocol in LONG_SESSION_SETTINGS:
                check_schedule_recovery(directory / protocol, protocol)
        if "designs" in options.jobs:
            check_design_recovery(directory / "designs")


if __name__ == "__main__":
    main()
