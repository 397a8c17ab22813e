"""The official BIDS validator."""

import json
import shutil
import subprocess

import pytest


def assert_valid_bids(directory):
    """Assert that the BIDS validator finds no error in `directory`."""
    if not shutil.which("bids-validator-deno"):
        pytest.skip("needs bids-validator-deno")
    command = ["bids-validator-deno", "--json", directory]
    process = subprocess.run(command, capture_output=True, text=True)
    issues = json.loads(process.stdout)["issues"]["issues"]
    assert [issue for issue in issues if issue["severity"] == "error"] == []
