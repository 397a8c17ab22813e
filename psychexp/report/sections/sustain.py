"""The report section on SUSTAIN's predictions from image representations."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from psychexp.analysis.results import Results, TableOutput
from psychexp.analysis.sustain.gain import LINK_FOLD_COUNT, SUSTAIN_GAINS
from psychexp.analysis.sustain.generalization import FOLD_COUNT, SUSTAIN_CORRELATIONS, SUSTAIN_FACES
from psychexp.analysis.sustain.pretraining import (
    ENSEMBLE_SIZE,
    MAX_PRETRAINING_COUNT,
    PRETRAINING_FOLD_COUNT,
)
from psychexp.analysis.sustain.scores import (
    LABEL_BASELINE,
    SUSTAIN,
    SUSTAIN_DIFFERENCES,
    SUSTAIN_SCORES,
)
from psychexp.analysis.sustain.trialwise_fit import (
    SUSTAIN_ATTENTION,
    SUSTAIN_CLUSTERS,
    SUSTAIN_LEARNING,
    SUSTAIN_SUBJECTS,
)
from psychexp.formatting import join_with_conjunction
from psychexp.models.sustain.continuous import ORDER_COUNT
from psychexp.report.plotting import (
    AXIS_LABELS,
    GREY,
    Panel,
    add_shared_legend,
    create_axes_grid,
    make_image_grid_renderer,
    plot_band,
    plot_intervals,
    plot_points_by_label,
)
from psychexp.report.section import ReportSection

MAX_WEAK_CORRELATION = 0.2  # in absolute value
ALPHA = 0.05

SUSTAIN_CITATION = (
    "Love, B. C., Medin, D. L. & Gureckis, T. M. (2004). SUSTAIN: a network model of"
    " category learning. Psychological Review, 111(2), 309–332."
    " https://doi.org/10.1037/0033-295X.111.2.309"
)
SCORE_LABELS = {
    "log_likelihood": "Log-likelihood (nats per trial)",
    "p_response": "Mean probability of the response",
}
CURVE_LABELS = {
    "subjects_correct": "subjects correct",
    "model_correct": "SUSTAIN correct",
    "p_response": "SUSTAIN gives the subject's response",
}


def _is_pretrained(results: Results) -> bool:
    """Return whether the networks that followed the subjects first learned other identities."""
    return results.summary.get("sustain", {}).get("pretrained", False)


def plot_generalization(results: Results) -> Figure:
    """Plot the responses against SUSTAIN's held-out signals, with a row per representation."""
    table = results[SUSTAIN_FACES]
    categories = results.summary["categories"]
    axis_labels = AXIS_LABELS | {
        "p_positive": f"Subjects' P({categories[1]})",
        "p_model": f"SUSTAIN's P({categories[1]})",
        "ambiguity": "SUSTAIN's ambiguity (bits)",
        "confidence": "Mean confidence",
    }
    pairs = [("p_model", "p_positive"), ("ambiguity", "rt"), ("ambiguity", "confidence")]
    recorded_pairs = [
        (signal, measure) for signal, measure in pairs if table[measure].notna().any()
    ]
    pairs = recorded_pairs or pairs[:1]
    groups = table.groupby("representation", sort=False)
    figure, axes = create_axes_grid(len(groups), len(pairs), 0.7 + 1.6 * len(groups), sharex="col")
    for panels, (representation, rows) in zip(axes, groups, strict=True):
        for panel, (signal, measure) in zip(panels, pairs, strict=True):
            plot_points_by_label(panel, rows[signal], rows[measure], rows.label, categories)
            panel.set_ylabel(axis_labels[measure])
        panels[0].plot([0, 1], [0, 1], ":", color=GREY)
        panels[0].set_title(representation, loc="left")
    for panel, (signal, _) in zip(axes[-1], pairs, strict=True):
        panel.set_xlabel(axis_labels[signal])
    add_shared_legend(figure, axes[0, 0])
    return figure


def _get_chance_scores(results: Results) -> dict[str, float]:
    """Return each score of a predictor that gives all categories the same probability."""
    probability = 1 / len(results.summary["categories"])
    return {"log_likelihood": np.log(probability), "p_response": probability}


def plot_scores(source: TableOutput, results: Results) -> Figure:
    """Plot the scores in `source` of SUSTAIN (filled markers) and the baselines (open)."""
    table = results[source]
    is_sustain = table.predictor == SUSTAIN
    display_names = table.predictor.where(~is_sustain, "SUSTAIN on " + table.representation)
    table = table.assign(model=display_names)
    models = table.model.unique().tolist()
    figure, axes = create_axes_grid(1, 2, 0.7 + 0.22 * len(models), sharey=True)
    for panel, (measure, chance_score) in zip(
        axes[0], _get_chance_scores(results).items(), strict=True
    ):
        is_measure = table.measure == measure
        plot_intervals(panel, table[is_measure & is_sustain], models)
        plot_intervals(panel, table[is_measure & ~is_sustain], models, markerfacecolor="w")
        panel.axvline(chance_score, color=GREY, linestyle=":")
        panel.set_xlabel(SCORE_LABELS[measure])
        panel.locator_params("x", nbins=4)
    return figure


def plot_gains(results: Results) -> Figure:
    """Plot each representation's gain over the link without SUSTAIN."""
    table = results[SUSTAIN_GAINS]
    figure, axes = create_axes_grid(1, 1, 0.7 + 0.22 * len(table))
    panel = axes[0, 0]
    plot_intervals(panel, table, table.representation.tolist(), "representation")
    panel.axvline(0, color=GREY, linestyle=":")
    panel.set_xlabel("Gain in log-likelihood (nats per trial)")
    return figure


def plot_learning(results: Results) -> Figure:
    """Plot the learning curves and the final attention tunings, with a row per representation."""
    attention = results[SUSTAIN_ATTENTION]
    training_signal = results.summary["sustain"]["teacher"]
    training = f"trained on {training_signal}"
    if _is_pretrained(results):
        training = f"pretrained, then {training}"
    groups = results[SUSTAIN_LEARNING].groupby("representation", sort=False)
    figure, axes = create_axes_grid(
        len(groups), 2, 0.9 + 1.3 * len(groups), sharex="col", sharey="col"
    )
    for (curve_panel, tuning_panel), (representation, curves) in zip(axes, groups, strict=True):
        for index, (curve_name, label) in enumerate(CURVE_LABELS.items()):
            rows = curves[curves.curve == curve_name]
            if not rows.empty:
                plot_band(curve_panel, rows.period, rows, index, label)
        curve_panel.set_ylabel("Probability")
        curve_panel.set_title(f"{representation}, {training}", loc="left")
        tunings = attention[attention.representation == representation]
        plot_band(tuning_panel, tunings.component, tunings, 0)
        tuning_panel.set_ylabel("Tuning λ at the end")
    curve_panel, tuning_panel = axes[-1]
    curve_panel.set_xlabel("Block, or eighth of the trials")
    tuning_panel.set_xlabel("Principal component")
    tuning_panel.xaxis.get_major_locator().set_params(integer=True)
    add_shared_legend(figure, curve_panel)
    return figure


def _format_interval(row: Any, digits: int) -> str:
    """Return the `low` and `high` of `row` in parentheses, or "" if it has no interval."""
    if np.isnan(row.low):
        return ""
    return f" (95% CI {row.low:.{digits}f} to {row.high:.{digits}f})"


def _describe_generalization(results: Results) -> Iterator[str]:
    """Yield the sentences on held-out accuracy, and on the correlation of ambiguity with RT."""
    summary = results.summary["sustain"]
    if "held_out_accuracy" in summary:
        accuracies = join_with_conjunction(
            f"{scores['held_out_accuracy']:.0%} on {representation}"
            for representation, scores in summary["representations"].items()
        )
        yield (
            f"Trained on true labels, its accuracy on held-out images is {accuracies}. Always"
            f" giving the more frequent label scores {summary['majority_accuracy']:.0%}."
        )
    rows = results[SUSTAIN_CORRELATIONS].query("model == 'ambiguity' and people == 'rt'")
    rows = rows.dropna(subset="spearman")
    if rows.empty:
        return
    correlations = join_with_conjunction(
        f"{row.spearman:.2f}{_format_interval(row, 2)} on {row.representation}"
        for row in rows.itertuples()
    )
    is_weak = (rows.high < MAX_WEAK_CORRELATION).all() and (rows.low > -MAX_WEAK_CORRELATION).all()
    conclusion = ", so it says little about which images are slow" if is_weak else ""
    yield f"The rank correlation of its ambiguity with RT is {correlations}{conclusion}."


def describe_scores(
    results: Results, opening: str, score_output: TableOutput, difference_output: TableOutput
) -> Iterator[str]:
    """Yield the sentences that compare the best representation with the best baseline.

    The first sentence starts with `opening`.
    """
    chance_score = _get_chance_scores(results)["log_likelihood"]
    scores = results[score_output].query("measure == 'log_likelihood'")
    ranking = scores.sort_values("mean", ascending=False, kind="stable")
    model = ranking[ranking.predictor == SUSTAIN].iloc[0]
    baseline = ranking[ranking.predictor != SUSTAIN].iloc[0]
    yield (
        f"{opening}, its best mean log-likelihood is {model['mean']:.3f} nats per trial, on"
        f" {model.representation}. A {baseline.predictor}, which does not use the images, scores"
        f" {baseline['mean']:.3f}, and guessing {chance_score:.3f}."
    )
    differences = results[difference_output].set_index(["representation", "baseline"])
    row = differences.loc[model.representation, baseline.predictor]
    if np.isnan(row.low):
        return
    conclusion = "neither is shown to predict better"
    if row.p_holm < ALPHA:
        direction = "better" if row["mean"] > 0 else "worse"
        conclusion = f"SUSTAIN alone predicts {direction} than that count"
    yield (
        f"The difference from the count is {row['mean']:.3f}{_format_interval(row, 3)}. With"
        f" Holm's correction for {len(differences)} comparisons, {conclusion}."
    )
    # A count pays for estimating its rates, so even a constant prediction can beat it.
    if row.p_holm < ALPHA and row["mean"] > 0 and model.low <= chance_score:
        yield "It is not shown to predict better than guessing."


def _get_gain_baseline(results: Results) -> str:
    """Return the name of what the link without SUSTAIN contains."""
    if (results[SUSTAIN_SCORES].predictor == LABEL_BASELINE).any():
        return "the true label and the running count"
    return "the running base rate"


def list_supported_gains(gains: pd.DataFrame) -> list[str]:
    """Return the representations in the table `gains` on which SUSTAIN is shown to add."""
    return gains.representation[(gains["mean"] > 0) & (gains.p_holm < ALPHA)].tolist()


def _describe_gains(results: Results) -> Iterator[str]:
    """Yield the sentences on what the pretrained networks add to the link without them."""
    table = results[SUSTAIN_GAINS]
    best = table.loc[table["mean"].idxmax()]
    baseline = _get_gain_baseline(results)
    yield (
        f"A logistic link with {baseline} scores {best.baseline_log_likelihood:.3f} on held-out"
        " identities."
    )
    if best["mean"] <= 0:
        yield "The pretrained networks add nothing to it on any representation."
        return
    yield (
        f"The pretrained networks' largest gain over it is {best['mean']:.4f}"
        f"{_format_interval(best, 4)}, on {best.representation}."
    )
    if np.isnan(best.p_holm):
        yield "That gain has no interval, so SUSTAIN is not shown to add anything."
        return
    names = list_supported_gains(table)
    conclusion = f"SUSTAIN is not shown to add anything to {baseline}"
    if names:
        conclusion = f"SUSTAIN adds to {baseline} on {join_with_conjunction(names)}"
    if len(table) > 1:
        conclusion = f"With Holm's correction for {len(table)} representations, {conclusion}"
    yield f"{conclusion}."


def describe_findings(results: Results) -> str:
    """Return the paragraph on SUSTAIN's results."""
    sentences: list[str] = []
    if SUSTAIN_FACES in results:
        sentences += _describe_generalization(results)
    if SUSTAIN_SCORES in results:
        opening = "Predicting each subject trial by trial"
        if _is_pretrained(results):
            opening = (
                "Pretrained on other identities and then predicting each subject trial by trial"
            )
        sentences += describe_scores(results, opening, SUSTAIN_SCORES, SUSTAIN_DIFFERENCES)
    if SUSTAIN_GAINS in results:
        sentences += _describe_gains(results)
    return " ".join(sentences)


def describe_methods(results: Results) -> Iterator[str]:
    """Yield the methods sentences of this section."""
    labels = "the true labels"
    if results.summary.get("training_set"):
        labels = "the training set's labels"
    if SUSTAIN_FACES in results:
        representations = join_with_conjunction(results[SUSTAIN_FACES].representation)
        yield (
            f"SUSTAIN (Love et al., 2004) learned {labels} from the leading principal"
            f" components of each representation ({representations}), in {ORDER_COUNT} orders"
            f" and with identities held out in {FOLD_COUNT} folds."
            " A logistic link, fitted to the choices"
            " for other identities, turned its output into probabilities."
        )
    if SUSTAIN_SCORES in results:
        table = results[SUSTAIN_SCORES]
        training_signal = results.summary["sustain"]["teacher"]
        is_single_subject = results[SUSTAIN_SUBJECTS].subject.nunique() == 1
        if _is_pretrained(results):
            yield (
                f"Before predicting a subject's trials, SUSTAIN was pretrained on {labels} of up"
                f" to {MAX_PRETRAINING_COUNT} images, with identities held out in"
                f" {PRETRAINING_FOLD_COUNT} folds."
            )
            hyperparameters = "the hyperparameters that best predicted those labels"
            if not is_single_subject:
                hyperparameters += (
                    " and the decision consistency that best fitted the other subjects"
                )
        elif is_single_subject:
            hyperparameters = "its default hyperparameters"
        else:
            hyperparameters = "the hyperparameters that best fitted the other subjects"
        baselines = join_with_conjunction(
            f"a {name}" for name in table.predictor if name != SUSTAIN
        )
        yield (
            "SUSTAIN predicted each subject's trials one step ahead, trained on"
            f" {training_signal}, with {hyperparameters}. Its log-likelihood was compared with"
            f" that of {baselines}."
        )
        if SUSTAIN_GAINS in results:
            yield (
                f"The mean output of {ENSEMBLE_SIZE} pretrained networks, with learning frozen,"
                f" entered a logistic link together with {_get_gain_baseline(results)}. Its gain"
                " over the same link without it was cross-validated over identities in"
                f" {LINK_FOLD_COUNT} folds, and tested with Holm's correction over"
                " representations."
            )
        if table.low.notna().any():
            yield (
                "SUSTAIN's 95% confidence intervals combined the variance over subjects with a"
                " jackknife over identities."
            )


SECTION = ReportSection(
    "SUSTAIN",
    [
        Panel(
            SUSTAIN_FACES,
            "Trained on true labels, predicting held-out images",
            "Each point is an image, predicted by networks that were not trained on it, averaged"
            " over training orders. A link fitted to the choices for other identities gives the"
            " probability, so points should scatter around the dotted line. Ambiguity is the"
            " entropy of that probability.",
            plot_generalization,
            SUSTAIN_CORRELATIONS,
        ),
        Panel(
            SUSTAIN_SCORES,
            "Trial-by-trial prediction of each subject",
            "SUSTAIN received each subject's trials in order and predicted each before learning"
            " from it. The methods give its settings, and any pretraining. The baselines count"
            " that subject's earlier responses: all of them, or those to images with this image's"
            " true label, which SUSTAIN does not receive. Means with 95% confidence intervals over"
            " subjects and identities; dotted lines are chance. Judge by the paired differences in"
            " log-likelihood, since the mean probability rewards overconfidence.",
            partial(plot_scores, SUSTAIN_SCORES),
        ),
        Panel(
            SUSTAIN_GAINS,
            "What SUSTAIN adds to the true label",
            "The output of networks that were pretrained on other identities enters a logistic"
            " link, together with any true label and the subject's running count. The gain is over"
            " the same link without SUSTAIN, and both are fitted to the choices for other"
            " identities. Means with 95% confidence intervals over subjects and identities,"
            " without a correction for the number of representations.",
            plot_gains,
        ),
        Panel(
            SUSTAIN_LEARNING,
            "Learning and attention",
            "Left: the trial-by-trial predictions over the course of the session. Right: SUSTAIN's"
            " final attention weight (tuning λ) for each principal component of the images; a"
            " higher tuning has more influence. Lines are means with 95% confidence intervals,"
            " over subjects and identities on the left, and over subjects only on the right, since"
            " the components are specific to these images.",
            plot_learning,
        ),
        Panel(
            SUSTAIN_CLUSTERS,
            "Clusters as images",
            "The most frequently activated clusters of a network that was trained on the first"
            " subject's trials, on pixels. Each is labelled with its number, its category, and the"
            " number of trials on which it won, including any pretraining.",
            make_image_grid_renderer(SUSTAIN_CLUSTERS),
        ),
    ],
    describe_findings,
    tables={
        SUSTAIN_DIFFERENCES: "SUSTAIN's log-likelihood minus each running count's, on the same"
        " trials, with 95% confidence intervals over subjects and identities."
    },
    methods=describe_methods,
    citations=[(SUSTAIN_SUBJECTS, SUSTAIN_CITATION)],
)
