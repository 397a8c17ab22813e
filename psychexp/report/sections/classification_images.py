"""The report section on classification images."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from psychexp.analysis.classification_images import (
    CANDIDATE_CORRELATIONS,
    GROUP_IMAGES,
    MAX_DRAWN_SUBJECTS,
    SCORES,
    SUBJECT_IMAGES,
)
from psychexp.analysis.classification_images.tables import GROUP, SUBJECT
from psychexp.analysis.results import Results
from psychexp.report.plotting import (
    GREY,
    ORANGE,
    WIDTH_IN,
    Panel,
    create_axes_grid,
    make_image_grid_renderer,
    plot_points,
)
from psychexp.report.section import ReportSection
from psychexp.stats.classification_images.estimation import MIN_SUBJECTS_TO_GENERALIZE
from psychexp.stats.classification_images.permutation import ALPHA
from psychexp.stats.classification_images.tuning import FOLD_COUNT, PRIORS

_ESTIMATOR_TITLES = {"glm": "Regularised GLM", "average": "Unregularised average"}
_MEASURE_TITLES = {"accuracy": "Held-out accuracy", "split_half": "Split-half correlation"}
_CORRELATED_PIXELS = (
    " Its pixels are correlated, so a significant pixel may only covary with one that subjects use."
)
_LIMITS_BY_NOISE = {
    "components": (
        "The noise is a mixture of the set's own images. It cannot reveal a cue along which they do"
        " not vary, and any image estimated from it resembles them, even for a subject who guesses."
        + _CORRELATED_PIXELS
    ),
    "images": (
        "The differences between the image files serve as the noise. It cannot reveal a cue along"
        " which they do not vary." + _CORRELATED_PIXELS
    ),
    "stationary": "The images cannot reveal a cue at a spatial frequency that the noise lacks.",
}


def draw_group_images(results: Results) -> Figure:
    """Draw the group's two classification images, and its map with any significant region."""
    pictures = results.pictures[GROUP_IMAGES.name]
    height_px, width_px = pictures["glm"].shape
    height_in = 0.4 + min(0.3 * WIDTH_IN * height_px / width_px, 4)
    figure, axes = create_axes_grid(1, 3 if "z" in pictures else 2, height_in)
    for panel, (name, title) in zip(axes[0], _ESTIMATOR_TITLES.items(), strict=False):
        limit = np.quantile(np.abs(pictures[name]), 0.998) or 1
        panel.imshow(pictures[name], cmap="gray", vmin=-limit, vmax=limit)
        panel.set_title(title)
    if "z" in pictures:
        panel = axes[0, -1]
        limit = max(np.abs(pictures["z"]).max(), 4)
        mappable = panel.imshow(pictures["z"], cmap="RdBu_r", vmin=-limit, vmax=limit)
        figure.colorbar(mappable, ax=panel, label="z", shrink=0.8)
        is_significant = pictures["p"] <= ALPHA
        if is_significant.any():
            rows, columns = (np.arange(-1, size + 1) for size in is_significant.shape)
            panel.contour(
                columns, rows, np.pad(is_significant, 1), [0.5], colors="k", linewidths=0.6
            )
        panel.set_title("Permutation map" if is_significant.any() else "No significant pixel")
    for panel in axes[0]:
        panel.axis("off")
    return figure


def draw_scores(results: Results) -> Figure:
    """Draw the GLM's accuracy and reliability against those of the plain average."""
    table = results[SCORES]
    subjects = table[table.level == SUBJECT]
    group = table[table.level == GROUP]
    figure, axes = create_axes_grid(1, 2, 2.9)
    for panel, (measure, title) in zip(axes[0], _MEASURE_TITLES.items(), strict=True):
        x, y = f"average_{measure}", f"glm_{measure}"
        chance = table.chance.iloc[0] if measure == "accuracy" else 0
        panel.axline((chance, chance), slope=1, color=GREY, linewidth=0.6)
        panel.axhline(chance, color=GREY, linewidth=0.6, linestyle=":")
        plot_points(panel, subjects[x], subjects[y], label="Subjects")
        panel.plot(group[x], group[y], "D", color=ORANGE, label="Group")
        panel.set(title=title, xlabel=_ESTIMATOR_TITLES["average"], ylabel=_ESTIMATOR_TITLES["glm"])
    accuracy_panel = axes[0, 0]
    accuracy_panel.vlines(group.average_accuracy, group.glm_low, group.glm_high, ORANGE)
    accuracy_panel.hlines(group.glm_accuracy, group.average_low, group.average_high, ORANGE)
    accuracy_panel.xaxis.set_major_formatter(PercentFormatter(1))
    accuracy_panel.locator_params(nbins=5)
    accuracy_panel.yaxis.set_major_formatter(PercentFormatter(1))
    accuracy_panel.legend(loc="upper left")
    return figure


def describe_results(results: Results) -> str:
    """Return paragraphs on the scores, on the scope of the map, and on the limits of the noise."""
    summary = results.summary["classification_images"]
    table = results[SCORES]
    mean = table.iloc[1]
    task = results.task
    favoured = f"the response {task.options[1]}" if task.options else "the choice of an image"
    lines = [
        f"{summary['sentence']} Lighter pixels favour {favoured}.",
        f"The subjects' own generalised linear models (GLMs) predicted {mean.glm_accuracy:.1%}"
        f" ({mean.glm_low:.1%} to {mean.glm_high:.1%}), and their unregularised averages"
        f" {mean.average_accuracy:.1%} ({mean.average_low:.1%} to {mean.average_high:.1%}). The"
        f" difference is {100 * mean.difference:.1f} percentage points"
        f" ({100 * mean.difference_low:.1f} to {100 * mean.difference_high:.1f}).",
    ]
    if summary["permutations"]:
        p = table.p[table.level == SUBJECT]
        lines.append(
            f"{(p <= ALPHA).sum()} of {len(p)} subjects' own maps have a significant region. Each"
            f" has a {ALPHA:.0%} chance of a false positive."
        )
    if summary["random_subjects"]:
        lines.append("The group's results treat the subjects as a sample from a population.")
    else:
        lines.append(
            f"With fewer than {MIN_SUBJECTS_TO_GENERALIZE} subjects, the group's results describe"
            " these subjects only, and one of them can produce an effect."
        )
    return "\n".join([*lines, _LIMITS_BY_NOISE[summary["noise"]]])


def describe_methods(results: Results) -> Iterator[str]:
    """Yield the methods sentences of this section."""
    if SCORES not in results:
        return
    summary = results.summary["classification_images"]
    model = "logistic" if results.task.options else "conditional logit"
    features = "cosine gratings, whose prior SD could fall with spatial frequency"
    if summary["noise"] == "components":
        features = "principal components, whose prior SD could fall with their rank"
    yield (
        f"Classification images were estimated for each subject and for the pooled trials by a"
        f" {model} model with a Gaussian prior on"
        f" {summary['features']:,} {features}, with an offset for each subject's response bias."
        f" The fits with {len(PRIORS)} priors were averaged in proportion to their likelihoods in"
        f" {FOLD_COUNT}-fold cross-validation over displays, which was nested within the folds for"
        " held-out accuracy and within the halves for reliability."
    )
    if summary["permutations"]:
        subject_flips = (
            " and, for the group, of whole subjects" if summary["random_subjects"] else ""
        )
        yield (
            "Each pixel of the smoothed unregularised average was tested with"
            f" {summary['permutations']:,} random sign flips of the displays'"
            f" noise{subject_flips}, and corrected over pixels by the maximum statistic (Nichols &"
            " Holmes, 2002)."
        )


SECTION = ReportSection(
    "Classification images",
    [
        Panel(
            GROUP_IMAGES,
            "The group's classification image",
            "The classification image shows how each pixel of the noise influenced the response,"
            " as estimated by a regularised generalised linear model (GLM) and by averaging the"
            " noise. Each image has its own grey scale, with 0 at mid-grey. Any map is the"
            " smoothed average as z scores, and its outline marks p ≤ 0.05, corrected for multiple"
            " comparisons over pixels.",
            draw_group_images,
        ),
        Panel(
            SCORES,
            "Prediction and reliability",
            "The regularised generalised linear model (GLM) against the unregularised average."
            " Left: accuracy in predicting responses from the noise alone, without response bias,"
            " on displays not used for fitting or tuning, with 95% confidence intervals for the"
            " group. Right: correlation between the images from two halves of the displays,"
            " without the Spearman–Brown correction. A smooth image has few free parameters, so"
            " one correlation can be large by chance. The GLM is better above the solid line, and"
            " the dotted line is chance.",
            draw_scores,
        ),
        Panel(
            SUBJECT_IMAGES,
            "Each subject's classification image",
            f"The regularised classification images of up to {MAX_DRAWN_SUBJECTS} subjects. Each"
            " has its own grey scale, so the image of a subject who guessed looks as strong as any"
            " other. The table gives their reliability.",
            make_image_grid_renderer(SUBJECT_IMAGES),
        ),
    ],
    describe_results,
    {
        CANDIDATE_CORRELATIONS: (
            "Correlations with the decision images of the linear rules on pixels, which were"
            " trained on the labels of the set or of any training set, and favour the category in"
            " the column “positive”. They are descriptive: they do not test one rule against"
            " another."
        )
    },
    describe_methods,
    [
        (
            SCORES,
            "Nichols, T. E., & Holmes, A. P. (2002). Nonparametric permutation tests for functional"
            " neuroimaging: A primer with examples. Human Brain Mapping, 15, 1–25.",
        ),
    ],
)
