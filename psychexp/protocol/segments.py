"""The kinds of segment that a trial can show.

To add a kind, subclass `TimedSegment` here and add the class to `ConfigurableSegment`.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import Field, InstanceOf, model_validator

from psychexp.files.settings import Settings
from psychexp.protocol.columns import NOISE_CHECKSUM, NOISE_SEED
from psychexp.protocol.layout import Box, ImageArraySettings, SizePx
from psychexp.protocol.noise_settings import ConfigurableNoise
from psychexp.protocol.segment_base import (
    NO_IMAGE,
    Bitmap,
    ContrastRange,
    RenderContext,
    Segment,
    TimedSegment,
)
from psychexp.protocol.tasks import IMAGE_SEPARATOR
from psychexp.protocol.trial_noise import TrialNoise
from psychexp.rendering.noise import generate_white_noise, scramble_phases
from psychexp.rendering.transforms import ImageTransform
from psychexp.seeds import derive_seed, make_rng

# The placeholders that are resolved to an image on each trial, with their methods text.
IMAGE_PLACEHOLDERS = {
    "{first}": "an image of the first category",
    "{second}": "an image of the second category",
    "{same}": "another image of the same category",
    "{other}": "an image of the other category",
    "{face}": "the trial's own image",
    "{any}": "a random image of the set",
}


class TargetSegment(Segment, ImageArraySettings):
    """The display to be judged. Without `images`, it is the trial's stimulus."""

    kind: Literal["face"] = "face"
    plateau_ms: float = Field(ge=0)
    until_response: bool = False
    look: ImageTransform = ImageTransform()
    noise: ConfigurableNoise | None = None
    trial_noise: InstanceOf[TrialNoise] | None = None  # a sample of `noise`, once a trial is built

    is_target: ClassVar[bool] = True

    @property
    def has_noise(self) -> bool:
        return self.noise is not None

    @property
    def recorded_fields(self) -> dict[str, Any]:
        """The seed and the checksum of any noise, which are fields of the trial's own record."""
        noise = self.trial_noise
        if noise is None:
            return {}
        checksum = noise.compute_checksum(noise.sample_coefficients())
        return {NOISE_SEED: noise.seed, NOISE_CHECKSUM: checksum}

    @property
    def duration_s(self) -> float:
        return (self.rise_ms + self.plateau_ms + self.fall_ms) / 1000

    @property
    def image_transform(self) -> ImageTransform:
        return self.look

    @property
    def image_names(self) -> tuple[str, ...]:
        return self.images

    def replace_images(self, names: Sequence[str]) -> Self:
        return self.replace_fields(images=tuple(names))

    def compute_boxes(self, image_px: SizePx) -> list[Box]:
        return self.arrange_images(self.look, image_px)

    @property
    def ends_on_response(self) -> bool:
        return self.until_response

    def extend_duration(self, extra_ms: float) -> Self:
        return self.replace_fields(plateau_ms=self.plateau_ms + extra_ms)

    def apply_factors(self, parameters: Mapping[str, Any], transform: ImageTransform) -> Self:
        plateau_ms = self.plateau_ms
        if "duration_ms" in parameters:
            plateau_ms = parameters["duration_ms"] - self.rise_ms - self.fall_ms
        return self.replace_fields(plateau_ms=plateau_ms, look=transform)

    def describe(self, plateau: str = "") -> str:
        """Return the methods sentence. A non-empty `plateau` replaces the plateau's duration."""
        plateau = plateau or self._describe_jittered_duration(self.plateau_ms)
        if self.rise_ms or self.fall_ms:
            sentence = (
                f"Contrast rose along a raised cosine for {self.rise_ms:g} ms, held for"
                f" {plateau} and fell for {self.fall_ms:g} ms"
            )
        else:
            sentence = f"The image to be judged appeared at once, for {plateau}"
        if self.image_count > 1:
            display = f"The display to be judged had {self.describe_array()}"
            sentence = f"{display}. {sentence.replace('The image to be judged', 'It')}"
        if self.until_response:
            sentence += ", unless the response ended it sooner"
        if self.noise:
            sentence += f". {self.noise.describe()}"
        return sentence

    def get_contrast_range(self, image_range: ContrastRange) -> ContrastRange:
        # A negative gain swaps the ends.
        contrasts = [contrast * self.image_transform.gain for contrast in image_range]
        return min(contrasts), max(contrasts)

    def render_bitmap(self, context: RenderContext) -> Bitmap:
        if self.images or self.sizes or self.noise:
            fields = self.trial_noise.synthesize_fields() if self.trial_noise else None
            return context.render_array(self, self.images or [context.stimulus], self.look, fields)
        return context.render_stimulus(context.stimulus, self.look)


class BlankSegment(TimedSegment):
    """The background alone."""

    kind: Literal["blank"] = "blank"

    is_image: ClassVar[bool] = False
    depends_on_target: ClassVar[bool] = False

    def describe(self) -> str:
        return f"The screen was blank for {self.describe_duration()}"

    def get_contrast_range(self, image_range: ContrastRange) -> None:
        return None


class FixationSegment(TimedSegment):
    """A black fixation cross."""

    kind: Literal["fixation"] = "fixation"
    size_px: int = Field(default=20, ge=5, le=400)

    is_image: ClassVar[bool] = False
    depends_on_target: ClassVar[bool] = False

    @property
    def display_name(self) -> str:
        return "cross"

    def describe(self) -> str:
        duration = self.describe_duration()
        return f"A black fixation cross, {self.size_px} px wide, was shown for {duration}"

    def get_contrast_range(self, image_range: ContrastRange) -> None:
        """Return None, since the cross may be clipped to the display's black."""

    def render_bitmap(self, context: RenderContext) -> Bitmap:
        # Equal margins keep the cross symmetrical, with lines about a tenth of its size.
        margin_px = 9 * self.size_px // 20
        levels = np.full((self.size_px, self.size_px), context.background_level, np.uint8)
        levels[margin_px:-margin_px] = 0
        levels[:, margin_px:-margin_px] = 0
        return Bitmap(levels, context.contrasts)


class ScalableSegment(TimedSegment):
    """A segment whose size is a multiple of the size of a stimulus image."""

    size: float = Field(default=1, gt=0, le=10)

    @property
    def image_transform(self) -> ImageTransform:
        return ImageTransform(self.size)

    def describe_presentation(self) -> str:
        """Return the size and the duration as the predicate of a methods sentence."""
        if self.size == 1:
            return f"was shown for {self.describe_duration()}"
        return f"was shown at {self.size:g} times the usual size for {self.describe_duration()}"


class ImageSourceSegment(ScalableSegment):
    """A segment that is rendered from an image of the stimulus set."""

    image: str | None = None  # a stimulus name, or a placeholder such as "{same}"

    depends_on_target: ClassVar[bool] = False

    @property
    def recorded_fields(self) -> dict[str, Any]:
        return super().recorded_fields | {"image": self.image}

    @property
    def image_names(self) -> tuple[str, ...]:
        return (self.image or "",)

    def replace_images(self, names: Sequence[str]) -> Self:
        return self.replace_fields(image=names[0])

    def get_contrast_range(self, image_range: ContrastRange) -> ContrastRange:
        return image_range

    def describe_source(self) -> str:
        """Return a noun phrase for `image` in the methods text."""
        if self.image is None:
            return "the adaptor"
        if column := dict(self.from_table).get("image"):
            return f"the image in the table's column “{column}”"
        return IMAGE_PLACEHOLDERS.get(self.image, f"the image “{self.image}”")


class ImageSegment(ImageSourceSegment, ImageArraySettings):
    """An adaptor, a prime or a sample. Without `image` or `images`, a factor supplies it."""

    kind: Literal["image"] = "image"

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if self.image and self.images:
            raise ValueError("image and images each say what is shown, so keep one")
        return self

    @property
    def recorded_fields(self) -> dict[str, Any]:
        return super().recorded_fields | {"image": IMAGE_SEPARATOR.join(self.image_names)}

    @property
    def image_names(self) -> tuple[str, ...]:
        return self.images or super().image_names

    def replace_images(self, names: Sequence[str]) -> Self:
        if self.images:
            return self.replace_fields(images=tuple(names))
        return super().replace_images(names)

    def compute_boxes(self, image_px: SizePx) -> list[Box]:
        return self.arrange_images(self.image_transform, image_px)

    @property
    def display_name(self) -> str:
        return "other image"

    @property
    def needs_adaptor(self) -> bool:
        return self.image is None and not self.images

    def apply_factors(self, parameters: Mapping[str, Any], transform: ImageTransform) -> Self:
        if self.needs_adaptor:
            return self.replace_fields(image=parameters["adaptor"])
        return self

    def describe(self) -> str:
        source = f"a display of {self.describe_array()}" if self.images else self.describe_source()
        return f"{source[0].upper()}{source[1:]} {self.describe_presentation()}"

    def render_bitmap(self, context: RenderContext) -> Bitmap | None:
        if self.images or self.sizes:
            return context.render_array(self, self.image_names, self.image_transform)
        assert self.image
        if self.image == NO_IMAGE:
            return None
        return context.render_stimulus(self.image, self.image_transform)


class MaskSegment(ScalableSegment):
    """A random pattern that scales with the target. Without a `seed`, it is new on each trial."""

    seed: int | None = Field(default=None, ge=0)

    @property
    def recorded_fields(self) -> dict[str, Any]:
        return super().recorded_fields | {"seed": self.seed}

    @property
    def display_name(self) -> str:
        return "mask"

    def apply_factors(self, parameters: Mapping[str, Any], transform: ImageTransform) -> Self:
        return self.replace_fields(size=self.size * transform.size)

    def sample_random_parameters(self, *seed: object) -> Self:
        segment = super().sample_random_parameters(*seed)
        if self.seed is None:
            return segment.replace_fields(seed=derive_seed(*seed, "mask"))
        return segment

    def describe_mask(self) -> str:
        """Return the subject of the methods sentence, which says whether the mask is reused."""
        return "A new mask" if self.seed is None else "One and the same mask"


class NoiseMask(MaskSegment):
    """Squares of `grain_px`, with Weber contrasts that are uniform within ±`contrast`."""

    kind: Literal["noise"] = "noise"
    contrast: float = Field(default=0.8, gt=0, le=1)
    grain_px: int = Field(default=4, ge=1, le=256)

    depends_on_target: ClassVar[bool] = False

    def describe(self) -> str:
        return (
            f"{self.describe_mask()} of {self.grain_px} px squares, with Weber contrasts uniform"
            f" from −{self.contrast:g} to {self.contrast:g}, {self.describe_presentation()}"
        )

    def get_contrast_range(self, image_range: ContrastRange) -> ContrastRange:
        return -self.contrast, self.contrast

    def render_bitmap(self, context: RenderContext) -> Bitmap:
        height_px, width_px = context.get_image(context.stimulus).shape[:2]
        size_px = self.image_transform.get_bounding_size(width_px, height_px)
        levels = generate_white_noise(size_px, self.grain_px, make_rng(self.seed))
        return Bitmap(levels, np.linspace(-self.contrast, self.contrast, 256))


class ScrambledMask(MaskSegment, ImageSourceSegment):
    """An image of the stimulus set, with random phases."""

    kind: Literal["scrambled"] = "scrambled"
    image: str = "{any}"  # the target's spectrum could reveal its category

    def describe(self) -> str:
        return (
            f"{self.describe_mask()}, {self.describe_source()} with its phases scrambled,"
            f" {self.describe_presentation()}"
        )

    def render_bitmap(self, context: RenderContext) -> Bitmap:
        levels, contrasts = context.render_stimulus(self.image, self.image_transform)
        image = contrasts.astype(np.float32).take(levels)
        return Bitmap(*scramble_phases(image, make_rng(self.seed)))


class TargetPlaceholder(Settings):
    """The position of the target among `[[segments]]`. Its durations are under `[envelope]`."""

    kind: Literal["face"]


# The kinds that protocol.toml can configure.
ConfigurableSegment = BlankSegment | FixationSegment | ImageSegment | NoiseMask | ScrambledMask
# An entry of `[[block_segments]]`, and an entry of `[[segments]]`.
BlockSegmentEntry = Annotated[ConfigurableSegment, Field(discriminator="kind")]
TrialSegmentEntry = Annotated[TargetPlaceholder | ConfigurableSegment, Field(discriminator="kind")]

SEGMENT_CLASSES: dict[str, type[Segment]] = {
    segment_class.model_fields["kind"].default: segment_class
    for segment_class in get_args(ConfigurableSegment)
}


def get_target(segments: Sequence[Segment]) -> TargetSegment:
    """Return the target among the `segments` of a trial."""
    return next(segment for segment in segments if isinstance(segment, TargetSegment))


def find_rt_start_index(segments: Sequence[Segment]) -> int:
    """Return the index of the segment from whose first frame reaction time is measured."""
    return max(
        index for index, segment in enumerate(segments) if segment.starts_rt or segment.is_target
    )
