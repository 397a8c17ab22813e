"""The logic that exists in both Python and the player must give the same results in both."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from support.design_studies import create_study
from support.shared_data import REPOSITORY_ROOT
from support.web_client import ScriptedParticipant, create_direct_transport

from psychexp.experiment.controller import start_schedule
from psychexp.experiment.loop import RigPresenter
from psychexp.experiment.response_collection import (
    SIMULTANEOUS_PRESS_S,
    KeyResponseCollector,
    ResponseRules,
)
from psychexp.experiment.rig import KeyPress
from psychexp.experiment.stimulus_images import create_renderer
from psychexp.experiment.virtual import VirtualRig
from psychexp.experiment.web.settings import load_online_settings
from psychexp.protocol.segments import BlankSegment
from psychexp.sessions.store import MemoryStore
from psychexp.workflows.online.service import StudyService
from psychexp.workflows.study import Study

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")


def run_in_player(function_name, cases):
    """Return the result of the function in tests/player/shared_cases.js for each of `cases`."""
    command = ["node", REPOSITORY_ROOT / "tests/player/shared_cases.js", function_name]
    return json.loads(subprocess.check_output(command, input=json.dumps(cases).encode()))


def open_pilot(directory, **display):
    study = Study(directory)
    service = StudyService(study, load_online_settings(directory), is_pilot=True, say=len)
    participant = ScriptedParticipant(create_direct_transport(service))
    participant.display = display
    return study, participant.open_session()


def test_envelopes_are_equal():
    rng = np.random.default_rng(0)
    cases = []
    expected_contrasts = []
    for _ in range(1000):
        rise_ms, plateau_ms, fall_ms = (rng.uniform(0, 500, 3) * rng.integers(0, 2, 3)).tolist()
        duration_ms = rise_ms + fall_ms + plateau_ms + 4
        envelope = {"duration_ms": duration_ms, "rise_ms": rise_ms, "fall_ms": fall_ms}
        time_ms = rng.uniform(-10, duration_ms + 10)
        cases.append([envelope, time_ms])
        expected_contrasts.append(BlankSegment(**envelope).compute_envelope(time_ms / 1000))
    assert run_in_player("evaluateEnvelope", cases) == pytest.approx(expected_contrasts, abs=1e-9)


def test_response_is_complete_at_the_same_times():
    rng = np.random.default_rng(1)
    cases = []
    expected_states = []
    for _ in range(2000):
        deadline_ms = rng.choice([None, 150.0])
        rules = ResponseRules(
            (str(rng.choice(["f", ""])), "j"),
            ("1", "2") if rng.integers(2) else (),
            (deadline_ms or np.inf) / 1000,
        )
        times_ms = np.sort(rng.uniform(-50, 250, rng.integers(5))).tolist()
        events = [{"source": rng.choice(list("fj12x")), "time_ms": time} for time in times_ms]
        poll_time_ms = max([0, *times_ms]) + rng.uniform(0, 60)
        collector = KeyResponseCollector(rules, 0)
        for event in events:
            collector.add_key_press(KeyPress(event["source"], event["time_ms"] / 1000))
        expected_states.append(collector.is_complete(poll_time_ms / 1000))
        player_rules = {
            "response_inputs": list(filter(None, rules.response_keys)),
            "confidence_inputs": rules.confidence_keys,
            "deadline_ms": deadline_ms,
            "simultaneous_press_ms": 1000 * SIMULTANEOUS_PRESS_S,
            "max_event_count": 1,
        }
        cases.append([player_rules, events, poll_time_ms])
    assert 0.2 < np.mean(expected_states) < 0.8
    assert run_in_player("checkCompletion", cases) == expected_states


class RecordingRig(VirtualRig):
    """Lists the segment and the contrast of every frame, and skips none."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.frames_by_trial = []

    def prepare_trial(self, trial):
        super().prepare_trial(trial)
        self.frames_by_trial.append([])

    def show_segment(self, index, contrast):
        self.frames_by_trial[-1].append([index, contrast])
        return super().show_segment(index, contrast)

    def advance_clock(self, until):
        return super().advance_clock(until) if np.isinf(until) else 0


@pytest.mark.parametrize("refresh_hz", [59.94, 75, 120, 144, 240])
@pytest.mark.parametrize("ending", ["planned", "until_response", "immediate_feedback"])
def test_frames_equal_those_of_the_lab(tmp_path, refresh_hz, ending):
    segments = [
        {"kind": "fixation", "duration_ms": 100, "jitter_ms": 100},
        {"kind": "face"},
        {"kind": "noise", "duration_ms": 100, "rise_ms": 30},
    ]
    envelope = {"rise_ms": 90, "plateau_ms": 100, "fall_ms": 110}
    envelope["until_response"] = ending == "until_response"
    trials = {"faces": 12, "feedback": True, "immediate_feedback": ending == "immediate_feedback"}
    create_study(tmp_path, segments=segments, envelope=envelope, trials=trials)
    study, participant = open_pilot(tmp_path, frame_ms=1000 / refresh_hz)
    rts_ms = np.random.default_rng(2).uniform(10, 450, 12).tolist()
    cases = []
    for rt_ms in rts_ms:
        cases.append([participant.answer["step"], participant.setup["frame_ms"], rt_ms])
        participant.take_steps(1)
    (header,) = study.read_headers().values()
    store = MemoryStore(header)

    def respond(trial):
        return [KeyPress(header.keys[0], rts_ms[len(store.trials)] / 1000)]

    rig = RecordingRig(respond, "space", refresh_hz)
    RigPresenter(rig, start_schedule(header, study.stimuli), store).run()
    for frames, expected in zip(
        run_in_player("listFrames", cases), rig.frames_by_trial, strict=True
    ):
        np.testing.assert_allclose(frames, expected, atol=1e-6)


def test_pixels_have_the_mean_of_the_lab_renderer_even_at_low_contrast(tmp_path):
    study, participant = open_pilot(create_study(tmp_path, appearance={"contrast": 0.9}))
    (header,) = study.read_headers().values()
    (encoded_bitmap,) = participant.answer["step"]["bitmaps"]
    contrasts = [0, 0.02, 0.3, 1]
    cases = [[participant.setup, encoded_bitmap, contrast] for contrast in contrasts]
    renderer = create_renderer(study.stimuli, study.protocol.appearance)
    names = list(study.stimuli.manifest.stimulus)
    levels = study.stimuli.image(names.index(header.plan[0].stimulus))
    bitmap = renderer.prepare_bitmap(levels, renderer.contrasts)
    for contrast, frames in zip(contrasts, run_in_player("renderFrames", cases), strict=True):
        lab_frames = np.array([renderer.render_frame(bitmap, contrast).flatten() for _ in frames])
        assert np.abs(frames - lab_frames.astype(int)).max() <= 1
        # Each mean of 400 frames has a standard error of at most 0.025 codes.
        assert np.abs(np.mean(frames, axis=0) - lab_frames.mean(axis=0)).max() < 0.15
