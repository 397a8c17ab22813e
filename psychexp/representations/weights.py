"""Fetch a network's weights from `$PSYCHEXP_MODELS`, the Hugging Face cache, or the hub."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from psychexp.errors import UnavailableError
from psychexp.files.model_cache import find_local_model, has_checksum

_METADATA_TIMEOUT_S = 10


@dataclass(frozen=True)
class HubFile:
    """A file in a pinned revision of a Hugging Face repository."""

    repository: str
    revision: str
    name: str
    size_bytes: int
    sha256: str

    def fetch(self) -> Path:
        """Return the path of a copy with the expected checksum, and download it if necessary.

        Raises `UnavailableError` if the download fails or has another checksum.
        """
        if local_path := find_local_model(self.size_bytes, self.sha256):
            return local_path
        try:
            return self._fetch_from_hub()
        # The client's errors share no base class, and they differ between its versions.
        except Exception as error:
            raise UnavailableError(self._format_download_error(error)) from None

    def _matches_checksum(self, path: Path) -> bool:
        return has_checksum(path, self.size_bytes, self.sha256)

    def _fetch_from_hub(self) -> Path:
        """Return a valid copy from the hub's cache, or else download one into that cache."""
        import huggingface_hub as hub

        cached_path = hub.try_to_load_from_cache(self.repository, self.name, revision=self.revision)
        if isinstance(cached_path, str) and self._matches_checksum(Path(cached_path)):
            return Path(cached_path)
        # Without a connection the download retries for a long time. This request fails at once.
        url = hub.hf_hub_url(self.repository, self.name, revision=self.revision)
        hub.get_hf_file_metadata(url, token=False, timeout=_METADATA_TIMEOUT_S)
        size_mb = self.size_bytes / 1e6
        print(f"Downloading {self.repository} ({size_mb:.0f} MB), once.", file=sys.stderr)
        path = hub.hf_hub_download(
            self.repository,
            self.name,
            revision=self.revision,
            token=False,
            force_download=isinstance(cached_path, str),
        )
        if not self._matches_checksum(Path(path)):
            raise ValueError("the downloaded file has the wrong checksum")
        return Path(path)

    def _format_download_error(self, error: Exception) -> str:
        """Return a message with the cause of `error`, and how to install the weights offline."""
        error_text = str(error).strip() or type(error).__name__
        cause = error_text.splitlines()[0].rstrip(".")
        sentences = [f"The weights of {self.repository} could not be downloaded ({cause})."]
        if model_directory := os.environ.get("PSYCHEXP_MODELS"):
            sentences.append(f"No file in {model_directory} has their checksum.")
        sentences.append(
            f"Run this again online, or put https://huggingface.co/{self.repository}/resolve/"
            f"{self.revision}/{self.name} in a folder and set PSYCHEXP_MODELS to that folder."
        )
        return " ".join(sentences)
