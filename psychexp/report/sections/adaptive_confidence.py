"""The report section on confidence and RT along an adaptively sampled continuum."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from psychexp.analysis.behaviour.adaptive_confidence import (
    CONFIDENCE_BY_DISTANCE,
    CONFIDENCE_BY_LEVEL,
    DISTANCE_SLOPES,
    SLOPE_FORMATS,
    describe_slopes,
)
from psychexp.analysis.results import Results
from psychexp.report.plotting import AXIS_LABELS, GREY, Panel, create_axes_grid, plot_band
from psychexp.report.section import ReportSection

MIN_PLOTTED_SUBJECTS = 3


def draw_measures(results: Results) -> Figure:
    """Draw a row for each measure: by level, and by distance from the subject's threshold."""
    columns = [(CONFIDENCE_BY_LEVEL, "level", "Level")]
    if CONFIDENCE_BY_DISTANCE in results:
        columns.append((CONFIDENCE_BY_DISTANCE, "distance", "Level − the subject's threshold"))
    measures = results[CONFIDENCE_BY_LEVEL].measure.unique()
    figure, grid = create_axes_grid(len(measures), len(columns), 2.0 * len(measures), sharey="row")
    for axes_row, measure in zip(grid, measures, strict=True):
        for axes, (output, key, label) in zip(axes_row, columns, strict=True):
            rows = results[output][results[output].measure == measure]
            rows = rows[rows.subjects >= min(MIN_PLOTTED_SUBJECTS, rows.subjects.max())]
            plot_band(axes, rows[key], rows, 0)
            axes.set(xlabel=label, ylabel=AXIS_LABELS[measure])
            if key == "distance":
                axes.axvline(0, color=GREY, linestyle=":")
    return figure


def describe_results(results: Results) -> str:
    """Return a paragraph on each measure's slope."""
    if DISTANCE_SLOPES not in results:
        return ""
    return "\n".join(describe_slopes(results[DISTANCE_SLOPES]))


def describe_methods(results: Results) -> Iterator[str]:
    """Yield the methods sentence of this section."""
    if DISTANCE_SLOPES in results:
        measures = [SLOPE_FORMATS[name][0] for name in results[DISTANCE_SLOPES].measure]
        yield (
            f"{' and '.join(measures)} on the adaptive trials {'were' if measures[1:] else 'was'}"
            " regressed on the absolute distance from the subject's threshold in that condition,"
            " after adjustment within each track for the response and for the trial number, its"
            " logarithm and its reciprocal. Standard errors were clustered by subject and image."
        )


SECTION = ReportSection(
    "Confidence and RT near the threshold",
    [
        Panel(
            CONFIDENCE_BY_LEVEL,
            "Confidence and RT by stimulus level",
            "Means over subjects with 95% confidence intervals, after each subject's values were"
            f" shifted to the group's mean. Points with fewer than {MIN_PLOTTED_SUBJECTS} subjects"
            " are not shown. The adaptive procedure presents a level mostly to subjects whose"
            " threshold is near it, so interpret the plot by distance from the threshold.",
            draw_measures,
        ),
    ],
    text=describe_results,
    tables={
        DISTANCE_SLOPES: (
            "Each slope is the change for one `step` of absolute distance from the subject's"
            " threshold."
        )
    },
    methods=describe_methods,
)
