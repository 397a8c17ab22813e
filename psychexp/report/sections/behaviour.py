"""The report's section on behaviour: sensitivity, bias, RT, confidence and meta-d′."""

from collections.abc import Collection, Iterator

from matplotlib.figure import Figure

from psychexp.analysis.behaviour import STIMULUS_MEANS
from psychexp.analysis.behaviour.conditions import CONDITIONS
from psychexp.analysis.behaviour.metacognition import METACOGNITION, MIN_ERRORS, ROC
from psychexp.analysis.data.trials import SUBJECTS
from psychexp.analysis.results import Results
from psychexp.analysis.task_types import SameDifferentTask, has_two_options
from psychexp.analysis.thresholds.psychometric_functions import THRESHOLDS
from psychexp.files.text import make_natural_sort_key
from psychexp.formatting import join_with_conjunction
from psychexp.report.plotting import (
    AXIS_LABELS,
    BLUE,
    GREY,
    Panel,
    add_shared_legend,
    create_axes_grid,
    get_d_prime_label,
    plot_curves,
    plot_intervals,
    plot_points,
    plot_points_by_label,
)
from psychexp.report.section import ReportSection
from psychexp.report.sections.thresholds import (
    DISAGREEMENT_PANEL,
    FUNCTIONS_CAPTION,
    FUNCTIONS_TITLE,
    describe_continuum_methods,
    draw_psychometric_functions,
)

MAX_ROC_CURVES = 100
MAX_PLOTTED_LEVELS = 24


def _get_measure_labels(results: Results, measures: Collection[str]) -> dict[str, str]:
    """Return the axis label of the first of the task's leading measures that is in `measures`."""
    task = results.task
    labels = {"accuracy": "Accuracy", "rating": "Mean rating"}
    if has_two_options(task):
        labels = {
            "d_prime": get_d_prime_label(task),
            "p_positive": f"P({task.options[1]})",
        }
    return next(({name: label} for name, label in labels.items() if name in measures), {})


def draw_subject_histograms(results: Results) -> Figure:
    """Draw the distribution of each measure over the included subjects."""
    subjects = results[SUBJECTS][~results[SUBJECTS].excluded]
    labels = _get_measure_labels(results, subjects.dropna(axis=1, how="all").columns)
    if "log_beta" in subjects:
        labels["log_beta"] = f"log β (above 0 favours {results.task.options[1]})"
    if isinstance(results.task, SameDifferentTask):
        labels["criterion"] = f"Criterion c (above 0 favours {results.task.options[0]})"
    labels["rt"] = AXIS_LABELS["rt"]
    measures = [measure for measure in labels if subjects[measure].notna().any()]
    figure, (axes_row,) = create_axes_grid(1, max(len(measures), 1), 2.0)
    for axes, measure in zip(axes_row, measures, strict=False):
        values = subjects[measure].dropna()
        bin_count = min(5 + len(values) // 6, 30)
        axes.hist(values, bin_count, color=BLUE, edgecolor="w", linewidth=0.4)
        title = f"{values.mean():.2f}"
        if len(values) > 1:
            title += f" ± {values.std():.2f}"
        axes.set(xlabel=labels[measure], ylabel="Subjects", title=title)
        axes.yaxis.get_major_locator().set_params(integer=True)
    return figure


def has_random_trials(results: Results) -> bool:
    """Return false if every included trial is adaptive, so that there are no averages."""
    adaptive_count = results.summary["n_chosen"]
    return adaptive_count == 0 or adaptive_count != results.summary["n_trials"]


def _has_log_beta(results: Results) -> bool:
    return "log_beta" in results[SUBJECTS]


def draw_stimulus_means(results: Results) -> Figure:
    """Draw the stimuli's response fractions, RTs and confidence against each other."""
    means = results[STIMULUS_MEANS]
    categories = results.summary["categories"]
    labels = AXIS_LABELS | {"p_positive": f"P({categories[1]})"}
    pairs = [("p_positive", "rt"), ("p_positive", "confidence"), ("rt", "confidence")]
    pairs = [pair for pair in pairs if means[list(pair)].notna().any().all()]
    figure, (axes_row,) = create_axes_grid(1, max(len(pairs), 1), 2.4)
    for axes, (x_measure, y_measure) in zip(axes_row, pairs, strict=False):
        plot_points_by_label(axes, means[x_measure], means[y_measure], means.label, categories)
        axes.set(xlabel=labels[x_measure], ylabel=labels[y_measure])
    if not pairs:
        axes_row[0].hist(means.p_positive, 20, color=BLUE)
        axes_row[0].set(xlabel=labels["p_positive"], ylabel="Stimuli")
    add_shared_legend(figure, axes_row[0])
    return figure


def draw_metacognition(results: Results) -> Figure:
    """Draw the rating ROCs, and each subject's meta-d′ against d′."""
    subjects = results[METACOGNITION]
    roc = results[ROC]
    figure, ((roc_axes, meta_d_axes),) = create_axes_grid(1, 2, 3.0)
    false_alarm_rates = roc.false_alarm_rate.to_numpy().reshape(len(subjects), -1)[:MAX_ROC_CURVES]
    hit_rates = roc.hit_rate.to_numpy().reshape(len(subjects), -1)[:MAX_ROC_CURVES]
    plot_curves(roc_axes, false_alarm_rates, hit_rates, color=GREY, alpha=0.25, linewidth=0.5)
    mean_roc = roc.groupby("criterion")[["false_alarm_rate", "hit_rate"]].mean()
    roc_axes.plot(mean_roc.false_alarm_rate, mean_roc.hit_rate, "o-", color=BLUE)
    roc_axes.plot([0, 1], [0, 1], ":", color=GREY)
    roc_axes.set(xlabel="False-alarm rate", ylabel="Hit rate", aspect=1)

    plot_points(meta_d_axes, subjects.d_prime_padded, subjects.meta_d)
    estimates = subjects[["d_prime_padded", "meta_d"]].fillna(0).to_numpy()
    diagonal = [min(estimates.min(), 0), max(estimates.max(), 1)]
    meta_d_axes.plot(diagonal, diagonal, ":", color=GREY)
    meta_d_axes.set(xlabel="d′", ylabel="meta-d′", box_aspect=1)
    return figure


def draw_condition_means(results: Results) -> Figure:
    """Draw a row for each condition, with each measure's mean and interval at each level."""
    means = results[CONDITIONS]
    measures = set(means.measure)
    labels = _get_measure_labels(results, measures)
    labels |= {"rt": AXIS_LABELS["rt"], "confidence": AXIS_LABELS["confidence"]}
    labels = {measure: label for measure, label in labels.items() if measure in measures}
    levels_by_condition = {
        condition: sorted(set(rows.level), key=make_natural_sort_key)[:MAX_PLOTTED_LEVELS]
        for condition, rows in means.groupby("condition", sort=False)
    }
    heights_in = [0.8 + 0.16 * len(levels) for levels in levels_by_condition.values()]
    figure, axes_grid = create_axes_grid(
        len(heights_in), len(labels), sum(heights_in) + 0.3, sharey="row", height_ratios=heights_in
    )
    for axes_row, (condition, levels) in zip(axes_grid, levels_by_condition.items(), strict=True):
        for axes, (measure, label) in zip(axes_row, labels.items(), strict=True):
            rows = means[(means.condition == condition) & (means.measure == measure)]
            plot_intervals(axes, rows, levels, "level")
            axes.set_xlabel(label)
            axes.locator_params("x", nbins=4)
        axes_row[0].set_title(condition, loc="left")
    return figure


def describe_methods(results: Results) -> Iterator[str]:
    """Yield the methods sentences for the results that are present."""
    if METACOGNITION in results:
        yield (
            "The rating ROC and meta-d′ (Maniscalco & Lau, 2012) were computed from each subject's"
            " confidence, with meta-d′ fitted by maximum likelihood to counts padded by 1/(2 ×"
            f" ratings). A fit required at least {MIN_ERRORS} errors."
        )
        if source := results.summary["confidence_quartiles"]:
            owner = "each subject's own ratings" if source == "subject" else "all subjects' ratings"
            yield f"Confidence was first binned at the quartiles of {owner}, with ties in one bin."
        if factors := results.summary["m_ratio_factors"]:
            yield (
                f"Meta-d′ and d′ were fitted separately by {join_with_conjunction(factors)}, with"
                " that padding divided among a subject's cells. A subject's M-ratio was the ratio"
                " of their means over the fitted cells, weighted by trial count."
            )
    if CONDITIONS in results:
        conditions = join_with_conjunction(results[CONDITIONS].condition)
        yield f"Responses were also summarised by {conditions}, with 95% t intervals over subjects."
    yield from describe_continuum_methods(results)


SECTION = ReportSection(
    "Behaviour",
    [
        Panel(
            SUBJECTS,
            "Sensitivity and bias",
            "Histograms over subjects, with the mean ± SD above each. d′ is sensitivity, and 0 is"
            " chance. log β is response bias: 0 is unbiased, and positive values favour the"
            " category named on the axis. This is the sign convention of Graf et al. (2006), and"
            " the opposite of the textbook's.",
            draw_subject_histograms,
            should_draw=lambda results: has_random_trials(results) and _has_log_beta(results),
        ),
        Panel(
            SUBJECTS,
            "Subjects' scores",
            "Histograms of the included subjects' scores, with the mean ± SD above each.",
            draw_subject_histograms,
            file_stem="subject_scores",
            should_draw=lambda results: has_random_trials(results) and not _has_log_beta(results),
        ),
        Panel(
            STIMULUS_MEANS,
            "Responses by stimulus (Graf et al., Figure 1)",
            "Each point is one stimulus, averaged over subjects. Ambiguous stimuli have choice"
            " proportions near 0.5, and are expected to have long RTs and low confidence.",
            draw_stimulus_means,
            should_draw=lambda results: results.task.is_binary_classification,
        ),
        Panel(
            METACOGNITION,
            "Rating ROC and meta-d′",
            "Left: receiver operating characteristics (ROCs) from the confidence ratings, for the"
            " group mean (blue) and up to 100 subjects (grey). Right: each subject's metacognitive"
            " sensitivity (meta-d′) against d′, averaged over the conditions in which meta-d′ was"
            " fitted. Below the dotted line, confidence carries less information than the choice"
            " does.",
            draw_metacognition,
        ),
        Panel(
            CONDITIONS,
            "Means by condition",
            "Means over subjects with 95% confidence intervals, for up to 24 levels of each"
            " condition.",
            draw_condition_means,
        ),
        Panel(THRESHOLDS, FUNCTIONS_TITLE, FUNCTIONS_CAPTION, draw_psychometric_functions),
        DISAGREEMENT_PANEL,
    ],
    methods=describe_methods,
    citations=[
        (
            METACOGNITION,
            "Maniscalco, B. & Lau, H. (2012). A signal detection theoretic approach for"
            " estimating metacognitive sensitivity from confidence ratings. Consciousness and"
            " Cognition, 21(1), 422–430. https://doi.org/10.1016/j.concog.2011.09.021",
        ),
    ],
)
