"""The report section on choices among displayed images."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from psychexp.analysis.choices import CHOICES_BY_IMAGE, CHOICES_BY_POSITION
from psychexp.analysis.results import Results
from psychexp.report.condition_panels import (
    MAX_CONDITIONS,
    create_condition_axes,
    select_conditions,
)
from psychexp.report.plotting import BLUE, GREY, Panel, plot_points
from psychexp.report.section import ReportSection
from psychexp.stats.luce import PRIOR_SD


def has_worths(results: Results) -> bool:
    """Return whether the worths of any condition were estimated."""
    return CHOICES_BY_IMAGE in results and bool(results[CHOICES_BY_IMAGE].worth.notna().any())


def draw_images(results: Results) -> Figure:
    """Draw the images' log worths in order, or else the proportions of their displays chosen."""
    measure = "log_worth" if has_worths(results) else "proportion"
    label = "Log worth" if has_worths(results) else "Proportion chosen"
    tables = select_conditions(results[CHOICES_BY_IMAGE].dropna(subset=measure))
    figure, all_axes = create_condition_axes(list(tables), 2.3)
    for axes, table in zip(all_axes, tables.values(), strict=True):
        table = table.sort_values(measure)
        ranks = np.arange(len(table)) + 1
        axes.vlines(ranks, table.low, table.high, GREY, linewidth=0.5, alpha=0.6)
        plot_points(axes, ranks, table[measure])
        axes.set(xlabel="Image, by rank", ylabel=label)
        axes.locator_params("x", integer=True)
    return figure


def draw_positions(results: Results) -> Figure:
    """Draw the mean proportion of choices at each position, for each size of display."""
    table = results[CHOICES_BY_POSITION]
    tables = select_conditions(table.assign(condition=table.display_size.map("{} images".format)))
    figure, all_axes = create_condition_axes(list(tables), 1.9)
    for axes, rows in zip(all_axes, tables.values(), strict=True):
        axes.bar(rows.position, rows["mean"], 0.6, color=BLUE)
        axes.vlines(rows.position, rows.low.clip(0), rows.high.clip(upper=1), "k")
        axes.axhline(1 / len(rows), color=GREY, linestyle=":")
        axes.set(xlabel="Position", ylabel="Proportion of choices")
        axes.locator_params("x", integer=True)
    return figure


def describe_methods(results: Results) -> Iterator[str]:
    """Yield the methods sentence of this section."""
    if has_worths(results):
        yield (
            "Each image's worth was estimated with Luce's (1959) choice model, which for pairs is"
            f" the Bradley–Terry model, with a normal prior of SD {PRIOR_SD:g} on the log worths"
            " and no term for position. Each 95% confidence interval was the wider of the model's"
            " own and one clustered by subject."
        )


SECTION = ReportSection(
    "Choices among images",
    [
        Panel(
            CHOICES_BY_IMAGE,
            "Choices by image",
            "Each image's log worth (its strength in Luce's choice model) with a 95% confidence"
            " interval, or the proportion chosen if worths could not be estimated, in up to"
            f" {MAX_CONDITIONS} conditions. 0 is the mean log worth, and a difference between two"
            " images is the log odds of choosing one over the other. If trials have a correct"
            " answer, a worth also reflects how often the image was that answer.",
            draw_images,
        ),
        Panel(
            CHOICES_BY_POSITION,
            "Choices by position",
            "The proportion of choices at each display position: means over subjects with 95%"
            " confidence intervals. If the images' positions were randomised, a departure from the"
            " dotted line is a position bias.",
            draw_positions,
        ),
    ],
    methods=describe_methods,
    citations=[
        (
            CHOICES_BY_IMAGE,
            "Luce, R. D. (1959). Individual Choice Behavior: A Theoretical Analysis. Wiley.",
        ),
    ],
)
