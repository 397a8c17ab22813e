"""Estimate classification images for each subject and for the group, and validate them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from psychexp.seeds import make_rng
from psychexp.stats.classification_images.features import FeatureSpace, LinearNoise
from psychexp.stats.classification_images.glm import ChoiceData
from psychexp.stats.classification_images.permutation import PixelMap, compute_pixel_map
from psychexp.stats.classification_images.trials import (
    SubjectTrials,
    assign_folds,
    sum_by_unit,
    sum_scores,
)
from psychexp.stats.classification_images.tuning import (
    ALL_FOLDS,
    FOLD_COUNT,
    HALF_SPLITS,
    PRIORS,
    TRAINING_SUBSETS,
    Subset,
    fit_tuned_weights,
)

MIN_SUBJECTS_TO_GENERALIZE = 10  # from which the group's map and intervals treat subjects as random
MAX_FEATURE_COUNT = 1024
MIN_FEATURE_COUNT = 128
_MAX_FEATURE_VALUES = 50_000_000  # of all subjects together, which is 200 MB


class Estimate(NamedTuple):
    """One estimator's result for one subject or the group."""

    image: np.ndarray  # height × width, positive for the chosen image or the second category
    split_half: float  # the mean correlation between the images of two halves of the displays
    is_correct: np.ndarray  # (trials,), whether the other folds' image predicts the response


class ClassificationImages(NamedTuple):
    """The results for one subject or the group."""

    glm: Estimate  # its image is in log odds per unit of noise in one pixel
    average: Estimate  # its image is in units of the noise
    prior: tuple[int, float]  # the entry of `PRIORS` with the highest held-out likelihood
    pixel_map: PixelMap | None


def get_max_feature_count(subjects: Sequence[SubjectTrials]) -> int:
    """Return the number of features for which the trials of all `subjects` fit in memory."""
    row_count = sum(len(subject) * (subject.alternative_count - 1) for subject in subjects)
    return int(np.clip(_MAX_FEATURE_VALUES // row_count, MIN_FEATURE_COUNT, MAX_FEATURE_COUNT))


def correlate_images(first: np.ndarray, second: np.ndarray) -> float:
    """Return Pearson's r over the pixels where `first` is not 0, or NaN if either is constant."""
    is_used = first != 0
    if not is_used.any():
        return np.nan
    first_values = first[is_used] - first[is_used].mean()
    second_values = second[is_used] - second[is_used].mean()
    norm_product = float(np.linalg.norm(first_values)) * float(np.linalg.norm(second_values))
    return float(first_values @ second_values) / norm_product if norm_product else np.nan


@dataclass(frozen=True)
class ImageEstimator:
    """Estimates the classification images of subjects who saw the same kind of noise."""

    noise: LinearNoise
    space: FeatureSpace
    seed: int
    permutation_count: int  # 0 omits the maps

    def estimate_all(
        self,
        subjects: Sequence[SubjectTrials],
        map_subjects: Callable[[Callable[[int], Any], range], Any] = map,
    ) -> tuple[list[ClassificationImages], ClassificationImages]:
        """Return the results of each of `subjects`, and of one model for all of their trials.

        `map_subjects` applies a function to the subjects' indices, and may do so in parallel.
        """
        folds = assign_folds(subjects, make_rng(self.seed, "classification image folds"))
        data, fold_sums = self.reduce_trials(subjects, folds)
        boundaries = np.cumsum([0, *map(len, subjects)])
        group_sums = fold_sums.sum(axis=0)
        group_filters = self._project_averages(group_sums)

        def estimate_subject(index: int) -> tuple[ClassificationImages, np.ndarray]:
            subject = subjects[index]
            rows = slice(boundaries[index], boundaries[index + 1])
            features = np.ascontiguousarray(data.features[:, rows])
            subject_data = ChoiceData(features, subject.chosen, data.offsets[:, rows])
            filters = np.hstack([self._project_averages(fold_sums[index]), group_filters])
            values = subject.compute_differences(subject.load_coefficients() @ filters)
            own_scores, group_scores = (
                _score_predictions(part, subject.chosen, folds[index])
                for part in np.split(values, 2, axis=-1)
            )
            average = self._estimate_average(fold_sums[index], own_scores)
            return self._estimate_images(
                [subject], subject_data, folds[index], average
            ), group_scores

        outputs = list(map_subjects(estimate_subject, range(len(subjects))))
        subject_images = [images for images, _ in outputs]
        if len(subjects) == 1:
            return subject_images, subject_images[0]
        is_correct = np.concatenate([scores for _, scores in outputs])
        average = self._estimate_average(group_sums, is_correct)
        return subject_images, self._estimate_images(subjects, data, np.concatenate(folds), average)

    def reduce_trials(
        self, subjects: Sequence[SubjectTrials], folds: list[np.ndarray]
    ) -> tuple[ChoiceData, np.ndarray]:
        """Return all trials as features, and subjects × folds × coefficients of weighted noise."""
        chosen = np.concatenate([subject.chosen for subject in subjects])
        offsets = np.hstack([subject.compute_offsets() for subject in subjects]).astype(np.float32)
        features = np.empty((*offsets.shape, len(self.space.scales)), np.float32)
        fold_sums = np.empty((len(subjects), FOLD_COUNT, self.noise.coefficient_count))
        boundaries = pairwise(np.cumsum([0, *map(len, subjects)]))
        for index, (subject, (start, stop)) in enumerate(zip(subjects, boundaries, strict=True)):
            coefficients = subject.load_coefficients()
            features[:, start:stop] = subject.compute_differences(
                coefficients @ self.space.loadings
            )
            field_folds = folds[index].repeat(subject.field_count)
            entries = (subject.residuals.ravel(), (field_folds, np.arange(len(field_folds))))
            sums = sparse.csr_array(entries, (FOLD_COUNT, len(field_folds))) @ coefficients
            fold_sums[index] = sums.toarray() if sparse.issparse(sums) else sums
        return ChoiceData(features, chosen, offsets), fold_sums

    def _project_averages(self, fold_sums: np.ndarray) -> np.ndarray:
        """Return coefficients × folds, whose product with noise is the other folds' prediction."""
        averages = self.noise.synthesize_images(fold_sums.sum(axis=0) - fold_sums)
        return self.noise.project_image(averages).T.astype(np.float32)

    def _estimate_average(self, fold_sums: np.ndarray, is_correct: np.ndarray) -> Estimate:
        """Return the plain average of the noise, weighted by the responses' residuals."""
        fold_images = self.noise.synthesize_images(fold_sums / len(is_correct))
        return _build_estimate(lambda subset: fold_images[list(subset)].sum(axis=0), is_correct)

    def _estimate_images(
        self,
        subjects: Sequence[SubjectTrials],
        data: ChoiceData,
        folds: np.ndarray,
        average: Estimate,
    ) -> ClassificationImages:
        """Return the GLM and the map of `data`, which has the trials of `subjects`."""
        fits = fit_tuned_weights(data, self.space.scales, folds)
        fold_weights = np.column_stack([fits[subset][0] for subset in TRAINING_SUBSETS])
        is_correct = _score_predictions(data.compute_values(fold_weights), data.chosen, folds)
        glm = _build_estimate(lambda subset: self.space.render(fits[subset][0]), is_correct)
        pixel_map = self.compute_map(subjects, data) if self.permutation_count else None
        return ClassificationImages(glm, average, PRIORS[fits[ALL_FOLDS][1]], pixel_map)

    def compute_map(self, subjects: Sequence[SubjectTrials], data: ChoiceData) -> PixelMap:
        """Return the largest p of each pixel over flips of displays, of images and of subjects."""
        residuals = np.concatenate([subject.residuals for subject in subjects])
        displays = np.concatenate([subject.displays for subject in subjects])
        contributions = [sum_scores(data, residuals, displays)]
        images = [subject.images for subject in subjects if subject.images is not None]
        if images:
            contributions.append(_sum_image_scores(data, residuals, np.concatenate(images)))
        if len(subjects) >= MIN_SUBJECTS_TO_GENERALIZE:
            subject_indices = np.repeat(np.arange(len(subjects)), list(map(len, subjects)))
            contributions.append(sum_scores(data, residuals, subject_indices))
        observed = contributions[0].sum(axis=0, dtype=float)
        rng = make_rng(self.seed, "classification image permutations")
        maps = [
            compute_pixel_map(observed, terms, self.space.map_images, rng, self.permutation_count)
            for terms in contributions
        ]
        return PixelMap(maps[0].z, np.max([pixel_map.p for pixel_map in maps], axis=0))


def _sum_image_scores(data: ChoiceData, residuals: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Return distinct `images` × features of each image's term in the weighted sum of features.

    An image's features are estimated by their difference from the mean of the display's others.
    """
    field_count = images.shape[1]
    features = np.concatenate([np.zeros_like(data.features[:1]), data.features])
    features -= features.mean(axis=0)
    weights = residuals.T.ravel() * field_count / (field_count - 1)
    return sum_by_unit(images.T.ravel(), weights, features.reshape(len(weights), -1))


def _score_predictions(values: np.ndarray, chosen: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return 1 for each trial whose chosen alternative has the highest value, and otherwise 0.

    `values` is (alternatives − 1) × trials × folds. Tied alternatives share the 1.
    """
    trial_indices = np.arange(len(chosen))
    held_out_values = np.vstack([np.zeros(len(chosen)), values[:, trial_indices, folds]])
    is_highest = held_out_values == held_out_values.max(axis=0)
    return is_highest[chosen, trial_indices] / is_highest.sum(axis=0)


def _build_estimate(render: Callable[[Subset], np.ndarray], is_correct: np.ndarray) -> Estimate:
    """Return the estimate whose image from a subset of the folds is given by `render`."""
    correlations = [correlate_images(render(half), render(other)) for half, other in HALF_SPLITS]
    return Estimate(render(ALL_FOLDS).astype(np.float32), float(np.mean(correlations)), is_correct)
