"""Measure QUEST+: its speed against questplus, the trials that it saves, and interval coverage.

python benchmarks/quest.py [speed] [trials] [coverage] [whole] [--studies N]

`speed` needs the questplus package.
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measurement import ROOT
from scipy import stats
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(ROOT / "tests"))
from support.quest_observers import (
    logistic_probability,
    simulate_quest_session,
    tabulate_test_trials,
)

import psychexp
from psychexp.analysis.data.continuum import Continuum
from psychexp.stats.thresholds.quest import QuestGrid
from psychexp.stimuli.continua import ContinuumAxis
from psychexp.workflows.study import Study

CONTINUUM = Continuum(pd.Series(), ContinuumAxis(0, 1), is_adaptive=True, max_lapse=0.06)
LEVELS = np.linspace(0, 1, 21)
CONSTANT_LEVELS = LEVELS[::2]  # for the method of constant stimuli
CONSTANT_REPEAT_COUNTS = (5, 10, 20, 40)
CURVE_WIDTHS = (0.15, 0.25, 0.35, 0.5, 0.7)
TRUE_AFTEREFFECT = 0.12
SUBJECT_COUNT = 8

# The grid and the observer of `measure_speed`.
GRID_LEVELS = np.linspace(0, 1, 41)
GRID_MEANS = np.linspace(0.013, 0.993, 41)
GRID_SDS = np.geomspace(0.02, 0.5, 15)
GRID_LAPSE_RATES = np.linspace(0.005, 0.06, 5)
SPEED_CURVE = {"threshold": 0.56, "width": 0.35}
SPEED_TRIAL_COUNT = 300


def create_study(directory: Path, protocol: str, seed: int | None = None) -> Study:
    """Create a study with a built-in protocol, and print nothing."""
    psychexp.init(directory, protocol=protocol, seed=seed, say=lambda message: None)
    return Study(directory)


def time_quest_grid(uniform_samples: np.ndarray) -> tuple[list[float], float]:
    """Return the levels that psychexp selects, and its CPU time in seconds.

    Each of `uniform_samples` determines the response of one trial.
    """
    grid = QuestGrid(GRID_LEVELS, GRID_MEANS, GRID_SDS, GRID_LAPSE_RATES)
    posterior = grid.prior
    levels = []
    start_time = time.process_time()
    for sample in uniform_samples:
        level_index = grid.select_level(posterior)
        level = GRID_LEVELS[level_index]
        is_positive = sample < logistic_probability(level, **SPEED_CURVE)
        posterior = grid.update_posterior(posterior, level_index, is_positive)
        levels.append(level)
    return levels, time.process_time() - start_time


def time_questplus(uniform_samples: np.ndarray) -> tuple[list[float], float]:
    """Return the same as `time_quest_grid`, for the questplus package."""
    from questplus import QuestPlus

    staircase = QuestPlus(
        stim_domain={"intensity": GRID_LEVELS},
        param_domain={"mean": GRID_MEANS, "sd": GRID_SDS, "lapse_rate": GRID_LAPSE_RATES},
        outcome_domain={"response": [1, 0]},
        func="norm_cdf_2",
        stim_scale="linear",
    )
    levels = []
    start_time = time.process_time()
    for sample in uniform_samples:
        level = staircase.next_stim["intensity"]
        response = int(sample < logistic_probability(level, **SPEED_CURVE))
        staircase.update(stim={"intensity": level}, outcome={"response": response})
        levels.append(level)
    return levels, time.process_time() - start_time


def measure_speed(directory: Path, study_count: int) -> None:
    """Print the time per trial of psychexp and of questplus. The arguments are not used."""
    uniform_samples = np.random.default_rng(0).random(SPEED_TRIAL_COUNT)
    levels, cpu_s = time_quest_grid(uniform_samples)
    peer_levels, peer_cpu_s = time_questplus(uniform_samples)
    trial_ms = 1000 * cpu_s / SPEED_TRIAL_COUNT
    peer_trial_ms = 1000 * peer_cpu_s / SPEED_TRIAL_COUNT
    equal_count = np.isclose(levels, peer_levels).sum()
    print(
        f"{trial_ms:.3f} ms against {peer_trial_ms:.1f} ms a trial: {peer_cpu_s / cpu_s:.0f} times;"
        f" {equal_count} of {SPEED_TRIAL_COUNT} levels are equal"
    )


def fit_tracks(study: Study, tracks: list[pd.DataFrame]) -> pd.DataFrame:
    """Return a row of psychometric parameters for each of `tracks`, which are tables of trials."""
    level_count = len(LEVELS)
    positive_counts = []
    trial_counts = []
    for trials in tracks:
        level_indices = np.rint((level_count - 1) * trials.level).astype(int)
        is_positive = trials.response == study.protocol.categories[1]
        positive_counts.append(np.bincount(level_indices, is_positive, minlength=level_count))
        trial_counts.append(np.bincount(level_indices, minlength=level_count))
    return CONTINUUM.fit(LEVELS, np.array(positive_counts), np.array(trial_counts))


def compute_rms_error(fits: pd.DataFrame, true_thresholds: np.ndarray) -> float:
    """Return the RMS error of the thresholds, among the fits that have one."""
    return np.sqrt(np.mean((fits.threshold - true_thresholds) ** 2))


def simulate_track(
    study: Study, threshold: float, width: float, rng: np.random.Generator
) -> pd.DataFrame:
    """Return the test trials of one observer with a logistic psychometric function."""

    def compute_probability(level: float, conditions: dict[str, str]) -> float:
        return logistic_probability(level, threshold, width)

    history = simulate_quest_session(study.protocol, study.stimuli, compute_probability, rng)
    return tabulate_test_trials(history, study.stimuli)


def estimate_constant_trial_count(
    target_error: float, true_thresholds: np.ndarray, width: float, rng: np.random.Generator
) -> float:
    """Return the trials that constant stimuli need for `target_error`, by log-log interpolation."""
    probabilities = logistic_probability(CONSTANT_LEVELS, true_thresholds[:, None], width)
    errors = []
    for repeat_count in CONSTANT_REPEAT_COUNTS:
        positive_counts = rng.binomial(repeat_count, probabilities)
        trial_counts = np.full(positive_counts.shape, repeat_count)
        fits = CONTINUUM.fit(CONSTANT_LEVELS, positive_counts, trial_counts)
        errors.append(compute_rms_error(fits, true_thresholds))
    # The errors are negated because `np.interp` needs increasing x values.
    log_repeats = np.interp(-np.log(target_error), -np.log(errors), np.log(CONSTANT_REPEAT_COUNTS))
    return len(CONSTANT_LEVELS) * np.exp(log_repeats)


def measure_trial_savings(directory: Path, study_count: int) -> None:
    """Print the error of QUEST+ for 2 × `study_count` observers, and the trials that it saves."""
    study = create_study(directory, "threshold")
    rng = np.random.default_rng(0)
    trial_count = study.protocol.schedule.trials_per_cell
    for width in CURVE_WIDTHS:
        true_thresholds = rng.uniform(0.3, 0.7, 2 * study_count)
        tracks = [simulate_track(study, threshold, width, rng) for threshold in true_thresholds]
        fits = fit_tracks(study, tracks)
        error = compute_rms_error(fits, true_thresholds)
        constant_count = estimate_constant_trial_count(error, true_thresholds, width, rng)
        is_covered = (fits.threshold_low < true_thresholds) & (
            true_thresholds < fits.threshold_high
        )
        print(
            f"width {width}: error {error:.3f} in {trial_count} trials, constant levels need"
            f" {constant_count:.0f} ({constant_count / trial_count:.1f} times);"
            f" {is_covered.mean():.1%} covered,"
            f" {fits.threshold.isna().sum()} of {len(fits)} without a threshold"
        )


def print_aftereffects(estimates: pd.DataFrame) -> None:
    """Summarise `estimates`, which has `difference`, `low`, `high` and `missing_count` by study."""
    is_covered = (estimates.low < TRUE_AFTEREFFECT) & (estimates.high > TRUE_AFTEREFFECT)
    is_detected = estimates.low > 0
    print(
        f"{len(estimates)} studies: mean {estimates.difference.mean():.4f} of {TRUE_AFTEREFFECT},"
        f" {is_covered.mean():.1%} covered, {is_detected.mean():.1%} detected,"
        f" {estimates.missing_count.sum()} subjects without an estimate"
    )


def simulate_adaptation_tracks(study: Study, rng: np.random.Generator) -> list[pd.DataFrame]:
    """Return a new subject's trials after the female adaptor, and those after the male one."""
    mean_threshold = rng.normal(0.5, 0.08)
    aftereffect = rng.normal(TRUE_AFTEREFFECT, 0.04)
    width = rng.lognormal(-1.1, 0.3)
    threshold_by_adaptor = {
        "female": mean_threshold - aftereffect / 2,
        "male": mean_threshold + aftereffect / 2,
    }

    def compute_probability(level: float, conditions: dict[str, str]) -> float:
        return logistic_probability(level, threshold_by_adaptor[conditions["adaptor"]], width)

    history = simulate_quest_session(study.protocol, study.stimuli, compute_probability, rng)
    trials = tabulate_test_trials(history, study.stimuli)
    return [track for _, track in trials.groupby("adaptor")]


def measure_coverage(directory: Path, study_count: int) -> None:
    """Print the aftereffect's coverage, for subjects who differ in threshold, width and effect."""
    study = create_study(directory, "adaptation")
    rng = np.random.default_rng(0)
    rows = []
    for _ in range(study_count):
        tracks = []
        for _ in range(SUBJECT_COUNT):
            tracks += simulate_adaptation_tracks(study, rng)
        thresholds = fit_tracks(study, tracks).threshold.to_numpy()
        female_thresholds, male_thresholds = thresholds.reshape(SUBJECT_COUNT, 2).T
        aftereffects = male_thresholds - female_thresholds
        low, high = stats.ttest_1samp(aftereffects, 0, nan_policy="omit").confidence_interval()
        rows.append((np.nanmean(aftereffects), low, high, np.isnan(aftereffects).sum()))
    print_aftereffects(pd.DataFrame(rows, columns=["difference", "low", "high", "missing_count"]))


def measure_end_to_end_coverage(directory: Path, study_count: int) -> None:
    """Print the coverage in `study_count` / 4 studies, through `simulate` and `analyze`."""
    study = create_study(directory, "adaptation", seed=1)
    estimates = []
    for seed in range(study_count // 4):
        psychexp.simulate(directory, "prototype", SUBJECT_COUNT, seed=seed)
        results = psychexp.analyze(directory, ["behaviour"], report=False)
        contrasts = results.tables["contrasts"].query("primary and measure == 'threshold'")
        estimates.append(contrasts.assign(missing_count=SUBJECT_COUNT - contrasts.subjects))
        shutil.rmtree(study.sessions_directory)
        study.sessions_directory.mkdir()
    print_aftereffects(pd.concat(estimates))


JOBS = {
    "speed": measure_speed,
    "trials": measure_trial_savings,
    "coverage": measure_coverage,
    "whole": measure_end_to_end_coverage,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--studies", type=int, default=240)
    options = parser.parse_args()
    for job_name in options.jobs:
        with tempfile.TemporaryDirectory() as directory:
            JOBS[job_name](Path(directory) / "study", options.studies)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
