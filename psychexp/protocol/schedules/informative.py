"""The schedule that selects the stimuli which best discriminate between model families."""

from collections import Counter
from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from psychexp.errors import UserError
from psychexp.formatting import format_list, join_with_conjunction
from psychexp.protocol.factors import Cell
from psychexp.protocol.schedules.schedule import Schedule, ScheduleContext, ScheduleSettings
from psychexp.protocol.selection import INFORMATIVE, RANDOM, SELECTION, set_selection_method
from psychexp.protocol.trial import PlannedTrial, Trial, TrialOutcome
from psychexp.stimuli.sets import StimulusSet

MAX_IMBALANCE = 4  # between the two categories' counts of selected stimuli in a cell
MIN_IDENTITIES = 4  # of each category, to train the rules


class InformativeScheduleSettings(ScheduleSettings):
    """`[schedule]` with `kind = "informative"`."""

    kind: Literal["informative"] = "informative"
    random_share: float = Field(default=0.2, ge=0, lt=1)
    representations: tuple[str, ...] = Field(default=("pixels", "whitened", "gabor"), min_length=1)
    models: tuple[str, ...] | None = Field(default=None, min_length=2)
    is_adaptive: ClassVar[bool] = True

    @property
    def condition_names(self) -> tuple[str, ...]:
        return (SELECTION,)

    def get_model_families(self) -> dict[str, str]:
        """Return the family of each of `models`, or of every rule if that is unset."""
        from psychexp.models.registry import RULES, select_rules

        return {rule.name: rule.family for rule in select_rules(self.models or RULES)}

    def validate_stimuli(
        self, stimuli: StimulusSet, categories: tuple[str, ...], test_trial_count: int
    ) -> None:
        from psychexp.representations import REPRESENTATIONS

        if unknown_names := sorted(set(self.representations) - set(REPRESENTATIONS)):
            raise UserError(
                f"protocol.toml: schedule.representations names {format_list(unknown_names)}."
                f" Choose from {format_list(REPRESENTATIONS, 20)}."
            )
        family_names = set(self.get_model_families().values())
        if len(family_names) < 2:
            raise UserError(
                "protocol.toml: the informative schedule discriminates between model families, but"
                f" all of schedule.models are {format_list(family_names)} rules. Add one of another"
                " family."
            )
        signs = stimuli.get_label_signs(categories)
        identity_counts = [len(set(stimuli.groups[signs == sign])) for sign in (-1, 1)]
        if min(identity_counts) < MIN_IDENTITIES:
            raise UserError(
                f"The informative schedule trains its rules on {MIN_IDENTITIES} or more identities"
                f" of each category, but manifest.csv has {identity_counts[0]} {categories[0]} and"
                f" {identity_counts[1]} {categories[1]}. Use a larger labelled set."
            )

    def describe(self) -> str:
        models = join_with_conjunction(self.get_model_families())
        representations = join_with_conjunction(self.representations)
        return (
            f"About {self.random_share:.0%} of the test images were random. Each other one was the"
            " least shown image whose response had the most mutual information with the family of"
            f" the subject's rule, under a posterior over {models} on {representations}, with"
            " slope, bias and the weight of the true label as nuisances. Neither category could"
            f" lead by more than {MAX_IMBALANCE} such images."
        )

    def create_schedule(self, context: ScheduleContext) -> Schedule:
        from psychexp.representations.hypotheses import load_or_train_hypotheses

        model_families = self.get_model_families()
        signs = context.stimuli.get_label_signs(context.categories)
        decision_values = load_or_train_hypotheses(
            context.stimuli, signs, list(model_families), self.representations
        )
        return InformativeSchedule(
            context, decision_values, list(model_families.values()), self.random_share
        )


def _select_random_trials(trials: Sequence[PlannedTrial], random_fraction: float) -> set[int]:
    """Return the indices of the trials that keep their planned stimulus.

    They are all practice trials, and evenly spaced test trials within each cell and category.
    """
    random_indices = set()
    strata: dict[tuple[Cell, str], list[int]] = {}
    for index, trial in enumerate(trials):
        if trial.phase == "test":
            strata.setdefault((trial.cell, trial.label), []).append(index)
        else:
            random_indices.add(index)
    min_count = 1 if random_fraction > 0 else 0
    for indices in strata.values():
        count = max(round(random_fraction * len(indices)), min_count)
        random_indices.update(
            indices[int((rank + 0.5) * len(indices) / count)] for rank in range(count)
        )
    return random_indices


def _find_eligible_stimuli(
    context: ScheduleContext, signs: np.ndarray, practice_indices: list[int]
) -> np.ndarray:
    """Return a mask of the labelled stimuli that are no adaptor and have no practised identity."""
    stimuli = context.stimuli
    is_practice_identity = np.isin(stimuli.groups, stimuli.groups[practice_indices])
    is_adaptor = stimuli.manifest.stimulus.isin(context.adaptors).to_numpy()
    return (signs != 0) & ~is_practice_identity & ~is_adaptor


def _encode_column_levels(context: ScheduleContext) -> np.ndarray:
    """Return a code for each stimulus's combination of values in the factors' manifest columns."""
    manifest = context.stimuli.manifest
    columns = [factor.column for factor in context.factors if factor.column]
    if not columns:
        return np.zeros(len(manifest))
    return manifest.groupby(columns, dropna=False).ngroup().to_numpy()


class InformativeSchedule:
    """Selects the stimulus whose response has the most mutual information with the model family.

    The stimuli of the random trials are reserved first, so that they remain an unbiased sample.
    """

    def __init__(
        self,
        context: ScheduleContext,
        decision_values: Sequence[np.ndarray],
        rule_families: Sequence[str],
        random_fraction: float,
    ) -> None:
        """`decision_values` has an array of variants × rules × stimuli for each representation."""
        from psychexp.stats.informative import RuleGrid

        plan = context.plan
        self._context = context
        self._random_indices = _select_random_trials(plan.trials, random_fraction)
        self._names = context.stimuli.manifest.stimulus.tolist()
        self._stimulus_indices = {name: index for index, name in enumerate(self._names)}
        self._signs = context.stimuli.get_label_signs(context.categories)

        hypotheses = np.vstack(decision_values).reshape(-1, len(self._names))
        hypothesis_families = np.resize(rule_families, len(hypotheses))
        # As in the analysis, a candidate's prior is divided among its variants.
        priors = [np.full(values[..., 0].size, 1 / len(values)) for values in decision_values]
        self._grid = RuleGrid(hypotheses, self._signs, hypothesis_families, np.concatenate(priors))

        practice_indices = [
            self._stimulus_indices[name] for name in plan.get_stimulus_names("practice")
        ]
        self._is_eligible = _find_eligible_stimuli(context, self._signs, practice_indices)
        self._level_codes = _encode_column_levels(context)
        reserved_indices = [
            self._stimulus_indices[plan.trials[index].stimulus] for index in self._random_indices
        ]
        self._reserved_counts = np.bincount(reserved_indices, minlength=len(self._names))
        self._reset_state()

    def _reset_state(self) -> None:
        self._posterior = self._grid.prior
        self._presentation_counts = self._reserved_counts.copy()
        self._imbalances = Counter[Cell]()  # the second category's count minus the first's
        self._history: list[TrialOutcome] = []

    def _update_state(self, history: Sequence[TrialOutcome]) -> None:
        """Process the new outcomes of `history`, or all if it does not extend the previous one."""
        if list(history[: len(self._history)]) != self._history:
            self._reset_state()
        start = len(self._history)
        for trial_index, outcome in enumerate(history[start:], start):
            stimulus_index = self._stimulus_indices[outcome.stimulus]
            sign = int(self._signs[stimulus_index])
            if trial_index not in self._random_indices:
                self._presentation_counts[stimulus_index] += 1
                self._imbalances[self._context.plan.trials[trial_index].cell] += sign
            if outcome.phase == "test" and outcome.response and sign:
                is_positive = outcome.response == self._context.categories[1]
                self._posterior = self._grid.update_posterior(
                    self._posterior, stimulus_index, is_positive
                )
            self._history.append(outcome)

    def _find_candidates(self, planned_trial: PlannedTrial) -> np.ndarray:
        """Return the indices of the least presented stimuli that `planned_trial` can show.

        They keep the categories within `MAX_IMBALANCE`, if any stimulus does.
        """
        level_code = self._level_codes[self._stimulus_indices[planned_trial.stimulus]]
        candidates = np.flatnonzero(self._is_eligible & (self._level_codes == level_code))
        if not len(candidates):
            return candidates
        imbalances = np.abs(self._imbalances[planned_trial.cell] + self._signs[candidates])
        is_balanced = imbalances <= MAX_IMBALANCE
        if is_balanced.any():
            candidates = candidates[is_balanced]
        presentation_counts = self._presentation_counts[candidates]
        return candidates[presentation_counts == presentation_counts.min()]

    def __call__(self, history: Sequence[TrialOutcome]) -> Trial:
        """Return the trial that follows `history`."""
        self._update_state(history)
        index = len(history)
        if index not in self._random_indices:
            candidates = self._find_candidates(self._context.plan.trials[index])
            if len(candidates):
                information = self._grid.compute_information(self._posterior, candidates)
                stimulus = self._names[candidates[information.argmax()]]
                return set_selection_method(
                    self._context.create_trial(index, stimulus), INFORMATIVE
                )
        return set_selection_method(self._context.create_trial(index), RANDOM)
