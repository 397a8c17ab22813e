"""Each built-in protocol, shortened, in Chromium and through to a report."""

import shutil
import tomllib

import pytest
import tomlkit
from support.design_studies import create_mixed_study
from support.fake_lab import read_complete_trials, update_settings
from support.shared_data import REPOSITORY_ROOT
from support.web_browser import BrowserParticipant, launch_chromium
from support.web_server import COMPLETION_CODE, enable_collection, run_server

import psychexp
from psychexp.experiment.controller import start_schedule
from psychexp.experiment.enrollment import make_header
from psychexp.experiment.loop import RigPresenter
from psychexp.experiment.rig import KeyPress
from psychexp.experiment.virtual import VirtualRig
from psychexp.protocol.inputs import list_confidence_inputs
from psychexp.seeds import derive_seed
from psychexp.sessions.store import MemoryStore
from psychexp.workflows.next_session import find_next_session, open_roster, plan_session
from psychexp.workflows.study import Study

pytestmark = [pytest.mark.browser, pytest.mark.slow]

PROTOCOL_NAMES = sorted(path.stem for path in (REPOSITORY_ROOT / "protocols").glob("*.toml"))
BRIEF_ENVELOPE = {"rise_ms": 0, "plateau_ms": 100, "fall_ms": 0, "blank_ms": 50}
SHORT_COUNTS = {"faces": 6, "practice": 0, "blocks": 1, "repeats": 1, "feedback_ms": 50}
OVERRIDES = {
    "adaptation": {"schedule": {"trials_per_track": 2}},
    "go-no-go": {"trials": {"faces": 10, "deadline_ms": 400}},
    "informative": {"schedule": {"models": ["prototype", "svm"], "representations": ["pixels"]}},
    "inversion": {"trials": {"faces": 4}},
    "masked": {"trials": {"faces": 8}},
    "matching": {"trials": {"faces": 4}},
    "shepard": {"trials": {"faces": 8, "blocks": 3}},
    "threshold": {"schedule": {"trials_per_track": 4}},
}
TIMING_FIELDS = {"onset", "duration", "dropped_frames", "longest_interval"}
PRESS_COUNT_FIELDS = {"early_keys", "stray_keys", "two_keys"}  # the participant repeats keys


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium


def create_short_study(directory, name, faces):
    stimuli = None if name == "shepard" else faces.folder
    if name in ("multi-category", "transfer"):
        stimuli = directory.with_name("families")
        psychexp.generate_stimuli(stimuli, count=24, recipe="families")
    path = psychexp.init(directory, stimuli, name, seed=1, say=len) / "protocol.toml"
    values = tomllib.loads(path.read_text("utf-8"))
    values["envelope"] |= BRIEF_ENVELOPE
    for segment in (*values.get("segments", ()), *values.get("block_segments", ())):
        if segment["kind"] != "face":
            segment.update(duration_ms=50, jitter_ms=min(segment.get("jitter_ms", 0), 30))
    for section in values.get("phases", [values]):
        section["trials"] |= SHORT_COUNTS
    path.write_text(tomlkit.dumps(values), "utf-8")
    update_settings(path, **OVERRIDES.get(name, {}))
    # The responses are arbitrary, and a busy computer drops frames.
    rules = {"one_answer": False, "below_chance": False, "mistimed": False}
    update_settings(directory / "analysis.toml", exclude=rules)
    return directory


def replay_on_virtual_rig(study_directory, browser_trials):
    """Return the trials of a lab pilot in an empty study, who responds as in `browser_trials`."""
    study = Study(study_directory)
    seed = derive_seed(study.protocol.seed, "p1", 1)
    next_session = find_next_session(study, "p1", is_pilot=True)
    with open_roster(study, next_session) as roster:
        plan = plan_session(study, next_session, roster, seed)
    store = MemoryStore(make_header("p1", 1, seed, study.protocol, plan, origin="person"))

    def respond(trial):
        record = browser_trials[len(store.trials)]
        presses = [KeyPress(record["key"], record["rt"])] if "key" in record else []
        if record["confidence"]:
            key = list_confidence_inputs(study.protocol)[record["confidence"] - 1]
            presses.append(KeyPress(key, record["rt"] + record["confidence_rt"]))
        return presses

    rig = VirtualRig(respond, study.protocol.keys.proceed, 60)
    RigPresenter(rig, start_schedule(store.header, study.stimuli), store).run()
    return store.trials


def remove_timing(record):
    ignored_names = {"seq", "type", "crc", *TIMING_FIELDS, *PRESS_COUNT_FIELDS}
    fields = {name: value for name, value in record.items() if name not in ignored_names}
    return fields | {"segments": list(map(remove_timing, record.get("segments", ())))}


@pytest.mark.usefixtures("placeholder_figures")
@pytest.mark.parametrize("name", PROTOCOL_NAMES)
def test_protocol_gives_trials_of_virtual_rig_and_a_report(name, browser, faces, tmp_path):
    study = create_short_study(tmp_path / "study", name, faces)
    lab_study = shutil.copytree(study, tmp_path / "lab")
    with run_server(study, pilot=True) as url, browser.new_page() as page:
        BrowserParticipant(page, f"{url}?subject=p1").run_until()
    trials = read_complete_trials(study)
    assert len(trials) >= 4
    lab_trials = replay_on_virtual_rig(lab_study, trials)
    assert list(map(remove_timing, trials)) == list(map(remove_timing, lab_trials))
    results = psychexp.analyze(study, "behaviour", data="pilot")
    assert len(results.tables["trials"]) > 0
    assert "uncalibrated" in (study / "results/report.html").read_text("utf-8")


def test_phone_completes_forms_and_buttons_by_touch_and_asks_no_other_host(browser, tmp_path):
    study = create_mixed_study(tmp_path, question_count=1)
    values = tomllib.loads((study / "protocol.toml").read_text("utf-8"))
    values["trials"] |= {"faces": 3, "feedback_ms": 50}
    for phase in values["phases"]:
        phase["response"] = phase.get("response", {}) | {"device": "mouse"}
    values["text"]["instructions"] = "<img src=x onerror=alert(1)> שלום 你好"
    (study / "protocol.toml").write_text(tomlkit.dumps(values), "utf-8")
    enable_collection(study)
    phone = {"viewport": {"width": 390, "height": 844}, "device_scale_factor": 3, "has_touch": True}
    urls = []
    with run_server(study) as url, browser.new_page(is_mobile=True, **phone) as page:
        page.on("request", lambda request: urls.append(request.url))
        participant = BrowserParticipant(page, f"{url}?PROLIFIC_PID=a", has_touch=True)
        participant.run_until_text("<img src=x onerror=alert(1)> שלום 你好")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert COMPLETION_CODE in participant.run_until()["text"]
    assert all(entry.startswith((url, "blob:", "data:")) for entry in urls)
    trials = read_complete_trials(study)
    inputs = {trial["conditions"]["phase_name"]: trial.get("key", "") for trial in trials}
    assert len(trials) == 12
    assert inputs["category"].startswith("button")
    assert inputs["choice"].startswith("image")
    assert {trial["confidence"] for trial in trials} == {50, None}  # the middle of the slider
    assert [record["value"] for record in read_complete_trials(study, ["answer"])] == ["30", "30"]
