"""Locate the face in each photo: from eye positions, from templates or by detection."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from psychexp.errors import UnavailableError, UserError
from psychexp.files import images
from psychexp.formatting import format_list
from psychexp.stimuli import face_detection
from psychexp.stimuli.face_detection.networks import Networks
from psychexp.stimuli.face_detection.overlay import draw_landmark_overlay
from psychexp.stimuli.face_detection.photo import Photo
from psychexp.stimuli.preparation import alignment, annotations
from psychexp.stimuli.preparation.alignment import FaceAlignment

MAX_MAGNIFICATION = 2.5  # of a detected face


@dataclass(frozen=True)
class FaceLocation:
    """The alignment of one photo, and what the user needs in order to check it."""

    alignment: FaceAlignment
    overlay: np.ndarray | None = None  # an image for the landmark sheet
    # The largest ratio of a quality measure to its limit. It is infinite if no mesh fits.
    limit_ratio: float = 0.0


# Takes a photo's index and pixels. Raises `UnavailableError` if the user must correct the photo.
FaceLocator = Callable[[int, np.ndarray], FaceLocation]


def locate_by_frame(index: int, pixels: np.ndarray) -> FaceLocation:
    """Locate the face of an image that is already aligned."""
    return FaceLocation(alignment.align_by_frame(*pixels.shape[:2]))


def make_face_locator(
    photo_directory: Path,
    paths: Sequence[Path],
    names: Sequence[str],
    eyes_path: Path | None,
    size_px: int,
    face_scale: float = 1.0,
) -> FaceLocator:
    """Return a locator that uses eye positions if all photos have them, or else any templates.

    Otherwise it detects the faces, starting from the eye positions of the photos that have them.
    `face_scale` is the size of the faces in the output, relative to the standard area's.

    Raises:
        UserError: Only some photos have templates, or templates accompany an incomplete table of
            eye positions.
    """
    template_paths = {
        path.with_suffix(""): path
        for path in images.list_visible_files(photo_directory)
        if path.suffix.lower() == ".tem"
    }
    pupils_by_index = annotations.read_eyes(eyes_path, names) if eyes_path else {}

    def get_pupils(index: int, pixels: np.ndarray) -> np.ndarray:
        _validate_points(pupils_by_index[index], pixels, f"{eyes_path}, {names[index]}")
        return pupils_by_index[index]

    def locate_by_eyes(index: int, pixels: np.ndarray) -> FaceLocation:
        return FaceLocation(alignment.align_by_eyes(get_pupils(index, pixels)))

    def locate_by_template(index: int, pixels: np.ndarray) -> FaceLocation:
        return _locate_by_template(template_paths[paths[index].with_suffix("")], pixels)

    def locate_by_detection(index: int, pixels: np.ndarray) -> FaceLocation:
        pupils = get_pupils(index, pixels) if index in pupils_by_index else None
        return _locate_by_detection(networks, Photo(pixels), pupils, size_px, face_scale)

    if len(pupils_by_index) == len(paths):
        return locate_by_eyes
    if template_paths:
        missing_names = [path.name for path in paths if path.with_suffix("") not in template_paths]
        if missing_names:
            raise UserError(
                f"{photo_directory}: no .tem file for {format_list(missing_names)}. Add it, or take"
                " out the other .tem files to have every face found."
            )
        if eyes_path:
            raise UserError(
                f"{eyes_path} lacks some photos, which beside .tem files must all be there."
                f" It lists {len(pupils_by_index)} of {len(paths)}."
            )
        return locate_by_template
    networks = Networks()
    return locate_by_detection


def _locate_by_template(template_path: Path, pixels: np.ndarray) -> FaceLocation:
    landmarks = annotations.read_template(template_path)
    outline_points = landmarks[annotations.TEMPLATE_OUTLINE_INDICES]
    _validate_points(landmarks[:2], pixels, template_path)
    _validate_points(outline_points, pixels, template_path)
    return FaceLocation(alignment.align_by_outline(landmarks, outline_points))


def _locate_by_detection(
    networks: Networks, photo: Photo, pupils: np.ndarray | None, size_px: int, face_scale: float
) -> FaceLocation:
    """Detect the face. With the user's `pupils`, no photo is rejected."""
    detection: face_detection.FaceDetection | None
    if pupils is None:
        detection = face_detection.detect_face(networks, photo)
    else:
        detection = face_detection.fit_face_to_pupils(networks, photo, pupils)
        if detection is None:
            overlay = draw_landmark_overlay(photo, pupils, None)
            return FaceLocation(alignment.align_by_eyes(pupils), overlay, limit_ratio=np.inf)
    face_alignment = alignment.align_by_outline(
        detection.landmarks, detection.mesh.outline, is_ordered=True
    )
    magnification = face_scale * face_alignment.compute_magnification(size_px)
    if magnification > MAX_MAGNIFICATION and pupils is None:
        max_size_px = int(size_px * MAX_MAGNIFICATION / magnification)
        raise UnavailableError(
            f"the face has too few pixels, and would be enlarged {magnification:.1f} times (it is"
            f" enough for --size {max_size_px})"
        )
    overlay = draw_landmark_overlay(photo, detection.pupils, detection)
    limit_ratio = max(detection.limit_ratio, magnification / MAX_MAGNIFICATION)
    return FaceLocation(face_alignment, overlay, limit_ratio)


def _validate_points(points: np.ndarray, pixels: np.ndarray, source: object) -> None:
    """Raise a UserError unless `points` lie within 5% of the photo and span 8 px horizontally."""
    height_px, width_px = pixels.shape[:2]
    lower_bound = -0.05 * width_px
    upper_bounds = (1.05 * width_px, 1.05 * height_px)
    is_in_bounds = (points >= lower_bound).all() and (points <= upper_bounds).all()
    if not is_in_bounds or np.ptp(points[:, 0]) < 8:
        raise UserError(
            f"{source}: these points do not mark a face in a {width_px} × {height_px} photo. "
            "Give them in pixels from the top left of the upright photo."
        )
