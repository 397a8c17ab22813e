"""How well held-out distance predicts each subject's choices, RTs and confidence."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from psychexp.analysis.data.inputs import Inputs, get_choices, map_subjects_cached
from psychexp.analysis.hyperplanes.prediction.measures import (
    MEASURES,
    score_subject,
    subtract_scores,
    summarize_fitted_scores,
)
from psychexp.analysis.hyperplanes.prediction.references import (
    REFERENCE_COLUMNS,
    tabulate_references,
)
from psychexp.analysis.hyperplanes.ridge_fits import RidgeFits, get_ridge_fits, tabulate_selections
from psychexp.analysis.hyperplanes.sources import (
    ValueSource,
    collect_published_values,
    collect_rule_values,
    make_ridge_source,
)
from psychexp.analysis.hyperplanes.subject_fits import average_distances, compute_subject_distances
from psychexp.analysis.results import Results, TableOutput
from psychexp.errors import UnavailableError
from psychexp.files.cache import Arrays, hash_inputs
from psychexp.models.registry import PUBLISHED_RULE_NAMES
from psychexp.parallel import map_in_processes
from psychexp.representations import PIXELS
from psychexp.stats.association import compute_correlation
from psychexp.stats.group_ridge import GROUP, SHRUNK
from psychexp.stats.held_out_link import estimate_held_out_criterion
from psychexp.stats.jackknife import JackknifeScore
from psychexp.stats.two_way import IndexedScore, summarize_scores, tabulate_summaries

PREDICTION = TableOutput("prediction")
PREDICTION_BY_SUBJECT = TableOutput("prediction_by_subject")
OWN_PART = TableOutput("prediction_own_part")
PREDICTION_REPRESENTATIONS = TableOutput("prediction_representations")
HELD_OUT_FACES = TableOutput("held_out_faces")

_KEY_COLUMNS = [*ValueSource._fields, "within", "measure"]
_TRIAL_COLUMNS = ("manifest_index", "label", "positive", "log_rt", "confidence")

# Each subject's score, by source, category ("" for all trials) and measure.
_Scores = dict[tuple[ValueSource, str, str], list[IndexedScore]]


class _SubjectTrials(NamedTuple):
    """The `_TRIAL_COLUMNS` of one subject."""

    subject_index: int
    columns: dict[str, np.ndarray]


def compute_stimulus_correlations(inputs: Inputs, representation: str = PIXELS) -> dict[str, float]:
    """Return each model's Spearman r of mean held-out distance with P(second category).

    The distances are those in the space of `representation`.
    """
    p_positive = get_choices(inputs).by_stimulus.p_positive.to_numpy()
    mean_distances = average_distances(compute_subject_distances(inputs, representation).held_out)
    return {
        model: compute_correlation(distances, p_positive)
        for model, distances in zip(PUBLISHED_RULE_NAMES, mean_distances, strict=True)
    }


def add_prediction_scores(inputs: Inputs, results: Results) -> None:
    """Add each subject's scores, their means, and the correlations over stimuli to `results`."""
    trials = inputs.trials.included[inputs.trials.included.manifest_index >= 0]
    log_rts = np.log(trials.rt.where(trials.rt > 0))
    trials = trials.assign(log_rt=log_rts)[["subject_index", *_TRIAL_COLUMNS]]
    subjects = [
        _SubjectTrials(subject_index, {name: rows[name].to_numpy() for name in _TRIAL_COLUMNS})
        for subject_index, rows in trials.groupby("subject_index")
    ]
    scores = _score_pixel_models(inputs, subjects)
    with results.attempt("Hyperplanes on each representation"):
        fits = get_ridge_fits(inputs)
        scores |= _score_ridge_models(inputs, subjects, fits)
        _add_selections(fits, results)
        if fits.main_model == SHRUNK:
            results[OWN_PART] = _tabulate_own_part(scores, fits.main_representation)

    subject_ids = [inputs.trials.subjects[subject.subject_index] for subject in subjects]
    rows = [
        (subject_id, *source, subset, measure, subject_scores[index][0].value)
        for index, subject_id in enumerate(subject_ids)
        for (source, subset, measure), subject_scores in scores.items()
    ]
    table = pd.DataFrame(rows, columns=["subject", *_KEY_COLUMNS, "value"]).dropna()
    table = table.merge(tabulate_references(inputs, trials), how="left")
    results[PREDICTION_BY_SUBJECT] = table

    summaries = {}
    for (source, subset, measure), subject_scores in scores.items():
        summarize = summarize_scores if source.trained_on == "labels" else summarize_fitted_scores
        summaries[*source, subset, measure] = summarize(subject_scores, MEASURES[measure])
    references = table.groupby(_KEY_COLUMNS)[REFERENCE_COLUMNS].mean()
    results[PREDICTION] = tabulate_summaries(summaries, _KEY_COLUMNS).join(references, _KEY_COLUMNS)

    correlations = compute_stimulus_correlations(inputs)
    results.summary["held_out_spearman"] = correlations
    results[HELD_OUT_FACES] = pd.DataFrame(correlations.items(), columns=["model", "spearman"])


def _add_selections(fits: RidgeFits, results: Results) -> None:
    """Add the table of the representations that the folds selected."""
    selections: dict[tuple[str, str], list[str]] = {
        (make_ridge_source(model, "").trained_on, model): names
        for model, names in fits.selections.items()
    }
    results[PREDICTION_REPRESENTATIONS] = tabulate_selections(selections)


def _tabulate_own_part(scores: _Scores, representation: str) -> pd.DataFrame:
    """Return the mean of each score of the shrunk hyperplanes minus that of the group's."""
    group_source = make_ridge_source(GROUP, representation)
    shrunk_source = make_ridge_source(SHRUNK, representation)
    summaries = {}
    for (source, subset, measure), shrunk_scores in scores.items():
        if source != shrunk_source:
            continue
        pairs = zip(shrunk_scores, scores[group_source, subset, measure], strict=True)
        differences = [
            (subtract_scores(shrunk, group), identities)
            for (shrunk, identities), (group, _) in pairs
        ]
        summaries[representation, subset, measure] = summarize_fitted_scores(differences)
    return tabulate_summaries(summaries, ["representation", "within", "measure"])


def _score_pixel_models(inputs: Inputs, subjects: list[_SubjectTrials]) -> _Scores:
    """Score the published classifiers and any label-trained rules, with a cache by subject."""
    choices = get_choices(inputs)
    values_by_source = collect_published_values(inputs)
    with suppress(UnavailableError):  # the model comparison reports the reason
        for model, values in collect_rule_values(inputs, PIXELS).items():
            source = ValueSource("labels", model)
            values_by_source[source] = np.broadcast_to(values, choices.trial_counts.shape)

    def compute_scores(task_index: int) -> Arrays:
        subject = subjects[task_index]
        criteria = _estimate_criteria(inputs, values_by_source, subject.subject_index)
        return _score_sources(inputs, subject, values_by_source, criteria)

    common_key = list(values_by_source), inputs.trials.categories, choices.stimuli.groups
    cache_keys = []
    for subject_index, columns in subjects:
        subject_values = [values[subject_index] for values in values_by_source.values()]
        cache_keys.append(hash_inputs(*common_key, *columns.values(), *subject_values))
    entries = map_subjects_cached(
        inputs, "prediction", cache_keys, compute_scores, "Scoring predictions"
    )
    return _index_scores(inputs, list(values_by_source), entries)


def _score_ridge_models(inputs: Inputs, subjects: list[_SubjectTrials], fits: RidgeFits) -> _Scores:
    """Score the ridge hyperplanes. They depend on all subjects, so they are not cached."""
    hyperplanes = {make_ridge_source(*key): fit for key, fit in fits.hyperplanes.items()}
    choices = get_choices(inputs)
    positive_counts = choices.positive_counts.sum(axis=1, keepdims=True)
    trial_counts = choices.trial_counts.sum(axis=1, keepdims=True)
    # The intercept alone would match the errors of a subject who gave one answer throughout.
    has_both_answers = (positive_counts > 0) & (positive_counts < trial_counts)
    values_by_source = {
        source: np.where(has_both_answers, fit.values, np.nan)
        for source, fit in hyperplanes.items()
    }

    def compute_scores(subject: _SubjectTrials) -> Arrays:
        index = subject.subject_index
        criteria = {source: fit.criteria[index] for source, fit in hyperplanes.items()}
        return _score_sources(inputs, subject, values_by_source, criteria)

    entries = map_in_processes(compute_scores, subjects, "Scoring ridge hyperplanes", inputs.jobs)
    return _index_scores(inputs, list(values_by_source), entries)


def _score_sources(
    inputs: Inputs,
    subject: _SubjectTrials,
    values_by_source: Mapping[ValueSource, np.ndarray],
    criteria: Mapping[ValueSource, np.ndarray],
) -> Arrays:
    """Return one subject's scores, their jackknife changes, and the deleted identities.

    The scores are ordered by source, and then as `score_subject` yields them. `criteria` has the
    subject's criterion for each stimulus, and lacks the sources whose criterion is 0.
    """
    indices = subject.columns["manifest_index"]
    trial_identities = get_choices(inputs).stimuli.groups[indices]
    identities, identity_indices = np.unique(trial_identities, return_inverse=True)
    columns = subject.columns | {"identity": identity_indices}
    scores: list[JackknifeScore] = []
    for source, values in values_by_source.items():
        distances = values[subject.subject_index]
        centered_distances = distances - criteria.get(source, 0)
        scores += score_subject(
            distances[indices], centered_distances[indices], columns, inputs.trials.categories
        )
    changes = np.array([score.changes for score in scores], np.float32)
    return [np.array([score.value for score in scores]), changes, identities]


def _index_scores(inputs: Inputs, sources: list[ValueSource], entries: list[Arrays]) -> _Scores:
    """Arrange each subject's result of `_score_sources` by source, category and measure."""
    keys = product(sources, ("", *inputs.trials.categories), MEASURES)
    return {
        key: [
            (JackknifeScore(values[index], changes[index]), identities)
            for values, changes, identities in entries
        ]
        for index, key in enumerate(keys)
    }


def _estimate_criteria(
    inputs: Inputs, values_by_source: dict[ValueSource, np.ndarray], subject_index: int
) -> dict[ValueSource, np.ndarray]:
    """Return the subject's criterion with each stimulus held out, for the label-trained rules."""
    sources = [source for source in values_by_source if source.trained_on == "labels"]
    if not sources:
        return {}
    choices = get_choices(inputs)
    has_response = choices.trial_counts[subject_index] > 0
    criteria = np.zeros((len(sources), len(choices.stimulus_names)))
    criteria[:, has_response] = estimate_held_out_criterion(
        np.array([values_by_source[source][subject_index, has_response] for source in sources]),
        choices.positive_counts[subject_index, has_response],
        choices.trial_counts[subject_index, has_response],
        choices.stimuli.groups[has_response],
    )
    return dict(zip(sources, criteria, strict=True))
