"""What a session in a browser recorded besides its trials: its displays and interruptions."""

import re
from typing import NamedTuple

from psychexp.sessions.header import BrowserMetadata, Header
from psychexp.sessions.reader import Session

ONLINE_ORIGIN = "online"  # in the column `origin`, in place of the header's "person"

# In order of precedence, since a user-agent string also names the browsers that it imitates.
_BROWSER_PATTERNS = {
    "Edge": r"Edg(?:e|A|iOS)?/(\d{1,4})\.",
    "Opera": r"OPR/(\d{1,4})\.",
    "Samsung Internet": r"SamsungBrowser/(\d{1,4})\.",
    "Firefox": r"(?:Firefox|FxiOS)/(\d{1,4})\.",
    "Chrome": r"(?:Chrome|CriOS)/(\d{1,4})\.",
    "Safari": r"Version/(\d{1,4})\..*Safari/",
}


class SessionStart(NamedTuple):
    """The first start of an online session, or a resume."""

    stop_reason: str  # of the interruption before it, or "" for the first start
    browser: BrowserMetadata


class OnlineSummary(NamedTuple):
    """The description of an online session, beyond its header."""

    starts: tuple[SessionStart, ...]
    group: dict[str, str]  # the level of each between-subject factor

    @property
    def interruption_count(self) -> int:
        """The number of interruptions after which the session was resumed."""
        return len(self.starts) - 1


def summarize_online_session(session: Session) -> OnlineSummary | None:
    """Return the starts and the group of `session`, or None if it was not run in a browser."""
    header = session.header
    if not (header and header.browser):
        return None
    resumes = [
        SessionStart(event["after"], BrowserMetadata.build(event["browser"], str(session.path)))
        for event in session.events
        if event["type"] == "resume"
    ]
    return OnlineSummary((SessionStart("", header.browser), *resumes), _get_group(header))


def _get_group(header: Header) -> dict[str, str]:
    """Return the planned level of each between-subject factor, in any phase."""
    assert header.protocol
    group: dict[str, str] = {}
    for phase_name, plan in header.session_plan.split_phases().items():
        protocol = header.protocol.phase_protocols[phase_name]
        conditions = protocol.get_cell_conditions(plan.trials[0].cell)
        names = [factor.name for factor in protocol.factors if factor.between]
        group |= {name: conditions[name] for name in names}
    return group


def get_origin(header: Header) -> str:
    """Return a session's value in the column `origin`."""
    return ONLINE_ORIGIN if header.browser else header.origin


def parse_user_agent(user_agent: str) -> tuple[str, int | None]:
    """Return a browser's name and major version, which is all that may be published of it."""
    for name, pattern in _BROWSER_PATTERNS.items():
        if match := re.search(pattern, user_agent, re.ASCII):
            return name, int(match[1])
    return "other", None
