"""The participants that a server knows, and how it finds them in a study when it starts."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from psychexp.errors import UserError
from psychexp.experiment.web.session import BrowserSession, get_completion_time
from psychexp.protocol.trial import SessionPlan
from psychexp.sessions.header import DataKind, Header
from psychexp.sessions.levels import require_unchanged_levels
from psychexp.sessions.reader import DamagedSessionError, read_session
from psychexp.sessions.recruitment import Registration
from psychexp.workflows.next_session import (
    MAX_LISTED_EDITS,
    archive_pilots,
    get_normalized_plan,
    list_edits,
)
from psychexp.workflows.study import Study


@dataclass
class Participant:
    """An enrolled participant. A request holds `lock` while it uses `session`."""

    registration: Registration
    session_path: Path | None = None  # of the latest session, or None if it cannot be continued
    first_plan: SessionPlan | None = None
    has_finished: bool = False  # the first session, which fills a slot for good
    last_request_s: float = 0  # since the epoch
    is_counted: bool = False  # whether the planner counts `first_plan`
    session: BrowserSession | None = None  # in memory only while it is in use
    session_size_bytes: int = 0  # of the file, when `session` last matched it
    lock: threading.Lock = field(default_factory=threading.Lock)
    lock_cache: dict = field(default_factory=dict)  # for `Study.lock`

    @property
    def has_session(self) -> bool:
        """Whether the latest session is still in the study, which a withdrawal ends."""
        return self.session_path is not None and self.session_path.exists()


def load_participants(
    study: Study,
    kind: DataKind,
    all_headers: dict[Path, Header],
    allow_changes: bool,
    say: Callable[[str], object],
) -> list[Participant]:
    """Return the participants of one `kind`, as their registrations and sessions describe them.

    Raises:
        UserError: The study was edited since its latest session, and that is not allowed.
    """
    headers = {path: header for path, header in all_headers.items() if header.browser}
    if kind == "people":
        _require_unchanged_study(study, headers, allow_changes)
    paths_by_subject: dict[str, list[Path]] = {}
    for path, header in sorted(headers.items(), key=lambda entry: entry[1].session):
        paths_by_subject.setdefault(header.subject, []).append(path)
    participants = []
    for registration in study.get_registry(kind).read_registrations():
        paths = paths_by_subject.pop(registration.subject, [])
        participant = Participant(registration)
        participants.append(participant)
        if paths:
            _read_progress(study, participant, {path: headers[path] for path in paths}, say)
    for paths in paths_by_subject.values():
        # A server that is killed during an enrolment leaves a header with no registration.
        if len(paths) == 1 and paths[0].read_bytes().count(b"\n") == 1:
            paths[0].unlink()
    return participants


def _require_unchanged_study(study: Study, headers: dict[Path, Header], is_allowed: bool) -> None:
    require_unchanged_levels(study.protocol, {path.name: entry for path, entry in headers.items()})
    if is_allowed or not headers:
        return
    latest_path = max(headers, key=lambda path: headers[path].started or "")
    if edits := list_edits(study, headers[latest_path]):
        raise UserError(
            f"The study was edited since {latest_path.name}: {'; '.join(edits[:MAX_LISTED_EDITS])}."
            " Undo that, or go on with --allow-changes, which closes the unfinished sessions."
        )


def _read_progress(
    study: Study,
    participant: Participant,
    headers: dict[Path, Header],
    say: Callable[[str], object],
) -> None:
    """Fill in `participant` from the `headers` of their sessions, which are in order."""
    first_header, *_ = headers.values()
    *_, latest_path = headers
    latest_header = headers[latest_path]
    is_complete = False
    try:
        is_complete = get_completion_time(read_session(latest_path)) is not None
    except DamagedSessionError as error:
        say(f"{error} Until then, subject {latest_header.subject} cannot go on.")
    if not is_complete and list_edits(study, latest_header):
        if latest_header.pilot:
            archive_pilots(study, list(headers), say)
        return
    participant.session_path = latest_path
    participant.first_plan = get_normalized_plan(study, first_header)
    participant.has_finished = is_complete or latest_header.session > 1
    participant.last_request_s = latest_path.stat().st_mtime
