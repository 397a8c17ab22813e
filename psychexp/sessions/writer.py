"""Name a session file, and append records to it."""

import platform
import re
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Self

from psychexp.errors import UserError, describe_os_error
from psychexp.files.atomic_write import sync_descriptor, sync_directory
from psychexp.files.text import compute_sha256
from psychexp.sessions.header import Header
from psychexp.sessions.reader import Session
from psychexp.sessions.records import Record, encode_record

_PREFIX_BY_KIND = {"people": "sub", "pilot": "pilot", "simulated": "sim"}


@cache
def get_software_versions(*packages: str) -> dict[str, str]:
    """Return the versions of psychexp, NumPy, `packages` and Python, and the system's name."""
    versions = {name: metadata.version(name) for name in ("psychexp", "numpy", *packages)}
    return versions | {"python": platform.python_version(), "system": platform.system()}


def get_file_stem(kind: str, subject: str) -> str:
    """Return the start of a subject's file names, up to the session number."""
    sanitized_subject = re.sub(r"[^\w-]", "_", subject)[:40]
    return f"{_PREFIX_BY_KIND[kind]}-{sanitized_subject}_ses-"


def get_file_name(header: Header) -> str:
    """Return the name of a session's file.

    It has a digest of `header`, so that files copied from two computers do not collide.
    """
    digest = compute_sha256(header.model_dump_json().encode())[:8]
    return f"{get_file_stem(header.kind, header.subject)}{header.session}_{digest}.jsonl"


class SessionWriter:
    """A `SessionStore` that appends to the file of `session`, and keeps `session` up to date.

    With `sync`, each record is flushed to the disk before `append` returns. Leaving its context
    closes the file, and entering it again reopens the file.
    """

    def __init__(self, session: Session, sync: bool = True) -> None:
        self.session = session
        self._should_sync = sync
        self._file = session.path.open("ab", buffering=0)
        self._has_failed = False

    @classmethod
    def create(cls, directory: Path, header: Header, sync: bool = True) -> Self:
        """Create a session file, which appears with its complete header or not at all.

        Raises:
            UserError: The session file already exists.
        """
        directory.mkdir(exist_ok=True)
        path = directory / get_file_name(header)
        temporary_path = path.with_name(f".{path.name}")
        temporary_path.unlink(missing_ok=True)
        session = Session(temporary_path)
        with cls(session, sync) as header_writer:
            header_writer.append("header", header.to_record())
        if path.exists():
            raise UserError(f"{path} already exists, and a session is never overwritten.")
        session.path = temporary_path.rename(path)
        session.header = header
        if sync:
            sync_directory(directory)
        return cls(session, sync)

    @property
    def header(self) -> Header:
        assert self.session.header
        return self.session.header

    @property
    def trials(self) -> list[Record]:
        return self.session.trials

    @property
    def answers(self) -> dict[str, str]:
        return self.session.answers

    @property
    def end_record(self) -> Record | None:
        record = self.session.last_record
        is_clean_stop = record["type"] == "end" and not self.session.truncated_line_count
        return record if is_clean_stop else None

    def append(self, record_type: str, fields: Record) -> None:
        """Write one record, and raise `UserError` if that fails."""
        session = self.session
        if self._has_failed:
            return  # a record after a partial write could not be read back
        record = {"seq": session.last_record["seq"] + 1, "type": record_type, **fields}
        if session.truncated_line_count:
            record["torn_lines"] = session.truncated_line_count
        line, crc = encode_record(record, session.last_crc)
        if session.is_newline_missing:
            line = b"\n" + line
        try:
            self._write_bytes(line)
        except OSError as error:
            self._has_failed = True
            error.filename = session.path
            raise UserError(
                f"Cannot write {describe_os_error(error)} The {len(session.trials)} finished trials"
                " are safe. Then run the same command again."
            ) from None
        session.last_record = record
        session.last_crc = crc
        session.truncated_line_count = 0
        session.is_newline_missing = False
        if record_type == "trial":
            session.trials.append(record)
        elif record_type != "header":
            session.events.append(record)

    def _write_bytes(self, content: bytes) -> None:
        while content:
            written_count = self._file.write(content)
            content = content[written_count:]
        if self._should_sync:
            sync_descriptor(self._file.fileno())

    def __enter__(self) -> Self:
        if self._file.closed:
            self._file = self.session.path.open("ab", buffering=0)
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
