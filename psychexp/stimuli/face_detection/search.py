"""Search a photo for faces, over tiles of decreasing size."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from psychexp.stimuli.face_detection.mesh import CROP_SCALE, FaceMesh, fit_mesh
from psychexp.stimuli.face_detection.networks import DETECTOR_INPUT_PX, Networks
from psychexp.stimuli.face_detection.photo import CropRegion, Photo

MIN_DETECTABLE_FRACTION = 0.2  # of a tile's side: the smallest reliably detected face width
MIN_RELATIVE_WIDTH = 0.4  # of the largest face's width: the smallest other face to search for
MIN_WIDTH_PX = 60  # of a usable face
MIN_CANDIDATE_SIDE_PX = 12
MAX_TILE_COUNT = 1000  # of one size
MIN_LOGIT = 10
MAX_DRIFT = 0.06


class _FaceCandidate(NamedTuple):
    logit: float
    region: CropRegion


def is_face(mesh: FaceMesh) -> bool:
    """Test whether the mesh network is confident and its iteration has converged."""
    return mesh.logit > MIN_LOGIT and mesh.drift < MAX_DRIFT


def find_faces(networks: Networks, photo: Photo) -> list[FaceMesh]:
    """Return a mesh for each face in `photo`, the largest first."""
    meshes: list[FaceMesh] = []
    tile_side_px = float(photo.size_px.max())
    while True:
        tiles = _make_tiles(photo.size_px, tile_side_px)
        if len(tiles) > MAX_TILE_COUNT:
            break
        candidates = [
            candidate for tile in tiles for candidate in _iter_candidates(networks, photo, tile)
        ]
        for _, region in sorted(candidates, key=lambda candidate: -candidate.logit):
            if region.side_px > MIN_CANDIDATE_SIDE_PX and not _is_duplicate(region, meshes):
                mesh = fit_mesh(networks, photo, region)
                if is_face(mesh) and not _is_duplicate(mesh.crop_region, meshes):
                    meshes.append(mesh)
        min_tile_side_px = _compute_min_tile_side_px(meshes)
        if tile_side_px <= min_tile_side_px:
            break
        tile_side_px = max(tile_side_px / 2, min_tile_side_px)
    return sorted(meshes, key=lambda mesh: -mesh.eye_distance_px)


def _compute_min_tile_side_px(meshes: list[FaceMesh]) -> float:
    """Return the tile size that detects the smallest relevant face, given the `meshes` so far."""
    max_width_px = max((mesh.crop_region.side_px / CROP_SCALE for mesh in meshes), default=0)
    return max(MIN_RELATIVE_WIDTH * max_width_px, MIN_WIDTH_PX) / MIN_DETECTABLE_FRACTION


def _make_tiles(photo_size_px: np.ndarray, side_px: float) -> list[CropRegion]:
    """Return squares of `side_px` that cover the photo, and overlap by at least half."""
    # The 1e-6 keeps rounding error from adding a tile.
    tile_counts = np.ceil((photo_size_px / side_px - 1).clip(0) * 2 - 1e-6).astype(int) + 1
    axis_centres = [
        np.linspace(side_px / 2, length_px - side_px / 2, count) if count > 1 else [length_px / 2]
        for length_px, count in zip(photo_size_px, tile_counts, strict=True)
    ]
    return [CropRegion(np.array(centre) - 0.5, side_px) for centre in product(*axis_centres)]


def _iter_candidates(
    networks: Networks, photo: Photo, tile: CropRegion
) -> Iterator[_FaceCandidate]:
    """Yield the detections in `tile`, after weighted non-maximum suppression."""
    crop = photo.extract_crop(tile, DETECTOR_INPUT_PX)
    logits, widths_px, keypoints = networks.detect_faces(crop)
    centres = keypoints[:, 0]
    remaining_anchors = np.flatnonzero(logits > 0)
    while len(remaining_anchors):
        best_anchor = remaining_anchors[logits[remaining_anchors].argmax()]
        distances_px = np.linalg.norm(centres[remaining_anchors] - centres[best_anchor], axis=1)
        is_same_face = distances_px <= abs(widths_px[best_anchor]) / 3
        face_anchors = remaining_anchors[is_same_face]
        remaining_anchors = remaining_anchors[~is_same_face]

        weights = expit(logits[face_anchors])
        mean_keypoints = np.average(keypoints[face_anchors], axis=0, weights=weights)
        mean_width_px = float(np.average(widths_px[face_anchors], axis=0, weights=weights))
        centre, *eyes = tile.map_to_photo(mean_keypoints, DETECTOR_INPUT_PX)
        side_px = CROP_SCALE * mean_width_px * tile.side_px / DETECTOR_INPUT_PX
        region = CropRegion.from_endpoints(centre, side_px, np.array(eyes))
        yield _FaceCandidate(logits[best_anchor], region)


def _is_duplicate(region: CropRegion, meshes: list[FaceMesh]) -> bool:
    """Test whether `region` is centred on one of `meshes`."""
    return any(
        np.linalg.norm(region.centre - mesh.crop_region.centre) < mesh.crop_region.side_px / 3
        for mesh in meshes
    )
