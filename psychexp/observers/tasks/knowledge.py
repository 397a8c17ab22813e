"""One observer's knowledge of the categories, from training before the session or from feedback."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psychexp.errors import UserError
from psychexp.formatting import format_list, join_with_conjunction
from psychexp.models.learners import Learner, RefittingLearner, SustainLearner
from psychexp.models.multiclass import NO_CLASS, cross_fit_classes
from psychexp.models.registry import MULTICLASS_RULE_NAMES
from psychexp.models.rule import Rule
from psychexp.models.space import build_pca_space
from psychexp.observers.experience import get_fold_count
from psychexp.observers.observer import GUESS_OBSERVER_NAME
from psychexp.observers.tasks.noisy_images import NoisyImageClassifier
from psychexp.observers.tasks.stages import GUMBEL_SCALE
from psychexp.observers.tasks.stimuli import ObserverStimuli

# The indices of the categories that call for each option.
CategoryGroups = tuple[tuple[int, ...], ...]

_HALF_STRENGTH_TRIALS = 5  # of feedback for each category


class PretrainedEvidence(NamedTuple):
    """A trained rule's evidence for each row of the stimulus space."""

    evidence: np.ndarray  # rows × options
    answer_indices: np.ndarray  # the correct option of each row that was trained on, or else −1


class CategoryKnowledge:
    """A rule on the stimuli, which is shared by all the phases of one subject."""

    def __init__(
        self,
        rule: Rule,
        stimuli: ObserverStimuli,
        categories: Sequence[str],
        training_fraction: float,
        max_trial_count: int,
        rng: np.random.Generator,
    ) -> None:
        self._rule = rule
        self._stimuli = stimuli
        self._categories = categories
        self._fold_count = get_fold_count(training_fraction)
        self._max_trial_count = max_trial_count
        self._rng = rng
        self._seed = int(rng.integers(2**32))
        self._pretrained_evidence: dict[CategoryGroups, np.ndarray] = {}
        self._learner: Learner | None = None
        self._feedback_count = 0

    @property
    def has_calibrated_evidence(self) -> bool:
        """Whether the learner chooses by its own rule, as SUSTAIN does on nominal dimensions."""
        return self._rule.name == "sustain" and self._stimuli.nominal_codes is not None

    def validate_class_count(self, groups: CategoryGroups) -> None:
        """Raise `UserError` if the rule cannot tell all of `groups` apart."""
        if len(groups) > 2 and not self._rule.compute_class_evidence:
            names = join_with_conjunction([*MULTICLASS_RULE_NAMES, GUESS_OBSERVER_NAME], "or")
            raise UserError(
                f"The {self._rule.name} observer separates 2 categories, but this task has"
                f" {len(groups)}: {self._format_groups(groups)}. Use the observer {names}."
            )

    def pretrain_rule(self, groups: CategoryGroups) -> PretrainedEvidence:
        """Return the evidence for `groups`, of a rule that has not learned the judged identity.

        Raises `UserError` if the rule cannot separate them, or if the training set lacks one.
        """
        self.validate_class_count(groups)
        classes = groups
        if self._rule.compute_class_evidence:
            classes = tuple((category,) for group in groups for category in group)
        classes = tuple(sorted(classes))
        if classes not in self._pretrained_evidence:
            self._pretrained_evidence[classes] = self._cross_fit(classes)
        class_evidence = self._pretrained_evidence[classes]
        columns = [
            class_evidence[:, [members[0] in group for members in classes]].max(axis=1)
            for group in groups
        ]
        return PretrainedEvidence(np.column_stack(columns), self._get_group_indices(groups))

    def create_noisy_classifier(self) -> NoisyImageClassifier:
        """Return the pretrained rule for images with noise."""
        stimuli = self._stimuli
        return NoisyImageClassifier(
            self._rule,
            stimuli.noisy_encoder,
            stimuli.training_classes,
            self._fold_count,
            self._seed,
        )

    def reset_learning(self) -> None:
        """Forget all feedback."""
        self._learner = None
        self._feedback_count = 0

    def learn_label(self, row: int, category_index: int) -> None:
        """Learn the category of the stimulus `row` from feedback."""
        self._get_learner().learn_label(self._get_learner_row(row), category_index)
        self._feedback_count += 1

    def compute_learned_evidence(self, row: int, groups: CategoryGroups) -> np.ndarray:
        """Return the evidence for each of `groups`, given the feedback so far."""
        categories = [category for group in groups for category in group]
        evidence = self._get_learner().compute_evidence(self._get_learner_row(row), categories)
        if len(categories) > len(groups):
            starts = np.cumsum([0, *map(len, groups[:-1])])
            evidence = np.maximum.reduceat(evidence, starts)
        if self._rule.name == "sustain":
            return GUMBEL_SCALE * evidence  # reproduces its choice probabilities at a noise of 1
        # A refitted rule is at its best after few trials, so its evidence grows with practice.
        half_strength_count = _HALF_STRENGTH_TRIALS * len(self._categories)
        return evidence * self._feedback_count / (self._feedback_count + half_strength_count)

    def _get_learner_row(self, row: int) -> int:
        """Return the learner's index of `row`. No transform changes a nominal dimension."""
        return row if self._stimuli.nominal_codes is None else row % self._stimuli.image_count

    def _get_learner(self) -> Learner:
        if self._learner is None:
            self._learner = self._create_learner()
        return self._learner

    def _create_learner(self) -> Learner:
        codes = self._stimuli.nominal_codes
        space = self._stimuli.space
        sizes = (len(self._categories), self._max_trial_count)
        if self._rule.name == "sustain":
            if codes is None:
                return SustainLearner.from_space(space, *sizes)
            return SustainLearner.from_nominal_codes(codes, *sizes)
        if codes is not None:
            items = codes[: self._stimuli.image_count]
            space = build_pca_space(np.hstack([np.eye(row.max() + 1)[row] for row in items.T]))
        return RefittingLearner(self._rule, space, self._seed)

    def _cross_fit(self, classes: CategoryGroups) -> np.ndarray:
        class_indices = self._get_group_indices(classes)
        evidence = cross_fit_classes(
            self._rule,
            self._stimuli.space,
            class_indices,
            len(classes),
            self._fold_count,
            self._rng,
        )
        if np.isnan(evidence).any():
            raise UserError(
                f"The {self._rule.name} observer needs labelled images of at least two identities"
                f" in each of {self._format_groups(classes)}. Give `stimuli prepare` some --labels,"
                f" or use the observer `{GUESS_OBSERVER_NAME}`."
            )
        return evidence

    def _get_group_indices(self, groups: CategoryGroups) -> np.ndarray:
        """Return for each row the index of the group that has its training label, or NO_CLASS."""
        group_indices = np.full(len(self._stimuli.training_classes), NO_CLASS)
        for index, group in enumerate(groups):
            group_indices[np.isin(self._stimuli.training_classes, group)] = index
        return group_indices

    def _format_groups(self, groups: CategoryGroups) -> str:
        return format_list(self._categories[category] for group in groups for category in group)
