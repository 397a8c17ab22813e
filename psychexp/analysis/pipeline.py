"""Apply the exclusion rules to a study's trials, and run the requested analyses on them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

import pandas as pd

from psychexp.analysis.answer import add_answer
from psychexp.analysis.data import quality
from psychexp.analysis.data.exclusions import ExclusionResult, apply_exclusions
from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.online import add_online_results, find_online_dropouts
from psychexp.analysis.data.pairs import select_pair, summarize_pair
from psychexp.analysis.data.participants import tabulate_fields, tabulate_groups
from psychexp.analysis.data.scores import compute_chance_rates
from psychexp.analysis.data.selection import find_adaptive_trials
from psychexp.analysis.data.task_datasets import (
    TaskDataset,
    find_task_trials,
    list_phase_protocols,
    split_by_task,
)
from psychexp.analysis.data.task_settings import (
    resolve_task,
    select_task_settings,
    validate_option_settings,
)
from psychexp.analysis.data.transformed_stimuli import transform_stimuli
from psychexp.analysis.data.trials import (
    EXCLUSIONS,
    SEGMENTS,
    SUBJECTS,
    TRIALS,
    TrialData,
    get_labelled_trials,
    get_rated_image_conditions,
)
from psychexp.analysis.registry import ANALYSES, BEHAVIOUR_PART, COMPARISON_PART, NOISE_PART, PARTS
from psychexp.analysis.results import VERDICT_KEY, Output, Results
from psychexp.analysis.settings import AnalysisSettings
from psychexp.analysis.summary import ResultsSummary, SampleStatistics, VerdictSummary
from psychexp.analysis.task_types import TaskType, get_task_type, has_two_options
from psychexp.errors import UnavailableError, UserError
from psychexp.formatting import format_list
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.tasks import PHASE_NAME
from psychexp.sessions.table import SessionDataset
from psychexp.stimuli.sets import StimulusSet


def run_analyses(
    dataset: SessionDataset,
    categories: tuple[str, ...],
    stimuli: StimulusSet | None,
    settings: AnalysisSettings,
    parts: Iterable[str],
    **input_fields: Any,
) -> Results:
    """Return the results of the analyses in `parts`. `input_fields` are passed on to `Inputs`.

    Each task is analysed separately. The results are those of the first classification, or else of
    the first task, and have the others in `Results.phases`. An analysis that the data do not
    support is recorded in `Results.omitted`.
    """
    requested_parts = set(parts)
    _validate_parts(requested_parts)
    _validate_excluded_subjects(dataset, settings)
    tasks = prepare_tasks(dataset, categories, stimuli, settings)
    results_by_name = {}
    for task_dataset, task_settings in tasks:
        try:
            results_by_name[task_dataset.name] = _analyze_task(
                task_dataset, stimuli, task_settings, requested_parts, input_fields
            )
        except UserError as error:
            if len(tasks) == 1:
                raise
            raise UserError(f"In the phase {task_dataset.name}: {error}") from None
    main_results = results_by_name.pop(next(iter(results_by_name)))
    main_results.phases = results_by_name
    return main_results


def prepare_tasks(
    dataset: SessionDataset,
    categories: tuple[str, ...],
    stimuli: StimulusSet | None,
    settings: AnalysisSettings,
) -> list[tuple[TaskDataset, AnalysisSettings]]:
    """Return the labelled trials of each task, with the settings that apply to that task."""
    dataset = replace(dataset, trials=get_labelled_trials(dataset, categories, stimuli))
    task_datasets = split_by_task(dataset, categories)
    validate_option_settings(settings, list(find_task_trials(dataset, categories)))
    tasks = []
    for task_dataset in task_datasets:
        task_settings = settings
        if len(task_datasets) > 1:
            task_settings = select_task_settings(settings, task_dataset, dataset.trials)
        tasks.append((_prepare_task(task_dataset, stimuli, settings), task_settings))
    return tasks


def _prepare_task(
    task_dataset: TaskDataset, stimuli: StimulusSet | None, settings: AnalysisSettings
) -> TaskDataset:
    """Return `task_dataset` with its task resolved. For ratings, add the images' conditions."""
    task = resolve_task(task_dataset.task, settings)
    dataset = task_dataset.dataset
    conditions = task_dataset.conditions
    if task.kind == "rating" and stimuli:
        columns = get_rated_image_conditions(dataset.trials, stimuli)
        dataset = replace(dataset, trials=dataset.trials.assign(**columns))
        conditions = list(dict.fromkeys([*conditions, *columns]))
    return replace(task_dataset, task=task, dataset=dataset, conditions=conditions)


def _analyze_task(
    task_dataset: TaskDataset,
    stimuli: StimulusSet | None,
    settings: AnalysisSettings,
    parts: set[str],
    input_fields: dict[str, Any],
) -> Results:
    """Apply the exclusion rules to the trials of one task, and run the analyses in `parts`."""
    task = task_dataset.task
    dataset = task_dataset.dataset
    exclusions = apply_exclusions(task_dataset, settings)
    is_listed = exclusions.sessions.subject.isin(settings.exclude.subjects)
    is_dropout = find_online_dropouts(
        exclusions.sessions, exclusions.subjects, settings.exclude.min_completeness
    )
    quality.require_reliable_majority(exclusions.sessions[~is_listed & ~is_dropout])

    inputs = build_inputs(task_dataset, exclusions, stimuli, settings, **input_fields)
    trials = inputs.trials
    results = Results(problems=list(dataset.warnings), task=task)
    _add_data_tables(dataset, exclusions, trials.participants, results)
    results.problems += quality.list_warnings(inputs, exclusions.sessions, exclusions.subjects)

    included_subjects = exclusions.subjects[~exclusions.subjects.excluded]
    results.summary = _summarize_sample(dataset.kind, trials, included_subjects)
    results.summary["phase_names"] = task_dataset.phase_names
    add_online_results(task_dataset.whole_sessions.summaries, results)
    if has_two_options(task) and included_subjects.d_prime.isna().all():
        trial_kind = "random trials" if results.summary["n_chosen"] else "trials"
        reason = f"They need usable {trial_kind} with true labels of both categories."
        results.omitted["d′ and bias"] = reason
    _run_parts(inputs, dataset, parts, results)
    _fill_missing_verdict(results)
    add_answer(inputs, results)
    return results


def build_inputs(
    task_dataset: TaskDataset,
    exclusions: ExclusionResult,
    stimuli: StimulusSet | None,
    settings: AnalysisSettings,
    **input_fields: Any,
) -> Inputs:
    """Return the inputs of the analyses of one task, to which `input_fields` are passed on."""
    headers = task_dataset.dataset.headers
    reserved_names = [*task_dataset.dataset.conditions, *exclusions.subjects]
    participants = tabulate_fields(task_dataset.whole_sessions.headers, reserved_names)
    protocols = list_phase_protocols(headers)
    factor_names = [factor.name for protocol in protocols for factor in protocol.factors]
    if len(task_dataset.phase_names) > 1:
        factor_names.append(PHASE_NAME)
        settings = _apply_phase_order(settings, task_dataset)
    is_pooled = any(header.pooled for header in headers)
    trials = TrialData.from_trials(
        exclusions.trials, task_dataset.task, stimuli, task_dataset.conditions, is_pooled
    )
    return Inputs(
        replace(trials, participants=participants),
        stimuli,
        apply_protocol_level_order(settings, protocols, exclusions.trials),
        headers=headers,
        protocol_factors=tuple(dict.fromkeys(factor_names)),
        **input_fields,
    )


def list_output_names() -> set[str]:
    """Return the name of every table and image set that the analysis of a study can produce."""
    for analysis in ANALYSES:
        _import_analysis(analysis.module)
    return Output.declared_names


def apply_protocol_level_order(
    settings: AnalysisSettings, protocols: Iterable[ProtocolSettings | None], trials: pd.DataFrame
) -> AnalysisSettings:
    """Return `settings` with each factor's levels in the protocol's order.

    Levels without `trials` are omitted. An order in `contrasts.levels` takes precedence.
    """
    factors = {
        factor.name: factor for protocol in protocols if protocol for factor in protocol.factors
    }
    protocol_levels = {
        name: {level: level for level in factor.levels if (trials[name] == level).any()}
        for name, factor in factors.items()
        if name in trials and (trials[name] != "").any()
    }
    return _set_default_levels(settings, protocol_levels)


def _apply_phase_order(settings: AnalysisSettings, task_dataset: TaskDataset) -> AnalysisSettings:
    """Return `settings` with the phases that have trials in the protocol's order."""
    recorded_names = set(task_dataset.dataset.trials[PHASE_NAME].unique())
    levels = {name: name for name in task_dataset.phase_names if name in recorded_names}
    return _set_default_levels(settings, {PHASE_NAME: levels})


def _set_default_levels(
    settings: AnalysisSettings, default_levels: dict[str, dict[str, str]]
) -> AnalysisSettings:
    """Return `settings` with `default_levels` for the factors that `contrasts.levels` lacks."""
    levels = default_levels | settings.contrasts.levels
    contrasts = settings.contrasts.model_copy(update={"levels": levels})
    return settings.model_copy(update={"contrasts": contrasts})


def _import_analysis(module_name: str) -> ModuleType:
    """Import an analysis on demand, so that its libraries load only when it runs."""
    return import_module(f"psychexp.analysis.{module_name}")


def _validate_parts(parts: set[str]) -> None:
    if unknown_parts := parts - set(PARTS):
        raise UserError(
            f"There is no part {format_list(unknown_parts)}. Choose from {format_list(PARTS)}."
        )


def _validate_excluded_subjects(dataset: SessionDataset, settings: AnalysisSettings) -> None:
    recorded_subjects = {header.subject for header in dataset.headers} | dataset.study_subjects
    if unknown_subjects := set(settings.exclude.subjects) - recorded_subjects:
        raise UserError(
            f"analysis.toml: exclude.subjects names {format_list(unknown_subjects)}, who has no"
            " data."
        )


def _add_data_tables(
    dataset: SessionDataset,
    exclusions: ExclusionResult,
    participants: pd.DataFrame,
    results: Results,
) -> None:
    """Add the tables of trials, subjects, exclusions and segments to `results`."""
    subjects = exclusions.subjects
    conditions = [name for name in dataset.conditions if name not in subjects]
    groups = tabulate_groups(exclusions.trials, conditions)
    results.participant_columns = [*groups, *participants]
    results[TRIALS] = exclusions.trials
    results[SUBJECTS] = subjects.join(groups, on="subject").join(participants, on="subject")
    results[EXCLUSIONS] = exclusions.counts
    if len(dataset.segments):
        results[SEGMENTS] = dataset.segments


def _summarize_sample(data_kind: str, trials: TrialData, subjects: pd.DataFrame) -> ResultsSummary:
    """Return the sample sizes, and the statistics of each measure over the included `subjects`."""

    def summarize_column(name: str) -> SampleStatistics:
        values = subjects.get(name, pd.Series(dtype=float))
        return {"mean": values.mean(), "sd": values.std()}

    labelled_trials = trials.included.loc[trials.included.label != "", ["stimulus"]]
    return {
        "data": data_kind,
        "simulated": data_kind == "simulated",
        "categories": trials.categories,
        "task": trials.task.model_dump(mode="json"),
        "chance": compute_chance_rates(labelled_trials, trials.task).mean(),
        "n_subjects": len(subjects),
        "n_trials": len(trials.included),
        "n_chosen": int(find_adaptive_trials(trials.included).sum()),
        "pooled": trials.pooled,
        "d_prime": summarize_column("d_prime"),
        "criterion": summarize_column("criterion"),
        "log_beta": summarize_column("log_beta"),
        "accuracy": summarize_column("accuracy"),
        "rating": summarize_column("rating"),
        "rt": summarize_column("rt"),
        "rt_median": summarize_column("rt_median"),
    }


def _run_parts(inputs: Inputs, dataset: SessionDataset, parts: set[str], results: Results) -> None:
    """Run each analysis of `parts`. Those that model images get the transformed stimuli.

    An analysis that does not support the task is recorded as omitted, unless it is specific to
    other responses than two categories.
    """
    task_type = get_task_type(inputs.trials.task)
    supported_parts = {analysis.part for analysis in ANALYSES if task_type in analysis.tasks}
    transformed_inputs = inputs
    if inputs.trials.task.is_classification:
        transformed_inputs = transform_stimuli(inputs, dataset)
    get_pair_inputs = cache(partial(_select_pair, transformed_inputs, results))
    for analysis in ANALYSES:
        if analysis.part not in parts:
            continue
        with results.attempt(analysis.part):
            if inputs.trials.included.empty:
                raise UnavailableError("Every trial is excluded. The table of exclusions says why.")
            if task_type in analysis.tasks:
                is_untransformed = analysis.part in (BEHAVIOUR_PART, NOISE_PART)
                analysis_inputs = inputs if is_untransformed else transformed_inputs
            elif analysis.uses_pair and task_type == TaskType.MULTI_CATEGORY:
                analysis_inputs = get_pair_inputs()
            elif TaskType.BINARY in analysis.tasks and analysis.part != BEHAVIOUR_PART:
                title = VERDICT_KEY if analysis.part in supported_parts else analysis.part
                results.omitted[title] = f"These analyses do not apply to {task_type}."
                continue
            else:
                continue
            _import_analysis(analysis.module).run(analysis_inputs, results)


def _select_pair(inputs: Inputs, results: Results) -> Inputs:
    """Return the inputs of the named pair of categories, and add its trial counts to `results`."""
    pair_inputs = select_pair(inputs)
    results.summary["pair"] = summarize_pair(inputs.trials, pair_inputs.trials)
    return pair_inputs


def _fill_missing_verdict(results: Results) -> None:
    """Ensure that the summary has a verdict, which gives the reason if there is no comparison."""
    reason = (
        results.omitted.get(VERDICT_KEY)
        or results.omitted.get(COMPARISON_PART)
        or f"The part `{COMPARISON_PART}` was not run."
    )
    defaults: VerdictSummary = {
        "best": [],
        "outcome": "unavailable",
        "sentence": f"No models were compared. {reason}",
        "representations": [],
    }
    results.summary["verdict"] = defaults | results.summary.get("verdict", {})
