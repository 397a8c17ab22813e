"""The eight stimuli and six category structures of Shepard, Hovland & Jenkins (1961)."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from psychexp.stimuli.metadata import StimulusSetMetadata
from psychexp.stimuli.sets import StimulusSet, write_set

DIMENSIONS = {
    "shape": ("square", "triangle"),
    "size": ("small", "large"),
    "shade": ("dark", "light"),
}
# Each type's category index for the items 000, 001, 010, ... 111.
TYPES = {
    "type_I": "00001111",
    "type_II": "00111100",
    "type_III": "00011011",
    "type_IV": "00010111",
    "type_V": "00011110",
    "type_VI": "01101001",
}
SIZE_PX = 256
BACKGROUND_LEVEL = 128
_SIDE_COUNTS = {"square": 4, "triangle": 3}
_SQRT_AREAS_PX = {"small": 64, "large": 128}
_CONTRASTS = {"dark": -0.75, "light": 0.75}


def generate_shepard_set(output_directory: Path, categories: Sequence[str]) -> StimulusSet:
    """Write the eight stimuli without labels, and a manifest column of labels for each type."""
    items = list(product(*DIMENSIONS.values()))
    names = ["-".join(item) for item in items]
    rows = pd.DataFrame(items, columns=list(DIMENSIONS))
    rows = rows.assign(stimulus=names, label="", identity=names)
    for type_name, category_indices in TYPES.items():
        rows[type_name] = [categories[int(index)] for index in category_indices]
    metadata = StimulusSetMetadata(
        synthetic=True, background_level=BACKGROUND_LEVEL, dimensions=tuple(DIMENSIONS)
    )
    return write_set(output_directory, [_render_shape(*item) for item in items], rows, metadata)


def _render_shape(shape: str, size: str, shade: str) -> np.ndarray:
    """Return an antialiased regular polygon in 8-bit levels.

    Both shapes have the same area and centre, so that the shape is no cue to the size.
    """
    side_count = _SIDE_COUNTS[shape]
    inradius_px = _SQRT_AREAS_PX[size] / np.sqrt(side_count * np.tan(np.pi / side_count))
    y, x = np.indices((SIZE_PX, SIZE_PX)) - (SIZE_PX - 1) / 2
    normal_angles = 2 * np.pi * np.arange(side_count) / side_count
    projections_px = [x * np.sin(angle) + y * np.cos(angle) for angle in normal_angles]
    coverage = (inradius_px - np.max(projections_px, axis=0) + 0.5).clip(0, 1)
    return np.rint(BACKGROUND_LEVEL * (1 + _CONTRASTS[shade] * coverage)).astype(np.uint8)
