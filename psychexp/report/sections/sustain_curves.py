"""The report section on SUSTAIN's fit to the learning curves."""

import math
from collections.abc import Iterator

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from psychexp.analysis.results import Results
from psychexp.analysis.sustain.learning_curves import SUSTAIN_CURVES, SUSTAIN_FIT
from psychexp.formatting import join_with_conjunction
from psychexp.report.plotting import (
    AXIS_LABELS,
    SERIES_STYLES,
    Panel,
    add_shared_legend,
    create_axes_grid,
)
from psychexp.report.section import ReportSection
from psychexp.report.sections.sustain import SUSTAIN_CITATION

MAX_COLUMNS = 3


def plot_fitted_curves(results: Results) -> Figure:
    """Plot the observed and the fitted learning curve, with a panel for each group."""
    groups = results[SUSTAIN_CURVES].groupby(["factor", "level"], sort=False)
    row_count = math.ceil(groups.ngroups / MAX_COLUMNS)
    column_count = min(groups.ngroups, MAX_COLUMNS)
    subject_colour, subject_marker = SERIES_STYLES[0]
    model_colour, _ = SERIES_STYLES[1]
    figure, axes = create_axes_grid(
        row_count, column_count, 0.6 + 1.7 * row_count, sharex=True, sharey=True
    )
    for panel, (key, rows) in zip(axes.flat, groups, strict=False):
        panel.plot(
            rows.block, rows.observed, subject_marker, color=subject_colour, ms=3, label="Subjects"
        )
        panel.plot(rows.block, rows.model, color=model_colour, label="SUSTAIN")
        distinct_names = dict.fromkeys(map(str, key))
        panel.set_title(" ".join(distinct_names))
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    for panel in axes.flat[groups.ngroups :]:
        panel.axis("off")
    figure.supxlabel("Block", size="medium")
    figure.supylabel(AXIS_LABELS["error"], size="medium")
    add_shared_legend(figure, axes.flat[0])
    return figure


def describe_fit(results: Results) -> str:
    """Return the paragraph on the error of the fit, and on any parameter at a bound."""
    fit = results.summary["sustain_curves"]
    text = (
        f"With four free parameters, SUSTAIN fits the {fit['points']} points of the curves with a"
        f" root-mean-square deviation of {fit['rmsd']:.3f}. The parameters trade off against each"
        " other, so quite different values can fit almost as well."
    )
    if fit["at_bound"]:
        text += f" The search ended at its limit for {join_with_conjunction(fit['at_bound'])}."
    return text


def describe_methods(results: Results) -> Iterator[str]:
    """Yield the methods sentences of this section."""
    if SUSTAIN_FIT in results:
        yield (
            "SUSTAIN (Love et al., 2004) learned from the nominal dimensions of the stimuli, with"
            " each subject's own labels and order of trials. One set of r, β, d and η was fitted to"
            " the mean learning curves of all groups by least squares, with a Nelder–Mead search"
            " from each of two published sets."
        )
        if results[SUSTAIN_CURVES].carried.any():
            yield (
                "Blocks after a subject's criterion entered the model's curves with the same values"
                " as the subjects'."
            )


SECTION = ReportSection(
    "SUSTAIN and the learning curves",
    [
        Panel(
            SUSTAIN_CURVES,
            "Fitted learning curves",
            "Observed error rates (points) and SUSTAIN's expected error rates on the same trials"
            " (lines), with one set of parameters for all groups. Blocks after a subject's"
            " criterion have the same values in both curves, so agreement there is no evidence for"
            " the model.",
            plot_fitted_curves,
        )
    ],
    describe_fit,
    {SUSTAIN_FIT: "The fitted parameters and two sets from Love et al. (2004), with their errors."},
    describe_methods,
    [(SUSTAIN_FIT, SUSTAIN_CITATION)],
)
