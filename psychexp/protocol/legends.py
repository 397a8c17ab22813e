"""What each of a subject's inputs means, as controls on the screen or as a line of text."""

from collections.abc import Callable
from dataclasses import dataclass

from psychexp.protocol.controls import Controls
from psychexp.protocol.inputs import list_confidence_inputs
from psychexp.protocol.keyboards import format_key_label
from psychexp.protocol.settings.responses import InputSettings, RatingScale
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.settings.texts import get_display_name

_NO_BREAK_SPACE = "\u00a0"
_ENTRY_SEPARATOR = "     "


def has_controls(settings: InputSettings | None) -> bool:
    """Return whether a response with these `settings` puts anything on the screen."""
    return settings is not None and (settings.device == "mouse" or settings.legend)


@dataclass(frozen=True)
class Legend:
    """The meanings of one phase's inputs, for a subject who was assigned `keys`."""

    protocol: ProtocolSettings
    keys: tuple[str, ...]
    get_key_x_position: Callable[[str], float]

    def format_key(self, key: str) -> str:
        """Return the name of `key` that participants read."""
        return get_display_name(key, self.protocol.text.key_names, format_key_label(key))

    def format_option(self, option: str) -> str:
        """Return the name of a category or an option that participants read."""
        return get_display_name(option, self.protocol.text.category_names, option)

    def format_keys(self) -> str:
        """Return a line with each response key and its meaning, or "" for the mouse."""
        response = self.protocol.response
        if response.device == "mouse":
            return ""
        if response.kind == "rating":
            end_texts = response.labels or (str(response.minimum), str(response.maximum))
            first_entry = self._format_entry(self.keys[0], end_texts[0])
            return f"{first_entry}   …   {self._format_entry(self.keys[-1], end_texts[-1])}"
        entries = (self._format_entry(key, text) for key, text in self._list_meanings())
        return _ENTRY_SEPARATOR.join(entry.replace(" ", _NO_BREAK_SPACE) for entry in entries)

    def get_response_controls(self) -> Controls | None:
        """Return what is shown from the start of a trial until the response, if anything."""
        response = self.protocol.response
        if not has_controls(response):
            return None
        if response.kind == "rating":
            return self._get_scale_controls(response, self.keys)
        is_mouse = response.device == "mouse"
        if response.kind == "choice" and is_mouse:
            return Controls("images", self.keys)
        meanings = self._list_meanings()
        inputs = tuple(name for name, _ in meanings)
        captions = (text if is_mouse else self._format_entry(name, text) for name, text in meanings)
        return Controls("buttons", inputs, tuple(captions), is_clickable=is_mouse)

    def get_confidence_controls(self) -> Controls | None:
        """Return what is shown while confidence is asked for, if anything."""
        scale = self.protocol.confidence
        if scale is None or not has_controls(scale):
            return None
        return self._get_scale_controls(scale, list_confidence_inputs(self.protocol))

    def _format_entry(self, key: str, text: str) -> str:
        label = self.format_key(key)
        return label if text in ("", label) else f"{label}: {text}"

    def _list_meanings(self) -> list[tuple[str, str]]:
        """Return each input with the text of its option, from left to right."""
        response = self.protocol.response
        if response.kind == "choice":
            return [(key, "") for key in self.keys]
        if response.kind == "go-no-go":
            return [(self.keys[1], ", ".join(map(self.format_option, self.protocol.go_categories)))]
        texts = map(self.format_option, self.protocol.task.options)
        meanings = list(zip(self.keys, texts, strict=True))
        if response.device == "mouse":
            return sorted(meanings, key=lambda meaning: int(meaning[0].split()[-1]))
        return sorted(meanings, key=lambda meaning: self.get_key_x_position(meaning[0]))

    def _get_scale_controls(self, scale: RatingScale, inputs: tuple[str, ...]) -> Controls:
        if scale.slider:
            anchors = scale.labels or (str(scale.minimum), str(scale.maximum))
            return Controls("slider", inputs, anchors=anchors)
        is_mouse = scale.device == "mouse"
        captions = map(str, scale.points) if is_mouse else map(self.format_key, inputs)
        return Controls("scale", inputs, tuple(captions), scale.labels, is_mouse)
