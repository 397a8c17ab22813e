"""The presenter for browsers: one session, driven by the requests of a participant's page."""

from datetime import UTC, datetime

from psychexp.experiment.controller import SessionController, list_session_trials, start_schedule
from psychexp.experiment.steps import SessionEnd, TextScreen, TrialSpecification
from psychexp.experiment.web.bitmaps import BitmapStore
from psychexp.experiment.web.display_list import DisplayListCompiler
from psychexp.experiment.web.keys import map_codes_to_names
from psychexp.experiment.web.messages import (
    AnswerReply,
    DebriefingReply,
    Json,
    OpenRequest,
    PreloadRequest,
    RequestError,
    StepRequest,
    TrialReply,
)
from psychexp.experiment.web.results import parse_trial_reply
from psychexp.protocol.schedules.schedule import Schedule
from psychexp.protocol.settings.forms import Question
from psychexp.sessions.header import BrowserMetadata
from psychexp.sessions.reader import Session
from psychexp.sessions.writer import SessionWriter, get_software_versions
from psychexp.stimuli.sets import StimulusSet

MAX_RESUMES = 1000


def get_completion_time(session: Session) -> datetime | None:
    """Return when a session in a browser was completed, or None if it has not been."""
    record = session.last_record
    return datetime.fromisoformat(record["ended"]) if record.get("how") == "completed" else None


class BrowserSession:
    """Answers the requests of one session. A repeated request gets the same answer again.

    All state comes from the session's file, so a new instance can replace a lost one at any time.
    The caller must serialise the requests, and call the methods inside the context of `writer`.
    """

    def __init__(self, writer: SessionWriter, stimuli: StimulusSet, bitmaps: BitmapStore) -> None:
        self.writer = writer
        self._stimuli = stimuli
        self._bitmaps = bitmaps
        header = writer.header
        assert header.browser
        resumes = [event for event in writer.session.events if event["type"] == "resume"]
        browsers = [header.browser, *(BrowserMetadata(**event["browser"]) for event in resumes)]
        self._page_ids = {browser.page_id for browser in browsers}
        resume_seq = resumes[-1]["seq"] if resumes else 0
        self._set_browser(browsers[-1], sum(trial["seq"] < resume_seq for trial in writer.trials))
        # A completed session must still give its completion after the stimuli were edited.
        self._schedule: Schedule = lambda history: None
        if not get_completion_time(writer.session):
            self._schedule = start_schedule(header, stimuli)
        self._controller = SessionController(writer, self._schedule)
        last_trial_seq = writer.trials[-1]["seq"] if writer.trials else 0
        is_just_resumed = resume_seq > last_trial_seq
        self._controller.restore_session(resumes[-1] if is_just_resumed else None)
        self._load_next_step()

    def has_page(self, page_id: str) -> bool:
        """Return whether the page `page_id` has started or resumed this session."""
        return page_id in self._page_ids

    def require_later_page(self, browser: BrowserMetadata) -> None:
        """Raise `RequestError` if the request for `browser` was overtaken by the current page's."""
        if browser.page_order < self._browser.page_order:
            raise RequestError(409, "other_tab")

    def resume_session(self, request: OpenRequest, browser: BrowserMetadata) -> None:
        """Record why the previous page stopped, and hand the session over to that of `browser`."""
        if len(self._page_ids) > MAX_RESUMES:
            raise RequestError(403, "closed", f"A session may resume {MAX_RESUMES:,} times.")
        writer = self.writer
        if writer.end_record is None:
            if self._may_have_started_trial(request.last_started_trial):
                self._controller.mark_target_exposed()
            self._controller.abort_session(request.stop_reason, {})
        self._controller = SessionController(writer, self._schedule)
        metadata = {
            "started": datetime.now(UTC).isoformat(),
            "browser": browser.model_dump(mode="json"),
            "software": get_software_versions(),
        }
        self._controller.resume_session(metadata)
        self._page_ids.add(browser.page_id)
        self._set_browser(browser, len(writer.trials))
        self._load_next_step()

    def describe_setup(self, page_id: str) -> Json:
        """Return the answer to an `OpenRequest`."""
        self._require_current_page(page_id)
        setup = self._prepare_setup()
        elapsed_time = datetime.now(UTC) - datetime.fromisoformat(self.writer.header.started or "")
        return setup | {"elapsed_ms": 1000 * elapsed_time.total_seconds()}

    def get_batch(self, request: PreloadRequest) -> Json:
        self._require_current_page(request.page_id)
        self._prepare_setup()
        return self._compiler.compile_batch(request.batch_index)

    def take_step(self, request: StepRequest) -> Json:
        """Store the reply if it is new, and return any feedback, any text screen and a step."""
        self._require_current_page(request.page_id)
        reply = request.reply
        feedback = None
        is_rejected = False
        if isinstance(reply, TrialReply):
            feedback = self._record_trial(reply)
        elif isinstance(reply, AnswerReply):
            is_rejected = not self._record_answer(reply)
        elif isinstance(reply, DebriefingReply):
            self._record_debriefing()
        screen = self._compiler.compile_screen(self._screen) if self._screen else None
        return {"feedback": feedback, "screen": screen, "step": self._compile_step(is_rejected)}

    def _set_browser(self, browser: BrowserMetadata, first_trial_index: int) -> None:
        """Make `browser` the current page, which began with the trial at `first_trial_index`."""
        self._browser = browser
        self._first_trial_index = first_trial_index
        self._compiler = DisplayListCompiler(self.writer.header, browser, self._bitmaps)
        self._setup: Json | None = None

    def _prepare_setup(self) -> Json:
        """Return the current page's setup, whose batches are the same in any later instance."""
        if self._setup is None:
            trials = list_session_trials(self.writer.header, self._stimuli)
            self._setup = self._compiler.compile_setup(trials[self._first_trial_index :])
        return self._setup

    def _may_have_started_trial(self, last_started_trial: tuple[int, int] | None) -> bool:
        """Return whether a browser that reports `last_started_trial` may have shown the next."""
        if last_started_trial is None:
            return True
        session_number, trial_number = last_started_trial
        started_count = trial_number if session_number == self.writer.header.session else 0
        # A count below that of the recorded trials means that the browser's storage has failed.
        return started_count != len(self.writer.trials)

    def _require_current_page(self, page_id: str) -> None:
        last_record = self.writer.session.last_record
        is_stopped = last_record["type"] == "end" and last_record["how"] != "completed"
        if page_id != self._browser.page_id or is_stopped:
            raise RequestError(409, "other_tab")

    def _load_next_step(self) -> None:
        """Get the next step with any screen before it, and complete a session that has none."""
        step = self._controller.get_next_step()
        self._screen = None
        while isinstance(step, TextScreen):
            self._screen = step
            step = self._controller.get_next_step()
        self._step = step
        is_complete = get_completion_time(self.writer.session) is not None
        if isinstance(step, SessionEnd) and (is_complete or not step.has_debriefing):
            self._complete_session(step)

    def _complete_session(self, session_end: SessionEnd) -> None:
        if not get_completion_time(self.writer.session):
            self._controller.complete_session({"ended": datetime.now(UTC).isoformat()})
        self._step = session_end._replace(has_debriefing=False)

    def _compile_step(self, is_rejected: bool) -> Json:
        step = self._step
        if isinstance(step, TrialSpecification):
            return self._compiler.compile_trial(step, self._controller.blank_after_text_s)
        if isinstance(step, Question):
            return self._compiler.compile_question(step, is_rejected)
        return self._compiler.compile_end(step)

    def _record_trial(self, reply: TrialReply) -> Json | None:
        """Store the trial unless it is the latest recorded one, and return its feedback."""
        controller = self._controller
        step = self._step
        if isinstance(step, TrialSpecification) and reply.trial_number == step.trial_number:
            input_names = map_codes_to_names(self._browser.keys)
            frame_s = 1 / self._browser.refresh_hz
            controller.record_trial(parse_trial_reply(reply, step, input_names, frame_s))
            self._load_next_step()
        elif reply.trial_number != len(controller.history):
            raise RequestError(409, detail=f"trial_number = {reply.trial_number} is not due")
        feedback = controller.get_last_feedback()
        if feedback is None:
            return None
        phase_name = controller.protocol.get_phase_name(controller.history[-1].conditions)
        return self._compiler.compile_feedback(feedback, phase_name)

    def _record_answer(self, reply: AnswerReply) -> bool:
        """Store the answer unless its question has one, and return whether that now has one."""
        if reply.name in self.writer.answers:
            return True
        step = self._step
        if not isinstance(step, Question) or step.name != reply.name:
            raise RequestError(409, detail="That question is not due.")
        is_accepted = self._controller.record_answer(step, reply.text)
        self._load_next_step()
        return is_accepted

    def _record_debriefing(self) -> None:
        if not isinstance(self._step, SessionEnd):
            raise RequestError(409, detail="The debriefing is not due.")
        self._complete_session(self._step)
