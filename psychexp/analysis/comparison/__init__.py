"""The model comparison: which decision rule, on which representation, explains the choices."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from psychexp.analysis.comparison.attention_map import add_attention_map
from psychexp.analysis.comparison.by_condition import add_condition_verdicts
from psychexp.analysis.comparison.disputed_stimuli import add_disputed_stimuli
from psychexp.analysis.comparison.held_out_predictions import get_held_out_predictions
from psychexp.analysis.comparison.model_comparison import ModelComparison
from psychexp.analysis.comparison.predictor import (
    add_predictor,
    get_predicted_logits,
    warn_of_mismatch,
)
from psychexp.analysis.comparison.study_verdict import build_comparison, get_main_trials
from psychexp.analysis.comparison.subject_posteriors import create_empty_shares, tabulate_posteriors
from psychexp.analysis.comparison.verdict import Verdict
from psychexp.analysis.data.inputs import Inputs, get_available_representations, get_choices
from psychexp.analysis.data.transformed_stimuli import format_transform_levels
from psychexp.analysis.results import Results, TableOutput
from psychexp.errors import UnavailableError
from psychexp.seeds import make_rng

COMPARISON = TableOutput("comparison")
COMPARISON_BY_SUBJECT = TableOutput("comparison_by_subject")
POPULATION = TableOutput("population")
RULE_VALUES = TableOutput("rule_values")

SHARES_TITLE = "Each family's share"
SUBJECT_RULES_TITLE = "Each subject's rule"
NO_FIT_REASON = "No fixed rule is shown to account for the choices."


def run(inputs: Inputs, results: Results) -> None:
    """Add the fitted predictor and the model comparison to `results`.

    Raises `UnavailableError` if no representation can be computed.
    """
    representations, skip_reasons = get_available_representations(inputs)
    for name, reason in skip_reasons.items():
        results.omitted[f"The representation {name}"] = reason
    if not representations:
        raise UnavailableError("None of the representations could be computed.")

    predicted_logits = None
    with results.attempt("The predictor fitted to the choices"):
        add_predictor(inputs, representations, results)
        predicted_logits = get_predicted_logits(inputs, representations)
    with results.attempt("Verdict"):
        _add_comparison(inputs, representations, list(skip_reasons), predicted_logits, results)
    if predicted_logits is None:
        return
    warn_of_mismatch(inputs, results)
    if "verdict" not in results.summary:
        # Without true labels there is no baseline, so the split-half ceiling is the reference.
        results.summary["verdict"] = {"predictable": results.summary["predictor"]["share"]}


def _add_comparison(
    inputs: Inputs,
    representations: Sequence[str],
    skipped_representations: list[str],
    predicted_logits: np.ndarray | None,
    results: Results,
) -> None:
    """Add the main verdict, its tables and the verdicts by condition to `results`."""
    trials = get_main_trials(inputs)
    comparison = build_comparison(inputs, representations, trials)
    rng = make_rng(inputs.settings.seed, "bootstrap")
    verdict, scores = comparison.compare_candidates(
        inputs.settings.comparison, rng, predicted_logits
    )

    trial_counts = trials.groupby("subject_index").size()
    if inputs.trials.pooled or len(trial_counts) < 2:
        results.omitted[SHARES_TITLE] = "The estimate requires two or more subjects with ids."
    else:
        verdict = _add_family_shares(inputs, comparison, verdict, results)
    _add_subject_posteriors(inputs, comparison, verdict, trial_counts, results)

    transform_condition = (
        " = ".join(format_transform_levels(inputs, trials)) if inputs.transform_factors else ""
    )
    verdict = replace(
        verdict,
        skipped_representations=skipped_representations,
        transform_condition=transform_condition,
    )
    results.summary["verdict"] = verdict.to_summary()
    results[COMPARISON] = verdict.to_frame()
    results[RULE_VALUES] = _tabulate_rule_values(inputs, representations)
    add_disputed_stimuli(inputs, comparison, scores.expected_counts, results)
    if verdict.attention_beats_label and comparison.attention_regression:
        add_attention_map(inputs, comparison, comparison.attention_regression, results)
    add_condition_verdicts(inputs, representations, verdict, results)


def _add_family_shares(
    inputs: Inputs, comparison: ModelComparison, verdict: Verdict, results: Results
) -> Verdict:
    """Add `POPULATION` to `results`, and return `verdict` with the families that may be in use."""
    rng = make_rng(inputs.settings.seed, "population")
    verdict, shares = comparison.estimate_shares(verdict, inputs.settings.comparison.level, rng)
    if shares is None:
        shares = create_empty_shares(comparison.predictions.candidates)
        tie_reason = "The data show neither a single model family nor separate groups of subjects."
        is_tie = verdict.selected_indices and verdict.has_fitting_candidate
        results.omitted[SHARES_TITLE] = tie_reason if is_tie else NO_FIT_REASON
    results[POPULATION] = shares
    return verdict


def _add_subject_posteriors(
    inputs: Inputs,
    comparison: ModelComparison,
    verdict: Verdict,
    trial_counts: pd.Series,
    results: Results,
) -> None:
    """Add `COMPARISON_BY_SUBJECT` to `results`. `trial_counts` is indexed by subject index."""
    table = tabulate_posteriors(
        comparison.predictions.candidates,
        comparison.compute_log_evidence(),
        trial_counts.to_numpy(),
        inputs.settings.comparison.level,
        verdict.has_fitting_candidate,
    )
    subjects = pd.DataFrame({"subject": get_choices(inputs).subjects})
    results[COMPARISON_BY_SUBJECT] = subjects.join(table.set_axis(trial_counts.index))
    if not verdict.has_fitting_candidate:
        results.omitted[SUBJECT_RULES_TITLE] = NO_FIT_REASON
    elif table.likeliest.isna().all():
        results.omitted[SUBJECT_RULES_TITLE] = (
            "The candidate models explain no individual subject's choices better than the true"
            " label alone."
        )


def _tabulate_rule_values(inputs: Inputs, representations: Sequence[str]) -> pd.DataFrame:
    """Return the mean held-out values, with a row per stimulus and a column per candidate."""
    predictions = get_held_out_predictions(inputs, representations)
    candidate_names = map(str, predictions.candidates)
    columns = dict(zip(candidate_names, predictions.average_over_training_sizes(), strict=True))
    return pd.DataFrame({"stimulus": get_choices(inputs).stimulus_names} | columns)
