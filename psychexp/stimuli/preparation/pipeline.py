"""Turn a directory of photos into a stimulus set."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from psychexp.errors import UnavailableError, UserError
from psychexp.files import images
from psychexp.files.atomic_write import require_empty_directory
from psychexp.formatting import format_list
from psychexp.parallel import map_in_threads
from psychexp.stimuli.contact_sheet import (
    LANDMARK_SHEET_FILE_NAME,
    MAX_LARGE_THUMBNAILS,
    SHEET_FILE_NAMES,
    write_sheet,
)
from psychexp.stimuli.duplicates import Thumbnail, make_thumbnail
from psychexp.stimuli.identities import check_label_conflicts, compute_fingerprint, merge_identities
from psychexp.stimuli.metadata import StimulusSetMetadata
from psychexp.stimuli.preparation.alignment import HEAD_SCALE, AlignedFace
from psychexp.stimuli.preparation.contour import STANDARD_SIZE_PX, compute_width_fraction
from psychexp.stimuli.preparation.equating import equate_faces
from psychexp.stimuli.preparation.face_location import (
    FaceLocation,
    FaceLocator,
    locate_by_frame,
    make_face_locator,
)
from psychexp.stimuli.preparation.finished_images import MAX_SIZE_PX, write_finished_set
from psychexp.stimuli.preparation.identity_resolution import resolve_identities
from psychexp.stimuli.preparation.luminance_scaling import scale_faces
from psychexp.stimuli.preparation.manifest_rows import build_manifest_rows
from psychexp.stimuli.sets import StimulusSet, write_set

MIN_SIZE_PX = 32
MAX_SAMPLE_COUNT = 2e9  # pixels times channels in a set, which takes about 6 GB to prepare
WARNING_MAGNIFICATION = 1.25  # above this, the user is warned that an image will be blurred


class _AlignedPhoto(NamedTuple):
    face: AlignedFace
    location: FaceLocation
    photo_fingerprint: str
    photo_shape: tuple[int, ...]
    photo_thumbnail: Thumbnail
    face_without_hair: AlignedFace  # what identities are inferred from


def prepare_set(
    photo_directory: Path,
    output_directory: Path,
    labels_path: Path | None = None,
    *,
    eyes_path: Path | None = None,
    finished_encoding: str | None = None,
    equal_rms: bool = False,
    background_level: int | None = None,
    credit: str | None = None,
    say: Callable[[str], object] = print,
    is_aligned: bool = False,
    size_px: int = STANDARD_SIZE_PX,
    colour: bool = False,
    identity_column: str | None = None,
    keep_luminance: bool = False,
    keep_hair: bool = False,
) -> StimulusSet:
    """Align, mask and equate the photos, and write them as a stimulus set.

    `psychexp.prepare_stimuli` documents the options. `credit` is the text of CREDIT.txt.

    Raises:
        UserError: Options conflict, or images that are declared aligned differ in size.
    """
    require_empty_directory(output_directory)
    paths = [
        path for path in images.find_images(photo_directory) if path.name not in SHEET_FILE_NAMES
    ]
    images.check_image_count(len(paths), photo_directory)
    rows = build_manifest_rows(photo_directory, paths, labels_path, say, identity_column)
    resolve_set_identities = partial(
        resolve_identities, identity_column=identity_column, labels_path=labels_path, say=say
    )
    if finished_encoding:
        if eyes_path or equal_rms or keep_luminance or keep_hair or size_px != STANDARD_SIZE_PX:
            raise UserError(
                "--finished leaves the pixels alone: drop --eyes, --size, --equal-rms,"
                " --keep-luminance and --keep-hair."
            )
        return write_finished_set(
            paths, output_directory, rows, finished_encoding, credit, resolve_set_identities, say
        )
    if is_aligned and eyes_path:
        raise UserError("--aligned takes the images as they are framed: drop it, or drop --eyes.")
    if is_aligned and keep_hair:
        raise UserError(
            "--keep-hair frames each head by its face, but --aligned looks for no face. Drop"
            " --aligned, or use --finished to keep the images whole."
        )
    if keep_luminance and equal_rms:
        raise UserError(
            "--keep-luminance gives all faces one gain, but --equal-rms gives each its own. Drop"
            " one of them."
        )
    channel_count = 3 if colour else 1
    _validate_size(size_px, len(paths) * channel_count)
    _validate_background_level(background_level)

    names = rows.stimulus.tolist()
    locate_face: FaceLocator = locate_by_frame
    if not is_aligned:
        face_scale = HEAD_SCALE if keep_hair else 1.0
        locate_face = make_face_locator(
            photo_directory, paths, names, eyes_path, size_px, face_scale
        )
    photos = _align_photos(photo_directory, paths, locate_face, size_px, colour, keep_hair)
    if is_aligned and len({photo.photo_shape for photo in photos}) > 1:
        raise UserError(
            f"{photo_directory}: the images differ in size, so they are not aligned. Leave out"
            " --aligned to have the faces found."
        )
    locations = {name: photo.location for name, photo in zip(names, photos, strict=True)}
    for warning in _iter_alignment_warnings(locations, size_px):
        say(warning)
    if keep_hair:
        _warn_of_cropped_heads(names, photos, say)

    # Copies are identified in the photos: with different landmarks their aligned pixels differ.
    fingerprints = [photo.photo_fingerprint for photo in photos]
    check_label_conflicts(names, rows.label, fingerprints, labels_path or photo_directory)
    faces = [photo.face for photo in photos]
    rows, metadata_fields = resolve_set_identities(
        rows,
        [photo.photo_thumbnail for photo in photos],
        lambda: [_make_face_thumbnail(photo.face_without_hair) for photo in photos],
    )
    rows["identity"] = merge_identities(rows.identity, fingerprints)
    if keep_hair:
        width_fractions = [
            compute_width_fraction(photo.face_without_hair.radii) for photo in photos
        ]
        metadata_fields["face_width_fraction"] = round(
            HEAD_SCALE * float(np.median(width_fractions)), 5
        )
    return write_masked_set(
        faces,
        rows,
        output_directory,
        background_level,
        equal_rms,
        keep_luminance,
        add_files=partial(_write_landmark_sheet, locations),
        credit=credit,
        hair_kept=keep_hair,
        **metadata_fields,
    )


def write_masked_set(
    faces: Sequence[AlignedFace],
    rows: pd.DataFrame,
    output_directory: Path,
    background_level: int | None = None,
    equal_rms: bool = False,
    keep_luminance: bool = False,
    add_files: Callable[[Path], object] = lambda directory: None,
    **metadata_fields: Any,
) -> StimulusSet:
    """Mask aligned faces and write them as a set, with `metadata_fields` in its set.toml.

    The faces are equated in mean luminance, unless `keep_luminance`.
    """
    if keep_luminance:
        rendered_faces = scale_faces(faces, background_level)
    else:
        rendered_faces = equate_faces(faces, background_level, equal_rms)
        contrast_field = "rms_contrast" if equal_rms else "contrast_scale"
        metadata_fields[contrast_field] = round(rendered_faces.scale, 5)
    metadata = StimulusSetMetadata(
        colour=faces[0].linear_image.ndim == 3,
        background_level=rendered_faces.background_level,
        rolled_off=rendered_faces.is_rolled_off,
        luminance_kept=keep_luminance,
        **metadata_fields,
    )
    rows = rows.join(rendered_faces.measurements)
    landmarks = [face.landmarks for face in faces]
    return write_set(output_directory, rendered_faces.images, rows, metadata, landmarks, add_files)


def _validate_size(size_px: int, plane_count: int) -> None:
    """Check --size against its limits. `plane_count` is images times colour channels."""
    if not MIN_SIZE_PX <= size_px <= MAX_SIZE_PX:
        raise UserError(
            f"--size must be from {MIN_SIZE_PX} to {MAX_SIZE_PX} pixels, not {size_px}."
        )
    if plane_count * size_px**2 > MAX_SAMPLE_COUNT:
        max_size_px = int((MAX_SAMPLE_COUNT / plane_count) ** 0.5)
        raise UserError(
            f"This many images can have a --size of at most {max_size_px}, not {size_px}."
        )


def _validate_background_level(level: int | None) -> None:
    if level is not None and not 16 <= level <= 200:
        raise UserError(f"The background level must be from 16 to 200, not {level}.")


def _align_photos(
    photo_directory: Path,
    paths: list[Path],
    locate_face: FaceLocator,
    size_px: int,
    colour: bool,
    keep_hair: bool,
) -> list[_AlignedPhoto]:
    """Align every photo, or raise one UserError that lists all that the user must correct."""

    def align_photo(index: int) -> _AlignedPhoto | str:
        """Return the aligned photo, or its line of the error message."""
        pixels = images.read_image(paths[index])
        # Testing the first row first is a fast path.
        if (pixels[0] == pixels[0, 0]).all() and (pixels == pixels[0, 0]).all():
            raise UserError(f"{paths[index]} is blank. Take it out.")
        try:
            location = locate_face(index, pixels)
        except UnavailableError as error:
            return f"  {paths[index].relative_to(photo_directory)}: {error}"
        if keep_hair:
            face_without_hair = location.alignment.extract_face(pixels)
            location = replace(location, alignment=location.alignment.include_hair())
            face = location.alignment.extract_face(pixels, size_px, colour)
        else:
            face = face_without_hair = location.alignment.extract_face(pixels, size_px, colour)
        return _AlignedPhoto(
            face,
            location,
            compute_fingerprint(pixels),
            pixels.shape[:2],
            make_thumbnail(pixels),
            face_without_hair,
        )

    results = map_in_threads(align_photo, range(len(paths)), "Aligning photos")
    if error_lines := [result for result in results if isinstance(result, str)]:
        heading = (
            f"{photo_directory}: {len(error_lines)} of {len(paths)} photos cannot be used as they"
            " are."
        )
        remedy = (
            "Nothing was written. Take these out, or give their pupils with --eyes, in a table of"
            " file, left_x, left_y, right_x and right_y. The others stay automatic."
        )
        if len(error_lines) > len(paths) / 2:
            remedy += " For images that are aligned already, or are no faces, give --aligned."
        raise UserError("\n".join([heading, *error_lines, remedy]))
    return [result for result in results if isinstance(result, _AlignedPhoto)]


def _iter_alignment_warnings(locations: dict[str, FaceLocation], size_px: int) -> Iterator[str]:
    """Yield a warning for magnified photos, and one for those with an oval as a fallback mask."""
    magnifications = {
        name: location.alignment.compute_magnification(size_px)
        for name, location in locations.items()
    }
    magnified_names = [name for name in locations if magnifications[name] > WARNING_MAGNIFICATION]
    if magnified_names:
        yield (
            f"{len(magnified_names)} image(s) have fewer pixels than the output, and are enlarged"
            f" up to {max(magnifications.values()):.1f} times: {format_list(magnified_names, 20)}."
            " A smaller --size keeps them sharp."
        )
    unfitted_names = [name for name in locations if locations[name].limit_ratio == np.inf]
    if unfitted_names:
        yield (
            f"No landmarks fit the eyes of {format_list(unfitted_names, 20)}, so the mask there is"
            " an oval."
        )


def _warn_of_cropped_heads(
    names: Sequence[str], photos: Sequence[_AlignedPhoto], say: Callable[[str], object]
) -> None:
    """Name the photos that are too tightly framed to fill the aperture of --keep-hair."""
    cropped_names = [
        name
        for name, photo in zip(names, photos, strict=True)
        if not photo.location.alignment.is_inside_photo(*photo.photo_shape)
    ]
    if cropped_names:
        say(
            f"{len(cropped_names)} photo(s) do not fill the aperture of --keep-hair, so their edge"
            f" pixels are repeated: {format_list(cropped_names, 20)}. Check them for streaks on the"
            " contact sheet."
        )


def _make_face_thumbnail(face: AlignedFace) -> Thumbnail:
    """Reduce the masked face, whose similarity to others is independent of framing and backdrop."""
    mask = face.mask
    intensity = face.linear_image.reshape(*mask.shape, -1).mean(axis=2)
    mean_intensity = np.average(intensity, weights=mask)
    return make_thumbnail(mask * (intensity / max(mean_intensity, 1e-6) - 1))


def _write_landmark_sheet(locations: dict[str, FaceLocation], directory: Path) -> None:
    """Write the overlays of the detected faces, if any, with the least reliable first."""
    names = sorted(locations, key=lambda name: -locations[name].limit_ratio)
    optional_overlays = [locations[name].overlay for name in names]
    overlays = [overlay for overlay in optional_overlays if overlay is not None]
    if overlays:
        width_px = len(overlays[0]) if len(overlays) <= MAX_LARGE_THUMBNAILS else 96
        write_sheet(directory / LANDMARK_SHEET_FILE_NAME, overlays.__getitem__, names, width_px)
