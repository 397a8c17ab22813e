"""Admit participants up to a study's quota, and create their sessions."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from psychexp.errors import UserError
from psychexp.experiment.enrollment import MemoryRoster, enroll_subject, make_header
from psychexp.experiment.web.messages import RequestError
from psychexp.experiment.web.settings import OnlineSettings
from psychexp.files.text import check_name, compute_sha256
from psychexp.protocol.planning.id_series import parse_series_position
from psychexp.protocol.trial import SessionPlan
from psychexp.seeds import derive_seed, make_rng
from psychexp.sessions.header import BrowserMetadata, DataKind
from psychexp.sessions.recruitment import Registration, normalize_recruitment_id
from psychexp.sessions.writer import SessionWriter, get_software_versions
from psychexp.workflows.online.participants import Participant
from psychexp.workflows.study import Study

MAX_ENROLLMENTS_PER_MINUTE = 600
MAX_OPEN_SESSIONS = 1000
PILOT_PARAMETER = "subject"


class Enrollment:
    """The participants of one kind of data, and the slots that they fill.

    A participant fills a slot after finishing the first session, and until then while their
    requests keep arriving. Each new plan is counterbalanced against the filled slots alone.
    """

    def __init__(
        self,
        study: Study,
        kind: DataKind,
        settings: OnlineSettings,
        participants: list[Participant],
        stored_subjects: Iterable[str],
        get_time: Callable[[], float],
    ) -> None:
        self._study = study
        self._kind = kind
        self._is_pilot = kind == "pilot"
        self._settings = settings
        self._get_time = get_time
        self._registry = study.get_registry(kind)
        self._planner = study.make_planner()
        self._roster = MemoryRoster(self._planner)
        self._lock = threading.RLock()
        self._participants = {entry.registration.token_sha256: entry for entry in participants}
        self._subjects = {subject.casefold() for subject in stored_subjects}
        self._subjects.update(entry.registration.subject.casefold() for entry in participants)
        self._enrollment_times_s: deque[float] = deque(maxlen=MAX_ENROLLMENTS_PER_MINUTE)
        self._update_slots()

    @property
    def id_parameter(self) -> str:
        """The parameter of the address that says who a participant is, or ""."""
        return PILOT_PARAMETER if self._is_pilot else self._settings.id_parameter

    def find_participant(self, token: str) -> Participant | None:
        return self._participants.get(compute_sha256(token.encode()))

    def find_free_subject(self) -> str:
        """Return the first numbered id that no subject has, or had before a withdrawal."""
        template = "pilot-{}" if self._is_pilot else "web-{:04}"
        return next(
            subject
            for subject in map(template.format, itertools.count(1))
            if subject not in self._subjects and not self._study.withdrawals.has_id(subject)
        )

    def count_finished(self) -> int:
        with self._lock:
            return sum(entry.has_finished for entry in self._update_slots())

    def require_admission(self, token: str, parameters: Mapping[str, str]) -> Registration:
        """Return the registration that a newcomer would get, or raise `RequestError`."""
        with self._lock:
            counted_participants = self._update_slots()
            registration = self._make_registration(token, parameters)
            if self._is_pilot:
                return registration
            keys = registration.tombstone_keys
            if self._study.withdrawals.has_tombstone(keys):
                raise RequestError(403, "closed")
            recruitment_id = normalize_recruitment_id(registration.recruitment_id)
            if recruitment_id and recruitment_id in self._list_recruitment_ids():
                raise RequestError(403, "taken")
            if len(counted_participants) >= (self._settings.participants or 0):
                raise RequestError(403, "full")
            return registration

    def enroll_participant(
        self, token: str, parameters: Mapping[str, str], browser: BrowserMetadata
    ) -> Participant:
        """Return the participant with `token`, whose first session is created if they are new."""
        with self._lock:
            participant = self.find_participant(token)
            if participant and participant.has_session:
                return participant
            registration = self.require_admission(token, parameters)
            self._require_capacity()
            subject = registration.subject
            rng = make_rng(self._derive_seed(subject, 1))
            plan = enroll_subject(self._roster, subject, rng, parse_series_position(subject))
            participant = Participant(registration, first_plan=plan, is_counted=True)
            try:
                self._create_session(participant, 1, plan, browser)
                self._subjects.add(subject.casefold())
                self._registry.write_registration(registration)
            except BaseException:
                self._planner.record_usage(plan, -1)
                raise
            participant.last_request_s = self._get_time()
            self._enrollment_times_s.append(participant.last_request_s)
            self._participants[registration.token_sha256] = participant
            return participant

    def create_later_session(
        self, participant: Participant, number: int, browser: BrowserMetadata
    ) -> None:
        assert participant.first_plan
        rng = make_rng(self._derive_seed(participant.registration.subject, number))
        with self._roster.lock_planner() as planner:
            plan = planner.plan_later_session(participant.first_plan, rng)
        self._create_session(participant, number, plan, browser)

    def _derive_seed(self, subject: str, session_number: int) -> int:
        return derive_seed(self._study.protocol.seed, subject, session_number)

    def _create_session(
        self, participant: Participant, number: int, plan: SessionPlan, browser: BrowserMetadata
    ) -> None:
        study = self._study
        subject = participant.registration.subject
        header = make_header(
            subject,
            number,
            self._derive_seed(subject, number),
            study.protocol,
            plan,
            origin="person",
            pilot=self._is_pilot,
            started=datetime.now(UTC).isoformat(),
            software=get_software_versions(),
            stimuli=study.stimuli.hashes,
            browser=browser,
        )
        with SessionWriter.create(study.sessions_directory, header) as writer:
            participant.session_path = writer.session.path
            participant.session = None

    def _make_registration(self, token: str, parameters: Mapping[str, str]) -> Registration:
        token_sha256 = compute_sha256(token.encode())
        identity = parameters.get(self.id_parameter, "").strip() if self.id_parameter else ""
        if self._is_pilot:
            subject = identity or self.find_free_subject()
            try:
                check_name(subject, "The subject id")
            except UserError as error:
                raise RequestError(403, "missing_id", str(error)) from None
            if subject.casefold() in self._subjects:
                raise RequestError(403, "taken", f"Or open ?subject={self.find_free_subject()}")
            return Registration(subject=subject, token_sha256=token_sha256)
        # Braces are a recruitment site's placeholder that was not filled in.
        if self.id_parameter and (not identity or "{" in identity or not identity.isprintable()):
            raise RequestError(403, "missing_id")
        names = self._settings.other_parameters
        return Registration(
            subject=self.find_free_subject(),
            token_sha256=token_sha256,
            recruitment_id=identity,
            parameters={name: parameters[name] for name in names if name in parameters},
        )

    def _list_recruitment_ids(self) -> list[str]:
        registrations = (entry.registration for entry in self._participants.values())
        return [normalize_recruitment_id(entry.recruitment_id) for entry in registrations]

    def _require_capacity(self) -> None:
        """Raise a `RequestError` that makes the player wait, if the server is at a limit."""
        times_s = self._enrollment_times_s
        if len(times_s) == times_s.maxlen and self._get_time() - times_s[0] < 60:
            raise RequestError(429, detail=f"At most {len(times_s)} people may enrol in a minute.")
        open_count = sum(
            entry.is_counted and not entry.has_finished for entry in self._participants.values()
        )
        if open_count >= MAX_OPEN_SESSIONS:
            raise RequestError(429, detail=f"At most {MAX_OPEN_SESSIONS} sessions may be open.")

    def _update_slots(self) -> list[Participant]:
        """Release or retake slots, unload idle sessions, and return those who fill a slot."""
        idle_since_s = self._get_time() - 60 * self._settings.abandon_after_minutes
        file_names: set[str] = set()  # one listing is much faster than a query for each participant
        with suppress(FileNotFoundError):
            file_names = set(os.listdir(self._study.sessions_directory))  # noqa: PTH208
        for token_sha256, participant in list(self._participants.items()):
            is_idle = participant.last_request_s < idle_since_s
            path = participant.session_path
            has_session = path is not None and (path.name in file_names or participant.has_session)
            should_count = has_session and (participant.has_finished or not is_idle)
            if participant.first_plan and should_count != participant.is_counted:
                with self._roster.lock_planner() as planner:
                    planner.record_usage(participant.first_plan, 1 if should_count else -1)
                participant.is_counted = should_count
            if is_idle and participant.session and participant.lock.acquire(blocking=False):
                participant.session = None
                participant.lock.release()
            if self._is_pilot and not has_session:  # its id is free for a new pilot
                self._registry.delete_registration(participant.registration.subject)
                self._subjects.discard(participant.registration.subject.casefold())
                del self._participants[token_sha256]
        return [entry for entry in self._participants.values() if entry.is_counted]
