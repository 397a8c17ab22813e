"""The interface between the presenter and a display with a keyboard."""

from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from psychexp.protocol.controls import Controls
from psychexp.protocol.settings.forms import Question
from psychexp.protocol.trial import Trial

# The editing keys within typed text.
ENTER = "\r"
BACKSPACE = "\b"


class KeyPress(NamedTuple):
    """A key press or a click on a control, with its time in seconds on the presenter's clock."""

    name: str
    time_s: float


class Rig(Protocol):
    """A display, a keyboard and a mouse. All times are seconds on one clock."""

    frame_s: float
    is_synchronized: bool  # whether flips wait for the display's refresh

    @property
    def hardware_error(self) -> str:
        """The hardware error that prevents the session from continuing, or ""."""

    def activate(self, after_crash: bool, /) -> AbstractContextManager[None]:
        """Return a context that resets the hardware when the trials end, even on an error."""

    def get_key_x_position(self, key: str, /) -> float:
        """Return the horizontal position of `key` on the keyboard, increasing to the right."""

    def split_pages(self, text: str, has_controls: bool = False) -> list[str]:
        """Split `text` into pages that each fit the screen, above any controls."""

    def prepare_text(self, text: str) -> None:
        """Render `text` in advance, so that showing it takes no longer than a frame."""

    def get_time(self) -> float:
        """Return the current time."""

    def prepare_trial(self, trial: Trial) -> None:
        """Load the segments of the next trial, while the screen is blank."""

    def prepare_controls(self, controls: Controls) -> None:
        """Render `controls` in advance. Those on images belong to the prepared trial."""

    def set_controls(self, controls: Controls | None) -> None:
        """Show `controls` on all further frames, and report clicks on them as key presses."""

    def begin_question(self, question: Question) -> None:
        """Discard any typed text, since `question` is about to be shown."""

    def get_typed_text(self) -> str:
        """Return the characters typed since the last call, including `ENTER` and `BACKSPACE`."""

    def show_segment(self, index: int, contrast: float) -> float:
        """Show a segment of the prepared trial at the next refresh, and return the flip time."""

    def show_text(self, text: str = "") -> float:
        """Show `text` on the background at the next refresh, and return the flip time."""

    def get_key_presses(self) -> list[KeyPress]:
        """Return every key press since the last call, once each and in order."""

    def advance_clock(self, until: float, /) -> float:
        """Advance a virtual clock to `until` or the next key press, and return the time skipped.

        A rig with a real clock returns 0.
        """
