"""Placeholder files for the figures of the default report, which take about a second each."""

from unittest.mock import patch

from PIL import Image

# The demo, the browser test and the tests of degenerate data render these.
DEFAULT_FIGURE_NAMES = frozenset(
    [
        "answer",
        "comparison",
        "comparison_by_subject",
        "conditions",
        "contrasts",
        "disputed_faces",
        "faces",
        "metacognition",
        "model_images",
        "population",
        "prediction",
        "predictor_faces",
        "published_errors",
        "published_psychometric",
        "published_ranks",
        "subject_images",
        "subjects",
        "support_vectors",
        "sustain_clusters",
        "sustain_faces",
        "sustain_gains",
        "sustain_learning",
        "sustain_scores",
    ]
)


def use_placeholder_figures():
    """Return a context in which the default figures are built, but not rendered.

    Every other figure is still rendered, without its separate subplots.
    """
    from psychexp.report import page

    save_figure = page.save_figure

    def save_figure_or_placeholder(draw, path_stem, watermark="", subplot_directory=None):
        if path_stem.name not in DEFAULT_FIGURE_NAMES:
            save_figure(draw, path_stem, watermark)
            return
        draw()
        path_stem.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (1, 1)).save(path_stem.with_suffix(".png"))
        path_stem.with_suffix(".pdf").touch()

    return patch.object(page, "save_figure", save_figure_or_placeholder)
