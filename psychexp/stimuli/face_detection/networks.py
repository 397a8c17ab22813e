"""Google's MediaPipe networks for faces, meshes and irises (Apache 2.0), run by OpenCV."""

import threading
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from psychexp.errors import UserError
from psychexp.files.model_cache import find_local_model, get_cache_directory


class _NetworkFile(NamedTuple):
    name: str
    generation: str  # the file's version on the server
    size_bytes: int
    sha256: str


BASE_URL = "https://storage.googleapis.com/mediapipe-assets/"
NETWORK_FILES = {
    "detector": _NetworkFile(
        "face_detection_short_range.tflite",
        "1677044301978921",
        229_714,
        "bbff11cebd1eb27a1e004cae0b0e63ec8c551cbf34a4451148b4908b8db3eca8",
    ),
    "mesh": _NetworkFile(
        "face_landmark.tflite",
        "1676316347980492",
        1_242_398,
        "1055cb9d4a9ca8b8c688902a3a5194311138ba256bcc94e336d8373a5f30c814",
    ),
    "iris": _NetworkFile(
        "iris_landmark.tflite",
        "1662065468653224",
        2_640_568,
        "d1744d2a09c25f501d39eba4faff47e53ecca8852c5ce19bce8eeac39357521f",
    ),
}
DETECTOR_INPUT_PX = 128
MESH_INPUT_PX = 192
IRIS_INPUT_PX = 64
# Concurrent imports can fail in OpenCV with "Unsupported operator type".
_IMPORT_LOCK = threading.Lock()


def _make_anchors(grid_size: int, anchors_per_cell: int) -> np.ndarray:
    """Return the centres (anchors × (x, y)) of one of the detector's grids, in pixels."""
    y, x = np.mgrid[:grid_size, :grid_size].reshape(2, -1)
    cells = np.column_stack([x, y]).repeat(anchors_per_cell, axis=0)
    return (cells + 0.5) * DETECTOR_INPUT_PX / grid_size


_ANCHORS = np.vstack([_make_anchors(16, 2), _make_anchors(8, 6)])


def _fetch_network(file: _NetworkFile) -> Path:
    """Return the path of a verified copy of `file`, and download it if there is none."""
    if local_path := find_local_model(file.size_bytes, file.sha256):
        return local_path
    import pooch  # slow to import, and seldom needed

    url = f"{BASE_URL}{file.name}?generation={file.generation}"
    try:
        return Path(pooch.retrieve(url, file.sha256, file.name, get_cache_directory() / "models"))
    except (OSError, ValueError) as error:
        file_names = ", ".join(network_file.name for network_file in NETWORK_FILES.values())
        raise UserError(
            f"Finding faces needs {file.name}, which could not be downloaded ({error}). Run this"
            f" again online, or put {file_names} from {BASE_URL} in a folder, and set"
            " PSYCHEXP_MODELS to that folder. For images that are aligned already, give --aligned."
        ) from None


class Networks:
    """The three networks. Each takes an 8-bit RGB crop, and returns pixels from its corner."""

    def __init__(self) -> None:
        # The networks are loaded from memory, since OpenCV cannot open every path on Windows.
        self._serialized_networks = {
            name: _fetch_network(file).read_bytes() for name, file in NETWORK_FILES.items()
        }
        self._thread_local = threading.local()  # a network stores its input, so it is not shared

    def detect_faces(self, crop: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return for each anchor a face's logit, its width, and its centre and eyes (3 × 2)."""
        regressors, logits = self._run_network(
            "detector", crop / 127.5 - 1, "regressors", "classificators"
        )
        # For each anchor: the centre, the size, and six keypoints that start with the eyes.
        regressors = regressors.reshape(-1, 8, 2)
        widths_px = regressors[:, 1, 0]
        keypoints = regressors[:, [0, 2, 3]] + _ANCHORS[:, None]
        return logits, widths_px, keypoints

    def predict_mesh(self, crop: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the logit of a face, and its 468 × (x, y, depth) points."""
        points, logit = self._run_network("mesh", crop / 255, "conv2d_21", "conv2d_31")
        return float(logit[0]), points.reshape(-1, 3)

    def predict_pupil(self, crop: np.ndarray) -> np.ndarray:
        """Return the pupil (x, y) of the eye on the image's left. Mirror a crop of the other."""
        (iris_points,) = self._run_network("iris", crop / 255, "output_iris")
        return iris_points[:2]

    def _run_network(self, name: str, image: np.ndarray, *output_names: str) -> list[np.ndarray]:
        """Return the flattened outputs of this thread's instance of the network `name`."""
        if not hasattr(self._thread_local, name):
            buffer = np.frombuffer(self._serialized_networks[name], np.uint8)
            with _IMPORT_LOCK:
                setattr(self._thread_local, name, cv2.dnn.readNetFromTFLite(buffer))
        network = getattr(self._thread_local, name)
        network.setInput(np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32))
        return [output.ravel().astype(float) for output in network.forward(list(output_names))]
