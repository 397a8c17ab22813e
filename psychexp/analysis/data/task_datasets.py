"""The sessions of a study, divided by task. Trials of different tasks are never pooled."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pandas as pd

from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.tasks import PHASE_NAME, Task, make_classification_task
from psychexp.sessions.header import Header
from psychexp.sessions.segments import TRIAL_KEY_COLUMNS
from psychexp.sessions.table import SessionDataset


@dataclass(frozen=True)
class TaskDataset:
    """The trials of one task."""

    name: str  # of its first phase, or else of its kind; distinct within the study
    task: Task
    phase_names: list[str]  # empty without phases
    dataset: SessionDataset  # the task's trials; each protocol has only the task's phases
    whole_sessions: SessionDataset  # the same sessions with all of their trials
    conditions: list[str]  # without those of other tasks


def list_phase_protocols(headers: Iterable[Header]) -> list[ProtocolSettings]:
    """Return the protocol of each phase of each session that was run."""
    protocols = (header.protocol for header in headers if header.protocol)
    return [phase for protocol in protocols for phase in protocol.phase_protocols.values()]


def iterate_protocol_rows(dataset: SessionDataset) -> Iterator[tuple[ProtocolSettings, np.ndarray]]:
    """Yield the protocol and the trials' row indices of each phase of each session that was run."""
    for header, rows_by_phase in _iterate_session_rows(dataset):
        if header.protocol:
            for name, protocol in header.protocol.phase_protocols.items():
                yield protocol, rows_by_phase[name]


def _iterate_session_rows(
    dataset: SessionDataset,
) -> Iterator[tuple[Header, dict[str, np.ndarray]]]:
    """Yield each session's header, and the row indices of its trials by phase name."""
    phase_names = dataset.trials[PHASE_NAME].to_numpy() if PHASE_NAME in dataset.trials else None
    start = 0
    for summary in dataset.summaries:
        rows = np.arange(start, start + summary.trial_count)
        start += summary.trial_count
        protocol = summary.header.protocol
        if protocol and protocol.phases and phase_names is not None:
            names = protocol.phase_protocols
            yield summary.header, {name: rows[phase_names[rows] == name] for name in names}
        else:
            yield summary.header, dict.fromkeys(summary.header.tasks or [""], rows)


def _get_session_tasks(header: Header, categories: tuple[str, ...]) -> dict[str, Task]:
    """Return the session's tasks by phase name. Format 1 has the study's `categories`."""
    if header.format_version == 1:
        return {"": make_classification_task(categories)}
    return header.tasks


def find_task_trials(
    dataset: SessionDataset, categories: tuple[str, ...]
) -> dict[Task, np.ndarray]:
    """Return a mask of the trials of each task, in the order of the protocol's phases."""
    tasks: dict[Hashable, Task] = {}
    masks: dict[Task, np.ndarray] = {}
    for header, rows_by_phase in _iterate_session_rows(dataset):
        for name, session_task in _get_session_tasks(header, categories).items():
            task = tasks.setdefault(session_task.pooling_key, session_task)
            if task not in masks:
                masks[task] = np.zeros(len(dataset.trials), bool)
            masks[task][rows_by_phase[name]] = True
    return masks


def split_by_task(dataset: SessionDataset, categories: tuple[str, ...]) -> list[TaskDataset]:
    """Return a dataset for each task that has trials. The first classification, if any, is first.

    `categories` are those of the study. If there are no trials, the first task is returned.
    """
    masks = find_task_trials(dataset, categories)
    tasks = [task for task, mask in masks.items() if mask.any()] or list(masks)[:1]
    tasks.sort(key=lambda task: not task.is_classification)
    task_datasets: list[TaskDataset] = []
    for task in tasks:
        task_dataset = _select_task(dataset, categories, task, masks[task])
        used_names = {other.name.casefold() for other in task_datasets}
        suffixes = (f"-{number}" if number > 1 else "" for number in count(1))
        names = (task_dataset.name + suffix for suffix in suffixes)
        name = next(name for name in names if name.casefold() not in used_names)
        task_datasets.append(replace(task_dataset, name=name))
    return task_datasets


def _select_task(
    dataset: SessionDataset, categories: tuple[str, ...], task: Task, is_task_trial: np.ndarray
) -> TaskDataset:
    """Return the dataset of `task`, whose trials are marked by `is_task_trial`."""
    phase_names: dict[str, None] = {}
    task_summaries = []
    whole_summaries = []
    is_session_trial = np.zeros(len(is_task_trial), bool)
    stop = 0
    for summary in dataset.summaries:
        rows = slice(stop, stop + summary.trial_count)
        stop = rows.stop
        names = [
            name
            for name, session_task in _get_session_tasks(summary.header, categories).items()
            if session_task.pooling_key == task.pooling_key
        ]
        if names:
            phase_names |= dict.fromkeys(filter(None, names))
            is_session_trial[rows] = True
            header = _select_phases(summary.header, names)
            trial_count = int(is_task_trial[rows].sum())
            task_summaries.append(summary._replace(header=header, trial_count=trial_count))
            whole_summaries.append(summary)

    selected = replace(_select_trials(dataset, is_task_trial), summaries=task_summaries)
    whole_sessions = replace(_select_trials(dataset, is_session_trial), summaries=whole_summaries)
    conditions = dataset.conditions
    if not is_task_trial.all():
        conditions = [name for name in conditions if (selected.trials[name] != "").any()]
    if len(phase_names) == 1:
        conditions = [name for name in conditions if name != PHASE_NAME]
    name = next(iter(phase_names), task.kind)
    return TaskDataset(name, task, list(phase_names), selected, whole_sessions, conditions)


def _select_phases(header: Header, phase_names: list[str]) -> Header:
    """Return `header` with the protocol of the first named phase, whose `phases` are all named."""
    if not (header.protocol and header.protocol.phases):
        return header
    phases = tuple(header.protocol.phase_protocols[name] for name in phase_names)
    return header.model_copy(update={"protocol": phases[0].model_copy(update={"phases": phases})})


def _select_trials(dataset: SessionDataset, mask: np.ndarray) -> SessionDataset:
    """Return `dataset` with the trials in `mask` and their segments, and with all summaries."""
    if mask.all():
        return dataset
    trials = dataset.trials[mask].reset_index(drop=True)
    segment_keys = pd.MultiIndex.from_frame(dataset.segments[TRIAL_KEY_COLUMNS])
    is_selected = segment_keys.isin(pd.MultiIndex.from_frame(trials[TRIAL_KEY_COLUMNS]))
    segments = dataset.segments[is_selected].reset_index(drop=True)
    return replace(dataset, trials=trials, segments=segments)
