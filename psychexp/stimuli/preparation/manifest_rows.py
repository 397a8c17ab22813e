"""Name and label the photos of a new set, from a table or from their subdirectories."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.text import check_name
from psychexp.formatting import format_list
from psychexp.stimuli.names import MAX_CATEGORIES
from psychexp.stimuli.preparation import annotations


def build_manifest_rows(
    photo_directory: Path,
    paths: list[Path],
    labels_path: Path | None,
    say: Callable[[str], object],
    identity_column: str | None,
) -> pd.DataFrame:
    """Return each photo's name, label and identity, and the other columns of the labels table.

    Without a table, 2 to MAX_CATEGORIES subdirectories that hold all the photos give the labels.
    """
    directory_labels = None if labels_path else _get_directory_labels(photo_directory, paths, say)
    names = [annotations.extract_image_name(path.name) for path in paths]
    if directory_labels and _find_duplicate_names(names):
        names = [f"{label}-{name}" for label, name in zip(directory_labels, names, strict=True)]
    names = [
        check_name(name, f"{path}: the image name") for name, path in zip(names, paths, strict=True)
    ]
    if duplicate_names := _find_duplicate_names(names):
        raise UserError(
            f"{photo_directory}: more than one image is called {format_list(duplicate_names)}."
            " Rename them."
        )
    rows = annotations.read_labels(labels_path, names, photo_directory, say, identity_column)
    if directory_labels:
        context = f"{photo_directory}: the directory"
        rows["label"] = [check_name(label, context) for label in directory_labels]
        label_counts = [f"{label} ({count})" for label, count in Counter(rows.label).items()]
        say(f"The labels are the folders' names: {format_list(label_counts, MAX_CATEGORIES)}.")
    label_count = len(set(rows.label) - {""})
    if label_count > MAX_CATEGORIES:
        say(
            f"{labels_path} has {label_count} different labels, but a study has at most"
            f" {MAX_CATEGORIES} categories. Merge or clear labels in manifest.csv before `init`."
        )
    return rows


def _get_directory_labels(
    photo_directory: Path, paths: list[Path], say: Callable[[str], object]
) -> list[str] | None:
    """Return each photo's top-level subdirectory, or None unless there are 2 to MAX_CATEGORIES."""
    relative_parts = [path.relative_to(photo_directory).parts for path in paths]
    if any(len(parts) < 2 for parts in relative_parts):
        return None
    labels = [parts[0] for parts in relative_parts]
    directory_count = len(set(labels))
    if directory_count > MAX_CATEGORIES:
        say(
            f"{photo_directory} has {directory_count} subfolders, but a study has at most"
            f" {MAX_CATEGORIES} categories, so the set has no labels. Give them with --labels."
        )
    return labels if 2 <= directory_count <= MAX_CATEGORIES else None


def _find_duplicate_names(names: list[str]) -> list[str]:
    """Return the casefolded names that occur more than once."""
    return [name for name, count in Counter(map(str.casefold, names)).items() if count > 1]
