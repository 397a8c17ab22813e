"""`run`: start or resume a person's session."""

import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from psychexp.errors import UserError
from psychexp.experiment.controller import start_schedule
from psychexp.experiment.enrollment import make_header
from psychexp.experiment.lab import require_psychopy
from psychexp.experiment.lab.equipment import Equipment, open_equipment
from psychexp.experiment.loop import RigPresenter
from psychexp.experiment.pages import require_consent
from psychexp.experiment.preflight import Check
from psychexp.files.text import check_name
from psychexp.protocol.schedules.schedule import Schedule
from psychexp.seeds import derive_seed
from psychexp.sessions.header import Header
from psychexp.sessions.reader import RAMP_CHANGE_ADVICE, RAMP_CHANGE_WARNING, Session
from psychexp.sessions.writer import SessionWriter, get_software_versions
from psychexp.workflows.identification import (
    MessageHandler,
    complete_fields,
    confirm_subject,
    merge_specified_fields,
    validate_specified_fields,
)
from psychexp.workflows.next_session import (
    NextSession,
    archive_pilots,
    find_next_session,
    open_roster,
    plan_session,
    require_unchanged_study,
)
from psychexp.workflows.study import PathLike, Study

_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


def run(
    study: PathLike,
    subject: str,
    pilot: bool = False,
    windowed: bool = False,
    fields: Mapping[str, str] | None = None,
    allow_changes: bool = False,
    ask: Callable[[str], str] = input,
    say: Callable[[str], object] = print,
    session: int | None = None,
) -> Path:
    """Run a person's next session, or what is left of it. It needs PsychoPy.

    Escape stops it, and raises `UserError`. Every finished trial is on the disk by then. A
    refusal of consent raises it too, and stores nothing.

    Args:
        study: The study's folder.
        subject: The subject's id.
        pilot: Run on any rig, and keep the data apart.
        windowed: Run a pilot in a window.
        fields: Values for the protocol's `participant_fields`. One that contradicts the subject's
            stored value raises `UserError`.
        allow_changes: Accept a study that was edited since the last session.
        ask: Gets a prompt for each missing field and each confirmation, and returns the answer.
        say: Gets each message for the user.
        session: The number of the session that is expected to start or resume. It replaces the
            confirmation of who the subject is, and any other number raises `UserError`.

    Returns:
        The path of the session file.

    Example:
        >>> import psychexp
        >>> faces = psychexp.generate_stimuli("faces", count=24)
        >>> study = psychexp.init("study", faces.folder)
        The set has 24 images, so each subject gets ...
        >>> psychexp.run(study, "me", pilot=True, windowed=True, say=[].append).suffix
        '.jsonl'
    """
    opened_study = Study(study)
    protocol = opened_study.protocol
    check_name(subject, "The subject id")
    if windowed and not pilot:
        raise UserError("Real data need the full screen. --windowed goes with --pilot.")
    fields = fields or {}
    validate_specified_fields(fields, protocol.participant_fields)
    with opened_study.lock(f"subject {subject}"):
        next_session = find_next_session(opened_study, subject, pilot)
        number = next_session.number
        if session not in (None, number):
            raise UserError(
                f"--session is {session}, but subject {subject} is due for session {number}. Check"
                " the id, and that the subject's earlier sessions are in this study."
            )
        participant_fields = merge_specified_fields(subject, next_session.subject_headers, fields)
        require_unchanged_study(opened_study, next_session, allow_changes)
        require_psychopy()
        with open_roster(opened_study, next_session) as roster:
            header = next_session.unfinished_header
            is_resumed = header is not None
            if header is None:
                seed = derive_seed(protocol.seed, subject, number)
                plan = plan_session(opened_study, next_session, roster, seed)
                header = make_header(
                    subject, number, seed, protocol, plan, origin="person", pilot=pilot
                )

            if session is None and not pilot:
                confirm_subject(subject, number, next_session.headers.values(), is_resumed, ask)
            subject_noun = "subject" if next_session.subject_headers else "new subject"
            say(f"Session {number} of {protocol.trials.sessions} for {subject_noun} {subject}.")
            if not is_resumed:
                field_names = protocol.participant_fields
                participant_fields = complete_fields(field_names, participant_fields, ask, say)
                header = header.replace_fields(participant=participant_fields)

            # A schedule may be slow to start, or refuse the study, so it precedes the window.
            schedule = start_schedule(header, opened_study.stimuli)
            with open_equipment(opened_study, pilot, windowed) as equipment:
                _report_checks(equipment.checks, pilot, say)
                recorded_session = _record_session(
                    opened_study, next_session, header, schedule, equipment, say
                )
    if recorded_session.has_ramp_changed:
        say(f"Check: {RAMP_CHANGE_WARNING} during this session. {RAMP_CHANGE_ADVICE}")
    return recorded_session.path


def _report_checks(checks: list[Check], is_pilot: bool, on_message: MessageHandler) -> None:
    """Report failed and inconclusive checks. Except in a pilot, a failure raises `UserError`."""
    failures = "\n".join(str(check) for check in checks if not check.passed)
    if failures and not is_pilot:
        raise UserError(
            f"This rig is not fit to collect data:\n{failures}\nTo try the study out anyway, add"
            " --pilot."
        )
    if failures:
        on_message(f"A real session would be refused:\n{failures}")
    for check in checks:
        if check.passed and check.is_inconclusive:
            on_message(str(check))


def _record_session(
    study: Study,
    next_session: NextSession,
    header: Header,
    schedule: Schedule,
    equipment: Equipment,
    on_message: MessageHandler,
) -> Session:
    """Create or reopen the session's file, and present its remaining trials."""
    rig = equipment.create_rig(header.seed or 0)
    if not next_session.unfinished_session:
        require_consent(rig, header)
    start_time = datetime.now(UTC)
    start_metadata = {
        "started": start_time.isoformat(),
        "rig": equipment.get_rig_metadata(),
        "software": get_software_versions("psychopy-lib"),
    }
    unfinished_session = next_session.unfinished_session
    if unfinished_session:
        writer = SessionWriter(unfinished_session)
        on_message(f"Resuming after trial {len(writer.trials)} of {len(header.plan)}.")
    else:
        if next_session.outdated_pilot_paths:
            archive_pilots(study, next_session.outdated_pilot_paths, on_message)
        header = header.replace_fields(stimuli=study.stimuli.hashes, **start_metadata)
        writer = SessionWriter.create(study.sessions_directory, header)
    elapsed_time = start_time - datetime.fromisoformat(header.started or "")
    presenter = RigPresenter(rig, schedule, writer, elapsed_time.total_seconds())
    with writer, _stop_on_signals(presenter):
        if unfinished_session:
            presenter.controller.resume_session(start_metadata)
        presenter.run(equipment.get_end_metadata)
    return writer.session


@contextmanager
def _stop_on_signals(presenter: RigPresenter) -> Iterator[None]:
    """Turn termination signals into a clean stop. Only the main thread can handle signals."""

    def handle_signal(signal_number: int, frame: object) -> None:
        presenter.request_stop(signal.Signals(signal_number).name)

    is_main_thread = threading.current_thread() is threading.main_thread()
    names = _STOP_SIGNALS if is_main_thread else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    previous_handlers = {number: signal.signal(number, handle_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
