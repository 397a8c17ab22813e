"""The report on power and model recovery."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from psychexp.analysis.results import Results
from psychexp.analysis.simulation.power import ALPHA, CONTRAST_POWER
from psychexp.analysis.simulation.recovery import POWER, RECOVERY
from psychexp.analysis.simulation.template_recovery import TARGET_CORRELATION, TEMPLATE_RECOVERY
from psychexp.report.page import Page, Tile
from psychexp.report.plotting import (
    GREY,
    SERIES_STYLES,
    Panel,
    add_shared_legend,
    create_axes_grid,
    plot_band,
    plot_heat_map,
)
from psychexp.report.section import BANNERS, ReportSection

MEASURE_TITLES = {
    "d_prime": "d′",
    "criterion": "Criterion",
    "accuracy": "Accuracy",
    "rating": "Rating",
    "rt": "RT",
    "log_rt": "Log RT",
    "median_rt": "Median RT",
    "confidence": "Confidence",
    "threshold": "Threshold",
    "p_positive": "P(second category)",
}
RECOVERY_RATE_TITLES = {
    "contains_truth": "Generating model among the best",
    "family_alone": "Only its family selected",
    "truth_alone": "Only that model selected",
}
TARGET_POWER = 0.8
MAX_EXPLICIT_TICKS = 6


def _format_sample_size_axes(panel: Axes, title: str, subject_counts: pd.Series) -> None:
    """Format `panel` for a proportion against the number of subjects."""
    panel.set(title=title, xlabel="Subjects", ylim=(-0.03, 1.03))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.margins(x=0.08)
    sample_sizes = subject_counts.unique()
    if len(sample_sizes) <= MAX_EXPLICIT_TICKS:
        panel.set_xticks(sample_sizes)
    else:
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def plot_contrast_power(results: Results) -> Figure:
    """Plot power against sample size, with a row per factor and a column per measure."""
    table = results[CONTRAST_POWER]
    default_names = (table.level + " − " + table.reference).str.removesuffix(" − ")
    default_names = (default_names + " at " + table["at"]).str.removesuffix(" at ")
    table = table.assign(name=table.name.where(table.name != "", default_names))
    if "phase" in table:
        table = table.assign(factor=table.factor + "\n(task of the phase " + table.phase + ")")
    # A factor gets another row of panels when its contrasts outnumber the marker styles.
    series_indices = table.groupby("factor").name.transform(lambda names: pd.factorize(names)[0])
    groups = table.groupby([table.factor, series_indices // len(SERIES_STYLES)], sort=False)
    measures = table.measure.unique()
    figure, axes = create_axes_grid(
        len(groups), len(measures), 0.3 + 2.1 * len(groups), sharex=True, sharey=True
    )
    for panels, ((factor, _), group) in zip(axes, groups, strict=True):
        for panel, measure in zip(panels, measures, strict=True):
            for reference_power in (ALPHA, TARGET_POWER):
                panel.axhline(reference_power, color=GREY, linewidth=0.6, linestyle=":")
            for (colour, marker), name in zip(SERIES_STYLES, group.name.unique(), strict=False):
                rows = group[(group.measure == measure) & (group.name == name)]
                panel.vlines(rows.subjects, rows.low, rows.high, colour, alpha=0.5)
                panel.plot(rows.subjects, rows.power, marker=marker, color=colour, label=f" {name}")
            _format_sample_size_axes(panel, MEASURE_TITLES[measure], table.subjects)
            if not (group.measure == measure).any():
                panel.text(0.5, 0.4, "no test", ha="center", color=GREY, transform=panel.transAxes)
        panels[0].set_ylabel("Recovery by sample size")
        panels[-1].legend(title=factor, loc="upper left", bbox_to_anchor=(1, 1), alignment="left")
    return figure


def plot_recovery_matrix(results: Results) -> Figure:
    """Plot each method's selection rates by true rule, at the largest sample size."""
    table = results[RECOVERY]
    table = table[table.subjects == table.subjects.max()]
    groups = table.groupby("method")
    figure, axes = create_axes_grid(1, len(groups), 3.4, sharey=True)
    for panel, (method, rows) in zip(axes[0], groups, strict=True):
        rows = rows.set_index("truth")
        models = list(results.summary["candidates"][method])
        inconclusive_rates = {
            "(inconclusive)": rows.unclear,
            "(no model)": rows["empty"] - rows.unclear,
        }
        plot_heat_map(panel, rows[models].assign(**inconclusive_rates))
        title = "Graf et al. (2006)" if method == "published" else "Held-out comparison"
        panel.set(xlabel="Selected model", title=title)
    axes[0, 0].set_ylabel("Generating model")
    return figure


def plot_recovery_power(results: Results) -> Figure:
    """Plot the recovery rates against sample size, with a line for each true rule."""
    table = results[POWER]
    figure, axes = create_axes_grid(1, len(RECOVERY_RATE_TITLES), 2.8, sharey=True)
    for panel, (column, title) in zip(axes[0], RECOVERY_RATE_TITLES.items(), strict=True):
        for index, (true_model, rows) in enumerate(table.groupby("truth", sort=False)):
            colour, marker = SERIES_STYLES[index % len(SERIES_STYLES)]
            panel.plot(rows.subjects, rows[column], marker=marker, color=colour, label=true_model)
        _format_sample_size_axes(panel, title, table.subjects)
    axes[0, 0].set_ylabel("Proportion of simulated studies")
    add_shared_legend(figure, axes[0, 0])
    return figure


def plot_template_recovery(results: Results) -> Figure:
    """Plot the correlation with the template against the trials, for each kind of observer."""
    table = results[TEMPLATE_RECOVERY]
    figure, axes = create_axes_grid(1, 1, 2.8)
    panel = axes[0, 0]
    groups = table.groupby(["template", "internal_noise"], sort=False)
    for index, ((template, ratio), rows) in enumerate(groups):
        label = f"{template}, noise × {ratio}"
        plot_band(panel, rows.trials, rows.assign(mean=rows.r), index, label)
    panel.axhline(TARGET_CORRELATION, color=GREY, linewidth=0.6, linestyle=":")
    panel.set(xscale="log", xlabel="Trials", ylabel="Correlation with the template", ylim=(0, 1))
    trial_counts = table.trials.unique()
    panel.set_xticks(trial_counts, [f"{count:,}" for count in trial_counts])
    panel.minorticks_off()
    add_shared_legend(figure, panel)
    return figure


TEMPLATE_SECTION = ReportSection(
    "Classification images",
    [
        Panel(
            TEMPLATE_RECOVERY,
            "Trials required for one subject's classification image",
            "The correlation of the classification image with the true template: median and"
            " quartiles over simulated linear observers, who see this design's noise without"
            " clipping, and use the whole template or a local part. Their internal noise is 1 or 2"
            " times the external noise. The template comes from the set's own images, which"
            " favours component noise, so people may need more trials.",
            plot_template_recovery,
        )
    ],
)
CONTRAST_SECTION = ReportSection(
    "Contrasts",
    [
        Panel(
            CONTRAST_POWER,
            "Power of each contrast",
            "The proportion of simulated studies in which the primary test gives p < 0.05, with"
            " the 95% confidence interval of that proportion. The dotted lines are at 80%, and at"
            " the 5% that is expected with no effect. The table's power_holm is the proportion in"
            " which the report would claim the effect, after Holm's correction. Its coverage is"
            " the proportion in which the 95% confidence interval of the difference includes the"
            " simulated value.",
            plot_contrast_power,
        )
    ],
    lambda results: " ".join(results.summary["contrast_power"]["effects"]),
)
RECOVERY_SECTION = ReportSection(
    "Model recovery",
    [
        Panel(
            RECOVERY,
            "Model recovery",
            "Each row is a kind of simulated observer, and each cell the proportion of simulated"
            " studies that select a model as best. A valid method has a dark diagonal and selects"
            " no model for observers who guess. With ties, a row sums to more than 100%. svm:"
            " support vector machine; rvm: relevance vector machine.",
            plot_recovery_matrix,
        ),
        Panel(
            POWER,
            "Recovery by sample size",
            "The proportion of simulated studies in which the held-out model comparison recovers"
            " the generating model, by the number of subjects. Models that make nearly the same"
            " predictions for these images remain tied at any sample size.",
            plot_recovery_power,
        ),
    ],
)


def build_recovery_page(results: Results) -> Page:
    """Return the report page for the results of `recover`."""
    summary = results.summary
    statistics = []
    if "contrast_power" in summary:
        statistics.append(("Studies for the contrasts", str(summary["contrast_power"]["studies"])))
    if "studies" in summary:
        statistics.append(("Studies of each rule", str(summary["studies"])))
    if "published_studies" in summary and summary["published_studies"] != summary["studies"]:
        statistics.append(("Studies for the published analysis", str(summary["published_studies"])))
    title = "Trials for a classification image"
    if set(results.tables) != {TEMPLATE_RECOVERY.name}:
        title = "Power and model recovery" if CONTRAST_POWER in results else "Model recovery"
        statistics += [
            ("Images in each observer's training set", f"{summary['experience']:.0%}"),
            ("Observers' representation", summary["representation"]),
        ]
    statistics.append(("Seed", str(summary["seed"])))
    return Page(
        title,
        summary["sentence"],
        [TEMPLATE_SECTION, CONTRAST_SECTION, RECOVERY_SECTION],
        BANNERS["simulated"],
        [Tile(*statistic) for statistic in statistics],
    )
