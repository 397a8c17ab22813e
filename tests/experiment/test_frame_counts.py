"""A duration halfway between two frame counts always gives the lower one."""

import pytest
from support.session_factories import build_header

from psychexp.experiment.controller import start_schedule
from psychexp.experiment.durations import check_durations
from psychexp.experiment.loop import RigPresenter
from psychexp.experiment.rig import KeyPress
from psychexp.experiment.virtual import VirtualRig
from psychexp.sessions.reader import read_session
from psychexp.sessions.writer import SessionWriter

LABELS = {f"face{index}": "ab"[index % 2] for index in range(24)}


@pytest.mark.parametrize(
    ("refresh_hz", "duration_ms", "expected_frames"),
    [
        (74.97, 100, 7),
        (75, 100, 7),
        (75.03, 100, 7),
        (75.03, 500, 37),
        (85.02, 100, 8),
        (60.01, 25, 1),
        (75.03, 105, 8),
        (59.94, 10_000, 599),
    ],
)
def test_check_and_presenter_agree_on_frame_count(
    tmp_path, refresh_hz, duration_ms, expected_frames
):
    envelope = {"rise_ms": 0, "plateau_ms": duration_ms, "fall_ms": 0}
    header = build_header(24, LABELS, envelope=envelope)
    finding = check_durations(header.protocol, 1 / refresh_hz).finding
    assert f"face {duration_ms} ms is {expected_frames} frame" in finding

    rig = VirtualRig(lambda trial: [KeyPress("f", 0.4), KeyPress("2", 0.6)], "space", refresh_hz)
    with SessionWriter.create(tmp_path, header) as writer:
        RigPresenter(rig, start_schedule(header, None), writer).run()
    trials = read_session(writer.session.path).trials
    assert [round(trial["duration"] * refresh_hz) for trial in trials] == [expected_frames] * 24
