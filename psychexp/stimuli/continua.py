"""The positions of a set's images on continua between the two categories."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from psychexp.stimuli.names import normalize_names
from psychexp.stimuli.sets import StimulusSet

MIN_LEVELS = 3  # of a continuum
MAX_POSITION_COUNT = 200  # bounds the cost of a fit
MIN_AXIS_COVERAGE = 0.5  # the fraction of a common axis that each continuum must cover


class ContinuumAxis(NamedTuple):
    """A linear map between levels and positions, which are 0 at the first category's end."""

    start_level: float  # the level at position 0
    end_level: float  # the level at position 1
    has_common_scale: bool = True  # False if the continua share no scale, so positions are reported

    def convert_to_level(self, position: Any) -> Any:
        """Convert a position, or an array of them, to a level."""
        return self.start_level + position * (self.end_level - self.start_level)

    def convert_to_position(self, level: Any) -> Any:
        """Convert a level, or an array of them, to a position."""
        return (level - self.start_level) / (self.end_level - self.start_level)


def select_continuum_rows(stimuli: StimulusSet) -> pd.DataFrame:
    """Return the manifest rows of the continua that have at least MIN_LEVELS levels."""
    rows = stimuli.manifest.reindex(columns=["stimulus", "label", "continuum", "level"])
    if not {"continuum", "level"} <= set(stimuli.manifest):
        return rows.iloc[:0]
    rows = rows[(rows.continuum != "") & rows.level.notna()]
    level_counts = rows.groupby("continuum")["level"].transform("nunique")
    return rows[level_counts >= MIN_LEVELS]


def compute_level_direction(
    stimuli: StimulusSet, rows: pd.DataFrame, categories: Sequence[str]
) -> int:
    """Return 1 if the levels of `rows` rise toward the second category, −1 if they fall, else 0.

    If `rows` has labels of both `categories`, the direction follows from their mean levels. If not,
    it follows from the order of the categories in set.toml, and is 0 if set.toml lists none.
    """
    labels = np.array(normalize_names(rows.label, categories))
    mean_levels = rows.level.groupby(labels).mean()
    if set(categories) <= set(mean_levels.index):
        return int(np.sign(mean_levels[categories[1]] - mean_levels[categories[0]]))
    if metadata_categories := stimuli.metadata.categories:
        is_reversed = normalize_names(metadata_categories, categories)[0] == categories[1]
        return -1 if is_reversed else 1
    return 0


def compute_positions(
    stimuli: StimulusSet, categories: Sequence[str]
) -> tuple[pd.DataFrame, ContinuumAxis]:
    """Return the continuum rows with a `position` column, indexed by stimulus, and their axis.

    The continua share one axis if all run in the same direction and cover at least half of the
    range of levels. Otherwise each is normalised separately. `stimuli` must have a continuum.
    """
    rows = select_continuum_rows(stimuli).set_index("stimulus")
    axes = {
        name: _compute_axis(stimuli, continuum_rows, categories)
        for name, continuum_rows in rows.groupby("continuum")
    }
    common_axis = ContinuumAxis(rows.level.min(), rows.level.max())
    signed_ranges = np.array([axis.end_level - axis.start_level for axis in axes.values()])
    coverage = signed_ranges / (common_axis.end_level - common_axis.start_level)
    if (coverage <= -MIN_AXIS_COVERAGE).all():
        common_axis = ContinuumAxis(common_axis.end_level, common_axis.start_level)
    elif not (coverage >= MIN_AXIS_COVERAGE).all():
        normalized_positions = [
            axes[row.continuum].convert_to_position(row.level) for row in rows.itertuples()
        ]
        return rows.assign(position=normalized_positions), ContinuumAxis(
            0, 1, has_common_scale=False
        )
    return rows.assign(position=common_axis.convert_to_position(rows.level)), common_axis


def _compute_axis(
    stimuli: StimulusSet, rows: pd.DataFrame, categories: Sequence[str]
) -> ContinuumAxis:
    """Return the axis of the one continuum in `rows`."""
    if compute_level_direction(stimuli, rows, categories) < 0:
        return ContinuumAxis(rows.level.max(), rows.level.min())
    return ContinuumAxis(rows.level.min(), rows.level.max())


def quantize_positions(positions: pd.Series) -> pd.Series:
    """Return `positions`, limited in their number of distinct values.

    With more than MAX_POSITION_COUNT distinct values, they are rounded to multiples of 1 /
    MAX_POSITION_COUNT.
    """
    if positions.nunique() <= MAX_POSITION_COUNT:
        return positions
    return (positions * MAX_POSITION_COUNT).round() / MAX_POSITION_COUNT
