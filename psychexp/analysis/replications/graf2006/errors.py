"""Classification errors of subjects and classifiers (section 4).

The "true" data set has the true labels, and the "subject" data set has each subject's responses.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from psychexp.analysis.data.inputs import Inputs, get_choices, get_pixel_space
from psychexp.analysis.hyperplanes.subject_fits import (
    HyperplaneFit,
    fit_subjects,
    get_response_fits,
)
from psychexp.analysis.results import Results, TableOutput
from psychexp.models.registry import PUBLISHED_RULE_NAMES
from psychexp.representations import PIXELS
from psychexp.stats.summaries import divide_or_nan, summarize_over_subjects
from psychexp.stats.two_way import IndexedScore, score_mean, summarize_scores, tabulate_summaries

ERRORS = TableOutput("published_errors")
ERRORS_BY_SUBJECT = TableOutput("published_errors_by_subject")
_KEY_COLUMNS = ["data_set", "measure", "model"]
_DISAGREEMENT_KEY = ("subject", "cross_validated", "human")  # disagreement between subjects


class _ErrorRate(NamedTuple):
    """One subject's error rate under one measure and model."""

    measure: str
    model: str
    score: IndexedScore
    hyperparameter: Any
    within_sd: float
    majority_error: float


class _DataSet(NamedTuple):
    """The classifiers of one data set, and the labels against which they are tested."""

    fits: dict[int, HyperplaneFit]  # by subject index
    test_labels: np.ndarray  # subjects × stimuli: ±1, or 0 without a label


def _find_misclassified(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return models × stimuli: whether the sign of the distance differs from the ±1 label."""
    return (distances > 0) != (labels > 0)


def _compute_majority_error(is_positive: np.ndarray) -> float:
    """Return the error rate of always giving the more frequent of the labels `is_positive`."""
    return 0.5 - abs(is_positive.mean() - 0.5) if len(is_positive) else np.nan


def _compute_sd(errors: np.ndarray) -> float:
    """Return the sample SD, or NaN for fewer than two values."""
    return errors.std(ddof=1) if len(errors) > 1 else np.nan


def _score_cross_validation(fit: HyperplaneFit, identities: np.ndarray) -> Iterator[_ErrorRate]:
    """Yield each classifier's cross-validated error rate, with its SD over folds."""
    # Each fold has equal weight, and a stimulus of a skipped fold has none.
    weights = np.zeros(len(fit.labels))
    for _, test_indices in fit.folds:
        weights[test_indices] = 1 / len(test_indices)
    majority_error = _compute_majority_error(fit.labels[weights > 0] > 0)
    is_misclassified = _find_misclassified(fit.held_out_distances, fit.labels)
    for model, is_error in zip(PUBLISHED_RULE_NAMES, is_misclassified, strict=True):
        score = score_mean(is_error, identities[fit.stimulus_indices], weights)
        sd = _compute_sd(np.array([is_error[test_indices].mean() for _, test_indices in fit.folds]))
        yield _ErrorRate("cross_validated", model, score, None, sd, majority_error)


def _score_single_hyperplane(
    fit: HyperplaneFit, test_labels: np.ndarray, identities: np.ndarray
) -> Iterator[_ErrorRate]:
    """Yield each classifier's training and test error rates, with their SDs over stimuli.

    `test_labels` has ±1 for each test stimulus, and 0 for every other stimulus.
    """
    test_indices = np.flatnonzero(test_labels)
    for measure, indices, labels in [
        ("training", fit.stimulus_indices, fit.labels),
        ("test", test_indices, test_labels[test_indices]),
    ]:
        majority_error = _compute_majority_error(labels > 0)
        is_misclassified = _find_misclassified(fit.distances[:, indices], labels)
        for model, is_error, hyperparameter in zip(
            PUBLISHED_RULE_NAMES, is_misclassified, fit.hyperparameters, strict=True
        ):
            score = score_mean(is_error, identities[indices])
            sd = _compute_sd(is_error)
            yield _ErrorRate(measure, model, score, hyperparameter, sd, majority_error)


def _score_subjects(inputs: Inputs) -> dict[str, list[_ErrorRate]]:
    """Return, by data set, each subject's error against the true labels or the other subjects."""
    choices = get_choices(inputs)
    identities = get_pixel_space(inputs).groups
    trials = inputs.trials.included
    # A stimulus outside the set counts as a separate identity.
    trial_identities = np.where(
        trials.manifest_index >= 0,
        identities[trials.manifest_index],
        len(identities) + trials.stimulus.factorize()[0],
    )
    trials = trials.assign(identity=trial_identities)
    stimulus_errors = trials.groupby(["subject_index", "stimulus"]).error.mean()
    error_sds = stimulus_errors.groupby("subject_index").std()
    p_subject = divide_or_nan(choices.positive_counts, choices.trial_counts)
    p_others = choices.average_other_subjects()
    disagreement = p_subject * (1 - p_others) + (1 - p_subject) * p_others

    def make_error_rate(score: IndexedScore, sd: float, is_positive: np.ndarray) -> _ErrorRate:
        majority_error = _compute_majority_error(is_positive)
        return _ErrorRate("cross_validated", "human", score, None, sd, majority_error)

    error_rates = defaultdict(list)
    for subject_index, subject_trials in trials.groupby("subject_index"):
        score = score_mean(subject_trials.error.to_numpy(), subject_trials.identity.to_numpy())
        labels = subject_trials.label[subject_trials.label != ""].to_numpy()
        is_positive = labels == inputs.trials.categories[1]
        error_rates["true"].append(make_error_rate(score, error_sds[subject_index], is_positive))

        is_valid = np.isfinite(disagreement[subject_index])
        score = score_mean(disagreement[subject_index], identities)
        sd = _compute_sd(disagreement[subject_index, is_valid])
        error_rates["subject"].append(make_error_rate(score, sd, p_others[subject_index, is_valid]))
    return error_rates


def _fit_data_sets(inputs: Inputs) -> dict[str, _DataSet]:
    """Return the "true" data set if there are true labels, and the "subject" data set.

    The test labels of the latter are the other subjects' majority responses.
    """
    choices = get_choices(inputs)
    majority_responses = np.nan_to_num(np.sign(choices.average_other_subjects() - 0.5))
    data_sets = {"subject": _DataSet(get_response_fits(inputs, PIXELS), majority_responses)}
    if not choices.label_signs.any():
        return data_sets
    training_labels = (choices.trial_counts > 0) * choices.label_signs
    fits = fit_subjects(inputs, get_pixel_space(inputs), training_labels, "Fitting true labels")
    test_labels = np.broadcast_to(choices.label_signs, training_labels.shape)
    return {"true": _DataSet(fits, test_labels)} | data_sets


def summarize_errors(errors: pd.DataFrame, scores: dict[tuple, list[IndexedScore]]) -> pd.DataFrame:
    """Return Figure 3: over subjects, the mean and standard error of their means and their SDs.

    `se` is over subjects, as published. `low` and `high` also include the identities.
    """
    within_sds = summarize_over_subjects(errors, _KEY_COLUMNS, "within_sd")[
        [*_KEY_COLUMNS, "mean", "se"]
    ]
    within_sds = within_sds.rename(columns={"mean": "within_sd", "se": "within_sd_se"})
    summaries = {
        key: summarize_scores(subject_scores, (0, 1), is_pairwise=key == _DISAGREEMENT_KEY)
        for key, subject_scores in scores.items()
    }
    table = tabulate_summaries(summaries, _KEY_COLUMNS).drop(columns="df")
    table["se"] = table.sd / np.sqrt(table.subjects)
    table = table.merge(within_sds, how="left", on=_KEY_COLUMNS)
    return table.join(errors.groupby(_KEY_COLUMNS).majority_error.mean(), on=_KEY_COLUMNS)


def add_classification_errors(inputs: Inputs, results: Results) -> None:
    """Add the error rates of each subject, data set, measure and model, and their means."""
    has_response = get_choices(inputs).trial_counts > 0
    identities = get_pixel_space(inputs).groups
    subject_rates = _score_subjects(inputs)
    data_sets = _fit_data_sets(inputs)
    if "true" not in data_sets:
        results.omitted["Errors on the true data set"] = "The stimuli have no true labels."
    if len(inputs.trials.subjects) == 1:
        results.omitted["Agreement between subjects"] = "There is only one subject."

    rows: list[tuple] = []
    scores = defaultdict(list)
    for name, data_set in data_sets.items():
        for subject_index, subject in enumerate(inputs.trials.subjects):
            error_rates = [subject_rates[name][subject_index]]
            if fit := data_set.fits.get(subject_index):
                is_new_identity = ~np.isin(identities, identities[has_response[subject_index]])
                test_labels = data_set.test_labels[subject_index] * is_new_identity
                error_rates += _score_cross_validation(fit, identities)
                error_rates += _score_single_hyperplane(fit, test_labels, identities)
            for rate in error_rates:
                key = name, rate.measure, rate.model
                details = rate.hyperparameter, rate.within_sd, rate.majority_error
                rows.append((subject, *key, rate.score[0].value, *details))
                scores[key].append(rate.score)

    columns = ["subject", *_KEY_COLUMNS, "error", "setting", "within_sd", "majority_error"]
    table = pd.DataFrame(rows, columns=columns)
    if table.error[table.measure == "test"].isna().all():
        results.omitted["Test errors"] = (
            "No subject has unseen images with a label to test against."
        )
    results[ERRORS_BY_SUBJECT] = table
    results[ERRORS] = summarize_errors(table, scores)
