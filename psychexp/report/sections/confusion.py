"""The report's section on three or more categories: the confusion matrix and their scores."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from psychexp.analysis.confusion import CATEGORY_SCORES, CONFUSION
from psychexp.analysis.results import Results
from psychexp.analysis.task_types import has_two_options
from psychexp.report.plotting import GREY, Panel, create_axes_grid, plot_heat_map, plot_intervals
from psychexp.report.section import ReportSection

_MEASURE_LABELS = {
    "hit_rate": "Hit rate",
    "unbiased_hit_rate": "Unbiased hit rate",
    "d_prime": "d′ against the other categories",
}


def draw_confusion_matrix(results: Results) -> Figure:
    """Draw the proportion of each response to each true category."""
    confusions = results[CONFUSION]
    matrix = confusions.pivot(index="label", columns="response", values="proportion")
    matrix = matrix.loc[confusions.label.unique(), list(results.task.options)]
    figure, ((axes,),) = create_axes_grid(1, 1, 1.7 + 0.28 * len(matrix))
    plot_heat_map(axes, matrix.rename(index={"": "no label"}))
    axes.set(xlabel="Response", ylabel="True category", aspect=1)
    return figure


def draw_category_scores(results: Results) -> Figure:
    """Draw each category's scores with their intervals, and the chance level of each."""
    scores = results[CATEGORY_SCORES]
    categories = list(scores.category.unique())
    height_in = 0.9 + 0.22 * len(categories)
    figure, (axes_row,) = create_axes_grid(1, len(_MEASURE_LABELS), height_in, sharey=True)
    for axes, (measure, label) in zip(axes_row, _MEASURE_LABELS.items(), strict=True):
        plot_intervals(axes, scores[scores.measure == measure], categories, "category")
        axes.set_xlabel(label)
    hit_axes, unbiased_axes, d_prime_axes = axes_row
    hit_axes.axvline(results.summary["chance"], linestyle=":", color=GREY)
    chance_levels = scores.loc[scores.measure == "unbiased_chance", "mean"]
    unbiased_axes.plot(chance_levels, range(len(categories)), "|", color=GREY, markersize=9)
    d_prime_axes.axvline(0, linestyle=":", color=GREY)
    for axes in (hit_axes, unbiased_axes):
        axes.set_xlim(-0.03, 1.03)
    return figure


def describe_accuracy(results: Results) -> str:
    """Return a sentence on the group's accuracy, if the trials have true labels."""
    if CATEGORY_SCORES not in results:
        return ""
    summary = results.summary
    return (
        f"Mean accuracy was {summary['accuracy']['mean']:.1%}, and chance is"
        f" {summary['chance']:.1%}."
    )


def describe_methods(results: Results) -> Iterator[str]:
    """Yield the methods sentences for the scores of each category."""
    if CATEGORY_SCORES not in results:
        return
    yield (
        "Each category's hit rate, unbiased hit rate and its chance level (Wagner, 1993), and d′"
        " against all other categories were computed from each subject's confusion matrix."
    )
    for random_effects in filter(None, results[CATEGORY_SCORES].random_effects.unique()):
        yield (
            f"Their 95% confidence intervals treat {random_effects} as random, and the group's d′"
            " came from the mean rates, whose probits were corrected for the variance between"
            " subjects."
        )


SECTION = ReportSection(
    "Categories",
    [
        Panel(
            CONFUSION,
            "Confusion matrix",
            "Each row shows the proportion of each response to one true category, pooled over the"
            " trials of all subjects. Responses that match the true category are correct.",
            draw_confusion_matrix,
            should_draw=lambda results: not has_two_options(results.task),
        ),
        Panel(
            CATEGORY_SCORES,
            "Performance by category",
            "Means over subjects with 95% confidence intervals, and chance in grey. The unbiased"
            " hit rate is the hit rate times the proportion of that response's uses that were"
            " correct, so overusing a response does not raise it.",
            draw_category_scores,
        ),
    ],
    describe_accuracy,
    methods=describe_methods,
    citations=[
        (
            CATEGORY_SCORES,
            "Wagner, H. L. (1993). On measuring performance in category judgment studies of"
            " nonverbal behavior. Journal of Nonverbal Behavior, 17(1), 3–28."
            " https://doi.org/10.1007/BF00987006",
        )
    ],
)
