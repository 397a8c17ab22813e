"""Find the session files in a directory tree, and drop the duplicates."""

import glob
from contextlib import suppress
from pathlib import Path

from psychexp.files.text import make_natural_sort_key
from psychexp.sessions.header import Header
from psychexp.sessions.reader import DamagedSessionError, read_header, read_session
from psychexp.sessions.records import Record


def list_session_paths(directory: Path) -> list[Path]:
    """Return every session file under `directory`, including duplicates, in natural order."""
    # Unlike pathlib, glob follows links and skips hidden names.
    names = glob.glob("**/*.jsonl", root_dir=directory, recursive=True)  # noqa: PTH207
    paths = [directory / name for name in names]
    return sorted(paths, key=lambda path: (make_natural_sort_key(path.name), len(path.parts), path))


def read_valid_headers(directory: Path) -> dict[Path, Header]:
    """Return the header of each session file, omitting truncated and damaged headers."""
    headers = {}
    for path in list_session_paths(directory):
        with suppress(DamagedSessionError):
            if header := read_header(path):
                headers[path] = header
    return headers


def drop_duplicate_sessions(headers: dict[Path, Header]) -> dict[Path, Header]:
    """Return `headers` without the files whose trials are all in a copy or a renamed version.

    Copying the sessions of several computers into one study more than once leaves such files.
    """
    paths_by_session: dict[tuple[str, int], list[Path]] = {}
    path_by_previous_name: dict[str, Path] = {}
    for path, header in headers.items():
        paths_by_session.setdefault((header.subject, header.session), []).append(path)
        path_by_previous_name |= dict.fromkeys(header.renamed_from, path)
    retained_headers = dict(headers)
    for path, header in reversed(headers.items()):
        candidate_paths = [
            other_path
            for other_path in paths_by_session[header.subject, header.session]
            if other_path != path
            and other_path in retained_headers
            and headers[other_path] == header
        ]
        renamed_path = path_by_previous_name.get(path.name)
        if renamed_path and renamed_path != path:
            candidate_paths.append(renamed_path)
        if any(_contains_trials(candidate, path) for candidate in candidate_paths):
            del retained_headers[path]
    return retained_headers


def _contains_trials(container_path: Path, prefix_path: Path) -> bool:
    """Return whether the trials of `container_path` begin with all those of `prefix_path`."""
    try:
        container_trials = _read_comparable_trials(container_path)
        prefix_trials = _read_comparable_trials(prefix_path)
    except DamagedSessionError:
        return False
    return container_trials[: len(prefix_trials)] == prefix_trials


def _read_comparable_trials(path: Path) -> list[Record]:
    """Return a file's trials, with constants in the fields that `rename` changes."""
    constants = {"subject": "", "session": 0, "seq": 0}
    return [trial | constants for trial in read_session(path).trials]
