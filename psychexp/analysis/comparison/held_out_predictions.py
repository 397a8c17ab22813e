"""Each candidate's decision values: trained on the true labels, with each stimulus held out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from psychexp.analysis.candidates import Candidate, get_candidate_rules
from psychexp.analysis.comparison.reweighting import CONTROL_RULE, train_controls
from psychexp.analysis.data.choices import require_labels
from psychexp.analysis.data.inputs import Inputs, cache_by_inputs, get_choices, get_training_data
from psychexp.analysis.settings import AnalysisSettings
from psychexp.models.rule import Rule
from psychexp.models.space import StimulusSpace
from psychexp.representations.hypotheses import FOLD_COUNTS, train_hypotheses


@dataclass(frozen=True)
class HeldOutPredictions:
    """The held-out decision values of all candidates.

    Attributes:
        candidates: The candidates, ordered by representation and then by rule.
        variants: Variants × stimuli, averaged over repeats. A candidate is scored as its
            best-fitting variant.
        candidate_indices: The index of each variant's candidate.
        repeats: Repeats × candidates × stimuli, from single two-fold splits. Their variation
            measures the effect of the training sample.
        fold_signs: Repeats × stimuli, ±1 for the fold that held the stimulus out.
        controls: Controls × stimuli of partially whitened prototypes, by the index of each
            prototype candidate.
    """

    candidates: list[Candidate]
    variants: np.ndarray
    candidate_indices: np.ndarray
    repeats: np.ndarray
    fold_signs: np.ndarray
    controls: Mapping[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_arrays(
        cls,
        rules: list[Rule],
        arrays_by_representation: Mapping[str, Sequence[Any]],
        stimulus_count: int,
    ) -> Self:
        """Combine the results of `train_candidates`, for the first `stimulus_count` stimuli."""
        candidates: list[Candidate] = []
        variant_blocks = []
        index_blocks = []
        repeat_blocks = []
        fold_sign_blocks = []
        controls = {}
        for representation, arrays in arrays_by_representation.items():
            variants, repeats, fold_signs, control_values = (
                np.asarray(array)[..., :stimulus_count] for array in arrays
            )
            indices = len(candidates) + np.arange(len(rules))
            for rule in rules:
                if (rule.name, rule.family) == (CONTROL_RULE.name, CONTROL_RULE.family):
                    controls[len(candidates)] = control_values
                candidates.append(Candidate(rule.name, representation, rule.family))
            variant_blocks.append(variants)
            index_blocks.append(np.tile(indices, len(variants)))
            repeat_blocks.append(repeats)
            fold_sign_blocks.append(fold_signs)
        return cls(
            candidates=candidates,
            variants=np.vstack(variant_blocks).reshape(-1, stimulus_count),
            candidate_indices=np.concatenate(index_blocks),
            repeats=np.hstack(repeat_blocks),
            fold_signs=fold_sign_blocks[0],  # all representations share the folds
            controls=controls,
        )

    def select_stimuli(self, stimulus_indices: np.ndarray) -> Self:
        """Return a copy that is restricted to `stimulus_indices`."""
        controls = {index: values[:, stimulus_indices] for index, values in self.controls.items()}
        return replace(
            self,
            variants=self.variants[..., stimulus_indices],
            repeats=self.repeats[..., stimulus_indices],
            fold_signs=self.fold_signs[..., stimulus_indices],
            controls=controls,
        )

    def get_variant_indices(self) -> list[np.ndarray]:
        """Return the row indices in `variants` of each candidate."""
        return [
            np.flatnonzero(self.candidate_indices == index) for index in range(len(self.candidates))
        ]

    def average_over_training_sizes(self) -> np.ndarray:
        """Return candidates × stimuli: the mean of the first `len(FOLD_COUNTS)` variants."""
        means = [
            self.variants[indices[: len(FOLD_COUNTS)]].mean(axis=0)
            for indices in self.get_variant_indices()
        ]
        return np.array(means)


def train_candidates(
    rules: list[Rule],
    space: StimulusSpace,
    labels: np.ndarray,
    settings: AnalysisSettings,
    jobs: int | None,
) -> tuple[np.ndarray, ...]:
    """Return the three arrays of `train_hypotheses`, followed by that of `train_controls`."""
    seed = settings.seed
    hypotheses = train_hypotheses(rules, space, labels, seed, settings.comparison.repeats, jobs)
    return *hypotheses, train_controls(space, labels, seed)


def get_comparison_rules(inputs: Inputs) -> list[Rule]:
    """Return the rules that the study compares, including its custom models."""
    return get_candidate_rules(inputs.settings, inputs.custom_models)


@cache_by_inputs
def _train_on_representation(inputs: Inputs, representation: str) -> tuple[np.ndarray, ...]:
    """Return `train_candidates` for the study's rules and training labels on `representation`."""
    space, labels = get_training_data(inputs, representation)
    require_labels(labels, space.groups)
    rules = get_comparison_rules(inputs)
    return train_candidates(rules, space, labels, inputs.settings, inputs.jobs)


def get_held_out_predictions(inputs: Inputs, representations: Sequence[str]) -> HeldOutPredictions:
    """Return the predictions of the study's rules on `representations`, for all its stimuli."""
    arrays = {name: _train_on_representation(inputs, name) for name in representations}
    return HeldOutPredictions.from_arrays(
        get_comparison_rules(inputs), arrays, len(get_choices(inputs).stimulus_names)
    )
