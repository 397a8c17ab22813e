"""A separate labelled set for training the models, matched to the study's stimuli."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import pandas as pd

from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.stimuli.identities import merge_identities
from psychexp.stimuli.sets import StimulusSet

MAX_CLIPPED_FRACTION = 0.01  # of the pixels, after matching
# A London photo, prepared twice, correlates over 0.996 with itself and under 0.9 with others.
MIN_COPY_CORRELATION = 0.99
_CORRELATION_TOLERANCE = 1e-6  # for rounding error


@dataclass(frozen=True)
class TrainingSet:
    """The images of `source` in the encoding, background and contrast of `study_stimuli`."""

    source: StimulusSet
    study_stimuli: StimulusSet
    categories: tuple[str, ...]

    def __post_init__(self) -> None:
        if error_message := get_label_error(self.source, self.categories):
            raise UserError(error_message)

    def __len__(self) -> int:
        return len(self.source)

    @cached_property
    def labels(self) -> np.ndarray:
        """0 for each study image, which is never trained on, and then the training set's signs."""
        training_labels = self.source.get_label_signs(self.categories)
        return np.concatenate([np.zeros(len(self.study_stimuli)), training_labels])

    @cached_property
    def pixels(self) -> np.ndarray:
        """The matched training images in grey levels (images × rows × columns)."""
        return self._level_lookup_table[self.source.pixels]

    def get_image(self, index: int) -> np.ndarray:
        """Return a matched training image, in colour only if the study's images are."""
        if self.study_stimuli.metadata.colour:
            return self._level_lookup_table[self.source.image(index)]
        return self.pixels[index]

    @cached_property
    def groups(self) -> np.ndarray:
        """The cross-validation group of each study image, and then of each training image.

        An identity that occurs in both sets has one group.
        """
        study_persons = self.study_stimuli.person_names
        training_persons = self.source.person_names
        identities = list(study_persons.values())
        for person in training_persons.values():
            # An image without an identity takes its stimulus name, which unrelated sets can share.
            is_stimulus_name = person in study_persons and person in training_persons
            identities.append(f"training/{person}" if is_stimulus_name else person)

        # List each copied study image again under the identity of its copy, which merges the two.
        training_indices, study_indices = _find_near_copies(self.pixels, self.study_stimuli.pixels)
        copy_identities = [identities[len(study_persons) + index] for index in training_indices]
        image_keys = map(str, [*range(len(identities)), *study_indices])
        merged_identities = merge_identities(identities + copy_identities, image_keys)
        return pd.factorize(pd.Series(merged_identities[: len(identities)]))[0]

    @property
    def shared_identity_count(self) -> int:
        """The number of identities that occur in both sets."""
        study_groups, training_groups = np.split(self.groups, [len(self.study_stimuli)])
        return len(set(study_groups) & set(training_groups))

    def list_name_collisions(self) -> list[str]:
        """Return the stimulus names that the two sets use for different identities."""
        study_groups, training_groups = np.split(self.groups, [len(self.study_stimuli)])
        group_by_name = dict(zip(self.study_stimuli.manifest.stimulus, study_groups, strict=True))
        return [
            name
            for name, group in zip(self.source.manifest.stimulus, training_groups, strict=True)
            if name in group_by_name and group_by_name[name] != group
        ]

    @cached_property
    def _level_lookup_table(self) -> np.ndarray:
        """The study's level for each of the training set's 256 levels."""
        self._validate_image_size()
        luminances = self._match_luminances()
        self._validate_clipping(luminances)
        distances = np.abs(luminances[:, None] - self.study_stimuli.metadata.level_luminances)
        return distances.argmin(axis=1).astype(np.uint8)

    def _match_luminances(self) -> np.ndarray:
        """Return the luminance of each training level at the study's background and contrast."""
        source = self.source.metadata
        target = self.study_stimuli.metadata
        if not (source.is_masked and target.is_masked):
            return source.level_luminances
        gain = 1.0
        if source.contrast_scale and target.contrast_scale:
            gain = target.contrast_scale / source.contrast_scale
        elif source.rms_contrast and target.rms_contrast:
            gain = target.rms_contrast / source.rms_contrast
        contrast = gain * source.level_contrasts
        return target.level_luminances[target.background_level] * (1 + contrast)

    def _validate_image_size(self) -> None:
        """Raise `UserError` if the training images and the study's images differ in size."""
        _, height_px, width_px = self.source.pixels.shape
        _, expected_height_px, expected_width_px = self.study_stimuli.pixels.shape
        if (height_px, width_px) != (expected_height_px, expected_width_px):
            raise UserError(
                f"The training set {self.source.folder} has images of {width_px} × {height_px} px,"
                f" but the study's are {expected_width_px} × {expected_height_px}. Prepare both in"
                " the same way."
            )

    def _validate_clipping(self, luminances: np.ndarray) -> None:
        """Raise `UserError` if the lookup table `luminances` clips too many training pixels."""
        # An excess of up to 1% of the range does not count as clipping.
        is_clipped = (luminances < -0.01) | (luminances > 1.01)
        clipped_fraction = np.mean([is_clipped[image].mean() for image in self.source.pixels])
        if clipped_fraction > MAX_CLIPPED_FRACTION:
            raise UserError(
                f"The training set {self.source.folder} cannot be matched to the study's encoding:"
                f" at its background and contrast, {clipped_fraction:.0%} of the pixels would be"
                " clipped. Prepare both sets with the same options."
            )


def get_label_error(stimuli: StimulusSet, categories: tuple[str, ...]) -> str:
    """Return an error message if the labels of `stimuli` are not `categories`, or else ""."""
    labels = sorted(set(stimuli.manifest.label) - {""})
    if labels == sorted(categories):
        return ""
    description = f"the labels {format_list(labels)}" if labels else "no labels"
    return (
        f"The training set {stimuli.folder} has {description}, but the study's categories are"
        f" {format_list(categories)}. Label its manifest.csv with each of them."
    )


def _find_near_copies(
    first_images: np.ndarray, second_images: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices in `first_images` and in `second_images` of the images that are copies.

    Only mutual nearest neighbours count, so that a continuum is not chained into one identity.
    """
    correlations = _standardize_images(first_images) @ _standardize_images(second_images).T
    maxima = np.maximum(correlations.max(axis=0), correlations.max(axis=1, keepdims=True))
    is_copy = correlations >= maxima.clip(MIN_COPY_CORRELATION) - _CORRELATION_TOLERANCE
    first_indices, second_indices = np.nonzero(is_copy)
    return first_indices, second_indices


def _standardize_images(images: np.ndarray) -> np.ndarray:
    """Return one centred unit vector for each image, so that inner products are correlations."""
    thumbnails = [cv2.resize(image, (64, 64), interpolation=cv2.INTER_AREA) for image in images]
    vectors = np.array(thumbnails, np.float32).reshape(len(images), -1)
    vectors -= vectors.mean(axis=1, keepdims=True)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)
