"""Measure the coverage of the 95% intervals of ICCs and private variance in simulated studies.

python benchmarks/rating_intervals.py [--studies 200]
"""

import argparse
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
from measurement import ROOT

from psychexp.stats.rater_agreement import (
    estimate_beholder_indices,
    estimate_intraclass_correlations,
)
from psychexp.stats.variance_components import RatingCells, fit_variance_components

sys.path.insert(0, str(ROOT / "tests"))
from support.rating_studies import RatingDesign, simulate_rating_array, simulate_ratings

UNTIDY = RatingDesign(point_count=7, missing_fraction=0.3, log_gain_sd=0.4, log_acuity_sd=0.4)
DESIGNS = {
    "normal, complete": RatingDesign(),
    "7 points, 30% missing": RatingDesign(point_count=7, missing_fraction=0.3),
    "also unequal raters": UNTIDY,
    "200 stimuli, 8 raters": replace(UNTIDY, stimulus_count=200, rater_count=8),
    "12 stimuli, 60 raters": replace(UNTIDY, stimulus_count=12, rater_count=60),
    "90% missing": replace(UNTIDY, stimulus_count=80, rater_count=60, missing_fraction=0.9),
    "weak agreement": replace(UNTIDY, stimulus_sd=0.3),
    "no private variance": RatingDesign(point_count=7, missing_fraction=0.3, private_sd=0),
}
POPULATION_BATCH_COUNT = 40


def compute_true_values(design: RatingDesign) -> dict[str, float]:
    """Return the population's single-rater ICCs and b1, from large complete studies."""
    rng = np.random.default_rng(0)
    population = replace(design, stimulus_count=300, rater_count=300, repeat_count=2)
    estimates = []
    for _ in range(POPULATION_BATCH_COUNT):
        ratings = simulate_rating_array(rng, population)
        noise = ratings.var(axis=2, ddof=1).mean()
        means = ratings.mean(axis=2)
        residuals = means - means.mean(axis=0) - means.mean(axis=1, keepdims=True)
        residual = residuals.var() * (300 / 299) ** 2
        stimulus = means.mean(axis=1).var(ddof=1) - residual / 300
        rater = means.mean(axis=0).var(ddof=1) - residual / 300
        estimates.append([stimulus, rater, max(residual - noise / 2, 0), noise])
    stimulus, rater, private, noise = np.mean(estimates, axis=0)
    agreement = stimulus / (stimulus + rater + private + noise)
    return {
        "agreement": agreement,
        "one-way": agreement,
        "consistency": stimulus / (stimulus + private + noise),
        "b1": private / (private + stimulus),
    }


def check_study(
    rng: np.random.Generator, design: RatingDesign, true_values: dict[str, float]
) -> dict[str, bool]:
    """Return whether each interval covers its true value, and whether private variance is found."""
    trials = simulate_ratings(rng, replace(design, repeat_count=2))
    first_trials = trials[trials.block == 1]
    outcomes = {}
    cells = RatingCells.from_ratings(
        *(first_trials[name].to_numpy() for name in ("rating", "stimulus", "subject"))
    )
    table = estimate_intraclass_correlations(cells, fit_variance_components(cells))
    for row in table[table.unit == "single"].itertuples():
        outcomes[row.kind] = row.low <= true_values[row.kind] <= row.high
        outcomes[f"{row.kind}, F only"] = row.f_low <= true_values[row.kind] <= row.f_high

    # For the one-way model, each rating comes from another rater.
    ratings = simulate_rating_array(rng, replace(design, rater_count=design.stimulus_count * 10))
    stimuli = rng.integers(design.stimulus_count, size=ratings.shape[1])
    cells = RatingCells.from_ratings(ratings[stimuli, np.arange(len(stimuli)), 0], stimuli)
    row = estimate_intraclass_correlations(cells, fit_variance_components(cells)).iloc[0]
    outcomes["one-way"] = row.low <= true_values["one-way"] <= row.high

    cells = RatingCells.from_ratings(
        *(trials[name].to_numpy() for name in ("rating", "stimulus", "subject"))
    )
    indices = estimate_beholder_indices(cells)
    outcomes["b1"] = indices["b1_low"] <= true_values["b1"] <= indices["b1_high"]
    outcomes["private found"] = indices["interaction_low"] > 0
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    options = parser.parse_args()
    rates = {}
    for name, design in DESIGNS.items():
        rng = np.random.default_rng(1)
        true_values = compute_true_values(design)
        outcomes = [check_study(rng, design, true_values) for _ in range(options.studies)]
        rates[name] = pd.DataFrame(outcomes).mean()
    print(pd.DataFrame(rates).T.to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
