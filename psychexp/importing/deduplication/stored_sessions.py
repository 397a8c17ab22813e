"""Find the stored sessions of which an incoming session is a duplicate or a new version.

Sessions are compared by the fields of their headers' `SourceLog`: `name` (the log's file name),
`place` (the hash of its directory), `sha256` (the hash of its content) and `only` (its row filter).
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from psychexp.formatting import format_list
from psychexp.importing.incoming_sessions import IncomingSession
from psychexp.sessions.header import Header
from psychexp.sessions.reader import read_session
from psychexp.sessions.writer import get_file_stem


@dataclass(eq=False)
class StoredSession:
    """A session that the study has, or that the current import is going to add."""

    header: Header
    path: Path | None = None  # None until it is written

    @property
    def log_name(self) -> str:
        """The file name of the imported log, or "" for a session that was run in the study."""
        return self.header.source.name if self.header.source else ""

    def has_same_source(self, incoming_session: IncomingSession, *field_names: str) -> bool:
        """Return whether this session was imported, and the sources agree in all `field_names`."""
        source = self.header.source
        if not source:
            return False
        return all(
            getattr(source, name) == getattr(incoming_session.source, name) for name in field_names
        )

    def has_same_session_name(self, incoming_session: IncomingSession) -> bool:
        """Return whether both logs named the session alike.

        Without a stored name, that is the session number, or "1" if it was renumbered.
        """
        if self.header.logged_session:
            return incoming_session.header.logged_session == self.header.logged_session
        return incoming_session.header.logged_session in ("1", str(self.header.session))

    def has_same_initial_rts(self, incoming_session: IncomingSession) -> bool:
        """Return whether the first trials of both sessions have the same, varying RTs."""
        return (
            bool(incoming_session.header.opening)
            and self.header.opening == incoming_session.header.opening
        )

    def has_similar_rts(self, incoming_session: IncomingSession) -> bool:
        """Return whether most pairs of successive RTs are equal, which two runs never are."""
        if self.path is None or incoming_session.trials.rt.nunique() < 3:
            return False
        stored_pairs = _get_rt_pairs(trial["rt"] for trial in read_session(self.path).trials)
        incoming_pairs = _get_rt_pairs(incoming_session.trials.rt.dropna().tolist())
        return len(stored_pairs & incoming_pairs) > min(len(stored_pairs), len(incoming_pairs)) / 2

    def has_same_original_id(self, incoming_session: IncomingSession) -> bool:
        """Return whether this session was imported under the subject id of `incoming_session`.

        `rename` records the original file name first in `renamed_from`.
        """
        if self.header.renamed_from:
            return _extract_file_stem(self.header.renamed_from[0]) == _get_file_stem(
                incoming_session.header
            )
        return bool(self.header.subject == incoming_session.header.subject)


class SessionIndex:
    """Stored sessions, indexed by subject id and by source, so that thousands match quickly."""

    def __init__(self, sessions: Iterable[StoredSession]) -> None:
        self._by_file_stem: dict[str, list[StoredSession]] = defaultdict(list)
        self._by_source: dict[str, list[StoredSession]] = defaultdict(list)
        for session in sessions:
            self.add_session(session)

    def add_session(self, session: StoredSession) -> None:
        """Index `session` by its current and original id, and by its log's name and hash."""
        header = session.header
        stems = {_get_file_stem(header).casefold()}
        if header.renamed_from:
            stems.add(_extract_file_stem(header.renamed_from[0]).casefold())
        for stem in stems:
            self._by_file_stem[stem].append(session)
        if header.source:
            self._by_source[header.source.name].append(session)
            self._by_source[header.source.sha256].append(session)

    def has_subject(self, subject: str) -> bool:
        """Return whether a person's session has this id, or had it before it was renamed."""
        return bool(self._by_file_stem.get(get_file_stem("people", subject).casefold()))

    def find_by_source(
        self, incoming_session: IncomingSession, *field_names: str
    ) -> list[StoredSession]:
        """Return the sessions whose source agrees in `field_names`, first "name" or "sha256"."""
        candidates = self._by_source[getattr(incoming_session.source, field_names[0])]
        return [
            stored_session
            for stored_session in candidates
            if stored_session.has_same_source(incoming_session, *field_names)
        ]

    def find_by_subject_id(self, header: Header) -> list[StoredSession]:
        """Return the sessions whose current subject id is that of `header`, ignoring case."""
        subject = header.subject.casefold()
        candidates = self._by_file_stem[_get_file_stem(header).casefold()]
        return [
            stored_session
            for stored_session in candidates
            if stored_session.header.subject.casefold() == subject
        ]

    def find_imported(self, incoming_session: IncomingSession) -> list[StoredSession]:
        """Return the imported sessions whose current or original id matches `incoming_session`."""
        subject = incoming_session.header.subject
        return [
            stored_session
            for stored_session in self._by_file_stem[
                _get_file_stem(incoming_session.header).casefold()
            ]
            if stored_session.header.source
            and (
                stored_session.has_same_original_id(incoming_session)
                or stored_session.header.subject == subject
            )
        ]

    def find_duplicates(self, incoming_session: IncomingSession) -> list[StoredSession]:
        """Return the sessions with identical trials, first those with the same session name."""
        digest = incoming_session.header.digest
        duplicates = [
            stored_session
            for stored_session in self.find_imported(incoming_session)
            if stored_session.header.digest == digest
        ]
        return sorted(
            duplicates,
            key=lambda stored_session: not stored_session.has_same_session_name(incoming_session),
        )

    def find_versions(self, incoming_session: IncomingSession) -> list[StoredSession]:
        """Return the sessions that record the same run, judged by their trials or their source."""
        return self.find_duplicates(incoming_session) + [
            stored_session
            for stored_session in self.find_imported(incoming_session)
            if _is_version(stored_session, incoming_session)
        ]

    def find_overwritten(self, incoming_session: IncomingSession) -> list[StoredSession]:
        """Return the sessions that were imported from the same path, subject and session name."""
        return [
            stored_session
            for stored_session in self.find_imported(incoming_session)
            if stored_session.has_same_source(incoming_session, "name", "place")
            and stored_session.has_same_original_id(incoming_session)
            and stored_session.has_same_session_name(incoming_session)
        ]

    def find_replaced(self, incoming_session: IncomingSession) -> list[StoredSession]:
        """Return the sessions that `incoming_session` replaces.

        Raises:
            UserError: It is ambiguous which stored session is replaced.
        """
        overwritten_sessions = self.find_overwritten(incoming_session)
        if versions := self.find_versions(incoming_session):
            # An interrupted replacement leaves both versions, with one session number.
            numbers = {stored_session.header.session for stored_session in versions}
            return versions + [
                stored_session
                for stored_session in overwritten_sessions
                if stored_session.header.session in numbers
            ]
        numbers = {stored_session.header.session for stored_session in overwritten_sessions}
        if len(numbers) > 1:
            raise incoming_session.log.make_error(
                f"files of this name gave sessions {format_list(sorted(numbers))} of subject"
                f" {incoming_session.header.subject}, and this one resembles none."
                " Remove the session that it replaces from the study, and import without --replace."
            )
        return overwritten_sessions


def _is_version(stored_session: StoredSession, incoming_session: IncomingSession) -> bool:
    """Return whether two sessions of one subject record the same run."""
    if not stored_session.has_same_session_name(incoming_session):
        return False
    return (
        stored_session.has_same_initial_rts(incoming_session)
        or (
            stored_session.has_same_source(incoming_session, "sha256")
            and stored_session.has_same_original_id(incoming_session)
        )
        or (
            stored_session.has_same_source(incoming_session, "name")
            and stored_session.has_similar_rts(incoming_session)
        )
    )


def _get_rt_pairs(rts_s: Iterable[float | None]) -> set[tuple[float, float]]:
    """Return the pairs of successive RTs, rounded to 0.1 ms."""
    return set(pairwise(round(rt_s, 4) for rt_s in rts_s if rt_s is not None))


def _get_file_stem(header: Header) -> str:
    """Return the prefix that the names of all session files of the subject share."""
    return get_file_stem(header.kind, header.subject)


def _extract_file_stem(file_name: str) -> str:
    """Return the prefix of a session file's name, up to its session number."""
    prefix, separator, _ = file_name.rpartition("_ses-")
    return prefix + separator
