"""The CPU time of reading a feature table with all its checks, against `pandas.read_csv` alone.

python benchmarks/feature_tables.py
"""

import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from psychexp.stimuli.feature_tables import read_features

FEATURE_COUNT = 4096
# The number of rows, the data type, the separator and the decimal mark.
CASES = (
    (200, "float64", ",", "."),
    (200, "float32", ",", "."),
    (200, "float32", ";", ","),
    (2000, "float32", ",", "."),
)


def measure_cpu_s(job: Callable[[], object]) -> float:
    """Return the least CPU time of three runs."""
    return min(timeit.repeat(job, timer=time.process_time, number=1, repeat=3))


def compare_readers(path: Path) -> None:
    print("| Feature table | pandas (CPU s) | psychexp | Ratio |\n|---|--:|--:|--:|")
    for row_count, dtype, separator, decimal in CASES:
        names = [f"face{index}" for index in range(row_count)]
        labels = ["a", "b"] * (row_count // 2)
        values = np.random.default_rng(0).normal(size=(row_count, FEATURE_COUNT)).astype(dtype)
        table = pd.DataFrame(values, pd.Index(names, name="stimulus")).add_prefix("x")
        table.to_csv(path, sep=separator, decimal=decimal)
        pandas_s = measure_cpu_s(partial(pd.read_csv, path, sep=separator, decimal=decimal))
        psychexp_s = measure_cpu_s(partial(read_features, path, names, labels))
        title = f"{row_count:,} × {FEATURE_COUNT:,}, {dtype}, decimal mark {decimal!r}"
        print(f"| {title} | {pandas_s:.2f} | {psychexp_s:.2f} | {psychexp_s / pandas_s:.1f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        compare_readers(Path(directory) / "features.csv")
