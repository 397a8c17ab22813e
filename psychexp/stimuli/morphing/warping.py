"""Weighted sums of equated faces, in shape and in texture.

A texture is a square image in linear light, relative to the background. It already fades into the
background. Both edges of that transition are warped along with the landmarks, so the transitions
of all faces coincide and the sum has one outline.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import Delaunay

from psychexp.errors import UserError
from psychexp.stimuli.preparation import contour
from psychexp.stimuli.preparation.alignment import AlignedFace
from psychexp.stimuli.preparation.contour import ANGLES, FEATHER_PX, STANDARD_SIZE_PX, UNIT_VECTORS

CONTROL_ANGLE_STRIDE = 5  # the outline has a control point at every fifth angle
MIN_MASK_VALUE = 0.05  # dividing by a smaller value would amplify rounding errors
MIN_INTENSITY_FRACTION = 0.25  # a caricature's lower bound, relative to the darker endpoint


class FaceShape(NamedTuple):
    """An outline and landmarks, in standard pixels from the image's centre."""

    radii: np.ndarray
    landmarks: np.ndarray  # points × (x, y)
    clamped_landmarks: np.ndarray  # the same, moved radially to lie inside the mask's transition

    @classmethod
    def from_texture(
        cls, texture: np.ndarray, landmarks: np.ndarray, has_hair: bool = False
    ) -> "FaceShape":
        """Estimate the shape of `texture`. `landmarks` are in its pixels.

        With `has_hair`, the outline is the aperture around the head.
        """
        size_px = len(texture)
        radii = contour.make_aperture() if has_hair else _estimate_outline(texture)
        points = (landmarks - (size_px - 1) / 2) * STANDARD_SIZE_PX / size_px
        max_distances = _interpolate_radii_at(radii, points) - FEATHER_PX - 1
        scales = max_distances / np.hypot(*points.T).clip(1e-6)
        return cls(radii, points, points * scales.clip(max=1)[:, None])

    def compute_control_points(self, is_interior: np.ndarray) -> np.ndarray:
        """Return the landmarks that `is_interior` selects, and three rings (points × (x, y)).

        The rings are the two edges of the mask's transition, and one outside the image.
        """
        radii = self.radii[::CONTROL_ANGLE_STRIDE, None]
        directions = UNIT_VECTORS[::CONTROL_ANGLE_STRIDE]
        rings = [(radii + offset) * directions for offset in (-FEATHER_PX, 0, STANDARD_SIZE_PX)]
        return np.vstack([self.clamped_landmarks[is_interior], *rings])


class TexturedShape(NamedTuple):
    """A face as an endpoint of a continuum."""

    texture: np.ndarray
    shape: FaceShape


def average_faces(
    get_texture: Callable[[int], np.ndarray], shapes: Sequence[FaceShape], weights: np.ndarray
) -> TexturedShape:
    """Return the weighted mean face. `get_texture` reads one face at a time, to save memory."""
    mean_shape = _average_shapes(shapes, weights)
    mean_texture = np.zeros_like(get_texture(0))
    warp_texture = _make_warp_function(mean_shape, shapes, len(mean_texture))
    for index, shape in enumerate(shapes):
        mean_texture += weights[index] * warp_texture(get_texture(index), shape)
    return TexturedShape(mean_texture, mean_shape)


def interpolate_faces(
    first_face: TexturedShape, second_face: TexturedShape, level: float
) -> AlignedFace:
    """Return the unmasked face at `level`, which is 0 for `first_face` and 1 for `second_face`.

    A level outside that range gives a caricature.

    Raises:
        UserError: The face at `level` would extend outside the image.
    """
    size_px = len(first_face.texture)
    shapes = [first_face.shape, second_face.shape]
    target = _average_shapes(shapes, np.array([1 - level, level]))
    if not 0 <= level <= 1 and target.radii.max() > STANDARD_SIZE_PX / 2:
        raise UserError(f"At level {level:g} a face would leave the image. Lower --beyond.")
    warp_texture = _make_warp_function(target, shapes, size_px)
    first_texture = warp_texture(first_face.texture, first_face.shape)
    second_texture = warp_texture(second_face.texture, second_face.shape)
    lower_bound = MIN_INTENSITY_FRACTION * np.minimum(first_texture, second_texture)
    texture = np.maximum(first_texture + level * (second_texture - first_texture), lower_bound)

    mask = contour.make_mask(target.radii, size_px).clip(MIN_MASK_VALUE)
    if texture.ndim == 3:
        mask = mask[..., None]
    unmasked_texture = 1 + (texture - 1) / mask
    landmarks = target.landmarks * size_px / STANDARD_SIZE_PX + (size_px - 1) / 2
    return AlignedFace(unmasked_texture.clip(0).astype(np.float16), target.radii, landmarks)


def _interpolate_radii_at(radii: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the outline's radius in the direction of each of `points`."""
    return np.interp(np.arctan2(points[:, 1], points[:, 0]), ANGLES, radii, period=2 * np.pi)


def _estimate_outline(texture: np.ndarray) -> np.ndarray:
    """Fit an outline to the outermost pixels that differ from the background.

    Rounding hides the end of the transition. Scaling to the standard area restores it.
    """
    is_foreground = (np.atleast_3d(texture) != 1).any(axis=2)
    distances, angles = (grid[is_foreground] for grid in contour.get_polar_grid(len(texture)))
    # Sectors are a few pixels wide, so that skin at the background's level is bridged.
    sector_count = min(len(texture) // 3, 90)
    sectors = ((angles + np.pi) / (2 * np.pi) * sector_count).astype(int) % sector_count
    sort_order = np.lexsort((distances, sectors))
    is_last_in_sector = np.diff(sectors[sort_order], append=sector_count) > 0
    outermost_indices = sort_order[is_last_in_sector]
    x = distances[outermost_indices] * np.cos(angles[outermost_indices])
    y = distances[outermost_indices] * np.sin(angles[outermost_indices])
    radii = contour.fit_outline(np.column_stack([x, y]))
    return radii * contour.compute_standard_scale(radii)


def _average_shapes(shapes: Sequence[FaceShape], weights: np.ndarray) -> FaceShape:
    """Return the weighted sum of `shapes`, scaled to the area that they share."""
    field_values = zip(*shapes, strict=True)
    weighted_sum = FaceShape(*(np.tensordot(weights, values, 1) for values in field_values))
    scale = np.linalg.norm(shapes[0].radii) / np.linalg.norm(weighted_sum.radii)
    return FaceShape(*(scale * values for values in weighted_sum))


def _make_warp_function(
    target: FaceShape, shapes: Sequence[FaceShape], size_px: int
) -> Callable[[np.ndarray, FaceShape], np.ndarray]:
    """Return a function that warps a texture from one of `shapes` to `target`.

    The warp is affine within each Delaunay triangle of the target's control points.
    """
    mean_shape = _average_shapes(shapes, np.full(len(shapes), 1 / len(shapes)))
    max_distances = _interpolate_radii_at(mean_shape.radii, mean_shape.landmarks) - FEATHER_PX - 2
    is_interior = np.hypot(*mean_shape.landmarks.T) < max_distances
    scale = size_px / STANDARD_SIZE_PX
    centre = (size_px - 1) / 2
    triangulation = Delaunay(target.compute_control_points(is_interior) * scale + centre)
    y, x = np.mgrid[:size_px, :size_px]

    def warp_texture(texture: np.ndarray, shape: FaceShape) -> np.ndarray:
        source_points = shape.compute_control_points(is_interior) * scale + centre
        source_map = LinearNDInterpolator(triangulation, source_points)(x, y).astype(np.float32)
        # A smoother kernel would blur every level except the endpoints, which need no warp.
        warped_image = cv2.remap(
            texture, source_map, None, cv2.INTER_LANCZOS4, None, cv2.BORDER_REPLICATE
        )
        return warped_image.clip(0)

    return warp_texture
