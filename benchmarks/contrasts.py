"""Measure the error rates and power of the tests of conditions, in simulated studies.

python benchmarks/contrasts.py [null] [power] [categories] [--studies 1000] [--seed 1]
    [--match REGEX]
"""

import argparse
import re
import sys

import pandas as pd
from measurement import ROOT
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(ROOT / "tests"))
from support.category_intervals import CATEGORY_CASES, measure_category_coverage
from support.error_rates import EFFECT_CASES, NULL_CASES, measure_rates

SUITES = {"null": NULL_CASES, "power": EFFECT_CASES}
LEGEND = "% rejected by the primary test / by subject, and % of intervals that cover"


def format_rates(case_name: str, rates: pd.DataFrame) -> str:
    """Return one line with the percentages of each measure, in the order of `LEGEND`."""
    percentages = 100 * rates
    cells = [
        f"{row.Index} {row.primary:.1f} / {row.by_subject:.1f}, {row.covered:.1f}"
        for row in percentages.itertuples()
    ]
    return " | ".join([case_name, *cells])


def print_category_coverage(study_count: int, seed: int) -> None:
    """Print how often the intervals of category_scores.csv contain the true value."""
    print("categories: % of intervals that cover")
    for case_name, options in CATEGORY_CASES.items():
        percentages = 100 * measure_category_coverage(options, study_count, seed)
        print(case_name, *(f"{name} {value:.1f}" for name, value in percentages.items()), sep=" | ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=[*SUITES, "categories"])
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--match", default="", help="Run only the designs whose name matches.")
    options = parser.parse_args()
    for suite_name in options.suites:
        if suite_name == "categories":
            print_category_coverage(options.studies, options.seed)
            continue
        print(f"{suite_name}: {LEGEND}")
        for case_index, (case_name, case) in enumerate(SUITES[suite_name].items()):
            if not re.search(options.match, case_name):
                continue
            seed = 1000 * options.seed + case_index
            rates = measure_rates(case, options.studies, seed)
            print(format_rates(case_name, rates), flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
