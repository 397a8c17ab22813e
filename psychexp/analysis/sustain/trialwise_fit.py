"""SUSTAIN's one-step-ahead predictions of each subject's responses."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from psychexp.analysis.data.curves import EARLY_STOP_REASON, has_early_stops
from psychexp.analysis.data.inputs import Inputs, get_model_stimuli, get_spaces, get_stimulus_space
from psychexp.analysis.data.report_images import IMAGES_WITHHELD_REASON
from psychexp.analysis.results import ImageOutput, Results, TableOutput
from psychexp.analysis.sustain.cluster_images import render_clusters
from psychexp.analysis.sustain.gain import SUSTAIN_GAINS, tabulate_gains
from psychexp.analysis.sustain.pretraining import (
    PretrainingData,
    follow_subjects,
    get_pretraining_data,
    teaches_categories,
    train_ensemble,
    train_fold_networks,
)
from psychexp.analysis.sustain.scores import (
    SUSTAIN,
    SUSTAIN_DIFFERENCES,
    SUSTAIN_SCORES,
    SUSTAIN_SCORES_BY_SUBJECT,
    compare_with_baselines,
    score_baselines,
    tabulate_scores,
)
from psychexp.analysis.sustain.sequences import find_transfer_trials, select_answered_trials
from psychexp.analysis.sustain.subject_networks import SubjectFit, train_subject_networks
from psychexp.representations import PIXELS
from psychexp.stats.summaries import summarize_over_subjects
from psychexp.stats.two_way import summarize_trials

SUSTAIN_TRIALS = TableOutput("sustain_trials")
SUSTAIN_SUBJECTS = TableOutput("sustain_subjects")
SUSTAIN_LEARNING = TableOutput("sustain_learning")
SUSTAIN_ATTENTION = TableOutput("sustain_attention")
SUSTAIN_CLUSTERS = ImageOutput("sustain_clusters")

_GAIN_TITLE = "What SUSTAIN adds to the true label"
CURVE_POINT_COUNT = 8  # of a learning curve, if there is only one block
_TRIAL_COLUMNS = [
    "subject",
    "session",
    "trial",
    "stimulus",
    "response",
    "p_model",  # of the second category, if there are two
    "p_label",  # of the true label, if there are more
    "recruited",
    "log_likelihood",
]

Tables = dict[TableOutput, pd.DataFrame]


def add_trialwise_fits(inputs: Inputs, representations: Sequence[str], results: Results) -> None:
    """Train networks for each subject and representation, and add the tables and the scores.

    They are pretrained, unless the study teaches the categories or has too few true labels.
    """
    trials = _select_training_trials(inputs)
    trials_by_subject = [group for _, group in trials.groupby("subject", sort=False)]
    pretraining_data = {}
    if not teaches_categories(trials):
        with results.attempt(_GAIN_TITLE):
            pretraining_data = {
                name: get_pretraining_data(inputs, name) for name in representations
            }
    summary = results.summary.setdefault("sustain", {})
    summary["pretrained"] = bool(pretraining_data)
    learns_feedback = trials.feedback.any() and not pretraining_data
    summary["teacher"] = "feedback" if learns_feedback else "own responses"

    tables_by_representation = {}
    evidence_by_representation = {}
    for name in representations:
        if pretraining_data:
            fits, evidence_by_representation[name] = _fit_pretrained_networks(
                inputs, name, pretraining_data[name], trials_by_subject, results
            )
        else:
            fits = _fit_naive_networks(inputs, name, trials_by_subject, results)
        tables = _tabulate_fits(trials_by_subject, fits, inputs.trials.categories)
        tables_by_representation[name] = tables
        _add_mean_scores(name, tables[SUSTAIN_SUBJECTS], results)

    for output in (SUSTAIN_TRIALS, SUSTAIN_SUBJECTS, SUSTAIN_LEARNING, SUSTAIN_ATTENTION):
        results[output] = _concatenate_tables(tables_by_representation, output).reset_index(
            drop=True
        )
    if has_early_stops(inputs):
        del results.tables[SUSTAIN_LEARNING.name]
        results.omitted["SUSTAIN's accuracy by block"] = EARLY_STOP_REASON
    model_trials = _concatenate_tables(tables_by_representation, SUSTAIN_TRIALS)
    category_count = len(inputs.trials.categories)
    _add_baseline_comparison(trials, model_trials, category_count, results)
    if pretraining_data:
        with results.attempt(_GAIN_TITLE):
            gains = tabulate_gains(trials, evidence_by_representation, category_count)
            results[SUSTAIN_GAINS] = gains


def _fit_naive_networks(
    inputs: Inputs, representation: str, trials_by_subject: list[pd.DataFrame], results: Results
) -> list[SubjectFit]:
    """Return each subject's fit. On pixels, add images of the first subject's clusters."""
    space = get_stimulus_space(inputs, representation)
    networks = train_subject_networks(inputs, space, trials_by_subject)
    if representation == PIXELS:
        stimulus_indices = trials_by_subject[0].manifest_index.to_numpy()
        _add_cluster_images(render_clusters(inputs, space, stimulus_indices, networks[0]), results)
    return [network.get_fit() for network in networks]


def _fit_pretrained_networks(
    inputs: Inputs,
    representation: str,
    data: PretrainingData,
    trials_by_subject: list[pd.DataFrame],
    results: Results,
) -> tuple[list[SubjectFit], np.ndarray]:
    """Return each subject's fit, and `Ensemble.evidence`. On pixels, add images of clusters."""
    evidence, variant_index = train_ensemble(data, inputs.jobs)
    if representation == PIXELS:
        fold = next(train_fold_networks(data, variant_index, trials_by_subject[0]))
        training = get_spaces(inputs).training
        images = render_clusters(inputs, data.space, fold.stimulus_indices, fold.model, training)
        _add_cluster_images(images, results)
    return follow_subjects(inputs, data, variant_index, trials_by_subject), evidence


def _add_cluster_images(images: dict[str, np.ndarray], results: Results) -> None:
    """Add `images`, or the reason why there are none."""
    results.set_images(SUSTAIN_CLUSTERS, images)
    if not images:
        results.omitted["Pictures of clusters"] = IMAGES_WITHHELD_REASON


def _select_training_trials(inputs: Inputs) -> pd.DataFrame:
    """Return the included subjects' answered trials, without those that test transfer.

    Subjects also saw the practice and excluded trials, so these train the network without being
    scored. `target` is the index of the true label if there was feedback, and else of the response.
    """
    trials = select_answered_trials(inputs, get_model_stimuli(inputs))
    trials = trials[~find_transfer_trials(trials, trials.feedback)].reset_index(drop=True)
    return trials.assign(target=trials.label_index.where(trials.feedback, trials.response_index))


def _concatenate_tables(
    tables_by_representation: dict[str, Tables], output: TableOutput
) -> pd.DataFrame:
    """Return the table `output` of all representations, with the original index values."""
    return pd.concat(
        [
            tables[output].assign(representation=name)
            for name, tables in tables_by_representation.items()
        ]
    )


def _add_mean_scores(representation: str, subject_scores: pd.DataFrame, results: Results) -> None:
    """Add the means over subjects to the summary. Its top level keeps the first that are added."""
    summary = results.summary["sustain"]
    scores = summary.setdefault("representations", {}).setdefault(representation, {})
    scores.update(subject_scores[["p_response", "log_likelihood"]].mean().to_dict())
    summary.setdefault("p_response", scores["p_response"])
    summary.setdefault("log_likelihood", scores["log_likelihood"])


def _add_baseline_comparison(
    trials: pd.DataFrame, model_trials: pd.DataFrame, category_count: int, results: Results
) -> None:
    """Add the scores of SUSTAIN and the baselines. `model_trials` is indexed like `trials`."""
    model_trials = model_trials.assign(predictor=SUSTAIN).join(trials.identity)
    baseline_tables = score_baselines(trials, category_count)
    baseline_trials = [table[table.excluded == ""] for table in baseline_tables]
    scored_trials = pd.concat([model_trials, *baseline_trials], join="inner")
    results[SUSTAIN_SCORES_BY_SUBJECT], results[SUSTAIN_SCORES] = tabulate_scores(scored_trials)
    results[SUSTAIN_DIFFERENCES] = compare_with_baselines(scored_trials)


def _tabulate_fits(
    trials_by_subject: list[pd.DataFrame],
    fits: list[SubjectFit],
    categories: tuple[str, ...],
) -> Tables:
    """Return the tables of one representation, given each subject's trials and fit."""
    trials = pd.concat(trials_by_subject)
    log_probabilities = np.vstack([fit.log_probabilities for fit in fits])
    rows = np.arange(len(trials))
    log_likelihood = log_probabilities[rows, trials.response_index]
    p_label = np.exp(log_probabilities[rows, trials.label_index])
    trials = trials.assign(
        p_model=np.exp(log_probabilities[:, 1]),
        p_label=np.where(trials.label != "", p_label, np.nan),
        recruited=np.concatenate([fit.causes > 0 for fit in fits]),
        p_response=np.exp(log_likelihood),
        log_likelihood=log_likelihood,
    )
    trials = trials[trials.excluded == ""]

    subjects = [subject_trials.subject.iloc[0] for subject_trials in trials_by_subject]
    hyperparameters = pd.DataFrame(
        [(str(fit.encoding), fit.beta, fit.d, fit.cluster_count) for fit in fits],
        index=pd.Index(subjects, name="subject"),
        columns=["encoding", "beta", "d", "clusters"],
    )
    mean_scores = trials.groupby("subject")[["p_response", "log_likelihood"]].mean()
    tuning_rows = [
        (component, tuning)
        for fit in fits
        for component, tuning in enumerate(fit.tunings[:-1], start=1)
    ]
    tunings = pd.DataFrame(tuning_rows, columns=["component", "tuning"])
    unused_column = "p_label" if len(categories) == 2 else "p_model"
    return {
        SUSTAIN_TRIALS: trials[_TRIAL_COLUMNS].drop(columns=unused_column),
        SUSTAIN_SUBJECTS: hyperparameters.join(mean_scores).reset_index(),
        SUSTAIN_LEARNING: _compute_learning_curves(trials),
        SUSTAIN_ATTENTION: summarize_over_subjects(tunings, ["component"], "tuning"),
    }


def _compute_learning_curves(trials: pd.DataFrame) -> pd.DataFrame:
    """Return the subjects' accuracy, the model's accuracy and P(response), by block or bin."""
    if trials.block.nunique() > 1:
        period = (trials.session - 1) * trials.block.max() + trials.block
    else:
        trials_by_subject = trials.groupby("subject", sort=False)
        period = (
            trials_by_subject.cumcount()
            * CURVE_POINT_COUNT
            // trials_by_subject.trial.transform("size")
            + 1
        )
    is_labelled = trials.label != ""
    trials = trials.assign(
        period=period,
        subjects_correct=(trials.response == trials.label).astype(float).where(is_labelled),
        model_correct=trials.p_label,
    )
    curves = ["subjects_correct", "model_correct", "p_response"]
    values = trials.sort_values("period").melt(["period", "subject", "identity"], curves, "curve")
    return summarize_trials(values, ["curve", "period"], "value")
