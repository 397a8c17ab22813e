"""A reduced copy of Matplotlib's default font.

Each PDF embeds a subset of its font, and reading the full font for that takes longer than drawing
the figure. Any other character falls back to the full font.
"""

import tempfile
from functools import cache
from pathlib import Path

from fontTools import subset
from matplotlib import font_manager

FULL_FAMILY = "DejaVu Sans"
REDUCED_FAMILY = "ReportSans"  # the font's licence requires another name for a modified copy
_CHARACTERS = "".join(map(chr, range(0x20, 0x7F))) + "°±²·×–’“”…′−≤≥βδηστ"
_FAMILY_NAME_IDS = (1, 4, 6, 16)  # of the font's `name` table


@cache
def _get_font_directory() -> tempfile.TemporaryDirectory:
    """Return a directory that is deleted when the process exits."""
    return tempfile.TemporaryDirectory()


@cache
def register_font_families() -> list[str]:
    """Create the reduced font, and return the value for Matplotlib's `font.family`."""
    options = subset.Options(hinting=False, legacy_kern=True, name_IDs=["*"])
    options.drop_tables += ["GPOS", "GSUB", "GDEF", "MATH", "FFTM"]
    path = Path(_get_font_directory().name, "report-sans.ttf")
    with subset.load_font(font_manager.findfont(FULL_FAMILY), options) as font:
        subsetter = subset.Subsetter(options)
        subsetter.populate(text=_CHARACTERS)
        subsetter.subset(font)
        for record in font["name"].names:
            if record.nameID in _FAMILY_NAME_IDS:
                record.string = REDUCED_FAMILY
        font.save(path)
    font_manager.fontManager.addfont(path)
    return [REDUCED_FAMILY, FULL_FAMILY]
