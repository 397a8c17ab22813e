"""Make a stimulus set from finished images, whose pixels are not changed or rescaled."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from psychexp.errors import UserError
from psychexp.files.images import read_image
from psychexp.formatting import format_list
from psychexp.parallel import map_in_threads
from psychexp.stimuli.duplicates import make_thumbnail
from psychexp.stimuli.metadata import StimulusSetMetadata
from psychexp.stimuli.sets import CODEC_NOISE_LEVELS, StimulusSet, write_set

MAX_SIZE_PX = 2048  # of a side of any stimulus
MAX_GREY_CHANNEL_RANGE = 2  # levels between the channels, which a codec or a profile can cause
MAX_SIZE_RATIO = 4  # between the widths of two images, and between their heights


def write_finished_set(
    paths: Sequence[Path],
    output_directory: Path,
    rows: pd.DataFrame,
    encoding: str,
    credit: str | None,
    resolve_identities: Callable[..., tuple[pd.DataFrame, dict[str, Any]]],
    say: Callable[[str], object],
) -> StimulusSet:
    """Measure the images at `paths`, and write them as a stimulus set.

    Args:
        paths: The image files. Smaller images are padded to the largest width and height.
        output_directory: The directory to create.
        rows: The result of `read_labels`.
        encoding: "srgb" or "linear".
        credit: The text of CREDIT.txt.
        resolve_identities: The function of that name, with its last three parameters bound.
        say: Gets each message for the user.

    Raises:
        UserError: The background is black, an image is larger than `MAX_SIZE_PX`, or the sizes
            differ by more than `MAX_SIZE_RATIO`.
    """
    metadata = StimulusSetMetadata.build({"encoding": encoding}, "--finished")
    grey_images, output_images = _read_images(paths, metadata)
    shapes = np.array([image.shape for image in grey_images])
    _validate_size_ratio(paths, shapes)
    level_luminances = metadata.level_luminances
    mean_luminances = np.array([level_luminances[image].mean() for image in grey_images])
    background_level = _estimate_background_level(
        grey_images, level_luminances, mean_luminances.mean()
    )
    if background_level < 1:
        raise UserError(
            f"{paths[0].parent}: the images are on black, where contrast has no meaning. "
            "Put them on grey, or leave out --finished."
        )

    thumbnails = [make_thumbnail(image) for image in grey_images]
    rows, metadata_fields = resolve_identities(rows, thumbnails, lambda: thumbnails)
    luminance_sds = np.array([level_luminances[image].std() for image in grey_images])
    rows = rows.assign(
        mean_level=[image.mean() for image in grey_images],
        rms_contrast=luminance_sds / mean_luminances.clip(1e-9),
        clipped_share=[((image == 0) | (image == 255)).mean() for image in output_images],
    )
    canvas_shape = shapes.max(axis=0)
    is_padded = bool((shapes != canvas_shape).any())
    if is_padded:
        say(_describe_padding(grey_images, rows.stimulus.tolist(), canvas_shape, background_level))
        output_images = [
            _pad_image(image, canvas_shape, background_level) for image in output_images
        ]
    metadata_fields |= {
        "padded": is_padded,
        "credit": credit,
        "colour": any(image.ndim == 3 for image in output_images),
        "background_level": background_level,
    }
    metadata = metadata.model_copy(update=metadata_fields)
    return write_set(output_directory, output_images, rows.round(5), metadata)


def _read_images(
    paths: Sequence[Path], metadata: StimulusSetMetadata
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return each image in grey levels, and each image as it is to be stored."""

    def read_grey_and_output(path: Path) -> tuple[np.ndarray, np.ndarray]:
        """Return the grey image, and the image to store, which keeps any colour."""
        image = read_image(path, metadata.encoding)
        if max(image.shape) > MAX_SIZE_PX:
            raise UserError(
                f"{path}: finished images have at most {MAX_SIZE_PX} px a side;"
                f" got {image.shape[1]} × {image.shape[0]}."
            )
        grey_image = metadata.convert_to_grey(image)
        is_colour = image.ndim == 3 and np.ptp(image, axis=2).max() > MAX_GREY_CHANNEL_RANGE
        return grey_image, image if is_colour else grey_image

    image_pairs = map_in_threads(read_grey_and_output, paths, "Reading images")
    grey_images, output_images = zip(*image_pairs, strict=True)
    return list(grey_images), list(output_images)


def _validate_size_ratio(paths: Sequence[Path], shapes: np.ndarray) -> None:
    """Raise a UserError if `shapes` (images × (rows, columns)) differ by over MAX_SIZE_RATIO."""
    for sizes_px, adjective in zip(shapes.T, ("high", "wide"), strict=True):
        if sizes_px.max() > MAX_SIZE_RATIO * sizes_px.min():
            raise UserError(
                f"{paths[sizes_px.argmax()]} is {sizes_px.max()} px {adjective}, but"
                f" {paths[sizes_px.argmin()]} is {sizes_px.min()} px {adjective}. --finished never"
                f" rescales, and pads only sizes that differ up to {MAX_SIZE_RATIO} times. Resize"
                " the images or, if the difference is intended, put them on one canvas."
            )


def _pad_image(image: np.ndarray, canvas_shape: np.ndarray, level: int) -> np.ndarray:
    """Return a grey or RGB `image`, centred to within half a pixel on a canvas of grey `level`."""
    height_px, width_px = image.shape[:2]
    top, left = (canvas_shape - (height_px, width_px)) // 2
    canvas = np.full((*canvas_shape, *image.shape[2:]), level, np.uint8)
    canvas[top : top + height_px, left : left + width_px] = image
    return canvas


def _describe_padding(
    grey_images: Sequence[np.ndarray],
    names: Sequence[str],
    canvas_shape: np.ndarray,
    background_level: int,
) -> str:
    """Return a message on the padding, which names the images whose own frame stays visible."""
    padded_count = sum(image.shape != tuple(canvas_shape) for image in grey_images)
    message = (
        f"The images differ in size. {padded_count} of {len(names)} were centred on a canvas of"
        f" {canvas_shape[1]} × {canvas_shape[0]} px at background level {background_level}."
        " None was rescaled."
    )
    deviations = np.abs(_get_corner_levels(grey_images) - background_level).max(axis=1)
    framed_names = [
        names[index] for index in np.flatnonzero(deviations > CODEC_NOISE_LEVELS).tolist()
    ]
    if framed_names:
        message += (
            f" The corners of {len(framed_names)} image(s) differ from that level, so each shows as"
            f" a rectangle of its own size: {format_list(framed_names)}."
        )
    return message


def _get_corner_levels(grey_images: Sequence[np.ndarray]) -> np.ndarray:
    """Return the levels of the four corners of each image (images × 4), as signed integers."""
    return np.array([image[[0, 0, -1, -1], [0, -1, 0, -1]] for image in grey_images], int)


def _estimate_background_level(
    grey_images: Sequence[np.ndarray], level_luminances: np.ndarray, mean_luminance: float
) -> int:
    """Return the level of the corners if they are uniform, or else that of `mean_luminance`."""
    corner_levels = _get_corner_levels(grey_images)
    if corner_levels.std() < 2:
        return int(np.median(corner_levels))
    # Images that fill their frame have no surround to match.
    return int(np.abs(level_luminances - mean_luminance).argmin())
