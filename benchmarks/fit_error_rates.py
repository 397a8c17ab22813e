"""Measure the error rates of the M-ratio, diffusion fits and errors to criterion, in simulation.

python benchmarks/fit_error_rates.py [m_ratio] [diffusion] [learning] [--studies N] [--seed 1]
"""

import argparse
import sys

import numpy as np
import pandas as pd
from measurement import ROOT
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(ROOT / "tests"))
from support.fit_claims import check_diffusion, check_learning, check_m_ratio

M_RATIO_DESIGNS = [
    {"d_primes": [1.5], "trials_per_level": 200},
    {"d_primes": [0.5, 3], "trials_per_level": 150},
    {"d_primes": [0.3, 1, 1.7, 2.5], "trials_per_level": 100, "m_ratio": 0.6},
    {"d_primes": [0.6, 1.5, 2.5], "trials_per_level": 40, "m_ratio": 0.6},
    {"d_primes": [3.2], "trials_per_level": 150},
]
DIFFUSION_DESIGNS = [{"subject_count": 8}, {"subject_count": 8, "guess_rate": 0.12}]
LEARNING_DESIGNS = [
    {"mean_blocks": (4, 7)},
    {"mean_blocks": (5, 5), "sizes": (8, 20)},
    {"mean_blocks": (4, 7), "criterion": (1, 0.85), "max_blocks": 20},
    {"mean_blocks": (4, 7), "criterion": (2, 0.9), "max_blocks": 25, "dropout_rates": (0.01, 0.01)},
    {"mean_blocks": (4, 7), "max_blocks": 10},
    {"mean_blocks": (5, 5), "max_blocks": 12, "dropout_rates": (0, 0.06)},
]
# The function that checks one study, the designs, and the default number of studies of each.
SUITES = {
    "m_ratio": (check_m_ratio, M_RATIO_DESIGNS, 400),
    "diffusion": (check_diffusion, DIFFUSION_DESIGNS, 100),
    "learning": (check_learning, LEARNING_DESIGNS, 250),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES))
    parser.add_argument("--studies", type=int)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for suite_name in options.suites:
        check_study, designs, default_study_count = SUITES[suite_name]
        study_count = options.studies or default_study_count
        for design_index, design in enumerate(designs):
            rng = np.random.default_rng([options.seed, design_index])
            outcomes = [check_study(rng, **design) for _ in range(study_count)]
            means = pd.DataFrame(outcomes).astype(float).mean().round(3)
            print(suite_name, design, means.to_dict(), sep="\n  ", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
