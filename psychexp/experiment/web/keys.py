"""Translate between a protocol's key names and the `key` and `code` of a browser's key events."""

from collections.abc import Mapping
from string import ascii_lowercase, digits

from psychexp.protocol.keyboards import PUNCTUATION_NAMES, KeyboardLayout

CheckedKeys = Mapping[str, tuple[str, str]]  # key name → the `key` and `code` that it produced

_CHARACTERS = {name: character for character, name in PUNCTUATION_NAMES.items()}
# The codes of the keys that produce a character in the US layout, by that character's name.
_CHARACTER_CODES = {
    **{letter: f"Key{letter.upper()}" for letter in ascii_lowercase},
    **{digit: f"Digit{digit}" for digit in digits},
    **{name: name.title() for name in _CHARACTERS},
    "bracketleft": "BracketLeft",
    "bracketright": "BracketRight",
    "apostrophe": "Quote",
    "quoteleft": "Backquote",
}
_MODIFIERS = {"shift": "Shift", "ctrl": "Control", "alt": "Alt", "option": "Alt", "command": "Meta"}
_CODES = {
    **_CHARACTER_CODES,
    **{name: f"Arrow{name.title()}" for name in ("left", "right", "up", "down")},
    **{f"l{name}": f"{code}Left" for name, code in _MODIFIERS.items()},
    **{f"r{name}": f"{code}Right" for name, code in _MODIFIERS.items()},
    "return": "Enter",
    "capslock": "CapsLock",
    "pageup": "PageUp",
    "pagedown": "PageDown",
    "num_enter": "NumpadEnter",
}


def describe_key(name: str) -> dict[str, str]:
    """Return the `key` (in lower case) and the US layout's `code` of the key called `name`."""
    default_code = f"Numpad{name[4:].title()}" if name.startswith("num_") else name.title()
    return {"key": _CHARACTERS.get(name, name), "code": _CODES.get(name, default_code)}


def map_codes_to_names(checked_keys: CheckedKeys) -> dict[str, str]:
    """Return the name of each checked key by its code. A digit is also on the number pad."""
    names = {}
    for digit in digits:
        if digit in checked_keys:
            names[f"Digit{digit}"] = digit
            names[f"Numpad{digit}"] = digit
    return names | {code: name for name, (_, code) in checked_keys.items()}


def build_layout(checked_keys: CheckedKeys) -> KeyboardLayout:
    """Return the layout that has each checked key where the participant pressed it."""
    us_characters = {code: _CHARACTERS.get(name, name) for name, code in _CHARACTER_CODES.items()}
    return KeyboardLayout(
        {
            us_characters[code]: name
            for name, (_, code) in checked_keys.items()
            if code in us_characters
        }
    )
