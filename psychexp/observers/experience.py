"""Train an observer's rule, either before the session or from feedback during it."""

import numpy as np

from psychexp.errors import UserError
from psychexp.models.rule import Rule
from psychexp.models.space import StimulusSpace
from psychexp.models.sustain import continuous
from psychexp.models.sustain.equations import SustainParameters, simulate_learners
from psychexp.models.validation import cross_fit, tune_and_predict
from psychexp.observers.observer import compute_evidence_scale

REFIT_INTERVAL = 8  # in trials


def get_fold_count(training_fraction: float) -> int:
    """Return the number of folds with which cross-fitting trains on `training_fraction`.

    Raises `UserError` if `training_fraction` is outside [0.5, 0.95].
    """
    if not 0.5 <= training_fraction <= 0.95:
        raise UserError(f"experience must be a share from 0.5 to 0.95, not {training_fraction}.")
    return round(1 / (1 - training_fraction))


def compute_pretrained_evidence(
    rule: Rule,
    space: StimulusSpace,
    labels: np.ndarray,
    training_fraction: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """Return the evidence for each stimulus, and the d′ that `rule` reaches without noise.

    Each value comes from `rule` trained on a random `training_fraction` of the stimuli that
    excludes that stimulus. `labels` is −1, +1, or 0 for none.

    Raises `UserError` if a training set lacks one of the categories.
    """
    decision_values = cross_fit([rule], space, labels, get_fold_count(training_fraction), rng)[0]
    return convert_to_evidence(rule, decision_values, labels)


def convert_to_evidence(
    rule: Rule, decision_values: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the held-out `decision_values` in SDs within a category, and their d′.

    Raises `UserError` if a value is NaN, which means that its training set lacked a category.
    """
    if np.isnan(decision_values).any():
        raise UserError(
            f"The {rule.name} observer needs labelled images of both categories to learn from. "
            "Give `stimuli prepare` some --labels, or use the observer `guess`."
        )
    sd, d_prime = compute_evidence_scale(decision_values, labels)
    return decision_values / sd, d_prime


class FeedbackLearner:
    """An observer without prior training, which learns only from the feedback so far.

    A simulation of the `planned_indices` sets the scale of its evidence. Those decision values are
    reused for as long as the session follows the plan.
    """

    def __init__(
        self,
        rule: Rule,
        space: StimulusSpace,
        labels: np.ndarray,
        planned_indices: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._rule = rule
        self._space = space
        self._labels = labels
        self._rng = rng
        self._sequence = planned_indices.copy()  # the stimuli presented so far, then those planned
        self._feedback_count = 0
        self._is_on_plan = True
        self._planned_values = self._compute_decision_values(range(len(planned_indices)))
        self._sd, self.d_prime = compute_evidence_scale(
            self._planned_values, labels[planned_indices]
        )

    def observe_stimulus(self, stimulus_index: int) -> float:
        """Return the evidence for a stimulus, and then learn its label if it has one."""
        trial_index = self._feedback_count
        if stimulus_index != self._sequence[trial_index]:
            self._is_on_plan = False
        self._sequence[trial_index] = stimulus_index
        if self._is_on_plan:
            decision_values = self._planned_values
        else:
            decision_values = self._compute_decision_values(range(trial_index, trial_index + 1))
        if self._labels[stimulus_index]:
            self._feedback_count += 1
        return decision_values.item(trial_index) / self._sd

    def _compute_decision_values(self, trial_indices: range) -> np.ndarray:
        """Return the rule's value on every trial, trained on the trials before it.

        Only the entries at `trial_indices` are valid.
        """
        if self._rule.name == "sustain":
            return self._replay_sustain()
        decision_values = np.zeros(len(self._sequence))
        first_refit = max(trial_indices.start // REFIT_INTERVAL, 1) * REFIT_INTERVAL
        for start in range(first_refit, trial_indices.stop, REFIT_INTERVAL):
            training_indices = np.unique(self._sequence[:start])
            training_labels = self._labels[training_indices]
            has_one_category = abs(training_labels.sum()) == len(training_labels)
            if has_one_category:
                continue
            interval = slice(start, start + REFIT_INTERVAL)
            test_indices = self._sequence[interval]
            decision_values[interval] = tune_and_predict(
                [self._rule],
                self._space,
                training_indices,
                training_labels,
                test_indices,
                self._rng,
            )[0]
        return decision_values

    def _replay_sustain(self) -> np.ndarray:
        """Return SUSTAIN's decision value on every trial, as it learns after each."""
        trial_count = len(self._sequence)
        codes = self._space.codes[self._sequence]
        levels, stimuli = continuous.DEFAULT_ENCODING.encode_stimuli(
            codes, self._labels[self._sequence] > 0
        )
        order = np.arange(trial_count)[None]
        parameters = SustainParameters()
        trace = simulate_learners(
            levels, stimuli, order, trial_count, parameters, continuous.ACTIVATION_DTYPE
        )
        return continuous.compute_choice_evidence(trace)
