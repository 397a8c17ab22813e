"""Measure the informative schedule's gain, for observers that share no code with psychexp.

python benchmarks/informative.py [subjects] [verdicts] [speed] [--set generated] [--count 200]

Each observer's response to every stimulus is sampled once, so both schedules have the same
subjects. They are scored by the default analysis, which also has DINOv2 among its candidates.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from measurement import ROOT
from observer_kinds import (
    CATEGORIES,
    DEFAULT_SETTINGS,
    FAMILY_BY_RULE,
    RULES_BY_NAME,
    ObserverKind,
    load_stimuli,
    train_default_candidates,
    train_observers,
)
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(ROOT / "tests"))
from support.reference_observers import (
    encode_gabor,
    encode_pixels,
    encode_whitened,
    simulate_choice_counts,
)

import psychexp
from psychexp.analysis.comparison.held_out_predictions import HeldOutPredictions
from psychexp.analysis.comparison.model_comparison import ModelComparison
from psychexp.analysis.comparison.subject_posteriors import tabulate_posteriors
from psychexp.models.registry import RULES
from psychexp.protocol.planning.session_schedule import build_schedule_context
from psychexp.protocol.planning.validation import build_planner
from psychexp.protocol.schedules.informative import InformativeSchedule
from psychexp.protocol.schedules.schedule import Schedule, ScheduleContext
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.trial import TrialOutcome
from psychexp.stimuli.sets import StimulusSet
from psychexp.workflows.study import Study

INFORMATIVE_TRIAL_COUNTS = (10, 20, 40)
RANDOM_TRIAL_COUNTS = (10, 20, 40, 80, 160, 320)
CONFIDENCE_LEVEL = 0.95
VERDICT_SUBJECT_COUNT = 20
VERDICT_TRIAL_COUNT = 40


class InformativeSession(NamedTuple):
    """The test trials of one session. Each array has a value for each trial."""

    stimulus_indices: np.ndarray
    is_random: np.ndarray
    selection_times_s: np.ndarray


class SimulatedGroup(NamedTuple):
    """The observers of one kind, with the stimuli that each gets from the two schedules."""

    kind: ObserverKind
    responses: np.ndarray  # observers × stimuli; 1 for the second category, and otherwise 0
    sessions: list[InformativeSession]
    random_orders: list[np.ndarray]  # each observer's stimulus indices

    def select_observers(self, start: int, stop: int) -> "SimulatedGroup":
        """Return the group of the observers with indices from `start` to `stop` − 1."""
        rows = slice(start, stop)
        return SimulatedGroup(
            self.kind, self.responses[rows], self.sessions[rows], self.random_orders[rows]
        )

    def get_orders(self, schedule_name: str, trial_count: int | None = None) -> list[np.ndarray]:
        """Return each observer's first `trial_count` stimulus indices under a schedule."""
        if schedule_name == "random":
            return [order[:trial_count] for order in self.random_orders]
        return [session.stimulus_indices[:trial_count] for session in self.sessions]

    def count_choices(self, orders: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return observers × stimuli counts of positive choices and of trials, for `orders`."""
        stimulus_count = self.responses.shape[1]
        rows = [np.bincount(order, minlength=stimulus_count) for order in orders]
        trial_counts = np.array(rows, float)
        return self.responses * trial_counts, trial_counts


def load_protocol(stimuli: StimulusSet) -> ProtocolSettings:
    """Return the built-in protocol `informative`, as `init` adapts it to `stimuli`."""
    with tempfile.TemporaryDirectory() as directory:
        study = psychexp.init(Path(directory) / "study", stimuli.folder, "informative", seed=0)
        return Study(study).protocol


def simulate_session(
    protocol: ProtocolSettings,
    stimuli: StimulusSet,
    responses: np.ndarray,
    rng: np.random.Generator,
    create_schedule: Callable[[ScheduleContext], Schedule],
) -> InformativeSession:
    """Run one session, for an observer with fixed `responses` (0 or 1 for each stimulus)."""
    plan = build_planner(protocol, stimuli).plan_first_session("1", rng)
    schedule = create_schedule(build_schedule_context(protocol, plan, stimuli, 0))
    stimulus_names = pd.Index(stimuli.manifest.stimulus)
    history = []
    rows = []
    for _ in plan.trials:
        start_time = time.perf_counter()
        trial = schedule(history)
        selection_time_s = time.perf_counter() - start_time
        stimulus_index = stimulus_names.get_loc(trial.stimulus)
        outcome = TrialOutcome(
            phase=trial.phase,
            block=trial.block,
            stimulus=trial.stimulus,
            label=trial.label,
            conditions=trial.conditions,
            response=CATEGORIES[int(responses[stimulus_index])],
            rt=1.0,
            confidence=None,
        )
        history.append(outcome)
        if trial.phase == "test":
            is_random = trial.conditions["selection"] == "random"
            rows.append((stimulus_index, is_random, selection_time_s))
    columns = zip(*rows, strict=True)
    return InformativeSession(*map(np.array, columns))


def generate_kinds(
    stimuli: StimulusSet, observer_count: int, rng: np.random.Generator
) -> Iterator[ObserverKind]:
    """Yield each kind of observer. Any random stimulus effects are included in the evidence."""
    images = stimuli.pixels
    labels = stimuli.get_label_signs(CATEGORIES)
    # The features, and whether they are those of a default candidate.
    representations = {
        "pixels": (encode_pixels(images), True),
        "40 whitened components": (encode_whitened(images), True),
        "30 whitened components": (encode_whitened(images, 30), False),
        "other Gabor magnitudes": (encode_gabor(images), False),
    }
    for rule_name, rule in RULES_BY_NAME.items():
        family = FAMILY_BY_RULE[rule_name]
        evidence_by_representation = {}
        for representation, (features, is_listed) in representations.items():
            evidence = train_observers(rule, features, labels, rng, observer_count)
            evidence_by_representation[representation] = evidence
            yield ObserverKind(f"{rule_name} on {representation}", family, is_listed, evidence)
        stimulus_effects = rng.normal(size=len(labels))
        evidence = evidence_by_representation["pixels"] + stimulus_effects
        yield ObserverKind(f"{rule_name}, half of the signal", family, False, evidence)
    evidence = np.tile(labels + stimulus_effects, (observer_count, 1))
    yield ObserverKind("label and opinions", None, False, evidence)


def sample_random_order(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return shuffled stimulus indices whose labels alternate, so that every prefix is balanced."""
    indices_by_label = [np.flatnonzero(labels == label) for label in (-1, 1)]
    pair_count = min(map(len, indices_by_label))
    shuffled_indices = [rng.permutation(indices)[:pair_count] for indices in indices_by_label]
    return np.ravel(shuffled_indices, order="F")


def simulate_groups(stimuli: StimulusSet, observer_count: int, seed: int) -> list[SimulatedGroup]:
    """Return a group of `observer_count` observers for each kind."""
    rng = np.random.default_rng(seed)
    protocol = load_protocol(stimuli)
    labels = stimuli.get_label_signs(CATEGORIES)
    groups = []
    for kind in generate_kinds(stimuli, observer_count, rng):
        responses, _ = simulate_choice_counts(kind.evidence, rng, stimulus_fraction=1)
        sessions = [
            simulate_session(protocol, stimuli, row, rng, protocol.schedule.create_schedule)
            for row in responses
        ]
        random_orders = [sample_random_order(labels, rng) for _ in range(observer_count)]
        groups.append(SimulatedGroup(kind, responses, sessions, random_orders))
    return groups


def build_comparison(
    stimuli: StimulusSet, predictions: HeldOutPredictions, counts: tuple[np.ndarray, np.ndarray]
) -> ModelComparison:
    """Build the model comparison from the `counts` of positive choices and of trials."""
    labels = stimuli.get_label_signs(CATEGORIES)
    return ModelComparison.from_counts(predictions, labels, stimuli.groups, *counts)


def score_subjects(
    comparison: ModelComparison, true_family: str | None, trial_count: int
) -> dict[str, float]:
    """Return the rates of a correct likeliest family, and of a `best` with one wrong family."""
    candidates = comparison.predictions.candidates
    log_evidence = comparison.compute_log_evidence()
    # The posteriors' column `family` is empty for weak evidence, and every subject counts here.
    candidate_families = [candidate.family for candidate in candidates]
    family_evidence = pd.DataFrame(np.exp(log_evidence).T).groupby(candidate_families).sum()
    is_correct = family_evidence.idxmax() == true_family

    trial_counts = np.full(len(log_evidence), trial_count)
    posteriors = tabulate_posteriors(candidates, log_evidence, trial_counts, CONFIDENCE_LEVEL)
    is_wrong = []
    for credible_set in posteriors.best:
        families = {RULES[name].family for name in credible_set.split(", ") if name}
        is_wrong.append(len(families) == 1 and families != {true_family})
    return {"correct_rate": is_correct.mean(), "error_rate": np.mean(is_wrong)}


def print_rates(table: pd.DataFrame, column: str, title: str) -> None:
    """Print `column` in percent by schedule and trial count, for each kind and then pooled."""
    for index_column in ("kind", "is_listed"):
        rates = table.pivot_table(column, index_column, ["schedule", "trials"], sort=False)
        print(f"\n{title}\n{(100 * rates).round(1).to_string()}")


def measure_subjects(
    stimuli: StimulusSet, predictions: HeldOutPredictions, groups: list[SimulatedGroup]
) -> None:
    """Print the accuracy for single subjects. A shorter session is a prefix of a longer one."""
    rows = []
    for group in groups:
        kind = group.kind
        max_trial_count = len(group.random_orders[0])
        cases = [("informative", count) for count in INFORMATIVE_TRIAL_COUNTS]
        cases += [("random", count) for count in RANDOM_TRIAL_COUNTS if count <= max_trial_count]
        for schedule_name, trial_count in cases:
            counts = group.count_choices(group.get_orders(schedule_name, trial_count))
            comparison = build_comparison(stimuli, predictions, counts)
            row = {
                "kind": kind.name,
                "family": kind.family,
                "is_listed": kind.is_listed,
                "schedule": schedule_name,
                "trials": trial_count,
            }
            rows.append(row | score_subjects(comparison, kind.family, trial_count))
    table = pd.DataFrame(rows)
    print_rates(table.dropna(subset="family"), "correct_rate", "% whose likeliest family is right")
    print_rates(table, "error_rate", "% whose `best` names one family, and a wrong one")


def build_schedule_comparisons(
    stimuli: StimulusSet, predictions: HeldOutPredictions, group: SimulatedGroup
) -> dict[str, ModelComparison]:
    """Return the comparison for a study of `group` under each schedule."""
    informative_counts = group.count_choices(group.get_orders("informative"))
    random_trials = [session.stimulus_indices[session.is_random] for session in group.sessions]
    subject_indices = np.arange(len(group.sessions))
    informative_comparison = build_comparison(stimuli, predictions, informative_counts)
    informative_comparison = informative_comparison.attach_random_trials(
        *group.count_choices(random_trials), subject_indices
    )
    random_counts = group.count_choices(group.get_orders("random", VERDICT_TRIAL_COUNT))
    return {
        "informative": informative_comparison,
        "random": build_comparison(stimuli, predictions, random_counts),
    }


def classify_verdict(
    comparison: ModelComparison, true_family: str | None, rng: np.random.Generator
) -> str:
    """Return "right", "tie" or "wrong", or the verdict's outcome if it selects no family."""
    verdict, _ = comparison.compare_candidates(DEFAULT_SETTINGS.comparison, rng)
    final_verdict, _ = comparison.estimate_shares(verdict, CONFIDENCE_LEVEL, rng)
    families = final_verdict.families
    if not families:
        return verdict.outcome
    if families == [true_family]:
        return "right"
    return "tie" if true_family in families else "wrong"


def measure_verdicts(
    stimuli: StimulusSet, predictions: HeldOutPredictions, groups: list[SimulatedGroup]
) -> None:
    """Split each group into studies of `VERDICT_SUBJECT_COUNT`, and print their verdicts."""
    rng = np.random.default_rng(0)
    rows = []
    for group in groups:
        study_count = len(group.sessions) // VERDICT_SUBJECT_COUNT
        for study_index in range(study_count):
            start = study_index * VERDICT_SUBJECT_COUNT
            subjects = group.select_observers(start, start + VERDICT_SUBJECT_COUNT)
            comparisons = build_schedule_comparisons(stimuli, predictions, subjects)
            for schedule_name, comparison in comparisons.items():
                outcome = classify_verdict(comparison, group.kind.family, rng)
                rows.append((group.kind.name, schedule_name, outcome))
    table = pd.DataFrame(rows, columns=["kind", "schedule", "outcome"])
    print(f"\nVerdicts of studies with {VERDICT_SUBJECT_COUNT} subjects")
    print(pd.crosstab(table.kind, [table.schedule, table.outcome]).to_string())


def measure_speed(seed: int) -> None:
    """Print the time to select a stimulus, with 84 variants of 21 candidates.

    The time does not depend on the decision values, so they are random.
    """
    stimuli = load_stimuli("generated", 2000)
    rng = np.random.default_rng(seed)
    decision_values = [
        rng.normal(size=(variant_count, len(RULES), len(stimuli))) for variant_count in (3, 6, 3)
    ]
    families = [rule.family for rule in RULES.values()]
    protocol = load_protocol(stimuli)
    random_fraction = protocol.schedule.random_share

    def create_schedule(context: ScheduleContext) -> Schedule:
        return InformativeSchedule(context, decision_values, families, random_fraction)

    times_s = []
    for responses in rng.integers(2, size=(10, len(stimuli))):
        session = simulate_session(protocol, stimuli, responses, rng, create_schedule)
        times_s.extend(session.selection_times_s[~session.is_random])
    print(
        f"Selection among {len(stimuli):,} stimuli: median {1000 * np.median(times_s):.1f} ms,"
        f" maximum {1000 * max(times_s):.1f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=["subjects", "verdicts", "speed"])
    parser.add_argument("--set", choices=["generated", "london"], default="generated")
    parser.add_argument("--count", type=int, default=200, help="The number of generated faces.")
    parser.add_argument("--observers", type=int, default=60, help="The number of each kind.")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if "subjects" in options.jobs or "verdicts" in options.jobs:
        stimuli = load_stimuli(options.set, options.count)
        predictions = train_default_candidates(stimuli)
        groups = simulate_groups(stimuli, options.observers, options.seed)
        if "subjects" in options.jobs:
            measure_subjects(stimuli, predictions, groups)
        if "verdicts" in options.jobs:
            measure_verdicts(stimuli, predictions, groups)
    if "speed" in options.jobs:
        measure_speed(options.seed)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
