"""Every command other than `serve`, on studies with online sessions. All trials are simulated."""

import html
import json
import os
import re
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from support.bids_validation import assert_valid_bids
from support.online_sessions import (
    PAGE_ID,
    USER_AGENT,
    convert_to_lab,
    convert_to_online,
    get_recruitment_id,
    make_browser,
)
from support.web_client import Refusal, ScriptedParticipant, create_direct_transport
from support.web_server import enable_collection

import psychexp
from psychexp.errors import UserError
from psychexp.experiment.web.settings import load_online_settings
from psychexp.sessions.online import parse_user_agent
from psychexp.sessions.reader import read_session
from psychexp.workflows.next_session import find_next_session, open_roster, plan_session
from psychexp.workflows.online.service import StudyService
from psychexp.workflows.study import SERVER_LOCK, Study

FIREFOX = "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:153.0) Gecko/20100101 Firefox/153.0"
GROUP_FACTOR = """
[[factors]]
name = "orientation"
sets = "rotation_deg"
between = true
levels = { upright = 0, inverted = 180 }
"""


def list_sessions(study, pattern="*"):
    return sorted((study / "sessions").glob(f"{pattern}.jsonl"))


def analyze_behaviour(study, data=None):
    return psychexp.analyze(study, "behaviour", report=False, data=data)


def read_report(study, monkeypatch, data=None):
    """Analyse `study`, and return the text of its report. No figure is drawn."""
    monkeypatch.setattr(
        "psychexp.report.page.map_in_processes", lambda function, panels, *_: [""] * len(panels)
    )
    psychexp.analyze(study, "behaviour", data=data)
    return html.unescape((study / "results/report.html").read_text("utf-8"))


def find_files_with(directory, text):
    paths = filter(Path.is_file, directory.rglob("*"))
    return [path for path in paths if text.lower().encode() in path.read_bytes().lower()]


def list_subjects(study):
    return [header.subject for header in Study(study).read_headers().values()]


def read_recruitment_ids(study, kind="people"):
    registrations = Study(study).get_registry(kind).read_registrations()
    return {entry.subject: entry.recruitment_id for entry in registrations}


def change_recruitment_id(study, subject, recruitment_id):
    registry = Study(study).get_registry("people")
    (entry,) = (entry for entry in registry.read_registrations() if entry.subject == subject)
    registry.write_registration(entry.model_copy(update={"recruitment_id": recruitment_id}))


def append_to_protocol(study, text):
    with (study / "protocol.toml").open("a", encoding="utf-8") as file:
        file.write(text)


@pytest.fixture
def online(simulated):
    """Return a study with five finished online sessions, and three with 30, 3 and 0 of 44 trials.

    The first session has two interruptions, and goes on in another browser.
    """
    paths = list_sessions(simulated)
    laptop = make_browser(user_agent=FIREFOX, refresh_hz=144, pixel_scale=2, window_px=(2880, 1800))
    resumes = {12: ("hidden tab", make_browser()), 20: ("reload", laptop)}
    convert_to_online(paths[0], "web-0001", resumes=resumes)
    for number, trial_count in enumerate([None, None, None, None, 30, 3, 0], 2):
        convert_to_online(paths[number - 1], f"web-{number:04}", trial_count)
    return simulated


@pytest.fixture
def mixed(simulated):
    """Return a study with five online sessions and three from the lab."""
    paths = list_sessions(simulated)
    for number, path in enumerate(paths[:5], 1):
        convert_to_online(path, f"web-{number:04}")
    for number, path in enumerate(paths[5:], 1):
        convert_to_lab(path, f"lab{number}")
    return simulated


def test_mixed_sessions_need_a_selection(mixed, tmp_path):
    expected = "5 online session.* 3 lab .*--data online or --data lab.*--data people"
    with pytest.raises(UserError, match=expected):
        analyze_behaviour(mixed)
    with pytest.raises(UserError, match=expected):
        psychexp.export_bids(mixed, tmp_path / "bids")
    assert not (mixed / "results").exists()
    assert not (tmp_path / "bids").exists()


def test_lab_selection_equals_a_study_without_online_sessions(mixed):
    (mixed / "analysis.toml").write_text('[exclude]\nsubjects = ["web-0002"]\n')
    selected = analyze_behaviour(mixed, "lab")
    assert (
        "5 online session(s) are in the study and are not used (see --data)." in selected.problems
    )
    for path in list_sessions(mixed, "sub-web*"):
        path.unlink()
    (mixed / "analysis.toml").unlink()
    expected = analyze_behaviour(mixed)
    assert selected.tables.keys() == expected.tables.keys()
    assert not {"sessions", "displays"} & expected.tables.keys()
    assert "online" not in selected.summary
    for name in expected.tables.keys() - {"inputs"}:
        pd.testing.assert_frame_equal(selected.tables[name], expected.tables[name])


def test_online_selection_scores_the_trials_like_any_others(mixed, _simulated, tmp_path):
    expected = analyze_behaviour(shutil.copytree(_simulated, tmp_path / "original"))
    results = analyze_behaviour(mixed, "online")
    assert results.tables["subjects"].d_prime.equals(expected.tables["subjects"].d_prime[:5])
    assert set(results.tables["trials"].origin) == {"online"}


def test_pooled_results_count_and_mark_both_parts(mixed, monkeypatch):
    report = read_report(mixed, monkeypatch, "people")
    assert "Pooled data: 5 online sessions and 3 lab or imported sessions." in report
    assert "5 online session(s) and 3 lab or imported session(s) are pooled." in report
    assert "The online data were pooled with 3 lab or imported sessions." in report
    assert "In the lab (3 sessions), PsychoPy 2025.1 presented the images" in report
    assert re.search(r"Measured durations .* 0 of 132 trials had a dropped frame", report)
    assert "a dropped frame on 0 of 220 trials" in report
    trials = pd.read_csv(mixed / "results/tables/trials.csv")
    sessions = pd.read_csv(mixed / "results/tables/sessions.csv")
    for table in (trials, sessions):
        assert table.origin.eq("online").equals(table.subject.str.startswith("web"))


def test_online_and_lab_pilots_are_never_pooled(simulated):
    paths = list_sessions(simulated)
    convert_to_online(paths[0], "pilot-1", pilot=True)
    assert analyze_behaviour(simulated, "pilot").summary["n_subjects"] == 1
    convert_to_lab(paths[1], "me", pilot=True)
    with pytest.raises(UserError, match=r"--data online-pilot or --data lab-pilot\.$"):
        analyze_behaviour(simulated, "pilot")
    for data, subject in {"online-pilot": "pilot-1", "lab-pilot": "me"}.items():
        results = analyze_behaviour(simulated, data)
        assert results.tables["subjects"].subject.tolist() == [subject]
        assert results.summary["data"] == "pilot"


def test_report_describes_the_browsers_and_claims_no_measurement(online, monkeypatch):
    report = read_report(online, monkeypatch)
    for expected in (
        "Online data: the displays were uncalibrated browsers",
        "7 participants classified stimuli",
        "8 participants began 8 sessions online, of which 3 had not been finished",
        "(1 with no trial)",
        "own device (Chrome 156 and Firefox 153)",
        "assumed sRGB",
        "1920 to 2880 device pixels wide, and the images 256 to 512",
        "Physical size and viewing distance were not measured.",
        "frames at 60.0 to 144.0 Hz. Onsets and durations on the screen were not verified.",
        "a dropped frame on 0 of 253 trials, and may have missed others",
        "to the timestamp of the input event",
        "2 interruptions in 1 online session (hidden tab, 1; reload, 1)",
        "was shown again, and excluded (2 trials)",
    ):
        assert expected in report
    for claim in ("PsychoPy", "cd/m²", "vertical sync", "Measured durations", "° wide"):
        assert claim not in report
    assert sum(map(int, re.findall(r"was assigned to “female” for (\d) subject", report))) == 7


def test_report_qualifies_degrees_and_follows_the_exclusion_settings(simulated, monkeypatch):
    paths = list_sessions(simulated)
    measured = make_browser(px_per_cm=40, distance_cm=60, width_deg=6.1, is_full_screen=False)
    convert_to_online(paths[0], "web-0001", browser=measured, resumes={20: ("reload", measured)})
    convert_to_online(paths[1], "web-0002", dropped_frames=1)
    (simulated / "analysis.toml").write_text("[exclude]\nshown_again = false\n")
    report = read_report(simulated, monkeypatch)
    assert "bank card in 1 of 2 sessions" in report
    assert "60 cm, which was instructed and not measured, that gives images 6.1° wide." in report
    assert "did not always fill the screen in 1 of 2 sessions" in report
    assert "shown again, and treated like any other (1 trial)" in report
    assert "At least 36 included trial(s) dropped frames" in report


def test_dropouts_are_excluded_or_named(online):
    (path,) = list_sessions(online, "sub-web-0006*")
    with path.open("ab") as file:
        file.write(b'{"seq":31,"type":"tri')
    results = analyze_behaviour(online)
    reasons = results.tables["subjects"].set_index("subject").reason
    assert reasons[reasons != ""].index.tolist() == ["web-0007", "web-0008"]
    problems = " ".join(results.problems)
    assert "but included: web-0006." in problems
    assert "3 of 8 online session(s) are in progress or abandoned" in problems
    assert "torn" not in problems


def test_majority_of_dropouts_with_one_response_does_not_stop_the_analysis(simulated):
    paths = list_sessions(simulated)
    for number, path in enumerate(paths[:5], 1):
        convert_to_online(path, f"web-{number:04}", trial_count=20, response="male")
    for number, path in enumerate(paths[5:], 6):
        convert_to_online(path, f"web-{number:04}")
    assert analyze_behaviour(simulated).summary["n_subjects"] == 3


def test_dropouts_do_not_hide_a_majority_of_unusable_sessions(simulated):
    paths = list_sessions(simulated)
    for number, path in enumerate(paths[:5], 1):
        convert_to_online(path, f"web-{number:04}", trial_count=11)
    convert_to_online(paths[5], "web-0006", response="male")
    convert_to_online(paths[6], "web-0007", response="male")
    convert_to_online(paths[7], "web-0008")
    with pytest.raises(UserError, match="2 of 3 session"):
        analyze_behaviour(simulated)


@pytest.mark.parametrize("trial_count", [0, 3])
def test_status_and_analysis_before_any_test_trial(simulated, trial_count, monkeypatch):
    convert_to_online(list_sessions(simulated)[0], "web-0001", trial_count)
    table, remarks = psychexp.status(simulated)
    assert table.query("data == 'online'").trials.tolist() == [f"{trial_count}/44"]
    assert "Online sessions: 0 finished, 1 in progress or abandoned." in remarks
    if trial_count:
        assert "Every trial is excluded" in read_report(simulated, monkeypatch)
    else:
        with pytest.raises(UserError, match="has no trials"):
            analyze_behaviour(simulated)


def test_status_counts_each_group_while_serving(study):
    append_to_protocol(study, GROUP_FACTOR)
    paths_by_level = {"upright": [], "inverted": []}
    for path in psychexp.simulate(study, "guess", 6):
        paths_by_level[read_session(path).trials[0]["conditions"]["orientation"]].append(path)
    for index, trial_count in enumerate([None, None, 0]):
        convert_to_online(paths_by_level["upright"][index], f"web-000{index}", trial_count)
    convert_to_online(paths_by_level["inverted"][0], "web-0003", 5)
    convert_to_lab(paths_by_level["inverted"][1], "lab1")
    with Study(study).lock(SERVER_LOCK):
        table, remarks = psychexp.status(study)
    assert table.data.tolist() == ["lab", *["online"] * 4, "simulated"]
    assert table.orientation[1:5].tolist() == [*["upright"] * 3, "inverted"]
    assert [remark for remark in remarks if remark.startswith("Online")] == [
        "Online sessions: 2 finished, 2 in progress or abandoned.",
        "Online sessions with orientation = inverted: 0 finished, 1 in progress or abandoned.",
        "Online sessions with orientation = upright: 2 finished, 1 in progress or abandoned.",
    ]
    assert get_recruitment_id("web-0001") not in table.to_string() + " ".join(remarks)


def test_export_describes_the_browser_and_imports_again(online, tmp_path):
    bids = tmp_path / "bids"
    psychexp.export_bids(online, bids, say=len)
    sidecar = json.loads(next(bids.glob("sub-web0001/beh/*.json")).read_text("utf-8"))
    assert sidecar["StimulusPresentation"].keys() == {"SoftwareName", "SoftwareVersion"}
    assert "not calibrated" in sidecar["TaskDescription"]
    assert "timestamp of the input event" in sidecar["response_time"]["Description"]
    assert "does not rule out" in sidecar["dropped_frames"]["Description"]
    assert "3 had not been finished, and 1 had no trial" in (bids / "README").read_text("utf-8")
    assert len(pd.read_csv(bids / "participants.tsv", sep="\t")) == 7
    messages = []
    psychexp.import_logs(tmp_path / "imported", bids, say=messages.append)
    assert len(Study(tmp_path / "imported").collect_sessions().trials) == 253
    assert "recorded online" in " ".join(messages)
    assert_valid_bids(bids)


def test_no_identifier_reaches_results_or_exports(online, monkeypatch):
    read_report(online, monkeypatch)
    psychexp.export_bids(online, online / "results/bids", say=len)
    for text in (get_recruitment_id("web-0001"), PAGE_ID, "Mozilla", "156.0.7871", "x86_64"):
        assert find_files_with(online, text)
        assert not find_files_with(online / "results", text)


@pytest.mark.parametrize(
    ("user_agent", "expected"),
    [
        (USER_AGENT, ("Chrome", 156)),
        (f"{USER_AGENT} Edg/155.0.1", ("Edge", 155)),
        (FIREFOX, ("Firefox", 153)),
        ("Mozilla/5.0 (iPhone) Version/26.1 Mobile/15E148 Safari/604.1", ("Safari", 26)),
        ("Ada Lovelace's browser", ("other", None)),
    ],
)
def test_user_agent_gives_name_and_major_version(user_agent, expected):
    assert parse_user_agent(user_agent) == expected


@pytest.mark.parametrize("identifier", ["web-0002", f" {get_recruitment_id('web-0002').upper()}"])
def test_withdrawal_removes_the_recruitment_id(online, identifier):
    study = Study(online)
    registrations = {
        entry.subject: entry for entry in study.get_registry("people").read_registrations()
    }
    messages = []
    with study.lock(SERVER_LOCK):
        assert len(psychexp.withdraw(online, identifier, say=messages.append)) == 1
    assert not find_files_with(online, get_recruitment_id("web-0002"))
    assert set(list_subjects(online)) == registrations.keys() - {"web-0002"}
    assert set(read_recruitment_ids(online)) == registrations.keys() - {"web-0002"}
    for subject, entry in registrations.items():
        for key in entry.tombstone_keys:
            assert study.withdrawals.has_tombstone([key]) == (subject == "web-0002")
    assert "may contain the trials" not in " ".join(messages)
    assert psychexp.withdraw(online, identifier) == []


def test_declined_withdrawal_changes_nothing(online):
    assert psychexp.withdraw(online, get_recruitment_id("web-0002"), confirm=lambda _: False) == []
    assert len(read_recruitment_ids(online)) == len(list_subjects(online)) == 8
    assert not (online / "withdrawn").exists()


@pytest.mark.parametrize(
    ("recruitment_id", "message"),
    [(get_recruitment_id("web-0001"), "several subjects"), ("web-0001", "both a subject id")],
)
def test_ambiguous_recruitment_id_is_refused(online, recruitment_id, message):
    change_recruitment_id(online, "web-0002", recruitment_id)
    with pytest.raises(UserError, match=message):
        psychexp.withdraw(online, recruitment_id)
    assert len(read_recruitment_ids(online)) == len(list_subjects(online)) == 8


def test_withdrawal_of_a_pilot_leaves_the_person_with_that_id(online):
    (pilot_path,) = psychexp.simulate(online, "guess", 1)
    convert_to_online(pilot_path, "web-0001", pilot=True)
    (entry,) = Study(online).get_registry("pilot").read_registrations()
    psychexp.withdraw(online, "web-0001", "pilot")
    assert not read_recruitment_ids(online, "pilot")
    assert len(read_recruitment_ids(online)) == len(list_subjects(online)) == 8
    assert not Study(online).withdrawals.has_tombstone(entry.tombstone_keys)


def test_withdrawal_is_completed_after_a_kill_at_any_step(online, tmp_path, monkeypatch):
    recruitment_id = get_recruitment_id("web-0002")
    for path in list_sessions(online)[2:]:
        path.unlink()
    steps = []

    def make_interruptible(method):
        def call_method(path, *arguments, **options):
            if path.exists():
                steps.append(path)
                if len(steps) == kill_step:
                    raise KeyboardInterrupt
            return method(path, *arguments, **options)

        return call_method

    for kill_step in range(1, 20):
        study = shutil.copytree(online, tmp_path / str(kill_step), copy_function=os.link)
        steps.clear()
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(Path, "replace", make_interruptible(Path.replace))
            patch.setattr(Path, "unlink", make_interruptible(Path.unlink))
            psychexp.withdraw(study, recruitment_id, say=len)
        if len(steps) < kill_step:
            break
        psychexp.withdraw(study, recruitment_id, say=len)
        assert not find_files_with(study, recruitment_id)
        assert not find_files_with(study, "web-0002")
        assert list_subjects(study) == ["web-0001"]
        assert Study(study).withdrawals.has_id("web-0002")
    assert 6 < kill_step < 19  # four tombstones, the session and the registration


def test_restored_backup_loses_its_recruitment_id_again(online, tmp_path):
    backup = shutil.copytree(online, tmp_path / "backup")
    psychexp.withdraw(online, "web-0002")
    shutil.copytree(backup, online, dirs_exist_ok=True)
    assert len(psychexp.withdraw(online, "web-0002")) == 1
    assert not find_files_with(online, get_recruitment_id("web-0002"))


def test_withdrawal_waits_for_the_servers_lock(online, monkeypatch):
    monkeypatch.setattr("psychexp.workflows.withdraw.SUBJECT_LOCK_TIMEOUT_S", 60)
    is_locked = threading.Event()

    def hold_lock():
        with Study(online).lock("subject web-0002"):
            is_locked.set()
            time.sleep(0.5)

    thread = threading.Thread(target=hold_lock)
    thread.start()
    is_locked.wait()
    assert len(psychexp.withdraw(online, "web-0002")) == 1
    thread.join()


def test_withdrawal_keeps_the_files_of_an_enrolment_in_progress(online):
    paths = [
        online / "sessions/.sub-web-0009_ses-1_0a1b2c3d.jsonl",
        online / "online/people/.0a1b.json.0a1b2c3d.psychexp-draft",
    ]
    for path in paths:
        path.touch()
    with Study(online).lock(SERVER_LOCK):
        psychexp.withdraw(online, "web-0002", say=len)
    assert all(path.exists() for path in paths)
    psychexp.withdraw(online, "web-0003")
    assert not any(path.exists() for path in paths)


def test_rename_needs_a_stopped_server_and_moves_the_registration(mixed):
    (path,) = list_sessions(mixed, "sub-web-0001*")
    (lab_path,) = list_sessions(mixed, "sub-lab1*")
    with Study(mixed).lock(SERVER_LOCK):
        with pytest.raises(UserError, match="Stop `psychexp serve`"):
            psychexp.rename(path, "ada")
        with pytest.raises(UserError, match="Stop `psychexp serve`"):
            psychexp.rename(lab_path, "web-0002", 2)
        psychexp.rename(lab_path, "lab9")
    with pytest.raises(UserError, match="another online participant"):
        psychexp.rename(path, "web-0002", 2)
    session = read_session(psychexp.rename(path, "ada"))
    assert session.header.browser == make_browser()
    assert session.is_finished
    recruitment_ids = read_recruitment_ids(mixed)
    assert recruitment_ids["ada"] == get_recruitment_id("web-0001")
    assert "web-0001" not in recruitment_ids
    psychexp.withdraw(mixed, get_recruitment_id("web-0001"))
    assert not find_files_with(mixed, '"web-0001"') + find_files_with(mixed, '"ada"')


def test_registration_stays_until_the_last_session_is_renamed(study):
    protocol_path = study / "protocol.toml"
    protocol_text = protocol_path.read_text("utf-8")
    protocol_path.write_text(protocol_text.replace("sessions = 1 ", "sessions = 2 "), "utf-8")
    paths = [convert_to_online(path, "web-0001") for path in psychexp.simulate(study, "guess", 1)]
    messages = []
    psychexp.rename(paths[0], "ada", say=messages.append)
    assert set(read_recruitment_ids(study)) == {"ada", "web-0001"}
    assert "Rename them too" in messages[0]
    psychexp.rename(paths[1], "ada")
    assert read_recruitment_ids(study) == {"ada": get_recruitment_id("web-0001")}


@pytest.mark.parametrize("subject", ["web-0001", "web-0006"])
def test_run_refuses_an_online_subject(online, subject):
    with pytest.raises(UserError, match="took part online"):
        psychexp.run(online, subject)


def test_lab_plan_ignores_online_sessions(online):
    def plan_lab_session():
        study = Study(online)
        next_session = find_next_session(study, "lab1", is_pilot=False)
        with open_roster(study, next_session) as roster:
            return plan_session(study, next_session, roster, seed=1)

    plan = plan_lab_session()
    shutil.rmtree(online / "sessions")
    assert plan == plan_lab_session()


def test_commands_on_the_sessions_of_a_running_service(study):
    enable_collection(study, id_parameter="PROLIFIC_PID")
    transport = create_direct_transport(StudyService(Study(study), load_online_settings(study)))
    finisher, dropout = (
        ScriptedParticipant(transport, PROLIFIC_PID=name).open_session().take_steps(12)
        for name in ("5e0aaa", "5e0bbb")
    )
    finisher.open_session(stop_reason="hidden tab").take_steps()
    assert "Online sessions: 1 finished, 1 in progress or abandoned." in psychexp.status(study)[1]
    tables = analyze_behaviour(study).tables
    assert tables["sessions"].interruptions.tolist() == [1, 0]
    assert tables["displays"].resumed_after.tolist() == ["", "hidden tab", ""]

    psychexp.withdraw(study, "5E0BBB", say=len)
    assert list_subjects(study) == ["web-0001"]
    assert not find_files_with(study, "5e0bbb")
    with pytest.raises(Refusal, match="closed"):
        dropout.take_steps(1)
    with pytest.raises(Refusal, match="closed"):
        ScriptedParticipant(transport, seed=1, PROLIFIC_PID="5e0bbb").open_session()
