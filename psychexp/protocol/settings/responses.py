"""`[response]` and `[confidence]` in `protocol.toml`: what is asked, and how it is answered."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from psychexp.files.settings import Settings
from psychexp.protocol.keyboards import KeyName
from psychexp.protocol.tasks import MAX_CATEGORIES

MAX_SLIDER_POINTS = 1001


class InputSettings(Settings):
    """The device with which a response is given."""

    device: Literal["keys", "mouse"] = "keys"
    legend: bool = False  # with keys, whether their meanings stay on the screen


class KeyedInputSettings(InputSettings):
    """The settings of a response whose keys are not those of `keys.categories`."""

    keys: tuple[KeyName, ...] = ()


class RatingScale(KeyedInputSettings):
    """The whole numbers from `minimum` to `maximum`, on keys, buttons or a slider."""

    minimum: int = Field(default=1, ge=-1_000_000)
    maximum: int = Field(default=7, le=1_000_000)
    labels: tuple[str, ...] = ()  # spaced evenly from the lowest point to the highest
    slider: bool = False

    @model_validator(mode="before")
    @classmethod
    def _default_slider_device(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("slider") is True:
            return {"device": "mouse"} | values
        return values

    @model_validator(mode="after")
    def _validate_scale(self) -> Self:
        point_count = len(self.points)
        max_count = MAX_SLIDER_POINTS if self.slider else MAX_CATEGORIES
        if not 2 <= point_count <= max_count:
            remedy = "" if self.slider or point_count < 2 else ". For more, set slider = true"
            raise ValueError(
                f"minimum = {self.minimum} and maximum = {self.maximum} give {point_count} points,"
                f" and a scale needs 2 to {max_count}{remedy}"
            )
        if self.slider and self.device == "keys":
            raise ValueError('slider = true needs device = "mouse"')
        if len(self.labels) == 1 or len(self.labels) > min(point_count, MAX_CATEGORIES):
            raise ValueError(
                f"labels needs 2 to {min(point_count, MAX_CATEGORIES)} texts, or none;"
                f" got {len(self.labels)}"
            )
        if self.device == "keys" and len(self.point_keys) != point_count:
            raise ValueError(
                f"keys needs one key for each of the {point_count} points from {self.minimum} to"
                f" {self.maximum}; got {len(self.keys)}"
            )
        return self

    @property
    def points(self) -> range:
        """The possible ratings."""
        return range(self.minimum, self.maximum + 1)

    @property
    def point_keys(self) -> tuple[str, ...]:
        """The key of each point. By default it is the point's digit, if all points have one."""
        if self.keys or self.minimum < 0 or self.maximum > 9:
            return self.keys
        return tuple(map(str, self.points))


class CategoryResponse(InputSettings):
    """One of 2 to 16 named options. Their keys are `keys.categories`."""

    kind: Literal["category"] = "category"
    options: tuple[str, ...] = ()  # by default the protocol's categories
    answer: str | None = None  # "{NAME}" of the factor or table column that has the correct option


class RatingResponse(RatingScale):
    """A graded judgement."""

    kind: Literal["rating"]


class ChoiceResponse(KeyedInputSettings):
    """One of the displayed images. By default the keys are 1, 2, … in the order of positions."""

    kind: Literal["choice"]
    answer: str | None = None  # the correct image: "{face}", or "{NAME}" of a table column


class GoNoGoResponse(KeyedInputSettings):
    """A key press or a click for some images, and none for the others."""

    kind: Literal["go-no-go"]
    keys: tuple[KeyName, ...] = Field(default=("space",), min_length=1, max_length=1)
    go: tuple[str, ...] = ()  # the categories to respond to; by default the last one
    answer: str | None = None  # "{NAME}" of the table column that has "go" or "no-go"

    @field_validator("go", mode="before")
    @classmethod
    def _wrap_single_category(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value


ResponseSettings = Annotated[
    CategoryResponse | RatingResponse | ChoiceResponse | GoNoGoResponse, Field(discriminator="kind")
]
