"""A disk cache of arrays, keyed by a hash of everything that they depend on.

An entry cannot become stale, since different inputs or different code give a different key.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save

Arrays = Sequence[np.ndarray]
SUBJECT_DATA_NAMESPACE = "subjects"  # the namespace of every entry that is computed from responses
_CHECKSUM_BYTES = 32
_NUMERICAL_LIBRARIES = (
    "numba",
    "numpy",
    "opencv-python-headless",
    "pandas",
    "pillow",
    "scikit-learn",
    "scipy",
)


def hash_inputs(*inputs: object) -> str:
    """Return the hexadecimal SHA-256 of `inputs`: arrays by content, other values by `repr`."""
    hasher = hashlib.sha256()
    for value in inputs:
        if not isinstance(value, np.ndarray):
            hasher.update(f"{value!r}\0".encode())
        elif value.dtype.hasobject:
            hasher.update(f"{value.tolist()!r}\0".encode())
        else:
            hasher.update(f"{value.dtype}{value.shape}".encode())
            hasher.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
    return hasher.hexdigest()


@cache
def get_code_version() -> str:
    """Return a hash of the package's source code and of the numerical libraries' versions.

    The source is hashed because a checkout changes without a new version number.
    """
    source_paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    source_hash = hashlib.sha256(b"".join(map(Path.read_bytes, source_paths))).digest()
    library_versions = map(metadata.version, _NUMERICAL_LIBRARIES)
    return hash_inputs(*library_versions, source_hash)


def read_entry(path: Path) -> list[np.ndarray] | None:
    """Return the arrays of the entry at `path`, or None if it is absent, truncated or corrupt."""
    with suppress(OSError), path.open("rb") as file:
        checksum = file.read(_CHECKSUM_BYTES)
        content = file.read()
        if checksum == _compute_checksum(path, content):
            arrays = load(content)
            return [arrays[str(index)] for index in range(len(arrays))]
    return None


def write_entry(path: Path, arrays: Arrays) -> None:
    """Write a checksum and then `arrays` in the safetensors format."""
    content = save({str(index): np.array(array, order="C") for index, array in enumerate(arrays)})
    with suppress(OSError):  # a full disk or a read-only directory only causes a cache miss
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines([_compute_checksum(path, content), content])


def _compute_checksum(path: Path, content: bytes) -> bytes:
    content_digest = hashlib.sha256(content).digest()
    return hashlib.sha256(path.name.encode() + content_digest).digest()


@dataclass
class _DiskCache:
    """A cache directory, with a subdirectory for each namespace."""

    directory: Path
    # The file names of the entries that were requested, by namespace.
    used_names: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def prune_unused(self) -> None:
        """Delete the entries that were not requested, in the namespaces that were used."""
        for namespace, names in self.used_names.items():
            with suppress(OSError):
                for path in (self.directory / namespace).iterdir():
                    if path.name not in names:
                        path.unlink()


_active_cache: ContextVar[_DiskCache | None] = ContextVar("cache", default=None)


@contextmanager
def use_cache(directory: Path, prune_unused: bool = True) -> Iterator[None]:
    """Enable the cache in `directory` within the block. Outside such a block nothing is cached.

    By default, a block that succeeds deletes the unused entries of the namespaces that it used.
    """
    disk_cache = _DiskCache(directory)
    token = _active_cache.set(disk_cache)
    try:
        yield
    finally:
        _active_cache.reset(token)
    if prune_unused:
        disk_cache.prune_unused()


def load_or_compute_batch(
    namespace: str, keys: Sequence[str], compute: Callable[[list[int]], Sequence[Arrays]]
) -> list[Arrays]:
    """Return the arrays of each of `keys`, and compute and store those that are not cached.

    `compute` receives the indices of the keys without an entry, and returns the arrays of each.
    """
    disk_cache = _active_cache.get()
    if disk_cache is None:
        all_indices = list(range(len(keys)))
        return list(compute(all_indices))
    paths = [
        disk_cache.directory / namespace / hash_inputs(get_code_version(), key)[:40] for key in keys
    ]
    disk_cache.used_names[namespace].update(path.name for path in paths)
    entries = {}
    missing_indices = []
    for index, path in enumerate(paths):
        entry = read_entry(path)
        if entry is None:
            missing_indices.append(index)
        else:
            entries[index] = entry
    if missing_indices:
        for index, arrays in zip(missing_indices, compute(missing_indices), strict=True):
            write_entry(paths[index], arrays)
            entries[index] = list(arrays)
    return [entries[index] for index in range(len(keys))]


def load_or_compute(
    namespace: str, inputs: Sequence[object], compute: Callable[[], Arrays]
) -> Arrays:
    """Return the result of `compute`, from the cache if it has an entry for `inputs`."""
    if _active_cache.get() is None:
        return compute()
    return load_or_compute_batch(namespace, [hash_inputs(*inputs)], lambda _: [compute()])[0]
