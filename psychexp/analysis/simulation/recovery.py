"""Model recovery: simulate studies of a design, and record which rules each method selects."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from psychexp.analysis.candidates import get_candidate_rules
from psychexp.analysis.comparison.held_out_predictions import HeldOutPredictions
from psychexp.analysis.comparison.model_comparison import ModelComparison
from psychexp.analysis.hyperplanes.subject_fits import average_distances, fit_data_set
from psychexp.analysis.replications.graf2006.metric import fit_psychometric_functions
from psychexp.analysis.results import Results, TableOutput
from psychexp.analysis.settings import AnalysisSettings
from psychexp.errors import UnavailableError
from psychexp.models.registry import PUBLISHED_RULE_NAMES, RULES
from psychexp.models.rule import Rule
from psychexp.models.space import StimulusSpace
from psychexp.observers.observer import (
    GUESS_DECISION_STAGE,
    GUESS_OBSERVER_NAME,
    sample_decision_stage,
)
from psychexp.seeds import make_rng

RECOVERY = TableOutput("recovery")
STUDIES = TableOutput("studies")
POWER = TableOutput("power")
BEST_CASE_CAVEAT = (
    "These observers share the candidates' code, so this is a best case: people's verdicts will be"
    " less clear."
)
# The bootstrap samples outside an interval: 500 in all at a level of 0.95. A rate over studies
# averages the Monte Carlo error, so it needs fewer than a single verdict.
BOOTSTRAP_TAIL_SAMPLES = 25

# Trained observers, each as its evidence for every stimulus and its d′. None means guessing.
ObserverPool = list[tuple[np.ndarray, float]] | None


@dataclass(frozen=True)
class RecoveryDesign:
    """The complete input of a worker, which therefore never reads the study directory."""

    space: StimulusSpace  # of the pixels, for the published analysis
    labels: np.ndarray  # ±1 for each stimulus
    trial_counts: np.ndarray  # subjects × stimuli, as planned
    predictions: HeldOutPredictions  # of the candidates, for the model comparison
    settings: AnalysisSettings
    seed: int


def simulate_choices(
    trial_counts: np.ndarray, pool: ObserverPool, rng: np.random.Generator
) -> np.ndarray:
    """Return subjects × stimuli: the second-category choices of observers sampled from `pool`."""
    subject_count, stimulus_count = trial_counts.shape
    positive_counts = np.zeros(trial_counts.shape)
    pool_indices = rng.permutation(len(pool) if pool else subject_count)
    for subject_index, subject_counts in enumerate(trial_counts):
        if pool:
            evidence, d_prime = pool[pool_indices[subject_index]]
            observer = sample_decision_stage(d_prime, rng)
        else:
            evidence = np.zeros(stimulus_count)
            observer = GUESS_DECISION_STAGE
        stimulus_indices = np.arange(stimulus_count).repeat(subject_counts.astype(int))
        is_positive = observer.respond(evidence[stimulus_indices], rng).is_positive
        positive_counts[subject_index] = np.bincount(stimulus_indices, is_positive, stimulus_count)
    return positive_counts


def select_published_model(
    design: RecoveryDesign,
    positive_counts: np.ndarray,
    trial_counts: np.ndarray,
    rng: np.random.Generator,
) -> list[str]:
    """Return the classifier whose mean distance explains the most variance (section 6).

    The list has one name, or none if no psychometric function can be fitted.
    """
    rules = get_candidate_rules(design.settings, names=PUBLISHED_RULE_NAMES)
    settings = design.settings.published
    distances = np.full((len(rules), *trial_counts.shape), np.nan)
    for subject_index, responses in enumerate(np.sign(2 * positive_counts - trial_counts)):
        fit = fit_data_set(rules, design.space, responses, settings, rng, cross_validate=False)
        if fit:
            has_response = trial_counts[subject_index] > 0
            distances[:, subject_index] = np.where(has_response, fit.distances, np.nan)

    mean_distances = average_distances(distances)
    has_distance = np.isfinite(mean_distances[0])
    total_counts = trial_counts.sum(axis=0)[has_distance]
    p_positive = positive_counts.sum(axis=0)[has_distance] / total_counts
    try:
        fits = fit_psychometric_functions(
            mean_distances[:, has_distance], p_positive, total_counts, settings.max_lapse
        )
    except UnavailableError:
        return []
    return [fits.model[fits.variance_explained.idxmax()]]


def run_recovery_study(
    design: RecoveryDesign,
    pool: ObserverPool,
    method: str,
    true_model: str,
    subject_count: int,
    study_index: int,
) -> dict:
    """Simulate one study, analyse it by `method`, and return its row of `STUDIES`.

    `method` is "published" or "comparison". It is not part of the seed, so both get the same data.
    """
    rng = make_rng(design.seed, "study", true_model, subject_count, study_index)
    trial_counts = design.trial_counts[:subject_count]
    positive_counts = simulate_choices(trial_counts, pool, rng)
    row = {"method": method, "truth": true_model, "subjects": subject_count, "study": study_index}
    if method == "published":
        models = select_published_model(design, positive_counts, trial_counts, rng)
        return row | {"outcome": "one", "best": models}
    try:
        comparison = ModelComparison.from_counts(
            design.predictions, design.labels, design.space.groups, positive_counts, trial_counts
        )
    except UnavailableError:
        return row | {"outcome": "unavailable", "best": []}
    settings = design.settings.comparison
    required_count = round(BOOTSTRAP_TAIL_SAMPLES / (1 - settings.level))
    settings = settings.model_copy(update={"bootstrap": min(settings.bootstrap, required_count)})
    verdict, _ = comparison.compare_candidates(settings, rng)
    return row | {
        "outcome": verdict.outcome,
        "best": verdict.models,
        "representations": ", ".join(verdict.representations),
    }


def summarize_studies(studies: pd.DataFrame, family_by_model: dict[str, str]) -> pd.DataFrame:
    """Return the selection rates for each method, sample size and true rule."""
    contains_truth = []
    is_family_alone = []
    is_wrong_family = []
    for true_model, models in zip(studies.truth, studies.best, strict=True):
        # For guessing observers, the correct result is to select no model.
        contains_truth.append(true_model in (models or [GUESS_OBSERVER_NAME]))
        true_families = (
            set() if true_model == GUESS_OBSERVER_NAME else {family_by_model[true_model]}
        )
        selected_families = {family_by_model[model] for model in models}
        is_family_alone.append(selected_families == true_families)
        is_wrong_family.append(bool(models) and selected_families.isdisjoint(true_families))

    keys = ["method", "subjects", "truth"]
    is_correct = np.array(contains_truth)
    selected_counts = studies.best.map(len)
    indicators = studies[keys].assign(
        **{model: [model in models for models in studies.best] for model in family_by_model},
        contains_truth=is_correct,
        truth_alone=is_correct & (selected_counts <= 1),
        family_alone=is_family_alone,
        wrong_family=is_wrong_family,
        wrong=~is_correct & (selected_counts > 0),
        empty=selected_counts == 0,
        none_of_these=studies.outcome == "none",
        unclear=studies.outcome == "unclear",
        mean_size=selected_counts,
    )
    return indicators.groupby(keys, sort=False).mean().reset_index()


def add_recovery(studies: pd.DataFrame, rules: list[Rule], results: Results) -> None:
    """Add the recovery tables and summary to `results`, given a row for each simulated study."""
    all_rules = [*rules, *(RULES[name] for name in PUBLISHED_RULE_NAMES)]
    table = summarize_studies(studies, {rule.name: rule.family for rule in all_rules})
    results[RECOVERY] = table
    results[STUDIES] = studies.assign(best=studies.best.map(", ".join))
    comparison_rows = table[(table.method == "comparison") & (table.truth != GUESS_OBSERVER_NAME)]
    if comparison_rows.subjects.nunique() > 1:
        results[POWER] = comparison_rows[
            ["truth", "subjects", "contains_truth", "family_alone", "truth_alone", "mean_size"]
        ]
    results.summary["sentence"] = _describe_recovery(table)
    results.summary["candidates"] = {
        "comparison": [rule.name for rule in rules],
        "published": PUBLISHED_RULE_NAMES,
    }
    results.summary["recovery"] = table.to_dict("records")


def _describe_recovery(table: pd.DataFrame) -> str:
    """Return a sentence on each method's recovery rate at the largest sample size."""
    subject_count = int(table.subjects.max())
    table = table[(table.subjects == subject_count) & (table.truth != GUESS_OBSERVER_NAME)]
    sentences = []
    for method, rows in table.groupby("method"):
        if method == "published":
            rate = rows.contains_truth[rows.truth.isin(PUBLISHED_RULE_NAMES)].mean()
            sentences.append(
                f"The published analysis names the true rule in {rate:.0%} of studies with"
                f" {subject_count} subjects."
            )
        else:
            rate = rows.contains_truth.mean()
            sentences.append(
                f"The held-out comparison includes the true rule in {rate:.0%} of studies with"
                f" {subject_count} subjects, and names it alone in {rows.truth_alone.mean():.0%}."
            )
    return " ".join([*sentences, BEST_CASE_CAVEAT])
