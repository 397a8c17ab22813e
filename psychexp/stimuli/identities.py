"""Give all copies of an image one identity and one label, so that none leaks across folds."""

from collections.abc import Iterable, Sequence

import numpy as np

from psychexp.errors import UserError
from psychexp.files.text import compute_sha256
from psychexp.formatting import format_list
from psychexp.stimuli.names import normalize_case


def compute_fingerprint(pixels: np.ndarray) -> str:
    """Return a hash of the pixels that is the same for grey and RGB, and for 8 and 16 bits."""
    if pixels.ndim == 3 and all(
        np.array_equal(pixels[..., 0], pixels[..., channel]) for channel in (1, 2)
    ):
        pixels = pixels[..., 0]
    if pixels.dtype == np.uint16 and not (pixels % 257).any():
        pixels = (pixels // 257).astype(np.uint8)
    return f"{pixels.shape} {compute_sha256(pixels.tobytes())}"


def fill_identities(values: Iterable[str], image_names: Iterable[str]) -> list[str]:
    """Return a column's values as identities. An empty cell takes its image's name."""
    return [value or name for value, name in zip(normalize_case(values), image_names, strict=True)]


def merge_identities(identities: Iterable[str], fingerprints: Iterable[str]) -> list[str]:
    """Merge the identities that share a fingerprint, directly or transitively (union-find).

    Return one identity for each image. Merged identities take the name that occurs first.
    """
    identities = list(identities)
    unique_identities = list(dict.fromkeys(identities))
    index_by_identity = {identity: index for index, identity in enumerate(unique_identities)}
    parent_indices = list(range(len(unique_identities)))

    def find_root(identity: str) -> int:
        index = index_by_identity[identity]
        while parent_indices[index] != index:
            index = parent_indices[index]
        return index

    identity_by_hash: dict[str, str] = {}
    for identity, image_hash in zip(identities, fingerprints, strict=True):
        first_identity = identity_by_hash.setdefault(image_hash, identity)
        roots = (find_root(identity), find_root(first_identity))
        parent_indices[max(roots)] = min(roots)
    return [unique_identities[find_root(identity)] for identity in identities]


def check_label_conflicts(
    names: Iterable[str], labels: Iterable[str], fingerprints: Sequence[str], source: object
) -> None:
    """Raise a UserError that names `source` if two copies of an image have different labels."""
    first_by_hash: dict[str, tuple[str, str]] = {}
    conflicts = []
    for name, label, image_hash in zip(names, labels, fingerprints, strict=True):
        if not label:
            continue
        first_name, first_label = first_by_hash.setdefault(image_hash, (name, label))
        if first_label != label:
            conflicts.append(f"{first_name} ({first_label}) and {name} ({label})")
    if conflicts:
        raise UserError(
            f"{source}: the same image has two labels: {format_list(conflicts)}. "
            "Correct the wrong label, or take that copy out."
        )
