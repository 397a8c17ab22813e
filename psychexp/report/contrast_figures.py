"""The figures of the conditions: cell means, and the contrasts that answer the study's question."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from psychexp.analysis.contrasts import CELLS, CELLS_BY_SUBJECT, CONTRASTS, CROSSED_CELLS
from psychexp.analysis.contrasts.answer import ANSWER_CELLS, ANSWER_CONTRASTS, ANSWER_SCORES
from psychexp.analysis.data.design import INTERACTION_SEPARATOR
from psychexp.analysis.results import Results
from psychexp.report.plotting import (
    GREY,
    SERIES_STYLES,
    create_axes_grid,
    get_d_prime_label,
    plot_curves,
    plot_intervals,
)

MAX_FIGURE_ROWS = 6
MAX_PLOTTED_CONTRASTS = 8
_MAX_ROW_CHARACTERS = 70  # of tick labels that fit across a figure without rotation


def draw_answer(results: Results) -> Figure:
    """Draw the cells of the planned test, beside its contrasts with their intervals."""
    cells = results[ANSWER_CELLS]
    contrasts = results[ANSWER_CONTRASTS].head(MAX_PLOTTED_CONTRASTS)
    measure = cells.measure.iloc[0]
    label = _get_measure_labels(results)[measure]
    figure, (axes_row,) = create_axes_grid(1, 2 if len(contrasts) else 1, 3.0)
    _plot_cells(axes_row[0], cells, results[ANSWER_SCORES], label, column_count=2)
    _add_series_legend(axes_row[0], cells)
    if len(contrasts):
        names = [_name_contrast(row) for _, row in contrasts.iterrows()]
        plot_intervals(axes_row[1], contrasts.assign(name=names), names, "name", "difference")
        axes_row[1].axvline(0, color=GREY, linestyle=":")
        axes_row[1].set_xlabel(f"{label}:\ncontrast with 95% CI")
    return figure


def _name_contrast(row: pd.Series) -> str:
    """Return the differences that a contrast multiplies, one on each line."""
    levels = row.level.split(INTERACTION_SEPARATOR)
    references = row.reference.split(INTERACTION_SEPARATOR)
    differences = [
        f"{level} − {reference}" for level, reference in zip(levels, references, strict=False)
    ]
    if len(differences) > 1:
        differences = [f"({difference})" for difference in differences]
    lines = " ×\n".join(differences).splitlines()
    if row["at"]:
        lines.append(f"at {row['at']}")
    return "\n".join(textwrap.fill(line, 32) for line in lines)


def draw_main_effects(results: Results) -> Figure:
    """Draw the cell means of each factor."""
    effects = list(results.summary["contrasts"]["levels"])
    return _draw_effects(results, results[CELLS].assign(second_level=""), effects)


def draw_interactions(results: Results) -> Figure:
    """Draw the cell means of each crossed pair of factors."""
    return _draw_effects(results, results[CROSSED_CELLS], results[CROSSED_CELLS].factor.unique())


def _draw_effects(results: Results, cells: pd.DataFrame, effects: Sequence[str]) -> Figure:
    """Draw a row for each of the first `effects`, with a column for each measure in `cells`."""
    effects = [effect for effect in effects if (cells.factor == effect).any()][:MAX_FIGURE_ROWS]
    all_labels = _get_measure_labels(results)
    labels = {name: label for name, label in all_labels.items() if (cells.measure == name).any()}
    scores = results[CELLS_BY_SUBJECT]
    figure, axes_grid = create_axes_grid(len(effects), len(labels), 2.6 * len(effects))
    for axes_row, effect in zip(axes_grid, effects, strict=True):
        effect_cells = cells[cells.factor == effect]
        for axes, (measure, label) in zip(axes_row, labels.items(), strict=True):
            measure_cells = effect_cells[effect_cells.measure == measure]
            if measure_cells.empty:
                axes.set_visible(False)
            else:
                _plot_cells(
                    axes, measure_cells, scores[scores.factor == effect], label, len(labels)
                )
        _add_series_legend(next(axes for axes in axes_row if axes.get_visible()), effect_cells)
    return figure


def _plot_cells(
    axes: Axes, cells: pd.DataFrame, scores: pd.DataFrame, label: str, column_count: int
) -> None:
    """Plot one effect on one measure. Its first factor is the x axis, and the rest are series."""
    x_levels = cells.level.unique().tolist()
    series_levels = cells.second_level.unique()
    measure = cells.measure.iloc[0]
    for series_index, level in enumerate(series_levels):
        series_scores = scores[scores.second_level == level]
        series_scores = series_scores.pivot(index="subject", columns="level", values=measure)
        series_scores = series_scores.reindex(columns=x_levels)
        means = cells[cells.second_level == level].set_index("level").reindex(x_levels)
        _plot_series(axes, series_scores, means, series_index, len(series_levels), level)
    _set_level_ticks(axes, x_levels, column_count)
    x_label = cells.factor.iloc[0].split(INTERACTION_SEPARATOR)[0]
    axes.set(xlim=(-0.55, len(x_levels) - 0.45), xlabel=x_label, ylabel=label)


def _add_series_legend(axes: Axes, cells: pd.DataFrame) -> None:
    """Add a legend above `axes`, if the effect of `cells` has several factors."""
    _, _, series_name = cells.factor.iloc[0].partition(INTERACTION_SEPARATOR)
    if series_name:
        axes.legend(title=series_name, loc="lower left", bbox_to_anchor=(0, 1), alignment="left")


def _get_measure_labels(results: Results) -> dict[str, str]:
    """Return the axis label of each measure, in plotting order."""
    task = results.task
    rt_name = "correct RT" if (results[CONTRASTS].measure == "accuracy").any() else "RT"
    return {
        "d_prime": get_d_prime_label(task),
        "criterion": "Criterion c",
        "threshold": "Threshold",
        "p_positive": f"P({task.options[1]})" if task.options else "",
        "accuracy": "Accuracy",
        "rating": "Mean rating",
        "rt": f"Mean {rt_name} (s)",
        "log_rt": f"Mean log {rt_name} (ln s)",
        "median_rt": f"Median {rt_name} (s)",
        "confidence": "Mean confidence",
    }


def _set_level_ticks(axes: Axes, levels: Sequence[str], column_count: int) -> None:
    """Label the x axis with `levels`, rotated if they would overlap in `column_count` columns."""
    labels = [textwrap.fill(level, 14, max_lines=2, placeholder="…") for level in levels]
    row_character_count = max(map(len, labels)) * len(labels) * column_count
    if row_character_count > _MAX_ROW_CHARACTERS:
        axes.set_xticks(range(len(levels)), labels, rotation=35, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(range(len(levels)), labels)


def _plot_series(
    axes: Axes,
    scores: pd.DataFrame,
    cells: pd.DataFrame,
    series_index: int,
    series_count: int,
    label: str,
) -> None:
    """Plot `scores` (subjects × levels) as small points, under the means in `cells` (by level)."""
    colour, marker = SERIES_STYLES[series_index % len(SERIES_STYLES)]
    offset = (series_index - (series_count - 1) / 2) * 0.6 / series_count
    x = np.arange(scores.shape[1]) + offset
    jitter = np.linspace(-0.14, 0.14, len(scores) + 2)[1:-1] / series_count
    subject_x = x[:, None] + jitter
    subject_y = scores.to_numpy().T
    subject_style = {
        "color": colour if series_count > 1 else GREY,
        "label": f"_subjects {label}",  # the underscore omits it from the legend
        "alpha": min(0.5, 2.5 / max(len(scores), 1) ** 0.5),
    }
    if series_count == 1:
        plot_curves(axes, subject_x.T, subject_y.T, linewidth=0.3, **subject_style)
    axes.plot(
        subject_x.ravel(),
        subject_y.ravel(),
        "o",
        markersize=2.2,
        markeredgewidth=0,
        **subject_style,
    )
    is_within = (cells.interval == "within").all() and scores.count(axis=1).max() > 1
    line_style = "-" if is_within else ""
    axes.vlines(x, cells.low, cells.high, "k", linewidth=1.2, zorder=3, label=f"_95% CI {label}")
    axes.plot(
        x,
        cells["mean"],
        marker + line_style,
        color=colour,
        markeredgecolor="k",
        markeredgewidth=0.4,
        zorder=4,
        label=f" {label}",
    )
