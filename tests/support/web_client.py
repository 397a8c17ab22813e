"""A simulated participant who sends the player's requests without a browser."""

import http.client
import json
import zlib
from urllib.parse import urlsplit

import numpy as np

from psychexp.experiment.web import messages
from support.web_browser import choose_input

FRAME_MS = 1000 / 60
RT_MS = 250
_METHODS = {
    "status": ("get_status", messages.StatusRequest),
    "open": ("open_session", messages.OpenRequest),
    "preload": ("get_batch", messages.PreloadRequest),
    "step": ("take_step", messages.StepRequest),
}


class Refusal(Exception):
    """An answer with a status other than 200."""

    def __init__(self, status_code, text_name):
        super().__init__(status_code, text_name)
        self.status_code = status_code
        self.text_name = text_name


def create_http_transport(url):
    """Return a function of the endpoint, the token and the message, which uses HTTP."""
    parts = urlsplit(url)

    def send(endpoint, token, message=None):
        connection = http.client.HTTPConnection(parts.netloc, timeout=120)
        try:
            body = None if message is None else json.dumps(message)
            path = f"{parts.path}api/{endpoint}"
            connection.request("POST" if body else "GET", path, body, {"X-Session-Token": token})
            response = connection.getresponse()
            content = response.read()
        finally:
            connection.close()
        if response.status != 200:
            is_json = response.getheader("Content-Type") == "application/json"
            raise Refusal(response.status, json.loads(content)["text_name"] if is_json else "")
        return json.loads(content)

    return send


def create_direct_transport(service):
    """Return such a function that calls a `StudyService`, with the same JSON in between."""

    def send(endpoint, token, message=None):
        if endpoint == "study":
            return json.loads(json.dumps(service.describe_study()))
        method_name, message_type = _METHODS[endpoint]
        request = message_type.model_validate_json(json.dumps(message))
        try:
            return json.loads(json.dumps(getattr(service, method_name)(token, request)))
        except messages.RequestError as error:
            raise Refusal(error.status_code, error.text_name) from None

    return send


class ScriptedParticipant:
    """Takes part with the address's `parameters`, from which the token and the page ids derive.

    Attributes:
        answer: The server's latest answer to a step.
        display: The fields of the display report that differ from a usual laptop's.
    """

    def __init__(self, transport, seed=0, **parameters):
        self.transport = transport
        self.parameters = parameters
        self._rng = np.random.default_rng([seed, zlib.crc32(json.dumps(parameters).encode())])
        self.token = self._rng.bytes(32).hex()
        self.page_id = ""
        self.display = {}
        self.answer = None
        self.setup = None
        self._last_started_trial = [0, 0]

    def send(self, endpoint, message=None):
        return self.transport(endpoint, self.token, message)

    def get_status(self):
        return self.send("status", {"parameters": self.parameters})

    def make_open_request(self):
        """Return the request of a newly loaded page."""
        study = self.send("study")
        self.page_id = self._rng.bytes(16).hex()
        display = {
            "user_agent": "Mozilla/5.0 (X11; Linux x86_64) Chrome/156.0.0.0 Safari/537.36",
            "window_px": [1920, 1080],
            "pixel_ratio": 1,
            "is_full_screen": True,
            "frame_ms": FRAME_MS,
            "timer_step_ms": 0.1,
            "keys": {key["name"]: [key["key"], key["code"]] for key in study["keys"]},
            "px_per_cm": 40 if study["distance_cm"] else None,
        }
        return {
            "parameters": self.parameters,
            "page_id": self.page_id,
            "has_consented": True,
            "display": display | self.display,
            "stop_reason": "reload",
            "last_started_trial": self._last_started_trial,
        }

    def open_session(self, should_preload=False, **fields):
        """Start or resume the session, get its pending step, and return this participant."""
        self.setup = self.send("open", self.make_open_request() | fields)
        for index in range(self.setup["batch_count"] if should_preload else 0):
            self.send("preload", {"page_id": self.page_id, "batch_index": index})
        self.answer = self.send("step", {"page_id": self.page_id, "reply": None})
        return self

    def make_step_request(self):
        """Return the request that answers the pending step, which thereby counts as shown."""
        step = self.answer["step"]
        reply = {"kind": "debriefing"}
        if step["kind"] == "question":
            reply = {"kind": "answer", "name": step["name"], "text": (*step["choices"], "30")[0]}
        elif step["kind"] == "trial":
            self._last_started_trial = [self.setup["session_number"], step["trial_number"]]
            reply = make_trial_reply(step, self.setup["frame_ms"])
        return {"page_id": self.page_id, "reply": reply}

    def take_steps(self, count=None):
        """Answer `count` steps, or all that remain, and return this participant."""
        while count != 0 and self.answer["step"]["kind"] != "end":
            self.answer = self.send("step", self.make_step_request())
            count = count and count - 1
        return self


def make_trial_reply(trial, frame_ms=FRAME_MS):
    """Return the reply of a perfect display, with the inputs that `choose_input` selects."""
    number = trial["trial_number"]
    time_ms = 10_000.0 * number
    segments = []
    for index, segment in enumerate(trial["segments"]):
        intervals_ms = [round(frame_ms, 1)] * segment["frame_count"]
        offset_ms = time_ms + frame_ms * segment["frame_count"]
        segments.append(
            {
                "index": index,
                "onset_ms": time_ms,
                "offset_ms": offset_ms,
                "intervals_ms": intervals_ms,
            }
        )
        time_ms = offset_ms
    rt_onset_ms = segments[trial["rt_start_index"]]["onset_ms"]
    events = []
    for name, delay_ms in [("response_inputs", RT_MS), ("confidence_inputs", RT_MS + 400)]:
        if inputs := trial["rules"][name]:
            events.append(
                {"source": choose_input(inputs, number), "time_ms": rt_onset_ms + delay_ms}
            )
    return {
        "kind": "trial",
        "trial_number": number,
        "session_start_ms": 0,
        "rt_onset_ms": rt_onset_ms,
        "events": events,
        "segments": segments,
    }
