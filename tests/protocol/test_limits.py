"""Limits on the counts and durations in protocol.toml, and the counts that `init` reports."""

import pytest
from support.fake_lab import update_settings

import psychexp
from psychexp import UserError
from psychexp.sessions.header import Header
from psychexp.workflows.study import Study

NOISE_SEGMENT = {"kind": "noise", "duration_ms": 100}


@pytest.mark.parametrize(
    ("sections", "setting"),
    [
        ({"trials": {"sessions": 10_000_000}}, "trials.sessions"),
        ({"trials": {"break_every": 10**12}}, "trials.break_every"),
        ({"trials": {"feedback_ms": 1e12}}, "trials.feedback_ms"),
        ({"trials": {"deadline_ms": 1e12}}, "trials.deadline_ms"),
        ({"envelope": {"plateau_ms": 1e12}}, "envelope.plateau_ms"),
        ({"envelope": {"jitter_ms": 1e12}}, "envelope.jitter_ms"),
        ({"appearance": {"mean_luminance_cd_m2": 1e9}}, "appearance.mean_luminance_cd_m2"),
        ({"segments": [NOISE_SEGMENT | {"duration_ms": 1e12}]}, "segments.0.duration_ms"),
        ({"block_segments": [NOISE_SEGMENT | {"seed": 2**63}]}, "block_segments.0.seed"),
    ],
)
def test_setting_above_limit_is_refused(study, tmp_path, sections, setting):
    update_settings(study / "protocol.toml", **sections)
    with pytest.raises(UserError, match=f"{setting} is limited to"):
        Study(study).make_planner()
    with pytest.raises(UserError, match=f"{setting} is limited to"):
        psychexp.init(tmp_path / "new", protocol=study / "protocol.toml", categories=["a", "b"])


def test_header_accepts_session_count_above_limit(study):
    protocol = Study(study).protocol.model_dump()
    protocol["trials"]["sessions"] = 10_000_000
    values = {"subject": "1", "session": 1, "origin": "person", "planned_trials": 1}
    header = Header.build(values | {"protocol": protocol}, "header")
    assert header.protocol.trials.sessions == 10_000_000


def test_init_reports_default_only_for_count_that_changed(study, faces, tmp_path):
    update_settings(study / "protocol.toml", trials={"faces": 24, "practice": 40})
    messages = []
    psychexp.init(tmp_path / "new", faces.folder, study / "protocol.toml", say=messages.append)
    assert messages == [
        "The set has 48 images, so each subject gets 24 test trials and 12 for practice (not 40)."
    ]
