"""The interface through which a running session is recorded."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from psychexp.sessions.header import Header
from psychexp.sessions.records import Record


class SessionStore(Protocol):
    """The records of one session. `SessionWriter` is the implementation for a file."""

    @property
    def header(self) -> Header:
        """The session's header."""

    @property
    def trials(self) -> Sequence[Record]:
        """The trial records so far, in order."""

    @property
    def answers(self) -> Mapping[str, str]:
        """The answers so far, by the name of the question."""

    @property
    def end_record(self) -> Record | None:
        """The record of a clean stop, if nothing was written after it."""

    def append(self, record_type: str, fields: Record) -> None:
        """Store a record of the type "trial", "answer", "resume" or "end"."""


class MemoryStore:
    """A `SessionStore` that writes no file."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.trials: list[Record] = []
        self.events: list[Record] = []  # the answer, end and resume records
        self.answers: dict[str, str] = {}
        self.end_record: Record | None = None

    def append(self, record_type: str, fields: Record) -> None:
        records = self.trials if record_type == "trial" else self.events
        records.append(fields)
        if record_type == "answer":
            self.answers[fields["name"]] = fields["value"]
        self.end_record = fields if record_type == "end" else None
