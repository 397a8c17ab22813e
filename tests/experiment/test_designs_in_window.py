"""Each example design, shortened, in a real window with keys and clicks from the X server."""

import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image
from support.example_studies import EXAMPLE_NAMES, create_example_study, shorten_study
from support.fake_lab import (
    SCREEN_PX,
    read_complete_trials,
    replace_settings,
    run_probe_script,
    update_settings,
)

import psychexp
from psychexp.files.colour import decode_srgb
from psychexp.sessions.reader import read_session
from psychexp.workflows.study import Study

pytestmark = [pytest.mark.window, pytest.mark.xdist_group("designs")]

ARRAY_WIDTH_PX = 128
ARRAY_PITCH_PX = 160


def create_array_study(directory, faces):
    """Return a study in which the subject clicks on one of 12 images."""
    study = psychexp.init(directory / "array", faces.folder, "rating", seed=1, say=len)
    images = ["{face}", *11 * ["{any}"]]
    replace_settings(
        study,
        response={"kind": "choice", "device": "mouse"},
        appearance={"width_px": ARRAY_WIDTH_PX},
        envelope={"images": images, "grid": [3, 4], "gap": 0.25},
        trials={"faces": 4, "practice": 0},
    )
    return study


@pytest.fixture(scope="module")
def studies(display, faces, tmp_path_factory):
    """The directory of a study with one pilot session, by name."""
    directory = tmp_path_factory.mktemp("designs")
    paths = {name: create_example_study(name, directory) for name in EXAMPLE_NAMES}
    paths["array"] = create_array_study(directory, faces)
    for path in paths.values():
        shorten_study(path)
        update_settings(path / "rig.toml", mode="8-bit")
    paths["refusal"] = shutil.copytree(paths["composite"], directory / "refusal")
    run_probe_script(display, "designs_probe", *paths.values())
    return paths


def read_contrasts(path):
    """Return the Weber contrast of each pixel of a saved screen."""
    luminances = decode_srgb(np.asarray(Image.open(path))[..., 0] / 255)
    return luminances / luminances[0, 0] - 1


def compute_mismatch(screen, study, stimulus, centre_px, width_px):
    """Return the largest difference in contrast between `stimulus` and the screen at a point."""
    stimuli = Study(study).stimuli
    image = stimuli.pixels[stimuli.manifest.stimulus.tolist().index(stimulus)]
    image = cv2.resize(image, (width_px, width_px), interpolation=cv2.INTER_AREA)
    left_px, top_px = np.array(SCREEN_PX) // 2 + centre_px - width_px // 2
    region = screen[top_px : top_px + width_px, left_px : left_px + width_px]
    return np.abs(region - (image / stimuli.metadata.background_level - 1)).max()


@pytest.mark.parametrize("name", [*EXAMPLE_NAMES, "array"])
def test_session_records_each_injected_response(studies, name):
    study = studies[name]
    (path,) = (study / "sessions").glob("*.jsonl")
    session = read_session(path)
    intended = json.loads((study / "intended.json").read_text())
    assert session.last_record["how"] == "completed"
    assert len(session.trials) == session.header.planned_trials >= 4
    for trial, (index, confidence_index) in zip(session.trials, intended, strict=True):
        protocol = session.header.protocol.get_phase_protocol(trial.get("conditions", {}))
        responses = protocol.task.options or trial["stimulus"].split("|")
        if protocol.task.scale:
            responses = [str(point) for point in range(1, 10)]
        assert trial["response"] == responses[index]
        assert (trial["rt"] is None) == (trial["response"] == "no-go")
        if confidence_index is not None:
            assert trial["confidence"] == confidence_index + (0 if protocol.confidence else 1)


def test_typed_answers_are_checked_and_stored(studies):
    (path,) = (studies["composite"] / "sessions").glob("*.jsonl")
    assert read_session(path).answers == {"age": "31", "handedness": "right"}


def test_refusal_of_consent_stores_nothing(studies):
    study = studies["refusal"]
    assert json.loads((study / "intended.json").read_text()) == "refused"
    assert not list((study / "sessions").iterdir())
    assert not any(path.stat().st_size for path in (study / ".locks").rglob("*.json"))


def test_array_shows_each_recorded_image_at_its_position(studies):
    study = studies["array"]
    for trial in read_complete_trials(study):
        (path,) = study.glob(f"screens/*-trial-{trial['trial']}.png")
        screen = read_contrasts(path)
        names = trial["stimulus"].split("|")
        assert len(set(names)) == 12
        for index, name in enumerate(names):
            centre_px = ARRAY_PITCH_PX * np.array([index % 4 - 1.5, index // 4 - 1])
            mismatch = compute_mismatch(screen, study, name, centre_px.astype(int), ARRAY_WIDTH_PX)
            assert mismatch < 0.02


def test_table_positions_the_target(studies):
    study = studies["reversal"]
    trials = [trial for trial in read_complete_trials(study) if trial["response"] == "go"]
    assert trials
    for trial in trials:
        (path,) = study.glob(f"screens/*-trial-{trial['trial']}.png")
        offset = [float(trial["conditions"]["x"]), -float(trial["conditions"]["y"])]
        centre_px = np.rint(256 * np.array(offset)).astype(int)
        assert (
            compute_mismatch(read_contrasts(path), study, trial["stimulus"], centre_px, 256) < 0.03
        )
