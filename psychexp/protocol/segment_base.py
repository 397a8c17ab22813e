"""The interface of a segment: one timed part of a trial, such as a fixation cross or a mask.

A segment describes itself. The display checks, the session file, the analysis and the methods text
use this interface, so a new kind in `segments.py` needs no code elsewhere.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from psychexp.errors import UserError
from psychexp.formatting import join_with_conjunction
from psychexp.protocol.layout import (
    Box,
    ImageArraySettings,
    PositionSettings,
    SizePx,
    compute_bounding_box,
)
from psychexp.rendering.noisy_images import add_noise
from psychexp.rendering.transforms import ImageTransform
from psychexp.seeds import make_rng

ContrastRange = tuple[float, float]  # the lowest and the highest Weber contrast
MIN_DURATION_S = 0.004
NO_IMAGE = "none"


class Bitmap(NamedTuple):
    """The pixels of a segment, as an indexed image."""

    levels: np.ndarray  # uint8, height × width (× 3 for colour), at the size on the screen
    contrasts: np.ndarray  # the Weber contrast of each of the 256 levels


class RenderContext(NamedTuple):
    """The inputs from which a segment renders its pixels."""

    stimulus: str  # the name of the trial's target, or of its first image
    get_image: Callable[[str], np.ndarray]  # stimulus name → levels, at the default screen size
    background_level: int
    contrasts: np.ndarray  # the Weber contrast of each of the stimulus set's 256 levels

    def render_stimulus(
        self, stimulus: str, transform: ImageTransform, noise_field: np.ndarray | None = None
    ) -> Bitmap:
        """Return the image named `stimulus` plus any `noise_field`, with `transform` applied."""
        levels = self.get_image(stimulus)
        if noise_field is not None:
            levels = add_noise(levels, noise_field, self.contrasts)
        levels = transform.apply_geometry(levels, self.background_level)
        return Bitmap(levels, transform.gain * self.contrasts)

    def render_array(
        self,
        array: ImageArraySettings,
        names: Sequence[str],
        transform: ImageTransform,
        noise_fields: np.ndarray | None = None,
    ) -> Bitmap:
        """Return the images `names` in one bitmap, which covers their bounding box in `array`.

        Where they overlap, a later image covers an earlier one, except with its background.
        """
        height_px, width_px, *channel_counts = self.get_image(self.stimulus).shape
        boxes = array.arrange_images(transform, (width_px, height_px))
        canvas = compute_bounding_box(boxes)
        shape = (canvas.height, canvas.width, *channel_counts)
        levels = np.full(shape, self.background_level, np.uint8)
        transforms = array.scale_transform(transform)
        fields = [None] * len(names) if noise_fields is None else noise_fields
        for name, box, image_transform, field in zip(names, boxes, transforms, fields, strict=True):
            if name == NO_IMAGE:
                continue
            image = self.render_stimulus(name, image_transform, field).levels
            is_foreground = np.atleast_3d(image != self.background_level).any(axis=2)
            levels[box.get_slices(canvas)][is_foreground] = image[is_foreground]
        return Bitmap(levels, transform.gain * self.contrasts)


class Segment(PositionSettings):
    """A part of a trial, whose contrast rises and falls along raised cosines."""

    kind: str
    rise_ms: float = Field(default=0, ge=0)
    fall_ms: float = Field(default=0, ge=0)
    jitter_ms: float = Field(default=0, ge=0)  # the maximum of a uniform random extra duration
    trigger: int | None = Field(default=None, ge=4, le=255)  # 1 to 3 are the target's codes
    starts_rt: bool = False

    # Whether this is the stimulus that the subject responds to.
    is_target: ClassVar[bool] = False
    # Whether it shows an image. Dropped frames count from a trial's first image to its last.
    is_image: ClassVar[bool] = True
    # Whether its pixels may differ with `RenderContext.stimulus`. If not, trials can share them.
    depends_on_target: ClassVar[bool] = True

    @property
    @abstractmethod
    def duration_s(self) -> float:
        """The planned duration, including the ramps and excluding any unsampled jitter."""

    @abstractmethod
    def extend_duration(self, extra_ms: float) -> Self:
        """Return a copy that lasts `extra_ms` longer."""

    @abstractmethod
    def describe(self) -> str:
        """Return a sentence for the methods paragraph, without its full stop."""

    @abstractmethod
    def get_contrast_range(self, image_range: ContrastRange) -> ContrastRange | None:
        """Return the Weber contrasts that the display must reach, or None if it needs none.

        `image_range` is the range of the stimulus set's images.
        """

    @property
    def recorded_fields(self) -> dict[str, Any]:
        """The values that identify what was shown, for the session file and `segments.csv`.

        Each is a number, a string, a boolean or None. Its key becomes a column, and must differ
        from the columns that identify and time a segment, such as `trial` and `onset`.
        """
        return {}

    @property
    def display_name(self) -> str:
        """The noun for this segment in the methods text."""
        return self.kind

    @property
    def image_transform(self) -> ImageTransform | None:
        """Its transform relative to a stimulus image, or None if its size is independent of one."""
        return None

    @property
    def image_names(self) -> tuple[str, ...]:
        """The stimuli that it shows. Until a trial is built, they may be placeholders."""
        return ()

    def replace_images(self, names: Sequence[str]) -> Self:
        """Return a copy with `names` in place of `image_names`."""
        return self

    def compute_boxes(self, image_px: SizePx) -> list[Box]:
        """Return where its images are on the screen, if a stimulus has the size `image_px`.

        Its bitmap is centred on their bounding box.
        """
        transform = self.image_transform
        size_px = transform.get_bounding_size(*image_px) if transform else (0, 0)
        return [Box.from_centre(self.x * image_px[0], -self.y * image_px[0], size_px)]

    @property
    def needs_adaptor(self) -> bool:
        """Whether a factor that sets "adaptor" must supply its image."""
        return False

    @property
    def has_noise(self) -> bool:
        """Whether its images carry noise that is new on each trial, and can reach any level."""
        return False

    @property
    def ends_on_response(self) -> bool:
        """Whether the subject's response ends it early."""
        return False

    def render_bitmap(self, context: RenderContext) -> Bitmap | None:
        """Return the pixels to show, or None for the background. Timing must not affect them."""
        return None

    def compute_envelope(self, time_s: float) -> float:
        """Return the contrast multiplier, from 0 to 1, at `time_s` after the onset.

        This is the modified Hanning window: raised cosines on either side of a plateau.
        """
        elapsed_ms = 1000 * time_s
        remaining_ms = 1000 * (self.duration_s - time_s)
        if elapsed_ms < 0 or remaining_ms < 0:
            return 0.0
        if elapsed_ms < self.rise_ms:
            return (1 - math.cos(math.pi * elapsed_ms / self.rise_ms)) / 2
        if remaining_ms < self.fall_ms:
            return (1 - math.cos(math.pi * remaining_ms / self.fall_ms)) / 2
        return 1.0

    def apply_factors(self, parameters: Mapping[str, Any], transform: ImageTransform) -> Self:
        """Return this segment as it is in one cell of the design.

        `parameters` maps each factor's `sets` to its value, and `transform` is that of the target.
        """
        return self

    def apply_row(self, cells: Mapping[str, str]) -> "Segment":
        """Return this segment with the `cells` of a trial table's row in the settings they fill.

        Raises:
            UserError: A cell is not a valid value of its setting.
        """
        if not self.from_table:
            return self
        return _fill_settings(self, tuple(cells[column] for _, column in self.from_table))

    def sample_random_parameters(self, *seed: object) -> Self:
        """Return this segment for one trial, with every random parameter sampled from `seed`."""
        if not self.jitter_ms:
            return self
        extra_ms = make_rng(*seed, "jitter").uniform(0, self.jitter_ms)
        return self.extend_duration(extra_ms).replace_fields(jitter_ms=0)

    def replace_fields(self, **fields: Any) -> Self:
        """Return a copy with new values of `fields`, which are not validated."""
        return self.model_copy(update=fields)

    def describe_placement(self) -> str:
        """Return a methods sentence on its position and on what a table sets, or ""."""
        settings = dict.fromkeys(path.partition(".")[0] for path, _ in self.from_table)
        settings = {name: None for name in settings if name not in ("image", "images")}
        clauses = []
        if (self.x or self.y) and not {"x", "y"} & set(settings):
            point = f"({self.x:g}, {self.y:g})".replace("-", "−")
            clauses.append(f"Its centre was at {point} image widths from that of the screen")
        if settings:
            names = join_with_conjunction(settings)
            clauses.append(f"Each row of the table set its {names}")
        return ". ".join(clauses)

    def _describe_jittered_duration(self, min_ms: float) -> str:
        if {"duration_ms", "plateau_ms", "jitter_ms"} & set(dict(self.from_table)):
            return "a time from the trial table"
        if not self.jitter_ms:
            return f"{min_ms:g} ms"
        return f"a uniformly random {min_ms:g} to {min_ms + self.jitter_ms:g} ms"


def set_nested_value(settings: Any, path: str, value: object) -> None:
    """Set the entry at the dotted `path` in nested dictionaries and lists."""
    *parent_keys, last_key = (int(key) if key.isdecimal() else key for key in path.split("."))
    for key in parent_keys:
        settings = settings[key]
    settings[last_key] = value


@lru_cache(maxsize=4096)
def _fill_settings(segment: Segment, cells: tuple[str, ...]) -> Segment:
    """Return a validated copy of `segment`, with a cell for each entry of its `from_table`."""
    values = segment.model_dump(mode="json")
    for (path, _), cell in zip(segment.from_table, cells, strict=True):
        set_nested_value(values, path, cell)
    filled_segment = segment.build(values, f"the {segment.display_name}")
    if filled_segment.duration_s < MIN_DURATION_S:
        raise UserError(
            f"the {segment.display_name} must last at least 4 ms (the times are in milliseconds);"
            f" got {1000 * filled_segment.duration_s:g}."
        )
    return filled_segment


class TimedSegment(Segment):
    """A segment whose `duration_ms`, which includes its ramps, is a setting."""

    duration_ms: float = Field(ge=0)

    @model_validator(mode="after")
    def _validate_ramps(self) -> Self:
        ramps_ms = self.rise_ms + self.fall_ms
        if ramps_ms > self.duration_ms:
            raise ValueError(
                f"rise_ms and fall_ms are part of duration_ms, but take"
                f" {ramps_ms:g} of its {self.duration_ms:g} ms"
            )
        return self

    @property
    def duration_s(self) -> float:
        return self.duration_ms / 1000

    def extend_duration(self, extra_ms: float) -> Self:
        return self.replace_fields(duration_ms=self.duration_ms + extra_ms)

    def describe_duration(self) -> str:
        """Return the duration, the jitter and the ramps as a phrase of the methods text."""
        duration = self._describe_jittered_duration(self.duration_ms)
        if not (self.rise_ms or self.fall_ms):
            return duration
        return f"{duration}, of which it rose for {self.rise_ms:g} and fell for {self.fall_ms:g}"
