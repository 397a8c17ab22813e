"""Answer the requests of participants' pages, each of which can reach only its own session."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from pathlib import Path

from psychexp.errors import UserError
from psychexp.experiment.controller import start_schedule
from psychexp.experiment.enrollment import make_header
from psychexp.experiment.web.bitmaps import BitmapStore
from psychexp.experiment.web.display import accept_display, is_card_required
from psychexp.experiment.web.keys import describe_key
from psychexp.experiment.web.messages import (
    Json,
    OpenRequest,
    PreloadRequest,
    RequestError,
    StatusRequest,
    StepRequest,
)
from psychexp.experiment.web.session import BrowserSession, get_completion_time
from psychexp.experiment.web.settings import OnlineSettings
from psychexp.protocol.inputs import list_trial_keys
from psychexp.protocol.messages import MessageFormatter
from psychexp.seeds import make_rng
from psychexp.sessions.header import DataKind
from psychexp.sessions.reader import DamagedSessionError, read_session
from psychexp.sessions.writer import SessionWriter
from psychexp.workflows.online.enrollment import Enrollment
from psychexp.workflows.online.participants import Participant, load_participants
from psychexp.workflows.study import Study

_SUBJECT_LOCK_TIMEOUT_S = 0.2  # another command may hold it briefly, to see whether it is free


class StudyService:
    """The `Service` of one study, for its pilots or for its participants."""

    def __init__(
        self,
        study: Study,
        settings: OnlineSettings,
        is_pilot: bool = False,
        allow_changes: bool = False,
        say: Callable[[str], object] = print,
        get_time: Callable[[], float] = time.time,
    ) -> None:
        """Raise `UserError` if the study cannot run. `say` is told of each finished session."""
        self._study = study
        self._settings = settings
        self._is_pilot = is_pilot
        self._say = say
        self._get_time = get_time
        study.stimuli.check_labels()
        _validate_schedule(study)
        self._bitmaps = BitmapStore(study.protocol, study.stimuli)
        kind: DataKind = "pilot" if is_pilot else "people"
        headers = study.read_headers(kind)
        participants = load_participants(study, kind, headers, allow_changes, say)
        subjects = [header.subject for path, header in headers.items() if path.exists()]
        self.enrollment = Enrollment(study, kind, settings, participants, subjects, get_time)

    def describe_study(self) -> Json:
        """Return what the player needs before a session exists. Anyone may read it."""
        protocol = self._study.protocol
        legend = MessageFormatter(protocol, ()).legend
        is_measured = is_card_required(protocol, self._settings)
        return {
            "is_pilot": self._is_pilot,
            "id_parameter": self.enrollment.id_parameter,
            "texts": self._settings.text,
            "font": protocol.text.font,
            "direction": "auto" if protocol.text.direction == "LTR" else "rtl",
            "background_code": self._bitmaps.code_table["background_code"],
            "consent": protocol.consent and protocol.consent.model_dump(exclude={"keys"}),
            "keys": [
                {"name": name, "label": legend.format_key(name)} | describe_key(name)
                for name in list_trial_keys(protocol)
            ],
            "distance_cm": self._settings.distance_cm if is_measured else None,
        }

    def get_status(self, token: str, request: StatusRequest) -> Json:
        """Return whether the participant is new, and their completion if no session is due."""
        participant = self._find_participant(token)
        if participant is None:
            self.enrollment.require_admission(token, request.parameters)
            return {"is_new": True, "completion": None}
        with self._use_session(participant) as session:
            completion = self._describe_completion(session)
            is_next_due = self._is_next_session_due(session)
        return {"is_new": False, "completion": None if is_next_due else completion}

    def open_session(self, token: str, request: OpenRequest) -> Json:
        """Enrol the participant, or resume their session, or start their next one."""
        study = self._study
        browser = accept_display(
            request.display, request.page_id, study.protocol, study.stimuli, self._settings
        )
        browser = browser.model_copy(update={"page_order": request.page_order})
        participant = self._find_participant(token)
        if participant is None:
            if study.protocol.consent and not request.has_consented:
                raise RequestError(403, detail="A first session needs has_consented.")
            participant = self.enrollment.enroll_participant(token, request.parameters, browser)
        with self._use_session(participant) as session:
            session.require_later_page(browser)
            if session.has_page(request.page_id):
                pass  # a repeated request
            elif self._is_next_session_due(session):
                number = session.writer.header.session + 1
                self.enrollment.create_later_session(participant, number, browser)
            elif get_completion_time(session.writer.session):
                raise RequestError(403, "finished")
            else:
                session.resume_session(request, browser)
        with self._use_session(participant) as session:
            return session.describe_setup(request.page_id)

    def get_batch(self, token: str, request: PreloadRequest) -> Json:
        with self._use_session(self._require_participant(token)) as session:
            return session.get_batch(request)

    def take_step(self, token: str, request: StepRequest) -> Json:
        """Answer with the next step and, once the whole session is stored, its completion."""
        participant = self._require_participant(token)
        with self._use_session(participant) as session:
            answer = session.take_step(request)
            completion = self._describe_completion(session)
        return answer | {"completion": completion}

    def _find_participant(self, token: str) -> Participant | None:
        """Return the participant with `token`. A pilot whose session is gone starts afresh."""
        participant = self.enrollment.find_participant(token)
        if participant and self._is_pilot and not participant.has_session:
            return None
        return participant

    def _require_participant(self, token: str) -> Participant:
        participant = self._find_participant(token)
        if participant is None:
            raise self._make_closed_error()
        return participant

    @contextmanager
    def _use_session(self, participant: Participant) -> Iterator[BrowserSession]:
        """Yield the participant's latest session, which no other request or command can use."""
        with participant.lock, ExitStack() as stack:
            resource = f"subject {participant.registration.subject}"
            try:
                lock = self._study.lock(resource, _SUBJECT_LOCK_TIMEOUT_S, participant.lock_cache)
                stack.enter_context(lock)
            except UserError:
                raise RequestError(503) from None
            path = participant.session_path
            if path is None or not path.exists():
                participant.session = None
                raise self._make_closed_error()
            participant.last_request_s = self._get_time()
            if path.stat().st_size != participant.session_size_bytes:
                participant.session = None  # the file was replaced, as by a backup
            session = participant.session
            writer = session.writer if session else self._open_writer(path)
            stack.enter_context(writer)
            was_complete = get_completion_time(writer.session) is not None
            try:
                session = session or BrowserSession(writer, self._study.stimuli, self._bitmaps)
                participant.session = session
                yield session
            except RequestError:
                raise
            except BaseException:
                participant.session = None  # the file alone says what was stored
                raise
            finally:
                participant.session_size_bytes = path.stat().st_size
                # Any request can complete a session whose server stopped before the end record.
                if get_completion_time(writer.session):
                    participant.has_finished = True
                    participant.session = None
                    if not was_complete:
                        header = writer.header
                        self._say(
                            f"Subject {header.subject} has finished session {header.session}."
                        )

    def _open_writer(self, path: Path) -> SessionWriter:
        try:
            return SessionWriter(read_session(path))
        except DamagedSessionError as error:
            self._say(str(error))
            raise RequestError(403, "closed") from None

    def _make_closed_error(self) -> RequestError:
        """Return the error for a participant whose session is not in the study."""
        detail = (
            "The pilot was edited or removed. Reload to start afresh." if self._is_pilot else ""
        )
        return RequestError(403, "closed", detail)

    def _get_next_session_time(self, session: BrowserSession) -> datetime | None:
        """Return when the session after a completed one may begin, if there is another."""
        completion_time = get_completion_time(session.writer.session)
        if completion_time is None or session.writer.header.is_last_session:
            return None
        gap_hours = 0 if self._is_pilot else self._settings.session_gap_hours
        return completion_time + timedelta(hours=gap_hours)

    def _is_next_session_due(self, session: BrowserSession) -> bool:
        start_time = self._get_next_session_time(session)
        return start_time is not None and start_time.timestamp() <= self._get_time()

    def _describe_completion(self, session: BrowserSession) -> Json | None:
        """Return what a participant gets for a completed session, or None for any other."""
        if get_completion_time(session.writer.session) is None:
            return None
        if start_time := self._get_next_session_time(session):
            return {"code": "", "redirect": "", "next_session": start_time.isoformat()}
        settings = self._settings
        return {"code": settings.completion_code, "redirect": settings.redirect, "next_session": ""}


def _validate_schedule(study: Study) -> None:
    """Start a schedule, so that its errors and its one-off work precede the first participant."""
    plan = study.make_planner().plan_first_session("1", make_rng(study.protocol.seed))
    header = make_header("1", 1, study.protocol.seed, study.protocol, plan, origin="simulated")
    start_schedule(header, study.stimuli)
