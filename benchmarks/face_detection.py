"""The accuracy and cost of face detection, against the pupils marked in the London set.

python benchmarks/face_detection.py [accuracy] [objects] [cost]

It needs the shared data, and takes the models from there.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from measurement import ROOT, SHARED, measure_command

sys.path.insert(0, str(ROOT / "tests"))
os.environ["PSYCHEXP_MODELS"] = str(SHARED / "models")
from support.portraits import compute_pupil_errors, list_london_photos, load_portrait

from psychexp.errors import UnavailableError
from psychexp.files.images import read_image
from psychexp.stimuli.face_detection import detect_face
from psychexp.stimuli.face_detection.networks import Networks
from psychexp.stimuli.face_detection.photo import Photo
from psychexp.stimuli.preparation.alignment import align_by_outline

# The largest roll in degrees, the scale, and the largest shift in pixels.
FRAMINGS = {"as taken": (0, 1, 0), "rolled": (25, 1, 200), "quarter, rolled": (25, 0.25, 480)}


def measure_photo(networks: Networks, path: Path, rng: np.random.Generator) -> Iterator[dict]:
    """Yield a row for each pupil in each framing. A failed detection stops the benchmark."""
    contrast_images = []
    for framing, (max_roll_deg, scale, max_shift_px) in FRAMINGS.items():
        roll_deg = rng.uniform(-max_roll_deg, max_roll_deg)
        shift_px = rng.uniform(-max_shift_px, max_shift_px, 2)
        image, marked_pupils = load_portrait(path, roll_deg, scale, shift_px)
        detection = detect_face(networks, Photo(image))
        face = align_by_outline(detection.landmarks, detection.mesh.outline).extract_face(image)
        luminance = np.average(face.linear_image.astype(float), weights=face.mask)
        contrast_images.append((face.mask * (face.linear_image / luminance - 1)).ravel())
        correlation = np.corrcoef(contrast_images[0], contrast_images[-1])[0, 1]
        for error in compute_pupil_errors(detection.pupils, marked_pupils):
            yield {
                "file": path.name,
                "framing": framing,
                "luminance": luminance,
                "correlation": correlation,
                "error_percent": 100 * error,
            }


def report_accuracy() -> None:
    networks = Networks()
    rng = np.random.default_rng(0)
    rows = [row for path in list_london_photos() for row in measure_photo(networks, path, rng)]
    table = pd.DataFrame(rows)
    genders = pd.read_csv(SHARED / "data/london/labels.csv", index_col="file").iloc[:, 0]
    table["gender"] = table.file.map(genders)
    luminances = table.groupby("file").luminance.transform("first")
    table["skin"] = pd.qcut(luminances, [0, 0.25, 0.75, 1], ["darkest", "middle", "lightest"])
    for column in ("framing", "gender", "skin"):
        groups = table.groupby(column, observed=True)
        print(groups.agg({"error_percent": ["median", "max"], "correlation": "min"}).round(3))


def report_false_detections() -> None:
    networks = Networks()
    paths = sorted((SHARED / "data/eth80").glob("*/*/*.png"))
    detection_count = 0
    for path in paths:
        with suppress(UnavailableError):
            detect_face(networks, Photo(read_image(path)))
            detection_count += 1
    print(f"A face was detected in {detection_count} of {len(paths)} objects")


def report_cost() -> None:
    for copy_count, suffixes in ((1, [".jpg", ".tem"]), (1, [".jpg"]), (10, [".jpg"])):
        paths = list_london_photos() * copy_count
        with tempfile.TemporaryDirectory() as directory:
            for index, path in enumerate(paths):
                for suffix in suffixes:
                    link = Path(directory, f"{index}{suffix}")
                    link.symlink_to(path.with_suffix(suffix).resolve())
            output_directory = Path(directory, ".set")
            cost = measure_command("stimuli", "prepare", directory, "--out", output_directory)
        print(
            f"{len(paths)} × {suffixes}: {cost.wall_s:.1f} s, {cost.cpu_s:.1f} CPU s,"
            f" {cost.peak_mb:.0f} MB"
        )


if __name__ == "__main__":
    reports = {"cost": report_cost, "accuracy": report_accuracy, "objects": report_false_detections}
    for name in sys.argv[1:] or reports:
        reports[name]()
