"""`status`: each session's progress, judged by the rules of the analysis."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from psychexp.analysis.data.exclusions import apply_exclusions
from psychexp.analysis.data.quality import list_session_warnings
from psychexp.analysis.data.scores import compute_scores
from psychexp.analysis.data.selection import list_adaptive_warnings
from psychexp.analysis.data.task_datasets import TaskDataset, list_phase_protocols, split_by_task
from psychexp.analysis.data.task_settings import resolve_task
from psychexp.analysis.data.trials import get_labelled_trials
from psychexp.analysis.task_types import SameDifferentTask, has_two_options
from psychexp.errors import UserError
from psychexp.protocol.factors import Factor
from psychexp.protocol.inputs import format_inputs
from psychexp.protocol.tasks import Task, split_display
from psychexp.sessions.table import SessionDataset, load_all_datasets, require_poolable
from psychexp.workflows.study import PathLike, Study


def status(study: PathLike) -> tuple[pd.DataFrame, list[str]]:
    """Show each session's progress, d′ and timing, judged by the rules of the analysis.

    Args:
        study: The study's folder.

    Returns:
        A data frame with a row for each session and task, and a list of remarks. Where there is no
        d′, it has accuracy or the mean rating. The column `data` has the value of `data` that
        selects the session in `analyze`, such as "online".

    Example:
        >>> import psychexp
        >>> faces = psychexp.generate_stimuli("faces", count=24)
        >>> study = psychexp.init("study", faces.folder)
        The set has 24 images, so each subject gets ...
        >>> sessions = psychexp.simulate(study, "prototype", subjects=4)
        >>> table, remarks = psychexp.status(study)
        >>> table.finished.tolist()
        [True, True, True, True]
    """
    loaded_study = Study(study)
    datasets, warnings = load_all_datasets(
        loaded_study.sessions_directory, loaded_study.withdrawals, skip_damaged=True
    )
    if not datasets:
        return pd.DataFrame(), warnings or ["There are no sessions yet."]
    kind_counts = Counter(dataset.kind for dataset in datasets.values())
    tables = []
    for selection, dataset in sorted(datasets.items()):
        remarks: list[str] = []
        table = _tabulate_sessions(loaded_study, dataset, remarks)
        tables.append(table.assign(data=selection))
        prefix = f"{selection}: " if kind_counts[dataset.kind] > 1 else ""
        warnings += [prefix + remark for remark in remarks]
        warnings += _describe_online_progress(dataset)
    warnings += [
        f"Some sessions of the kind '{kind}' are online and some are not. Choose with --data in"
        " `analyze` and `export`."
        for kind, count in kind_counts.items()
        if count > 1
    ]
    return pd.concat(tables, ignore_index=True), warnings


def _describe_online_progress(dataset: SessionDataset) -> Iterator[str]:
    """Yield the numbers of finished and unfinished online sessions, overall and in each group."""
    noun = "Online pilot sessions" if dataset.kind == "pilot" else "Online sessions"
    counts_by_title: dict[str, Counter[bool]] = {}
    for summary in dataset.summaries:
        if not summary.online:
            continue
        group = ", ".join(f"{name} = {level}" for name, level in summary.online.group.items())
        for title in [noun, f"{noun} with {group}"] if group else [noun]:
            counts_by_title.setdefault(title, Counter())[summary.is_finished] += 1
    for title, counts in sorted(counts_by_title.items()):
        yield f"{title}: {counts[True]} finished, {counts[False]} in progress or abandoned."


def _tabulate_sessions(study: Study, dataset: SessionDataset, warnings: list[str]) -> pd.DataFrame:
    """Return a row for each session and task of `dataset`, and append to `warnings`."""
    categories = study.protocol.categories
    trials = dataset.trials
    try:
        trials = get_labelled_trials(dataset, categories, study.optional_stimuli)
        require_poolable(dataset, study.sessions_directory)
    except UserError as error:
        warnings.append(f"`analyze` would stop. {error}")
    task_datasets = split_by_task(replace(dataset, trials=trials), categories)
    tables = []
    for task_dataset in task_datasets:
        task = resolve_task(task_dataset.task, study.analysis)
        table, task_warnings = _tabulate_task(study, replace(task_dataset, task=task))
        if len(task_datasets) > 1:
            table.insert(2, "phase", ", ".join(task_dataset.phase_names) or task_dataset.name)
            task_warnings = [f"{task_dataset.name}: {warning}" for warning in task_warnings]
        tables.append(table)
        warnings += task_warnings
    return pd.concat(tables)


def _get_score_name(task: Task) -> str:
    """Return the column of `compute_scores` that summarises performance in `task`."""
    if isinstance(task, SameDifferentTask):
        return f"d_prime_{task.model}"
    if has_two_options(task):
        return "d_prime"
    return "rating" if task.kind == "rating" else "accuracy"


def _tabulate_task(study: Study, task_dataset: TaskDataset) -> tuple[pd.DataFrame, list[str]]:
    """Return a row for each session of one task, and remarks. `trials` counts all its phases."""
    task = task_dataset.task
    dataset = task_dataset.dataset
    first_phase_name = next(iter(task_dataset.phase_names), "")
    warnings = []
    table = pd.DataFrame(
        {
            "subject": session.header.subject,
            "session": session.header.session,
            "data": dataset.kind,
            "trials": f"{session.trial_count}/{session.expected_trial_count}",
            "finished": session.is_finished,
            "keys": format_inputs(session.header.get_keys(first_phase_name)),
        }
        for session in task_dataset.whole_sessions.summaries
    )
    exclusions = apply_exclusions(task_dataset, study.analysis)
    trial_counts = [session.trial_count for session in dataset.summaries]
    trials = exclusions.trials.assign(row=np.repeat(table.index, trial_counts))
    # An excluded session still shows its score, since that is often the reason.
    valid_trials = trials[exclusions.is_valid_trial]
    score_name = _get_score_name(task)
    table[score_name] = compute_scores(valid_trials, ["row"], task).set_index("row")[score_name]
    table["dropped_frames"] = trials.groupby("row").dropped_frames.sum(min_count=1)
    table["longest_ms"] = 1000 * trials.groupby("row").longest_interval.max()
    reasons = valid_trials.groupby("row").excluded.first()
    table["excluded"] = reasons.reindex(table.index, fill_value="no usable trials")

    included_trials = trials[trials.excluded == ""]
    protocols = list_phase_protocols(dataset.headers)
    factors = {factor.name: factor for protocol in protocols for factor in protocol.factors}
    for factor in factors.values():
        if factor.name not in trials:
            continue
        if factor.between:
            table[factor.name] = trials.groupby("row")[factor.name].first()
            # A session that has no trial yet has a group in its plan.
            table[factor.name] = table[factor.name].astype(object)
            for row, session in enumerate(dataset.summaries):
                if session.online:
                    table.loc[row, factor.name] = session.online.group.get(factor.name)
        warnings.append(_describe_level_counts(factor, included_trials))
    warnings += list_session_warnings(exclusions.sessions)
    warnings += list_adaptive_warnings(valid_trials)
    is_rated = task.kind == "rating" and not any(phase.has_fixed_display for phase in protocols)
    if study.optional_stimuli and (task.is_classification or is_rated):
        shown_names = included_trials.stimulus.map(split_display).explode()
        counts = shown_names.value_counts().reindex(list(study.labels), fill_value=0)
        warnings.append(
            f"Usable test responses to each face ({dataset.kind}): {counts.min()} to"
            f" {counts.max()}, median {counts.median():g}; {(counts == 0).sum()} have none."
        )
    return table, warnings


def _describe_level_counts(factor: Factor, trials: pd.DataFrame) -> str:
    """Return a sentence with the numbers of `trials` and of subjects at each level."""
    parts = []
    for level in factor.levels:
        level_trials = trials[trials[factor.name] == level]
        parts.append(f"{level} {len(level_trials)} of {level_trials.subject.nunique()} subject(s)")
    return f"Usable test trials by {factor.name}: {', '.join(parts)}."
