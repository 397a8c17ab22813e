"""The input of a representation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from psychexp.errors import UnavailableError
from psychexp.models.space import ALL_ROWS, RowSelection, StimulusSpace, build_pca_space
from psychexp.stimuli.metadata import StimulusSetMetadata
from psychexp.stimuli.sets import StimulusSet
from psychexp.stimuli.training import TrainingSet


@dataclass(frozen=True)
class Images:
    """Images and their identities, without their labels."""

    pixels: np.ndarray  # images × rows × columns, in the set's 8-bit grey levels
    groups: np.ndarray  # one integer for each identity
    metadata: StimulusSetMetadata = StimulusSetMetadata(encoding="srgb")  # noqa: RUF009
    # Returns the levels of the image with an index, which may be in colour.
    get_image: Callable[[int], np.ndarray] | None = None
    source_sets: tuple[StimulusSet, ...] = ()
    # The images that no condition has transformed. A representation is fitted only to these.
    untransformed_rows: RowSelection = field(default_factory=lambda: ALL_ROWS)

    @classmethod
    def from_stimulus_sets(cls, stimuli: StimulusSet, training: TrainingSet | None = None) -> Self:
        """Return the study's images, followed by those of the training set."""
        source_sets = (stimuli, training.source) if training else (stimuli,)
        is_untransformed = np.concatenate([source.is_untransformed for source in source_sets])
        rows = ALL_ROWS if is_untransformed.all() else is_untransformed
        metadata = stimuli.metadata
        if training is None:
            return cls(stimuli.pixels, stimuli.groups, metadata, stimuli.image, source_sets, rows)

        def get_image(index: int) -> np.ndarray:
            if index < len(stimuli):
                return stimuli.image(index)
            return training.get_image(index - len(stimuli))

        pixels = np.concatenate([stimuli.pixels, training.pixels])
        return cls(pixels, training.groups, metadata, get_image, source_sets, rows)

    def __len__(self) -> int:
        return len(self.pixels)

    def get_srgb_image(self, index: int) -> np.ndarray:
        """Return an image as subjects saw it: rows × columns × 3, in 8-bit sRGB."""
        levels = self.get_image(index) if self.get_image else self.pixels[index]
        image = self.metadata.convert_to_srgb(levels)
        return image if image.ndim == 3 else np.repeat(image[..., None], 3, axis=2)

    def get_landmarks(self) -> np.ndarray:
        """Return images × points × (x, y), in pixels.

        Raises `UnavailableError` unless all stimulus sets have the same number of landmarks.
        """
        width_px = self.pixels.shape[2]
        landmarks_by_set = [
            source.landmarks * width_px / source.pixels.shape[2] for source in self.source_sets
        ]
        point_counts = {landmarks.shape[1] for landmarks in landmarks_by_set}
        if len(point_counts) != 1:
            raise UnavailableError(
                "The sets need landmarks of one kind: all found, or all from .tem."
            )
        return np.concatenate(landmarks_by_set)

    @cached_property
    def pixel_space(self) -> StimulusSpace:
        return self.encode_features(self.pixels)

    def encode_features(self, features: np.ndarray) -> StimulusSpace:
        """Return the normalised PCA space of `features`, fitted to the untransformed images."""
        return build_pca_space(features, self.groups, self.untransformed_rows)

    def resize_pixels(self, size_px: int) -> np.ndarray:
        """Return images × `size_px` × `size_px`, with values from 0 to 1."""
        shape = (size_px, size_px)
        resized_images = [
            cv2.resize(image, shape, interpolation=cv2.INTER_AREA) for image in self.pixels
        ]
        return np.array(resized_images) / 255
