"""What the server refuses, withholds and never stores, tried over HTTP on loopback."""

import copy
import http.client
import json
import logging
import socket
from urllib.parse import urlsplit

import pytest
from support.design_studies import create_study
from support.fake_lab import read_complete_trials, update_settings
from support.web_client import Refusal, ScriptedParticipant, create_http_transport
from support.web_server import COMPLETION_CODE, enable_collection, run_server

import psychexp
from psychexp.errors import UserError
from psychexp.experiment.web.messages import MAX_REQUEST_BYTES

PROLIFIC_ID = "5f3c9a1be2d7480012ab34cd"
REDIRECT = "https://recruitment.invalid/complete?cc=R3D1"


@pytest.fixture
def study(tmp_path):
    trials = {"faces": 4, "feedback": True}
    directory = create_study(tmp_path / "study", ["quince", "medlar"], trials=trials)
    # Participants read other names, so that any label or file name in an answer is a leak.
    names = {"quince": "first kind", "medlar": "second kind"}
    update_settings(directory / "protocol.toml", text={"category_names": names})
    return enable_collection(directory, redirect=REDIRECT)


@pytest.fixture
def url(study):
    with run_server(study) as server_url:
        yield server_url


def create_participant(url, recruitment_id=PROLIFIC_ID, seed=0, **parameters):
    transport = create_http_transport(url)
    return ScriptedParticipant(transport, seed, PROLIFIC_PID=recruitment_id, **parameters)


def read_files(study):
    paths = (path for path in study.rglob("*") if path.is_file() and ".locks" not in path.parts)
    return {path.relative_to(study): path.read_bytes() for path in paths}


def send_raw_request(url, method, path, body=None, headers=()):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    try:
        connection.request(method, path, body, dict(headers))
        response = connection.getresponse()
        return response.status, response.read(), response.headers
    finally:
        connection.close()


def get_refusal(function, *arguments, **options):
    with pytest.raises(Refusal) as error:
        function(*arguments, **options)
    return error.value.status_code, error.value.text_name


def test_server_listens_on_loopback_by_default(study, monkeypatch):
    addresses = []
    create_server = socket.create_server

    def record_address(address, **options):
        addresses.append(address)
        return create_server(address, **options)

    monkeypatch.setattr(socket, "create_server", record_address)
    with run_server(study) as url:
        assert url.startswith("http://127.0.0.1:")
    assert addresses == [("127.0.0.1", 0)]


def test_collection_needs_consent_and_participant_count(tmp_path):
    study = create_study(tmp_path)
    with pytest.raises(UserError, match=r"needs \[consent\].*participants = N.*--pilot"):
        psychexp.serve(study)
    assert "# participants = 60" in (study / "online.toml").read_text("utf-8")
    (study / "online.toml").write_text("participants = 5\n[text]\nprocede = 'x'")
    with pytest.raises(UserError, match=r"text\.procede is not a known setting"):
        psychexp.serve(study)
    (study / "online.toml").write_text("redirect = 'javascript:alert(1)'")
    with pytest.raises(UserError, match="redirect = "):
        psychexp.serve(study)


def test_second_server_and_taken_port_are_refused(study, url, tmp_path):
    with pytest.raises(UserError, match="Another psychexp is working on serving"):
        psychexp.serve(study, port=0)
    with pytest.raises(UserError, match="Cannot listen on"):
        psychexp.serve(create_study(tmp_path / "other"), pilot=True, port=urlsplit(url).port)


def test_no_address_serves_study_files(study, url):
    create_participant(url).open_session().take_steps()
    names = [path.as_posix() for path in read_files(study)]
    assert {"protocol.toml", "online.toml", "stimuli/manifest.csv"} < set(names)
    prefixes = ["/", "/api/", "/../", "/%2e%2e/", f"/{study}/"]
    paths = [prefix + name for name in (*names, "sessions/", "../app.py") for prefix in prefixes]
    assert {send_raw_request(url, "GET", path)[0] for path in paths} == {404}
    status, _, headers = send_raw_request(url, "GET", "/")
    assert status == 200
    assert "default-src 'none'" in headers["Content-Security-Policy"]


def test_pilot_refuses_other_host_names(study):
    with run_server(study, pilot=True) as url:
        assert send_raw_request(url, "GET", "/", headers={"Host": "rebound.invalid"})[0] == 400
        assert send_raw_request(url, "GET", "/", headers={"Host": "localhost:1"})[0] == 200


def test_session_is_reachable_only_with_its_token(study, url):
    owner = create_participant(url).open_session().take_steps(1)
    other = create_participant(url, "other").open_session()
    request = owner.make_step_request()
    preload_request = {"page_id": owner.page_id, "batch_index": 0}
    files = read_files(study)
    for token, expected_status in [("", 403), ("abc", 403), ("0" * 64, 403), (other.token, 409)]:
        assert get_refusal(owner.transport, "step", token, request)[0] == expected_status
        assert get_refusal(owner.transport, "preload", token, preload_request)[0] == expected_status
    assert read_files(study) == files
    assert not any(owner.token.encode() in content for content in files.values())


def test_nobody_takes_part_twice(study, url):
    participant = create_participant(url).open_session().take_steps()
    files = read_files(study)
    assert get_refusal(participant.open_session) == (403, "finished")
    assert participant.get_status()["completion"]["code"] == COMPLETION_CODE
    for spelling in (PROLIFIC_ID, f" {PROLIFIC_ID.upper()}"):
        other_browser = create_participant(url, spelling, seed=1)
        assert get_refusal(other_browser.get_status) == (403, "taken")
        assert get_refusal(other_browser.open_session) == (403, "taken")
    for missing_id in ("", "{{%PROLIFIC_PID%}}"):
        assert get_refusal(create_participant(url, missing_id).open_session) == (403, "missing_id")
    assert read_files(study) == files


def test_labels_file_names_and_completion_code_are_not_sent_early(url):
    answers = []
    transport = create_http_transport(url)

    def record_answer(*arguments):
        answers.append(transport(*arguments))
        return answers[-1]

    participant = ScriptedParticipant(record_answer, PROLIFIC_PID=PROLIFIC_ID)
    participant.get_status()
    participant.open_session(should_preload=True).take_steps(3)
    assert participant.get_status()["completion"] is None
    early_debriefing = {"page_id": participant.page_id, "reply": {"kind": "debriefing"}}
    assert get_refusal(participant.send, "step", early_debriefing)[0] == 409
    text = json.dumps(answers)
    for secret in ("quince", "medlar", ".png", COMPLETION_CODE, REDIRECT):
        assert secret not in text
    # Apart from its number and its pixels, each trial is the same whatever its label.
    trials = [answer["step"] for answer in json.loads(text) if "step" in answer]
    for trial in trials:
        del trial["trial_number"], trial["segments"][0]["bitmap"]["id"]
    assert trials == [trials[0]] * 4
    completion = participant.take_steps().answer["completion"]
    assert (completion["code"], completion["redirect"]) == (COMPLETION_CODE, REDIRECT)


def test_addresses_are_not_stored_and_recruitment_ids_stay_apart(study, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    messages = []
    with run_server(study, on_message=messages.append) as url:
        forwarded = {"X-Forwarded-For": "203.0.113.77"}
        send_raw_request(url, "GET", f"/?PROLIFIC_PID={PROLIFIC_ID}", headers=forwarded)
        send_raw_request(url, "POST", "/api/step", "{", forwarded)
        for index in range(2):
            recruitment_id = f"{PROLIFIC_ID}{index}"
            participant = create_participant(url, recruitment_id, SESSION_ID="sess-991", x="y-992")
            participant.open_session().take_steps()
        (study / "analysis.toml").write_text("[exclude]\none_answer = false\nbelow_chance = false")
        assert len(psychexp.status(study)[0]) == 2
        psychexp.analyze(study, "behaviour", report=False)
        psychexp.export_bids(study, study / "bids")
    output = "".join([caplog.text, *capfd.readouterr(), *messages[1:]]).encode()
    files = read_files(study) | {"output": output}
    for secret in (b"127.0.0.1", b"203.0.113.77", b"y-992"):
        assert not [name for name, content in files.items() if secret in content]
    for secret in (PROLIFIC_ID.encode(), b"sess-991"):
        directories = [name.parts[0] for name, content in files.items() if secret in content]
        assert directories == ["online"] * 2


def test_withdrawal_by_recruitment_id_ends_a_running_session(study, url):
    participant = create_participant(url).open_session().take_steps(2)
    other = create_participant(url, "other").open_session().take_steps(1)
    assert len(psychexp.withdraw(study, PROLIFIC_ID, say=len)) == 1
    assert get_refusal(participant.take_steps) == (403, "closed")
    assert get_refusal(create_participant(url, seed=1).open_session)[0] == 403
    other.take_steps()
    assert {trial["subject"] for trial in read_complete_trials(study)} == {"web-0002"}
    assert not any(PROLIFIC_ID.encode() in content for content in read_files(study).values())


@pytest.mark.parametrize(
    ("display", "text_name"),
    [
        ({"frame_ms": 1000 / 75}, "refresh_rate"),
        ({"frame_ms": 1000}, "refresh_rate"),
        ({"timer_step_ms": 16.667}, "coarse_timer"),
        ({"window_px": [12, 400]}, "small_window"),
        ({"keys": {}}, "error"),
    ],
)
def test_unfit_display_is_refused_before_anything_is_stored(study, display, text_name):
    update_settings(study / "protocol.toml", envelope={"plateau_ms": 33})
    with run_server(study) as url:
        files = read_files(study)
        participant = create_participant(url)
        assert get_refusal(participant.open_session, has_consented=False)[0] == 403
        participant.display = display
        assert get_refusal(participant.open_session)[1] == text_name
        assert read_files(study) == files


def test_size_in_degrees_follows_the_card(study):
    update_settings(study / "protocol.toml", appearance={"width_deg": 5})
    with run_server(study) as url:
        participant = create_participant(url)
        participant.display = {"px_per_cm": 80, "pixel_ratio": 2}
        participant.open_session()
    box = participant.answer["step"]["segments"][0]["bitmap"]
    width_cm = participant.setup["pixel_scale"] * box["width"] / 80
    assert width_cm == pytest.approx(5.239, abs=0.02)  # 2 × 60 cm × tan 2.5°


def list_malformed_requests(request):
    """Yield copies of a valid trial's `request`, each with one fault."""
    changes = [
        ("trial_number", 0),
        ("trial_number", 1),  # before the latest recorded one
        ("trial_number", 4),
        ("trial_number", "3"),
        ("kind", "answer"),
        ("events", []),
        ("events", [{"source": "KeyZ", "time_ms": 1e6}]),
        ("events", request["reply"]["events"] * 2000),
        ("rt_onset_ms", float("nan")),
        ("rt_onset_ms", 1e9),
        ("segments", []),
        ("segments", request["reply"]["segments"] * 2),
        ("segments", [request["reply"]["segments"][0] | {"index": 7}]),
        ("segments", [request["reply"]["segments"][0] | {"offset_ms": 0}]),
        ("response", "quince"),
    ]
    for name, value in changes:
        changed_request = copy.deepcopy(request)
        changed_request["reply"][name] = value
        yield changed_request
    yield request | {"page_id": "0" * 32}
    yield request | {"reply": {"kind": "answer", "name": "age", "text": "30"}}
    yield [request]


def test_malformed_repeated_and_out_of_order_requests_change_nothing(study, url):
    participant = create_participant(url)
    open_request = participant.make_open_request()
    participant.setup = participant.send("open", open_request)
    participant.answer = participant.send("step", {"page_id": participant.page_id, "reply": None})
    participant.take_steps(1)
    previous_request = participant.make_step_request()
    participant.answer = participant.send("step", previous_request)
    files = read_files(study)
    for request in list_malformed_requests(participant.make_step_request()):
        assert get_refusal(participant.send, "step", request)[0] in (400, 409)
    headers = {"X-Session-Token": participant.token}
    for body in (b"", b"{", b"\xff\xfe", b"[" * 100_000, b'{"page_id": "\\ud800"}'):
        assert send_raw_request(url, "POST", "/api/step", body, headers)[0] == 400
    oversized_headers = headers | {"Content-Length": str(MAX_REQUEST_BYTES + 1)}
    assert send_raw_request(url, "POST", "/api/step", b"{", oversized_headers)[0] == 413
    assert participant.send("step", previous_request) == participant.answer
    participant.send("open", open_request)
    assert read_files(study) == files
    participant.take_steps()
    assert [trial["trial"] for trial in read_complete_trials(study)] == [1, 2, 3, 4]


def test_edited_study_is_refused_and_an_edited_pilot_restarts(study):
    with run_server(study) as url:
        create_participant(url).open_session().take_steps(1)
    with run_server(study, pilot=True) as url:
        pilot = ScriptedParticipant(create_http_transport(url), subject="me")
        pilot.open_session().take_steps(2)
    update_settings(study / "protocol.toml", envelope={"plateau_ms": 200})
    with pytest.raises(UserError, match=r"edited since .*plateau_ms.*--allow-changes"):
        psychexp.serve(study, port=0)
    with run_server(study, allow_changes=True) as url:
        assert get_refusal(create_participant(url).open_session) == (403, "closed")
    with run_server(study, pilot=True) as url:
        pilot.transport = create_http_transport(url)
        assert pilot.get_status()["is_new"]
        assert pilot.open_session().answer["step"]["trial_number"] == 1
    assert len(list((study / "earlier-pilots").iterdir())) == 1
