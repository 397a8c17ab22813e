"""The report section on SUSTAIN's predictions of the transfer trials."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from psychexp.analysis.results import Results
from psychexp.analysis.sustain.transfer import (
    DIMENSIONS,
    TRANSFER_DIFFERENCES,
    TRANSFER_PARAMETERS,
    TRANSFER_RESPONSES,
    TRANSFER_SCORES,
)
from psychexp.formatting import join_with_conjunction
from psychexp.report.plotting import (
    GREY,
    SERIES_STYLES,
    Panel,
    add_shared_legend,
    create_axes_grid,
    plot_points,
)
from psychexp.report.section import ReportSection
from psychexp.report.sections.sustain import SUSTAIN_CITATION, describe_scores, plot_scores

MAX_COLUMNS = 4


def plot_responses(results: Results) -> Figure:
    """Plot the observed against the predicted proportions, with a panel per representation."""
    groups = results[TRANSFER_RESPONSES].groupby("representation", sort=False)
    column_count = min(groups.ngroups, MAX_COLUMNS)
    row_count = -(-groups.ngroups // MAX_COLUMNS)
    figure, axes = create_axes_grid(row_count, column_count, 0.7 + 1.9 * row_count, sharey=True)
    for panel, (representation, rows) in zip(axes.flat, groups, strict=False):
        is_label = rows.response == rows.label
        series = {"the true label": rows[is_label], "another category": rows[~is_label]}
        for (name, points), style in zip(series.items(), SERIES_STYLES, strict=False):
            if len(points):
                plot_points(panel, points.model, points.observed, *style, label=name)
        panel.plot([0, 1], [0, 1], ":", color=GREY)
        panel.set(title=representation, aspect="equal")
    for panel in axes.flat[groups.ngroups :]:
        panel.axis("off")
    figure.supxlabel("SUSTAIN's probability of the response", size="medium")
    figure.supylabel("Observed proportion", size="medium")
    add_shared_legend(figure, axes.flat[0])
    return figure


def describe_findings(results: Results) -> str:
    """Return the paragraph on accuracy and on the log-likelihood of the transfer trials."""
    sentences = []
    correct_rows = results[TRANSFER_RESPONSES].query("response == label")
    if len(correct_rows):
        predicted_accuracies = join_with_conjunction(
            f"{np.average(rows.model, weights=rows.trials):.0%} on {representation}"
            for representation, rows in correct_rows.groupby("representation", sort=False)
        )
        accuracy = np.average(correct_rows.observed, weights=correct_rows.trials)
        sentences.append(
            f"The subjects were correct on {accuracy:.0%} of the labelled transfer trials, and"
            f" SUSTAIN predicts {predicted_accuracies}."
        )
    opening = "On the transfer trials"
    sentences += describe_scores(results, opening, TRANSFER_SCORES, TRANSFER_DIFFERENCES)
    return " ".join(sentences)


def describe_methods(results: Results) -> Iterator[str]:
    """Yield the methods sentences of this section."""
    if TRANSFER_PARAMETERS not in results:
        return
    table = results[TRANSFER_PARAMETERS]
    if (table.representation == DIMENSIONS).all():
        source = "the nominal dimensions of the stimuli"
        fit = "One set of r, β, d and η was fitted to those responses by maximum likelihood."
    else:
        representations = join_with_conjunction(table.representation)
        source = f"the leading principal components of each representation ({representations})"
        fit = "Its encoding, τ, β and d were those that best fitted the other subjects' responses."
        if table.subject.nunique() == 1:
            fit = "It used its default hyperparameters."
    yield (
        f"SUSTAIN (Love et al., 2004) learned the {len(results.summary['categories'])} categories"
        f" from {source}, on each subject's trials with feedback. {fit} It then predicted that"
        " subject's transfer trials without learning, and no transfer response entered the fit."
    )


SECTION = ReportSection(
    "SUSTAIN and transfer",
    [
        Panel(
            TRANSFER_RESPONSES,
            "Responses on the transfer trials",
            "Each point is one response to one image, over all subjects. SUSTAIN was fitted to the"
            " trials with feedback alone. If it describes the subjects, the points scatter around"
            " the dotted line, and more widely for images with few trials.",
            plot_responses,
        ),
        Panel(
            TRANSFER_SCORES,
            "Scores on the transfer trials",
            "How well SUSTAIN (filled) and the baselines (open) predict the transfer responses."
            " The baselines count each subject's earlier responses, including those in transfer:"
            " all of them, or those to images with this image's true label, which SUSTAIN does not"
            " receive. Means with 95% confidence intervals over subjects and identities; dotted"
            " lines are chance.",
            partial(plot_scores, TRANSFER_SCORES),
        ),
    ],
    describe_findings,
    tables={
        TRANSFER_DIFFERENCES: "SUSTAIN's log-likelihood minus each running count's, on the same"
        " transfer trials, with 95% confidence intervals over subjects and identities."
    },
    methods=describe_methods,
    citations=[(TRANSFER_PARAMETERS, SUSTAIN_CITATION)],
)
