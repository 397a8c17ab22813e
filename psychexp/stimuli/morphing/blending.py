"""Continua between the average faces of two categories, or between pairs of faces."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from psychexp.errors import UnavailableError, UserError
from psychexp.files.atomic_write import require_empty_directory
from psychexp.files.images import check_image_count
from psychexp.formatting import format_list
from psychexp.parallel import map_in_threads
from psychexp.seeds import make_rng
from psychexp.stimuli import face_detection
from psychexp.stimuli.face_detection.networks import Networks
from psychexp.stimuli.face_detection.photo import Photo
from psychexp.stimuli.metadata import StimulusSetMetadata
from psychexp.stimuli.morphing.derived_sets import (
    DEFAULT_REPEAT_COUNT,
    copy_source_set,
    derive_metadata,
    resolve_category_pair,
)
from psychexp.stimuli.morphing.warping import (
    FaceShape,
    TexturedShape,
    average_faces,
    interpolate_faces,
)
from psychexp.stimuli.preparation.alignment import AlignedFace
from psychexp.stimuli.preparation.annotations import extract_image_name
from psychexp.stimuli.preparation.equating import RenderedFaces, equate_faces
from psychexp.stimuli.preparation.luminance_scaling import scale_faces
from psychexp.stimuli.sets import StimulusSet, write_set

TARGET_TRIAL_COUNT = 180  # a small set is repeated until it fills this many trials

# A number of pairs to sample, pairs of image names, or None for the categories' averages.
Pairs = int | Sequence[Sequence[str]] | None
# The indices of the source images that are averaged at each end of a continuum.
EndpointIndices = tuple[list[int], list[int]]


def write_blend_set(
    source_directory: Path,
    output_directory: Path,
    step_count: int,
    extra_step_count: int,
    pairs: Pairs,
    categories: Sequence[str] | None,
    seed: int,
) -> StimulusSet:
    """Write a set of continua with `step_count` levels from 0 to 1.

    `extra_step_count` further levels lie beyond each end. `psychexp.blend_stimuli` documents the
    other parameters.

    Raises:
        UserError: A step count is out of range, or the source set has finished images.
    """
    require_empty_directory(output_directory)
    if not (3 <= step_count <= 101 and 0 <= extra_step_count < step_count):
        raise UserError(
            "Blends need 3 to 101 --steps, and --beyond from 0 to --steps minus 1;"
            f" got --steps {step_count} and --beyond {extra_step_count}."
        )
    source = StimulusSet.load(source_directory)
    if not source.metadata.is_masked:
        raise UserError(
            f"{source_directory} has finished images, with no known outline. Prepare them without"
            " --finished."
        )
    category_pair = _resolve_categories(source, categories)
    continua = _plan_continua(source, category_pair, pairs, seed)
    levels = np.arange(-extra_step_count, step_count + extra_step_count) / (step_count - 1)
    check_image_count(len(continua) * len(levels), output_directory)
    faces, rows = _render_continua(source, continua, levels)

    rendered_faces, contrast_fields = _mask_blends(faces, source.metadata)
    metadata = derive_metadata(
        source,
        blend="averages" if pairs is None else "pairs",
        seed=seed if isinstance(pairs, int | np.integer) else None,
        categories=category_pair,
        repeats=max(DEFAULT_REPEAT_COUNT, round(TARGET_TRIAL_COUNT / len(faces))),
        rolled_off=source.metadata.rolled_off or rendered_faces.is_rolled_off,
        **contrast_fields,
    )
    return write_set(
        output_directory,
        rendered_faces.images,
        rows.join(rendered_faces.measurements),
        metadata,
        landmarks=[face.landmarks for face in faces],
        add_files=partial(copy_source_set, source, category_pair),
    )


def _mask_blends(
    faces: Sequence[AlignedFace], source_metadata: StimulusSetMetadata
) -> tuple[RenderedFaces, dict[str, float]]:
    """Return `faces` masked and equated as their source was, and set.toml's contrast field."""
    background_level = source_metadata.background_level
    if source_metadata.luminance_kept:
        return scale_faces(faces, background_level, unit_luminance=1), {}
    equal_rms = bool(source_metadata.rms_contrast)
    rendered_faces = equate_faces(faces, background_level, equal_rms)
    contrast_field = "rms_contrast" if equal_rms else "contrast_scale"
    contrast = round(rendered_faces.scale * (source_metadata.contrast_scale or 1), 5)
    return rendered_faces, {contrast_field: contrast}


def _resolve_categories(
    source: StimulusSet, requested_categories: Sequence[str] | None
) -> tuple[str, ...] | None:
    """Return the categories at level 0 and level 1. They default to the two sorted labels."""
    labels = sorted(set(source.manifest.label) - {""})
    if requested_categories is None and len(labels) < 2:
        return source.metadata.categories
    return resolve_category_pair(requested_categories, labels, source.folder)


def _plan_continua(
    source: StimulusSet, categories: tuple[str, ...] | None, pairs: Pairs, seed: int
) -> dict[str, EndpointIndices]:
    """Return the source images at the ends of each continuum, by the continuum's name."""
    signs = source.get_label_signs(categories) if categories else np.zeros(len(source))
    if pairs is None:
        return {"averages": _split_by_category(source, signs)}
    if isinstance(pairs, int | np.integer):
        index_pairs = _sample_pairs(source, _split_by_category(source, signs), int(pairs), seed)
    else:
        index_pairs = [
            (second, first) if signs[first] > signs[second] else (first, second)
            for first, second in _resolve_named_pairs(source, pairs)
        ]
    names = source.manifest.stimulus
    continua = {
        f"{names[first]}-to-{names[second]}": ([first], [second]) for first, second in index_pairs
    }
    if len(continua) < len(index_pairs):
        raise UserError("--pairs has the same pair twice. Remove one.")
    return continua


def _split_by_category(source: StimulusSet, signs: np.ndarray) -> EndpointIndices:
    """Return the image indices of the first and of the second category. Neither may be empty."""
    first_indices = np.flatnonzero(signs < 0).tolist()
    second_indices = np.flatnonzero(signs > 0).tolist()
    if not first_indices or not second_indices:
        raise UserError(
            f"{source.folder} needs labels of two categories. Put them in its manifest.csv,"
            " choose two with --categories A,B, or name the faces with --pairs A:B,C:D."
        )
    return first_indices, second_indices


def _sample_pairs(
    source: StimulusSet, category_indices: EndpointIndices, pair_count: int, seed: int
) -> list[tuple[int, int]]:
    """Sample index pairs across the categories, with no person twice in one category."""
    rng = make_rng(seed, "pairs")
    groups = pd.Series(source.groups)
    first_indices, second_indices = (
        groups[rng.permutation(indices)].drop_duplicates().index for indices in category_indices
    )
    max_pair_count = min(len(first_indices), len(second_indices))
    if not 1 <= pair_count <= max_pair_count:
        raise UserError(
            f"{source.folder} has the faces for 1 to {max_pair_count} --pairs, not {pair_count}."
        )
    return list(zip(first_indices[:pair_count], second_indices[:pair_count], strict=True))


def _resolve_named_pairs(
    source: StimulusSet, pairs: Sequence[Sequence[str]]
) -> list[tuple[int, int]]:
    """Convert pairs of stimulus names or file names to pairs of image indices."""
    if not len(pairs) or any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
        raise UserError(
            f"--pairs takes a number, or pairs of image names such as A:B,C:D; got {pairs!r}."
        )
    index_by_name = {name: index for index, name in enumerate(source.manifest.stimulus)}
    references = [reference for pair in pairs for reference in pair]
    names = source.normalize_stimulus_names(
        reference if reference in index_by_name else extract_image_name(reference)
        for reference in references
    )
    if unknown_names := [name for name in names if name not in index_by_name]:
        raise UserError(
            f"{source.folder} has no image {format_list(unknown_names)}. Correct --pairs."
        )
    index_pairs = []
    for first, second in zip(names[::2], names[1::2], strict=True):
        if first == second:
            raise UserError(f"--pairs joins a face to itself ({first}). Name two different images.")
        index_pairs.append((index_by_name[first], index_by_name[second]))
    return index_pairs


def _render_continua(
    source: StimulusSet, continua: dict[str, EndpointIndices], levels: np.ndarray
) -> tuple[list[AlignedFace], pd.DataFrame]:
    """Return the face at each level of each continuum, and the manifest rows of those faces."""
    source_indices = sorted(
        {index for first, second in continua.values() for index in first + second}
    )
    landmarks = _load_or_detect_landmarks(source, source_indices)
    shapes = {
        index: FaceShape.from_texture(
            _read_texture(source, index), points, source.metadata.hair_kept
        )
        for index, points in zip(source_indices, landmarks, strict=True)
    }
    faces = []
    rows = []
    for name, endpoint_indices in continua.items():
        first, second = (_compute_endpoint(source, indices, shapes) for indices in endpoint_indices)
        render_level = partial(interpolate_faces, first, second)
        faces += map_in_threads(render_level, levels.tolist(), f"Blending {name}")
        for step_number, level in enumerate(levels, 1):
            rows.append((f"{name}_{step_number:02d}", "", name, name, round(level, 6)))
    columns = ["stimulus", "label", "identity", "continuum", "level"]
    return faces, pd.DataFrame(rows, columns=columns)


def _read_texture(source: StimulusSet, index: int) -> np.ndarray:
    """Return an image in linear light, relative to the background."""
    luminances = source.metadata.level_luminances
    lookup_table = (luminances / luminances[source.metadata.background_level]).astype(np.float32)
    return lookup_table[source.image(index)]


def _load_or_detect_landmarks(source: StimulusSet, indices: list[int]) -> list[np.ndarray]:
    """Return the stored landmarks of the images at `indices`, or detect them if there are none."""
    with suppress(UnavailableError):
        return list(source.landmarks[indices])
    networks = Networks()

    def detect_landmarks(index: int) -> np.ndarray | str:
        """Return the landmarks, or a description of the failure."""
        try:
            photo = Photo(source.metadata.convert_to_srgb(source.image(index)))
            return face_detection.detect_face(networks, photo).landmarks
        except UnavailableError as error:
            return f"{source.manifest.stimulus[index]} ({error})"

    results = map_in_threads(detect_landmarks, indices, "Finding landmarks")
    if failures := [result for result in results if isinstance(result, str)]:
        raise UserError(
            f"{source.folder} lacks landmarks, and none could be found on {format_list(failures)}."
            " Prepare or generate the set again, or name other faces with --pairs."
        )
    return [result for result in results if isinstance(result, np.ndarray)]


def _compute_endpoint(
    source: StimulusSet, indices: list[int], shapes: dict[int, FaceShape]
) -> TexturedShape:
    """Average the images at `indices`, with the same total weight for each person."""
    if len(indices) == 1:
        return TexturedShape(_read_texture(source, indices[0]), shapes[indices[0]])
    groups = source.groups[indices]
    weights = 1 / np.bincount(groups)[groups]
    return average_faces(
        lambda position: _read_texture(source, indices[position]),
        [shapes[index] for index in indices],
        weights / weights.sum(),
    )
