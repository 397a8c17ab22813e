"""Response counts as subjects × stimuli, in the manifest's order."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from psychexp.analysis.data.trials import TrialData
from psychexp.errors import UnavailableError
from psychexp.stats.summaries import divide_or_nan
from psychexp.stimuli.sets import StimulusSet

MIN_IDENTITIES_PER_CATEGORY = 4  # identities, to train a decision rule


@dataclass(frozen=True)
class Choices:
    """Each subject's responses to each stimulus. The second category is the positive one."""

    stimuli: StimulusSet
    subjects: list[str]
    stimulus_names: np.ndarray  # of the stimuli
    positive_counts: np.ndarray  # subjects × stimuli: the number of positive responses
    trial_counts: np.ndarray  # subjects × stimuli: the number of responses
    label_signs: np.ndarray  # each stimulus's true label as ±1, or 0 if it has none
    by_stimulus: pd.DataFrame  # `TrialData.by_stimulus`, with NaN for a stimulus without responses

    @classmethod
    def from_trials(cls, trials: TrialData, stimuli: StimulusSet | None) -> Self:
        """Count the included trials whose stimulus is in `stimuli`, or raise `UnavailableError`."""
        if not trials.task.is_binary_classification:
            raise UnavailableError("This needs a classification into two categories.")
        if stimuli is None:
            raise UnavailableError("The study has no images.")
        matched_trials = trials.included[trials.included.manifest_index >= 0]
        if matched_trials.empty:
            raise UnavailableError("No usable trial names an image of the study's stimulus set.")
        shape = (len(trials.subjects), len(stimuli))
        positive_counts, trial_counts = count_choices(
            matched_trials.subject_index,
            matched_trials.manifest_index,
            matched_trials.positive,
            shape,
        )
        names = stimuli.manifest.stimulus.to_numpy(object)
        means = trials.by_stimulus.reindex(names)
        # The labels of imported trials fill gaps in the manifest.
        sign_by_category = dict(zip(trials.categories, (-1.0, 1.0), strict=True))
        logged_signs = means.label.map(sign_by_category).astype(float).fillna(0)
        manifest_signs = stimuli.get_label_signs(trials.categories)
        signs = np.where(manifest_signs != 0, manifest_signs, logged_signs)
        return cls(stimuli, trials.subjects, names, positive_counts, trial_counts, signs, means)

    def get_majority_responses(self) -> np.ndarray:
        """Return subjects × stimuli: the majority response as ±1, or 0 for a tie or no trials."""
        return np.sign(2 * self.positive_counts - self.trial_counts)

    def average_other_subjects(self) -> np.ndarray:
        """Return subjects × stimuli: the other subjects' mean fraction of positive responses."""
        fractions = np.nan_to_num(divide_or_nan(self.positive_counts, self.trial_counts))
        has_trials = (self.trial_counts > 0).astype(float)
        return divide_or_nan(fractions.sum(axis=0) - fractions, has_trials.sum(axis=0) - has_trials)


def count_choices(
    row_indices: pd.Series,
    column_indices: pd.Series,
    is_positive: pd.Series,
    shape: tuple[int, int],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the counts of positive responses and of all responses, as float arrays of `shape`.

    The first three arguments have one value for each trial.
    """
    cell_indices = np.ravel_multi_index((row_indices, column_indices), shape)
    cell_count = shape[0] * shape[1]
    positive_counts = np.bincount(cell_indices, is_positive, cell_count).reshape(shape)
    trial_counts = np.bincount(cell_indices, minlength=cell_count).reshape(shape)
    return positive_counts, trial_counts.astype(float)


def require_labels(label_signs: np.ndarray, groups: np.ndarray) -> None:
    """Raise `UnavailableError` if a category has too few distinct identities in `groups`."""
    identity_counts = [len(set(groups[label_signs == sign])) for sign in (-1, 1)]
    if min(identity_counts) < MIN_IDENTITIES_PER_CATEGORY:
        raise UnavailableError(
            f"Each rule is trained on the true labels, which fewer than"
            f" {MIN_IDENTITIES_PER_CATEGORY} identities of a category have here."
        )
