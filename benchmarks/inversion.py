"""Measure the coverage and power for a simulated inversion effect, from `simulate` to `analyze`.

python benchmarks/inversion.py [--studies 60]
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import pandas as pd

import psychexp
from psychexp.workflows.study import Study

SUBJECT_COUNT = 12


def simulate_contrasts(study_directory: Path, seed: int) -> pd.DataFrame:
    """Simulate and analyse one study, and return the primary contrasts of orientation."""
    psychexp.simulate(study_directory, "prototype", SUBJECT_COUNT, seed)
    results = psychexp.analyze(study_directory, "behaviour", report=False)
    shutil.rmtree(study_directory / "sessions")
    return results.tables["contrasts"].query("primary and factor == 'orientation'")


def get_true_effects(study_directory: Path) -> dict[str, float]:
    """Return the simulated effect of inversion on each measure, with the RT in seconds."""
    effect = Study(study_directory).protocol.simulated["orientation"]["inverted"]
    return {"d_prime": effect.d_prime, "criterion": effect.criterion, "rt": effect.rt_ms / 1000}


def summarize_contrasts(contrasts: pd.DataFrame, true_effects: dict[str, float]) -> pd.DataFrame:
    """Return each measure's true effect, mean estimate, coverage and rejection rate."""
    table = contrasts.assign(true_effect=contrasts.measure.map(true_effects))
    table = table.dropna(subset="true_effect")
    table["coverage"] = (table.low < table.true_effect) & (table.true_effect < table.high)
    table["rejection_rate"] = table.p < 0.05
    columns = ["true_effect", "difference", "coverage", "rejection_rate"]
    return table.groupby("measure")[columns].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        study_directory = Path(directory) / "study"
        psychexp.init(study_directory, protocol="inversion", seed=1, say=lambda message: None)
        true_effects = get_true_effects(study_directory)
        tables = [simulate_contrasts(study_directory, seed) for seed in range(options.studies)]
    print(summarize_contrasts(pd.concat(tables), true_effects).round(3))


if __name__ == "__main__":
    main()
