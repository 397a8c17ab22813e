"""Train the observers that simulated studies sample their subjects from."""

from itertools import cycle

import numpy as np

from psychexp.models.rule import Rule
from psychexp.models.space import StimulusSpace
from psychexp.models.validation import make_splits, predict_with_tuned_rules, tune_slow_rules
from psychexp.observers.experience import convert_to_evidence, get_fold_count
from psychexp.seeds import make_rng


def train_observers(
    rule: Rule,
    space: StimulusSpace,
    labels: np.ndarray,
    stimulus_count: int,
    experience: float,
    seed: int,
    observer_indices: range,
) -> list[tuple[np.ndarray, float]]:
    """Return, for each of `observer_indices`, the evidence for the study's stimuli and the d′.

    The study's stimuli are the first `stimulus_count` rows of `space`. If `rule` is slow to
    tune, the observers share the hyperparameters of one set of folds.
    """
    fold_count = get_fold_count(experience)
    tuning_rng = make_rng(seed, "tuning", rule.name, observer_indices.start)
    tuned_rules = cycle(
        tune_slow_rules([rule], space, labels, train_indices, tuning_rng)
        for train_indices, _ in make_splits(labels, space.groups, fold_count, tuning_rng)
    )
    observers = []
    for index in observer_indices:
        rng = make_rng(seed, "learner", rule.name, index)
        decision_values = np.full(len(labels), np.nan)
        if folds := make_splits(labels, space.groups, fold_count, rng):
            (decision_values,) = predict_with_tuned_rules(tuned_rules, space, labels, folds, rng)
        evidence, d_prime = convert_to_evidence(rule, decision_values, labels)
        observers.append((evidence[:stimulus_count], d_prime))
    return observers
