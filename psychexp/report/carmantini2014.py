"""The report on object categorisation."""

import pandas as pd
from matplotlib.figure import Figure

from psychexp.analysis.replications.carmantini2014.findings import (
    CATEGORIES,
    CONDITIONS,
    CONFUSION,
    PREDICTIONS,
)
from psychexp.analysis.results import Results
from psychexp.report.page import Page, Tile
from psychexp.report.plotting import (
    GREY,
    SERIES_STYLES,
    Panel,
    add_shared_legend,
    create_axes_grid,
    plot_heat_map,
    plot_intervals,
)
from psychexp.report.section import ReportSection


def _format_condition(row: pd.Series) -> str:
    """Return the display name of the condition with `model`, `tau`, `without` and `vocabulary`."""
    name = "SVM" if row.model == "svm" else f"SUSTAIN, τ = {row.tau:g}"
    if row.without:
        name += f", no {row.without.replace('_', ' ')}"
    if row.vocabulary != "published":
        name += ", held-out vocabulary"
    return name


def plot_accuracy(results: Results) -> Figure:
    """Plot each condition's accuracy and clusters per image, beside the paper's values."""
    table = results[CONDITIONS]
    table = table.assign(name=table.apply(_format_condition, axis=1))
    names = table.name.tolist()
    axis_labels = {"accuracy": "Accuracy", "cluster_share": "Clusters per training image"}
    figure, axes = create_axes_grid(1, 2, 0.9 + 0.2 * len(names), sharey=True)
    for panel, (column, axis_label) in zip(axes[0], axis_labels.items(), strict=True):
        half_width = table.sd_over_orders if column == "accuracy" else 0.0
        rows = table.assign(low=table[column] - half_width, high=table[column] + half_width)
        plot_intervals(panel, rows, names, "name", column, label="these images")
        plot_intervals(
            panel, table, names, "name", f"paper_{column}", 1, 3, label="the paper's ETH-80"
        )
        panel.set(xlabel=axis_label, xlim=(0, 1))
    add_shared_legend(figure, axes[0, 0])
    return figure


def plot_categories(results: Results) -> Figure:
    """Plot each category's corners, clusters and causes of recruitment (Figures 2 to 4)."""
    low_tau_rows, high_tau_rows = (rows for _, rows in results[CATEGORIES].groupby("tau"))
    names = low_tau_rows.category.tolist()
    figure, axes = create_axes_grid(1, 3, 1.2 + 0.2 * len(names), sharey=True)
    corner_panel, cluster_panel, cause_panel = axes[0]

    corner_panel.barh(names, low_tau_rows.corners, color=GREY)
    corner_panel.set(xlabel="Corners per image", title="Figure 2")

    for index, rows in enumerate((low_tau_rows, high_tau_rows)):
        label = f"τ = {rows.tau.iloc[0]:g}"
        plot_intervals(
            cluster_panel, rows, names, "category", "cluster_share", index, 2, label=label
        )
    cluster_panel.set(xlabel="Clusters per image", title="Figure 3", xlim=(0, 1))

    cause_panel.barh(names, high_tau_rows.by_error, color=SERIES_STYLES[2][0], label="error")
    cause_panel.barh(
        names,
        high_tau_rows.by_dissimilarity,
        left=high_tau_rows.by_error,
        color=SERIES_STYLES[3][0],
        hatch="///",
        label="dissimilarity",
    )
    cause_panel.set(
        xlabel="Clusters per image, by cause",
        title=f"Figure 4 (τ = {high_tau_rows.tau.iloc[0]:g})",
        xlim=(0, 1),
    )
    figure.legend(loc="outside upper right", ncols=4)
    return figure


def plot_confusion_matrices(results: Results) -> Figure:
    """Plot a confusion matrix for each of the paper's three conditions."""
    groups = results[CONFUSION].groupby(["model", "tau"], dropna=False)
    figure, axes = create_axes_grid(1, 3, 2.9, sharey=True)
    for panel, (_, rows) in zip(axes[0], groups, strict=True):
        names = sorted(set(rows.category))
        matrix = rows.pivot_table("share", "category", "predicted")
        plot_heat_map(panel, matrix.reindex(index=names, columns=names))
        condition = rows.assign(without="", vocabulary="published").iloc[0]
        panel.set(title=_format_condition(condition), xlabel="Predicted")
        panel.tick_params(labelsize=7)
        for annotation in panel.texts:
            annotation.set_size(4.5)
    axes[0, 0].set_ylabel("True category")
    return figure


PREDICTIONS_SECTION = ReportSection(
    "The three predictions", tables={PREDICTIONS: "Our findings, beside the paper's on ETH-80."}
)
RESULTS_SECTION = ReportSection(
    "Results",
    [
        Panel(
            CONDITIONS,
            "Accuracy and compression",
            "Each object was tested by models that had not seen it. Lines, where drawn, are ± one"
            " SD over orders of presentation. The table gives the CPU seconds to train and test"
            " one fold, and the SVM's median C.",
            plot_accuracy,
            file_stem="accuracy",
        ),
        Panel(
            CATEGORIES,
            "By category (the paper's Figures 2 to 4)",
            "Corners found, clusters recruited, and why they were recruited. A category with few"
            " corners has noisy histograms, which look dissimilar.",
            plot_categories,
        ),
        Panel(
            CONFUSION,
            "Confusions",
            "Each row shows where the images of one category went. The diagonal is correct.",
            plot_confusion_matrices,
        ),
    ],
)


def build_categorization_page(results: Results) -> Page:
    """Return the report page for the results of `categorize`."""
    summary = results.summary
    statistics = [
        (_format_condition(pd.Series(row)), f"{row['accuracy']:.1%}")
        for row in summary["conditions"]
    ]
    statistics.append(("Folds of objects", str(summary["folds"])))
    return Page(
        "Object categorisation, after Carmantini, Cangelosi & Wills (2014)",
        summary["sentence"],
        [PREDICTIONS_SECTION, RESULTS_SECTION],
        tiles=[Tile(*statistic) for statistic in statistics],
    )
