"""`categorize`: SUSTAIN and an SVM on directories of object images."""

import re
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from psychexp.analysis.replications.carmantini2014.experiment import (
    ObjectExperiment,
    list_model_conditions,
)
from psychexp.analysis.results import Results
from psychexp.errors import UserError
from psychexp.files.images import check_image_count, find_images, read_image
from psychexp.formatting import format_list
from psychexp.parallel import map_in_threads
from psychexp.report.carmantini2014 import build_categorization_page
from psychexp.representations.keypoints import compute_corner_descriptors
from psychexp.stimuli.duplicates import Thumbnail, make_thumbnail, merge_near_duplicates
from psychexp.stimuli.identities import check_label_conflicts, compute_fingerprint, merge_identities
from psychexp.workflows.results_directory import list_replaceable_files, write_results
from psychexp.workflows.study import PathLike

# From above and from four sides. The paper does not name its five.
ETH80_VIEWS = ("000-000", "090-000", "090-090", "090-180", "090-270")
MAX_SIDE_PX = 512


def categorize(
    images: PathLike,
    out: PathLike,
    taus: Sequence[float] = (),
    orders: int = 1,
    ablate: bool = False,
    held_out_vocabulary: bool = False,
    seed: int = 0,
    jobs: int | None = None,
) -> Results:
    """Categorise images of objects with SUSTAIN and an SVM, as Carmantini et al. (2014) did.

    Args:
        images: A folder laid out as category/object/image or category/image.
        out: A folder for the results.
        taus: Further recruitment thresholds to try.
        orders: Orders of presentation, for the spread of the accuracy.
        ablate: Also switch each of SUSTAIN's mechanisms off in turn.
        held_out_vocabulary: Also use visual words that were found without the test object.
        seed: All randomness comes from this.
        jobs: The cores to use. Results do not depend on it.

    Returns:
        `Results`, with `tables` (data frames by name), `summary`, `problems` and `omitted`.

    Example:
        >>> import psychexp
        >>> for seed, name in enumerate(["one", "other"]):
        ...     stimuli = psychexp.generate_stimuli(f"objects/{name}", count=6, seed=seed)
        ...     (stimuli.folder / "contact-sheet.jpg").unlink()
        >>> "accuracy" in psychexp.categorize("objects", "results").tables["conditions"]
        True
    """
    if not 1 <= orders <= 1000 or not all(0 <= tau <= 1 for tau in taus):
        raise UserError(
            "--orders must be from 1 to 1000, and each of --taus from 0 to 1; got"
            f" orders={orders} and taus={list(taus)}."
        )
    image_directory = Path(images)
    list_replaceable_files(Path(out), "categorize")
    table = list_images(image_directory)
    paths = [image_directory / file for file in table.file]
    features = map_in_threads(_extract_features, paths, "Describing images", jobs)
    descriptors, fingerprints, thumbnails = map(list, zip(*features, strict=True))
    check_label_conflicts(table.file, table.category, fingerprints, images)
    original_names = table.category + "/" + table.object
    merged_names = merge_identities(original_names, fingerprints)
    for indices in table.groupby("category").indices.values():  # an object has one category
        names = merge_near_duplicates(
            [merged_names[index] for index in indices], [thumbnails[index] for index in indices]
        )
        for index, name in zip(indices, names, strict=True):
            merged_names[index] = name
    table["object"] = [name.partition("/")[2] for name in merged_names]
    _require_objects(table, image_directory)
    with threadpool_limits(1):
        experiment = ObjectExperiment(table, descriptors, seed, jobs)
        results = experiment.run(list_model_conditions(taus, orders, ablate, held_out_vocabulary))
    name_pairs = dict.fromkeys(zip(original_names, merged_names, strict=True))
    merges = [
        f"{original_name} with {merged_name}"
        for original_name, merged_name in name_pairs
        if original_name != merged_name
    ]
    if merges:
        results.problems.append(f"Objects that share an image count as one: {format_list(merges)}.")
    write_results(results, Path(out), build_categorization_page(results))
    return results


def _extract_features(path: Path) -> tuple[np.ndarray, str, Thumbnail]:
    """Return an image's corner descriptors, fingerprint and thumbnail."""
    pixels = read_image(path)
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
    if grey.dtype == np.uint16:
        grey = (grey / 257).astype(np.uint8)
    scale = MAX_SIDE_PX / max(grey.shape)
    if scale < 1:
        grey = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return compute_corner_descriptors(grey), compute_fingerprint(pixels), make_thumbnail(pixels)


def list_images(directory: Path) -> pd.DataFrame:
    """Return each image's `file`, `category` and `object`.

    Without object directories, each image is an object of its own.

    Raises:
        UserError: An image's path is neither category/object/image nor category/image.
    """
    rows = []
    for path in find_images(directory):
        parts = path.relative_to(directory).parts
        if "maps" in parts[2:-1]:  # ETH-80's masks
            continue
        if len(parts) not in (2, 3):
            raise UserError(
                f"{path} is at the wrong directory depth."
                " Use category/object/image or category/image."
            )
        view_match = re.search(r"-(\d{3}-\d{3})$", path.stem)
        view = view_match[1] if view_match else None
        rows.append(("/".join(parts), parts[0], parts[1], view))
    table = pd.DataFrame(rows, columns=["file", "category", "object", "view"])
    if table.view.notna().all() and set(ETH80_VIEWS) < set(table.view):
        table = table[table.view.isin(ETH80_VIEWS)]
    check_image_count(len(table), directory)
    _require_objects(table, directory)
    return table.drop(columns="view").reset_index(drop=True)


def _require_objects(table: pd.DataFrame, directory: Path) -> None:
    object_counts = table.groupby("category").object.nunique()
    if len(object_counts) < 2 or object_counts.min() < 2:
        counts_text = format_list(f"{name} ({count})" for name, count in object_counts.items())
        raise UserError(
            f"{directory} needs two or more categories of two or more different objects, but has"
            f" {counts_text}."
        )
