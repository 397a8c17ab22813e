"""Who each online subject is: a token and the recruitment ids, stored apart from the trials."""

from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from psychexp.errors import UserError
from psychexp.files.atomic_write import sync_descriptor, sync_directory, write_json
from psychexp.files.settings import Settings
from psychexp.files.text import compute_sha256, read_bytes

MAX_REGISTRATION_BYTES = 100_000


def normalize_recruitment_id(recruitment_id: str) -> str:
    """Return the form in which recruitment ids are compared."""
    return recruitment_id.strip().casefold()


class Registration(Settings):
    """The link between a subject and a participant's browser."""

    format: Literal[1] = 1
    subject: str
    token_sha256: str
    recruitment_id: str = ""  # such as PROLIFIC_PID; empty for an open link or a pilot
    parameters: dict[str, str] = Field(default_factory=dict)  # such as STUDY_ID and SESSION_ID

    @property
    def tombstone_keys(self) -> set[str]:
        """The keys whose tombstones keep this participant from enrolling after a withdrawal."""
        keys = {f"token\0{self.token_sha256}"}
        if self.recruitment_id:
            keys.add(f"recruitment\0{normalize_recruitment_id(self.recruitment_id)}")
        return keys


class Registry:
    """The registrations of one kind of data, with a file for each subject."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def get_path(self, subject: str) -> Path:
        return self.directory / f"{compute_sha256(subject.casefold().encode())[:16]}.json"

    def read_registrations(self) -> list[Registration]:
        """Return all registrations, and raise `UserError` if a file is damaged."""
        registrations = []
        for path in sorted(self.directory.glob("[!.]*.json")):
            try:
                content = read_bytes(path, MAX_REGISTRATION_BYTES)
                registrations.append(Registration.model_validate_json(content))
            except ValidationError:
                raise UserError(f"{path} is damaged. Restore it from a backup.") from None
        return registrations

    def write_registration(self, registration: Registration) -> None:
        """Store `registration` atomically, and flush it to the disk."""
        path = self.get_path(registration.subject)
        write_json(path, registration.model_dump(mode="json"))
        with path.open("ab") as file:
            sync_descriptor(file.fileno())
        sync_directory(self.directory)

    def delete_registration(self, subject: str) -> None:
        self.get_path(subject).unlink(missing_ok=True)
