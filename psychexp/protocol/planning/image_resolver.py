"""Resolve the image names and placeholders of a protocol to stimuli."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.protocol.segment_base import NO_IMAGE
from psychexp.protocol.segments import IMAGE_PLACEHOLDERS
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.trial_noise import AVERAGE_IMAGE
from psychexp.stimuli.continua import compute_level_direction
from psychexp.stimuli.names import make_name_key, normalize_names
from psychexp.stimuli.preparation.annotations import extract_image_name
from psychexp.stimuli.sets import StimulusSet, cache_by_stimuli


def get_stimulus_labels(
    protocol: ProtocolSettings, stimuli: StimulusSet, column: str = "label"
) -> dict[str, str]:
    """Return each stimulus's value of `column`, spelled as the protocol's categories are."""
    labels = normalize_names(stimuli.manifest[column].astype(str), protocol.categories)
    return dict(zip(stimuli.manifest.stimulus, labels, strict=True))


def get_image_references(protocol: ProtocolSettings) -> set[str]:
    """Return every stimulus name or placeholder that a segment of `protocol` refers to."""
    return {reference for segment in protocol.all_segments for reference in segment.image_names}


class ImageResolver:
    """Resolves a segment's image reference to stimulus names."""

    def __init__(self, protocol: ProtocolSettings, stimuli: StimulusSet) -> None:
        self._categories = protocol.sampled_categories
        self._stimuli = stimuli
        self.labels = get_stimulus_labels(protocol, stimuli)

    def match_name(self, reference: str) -> str:
        """Return the stimulus that a name, file name or path denotes, or else `reference`."""
        if reference in self.labels:
            return reference
        for name in (reference, extract_image_name(reference)):
            matches = self._names_by_key.get(make_name_key(name), [])
            if name in matches or len(matches) == 1:
                return name if name in matches else matches[0]
        return NO_IMAGE if reference.casefold() == NO_IMAGE else reference

    @cached_property
    def _names_by_key(self) -> dict[object, list[str]]:
        names_by_key: dict[object, list[str]] = {}
        for name in self.labels:
            names_by_key.setdefault(make_name_key(name), []).append(name)
        return names_by_key

    @cached_property
    def _continua(self) -> dict[str, str]:
        """The continuum of each stimulus, by name. It is empty for a set without levels."""
        manifest = self._stimuli.manifest
        if "level" not in manifest:
            return {}
        return dict(zip(manifest.stimulus, manifest.continuum, strict=True))

    def resolve_name(self, reference: str) -> str:
        """Return the stimulus that `reference` denotes, or "none", or raise `UserError`."""
        name = self.match_name(reference)
        if name not in self.labels and name != NO_IMAGE:
            raise UserError(
                f"protocol.toml asks for the image {reference!r}, which is not in manifest.csv."
                f" Give the name of a stimulus, or one of {format_list(IMAGE_PLACEHOLDERS)}."
            )
        return name

    def sample_images(
        self, references: Sequence[str], target: str, get_rng: Callable[[], np.random.Generator]
    ) -> list[str]:
        """Return a stimulus for each of one segment's `references`. Random ones are all different.

        `get_rng` is called only for a reference with several candidates, since seeding is slow.

        Raises:
            UserError: A reference is unknown, or there are too few stimuli.
        """
        names: list[str] = []
        for reference in references:
            candidates = self._find_candidates(reference, target)
            if reference in IMAGE_PLACEHOLDERS and reference != "{face}" and len(references) > 1:
                candidates = [name for name in candidates if name not in (target, *names)]
            if not candidates:
                raise UserError(
                    f"protocol.toml shows {references.count(reference)} images for {reference}"
                    f" beside {target}, but the set has too few. Show fewer, or add images."
                )
            index = int(get_rng().integers(len(candidates))) if len(candidates) > 1 else 0
            names.append(candidates[index])
        return names

    def _find_candidates(self, reference: str, target: str) -> Sequence[str]:
        """Return the stimuli that `reference` can stand for in a trial that shows `target`.

        A placeholder other than "{face}" avoids the identity of `target` if it can.
        """
        if reference == AVERAGE_IMAGE:
            return [reference]
        if reference not in IMAGE_PLACEHOLDERS:
            return [self.resolve_name(reference)]
        target = self.match_name(target)
        if reference == "{face}":
            return [target]
        if reference == "{any}":
            names = list(self.labels)
        else:
            names = self._find_category_images(reference, target)
        identities = self._stimuli.identities
        target_identity = identities.get(target)
        return [name for name in names if identities[name] != target_identity] or names

    def _find_category_images(self, placeholder: str, target: str) -> list[str]:
        """Return the stimuli of the category that `placeholder` stands for.

        If `target` is on a continuum, they are that category's end of the continuum.
        """
        categories = self._resolve_categories(placeholder, target)
        if categories:
            continuum = self._continua.get(target)
            if continuum and len(self._categories) == 2:
                return _find_endpoint_images(
                    self._stimuli, self._categories, continuum, categories[0]
                )
            names = [name for name, label in self.labels.items() if label in categories]
            if names:
                return names
        raise UserError(
            f"protocol.toml asks for {IMAGE_PLACEHOLDERS[placeholder]} ({placeholder}) beside"
            f" {target}, but manifest.csv has no labels that say which. Label the images, or name"
            " one."
        )

    def _resolve_categories(self, placeholder: str, target: str) -> list[str]:
        """Return the categories of `placeholder`, or none if that needs a label for `target`."""
        label = self.labels.get(target, "")
        categories = {
            "{first}": [self._categories[0]],
            "{second}": [self._categories[1]],
            "{same}": [label] if label else [],
            "{other}": [category for category in self._categories if label not in (category, "")],
        }
        return categories[placeholder]


@cache_by_stimuli
def _find_endpoint_images(
    stimuli: StimulusSet, categories: tuple[str, ...], continuum: str, category: str
) -> list[str]:
    """Return the stimuli at the end of `continuum` that belongs to `category`."""
    first_category, second_category = categories
    images = stimuli.manifest[stimuli.manifest.continuum == continuum]
    is_descending = compute_level_direction(stimuli, images, categories) < 0
    low_end_category = second_category if is_descending else first_category
    levels = images.level
    end_level = min(levels) if category == low_end_category else max(levels)
    return images.stimulus[levels == end_level].tolist()
