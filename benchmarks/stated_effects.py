"""Measure the bias and the coverage of stated effects in each task, and the time of `recover`.

python benchmarks/stated_effects.py [--studies 40] [--subjects 24] [--jobs 1]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from measurement import ROOT

import psychexp

sys.path.insert(0, str(ROOT / "tests"))
from support.task_designs import IMAGE_COUNT, write_protocol

EFFECTS = [
    ("three categories", {"accuracy": -0.1, "accuracy_sd": 0.04, "rt_ms": 60, "rt_ms_sd": 30}),
    ("go/no-go", {"d_prime": -0.6, "d_prime_sd": 0.2, "criterion": 0.2, "rt_ms": 60}),
    ("go/no-go", {"d_prime": 0.6}),
    ("same/different", {"d_prime": -0.8, "d_prime_sd": 0.3}),
    ("match to sample", {"accuracy": 0.08}),
    ("rating", {"rating": 1, "rating_sd": 0.5}),
    ("similarity", {"rating": -0.5}),
]


def measure_effect(
    study: Path, task_name: str, effect: dict[str, float], arguments: argparse.Namespace
) -> pd.DataFrame:
    """Return the rows of `contrast_power` that have a stated effect, and the time of one study."""
    write_protocol(study / "protocol.toml", task_name, simulated={"side": {"down": effect}})
    start_s = time.perf_counter()
    results = psychexp.recover(
        study, arguments.subjects, arguments.studies, "contrasts", jobs=arguments.jobs, report=False
    )
    elapsed_s = time.perf_counter() - start_s
    table = results.tables["contrast_power"].query("factor == 'side'").dropna(subset="coverage")
    table = table[["measure", "stated", "difference", "coverage", "power"]]
    return table.assign(task=task_name, s_per_study=elapsed_s / arguments.studies)


def main() -> None:
    """Print a row for each stated effect."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=40)
    parser.add_argument("--subjects", type=int, default=24)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        stimuli = psychexp.generate_stimuli(Path(directory, "set"), IMAGE_COUNT, recipe="families")
        study = psychexp.init(Path(directory, "study"), stimuli.folder, "multi-category", seed=0)
        tables = [measure_effect(study, *entry, arguments) for entry in EFFECTS]
    print(pd.concat(tables).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
