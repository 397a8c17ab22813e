"""Figures of a table that has the rows of several conditions."""

import math
import textwrap
from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from psychexp.analysis.data.judgement_conditions import MAX_CONDITIONS
from psychexp.report.plotting import create_axes_grid

_MAX_COLUMNS = 3
_MAX_TITLE_LENGTH = 36  # characters in a line


def select_conditions(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the rows of the first `MAX_CONDITIONS` values of the optional column `condition`."""
    if "condition" not in table:
        return {"": table}
    groups = list(table.groupby("condition", sort=False))
    return {str(name): rows for name, rows in groups[:MAX_CONDITIONS]}


def create_condition_axes(names: Sequence[str], row_height_in: float) -> tuple[Figure, list[Axes]]:
    """Return a figure with titled axes for each of `names`, which share their y scale."""
    column_count = min(len(names), _MAX_COLUMNS)
    row_count = math.ceil(len(names) / column_count)
    figure, grid = create_axes_grid(row_count, column_count, row_height_in * row_count, sharey=True)
    all_axes = list(grid.flat)
    for axes, name in zip(all_axes, names, strict=False):
        axes.set_title(textwrap.fill(name, _MAX_TITLE_LENGTH))
    for axes in all_axes[len(names) :]:
        axes.remove()
    return figure, all_axes[: len(names)]
