"""Metadata and files of the sets that are derived from another set: morphs and blends."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from psychexp.errors import UserError
from psychexp.files.atomic_write import write_table
from psychexp.formatting import format_list
from psychexp.stimuli.contact_sheet import CONTACT_SHEET, LANDMARK_SHEET_FILE_NAME
from psychexp.stimuli.metadata import StimulusSetMetadata
from psychexp.stimuli.names import MAX_CATEGORIES, normalize_names
from psychexp.stimuli.sets import SOURCE_DIRECTORY_NAME, StimulusSet

DEFAULT_REPEAT_COUNT = 4


def resolve_category_pair(
    requested_categories: Sequence[str] | None, categories: Sequence[str], source_path: Path
) -> tuple[str, str]:
    """Return the categories at the two ends of a continuum, spelt as in `categories`.

    Args:
        requested_categories: The value of --categories. It is required unless `categories` has two.
        categories: The source's categories. If there are fewer than two, any pair is accepted.
        source_path: The set or study, for messages.
    """
    category_list = format_list(categories, MAX_CATEGORIES)
    if requested_categories is None and len(categories) > 2:
        raise UserError(
            f"{source_path} has {len(categories)} categories ({category_list}), but a continuum"
            f" runs between two. Name them, as in --categories {categories[0]},{categories[1]}."
        )
    pair = normalize_names(
        categories if requested_categories is None else requested_categories, categories
    )
    if len(pair) != 2 or pair[0] == pair[1]:
        raise UserError(
            f"A continuum runs between two different categories; got {pair}. Give --categories A,B."
        )
    if len(categories) > 1 and not set(pair) <= set(categories):
        raise UserError(
            f"{source_path} has the labels {category_list}. Correct --categories {','.join(pair)}."
        )
    return pair[0], pair[1]


def derive_metadata(source: StimulusSet, **overrides: Any) -> StimulusSetMetadata:
    """Return the metadata of a set that is derived from `source`, with `overrides` applied."""
    defaults = {
        "synthetic": True,
        "conditions": (),
        "blend": None,
        "repeats": DEFAULT_REPEAT_COUNT,
        "identity_column": None,
        "person_column": None,
    }
    return source.metadata.model_copy(update=defaults | overrides)


def copy_source_set(
    source: StimulusSet, category_pair: Sequence[str] | None, directory: Path
) -> None:
    """Copy `source` into a subdirectory, as the training set of models and simulated observers.

    The landmark sheet is omitted, because it shows unmasked photos. So are the images of any
    categories besides `category_pair`, on which no model of the derived set may train.
    """
    manifest = source.manifest
    labels = set(manifest.label) - {""}
    if category_pair and len(labels) > 2:
        labels = set(normalize_names(category_pair, labels))
    is_included = manifest.label.isin(["", *labels])
    omitted_names = {LANDMARK_SHEET_FILE_NAME, *manifest.file[~is_included]}
    if not is_included.all():
        omitted_names |= {CONTACT_SHEET, "manifest.csv"}
    destination = directory / SOURCE_DIRECTORY_NAME
    destination.mkdir()
    for path in source.folder.iterdir():
        if path.is_file() and path.name not in omitted_names:
            shutil.copyfile(path, destination / path.name)
    if not is_included.all():
        write_table(destination / "manifest.csv", manifest[is_included])
