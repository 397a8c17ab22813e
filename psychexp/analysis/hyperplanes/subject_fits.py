"""The classifiers of Graf et al. (2006), fitted to each subject's data set (section 4)."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from psychexp.analysis.candidates import get_candidate_rules
from psychexp.analysis.data.inputs import (
    Inputs,
    cache_by_inputs,
    get_choices,
    get_stimulus_space,
    map_subjects_cached,
)
from psychexp.analysis.results import Results, TableOutput
from psychexp.analysis.settings import PublishedSettings
from psychexp.errors import UnavailableError
from psychexp.files.cache import Arrays, hash_inputs
from psychexp.formatting import format_list
from psychexp.models.registry import PUBLISHED_RULE_NAMES
from psychexp.models.rule import Rule
from psychexp.models.space import StimulusSpace
from psychexp.models.validation import (
    Split,
    has_both_classes,
    make_splits,
    predict_held_out,
    tune_and_predict,
)
from psychexp.representations import PIXELS
from psychexp.seeds import make_rng
from psychexp.stats.summaries import divide_or_nan

DISTANCES = TableOutput("distances")


class HyperplaneFit(NamedTuple):
    """The classifiers' signed distances for one data set."""

    stimulus_indices: np.ndarray  # of the stimuli in the data set
    labels: np.ndarray  # ±1 for each of `stimulus_indices`
    folds: list[Split]  # as indices into the data set
    held_out_distances: np.ndarray  # models × stimuli of the data set
    distances: np.ndarray  # models × all stimuli, from the hyperplane fitted to the whole data set
    hyperparameters: list[Any]  # by model, of the hyperplane fitted to the whole data set

    def to_arrays(self, rules: list[Rule]) -> Arrays:
        """Serialise the fit for the cache, with hyperparameters as indices into their grids."""
        fold_indices = np.full(len(self.labels), -1)
        for fold_index, (_, test_indices) in enumerate(self.folds):
            fold_indices[test_indices] = fold_index
        grid_indices = [
            rule.grid.index(value) for rule, value in zip(rules, self.hyperparameters, strict=True)
        ]
        return (
            self.stimulus_indices,
            self.labels,
            fold_indices,
            self.held_out_distances,
            self.distances,
            np.array(grid_indices),
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays, rules: list[Rule]) -> Self:
        """Deserialise the result of `to_arrays`."""
        stimulus_indices, labels, fold_indices, held_out_distances, distances, grid_indices = arrays
        folds = [
            (np.flatnonzero(fold_indices != index), np.flatnonzero(fold_indices == index))
            for index in range(fold_indices.max() + 1)
        ]
        hyperparameters = [
            rule.grid[index] for rule, index in zip(rules, grid_indices, strict=True)
        ]
        return cls(stimulus_indices, labels, folds, held_out_distances, distances, hyperparameters)


class SubjectDistances(NamedTuple):
    """Signed distances as models × subjects × stimuli. They are NaN without a response."""

    fitted: np.ndarray  # from the hyperplane fitted to all of the subject's responses
    held_out: np.ndarray  # from a hyperplane fitted without the stimulus's identity


def fit_data_set(
    rules: list[Rule],
    space: StimulusSpace,
    labels: np.ndarray,
    settings: PublishedSettings,
    rng: np.random.Generator,
    cross_validate: bool = True,
) -> HyperplaneFit | None:
    """Fit `rules` to one data set, or return None if it has only one class.

    `labels` has ±1 for each stimulus in the data set, and 0 for every other stimulus of `space`.
    If `cross_validate` is false, the fit has no `folds`, and its `held_out_distances` are NaN.
    """
    stimulus_indices = np.flatnonzero(labels)
    y = labels[stimulus_indices]
    if not has_both_classes(y):
        return None
    distances, hyperparameters = tune_and_predict(
        rules, space, stimulus_indices, y, np.arange(len(labels)), rng, settings.single_folds
    )
    folds = (
        make_splits(y, space.groups[stimulus_indices], settings.folds, rng)
        if cross_validate
        else []
    )
    held_out_distances = predict_held_out(
        rules, space, stimulus_indices, y, folds, rng, settings.folds
    )
    return HyperplaneFit(stimulus_indices, y, folds, held_out_distances, distances, hyperparameters)


def fit_subjects(
    inputs: Inputs, space: StimulusSpace, labels: np.ndarray, progress_title: str
) -> dict[int, HyperplaneFit]:
    """Fit each row of `labels` (subjects × stimuli), and return the fits by subject index.

    A subject whose row has only one class is absent from the result.
    """
    settings = inputs.settings
    rules = get_candidate_rules(settings, names=PUBLISHED_RULE_NAMES)
    subjects = inputs.trials.subjects

    def fit_subject(subject_index: int) -> Arrays:
        rng = make_rng(settings.seed, "folds", subjects[subject_index])
        fit = fit_data_set(rules, space, labels[subject_index], settings.published, rng)
        return fit.to_arrays(rules) if fit else []

    common_key = rules, space.digest, settings.seed, settings.published
    cache_keys = [
        hash_inputs(*common_key, subject, subject_labels)
        for subject, subject_labels in zip(subjects, labels, strict=True)
    ]
    entries = map_subjects_cached(inputs, "hyperplanes", cache_keys, fit_subject, progress_title)
    return {
        subject_index: HyperplaneFit.from_arrays(arrays, rules)
        for subject_index, arrays in enumerate(entries)
        if arrays
    }


@cache_by_inputs
def get_response_fits(inputs: Inputs, representation: str) -> dict[int, HyperplaneFit]:
    """Return the classifiers fitted to each subject's responses, by subject index."""
    space = get_stimulus_space(inputs, representation)
    return fit_subjects(
        inputs, space, get_choices(inputs).get_majority_responses(), "Fitting subjects"
    )


def compute_subject_distances(inputs: Inputs, representation: str = PIXELS) -> SubjectDistances:
    """Return the distances from the hyperplanes fitted to each subject's responses.

    The hyperplanes are fitted in the space of `representation`. Raises `UnavailableError` if no
    subject used both categories.
    """
    fits = get_response_fits(inputs, representation)
    if not fits:
        raise UnavailableError("No subject used both categories, so there is no hyperplane to fit.")
    trial_counts = get_choices(inputs).trial_counts
    identity_indices = get_stimulus_space(inputs, representation).groups
    shape = len(PUBLISHED_RULE_NAMES), *trial_counts.shape
    distances = SubjectDistances(np.full(shape, np.nan), np.full(shape, np.nan))
    for subject_index, fit in fits.items():
        fitted_distances = np.where(trial_counts[subject_index] > 0, fit.distances, np.nan)
        distances.fitted[:, subject_index] = fitted_distances
        distances.held_out[:, subject_index, fit.stimulus_indices] = fit.held_out_distances
        # A stimulus with tied responses is in no training set, but its identity may be.
        is_untrained = ~np.isin(identity_indices, identity_indices[fit.stimulus_indices])
        distances.held_out[:, subject_index, is_untrained] = fitted_distances[:, is_untrained]
    return distances


def average_distances(distances: np.ndarray) -> np.ndarray:
    """Return models × stimuli: δ, the mean over the subjects with a finite distance.

    `distances` is models × subjects × stimuli.
    """
    return divide_or_nan(np.nansum(distances, axis=1), np.isfinite(distances).sum(axis=1))


def add_distances(inputs: Inputs, results: Results) -> None:
    """Add `DISTANCES` and the warnings about incomplete fits, unless `results` has them."""
    if DISTANCES in results:
        return
    distances = compute_subject_distances(inputs)
    subjects = inputs.trials.subjects
    finite_indices = np.nonzero(np.isfinite(distances.fitted))
    model_indices, subject_indices, stimulus_indices = finite_indices
    results[DISTANCES] = pd.DataFrame(
        {
            "subject": pd.Series(np.array(subjects, object)[subject_indices], dtype=object),
            "stimulus": pd.Series(
                get_choices(inputs).stimulus_names[stimulus_indices], dtype=object
            ),
            "model": pd.Series(np.array(PUBLISHED_RULE_NAMES, object)[model_indices], dtype=object),
            "distance": distances.fitted[finite_indices].round(7),
            "distance_held_out": distances.held_out[finite_indices].round(7),
        }
    )

    fits = get_response_fits(inputs, PIXELS)
    unfitted_subjects = [subject for index, subject in enumerate(subjects) if index not in fits]
    if unfitted_subjects:
        results.problems.append(
            f"No hyperplane for {format_list(unfitted_subjects)}: only one category was used."
        )
    incomplete_subjects = [
        subjects[index] for index, fit in fits.items() if np.isnan(fit.held_out_distances).any()
    ]
    if incomplete_subjects:
        results.problems.append(
            f"For {format_list(incomplete_subjects)}, a fold left one category to train on and was"
            " skipped."
        )
