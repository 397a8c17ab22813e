"""Measure the error rates of three analyses in simulated studies.

python benchmarks/judgement_error_rates.py [confidence] [worths] [predictor] [--studies 200]

They are the test of confidence under QUEST+, the intervals of Luce's worths, and the interval of
the rating predictor's correlation.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from measurement import ROOT
from threadpoolctl import threadpool_limits

from psychexp.analysis.data.continuum import Continuum
from psychexp.protocol.schedules.quest import GRID_LAPSE_RATES, GRID_SDS, GRID_THRESHOLDS
from psychexp.stats.held_out_correlation import estimate_held_out_correlation
from psychexp.stats.luce import fit_log_worths
from psychexp.stats.predictor import predict_ratings
from psychexp.stats.threshold_distance import estimate_distance_slope
from psychexp.stats.thresholds.quest import QuestGrid
from psychexp.stimuli.continua import ContinuumAxis

sys.path.insert(0, str(ROOT / "tests"))
from support.quest_observers import logistic_probability
from support.rating_studies import simulate_choices

LEVELS = np.linspace(0, 1, 21)
TRACK_COUNT = 300  # each study samples its subjects from these
TRACK_LENGTH = 40
CONFIDENCE_CASES = {
    "random": {},
    "random, 5 subjects": {"subject_count": 5},
    "drift over the session": {"drift": 1.0},
    "higher after one response": {"response_effect": 1.0},
    "a random effect of each image": {"image_sd": 0.3},
    "all three": {"drift": 1.0, "response_effect": 1.0, "image_sd": 0.3},
    "power: 0.2 SD for each 10% of distance": {"slope": 2.0},
}


def simulate_tracks(rng: np.random.Generator) -> pd.DataFrame:
    """Return the trials of `TRACK_COUNT` QUEST+ tracks, with the distance from each one's fit."""
    grid = QuestGrid(LEVELS, GRID_THRESHOLDS, GRID_SDS, GRID_LAPSE_RATES)
    rows = []
    for track in range(TRACK_COUNT):
        threshold = rng.normal(0.5, 0.08)
        width = rng.lognormal(np.log(0.4), 0.3)
        posterior = grid.prior
        for trial in range(TRACK_LENGTH):
            index = grid.select_level(posterior, np.arange(len(LEVELS)))
            is_positive = rng.random() < logistic_probability(LEVELS[index], threshold, width)
            posterior = grid.update_posterior(posterior, index, is_positive)
            rows.append((track, trial, index, is_positive, abs(LEVELS[index] - threshold)))
    columns = ["track", "trial", "stimulus", "positive", "true_distance"]
    trials = pd.DataFrame(rows, columns=columns)
    positions = pd.Series(LEVELS[trials.stimulus])
    continuum = Continuum(positions, ContinuumAxis(0, 1), True, 0.06)
    _, *counts = continuum.count_responses(trials, ["track"])
    distances = (positions - trials.track.map(continuum.fit(*counts).threshold)).abs()
    return trials.assign(distance=distances, subject_index=trials.track, session=1).dropna()


def simulate_confidence_test(
    rng: np.random.Generator,
    tracks: pd.DataFrame,
    subject_count: int = 20,
    drift: float = 0,
    response_effect: float = 0,
    image_sd: float = 0,
    slope: float = 0,
) -> float:
    """Return the p of one study, whose subjects rate their confidence on four points."""
    trials = tracks[tracks.track.isin(rng.choice(TRACK_COUNT, subject_count, replace=False))]
    latent = rng.normal(size=len(trials)) + rng.normal(0, 0.7, TRACK_COUNT)[trials.track]
    latent += drift * np.exp(-trials.trial / 10) + response_effect * (trials.positive - 0.5)
    latent += rng.normal(0, image_sd, len(LEVELS))[trials.stimulus] + slope * trials.true_distance
    confidence = np.digitize(latent, [-0.8, 0, 0.8]).astype(float)
    return estimate_distance_slope(confidence, trials.distance.to_numpy(), trials)[0].p


def measure_confidence(rng: np.random.Generator, study_count: int) -> None:
    """Print how often confidence is found to depend on the distance from the threshold."""
    tracks = simulate_tracks(rng)
    for name, options in CONFIDENCE_CASES.items():
        p_values = [simulate_confidence_test(rng, tracks, **options) for _ in range(study_count)]
        print(f"Confidence, {name}: p < .05 in {np.mean(np.array(p_values) < 0.05):.1%}")


def measure_worths(rng: np.random.Generator, study_count: int) -> None:
    """Print the coverage of the log worths' intervals, against a fit to 3,000 subjects."""

    def fit_choices(trials: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        displays = trials.stimulus.str.split("|", expand=True).to_numpy(int)
        trial_indices = np.arange(len(trials)).repeat(displays.shape[1])
        chosen = (displays == trials.response.to_numpy(int)[:, None]).ravel().astype(float)
        subjects = pd.factorize(trials.subject)[0][trial_indices]
        return fit_log_worths(trial_indices, displays.ravel(), chosen, subjects)

    log_worths = rng.normal(size=20)
    for subject_count, trial_count, display_size, taste_sd in (
        (20, 40, 2, 0),
        (20, 200, 2, 1),
        (6, 100, 4, 1),
        (10, 10, 2, 0.5),
    ):
        options = {"display_size": display_size, "taste_sd": taste_sd, "first_bias": 0.3}
        expected, _ = fit_choices(simulate_choices(rng, log_worths, 3000, 40, **options))
        coverages = []
        for _ in range(study_count):
            trials = simulate_choices(rng, log_worths, subject_count, trial_count, **options)
            estimates, margins = fit_choices(trials)
            coverages.append(np.abs(estimates - expected) <= margins)
        print(
            f"Worths, {subject_count} subjects × {trial_count} displays of {display_size}, taste"
            f" SD {taste_sd}: {np.mean(coverages):.1%} covered"
        )


def measure_predictor(rng: np.random.Generator, study_count: int) -> None:
    """Print how often the interval is above 0, and how often it covers the studies' mean r."""
    for identity_count, view_count, signal_sd in ((30, 1, 0), (30, 3, 0), (60, 1, 0.6), (60, 1, 2)):
        identities = np.arange(identity_count).repeat(view_count)
        estimates = []
        for _ in range(study_count):
            features = rng.normal(size=(identity_count, 10))[identities]
            features += rng.normal(0, 0.3, features.shape)
            means = signal_sd * features[:, 0] + rng.normal(size=identity_count)[identities]
            codes = features / np.linalg.norm(features, axis=1, keepdims=True)
            counts = np.ones(len(means))
            predictions = predict_ratings([codes @ codes.T], means, counts, identities, rng, 1)
            estimates.append(estimate_held_out_correlation(predictions, means, identities))
        r, low, high = np.array(estimates).T
        print(
            f"Predictor, {identity_count} identities × {view_count}, signal SD {signal_sd}: above"
            f" 0 in {np.mean(low > 0):.1%}; covers the mean r of {r.mean():.2f} in"
            f" {np.mean((low <= r.mean()) & (r.mean() <= high)):.1%}"
        )


SUITES = {
    "confidence": measure_confidence,
    "worths": measure_worths,
    "predictor": measure_predictor,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SUITES))
    parser.add_argument("--studies", type=int, default=200)
    options = parser.parse_args()
    with threadpool_limits(1):
        for name in options.names:
            SUITES[name](np.random.default_rng(0), options.studies)


if __name__ == "__main__":
    main()
