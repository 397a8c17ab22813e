"""The report section on the predictor of mean ratings."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from psychexp.analysis.ratings.predictor import RATING_PREDICTIONS, RATING_PREDICTOR
from psychexp.analysis.ratings.sentences import describe_predictor
from psychexp.analysis.results import Results
from psychexp.formatting import join_with_conjunction
from psychexp.report.condition_panels import (
    create_condition_axes,
    select_conditions,
)
from psychexp.report.plotting import GREY, Panel, plot_points
from psychexp.report.section import ReportSection
from psychexp.stats.predictor import FOLD_COUNT


def draw_predictions(results: Results) -> Figure:
    """Draw each stimulus's mean rating against its held-out prediction."""
    tables = select_conditions(results[RATING_PREDICTIONS])
    figure, all_axes = create_condition_axes(list(tables), 3.0 if len(tables) < 3 else 2.5)
    values = results[RATING_PREDICTIONS][["mean", "predicted"]].to_numpy()
    limits = [values.min(), values.max()]
    for axes, table in zip(all_axes, tables.values(), strict=True):
        axes.plot(limits, limits, ":", color=GREY)
        plot_points(axes, table.predicted, table["mean"])
        axes.set(xlabel="Held-out prediction", ylabel="Mean rating", box_aspect=1)
    return figure


def describe_methods(results: Results) -> Iterator[str]:
    """Yield the methods sentences of this section."""
    if RATING_PREDICTOR not in results:
        return
    names = results[RATING_PREDICTOR].representations.iloc[0].split(", ")
    yield (
        "Mean ratings were predicted from the untransformed images by kernel ridge regressions"
        f" (linear and Laplacian, on {join_with_conjunction(names)}), stacked with non-negative"
        f" weights and a monotonic link. Identities were held out in {FOLD_COUNT} folds, and all"
        " penalties and weights were fitted within the training folds. The confidence interval of"
        " r came from a jackknife over identities, with its variance multiplied by 2 − r² for the"
        " folds' overlap. The noise ceiling was the square root of the mean ratings' reliability."
    )


SECTION = ReportSection(
    "Predicting the ratings",
    [
        Panel(
            RATING_PREDICTIONS,
            "Held-out predictions",
            "Observed against predicted mean ratings. Each point is an image, predicted by a model"
            " that was fitted to other identities. The dotted line is perfect prediction.",
            draw_predictions,
            table=RATING_PREDICTOR,
        ),
    ],
    text=lambda results: "\n".join(describe_predictor(results[RATING_PREDICTOR])),
    methods=describe_methods,
)
