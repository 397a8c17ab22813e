"""`[envelope.noise]` in `protocol.toml`: noise on the target that is new on each trial."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from psychexp.files.settings import Settings
from psychexp.rendering.noise_basis import BandBasis, ComponentBasis, NoiseBasis, Shape, WhiteBasis

DEFAULT_SQUARE_COUNT = 64  # of white noise, along the longer side of an image


class NoiseSettings(Settings):
    """The settings of every kind of noise."""

    kind: str
    contrast: float = Field(default=0.1, gt=0, le=1)  # the expected RMS Weber contrast
    paired: bool = False  # whether each field is added to one image and subtracted from another

    @abstractmethod
    def create_basis(self, shape: Shape, get_images: Callable[[], np.ndarray]) -> NoiseBasis:
        """Return the basis for a set's images, whose Weber contrasts `get_images` returns."""

    @abstractmethod
    def describe_spectrum(self) -> str:
        """Return the predicate of a methods sentence whose subject is the noise."""

    def describe(self) -> str:
        """Return the methods sentences, without the last full stop."""
        sentences = [
            "Gaussian noise that was new on each trial was added to each image to be judged",
            f"The noise {self.describe_spectrum()}",
        ]
        if self.paired:
            sentences.append(
                "Each noise field was added to one image and subtracted from another, at random"
                " positions"
            )
        sentences.append("The sum was rounded to the images' 256 levels, and clipped to that range")
        return ". ".join(sentences)


class WhiteNoise(NoiseSettings):
    """Independent squares of `grain_px`, in pixels of the set's images."""

    kind: Literal["white"] = "white"
    grain_px: int | None = Field(default=None, ge=1, le=256)

    def create_basis(self, shape: Shape, get_images: Callable[[], np.ndarray]) -> NoiseBasis:
        grain_px = self.grain_px or math.ceil(max(shape) / DEFAULT_SQUARE_COUNT)
        return WhiteBasis(shape, self.contrast, grain_px)

    def describe_spectrum(self) -> str:
        grain = f"squares of {self.grain_px} px of the stored image"
        if not self.grain_px:
            grain = (
                f"the smallest squares of whole pixels that gave at most {DEFAULT_SQUARE_COUNT}"
                " along the image's longer side"
            )
        return f"was white, in {grain}, with an expected RMS contrast of {self.contrast:g}"


class BandNoise(NoiseSettings):
    """A flat spectrum between two frequencies, in cycles per image width."""

    kind: Literal["band"] = "band"
    cycles: tuple[PositiveFloat, PositiveFloat] = (2, 24)

    @model_validator(mode="after")
    def _validate_cycles(self) -> Self:
        if not self.cycles[0] < self.cycles[1] <= 10_000:
            raise ValueError(
                "cycles needs a lower and then a higher frequency, of at most 10000;"
                f" got {list(self.cycles)}"
            )
        return self

    def create_basis(self, shape: Shape, get_images: Callable[[], np.ndarray]) -> NoiseBasis:
        return BandBasis(shape, self.contrast, self.cycles)

    def describe_spectrum(self) -> str:
        low_cycles, high_cycles = self.cycles
        return (
            f"had a flat spectrum from {low_cycles:g} to {high_cycles:g} cycles per image width,"
            " as far as the stored images resolved those, and an expected RMS contrast of"
            f" {self.contrast:g}"
        )


class ComponentNoise(NoiseSettings):
    """The set's principal components: with their own SDs at a `whitening` of 0, and equal at 1."""

    kind: Literal["components"] = "components"
    whitening: float = Field(default=0.5, ge=0, le=1)

    def create_basis(self, shape: Shape, get_images: Callable[[], np.ndarray]) -> NoiseBasis:
        return ComponentBasis(get_images(), self.contrast, self.whitening)

    def describe_spectrum(self) -> str:
        return (
            "was a sum of the principal components of the set's images, each with an SD"
            f" proportional to its SD in the set to the power {1 - self.whitening:g}. Its expected"
            f" RMS contrast was {self.contrast:g} where the images differed"
        )


ConfigurableNoise = Annotated[WhiteNoise | BandNoise | ComponentNoise, Field(discriminator="kind")]
