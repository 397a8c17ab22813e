"""Keyboard layouts, other platforms, multiple screens, photometers and hardware failures."""

import json
import subprocess

import numpy as np
import pytest
from support.fake_lab import (
    SHORT_ENVELOPE,
    XClient,
    compute_crt_luminance,
    press_keys_until,
    read_complete_trials,
    run_probe_script,
    run_x_server,
    start_psychexp,
    update_settings,
    wait_for_exit,
)
from support.fake_photometers import REPLY_FUNCTIONS

import psychexp
from psychexp.sessions.reader import read_session

pytestmark = [pytest.mark.window, pytest.mark.xdist_group("platforms")]


def create_short_study(directory, faces, **sections):
    study = psychexp.init(directory / "study", faces.folder, seed=1, say=len)
    update_settings(
        study / "protocol.toml",
        envelope=SHORT_ENVELOPE,
        trials={"faces": 4, "practice": 0},
        **sections,
    )
    return study


def run_probe(display, script_name, study):
    """Run a probe script on `study`, and return its results and, under "study", that path."""
    run_probe_script(display, script_name, study)
    return json.loads((study / "results.json").read_text()) | {"study": study}


def test_french_layout_works_on_second_x_screen_and_ambiguous_layouts_fail(faces, tmp_path):
    key_settings = {"categories": ["a", "q"], "counterbalance": False}
    study = create_short_study(tmp_path, faces, keys=key_settings)
    update_settings(study / "rig.toml", screen=1, assume_srgb=True)
    with run_x_server((320, 240), (640, 480)) as display:
        subprocess.run(["setxkbmap", "-display", display, "fr"], check=True)
        client = XClient(display)
        assert client.display.keysym_to_keycode(ord("a")) == 24  # the key code of the US Q
        client.display.close()
        process = start_psychexp(display, "run", study, "--subject", "1")
        press_keys_until(display, process, keys=("space", "a", "2"))
        exit_code, output = wait_for_exit(process)
        assert exit_code == 0, output
        responses = [
            (trial["key"], trial["response"], trial["confidence"])
            for trial in read_complete_trials(study)
        ]
        assert responses == [("a", "female", 2)] * 4
        (session_path,) = (study / "sessions").iterdir()
        assert read_session(session_path).header.rig.resolution_px == (640, 480)

        subprocess.run(["setxkbmap", "-display", display, "us,fr"], check=True)
        exit_code, output = wait_for_exit(start_psychexp(display, "run", study, "--subject", "2"))
        assert exit_code != 0
        assert "layouts put a, q in different places" in output


@pytest.fixture(scope="module")
def photometer_results(display, faces, tmp_path_factory):
    study = create_short_study(tmp_path_factory.mktemp("photometers"), faces)
    return run_probe(display, "photometers_probe", study)


@pytest.mark.parametrize("model", REPLY_FUNCTIONS)
def test_photometer_measures_curve_and_fails_when_disconnected(photometer_results, model):
    curve = np.array(photometer_results[model])
    expected_curve = compute_crt_luminance(np.linspace(0, 1, len(curve)))
    np.testing.assert_allclose(curve[300:], expected_curve[300:], rtol=0.01)
    assert f"The {model} does not answer" in photometer_results[f"{model} disconnected"]


@pytest.fixture(scope="module")
def platform_results(display, faces, tmp_path_factory):
    study = create_short_study(tmp_path_factory.mktemp("platforms"), faces)
    return run_probe(display, "platforms_probe", study)


def test_key_names_follow_layout_on_windows_and_macos(platform_results):
    assert platform_results["Windows keys"] == ["z", "ö"]
    assert platform_results["macOS keys"] == ["a", "q"]


def test_typed_reading_accepts_numpad_and_rejects_invalid_key(platform_results):
    assert platform_results["numpad reading"] == 12.5
    assert platform_results["corrected reading"] == 12.5


def test_keyboard_check_names_missing_macos_permission(platform_results):
    assert platform_results["no permission"].startswith("FAIL")
    assert "Input Monitoring" in platform_results["no permission"]


def test_window_flips_on_macos_without_display_link(platform_results):
    assert platform_results["macOS 13 has vsync"]


def test_halved_refresh_rate_and_unreadable_gamma_ramp_fail_checks(platform_results):
    checks = platform_results["faulty display checks"]
    assert checks["refresh rate"].startswith("FAIL refresh rate: 60.0 Hz")
    assert checks["gamma ramp"].startswith("FAIL")


def test_calibration_without_vsync_stores_nominal_refresh_rate(platform_results):
    assert platform_results["stored refresh rate"] == 60
    checks = platform_results["calibrated display checks"]
    assert not [line for line in checks.values() if line.startswith("FAIL")]


@pytest.mark.parametrize("exit_cause", ["escape", "crash"])
def test_early_exit_resets_trigger_garbage_collector_and_priority(platform_results, exit_cause):
    assert platform_results[f"{exit_cause} triggers"] in ([1, 0], [2, 0])
    assert platform_results[f"{exit_cause} gc enabled"] is True
    assert platform_results[f"{exit_cause} priority requests"] == [True, False]


def test_disconnected_trigger_box_stops_session_after_saving_trial(platform_results):
    assert "trigger box" in platform_results["disconnected error"]
    assert platform_results["disconnected trial count"] == 1


@pytest.mark.usefixtures("placeholder_figures")
def test_report_warns_of_assumed_srgb_and_changed_gamma_ramp(platform_results):
    study = platform_results["study"]
    update_settings(study / "analysis.toml", exclude={"one_answer": False})
    warnings = " ".join(psychexp.analyze(study, "behaviour").problems)
    assert "assumed to follow sRGB" in warnings
    assert "ramp changed during sub-gamma" in warnings
    assert "sub-disconnected" not in warnings
    report = (study / "results/report.html").read_text(encoding="utf-8")
    assert "The display was not measured, and was assumed to follow sRGB." in report
