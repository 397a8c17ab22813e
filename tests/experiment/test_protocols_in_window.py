"""Each built-in protocol, shortened, in a real window with keys injected at the X server."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tomlkit
from support.fake_lab import press_keys_until, read_complete_trials, update_settings, wait_for_exit

import psychexp
from psychexp.files.colour import decode_srgb
from psychexp.stimuli.sets import StimulusSet

pytestmark = [pytest.mark.window, pytest.mark.xdist_group("protocols")]

TWO_MODELS = {"models": ["prototype", "svm"], "representations": ["pixels"]}
PROTOCOLS_WITH_BUILT_IN_STIMULI = ("shepard", "threshold", "adaptation")
# Protocol name → (settings overrides, expected trial count).
SHORT_PROTOCOLS = {
    "masked": ({"trials": {"faces": 8}}, 8),
    "inversion": ({"trials": {"faces": 4}}, 4),
    "adaptation": ({"schedule": {"trials_per_track": 2}}, 4),
    "threshold": ({"schedule": {"trials_per_track": 4}}, 4),
    "informative": ({"trials": {"faces": 6}, "schedule": TWO_MODELS}, 6),
    "shepard": ({"trials": {"blocks": 3, "repeats": 1}}, 24),
}


def create_short_study(directory, protocol_name, faces):
    stimuli = None if protocol_name in PROTOCOLS_WITH_BUILT_IN_STIMULI else faces.folder
    study = psychexp.init(directory / protocol_name, stimuli, protocol_name, seed=1, say=len)
    path = study / "protocol.toml"
    document = tomlkit.parse(path.read_text(encoding="utf-8"))
    for segment in (*document.get("segments", ()), *document.get("block_segments", ())):
        if segment["kind"] != "face":
            segment.update(duration_ms=50, jitter_ms=0, rise_ms=0, fall_ms=0)
    path.write_text(tomlkit.dumps(document), encoding="utf-8")
    update_settings(path, trials={"practice": 0, "feedback_ms": 50}, envelope={"blank_ms": 50})
    overrides, _ = SHORT_PROTOCOLS[protocol_name]
    update_settings(path, **overrides)
    update_settings(study / "rig.toml", mode="8-bit")
    # Which of the cycling keys answers a trial depends on timing, so any pattern can occur.
    update_settings(study / "analysis.toml", exclude={"one_answer": False, "below_chance": False})
    return study


@pytest.fixture(scope="module")
def studies(display, faces, tmp_path_factory):
    """The directory of a study with one pilot session, by protocol name."""
    directory = tmp_path_factory.mktemp("protocols")
    study_paths = {name: create_short_study(directory, name, faces) for name in SHORT_PROTOCOLS}
    process = subprocess.Popen(
        [sys.executable, Path(__file__).with_name("protocols_probe.py"), *study_paths.values()],
        env=os.environ | {"DISPLAY": display, "LP_NUM_THREADS": "0"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    press_keys_until(display, process)
    exit_code, output = wait_for_exit(process)
    assert exit_code == 0, output
    return study_paths


@pytest.mark.parametrize("protocol_name", SHORT_PROTOCOLS)
@pytest.mark.usefixtures("placeholder_figures")
def test_protocol_records_all_trials_and_produces_report(studies, protocol_name):
    study = studies[protocol_name]
    _, expected_trial_count = SHORT_PROTOCOLS[protocol_name]
    trials = psychexp.analyze(study, "behaviour", data="pilot").tables["trials"]
    assert len(trials) == expected_trial_count
    assert trials.response.ne("").all()
    assert f"{protocol_name}:" in (study / "results/report.html").read_text(encoding="utf-8")


def test_target_lasts_exact_frame_count_and_mask_follows_immediately(studies):
    study = studies["masked"]
    luminances = decode_srgb(np.load(study / "frames.npy") / 255)
    contrast_frames = luminances / luminances[-1, 0, 0] - 1
    stimuli = StimulusSet.load(study / "stimuli")
    crops = dict(zip(stimuli.manifest.stimulus, stimuli.pixels[:, 64:192, 64:192], strict=True))
    frame_counts_by_duration = {}
    distinct_masks = set()
    for trial in read_complete_trials(study):
        target = crops[trial["stimulus"]] / 128 - 1
        max_errors = np.abs(contrast_frames - target).max(axis=(1, 2))
        target_indices = np.flatnonzero(max_errors < 0.02)
        assert (np.diff(target_indices) == 1).all()
        assert not contrast_frames[target_indices[0] - 1].any()
        duration_ms = trial["conditions"]["duration_ms"]
        frame_counts_by_duration.setdefault(duration_ms, set()).add(len(target_indices))

        mask_index = target_indices[-1] + 1
        mask, *mask_repeats, frame_after_mask = contrast_frames[mask_index : mask_index + 4]
        assert mask.std() > 0.5 * target.std()
        assert (mask_repeats == mask).all()
        assert (frame_after_mask != mask).any()
        distinct_masks.add(mask.tobytes())
    assert frame_counts_by_duration == {"17": {1}, "33": {2}, "50": {3}, "100": {6}}
    assert len(distinct_masks) == 8
