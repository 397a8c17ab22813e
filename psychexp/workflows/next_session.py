"""Determine which session a subject starts or resumes, check the study, and plan the session."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from psychexp.errors import UserError
from psychexp.experiment.enrollment import DirectoryRoster, Roster, enroll_subject
from psychexp.formatting import format_list
from psychexp.protocol.planning.id_series import parse_series_position
from psychexp.protocol.planning.image_resolver import get_stimulus_labels
from psychexp.protocol.settings.changes import describe_protocol_changes
from psychexp.protocol.trial import SessionPlan
from psychexp.seeds import make_rng
from psychexp.sessions.header import DataKind, Header
from psychexp.sessions.levels import require_unchanged_levels
from psychexp.sessions.reader import DamagedSessionError, Session, read_session
from psychexp.workflows.identification import MessageHandler
from psychexp.workflows.study import Study

MAX_LISTED_EDITS = 6


class NextSession(NamedTuple):
    """The session that is due for a subject, and the stored sessions that it depends on."""

    subject: str
    kind: DataKind
    number: int
    headers: dict[Path, Header]  # of all subjects' sessions of this kind
    subject_headers: list[Header]  # in order of session number
    unfinished_session: Session | None  # the one to resume
    outdated_pilot_paths: list[Path]  # to archive, and absent from the headers above

    @property
    def unfinished_header(self) -> Header | None:
        return self.unfinished_session.header if self.unfinished_session else None


def find_next_session(study: Study, subject: str, is_pilot: bool) -> NextSession:
    """Return the subject's unfinished session, or else the next one.

    An unfinished pilot restarts from session 1 if the study was edited since it began.
    """
    kind: DataKind = "pilot" if is_pilot else "people"
    headers = study.read_headers(kind)
    sessions = _read_subject_sessions(subject, headers)
    unfinished_session = next((session for session in sessions if not session.is_finished), None)
    outdated_paths = []
    if is_pilot and unfinished_session and list_edits(study, headers[unfinished_session.path]):
        outdated_paths = [session.path for session in sessions]
        headers = {path: header for path, header in headers.items() if path not in outdated_paths}
        sessions = []
        unfinished_session = None
    subject_headers = [headers[session.path] for session in sessions]
    if unfinished_session:
        number = headers[unfinished_session.path].session
    else:
        number = _get_next_session_number(subject, subject_headers, study.protocol.trials.sessions)
    return NextSession(
        subject, kind, number, headers, subject_headers, unfinished_session, outdated_paths
    )


def _read_subject_sessions(subject: str, headers: dict[Path, Header]) -> list[Session]:
    """Return the subject's sessions in order, and raise `UserError` if they cannot be continued."""
    subject_headers = {
        path: header
        for path, header in headers.items()
        if header.subject.casefold() == subject.casefold()
    }
    for path, header in subject_headers.items():
        if header.subject != subject:
            raise UserError(
                f"{subject!r} differs only in case from {header.subject!r} in {path.name}. Use"
                " that spelling, or another id."
            )
        if header.browser:
            raise UserError(
                f"Subject {subject} took part online ({path.name}), and can go on only in a"
                " browser. Use another id."
            )
        if not header.plan:
            raise UserError(f"Subject {subject} was imported ({path.name}). Use another id.")
    if len({header.session for header in subject_headers.values()}) < len(subject_headers):
        raise UserError(
            f"Subject {subject} has a session twice: {format_list(subject_headers)}. Move a copy"
            " out, or use `psychexp rename`."
        )
    sessions = map(read_session, subject_headers)
    return sorted(sessions, key=lambda session: subject_headers[session.path].session)


def _get_next_session_number(subject: str, headers: list[Header], session_count: int) -> int:
    """Return the number after the subject's last, and raise `UserError` if none is left."""
    numbers = {header.session for header in headers}
    last_number = max(numbers, default=0)
    if last_number < session_count:
        return last_number + 1
    missing_numbers = set(range(1, session_count + 1)) - numbers
    if missing_numbers:
        raise UserError(
            f"Subject {subject} has session {last_number}, but no session {min(missing_numbers)}."
            " Copy that into the study, or renumber with `psychexp rename FILE --subject ID"
            " --session N`."
        )
    raise UserError(f"Subject {subject} has finished, and is never overwritten. Use a new id.")


def require_unchanged_study(study: Study, next_session: NextSession, allow_changes: bool) -> None:
    """Raise `UserError` if the study was edited since the session to resume, or the latest one.

    A new pilot session accepts any edit. With `allow_changes`, so does another new session,
    unless the edit redefines a factor's level.
    """
    headers = next_session.headers
    if next_session.unfinished_session:
        reference_path = next_session.unfinished_session.path
        remedy = "Undo that to resume the session."
    elif next_session.kind == "pilot":
        return
    else:
        headers_by_name = {path.name: header for path, header in headers.items()}
        require_unchanged_levels(study.protocol, headers_by_name)
        start_times = [(header.started, path) for path, header in headers.items() if header.started]
        if allow_changes or not start_times:
            return
        _, reference_path = max(start_times)
        remedy = "Undo that, or go on with --allow-changes."
    if edits := list_edits(study, headers[reference_path]):
        edit_list = "; ".join(edits[:MAX_LISTED_EDITS])
        raise UserError(f"The study was edited since {reference_path.name}: {edit_list}. {remedy}")


def list_edits(study: Study, header: Header) -> list[str]:
    """Describe how the protocol and the images, or else the labels, changed since `header`."""
    current_hashes = study.stimuli.hashes
    stored_names = study.stimuli.normalize_stimulus_names(header.stimuli)
    stored_hashes = dict(zip(stored_names, header.stimuli.values(), strict=True))
    edits = describe_protocol_changes(header.protocol, study.protocol)
    edits += [
        f"image {name} changed"
        for name in sorted(current_hashes | stored_hashes)
        if current_hashes.get(name) != stored_hashes.get(name)
    ]
    if edits:
        return edits
    return [f"the label of {name} changed" for name in _find_relabelled_stimuli(study, header)]


def _find_relabelled_stimuli(study: Study, header: Header) -> list[str]:
    """Return the stimuli whose label in the manifest differs from that in the session's plan."""
    protocol = header.protocol
    assert protocol
    # A trial table's answers are compared with the protocol.
    trials = [
        trial for trial in get_normalized_plan(study, header).trials if trial.row_index is None
    ]
    if not trials:
        return []
    label_column = protocol.get_label_column(protocol.get_cell_conditions(trials[0].cell))
    has_shuffled_labels = any(factor.shuffle_dimensions for factor in protocol.factors)
    if label_column not in study.stimuli.manifest or has_shuffled_labels:
        return []
    labels = get_stimulus_labels(study.protocol, study.stimuli, label_column)
    return sorted(
        {
            trial.stimulus
            for trial in trials
            if labels.get(trial.stimulus, trial.label) != trial.label
        }
    )


def get_normalized_plan(study: Study, header: Header) -> SessionPlan:
    """Return a session's plan, with the stimulus names spelt as in the manifest."""
    plan = header.session_plan
    if {trial.stimulus for trial in plan.trials} <= set(study.stimuli.manifest.stimulus.tolist()):
        return plan
    names = study.stimuli.normalize_stimulus_names(trial.stimulus for trial in plan.trials)
    trials = [trial._replace(stimulus=name) for trial, name in zip(plan.trials, names, strict=True)]
    return plan._replace(trials=trials)


def archive_pilots(study: Study, paths: list[Path], on_message: MessageHandler) -> None:
    """Move pilot sessions that predate an edit of the study out of its sessions."""
    study.earlier_pilots_directory.mkdir(exist_ok=True)
    for path in paths:
        path.replace(study.earlier_pilots_directory / path.name)
    on_message("The study was edited, so the pilot starts afresh.")
    on_message(f"Its earlier trials are in {study.earlier_pilots_directory}, and are not analysed.")


def open_roster(study: Study, next_session: NextSession) -> DirectoryRoster:
    """Return the roster of the session's kind. Keep it open until the session's file exists."""
    return DirectoryRoster(
        reservation_directory=study.directory / ".locks" / "reservations" / next_session.kind,
        read_stored_plans=partial(_read_quota_plans, study, next_session),
        create_planner=study.make_planner,
        acquire_lock=study.lock,
        is_locked=study.is_locked,
    )


def plan_session(study: Study, next_session: NextSession, roster: Roster, seed: int) -> SessionPlan:
    """Enrol a new subject, or plan a later session from the subject's first."""
    study.stimuli.check_labels()
    subject = next_session.subject
    rng = make_rng(seed)
    if not next_session.subject_headers:
        return enroll_subject(roster, subject, rng, parse_series_position(subject))
    first_plan = get_normalized_plan(study, next_session.subject_headers[0])
    with roster.lock_planner() as planner:
        return planner.plan_later_session(first_plan, rng)


def _read_quota_plans(study: Study, next_session: NextSession) -> Iterator[tuple[str, SessionPlan]]:
    """Yield the subject and plan of each first session that counts toward the groups' quotas.

    The headers are read again, since other sessions may have begun after `find_next_session`.
    Online subjects are balanced among themselves, and do not count.
    """
    for path, header in study.read_headers(next_session.kind).items():
        if header.browser or path in next_session.outdated_pilot_paths:
            continue
        if header.plan and header.session == 1 and _counts_toward_quota(study, path, header):
            yield header.subject, get_normalized_plan(study, header)


def _counts_toward_quota(study: Study, path: Path, header: Header) -> bool:
    """Return whether a session is finished, has half of its test trials, or is running now."""
    if _has_enough_trials(path, header) or study.is_locked(f"subject {header.subject}"):
        return True
    return _has_enough_trials(path, header)  # it may have finished since it was first read


def _has_enough_trials(path: Path, header: Header) -> bool:
    """Return whether a session is finished, or has half of its test trials."""
    try:
        session = read_session(path)
    except DamagedSessionError:
        return True  # it is to be restored from a backup
    recorded_count = sum(trial["phase"] == "test" for trial in session.trials)
    planned_count = sum(trial.phase == "test" for trial in header.plan)
    return session.is_finished or 2 * recorded_count >= planned_count
