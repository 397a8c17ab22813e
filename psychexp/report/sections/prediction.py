"""The report section on predictions from held-out distance, and the decision images."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from psychexp.analysis.hyperplanes.prediction.decision_images import (
    MODEL_IMAGES,
    SUBJECT_IMAGES,
    SUPPORT_IMAGES,
    SUPPORT_VECTORS,
)
from psychexp.analysis.hyperplanes.prediction.measures import MEASURES
from psychexp.analysis.hyperplanes.prediction.scores import (
    HELD_OUT_FACES,
    OWN_PART,
    PREDICTION,
    PREDICTION_REPRESENTATIONS,
)
from psychexp.analysis.hyperplanes.ridge_fits import COMBINED, SELECTED
from psychexp.analysis.results import Results
from psychexp.formatting import join_with_conjunction
from psychexp.report.plotting import (
    GREY,
    SERIES_STYLES,
    Panel,
    add_shared_legend,
    create_axes_grid,
    make_image_grid_renderer,
    plot_intervals,
)
from psychexp.report.section import ReportSection
from psychexp.report.sections import graf2006
from psychexp.stats.group_ridge import FOLD_COUNT, GROUP, OWN

TRAINING_HEADINGS = {
    "labels": "Rules trained on the true labels, centred on each subject's criterion",
    "responses": "Fitted to each subject's own choices: can mimic any rule, and identify none",
    "all_responses": "Fitted to all choices: only shrunk minus group is subject-specific",
}
AXIS_LABELS = {
    "choice_auc": "Choice (AUC)",
    "log_rt_r": "log RT (r)",
    "confidence_rho": "Confidence (Spearman r)",
    "error_kappa": "Error consistency (κ)",
}
MEASURE_DESCRIPTIONS = {
    "choice_auc": "choices (area under the ROC)",
    "log_rt_r": "log RT (Pearson's r with unsigned distance)",
    "confidence_rho": "confidence (Spearman's r with unsigned distance)",
    "error_kappa": "errors (Cohen's κ)",
}


def plot_prediction_scores(results: Results) -> Figure:
    """Plot the mean scores, with a row per training target and a column per measure."""
    table = results[PREDICTION]
    table = table.assign(name=table.model + ", " + table.representation)
    measures = [measure for measure in AXIS_LABELS if measure in set(table.measure)]
    names_by_target = table.groupby("trained_on").name.unique()
    names_by_target = names_by_target.reindex(list(TRAINING_HEADINGS)).dropna()
    subsets = ["", *results.binary_categories]
    heights_in = [0.4 + 0.25 * len(names) for names in names_by_target]
    figure, axes = create_axes_grid(
        len(names_by_target),
        len(measures),
        sum(heights_in) + 0.8,
        sharex="col",
        sharey="row",
        height_ratios=heights_in,
    )
    for panels, (trained_on, names) in zip(axes, names_by_target.items(), strict=True):
        for panel, measure in zip(panels, measures, strict=True):
            panel_rows = table[(table.trained_on == trained_on) & (table.measure == measure)]
            for index, subset in enumerate(subsets):
                rows = panel_rows[panel_rows.within == subset]
                if rows.empty:
                    continue
                label = f"within {subset}" if subset else "all images"
                plot_intervals(
                    panel,
                    rows,
                    list(names),
                    key="name",
                    series_index=index,
                    series_count=3,
                    label=label,
                    markersize=3,
                )
                _plot_references(panel, rows, SERIES_STYLES[index][0])
            if trained_on != "labels":
                panel.set_facecolor("#EFEFEF")
        panels[0].set_title(" ")  # reserves space for the heading, which is wider than one panel
        heading = TRAINING_HEADINGS[trained_on]
        panels[0].text(0, 1.03, heading, transform=panels[0].transAxes, in_layout=False)
    for panel, measure in zip(axes[-1], measures, strict=True):
        panel.set(xlabel=AXIS_LABELS[measure], xlim=np.clip(panel.get_xlim(), -1.03, 1.03))
    axes[0, 0].plot([], [], ":", color=GREY, label="baseline")
    if table.other_subjects.notna().any():
        axes[0, 0].plot([], [], "--", color=GREY, label="other subjects")
    add_shared_legend(figure, axes[0, 0])
    return figure


def _plot_references(axes: Axes, rows: pd.DataFrame, colour: str) -> None:
    """Draw the baseline and the other subjects' score of `rows`, which share a measure and subset.

    The baseline is grey where it is chance.
    """
    chance_level = np.mean(MEASURES[rows.measure.iloc[0]])
    axes.axvline(chance_level, color=GREY, linestyle=":")
    references = rows.loc[rows.subjects.idxmax()]
    if not np.isclose(references.baseline, chance_level):
        axes.axvline(references.baseline, color=colour, linestyle=":")
    if np.isfinite(references.other_subjects):
        axes.axvline(references.other_subjects, color=colour, linestyle="--", linewidth=0.7)


def describe_own_part(results: Results) -> str:
    """Return a paragraph on what the subjects' own parts add to the group's hyperplane."""
    if OWN_PART not in results:
        return ""
    rows = results[OWN_PART].query("within == '' and measure == 'choice_auc'")
    if rows.empty:
        return ""
    gain = rows.iloc[0]
    table = results[PREDICTION]
    group_rows = table[table.trained_on.eq("all_responses") & table.model.eq(GROUP)]
    group_auc = group_rows.query("within == '' and measure == 'choice_auc'")["mean"].iloc[0]
    has_interval = np.isfinite(gain.low)
    interval = f" (95% CI {gain.low:+z.3f} to {gain.high:+z.3f})" if has_interval else ""
    conclusion = (
        "Thus, subjects' own choices improve the prediction, and only that increment is"
        " subject-specific."
        if gain.low > 0
        else "The shrunk hyperplanes' scores should therefore be read as the group's. They are no"
        " evidence about any individual's rule, nor that all subjects share one."
    )
    return (
        "One hyperplane for the whole group predicts held-out choices with an AUC of"
        f" {group_auc:.3f} over all images. Adding a subject-specific component changes that by"
        f" {gain['mean']:+z.3f}{interval}. {conclusion}"
    )


def _describe_ridge_methods(results: Results) -> Iterator[str]:
    """Yield the methods sentences on the ridge hyperplanes."""
    table = results[PREDICTION]
    representations = table.representation[table.trained_on.ne("labels") & table.model.eq(OWN)]
    names = [name for name in representations.unique() if name not in (COMBINED, SELECTED)]
    if not names:
        return
    concatenation = ", and on their concatenation" if len(names) > 1 else ""
    yield (
        f"Hyperplanes were also fitted to each subject's choices by ridge regression on"
        f" {join_with_conjunction(names)}{concatenation}, in up to {FOLD_COUNT} folds of identities"
        " that all subjects shared, with the images' covariance taken from all subjects' trials."
    )
    if OWN_PART in results:
        yield (
            "A shrunk version added a penalised fit of the subject's deviations from the group's"
            " mean choices to the group's hyperplane."
        )
    tuned = "Penalties and the best representation" if len(names) > 1 else "Penalties"
    yield f"{tuned} were chosen by leave-one-identity-out error within each training set."


def describe_methods(results: Results) -> Iterator[str]:
    """Yield the methods sentences of this section."""
    yield from graf2006.describe_encoding(results)
    if PREDICTION not in results:
        return
    table = results[PREDICTION]
    measures = join_with_conjunction(
        [text for measure, text in MEASURE_DESCRIPTIONS.items() if measure in set(table.measure)]
    )
    yield from _describe_ridge_methods(results)
    yield (
        "The distance of held-out images from the decision boundary was related to each subject's"
        f" {measures}."
    )
    if table.low.notna().any():
        yield (
            "The 95% confidence intervals of the means combined the variance over subjects with a"
            " jackknife over identities, on Fisher's z scale. The jackknife variance was doubled"
            " for hyperplanes fitted to the choices."
        )
    if "labels" in set(table.trained_on):
        yield (
            "For rules trained on the true labels, on pixels, distance was measured from the"
            " subject's"
            " criterion, estimated by logistic regression without the judged identity."
        )


SECTION = ReportSection(
    "Prediction from distance to the boundary",
    [
        Panel(
            PREDICTION,
            "Prediction of responses to held-out images",
            "How well distance from each decision boundary (unsigned for RT and confidence)"
            " predicts held-out responses: means with uncorrected 95% confidence intervals over"
            " subjects and identities. Dotted lines: chance, or the true label alone (blue)."
            " Dashed lines: prediction from other subjects, a shared rule's noise ceiling"
            " (underestimated with few subjects), which individual rules can exceed. Grey rows"
            " were fitted to choices and score well under any rule: do not rank them against the"
            " others. Within-category prediction cannot arise from accuracy or shared bias alone."
            " Over all images, shared bias alone can raise κ above 0.",
            plot_prediction_scores,
        ),
        Panel(
            MODEL_IMAGES,
            "The models' decision images",
            "Light pixels favour the second category, and dark pixels the first. For a linear"
            " rule, the image is the weight vector (the normal of its hyperplane). For other"
            " rules, it is each pixel's covariance with the decision value.",
            make_image_grid_renderer(MODEL_IMAGES),
        ),
        Panel(
            SUBJECT_IMAGES,
            "Each subject's decision image",
            "The weight vector of the support vector machine (SVM) fitted to each subject's"
            " responses. Light pixels favour the second category, and dark pixels the first. The"
            " image describes the responses, and does not show that the subject uses an SVM. The"
            " PDF can be enlarged for a large study.",
            make_image_grid_renderer(SUBJECT_IMAGES),
        ),
        Panel(
            SUPPORT_IMAGES,
            "Support vectors",
            "The images with the largest weights in the support vector machines fitted to the"
            " subjects. They lie near the decision boundary or on its wrong side. Real people are"
            " shown only as an average for each category, unless analysis.toml allows photos.",
            make_image_grid_renderer(SUPPORT_IMAGES),
            SUPPORT_VECTORS,
        ),
    ],
    text=describe_own_part,
    tables={
        OWN_PART: "The gain from the subject-specific component: the score of the shrunk"
        " hyperplane minus that of the group's.",
        PREDICTION_REPRESENTATIONS: "The representations that were selected in the"
        " cross-validation folds. Selection does not show that subjects use these features.",
        HELD_OUT_FACES: "Over images: the rank correlation of held-out distance from the subjects'"
        " own hyperplanes with the proportion of choices.",
    },
    methods=describe_methods,
    citations=graf2006.SECTION.citations,
)
