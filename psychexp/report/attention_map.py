"""The figure of the attention model's reliable weights over the average image."""

from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from psychexp.analysis.comparison.attention_map import ATTENTION_MAP, ATTENTION_WEIGHTS
from psychexp.analysis.results import Results
from psychexp.report.plotting import ORANGE, create_axes_grid
from psychexp.representations.windows import GRID_SIZE, WINDOW_SD


def plot_attention_map(results: Results) -> Figure:
    """Outline each reliable region at 1 SD of its window, and print its weight."""
    average = results.pictures[ATTENTION_MAP.name]["average"]
    table = results[ATTENTION_WEIGHTS]
    figure, ((panel,),) = create_axes_grid(1, 1, 2.8)
    extent = (0.5, GRID_SIZE + 0.5, GRID_SIZE + 0.5, 0.5)
    aspect_ratio = average.shape[0] / average.shape[1]
    panel.imshow(average, "gray", vmin=0, vmax=255, extent=extent, aspect=aspect_ratio)
    label_box = {"facecolor": "w", "edgecolor": "none", "alpha": 0.8, "pad": 1}
    for region in table[table.is_reliable].itertuples():
        centre = (region.column, region.row)
        panel.add_patch(Ellipse(centre, 2 * WINDOW_SD, 2 * WINDOW_SD, color=ORANGE, alpha=0.3))
        panel.text(*centre, f"{region.weight:.1f}×", ha="center", va="center", bbox=label_box)
    panel.axis("off")
    return figure
