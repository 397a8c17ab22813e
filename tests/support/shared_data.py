"""Access to real data and other programs' reference values, stored outside the repository."""

import json
import os
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
SHARED_DIRECTORY = Path(os.environ.get("PSYCHEXP_SHARED", REPOSITORY_ROOT.parent / "shared"))


def require_shared_path(relative_path):
    """Return `relative_path` in the shared directory, or skip the test if it does not exist."""
    path = SHARED_DIRECTORY / relative_path
    if not path.exists():
        pytest.skip(f"needs {relative_path} in ../shared or $PSYCHEXP_SHARED")
    return path


def load_oracle(name):
    """Return the reference values in oracles/`name`.json, or skip the test if it is missing."""
    return json.loads(require_shared_path(f"oracles/{name}.json").read_text())
