"""A study's images in each representation, shared by the analysis, observers and recovery."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from psychexp.errors import UnavailableError
from psychexp.files.text import compute_sha256
from psychexp.models.space import StimulusSpace
from psychexp.representations import compute_space
from psychexp.representations.images import Images
from psychexp.representations.regions import REGION_SPLITTERS, compute_region_codes
from psychexp.stimuli.sets import LANDMARKS_FILE_NAME, StimulusSet
from psychexp.stimuli.training import TrainingSet

_MIN_LENGTH = 1e-12  # keeps a divisor above 0


@dataclass(frozen=True)
class Spaces:
    """Computes the space of each representation on first use, and caches it."""

    stimuli: StimulusSet
    seed: int = 0
    training: TrainingSet | None = None
    # Images × features by name. An empty array means that they do not apply to transformed images.
    custom_features: Mapping[str, np.ndarray] = field(default_factory=dict)
    # By representation name and image count.
    _cache: dict[tuple[str, int], StimulusSpace] = field(default_factory=dict)
    _region_cache: dict[tuple[str, int], np.ndarray] = field(default_factory=dict)

    def get_stimulus_space(self, name: str) -> StimulusSpace:
        """Return the space of the study's stimuli, without any training set."""
        return self._get_space(name, self._study_images)

    def get_training_space(self, name: str) -> StimulusSpace:
        """Return the space of the study's stimuli, followed by those of any training set."""
        return self._get_space(name, self._all_images)

    def get_training_data(self, name: str, labels: np.ndarray) -> tuple[StimulusSpace, np.ndarray]:
        """Return a space whose first rows are the study's stimuli, and the labels to train on.

        A training set's labels replace the study's `labels`. An image that a condition has
        transformed gets the label 0, so it is classified but never trained on.
        """
        if self.training is None:
            return self.get_stimulus_space(name), np.where(self.stimuli.is_untransformed, labels, 0)
        return self.get_training_space(name), self.training.labels

    def select_spatial_names(self, names: Iterable[str]) -> list[str]:
        """Return the `names` of the representations that can be divided into regions."""
        spatial_names = REGION_SPLITTERS.keys() - self.custom_features.keys()
        return [name for name in names if name in spatial_names]

    def get_region_codes(self, name: str, with_training_set: bool = False) -> np.ndarray:
        """Return regions × images × components, for the rows of the stimulus or training space."""
        images = self._all_images if with_training_set else self._study_images
        key = (name, len(images))
        if key not in self._region_cache:
            self._region_cache[key] = compute_region_codes(images, name, self.digest)
        return self._region_cache[key]

    def compute_predictor_grams(self, names: Sequence[str]) -> list[np.ndarray]:
        """Return the stimuli's Gram matrix for each of `names`, and for each one's regions."""
        grams = [self.get_stimulus_space(name).gram for name in names]
        for name in self.select_spatial_names(names):
            codes = np.hstack(list(self.get_region_codes(name))).astype(float)
            codes /= np.linalg.norm(codes, axis=1, keepdims=True).clip(_MIN_LENGTH)
            grams.append(codes @ codes.T)
        return grams

    def check_availability(self, names: Iterable[str]) -> tuple[tuple[str, ...], dict[str, str]]:
        """Return the `names` whose training space can be computed, and a reason for each other."""
        available_names = []
        reason_by_name = {}
        for name in dict.fromkeys(names):
            try:
                self._get_space(name, self._all_images)
            except UnavailableError as error:
                reason_by_name[name] = str(error)
            else:
                available_names.append(name)
        return tuple(available_names), reason_by_name

    @property
    def digest(self) -> str:
        """A hash of all inputs of the spaces."""
        sets = [self.stimuli, self.training.source] if self.training else [self.stimuli]
        inputs: list[object] = [(stimuli.manifest.to_csv(), stimuli.metadata) for stimuli in sets]
        for stimuli in sets:
            landmarks_path = stimuli.folder / LANDMARKS_FILE_NAME
            inputs.append(
                compute_sha256(landmarks_path.read_bytes()) if landmarks_path.exists() else False
            )
        for name, features in self.custom_features.items():
            inputs.append((name, features.shape, compute_sha256(features.tobytes())))
        return compute_sha256(repr([self.seed, inputs]).encode())

    @cached_property
    def _study_images(self) -> Images:
        return Images.from_stimulus_sets(self.stimuli)

    @cached_property
    def _all_images(self) -> Images:
        return (
            Images.from_stimulus_sets(self.stimuli, self.training)
            if self.training
            else self._study_images
        )

    def _get_space(self, name: str, images: Images) -> StimulusSpace:
        """Return `images` in the representation `name`, cached by `name` and image count."""
        key = (name, len(images))
        if key not in self._cache:
            if name in self.custom_features:
                features = self._get_custom_features(name, len(images))
                self._cache[key] = images.encode_features(features)
            else:
                self._cache[key] = compute_space(images, name, self.seed)
        return self._cache[key]

    def _get_custom_features(self, name: str, image_count: int) -> np.ndarray:
        """Return the first `image_count` rows of a custom representation."""
        features = self.custom_features[name]
        if not len(features):
            raise UnavailableError(
                f"{name} describes the plain images, which a factor changes here. In Python, give"
                " it as a function of the images."
            )
        if len(features) < image_count:
            raise UnavailableError(
                f"{name} does not describe every image of the training set. Add their rows: to an"
                " array after the study's, or to a table under names that no other image has."
            )
        return features[:image_count]
