"""SUSTAIN and an SVM on histograms of visual words, with leave-one-object-out cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from psychexp.analysis.replications.carmantini2014.classifiers import evaluate_sustain, evaluate_svm
from psychexp.analysis.replications.carmantini2014.findings import (
    PUBLISHED_TAUS,
    build_results,
    select_published_rows,
)
from psychexp.analysis.results import Results
from psychexp.models.sustain.equations import SustainParameters
from psychexp.parallel import map_in_threads
from psychexp.representations.keypoints import compute_word_histograms
from psychexp.seeds import derive_seed, make_rng

ETA = 0.065  # SUSTAIN's learning rate
WORD_COUNT = 250
VOCABULARY_IMAGE_COUNT = 300
HELD_OUT_VOCABULARY_COUNT = 5
# If both limits are exceeded, the objects are divided into `GROUPED_FOLD_COUNT` folds.
MAX_LEAVE_ONE_OUT_IMAGES = 500
MAX_LEAVE_ONE_OUT_OBJECTS = 100
GROUPED_FOLD_COUNT = 10
MECHANISMS = SustainParameters._fields[5:]  # the Boolean switches


class ModelCondition(NamedTuple):
    """A model configuration to cross-validate. The fields are columns of the result tables."""

    model: str  # "sustain" or "svm"
    tau: float | None = None  # SUSTAIN's recruitment threshold
    without: str = ""  # the disabled entry of `MECHANISMS`, if any
    vocabulary: str = "published"  # or "held-out", if it is built without the test object
    order: int = 0  # the index of the random presentation order

    def make_sustain_parameters(self) -> SustainParameters:
        """Return SUSTAIN's parameters in this condition."""
        switches = {self.without: False} if self.without else {}
        return SustainParameters(eta=ETA, tau=self.tau or 0.0, **switches)


def list_model_conditions(
    extra_taus: Sequence[float],
    order_count: int,
    include_ablations: bool,
    include_held_out_vocabulary: bool,
) -> list[ModelCondition]:
    """Return the paper's three conditions, followed by the requested additions."""
    sustain_conditions = [ModelCondition("sustain", tau) for tau in PUBLISHED_TAUS]
    published_conditions = [*sustain_conditions, ModelCondition("svm")]
    additions = []
    if include_held_out_vocabulary:
        additions += [base._replace(vocabulary="held-out") for base in published_conditions]
    additions += [
        ModelCondition("sustain", float(tau)) for tau in extra_taus if tau not in PUBLISHED_TAUS
    ]
    if include_ablations:
        for base in sustain_conditions:
            additions += [base._replace(without=mechanism) for mechanism in MECHANISMS]
    for base in sustain_conditions:
        additions += [base._replace(order=index) for index in range(1, order_count)]
    return published_conditions + additions


@dataclass(frozen=True)
class ObjectExperiment:
    """The object categorisation experiment on one set of images."""

    images: pd.DataFrame  # with the columns file, category and object
    descriptors: list[np.ndarray]  # for each image, corners × features
    seed: int
    jobs: int | None

    def run(self, model_conditions: list[ModelCondition]) -> Results:
        """Cross-validate each of `model_conditions`, and return the tables and the summary."""
        y, categories = pd.factorize(self.images.category, sort=True)
        object_indices, _ = pd.factorize(self.images.category + "/" + self.images.object)
        image_folds = _assign_folds(object_indices)
        histograms = {"published": [self._compute_histograms(np.arange(len(y)), "all")]}
        if any(condition.vocabulary == "held-out" for condition in model_conditions):
            histograms["held-out"] = self._compute_held_out_histograms(image_folds)

        def evaluate_fold(task: tuple[ModelCondition, int]) -> tuple[pd.DataFrame, dict]:
            """Return the predictions and statistics for `task`, a condition and a fold index."""
            condition, fold_index = task
            vocabulary_histograms = histograms[condition.vocabulary]
            X = vocabulary_histograms[fold_index % len(vocabulary_histograms)]
            test_indices = np.flatnonzero(image_folds == fold_index)
            rng = make_rng(self.seed, "order", fold_index, condition.order)
            train_indices = rng.permutation(np.flatnonzero(image_folds != fold_index))
            if condition.model == "svm":
                predicted_indices, statistics = evaluate_svm(
                    X, y, object_indices, train_indices, test_indices, rng
                )
            else:
                predicted_indices, statistics = evaluate_sustain(
                    X, y, train_indices, test_indices, condition.make_sustain_parameters()
                )
            columns = condition._asdict()
            table = self.images.iloc[test_indices].assign(
                predicted=categories[predicted_indices], **columns
            )
            return table, columns | statistics

        # Each model's first call loads compiled code, which must not count towards a fold's time.
        evaluate_fold((model_conditions[0], 0))
        evaluate_fold((ModelCondition("svm"), 0))
        fold_count = image_folds.max() + 1
        tasks = [
            (condition, index) for condition in model_conditions for index in range(fold_count)
        ]
        outputs = map_in_threads(evaluate_fold, tasks, "Leaving objects out", self.jobs)
        tables, fold_rows = zip(*outputs, strict=True)

        predictions = pd.concat(tables, ignore_index=True).astype({"tau": float})
        predictions["correct"] = predictions.predicted == predictions.category
        folds = pd.DataFrame(fold_rows).astype({"tau": float})
        category_table = self._tabulate_categories(
            histograms["published"][0], y, list(categories), folds
        )
        return build_results(predictions, folds, category_table, self.seed)

    def _compute_histograms(self, pool_indices: np.ndarray, seed_key: object) -> np.ndarray:
        """Return images × words, with a vocabulary from a sample of the images `pool_indices`."""
        rng = make_rng(self.seed, "vocabulary", seed_key)
        sample_indices = rng.permutation(pool_indices)[:VOCABULARY_IMAGE_COUNT]
        clustering_seed = derive_seed(self.seed, seed_key) % 2**32
        return compute_word_histograms(
            self.descriptors, sample_indices.tolist(), WORD_COUNT, clustering_seed
        )

    def _compute_held_out_histograms(self, image_folds: np.ndarray) -> list[np.ndarray]:
        """Return histograms for each vocabulary. Number i omits the folds congruent to i."""
        vocabulary_indices = image_folds % HELD_OUT_VOCABULARY_COUNT
        return [
            self._compute_histograms(np.flatnonzero(vocabulary_indices != index), index)
            for index in range(HELD_OUT_VOCABULARY_COUNT)
        ]

    def _tabulate_categories(
        self, X: np.ndarray, y: np.ndarray, categories: list[str], folds: pd.DataFrame
    ) -> pd.DataFrame:
        """Return the corner counts, variability and recruitment rates, by τ and category."""
        corner_counts = np.array([len(image_descriptors) for image_descriptors in self.descriptors])
        folds = select_published_rows(folds)
        rows = []
        for tau in PUBLISHED_TAUS:
            recruitment_counts = np.sum(folds.recruits[folds.tau == tau].tolist(), axis=0)
            for category_index, category in enumerate(categories):
                is_member = y == category_index
                cause_counts = recruitment_counts[category_index]
                p_none, p_first, p_error, p_dissimilar = cause_counts / cause_counts.sum()
                deviations = X[is_member] - X[is_member].mean(axis=0)
                rows.append(
                    {
                        "category": category,
                        "tau": tau,
                        "images": is_member.sum(),
                        "corners": corner_counts[is_member].mean(),
                        "without_corners": (corner_counts[is_member] == 0).sum(),
                        "variability": np.abs(deviations).sum(axis=1).mean(),
                        "cluster_share": 1 - p_none,
                        "by_error": p_first + p_error,
                        "by_dissimilarity": p_dissimilar,
                    }
                )
        return pd.DataFrame(rows)


def _assign_folds(object_indices: np.ndarray) -> np.ndarray:
    """Return each image's fold index. All images of an object share a fold."""
    object_count = object_indices.max() + 1
    if len(object_indices) <= MAX_LEAVE_ONE_OUT_IMAGES or object_count <= MAX_LEAVE_ONE_OUT_OBJECTS:
        return object_indices
    return object_indices % GROUPED_FOLD_COUNT
