"""`rename`: move a session to another subject id or session number."""

import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from psychexp.errors import UserError
from psychexp.files.text import check_name
from psychexp.protocol.settings.limits import MAX_SESSIONS_PER_SUBJECT
from psychexp.sessions.header import Header
from psychexp.sessions.reader import read_session
from psychexp.sessions.writer import SessionWriter, get_file_stem
from psychexp.workflows.identification import (
    describe_conflicts,
    merge_stored_fields,
    validate_specified_fields,
)
from psychexp.workflows.registrations import StoredRegistration, list_registrations
from psychexp.workflows.study import SERVER_LOCK, PathLike, Study


def rename(
    session_file: PathLike,
    subject: str,
    session: int | None = None,
    fields: Mapping[str, str] | None = None,
    say: Callable[[str], object] = print,
) -> Path:
    """Move one session to another subject id or number. The original moves to STUDY/renamed.

    A later session leaves the participant fields of its former subject behind. An online subject's
    registration moves with their sessions, which needs the server to be stopped.

    Args:
        session_file: A file in a study's `sessions` folder.
        subject: The new id.
        session: The new session number. By default it is kept, except that the sessions that
            `run` recorded are numbered from 1 under an unused id.
        fields: Values for `participant_fields` or questions, in all of the subject's sessions.
        say: Gets each message for the user.

    Returns:
        The path of the new file.

    Example:
        >>> import psychexp
        >>> faces = psychexp.generate_stimuli("faces", count=24)
        >>> study = psychexp.init("study", faces.folder)
        The set has 24 images, so each subject gets ...
        >>> sessions = psychexp.simulate(study, "prototype", subjects=4)
        >>> "pilot7" in psychexp.rename(sessions[0], "pilot7").name
        True
    """
    path = Path(session_file).absolute()
    study = Study(_find_study_directory(path))
    fields = fields or {}
    check_name(subject, "The subject id")
    protocol = study.protocol
    validate_specified_fields(fields, (*protocol.participant_fields, *protocol.question_names))
    if session is not None and not 1 <= session <= MAX_SESSIONS_PER_SUBJECT:
        raise UserError(f"--session must be from 1 to {MAX_SESSIONS_PER_SUBJECT}, not {session}.")
    header = _read_renamable_header(study, path, subject)
    with ExitStack() as locks:
        registration = _find_registration(study, header, subject, locks)
        for name in {header.subject.casefold(), subject.casefold()}:
            locks.enter_context(study.lock(f"subject {name}"))
        locks.enter_context(study.lock("the sessions"))
        other_headers = {
            other_path: other_header
            for other_path, other_header in study.read_headers(header.kind).items()
            if other_header.subject.casefold() == subject.casefold() and other_header != header
        }
        numbers = _assign_session_numbers(path, header, subject, session, other_headers)
        participant = _resolve_fields(header, subject, numbers[path], other_headers, fields)
        registry = study.get_registry(header.kind)
        if registration:  # first, so that no session is ever without its recruitment id
            new_registration = registration.registration.model_copy(update={"subject": subject})
            registry.write_registration(new_registration)
        # The subject's other sessions are rewritten first, to free the number that this one takes.
        for other_path, other_header in other_headers.items():
            is_shared = other_header.origin == header.origin == "person"
            other_fields = participant if is_shared else other_header.participant | dict(fields)
            old_identity = (other_header.subject, other_header.session, other_header.participant)
            new_identity = (subject, numbers[other_path], other_fields)
            if new_identity != old_identity:
                _rewrite_session(study, other_path, *new_identity)
        new_path = _rewrite_session(study, path, subject, numbers[path], participant)
        if registration and registration.path != registry.get_path(subject):
            _release_registration(study, registration, say)
    if dropped_names := [name for name in header.participant if name not in participant]:
        say(
            f"The fields of subject {header.subject} were left out: {', '.join(dropped_names)}."
            " Set them with `psychexp rename FILE --subject ID --field NAME=VALUE`."
        )
    groups = set(map(_get_group, [header, *other_headers.values()])) - {()}
    if len(groups) > 1:
        say(f"Check: the sessions of subject {subject} were run in different groups.")
    return new_path


def _find_study_directory(session_path: Path) -> Path:
    """Return the outermost study directory whose sessions/ contains `session_path`.

    Studies may be nested, if another computer's entire study was copied into sessions/.
    """
    for directory in reversed(session_path.parents):
        if directory.name == "sessions" and (directory.parent / "protocol.toml").exists():
            return directory.parent
    return session_path.parent.parent


def _read_renamable_header(study: Study, path: Path, subject: str) -> Header:
    """Return the header at `path`. A withdrawn old or new `subject` raises `UserError`."""
    header = read_session(path).header
    if not header:
        raise UserError(f"{path} contains no session to rename.")
    if study.withdrawals.has_recording(header):
        raise UserError(f"{path} is of a subject who has withdrawn, and stays out of the study.")
    if study.is_withdrawn(header.replace_fields(subject=subject)):
        raise UserError(f"Subject {subject!r} has withdrawn. Choose another id.")
    return header


def _find_registration(
    study: Study, header: Header, subject: str, locks: ExitStack
) -> StoredRegistration | None:
    """Return the registration that moves with `header`'s session to `subject`, if it has one.

    If either subject is online, the server's lock is added to `locks`.

    Raises:
        UserError: A server is running, or `subject` is another online participant.
    """
    entries = {entry.subject.casefold(): entry for entry in list_registrations(study, header.kind)}
    source = entries.get(header.subject.casefold()) if header.browser else None
    target = entries.get(subject.casefold())
    if header.browser or target:
        try:
            locks.enter_context(study.lock(SERVER_LOCK))
        except UserError:
            raise UserError(
                f"Subject {header.subject if header.browser else subject} is an online subject."
                " Stop `psychexp serve` before renaming."
            ) from None
    if source and target and source.registration.token_sha256 != target.registration.token_sha256:
        raise UserError(f"Subject {subject!r} is another online participant. Choose another id.")
    return source


def _release_registration(
    study: Study, registration: StoredRegistration, say: Callable[[str], object]
) -> None:
    """Delete the `registration` of a former id, unless that id still has an online session."""
    if registration.has_session(study.read_headers(registration.kind).values()):
        say(
            f"Check: subject {registration.subject} has further online sessions of the same"
            " participant. Rename them too before `psychexp serve`."
        )
    else:
        registration.path.unlink()


def _assign_session_numbers(
    path: Path,
    header: Header,
    subject: str,
    requested_number: int | None,
    other_headers: dict[Path, Header],
) -> dict[Path, int]:
    """Return the new session number of `path`, and of `subject`'s `other_headers`, by path."""
    if requested_number is None and header.origin == "person" and header.subject != subject:
        # Sessions that are moved from one id to an unused one keep their order.
        former_numbers = {
            other_path: _get_former_number(other_header, header)
            for other_path, other_header in other_headers.items()
        }
        former_numbers[path] = header.session
        has_distinct_numbers = len(set(former_numbers.values())) == len(former_numbers)
        if all(former_numbers.values()) and has_distinct_numbers:
            ordered_paths = sorted(former_numbers, key=former_numbers.__getitem__)
            return {session_path: number for number, session_path in enumerate(ordered_paths, 1)}
    numbers = {
        other_path: other_header.session for other_path, other_header in other_headers.items()
    }
    number = requested_number or header.session
    if number in numbers.values():
        raise UserError(
            f"Subject {subject!r} has a session {number} already. Choose another id or, if this"
            f" is that person's next session, add --session {max(numbers.values()) + 1}."
        )
    return numbers | {path: number}


def _get_former_number(header: Header, source: Header) -> int:
    """Return the last number that `header` had under the id of `source`, or 0 if it had none."""
    pattern = re.escape(get_file_stem(source.kind, source.subject)) + r"(\d+)_"
    matches = filter(None, (re.match(pattern, name) for name in reversed(header.renamed_from)))
    return next((int(match[1]) for match in matches), 0)


def _resolve_fields(
    header: Header,
    subject: str,
    number: int,
    other_headers: dict[Path, Header],
    specified_fields: Mapping[str, str],
) -> dict[str, str]:
    """Return the participant fields of the session `header` as session `number` of `subject`."""
    if header.origin != "person":
        return header.participant | dict(specified_fields)
    is_moved = (header.subject, header.session) != (subject, number)
    # `run` copies a later session's fields from the first session of the id that was typed.
    source_headers = [] if is_moved and header.session > 1 else [header]
    subject_fields = merge_stored_fields(other_headers.values())
    session_fields = {
        name: value
        for name, value in merge_stored_fields(source_headers).items()
        if name not in specified_fields
    }
    conflicts = describe_conflicts(subject_fields, session_fields)
    if conflicts:
        raise UserError(
            f"This session's fields contradict those of subject {subject}: {conflicts}. If it is"
            " the same person, give the correct value with --field NAME=VALUE."
        )
    return merge_stored_fields([*other_headers.values(), *source_headers]) | dict(specified_fields)


def _get_group(header: Header) -> tuple[str, ...]:
    """Return a session's levels of the between-subject factors."""
    if not (header.protocol and header.plan):
        return ()
    conditions = header.protocol.get_cell_conditions(header.plan[0].cell)
    return tuple(conditions[factor.name] for factor in header.protocol.factors if factor.between)


def _rewrite_session(
    study: Study, path: Path, subject: str, number: int, participant: Mapping[str, str]
) -> Path:
    """Write the session at `path` with this identity, archive the original, and return the copy."""
    session = read_session(path)
    assert session.header
    identity = {"subject": subject, "session": number}
    header = session.header.replace_fields(
        **identity,
        participant=participant,
        renamed_from=[*session.header.renamed_from, path.name],
    )
    with SessionWriter.create(study.renamed_directory, header, sync=False) as writer:
        for record in sorted(session.trials + session.events, key=lambda record: record["seq"]):
            values = {
                key: identity.get(key, value)
                for key, value in record.items()
                if key not in ("seq", "type", "torn_lines")
            }
            writer.append(record["type"], values)
    new_path = shutil.move(writer.session.path, study.sessions_directory)
    shutil.move(path, study.renamed_directory)
    return Path(new_path)
