"""The scores against which a model's are read: a baseline, and that of the other subjects."""

from itertools import product

import numpy as np
import pandas as pd

from psychexp.analysis.data.inputs import Inputs, get_choices
from psychexp.analysis.hyperplanes.prediction.measures import MEASURES, score_subject
from psychexp.analysis.hyperplanes.ridge_fits import has_group

REFERENCE_COLUMNS = ["baseline", "other_subjects"]


def tabulate_references(inputs: Inputs, trials: pd.DataFrame) -> pd.DataFrame:
    """Return `REFERENCE_COLUMNS` for each `subject`, `within` and `measure`.

    `baseline` is chance, or for choices the AUC of the true label. `other_subjects` predicts each
    trial by the others' mean choice, log RT or confidence for the same stimulus. It is NaN for κ,
    which a majority that seldom errs does not bound. `trials` have a stimulus and a `log_rt`.
    """
    choices = get_choices(inputs)
    categories = inputs.trials.categories
    keys = list(product(("", *categories), MEASURES))
    trials = trials.assign(
        other_choice=2 * _average_other_subjects(trials, trials.positive.astype(float)) - 1,
        other_log_rt=_average_other_subjects(trials, _center_by_subject(trials, "log_rt")),
        other_confidence=_average_other_subjects(trials, _center_by_subject(trials, "confidence")),
    )
    has_other_subjects = has_group(inputs)
    rows = []
    for subject_index, subject_trials in trials.groupby("subject_index"):
        columns = {name: column.to_numpy() for name, column in subject_trials.items()}
        stimulus_indices = columns["manifest_index"]
        identities = choices.stimuli.groups[stimulus_indices]
        columns["identity"] = np.unique(identities, return_inverse=True)[1]
        signs = (columns["label"] == categories[1]) * 1.0 - (columns["label"] == categories[0])
        label_auc = next(score_subject(signs, signs, columns, categories)).value
        other_choices = columns["other_choice"]
        # RT falls with distance, so its predictor is negated.
        ease = -columns["other_log_rt"], columns["other_confidence"]
        scores = score_subject(other_choices, other_choices, columns, categories, ease)
        for key, score in zip(keys, scores, strict=True):
            baseline = label_auc if key == ("", "choice_auc") else np.mean(MEASURES[key[1]])
            is_defined = has_other_subjects and key[1] != "error_kappa"
            other_score = score.value if is_defined else np.nan
            rows.append((inputs.trials.subjects[subject_index], *key, baseline, other_score))
    return pd.DataFrame(rows, columns=["subject", "within", "measure", *REFERENCE_COLUMNS])


def _center_by_subject(trials: pd.DataFrame, column: str) -> pd.Series:
    """Return `column` minus each subject's mean."""
    values = trials[column].astype(float)
    return values - values.groupby(trials.subject_index).transform("mean")


def _average_other_subjects(trials: pd.DataFrame, values: pd.Series) -> pd.Series:
    """Return for each trial the mean of other subjects' `values` for its stimulus, or NaN."""
    by_stimulus = values.groupby(trials.manifest_index)
    by_cell = values.groupby([trials.manifest_index, trials.subject_index])
    sums = by_stimulus.transform("sum") - by_cell.transform("sum")
    counts = by_stimulus.transform("count") - by_cell.transform("count")
    return sums / counts.where(counts > 0)
