"""Fallback fonts for characters that the default font lacks."""

from contextlib import suppress
from functools import cache


@cache
def _list_installed_fonts() -> list[str]:
    """Return the paths of the system's font files, with the regular styles first."""
    from matplotlib.font_manager import findSystemFonts

    # The regular style has the shortest file name in its family.
    return sorted(findSystemFonts(), key=lambda path: ("Regular" not in path, len(path), path))


def _measure_coverage(characters: frozenset[str]) -> dict[str, set[str]]:
    """Return, by the path of each scalable font, the subset of `characters` that it has."""
    from matplotlib.ft2font import FT2Font

    coverage = {}
    for path in _list_installed_fonts():
        with suppress(RuntimeError, OSError):  # bitmap fonts, such as those of emoji
            font = FT2Font(path)
            # The Last Resort font has a placeholder for every character.
            if font.scalable and "Last" not in font.family_name:
                coverage[path] = {
                    character for character in characters if font.get_char_index(ord(character))
                }
    return coverage


@cache
def find_fallback_fonts(characters: frozenset[str]) -> list[str]:
    """Return few font files that cover as many of `characters` as the installed fonts can.

    The fonts are selected greedily, by the number of characters that they add.
    """
    coverage = _measure_coverage(characters)
    selected_paths = []
    uncovered_characters = set(characters)
    while coverage:
        best_path = max(coverage, key=lambda path: len(coverage[path] & uncovered_characters))
        if not coverage[best_path] & uncovered_characters:
            break
        selected_paths.append(best_path)
        uncovered_characters -= coverage[best_path]
    return selected_paths
