"""`withdraw`: permanently remove a subject from a study."""

import time
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple

from psychexp.errors import UserError
from psychexp.files.atomic_write import TEMPORARY_SUFFIX, is_file_manager_metadata, remove_path
from psychexp.files.cache import SUBJECT_DATA_NAMESPACE
from psychexp.formatting import format_list
from psychexp.sessions.directory import (
    drop_duplicate_sessions,
    list_session_paths,
    read_valid_headers,
)
from psychexp.sessions.header import DataKind, Header
from psychexp.sessions.table import DATA_KINDS
from psychexp.sessions.withdrawals import get_fingerprints
from psychexp.sessions.writer import get_file_stem
from psychexp.workflows.identification import describe_session
from psychexp.workflows.registrations import (
    StoredRegistration,
    find_by_recruitment_id,
    is_withdrawn_recruitment_id,
    list_registrations,
)
from psychexp.workflows.results_directory import read_previous_run
from psychexp.workflows.study import SERVER_LOCK, PathLike, Study

SUBJECT_LOCK_TIMEOUT_S = 5  # a server holds the lock for each of the subject's messages
_MAX_SERVER_WRITE_S = 60  # a running server's temporary files are younger than this
_HEX_PATTERN = "[0-9a-f]" * 8
# What a command that was killed can leave: staged results, exports, imports and sessions.
_TEMPORARY_PATTERNS = (
    f"**/.*{TEMPORARY_SUFFIX}",
    f".results.{_HEX_PATTERN}",
    f"**/.*.{_HEX_PATTERN}/sub-*",
    ".import*",
    "**/.*_ses-*.jsonl",
)
_DIRECTORIES_WITHOUT_TRIALS = {
    "stimuli",
    "calibration",
    "withdrawn",
    "online",
    "recovery",
    ".recovery",
    ".locks",
    ".cache",
}


def withdraw(
    study: PathLike,
    subject: str,
    data: str | None = None,
    confirm: Callable[[list[Path]], object] | None = None,
    say: Callable[[str], object] = print,
) -> list[Path]:
    """Delete a subject's sessions for good, with all else that psychexp wrote of their trials.

    One call deletes one person's data. If withdrawn recordings are back in the study, it deletes
    only those, and any other session with the id needs a call of its own. An online subject's
    recruitment id is deleted too, and they cannot enrol again. A server may keep running.

    Args:
        study: The study's folder.
        subject: The subject's id, or an online participant's recruitment id.
        data: "people", "pilot" or "simulated", if the id is in several.
        confirm: Gets the files first. Nothing is deleted if it returns False. It is required
            if the id was withdrawn before, and the files are other recordings.
        say: Gets each message for the user.

    Returns:
        The paths of the deleted sessions.

    Example:
        >>> import psychexp
        >>> faces = psychexp.generate_stimuli("faces", count=24)
        >>> study = psychexp.init("study", faces.folder)
        The set has 24 images, so each subject gets ...
        >>> sessions = psychexp.simulate(study, "prototype", subjects=4)
        >>> len(psychexp.withdraw(study, "prototype-002"))
        1
    """
    loaded_study = Study(study)
    if entry := _resolve_recruitment_id(loaded_study, subject, data):
        subject = entry.subject
        data = entry.kind
        say(f"That is the recruitment id of subject {subject}.")
    with (
        loaded_study.lock(f"subject {subject}", timeout_s=SUBJECT_LOCK_TIMEOUT_S),
        loaded_study.lock("the results"),
        loaded_study.lock("the sessions"),
    ):
        inventory = _read_inventory(loaded_study)
        plan = _plan_withdrawal(loaded_study, inventory, subject, data)
        if plan.is_reused_id:
            description = _describe_files(plan.targets, inventory.headers)
            _announce_reused_id(subject, description, bool(confirm), say)
        listed_paths = [
            path for path in inventory.paths if path in plan.versions | plan.restored_paths
        ]
        listed_paths += [entry.path for entry in plan.registrations]
        if (plan.targets or plan.registrations) and confirm and not confirm(listed_paths):
            return []
        deleted_paths = _execute_withdrawal(loaded_study, inventory, plan, subject)
    if plan.retained_paths:
        say(f"These also have the id {subject}, but were not withdrawn, and are kept:")
        say(_describe_files(plan.retained_paths, inventory.headers))
        say("Run `psychexp withdraw` again only if that person withdraws too.")
    # A server may have created sessions since the inventory.
    session_paths = list_session_paths(loaded_study.sessions_directory)
    user_files = _list_user_files(
        loaded_study, {*inventory.headers, *inventory.paths, *session_paths}
    )
    if user_files:
        names = format_list(user_files, 12)
        say(f"These were not written by the last analysis, and may contain the trials: {names}.")
    return deleted_paths


class _Inventory(NamedTuple):
    """The session files of a study."""

    paths: list[Path]  # of the sessions and the earlier pilots, whether or not they are readable
    sessions: dict[Path, Header]  # the readable ones among `paths`
    headers: dict[Path, Header]  # `sessions`, and the originals that `rename` archived
    registrations: list[StoredRegistration]


class _WithdrawalPlan(NamedTuple):
    targets: set[Path]  # the sessions to delete
    versions: set[Path]  # `targets`, with their copies and originals
    restored_paths: set[Path]  # sessions that were withdrawn before, and are back in the study
    retained_paths: set[Path]  # other sessions with the subject's id
    is_reused_id: bool  # whether the id was withdrawn before, and `targets` are other recordings
    marks_id: bool  # whether the id itself gets a tombstone
    registrations: list[StoredRegistration]  # to delete


def _read_inventory(study: Study) -> _Inventory:
    sessions = read_valid_headers(study.sessions_directory) | read_valid_headers(
        study.earlier_pilots_directory
    )
    paths = list_session_paths(study.sessions_directory) + list_session_paths(
        study.earlier_pilots_directory
    )
    headers = sessions | read_valid_headers(study.renamed_directory)
    return _Inventory(paths, sessions, headers, list_registrations(study))


def _resolve_recruitment_id(
    study: Study, identifier: str, data: str | None
) -> StoredRegistration | None:
    """Return the registration whose recruitment id is `identifier`, or None for a subject id."""
    registrations = list_registrations(study, data)
    if not find_by_recruitment_id(registrations, identifier, ()):
        return None
    kinds = _find_subject_sessions(_read_inventory(study), identifier).values()
    subjects = {entry.subject for entry in registrations}
    if any(data in (None, kind) for kind in kinds):
        subjects.add(identifier)
    return find_by_recruitment_id(registrations, identifier, subjects)


def _find_subject_sessions(inventory: _Inventory, subject: str) -> dict[Path, DataKind]:
    """Return the kind of each session of `subject`. A damaged file is matched by its name."""
    headers = drop_duplicate_sessions(inventory.sessions)
    kinds = {path: header.kind for path, header in headers.items() if header.subject == subject}
    damaged_paths = set(inventory.paths) - set(inventory.sessions)
    for path, kind in product(damaged_paths, DATA_KINDS):
        if path.name.startswith(get_file_stem(kind, subject)):
            kinds[path] = kind
    return kinds


def _plan_withdrawal(
    study: Study, inventory: _Inventory, subject: str, data: str | None
) -> _WithdrawalPlan:
    """Select the files of one person: any restored recordings, or else those of `subject`."""
    headers = inventory.headers
    withdrawals = study.withdrawals
    all_kinds = _find_subject_sessions(inventory, subject)
    kinds = {path: kind for path, kind in all_kinds.items() if data in (None, kind)}
    registrations = [
        entry
        for entry in inventory.registrations
        if entry.subject == subject and data in (None, entry.kind)
    ]
    is_withdrawn = withdrawals.has_id(subject) or (
        not kinds and is_withdrawn_recruitment_id(study, subject)
    )
    if not (kinds or registrations or is_withdrawn):
        raise UserError(
            f"{study.sessions_directory} has no subject {subject!r}. See `psychexp status`."
        )
    is_repeated = data in (None, "people") and is_withdrawn
    restored_paths = {
        path for path in inventory.sessions if withdrawals.has_recording(headers[path])
    }
    is_cleanup = bool(restored_paths) and (is_repeated or not restored_paths.isdisjoint(kinds))
    if is_cleanup:
        targets = restored_paths
    else:
        covered_paths = {
            path for path in kinds if path in headers and study.is_withdrawn(headers[path])
        }
        targets = covered_paths or set(kinds)
        _require_one_person(subject, {path: kinds[path] for path in targets}, headers)
    has_person = any(kinds.get(path) == "people" for path in targets)
    versions = _find_versions(targets, headers)
    retained_paths = set(kinds) - versions
    is_reused_id = is_repeated and has_person and not is_cleanup
    # An id's tombstone covers all that started before it, so it must not postdate a retained file.
    marks_id = has_person and not retained_paths and not (is_cleanup and is_repeated)
    deleted_paths = versions | restored_paths
    retained_headers = [
        header for path, header in inventory.sessions.items() if path not in deleted_paths
    ]
    target_kinds = {kinds[path] for path in targets if path in kinds}
    registrations = [entry for entry in registrations if entry.kind in target_kinds or not kinds]
    registrations += [
        entry
        for entry in inventory.registrations
        if entry not in registrations
        and withdrawals.has_tombstone(entry.registration.tombstone_keys)
    ]
    registrations = [entry for entry in registrations if not entry.has_session(retained_headers)]
    return _WithdrawalPlan(
        targets, versions, restored_paths, retained_paths, is_reused_id, marks_id, registrations
    )


def _execute_withdrawal(
    study: Study, inventory: _Inventory, plan: _WithdrawalPlan, subject: str
) -> list[Path]:
    """Write the tombstones, delete the derived files and the sessions. Return the session paths.

    In this order, running the command again completes a withdrawal that was killed. The
    registrations go last, since a recruitment id is resolved through them.
    """
    for entry in plan.registrations:
        if entry.kind == "people":
            study.withdrawals.add_tombstones(entry.registration.tombstone_keys)
    headers = inventory.headers
    withdrawn_headers = [headers[path] for path in plan.versions if path in headers]
    withdrawn_headers = [header for header in withdrawn_headers if header.kind != "simulated"]
    retained_headers = [header for path, header in headers.items() if path not in plan.versions]
    study.withdrawals.add_tombstones(
        _collect_fingerprints(withdrawn_headers) - _collect_fingerprints(retained_headers)
    )
    if plan.marks_id:
        study.withdrawals.add_tombstones({subject.casefold()})

    remove_path(study.cache_directory / SUBJECT_DATA_NAMESPACE)
    _delete_temporary_files(study)
    _, result_files = read_previous_run(study.results_directory)
    # summary.json is deleted last, because it lists the result files.
    for name in sorted(result_files, key="summary.json".__eq__):
        remove_path(study.results_directory / name)

    tombstoned_paths = {path for path in headers if study.withdrawals.has_recording(headers[path])}
    versions = plan.versions | tombstoned_paths
    for path in [*(versions - plan.targets), *plan.targets]:
        path.unlink()
    for entry in plan.registrations:
        entry.path.unlink(missing_ok=True)
    return [path for path in inventory.paths if path in versions]


def _delete_temporary_files(study: Study) -> None:
    """Delete what killed commands left, but no file with which a server is enrolling someone."""
    for pattern in _TEMPORARY_PATTERNS:
        for path in list(study.directory.glob(pattern)):
            with suppress(FileNotFoundError):  # the server has just renamed it
                if not _is_server_writing(study, path):
                    remove_path(path)


def _is_server_writing(study: Study, path: Path) -> bool:
    """Return whether the temporary file at `path` may be a running server's."""
    if path.parent != study.sessions_directory and path.parent.parent != study.online_directory:
        return False
    age_s = time.time() - path.lstat().st_mtime
    return age_s < _MAX_SERVER_WRITE_S and study.is_locked(SERVER_LOCK)


def _require_one_person(
    subject: str, kinds: dict[Path, DataKind], headers_by_path: dict[Path, Header]
) -> None:
    """Raise `UserError` if the sessions in `kinds` may be those of several people."""
    distinct_kinds = sorted(set(kinds.values()))
    if len(distinct_kinds) > 1:
        raise UserError(
            f"{subject!r} is an id among {format_list(distinct_kinds)}. Choose with --data."
        )
    headers = [
        headers_by_path[path]
        for path in kinds
        if path in headers_by_path and not headers_by_path[path].pilot
    ]
    starts = {(header.session, header.started) for header in headers if header.started}
    if len(starts) > len({number for number, _ in starts}):
        raise UserError(
            f"Subject {subject} has a session twice, so these may be two people:\n"
            f"{_describe_files(set(kinds), headers_by_path)}\n"
            "Give one another id with `psychexp rename`, and then withdraw."
        )


def _announce_reused_id(
    subject: str, description: str, can_confirm: bool, say: Callable[[str], object]
) -> None:
    """Say that an id's sessions may be another person's, and raise if nobody can confirm them."""
    message = f"Subject {subject} was withdrawn before, but these are other recordings:\n"
    if not can_confirm:
        raise UserError(
            f"{message}{description}\nNothing was deleted. If that person withdraws too, repeat"
            " the command without --yes (in Python, pass `confirm`)."
        )
    say(message + description)


def _describe_files(paths: set[Path], headers_by_path: dict[Path, Header]) -> str:
    """Return a line for each of `paths`, with its file name and a description of its session."""
    lines = []
    for path in sorted(paths):
        if path in headers_by_path:
            description = describe_session(headers_by_path[path])
        else:
            description = "damaged header"
        lines.append(f"  {path.name}: {description}")
    return "\n".join(lines)


def _find_versions(paths: set[Path], headers: dict[Path, Header]) -> set[Path]:
    """Return `paths` with their copies, their originals, and what a killed `rename` left."""
    readable_paths = paths & set(headers)
    original_names = {name for path in readable_paths for name in headers[path].renamed_from}
    versions = paths | {path for path in headers if path.name in original_names}
    version_headers = [headers[path] for path in versions & set(headers)]
    version_names = {path.name for path in versions}
    return versions | {
        path
        for path, header in headers.items()
        if header in version_headers or version_names & set(header.renamed_from)
    }


def _collect_fingerprints(headers: list[Header]) -> set[str]:
    return {text for header in headers for text in get_fingerprints(header)}


def _list_user_files(study: Study, session_files: set[Path]) -> list[Path]:
    """Return the relative paths of logs, exports and copies, which the user must remove."""
    tables = (phase.trials.table for phase in study.protocol.phase_protocols.values())
    design_names = {table.file for table in tables if table}
    paths = []
    for entry in study.directory.iterdir():
        if entry.name not in {*_DIRECTORIES_WITHOUT_TRIALS, *design_names}:
            paths += [entry, *entry.rglob("*")]
    return sorted(
        path.relative_to(study.directory)
        for path in paths
        if path.is_file()
        and path not in session_files
        and path.suffix != ".toml"
        and not is_file_manager_metadata(path)
    )
