"""Identify the subject at the rig: the participant fields, and a confirmation of the id."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime

from psychexp.errors import UserError
from psychexp.files.text import make_natural_sort_key
from psychexp.formatting import format_list
from psychexp.protocol.participant_fields import validate_participant_field
from psychexp.sessions.header import Header

Prompter = Callable[[str], str]  # shows a prompt, and returns the answer
MessageHandler = Callable[[str], object]


def validate_specified_fields(fields: Mapping[str, str], names: Sequence[str]) -> None:
    """Raise `UserError` if a field is not among `names`, or has an impossible value."""
    unknown_names = set(fields) - set(names)
    if unknown_names:
        raise UserError(
            f"{format_list(unknown_names)} is not among participant_fields in protocol.toml. Add it"
            " there."
        )
    for name, text in fields.items():
        validate_participant_field(name, str(text), "--field")


def merge_stored_fields(headers: Iterable[Header]) -> dict[str, str]:
    """Return the first non-empty value of each participant field in `headers`."""
    merged_fields: dict[str, str] = {}
    for header in headers:
        for name, text in header.participant.items():
            merged_fields[name] = merged_fields.get(name) or text
    return merged_fields


def describe_conflicts(
    stored_fields: Mapping[str, str], specified_fields: Mapping[str, str]
) -> str:
    """List the fields whose non-empty values differ, or return "" if there are none."""
    conflicts = []
    for name, text in specified_fields.items():
        values = {str(value).strip().casefold() for value in (text, stored_fields.get(name, ""))}
        if len(values - {""}) > 1:
            conflicts.append(f"{name} is {stored_fields[name]!r}, not {text!r}")
    return "; ".join(conflicts)


def merge_specified_fields(
    subject: str, headers: Iterable[Header], specified_fields: Mapping[str, str]
) -> dict[str, str]:
    """Return the fields stored in `headers`, with empty ones taken from `specified_fields`.

    Raises `UserError` if a specified value contradicts a stored one.
    """
    stored_fields = merge_stored_fields(headers)
    conflicts = describe_conflicts(stored_fields, specified_fields)
    if conflicts:
        raise UserError(
            f"--field contradicts the stored fields of subject {subject}: {conflicts}. Check the"
            " id. If it is correct, omit that --field, or correct the stored value with `psychexp"
            " rename FILE --subject ID --field NAME=VALUE`."
        )
    return stored_fields | {
        name: text for name, text in specified_fields.items() if not stored_fields.get(name)
    }


def complete_fields(
    names: Sequence[str], fields: Mapping[str, str], prompt: Prompter, on_message: MessageHandler
) -> dict[str, str]:
    """Return `fields` with an answer from `prompt` for each of `names` that it lacks.

    Raises:
        UserError: A field is missing, and there is no `prompt`.
    """
    missing_names = [name for name in names if name not in fields]
    try:
        answers = {name: _prompt_for_field(name, prompt, on_message) for name in missing_names}
    except EOFError:
        raise UserError(
            f"The protocol asks for {format_list(names)}. Give each with --field NAME=VALUE."
        ) from None
    return {**fields, **answers}


def _prompt_for_field(name: str, prompt: Prompter, on_message: MessageHandler) -> str:
    """Prompt until the value is valid. A repeated invalid value raises, so a script cannot hang."""
    rejected_values = set()
    while True:
        text = prompt(f"{name}: ").strip()
        try:
            validate_participant_field(name, text, "Invalid value")
        except UserError as error:
            if text in rejected_values:
                raise
            rejected_values.add(text)
            on_message(str(error))
        else:
            return text


def describe_session(header: Header) -> str:
    """Return a session's number, local start time and participant fields."""
    text = f"session {header.session}"
    if header.started:
        text += f" on {datetime.fromisoformat(header.started).astimezone():%Y-%m-%d at %H:%M}"
    fields = ", ".join(f"{name} {value}" for name, value in header.participant.items() if value)
    return f"{text} ({fields})" if fields else text


def confirm_subject(
    subject: str, session_number: int, headers: Iterable[Header], is_resumed: bool, prompt: Prompter
) -> None:
    """Prompt before a session whose id may be mistyped, and raise `UserError` unless confirmed.

    A later session always needs an answer. A resumed session, or a new id that differs from
    another only in leading zeros, needs one at a terminal, so an unattended restart still works.
    """
    id_key = make_natural_sort_key(subject.casefold())
    similar_headers = [
        header for header in headers if make_natural_sort_key(header.subject.casefold()) == id_key
    ]
    subject_headers = [header for header in similar_headers if header.subject == subject]
    is_later_session = bool(subject_headers) and not is_resumed
    is_interactive = sys.stdin is not None and sys.stdin.isatty()
    if not similar_headers or not (is_later_session or is_interactive):
        return
    latest_header = max(subject_headers or similar_headers, key=lambda header: header.session)
    if subject_headers:
        question = "Is this the same person?"
    else:
        question = f"Is {subject} a different person?"
    context = f"Subject {latest_header.subject} began {describe_session(latest_header)}."
    try:
        answer = prompt(f"{context} {question} [y/N] ")
    except EOFError:
        answer = ""
    if answer.strip().casefold() not in ("y", "yes"):
        raise UserError(
            f"Session {session_number} of subject {subject} was not confirmed, and nothing was"
            f" recorded. Check the id. If it is correct, answer y or add --session"
            f" {session_number}."
        )
