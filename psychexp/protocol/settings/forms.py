"""`[consent]` and `[[questions]]` in `protocol.toml`."""

import math
import re
import unicodedata
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from psychexp.errors import UserError
from psychexp.files.settings import Settings
from psychexp.protocol.keyboards import KeyName
from psychexp.protocol.participant_fields import validate_participant_field
from psychexp.protocol.settings.texts import MAX_CHARACTERS

MAX_QUESTIONS = 200
MAX_CHOICES = 12
MAX_ANSWER_CHARACTERS = 300
_NUMBER_PATTERNS = {
    "integer": re.compile(r"[+-]?\d+"),
    # "1,000" could be one or a thousand, so three decimals after a comma are refused.
    "number": re.compile(r"[+-]?(\d+(\.\d*|,(\d{1,2}|\d{4,}))?|\.\d+|0,\d+)"),
}


class ConsentSettings(Settings):
    """The page that precedes a subject's first session. After a refusal nothing is stored."""

    text: str = Field(min_length=1, max_length=MAX_CHARACTERS)
    accept: str = Field(default="I agree", min_length=1, max_length=100)
    decline: str = Field(default="I do not agree", min_length=1, max_length=100)
    keys: tuple[KeyName, KeyName] = ("y", "n")  # to accept and to decline
    refusal: str = Field(default="Nothing was recorded. Thank you.", max_length=1000)


class Question(Settings):
    """A question whose typed answer becomes the participant field `name`."""

    name: str = Field(pattern=r"^[^\W\d_]\w*$", max_length=100)
    text: str = Field(min_length=1, max_length=2000)
    type: Literal["text", "integer", "number", "choice"] = "text"
    choices: tuple[str, ...] = Field(default=(), max_length=MAX_CHOICES)
    minimum: float | None = None
    maximum: float | None = None
    required: bool = True
    when: Literal["before", "after"] = "before"  # the first trial, or the last

    @classmethod
    def from_field_name(cls, name: str) -> Self:
        """Return the question that asks for one of the protocol's `participant_fields`."""
        return cls.model_construct(name=name, text=name, required=False)

    @model_validator(mode="before")
    @classmethod
    def _infer_type(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not isinstance(values.get("choices"), list):
            return values
        choices = [str(choice) for choice in values["choices"]]
        return {"type": "choice"} | values | {"choices": choices}

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        distinct_choices = {_normalize_text(choice).casefold() for choice in self.choices} - {""}
        if self.type == "choice" and len(distinct_choices) < max(len(self.choices), 2):
            raise ValueError(
                f"{self.name} needs 2 to {MAX_CHOICES} distinct choices; got {list(self.choices)}"
            )
        if self.type != "choice" and self.choices:
            raise ValueError(f'{self.name} has choices, which need type = "choice"')
        if self.type not in _NUMBER_PATTERNS and self._limits != (-math.inf, math.inf):
            raise ValueError(
                f'{self.name} has a minimum or maximum, which needs type = "integer" or "number"'
            )
        minimum, maximum = self._limits
        is_empty_range = minimum > maximum
        if self.type == "integer" and math.isfinite(minimum):
            is_empty_range = math.ceil(minimum) > maximum
        if is_empty_range:
            raise ValueError(
                f"{self.name} allows no answer from minimum = {minimum:g} to maximum = {maximum:g}"
            )
        return self

    @property
    def _limits(self) -> tuple[float, float]:
        minimum = -math.inf if self.minimum is None else self.minimum
        maximum = math.inf if self.maximum is None else self.maximum
        return minimum, maximum

    @property
    def choices_by_number(self) -> dict[str, str]:
        """The choices by their number from 1. It is empty if a choice is itself a number."""
        if any(_normalize_text(choice).isdecimal() for choice in self.choices):
            return {}
        return {str(number): choice for number, choice in enumerate(self.choices, 1)}

    def format_hint(self) -> str:
        """Return the choices or the range of numbers, without words of any language."""
        if numbered_choices := self.choices_by_number:
            return "\n".join(f"{number}: {choice}" for number, choice in numbered_choices.items())
        if self.minimum is not None and self.maximum is not None:
            return f"({self.minimum:g} – {self.maximum:g})"
        if self.minimum is not None:
            return f"(≥ {self.minimum:g})"
        if self.maximum is not None:
            return f"(≤ {self.maximum:g})"
        return "   /   ".join(self.choices)

    def parse_answer(self, typed_text: str) -> str | None:
        """Return the value to store for `typed_text`, or None if it is not a valid answer."""
        text = _normalize_text(typed_text)
        if not text:
            return None if self.required else ""
        if len(typed_text) > MAX_ANSWER_CHARACTERS:
            return None
        if self.type == "choice":
            choices = {_normalize_text(choice).casefold(): choice for choice in self.choices}
            return (choices | self.choices_by_number).get(text.casefold())
        answer = typed_text.strip() if self.type == "text" else self._parse_number(text)
        try:
            validate_participant_field(self.name, answer or "", "The answer")
        except UserError:
            return None
        return answer

    def _parse_number(self, text: str) -> str | None:
        if not _NUMBER_PATTERNS[self.type].fullmatch(text):
            return None
        value = float(text.replace(",", "."))
        minimum, maximum = self._limits
        return f"{value:.15g}" if minimum <= value <= maximum else None


def _normalize_text(text: str) -> str:
    """Return `text` without outer whitespace, and with full-width characters made ordinary."""
    return unicodedata.normalize("NFKC", text).strip()
