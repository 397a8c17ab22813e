"""Simulate a study's design for the rates at which its analyses recover each rule."""

import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from psychexp.analysis.candidates import get_candidate_rules
from psychexp.analysis.comparison.held_out_predictions import HeldOutPredictions, train_candidates
from psychexp.analysis.data.choices import MIN_IDENTITIES_PER_CATEGORY
from psychexp.analysis.results import Results
from psychexp.analysis.simulation.observer_pool import train_observers
from psychexp.analysis.simulation.recovery import (
    RecoveryDesign,
    add_recovery,
    run_recovery_study,
)
from psychexp.errors import UnavailableError
from psychexp.models.rule import Rule
from psychexp.observers.observer import GUESS_OBSERVER_NAME
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.transformed_set import find_weakest_transform
from psychexp.representations import PIXELS
from psychexp.representations.spaces import Spaces
from psychexp.seeds import make_rng
from psychexp.workflows.recovery.request import RecoveryRequest
from psychexp.workflows.study import Study
from psychexp.workflows.task_runner import (
    Runner,
    Tasks,
    make_batch_tasks,
    split_into_batches,
)

MIN_POOL_SIZE = 50  # of observers for each rule


def is_single_binary_task(protocol: ProtocolSettings) -> bool:
    """Return whether every trial samples an image of the set's two categories, to classify it."""
    has_sampled_trials = not (protocol.phases or protocol.trials.table or protocol.has_noise)
    is_binary = len(protocol.categories) == 2 and protocol.task.is_binary_classification
    return has_sampled_trials and is_binary


def simulate_rule_recovery(
    request: RecoveryRequest,
    study_counts: Mapping[str, int],
    models: Mapping[str, Any] | None,
    results: Results,
) -> None:
    """Add to `results` how often each method names each generating rule.

    `study_counts` has the number of studies of each rule, for each method to be tested.
    """
    study = request.study
    registry = request.registry
    if not is_single_binary_task(study.protocol):
        raise UnavailableError(
            "Rule recovery is for a design that only sorts images into two categories, without"
            " phases, noise or a trial table. For this design, use `simulate` and `analyze`."
        )
    rules = get_candidate_rules(study.analysis, models)
    labels = study.stimuli.get_label_signs(study.protocol.categories)
    if min((labels < 0).sum(), (labels > 0).sum()) < MIN_IDENTITIES_PER_CATEGORY:
        raise UnavailableError(
            f"Recovery needs at least {MIN_IDENTITIES_PER_CATEGORY} labelled images of each"
            " category."
        )
    spaces = registry.build_spaces([request.representation, *registry.compared_names])
    compared_names, unavailable_reasons = spaces.check_availability(registry.compared_names)
    if not compared_names:
        raise UnavailableError(
            f"No representation is left to compare. {' '.join(unavailable_reasons.values())}"
        )
    max_size = request.sample_sizes[-1]
    pool_size = max(MIN_POOL_SIZE, max_size)
    # Nothing shows whether the code of a user's classifier has changed, so its work is not reused.
    unique_key = models and uuid.uuid4()
    with request.open_runner(spaces, pool_size, compared_names, unique_key) as run_tasks:
        predictions, pools = _train_rules_and_observers(
            request, run_tasks, rules, spaces, compared_names, pool_size
        )
        trial_counts = _count_planned_trials(study, max_size, request.seed)
        pixel_space = spaces.get_stimulus_space(PIXELS)
        design = RecoveryDesign(
            pixel_space, labels, trial_counts, predictions, study.analysis, request.seed
        )
        cases = [("comparison", size) for size in request.sample_sizes]
        cases.append(("published", max_size))
        generating_rules = [*(rule.name for rule in rules), GUESS_OBSERVER_NAME]
        tasks: Tasks = {}
        for (method, size), (index, rule_name) in product(cases, enumerate(generating_rules)):
            if method not in study_counts:
                continue
            run_study = partial(
                run_recovery_study, design, pools.get(index, []), method, rule_name, size
            )
            tasks |= make_batch_tasks(f"{method}-{index}-{size}", run_study, study_counts[method])
        rows = [row for batch in run_tasks(tasks, "Simulating studies").values() for row in batch]
    add_recovery(pd.DataFrame(rows), rules, results)
    results.summary["studies"] = max(study_counts.values())
    if "published" in study_counts:
        results.summary["published_studies"] = study_counts["published"]
    results.summary["representations"] = compared_names
    results.problems += [
        f"{name} is left out. {reason}" for name, reason in unavailable_reasons.items()
    ]
    if study.protocol.schedule.is_adaptive:
        results.summary["sentence"] += " This is for a random plan: the schedule is not run here."


def _train_rules_and_observers(
    request: RecoveryRequest,
    run_tasks: Runner,
    rules: list[Rule],
    spaces: Spaces,
    compared_names: Sequence[str],
    pool_size: int,
) -> tuple[HeldOutPredictions, dict[int, list[tuple[np.ndarray, float]]]]:
    """Return the candidates' held-out predictions, and each rule's observers by its index."""
    study = request.study
    labels = study.stimuli.get_label_signs(study.protocol.categories)
    tasks: Tasks = {}
    for index, name in enumerate(compared_names):
        space, training_labels = spaces.get_training_data(name, labels)
        tasks[f"values-{index}"] = partial(
            train_candidates, rules, space, training_labels, study.analysis, 1
        )
    space, training_labels = spaces.get_training_data(request.representation, labels)
    arguments = space, training_labels, len(labels), request.experience, request.seed
    batches = split_into_batches(pool_size)
    for (index, rule), batch in product(enumerate(rules), batches):
        tasks[f"pool-{index}-{batch.start}"] = partial(train_observers, rule, *arguments, batch)
    outputs = run_tasks(tasks, "Training rules and observers")

    outputs_by_name = {
        name: outputs[f"values-{index}"] for index, name in enumerate(compared_names)
    }
    pools = {
        index: [
            (np.array(evidence), d_prime)
            for batch in batches
            for evidence, d_prime in outputs[f"pool-{index}-{batch.start}"]
        ]
        for index in range(len(rules))
    }
    return HeldOutPredictions.from_arrays(rules, outputs_by_name, len(labels)), pools


def _count_planned_trials(study: Study, subject_count: int, seed: int) -> np.ndarray:
    """Return subjects × stimuli: the test trials in the least transformed condition.

    The main model comparison uses those trials.
    """
    protocol = study.protocol
    planner = study.make_planner()
    transforms = {
        tuple(conditions.values()): protocol.get_image_transform(conditions)
        for conditions in protocol.all_conditions
    }
    baseline = find_weakest_transform(transforms.values())
    cells = {cell for cell, transform in transforms.items() if transform == baseline}
    stimulus_names = pd.Index(study.labels)
    counts = np.zeros((subject_count, len(stimulus_names)))
    for index in range(subject_count):
        plan = planner.plan_first_session(str(index), make_rng(seed, "plan", index))
        trials = [trial for trial in plan.trials if trial.phase == "test" and trial.cell in cells]
        stimulus_indices = stimulus_names.get_indexer([trial.stimulus for trial in trials])
        np.add.at(counts[index], stimulus_indices, protocol.trials.sessions)
    return counts
