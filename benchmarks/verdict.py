"""Measure how often the verdict is correct, for observers that share no code with psychexp.

python benchmarks/verdict.py [families] [mixtures] [attention] [nulls] [coverage] [seeds]
    [--studies 50] [--seed 0]

It prints Markdown tables, and needs the shared data and the weights of DINOv2.
The candidates are trained once for each stimulus set.
"""

import argparse
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from measurement import ROOT
from observer_kinds import (
    CATEGORIES,
    DEFAULT_SETTINGS,
    FAMILY_BY_RULE,
    RULES_BY_NAME,
    ObserverKind,
    generate_attending_kinds,
    generate_null_kinds,
    generate_observer_kinds,
    generate_reweighted_kinds,
    get_labels,
    load_stimuli,
    train_default_candidates,
    train_observers,
    train_region_evidence,
)
from sklearn.preprocessing import normalize

sys.path.insert(0, str(ROOT / "tests"))
from support.reference_observers import (
    encode_pixels,
    simulate_choice_counts,
    standardize_within_labels,
)

from psychexp.analysis.comparison.attention import RegionEvidence
from psychexp.analysis.comparison.attention_map import tabulate_weights
from psychexp.analysis.comparison.held_out_predictions import HeldOutPredictions, train_candidates
from psychexp.analysis.comparison.model_comparison import ModelComparison
from psychexp.analysis.comparison.scores import Scores
from psychexp.analysis.comparison.verdict import Verdict
from psychexp.analysis.settings import ATTENTION
from psychexp.errors import UnavailableError
from psychexp.models.registry import RULES
from psychexp.models.space import build_pca_space

SET_NAMES = ("london", "generated")
SUBJECT_COUNTS = (1, 3, 8, 20, 55)
REWEIGHTED_SUBJECT_COUNTS = (20, 55)
NULL_SIZES = ((1, 8), (1, 16), (1, 40), (3, 16), (20, 76))  # subjects, and trials of each
MIXTURE_GROUP_SIZES = ((28, 28), (42, 14), (10, 10))  # prototype users and SVM users
COVERAGE_POPULATION_SIZE = 2000  # the stimuli from which each study samples
COVERAGE_STIMULUS_COUNT = 200
COVERAGE_SUBJECT_COUNT = 55
COMPARISON_SETTINGS = DEFAULT_SETTINGS.comparison


class Candidates(NamedTuple):
    """The values of the fixed rules, and the input of the attention model."""

    rules: HeldOutPredictions
    regions: RegionEvidence | None = None


@cache
def get_predictions(set_name: str) -> Candidates:
    """Return the default candidates' values for a stimulus set."""
    stimuli = load_stimuli(set_name)
    return Candidates(train_default_candidates(stimuli), train_region_evidence(stimuli))


def build_comparison(
    predictions: Candidates, labels: np.ndarray, counts: Sequence[np.ndarray]
) -> ModelComparison:
    """Build the comparison for the positive and total `counts`, with one image per identity."""
    identities = np.arange(len(labels))
    comparison = ModelComparison.from_counts(predictions.rules, labels, identities, *counts)
    return replace(comparison, region_evidence=predictions.regions)


def simulate_verdict(
    predictions: Candidates,
    labels: np.ndarray,
    kind: ObserverKind,
    rng: np.random.Generator,
) -> tuple[Verdict, pd.DataFrame | None]:
    """Return the verdict and the families' shares, for a study of all observers of `kind`."""
    evidence = kind.evidence + kind.stimulus_effect_sd * rng.normal(size=len(labels))
    counts = simulate_choice_counts(evidence, rng, kind.response_parameters)
    if kind.is_pooled:
        counts = [matrix.sum(axis=0, keepdims=True) for matrix in counts]
    comparison = build_comparison(predictions, labels, counts)
    verdict, _ = comparison.compare_candidates(COMPARISON_SETTINGS, rng)
    if kind.is_pooled or len(evidence) == 1:
        return verdict, None
    return comparison.estimate_shares(verdict, COMPARISON_SETTINGS.level, rng)


def simulate_studies(
    predictions: Candidates,
    labels: np.ndarray,
    kind: ObserverKind,
    subject_counts: Sequence[int],
    study_count: int,
    seed: int,
) -> pd.DataFrame:
    """Return a row for each of `study_count` studies with each of `subject_counts`."""
    rows = []
    for subject_count, study_index in product(subject_counts, range(study_count)):
        rng = np.random.default_rng([seed, subject_count, study_index, *kind.name.encode()])
        sample = kind._replace(evidence=rng.permutation(kind.evidence)[:subject_count])
        verdict, _ = simulate_verdict(predictions, labels, sample, rng)
        has_true_family = kind.family in verdict.families
        rows.append(
            {
                "kind": kind.name,
                "is_listed": kind.is_listed,
                "subject_count": subject_count,
                "is_correct": verdict.families == [kind.family],
                "has_true_family": has_true_family,
                "is_wrong": bool(set(verdict.families) - {ATTENTION}) and not has_true_family,
                "is_attention": verdict.selects_attention,
                "is_mixture": bool(verdict.mixture),
                "gap_closed": verdict.to_summary()["gap_closed"],
            }
        )
    return pd.DataFrame(rows)


def format_error_rates(studies: pd.DataFrame) -> str:
    """Return the Markdown row of one kind of observer, from the result of `simulate_studies`."""
    by_subject_count = studies.groupby("subject_count")
    rate_columns = [
        by_subject_count.is_wrong.mean(),
        by_subject_count.is_mixture.mean(),
        by_subject_count.is_attention.mean(),
        by_subject_count.is_correct.mean(),
        by_subject_count.has_true_family.mean().tail(1),
        # One subject has no noise ceiling.
        by_subject_count.gap_closed.median().drop(1, errors="ignore"),
    ]
    cells = [studies.kind.iloc[0], "yes" if studies.is_listed.all() else "no"]
    for rates in rate_columns:
        cells.append(" / ".join(f"{100 * rate:.0f}" for rate in rates))
    return f"| {' | '.join(cells)} |"


def print_error_rates(
    set_name: str,
    kinds: Iterable[ObserverKind],
    subject_counts: Sequence[int],
    study_count: int,
    seed: int,
) -> None:
    """Print a table with a row for each of `kinds`."""
    predictions = get_predictions(set_name)
    labels = get_labels(set_name)
    tables = Parallel(n_jobs=-1)(
        delayed(simulate_studies)(predictions, labels, kind, subject_counts, study_count, seed)
        for kind in kinds
    )
    counts_text = " / ".join(map(str, subject_counts))
    print(f"\n{set_name}: % of {study_count} studies with {counts_text} subjects\n")
    print(
        "| Observers | Listed | Wrong family | Second family | Attention | Right family alone"
        f" | Among the best ({max(subject_counts)}) | Gap closed |"
    )
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for studies in tables:
        print(format_error_rates(studies))


def measure_families(study_count: int, seed: int) -> None:
    """Print how often each kind of observer is assigned the correct family, or a wrong one."""
    for set_name in SET_NAMES:
        kinds = generate_observer_kinds(set_name, np.random.default_rng(seed))
        print_error_rates(set_name, kinds, SUBJECT_COUNTS, study_count, seed)


def measure_attention(study_count: int, seed: int) -> None:
    """Print the verdicts for observers who see only one band of the image."""
    for set_name in SET_NAMES:
        kinds = generate_attending_kinds(set_name, np.random.default_rng(seed))
        print_error_rates(set_name, kinds, REWEIGHTED_SUBJECT_COUNTS, study_count, seed)


def simulate_null_study(
    predictions: Candidates,
    labels: np.ndarray,
    kind: ObserverKind,
    size: tuple[int, int],
    seed: list[int],
) -> dict[str, bool]:
    """Return the claims of one study, whose `size` is its subjects and their trials."""
    subject_count, trial_count = size
    rng = np.random.default_rng([*seed, *size])
    evidence = kind.evidence[:subject_count] + kind.stimulus_effect_sd * rng.normal(
        size=len(labels)
    )
    counts = simulate_choice_counts(evidence, rng, stimulus_fraction=trial_count / len(labels))
    try:
        comparison = build_comparison(predictions, labels, counts)
    except UnavailableError:  # one answer throughout
        return {"beats the label": False, "draws a map": False}
    verdict, _ = comparison.compare_candidates(COMPARISON_SETTINGS, rng)
    has_map = verdict.attention_beats_label and bool(
        tabulate_weights(comparison.attention_regression, rng).is_reliable.any()
    )
    return {"beats the label": verdict.beats_label, "draws a map": has_map}


def measure_nulls(study_count: int, seed: int) -> None:
    """Print how often a candidate is said to beat the label, if no feature affects the choices."""
    rows = []
    for set_name, size in product(SET_NAMES, NULL_SIZES):
        arguments = get_predictions(set_name), get_labels(set_name)
        for kind in generate_null_kinds(set_name):
            for study_index in range(study_count):
                claims = simulate_null_study(*arguments, kind, size, [seed, study_index])
                rows.append({"kind": kind.name, "subjects, trials": size} | claims)
    print(f"\n% of {len(SET_NAMES) * study_count} studies\n")
    print(100 * pd.DataFrame(rows).groupby(["kind", "subjects, trials"]).mean())


def print_mixture_power(
    set_name: str,
    pools: Sequence[np.ndarray],
    group_sizes: tuple[int, int],
    study_count: int,
    rng: np.random.Generator,
) -> None:
    """Print the power and the shares' errors, with `group_sizes` subjects from the two `pools`."""
    predictions = get_predictions(set_name)
    labels = get_labels(set_name)
    true_shares = np.divide(group_sizes, sum(group_sizes))
    rows = []
    for _ in range(study_count):
        groups = [
            rng.permutation(pool)[:size] for pool, size in zip(pools, group_sizes, strict=True)
        ]
        sample = ObserverKind("mixture", family=None, is_listed=True, evidence=np.vstack(groups))
        verdict, shares = simulate_verdict(predictions, labels, sample, rng)
        row = {"mixture": bool(verdict.mixture), "one family alone": len(verdict.families) == 1}
        if verdict.mixture:
            shares = shares.set_index("family").loc[list(FAMILY_BY_RULE.values())]
            row["shares' error"] = (shares.share - true_shares).abs().mean()
            row["coverage"] = ((shares.low < true_shares) & (shares.high > true_shares)).mean()
        rows.append(row)
    means = pd.DataFrame(rows).mean()
    means_text = ", ".join(f"{name} {mean:.0%}" for name, mean in means.items())
    prototype_count, svm_count = group_sizes
    print(f"{set_name}, {prototype_count} prototype and {svm_count} SVM users: {means_text}")


def measure_mixtures(study_count: int, seed: int) -> None:
    """Print how often a mixture is reported, for populations with one family and with two."""
    for set_name in SET_NAMES:
        rng = np.random.default_rng(seed)
        kinds = generate_reweighted_kinds(set_name, rng)
        print_error_rates(set_name, kinds, REWEIGHTED_SUBJECT_COUNTS, study_count, seed)
        features = encode_pixels(load_stimuli(set_name).pixels)
        labels = get_labels(set_name)
        pools = [train_observers(rule, features, labels, rng) for rule in RULES_BY_NAME.values()]
        for group_sizes in MIXTURE_GROUP_SIZES:
            print_mixture_power(set_name, pools, group_sizes, study_count, rng)


def sample_balanced_sets(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return 2 × `COVERAGE_STIMULUS_COUNT` indices: two disjoint sets with balanced labels."""
    halves = []
    for label in (-1, 1):
        indices = rng.permutation(np.flatnonzero(labels == label))[:COVERAGE_STIMULUS_COUNT]
        halves.append(indices.reshape(2, -1))
    return np.hstack(halves)


def estimate_gain_difference(scores: Scores) -> dict[str, float]:
    """Return the first candidate's gain minus the second's, with its 95% bootstrap interval."""
    low, high = np.quantile(scores.samples[0] - scores.samples[1], [0.025, 0.975])
    return {"difference": scores.gain[0] - scores.gain[1], "low": low, "high": high}


def simulate_gain_differences(
    features: np.ndarray, labels: np.ndarray, seed: list[int]
) -> list[dict]:
    """Return the interval of prototype − SVM for three kinds of observer, on a new stimulus set."""
    rng = np.random.default_rng(seed)
    test_indices, training_indices = sample_balanced_sets(labels, rng)
    codes = normalize(features - features[test_indices].mean(axis=0))
    test_codes = codes[test_indices]
    test_labels = labels[test_indices]
    rules = [RULES["prototype"], RULES["svm"]]
    space = build_pca_space(features[test_indices])
    values = train_candidates(rules, space, test_labels, DEFAULT_SETTINGS, jobs=1)
    rule_values = HeldOutPredictions.from_arrays(rules, {"pixels": values}, len(test_labels))
    predictions = Candidates(rule_values)

    def simulate_study(kind_name: str, evidence: np.ndarray) -> dict:
        counts = simulate_choice_counts(evidence, rng)
        comparison = build_comparison(predictions, test_labels, counts)
        _, scores = comparison.compare_candidates(COMPARISON_SETTINGS, rng)
        return {"kind": kind_name} | estimate_gain_difference(scores)

    rows = []
    for rule_name, rule in RULES_BY_NAME.items():
        evidence = train_observers(rule, test_codes, test_labels, rng, COVERAGE_SUBJECT_COUNT)
        rows.append(simulate_study(rule_name, evidence))
    prototype_rule = RULES_BY_NAME["prototype"]
    distances = prototype_rule(codes[training_indices], labels[training_indices], test_codes)
    shared_evidence = standardize_within_labels(distances, test_labels)
    evidence = np.tile(shared_evidence, (COVERAGE_SUBJECT_COUNT, 1))
    rows.append(simulate_study("prototype, learned from other faces", evidence))
    return rows


def measure_coverage(study_count: int, seed: int) -> None:
    """Print how often the interval of prototype − SVM covers the mean of 2 × `study_count`."""
    stimuli = load_stimuli("generated", COVERAGE_POPULATION_SIZE, seed + 2)
    labels = stimuli.get_label_signs(CATEGORIES)
    space = build_pca_space(stimuli.pixels[:, ::2, ::2])
    features = space.codes * space.lengths[:, None]
    rows_by_study = Parallel(n_jobs=-1)(
        delayed(simulate_gain_differences)(features, labels, [seed, study_index])
        for study_index in range(2 * study_count)
    )
    table = pd.DataFrame([row for rows in rows_by_study for row in rows])
    for kind_name, studies in table.groupby("kind"):
        mean_difference = studies.difference.mean()
        is_covered = (studies.low < mean_difference) & (studies.high > mean_difference)
        print(
            f"{kind_name}: the interval covers the mean of {len(studies)} studies"
            f" in {is_covered.mean():.0%}"
        )


def print_seed_sensitivity(set_name: str, rng: np.random.Generator) -> None:
    """Print how often the analysis seeds 1 and 2 give another verdict than 0 on the same data."""
    labels = get_labels(set_name)
    predictions_by_seed = [get_predictions(set_name)]
    for analysis_seed in (1, 2):
        rule_values = train_default_candidates(load_stimuli(set_name), analysis_seed)
        predictions_by_seed.append(get_predictions(set_name)._replace(rules=rule_values))
    kinds = [
        kind
        for kind in generate_observer_kinds(set_name, rng)
        if kind.family and kind.has_default_options
    ]
    outcome_changes = []
    family_changes = []
    for kind, subject_count in product(kinds, SUBJECT_COUNTS[1:]):
        counts = simulate_choice_counts(rng.permutation(kind.evidence)[:subject_count], rng)
        verdicts = []
        for predictions in predictions_by_seed:
            comparison = build_comparison(predictions, labels, counts)
            verdict, _ = comparison.compare_candidates(COMPARISON_SETTINGS, rng)
            verdicts.append(verdict)
        baseline, *alternatives = verdicts
        for verdict in alternatives:
            outcome_changes.append(verdict.outcome != baseline.outcome)
            family_changes.append(set(verdict.families) != set(baseline.families))
    print(
        f"{set_name}: in {len(outcome_changes)} comparisons, another seed changes the outcome in"
        f" {np.mean(outcome_changes):.0%} and the families in {np.mean(family_changes):.0%}"
    )


def measure_seed_sensitivity(study_count: int, seed: int) -> None:
    """Print the effect of the analysis seed on each set. The number of studies is fixed."""
    for set_name in SET_NAMES:
        print_seed_sensitivity(set_name, np.random.default_rng(seed))


JOBS = {
    "families": measure_families,
    "mixtures": measure_mixtures,
    "attention": measure_attention,
    "nulls": measure_nulls,
    "coverage": measure_coverage,
    "seeds": measure_seed_sensitivity,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--studies", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for job_name in options.jobs:
        JOBS[job_name](options.studies, options.seed)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
