"""Make the synthetic stimulus sets that the example protocols use.

Usage: python examples/make_stimuli.py NAME OUTPUT_DIRECTORY

NAME is a recipe of `psychexp stimuli generate`, or one of:

- morphs: a continuum of 21 levels, from the average angry face at 0 to the average happy face at 1.
- composites: top and bottom halves of 12 identities, such as top01-bottom02-aligned and
  top01-bottom02-misaligned. They have no labels.
- real-or-generated: faces labelled `generated` and `real`. Both categories are synthetic stand-ins,
  and the `generated` faces have smoother skin and a faint sheen. No image shows a real person.
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

import psychexp
from psychexp.errors import UserError
from psychexp.stimuli.generation.recipes import list_recipe_names
from psychexp.stimuli.sets import StimulusSet

FACE_COUNT = 120
MORPH_LEVEL_COUNT = 21
MORPH_SOURCE_COUNT = 48
COMPOSITE_IDENTITY_COUNT = 12
COMPOSITE_BOTTOM_OFFSETS = (1, 2, 3)  # from the top's identity number, cyclically
COMPOSITE_SPLIT_ROW = 134  # between the eyes and the tip of the nose
COMPOSITE_GAP_PX = 3
SMOOTHING_WEIGHT = 0.6  # of the smoothed image in a `generated` face
SHEEN_CENTRES_PX = ((128, 60), (88, 140), (168, 140))  # (x, y) of the forehead and the cheeks
SHEEN_RADIUS_PX = 22
SHEEN_AMPLITUDE = 0.13  # relative to the skin's luminance


def make_stimuli(name: str, output_directory: str | Path) -> StimulusSet:
    """Write the set `name` to the new directory `output_directory`, and return it."""
    if name not in SET_BUILDERS:
        return psychexp.generate_stimuli(output_directory, FACE_COUNT, recipe=name)
    with tempfile.TemporaryDirectory() as work_directory:
        return SET_BUILDERS[name](Path(work_directory), Path(output_directory))


def make_morphs(work_directory: Path, output_directory: Path) -> StimulusSet:
    """Write a continuum from the average angry face to the average happy face."""
    faces = psychexp.generate_stimuli(
        work_directory / "faces", MORPH_SOURCE_COUNT, recipe="emotions"
    )
    return psychexp.blend_stimuli(
        faces.folder, output_directory, MORPH_LEVEL_COUNT, categories=("angry", "happy")
    )


def make_composites(work_directory: Path, output_directory: Path) -> StimulusSet:
    """Write an aligned and a misaligned composite for each pairing of a top with a bottom."""
    faces = psychexp.generate_stimuli(work_directory / "faces", COMPOSITE_IDENTITY_COUNT)
    background_level = faces.metadata.background_level
    source_width_px = faces.pixels.shape[2]
    face_width_px = faces.face_width_fraction * source_width_px
    # An even shift lets the aligned composites be centred exactly on the wider canvas.
    shifts_px = {"aligned": 0, "misaligned": 2 * round(face_width_px / 4)}
    images = {}
    for top_index, top_face in enumerate(faces.pixels):
        for offset in COMPOSITE_BOTTOM_OFFSETS:
            bottom_index = (top_index + offset) % COMPOSITE_IDENTITY_COUNT
            bottom_face = faces.pixels[bottom_index]
            for alignment, shift_px in shifts_px.items():
                name = f"top{top_index + 1:02d}-bottom{bottom_index + 1:02d}-{alignment}"
                images[name] = join_halves(top_face, bottom_face, shift_px, background_level)
    # The shifted halves would inflate a measured face width.
    face_width_fraction = face_width_px / (source_width_px + shifts_px["misaligned"])
    return prepare_finished_set(
        images,
        [""] * len(images),
        work_directory,
        output_directory,
        face_width_fraction=round(face_width_fraction, 5),
    )


def join_halves(
    top_face: np.ndarray, bottom_face: np.ndarray, shift_px: int, background_level: int
) -> np.ndarray:
    """Return the top of `top_face` above the bottom of `bottom_face`, shifted right."""
    height_px, width_px = top_face.shape
    composite = np.full((height_px + COMPOSITE_GAP_PX, width_px + shift_px), background_level)
    bottom_row = COMPOSITE_SPLIT_ROW + COMPOSITE_GAP_PX
    composite[:COMPOSITE_SPLIT_ROW, :width_px] = top_face[:COMPOSITE_SPLIT_ROW]
    composite[bottom_row:, shift_px:] = bottom_face[COMPOSITE_SPLIT_ROW:]
    return composite.astype(np.uint8)


def make_real_or_generated(work_directory: Path, output_directory: Path) -> StimulusSet:
    """Write synthetic faces whose labels alternate between `generated` and `real`."""
    # Three families cycle against two labels, so the family is no cue to the label.
    faces = psychexp.generate_stimuli(work_directory / "faces", FACE_COUNT, recipe="families")
    background_level = faces.metadata.background_level
    labels = ["generated", "real"] * (FACE_COUNT // 2)
    images = {
        name: retouch_skin(image, background_level) if label == "generated" else image
        for name, label, image in zip(faces.manifest.stimulus, labels, faces.pixels, strict=True)
    }
    credit = "Both categories are synthetic stand-ins. No image shows a real person."
    return prepare_finished_set(images, labels, work_directory, output_directory, credit=credit)


def retouch_skin(image: np.ndarray, background_level: int) -> np.ndarray:
    """Return `image` with weaker fine texture and a sheen. Its mean and its surround are kept."""
    filtered_image = cv2.bilateralFilter(image, d=7, sigmaColor=14, sigmaSpace=2)
    mixed_image = cv2.addWeighted(filtered_image, SMOOTHING_WEIGHT, image, 1 - SMOOTHING_WEIGHT, 0)
    y, x = np.indices(image.shape)
    distances_px = np.array([np.hypot(x - x0, y - y0) for x0, y0 in SHEEN_CENTRES_PX])
    sheen = np.exp(-((distances_px / SHEEN_RADIUS_PX) ** 2)).sum(axis=0)
    retouched_image = mixed_image * (1 + SHEEN_AMPLITUDE * sheen)
    is_face = image != background_level
    is_face = cv2.morphologyEx(is_face.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((9, 9))) > 0
    retouched_image *= image[is_face].mean() / retouched_image[is_face].mean()
    return np.where(is_face, np.rint(retouched_image).clip(0, 255), image).astype(np.uint8)


def prepare_finished_set(
    images: dict[str, np.ndarray],
    labels: list[str],
    work_directory: Path,
    output_directory: Path,
    **metadata_fields: object,
) -> StimulusSet:
    """Pass linear `images` through `prepare --finished`, and mark the set as synthetic."""
    image_directory = work_directory / "finished"
    image_directory.mkdir()
    for name, image in images.items():
        Image.fromarray(image).save(image_directory / f"{name}.png")
    labels_path = work_directory / "labels.csv"
    pd.DataFrame({"file": list(images), "label": labels}).to_csv(labels_path, index=False)
    stimuli = psychexp.prepare_stimuli(
        image_directory, output_directory, labels_path, finished="linear", identity="none"
    )
    metadata = stimuli.metadata.model_copy(update={"synthetic": True, **metadata_fields})
    metadata.save(output_directory / "set.toml", "Synthetic images, made by make_stimuli.py.")
    return StimulusSet.load(output_directory)


SET_BUILDERS = {
    "morphs": make_morphs,
    "composites": make_composites,
    "real-or-generated": make_real_or_generated,
}


def main() -> None:
    """Make the set that the command line names."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("name", choices=[*list_recipe_names(), *SET_BUILDERS])
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    try:
        stimuli = make_stimuli(arguments.name, arguments.output_directory)
    except UserError as error:
        raise SystemExit(str(error)) from None
    print(f"Wrote {len(stimuli)} synthetic images to {stimuli.folder}.")


if __name__ == "__main__":
    main()
