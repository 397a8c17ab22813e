"""The report section on the drift-diffusion fits."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from psychexp.analysis.hyperplanes.diffusion import (
    DIFFUSION,
    DIFFUSION_BY_SUBJECT,
    DIFFUSION_REPRESENTATIONS,
    FOLD_COUNT,
)
from psychexp.analysis.results import Results
from psychexp.formatting import join_with_conjunction
from psychexp.report.plotting import GREY, SERIES_STYLES, Panel, create_axes_grid, plot_intervals
from psychexp.report.section import ReportSection
from psychexp.stats.diffusion import CONTAMINATION, MIN_GUESS_GAIN_NATS

AXIS_LABELS = {
    "gain": "Held-out gain (nats per trial)",
    "drift_slope": "Drift per SD of distance (1/s)",
    "drift": "Drift at distance 0 (1/s)",
    "start": "Start point (proportion of bound)",
    "bound": "Bound",
    "non_decision_s": "Non-decision time (s)",
}
SIGNED_MEASURES = ("gain", "drift_slope", "drift", "start")  # these get a reference line at 0
MODEL_DESCRIPTIONS = {
    "labels": "each rule trained on the true labels",
    "responses": "each hyperplane fitted to the subject's responses",
    "all_responses": "the subject's ridge hyperplane, shrunk towards the group's",
}


def plot_diffusion(results: Results) -> Figure:
    """Plot the mean of each measure by model, with a series for each cell."""
    table = results[DIFFUSION]
    models = table.model.unique().tolist()
    cells = table.cell.unique().tolist()[: len(SERIES_STYLES)]
    row_height_in = 0.32 * max(1, len(cells) / 2)
    figure, axes = create_axes_grid(2, 3, 1.5 + row_height_in * len(models), sharey=True)
    for panel, (measure, axis_label) in zip(axes.flat, AXIS_LABELS.items(), strict=True):
        for index, cell in enumerate(cells):
            rows = table[(table.measure == measure) & (table.cell == cell)]
            plot_intervals(
                panel, rows, models, series_index=index, series_count=len(cells), label=cell
            )
        panel.set_xlabel(axis_label)
        panel.locator_params("x", nbins=4)
        if measure in SIGNED_MEASURES:
            panel.axvline(0, color=GREY, linestyle=":")
    if len(cells) > 1:
        figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


def _describe_representations(results: Results) -> str:
    """Return the clause that names the representations behind the drift."""
    if DIFFUSION_REPRESENTATIONS not in results:
        return "on pixels"
    names = results[DIFFUSION_REPRESENTATIONS].representation.unique().tolist()
    if len(names) == 1:
        return f"on {names[0]}"
    return (
        "on the representation that best predicted the choices for other identities (those"
        f" selected were {join_with_conjunction(names)})"
    )


def describe_methods(results: Results) -> Iterator[str]:
    """Yield the methods paragraph of this section."""
    if DIFFUSION not in results:
        return
    targets = results[DIFFUSION_BY_SUBJECT].trained_on.unique()
    models = join_with_conjunction([MODEL_DESCRIPTIONS[target] for target in targets])
    factors = results.summary["diffusion"]["factors"]
    factor_clause = f", separately by {join_with_conjunction(factors)}," if factors else ""
    yield (
        "A drift-diffusion model (Navarro & Fuss, 2009) was fitted to each subject's choices"
        f" and RTs{factor_clause} by maximum likelihood, with unit noise, a free bound, start point"
        f" and non-decision time, and {CONTAMINATION:.0%} contaminant trials. Fast guesses with"
        " normally distributed RTs were added where they raised the log-likelihood by more"
        f" than {MIN_GUESS_GAIN_NATS:g}. The drift was linear in the held-out value of {models},"
        f" {_describe_representations(results)}. The gain over a constant drift was"
        " cross-validated in"
        f" {FOLD_COUNT} folds of identities. Intervals combined the variance over subjects with the"
        " jackknife variance over those folds."
    )


SECTION = ReportSection(
    "Drift-diffusion model",
    [
        Panel(
            DIFFUSION,
            "Drift-diffusion parameters",
            "Fits to each subject's choices and RTs, with drift rate linear in the held-out"
            " image's distance from the decision boundary: means with 95% confidence intervals"
            f" over subjects and identities, for up to {len(SERIES_STYLES)} cells. A drift or"
            " start point above 0 favours the second category. The gain is relative to a constant"
            " drift without the true label, so it favours accurate models and cannot identify the"
            " decision rule. Hyperplanes were fitted to the choices, so do not rank them against"
            " the rules. The table counts the fits with a parameter at a limit.",
            plot_diffusion,
        ),
    ],
    tables={
        DIFFUSION_REPRESENTATIONS: "The representations behind each model's drift. Each fold of"
        " identities used the one that best predicted the choices in the other folds."
    },
    methods=describe_methods,
    citations=[
        (
            DIFFUSION,
            "Navarro, D. J. & Fuss, I. G. (2009). Fast and accurate calculations for"
            " first-passage times in Wiener diffusion models. Journal of Mathematical"
            " Psychology, 53(4), 222–230. https://doi.org/10.1016/j.jmp.2009.02.003",
        ),
    ],
)
