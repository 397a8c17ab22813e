"""Custom representations, which the user supplies as a table, an array or a function."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.representations.images import Images
from psychexp.stimuli.feature_tables import read_features, read_image_names
from psychexp.stimuli.sets import StimulusSet
from psychexp.stimuli.training import TrainingSet

MAX_VALUE_COUNT = 250_000_000


def load_custom_features(
    source: Any,
    name: str,
    stimuli: StimulusSet,
    training: TrainingSet | None,
    say: Callable[[str], object],
) -> np.ndarray:
    """Return images × features: the study's images, then the training set's if `source` has them.

    Args:
        source: The path of a table or a .npy file, an array, or a function of the 8-bit sRGB
            images (images × rows × columns × 3).
        name: The representation's name, for error messages.
        stimuli: The study's stimuli.
        training: A separate training set.
        say: Receives warnings.
    """
    if isinstance(source, pd.DataFrame):
        raise UserError(
            f"{name}: a data frame's rows could be in any order. Save it as a table with a"
            " `stimulus` column and give the path, or give an array in the order of manifest.csv."
        )
    image_names = list(stimuli.manifest.stimulus)
    if training:
        image_names += list(training.source.manifest.stimulus)
    if callable(source):
        features = source(_stack_srgb_images(Images.from_stimulus_sets(stimuli, training)))
        return _validate_features(features, name, image_names, [len(image_names)])
    if not isinstance(source, Path):
        features = source
    elif source.suffix.lower() == ".npy":
        features = _read_array(source)
    else:
        features = _read_table(source, stimuli, training, say)
    return _validate_features(features, name, image_names, sorted({len(stimuli), len(image_names)}))


def _stack_srgb_images(images: Images) -> np.ndarray:
    stack = np.empty((*images.pixels.shape, 3), np.uint8)
    for index in range(len(images)):
        stack[index] = images.get_srgb_image(index)
    return stack


def _read_array(path: Path) -> np.ndarray:
    """Memory-map a .npy file, so that its size is checked before reading. This rejects pickles."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise UserError(
            f"{path} cannot be read as an array of numbers ({error}). Write it with numpy.save."
        ) from None


def _read_table(
    path: Path, stimuli: StimulusSet, training: TrainingSet | None, say: Callable[[str], object]
) -> np.ndarray:
    """Read the rows of the study's images, and of the training set's if the table has them all."""
    manifest = stimuli.manifest
    # A name that refers to two different images cannot select a row.
    if training and not training.list_name_collisions():
        combined_manifest = pd.concat([manifest, training.source.manifest])
        names = list(combined_manifest.stimulus)
        if set(map(str.casefold, names)) <= read_image_names(path, names):
            manifest = combined_manifest
    return read_features(path, list(manifest.stimulus), list(manifest.label), say)


def _validate_features(
    values: Any, name: str, image_names: list[str], allowed_row_counts: list[int]
) -> np.ndarray:
    """Return `values` as a finite, non-constant array (images × features), or raise a UserError."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise UserError(f"{name}: its rows differ in length. Give images × features.") from None
    if array.dtype.kind not in "biuf":
        raise UserError(f"{name} has dtype {array.dtype}. Give an array of real numbers.")
    if array.ndim < 2 or len(array) not in allowed_row_counts or array[0].size < 2:
        row_counts = " or ".join(map(str, allowed_row_counts))
        raise UserError(
            f"{name} has the shape {array.shape}. It needs {row_counts} rows,"
            " one for each image in the order of manifest.csv, and two or more features."
        )
    if array.size > MAX_VALUE_COUNT:
        raise UserError(
            f"{name} has {array.size:,} values, over the limit of {MAX_VALUE_COUNT:,}. Use fewer."
        )
    array = np.array(array, order="C").reshape(len(array), -1)
    is_finite = np.isfinite(array).all(axis=1)
    if not is_finite.all():
        invalid_names = [image_names[index] for index in np.flatnonzero(~is_finite)]
        raise UserError(
            f"{name} has NaN or infinite values for {format_list(invalid_names)}. Give every"
            " image a number for every feature."
        )
    if (array == array[0]).all():
        raise UserError(f"{name} is the same for every image. Check how it was computed.")
    return array
