"""Apply faults to sessions in Chromium, and compare their files with what the participant did.

The participant reads each stimulus from the canvas's pixels, and chooses random keys for each
presentation. Neither the server's files nor the player's storage enter that record.
"""

import contextlib
import http.client
import http.server
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import tomlkit

from psychexp.stimuli.metadata import StimulusSetMetadata
from psychexp.stimuli.sets import write_set
from support.fake_lab import PROCESS_TIMEOUT_S
from support.web_browser import OFFLINE_FLAGS, BrowserParticipant, find_chromium
from support.web_server import enable_collection

IMAGE_COUNT = 32
RESPONSE_KEYS = "fj"
CONFIDENCE_KEYS = "1234"
POLL_INTERVAL_MS = 15
PAGE_ENDING_FAULTS = ("reload", "reload offline", "browser killed", "browser killed offline")
REQUEST_FAULTS = ("request dropped", "answer dropped", "message repeated", "message replayed")
FAULTS = (*PAGE_ENDING_FAULTS, *REQUEST_FAULTS, "server killed", "second tab")
# An image has 8 stripes: a dark and a bright one for reference, and 6 bits of its index.
_OBSERVE_CANVAS = """
const context = CanvasRenderingContext2D.prototype;
const { putImageData, fillRect } = context;
context.putImageData = function (image, ...position) {
  putImageData.call(this, image, ...position);
  if (window.presentation?.isVisible) return;
  const [dark, bright, ...bits] = Array.from({ length: 8 }, (_, stripe) => {
    return image.data[4 * Math.floor((image.width * (stripe + 0.5)) / 8)];
  });
  const index = parseInt(bits.map((code) => Number(2 * code > dark + bright)).join(""), 2);
  const number = window.latestTrial.trial_number;
  window.presentation = { number, stimulus: `s${index}`, isVisible: true };
  console.debug("presented", number);
};
context.fillRect = function (...box) {
  fillRect.call(this, ...box);
  if (window.presentation) window.presentation.isVisible = false;
};
// Playwright gives every tab the focus, which a desktop gives to one.
document.hasFocus = () => !window.isBlurred;
window.setFocus = (hasFocus) => {
  window.isBlurred = !hasFocus;
  window.presentation = null;
  dispatchEvent(new Event(hasFocus ? "focus" : "blur"));
};
"""
_TAKE_FINISHED_PRESENTATION = """() => {
  const { presentation } = window;
  if (!presentation || presentation.isVisible) return null;
  window.presentation = null;
  return presentation;
}"""


def create_fault_study(directory, trials_per_phase, **sections):
    """Return a study with questions, a debriefing, a phase with feedback and a QUEST+ phase."""
    levels = np.arange(IMAGE_COUNT) % 8 / 7
    names = [f"s{index}" for index in range(IMAGE_COUNT)]
    rows = pd.DataFrame({"stimulus": names, "label": np.where(levels < 0.5, "a", "b")})
    rows = rows.assign(identity=names, continuum=np.arange(IMAGE_COUNT) // 8, level=levels)
    bits = np.unpackbits(np.arange(64, 64 + IMAGE_COUNT, dtype=np.uint8)[:, None], axis=1)
    pixels = np.repeat(80 + 100 * bits[:, None], 32, axis=1).repeat(4, axis=2)
    write_set(directory / "stimuli", pixels, rows, StimulusSetMetadata(synthetic=True))
    (directory / "sessions").mkdir()
    feedback = {"faces": trials_per_phase, "feedback": True, "feedback_ms": 100}
    quest = {"kind": "quest", "trials_per_track": trials_per_phase}
    values = {
        "name": "faults",
        "seed": 0,
        "categories": ["a", "b"],
        "keys": {"confidence": list(CONFIDENCE_KEYS)},
        "envelope": {"rise_ms": 0, "plateau_ms": 100, "fall_ms": 0, "blank_ms": 100},
        "trials": {"practice": 0},
        "block_segments": [{"kind": "blank", "duration_ms": 100}],
        "text": {"instructions": "{keys}", "debriefing": "Thank you."},
        "phases": [{"name": "fixed", "trials": feedback}, {"name": "quest", "schedule": quest}],
        "questions": [{"name": when, "text": "Any?", "when": when} for when in ("before", "after")],
    }
    (directory / "protocol.toml").write_text(tomlkit.dumps(values | sections), encoding="utf-8")
    return enable_collection(directory, participants=1000)


class ServerProcess:
    """`psychexp serve` in a process of its own, which restarts on the same port."""

    def __init__(self, study):
        self._study = study
        self.port = 0
        self.start()

    def start(self):
        command = [sys.executable, "-um", "psychexp", "serve", self._study, f"--port={self.port}"]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.url = re.search(r"http://[^/]+/", self._process.stdout.readline())[0]
        self.port = urlsplit(self.url).port

    def kill(self):
        self._process.kill()
        self._process.communicate()


class ChromiumProcess:
    """A headless Chromium whose profile outlives its processes."""

    def __init__(self, playwright, profile_directory):
        self._playwright = playwright
        self._profile_directory = profile_directory
        self.start()

    def start(self):
        options = ["--headless", "--no-sandbox", "--no-first-run", "--remote-debugging-port=0"]
        options += ["--disable-extensions", "--disable-gpu"]
        options += [*OFFLINE_FLAGS, f"--user-data-dir={self._profile_directory}", "about:blank"]
        log_path = self._profile_directory.with_suffix(".log")
        with log_path.open("w") as log:
            self._process = subprocess.Popen(
                [find_chromium(), *options], stdout=log, stderr=log, start_new_session=True
            )
        deadline_s = time.monotonic() + PROCESS_TIMEOUT_S
        while not (match := re.search(r"(ws://\S+)\n", log_path.read_text())):
            assert self._process.poll() is None and time.monotonic() < deadline_s
            time.sleep(0.02)
        self.context = self._playwright.chromium.connect_over_cdp(match[1]).contexts[0]

    def kill(self):
        """Send SIGKILL to the browser and all its child processes."""
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


class FaultProxy(http.server.ThreadingHTTPServer):
    """A reverse proxy on loopback, which can apply a fault to the next POST request.

    Attributes:
        reply_times_s: When the browser sent each trial or answer, by the `item` of its `Response`.
        pending_faults: Each is called with one request, and returns its answer or None to drop it.
        is_offline: Whether all POST requests are dropped.
    """

    def __init__(self, server_url):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.server_url = server_url
        self.requests = []
        self.reply_times_s = {}
        self.pending_faults = []
        self.is_offline = False

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # which a killed browser causes
            super().handle_error(request, client_address)

    def answer_request(self, request):
        if request.method == "GET":
            return self.forward_request(request)
        reply = json.loads(request.body).get("reply") or {}
        if item := reply.get("trial_number") or reply.get("name"):
            self.reply_times_s.setdefault(item, []).append(time.monotonic())
        is_offline = self.is_offline
        self.requests.append(request)
        try:
            fault = self.pending_faults.pop()
        except IndexError:
            return None if is_offline else self.forward_request(request)
        return fault(request)

    def forward_request(self, request):
        """Return the server's status, headers and body, or an HTML page with the status 502."""
        netloc = urlsplit(self.server_url).netloc
        with contextlib.closing(http.client.HTTPConnection(netloc)) as connection:
            try:
                connection.request(*request)
                response = connection.getresponse()
                return response.status, response.getheaders(), response.read()
            except (OSError, http.client.HTTPException):
                return 502, [("Content-Type", "text/html")], b"<h1>502 Bad Gateway</h1>"


class _Request(NamedTuple):
    method: str
    path: str
    body: bytes
    headers: dict


class _ProxyHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            return
        request = _Request(self.command, self.path, body, dict(self.headers))
        if answer := self.server.answer_request(request):
            status_code, headers, content = answer
            self.send_response_only(status_code)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def run_proxy(server_url):
    with FaultProxy(server_url) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


class Response(NamedTuple):
    """A finished trial, whose stimulus has ended and whose keys are pressed, or an answer."""

    item: int | str  # the trial's number or the question's name
    value: tuple  # the stimulus, the key and the confidence, or the text alone
    time_s: float  # just before the last key


class Fault(NamedTuple):
    kind: str
    time_s: float


class FaultSession:
    """One participant's session in `browser`, through `proxy`, with a record of what they did.

    Attributes:
        presented_numbers: The trial's number, each time that the canvas drew a stimulus.
    """

    def __init__(self, browser, proxy, recruitment_id, seed, server=None):
        self.responses = []
        self.faults = []
        self.presented_numbers = []
        self.screen = {"kind": "waiting"}
        self.proxy = proxy
        proxy.requests.clear()
        proxy.reply_times_s.clear()
        self._browser = browser
        self._server = server
        self._url = f"{proxy.url}?PROLIFIC_PID={recruitment_id}"
        self._response_rng, self._fault_rng = np.random.default_rng(seed).spawn(2)
        self._other_tab = None
        self.tab = self._open_tab()

    @property
    def is_complete(self):
        return self.screen["kind"] == "end"

    def run_until(self, is_done=lambda: False):
        """Act on each screen until `is_done()` is true or the completion code is shown."""
        deadline_s = time.monotonic() + PROCESS_TIMEOUT_S
        while not is_done() and not self.is_complete:
            assert not self.tab.errors
            assert time.monotonic() < deadline_s, (self.screen, self.faults[-3:])
            self.tab.page.wait_for_timeout(POLL_INTERVAL_MS)
            self._act_on_screen()

    def run_responses(self, count=1):
        """Return just after the last key of `count` more responses."""
        total_count = len(self.responses) + count
        self.run_until(lambda: len(self.responses) >= total_count)

    def close_tabs(self):
        for tab in filter(None, [self.tab, self._other_tab]):
            tab.page.close()

    def apply_fault(self, kind):
        """Apply one of `FAULTS`, and add it to `faults` unless the session ends first."""
        if kind == "second tab":
            self.faults.append(Fault(kind, time.monotonic()))
            self._switch_tab()
        elif kind in PAGE_ENDING_FAULTS:
            self._end_page(kind)
        else:
            is_applied = threading.Event()

            def disturb_request(request):
                answer = self._disturb_request(kind, request)
                is_applied.set()
                return answer

            self.proxy.pending_faults.append(disturb_request)
            self.run_until(is_applied.is_set)
            self.proxy.pending_faults.clear()

    def _open_tab(self):
        page = self._browser.context.new_page()
        page.add_init_script(_OBSERVE_CANVAS)
        page.on("console", self._record_presentation)
        return BrowserParticipant(page, self._url)

    def _record_presentation(self, message):
        if match := re.fullmatch(r"presented (\d+)", message.text):
            self.presented_numbers.append(int(match[1]))

    def _act_on_screen(self):
        page = self.tab.page
        rng = self._response_rng
        screen = self.tab.read_screen()
        self.screen = screen
        if screen["kind"] == "trial":
            if presentation := page.evaluate(_TAKE_FINISHED_PRESENTATION):
                key = str(rng.choice(list(RESPONSE_KEYS)))
                confidence = int(rng.choice(list(CONFIDENCE_KEYS)))
                page.keyboard.press(key)
                value = (presentation["stimulus"], key, confidence)
                self._finish_response(presentation["number"], value, str(confidence))
        elif screen["kind"] == "question":
            text = f"text {rng.integers(10**6)}"
            page.keyboard.insert_text(text)
            page.wait_for_timeout(250)  # a form ignores an earlier Enter
            self._finish_response(screen["question"]["name"], (text,), "Enter")
        elif self._other_tab and "another tab" in screen.get("text", ""):
            page.reload()
        else:
            self.tab.act_on_screen(screen)

    def _finish_response(self, item, value, last_key):
        self.responses.append(Response(item, value, time.monotonic()))
        self.tab.page.keyboard.down(last_key)
        self.tab.page.keyboard.up(last_key)

    def _switch_tab(self):
        """Open a second tab, or return to the one that was left."""
        previous_tab = self.tab
        previous_tab.page.evaluate("setFocus(false)")
        self.tab = self._other_tab or self._open_tab()
        self.tab.page.bring_to_front()
        self.tab.page.evaluate("setFocus(true)")
        self._other_tab = previous_tab

    def _end_page(self, kind):
        proxy = self.proxy
        if kind.endswith("offline"):
            proxy.is_offline = True
            request_count = len(proxy.requests)
            self.run_until(lambda: len(proxy.requests) > request_count)
        self.faults.append(Fault(kind, time.monotonic()))
        if kind.startswith("reload"):
            self.tab.page.reload()
            proxy.is_offline = False
        else:
            self._browser.kill()
            self._browser.start()
            proxy.is_offline = False
            self._other_tab = None
            self.tab = self._open_tab()
        self.screen = {"kind": "waiting"}

    def _disturb_request(self, kind, request):
        """Return the answer that the browser gets for `request`, or None for a closed socket."""
        self.faults.append(Fault(kind, time.monotonic()))
        forward_request = self.proxy.forward_request
        if kind == "request dropped":
            return None
        if kind == "message replayed":
            requests = self.proxy.requests
            forward_request(requests[self._fault_rng.integers(max(len(requests) - 1, 1))])
        with ThreadPoolExecutor(1) as executor:
            answer = executor.submit(forward_request, request)
            if kind == "message repeated":
                forward_request(request)
            elif kind == "server killed":
                time.sleep(self._fault_rng.uniform(0, 0.02))
                self._server.kill()
                self._server.start()
        return None if kind == "answer dropped" else answer.result()


class Finding(NamedTuple):
    """A difference between a session's file and the participant's record."""

    kind: str  # "lost", "doubled", "altered", "unmarked", "marked unseen" or "repeated"
    item: int | str
    fault_kind: str  # of the first fault after the response, or else of the last fault
    delay_s: float = 0  # from the response to that fault


def audit_session(session, records):
    """Return the findings for a `FaultSession` and the trial and answer `records` of its file.

    A response is "repeated", and not "lost", if its page was reloaded or killed before the player
    sent it, and the participant then gave it again.
    """
    stored_values = {response.item: [] for response in session.responses}
    for record in records:
        if record["type"] == "answer":
            stored_values.setdefault(record["name"], []).append((record["value"],))
        else:
            value = (record["stimulus"], record["key"], record["confidence"])
            stored_values.setdefault(record["trial"], []).append(value)
    marked_numbers = {record["trial"] for record in records if record.get("shown_again")}
    findings = []
    for item, values in stored_values.items():
        responses = [response for response in session.responses if response.item == item]
        last_response = responses[-1] if responses else Response(item, (), 0)
        for response, next_response in pairwise(responses):
            kind = "repeated" if _is_cut_short(session, response, next_response) else "lost"
            findings.append(_make_finding(kind, response, session.faults))
        is_shown_again = session.presented_numbers.count(item) > 1
        checks = {
            "lost": not values,
            "doubled": len(values) > min(len(responses), 1),
            "altered": bool(values and responses) and values[0] != last_response.value,
            "unmarked": is_shown_again and item not in marked_numbers,
            "marked unseen": item in marked_numbers and not is_shown_again,
        }
        for kind, is_found in checks.items():
            if is_found:
                findings.append(_make_finding(kind, last_response, session.faults))
    return findings


def _is_cut_short(session, response, next_response):
    """Return whether a fault ended the page after `response`, and the player never sent it."""
    start_s = response.time_s
    end_s = next_response.time_s
    reply_times_s = session.proxy.reply_times_s.get(response.item, [])
    fault_times_s = [fault.time_s for fault in session.faults if fault.kind in PAGE_ENDING_FAULTS]
    is_sent = any(start_s < time_s < end_s for time_s in reply_times_s)
    return not is_sent and any(start_s < time_s < end_s for time_s in fault_times_s)


def _make_finding(kind, response, faults):
    later_faults = [fault for fault in faults if fault.time_s > response.time_s]
    if kind == "repeated":
        later_faults = [fault for fault in later_faults if fault.kind in PAGE_ENDING_FAULTS]
    fault = (later_faults or faults[-1:] or [Fault("none", response.time_s)])[0]
    return Finding(kind, response.item, fault.kind, fault.time_s - response.time_s)


def read_responses(path):
    """Return the trial and answer records of a session file, without using psychexp's reader."""
    records = map(json.loads, path.read_bytes().splitlines())
    return [record for record in records if record["type"] in ("trial", "answer")]
