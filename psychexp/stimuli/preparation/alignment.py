"""Rotate, centre and scale a face, so that it is upright and has the standard area."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from psychexp.files.images import LUMINANCE_WEIGHTS, compute_linear_rgb, compute_luminance
from psychexp.stimuli.preparation import contour
from psychexp.stimuli.preparation.contour import STANDARD_SIZE_PX

# The target position of the eyes when there are no other landmarks. It keeps the oval mask inside
# most faces.
EYE_DISTANCE_PX = 82
EYE_HEIGHT_PX = 22  # above the centre
# With its hair, a face is smaller by this factor, and lies this far below the image's centre.
HEAD_SCALE = 0.6
HEAD_OFFSET_PX = 10


class AlignedFace(NamedTuple):
    """A square image of an upright, centred face, before masking."""

    linear_image: np.ndarray  # luminance (rows × columns) or linear RGB (rows × columns × 3)
    radii: np.ndarray  # the outline, in standard pixels
    landmarks: np.ndarray | None = None  # points × (x, y) in the image's pixels, the pupils first

    @property
    def mask(self) -> np.ndarray:
        return contour.make_mask(self.radii, len(self.linear_image))

    @property
    def luminance(self) -> np.ndarray:
        """The luminance (rows × columns), in single precision."""
        image = self.linear_image.astype(np.float32)
        return image @ LUMINANCE_WEIGHTS if image.ndim == 3 else image


@dataclass(frozen=True)
class FaceAlignment:
    """The similarity transform from a photo to the standard square, and the face's outline."""

    matrix: np.ndarray  # 2 × 2: rotation and scale
    centre: np.ndarray  # (x, y) in the photo's pixels
    radii: np.ndarray  # in standard pixels
    landmarks: np.ndarray | None = None  # points × (x, y) in the photo's pixels

    def compute_magnification(self, size_px: int) -> float:
        """Return the output pixels per photo pixel, for an output of `size_px`."""
        return float(np.hypot(*self.matrix[0])) * size_px / STANDARD_SIZE_PX

    def include_hair(self) -> "FaceAlignment":
        """Return the alignment that shows the whole head, in a circular aperture."""
        matrix = HEAD_SCALE * self.matrix
        centre = self.centre - np.linalg.solve(matrix, [0, HEAD_OFFSET_PX])
        return replace(self, matrix=matrix, centre=centre, radii=contour.make_aperture())

    def is_inside_photo(self, height_px: int, width_px: int) -> bool:
        """Return whether a photo of this size covers the opaque part of the mask."""
        points = (self.radii[:, None] - contour.FEATHER_PX) * contour.UNIT_VECTORS
        photo_points = self.centre + np.linalg.solve(self.matrix, points.T).T
        return bool(((photo_points >= 0) & (photo_points <= (width_px, height_px))).all())

    def extract_face(
        self, pixels: np.ndarray, size_px: int = STANDARD_SIZE_PX, colour: bool = False
    ) -> AlignedFace:
        """Resample the photo's sRGB `pixels` to a square of `size_px`, in linear light."""
        scale = self.compute_magnification(size_px)
        matrix = self.matrix * size_px / STANDARD_SIZE_PX
        output_centre = (size_px - 1) / 2

        # Only the region that the square can cover is linearised.
        half_extent = np.abs(matrix).sum(axis=0) * (output_centre + 3) / scale**2 + 3
        top_left = np.clip(self.centre - half_extent, 0, None).astype(int)
        left, top = top_left
        right, bottom = np.ceil(self.centre + half_extent).astype(int) + 1
        linearize = compute_linear_rgb if colour else compute_luminance
        region = linearize(pixels[top:bottom, left:right])

        # Downsampling by area first prevents aliasing.
        reduction = min(1.0, 1.5 * scale)
        region = cv2.resize(region, None, fx=reduction, fy=reduction, interpolation=cv2.INTER_AREA)
        region_centre = (self.centre - top_left + 0.5) * reduction - 0.5
        translation = output_centre - matrix / reduction @ region_centre
        affine = np.column_stack([matrix / reduction, translation])
        image = cv2.warpAffine(
            region, affine, (size_px, size_px), None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE
        )

        landmarks = None
        if self.landmarks is not None:
            landmarks = (self.landmarks - self.centre) @ matrix.T + output_centre
        # Half precision is far finer than the 8 bits that are written, and halves a set's memory.
        return AlignedFace(image.clip(0).astype(np.float16), self.radii, landmarks)


def _compute_rotation(pupils: np.ndarray, is_ordered: bool = False) -> np.ndarray:
    """Return the 2 × 2 rotation that levels the pupils: the smaller one, unless `is_ordered`."""
    left, right = pupils if is_ordered else pupils[np.argsort(pupils[:, 0])]
    cos, sin = (right - left) / np.linalg.norm(right - left)
    return np.array([[cos, sin], [-sin, cos]])


def align_by_outline(
    landmarks: np.ndarray, outline_points: np.ndarray, is_ordered: bool = False
) -> FaceAlignment:
    """Level the pupils, centre the outline and scale it to the standard area.

    Args:
        landmarks: Points × (x, y) in the photo's pixels. The first two are the pupils.
        outline_points: Points × (x, y) on the outline.
        ordered: Whether the pupils run from left to right once the face is upright.
    """
    rotation = _compute_rotation(landmarks[:2], is_ordered)
    upright_points = outline_points @ rotation.T
    centre = (upright_points.min(axis=0) + upright_points.max(axis=0)) / 2
    radii = contour.fit_outline(upright_points - centre)
    scale = contour.compute_standard_scale(radii)
    return FaceAlignment(scale * rotation, centre @ rotation, radii * scale, landmarks)


def align_by_eyes(pupils: np.ndarray) -> FaceAlignment:
    """Move `pupils` (2 × (x, y)) to their standard position, under an oval mask."""
    rotation = _compute_rotation(pupils)
    scale = EYE_DISTANCE_PX / np.linalg.norm(pupils[1] - pupils[0])
    centre = pupils.mean(axis=0) + rotation[1] * EYE_HEIGHT_PX / scale
    return FaceAlignment(scale * rotation, centre, contour.make_oval())


def align_by_frame(height_px: int, width_px: int) -> FaceAlignment:
    """Take the central square of an image that is already aligned, under an oval mask."""
    centre = (np.array([width_px, height_px]) - 1) / 2
    matrix = np.eye(2) * STANDARD_SIZE_PX / min(height_px, width_px)
    return FaceAlignment(matrix, centre, contour.make_oval())
