"""A study's images as its conditions transform them, for the models and simulated observers."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from psychexp.errors import UnavailableError
from psychexp.rendering.transforms import ImageTransform
from psychexp.stimuli.sets import StimulusSet


def _describe_transform(transform: ImageTransform) -> str:
    """Return a phrase such as "size 2, negative", which is empty for the identity."""
    phrases = []
    if transform.size != 1:
        phrases.append(f"size {transform.size:g}")
    if transform.rotation_deg:
        phrases.append(f"turned {transform.rotation_deg:g}°")
    if abs(transform.gain) != 1:
        phrases.append(f"contrast {abs(transform.gain):g}")
    if transform.gain < 0:
        phrases.append("negative")
    return ", ".join(phrases)


def get_transformed_name(stimulus: str, transform: ImageTransform) -> str:
    """Return the name that `stimulus` has in a transformed set, under `transform`."""
    if transform == ImageTransform():
        return stimulus
    return f"{stimulus} ({_describe_transform(transform)})"


def find_weakest_transform(transforms: Iterable[ImageTransform]) -> ImageTransform:
    """Return the transform that is nearest to the identity, which the rules are trained under.

    Polarity counts first, then rotation, size and contrast.
    """
    return min(
        transforms,
        key=lambda transform: (
            transform.gain <= 0,
            min(transform.rotation_deg, 360 - transform.rotation_deg),
            abs(np.log(transform.size)),
            abs(abs(transform.gain) - 1),
            transform,
        ),
    )


@dataclass(frozen=True)
class TransformedStimulusSet(StimulusSet):
    """All the images of `source`, repeated under each transform.

    An image has the same identity and label under every transform.
    """

    source: StimulusSet
    transforms: tuple[ImageTransform, ...]  # the first is the identity

    @cached_property
    def identities(self) -> dict[str, str]:
        identities = list(self.source.identities.values()) * len(self.transforms)
        return dict(zip(self.manifest.stimulus, identities, strict=True))

    @property
    def is_untransformed(self) -> np.ndarray:
        return np.arange(len(self)) < len(self.source)

    def check_labels(self) -> None:
        self.source.check_labels()

    @property
    def landmarks(self) -> np.ndarray:
        raise UnavailableError("Landmarks describe the plain images, which a factor changes here.")

    @cached_property
    def pixels(self) -> np.ndarray:
        return np.array(
            [
                self.transform_image(levels, transform)
                for transform in self.transforms
                for levels in self.source.pixels
            ]
        )

    def image(self, index: int) -> np.ndarray:
        transform_index, source_index = divmod(index, len(self.source))
        return self.transform_image(
            self.source.image(source_index), self.transforms[transform_index]
        )

    def transform_image(self, levels: np.ndarray, transform: ImageTransform) -> np.ndarray:
        """Return `levels` transformed, and cropped or padded about the centre to its shape.

        No rule has learned anything about pixels outside that frame.
        """
        background_level = self.metadata.background_level
        transformed_levels = transform.apply_geometry(levels, background_level)
        framed_levels = np.full_like(levels, background_level)
        overlap_shape = np.minimum(transformed_levels.shape, framed_levels.shape)
        overlap = transformed_levels[_get_central_slices(transformed_levels.shape, overlap_shape)]
        framed_levels[_get_central_slices(framed_levels.shape, overlap_shape)] = overlap
        return self._gain_tables[transform][framed_levels]

    @cached_property
    def _gain_tables(self) -> dict[ImageTransform, np.ndarray]:
        """For each transform, the level nearest to each level's luminance after its gain."""
        luminance = self.metadata.level_luminances
        mean = luminance[self.metadata.background_level]
        tables = {}
        for transform in self.transforms:
            scaled_luminance = mean + transform.gain * (luminance - mean)
            errors = np.abs(scaled_luminance[:, None] - luminance)
            tables[transform] = errors.argmin(axis=1).astype(np.uint8)
        return tables


def _get_central_slices(shape: tuple[int, ...], region_shape: np.ndarray) -> tuple[slice, ...]:
    """Return the index of the central region of `region_shape` in an array of `shape`."""
    starts = (np.array(shape) - region_shape) // 2
    return tuple(map(slice, starts, starts + region_shape))


def apply_transforms(stimuli: StimulusSet, transforms: Iterable[ImageTransform]) -> StimulusSet:
    """Return `stimuli` and its copies under `transforms`, or `stimuli` if none changes an image."""
    identity = ImageTransform()
    all_transforms = (identity, *sorted(set(transforms) - {identity}))
    if len(all_transforms) == 1:
        return stimuli
    manifests = []
    for transform in all_transforms:
        names = [get_transformed_name(name, transform) for name in stimuli.manifest.stimulus]
        manifests.append(stimuli.manifest.assign(stimulus=names))
    manifest = pd.concat(manifests, ignore_index=True)
    return TransformedStimulusSet(
        stimuli.folder, manifest, stimuli.metadata, stimuli, all_transforms
    )
