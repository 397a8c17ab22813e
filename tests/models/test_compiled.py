"""The elementary functions of the kernels, and compilation without a cache directory."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import psychexp
from psychexp.compiled import logarithm, negative_exp, negative_exp_float32, take_submatrix


def test_negative_exponential_matches_numpy_in_both_precisions():
    t = np.concatenate([np.linspace(0, 700, 5001), np.logspace(-12, 0, 200)])
    np.testing.assert_allclose([negative_exp(value) for value in t], np.exp(-t), rtol=2e-15)
    t = t[t < 80].astype(np.float32)
    np.testing.assert_allclose([negative_exp_float32(value) for value in t], np.exp(-t), rtol=5e-7)


def test_logarithm_matches_numpy():
    x = np.concatenate([np.logspace(-300, 300, 2001), np.linspace(0.5, 3, 2001)])
    np.testing.assert_allclose([logarithm(value) for value in x], np.log(x), rtol=1e-15, atol=1e-17)


def test_submatrix_equals_numpy_indexing():
    matrix = np.arange(36.0).reshape(6, 6)
    rows = np.array([4, 0])
    columns = np.array([1, 5, 1])
    np.testing.assert_array_equal(
        take_submatrix(matrix, rows, columns), matrix[np.ix_(rows, columns)]
    )


def test_kernels_run_without_a_writable_cache_directory(tmp_path):
    package_copy = shutil.copytree(
        Path(psychexp.__file__).parent,
        tmp_path / "psychexp",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    # A file at a directory's path makes it unwritable, even for an administrator.
    home_directory = tmp_path / "home"
    home_directory.touch()
    for init_file in list(package_copy.rglob("__init__.py")):
        init_file.with_name("__pycache__").touch()
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("NUMBA")
    }
    environment["HOME"] = str(home_directory)
    environment["XDG_CACHE_HOME"] = str(home_directory)
    environment["PYTHONPATH"] = str(tmp_path)
    script = (
        "import numpy as np; from psychexp import compiled; import psychexp.models.registry;"
        f"submatrix = compiled.{take_submatrix.__name__}(np.eye(2), np.arange(2), np.arange(2));"
        "print(compiled.__file__, submatrix.sum())"
    )
    process = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert process.stdout.strip() == f"{package_copy / 'compiled.py'} 2.0", process.stderr
