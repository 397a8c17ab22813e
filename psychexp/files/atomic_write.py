"""Atomic and durable writes: an operation either completes or leaves the previous files intact."""

from __future__ import annotations

import errno
import json
import math
import os
import shutil
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from psychexp.errors import UserError
from psychexp.files.text import FORMULA_PATTERN

if TYPE_CHECKING:
    import pandas as pd

TEMPORARY_SUFFIX = ".psychexp-draft"  # the suffix of every temporary file and staging directory
_UNSUPPORTED_ERRNOS = {
    errno.ENOTSUP,
    errno.EOPNOTSUPP,
    errno.EINVAL,
    errno.ENOTTY,
    errno.ENOSYS,
    errno.ENOLCK,
}
# File managers create these in any directory that they display.
_FILE_MANAGER_FILES = {".ds_store", ".localized", ".directory", "thumbs.db", "desktop.ini"}

_Move = tuple[Path, Path]  # source, destination


def _make_temporary_path(path: Path) -> Path:
    """Return a unique hidden path in the directory of `path`, from which a rename is atomic."""
    return path.with_name(f".{path.name[:60]}.{uuid.uuid4().hex[:8]}{TEMPORARY_SUFFIX}")


def remove_path(path: Path) -> None:
    """Delete the file, symbolic link or directory tree at `path`, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically as UTF-8 with line feeds, and create missing parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = _make_temporary_path(path)
    try:
        temporary_path.write_text(text, encoding="utf-8", newline="\n")
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def to_json_compatible(value: Any) -> Any:
    """Return `value` with NumPy values as built-in types, and non-finite floats as None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: to_json_compatible(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_compatible(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def write_json(path: Path, value: Any) -> None:
    """Write `value` atomically as indented JSON."""
    write_text(path, json.dumps(to_json_compatible(value), indent=2, ensure_ascii=False) + "\n")


def write_table(path: Path, table: pd.DataFrame, missing: str = "") -> None:
    """Write `table` atomically, as TSV if `path` ends in .tsv and as CSV otherwise.

    Missing values are written as `missing`. Text that a spreadsheet would evaluate as a formula
    gets a leading apostrophe.
    """
    table = table.copy(deep=False)
    text_columns = [name for name, dtype in table.dtypes.items() if dtype.kind == "O"]
    for name in text_columns:
        escaped_formulas = {
            value: f"'{value}"
            for value in table[name].unique()
            if isinstance(value, str) and FORMULA_PATTERN.match(value)
        }
        if escaped_formulas:
            table[name] = table[name].replace(escaped_formulas)
    table.columns = [f"'{name}" if FORMULA_PATTERN.match(name) else name for name in table.columns]
    separator = "\t" if path.suffix == ".tsv" else ","
    write_text(path, table.to_csv(index=False, sep=separator, na_rep=missing, lineterminator="\n"))


def is_file_manager_metadata(path: Path) -> bool:
    """Return whether `path` is a file manager's metadata file or a macOS resource fork."""
    return path.name.lower() in _FILE_MANAGER_FILES or path.name.startswith("._")


def require_empty_directory(directory: Path) -> None:
    """Raise `UserError` unless `directory` is absent, or empty apart from file manager metadata."""
    if not directory.exists():
        return
    if directory.is_file() or not all(map(is_file_manager_metadata, directory.iterdir())):
        raise UserError(f"{directory} already exists and is not empty. Name a new directory.")


@contextmanager
def stage_directory(target: Path, replace: Sequence[str] | None = None) -> Iterator[Path]:
    """Yield a staging directory whose files move into `target` only if the block succeeds.

    `target` must be absent or empty, unless `replace` lists the entries of it that are to be
    deleted. Its other files are not changed. If a move fails, all earlier moves are rolled back.
    """
    if replace is None:
        require_empty_directory(target)
    target = target.resolve()
    staging_directory = _make_temporary_path(target)
    backup_directory = _make_temporary_path(target)
    staging_directory.mkdir(parents=True)
    completed_moves: list[_Move] = []
    try:
        yield staging_directory
        moves = [
            (target / name, backup_directory / name)
            for name in replace or ()
            if (target / name).exists()
        ]
        moves += _plan_merge(staging_directory, target)
        _require_no_overwrite(moves)
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            source.rename(destination)
            completed_moves.append((source, destination))
    except BaseException:
        # Windows refuses to move a file that a spreadsheet has open.
        for source, destination in reversed(completed_moves):
            destination.rename(source)
        raise
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
        shutil.rmtree(backup_directory, ignore_errors=True)


def _plan_merge(source: Path, destination: Path) -> list[_Move]:
    """Return the fewest moves that merge the directory `source` into `destination`."""
    if not (source.is_dir() and destination.is_dir()):
        return [(source, destination)]
    moves = []
    for entry in sorted(source.iterdir()):
        moves += _plan_merge(entry, destination / entry.name)
    return moves


def _require_no_overwrite(moves: list[_Move]) -> None:
    """Raise `UserError` if a destination exists and is not the source of another move."""
    sources = {source for source, _ in moves}
    conflicts = {destination for _, destination in moves if destination.exists()} - sources
    if conflicts:
        raise UserError(
            f"{min(conflicts)} would be overwritten. Move it, or name another directory."
        )


@contextmanager
def suppress_unsupported_call() -> Iterator[None]:
    """Suppress the error of a system call that the file system, such as a network share, lacks."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise


def sync_descriptor(descriptor: int) -> None:
    """Block until the data written to the file `descriptor` are on the storage medium."""
    os.fsync(descriptor)
    if sys.platform == "darwin":  # where fsync only reaches the drive's cache
        import fcntl

        with suppress_unsupported_call():
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def sync_file(path: Path) -> None:
    """Flush the closed file at `path` from the operating system's cache."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory`, so that a new file's name survives a power failure.

    Windows journals directory entries, and needs no such call.
    """
    if os.name != "posix":
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with suppress_unsupported_call():
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
