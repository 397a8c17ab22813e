"""The report section on the analyses of each feature set."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from psychexp.analysis.feature_sets import FEATURES, FEATURES_HELD_OUT
from psychexp.analysis.results import Results
from psychexp.formatting import join_with_conjunction
from psychexp.report.plotting import Panel, create_axes_grid, plot_heat_map
from psychexp.report.section import ReportSection


def plot_feature_sets(results: Results) -> Figure:
    """Plot feature sets × models of held-out correlations, and of gains, as heat maps."""
    heat_maps = [
        (FEATURES_HELD_OUT, "spearman", "Subjects' own hyperplanes:\nheld-out Spearman r"),
        (FEATURES, "gain", "Rules trained on true labels:\ngain (nats per trial)"),
    ]
    heat_maps = [
        (output, column, title) for output, column, title in heat_maps if output in results
    ]
    figure, axes = create_axes_grid(1, len(heat_maps), 3.0, width_ratios=[1, 1.8][: len(heat_maps)])
    for panel, (output, column, title) in zip(axes[0], heat_maps, strict=True):
        matrix = results[output].pivot_table(column, "features", "model", sort=False)
        plot_heat_map(panel, matrix, 0, max(matrix.max().max(), 0.01), "{:.2f}")
        panel.set_title(title)
    return figure


def describe_methods(results: Results) -> Iterator[str]:
    """Yield the methods sentences of this section."""
    for output, prefix in [
        (FEATURES_HELD_OUT, "The fits to each subject's responses were"),
        (FEATURES, "The comparison of rules was"),
    ]:
        if output in results:
            feature_sets = join_with_conjunction(results[output].features)
            yield f"{prefix} repeated on each set of features: {feature_sets}."


SECTION = ReportSection(
    "Feature sets",
    [
        Panel(
            FEATURES_HELD_OUT,
            "Model fits by feature set",
            "Each cell is one model (column) on one set of image features (row), and darker is"
            " better. Spearman r is for held-out images, and gain is the log-likelihood gain over"
            " the true label alone. The table `features` has the confidence intervals and each"
            " set's model comparison.",
            plot_feature_sets,
            file_stem="features",
        ),
    ],
    methods=describe_methods,
)
