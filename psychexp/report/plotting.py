"""The figures' style, the `Panel` type, and plotting functions that several figures share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from psychexp.analysis.results import ImageOutput, Results, TableOutput
from psychexp.analysis.task_types import SameDifferentTask, get_d_prime_name
from psychexp.protocol.tasks import Task

# Okabe and Ito's colours, which are distinguishable in every common kind of colour blindness.
BLUE = "#0072B2"
ORANGE = "#D55E00"
GREEN = "#009E73"
PINK = "#CC79A7"
GREY = "#767676"
# The colour and marker of each series.
SERIES_STYLES = [
    (BLUE, "o"),
    (ORANGE, "^"),
    (GREEN, "s"),
    (PINK, "D"),
    ("#E69F00", "v"),
    ("#56B4E9", "P"),
    ("k", "X"),
]
WIDTH_IN = 7.1  # a journal's two columns
_MAX_SPARSE_POINTS = 300  # more points are drawn smaller and fainter
STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a $ in a label is literal
    "figure.dpi": 200,
    "text.hinting": "no_hinting",
    "axes.titley": 1.0,  # automatic title placement measures every artist on each draw
}
AXIS_LABELS = {"rt": "Mean RT (s)", "confidence": "Mean confidence (rating)", "error": "Error rate"}
_MAX_ANNOTATED_CELLS = 200  # in a heat map
_MAX_TITLE_LENGTH = 24  # characters in each line of an image's title


@dataclass(frozen=True)
class Panel:
    """A figure of the report, with its caption and the table of its data."""

    source: TableOutput | ImageOutput  # the figure is omitted if the results lack this
    title: str
    caption: str
    draw: Callable[[Results], Figure]
    table: TableOutput | None = None  # shown below the figure; by default `source`
    file_stem: str = ""  # the file name without a suffix; by default that of `source`
    should_draw: Callable[[Results], bool] = lambda results: (
        True
    )  # a further condition for drawing it

    def has_data(self, results: Results) -> bool:
        """Return whether the figure can be drawn from `results`."""
        return self.source in results and self.should_draw(results)

    @property
    def name(self) -> str:
        return self.file_stem or self.source.name

    @property
    def data_table(self) -> TableOutput | None:
        """The table to show below the figure, if there is one."""
        if self.table:
            return self.table
        return self.source if isinstance(self.source, TableOutput) else None


def get_d_prime_label(task: Task) -> str:
    """Return the axis label of the task's d′. For same/different it names the model."""
    name = get_d_prime_name(task)
    return name.capitalize() if isinstance(task, SameDifferentTask) else f"Sensitivity {name}"


def create_axes_grid(
    row_count: int, column_count: int, height_in: float, **subplot_options: Any
) -> tuple[Figure, np.ndarray]:
    """Return a full-width figure and its axes, as an array of rows × columns."""
    figure = Figure((WIDTH_IN, height_in), layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False, **subplot_options)


def plot_points(
    axes: Axes, x: Any, y: Any, colour: str = BLUE, marker: str = "o", **options: Any
) -> None:
    """Plot translucent points, which are smaller and fainter if there are many."""
    is_dense = len(x) > _MAX_SPARSE_POINTS
    size = 2 if is_dense else 3.2
    alpha = 0.4 if is_dense else 0.7
    axes.plot(
        x, y, marker, color=colour, markersize=size, alpha=alpha, markeredgewidth=0, **options
    )


def plot_curves(axes: Axes, x: np.ndarray, y: np.ndarray, **options: Any) -> None:
    """Plot a line for each row of `x` and `y`, as one artist, which is quicker to draw."""
    axes.add_collection(LineCollection(list(np.stack([x, y], axis=-1)), **options))


def plot_points_by_label(
    axes: Axes, x: pd.Series, y: pd.Series, labels: pd.Series, categories: Sequence[str]
) -> None:
    """Plot a series of points for each of the two `categories`, and one for unlabelled points."""
    styles = [*SERIES_STYLES[:2], (GREY, "o")]
    for name, (colour, marker) in zip([*categories, ""], styles, strict=True):
        is_member = labels == name
        if is_member.any():
            plot_points(
                axes, x[is_member], y[is_member], colour, marker, label=f" {name or 'no label'}"
            )


def plot_intervals(
    axes: Axes,
    table: pd.DataFrame,
    names: Sequence[str],
    key: str = "model",
    value: str = "mean",
    series_index: int = 0,
    series_count: int = 1,
    **options: Any,
) -> None:
    """Plot an estimate with its horizontal interval on one line for each of `names`.

    `table` has the names in the column `key`, the estimates in the column `value`, and optionally
    `low` and `high`. `series_index` is this table's index among the `series_count` series that
    share the lines.
    """
    rows = table.set_index(key).reindex(names)
    colour, marker = SERIES_STYLES[series_index % len(SERIES_STYLES)]
    offset = (series_index - (series_count - 1) / 2) * 0.7 / max(series_count, 2)
    y = np.arange(len(names)) + offset
    if "low" in rows:
        axes.hlines(y, rows.low, rows.high, colour)
    axes.plot(rows[value], y, marker, color=colour, **options)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)


def plot_band(
    axes: Axes, x: pd.Series, table: pd.DataFrame, series_index: int, label: str | None = None
) -> None:
    """Plot the column `mean` of `table` as a line, in a shaded band from `low` to `high`."""
    colour, marker = SERIES_STYLES[series_index]
    axes.fill_between(x, table.low, table.high, color=colour, alpha=0.2, linewidth=0)
    axes.plot(x, table["mean"], marker=marker, color=colour, label=label)


def add_shared_legend(figure: Figure, axes: Axes) -> None:
    """Add the legend of `axes` above the whole `figure`, if it has any entries."""
    handles, labels = axes.get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="outside upper right", ncols=min(len(labels), 5))


def plot_heat_map(
    axes: Axes, table: pd.DataFrame, low: float = 0, high: float = 1, value_format: str = "{:.0%}"
) -> None:
    """Plot `table` as a heat map from `low` to `high`, labelled in `value_format`."""
    values = table.to_numpy(float)
    axes.pcolormesh(values, cmap="Blues", vmin=low, vmax=high)
    axes.set_xticks(np.arange(table.shape[1]) + 0.5, table.columns, rotation=45, ha="right")
    axes.set_yticks(np.arange(len(table)) + 0.5, table.index)
    axes.set_ylim(len(table), 0)
    if table.size > _MAX_ANNOTATED_CELLS:
        return
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value) and value:
            colour = "w" if value > low + 0.6 * (high - low) else "k"
            text = value_format.format(value)
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, size=6)


def make_image_grid_renderer(source: ImageOutput) -> Callable[[Results], Figure]:
    """Return a `Panel.draw` function that shows the images of `source` in a grid."""
    return lambda results: _draw_image_grid(results.pictures[source.name])


def _draw_image_grid(images: dict[str, np.ndarray]) -> Figure:
    """Draw equally sized `images` in rows, each above its title."""
    height_px, width_px = next(iter(images.values())).shape[:2]
    column_count = 4
    if len(images) > 2 * column_count:
        column_count = max(6, math.ceil(math.sqrt(1.6 * len(images))))
    row_count = math.ceil(len(images) / column_count)
    title_line_count = 1 + max(title.count("\n") for title in images)
    row_height_px = height_px + width_px * (1 + 2 * title_line_count) // 18
    canvas_width_px = column_count * width_px
    canvas_height_px = row_count * row_height_px + canvas_width_px // 60
    canvas = np.full((canvas_height_px, canvas_width_px, 4), 255, np.uint8)  # opaque white RGBA

    figure = Figure((WIDTH_IN, WIDTH_IN * canvas_height_px / canvas_width_px))
    axes = figure.add_axes((0, 0, 1, 1))
    font_size = min(8, 42 / column_count)
    for index, (title, image) in enumerate(images.items()):
        row, column = divmod(index, column_count)
        left = column * width_px
        top_px = row * row_height_px
        # A margin of one pixel on each side separates neighbouring images.
        pixels = np.atleast_3d(_scale_to_8_bits(image))[:, 1:-1]
        canvas[top_px : top_px + height_px, left + 1 : left + width_px - 1, :3] = pixels
        text = "\n".join(line[:_MAX_TITLE_LENGTH] for line in title.split("\n"))
        axes.text(
            left + width_px / 2, top_px + height_px + 2, text, ha="center", va="top", size=font_size
        )
    axes.imshow(canvas, interpolation="none")
    axes.axis("off")
    return figure


def _scale_to_8_bits(image: np.ndarray) -> np.ndarray:
    """Return an 8-bit `image` unchanged. Map a signed one to 0–255, with zero at mid-grey."""
    if image.dtype == np.uint8:
        return image
    amplitude = np.quantile(np.abs(image), 0.998) or 1
    return (127.5 + 127.5 * image / amplitude).clip(0, 255)
