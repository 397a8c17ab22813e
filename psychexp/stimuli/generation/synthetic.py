"""Generate a set of synthetic faces from a recipe."""

import mmap
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import IO, Any

import numpy as np

from psychexp.errors import UserError
from psychexp.files.atomic_write import require_empty_directory
from psychexp.files.images import check_image_count
from psychexp.parallel import map_in_processes
from psychexp.seeds import make_rng
from psychexp.stimuli.generation.face_renderer import IMAGE_SHAPE, render_face
from psychexp.stimuli.generation.recipes import DEFAULT_RECIPE, load_recipe
from psychexp.stimuli.preparation.alignment import AlignedFace
from psychexp.stimuli.preparation.pipeline import write_masked_set
from psychexp.stimuli.sets import StimulusSet

_IMAGE_BYTES = np.dtype(np.float32).itemsize * IMAGE_SHAPE[0] * IMAGE_SHAPE[1]


def generate_face_set(
    output_directory: Path, count: int = 200, seed: int = 0, recipe: str = DEFAULT_RECIPE
) -> StimulusSet:
    """Write a set of `count` faces whose labels cycle through the categories of `recipe`.

    No face's traits depend on `count`.

    Raises:
        UserError: `recipe` is unknown, or `count` gives fewer than two faces for each category.
    """
    face_recipe = load_recipe(recipe)
    min_count = 2 * len(face_recipe.categories)
    if count < min_count:
        raise UserError(f"A set needs at least {min_count} faces, not {count}.")
    check_image_count(count, output_directory)
    require_empty_directory(output_directory)
    names = [f"synthetic-{index + 1:03d}" for index in range(count)]
    levels = face_recipe.assign_levels(count)
    rows = levels.assign(stimulus=names, identity=names)

    parent_directory = output_directory.resolve().parent
    parent_directory.mkdir(parents=True, exist_ok=True)
    # The images are spooled to disk until they are equated, since thousands would exhaust memory.
    with tempfile.TemporaryFile(dir=parent_directory) as spool_file:
        # Allocating the space now makes a full disk an OSError, not a crash in a memory map.
        spool_file.writelines(repeat(bytes(_IMAGE_BYTES), count))
        spool_file.flush()

        def render_to_spool(index: int) -> AlignedFace:
            rng = make_rng(seed, "face", index)
            face = render_face(face_recipe.sample_traits(levels.iloc[index], rng), rng)
            _map_spooled_image(spool_file, index)[:] = face.linear_image
            return face._replace(linear_image=np.empty(0))

        faces = map_in_processes(render_to_spool, range(count), "Drawing faces")
        spooled_faces = _SpooledFaces(spool_file, faces)
        return write_masked_set(
            spooled_faces,
            rows,
            output_directory,
            keep_luminance=face_recipe.keep_luminance,
            synthetic=True,
            seed=seed,
            conditions=tuple(face_recipe.conditions),
        )


def _map_spooled_image(spool_file: IO[bytes], index: int) -> np.ndarray:
    """Return a writable memory map of one image in `spool_file`."""
    buffer = mmap.mmap(spool_file.fileno(), _IMAGE_BYTES, offset=index * _IMAGE_BYTES)
    return np.frombuffer(buffer, np.float32).reshape(IMAGE_SHAPE)


@dataclass(frozen=True)
class _SpooledFaces(Sequence[AlignedFace]):
    """A sequence of faces whose images are mapped from `spool_file` on access."""

    spool_file: IO[bytes]
    faces: list[AlignedFace]  # with empty images

    def __len__(self) -> int:
        return len(self.faces)

    def __getitem__(self, index: Any) -> Any:
        return self.faces[index]._replace(linear_image=_map_spooled_image(self.spool_file, index))
