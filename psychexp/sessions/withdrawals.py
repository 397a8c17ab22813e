"""Tombstones that keep a withdrawn subject out of a study, whatever is copied into it later.

A tombstone is a file whose name is a hash, so it holds neither an id nor a trial.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from psychexp.files.atomic_write import write_text
from psychexp.files.text import compute_sha256, read_text
from psychexp.sessions.header import Header


def get_fingerprints(header: Header) -> set[str]:
    """Return the keys that a recording shares with a copy, or with a new import of its log."""
    subject = header.subject.casefold()
    log_digest = header.source.sha256 if header.source else None
    identifiers = [header.started, header.digest, header.opening, log_digest]
    keys = {f"{subject}\0{identifier}" for identifier in identifiers if identifier}
    if header.opening:  # if RTs vary, the trials alone identify the person
        keys.add(f"\0{header.digest}")
    return keys


class Withdrawals:
    """The tombstones in a directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def add_tombstones(self, keys: set[str]) -> None:
        """Write a tombstone for each key, which is a fingerprint or a case-folded subject id."""
        for key in keys:
            timestamp = datetime.now(UTC).isoformat()
            content = f"{timestamp}\nThis keeps a withdrawn subject's trials out.\n"
            write_text(self._get_tombstone_path(key), content)

    def has_tombstone(self, keys: Iterable[str]) -> bool:
        """Return whether any of `keys` has a tombstone."""
        return any(self._get_tombstone_path(key).exists() for key in keys)

    def has_id(self, subject: str) -> bool:
        """Return whether a subject with this id was withdrawn."""
        return self.has_tombstone([subject.casefold()])

    def has_recording(self, header: Header) -> bool:
        """Return whether this very recording was withdrawn."""
        return self.has_tombstone(get_fingerprints(header))

    def is_excluded(self, header: Header) -> bool:
        """Return whether a session was withdrawn, or may belong to a withdrawn subject."""
        if not self.directory.exists():
            return False
        if self.has_recording(header):
            return True
        if header.kind != "people" or not self.has_id(header.subject):
            return False
        if not header.started:
            return True
        # A session that began after the withdrawal is that of the next person with this id.
        return datetime.fromisoformat(header.started) < self._read_withdrawal_time(header.subject)

    def describe_excluded(self, headers: Iterable[Header]) -> list[str]:
        """Return warnings about those of `headers` that are excluded, without naming an id."""
        excluded_headers = [header for header in headers if self.is_excluded(header)]
        restored_count = sum(map(self.has_recording, excluded_headers))
        same_id_count = len(excluded_headers) - restored_count
        warnings = []
        if restored_count:
            warnings.append(
                f"{restored_count} session(s) of withdrawn subjects are back in sessions/, and are"
                " not used. Run `psychexp withdraw` for them again, which deletes only those files."
            )
        if same_id_count:
            warnings.append(
                f"{same_id_count} session(s) have the id of a withdrawn subject,"
                " but were not in the study at the withdrawal. They are not used. If they are"
                " another person's, use `psychexp rename`, and otherwise `psychexp withdraw`."
            )
        return warnings

    def _get_tombstone_path(self, key: str) -> Path:
        return self.directory / compute_sha256(key.encode())[:16]

    def _read_withdrawal_time(self, subject: str) -> datetime:
        """Return the time in the subject's tombstone, or else the file's modification time."""
        path = self._get_tombstone_path(subject.casefold())
        with suppress(ValueError):
            first_line = read_text(path).partition("\n")[0]
            return datetime.fromisoformat(first_line)
        return datetime.fromtimestamp(path.stat().st_mtime, UTC)
