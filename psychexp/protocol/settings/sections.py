"""`[keys]`, `[trials]`, `[envelope]` and `[appearance]` in `protocol.toml`."""

import math
from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator
from pydantic.json_schema import SkipJsonSchema

from psychexp.files.settings import Settings, define_optional_field
from psychexp.protocol.keyboards import KeyName
from psychexp.protocol.layout import ImageArraySettings
from psychexp.protocol.noise_settings import ConfigurableNoise
from psychexp.protocol.segment_base import MIN_DURATION_S
from psychexp.protocol.segments import BlankSegment, TargetSegment
from psychexp.protocol.settings.table import TrialTable

MAX_TRIALS = 20_000


class KeySettings(Settings):
    """`[keys]`: the response keys."""

    categories: tuple[KeyName, ...] = ("f", "j")
    counterbalance: bool = True
    confidence: tuple[KeyName, ...] = ("1", "2", "3")
    proceed: KeyName = "space"

    @property
    def all_keys(self) -> tuple[str, ...]:
        """The category keys, the confidence keys and the proceed key."""
        return (*self.categories, *self.confidence, self.proceed)

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        """Reject duplicate keys, the escape key, and a confidence scale of one key."""
        keys = [*self.all_keys, "escape"]
        if len(set(keys)) < len(keys):
            raise ValueError(
                "the keys must be distinct and must not include 'escape';"
                f" got {list(self.all_keys)}"
            )
        if len(self.confidence) == 1:
            raise ValueError(
                f"confidence needs two keys or more, or none; got {list(self.confidence)}"
            )
        return self


class TrialSettings(Settings):
    """`[trials]`: the trial counts, the feedback and the response deadline."""

    faces: int = Field(default=152, ge=1)
    practice: int = Field(default=8, ge=0)
    blocks: int = Field(default=1, ge=1)
    repeats: int = Field(default=1, ge=1)
    break_every: int = Field(default=0, ge=0)
    sessions: int = Field(default=1, ge=1)
    feedback: bool | Literal["practice"] = False
    immediate_feedback: bool = False
    feedback_ms: float = Field(default=700, gt=0)
    deadline_ms: float | None = Field(default=None, gt=0)
    # The relative number of images of each category, which is 1 for one that is not named.
    frequencies: dict[str, PositiveInt] = define_optional_field({})
    reuse: str | None = define_optional_field(None)  # a phase whose images this one includes
    # With a table, `faces` and `practice` are its numbers of rows.
    table: SkipJsonSchema[TrialTable] | None = define_optional_field(None)
    shuffle: bool = define_optional_field(True)

    @model_validator(mode="after")
    def _validate_trial_count(self) -> Self:
        trial_count = self.faces * self.blocks * self.repeats + self.practice
        if trial_count > MAX_TRIALS:
            raise ValueError(
                f"a session is limited to {MAX_TRIALS} trials, but"
                f" faces × blocks × repeats + practice is {trial_count}"
            )
        return self

    @property
    def deadline_s(self) -> float:
        """The deadline from the RT onset, which is infinite if there is none."""
        return (self.deadline_ms or math.inf) / 1000

    def has_feedback(self, phase: str) -> bool:
        """Return whether the trials of `phase` ("practice" or "test") give feedback."""
        return self.feedback in (True, phase)


class EnvelopeSettings(ImageArraySettings):
    """`[envelope]`: the target's images and time course, and the blank that closes a trial."""

    rise_ms: float = Field(default=500, ge=0)
    plateau_ms: float = Field(default=1000, ge=0)
    fall_ms: float = Field(default=500, ge=0)
    jitter_ms: float = Field(default=0, ge=0)
    until_response: bool = False
    blank_ms: float = Field(default=1000, ge=0)
    noise: ConfigurableNoise | None = define_optional_field(None)

    @model_validator(mode="after")
    def _validate_duration(self) -> Self:
        duration_s = self.target_segment.duration_s
        if duration_s < MIN_DURATION_S:
            raise ValueError(
                "the face must last at least 4 ms (the times are in milliseconds), but"
                f" rise_ms + plateau_ms + fall_ms is {1000 * duration_s:g}"
            )
        return self

    @property
    def target_segment(self) -> TargetSegment:
        """The target, before any factor is applied."""
        bindings = [binding for binding in self.from_table if binding[0] != "blank_ms"]
        values = self.model_dump(exclude={"blank_ms"}) | {"from_table": bindings}
        return TargetSegment.model_validate(values)

    @property
    def final_blank(self) -> BlankSegment:
        """The blank that closes a trial."""
        bindings = [
            ("duration_ms", column) for path, column in self.from_table if path == "blank_ms"
        ]
        return BlankSegment(duration_ms=self.blank_ms, from_table=tuple(bindings))


class AppearanceSettings(Settings):
    """`[appearance]`: the luminance, contrast and size of the images."""

    mean_luminance_cd_m2: float = Field(default=50, gt=0)
    contrast: float = Field(default=1, gt=0, le=1)  # multiplies the contrast of every segment
    width_px: int | None = Field(default=None, ge=8, le=4096)
    width_deg: float | None = Field(default=None, gt=0, lt=90)
    face_width_deg: float | None = define_optional_field(None, gt=0, lt=90, repr=False)

    @model_validator(mode="after")
    def _validate_single_size(self) -> Self:
        """Allow at most one of `width_px`, `width_deg` and `face_width_deg`."""
        size_settings = ("width_px", "width_deg", "face_width_deg")
        specified_settings = [name for name in size_settings if getattr(self, name)]
        if len(specified_settings) > 1:
            raise ValueError(
                f"{' and '.join(specified_settings)} each set the size, so keep one."
                " face_width_deg is the width of the face, and the others that of the whole"
                " image"
            )
        return self
