"""Fitting, storing and verifying a display's luminance curve."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from support.fake_lab import compute_crt_luminance, write_readings
from support.shared_data import require_shared_path

import psychexp
from psychexp import UserError
from psychexp.experiment.preflight import check_calibration
from psychexp.rendering.luminance import CURVE_LEVELS, fit_luminance_curve, read_photometer_readings
from psychexp.rendering.settings import Calibration, DisplayState, RigSettings

REAL_READINGS_PATH = "data/photometer/readings_512x5.csv"
LAST_DRIFTING_ROW = 96  # the real readings are stable after this row
FIRST_COMPARED_INDEX = 300  # in CURVE_LEVELS; near black, relative errors are large
EXPIRED_AGE_DAYS = 91  # one day more than the default maximum age of a calibration


@pytest.fixture(autouse=True)
def mock_missing_psychopy(monkeypatch):
    monkeypatch.setattr("psychexp.experiment.lab.find_spec", lambda name: None)


def test_calibrate_rejects_real_readings_with_drift(study):
    with pytest.raises(UserError, match=r"after about row 9[4-8].*re-measure"):
        psychexp.calibrate(study, require_shared_path(REAL_READINGS_PATH))
    assert not (study / "display.toml").exists()


def test_curve_predicts_held_out_real_readings():
    path = require_shared_path(REAL_READINGS_PATH)
    readings = read_photometer_readings(path).query(f"row > {LAST_DRIFTING_ROW}")
    raw_rows = np.loadtxt(path, skiprows=1)
    errors = []
    for fold in range(5):
        is_held_out = readings.row % 5 == fold
        fit = fit_luminance_curve(readings[~is_held_out])
        assert fit.drift is None
        held_out_rows = raw_rows[readings.row[is_held_out] - 1]
        predicted_cd_m2 = np.interp(held_out_rows[:, :1], CURVE_LEVELS, fit.luminance_cd_m2)
        measured_cd_m2 = held_out_rows[:, 1:]
        relative_errors = np.abs(predicted_cd_m2 / measured_cd_m2.clip(1e-9) - 1)
        errors += relative_errors[measured_cd_m2 > 1].tolist()
    assert np.median(errors) < 0.002
    assert np.quantile(errors, 0.95) < 0.005


@pytest.mark.parametrize("level_count", [9, 17, 33, 256])
@pytest.mark.parametrize("seed", range(5))
def test_curve_is_recovered_despite_outlier(level_count, seed):
    rng = np.random.default_rng(seed)
    levels = rng.permutation(np.linspace(0, 1, level_count))
    readings = pd.DataFrame({"row": np.arange(level_count) + 1, "level": levels})
    readings["luminance"] = compute_crt_luminance(levels) * (
        1 + 0.001 * rng.normal(size=level_count)
    )
    assert not fit_luminance_curve(readings).readings.outlier.any()

    outlier_index = rng.choice(np.flatnonzero((levels > 0.3) & (levels < 0.9)))
    readings.loc[outlier_index, "luminance"] *= rng.choice([0.1, 9])
    fit = fit_luminance_curve(readings)
    assert fit.drift is None
    assert fit.readings.index[fit.readings.outlier].tolist() == [outlier_index]
    np.testing.assert_allclose(
        fit.luminance_cd_m2[FIRST_COMPARED_INDEX:],
        compute_crt_luminance(CURVE_LEVELS)[FIRST_COMPARED_INDEX:],
        rtol=0.01,
    )


def test_gradual_drift_is_detected(tmp_path):
    readings = read_photometer_readings(write_readings(tmp_path / "readings.csv"))
    readings["luminance"] *= np.linspace(0.95, 1, len(readings))
    assert fit_luminance_curve(readings).drift.change > 0.01


def test_calibration_is_saved_and_verified(study):
    calibration = psychexp.calibrate(study, write_readings(study / "readings.csv"))
    assert Calibration.load(study / "display.toml") == calibration
    path = study / "verification.csv"
    write_readings(path, 9)
    verified_calibration = psychexp.calibrate(study, path, verify=True)
    assert verified_calibration.verified

    write_readings(path, 9, noise=0.1)
    with pytest.raises(UserError, match="off its curve"):
        psychexp.calibrate(study, path, verify=True)


@pytest.fixture
def calibration(study):
    state = DisplayState(machine="a", screen=0, mode="8-bit", resolution_px=(8, 6), refresh_hz=85)
    calibration = psychexp.calibrate(study, write_readings(study / "readings.csv"))
    return calibration.model_copy(update={"state": state})


def test_calibration_check_fails_for_other_display_state(calibration):
    state = calibration.state
    assert all(check.passed for check in check_calibration(calibration, state, RigSettings()))

    other_values = {"machine": "b", "mode": "mono++", "gamma_ramp": "x", "refresh_hz": 60}
    for field, value in other_values.items():
        other_state = state.model_copy(update={field: value})
        state_check = check_calibration(calibration, other_state, RigSettings())[0]
        assert not state_check.passed
        assert field in state_check.finding


def test_calibration_check_fails_for_expired_calibration(calibration):
    expired_calibration = calibration.model_copy(
        update={"measured": date.today() - timedelta(days=EXPIRED_AGE_DAYS)}
    )
    age_check = check_calibration(expired_calibration, calibration.state, RigSettings())[1]
    assert not age_check.passed
