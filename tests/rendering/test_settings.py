"""The rig's geometry and nominal refresh rate."""

import pytest

from psychexp.experiment.preflight import RefreshTiming, check_refresh_rate
from psychexp.rendering.settings import RigSettings


@pytest.mark.parametrize(
    ("measured_hz", "nominal_hz", "expected_status"),
    [
        (59.94, 60, "ok"),
        (60, 120, "FAIL"),
        (30, 60, "FAIL"),
        (30, None, "FAIL"),
        (60, None, "note"),
    ],
)
def test_rate_check_fails_at_half_of_nominal_rate(measured_hz, nominal_hz, expected_status):
    check = check_refresh_rate(RefreshTiming(1 / measured_hz, 0, 0, True), nominal_hz)
    assert str(check).startswith(expected_status)


def test_degrees_and_pixels_convert_in_both_directions():
    settings = RigSettings(width_cm=40, distance_cm=57.29)
    assert settings.degrees_to_px(2, 1000) == 50
    assert settings.px_to_degrees(50, 1000) == pytest.approx(2, abs=1e-3)
