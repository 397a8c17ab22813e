"""The locations of pretrained model files: `$PSYCHEXP_MODELS` and the download cache."""

import hashlib
import os
from pathlib import Path

from platformdirs import user_cache_path


def get_cache_directory() -> Path:
    """Return `$PSYCHEXP_CACHE`, or the platform's cache directory for psychexp."""
    return Path(os.environ.get("PSYCHEXP_CACHE") or user_cache_path("psychexp")).expanduser()


def has_checksum(path: Path, size_bytes: int, sha256: str) -> bool:
    """Return whether `path` is a readable file with this size and hexadecimal SHA-256."""
    try:
        if path.stat().st_size != size_bytes:
            return False
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == sha256
    except OSError:
        return False


def find_local_model(size_bytes: int, sha256: str) -> Path | None:
    """Return a file below `$PSYCHEXP_MODELS` with this size and SHA-256, whatever its name."""
    models_directory = os.environ.get("PSYCHEXP_MODELS")
    if not models_directory:
        return None
    for parent, _, file_names in os.walk(Path(models_directory).expanduser(), followlinks=True):
        for file_name in file_names:
            path = Path(parent, file_name)
            if has_checksum(path, size_bytes, sha256):
                return path
    return None
