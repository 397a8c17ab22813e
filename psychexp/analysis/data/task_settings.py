"""How the settings of analysis.toml apply to one of a study's tasks."""

from collections.abc import Iterable, Sequence

import pandas as pd

from psychexp.analysis.data.task_datasets import TaskDataset
from psychexp.analysis.settings import AnalysisSettings, PlannedContrast
from psychexp.analysis.task_types import SameDifferentTask
from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.protocol.columns import escape_condition_name
from psychexp.protocol.tasks import Task


def resolve_task(task: Task, settings: AnalysisSettings) -> Task:
    """Return a `SameDifferentTask` if `task` has the options of `[same_different]`, else `task`."""
    options_by_key = {option.casefold(): option for option in task.options}
    keys = [option.casefold() for option in settings.same_different.options]
    if task.kind != "category" or set(keys) != set(options_by_key):
        return task
    options = tuple(options_by_key[key] for key in keys)
    return SameDifferentTask(options=options, model=settings.same_different.model)


def validate_option_settings(settings: AnalysisSettings, tasks: Sequence[Task]) -> None:
    """Raise `UserError` if `pair` or `same_different.options` names options that no task has."""
    options = format_list(dict.fromkeys(name for task in tasks for name in task.options), 20)
    if settings.pair and not any(set(settings.pair) <= set(task.options) for task in tasks):
        raise UserError(
            f"analysis.toml: pair must name two categories of one task; got {list(settings.pair)},"
            f" and the responses are {options or 'not categories'}."
        )
    names = settings.same_different.options
    is_default = names == AnalysisSettings().same_different.options
    is_used = any(isinstance(resolve_task(task, settings), SameDifferentTask) for task in tasks)
    if not (is_default or is_used):
        raise UserError(
            "analysis.toml: same_different.options must name both responses of a task; got"
            f" {list(names)}, and the responses are {options or 'not categories'}."
        )


def select_task_settings(
    settings: AnalysisSettings, task_dataset: TaskDataset, study_trials: pd.DataFrame
) -> AnalysisSettings:
    """Return `settings` without the columns and levels that only other tasks' trials have."""
    trials = task_dataset.dataset.trials
    study_conditions = task_dataset.dataset.conditions

    def has_column(name: str) -> bool:
        column = escape_condition_name(name)
        return column in task_dataset.conditions or column not in study_conditions

    def list_levels(name: str, levels: Iterable[str]) -> list[str]:
        column = escape_condition_name(name)
        if column not in study_conditions:
            return list(levels)
        other_levels = set(study_trials[column].unique()) - set(trials[column].unique())
        return [level for level in levels if level not in other_levels]

    def has_plan(plan: PlannedContrast) -> bool:
        levels = {name: list(plan.weights.get(name, ())) for name in plan.effect}
        levels |= {name: [level] for name, level in plan.at.items()}
        return all(
            has_column(name) and list_levels(name, values) == values
            for name, values in levels.items()
        )

    contrasts = settings.contrasts
    updates: dict[str, object] = {
        "covariates": tuple(filter(has_column, contrasts.covariates)),
        "planned": tuple(filter(has_plan, contrasts.planned)),
        "levels": {
            name: {level: display_names[level] for level in list_levels(name, display_names)}
            for name, display_names in contrasts.levels.items()
            if has_column(name)
        },
    }
    if contrasts.factors:
        updates["factors"] = tuple(filter(has_column, contrasts.factors))
    if contrasts.continuum and not has_column(contrasts.continuum):
        updates["continuum"] = None
    return settings.model_copy(update={"contrasts": contrasts.model_copy(update=updates)})
