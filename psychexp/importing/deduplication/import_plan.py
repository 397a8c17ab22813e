"""Plan which sessions an import adds and removes, before anything is written."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from psychexp.errors import UserError
from psychexp.importing.deduplication.stored_sessions import SessionIndex, StoredSession
from psychexp.importing.incoming_sessions import IncomingSession
from psychexp.importing.subject_ids import extract_session_tags
from psychexp.sessions.header import Header


@dataclass
class ImportPlan:
    """The changes that an import makes to a study.

    Attributes:
        added_sessions: The sessions to write, each with its final header.
        removed_paths: The session files that --replace removes.
        rescaled_paths: The session files whose inferred scale --scale widens.
        withdrawn_sessions: The sessions that are dropped because their subject has withdrawn.
        messages_by_log: For each log, clauses that describe what happens to its sessions.
    """

    added_sessions: dict[IncomingSession, Header] = field(default_factory=dict)
    removed_paths: list[Path] = field(default_factory=list)
    rescaled_paths: list[Path] = field(default_factory=list)
    withdrawn_sessions: set[IncomingSession] = field(default_factory=set)
    messages_by_log: list[list[str]] = field(default_factory=list)


def plan_import(
    sessions_by_log: list[list[IncomingSession]],
    stored_headers: dict[Path, Header],
    replace: bool,
    is_withdrawn: Callable[[Header], bool],
) -> ImportPlan:
    """Return the plan for importing `sessions_by_log` into a study that has `stored_headers`.

    Each session is matched separately, so a rerun completes an interrupted import.

    Raises:
        UserError: If an incoming session conflicts with another session.
    """
    planner = _ImportPlanner(stored_headers, replace, is_withdrawn)
    if replace:
        planner.remove_replaced_sessions(sessions_by_log)
    for sessions in sessions_by_log:
        planner.add_log(sessions)
    return planner.plan


class _ImportPlanner:
    """Build an `ImportPlan`, with an index of the sessions that the study will have."""

    def __init__(
        self,
        stored_headers: dict[Path, Header],
        replace: bool,
        is_withdrawn: Callable[[Header], bool],
    ) -> None:
        self.plan = ImportPlan()
        self._replace = replace
        self._is_withdrawn = is_withdrawn
        self._stored_sessions = [
            StoredSession(header, path) for path, header in stored_headers.items()
        ]
        self._index = SessionIndex(self._stored_sessions)
        # The stored session whose subject id and number each incoming session inherits.
        self._predecessors: dict[IncomingSession, StoredSession] = {}

    def remove_replaced_sessions(self, sessions_by_log: list[list[IncomingSession]]) -> None:
        """Plan to remove all sessions that these logs, or earlier versions of them, produced."""
        removed_sessions: set[StoredSession] = set()
        for sessions in sessions_by_log:
            same_content_sessions = self._index.find_by_source(sessions[0], "sha256", "only")
            removed_sessions.update(same_content_sessions)
            # An edit may have corrected the subject id and nothing else.
            digests = {
                incoming_session.header.digest
                for incoming_session in sessions
                if incoming_session.header.opening
            }
            same_path_sessions = self._index.find_by_source(sessions[0], "name", "place")
            removed_sessions.update(
                stored_session
                for stored_session in same_path_sessions
                if stored_session.header.digest in digests
            )
            for incoming_session in sessions:
                replaced_sessions = self._index.find_replaced(incoming_session)
                removed_sessions.update(replaced_sessions)
                candidates = replaced_sessions or [
                    stored_session
                    for stored_session in same_content_sessions
                    if stored_session.has_same_original_id(incoming_session)
                ]
                if candidates:
                    self._predecessors[incoming_session] = candidates[0]
        self.plan.removed_paths = [
            stored_session.path
            for stored_session in self._stored_sessions
            if stored_session in removed_sessions and stored_session.path
        ]
        self._index = SessionIndex(
            stored_session
            for stored_session in self._stored_sessions
            if stored_session not in removed_sessions
        )

    def add_log(self, sessions: list[IncomingSession]) -> None:
        """Plan to add those `sessions` of one log that are neither duplicates nor withdrawn."""
        messages = []
        headers = {
            incoming_session: self._get_current_header(incoming_session)
            for incoming_session in sessions
        }
        duplicates = self._find_duplicates(sessions)
        new_sessions = [
            incoming_session for incoming_session in sessions if incoming_session not in duplicates
        ]
        withdrawn = {
            incoming_session
            for incoming_session in new_sessions
            if self._is_withdrawn(headers[incoming_session])
        }
        if withdrawn:
            self.plan.withdrawn_sessions |= withdrawn
            new_sessions = [
                incoming_session
                for incoming_session in new_sessions
                if incoming_session not in withdrawn
            ]
            trial_count = sum(len(incoming_session.row_indices) for incoming_session in withdrawn)
            messages.append(f"{trial_count} dropped, as the subject has withdrawn")

        if self._is_stored_with_other_mapping(sessions, new_sessions):
            log_name = self._index.find_by_source(sessions[0], "sha256", "only")[0].log_name
            messages.append(
                f"imported before (as {log_name}) with other ids or values, so nothing is added"
                " (--replace imports it anew)"
            )
            new_sessions = []
        elif duplicates and not new_sessions:
            messages.append("imported before, so nothing is added (--replace imports it anew)")
        elif duplicates:
            messages.append(f"{len(duplicates)} session(s) are in the study already")

        for incoming_session in new_sessions:
            if renumbering_message := self._add_session(
                incoming_session, headers[incoming_session]
            ):
                messages.append(renumbering_message)
        remaining_count = self._count_remaining_sessions(sessions[0]) if self._replace else 0
        if remaining_count:
            messages.append(
                f"{remaining_count} session(s) from other rows of this file stay in the study"
            )
        self.plan.messages_by_log.append(messages)

    def _add_session(self, incoming_session: IncomingSession, header: Header) -> str | None:
        """Number and add one session. Return a message if its number is not the logged one."""
        self._check_subject_id(incoming_session, header)
        self._check_other_imports(incoming_session, header)
        predecessor = self._predecessors.get(incoming_session)
        used_numbers = {
            stored_session.header.session
            for stored_session in self._index.find_by_subject_id(header)
        }
        number = _select_session_number(incoming_session, predecessor, used_numbers)
        numbered_header = header.model_copy(update={"session": number})
        self.plan.added_sessions[incoming_session] = numbered_header
        self._index.add_session(StoredSession(numbered_header))
        inherits_number = predecessor is not None and predecessor.header.session == number
        if used_numbers and str(number) != header.logged_session and not inherits_number:
            return f"subject {header.subject} has other trials, so these are session {number}"
        return None

    def _get_current_header(self, incoming_session: IncomingSession) -> Header:
        """Return the header of `incoming_session`, with the id of any renamed predecessor."""
        predecessor = self._predecessors.get(incoming_session)
        if predecessor is None or not predecessor.header.renamed_from:
            return incoming_session.header
        return incoming_session.header.replace_fields(
            subject=predecessor.header.subject, renamed_from=predecessor.header.renamed_from
        )

    def _find_duplicates(self, sessions: list[IncomingSession]) -> set[IncomingSession]:
        """Return the `sessions` that the study has. Each stored session matches at most one."""
        matches: dict[StoredSession, IncomingSession] = {}
        for incoming_session in sessions:
            for stored_session in self._index.find_duplicates(incoming_session):
                if stored_session not in matches:
                    matches[stored_session] = incoming_session
                    break
        return set(matches.values())

    def _is_stored_with_other_mapping(
        self, sessions: list[IncomingSession], new_sessions: list[IncomingSession]
    ) -> bool:
        """Return whether the study has this very file under another mapping.

        Two mappings of a file are never mixed, so `UserError` is raised if it has only a part.
        """
        duplicates = {
            stored_session
            for incoming_session in sessions
            for stored_session in self._index.find_duplicates(incoming_session)
        }
        same_content_sessions = self._index.find_by_source(sessions[0], "sha256", "only")
        differing_sessions = [
            stored_session
            for stored_session in same_content_sessions
            if stored_session not in duplicates
        ]
        if not differing_sessions:
            return False
        stored_trial_count = sum(
            stored_session.header.planned_trials for stored_session in differing_sessions
        )
        new_trial_count = sum(
            len(incoming_session.row_indices) for incoming_session in new_sessions
        )
        if len(new_sessions) > len(differing_sessions) and new_trial_count > stored_trial_count:
            raise sessions[0].log.make_error(
                "a part of it was imported before, with other ids or values. Give --replace to"
                " import all of it as it is read now."
            )
        return True

    def _count_remaining_sessions(self, incoming_session: IncomingSession) -> int:
        """Count the session files from the log of `incoming_session` that are not removed."""
        same_content_sessions = self._index.find_by_source(incoming_session, "sha256")
        same_path_sessions = self._index.find_by_source(incoming_session, "name", "place")
        return sum(
            stored_session.path is not None
            for stored_session in {*same_content_sessions, *same_path_sessions}
        )

    def _check_subject_id(self, incoming_session: IncomingSession, header: Header) -> None:
        """Raise `UserError` if the id differs from another only in case, or was run here."""
        for stored_session in self._index.find_by_subject_id(header):
            if stored_session.header.subject != header.subject:
                raise _make_conflict_error(
                    incoming_session,
                    header,
                    f"differs only in case from {stored_session.header.subject!r}."
                    " Spell them alike, or apart",
                )
            if not stored_session.header.source:
                raise _make_conflict_error(
                    incoming_session,
                    header,
                    "was run in this study. Import into another study, or change the id",
                )

    def _check_other_imports(self, incoming_session: IncomingSession, header: Header) -> None:
        """Raise `UserError` if `incoming_session` conflicts with another import of its id."""
        versions = self._index.find_versions(incoming_session)
        overwritten = self._index.find_overwritten(incoming_session)
        candidates = self._index.find_imported(incoming_session) + self._index.find_by_subject_id(
            header
        )
        for stored_session in dict.fromkeys(candidates):
            if stored_session.has_same_source(incoming_session, "sha256"):
                if self._replace or stored_session.has_same_source(incoming_session, "only"):
                    continue
                raise _make_conflict_error(
                    incoming_session,
                    header,
                    "was imported from other rows of this file. Take all at once, with --replace",
                )
            if stored_session in versions or stored_session.has_same_initial_rts(incoming_session):
                raise _make_conflict_error(
                    incoming_session,
                    header,
                    f"has some of the same trials as in {stored_session.log_name},"
                    " but then differs. Import one of the two; --replace puts this in the"
                    " place of an earlier import",
                )
            is_renamed = stored_session.header.subject != header.subject
            is_same_person = not is_renamed and _is_same_person(incoming_session, stored_session)
            if stored_session in overwritten and not self._replace and not is_same_person:
                raise _make_conflict_error(
                    incoming_session,
                    header,
                    f"has other trials from an earlier {stored_session.log_name}."
                    " Give --replace if this file corrects that one. If it is a further session,"
                    " give --ids-per study",
                )
            # A session that was stored together with the replaced one is already merged with it.
            is_already_merged = (
                incoming_session in self._predecessors and stored_session.path is not None
            )
            if not (is_renamed or is_already_merged or is_same_person):
                raise _make_conflict_error(
                    incoming_session, header, _describe_shared_id(incoming_session, stored_session)
                )


def _select_session_number(
    incoming_session: IncomingSession, predecessor: StoredSession | None, used_numbers: set[int]
) -> int:
    """Return the first unused of the logged and the inherited number, or else the next number.

    The number of `predecessor` has priority unless the logged session name has changed.
    """
    logged_session = incoming_session.header.logged_session or ""
    candidates = [int(logged_session)] if logged_session.isdecimal() else []
    if predecessor:
        if (predecessor.header.logged_session or "1") == logged_session:
            candidates.insert(0, predecessor.header.session)
        else:
            candidates.append(predecessor.header.session)
    for number in candidates:
        if number not in used_numbers:
            return number
    return max(used_numbers, default=0) + 1


def _is_same_person(incoming_session: IncomingSession, stored_session: StoredSession) -> bool:
    """Return whether the logs, their names or --ids-per imply that a shared id is one person."""
    mapping = incoming_session.log.mapping
    if (
        mapping.pooled
        or mapping.ids_per == "study"
        or incoming_session.log.format.has_study_wide_subject_ids
    ):
        return True
    if mapping.ids_per == "folder" and stored_session.has_same_source(incoming_session, "place"):
        return True
    if not stored_session.has_same_session_name(incoming_session):
        return True
    stored_tags = stored_session.header.source.occasion if stored_session.header.source else None
    return (
        stored_tags or extract_session_tags(stored_session.log_name)
    ) != incoming_session.source.occasion


def _describe_shared_id(incoming_session: IncomingSession, stored_session: StoredSession) -> str:
    """Return the conflict of two logs whose shared id may denote one person or two."""
    is_same_directory = stored_session.has_same_source(incoming_session, "place")
    location = (
        stored_session.log_name
        if is_same_directory
        else f"{stored_session.log_name} in another directory"
    )
    if incoming_session.log.mapping.ids_per:
        option = "a --subject-from-name with the directory that differs, such as '(.*)/.*/(.*)'"
    elif is_same_directory:
        option = "--ids-per file"
    else:
        option = "--ids-per folder"
    return (
        f"also has other trials from {location}, and nothing tells whether that is another session"
        " or another person. For one person, give --ids-per study, or name the session's column"
        f" with --session. For two, give {option}"
    )


def _make_conflict_error(
    incoming_session: IncomingSession, header: Header, conflict: str
) -> UserError:
    return incoming_session.log.make_error(f"subject {header.subject!r} {conflict}.")
