"""The report section on the model comparison, individual differences and the fitted predictor."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from psychexp.analysis.comparison import COMPARISON, COMPARISON_BY_SUBJECT, POPULATION
from psychexp.analysis.comparison.attention_map import ATTENTION_MAP, ATTENTION_WEIGHTS
from psychexp.analysis.comparison.by_condition import COMPARISON_BY_CONDITION
from psychexp.analysis.comparison.disputed_stimuli import DISPUTED_FACES, DISPUTED_IMAGES
from psychexp.analysis.comparison.mixture import MIN_LOG_RATIO
from psychexp.analysis.comparison.predictor import PREDICTOR_FACES
from psychexp.analysis.comparison.reweighting import CONTROL_RULE
from psychexp.analysis.comparison.verdict import CEILING, FULL_MODEL_NAMES
from psychexp.analysis.results import Results
from psychexp.formatting import format_list
from psychexp.report.attention_map import plot_attention_map
from psychexp.report.plotting import (
    GREY,
    SERIES_STYLES,
    Panel,
    create_axes_grid,
    make_image_grid_renderer,
    plot_intervals,
    plot_points_by_label,
)
from psychexp.report.section import ReportSection

MAX_LABELLED_SUBJECTS = 60
MAX_SUBJECT_LABEL_LENGTH = 14
MAX_LISTED_NAMES = 30


def plot_comparison(results: Results) -> Figure:
    """Plot each candidate's gain over the true label, and its deficit to the top candidate."""
    table = results[COMPARISON]
    candidates = table[table.model != CEILING]
    deficits = candidates.assign(
        gain=candidates.gain[candidates.fitted_parameters == 0].max() - candidates.gain,
        low=candidates.behind_top_low,
        high=candidates.behind_top_high,
    )
    ranking = _rank_models(candidates)
    models = ranking.model.tolist()
    representations = candidates.representation.unique()
    series_count = len(representations)
    height_in = 1.2 + (0.12 + 0.09 * series_count) * len(models)
    figure, ((gain_panel, deficit_panel),) = create_axes_grid(
        1, 2, height_in, sharey=True, width_ratios=[3, 2]
    )

    handles: list[Artist] = []
    for index, representation in enumerate(representations):
        colour, marker = SERIES_STYLES[index % len(SERIES_STYLES)]
        label = f" {representation}"
        handles.append(Line2D([], [], color=colour, marker=marker, mfc="w", label=label))
        for panel, values in ((gain_panel, candidates), (deficit_panel, deficits)):
            series_rows = values[values.representation == representation]
            for is_selected, fill_colour in ((False, "w"), (True, colour)):
                rows = series_rows[series_rows.best == is_selected]
                plot_intervals(
                    panel, rows, models, "model", "gain", index, series_count, mfc=fill_colour
                )
    for _, ceiling in table[table.model == CEILING].iterrows():
        handles += _draw_ceiling(gain_panel, ceiling, results.summary["verdict"]["predictable"])
    for panel in (gain_panel, deficit_panel):
        panel.axvline(0, color=GREY, linestyle=":")
        _draw_row_separators(panel, ranking.family.tolist())

    model_and_family_labels = [
        model if model == family else f"{model}\n({family})"
        for model, family in zip(models, ranking.family, strict=True)
    ]
    gain_panel.set_yticks(
        range(len(models)), model_and_family_labels if series_count > 1 else models
    )
    gain_panel.set_xlabel("Log-likelihood gain over the true label (nats per trial)")
    deficit_panel.set_xlabel("Deficit to the best fixed rule\n(nats per trial)")
    figure.legend(handles=handles, loc="outside upper right", ncols=min(len(handles), 6))
    return figure


def _select_fixed_rules(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the comparison whose candidates have no fitted parameters."""
    return table[(table.model != CEILING) & (table.fitted_parameters == 0)]


def _rank_models(candidates: pd.DataFrame) -> pd.DataFrame:
    """Return each model's best row, sorted by its family's best gain and then by its gain."""
    ranking = candidates.assign(family_gain=candidates.groupby("family").gain.transform("max"))
    return ranking.sort_values(["family_gain", "gain"], ascending=False).drop_duplicates("model")


def _draw_ceiling(panel: Axes, ceiling: pd.Series, predictor_gap_closed: float) -> list[Artist]:
    """Draw the noise ceiling, the percentage axis and the fitted predictor; return the handles."""
    handles: list[Artist] = [
        panel.axvspan(
            ceiling.low, ceiling.high, color=GREY, alpha=0.2, linewidth=0, label="noise ceiling"
        )
    ]
    if math.isfinite(ceiling.gap_closed):
        conversions = (
            lambda gain: 100 * gain / ceiling.gain,
            lambda percentage: percentage * ceiling.gain / 100,
        )
        panel.secondary_xaxis("top", conversions).set_xlabel(
            "Percentage of the explainable log-likelihood"
        )
    if math.isfinite(predictor_gap_closed):
        predictor_gain = predictor_gap_closed * ceiling.gain
        line = panel.axvline(
            predictor_gain, color="k", linestyle="--", linewidth=0.8, label="fitted predictor"
        )
        handles.append(line)
    return handles


def _draw_row_separators(panel: Axes, families: list[str]) -> None:
    """Draw a line between adjacent rows, darker where their `families` differ."""
    for index in range(1, len(families)):
        is_family_boundary = families[index] != families[index - 1]
        panel.axhline(index - 0.5, color=GREY if is_family_boundary else "#e4e4e4", linewidth=0.5)


def has_family_shares(results: Results) -> bool:
    """Return whether the families' shares of the population were estimated."""
    return POPULATION in results and bool(results[POPULATION].share.notna().any())


def has_subject_rules(results: Results) -> bool:
    """Return whether any subject has a most probable rule."""
    return bool(results[COMPARISON_BY_SUBJECT].likeliest.notna().any())


def plot_family_shares(results: Results) -> Figure:
    """Plot each family's share of the population, with its interval."""
    table = results[POPULATION]
    figure, ((panel,),) = create_axes_grid(1, 1, 0.7 + 0.2 * len(table))
    plot_intervals(panel, table, table.family.tolist(), "family", "share")
    panel.set(xlim=(0, 1), xlabel="Proportion of the population")
    return figure


def plot_subject_posteriors(results: Results) -> Figure:
    """Plot rules × subjects of posterior probabilities, sorted by the most probable rule."""
    table = results[COMPARISON]
    candidates = _select_fixed_rules(table).sort_values("family", kind="stable")
    models = candidates.model.unique().tolist()
    subject_table = results[COMPARISON_BY_SUBJECT].dropna().set_index("subject")
    probabilities = subject_table[[f"p_{model}" for model in models]]
    order = np.lexsort([-probabilities.max(axis=1), probabilities.to_numpy().argmax(axis=1)])
    probabilities = probabilities.iloc[order]

    figure, ((panel,),) = create_axes_grid(1, 1, 1.3 + 0.17 * len(models))
    mesh = panel.pcolormesh(probabilities.to_numpy().T, cmap="Blues", vmin=0, vmax=1)
    panel.set_yticks(np.arange(len(models)) + 0.5, models)
    subject_labels = []
    if len(probabilities) <= MAX_LABELLED_SUBJECTS:
        subject_labels = probabilities.index.str[-MAX_SUBJECT_LABEL_LENGTH:]
    panel.set_xticks(np.arange(len(subject_labels)) + 0.5, subject_labels, rotation=90, size=5.5)
    panel.set(ylim=(len(models), 0), xlabel="Subjects")
    figure.colorbar(mesh, label="Posterior probability", pad=0.01)
    return figure


def plot_predictor(results: Results) -> Figure:
    """Plot each stimulus's observed choice proportion against the fitted predictor's."""
    table = results[PREDICTOR_FACES].dropna()
    categories = results.binary_categories
    figure, ((panel,),) = create_axes_grid(1, 1, 2.8)
    panel.set_box_aspect(1)
    plot_points_by_label(panel, table.predicted, table.p_positive, table.label, categories)
    panel.plot([0, 1], [0, 1], ":", color=GREY)
    panel.set(xlabel=f"Predicted P({categories[1]})", ylabel=f"Observed P({categories[1]})")
    panel.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def describe_predictor(results: Results) -> str:
    """Return the paragraph on the fitted predictor, or "" if there is no predictor."""
    verdict = results.summary["verdict"]
    predictor = results.summary.get("predictor")
    if predictor is None:
        return ""
    if COMPARISON in results and math.isfinite(verdict["predictable"]):
        return (
            f"A predictor fitted to the choices explains {verdict['predictable']:.0%} of the"
            " explainable log-likelihood on held-out images, and the best candidate model"
            f" {verdict['gap_closed']:.0%} (0% is the true label alone, 100% the noise ceiling)."
            " The predictor is not a model of the mechanism. It is a regression baseline for these"
            " features and this number of training images, and not an upper bound."
        )
    text = (
        "On held-out images, a predictor fitted to the choices has a Spearman correlation of"
        f" {predictor['spearman']:.2f} with the observed choices."
    )
    if math.isfinite(predictor["ceiling"]):
        text += f" The split-half noise ceiling is {predictor['ceiling']:.2f}."
    return text


def describe_methods(results: Results) -> Iterator[str]:
    """Yield the methods sentences of this section."""
    if COMPARISON in results:
        yield from _describe_comparison_methods(results)
    if has_family_shares(results):
        yield (
            "The proportion of the population that used each model family was estimated by"
            " random-effects model selection. Subjects were considered to differ only if two"
            " groups fitted better than one population of blends of the two rules, by a"
            f" log-likelihood ratio above {MIN_LOG_RATIO:g}."
        )
    if PREDICTOR_FACES in results:
        yield (
            "A kernel regression on the whole images and their regions was fitted to the choices,"
            " with identities held out and all hyperparameters selected within the training folds."
        )


def _describe_comparison_methods(results: Results) -> Iterator[str]:
    """Yield the sentences on how the candidates were trained, scored and selected."""
    settings = results.summary["settings"]["comparison"]
    bias_conditions = results.summary["verdict"]["conditions"]
    table = results[COMPARISON]
    candidates = _select_fixed_rules(table)
    rule_names = [FULL_MODEL_NAMES.get(model, model) for model in candidates.model.unique()]
    rules = format_list(rule_names, MAX_LISTED_NAMES)
    representations = format_list(candidates.representation.unique(), MAX_LISTED_NAMES)
    label_source = "a separate set's" if settings.get("training_set") else "the true"
    bias_scope = f" at each level of {format_list(bias_conditions)}" if bias_conditions else ""

    text = (
        f"Each decision rule ({rules}) was trained on each representation ({representations}) with"
        f" {label_source} labels, with the test identity held out. It was scored at the better of"
        " two training-set sizes (50% and 90% of the images), with or without normalising each"
        " feature vector to unit length."
    )
    if "whitened" in set(candidates.representation):
        text += " Five variants of whitening were compared, with up to 40 components."
    yield (
        f"{text} Each rule's decision values were linked to choices by a logistic regression with"
        f" a non-negative slope, the true label and a bias for each subject{bias_scope}."
    )
    for row in table[table.fitted_parameters > 0].itertuples():
        yield (
            "The attention model summed ridge regressions on the labels in 5 × 5 Gaussian windows"
            f" of {row.representation}, each with its contrast normalised. Its"
            f" {row.fitted_parameters} non-negative weights were fitted to the choices for other"
            " identities, with a tuned penalty on differences between regions."
        )
    if CEILING in set(table.model):
        yield (
            "The noise ceiling was estimated by adding a random effect for each image to the best"
            " fixed rule's regression. The explainable log-likelihood was the noise ceiling's gain"
            " over the true label alone."
        )
    yield (
        f"The {settings['level']:.0%} confidence intervals came from {settings['bootstrap']}"
        " bootstrap resamples of the images, the subjects and the rules' training images. Models"
        f" were selected only if the best model's interval lay above {settings['adequate']:.0%} of"
        " the explainable log-likelihood."
    )
    if CONTROL_RULE.name in set(candidates.model):
        yield (
            "The similarity family was excluded only if the best model also outperformed"
            " prototypes on partially whitened features."
        )


SECTION = ReportSection(
    "Model comparison",
    [
        Panel(
            COMPARISON,
            "Fit of each decision rule and representation",
            "Models were trained on true labels and predict choices for held-out images. Left:"
            " gain over the true label alone, with bootstrap confidence intervals. The grey band"
            " is the noise ceiling, the gain from knowing subjects' consensus on each image. On"
            " the top axis, 0% is the true label alone and 100% the noise ceiling. (The table's"
            " intervals of that percentage allow for the ceiling's covariation with the gain, so"
            " they are narrower.) Right: a model"
            " fits worse than the best fixed rule (one without weights fitted to choices) if its"
            " interval lies above 0. Filled markers are selected models. svm: support vector"
            " machine; rvm: relevance vector machine.",
            plot_comparison,
        ),
        Panel(
            ATTENTION_MAP,
            "Image regions that predict the choices",
            "The attention model's weights over the average image, as multiples of the mean"
            " weight. A region is marked only if both halves of the identities gave it more than"
            " the mean weight, in every one of 200 random splits. This need not be where subjects"
            " look: a rule without attention also depends most on the regions in which the"
            " categories differ.",
            plot_attention_map,
            ATTENTION_WEIGHTS,
        ),
        Panel(
            POPULATION,
            "Prevalence of the model families",
            "The estimated proportion of the population that uses each model family, with its"
            " interval, assuming that everyone uses one of the candidate models. A family is shown"
            " to be in use only if the model comparison selects it.",
            plot_family_shares,
            should_draw=has_family_shares,
        ),
        Panel(
            COMPARISON_BY_SUBJECT,
            "Decision rules of individual subjects",
            "Each column shows one subject's posterior probability of each decision rule, from"
            " that subject's trials alone and over all representations. One subject's data seldom"
            " distinguish the rules within a family. Subjects for whom the models do not"
            " outperform the true label are excluded.",
            plot_subject_posteriors,
            should_draw=has_subject_rules,
        ),
        Panel(
            PREDICTOR_FACES,
            "Predictor fitted to the choices",
            "Observed against predicted choice proportions. Each point is an image, predicted by a"
            " regression on the choices for other identities. The dotted line is perfect"
            " prediction.",
            plot_predictor,
        ),
        Panel(
            DISPUTED_IMAGES,
            "Images with the largest prediction errors",
            "The images on which the subjects and the best fixed rule differ most. Each is"
            " labelled with the observed percentage of choices of the second category, and then"
            " the percentage that the rule predicts.",
            make_image_grid_renderer(DISPUTED_IMAGES),
        ),
    ],
    describe_predictor,
    {
        DISPUTED_FACES: "The images on which the subjects and the best fixed rule differ most,"
        " with the observed (p_people) and predicted (p_model) proportions of choices of the"
        " second category.",
        COMPARISON_BY_CONDITION: (
            "The model comparison at each level of each condition. gap_closed is the proportion of"
            " the explainable log-likelihood that the best model explains."
        ),
    },
    describe_methods,
)
