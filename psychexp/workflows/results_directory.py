"""A directory of results, which only the same command replaces, and only when it has finished."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from psychexp.analysis.results import (
    ARRAY_DIRECTORIES,
    PHASES_DIRECTORY,
    SUBPLOTS_DIRECTORY,
    Results,
)
from psychexp.errors import UserError
from psychexp.files.atomic_write import stage_directory, write_json, write_table

if TYPE_CHECKING:
    from psychexp.report.page import Page

_SUBPLOT_PATTERN = f"figures/{SUBPLOTS_DIRECTORY}/*-*.*"
_COMMANDS_BY_SUMMARY_KEY = {"verdict": "analyze", "recovery": "recover", "conditions": "categorize"}
_COMMANDS_BY_STUDY_DIRECTORY = {"results": "analyze", "recovery": "recover"}


def _identify_command(summary: Mapping[str, Any]) -> str | None:
    """Return the command that wrote `summary`, from a key that only its summaries have."""
    commands = (command for key, command in _COMMANDS_BY_SUMMARY_KEY.items() if key in summary)
    return next(commands, None)


def read_previous_run(directory: Path) -> tuple[str | None, list[str]]:
    """Return the command that owns `directory`, and the relative paths of the files it wrote."""
    owner = None
    names: set[str] = set()
    array_patterns = [f"{name}/*.npy" for name in ARRAY_DIRECTORIES]
    if (directory.resolve().parent / "protocol.toml").exists():
        owner = _COMMANDS_BY_STUDY_DIRECTORY.get(directory.resolve().name)
    with suppress(OSError, ValueError, KeyError, TypeError):
        summary = json.loads((directory / "summary.json").read_bytes())
        names = set(summary["files"])
        owner = _identify_command(summary)
    if owner == "analyze" and not names and directory.exists():
        # The list of files is lost, and the tables may still hold trials.
        from psychexp.analysis.pipeline import list_output_names

        names = {"summary.json", "report.html"}
        for template in ("tables/{}.csv", "figures/{}.png", "figures/{}.pdf"):
            names |= set(map(template.format, list_output_names()))
        phase_names = [path.name for path in directory.glob(f"{PHASES_DIRECTORY}/*")]
        names |= {f"{PHASES_DIRECTORY}/{phase}/{name}" for phase in phase_names for name in names}
        for pattern in (*array_patterns, _SUBPLOT_PATTERN):
            paths = [*directory.glob(pattern), *directory.glob(f"{PHASES_DIRECTORY}/*/{pattern}")]
            names |= {path.relative_to(directory).as_posix() for path in paths}
    # Only paths that exist below the directory count, whatever the list says.
    patterns = ["*", "tables/*", "figures/*", _SUBPLOT_PATTERN, *array_patterns]
    patterns += [f"{PHASES_DIRECTORY}/*/{pattern}" for pattern in patterns]
    paths = [path for pattern in patterns for path in directory.glob(pattern)]
    return owner, sorted(names & {path.relative_to(directory).as_posix() for path in paths})


def list_replaceable_files(directory: Path, command: str | None) -> list[str]:
    """Return the previous run's files, or raise `UserError` if another command owns them."""
    if directory.is_file():
        raise UserError(f"{directory} is a file. Name a directory for the results.")
    owner, files = read_previous_run(directory)
    if owner not in (None, command):
        raise UserError(
            f"{directory} is for the results of `psychexp {owner}`, which `{command}` does not"
            " replace. Move that directory, or name another."
        )
    return files


def write_results(
    results: Results, directory: Path, page: Page | None, jobs: int | None = None
) -> None:
    """Replace the previous run in `directory` by the tables, summary.json and any report."""
    previous_files = list_replaceable_files(directory, _identify_command(results.summary))
    with stage_directory(directory, previous_files) as staging_directory:
        _write_files(results, staging_directory, page, jobs)
    results.replaced = previous_files


def _write_files(results: Results, directory: Path, page: Page | None, jobs: int | None) -> None:
    """Write `results` to an empty `directory`, and each further task's to a subdirectory."""
    for name, phase_results in results.phases.items():
        phase_page = page.phases[name] if page else None
        _write_files(phase_results, directory / PHASES_DIRECTORY / name, phase_page, jobs)
    for name, table in results.tables.items():
        write_table(directory / "tables" / f"{name}.csv", table)
    for name, array in results.arrays.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(directory / name, array)
    if page:
        from psychexp.report.page import write_page

        write_page(page, results, directory, jobs)
    paths = filter(Path.is_file, directory.rglob("*.*"))
    files = sorted(path.relative_to(directory).as_posix() for path in paths)
    summary = {
        **results.summary,
        "problems": results.problems,
        "omitted": results.omitted,
        "files": [*files, "summary.json"],
    }
    write_json(directory / "summary.json", summary)
