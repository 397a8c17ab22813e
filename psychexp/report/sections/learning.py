"""The report's section on learning: curves, and errors and blocks to criterion."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from psychexp.analysis.learning import (
    CRITERION,
    CRITERION_DIFFERENCES,
    LEARNING_CURVES,
    SINGLE_GROUP,
)
from psychexp.analysis.learning.transfer import TRANSFER
from psychexp.analysis.results import Results
from psychexp.formatting import join_with_conjunction
from psychexp.report.plotting import (
    AXIS_LABELS,
    BLUE,
    GREY,
    SERIES_STYLES,
    Panel,
    create_axes_grid,
    plot_band,
    plot_intervals,
)
from psychexp.report.section import ReportSection

NOSOFSKY_CITATION = (
    "Nosofsky, R. M., Gluck, M. A., Palmeri, T. J., McKinley, S. C. & Glauthier, P. (1994)."
    " Comparing models of rule-based classification learning: a replication and extension of"
    " Shepard, Hovland, and Jenkins (1961). Memory & Cognition, 22(3), 352–369."
    " https://doi.org/10.3758/BF03200862"
)


def draw_learning_curves(results: Results) -> Figure:
    """Draw, for each factor, the mean error rate of each level by block."""
    curves_by_factor = results[LEARNING_CURVES].groupby("factor", sort=False)
    figure, axes_grid = create_axes_grid(
        curves_by_factor.ngroups, 1, 3 * curves_by_factor.ngroups, sharex=True
    )
    for axes, (factor, table) in zip(axes_grid.flat, curves_by_factor, strict=True):
        for series_index, (level, rows) in enumerate(table.groupby("level", sort=False)):
            plot_band(axes, rows.block, rows, series_index % len(SERIES_STYLES), f" {level}")
        axes.axhline(1 - results.summary["chance"], color=GREY, linestyle=":")
        axes.set(xlabel="Block", ylabel=AXIS_LABELS["error"], ylim=(-0.01, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if factor != SINGLE_GROUP:
            axes.legend(title=factor, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def draw_criterion_means(results: Results) -> Figure:
    """Draw each group's mean errors and blocks to criterion."""
    table = results[CRITERION]
    groups = (table.factor + " " + table.level).where(table.factor != SINGLE_GROUP, "All subjects")
    group_names = groups.unique().tolist()
    rows_by_measure = table.assign(group=groups).groupby("measure", sort=False)
    figure, axes_grid = create_axes_grid(1, 2, 0.9 + 0.25 * len(group_names), sharey=True)
    for axes, (measure, rows) in zip(axes_grid.flat, rows_by_measure, strict=True):
        plot_intervals(axes, rows, group_names, "group")
        _annotate_censored_groups(axes, rows, group_names)
        max_value = rows[["mean", "high"]].fillna(1).to_numpy().max()
        axes.set(xlabel=f"{str(measure).capitalize()} to criterion", xlim=(0, 1.15 * max_value))
        if rows["mean"].isna().all():
            axes.set_xticks([])
    return figure


def _annotate_censored_groups(axes: Axes, rows: pd.DataFrame, group_names: list[str]) -> None:
    """Add an arrow to each mean that is a lower bound, and a note to each group without one."""
    for row in rows[rows.reached < rows.subjects].itertuples():
        y = group_names.index(row.group)
        if pd.isna(row.mean):
            note = f" No estimate: {row.reached} of {row.subjects} met the criterion"
            axes.text(0, y, note, va="center", color=GREY)
        else:
            axes.hlines(y, row.low, row.mean, BLUE)
            arrow = {"arrowstyle": "<-", "color": BLUE, "shrinkA": 0, "shrinkB": 0}
            axes.annotate("", (row.mean, y), (20, 0), textcoords="offset points", arrowprops=arrow)


def summarize_learning(results: Results) -> str:
    """Return the section's introductory paragraphs, one on each line."""
    lines = [results.summary["learning"]["sentence"]]
    if results.summary["learning"]["carried"]:
        lines.append(
            "Subjects stopped at the criterion, so their accuracy, d′ and RT elsewhere in this"
            " report are means over different numbers of blocks. Compare learning by the"
            " measures here."
        )
    return "\n".join(lines)


def describe_methods(results: Results) -> Iterator[str]:
    """Yield the methods sentences, if the study has learning curves."""
    if LEARNING_CURVES not in results:
        return
    learning = results.summary["learning"]
    yield "Learning curves were the means of the subjects' error rates in each block."
    if TRANSFER in results:
        yield "Later phases without feedback counted as transfer, and not as learning."
    if learning["carried"]:
        yield (
            "A subject who stopped at the criterion was assumed to continue at the error rate of"
            " the blocks that met it, which for a criterion without errors is the convention of"
            " Nosofsky et al. (1994)."
        )
    criterion = join_with_conjunction(learning["criteria"], "or")
    yield (
        f"Errors and blocks were counted up to and including {criterion}, over all labelled test"
        " trials and with a missed response counted as an error."
    )
    if learning["reached"] < learning["subjects"]:
        yield (
            "A subject who did not meet that criterion was censored at their last block. The mean"
            " of their group was restricted to the blocks observed, with Kaplan–Meier weights and"
            " a jackknife standard error, and so is a lower bound. A group in which fewer than"
            " half met the criterion has no mean."
        )
    if CRITERION_DIFFERENCES in results:
        yield (
            "Groups were compared on these counts, over the blocks that both covered, by Welch's"
            " t tests with Holm's correction."
        )


SECTION = ReportSection(
    "Learning",
    [
        Panel(
            LEARNING_CURVES,
            "Learning curves",
            "Mean error rate in each block, with 95% confidence intervals over subjects. The"
            " dotted line is chance. A subject who stopped at the learning criterion is carried"
            " forward to later blocks, at the error rate that met it; the table counts these"
            " subjects as carried.",
            draw_learning_curves,
        ),
        Panel(
            CRITERION,
            "Errors and blocks to criterion",
            "Mean numbers of errors and blocks up to and including the blocks that met the"
            " learning criterion, with 95% confidence intervals. An arrow marks a lower bound:"
            " some subjects never met the criterion, so the interval has no upper limit. The table"
            " gives the number who met it.",
            draw_criterion_means,
        ),
    ],
    summarize_learning,
    {
        CRITERION_DIFFERENCES: "Each difference is level − reference, with its 95% confidence"
        " interval. Where some subjects never met the criterion, it is the difference in the first"
        " blocks (up to block), and the difference in full counts to criterion is unknown.",
        TRANSFER: (
            "Accuracy in the later phases, without feedback. Confidence intervals are over"
            " subjects."
        ),
    },
    describe_methods,
    [(LEARNING_CURVES, NOSOFSKY_CITATION)],
)
