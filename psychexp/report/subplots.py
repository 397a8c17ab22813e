"""Save each subplot of a figure as a figure of its own, with the values that it plots."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection, PathCollection, PolyCollection, QuadMesh
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator
from matplotlib.transforms import Bbox, offset_copy

from psychexp.files.atomic_write import write_table

COLUMN_WIDTH_IN = 3.35  # 85 mm, which is one column of most journals
_MIN_AXES_HEIGHT_IN = 1.8
_MARGIN_IN = 0.08
_LINE_HEIGHT_PT = 12
_MAX_LINE_LENGTH = 36
_MIN_AXES_FRACTION = 0.25  # of the figure's width and height, however long the labels are
_COLUMNS = ["element", "series", "mark", "x", "y", "value"]


def save_subplots(figure: Figure, path_stem: Path) -> None:
    """Write `path_stem`-N.pdf and .csv for each subplot with data. This rearranges `figure`."""
    subplots = [axes for axes in figure.axes if axes.get_visible() and _is_data_plot(axes)]
    for axes in subplots:
        _restore_shared_labels(axes, subplots)
    for artist in (*figure.axes, *figure.legends):
        artist.set_visible(False)
    heights_in = [max(axes.bbox.height / figure.dpi, _MIN_AXES_HEIGHT_IN) for axes in subplots]
    for number, (axes, height_in) in enumerate(zip(subplots, heights_in, strict=True), 1):
        name = f"{path_stem.name}-{number}"
        write_table(path_stem.with_name(f"{name}.csv"), tabulate_marks(axes))
        axes.set_visible(True)
        _wrap_labels(axes)
        _place_legend(figure, axes)
        _fit_figure(figure, axes, height_in)
        figure.savefig(path_stem.with_name(f"{name}.pdf"), metadata={"CreationDate": None})
        axes.set_visible(False)


def _is_data_plot(axes: Axes) -> bool:
    return axes.axison and axes.has_data() and not axes.images and axes.get_label() != "<colorbar>"


def _restore_shared_labels(axes: Axes, subplots: list[Axes]) -> None:
    """Give `axes` the tick labels and axis labels that a grid shows only on its outer subplots."""
    axes.tick_params(labelleft=True, labelbottom=True)
    spec = axes.get_subplotspec()
    for other in subplots:
        other_spec = other.get_subplotspec()
        if not (spec and other_spec):
            continue
        if (
            not axes.get_ylabel()
            and other_spec.rowspan == spec.rowspan
            and _is_same_scale(axes.yaxis, other.yaxis)
        ):
            axes.set_ylabel(other.get_ylabel())
        if (
            not axes.get_xlabel()
            and other_spec.colspan == spec.colspan
            and _is_same_scale(axes.xaxis, other.xaxis)
        ):
            axes.set_xlabel(other.get_xlabel())


def _is_same_scale(axis: Axis, other_axis: Axis) -> bool:
    return np.array_equal(axis.get_view_interval(), other_axis.get_view_interval())


def _place_legend(figure: Figure, axes: Axes) -> None:
    """Put the legend of `axes`, or else the one that the whole figure shares, above the plot."""
    handles, labels = axes.get_legend_handles_labels()
    if figure.legends:
        handles = list(filter(None, figure.legends[0].legend_handles))
        labels = [text.get_text() for text in figure.legends[0].get_texts()]
    if len(labels) < 2:
        return
    own_legend = axes.get_legend()
    title = own_legend.get_title().get_text() if own_legend else ""
    title_line_count = max(len(axes.get_title(side).splitlines()) for side in ("center", "left"))
    # A child is a second x axis, whose ticks and label take three lines.
    offset_pt = _LINE_HEIGHT_PT * (title_line_count + 3 * bool(axes.child_axes))
    transform = offset_copy(axes.transAxes, figure, y=offset_pt, units="points")
    placement: Any = {"loc": "lower right", "bbox_to_anchor": (1, 1), "bbox_transform": transform}
    axes.legend(handles, labels, title=title, ncols=2, fontsize=7, **placement)


def _wrap_labels(axes: Axes) -> None:
    """Break the x labels and the title of `axes` into lines that fit one column."""
    for labelled_axes in (axes, *axes.child_axes):
        labelled_axes.set_xlabel(textwrap.fill(labelled_axes.get_xlabel(), _MAX_LINE_LENGTH))
    for side in ("center", "left"):
        axes.set_title(textwrap.fill(axes.get_title(side), _MAX_LINE_LENGTH), loc=side)


def _fit_figure(figure: Figure, axes: Axes, axes_height_in: float) -> None:
    """Size `figure` to one column's width, and to the height of `axes` with its labels."""
    figure.set_size_inches(COLUMN_WIDTH_IN, axes_height_in)
    axes.set_position((0.2, 0, 0.7, 1))
    to_inches = figure.dpi_scale_trans.inverted()
    outer = (axes.get_tightbbox(for_layout_only=True) or axes.bbox).transformed(to_inches)
    inner = axes.bbox.transformed(to_inches)
    lower_margins_in = _MARGIN_IN + np.subtract(inner.min, outer.min)
    upper_margins_in = _MARGIN_IN + np.subtract(outer.max, inner.max)
    size_in = np.array([COLUMN_WIDTH_IN, outer.height + 2 * _MARGIN_IN])
    figure.set_size_inches(*size_in)
    upper = 1 - upper_margins_in / size_in
    lower = np.minimum(lower_margins_in / size_in, upper - _MIN_AXES_FRACTION)
    axes.set_position(Bbox([lower, upper]))


def tabulate_marks(axes: Axes) -> pd.DataFrame:
    """Return the coordinates of each line, point, interval, band, bar and cell of `axes`.

    The rows of one `mark` belong together, such as the two ends of an interval. On a categorical
    axis, `x_level` or `y_level` names the nearest category.
    """
    rows = [
        (element, series.strip(), mark, *point, *[np.nan] * (3 - len(point)))
        for mark, (element, series, points) in enumerate(_iterate_marks(axes), 1)
        for point in points
    ]
    table = pd.DataFrame(rows, columns=_COLUMNS).dropna(subset=["x", "y"])
    # Matplotlib names unlabelled marks _child0, _container0 and so on.
    table["series"] = table.series.str.replace(r"^_([a-z]+\d+$)?", "", regex=True)
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        if isinstance(axis.get_major_locator(), FixedLocator) and len(axis.get_ticklocs()):
            table[f"{name}_level"] = _find_nearest_labels(axis, table[name].to_numpy(float))
    return table.dropna(axis=1, how="all")


def _iterate_marks(axes: Axes) -> Iterator[tuple[str, str, Any]]:
    """Yield the kind, the legend label and the points of each mark in data coordinates."""
    for line in axes.lines:
        if line.get_transform() == axes.transData:  # unlike a reference line
            element = "points" if line.get_linestyle() == "None" else "line"
            yield element, str(line.get_label()), line.get_xydata()
    for collection in axes.collections:
        label = str(collection.get_label())
        if isinstance(collection, LineCollection):
            yield from (("line", label, points) for points in collection.get_segments())
        elif isinstance(collection, PathCollection):
            yield "points", label, collection.get_offsets()
        elif isinstance(collection, PolyCollection):
            yield from (("band", label, path.vertices) for path in collection.get_paths())
        elif isinstance(collection, QuadMesh):
            corners = np.asarray(collection.get_coordinates())
            centres = (corners[:-1, :-1] + corners[1:, 1:]).reshape(-1, 2) / 2
            values = np.ma.asarray(collection.get_array(), float).filled(np.nan).ravel()
            yield "cells", label, np.column_stack([centres, values])
    for container in axes.containers:
        for bar in getattr(container, "patches", ()):
            yield "bar", str(container.get_label()), bar.get_bbox().get_points()


def _find_nearest_labels(axis: Axis, coordinates: np.ndarray) -> np.ndarray:
    locations = axis.get_ticklocs()
    labels = np.array(axis.get_major_formatter().format_ticks(list(locations)), object)
    return labels[np.abs(coordinates[:, None] - locations).argmin(axis=1)]
