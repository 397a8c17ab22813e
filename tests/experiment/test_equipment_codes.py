"""Status codes of simulated photometers, and key codes that PsychoPy misnames."""

import json

import pytest
from support.fake_lab import run_probe_script

pytestmark = [pytest.mark.window, pytest.mark.xdist_group("equipment_codes")]


@pytest.fixture(scope="module")
def probe_results(display, tmp_path_factory):
    path = tmp_path_factory.mktemp("codes") / "results.json"
    run_probe_script(display, "equipment_codes_probe", path)
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("PR650 low light", "0.42"),
        ("PR650 weak light", "0.0"),
        ("PR650 no sync once", "12.5"),
        ("PR650 no sync", "nan"),
        ("PR655 weak light", "0.0"),
        ("PR655 padded weak light", "0.0"),
        ("PR655 error with stale data", "nan"),
        ("PR655 ends commands with CR", True),
        ("Windows keys", ["lshift", "rshift"]),
        ("macOS keys", ["lshift", "rshift", "capslock"]),
    ],
)
def test_device_code_is_decoded(probe_results, case, expected):
    assert probe_results[case] == expected


def test_pr650_with_other_units_is_rejected(probe_results):
    assert "units code 1; expected 0" in probe_results["PR650 units"]
