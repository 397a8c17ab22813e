"""The model comparison, repeated at each level of each condition."""

from collections.abc import Sequence

import pandas as pd

from psychexp.analysis.comparison.study_verdict import (
    compute_verdict,
    get_labelled_trials_by_transform,
    get_main_trials,
    select_bias_conditions,
)
from psychexp.analysis.comparison.verdict import Verdict
from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.transformed_stimuli import format_transform_levels
from psychexp.analysis.results import Results, TableOutput
from psychexp.formatting import format_list
from psychexp.stimuli.names import MAX_CONDITION_LEVELS

COMPARISON_BY_CONDITION = TableOutput("comparison_by_condition")


def add_condition_verdicts(
    inputs: Inputs, representations: Sequence[str], main_verdict: Verdict, results: Results
) -> None:
    """Add a verdict for each condition level and each image transform to `results`.

    Warn of the levels whose selected families are disjoint from those of `main_verdict`.
    """
    trials = get_main_trials(inputs)
    conditions = [name for name in inputs.trials.conditions if trials[name].nunique() > 1]
    _record_bias_conditions(trials, conditions, results)

    split_conditions = [
        name for name in conditions if trials[name].nunique() <= MAX_CONDITION_LEVELS
    ]
    subsets = [
        (condition, level, subset)
        for condition in split_conditions
        for level, subset in trials.groupby(condition)
    ]
    if inputs.transform_factors:
        for subset in get_labelled_trials_by_transform(inputs):
            subsets.append((*format_transform_levels(inputs, subset), subset))

    rows = []
    conflicts = []
    for condition, level, subset in subsets:
        with results.attempt(f"The verdict for {condition} = {level}"):
            verdict = compute_verdict(inputs, representations, subset)
            rows.append({"condition": condition, "level": level} | _format_row(verdict))
            is_disjoint = set(verdict.families).isdisjoint(main_verdict.families)
            if condition in split_conditions and verdict.selected_indices and is_disjoint:
                conflicts.append(f"{condition} = {level} ({format_list(verdict.families)})")
    if rows:
        results[COMPARISON_BY_CONDITION] = pd.DataFrame(rows)
    if conflicts:
        results.problems.append(
            "The model comparison pools all conditions. Its result does not hold for"
            f" {format_list(conflicts)}."
        )


def _record_bias_conditions(trials: pd.DataFrame, conditions: list[str], results: Results) -> None:
    """Record which `conditions` have a bias per level, and warn of those that are pooled."""
    bias_conditions = select_bias_conditions(trials, conditions)
    results.summary["verdict"]["conditions"] = bias_conditions
    pooled_conditions = [name for name in conditions if name not in bias_conditions]
    if pooled_conditions:
        results.problems.append(
            f"The model comparison pools the levels of {format_list(pooled_conditions)}, which"
            " have too few trials for a separate bias parameter."
        )


def _format_row(verdict: Verdict) -> dict[str, object]:
    """Return the columns of `COMPARISON_BY_CONDITION` that describe `verdict`."""
    return {
        "best": ", ".join(verdict.models),
        "representations": ", ".join(verdict.representations),
        "outcome": verdict.outcome,
        "gap_closed": verdict.table.gap_closed[verdict.top_index],
        "sentence": verdict.sentence,
    }
