"""Convert the logged references to images into stimulus names."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

import pandas as pd

from psychexp.files.numbers import MISSING_VALUE_TEXTS, normalize_integer
from psychexp.importing.log import Log
from psychexp.importing.mapping.column_mapping import map_unique_values
from psychexp.importing.mapping.image_names import extract_image_source
from psychexp.protocol.tasks import IMAGE_SEPARATOR, split_display
from psychexp.stimuli.preparation.annotations import extract_image_name


def read_stimulus_names(log: Log) -> pd.Series:
    """Return each row's stimulus. The images of one display are joined by `IMAGE_SEPARATOR`."""
    cells = log.get_cells("stimulus")
    if log.mapping.display_columns:
        names = name_display_images(log)
        return map_unique_values(cells, lambda cell: rename_images(cell, names))
    return map_unique_values(cells, _name_images(set(cells.tolist())).get)


def name_display_images(log: Log) -> dict[str, str]:
    """Return the stimulus name of each reference in a log with several images on a trial."""
    names = _name_images(list_images(log.get_cells("stimulus")))
    return {reference: normalize_integer(name) for reference, name in names.items()}


def list_images(displays: pd.Series) -> list[str]:
    """Return the distinct images of `displays`."""
    return list(dict.fromkeys(split_display(IMAGE_SEPARATOR.join(displays.unique()))))


def rename_images(display: str, names: Mapping[str, str]) -> str:
    """Replace each image of `display` with its entry in `names`, and omit empty positions."""
    return IMAGE_SEPARATOR.join(filter(None, map(names.get, split_display(display))))


def split_image_path(cell: str) -> tuple[str, str]:
    """Return the names of an image's directory and of the image. Other HTML is its own name."""
    text = extract_image_source(cell)
    if "<" in text:
        return "", text
    if text.casefold() in MISSING_VALUE_TEXTS:
        return "", ""
    components = re.split(r"[/\\]+", text)
    directory = components[-2] if len(components) > 1 else ""
    return directory, extract_image_name(text)


def _name_images(references: Collection[str]) -> dict[str, str]:
    """Return each image's name, as DIRECTORY/NAME if the name occurs in several directories."""
    paths = {reference: split_image_path(reference) for reference in references}
    directory_counts = Counter(name for _, name in set(paths.values()))
    return {
        reference: f"{directory}/{name}" if directory_counts[name] > 1 else name
        for reference, (directory, name) in paths.items()
    }
