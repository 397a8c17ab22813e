"""The analysis of trial tables of each kind of task, without session files."""

import pandas as pd

from psychexp.analysis.data.trials import INPUTS
from psychexp.analysis.pipeline import run_analyses
from psychexp.analysis.settings import AnalysisSettings
from psychexp.protocol.columns import TRIAL_COLUMN_DEFAULTS
from psychexp.protocol.tasks import GO_NO_GO_TASK, Task, make_classification_task
from psychexp.report.study import build_study_page
from psychexp.sessions.header import Header
from psychexp.sessions.table import SessionDataset, SessionSummary
from psychexp.workflows.results_directory import write_results
from support.task_trials import FAMILIES

TASKS = {
    "categories": make_classification_task(FAMILIES),
    "go-no-go": GO_NO_GO_TASK,
    "same-different": Task(options=("Different", "Same")),
    "rating": Task(kind="rating", scale=(1, 9)),
    "choice": Task(kind="choice"),
}


def complete_trials(trials):
    """Return `trials` with every standard column, and with text as objects."""
    defaults = TRIAL_COLUMN_DEFAULTS | {"trial": trials.groupby("subject").cumcount() + 1}
    trials = trials.assign(**{name: defaults[name] for name in defaults if name not in trials})
    text_columns = [name for name in trials if pd.api.types.is_string_dtype(trials[name])]
    return trials.astype(dict.fromkeys(text_columns, object))


def make_dataset(trials, task=None, protocol=None, participants=None):
    """Return a dataset with one session for each subject, with either `task` or `protocol`."""
    trials = complete_trials(trials.sort_values("subject", kind="stable", ignore_index=True))
    summaries = []
    for subject, trial_count in trials.groupby("subject").size().items():
        header = Header(
            subject=subject,
            session=1,
            origin="simulated",
            planned_trials=int(trials.subject.value_counts().max()),
            task=task,
            protocol=protocol,
            participant=(participants or {}).get(subject, {}),
        )
        summaries.append(SessionSummary(header, f"{subject}.jsonl", "", trial_count, False))
    return SessionDataset("simulated", trials, summaries)


def analyze_dataset(dataset, categories=FAMILIES, stimuli=None, parts=None, **settings):
    """Return the results of `dataset`. `settings` are those of analysis.toml."""
    analysis_settings = AnalysisSettings.build(settings, "analysis.toml")
    parts = parts or analysis_settings.parts
    results = run_analyses(dataset, categories, stimuli, analysis_settings, parts, jobs=1)
    for task_results in (results, *results.phases.values()):
        task_results.summary["settings"] = analysis_settings.model_dump(
            mode="json", exclude_none=True
        )
        task_results.summary["versions"] = {"psychexp": "0"}
        task_results[INPUTS] = pd.DataFrame({"file": ["none"]})
    return results


def analyze_task(name, trials, **settings):
    """Return the results of `trials` of `TASKS[name]`."""
    return analyze_dataset(make_dataset(trials, TASKS[name]), **settings)


def write_report(results, directory):
    """Write the results and their report, and return the page."""
    page = build_study_page("study", results, [], None)
    write_results(results, directory, page, jobs=1)
    return page
