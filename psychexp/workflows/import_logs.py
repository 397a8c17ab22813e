"""The `import` command: convert other programs' logs to session files."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.atomic_write import require_empty_directory, sync_directory, sync_file
from psychexp.files.text import compute_sha256, read_bytes
from psychexp.formatting import format_list
from psychexp.importing import summary
from psychexp.importing.batch import read_batch
from psychexp.importing.deduplication.import_plan import ImportPlan, plan_import
from psychexp.importing.deduplication.stored_sessions import SessionIndex, StoredSession
from psychexp.importing.incoming_sessions import (
    IncomingSession,
    split_into_sessions,
    write_sessions,
)
from psychexp.importing.log import Batch, Log
from psychexp.importing.manifest_matching import copy_manifest_labels, match_manifest
from psychexp.importing.mapping.column_mapping import (
    ColumnMapping,
    map_unique_values,
    match_columns,
)
from psychexp.importing.normalization import normalize_values
from psychexp.importing.participants import read_participants
from psychexp.importing.subject_ids import parse_subject_ids
from psychexp.importing.suggestions import suggest_options
from psychexp.importing.task_resolution import (
    StudyTasks,
    describe_task,
    get_stored_task,
    has_narrower_scale,
    list_session_tasks,
    require_single_task,
    resolve_task,
)
from psychexp.importing.validation.batch_checks import check_batch
from psychexp.importing.validation.row_filters import read_trials
from psychexp.importing.validation.subject_checks import split_at_restarts
from psychexp.importing.validation.trial_checks import check_option_values, check_trials
from psychexp.parallel import iter_with_progress
from psychexp.protocol.columns import TRIAL_COLUMN_DEFAULTS, escape_condition_name
from psychexp.protocol.tasks import MAX_CATEGORIES, STIMULUS_CATEGORY, Task
from psychexp.sessions.bulk_writer import replace_task
from psychexp.sessions.directory import read_valid_headers
from psychexp.sessions.header import Header
from psychexp.sessions.reader import read_header, read_session
from psychexp.workflows.init import init
from psychexp.workflows.study import PathLike, Study

_MAPPING_FILE_NAME = "import.toml"
_PLACEHOLDER_CATEGORIES = ("A", "B")
_STAGING_PREFIX = ".import"


def import_logs(
    study: PathLike,
    files: PathLike | Sequence[PathLike],
    preview: bool = False,
    replace: bool = False,
    say: Callable[[str], object] = print,
    **options: Any,
) -> pd.DataFrame:
    """Convert other programs' logs to sessions. A study that does not exist yet is created.

    Args:
        study: The study directory.
        files: A log, a directory of logs, or a list of them.
        preview: Read the logs, and store nothing.
        replace: Remove the sessions that these files or their earlier versions produced.
        say: Receives each message for the user.
        options: The options of `psychexp import`, with underscores, such as `codes={"z": "cat",
            "m": "dog"}`, `keep=["size"]`, `rating="valence"` or `alternatives=["left", "right"]`.

    Returns:
        The trials as they were parsed, in a data frame.

    Example:
        >>> import psychexp
        >>> from pathlib import Path
        >>> log = "subject,label,response,rt\\n1,cat,cat,0.61\\n1,dog,cat,0.74\\n1,dog,dog,0.58"
        >>> size = Path("log.csv").write_text(log)
        >>> psychexp.import_logs("pets", "log.csv", say=[].append).response.tolist()
        ['cat', 'cat', 'dog']
    """
    study_directory = Path(study)
    existing_study = (
        Study(study_directory) if (study_directory / "protocol.toml").exists() else None
    )
    mapping_path = study_directory / _MAPPING_FILE_NAME
    saved_mapping = ColumnMapping.load(mapping_path) if mapping_path.exists() else None
    input_paths = [files] if isinstance(files, str) or not isinstance(files, Sequence) else files
    logs = read_batch([Path(path) for path in input_paths], saved_mapping, options, say)
    participant_columns = _pop_participant_columns(logs)
    stored_headers = list(existing_study.read_headers().values()) if existing_study else []
    list_stored_values = partial(_list_stored_values, existing_study)
    is_scale_specified = bool(options.get("scale"))

    # Every error in the input is raised before anything is written.
    task = _assign_task(logs, existing_study, stored_headers, replace, is_scale_specified)
    manifest_labels = _get_manifest_labels(existing_study) if task.is_classification else {}
    batch = [(log, read_trials(log)) for log in logs]
    categories = existing_study.protocol.categories if existing_study else _name_categories(batch)
    if swap := options.get("swap"):
        _check_swap_matches(swap, batch)
    normalize_values(batch, ["stimulus"], list_stored_values)
    if existing_study and existing_study.optional_stimuli is not None:
        for log, trials in batch:
            match_manifest(log, trials, existing_study.stimuli)
    check_batch(batch, manifest_labels)
    new_batch = batch if replace else _exclude_imported(batch, stored_headers)
    check_trials(new_batch)
    if len(new_batch) == len(batch):
        check_option_values(batch, ColumnMapping.build(options, "import"), saved_mapping)

    batch = [(log, split_at_restarts(log, trials)) for log, trials in batch]
    join_messages = _join_participants(batch, participant_columns)
    conditions = {
        name for _, trials in batch for name in trials if name not in TRIAL_COLUMN_DEFAULTS
    }
    normalize_values(batch, conditions, list_stored_values)
    if existing_study:
        _match_stored_ids(batch, existing_study, stored_headers)
    stored_task = get_stored_task(task, categories)
    sessions_by_log = [
        split_into_sessions(log, trials, study_directory, stored_task) for log, trials in batch
    ]
    # A scale that was stated, and not inferred from the ratings, is never widened.
    may_rescale = is_scale_specified and not (saved_mapping and saved_mapping.scale)
    plan = _make_plan(sessions_by_log, existing_study, replace, may_rescale)
    batch = _drop_withdrawn_trials(batch, sessions_by_log, plan)

    all_trials = pd.concat([trials for _, trials in batch], ignore_index=True)
    has_manifest_labels = _has_labelled_stimulus(all_trials, manifest_labels)
    for message in [
        *summary.describe_batch(batch, all_trials, plan, manifest_labels),
        *([f"The task has {describe_task(task)}."] if stored_task else []),
        *join_messages,
        *suggest_options(batch, has_manifest_labels, preview),
        *summary.describe_missing_conditions(sessions_by_log, plan, stored_headers),
    ]:
        say(message)

    if not preview:
        target_study = existing_study or _create_study(study_directory, categories, say)
        if not existing_study:
            detail = "" if stored_task else f", with {categories[1]} as the positive category"
            say(f"Made the study {study_directory}{detail}.")
        with target_study.lock("the sessions"):
            log_hashes = {sessions[0].source.sha256 for sessions in sessions_by_log}
            _remove_staging_directories(study_directory, log_hashes)
            # The study may have changed before it was locked.
            plan = _make_plan(sessions_by_log, target_study, replace, may_rescale)
            _execute_plan(plan, target_study, logs[0].mapping, task)
    say(summary.describe_changes(plan, preview, replace))
    return all_trials


def _assign_task(
    logs: list[Log],
    study: Study | None,
    stored_headers: list[Header],
    replace: bool,
    is_scale_specified: bool,
) -> Task:
    """Set and return the task of `logs`. The sessions that they replace do not determine it."""
    study_tasks = StudyTasks()
    if study:
        replaced_names = {log.table.path.name for log in logs if replace}
        imported_headers = [
            header
            for header in stored_headers
            if header.source and header.source.name not in replaced_names
        ]
        categories = study.protocol.categories
        study_tasks = StudyTasks(
            categories,
            [list_session_tasks(header, categories)[0] for header in imported_headers],
            [phase.task for phase in study.protocol.phase_protocols.values()],
            has_images=study.optional_stimuli is not None,
        )
        for log in logs:
            if log.mapping.go and study.optional_stimuli and not log.has_role("label"):
                copy_manifest_labels(log, study.stimuli)
    task = resolve_task(logs, study_tasks, is_scale_specified)
    for log in logs:
        log.task = task
    return task


def _name_categories(batch: Batch) -> tuple[str, ...]:
    """Return the categories of a new study. A protocol needs some, even if its images have none."""
    first_log, _ = batch[0]
    if first_log.task.kind == "category":
        return first_log.task.options
    names = {name for _, trials in batch for name in set(trials.get(STIMULUS_CATEGORY, ()))} - {""}
    is_valid = 2 <= len(names) <= MAX_CATEGORIES and all(map(str.isalnum, names))
    is_distinct = len(set(map(str.casefold, names))) == len(names)
    return tuple(sorted(names)) if is_valid and is_distinct else _PLACEHOLDER_CATEGORIES


def _get_manifest_labels(study: Study | None) -> dict[str, str]:
    """Return the label of each stimulus in the study's set, if there is a study with a set."""
    return study.labels if study and study.optional_stimuli else {}


def _has_labelled_stimulus(trials: pd.DataFrame, manifest_labels: dict[str, str]) -> bool:
    if not manifest_labels:
        return False
    labels = trials.stimulus.map(manifest_labels).fillna("")
    return bool((labels != "").any())


def _list_subjects(batch: Batch) -> list[str]:
    """Return the distinct subject ids of `batch`, in order of first occurrence."""
    subjects = (subject for _, trials in batch for subject in trials.subject.unique())
    return list(dict.fromkeys(subjects))


def _check_swap_matches(swap: str, batch: Batch) -> None:
    """Raise `UserError` if the value `swap` of --swap matches no trial, or lists an unknown id."""
    if swap in ("odd", "even"):
        return
    subjects = _list_subjects(batch)
    unknown_ids = set() if "=" in swap else parse_subject_ids(swap) - set(subjects)
    if unknown_ids or not any(log.has_swapped_rows for log, _ in batch):
        raise UserError(
            f"--swap {format_list(unknown_ids) or swap} matches no trial. "
            f"The subjects are {format_list(subjects, 20)}."
        )


def _list_stored_values(study: Study | None, column: str) -> set[str]:
    """Return the values that the study's sessions or its manifest have in a column of trials."""
    if study is None:
        return set()
    if column == "stimulus" and study.optional_stimuli:
        return set(study.labels)
    return {
        str(trial.get("conditions", {}).get(column, trial.get(column)))
        for path, header in study.read_headers().items()
        if column == "stimulus" or column in header.conditions
        for trial in read_session(path).trials
    }


def _exclude_imported(batch: Batch, stored_headers: list[Header]) -> Batch:
    """Return the logs from which the study has no session yet."""
    stored_sources = {
        (header.source.sha256, header.source.only) for header in stored_headers if header.source
    }
    if not stored_sources:
        return batch
    return [
        (log, trials)
        for log, trials in batch
        if (compute_sha256(read_bytes(log.table.path)), log.mapping.only) not in stored_sources
    ]


def _pop_participant_columns(logs: list[Log]) -> list[str]:
    """Remove and return the columns of --keep that no log has, if --participants may have them."""
    if not logs[0].mapping.participants:
        return []
    requested_columns = dict.fromkeys(name for log in logs for name in log.mapping.keep)
    participant_columns = [
        name
        for name in requested_columns
        if not any(match_columns(log.table, name) for log in logs)
    ]
    for log in logs:
        log_columns = tuple(name for name in log.mapping.keep if name not in participant_columns)
        log.mapping = log.mapping.model_copy(update={"keep": log_columns})
    return participant_columns


def _join_participants(batch: Batch, requested_columns: list[str]) -> list[str]:
    """Add the columns of --participants to the trials in place. Return messages for the user."""
    first_log, _ = batch[0]
    path = first_log.mapping.participants
    if not path:
        return []
    trial_columns = {name for _, trials in batch for name in trials}
    participants, messages = read_participants(
        path, _list_subjects(batch), requested_columns, trial_columns
    )
    for _, trials in batch:
        for name in participants:
            trials[escape_condition_name(name)] = trials.subject.map(participants[name])
    return messages


def _match_stored_ids(batch: Batch, study: Study, stored_headers: list[Header]) -> None:
    """Change the id 11 to 11.0 in place, if the study has stored or withdrawn only that id."""
    session_index = SessionIndex(map(StoredSession, stored_headers))

    def get_stored_id(subject: str) -> str:
        variants = [subject, f"{subject}.0", f"{subject}.00"]
        for has_id in (session_index.has_subject, study.withdrawals.has_id):
            for variant in variants:
                if has_id(variant):
                    return variant
        return subject

    for _, trials in batch:
        trials["subject"] = map_unique_values(trials.subject, get_stored_id)


def _make_plan(
    sessions_by_log: list[list[IncomingSession]],
    study: Study | None,
    replace: bool,
    may_rescale: bool,
) -> ImportPlan:
    """Plan the import against the current sessions of `study`, or against none."""
    if study is None:
        return plan_import(sessions_by_log, {}, replace, lambda header: False)
    stored_headers = study.read_headers()
    if replace:  # include duplicate files, each of which would restore the replaced session
        for path, header in read_valid_headers(study.sessions_directory).items():
            if not study.is_withdrawn(header):
                stored_headers[path] = header
    plan = plan_import(sessions_by_log, stored_headers, replace, study.is_withdrawn)
    task = sessions_by_log[0][0].log.task
    if may_rescale:
        protocol_tasks = [phase.task for phase in study.protocol.phase_protocols.values()]
        plan.rescaled_paths = [
            path
            for path, header in read_valid_headers(study.sessions_directory).items()
            if has_narrower_scale(header, task)
            and header.task not in protocol_tasks
            and path not in plan.removed_paths
        ]
    # Different kinds of data are never pooled, so their tasks may differ.
    added_kinds = {header.kind for header in plan.added_sessions.values()}
    changed_paths = {*plan.removed_paths, *plan.rescaled_paths}
    pooled_headers = [
        header
        for path, header in stored_headers.items()
        if header.kind in added_kinds and path not in changed_paths
    ]
    require_single_task(task, pooled_headers, study.protocol.categories)
    return plan


def _drop_withdrawn_trials(
    batch: Batch, sessions_by_log: list[list[IncomingSession]], plan: ImportPlan
) -> Batch:
    """Return `batch` without the trials of subjects who have withdrawn."""
    retained_batch = []
    for (log, trials), sessions in zip(batch, sessions_by_log, strict=True):
        withdrawn_sessions = plan.withdrawn_sessions.intersection(sessions)
        rows = [row for session in withdrawn_sessions for row in session.trials.index]
        retained_batch.append((log, trials.drop(rows) if rows else trials))
    return retained_batch


def _create_study(
    directory: Path, categories: Sequence[str], on_message: Callable[[str], object]
) -> Study:
    """Create a study in `directory`, or complete one whose creation was interrupted.

    The protocol is written last, so a directory that has one is complete.
    """
    settings_names = ["analysis.toml", "rig.toml", "protocol.toml"]
    other_paths = [path for path in directory.glob("[!.]*") if path.name not in settings_names]
    has_other_content = any(path.name != "sessions" or any(path.iterdir()) for path in other_paths)
    if directory.is_file() or has_other_content:
        require_empty_directory(directory)
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory, prefix=_STAGING_PREFIX) as staging_directory:
        template_directory = init(
            Path(staging_directory) / "study", categories=categories, say=on_message
        )
        for name in settings_names:
            if not (directory / name).exists():
                (template_directory / name).replace(directory / name)
    return Study(directory)


def _remove_staging_directories(study_directory: Path, log_hashes: set[str]) -> None:
    """Remove what interrupted imports left in the study, and beside it for these logs."""
    for path in study_directory.glob(f"{_STAGING_PREFIX}*"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    for path in study_directory.resolve().parent.glob(f"{_STAGING_PREFIX}????????"):
        with suppress(OSError, UserError):
            headers = filter(None, map(read_header, path.iterdir()))
            source_hashes = {header.source and header.source.sha256 for header in headers}
            if source_hashes and source_hashes <= log_hashes:
                shutil.rmtree(path)


def _execute_plan(plan: ImportPlan, study: Study, mapping: ColumnMapping, task: Task) -> None:
    """Add the sessions of `plan` atomically and in order, then remove those that they replace."""
    study.sessions_directory.mkdir(exist_ok=True)
    for path in plan.rescaled_paths:
        replace_task(path, task)
    with tempfile.TemporaryDirectory(
        dir=study.directory, prefix=_STAGING_PREFIX
    ) as staging_directory:
        path_iterator = write_sessions(Path(staging_directory), plan.added_sessions)
        session_count = len(plan.added_sessions)
        staged_paths = list(iter_with_progress(path_iterator, "Writing sessions", session_count))
        # After a power failure, a file with its final name counts as imported, so sync it first.
        for path in staged_paths:
            sync_file(path)
        added_paths = {path.replace(study.sessions_directory / path.name) for path in staged_paths}
    sync_directory(study.sessions_directory)
    for path in plan.removed_paths:
        if path not in added_paths:
            path.unlink()
    mapping_path = study.directory / _MAPPING_FILE_NAME
    if staged_paths or plan.rescaled_paths or not mapping_path.exists():
        comment = "The last import's mapping. It is used for later logs that have these columns."
        mapping.save(mapping_path, comment)
