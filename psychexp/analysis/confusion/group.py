"""The group's scores for each category, with subjects and stimuli both random."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from psychexp.analysis.contrasts.crossed import SUBJECTS_ONLY
from psychexp.analysis.contrasts.layout import MIN_STIMULI
from psychexp.analysis.data.design import MIN_SUBJECTS
from psychexp.stats.crossed import CrossedSample, estimate_cell_means
from psychexp.stats.pooled_probit import linearize_probit

MEASURES = ["hit_rate", "unbiased_hit_rate", "unbiased_chance", "d_prime"]
_COLUMNS = ["category", "measure", "mean", "low", "high", "subjects", "random_effects"]

Row = dict[str, Any]


def estimate_group_scores(
    trials: pd.DataFrame, subject_scores: pd.DataFrame, stimulus_units: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """Return the mean of each of `MEASURES` for each category, with its 95% interval.

    `trials` are labelled, and `stimulus_units` has their codes in each unit, the preferred first.
    The chance level has no interval, and neither has a category with one subject.
    """
    unit = _select_stimulus_unit(trials, stimulus_units)
    random_effects = f"subjects and {unit}" if unit else SUBJECTS_ONLY
    categories = pd.Index(subject_scores.category.unique())
    labels = categories.get_indexer(trials.label)
    responses = categories.get_indexer(trials.response)
    subjects = pd.factorize(trials.subject)[0]
    stimuli = stimulus_units[unit] if unit else None
    all_trials = CrossedSample.from_codes(subjects, stimuli, np.zeros(len(trials), int))
    rows = []
    for index, category in enumerate(categories):
        scores = subject_scores[subject_scores.category == category]
        estimates = {measure: {"mean": scores[measure].mean()} for measure in MEASURES}
        is_informative = scores.d_prime.count() >= MIN_SUBJECTS
        if is_informative:
            has_category = np.isin(subjects, subjects[labels == index])
            sample = all_trials if has_category.all() else all_trials.select(has_category)
            estimates |= _estimate_category(
                sample, labels[has_category], responses[has_category], index
            )
        keys = {"category": category, "subjects": len(scores)}
        for measure, estimate in estimates.items():
            units = random_effects if "low" in estimate else ""
            rows.append(keys | {"measure": measure, "random_effects": units} | estimate)
    return pd.DataFrame(rows, columns=_COLUMNS)


def _select_stimulus_unit(
    trials: pd.DataFrame, stimulus_units: Mapping[str, np.ndarray]
) -> str | None:
    """Return the first unit with enough members, and with several in most categories."""
    for unit, codes in stimulus_units.items():
        member_counts = pd.Series(codes, trials.index).groupby(trials.label).nunique()
        if len(np.unique(codes)) >= MIN_STIMULI and (member_counts > 1).mean() > 0.5:
            return unit
    return None


def _estimate_category(
    sample: CrossedSample, labels: np.ndarray, responses: np.ndarray, category_index: int
) -> Iterator[tuple[str, Row]]:
    """Yield each measure's name and estimate for one category. `sample` has one cell."""
    is_signal = labels == category_index
    is_chosen = responses == category_index
    yield "hit_rate", _estimate_proportion(sample.select(is_signal), is_chosen[is_signal])

    # The category's own stimuli are fewer than the others, so they need their own variance and df.
    two_cells = CrossedSample(sample.subject, sample.stimulus, is_signal.astype(int))
    values = _linearize_unbiased_hit_rate(sample, labels, is_signal, is_chosen)
    yield "unbiased_hit_rate", _estimate_proportion(two_cells, values)

    probits = linearize_probit(two_cells, is_chosen.astype(float))
    cell_means = estimate_cell_means(two_cells, probits.values, probits.added_variance)
    test = cell_means.run_t_test(np.array([-1.0, 1.0]))
    yield "d_prime", {"mean": test.difference, "low": test.low, "high": test.high}


def _linearize_unbiased_hit_rate(
    sample: CrossedSample, labels: np.ndarray, is_signal: np.ndarray, is_chosen: np.ndarray
) -> np.ndarray:
    """Return for each trial its subject's unbiased hit rate, plus the trial's influence on it.

    The rate is hits² / (signals × responses). The design fixes the number of trials of each label,
    so influences are centred within labels.
    """

    def average_by_subject(values: np.ndarray) -> np.ndarray:
        return sample.average_by_subject(values)[sample.subject, 0]

    is_hit = is_signal & is_chosen
    hit_fractions = average_by_subject(is_hit)
    response_fractions = average_by_subject(is_chosen)
    response_fractions[response_fractions == 0] = 1  # there are no hits either
    gains = hit_fractions / (average_by_subject(is_signal) * response_fractions)
    rates = gains * hit_fractions
    influences = pd.Series(2 * gains * is_hit - rates / response_fractions * is_chosen)
    label_means = influences.groupby([sample.subject, labels]).transform("mean")
    return rates + (influences - label_means).to_numpy()


def _estimate_proportion(sample: CrossedSample, values: np.ndarray) -> Row:
    """Return the mean of a proportion, with an interval that is symmetric in its logit.

    Cells are weighted by their trial counts. A mean of 0 or 1 gets no interval.
    """
    weights = np.bincount(sample.cell) / len(sample.cell)
    test = estimate_cell_means(sample, values.astype(float)).run_t_test(weights)
    mean = test.difference
    if np.isclose(mean, round(mean)):
        return {"mean": float(round(mean))}
    margin = (test.high - mean) / (mean * (1 - mean))
    return {"mean": mean, "low": expit(logit(mean) - margin), "high": expit(logit(mean) + margin)}
