"""Key names and keyboard layouts.

A key's name is the character printed on it, so it depends on the layout. A physical key is
identified by its character in the US layout.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_lowercase
from typing import Annotated

from pydantic import BeforeValidator

# The physical keys that differ between layouts, in rows, with the scan code of each row's first.
_FIRST_SCAN_CODES = {"-=": 0x0C, "qwertyuiop[]": 0x10, "asdfghjkl;'`": 0x1E, "\\zxcvbnm,./": 0x2B}
SCAN_CODES = {
    us_character: first_code + index
    for row, first_code in _FIRST_SCAN_CODES.items()
    for index, us_character in enumerate(row)
}
# PsychoPy's key names.
PUNCTUATION_NAMES = {
    "-": "minus",
    "=": "equal",
    "[": "bracketleft",
    "]": "bracketright",
    ";": "semicolon",
    "'": "apostrophe",
    "`": "quoteleft",
    "\\": "backslash",
    ",": "comma",
    ".": "period",
    "/": "slash",
}
# Horizontal positions are in key widths from the left edge of the keyboard.
_ROW_OFFSETS = {"`1234567890-=": 0, "qwertyuiop[]\\": 1.5, "asdfghjkl;'": 1.75, "zxcvbnm,./": 2.25}
_LEFT_EDGE_KEYS = ("tab", "capslock", "lshift", "lctrl", "lalt", "loption", "lcommand")
_X_POSITIONS = {
    us_character: offset + index
    for row, offset in _ROW_OFFSETS.items()
    for index, us_character in enumerate(row)
}
_X_POSITIONS |= dict.fromkeys(_LEFT_EDGE_KEYS, 0)
_X_POSITIONS |= {"space": 6, "left": 15, "up": 16, "down": 16, "right": 17}
_DEFAULT_X_POSITION = 14  # most other keys are to the right of the letters
_MIN_LATIN_LETTERS = 21  # in a layout that counts as Latin


def get_key_name(character: str) -> str:
    """Return PsychoPy's name for the key that has `character`."""
    return PUNCTUATION_NAMES.get(character, character.lower())


def normalize_key_name(key: object) -> str:
    """Return the canonical name of `key`: "comma" for ",", and "1" for "num_1"."""
    name = get_key_name(str(key))
    return name[-1] if name.startswith("num_") and re.fullmatch(r"num_\d", name) else name


def _normalize_key_setting(value: object) -> object:
    """Return the canonical name of a key that is given as text or a number, and else `value`."""
    return normalize_key_name(value) if isinstance(value, str | int) else value


KeyName = Annotated[str, BeforeValidator(_normalize_key_setting)]


def format_key_label(name: str) -> str:
    """Return the key `name` in upper case, unless that changes its length, as for ß."""
    upper_case = name.upper()
    return upper_case if len(upper_case) == len(name) else name


@dataclass(frozen=True)
class KeyboardLayout:
    """The names of the physical keys on one computer."""

    key_names: Mapping[str, str]  # US character → key name
    ambiguous_names: frozenset[str] = field(
        default_factory=frozenset
    )  # differ between installed layouts

    @classmethod
    def from_installed_layouts(
        cls, installed_layouts: Sequence[Mapping[str, str]]
    ) -> "KeyboardLayout":
        """Build the layout from those that the user can switch to (US character → character).

        The first Latin layout gives the names. A keyboard for another script also has Latin
        letters on its keys, in their US positions.
        """
        latin_layouts = [layout for layout in installed_layouts if _is_latin(layout)]
        if not latin_layouts:
            latin_layouts = [{us_character: us_character for us_character in SCAN_CODES}]
        names, *alternatives = map(_get_key_names, latin_layouts)
        ambiguous_names = {
            name for alternative in alternatives for _, name in alternative.items() ^ names.items()
        }
        return cls(names, frozenset(ambiguous_names))

    def get_key_x_position(self, name: str) -> float:
        """Return the horizontal position of the key `name`, in key widths from the left edge."""
        us_characters = (key for key, layout_name in self.key_names.items() if layout_name == name)
        return _X_POSITIONS.get(next(us_characters, name), _DEFAULT_X_POSITION)


def _is_latin(characters: Mapping[str, str]) -> bool:
    return len(set(characters.values()) & set(ascii_lowercase)) >= _MIN_LATIN_LETTERS


def _get_key_names(characters: Mapping[str, str]) -> dict[str, str]:
    return {key: get_key_name(characters[key]) for key in SCAN_CODES if characters.get(key)}


US_LAYOUT = KeyboardLayout.from_installed_layouts([])
