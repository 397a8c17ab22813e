"""Detect the one face in a photo, with its landmarks."""

from dataclasses import dataclass

import numpy as np

from psychexp.errors import UnavailableError
from psychexp.stimuli.face_detection.mesh import FaceMesh, find_pupils, fit_mesh
from psychexp.stimuli.face_detection.networks import Networks
from psychexp.stimuli.face_detection.photo import CropRegion, Photo
from psychexp.stimuli.face_detection.search import MAX_DRIFT, MIN_LOGIT, find_faces, is_face

MAX_YAW_DEG = 20
MAX_PITCH_DEG = 25
_MAX_PUPIL_ERROR = 0.2  # as a fraction of the distance between the eyes


@dataclass(frozen=True)
class FaceDetection:
    """The pupils (2 × (x, y)) and the mesh of a face, in the photo's pixels."""

    pupils: np.ndarray
    mesh: FaceMesh

    @property
    def landmarks(self) -> np.ndarray:
        """The pupils and then the mesh's points (470 × (x, y))."""
        return np.vstack([self.pupils, self.mesh.points[:, :2]])

    @property
    def limit_ratio(self) -> float:
        """The largest ratio of a quality measure to its limit. Above 1, a limit is exceeded."""
        pose_ratios = np.abs(self.mesh.yaw_and_pitch_deg) / (MAX_YAW_DEG, MAX_PITCH_DEG)
        return float(max(MIN_LOGIT / self.mesh.logit, self.mesh.drift / MAX_DRIFT, *pose_ratios))


def detect_face(networks: Networks, photo: Photo) -> FaceDetection:
    """Return the face in `photo`.

    Raises:
        UnavailableError: The photo does not show exactly one complete, frontal face.
    """
    meshes = find_faces(networks, photo)
    if not meshes:
        raise UnavailableError("no face was found")
    if len(meshes) > 1:
        raise UnavailableError(f"it has {len(meshes)} faces")
    mesh = meshes[0]
    # Coordinates are pixel centres, so the edges are half a pixel further out.
    is_outside = (mesh.outline < -0.5) | (mesh.outline > photo.size_px - 0.5)
    if is_outside.any():
        raise UnavailableError("the face is cut by the photo's edge")
    yaw_deg, pitch_deg = np.abs(mesh.yaw_and_pitch_deg)
    if yaw_deg > MAX_YAW_DEG or pitch_deg > MAX_PITCH_DEG:
        direction = "aside" if yaw_deg > MAX_YAW_DEG else "up or down"
        raise UnavailableError(
            f"the head is turned {direction} by about {max(yaw_deg, pitch_deg):.0f}°"
        )
    return FaceDetection(find_pupils(networks, photo, mesh), mesh)


def fit_face_to_pupils(
    networks: Networks, photo: Photo, pupils: np.ndarray
) -> FaceDetection | None:
    """Return the face with these `pupils`, or None if no mesh fits. Its pose is not checked."""
    pupils = pupils[np.argsort(pupils[:, 0])]
    # In a sideways or inverted photo, the pupils do not determine on which side the chin is.
    upright_face = _fit_face_to_ordered_pupils(networks, photo, pupils)
    return upright_face or _fit_face_to_ordered_pupils(networks, photo, pupils[::-1])


def _fit_face_to_ordered_pupils(
    networks: Networks, photo: Photo, pupils: np.ndarray
) -> FaceDetection | None:
    """Fit a face in which `pupils` run from left to right once it is upright."""
    eye_distance_px = float(np.linalg.norm(pupils[1] - pupils[0]))
    region = CropRegion.from_endpoints(pupils.mean(axis=0), 4 * eye_distance_px, pupils)
    # The centre of a face is about 0.45 eye distances below the pupils.
    region = region._replace(centre=region.centre + 0.45 * eye_distance_px * region.axes[1])
    mesh = fit_mesh(networks, photo, region)
    max_error_px = np.linalg.norm(mesh.eye_centres - pupils, axis=1).max()
    if is_face(mesh) and max_error_px < _MAX_PUPIL_ERROR * eye_distance_px:
        return FaceDetection(pupils, mesh)
    return None
