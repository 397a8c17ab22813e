"""The report section with Figures 2 to 5 of Graf et al. (2006)."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from psychexp.analysis.hyperplanes.subject_fits import DISTANCES
from psychexp.analysis.replications.graf2006 import PUBLISHED_FACES
from psychexp.analysis.replications.graf2006.errors import ERRORS
from psychexp.analysis.replications.graf2006.metric import PSYCHOMETRIC
from psychexp.analysis.replications.graf2006.ranks import RANKS
from psychexp.analysis.results import Results
from psychexp.formatting import join_with_conjunction
from psychexp.models.registry import PUBLISHED_RULE_NAMES
from psychexp.report.plotting import (
    Panel,
    add_shared_legend,
    create_axes_grid,
    plot_intervals,
    plot_points,
    plot_points_by_label,
)
from psychexp.report.section import ReportSection
from psychexp.stats.thresholds import maximum_likelihood

RANK_AXIS_LABELS = {"error": "Error (rank)", "rt": "RT (rank)", "confidence": "Confidence (rank)"}
RANK_MEASURE_NAMES = {"error": "error rate", "rt": "RT", "confidence": "confidence"}
ERROR_TITLES = {
    "cross_validated": "Cross-validated",
    "training": "Single hyperplane: training",
    "test": "Single hyperplane: held out",
}


def plot_errors(results: Results) -> Figure:
    """Plot the mean error rates above their SDs within a subject (Figure 3)."""
    table = results[ERRORS]
    models = ["human", *PUBLISHED_RULE_NAMES]
    figure, axes = create_axes_grid(2, 3, 3.9, sharex="row", sharey=True)
    for (mean_panel, sd_panel), measure in zip(axes.T, ERROR_TITLES, strict=True):
        groups = table[table.measure == measure].groupby("data_set")
        for index, (data_set, rows) in enumerate(groups):
            plot_intervals(
                mean_panel,
                rows,
                models,
                series_index=index,
                series_count=2,
                label=f"{data_set} data set",
            )
            baselines = rows[["model", "majority_error"]]
            label = f"majority baseline ({data_set})"
            style = {"markerfacecolor": "w", "zorder": 1.5, "label": label}
            plot_intervals(
                mean_panel, baselines, models, "model", "majority_error", index, 2, **style
            )
            sd_rows = rows.assign(
                low=rows.within_sd - rows.within_sd_se, high=rows.within_sd + rows.within_sd_se
            )
            plot_intervals(sd_panel, sd_rows, models, "model", "within_sd", index, 2)
    for (mean_panel, sd_panel), (measure, title) in zip(axes.T, ERROR_TITLES.items(), strict=True):
        mean_panel.set(title=title, xlabel="Error rate")
        sd_units = "folds (human: images)" if measure == "cross_validated" else "images"
        sd_panel.set_xlabel(f"SD within a subject,\nover {sd_units}")
    add_shared_legend(figure, axes[0, 0])
    return figure


def plot_rank_correlations(results: Results) -> Figure:
    """Plot the rank of each response measure against the rank of |δ| (Figure 4)."""
    table = results[RANKS]
    measures = table.measure.unique()
    figure, axes = create_axes_grid(
        len(measures), 4, 0.3 + 1.6 * len(measures), sharex=True, sharey="row"
    )
    for panels, measure in zip(axes, measures, strict=True):
        stimulus_means = results[PUBLISHED_FACES].dropna(subset=measure)
        # Round, so that floating-point error in the means does not break ties.
        response_ranks = stimulus_means[measure].round(12).rank()
        for panel, row in zip(panels, table[table.measure == measure].itertuples(), strict=True):
            plot_points(panel, stimulus_means[row.model].abs().rank(), response_ranks)
            panel.set_title(f"{row.model}: r = {row.r:.2f} ± {row.sd:.2f}", size=7)
        panels[0].set_ylabel(RANK_AXIS_LABELS[measure])
    for panel in axes[-1]:
        panel.set_xlabel("|δ| (rank)")
    return figure


def plot_psychometric_functions(results: Results) -> Figure:
    """Plot the choice proportions against scaled δ, with each model's best fit (Figure 5)."""
    fits = results[PSYCHOMETRIC]
    means = results[PUBLISHED_FACES]
    categories = results.binary_categories
    x = np.linspace(0, 1, 200)
    figure, axes = create_axes_grid(1, 4, 2.3, sharey=True)
    for panel, (_, fit) in zip(axes[0], fits[fits.best].iterrows(), strict=True):
        distances = means[fit.model]
        scaled_distances = (distances - distances.min()) / (np.ptp(distances) or 1)
        plot_points_by_label(panel, scaled_distances, means.p_positive, means.label, categories)
        parameters = fit[maximum_likelihood.PARAMETER_NAMES].to_numpy(float)
        panel.plot(x, maximum_likelihood.evaluate_curve(fit["shape"], x, parameters), "k")
        title = f"{fit.model}\n{fit['shape']}, σ_exp = {fit.variance_explained:.3f}"
        panel.set(title=title, xlabel="δ (scaled)")
    axes[0, 0].set_ylabel(f"P({categories[1]})")
    add_shared_legend(figure, axes[0, 0])
    return figure


def describe_encoding(results: Results) -> Iterator[str]:
    """Yield the methods sentence on the image encoding, if hyperplanes were fitted."""
    if DISTANCES in results:
        yield "Images were encoded by full-rank PCA, with rows scaled to unit length."


def describe_methods(results: Results) -> Iterator[str]:
    """Yield the methods sentences of this section."""
    yield from describe_encoding(results)
    settings = results.summary["settings"]["published"]
    if ERRORS in results:
        has_true_labels = "true" in set(results[ERRORS].data_set)
        label_clause = " and to the true labels" if has_true_labels else ""
        yield (
            "Following Graf et al. (2006), a linear support vector machine (SVM), a relevance"
            " vector machine (RVM), a prototype classifier and K-means were fitted to each"
            f" subject's responses{label_clause}. Their errors came from {settings['folds']}-fold"
            " cross-validation, with C and K chosen inside each fold, and from a single"
            f" hyperplane, with C and K chosen by {settings['single_folds']}-fold"
            " cross-validation."
        )
    if RANKS in results:
        measures = join_with_conjunction(RANK_MEASURE_NAMES[key] for key in results[RANKS].measure)
        yield (
            "The absolute value of each image's mean distance from the subjects' hyperplanes was"
            f" related to its {measures} by Spearman's r, over {settings['draws']} draws of"
            f" {settings['draw_share']:.0%} of the images."
        )
    if PSYCHOMETRIC in results:
        yield (
            "The proportion of choices was fitted to the signed distance by clipped linear,"
            " Weibull and logistic functions, with lapse rates of at most"
            f" {settings['max_lapse']:g}."
        )


INTRODUCTION = (
    "These are the analyses of Graf et al. (2006), and they show how well each classifier can"
    " describe the responses that it was fitted to. They cannot show which rule people use,"
    " because a flexible classifier such as the support vector machine ranks first even for"
    " simulated observers who use the prototype rule."
)


SECTION = ReportSection(
    "Analyses of Graf et al. (2006)",
    [
        Panel(
            ERRORS,
            "Classification errors (Figure 3)",
            "Top: mean error rate, with 95% confidence intervals over subjects and identities (the"
            " table's se is over subjects alone, as published). Only errors below the open"
            " markers, which always predict the more frequent label, show classification. Bottom:"
            " within-subject SD of the error, as mean ± standard error. SDs over folds are of"
            " means, and so smaller than SDs over images. The true data set uses true labels; the"
            " subject data set uses each subject's responses, and its human error is disagreement"
            " with other subjects. svm: support vector machine; rvm: relevance vector machine.",
            plot_errors,
        ),
        Panel(
            RANKS,
            "Rank-order relations (Figure 4)",
            "Each point is an image, ranked by its absolute distance |δ| from the subjects'"
            " hyperplanes. Distant images (right) are expected to have few errors, short RTs and"
            " high confidence. r is Spearman's correlation, as mean ± SD over random subsets of"
            " the images. The subsets overlap, so that SD is not a standard error and provides no"
            " test.",
            plot_rank_correlations,
        ),
        Panel(
            PSYCHOMETRIC,
            "Metric relations (Figure 5)",
            "Each point is an image, at its mean distance δ from the subjects' hyperplanes. The"
            " curve is the best of three psychometric functions, and σ_exp the variance that it"
            " explains.",
            plot_psychometric_functions,
        ),
    ],
    lambda results: INTRODUCTION,
    methods=describe_methods,
    citations=[
        (
            ERRORS,
            "Graf, A. B. A., Wichmann, F. A., Bülthoff, H. H. & Schölkopf, B. (2006)."
            " Classification of faces in man and machine. Neural Computation, 18(1), 143–165."
            " https://doi.org/10.1162/089976606774841611",
        ),
        (
            PSYCHOMETRIC,
            "Wichmann, F. A. & Hill, N. J. (2001). The psychometric function: I. Fitting,"
            " sampling, and goodness of fit. Perception & Psychophysics, 63(8), 1293–1313."
            " https://doi.org/10.3758/BF03194544",
        ),
        (
            DISTANCES,
            "Tipping, M. E. (2001). Sparse Bayesian learning and the relevance vector"
            " machine. Journal of Machine Learning Research, 1, 211–244."
            " https://doi.org/10.1162/15324430152748236",
        ),
    ],
)
