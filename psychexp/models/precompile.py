"""Compile the rules' kernels in a second process, which leaves them in Numba's cache."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from psychexp.models.registry import RULES
from psychexp.models.space import build_pca_space
from psychexp.models.validation import cross_fit
from psychexp.seeds import make_rng


@contextmanager
def compile_in_background() -> Iterator[None]:
    """Run `compile_rules` in another process during the block. Its failure only loses time."""
    # -P keeps modules in the working directory from being imported.
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def compile_rules() -> None:
    """Fit each rule to a few points. The order is reversed, to meet an analysis halfway."""
    rng = make_rng(0, "compilation")
    labels = np.tile([-1.0, 1.0], 12)
    space = build_pca_space(rng.normal(size=(len(labels), 8)) + labels[:, None])
    for rule in reversed(RULES.values()):
        cross_fit([rule], space, labels, 2, rng)


if __name__ == "__main__":
    compile_rules()
