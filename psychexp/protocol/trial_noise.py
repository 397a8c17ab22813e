"""The noise of one trial's target, and the checksum that verifies its regeneration."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from cachetools import LRUCache

from psychexp.files.text import compute_sha256
from psychexp.protocol.noise_settings import ComponentNoise, NoiseSettings
from psychexp.rendering.noise_basis import NoiseBasis
from psychexp.seeds import make_rng
from psychexp.stimuli.sets import StimulusSet

AVERAGE_IMAGE = "{average}"  # the name of the mean of the set's images
FIELD_SEPARATOR = ":"  # precedes the number of a field in a name; no file name can contain it
_CHECKSUM_STEP = 1 / 16  # of a coefficient, far above any rounding error
_CHECKSUM_LENGTH = 12

_bases_by_digest = LRUCache[str, NoiseBasis](4)  # shared by the sessions of a process
_basis_lock = threading.Lock()


def compute_average_image(stimuli: StimulusSet) -> np.ndarray:
    """Return the mean levels of the set's images, as uint8, height × width (× 3)."""
    indices = np.flatnonzero(stimuli.is_untransformed).tolist()
    total = sum(stimuli.image(index).astype(np.int64) for index in indices)
    return np.rint(total / len(indices)).astype(np.uint8)


@dataclass(frozen=True)
class NoiseSource:
    """The noise of some settings on one stimulus set."""

    digest: str  # of all inputs of `basis`, none of which is the result of arithmetic
    settings: NoiseSettings = field(compare=False)
    basis: NoiseBasis = field(compare=False)

    @classmethod
    def from_stimuli(cls, settings: NoiseSettings, stimuli: StimulusSet) -> Self:
        """Return the source, or raise `UserError` if `stimuli` cannot give this noise."""
        _, height_px, width_px = stimuli.pixels.shape
        inputs = [settings.model_dump_json(), height_px, width_px]
        # This order does not depend on the images' names or on their rows in the manifest.
        hashes = stimuli.manifest.sha256.str.lower().tolist()
        indices = sorted(np.flatnonzero(stimuli.is_untransformed).tolist(), key=hashes.__getitem__)
        if isinstance(settings, ComponentNoise):
            inputs += [stimuli.metadata.encoding, stimuli.metadata.background_level]
            inputs += [hashes[index] for index in indices]
        digest = compute_sha256(" ".join(map(str, inputs)).encode())

        def get_images() -> np.ndarray:
            return stimuli.metadata.level_contrasts.astype(np.float32)[stimuli.pixels[indices]]

        with _basis_lock:
            if digest not in _bases_by_digest:
                _bases_by_digest[digest] = settings.create_basis((height_px, width_px), get_images)
            return cls(digest, settings, _bases_by_digest[digest])


@dataclass(frozen=True)
class TrialNoise:
    """The noise on each of the `image_count` images of one display."""

    source: NoiseSource
    seed: int
    image_count: int

    @cached_property
    def field_numbers(self) -> list[int]:
        """The number of the field at each position, from 1. It is negative if it is subtracted."""
        if not self.source.settings.paired:
            return list(range(1, self.image_count + 1))
        numbers = np.arange(1, self.image_count // 2 + 1)
        return make_rng(self.seed, "positions").permutation([*numbers, *-numbers]).tolist()

    def sample_coefficients(self) -> np.ndarray:
        """Return the signed coefficients, as positions × coefficients."""
        numbers = np.array(self.field_numbers)
        coefficients = self.source.basis.sample_coefficients(self.seed, numbers.max())
        return np.sign(numbers)[:, None] * coefficients[np.abs(numbers) - 1]

    def synthesize_fields(self) -> np.ndarray:
        """Return the Weber contrasts of the noise, as positions × height × width."""
        return self.source.basis.synthesize_images(self.sample_coefficients())

    def compute_checksum(self, coefficients: np.ndarray) -> str:
        """Return a digest of the source and of the result of `sample_coefficients`."""
        steps = np.rint(coefficients / _CHECKSUM_STEP).astype("<i2")
        return compute_sha256(self.source.digest.encode() + steps.tobytes())[:_CHECKSUM_LENGTH]

    def name_images(self, names: Sequence[str]) -> list[str]:
        """Return the display's `names`, with their signed field numbers if any name repeats."""
        if len(set(names)) == len(names):
            return list(names)
        numbers = self.field_numbers
        return [
            f"{name}{FIELD_SEPARATOR}{number:+d}"
            for name, number in zip(names, numbers, strict=True)
        ]


def remove_field_numbers(names: Sequence[str]) -> list[str]:
    """Return the names of a display's base images, given the result of `name_images`."""
    return [name.partition(FIELD_SEPARATOR)[0] for name in names]
