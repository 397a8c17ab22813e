"""The sources of held-out decision values: a model, its training targets and a representation."""

from typing import Literal, NamedTuple

import numpy as np

from psychexp.analysis.comparison.held_out_predictions import (
    get_comparison_rules,
    get_held_out_predictions,
)
from psychexp.analysis.data.inputs import Inputs, get_choices
from psychexp.analysis.hyperplanes.ridge_fits import get_representations, get_shared_folds
from psychexp.analysis.hyperplanes.subject_fits import compute_subject_distances
from psychexp.models.registry import PUBLISHED_RULE_NAMES
from psychexp.representations import PIXELS
from psychexp.stats.association import compute_correlation
from psychexp.stats.group_ridge import OWN
from psychexp.stats.summaries import divide_or_nan

# The true labels, each subject's own responses, or those of all subjects.
TrainingTarget = Literal["labels", "responses", "all_responses"]


class ValueSource(NamedTuple):
    """A model, its training targets and its representation."""

    trained_on: TrainingTarget
    model: str
    representation: str = PIXELS


def make_ridge_source(model: str, representation: str) -> ValueSource:
    """Return the source of a model of `get_ridge_fits`."""
    return ValueSource("responses" if model == OWN else "all_responses", model, representation)


def collect_published_values(inputs: Inputs) -> dict[ValueSource, np.ndarray]:
    """Return subjects × stimuli of held-out distances, for each published classifier on pixels."""
    distances = compute_subject_distances(inputs).held_out
    return {
        ValueSource("responses", model): values
        for model, values in zip(PUBLISHED_RULE_NAMES, distances, strict=True)
    }


def collect_rule_values(inputs: Inputs, representation: str) -> dict[str, np.ndarray]:
    """Return each label-trained rule's held-out value for each stimulus, by the rule's name.

    Raises `UnavailableError` if there are too few labels.
    """
    rule_values = get_held_out_predictions(inputs, [representation]).average_over_training_sizes()
    names = [rule.name for rule in get_comparison_rules(inputs)]
    return dict(zip(names, rule_values, strict=True))


def select_rule_representations(inputs: Inputs) -> dict[str, tuple[np.ndarray, list[str]]]:
    """Return each label-trained rule's values in SDs, and the representation of each fold.

    Raises `UnavailableError` if there are too few labels.
    """
    choices = get_choices(inputs)
    names = get_representations(inputs)
    values_by_representation = [collect_rule_values(inputs, name) for name in names]
    proportions = divide_or_nan(choices.positive_counts.sum(0), choices.trial_counts.sum(0))
    folds = get_shared_folds(inputs)
    selections = {}
    for rule_name in values_by_representation[0]:
        values = np.array([by_rule[rule_name] for by_rule in values_by_representation])
        sds = np.nanstd(values, axis=1, keepdims=True)
        values /= np.where(sds > 0, sds, 1)
        indices = select_by_correlation(values, proportions, choices.label_signs, folds)
        selected_values = values[indices[folds], np.arange(len(folds))]
        selections[rule_name] = selected_values, [names[index] for index in indices]
    return selections


def select_by_correlation(
    values: np.ndarray, proportions: np.ndarray, labels: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Return for each fold the row of `values` that correlates best with the others' choices.

    `values` is candidates × stimuli, and `proportions` is NaN for a stimulus without trials. The
    correlation is within `labels`, so that accuracy alone is no support. Ties go to the first row.
    """
    is_observed = np.isfinite(proportions) & np.isfinite(values).all(axis=0)
    indices = []
    for fold in range(folds.max() + 1):
        is_training = is_observed & (folds != fold)
        residuals = np.vstack([proportions, values])[:, is_training]
        for label in np.unique(labels[is_training]):
            has_label = labels[is_training] == label
            residuals[:, has_label] -= residuals[:, has_label].mean(axis=1, keepdims=True)
        correlations = [
            compute_correlation(residuals[0], row, use_ranks=False) for row in residuals[1:]
        ]
        indices.append(np.nan_to_num(correlations, nan=-1).argmax())
    return np.array(indices)
