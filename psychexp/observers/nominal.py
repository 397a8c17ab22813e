"""Observers that learn a small category structure from its nominal dimensions."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from psychexp.models.rule import Rule
from psychexp.models.space import build_pca_space
from psychexp.models.sustain.equations import create_network, run_trials
from psychexp.models.sustain.nominal import SIX_TYPES_PARAMETERS

_MIN_PROBABILITY = 1e-9
_MIN_MARGIN = 1e-9  # of a decision value that counts as correct
_MIN_RMS = 1e-6  # keeps a divisor above 0


def create_nominal_learner(
    rule: Rule, codes: np.ndarray, labels: np.ndarray, trial_count: int, rng: np.random.Generator
) -> Callable[[int], float]:
    """Return a function that gives the evidence for a stimulus row, and then learns its label.

    `codes` is items × dimensions, and `labels` is −1, +1, or 0 for none. The evidence is scaled
    for a decision noise of 1.
    """
    learner: _SustainLearner | _RefittingLearner
    if rule.name == "sustain":
        learner = _SustainLearner(codes, labels, trial_count)
    else:
        learner = _RefittingLearner(rule, codes, labels, int(rng.integers(2**32)))
    # Further rows are the same items under other transforms, which change no dimension.
    return lambda row: learner.observe_item(row % len(codes))


class _SustainLearner:
    """SUSTAIN with the published parameters. Its evidence reproduces its choice probabilities."""

    def __init__(self, codes: np.ndarray, labels: np.ndarray, trial_count: int) -> None:
        self._labels = labels
        label_codes = np.where(labels == 0, np.nan, labels > 0)
        self._stimuli = np.column_stack([codes, label_codes])
        level_counts = np.append(codes.max(axis=0) + 1, 2).astype(np.int64)
        self._network = create_network(level_counts, trial_count)

    def observe_item(self, item: int) -> float:
        """Return the evidence for `item`, and then learn its label if it has one."""
        learning_trial_count = 1 if self._labels[item] else 0
        trace = run_trials(
            self._network,
            self._stimuli,
            np.array([item]),
            learning_trial_count,
            SIX_TYPES_PARAMETERS,
        )
        probability = np.clip(trace.probabilities[0, 1], _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        return float(ndtri(probability))


class _RefittingLearner:
    """A rule that is refitted after each new item.

    Its evidence grows as the square root of the mean number of presentations per item.
    """

    def __init__(self, rule: Rule, codes: np.ndarray, labels: np.ndarray, seed: int) -> None:
        self._rule = rule
        self._labels = labels
        self._seed = seed
        one_hot_columns = [np.eye(dimension.max() + 1)[dimension] for dimension in codes.T]
        self._space = build_pca_space(np.hstack(one_hot_columns))
        self._feedback_counts = np.zeros(len(codes))
        self._decision_values = np.zeros(len(codes))

    def observe_item(self, item: int) -> float:
        """Return the evidence for `item`, and then learn its label if it has one."""
        evidence = self._decision_values[item] * math.sqrt(self._feedback_counts.mean())
        if self._labels[item]:
            self._feedback_counts[item] += 1
            if self._feedback_counts[item] == 1:
                self._refit_rule()
        return float(evidence)

    def _refit_rule(self) -> None:
        """Update the decision values, scaled to an RMS of 1, once both categories have occurred."""
        training_items = np.flatnonzero(self._feedback_counts)
        labels = self._labels[training_items]
        has_one_category = abs(labels.sum()) == len(labels)
        if has_one_category:
            return
        all_items = np.arange(len(self._labels))
        values_by_setting = np.vstack(
            [
                self._rule.compute_decision_values(
                    self._space, training_items, labels, all_items, [setting], self._seed
                )
                for setting in self._rule.grid
            ]
        )
        # The same items recur, so the best hyperparameter is the one that fits the training items.
        is_correct = values_by_setting[:, training_items] * labels > _MIN_MARGIN
        values = np.nan_to_num(values_by_setting[is_correct.sum(axis=1).argmax()])
        rms = np.sqrt(np.mean(values**2))
        self._decision_values = values / max(rms, _MIN_RMS)
