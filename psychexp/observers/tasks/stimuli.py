"""The stimuli as all the observers of a study see them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from psychexp.models.multiclass import NO_CLASS
from psychexp.models.space import StimulusSpace
from psychexp.observers.injected_effects import ContinuumLevels, find_continua, index_transforms
from psychexp.observers.tasks.noisy_images import NoisyDisplay, NoisyImageEncoder
from psychexp.protocol.segment_base import NO_IMAGE
from psychexp.protocol.segments import ImageSegment, get_target
from psychexp.protocol.tasks import split_display
from psychexp.protocol.trial import Trial
from psychexp.protocol.trial_noise import AVERAGE_IMAGE
from psychexp.rendering.transforms import ImageTransform
from psychexp.representations import PIXELS
from psychexp.representations.spaces import Spaces
from psychexp.stimuli.dimensions import encode_dimensions, is_category_structure
from psychexp.stimuli.names import normalize_names

NO_ROW = -1  # of an empty position in a display, and of the average image
NO_ANSWER = -1
_ROWLESS_NAMES = (NO_IMAGE, AVERAGE_IMAGE)


class Percept(NamedTuple):
    """What a trial shows, as rows of the stimulus space."""

    rows: tuple[int, ...]  # of each position in the display that is judged
    sample_rows: tuple[int, ...]  # of the images with which it may be compared
    answer_index: int  # of the correct option or position, or NO_ANSWER
    noisy_display: NoisyDisplay | None = None  # if it has noise, `rows` are only its base images


@dataclass(frozen=True)
class ObserverStimuli:
    """The rows of `space`: the set's images under each transform, and then any training set."""

    space: StimulusSpace
    indices: Mapping[str, int]  # of each image in the set, by name
    first_rows: Mapping[ImageTransform, int]  # of each transform's copy of the set
    set_classes: np.ndarray  # the category index of each image in the set, or NO_CLASS
    training_classes: np.ndarray  # that of each row; NO_CLASS for one that is not trained on
    nominal_codes: np.ndarray | None  # a category structure's items × dimensions
    continua: Sequence[ContinuumLevels]
    noisy_encoder: NoisyImageEncoder

    @classmethod
    def from_spaces(cls, spaces: Spaces, categories: Sequence[str], representation: str) -> Self:
        """Return the stimuli of `spaces` in the feature space `representation`."""
        stimuli = spaces.stimuli
        stimuli.check_labels()
        manifest = stimuli.manifest[stimuli.is_untransformed]
        space = spaces.get_training_space(representation)
        set_classes = _get_classes(manifest.label, categories)
        training_classes = np.full(len(space.codes), NO_CLASS)
        if spaces.training:
            training_labels = spaces.training.source.manifest.label
            training_classes[len(stimuli) :] = _get_classes(training_labels, categories)
        else:
            training_classes[: len(manifest)] = set_classes
        is_nominal = representation == PIXELS and is_category_structure(stimuli)
        return cls(
            space=space,
            indices={name: index for index, name in enumerate(manifest.stimulus)},
            first_rows=index_transforms(stimuli),
            set_classes=set_classes,
            training_classes=training_classes,
            nominal_codes=encode_dimensions(stimuli) if is_nominal else None,
            continua=find_continua(manifest),
            noisy_encoder=NoisyImageEncoder(spaces, representation),
        )

    @property
    def image_count(self) -> int:
        """The number of images in the set. A shown row modulo this is the index of its image."""
        return len(self.indices)

    def perceive_trial(
        self, trial: Trial, options: Sequence[str], transform: ImageTransform
    ) -> Percept:
        """Return what `trial` shows under `transform`. Without `options`, the images are those."""
        first_row = self.first_rows[transform]

        def get_rows(names: Sequence[str]) -> tuple[int, ...]:
            return tuple(
                [
                    NO_ROW if name in _ROWLESS_NAMES else first_row + self.indices[name]
                    for name in names
                ]
            )

        names = split_display(trial.stimulus)
        answers = options or names
        answer_index = answers.index(trial.label) if trial.label in answers else NO_ANSWER
        noise = get_target(trial.segments).trial_noise
        noisy_display = NoisyDisplay(tuple(names), noise, transform) if noise else None
        sample_rows = get_rows(_find_sample_names(trial))
        return Percept(get_rows(names), sample_rows, answer_index, noisy_display)

    def compute_distance(self, first_row: int, second_row: int) -> float:
        """Return the Euclidean distance between two rows."""
        gram = self.space.gram
        squared_norms = gram.item(first_row, first_row) + gram.item(second_row, second_row)
        return max(squared_norms - 2 * gram.item(first_row, second_row), 0) ** 0.5


def _get_classes(labels: pd.Series, categories: Sequence[str]) -> np.ndarray:
    return pd.Index(categories).get_indexer(normalize_names(labels, categories))


def _find_sample_names(trial: Trial) -> list[str]:
    """Return the images of the last image segment before the target, or else the first after it."""
    names: list[str] = []
    is_after_target = False
    for segment in trial.segments:
        is_after_target |= segment.is_target
        if is_after_target and names:
            break
        if isinstance(segment, ImageSegment) and segment not in trial.block_start_segments:
            names = [name for name in segment.image_names if name != NO_IMAGE] or names
    return names
