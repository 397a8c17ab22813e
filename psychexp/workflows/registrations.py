"""Find the registrations of online subjects, for `withdraw` and `rename`."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.sessions.header import DataKind, Header
from psychexp.sessions.recruitment import Registration, normalize_recruitment_id
from psychexp.workflows.study import Study

_ONLINE_KINDS: tuple[DataKind, ...] = ("people", "pilot")


class StoredRegistration(NamedTuple):
    """A registration, with its kind of data and its file."""

    kind: DataKind
    registration: Registration
    path: Path

    def has_session(self, headers: Iterable[Header]) -> bool:
        """Return whether any of `headers` is that of an online session of this subject."""
        return any(
            header.browser and (header.kind, header.subject) == (self.kind, self.subject)
            for header in headers
        )

    @property
    def subject(self) -> str:
        return self.registration.subject


def list_registrations(study: Study, kind: str | None = None) -> list[StoredRegistration]:
    """Return the registrations of one `kind` of data, or of all."""
    registries = {name: study.get_registry(name) for name in _ONLINE_KINDS if kind in (None, name)}
    return [
        StoredRegistration(name, registration, registry.get_path(registration.subject))
        for name, registry in registries.items()
        for registration in registry.read_registrations()
    ]


def find_by_recruitment_id(
    registrations: Iterable[StoredRegistration], identifier: str, subjects: Collection[str]
) -> StoredRegistration | None:
    """Return the registration whose recruitment id is `identifier`, or None.

    Raises:
        UserError: Several subjects have that recruitment id, or it is another of `subjects`.
    """
    normalized_id = normalize_recruitment_id(identifier)
    matches = [
        entry
        for entry in registrations
        if normalized_id
        and normalize_recruitment_id(entry.registration.recruitment_id) == normalized_id
    ]
    if len(matches) > 1:
        raise UserError(
            f"{identifier!r} is the recruitment id of several subjects:"
            f" {format_list(sorted(entry.subject for entry in matches))}. Nothing was deleted. Give"
            " a subject id instead."
        )
    if matches and identifier in subjects and identifier != matches[0].subject:
        raise UserError(
            f"{identifier!r} is both a subject id and the recruitment id of subject"
            f" {matches[0].subject}. Nothing was deleted. For the latter, give --subject"
            f" {matches[0].subject}. For the former, first change the id with `psychexp rename`."
        )
    return matches[0] if matches else None


def is_withdrawn_recruitment_id(study: Study, identifier: str) -> bool:
    """Return whether the participant with the recruitment id `identifier` has withdrawn."""
    # No registration has an empty token, so only the key of the recruitment id can match.
    registration = Registration(subject="", token_sha256="", recruitment_id=identifier)
    return study.withdrawals.has_tombstone(registration.tombstone_keys)
