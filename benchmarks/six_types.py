"""Measure the recovery of the six types' order, errors to criterion and SUSTAIN's parameters.

python benchmarks/six_types.py [--studies 20]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import psychexp
from psychexp.models.sustain.nominal import SIX_TYPES_PARAMETERS, TrainingSequences
from psychexp.stimuli.generation.shepard import TYPES

SUBJECT_COUNT = 120  # in each simulated study
POPULATION_SIZE = 4000  # the learners from whom the true mean errors are computed
BLOCK_COUNT = 25
ITEM_COUNT = 8
REPEATS_PER_BLOCK = 2
TRIALS_PER_BLOCK = ITEM_COUNT * REPEATS_PER_BLOCK
PARAMETER_NAMES = ["r", "beta", "d", "eta"]


def simulate_block_errors(category_digits: str, rng: np.random.Generator) -> np.ndarray:
    """Return learners × blocks of error counts, without the planner, controller or analysis.

    `category_digits` has each item's category, as "0" or "1".
    """
    item_codes = np.indices((2, 2, 2)).reshape(3, ITEM_COUNT).T
    item_labels = np.array(list(category_digits)) == "1"
    permutation_count = POPULATION_SIZE * BLOCK_COUNT * REPEATS_PER_BLOCK
    ordered_items = np.tile(np.arange(ITEM_COUNT), (permutation_count, 1))
    item_indices = rng.permuted(ordered_items, axis=1).ravel()
    learner_ids = np.arange(POPULATION_SIZE).repeat(BLOCK_COUNT * TRIALS_PER_BLOCK)
    sequences = TrainingSequences(item_codes, item_indices, item_labels[item_indices], learner_ids)
    error_probabilities = sequences.predict_error_probabilities(SIX_TYPES_PARAMETERS)
    is_error = rng.random(len(item_indices)) < error_probabilities
    return is_error.reshape(POPULATION_SIZE, BLOCK_COUNT, TRIALS_PER_BLOCK).sum(axis=2)


def compute_mean_errors(block_errors: np.ndarray) -> float:
    """Return the mean number of errors before two consecutive blocks without an error."""
    first_errors = block_errors[:, 0]
    later_errors = block_errors[:, 1:]
    is_criterion_met = later_errors + block_errors[:, :-1] == 0
    has_stopped = np.maximum.accumulate(is_criterion_met, axis=1)
    error_counts = first_errors + np.where(has_stopped, 0, later_errors).sum(axis=1)
    return float(error_counts.mean())


def simulate_study(seed: int) -> dict[str, pd.DataFrame]:
    """Simulate and analyse one study, and return its result tables."""
    with tempfile.TemporaryDirectory() as directory:
        study_directory = Path(directory) / "study"
        psychexp.init(study_directory, protocol="shepard", seed=seed, say=lambda message: None)
        psychexp.simulate(study_directory, "sustain", SUBJECT_COUNT, seed)
        return psychexp.analyze(study_directory, report=False).tables


def has_expected_order(mean_errors: pd.Series) -> bool:
    """Return whether the six types' errors are in the order I < II < III, IV, V < VI."""
    type_1, type_2, *types_3_to_5, type_6 = mean_errors
    return type_1 < type_2 < min(types_3_to_5) and max(types_3_to_5) < type_6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=20)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    true_errors = np.array(
        [compute_mean_errors(simulate_block_errors(digits, rng)) for digits in TYPES.values()]
    )
    ordered_count = 0
    is_covered = []
    fitted_parameters = []
    for seed in range(options.studies):
        tables = simulate_study(seed)
        errors = tables["criterion"].query("measure == 'errors'")
        ordered_count += has_expected_order(errors["mean"])
        upper_limits = errors.high.fillna(np.inf)  # a censored mean has only a lower limit
        is_covered.extend((errors.low <= true_errors) & (true_errors <= upper_limits))
        fitted_parameters.append(tables["sustain_fit"].loc[0, PARAMETER_NAMES])
    quantiles = pd.DataFrame(fitted_parameters).astype(float).quantile([0.1, 0.5, 0.9])
    print(f"True errors to criterion: {true_errors.round(1)}")
    print(f"The order was recovered in {ordered_count} of {options.studies} studies.")
    print(f"{sum(is_covered)} of {len(is_covered)} intervals covered the true value.")
    print(f"Quantiles of the fitted parameters:\n{quantiles.round(3)}")
    print(f"True parameters: {SIX_TYPES_PARAMETERS[: len(PARAMETER_NAMES)]}")


if __name__ == "__main__":
    main()
