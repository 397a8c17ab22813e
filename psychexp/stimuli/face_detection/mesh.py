"""Fit the landmark mesh and the pupils to one face."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from psychexp.stimuli.face_detection.networks import IRIS_INPUT_PX, MESH_INPUT_PX, Networks
from psychexp.stimuli.face_detection.photo import CropRegion, Photo

# Indices of the mesh's points. Left and right are those of the image.
EYE_CORNER_INDICES = ([33, 133], [362, 263])
LEFT_CHEEK_INDEX = 234
RIGHT_CHEEK_INDEX = 454
FOREHEAD_INDEX = 10
CHIN_INDEX = 152
JAW_INDICES = [356, 454, 323, 361, 288, 397, 365, 379, 378, 400, 377, 152]
JAW_INDICES += [148, 176, 149, 150, 136, 172, 58, 132, 93, 234, 127]
BROW_INDICES = [70, 63, 105, 66, 107, 336, 296, 334, 293, 300]
# The mask's offset (outward, upward) from each point of the left brow, and its inset from the jaw,
# in units of the eye distance. Larger offsets would include hair.
BROW_OFFSETS = np.array([(0.1, 0.0), (0.07, 0.13), (0, 0.22), (0, 0.28), (0, 0.32)])
JAW_INSET = 0.04
CROP_SCALE = 1.5  # the side of the mesh network's crop over that of the face, as in its training
ITERATION_COUNT = 3
_EYE_CROP_SCALE = 2.3  # the side of an eye's crop over the distance between its corners


@dataclass(frozen=True)
class FaceMesh:
    """The output of the mesh network, in the photo's coordinates."""

    points: np.ndarray  # 468 × (x, y, depth), in pixels
    logit: float  # of the probability that the crop shows a face
    displacement_px: float  # the mean over points in the last iteration

    @cached_property
    def eye_centres(self) -> np.ndarray:
        """The midpoints of the eye corners (2 × (x, y))."""
        return np.array([self.points[indices, :2].mean(axis=0) for indices in EYE_CORNER_INDICES])

    @property
    def eye_distance_px(self) -> float:
        return float(np.linalg.norm(self.eye_centres[1] - self.eye_centres[0]))

    @property
    def drift(self) -> float:
        """The last displacement in units of the eye distance. It is small after convergence."""
        return self.displacement_px / max(self.eye_distance_px, 1e-9)

    @cached_property
    def crop_region(self) -> CropRegion:
        """The upright region around the face that the mesh network expects."""
        axes = CropRegion.from_endpoints(self.eye_centres[0], 1, self.eye_centres).axes
        upright_points = self.points[:, :2] @ axes.T
        minima = upright_points.min(axis=0)
        maxima = upright_points.max(axis=0)
        centre = (minima + maxima) / 2 @ axes
        side_px = CROP_SCALE * (maxima - minima).max()
        return CropRegion.from_endpoints(centre, side_px, self.eye_centres)

    @cached_property
    def outline(self) -> np.ndarray:
        """The mask's outline (points × (x, y)).

        It does not follow the hairline, since the shape of a fringe would be a cue too.
        """
        jaw_points = self.points[JAW_INDICES, :2]
        jaw_offsets = self.crop_region.centre - jaw_points
        lengths_px = np.linalg.norm(jaw_offsets, axis=1, keepdims=True)
        jaw_offsets *= JAW_INSET * self.eye_distance_px / lengths_px
        upright_offsets = np.vstack([-BROW_OFFSETS, BROW_OFFSETS[::-1] * (1, -1)])
        brow_offsets = self.eye_distance_px * (upright_offsets @ self.crop_region.axes)
        return np.vstack([jaw_points + jaw_offsets, self.points[BROW_INDICES, :2] + brow_offsets])

    @property
    def yaw_and_pitch_deg(self) -> np.ndarray:
        """The head's rotation away from the camera."""
        ends = self.points[[RIGHT_CHEEK_INDEX, CHIN_INDEX]]
        starts = self.points[[LEFT_CHEEK_INDEX, FOREHEAD_INDEX]]
        head_axes = ends - starts
        return np.degrees(np.arcsin(head_axes[:, 2] / np.linalg.norm(head_axes, axis=1)))


def fit_mesh(networks: Networks, photo: Photo, region: CropRegion) -> FaceMesh:
    """Fit a mesh iteratively, each time in the crop of the previous one, starting from `region`.

    A negative logit, which indicates that there is no face, stops the iteration.
    """
    previous_points = np.full((1, 3), np.inf)
    for _ in range(ITERATION_COUNT):
        logit, crop_points = networks.predict_mesh(photo.extract_crop(region, MESH_INPUT_PX))
        positions = region.map_to_photo(crop_points[:, :2], MESH_INPUT_PX)
        depths = crop_points[:, 2] * region.side_px / MESH_INPUT_PX
        points = np.column_stack([positions, depths])
        displacement_px = np.linalg.norm((points - previous_points)[:, :2], axis=1).mean()
        mesh = FaceMesh(points, logit, displacement_px)
        if logit < 0:
            break
        region = mesh.crop_region
        previous_points = points
    return mesh


def find_pupils(networks: Networks, photo: Photo, mesh: FaceMesh) -> np.ndarray:
    """Return the left and the right pupil (2 × (x, y)), in the photo's pixels."""
    pupils = []
    for is_mirrored, indices in zip((False, True), EYE_CORNER_INDICES, strict=True):
        corners = mesh.points[indices, :2]
        side_px = _EYE_CROP_SCALE * float(np.linalg.norm(corners[1] - corners[0]))
        region = CropRegion.from_endpoints(corners.mean(axis=0), side_px, corners, is_mirrored)
        crop_pupil = networks.predict_pupil(photo.extract_crop(region, IRIS_INPUT_PX))
        pupils.append(region.map_to_photo(crop_pupil, IRIS_INPUT_PX))
    return np.array(pupils)
