"""Directories that are built once in a test run, and that all xdist workers then read."""

import os
import shutil

from filelock import FileLock


def get_run_directory(tmp_path_factory):
    """Return the temporary directory that all workers of this run share."""
    base_directory = tmp_path_factory.getbasetemp()
    return base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory


def build_shared_directory(tmp_path_factory, name, build):
    """Return the shared directory `name`. The first worker creates it by calling `build(path)`."""
    directory = get_run_directory(tmp_path_factory) / "shared-fixtures" / name
    directory.parent.mkdir(exist_ok=True)
    completion_marker = directory.with_name(f"{name}.complete")
    with FileLock(directory.with_name(f"{name}.lock")):
        if not completion_marker.exists():
            shutil.rmtree(directory, ignore_errors=True)
            build(directory)
            completion_marker.touch()
    return directory
