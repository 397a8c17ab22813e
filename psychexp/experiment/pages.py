"""Show the untimed pages of a session on a rig: instructions, consent and questions."""

import math
from collections.abc import Callable, Collection

from psychexp.errors import UserError
from psychexp.experiment.rig import BACKSPACE, ENTER, KeyPress, Rig
from psychexp.protocol.keyboards import normalize_key_name
from psychexp.protocol.messages import MessageFormatter
from psychexp.protocol.settings.forms import MAX_ANSWER_CHARACTERS, ConsentSettings, Question
from psychexp.sessions.header import Header

REFUSAL_DURATION_S = 2.0


class PagePresenter:
    """Shows pages until they are answered. `poll_keys` returns new presses, or raises to stop."""

    def __init__(
        self, rig: Rig, messages: MessageFormatter, poll_keys: Callable[[], list[KeyPress]]
    ) -> None:
        self._rig = rig
        self._messages = messages
        self._poll_keys = poll_keys

    def show_text(self, text: str) -> None:
        """Show each page of `text` until the proceed key is pressed."""
        for page in self._messages.split_pages(text, self._rig.split_pages):
            self._wait_for_key(page, [self._messages.protocol.keys.proceed])

    def ask_for_consent(self, consent: ConsentSettings) -> bool:
        """Show the consent text, and return whether it is accepted on its last page."""
        rig = self._rig
        *first_pages, last_page = self._messages.split_consent_pages(consent, rig.split_pages)
        for page in first_pages:
            self._wait_for_key(page, [self._messages.protocol.keys.proceed])
        controls = self._messages.get_consent_controls(consent)
        rig.prepare_controls(controls)
        rig.set_controls(controls)
        try:
            is_accepted = self._wait_for_key(last_page, consent.keys) == consent.keys[0]
        finally:
            rig.set_controls(None)
        end_s = rig.show_text() + REFUSAL_DURATION_S
        while not is_accepted and rig.get_time() < end_s:
            rig.show_text(consent.refusal)
            rig.advance_clock(end_s)
        return is_accepted

    def ask_question(self, question: Question, record_answer: Callable[[str], bool]) -> None:
        """Show `question` until an answer is typed and entered that `record_answer` accepts."""
        rig = self._rig
        rig.begin_question(question)
        text = ""
        is_rejected = False
        while True:
            rig.show_text(self._messages.format_question(question, text, is_rejected))
            self._poll_keys()
            for character in rig.get_typed_text():
                if character == ENTER:
                    if record_answer(text):
                        return
                    is_rejected = True
                elif character == BACKSPACE:
                    text = text[:-1]
                else:
                    text = (text + character)[:MAX_ANSWER_CHARACTERS]

    def _wait_for_key(self, page: str, keys: Collection[str]) -> str:
        """Show `page` until one of `keys` is pressed after its onset, and return that key."""
        onset_s = self._rig.show_text(page)
        while True:
            self._rig.advance_clock(math.inf)
            self._rig.show_text(page)
            for press in self._poll_keys():
                if press.name in keys and press.time_s >= onset_s:
                    return press.name


class ConsentRefused(UserError):
    """The participant did not consent, and nothing was stored."""

    heading = ""


def require_consent(rig: Rig, header: Header) -> None:
    """Show the consent page, if a new session has one. A refusal raises `ConsentRefused`."""
    protocol = header.protocol
    if not (protocol and protocol.consent and header.session == 1):
        return
    refusal = ConsentRefused("Consent was not given, so nothing was recorded.")

    def poll_keys() -> list[KeyPress]:
        presses = read_key_presses(rig)
        if any(press.name == "escape" for press in presses):
            raise refusal
        return presses

    phase_name, phase = next(iter(protocol.phase_protocols.items()))
    messages = MessageFormatter(phase, header.get_keys(phase_name), rig.get_key_x_position)
    if not PagePresenter(rig, messages, poll_keys).ask_for_consent(protocol.consent):
        raise refusal


def read_key_presses(rig: Rig) -> list[KeyPress]:
    """Return the new inputs of `rig`, under their canonical names."""
    return [KeyPress(normalize_key_name(name), time_s) for name, time_s in rig.get_key_presses()]
