"""The report section on mean ratings, the raters' agreement, and shared and private variance."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from psychexp.analysis.ratings import (
    INTRACLASS_CORRELATIONS,
    RATING_VARIANCE,
    RATINGS_BY_STIMULUS,
)
from psychexp.analysis.ratings.sentences import describe_correlations, describe_variance
from psychexp.analysis.results import Results
from psychexp.formatting import join_with_conjunction
from psychexp.protocol.tasks import IMAGE_SEPARATOR
from psychexp.report.condition_panels import (
    MAX_CONDITIONS,
    create_condition_axes,
    select_conditions,
)
from psychexp.report.plotting import (
    BLUE,
    GREY,
    ORANGE,
    SERIES_STYLES,
    Panel,
    add_shared_legend,
    create_axes_grid,
    plot_intervals,
    plot_points,
)
from psychexp.report.section import ReportSection
from psychexp.stats.rater_agreement import CONSISTENCY, ONE_WAY

# The label and colour of each column of `RATING_VARIANCE`.
COMPONENT_STYLES = {
    "stimulus": ("Shared (stimulus)", BLUE),
    "interaction": ("Private (stimulus × rater)", ORANGE),
    "rater": ("Rater means", SERIES_STYLES[4][0]),
    "noise": ("Noise (repeats)", GREY),
}


def draw_stimulus_ratings(results: Results) -> Figure:
    """Draw each stimulus's mean and SD, in the order of the means."""
    tables = select_conditions(results[RATINGS_BY_STIMULUS])
    figure, all_axes = create_condition_axes(list(tables), 2.3)
    for axes, table in zip(all_axes, tables.values(), strict=True):
        table = table.sort_values("mean")
        ranks = np.arange(len(table)) + 1
        means = table["mean"]
        axes.vlines(ranks, means - table.sd, means + table.sd, GREY, linewidth=0.5, alpha=0.35)
        plot_points(axes, ranks, means)
        axes.set(xlabel="Stimulus, by rank", ylabel="Rating")
        axes.locator_params("x", integer=True)
    return figure


def draw_correlations(results: Results) -> Figure:
    """Draw the ICCs of a single rater and of the average, with a series for each kind."""
    tables = select_conditions(results[INTRACLASS_CORRELATIONS])
    table = results[INTRACLASS_CORRELATIONS]
    kinds = table.kind.unique()
    figure, (axes_row,) = create_axes_grid(1, 2, 1.0 + 0.35 * len(tables), sharey=True)
    for axes, unit, label in zip(
        axes_row, ("single", "average"), ("a single rater", "the raters' average"), strict=True
    ):
        for index, kind in enumerate(kinds):
            rows = table[(table.unit == unit) & (table.kind == kind)]
            plot_intervals(
                axes, rows, list(tables), "condition", "icc", index, len(kinds), label=kind
            )
        axes.set(xlabel=f"ICC of {label}", xlim=(-0.02, 1.02))
    add_shared_legend(figure, axes_row[0])
    return figure


def draw_variance_components(results: Results) -> Figure:
    """Draw the components' fractions of the total variance, as a bar for each condition."""
    table = results[RATING_VARIANCE].head(MAX_CONDITIONS)
    variances = table[list(COMPONENT_STYLES)]
    fractions = variances.div(variances.sum(axis=1), axis=0)
    starts = fractions.cumsum(axis=1) - fractions
    figure, ((axes,),) = create_axes_grid(1, 1, 0.9 + 0.3 * len(table))
    for name, (label, colour) in COMPONENT_STYLES.items():
        axes.barh(
            table.condition, fractions[name], 0.6, starts[name], color=colour, label=label, ec="w"
        )
    axes.set(xlabel="Proportion of rating variance", xlim=(0, 1))
    axes.invert_yaxis()
    add_shared_legend(figure, axes)
    return figure


def describe_results(results: Results) -> str:
    """Return a paragraph on each condition's agreement and private variance."""
    paragraphs = list(_describe_conditions(results))
    if INTRACLASS_CORRELATIONS in results:
        paragraphs += describe_correlations(results[INTRACLASS_CORRELATIONS])
    if RATING_VARIANCE in results:
        paragraphs += describe_variance(results[RATING_VARIANCE])
    return "\n".join(paragraphs)


def _describe_conditions(results: Results) -> Iterator[str]:
    """Yield sentences on how the conditions were treated."""
    summary = results.summary["ratings"]
    if names := summary["factors"]:
        yield f"Ratings were analysed separately by {join_with_conjunction(names)}."
    if names := summary["covariates"]:
        yield f"Each combination of a stimulus and {join_with_conjunction(names)} was one item."
    if names := summary["pooled"]:
        yield f"Ratings were pooled over {join_with_conjunction(names)}."


def describe_methods(results: Results) -> Iterator[str]:
    """Yield the methods sentences for the results that are present."""
    if RATINGS_BY_STIMULUS not in results:
        return
    yield from _describe_conditions(results)
    if results[RATINGS_BY_STIMULUS].stimulus.str.count(f"[{IMAGE_SEPARATOR}]").eq(1).any():
        yield "The two orders of a pair of images counted as one stimulus."
    if INTRACLASS_CORRELATIONS in results:
        kinds = set(results[INTRACLASS_CORRELATIONS].kind)
        yield (
            "Intraclass correlations (McGraw & Wong, 1996) came from variance components fitted by"
            " restricted maximum likelihood (REML), and the average was that of the harmonic mean"
            " number of raters. Each 95% limit was the wider of the F-based limit and that of a"
            " jackknife over stimuli and raters."
        )
        if CONSISTENCY in kinds:
            yield "Stimuli and raters were crossed and random, and a rater's repeats were averaged."
        if ONE_WAY in kinds:
            yield "In the one-way model, each rating of a stimulus counted as another rater's."
    if RATING_VARIANCE in results:
        yield (
            "Repeated ratings were decomposed by REML into stimulus, rater, stimulus × rater and"
            " residual variance, which gave the beholder indices b1 and b2 (Hönekopp, 2006), with"
            " jackknife intervals over stimuli and raters."
        )


SECTION = ReportSection(
    "Ratings",
    [
        Panel(
            RATINGS_BY_STIMULUS,
            "Ratings by stimulus",
            f"Each stimulus's mean rating ± 1 SD, sorted by the mean, in up to {MAX_CONDITIONS}"
            " conditions.",
            draw_stimulus_ratings,
        ),
        Panel(
            INTRACLASS_CORRELATIONS,
            "Intraclass correlations",
            "Intraclass correlations (ICCs) for a single rater and for the raters' average, with"
            " 95% confidence intervals. Absolute agreement counts differences between raters'"
            " means as error, and consistency does not. The one-way ICC is given where the raters"
            " are unknown.",
            draw_correlations,
        ),
        Panel(
            RATING_VARIANCE,
            "Shared and private variance",
            "Variance components of the ratings. Shared variance is common to all raters. Private"
            " variance is consistent across one rater's repeated ratings but not shared with other"
            " raters. It includes differences in how much of the scale the raters use.",
            draw_variance_components,
        ),
    ],
    text=describe_results,
    methods=describe_methods,
    citations=[
        (
            INTRACLASS_CORRELATIONS,
            "McGraw, K. O. & Wong, S. P. (1996). Forming inferences about some intraclass"
            " correlation coefficients. Psychological Methods, 1(1), 30–46."
            " https://doi.org/10.1037/1082-989X.1.1.30",
        ),
        (
            RATING_VARIANCE,
            "Hönekopp, J. (2006). Once more: Is beauty in the eye of the beholder? Relative"
            " contributions of private and shared taste to judgments of facial attractiveness."
            " Journal of Experimental Psychology: Human Perception and Performance, 32(2), 199–209."
            " https://doi.org/10.1037/0096-1523.32.2.199",
        ),
    ],
)
