"""Apply a trained rule to the pixels of noisy images, which are not in the stimulus space."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psychexp.errors import UserError
from psychexp.models.multiclass import NO_CLASS
from psychexp.models.rule import Rule
from psychexp.models.space import StimulusSpace
from psychexp.models.validation import has_both_classes, make_folds, tune_and_predict
from psychexp.observers.observer import GUESS_OBSERVER_NAME
from psychexp.protocol.segment_base import NO_IMAGE
from psychexp.protocol.transformed_set import TransformedStimulusSet
from psychexp.protocol.trial_noise import (
    AVERAGE_IMAGE,
    TrialNoise,
    compute_average_image,
)
from psychexp.rendering.noisy_images import add_noise
from psychexp.rendering.transforms import ImageTransform
from psychexp.representations import PIXELS
from psychexp.representations.spaces import Spaces
from psychexp.seeds import make_rng

_IMAGES_PER_BATCH = 96  # rendered together
_IMAGES_PER_FIT = 1000  # bounds the size of the Gram matrix


class NoisyDisplay(NamedTuple):
    """What determines the pixels of a noisy target."""

    names: tuple[str, ...]  # of the base image at each position
    noise: TrialNoise
    transform: ImageTransform


@dataclass(frozen=True)
class NoisyImageEncoder:
    """Renders noisy displays, and projects their images into the space of the training images."""

    spaces: Spaces
    representation: str

    @cached_property
    def space(self) -> StimulusSpace:
        """The training space. Raises `UserError` unless the representation is the pixels."""
        if self.representation != PIXELS:
            raise UserError(
                f"Simulated observers judge noisy images on the representation {PIXELS!r} only;"
                f" got {self.representation!r}."
            )
        return self.spaces.get_training_space(PIXELS)

    def find_group(self, name: str) -> int | None:
        """Return the identity index of the base image `name`, or None if it is no stimulus."""
        return self.space.groups.item(self._rows[name]) if name in self._rows else None

    def render_images(self, displays: Sequence[NoisyDisplay]) -> Iterator[np.ndarray]:
        """Yield the grey levels of each image of `displays`, which have one noise source."""
        stimuli = self.spaces.stimuli
        contrasts = stimuli.metadata.level_contrasts
        coefficients = np.array([display.noise.sample_coefficients() for display in displays])
        basis = displays[0].noise.source.basis
        fields = iter(basis.synthesize_images(coefficients.reshape(-1, basis.coefficient_count)))
        for display in displays:
            for name in display.names:
                levels = self._get_base_image(name)
                field = next(fields)
                if name != NO_IMAGE:
                    levels = add_noise(levels, field, contrasts)
                if isinstance(stimuli, TransformedStimulusSet):
                    levels = stimuli.transform_image(levels, display.transform)
                yield levels

    def encode_displays(self, displays: Sequence[NoisyDisplay]) -> np.ndarray:
        """Return the unit-length code of each image of `displays`, as images × components."""
        mean_image, components = self._projection
        batch_size = max(_IMAGES_PER_BATCH // len(displays[0].names), 1)
        batches = []
        for start in range(0, len(displays), batch_size):
            images = np.array(list(self.render_images(displays[start : start + batch_size])))
            batches.append((images.reshape(len(images), -1) - mean_image) @ components.T)
        scores = np.concatenate(batches).astype(float)
        return scores / np.linalg.norm(scores, axis=1, keepdims=True).clip(1e-12)

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.spaces.stimuli.manifest.stimulus)}

    @cached_property
    def _average_image(self) -> np.ndarray:
        stimuli = self.spaces.stimuli
        return stimuli.metadata.convert_to_grey(compute_average_image(stimuli))

    def _get_base_image(self, name: str) -> np.ndarray:
        if name == AVERAGE_IMAGE:
            return self._average_image
        if name == NO_IMAGE:
            return np.full_like(self._average_image, self.spaces.stimuli.metadata.background_level)
        return self.spaces.stimuli.pixels[self._rows[name]]

    @cached_property
    def _projection(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean of the space's pixels, and its unit components as components × pixels."""
        pixels = self.spaces.stimuli.pixels
        if self.spaces.training:
            pixels = np.concatenate([pixels, self.spaces.training.pixels])
        pixels = pixels.reshape(len(pixels), -1)
        mean_image = pixels[self.space.basis].mean(axis=0).astype(np.float32)
        weights = self.space.compute_stimulus_weights(np.eye(self.space.codes.shape[1]))
        return mean_image, weights.astype(np.float32) @ (pixels - mean_image)


class NoisyImageClassifier:
    """One observer's rule, which has not learned the identity of the base image that it judges.

    `classes` has the category index of each row of the encoder's space, or NO_CLASS.
    """

    def __init__(
        self,
        rule: Rule,
        encoder: NoisyImageEncoder,
        classes: np.ndarray,
        fold_count: int,
        seed: int,
    ) -> None:
        self._rule = rule
        self._encoder = encoder
        self._classes = classes
        self._seed = seed
        groups = encoder.space.groups
        self._folds = make_folds(classes, groups, fold_count, make_rng(seed, "folds"))
        self._fold_by_group = {
            group: fold_index
            for fold_index, (_, test_rows) in enumerate(self._folds)
            for group in groups[test_rows].tolist()
        }

    def compute_evidence(
        self, displays: Sequence[NoisyDisplay], category_groups: Sequence[Sequence[int]]
    ) -> np.ndarray:
        """Return displays × positions × groups: the evidence for each group against the rest."""
        codes = self._encoder.encode_displays(displays)
        groups = (self._encoder.find_group(name) for display in displays for name in display.names)
        fold_indices = np.array([self._fold_by_group.get(group, 0) for group in groups])
        evidence = np.empty((len(codes), len(category_groups)))
        for fold_index in np.unique(fold_indices).tolist():
            fold_images = np.flatnonzero(fold_indices == fold_index)
            for start in range(0, len(fold_images), _IMAGES_PER_FIT):
                images = fold_images[start : start + _IMAGES_PER_FIT]
                for column, categories in enumerate(category_groups):
                    evidence[images, column] = self._compute_decision_values(
                        codes[images], fold_index, categories
                    )
        return evidence.reshape(len(displays), -1, len(category_groups))

    def _compute_decision_values(
        self, codes: np.ndarray, fold_index: int, categories: Sequence[int]
    ) -> np.ndarray:
        """Return the decision values of `codes`. Calls with the same fold train the same model."""
        train_rows = self._folds[fold_index][0]
        train_rows = train_rows[self._classes[train_rows] != NO_CLASS]
        y = np.where(np.isin(self._classes[train_rows], categories), 1.0, -1.0)
        if not has_both_classes(y):
            raise UserError(
                f"The {self._rule.name} observer needs labelled images of at least two identities"
                " in each category. Give `stimuli prepare` some --labels, or use the observer"
                f" `{GUESS_OBSERVER_NAME}`."
            )
        space = self._encoder.space
        all_codes = np.concatenate([space.codes, codes])
        extended_space = replace(space, codes=all_codes, gram=all_codes @ all_codes.T)
        test_rows = np.arange(len(space.codes), len(all_codes))
        rng = make_rng(self._seed, "training", fold_index)
        return tune_and_predict([self._rule], extended_space, train_rows, y, test_rows, rng)[0][0]
