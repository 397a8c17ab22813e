"""The requests that the player sends, and the errors with which they are refused.

Times are milliseconds on the clock of the participant's page.
"""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from psychexp.files.settings import Settings
from psychexp.protocol.settings.forms import MAX_ANSWER_CHARACTERS

MAX_REQUEST_BYTES = 1_000_000
MAX_TRIAL_FRAMES = 100_000  # whose intervals fit one request
MAX_INPUT_EVENTS = 1000  # in one trial, beyond which the player drops stray inputs
MAX_WINDOW_PX = 20_000

Json = dict[str, object]
PageId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
Name = Annotated[str, Field(max_length=40)]
TimeMs = Annotated[float, Field(ge=-1e12, le=1e12)]
LengthPx = Annotated[int, Field(ge=1, le=MAX_WINDOW_PX)]
StopReason = Literal[
    "reload", "hidden tab", "lost focus", "left full screen", "resized window", "lost connection"
]


class RequestError(Exception):
    """A request that changes nothing. The player shows the text `text_name` of `online.toml`.

    It sends the request again if `status_code` is 429 or 503.
    """

    def __init__(self, status_code: int, text_name: str = "error", detail: str = "") -> None:
        super().__init__(detail or text_name)
        self.status_code = status_code
        self.text_name = text_name
        self.detail = detail


class Message(Settings):
    """A request or a part of one, in which no value is converted to another type."""

    model_config = ConfigDict(strict=True)


class StatusRequest(Message):
    """Asks what is due for the participant who opened the address with `parameters`."""

    parameters: dict[str, Annotated[str, Field(max_length=500)]] = Field(max_length=100)


class DisplayReport(Message):
    """What the player measured, with the fields that `BrowserMetadata` describes."""

    user_agent: str = Field(max_length=500)
    window_px: tuple[LengthPx, LengthPx]
    pixel_ratio: float = Field(ge=0.1, le=20)
    is_full_screen: bool
    frame_ms: float = Field(ge=0.5, le=1e6)
    timer_step_ms: float = Field(ge=0, le=1e6)
    keys: dict[Name, tuple[Name, Name]] = Field(max_length=200)
    px_per_cm: float | None = Field(ge=5, le=1000)


class OpenRequest(StatusRequest):
    """Starts or resumes a session, and makes `page_id` the only page that may continue it."""

    page_id: PageId
    page_order: int = Field(default=0, ge=0, le=2**53)  # greater for each later page of a browser
    has_consented: bool
    display: DisplayReport
    stop_reason: StopReason
    # The session and trial numbers of the last trial that this browser began, if it knows them.
    last_started_trial: tuple[int, int] | None


class PreloadRequest(Message):
    page_id: PageId
    batch_index: int = Field(ge=0)


class InputEvent(Message):
    """A key press with its `code`, or a click with the name of its input."""

    source: Name
    time_ms: TimeMs


class SegmentFrames(Message):
    """The animation frames of one segment. The last interval ends at `offset_ms`."""

    index: int = Field(ge=0)
    onset_ms: TimeMs
    offset_ms: TimeMs
    intervals_ms: list[Annotated[float, Field(ge=0, le=1e12)]] = Field(min_length=1)


class TrialReply(Message):
    kind: Literal["trial"]
    trial_number: int = Field(ge=1)
    session_start_ms: TimeMs
    rt_onset_ms: TimeMs
    events: list[InputEvent] = Field(max_length=MAX_INPUT_EVENTS + 2)
    segments: list[SegmentFrames] = Field(min_length=1)


class AnswerReply(Message):
    kind: Literal["answer"]
    name: str
    text: str = Field(max_length=2 * MAX_ANSWER_CHARACTERS)


class DebriefingReply(Message):
    kind: Literal["debriefing"]


class StepRequest(Message):
    """Answers the pending step, unless `reply` is None, and asks for the next."""

    page_id: PageId
    reply: Annotated[TrialReply | AnswerReply | DebriefingReply, Field(discriminator="kind")] | None
