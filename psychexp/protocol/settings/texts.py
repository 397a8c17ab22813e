"""`[text]`: the templates of the texts that a participant reads."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from psychexp.files.settings import Settings, define_optional_field
from psychexp.protocol.keyboards import normalize_key_name

PLACEHOLDER_PATTERN = re.compile(r"\{(\w+)\}")
CONFIDENCE_PLACEHOLDERS = {"unsure_key", "sure_key"}
_KEY_PLACEHOLDERS = {"first_key", "second_key", "proceed_key", "keys", *CONFIDENCE_PLACEHOLDERS}
_CATEGORY_PLACEHOLDERS = {"first", "second", "label", "options", "go"}
_COUNT_PLACEHOLDERS = {"done", "total"}  # of trials in `progress`, and of pages in `next_page`
MAX_CHARACTERS = 20_000
# Unless a task has two options on keys, this stands for "{keys}".
DEFAULT_CATEGORY_PROMPT = "{first_key}: {first}     {second_key}: {second}"


class TextSettings(Settings):
    """The templates, and the settings for typesetting them.

    The default of a template that a stored protocol may lack has no words, to suit any language.
    """

    instructions: str
    next_page: str = "{done} / {total}   [{proceed_key}]"
    after_practice: str = "That was the practice. Press {proceed_key} to begin."
    pause: str = "Take a break. Press {proceed_key} to go on."
    resume: str | None = None  # defaults to `pause`
    progress: str = "{done} / {total}"
    category_prompt: str = DEFAULT_CATEGORY_PROMPT
    confidence_prompt: str = "How sure are you?"
    correct: str = "Correct"
    wrong: str = "Wrong: {label}"
    too_slow: str = "Too slow"
    goodbye: str = "That is all. Thank you."
    debriefing: str = define_optional_field("")
    invalid_answer: str = define_optional_field("That answer is not valid. Please correct it.")
    category_names: dict[str, str] = Field(default_factory=dict)
    key_names: dict[str, str] = Field(default_factory=dict)
    font: str = "Arial"
    direction: Literal["LTR", "RTL", "Arabic"] = "LTR"

    @field_validator("*")
    @classmethod
    def _validate_template(cls, text: Any, info: ValidationInfo) -> Any:
        """Reject unknown placeholders, and a text longer than `MAX_CHARACTERS`."""
        if not isinstance(text, str):
            return text
        allowed_placeholders = _KEY_PLACEHOLDERS | _CATEGORY_PLACEHOLDERS
        if info.field_name in ("progress", "next_page"):
            allowed_placeholders |= _COUNT_PLACEHOLDERS
        if unknown_placeholders := find_placeholders(text) - allowed_placeholders:
            raise ValueError(
                f"{{{unknown_placeholders.pop()}}} is not one of {sorted(allowed_placeholders)}"
            )
        if len(text) > MAX_CHARACTERS:
            raise ValueError(
                f"a text is limited to {MAX_CHARACTERS:,} characters; got {len(text):,}"
            )
        return text


def find_placeholders(template: str) -> set[str]:
    """Return the names of the placeholders in `template`, without their braces."""
    return set(PLACEHOLDER_PATTERN.findall(template))


def has_confidence_placeholder(line: str) -> bool:
    """Return whether `line` mentions a confidence key."""
    return bool(CONFIDENCE_PLACEHOLDERS & find_placeholders(line))


def get_display_name(name: str, display_names: Mapping[str, str], default: str) -> str:
    """Look `name` up in `display_names`, comparing names in the canonical form of key names."""
    normalized_names = {
        normalize_key_name(key): display_name for key, display_name in display_names.items()
    }
    return normalized_names.get(normalize_key_name(name), default)
