"""The contents of a stimulus set's `set.toml`."""

from typing import Literal

import numpy as np
from pydantic import Field

from psychexp.files.colour import encode_srgb
from psychexp.files.images import compute_luminance, quantize_to_uint8
from psychexp.files.settings import Settings, define_optional_field


class StimulusSetMetadata(Settings):
    """How a set's images are encoded and equated, and what its manifest columns mean."""

    format: Literal[1] = 1
    encoding: Literal["linear", "srgb"] = "linear"
    colour: bool = False
    background_level: int = Field(default=128, ge=1, le=255)
    synthetic: bool = False
    seed: int | None = None
    contrast_scale: float | None = None
    rms_contrast: float | None = None
    rolled_off: bool = False  # whether highlights were compressed
    # Whether the faces were masked and scaled by one gain, and so differ in mean luminance.
    luminance_kept: bool = define_optional_field(False)
    # Whether the mask is one wide circle, which includes the hair and some backdrop.
    hair_kept: bool = define_optional_field(False)
    # The median face's width over the image's. If it is unset, it is measured on the images.
    face_width_fraction: float | None = Field(default=None, gt=0, le=1)
    padded: bool = define_optional_field(False)  # whether finished images were of unequal size
    conditions: tuple[str, ...] = ()  # manifest columns that the analysis tests
    # The column of the labels table that gave the identities, or "none". If it is unset,
    # `StimulusSet.load` infers one.
    identity_column: str | None = None
    person_column: str | None = None  # a manifest column that merges identities in the analysis
    dimensions: tuple[str, ...] | None = None  # manifest columns with nominal values
    credit: str | None = None
    blend: Literal["averages", "pairs"] | None = None  # the endpoints of the set's continua
    # A set of morphs has no labels, so it specifies its categories and its number of repeats.
    categories: tuple[str, ...] | None = None
    repeats: int = Field(default=1, ge=1)

    @property
    def level_luminances(self) -> np.ndarray:
        """The relative luminance of each of the 256 levels."""
        return compute_luminance(np.arange(256, dtype=np.uint8), self.encoding).astype(float)

    @property
    def level_contrasts(self) -> np.ndarray:
        """The Weber contrast of each of the 256 levels, against the background."""
        luminances = self.level_luminances
        return luminances / luminances[self.background_level] - 1

    @property
    def is_equated(self) -> bool:
        """Whether the images were masked and equated in mean luminance."""
        return bool(self.contrast_scale or self.rms_contrast)

    @property
    def is_masked(self) -> bool:
        """Whether the images were aligned and masked, so that their surround is the background."""
        return self.is_equated or self.luminance_kept

    @property
    def colour_mode(self) -> str:
        """The word "colour" or "grey", for messages."""
        return "colour" if self.colour else "grey"

    def convert_to_grey(self, image: np.ndarray) -> np.ndarray:
        """Return the 8-bit levels (rows × columns) with the luminance of `image`."""
        if image.ndim == 2 and image.dtype == np.uint8:
            return image
        relative_luminance = compute_luminance(image, self.encoding)
        if self.encoding == "srgb":
            return quantize_to_uint8(encode_srgb(relative_luminance))
        return quantize_to_uint8(relative_luminance)

    def convert_to_srgb(self, pixels: np.ndarray) -> np.ndarray:
        """Convert 8-bit levels in the set's encoding to sRGB, for an uncalibrated display."""
        return quantize_to_uint8(encode_srgb(self.level_luminances)).take(pixels)
