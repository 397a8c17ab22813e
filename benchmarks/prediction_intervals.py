"""Measure how often the intervals of prediction.csv exclude chance, with and without a signal.

python benchmarks/prediction_intervals.py [DESIGN ...] [--studies 1000] [--signal 0] [--jobs 2]
    [--fitted]

The generators use none of psychexp's code. With `--signal 0`, the distance is one random number for
each image, and each rate is a false-positive rate. Otherwise `--signal` is the distance's
correlation with what subjects perceive within a category, and each rate is a power. The design
`face_sex` takes real responses from ../shared/data, or from $PSYCHEXP_SHARED/data.

With `--fitted`, ridge hyperplanes are cross-validated on simulated features, which have the
category and that distance. Subjects share one rule, so an own part above 0 is a false positive.
"""

import argparse
import os
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from psychexp.analysis.hyperplanes.prediction.measures import (
    MEASURES,
    score_subject,
    subtract_scores,
    summarize_fitted_scores,
)
from psychexp.stats import group_ridge
from psychexp.stats.two_way import summarize_scores

# The tests load this file by its path, so it cannot import `SHARED` from measurement.py.
SHARED = Path(os.environ.get("PSYCHEXP_SHARED", Path(__file__).parents[2] / "shared"))
CATEGORIES = ("Female", "Male")
ROW_KEYS = list(product(["all", *CATEGORIES], MEASURES))  # in the order of `score_subject`
FEATURE_COUNT = 40

TrialColumns = dict[str, np.ndarray]  # one subject's trials, by column name


class PredictionDesign(NamedTuple):
    """The size of a simulated study, and the difficulty of its images."""

    subject_count: int
    identity_count: int
    images_per_identity: int = 1
    image_fraction: float = 1.0  # the fraction of the images that each subject sees
    repeat_count: int = 1
    d_prime: float = 2.0
    image_sd: float = 0.8  # of the images' evidence within a category


DESIGNS = {
    "4x24": PredictionDesign(4, 24),
    "4x200": PredictionDesign(4, 200),
    "12x16": PredictionDesign(12, 16, repeat_count=3),
    "40x24": PredictionDesign(40, 24),
    "30x200": PredictionDesign(30, 200, image_fraction=0.75),
    "views": PredictionDesign(12, 20, images_per_identity=5),
    "accurate": PredictionDesign(12, 60, d_prime=5.0),
    "unshared": PredictionDesign(12, 60, image_sd=0.0),
}


def sample_image_values(design: PredictionDesign, rng: np.random.Generator) -> np.ndarray:
    """Return a standard normal value for each image. Its identity has 70% of the variance."""
    identity_values = rng.normal(size=design.identity_count).repeat(design.images_per_identity)
    residuals = rng.normal(size=len(identity_values))
    return 0.7**0.5 * identity_values + 0.3**0.5 * residuals


def simulate_subject(
    design: PredictionDesign,
    evidence: np.ndarray,
    log_rt_effects: np.ndarray,
    rng: np.random.Generator,
) -> TrialColumns:
    """Return the trials of a subject with a random sensitivity and bias.

    `evidence` and `log_rt_effects` have a value for each image.
    """
    image_count = len(evidence)
    sample_size = round(design.image_fraction * image_count)
    image_indices = rng.permutation(image_count)[:sample_size].repeat(design.repeat_count)
    identities = image_indices // design.images_per_identity
    decision_noise, rt_noise, confidence_noise = rng.normal(size=(3, len(image_indices)))
    sensitivity = rng.lognormal(0, 0.3)
    bias = rng.normal(0, 0.3)
    decision_values = sensitivity * evidence[image_indices] + bias + decision_noise
    magnitudes = abs(decision_values)
    return {
        "image": image_indices,
        "identity": identities,
        "label": np.array(CATEGORIES)[identities % 2],
        "positive": decision_values > 0,
        "log_rt": log_rt_effects[image_indices] - 0.15 * magnitudes + 0.25 * rt_noise,
        "confidence": np.digitize(magnitudes + 0.5 * confidence_noise, [0.7, 1.5]).astype(float),
    }


def simulate_study(
    design: PredictionDesign, signal: float, rng: np.random.Generator
) -> tuple[np.ndarray, list[TrialColumns]]:
    """Return each image's distance, and each subject's trials."""
    identities = np.arange(design.identity_count).repeat(design.images_per_identity)
    is_male = identities % 2
    category_means = design.d_prime * (is_male - 0.5)
    image_effects = sample_image_values(design, rng)
    evidence = category_means + design.image_sd * image_effects
    log_rt_effects = 0.1 * design.image_sd * sample_image_values(design, rng)
    distances = sample_image_values(design, rng)
    if signal:
        distances = signal * image_effects + (1 - signal**2) ** 0.5 * distances
        distances += category_means
    subjects = [
        simulate_subject(design, evidence, log_rt_effects, rng) for _ in range(design.subject_count)
    ]
    return distances, subjects


@cache
def read_face_sex_trials() -> list[TrialColumns]:
    """Return the trials of each of 70 human subjects, who gave no confidence ratings."""
    log = pd.read_csv(SHARED / "data/face_sex/trials.csv")
    log = log[log.response.isin(CATEGORIES)]
    image_indices, _ = pd.factorize(log.stimulus)
    columns = {
        "image": image_indices,
        "identity": image_indices,
        "label": log.label.to_numpy(str),
        "positive": (log.response == CATEGORIES[1]).to_numpy(),
        "log_rt": np.log(log.rt.where(log.rt > 0)).to_numpy(),
        "confidence": np.full(len(log), np.nan),
    }
    subjects = []
    for row_indices in log.groupby("subject").indices.values():
        subjects.append({name: column[row_indices] for name, column in columns.items()})
    return subjects


def compute_intervals(distances: np.ndarray, subjects: list[TrialColumns]) -> list[list[float]]:
    """Return `ROW_KEYS` × 5: the mean, psychexp's interval, and a t interval over subjects."""
    scores_by_subject = []
    for trials in subjects:
        identities, identity_indices = np.unique(trials["identity"], return_inverse=True)
        trial_distances = distances[trials["image"]]
        indexed_trials = trials | {"identity": identity_indices}
        scores = score_subject(trial_distances, trial_distances, indexed_trials, CATEGORIES)
        scores_by_subject.append([(score, identities) for score in scores])
    scores_by_row = zip(*scores_by_subject, strict=True)
    intervals = []
    for (_, measure), row_scores in zip(ROW_KEYS, scores_by_row, strict=True):
        estimate = summarize_scores(row_scores, MEASURES[measure])
        critical_t = stdtrit(estimate.subjects - 1, 0.975)
        margin = estimate.sd * critical_t / max(estimate.subjects, 1) ** 0.5
        mean = estimate.mean
        intervals.append([mean, estimate.low, estimate.high, mean - margin, mean + margin])
    return intervals


def simulate_features(
    distances: np.ndarray, labels: np.ndarray, identities: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return images × features of unit length: a noisy label, `distances`, and unrelated ones."""
    shape = len(labels), FEATURE_COUNT
    features = rng.normal(size=shape)[identities] + 0.6 * rng.normal(size=shape)
    features[:, 0] += 1.5 * labels
    features[:, 1] = distances
    features /= np.arange(1, FEATURE_COUNT + 1) ** 0.5
    features -= features.mean(axis=0)
    return features / np.linalg.norm(features, axis=1, keepdims=True)


def fit_hyperplanes(
    distances: np.ndarray, subjects: list[TrialColumns], rng: np.random.Generator
) -> dict[str, group_ridge.HeldOutHyperplanes]:
    """Return each ridge model, on the better of two simulated representations in each fold."""
    image_count = len(distances)
    labels = np.zeros(image_count)
    identities = np.zeros(image_count, int)
    positive_counts, trial_counts = np.zeros((2, len(subjects), image_count))
    for index, trials in enumerate(subjects):
        labels[trials["image"]] = np.where(trials["label"] == CATEGORIES[1], 1, -1)
        identities[trials["image"]] = trials["identity"]
        positive_counts[index] = np.bincount(trials["image"], trials["positive"], image_count)
        trial_counts[index] = np.bincount(trials["image"], minlength=image_count)
    folds = group_ridge.assign_folds(trial_counts.any(axis=0), labels, identities, rng)
    fits = {}
    for name in ("first", "second"):
        features = simulate_features(distances, labels, identities, rng)
        fits[name] = group_ridge.cross_validate_hyperplanes(
            features, positive_counts, trial_counts, identities, folds
        )
    return {
        model: group_ridge.select_in_folds({name: fits[name][model] for name in fits}, folds)[0]
        for model in fits["first"]
    }


def run_fitted_study(design_name: str, signal: float, seed: tuple[int, int]) -> list[tuple]:
    """Return a model, a row key, and whether its interval is above and below chance, for each."""
    rng = np.random.default_rng(seed)
    distances, subjects = create_study(design_name, signal, rng)
    scores = defaultdict(list)
    for model, fit in fit_hyperplanes(distances, subjects, rng).items():
        for trials, values, criteria in zip(subjects, fit.values, fit.criteria, strict=True):
            identities, identity_indices = np.unique(trials["identity"], return_inverse=True)
            images = trials["image"]
            indexed_trials = trials | {"identity": identity_indices}
            centered_values = (values - criteria)[images]
            row_scores = score_subject(values[images], centered_values, indexed_trials, CATEGORIES)
            for key, score in zip(ROW_KEYS, row_scores, strict=True):
                scores[model, *key].append((score, identities))
    for key in ROW_KEYS:
        pairs = zip(scores[group_ridge.SHRUNK, *key], scores[group_ridge.GROUP, *key], strict=True)
        scores["own part", *key] = [
            (subtract_scores(shrunk, group), identities)
            for (shrunk, identities), (group, _) in pairs
        ]
    rows = []
    for (model, within, measure), row_scores in scores.items():
        bounds = None if model == "own part" else MEASURES[measure]
        chance_level = np.mean(bounds or 0)
        estimate = summarize_fitted_scores(row_scores, bounds)
        undoubled = summarize_scores(row_scores, bounds)
        subset = "all" if within == "all" else "within"
        is_above = estimate.low > chance_level
        is_below = estimate.high < chance_level
        rows.append((model, subset, measure, is_above, is_below, undoubled.low > chance_level))
    return rows


def compute_fitted_rates(rows_by_study: list[list[tuple]]) -> pd.DataFrame:
    """Return the rates of the results of `run_fitted_study`, with the categories averaged."""
    keys = ["model", "within", "measure"]
    columns = [*keys, "above", "below", "above_if_not_doubled"]
    rows = pd.DataFrame(chain.from_iterable(rows_by_study), columns=columns)
    return rows.groupby(keys).mean().unstack(["within", "measure"]).stack(0).T


def run_study(design_name: str, signal: float, seed: tuple[int, int]) -> list[list[float]]:
    """Return the result of `compute_intervals` for one study."""
    return compute_intervals(*create_study(design_name, signal, np.random.default_rng(seed)))


def create_study(
    design_name: str, signal: float, rng: np.random.Generator
) -> tuple[np.ndarray, list[TrialColumns]]:
    """Return each image's distance and each subject's trials, for the design `design_name`."""
    if design_name == "face_sex":
        subjects = read_face_sex_trials()
        image_count = max(trials["image"].max() for trials in subjects) + 1
        distances = rng.normal(size=image_count)
    else:
        distances, subjects = simulate_study(DESIGNS[design_name], signal, rng)
    return distances, subjects


def compute_rates(intervals_by_study: list[list[list[float]]]) -> pd.DataFrame:
    """Return each method's rates for each of `ROW_KEYS`, from the results of `run_study`.

    `oracle` is the rate of a z test with the true SD of the mean over studies. `coverage` is of
    the mean over all studies, among those that have an interval.
    """
    means, low, high, subject_low, subject_high = np.transpose(intervals_by_study, (2, 0, 1))
    chance_levels = np.array([np.mean(MEASURES[measure]) for _, measure in ROW_KEYS])
    means_table = pd.DataFrame(means)  # its statistics skip NaN
    true_means = means_table.mean().to_numpy()
    true_sds = means_table.std().to_numpy()
    covered_counts = ((low <= true_means) & (true_means <= high)).sum(axis=0)
    interval_counts = np.isfinite(low).sum(axis=0)
    rates = {
        "two_way": ((low > chance_levels) | (high < chance_levels)).mean(axis=0),
        "by_subject": ((subject_low > chance_levels) | (subject_high < chance_levels)).mean(axis=0),
        "oracle": (abs(means - chance_levels) > 1.96 * true_sds).mean(axis=0),
        "coverage": covered_counts / interval_counts.clip(1),
    }
    index = pd.MultiIndex.from_tuples(ROW_KEYS, names=["within", "measure"])
    return pd.DataFrame(rates, index)[np.isfinite(true_means)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*DESIGNS, "face_sex"])
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--signal", type=float, default=0.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--fitted", action="store_true")
    options = parser.parse_args()
    seeds = [(options.seed, study_index) for study_index in range(options.studies)]
    run: Callable = run_fitted_study if options.fitted else run_study
    summarize: Callable = compute_fitted_rates if options.fitted else compute_rates
    with ProcessPoolExecutor(options.jobs) as executor:
        for design_name in options.names:
            if design_name == "face_sex" and options.signal:
                continue
            run_design = partial(run, design_name, options.signal)
            intervals_by_study = list(executor.map(run_design, seeds, chunksize=25))
            percentages = 100 * summarize(intervals_by_study)
            print(f"\n{design_name} (%)\n{percentages.round(1).T.to_string()}", flush=True)


if __name__ == "__main__":
    main()
