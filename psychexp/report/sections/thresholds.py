"""The figures and methods text on psychometric functions and thresholds.

The sections on behaviour and on the conditions include them.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import expit

from psychexp.analysis.results import Results
from psychexp.analysis.thresholds.by_condition import CONTINUUM_POINTS, THRESHOLDS_BY_CONDITION
from psychexp.analysis.thresholds.psychometric_functions import (
    ALL_KEY,
    CONTINUA,
    DISAGREEMENT,
    THRESHOLDS,
)
from psychexp.report.plotting import (
    BLUE,
    GREY,
    SERIES_STYLES,
    Panel,
    create_axes_grid,
    plot_intervals,
)
from psychexp.stats.thresholds import maximum_likelihood

MAX_CURVES_PER_CONTINUUM = 100
MAX_CURVES_PER_LEVEL = 60
# By the summary's `continuum_level`: the x label, formatted with a continuum's name, and the unit.
_AXIS_TEXTS = {
    "distance": ("Distance from the {} plane", "distance"),
    "blend": ("Blend level, {}", "level"),
}
_DEFAULT_AXIS_TEXTS = ("Level on the continuum ({})", "level")


def draw_psychometric_functions(results: Results) -> Figure:
    """Draw a row for each continuum and track: the fitted curves, thresholds and widths."""
    positive_category = results.summary["categories"][1]
    level_kind = results.summary.get("continuum_level", "")
    label_format, unit = _AXIS_TEXTS.get(level_kind, _DEFAULT_AXIS_TEXTS)
    # Only fits by track have the column `cell`.
    all_fits = results[THRESHOLDS].assign(cell=results[THRESHOLDS].get("cell", ""))
    all_fits = all_fits.dropna(subset="threshold")
    all_points = results[CONTINUA].assign(cell=results[CONTINUA].get("cell", ""))
    groups = all_points.groupby(["continuum", "cell"])
    figure, axes_grid = create_axes_grid(len(groups), 3, 2.6 * len(groups))
    for axes_row, ((name, cell), points) in zip(axes_grid, groups, strict=True):
        curve_axes, threshold_axes, width_axes = axes_row
        fits = all_fits[(all_fits.continuum == name) & (all_fits.cell == cell)]
        _plot_fits(axes_row, fits.head(MAX_CURVES_PER_CONTINUUM), points.level)
        curve_axes.plot(points.level, points.p_positive, "o", color="k", zorder=4)
        curve_axes.set_title(cell, loc="left")
        curve_axes.set(xlabel=label_format.format(name), ylabel=f"P({positive_category})")
        threshold_axes.set(xlabel=f"Threshold ({unit})", ylabel="Subjects", yticks=[])
        width_axes.set(xlabel=f"Width, 5% to 95% ({unit})", yticks=[])
    return figure


def _plot_fits(axes_row: np.ndarray, fits: pd.DataFrame, levels: pd.Series) -> None:
    """Plot each fit's curve, threshold and width on the three axes of `axes_row`."""
    curve_axes, threshold_axes, width_axes = axes_row
    positions = np.linspace(0, 1, 100)
    curve_levels = levels.min() + positions * np.ptp(levels)
    for index, fit in enumerate(fits.to_dict("records")):
        is_group = fit["subject"] == ALL_KEY
        colour = BLUE if is_group else GREY
        line_width = 1.6 if is_group else 0.4
        parameters = np.array([fit[name] for name in maximum_likelihood.PARAMETER_NAMES])
        curve = maximum_likelihood.evaluate_curve("logistic", positions, parameters)
        zorder = 3 if is_group else 2
        curve_axes.plot(curve_levels, curve, color=colour, linewidth=line_width, zorder=zorder)
        for axes, measure in ((threshold_axes, "threshold"), (width_axes, "width")):
            limits = [fit[f"{measure}_low"], fit[f"{measure}_high"]]
            axes.plot(limits, [index, index], color=colour, linewidth=max(line_width, 0.8))
            axes.plot(fit[measure], index, "o", color=colour, markersize=2 + line_width)


def draw_disagreement(results: Results) -> Figure:
    """Draw, for each pair of models, the fraction of choices that agree with the first."""
    table = results[DISAGREEMENT]
    figure, ((axes,),) = create_axes_grid(1, 1, 1.1)
    plot_intervals(axes, table, table.pair.tolist(), "pair")
    axes.axvline(0.5, color=GREY, linestyle=":")
    axes.set(xlim=(0, 1), xlabel="Proportion of choices that agree with the first model")
    return figure


def draw_functions_by_condition(results: Results) -> Figure:
    """Draw a row for each factor: the curves of each level, and the trial counts."""
    all_fits = results[THRESHOLDS_BY_CONDITION]
    all_points = results[CONTINUUM_POINTS]
    continuum = results.summary["continuum"]
    factors = all_points.factor.unique()
    curve_levels = np.linspace(continuum["start"], continuum["end"], 200)
    x_label = "Level on the continuum" if continuum["in_levels"] else "Proportion of the continuum"
    figure, axes_grid = create_axes_grid(len(factors), 2, 2.7 * len(factors), width_ratios=[3, 2])
    for (curve_axes, count_axes), factor in zip(axes_grid, factors, strict=True):
        fits_by_level = all_fits[all_fits.factor == factor].groupby("level", sort=False)
        for index, (level, fits) in enumerate(fits_by_level):
            colour, marker = SERIES_STYLES[index % len(SERIES_STYLES)]
            _plot_level_curves(curve_axes, curve_levels, fits.dropna(subset="threshold"), colour)
            points = all_points[(all_points.factor == factor) & (all_points.level == level)]
            curve_axes.plot(
                points["at"], points.p_positive, marker, color=colour, mec="k", mew=0.4, zorder=4
            )
            count_axes.plot(
                points["at"], points.n_trials, marker=marker, color=colour, label=f" {level}"
            )
        curve_axes.axhline(0.5, color=GREY, linestyle=":", linewidth=0.6)
        curve_axes.set(xlabel=x_label, ylabel=f"P({results.summary['categories'][1]})")
        count_axes.set(xlabel=x_label, ylabel="Trials", ylim=(0, None))
        count_axes.legend(title=factor, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _plot_level_curves(axes: Axes, x: np.ndarray, fits: pd.DataFrame, colour: str) -> None:
    """Plot the subjects' logistic curves at the levels `x`, and the group's curve over them."""
    slope = np.sign(x[-1] - x[0]) * 2 * np.log(19)  # for a width of 1, from 5% to 95%
    plotted_fits = fits.head(MAX_CURVES_PER_LEVEL)
    curves = expit(
        slope * (x[:, None] - plotted_fits.threshold.to_numpy()) / plotted_fits.width.to_numpy()
    )
    axes.plot(x, curves, color=colour, linewidth=0.4, alpha=0.35)
    group_curve = expit(slope * (x - fits.threshold.mean()) / fits.width.median())
    axes.plot(x, group_curve, color=colour, linewidth=2, zorder=3)


def describe_continuum_methods(results: Results) -> Iterator[str]:
    """Yield the methods of the fits along each continuum, and of the models' disagreement."""
    if THRESHOLDS in results:
        fits = results[THRESHOLDS]
        yield _describe_fits(fits, results.summary["settings"]["published"]["max_lapse"])
        if fits.threshold[fits.subject == ALL_KEY].notna().any():
            yield (
                "Over the subjects whose responses crossed 50%, the group's threshold is the"
                " mean, with a t interval, and its width is the median of a log-normal population."
            )
    if DISAGREEMENT in results:
        yield (
            "For images on which two models disagree, the proportion of choices that agreed with"
            " each was averaged over subjects."
        )


def _describe_fits(fits: pd.DataFrame, max_lapse: float) -> str:
    """Return the estimator and priors of `fits`, which are by track if they have a `cell`."""
    if "cell" in fits:
        scope = "Along the continuum"
        estimator = "by its posterior medians"
        if (fits.cell != "").any():
            estimator = f"in each track {estimator}"
        priors = "flat priors on threshold and log width"
    else:
        scope = "Along each continuum"
        estimator = "by maximum likelihood"
        priors = "flat priors"
    return (
        f"{scope}, a logistic function with lapse rates of at most {max_lapse:g} was fitted to each"
        f" subject {estimator}. Its threshold and its width from 5% to 95% have 95% credible"
        f" intervals, under {priors}."
    )


def describe_condition_methods(results: Results) -> Iterator[str]:
    """Yield the methods of the thresholds in each condition."""
    if THRESHOLDS_BY_CONDITION not in results:
        return
    max_lapse = results.summary["settings"]["published"]["max_lapse"]
    yield (
        "A subject's threshold in a condition is the posterior median of a logistic function's"
        " midpoint, under flat priors on midpoint and log width, with lapse rates of up to"
        f" {max_lapse:g} integrated out."
    )
    if results.summary["continuum"]["adaptive"]:
        yield (
            "Each track was fitted separately, and thresholds were averaged over the tracks of a"
            " condition."
        )


FUNCTIONS_TITLE = "Psychometric functions"
FUNCTIONS_CAPTION = (
    "Logistic psychometric functions (left) for the typical subject (blue) and each subject"
    " (grey), with their thresholds (midpoints) and widths, and 95% intervals. Any black points"
    " pool all responses, so they rise more slowly when subjects' thresholds differ. For a model's"
    " morphs, a threshold of 0 means that the subjects' category boundary is the model's. For"
    " blends, 0.5 is midway between the two faces. Adaptively placed trials are not pooled over"
    " subjects."
)
DISAGREEMENT_PANEL = Panel(
    DISAGREEMENT,
    "Choices where two models disagree",
    "The proportion of choices that agree with the first model, on images that the two models"
    " classify differently: the mean over subjects with its 95% confidence interval. Values right"
    " of the dotted line favour the first model.",
    draw_disagreement,
)
BY_CONDITION_PANEL = Panel(
    THRESHOLDS_BY_CONDITION,
    "Psychometric functions by condition",
    "Left: thin curves are individual subjects' psychometric functions, drawn without lapses, and"
    " thick curves have their mean threshold and median width. Points pool all responses, and are"
    " omitted for adaptively placed trials. Right: the number of trials at each stimulus level.",
    draw_functions_by_condition,
)
