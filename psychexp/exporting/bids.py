"""Write a behavioural BIDS data set. It holds no dates of testing and no machine names."""

import re
import shutil
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from psychexp.exporting.disclosure import Disclosure
from psychexp.exporting.sidecars import (
    MAX_EXPORTED_AGE_YEARS,
    ONLINE_CAVEAT,
    build_sidecar,
    describe_participants,
)
from psychexp.exporting.task_descriptions import describe_trial
from psychexp.files.atomic_write import stage_directory, write_json, write_table, write_text
from psychexp.protocol.columns import TRIAL_COLUMN_DEFAULTS, escape_condition_name
from psychexp.protocol.noise_settings import ComponentNoise
from psychexp.protocol.participant_fields import MAX_AGE_YEARS, is_age_field, parse_age_years
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.tasks import IMAGE_SEPARATOR, PHASE_NAME, Task, split_display
from psychexp.protocol.trial_noise import AVERAGE_IMAGE, FIELD_SEPARATOR, remove_field_numbers
from psychexp.sessions.header import Header
from psychexp.sessions.segments import join_segment_columns
from psychexp.sessions.table import SessionDataset
from psychexp.stimuli.sets import StimulusSet

BIDS_VERSION = "1.10.0"
_TIMING_COLUMNS = ["onset", "duration"]
_STANDARD_COLUMNS = [*TRIAL_COLUMN_DEFAULTS, "response_time"]
_TITLE_PREFIXES = {"simulated": "Simulated data: ", "pilot": "Pilot data: "}


def write_dataset(
    dataset: SessionDataset,
    task_masks: Mapping[Task, np.ndarray],
    protocol: ProtocolSettings,
    stimuli: StimulusSet | None,
    include_images: bool,
    disclosure: Disclosure,
    output_directory: Path,
) -> None:
    """Write `dataset` to `output_directory`, with only the columns that `disclosure` allows.

    `task_masks` marks the trials of each task. A session has one table for each of its tasks.
    """
    exported_stimuli = stimuli if include_images else None
    image_levels = get_image_levels(stimuli)
    task_masks = {task: mask for task, mask in task_masks.items() if mask.any()}
    task_labels = _assign_task_labels(dataset.trials, task_masks, protocol.name)
    headers = {(header.subject, header.session): header for header in dataset.headers}
    subject_labels = _assign_subject_labels(dataset.trials.subject.unique().tolist())
    design_levels = _add_table_levels(image_levels, dataset.headers)
    trials = _build_event_table(dataset, disclosure, design_levels)
    has_several_sessions = trials.session.nunique() > 1

    with stage_directory(output_directory) as staging_directory:
        if exported_stimuli:
            trials = trials.assign(**_copy_images(exported_stimuli, dataset, staging_directory))
        for task, mask in task_masks.items():
            task_trials = _select_task_trials(trials, mask)
            trials_by_session = task_trials.groupby(["subject", "session"], sort=False)
            for (subject, session), session_trials in trials_by_session:
                header = headers[subject, session]
                entities = [f"sub-{subject_labels[subject]}"]
                if has_several_sessions:
                    entities.append(f"ses-{session}")
                table = _remove_unrecorded_values(session_trials, header)
                # BIDS reserves "events" for tables with onsets, which an imported log may lack.
                suffix = "events" if "onset" in table else "beh"
                file_stem = "_".join([*entities, f"task-{task_labels[task]}", suffix])
                session_directory = staging_directory.joinpath(*entities, "beh")
                write_table(session_directory / f"{file_stem}.tsv", table, "n/a")
                sidecar = build_sidecar(header, table, task, task_labels[task], image_levels)
                write_json(session_directory / f"{file_stem}.json", sidecar)
        _write_participants(staging_directory, disclosure.participants, subject_labels, dataset)
        _write_description(staging_directory, dataset, protocol, task_labels, exported_stimuli)


def get_image_levels(stimuli: StimulusSet | None) -> dict[str, set[str]]:
    """Return the levels of each condition of `stimuli`, by its column name in the trials."""
    if stimuli is None:
        return {}
    return {
        escape_condition_name(name): set(stimuli.manifest[name].astype(str)) - {""}
        for name in stimuli.metadata.conditions
    }


def anonymize_ages(table: pd.DataFrame, image_levels: Mapping[str, set[str]]) -> pd.DataFrame:
    """Return `table` with ages in years, capped at `MAX_EXPORTED_AGE_YEARS`.

    Any other value, such as a date of birth or an impossible age, becomes n/a. The `image_levels`
    are unchanged, since conditions such as "young" and "old" are part of the design.
    """
    for name in filter(is_age_field, table):
        exported_values = {}
        for text in table[name].unique():
            age_years = parse_age_years(text)
            if age_years is not None and 0 <= age_years <= MAX_AGE_YEARS:
                exported_values[text] = f"{min(age_years, MAX_EXPORTED_AGE_YEARS):g}"
            else:
                exported_values[text] = text if text in image_levels.get(name, ()) else "n/a"
        table = table.assign(**{name: table[name].map(exported_values)})
    return table


def _build_event_table(
    dataset: SessionDataset, disclosure: Disclosure, image_levels: Mapping[str, set[str]]
) -> pd.DataFrame:
    """Return the trials of all sessions with BIDS's column names, column order and n/a."""
    trials = dataset.trials.drop(columns=disclosure.withheld_conditions)
    trials = trials.rename(columns={"rt": "response_time"})
    trials = anonymize_ages(trials, image_levels)
    text_columns = [
        name
        for name in trials
        if TRIAL_COLUMN_DEFAULTS.get(name, "") == "" and name != "response_time"
    ]
    trials[text_columns] = trials[text_columns].replace("", "n/a")
    trials = join_segment_columns(trials, dataset.segments)
    return trials[[*_TIMING_COLUMNS, *trials.columns.drop(_TIMING_COLUMNS)]]


def _add_table_levels(
    image_levels: Mapping[str, set[str]], headers: Iterable[Header]
) -> dict[str, set[str]]:
    """Return `image_levels` with the cells of a trial table's column that is named like an age."""
    levels = dict(image_levels)
    protocols = (header.protocol for header in headers if header.protocol)
    phases = (phase for protocol in protocols for phase in protocol.phase_protocols.values())
    for table in filter(None, (phase.trials.table for phase in phases)):
        for name in filter(is_age_field, table.condition_names):
            cells = {table.get_conditions(index)[name] for index in range(len(table.rows))}
            levels[name] = levels.get(name, set()) | cells
    return levels


def _select_task_trials(trials: pd.DataFrame, mask: np.ndarray) -> pd.DataFrame:
    """Return the trials of `mask`, without the columns that only other tasks fill."""
    task_trials = trials[mask]
    if mask.all():
        return task_trials
    optional_cells = task_trials.drop(columns=_STANDARD_COLUMNS, errors="ignore")
    is_unused = (optional_cells.isna() | optional_cells.isin(["n/a"])).all()
    return task_trials.drop(columns=is_unused.index[is_unused])


def _remove_unrecorded_values(trials: pd.DataFrame, header: Header) -> pd.DataFrame:
    """Return one session's `trials` without the times and flags that it did not record."""
    if trials.onset.isna().any():
        trials = trials.drop(columns=_TIMING_COLUMNS)
    return _mask_unrecorded_flags(trials) if header.origin == "imported" else trials


def _mask_unrecorded_flags(trials: pd.DataFrame) -> pd.DataFrame:
    """Return an imported session's `trials` with n/a for flags that its log did not record."""
    if trials.early_keys.notna().any():  # only tables that psychexp wrote have keys and flags
        return trials
    flag_columns = [name for name, default in TRIAL_COLUMN_DEFAULTS.items() if default is False]
    flags = {name: trials[name].map({True: "true", False: "n/a"}) for name in flag_columns}
    return trials.assign(**flags)


def _to_bids_label(text: str) -> str:
    """Return the ASCII letters and digits of `text`, which are all that a BIDS label allows."""
    return re.sub("[^A-Za-z0-9]", "", text)


def _assign_subject_labels(subjects: list[str]) -> dict[str, str]:
    """Return each subject's BIDS label. If any is empty or collides, all subjects are numbered."""
    labels = [_to_bids_label(subject) for subject in subjects]
    has_collision = len({label.lower() for label in labels}) < len(labels)
    if has_collision or not all(labels):
        labels = [f"{index + 1:03d}" for index in range(len(subjects))]
    return dict(zip(subjects, labels, strict=True))


def _assign_task_labels(
    trials: pd.DataFrame, task_masks: Mapping[Task, np.ndarray], protocol_name: str
) -> dict[Task, str]:
    """Return each task's BIDS label. Several tasks are named after their first phases."""
    protocol_label = _to_bids_label(protocol_name) or "categorisation"
    if len(task_masks) == 1:
        return dict.fromkeys(task_masks, protocol_label)
    phase_names = trials.get(PHASE_NAME, pd.Series("", trials.index))
    labels = [
        _to_bids_label(phase_names[mask].iloc[0]) or _to_bids_label(task.kind)
        for task, mask in task_masks.items()
    ]
    if len({label.lower() for label in labels}) < len(labels):
        labels = [f"{label}Task{number}" for number, label in enumerate(labels, 1)]
    return dict(zip(task_masks, labels, strict=True))


def _copy_images(
    stimuli: StimulusSet, dataset: SessionDataset, directory: Path
) -> dict[str, pd.Series]:
    """Copy the images of all trials and their segments to `directory`/stimuli.

    Returns:
        The columns of file names. BIDS allows one in `stim_file`, so the further images of a
        display are in `stim_file_2` and so on.
    """
    file_names = stimuli.manifest.set_index("stimulus").file
    displays = dataset.trials.stimulus.str.split(IMAGE_SEPARATOR, expand=True, regex=False)
    shown_images = [*dataset.trials.stimulus.unique(), *dataset.segments.image.dropna().unique()]
    shown_names = remove_field_numbers(split_display(IMAGE_SEPARATOR.join(shown_images)))
    if AVERAGE_IMAGE in shown_names or _has_component_noise(dataset.headers):
        shown_names = file_names.index.tolist()  # every image contributed to the displays
    displays = displays.replace(f"{FIELD_SEPARATOR}.*", "", regex=True)
    image_directory = directory / "stimuli"
    image_directory.mkdir()
    for file_name in file_names[file_names.index.isin(shown_names)].unique():
        shutil.copyfile(stimuli.folder / file_name, image_directory / file_name)
    return {
        f"stim_file_{index + 1}" if index else "stim_file": displays[index].map(file_names)
        for index in range(displays.shape[1])
    }


def _has_component_noise(headers: Iterable[Header]) -> bool:
    protocols = (header.protocol for header in headers if header.protocol)
    phases = (phase for protocol in protocols for phase in protocol.phase_protocols.values())
    return any(isinstance(phase.envelope.noise, ComponentNoise) for phase in phases)


def _write_participants(
    directory: Path,
    participants: pd.DataFrame,
    subject_labels: dict[str, str],
    dataset: SessionDataset,
) -> None:
    """Write participants.tsv and its sidecar."""
    table = anonymize_ages(participants.replace("", "n/a"), {})
    table = table.rename(columns={"participant_id": "typed_participant_id"})
    sidecar = describe_participants(table.columns, dataset.headers)
    participant_ids = [f"sub-{subject_labels[subject]}" for subject in table.index]
    table.insert(0, "participant_id", participant_ids)
    write_table(directory / "participants.tsv", table, "n/a")
    write_json(directory / "participants.json", sidecar)


def _write_description(
    directory: Path,
    dataset: SessionDataset,
    protocol: ProtocolSettings,
    task_labels: Mapping[Task, str],
    exported_stimuli: StimulusSet | None,
) -> None:
    """Write dataset_description.json and the README."""
    title_prefix = _TITLE_PREFIXES.get(dataset.kind, "")
    title = f"{title_prefix}{protocol.name}"
    if all(task.is_classification for task in task_labels):
        title += f", {' or '.join(protocol.categories)}"
    description = {
        "Name": title,
        "BIDSVersion": BIDS_VERSION,
        "DatasetType": "raw",
        "GeneratedBy": [{"Name": "psychexp", "Version": version("psychexp")}],
    }
    write_json(directory / "dataset_description.json", description)

    if exported_stimuli:
        metadata = exported_stimuli.metadata
        image_description = (
            f"The images are 8-bit {metadata.colour_mode}, with {metadata.encoding} encoding."
            f" {metadata.credit or ''}"
        )
    else:
        image_description = "The images are not included; the stimulus column names them."
    task_sentences = []
    for task, label in task_labels.items():
        qualifier = f" of the task {label}" if len(task_labels) > 1 else ""
        task_sentences.append(f"On each trial{qualifier} a subject {describe_trial(task)}.")
    write_text(
        directory / "README",
        f"{title}\n\n{' '.join(task_sentences)} Every recorded trial is here, with no exclusions"
        f" applied. The sidecars describe the columns.\n\n{_describe_online_sessions(dataset)}"
        f"{image_description}\n",
    )


def _describe_online_sessions(dataset: SessionDataset) -> str:
    """Return the README's paragraph on the online sessions, or "" if there are none."""
    summaries = [summary for summary in dataset.summaries if summary.online]
    if not summaries:
        return ""
    unfinished_count = sum(not summary.is_finished for summary in summaries)
    empty_count = sum(not summary.trial_count for summary in summaries)
    text = (
        f"{len(summaries)} session(s) began online. Of these, {unfinished_count} had not been"
        f" finished, and {empty_count} had no trial. A session with no trial has no table."
        f" {ONLINE_CAVEAT}"
    )
    if lab_count := len(dataset.summaries) - len(summaries):
        text += (
            f" The other {lab_count} session(s) were run in a lab or imported. The column origin"
            " tells them apart."
        )
    return f"{text}\n\n"
