"""A real PsychoPy window under Xvfb, with key presses injected at the X server.

Time is counted in frames here. `benchmarks/rig.py` measures it on the real clock.
"""

import os
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.fake_lab import (
    SHORT_ENVELOPE,
    XClient,
    compute_crt_luminance,
    kill_and_resume,
    press_keys_until,
    read_complete_trials,
    run_probe_script,
    start_psychexp,
    update_settings,
    wait_for_exit,
    write_readings,
)
from support.shared_data import require_shared_path
from support.stimulus_factories import make_colour_set, make_finished_set

import psychexp
from psychexp.files.colour import decode_srgb, encode_srgb
from psychexp.rendering.settings import Calibration
from psychexp.sessions.reader import read_session
from psychexp.stimuli.sets import StimulusSet

pytestmark = pytest.mark.window

FIXATION_SEGMENT = {"kind": "fixation", "duration_ms": 200, "jitter_ms": 100}
TARGET_FRAME_COUNT = 120  # 2000 ms at 60 Hz
FRAME_MIDPOINTS_S = (np.arange(TARGET_FRAME_COUNT) + 0.5) / 60
RAMP_FRACTIONS = np.minimum(np.minimum(FRAME_MIDPOINTS_S, 2 - FRAME_MIDPOINTS_S) / 0.5, 1)
EXPECTED_ENVELOPE = np.sin(np.pi / 2 * RAMP_FRACTIONS) ** 2

PLUGIN_SOURCE = """
import os

from support.fake_lab import XClient, compute_crt_luminance


class Meter:
    def __init__(self, port):
        self.client = XClient(os.environ["DISPLAY"])

    def getLum(self):
        return compute_crt_luminance(self.client.read_pixels(2, 2)[0, 0, 0] / 255)
"""


class TrialCapture(NamedTuple):
    """The RGB pixels of one trial, read from the X server."""

    fixation_frames: np.ndarray  # frames × 300 × 300 × 3
    target_frames: np.ndarray  # frames × 300 × 300 × 3
    photodiode_patches: np.ndarray  # frames × 8 × 8 × 3, over both segments
    blank_patch: np.ndarray  # the photodiode patch after the trial


def assert_exits_successfully(process):
    """Wait for `process`, assert that its exit code is 0, and return its output."""
    exit_code, output = wait_for_exit(process)
    assert exit_code == 0, output
    return output


def calibrate_study(display, study, readings_path=None, *options):
    readings_path = readings_path or write_readings(study / "readings.csv")
    assert_exits_successfully(start_psychexp(display, "calibrate", study, readings_path, *options))


def read_report(study):
    return (study / "results/report.html").read_text(encoding="utf-8")


def capture_trial(display, study):
    """Capture a fixation cross and a 2000 ms target, and assert that the cross is correct."""
    update_settings(study / "protocol.toml", segments=[FIXATION_SEGMENT])
    run_probe_script(display, "window_probe", study)
    with np.load(study / "probe.npz") as arrays:
        frames = arrays["frames"]
        segment_kinds = arrays["segment_kinds"].tolist()
        capture = TrialCapture(
            fixation_frames=frames[:-TARGET_FRAME_COUNT],
            target_frames=frames[-TARGET_FRAME_COUNT:],
            photodiode_patches=arrays["photodiode_patches"],
            blank_patch=arrays["blank_patch"],
        )
    fixation_frame_count = len(capture.fixation_frames)
    assert fixation_frame_count > 0
    assert segment_kinds == ["fixation"] * fixation_frame_count + ["face"] * TARGET_FRAME_COUNT

    background = capture.target_frames[0, 0, 0]
    is_cross = np.zeros((300, 300), bool)
    is_cross[149:151, 140:160] = True
    is_cross[140:160, 149:151] = True
    assert background[0] > 100
    assert (capture.fixation_frames[:, ~is_cross] == background).all()
    # A real display has the same luminance at code 2 as at code 0.
    assert capture.fixation_frames[:, is_cross, 0].max() <= 2
    return capture


def test_london_study_runs_from_calibration_to_report_and_export(display, london, tmp_path):
    study = psychexp.init(tmp_path / "study", london.folder, "quick")
    calibrate_study(display, study)
    update_settings(study / "protocol.toml", envelope=SHORT_ENVELOPE, participant_fields=["age"])
    update_settings(study / "rig.toml", width_cm=36, distance_cm=57)
    assert_exits_successfully(start_psychexp(display, "check", study))

    process = start_psychexp(display, "run", study, "--subject", "007", "--field", "age=31")
    press_keys_until(display, process)
    assert_exits_successfully(process)
    session = read_session(next((study / "sessions").iterdir()))
    assert session.is_finished
    assert session.header.participant == {"age": "31"}
    assert session.header.rig.calibration.readings == 65
    assert session.header.rig.refresh_hz == 60

    psychexp.analyze(study, "behaviour")
    trials = pd.read_csv(study / "results/tables/trials.csv", dtype={"subject": str})
    assert trials.subject.tolist() == ["007"] * 18
    assert trials.phase.tolist() == ["practice"] * 2 + ["test"] * 16
    assert trials.response.notna().all()
    assert trials.confidence.isin([2, 3]).all()
    assert (trials.duration == 0.3).all()
    assert (trials.dropped_frames == 0).all()
    report = read_report(study)
    assert "linearised from photometer readings" in report
    assert "Simulated data" not in report

    psychexp.export_bids(study, tmp_path / "bids")
    sidecar = (tmp_path / "bids/sub-007/beh/sub-007_task-quick_events.json").read_text()
    assert '"ScreenDistance": 0.57' in sidecar
    assert session.header.started[:10] not in sidecar


@pytest.mark.usefixtures("placeholder_figures")
def test_failed_checks_block_session_but_allow_pilot(display, study):
    short_envelope = dict.fromkeys(SHORT_ENVELOPE, 10)
    update_settings(
        study / "protocol.toml", envelope=short_envelope, trials={"faces": 4, "practice": 0}
    )
    # No display refreshes at 1000 Hz, so these flips cannot be synchronised.
    exit_code, output = wait_for_exit(
        start_psychexp(display, "run", study, "--subject", "a", refresh_hz=1000)
    )
    assert exit_code != 0
    assert "FAIL vsync" in output
    assert "FAIL calibration" in output
    assert not list((study / "sessions").iterdir())

    process = start_psychexp(
        display, "run", study, "--subject", "a", "--pilot", "--windowed", refresh_hz=1000
    )
    press_keys_until(display, process, keys=("space", "f", "2"))
    output = assert_exits_successfully(process)
    assert "--data pilot" in output
    with pytest.raises(psychexp.UserError, match="--data pilot"):
        psychexp.analyze(study)
    assert psychexp.analyze(study, ["behaviour"], data="pilot").summary["n_trials"] == 4
    assert "dropped frames could not be counted on 4 trials" in read_report(study)


def test_trial_has_expected_pixels_photodiode_triggers_and_key_times(display, study, faces):
    master_fd, slave_fd = os.openpty()
    update_settings(
        study / "rig.toml", mode="8-bit", photodiode_px=20, trigger_port=os.ttyname(slave_fd)
    )
    capture = capture_trial(display, study)

    image = np.pad(faces.pixels[0], 22, constant_values=128) / 255
    background_srgb = 188 / 255  # the sRGB code nearest to level 128
    mean_luminance = ((background_srgb + 0.055) / 1.055) ** 2.4
    for frame, contrast in zip(capture.target_frames, EXPECTED_ENVELOPE, strict=True):
        expected = 255 * encode_srgb(mean_luminance * (1 + contrast * (image * 255 / 128 - 1)))
        assert np.abs(frame - expected[..., None]).max() <= 1
    assert (capture.photodiode_patches[-TARGET_FRAME_COUNT:] == 255).all()
    assert not capture.photodiode_patches[:-TARGET_FRAME_COUNT].any()
    assert not capture.blank_patch.any()
    assert os.read(master_fd, 10) == b"\x01\x00"
    os.close(master_fd)
    os.close(slave_fd)

    (trial,) = read_complete_trials(study)
    assert (trial["key"], trial["confidence"], trial["stray_keys"]) == ("f", 2, 1)
    assert (trial["rt"], trial["duration"], trial["early_keys"]) == (49.5 / 60, 2, 1)
    (fixation,) = trial["segments"]
    frame_count = len(capture.fixation_frames)
    assert frame_count == round(60 * fixation["planned"])
    assert 0.2 < fixation["planned"] < 0.3
    assert fixation["duration"] == pytest.approx(frame_count / 60, abs=1e-6)
    assert trial["onset"] - fixation["onset"] == pytest.approx(frame_count / 60, abs=2e-6)


@pytest.mark.parametrize("mode", ["dithered", "mono++"])
def test_contrast_follows_envelope_with_measured_luminance_curve(display, study, faces, mode):
    update_settings(study / "rig.toml", mode=mode)
    readings_path = require_shared_path("data/photometer/readings_512x5.csv")
    calibrate_study(display, study, readings_path, "--from-row", "97")
    frames = capture_trial(display, study).target_frames.astype(float)
    if mode == "mono++":
        assert not frames[..., 2].any()
        drive_levels = (256 * frames[..., 0] + frames[..., 1]) / 65535
    else:
        drive_levels = frames[..., 0] / 255
    curve = Calibration.load(study / "display.toml").luminance_cd_m2
    luminance = np.interp(drive_levels, np.linspace(0, 1, len(curve)), curve)
    image = np.pad(faces.pixels[0], 22, constant_values=128) / 128 - 1
    background = luminance[0, 0, 0]
    assert background == pytest.approx(50, rel=0.015)
    assert (luminance[:, image == 0] == background).all()
    slopes = ((luminance / background - 1) * image).sum(axis=(1, 2)) / (image**2).sum()
    np.testing.assert_allclose(slopes, EXPECTED_ENVELOPE, atol=0.005)


def test_colour_channels_are_linearised_and_mono_mode_rejects_colour(display, tmp_path):
    photos = np.random.default_rng(0).integers(40, 140, (12, 30, 44, 3), dtype=np.uint8)
    photos[0, :10] = (150, 60, 20)
    study = psychexp.init(tmp_path / "study", make_finished_set(tmp_path / "set", photos).folder)
    calibrate_study(display, study)
    luminance = compute_crt_luminance(capture_trial(display, study).target_frames / 255)
    background = luminance[0, 0, 0, 0]
    contrasts = luminance[:, 135:165, 128:172] / background - 1
    background_level = StimulusSet.load(study / "stimuli").metadata.background_level
    image = decode_srgb(photos[0] / 255) / decode_srgb(np.array(background_level / 255)) - 1
    slopes = (contrasts * image).sum(axis=(1, 2)) / (image**2).sum(axis=(0, 1))
    np.testing.assert_allclose(slopes, np.tile(EXPECTED_ENVELOPE[:, None], 3), atol=0.01)
    np.testing.assert_allclose(contrasts[60], image, atol=0.04)
    assert (luminance[:, :135] == background).all()
    assert (luminance[:, :, 172:] == background).all()

    update_settings(study / "rig.toml", mode="mono++")
    exit_code, output = wait_for_exit(
        start_psychexp(display, "run", study, "--subject", "a", "--pilot")
    )
    assert exit_code != 0
    assert "Mono++ shows only grey" in output


@pytest.mark.parametrize("mode", ["8-bit", "dithered"])
def test_prepared_colour_image_is_accurate_to_one_code(display, tmp_path, mode):
    study = psychexp.init(tmp_path / "study", make_colour_set(tmp_path, 90).folder)
    update_settings(study / "rig.toml", mode=mode)
    calibrate_study(display, study, write_readings(tmp_path / "readings.csv", noise=0))
    frames = capture_trial(display, study).target_frames
    image = np.asarray(Image.open(study / "stimuli/0.png"), float)
    assert (image[..., 0] - image[..., 2]).max() > 40

    ratios = np.pad(image / image[0, 0], [(105, 105), (105, 105), (0, 0)], constant_values=1)
    contrasts = EXPECTED_ENVELOPE[:, None, None, None] * (ratios[100:200, 100:200] - 1)
    background_code = np.abs(compute_crt_luminance(np.arange(256) / 255) - 50).argmin()
    expected_luminances = compute_crt_luminance(background_code / 255) * (1 + contrasts)
    code_grid = np.linspace(0, 255, 25501)
    expected_codes = np.interp(
        expected_luminances, compute_crt_luminance(code_grid / 255), code_grid
    )
    errors = frames[:, 100:200, 100:200] - expected_codes
    # Rounding adds up to half a code, dithering up to one, and the fitted curve up to 0.05.
    assert np.abs(errors).max() <= (0.55 if mode == "8-bit" else 1.05)
    assert np.abs(np.rint(errors)).max() <= 1
    assert np.abs(errors.mean(axis=(0, 1, 2))).max() < 0.05


@pytest.mark.usefixtures("placeholder_figures")
def test_face_width_in_degrees_is_checked_recorded_and_reported(display, tmp_path):
    study = psychexp.init(tmp_path / "study", make_colour_set(tmp_path, 90).folder)
    update_settings(
        study / "protocol.toml",
        envelope=SHORT_ENVELOPE,
        trials={"faces": 4, "practice": 0},
        appearance={"face_width_deg": 5.0},
    )
    update_settings(study / "rig.toml", width_cm=36, distance_cm=57)
    process = start_psychexp(display, "run", study, "--subject", "a", "--pilot")
    press_keys_until(display, process)
    assert_exits_successfully(process)
    rig_metadata = read_session(next((study / "sessions").iterdir())).header.rig
    width_deg = rig_metadata.width_deg
    assert rig_metadata.face_width_deg == pytest.approx(5, abs=0.04)
    assert 7.5 < width_deg < 8.3
    psychexp.analyze(study, "behaviour", data="pilot")
    report = read_report(study)
    assert f"Images were {width_deg:.1f}° wide and the median face in them 5.0°" in report

    _, output = wait_for_exit(start_psychexp(display, "check", study))
    assert f"wide ({width_deg:.1f}°)" in output
    assert "wide (5.0°)" in output
    update_settings(study / "rig.toml", mode="mono++")
    exit_code, output = wait_for_exit(start_psychexp(display, "check", study))
    assert exit_code != 0
    assert "FAIL stimuli: Mono++ shows only grey" in output


@pytest.mark.skipif(os.name != "posix", reason="POSIX signals")
def test_killed_session_resumes_without_losing_trials(display, study):
    update_settings(
        study / "protocol.toml", envelope=SHORT_ENVELOPE, trials={"faces": 16, "practice": 0}
    )
    trials = kill_and_resume(
        study,
        lambda: start_psychexp(display, "run", study, "--subject", "k", "--pilot"),
        lambda process, condition: press_keys_until(display, process, condition),
        kill_count=3,
        rng=np.random.default_rng(0),
        max_delay_s=0.5,
    )
    assert len(trials) == 16


def type_readings(display, process):
    """Type the simulated display's luminance for each patch, until `process` exits."""
    client = XClient(display)
    typed_codes = set()
    while process.poll() is None:
        screenshot = client.read_pixels(800, 600)[..., 0]
        patch_code = screenshot[300, 400]
        caption_area = screenshot[420:]
        has_caption = np.median(caption_area) == 153 and caption_area.min() < 50
        if has_caption and patch_code not in typed_codes:
            typed_codes.add(patch_code)
            for character in f"{compute_crt_luminance(patch_code / 255):.2f}":
                client.tap_key("period" if character == "." else character)
            client.tap_key("Return")
        time.sleep(0.02)
    client.display.close()


def write_photometer_plugin(directory):
    """Write a distribution whose entry point declares the photometer `Meter`."""
    (directory / "meter.py").write_text(PLUGIN_SOURCE)
    dist_info = directory / "meter-1.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Name: meter\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text("[psychopy.hardware.meter]\nMeter = meter:Meter\n")


def test_typed_calibration_is_verified_by_plugin_photometer(display, study, tmp_path, monkeypatch):
    process = start_psychexp(display, "calibrate", study, "--levels", "9")
    type_readings(display, process)
    assert_exits_successfully(process)
    curve = np.array(Calibration.load(study / "display.toml").luminance_cd_m2)
    expected_curve = compute_crt_luminance(np.linspace(0, 1, len(curve)))
    np.testing.assert_allclose(curve[300:], expected_curve[300:], rtol=0.01)

    write_photometer_plugin(tmp_path)
    tests_directory = Path(__file__).parents[1]  # the plugin imports `support` from there
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{tests_directory}")
    process = start_psychexp(display, "calibrate", study, "--verify", "--photometer", "Meter")
    assert_exits_successfully(process)
    assert Calibration.load(study / "display.toml").verification_error < 0.01
