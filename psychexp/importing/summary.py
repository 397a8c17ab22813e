"""Format the messages that describe the trials and sessions of an import."""

from collections.abc import Iterator

import pandas as pd

from psychexp.formatting import format_list
from psychexp.importing.deduplication.import_plan import ImportPlan
from psychexp.importing.incoming_sessions import IncomingSession
from psychexp.importing.log import Batch, Log
from psychexp.protocol.columns import TRIAL_COLUMN_DEFAULTS
from psychexp.sessions.header import Header


def describe_batch(
    batch: Batch, all_trials: pd.DataFrame, plan: ImportPlan, manifest_labels: dict[str, str]
) -> Iterator[str]:
    """Yield the unused columns, the first trials, and the trial counts of each log and of all."""
    yield _describe_unused_columns([log for log, _ in batch])
    yield from _describe_first_trials(batch)
    for (log, trials), plan_messages in zip(batch, plan.messages_by_log, strict=True):
        clauses = [_describe_trial_counts(trials, manifest_labels)]
        clauses += [f"{count} {text}" for text, count in log.row_counts.items() if count]
        clauses += plan_messages
        yield f"{log.table.path}: {'; '.join(clauses)}."
    if len(batch) > 1:
        yield f"In all, {_describe_trial_counts(all_trials, manifest_labels)}."


def describe_missing_conditions(
    sessions_by_log: list[list[IncomingSession]], plan: ImportPlan, stored_headers: list[Header]
) -> Iterator[str]:
    """Yield the conditions that only the incoming sessions have, or only the stored ones."""
    stored_conditions = {
        (header.subject, name) for header in stored_headers for name in header.conditions
    }
    skipped_headers = [
        session.header
        for sessions in sessions_by_log
        for session in sessions
        if session not in plan.withdrawn_sessions and session not in plan.added_sessions
    ]
    unstored_names = dict.fromkeys(
        name
        for header in skipped_headers
        for name in header.conditions
        if (header.subject, name) not in stored_conditions
    )
    if unstored_names:
        yield (
            f"The sessions that were imported before do not get {format_list(unstored_names)}. To"
            " add that, give the same command with --replace."
        )

    imported_names = {
        name for header in stored_headers if header.source for name in header.conditions
    }
    missing_names = set()
    for header in plan.added_sessions.values():
        missing_names |= imported_names - set(header.conditions)
    if missing_names:
        yield (
            f"Earlier imports had {format_list(sorted(missing_names))}, which these sessions lack."
            " To add that, import them with --replace and --participants, --keep or --name-pattern."
        )


def describe_changes(plan: ImportPlan, is_preview: bool, replace: bool) -> str:
    """Return one line with the number of sessions that are added, and those that are removed."""
    verb = "A real import would add" if is_preview else "Added"
    text = f"{verb} {len(plan.added_sessions)} session(s)"
    if replace:
        text += f" in the place of {len(plan.removed_paths)}"
        if plan.removed_paths:
            text += f" ({format_list([path.name for path in plan.removed_paths], 3)})"
    if plan.rescaled_paths:
        verb = "widen" if is_preview else "widened"
        text += f", and {verb} the scale of {len(plan.rescaled_paths)} earlier session(s)"
    return f"{text}."


def _describe_trial_counts(trials: pd.DataFrame, manifest_labels: dict[str, str]) -> str:
    """Return the number of trials in each phase, and of test trials that lack a field."""
    is_test = trials.phase == "test"
    labelled_stimuli = [stimulus for stimulus, label in manifest_labels.items() if label]
    missing_masks = {
        "an image": trials.stimulus == "",
        "a label": (trials.label == "") & ~trials.stimulus.isin(labelled_stimuli),
        "an RT": trials.rt.isna(),
    }
    missing_counts = ", ".join(
        f"{(is_missing & is_test).sum()} without {field_name}"
        for field_name, is_missing in missing_masks.items()
    )
    return (
        f"{len(trials)} trials of {trials.subject.nunique()} subject(s): {(~is_test).sum()}"
        f" practice and {is_test.sum()} test ({missing_counts})"
    )


def _describe_first_trials(batch: Batch) -> Iterator[str]:
    """Yield a table of the first five trials of each phase, from the first log that has any."""
    for phase in ("practice", "test"):
        for log, trials in batch:
            first_trials = trials[trials.phase == phase].head()
            if len(first_trials):
                table_text = first_trials.to_string(index=False)
                yield f"First {phase} trials of {log.table.path.name}:\n{table_text}"
                break


def _describe_unused_columns(logs: list[Log]) -> str:
    names = dict.fromkeys(
        name
        for log in logs
        for name in log.get_unused_columns()
        if not (log.format.is_native and name in TRIAL_COLUMN_DEFAULTS)
    )
    return f"Unused columns: {format_list(names, len(names)) or 'none'}."
