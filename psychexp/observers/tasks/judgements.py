"""The evidence that an observer takes from a trial, for each kind of task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psychexp.observers.tasks import impressions
from psychexp.observers.tasks.knowledge import (
    CategoryGroups,
    CategoryKnowledge,
    PretrainedEvidence,
)
from psychexp.observers.tasks.stimuli import NO_ANSWER, NO_ROW, ObserverStimuli, Percept
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.tasks import Task

SAME = "same"


class EvidenceSource(Enum):
    """Where the evidence of a judgement comes from."""

    NOTHING = auto()
    PRETRAINED_RULE = auto()
    LEARNED_RULE = auto()
    DISTANCE = auto()
    IMPRESSION = auto()
    NOISY_PIXELS = auto()


class Judgement(NamedTuple):
    """How an observer evaluates the trials of one phase."""

    source: EvidenceSource
    compute_evidence: Callable[[Percept], np.ndarray]  # for each option, before any scaling
    pretrained: PretrainedEvidence | None = None  # of every row, if that is what it looks up


def make_guess_judgement(task: Task) -> Judgement:
    """Return a judgement that has no evidence for any option."""

    def compute_evidence(percept: Percept) -> np.ndarray:
        return np.zeros(len(percept.rows) if task.kind == "choice" else len(task.options) or 1)

    return Judgement(EvidenceSource.NOTHING, compute_evidence)


def find_learned_categories(protocol: ProtocolSettings) -> set[int]:
    """Return the indices of the categories that some classification teaches on its test trials."""
    return {
        protocol.categories.index(option)
        for phase in protocol.phase_protocols.values()
        if phase.task.is_classification and phase.trials.has_feedback("test")
        for option in phase.task.options
    }


def _list_compared_rows(percept: Percept) -> list[int]:
    """Return the display's images, with the sample's if the display has only one."""
    rows = [row for row in percept.rows if row != NO_ROW]
    return rows if len(rows) > 1 else [*percept.sample_rows, *rows]


def _average_rows(table: np.ndarray, percept: Percept) -> np.ndarray:
    """Return the mean row of `table` over the display's images, or zeros if it has none."""
    rows = [row for row in percept.rows if row != NO_ROW]
    return table[rows].sum(axis=0) / max(len(rows), 1)


@dataclass(frozen=True)
class JudgementFactory:
    """Selects one observer's judgement in each phase."""

    protocol: ProtocolSettings
    stimuli: ObserverStimuli
    knowledge: CategoryKnowledge
    rng: np.random.Generator

    def make_judgement(self, task: Task, percepts: Sequence[Percept]) -> Judgement:
        """Return the judgement for a phase with `task`, whose planned trials are `percepts`."""
        if task.kind == "rating":
            is_pair = all(len(percept.rows) == 2 for percept in percepts)
            return self._make_similarity_rating() if is_pair else self._make_image_rating()
        if task.kind == "choice":
            if any(percept.sample_rows for percept in percepts):
                return self._make_sample_match()
            return self._make_image_choice()
        if all(len(percept.rows) == 1 and NO_ROW not in percept.rows for percept in percepts):
            judgement = self._make_classification(task, percepts)
            if judgement:
                return judgement
        has_pairs = all(len(_list_compared_rows(percept)) == 2 for percept in percepts)
        if len(task.options) == 2 and has_pairs and not task.is_classification:
            return self._make_pair_comparison(task.options, percepts)
        return self._make_trait_judgement(len(task.options))

    def _make_classification(self, task: Task, percepts: Sequence[Percept]) -> Judgement | None:
        """Return a judgement by the rule, or None unless the answers follow from the categories."""
        groups = self._find_category_groups(task, percepts)
        if not all(groups):
            return None
        categories = [category for group in groups for category in group]
        is_learned = set(categories) <= find_learned_categories(self.protocol)
        follows_categories = len(set(categories)) == len(categories) and all(
            self._get_category(percept) in groups[percept.answer_index]
            for percept in percepts
            if percept.answer_index != NO_ANSWER
        )
        if is_learned and (follows_categories or task.is_classification):
            self.knowledge.validate_class_count(tuple((category,) for category in categories))
            return Judgement(
                EvidenceSource.LEARNED_RULE,
                lambda percept: self.knowledge.compute_learned_evidence(percept.rows[0], groups),
            )
        if not follows_categories:
            return None
        pretrained = self.knowledge.pretrain_rule(groups)
        return Judgement(
            EvidenceSource.PRETRAINED_RULE,
            lambda percept: pretrained.evidence[percept.rows[0]],
            pretrained,
        )

    def _find_category_groups(self, task: Task, percepts: Sequence[Percept]) -> CategoryGroups:
        """Return the categories of each option: its own, or those of the images that it answers."""
        if task.is_classification:
            return tuple((self.protocol.categories.index(option),) for option in task.options)
        groups: list[set[int]] = [set() for _ in task.options]
        for percept in percepts:
            if percept.answer_index != NO_ANSWER:
                groups[percept.answer_index].add(self._get_category(percept))
        has_unlabelled_image = any(min(group, default=0) < 0 for group in groups)
        return tuple(() if has_unlabelled_image else tuple(sorted(group)) for group in groups)

    def _get_category(self, percept: Percept) -> int:
        return self.stimuli.set_classes.item(percept.rows[0] % self.stimuli.image_count)

    def _make_pair_comparison(
        self, options: Sequence[str], percepts: Sequence[Percept]
    ) -> Judgement:
        """Return a judgement by the distance within a pair, with an unbiased criterion."""

        def compute_distance(percept: Percept) -> float:
            return self.stimuli.compute_distance(*_list_compared_rows(percept))

        distances = np.array(list(map(compute_distance, percepts)))
        answer_indices = np.array([percept.answer_index for percept in percepts])
        criterion = float(np.median(distances))
        sign = -1.0 if options[1].casefold() == SAME else 1.0
        if {0, 1} <= set(answer_indices.tolist()):
            first_mean, second_mean = (distances[answer_indices == side].mean() for side in (0, 1))
            criterion = (first_mean + second_mean) / 2
            sign = 1.0 if second_mean >= first_mean else -1.0
        return Judgement(
            EvidenceSource.DISTANCE,
            lambda percept: np.array([0, sign * (compute_distance(percept) - criterion)]),
        )

    def _make_trait_judgement(self, option_count: int) -> Judgement:
        """Return a judgement in which each option has an arbitrary trait of the image."""
        traits = impressions.compute_shared_traits(self.stimuli, option_count, self.protocol.seed)
        traits += impressions.sample_private_tastes(self.stimuli, option_count, self.rng)
        return Judgement(EvidenceSource.IMPRESSION, lambda percept: _average_rows(traits, percept))

    @cached_property
    def _private_tastes(self) -> np.ndarray:
        """Rows × 2: the observer's own impression, and own dimension of similarity."""
        return impressions.sample_private_tastes(self.stimuli, 2, self.rng)

    @cached_property
    def _impressions(self) -> np.ndarray:
        """Rows × 1: the shared impression plus the private one."""
        shared_impression = impressions.compute_shared_impression(self.stimuli, self.protocol.seed)
        return shared_impression[:, None] + self._private_tastes[:, :1]

    def _make_image_rating(self) -> Judgement:
        table = self._impressions
        return Judgement(EvidenceSource.IMPRESSION, lambda percept: _average_rows(table, percept))

    def _make_similarity_rating(self) -> Judgement:
        """Return a rating that falls with a pair's distance, in SDs over all pairs of the set."""
        count = self.stimuli.image_count
        gram = self.stimuli.space.gram[:count, :count]
        squared_distances = gram.diagonal() + gram.diagonal()[:, None] - 2 * gram
        distances = np.sqrt(squared_distances[np.triu_indices(count, 1)].clip(0))
        mean_distance = distances.mean()
        sd = distances.std() or 1
        tastes = self._private_tastes[:, 1]
        mean_taste_difference = np.abs(tastes[:count] - tastes[:count, None]).mean()

        def compute_evidence(percept: Percept) -> np.ndarray:
            if NO_ROW in percept.rows:
                return np.zeros(1)
            first_row, second_row = percept.rows
            shared = (mean_distance - self.stimuli.compute_distance(first_row, second_row)) / sd
            private = mean_taste_difference - abs(tastes[first_row] - tastes[second_row])
            return np.array([shared + private])

        return Judgement(EvidenceSource.DISTANCE, compute_evidence)

    def _make_sample_match(self) -> Judgement:
        """Return a choice of the image that is nearest to any image of the sample."""

        def compute_similarity(row: int, sample_rows: Sequence[int]) -> float:
            distances = (self.stimuli.compute_distance(row, sample) for sample in sample_rows)
            return -min(distances, default=0.0)

        return Judgement(
            EvidenceSource.DISTANCE,
            lambda percept: np.array(
                [compute_similarity(row, percept.sample_rows) for row in percept.rows]
            ),
        )

    def _make_image_choice(self) -> Judgement:
        """Return a choice of the image with most evidence for the correct or the last category.

        Without labelled images, the choice is that of the highest impression.
        """
        classes = self.stimuli.training_classes
        categories = np.unique(classes[classes >= 0]).tolist()
        if len(categories) < 2:
            table = self._impressions
        else:
            groups = tuple((category,) for category in categories)
            evidence = self.knowledge.pretrain_rule(groups).evidence
            table = evidence - evidence.mean(axis=1, keepdims=True)
        column_by_category = dict(zip(categories, range(table.shape[1]), strict=False))

        def compute_evidence(percept: Percept) -> np.ndarray:
            rows = np.array(percept.rows)
            column = -1
            if percept.answer_index != NO_ANSWER:
                answer_image = rows[percept.answer_index] % self.stimuli.image_count
                column = column_by_category.get(self.stimuli.set_classes.item(answer_image), -1)
            return table[rows, column]

        return Judgement(EvidenceSource.IMPRESSION, compute_evidence)
