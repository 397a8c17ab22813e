"""The evidence that an observer takes from the pixels of a noisy target, for each kind of task."""

from collections.abc import Sequence

import numpy as np

from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.observers.tasks.noisy_images import NoisyImageClassifier
from psychexp.observers.tasks.stimuli import NO_ANSWER, ObserverStimuli, Percept
from psychexp.protocol.settings.schema import ProtocolSettings


class NoisyJudge:
    """Judges the categories of the noisy images in one phase.

    Where the options are not categories, the evidence is for the last category. Where no trial has
    a correct answer, it is standardised over `planned_percepts`, as if the observer knew its range.
    """

    def __init__(
        self,
        protocol: ProtocolSettings,
        stimuli: ObserverStimuli,
        classifier: NoisyImageClassifier,
        planned_percepts: Sequence[Percept],
    ) -> None:
        self._task = protocol.task
        self._stimuli = stimuli
        self._classifier = classifier
        self._category_groups = _select_category_groups(protocol)
        evidence = self._judge_percepts(planned_percepts)
        self._planned_evidence = dict(zip(planned_percepts, evidence, strict=True))
        self._mean: np.ndarray | float = 0.0
        self._sd = 1.0
        has_answers = any(percept.answer_index != NO_ANSWER for percept in planned_percepts)
        if not has_answers and self._task.kind != "choice":
            self._mean = evidence.mean(axis=0)
            self._sd = float((evidence - self._mean).std()) or 1

    def compute_evidence(self, percept: Percept) -> np.ndarray:
        """Return the evidence for each option, or raise `UserError` if `percept` has no noise."""
        if percept.noisy_display is None:
            raise UserError(
                "Simulated observers cannot have a threshold effect on targets with noise. Remove"
                " it from [simulated] in protocol.toml."
            )
        evidence = self._planned_evidence.get(percept)
        if evidence is None:
            evidence = self._judge_percepts([percept])[0]
        return (evidence - self._mean) / self._sd

    def _judge_percepts(self, percepts: Sequence[Percept]) -> np.ndarray:
        """Return percepts × options, or × positions for a choice, or × 1 for a rating."""
        displays = [percept.noisy_display for percept in percepts if percept.noisy_display]
        evidence = self._classifier.compute_evidence(displays, self._category_groups)
        if self._task.kind == "choice":
            columns = list(map(self._find_answer_column, percepts))
            return evidence[np.arange(len(percepts)), :, columns]
        evidence = evidence.mean(axis=1)
        if len(self._task.options) == 2:
            return np.hstack([-evidence, evidence]) / 2
        return evidence

    def _find_answer_column(self, percept: Percept) -> int:
        """Return the index in `_category_groups` of the correct image's category, or else −1."""
        if percept.answer_index == NO_ANSWER or len(self._category_groups) == 1:
            return -1
        image_index = percept.rows[percept.answer_index] % self._stimuli.image_count
        return self._stimuli.set_classes.item(image_index)


def _select_category_groups(protocol: ProtocolSettings) -> list[list[int]]:
    """Return each group of category indices for which the phase needs evidence."""
    categories = protocol.categories
    options = protocol.task.options
    response = protocol.response
    if response.kind == "go-no-go":
        return [list(map(categories.index, protocol.go_categories))]
    if response.kind == "choice" and (response.answer or protocol.trials.table):
        return [[index] for index in range(len(categories))]
    if options and set(options) <= set(categories):
        return [[categories.index(name)] for name in (options if len(options) > 2 else options[1:])]
    if len(options) > 2:
        raise UserError(
            "Simulated observers judge noisy images only by the study's categories, but the options"
            f" are {format_list(options)}. Use the observer `guess`."
        )
    return [[len(categories) - 1]]
