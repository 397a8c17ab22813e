"""Find images that are one photo saved at another JPEG quality or size.

No distance threshold separates a recompressed copy from the next step of a fine continuum. So
copies must also be much closer to each other than to any other image, which steps are not.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from psychexp.stimuli.identities import merge_identities

THUMBNAIL_PX = 64
SEARCH_PX = 16  # the resolution of the neighbour search
CELL_PX = 4  # codec error largely cancels over a square of this side
MAX_COPIES = 32  # of one photo
MIN_GAP_RATIO = 3.0  # of the distance to the nearest other image to that to the farthest copy
# Limits on the difference between two copies, in 8-bit levels.
MAX_SEARCH_RMS = 6.0
MAX_RMS = 3.5
MAX_DIFFERENCE = 24.0
MIN_NOISE_LEVEL = 1.0  # the median size of the finest detail, from which an image counts as noisy
MAX_NOISE_CORRELATION = 0.3
CHUNK_ROWS = 512
_MIN_CODEC_RESIDUAL = 0.05  # the RMS of the non-linear part of a difference, over its total RMS


class Thumbnail(NamedTuple):
    """The reduced form of an image in which near-duplicates are compared."""

    levels: np.ndarray  # THUMBNAIL_PX × THUMBNAIL_PX grey levels, from 0 to 255
    source_px: int  # the shorter side of the image
    detail: np.ndarray  # the finest diagonal Haar coefficients of the image's centre


def make_thumbnail(pixels: np.ndarray) -> Thumbnail:
    """Reduce a grey or RGB image of 8 or 16 bits to a `Thumbnail`."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
    levels: np.ndarray = grey.astype(np.float32)
    if pixels.dtype == np.uint16:
        levels /= 257
    return Thumbnail(_resize_square(levels, THUMBNAIL_PX), min(grey.shape), _extract_detail(levels))


def reduce_thumbnails(thumbnails: Sequence[Thumbnail]) -> np.ndarray:
    """Return one row of SEARCH_PX² levels for each thumbnail."""
    rows = [_resize_square(thumbnail.levels, SEARCH_PX).ravel() for thumbnail in thumbnails]
    return np.array(rows, float)


def merge_near_duplicates(
    identities: Iterable[str], thumbnails: Sequence[Thumbnail], continua: Iterable[str] = ()
) -> list[str]:
    """Give identities that share a near-duplicate image the name of the first of them.

    `continua` has each image's continuum or "", if any are declared. Steps are never joined.
    """
    image_identities = list(identities)
    image_indices = list(range(len(image_identities)))
    step_indices = {index for index, continuum in enumerate(continua) if continuum}
    for first, second in find_near_duplicates(thumbnails):
        if first in step_indices and second in step_indices:
            continue
        # List the first image again under the identity of the second, which merges the two.
        image_identities.append(image_identities[second])
        image_indices.append(first)
    return merge_identities(image_identities, map(str, image_indices))[: len(thumbnails)]


def find_near_duplicates(thumbnails: Sequence[Thumbnail]) -> list[tuple[int, int]]:
    """Return the index pairs of copies, with the lower index first."""
    neighbours = _find_isolated_neighbours(reduce_thumbnails(thumbnails))
    return [
        (first, second)
        for first, candidates in enumerate(neighbours)
        for second in sorted(candidates)
        if first < second
        and first in neighbours[second]
        and _is_codec_error(thumbnails[first], thumbnails[second])
        and not _have_independent_noise(thumbnails[first], thumbnails[second])
    ]


def _resize_square(levels: np.ndarray, side_px: int) -> np.ndarray:
    return cv2.resize(levels, (side_px, side_px), interpolation=cv2.INTER_AREA)


def _extract_detail(levels: np.ndarray) -> np.ndarray:
    """Return the finest diagonal Haar coefficients of the central THUMBNAIL_PX square."""
    top, left = (max(side_px - THUMBNAIL_PX, 0) // 2 for side_px in levels.shape)
    centre = levels[top : top + THUMBNAIL_PX, left : left + THUMBNAIL_PX]
    return np.diff(np.diff(centre, axis=0), axis=1)[::2, ::2].ravel() / 2


def _have_independent_noise(first: Thumbnail, second: Thumbnail) -> bool:
    """Test whether both images are noisy and their noise is uncorrelated.

    Compression keeps the finest detail or removes it, but never replaces it with other noise.
    """
    if first.source_px != second.source_px or not first.detail.size == second.detail.size > 1:
        return False
    noise_level = min(np.median(np.abs(thumbnail.detail)) for thumbnail in (first, second))
    if noise_level < MIN_NOISE_LEVEL:
        return False
    norm_product = np.linalg.norm(first.detail) * np.linalg.norm(second.detail)
    return bool(first.detail @ second.detail < MAX_NOISE_CORRELATION * norm_product)


def _find_isolated_neighbours(rows: np.ndarray) -> list[set[int]]:
    """For each row, return the largest set of near rows that a gap separates from all others."""
    candidate_count = min(MAX_COPIES + 1, len(rows))
    squared_norms = (rows**2).sum(axis=1)
    neighbours = []
    for start in range(0, len(rows), CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        squared_distances = squared_norms[chunk, None] + squared_norms - 2 * rows[chunk] @ rows.T
        for row_distances in squared_distances:
            nearest_indices = np.argpartition(row_distances, candidate_count - 1)[:candidate_count]
            nearest_indices = nearest_indices[
                np.argsort(row_distances[nearest_indices], kind="stable")
            ]
            rms = np.sqrt(row_distances[nearest_indices].clip(0) / rows.shape[1])
            is_gap = (rms[:-1] <= MAX_SEARCH_RMS) & (rms[1:] > MIN_GAP_RATIO * rms[:-1])
            last_copy = np.flatnonzero(is_gap).max(initial=0)
            neighbours.append(set(nearest_indices[: last_copy + 1].tolist()))
    return neighbours


def _is_codec_error(first: Thumbnail, second: Thumbnail) -> bool:
    """Test whether the difference is small everywhere, unlike added noise or a local edit."""
    source_px = min(first.source_px, second.source_px)
    side_px = int(np.clip(source_px // CELL_PX, 8, THUMBNAIL_PX))
    levels = _resize_square(first.levels, side_px).ravel()
    difference = _resize_square(second.levels, side_px).ravel() - levels
    rms = np.sqrt(np.mean(difference**2))
    if rms > MAX_RMS or np.abs(difference).max() > MAX_DIFFERENCE:
        return False
    # A difference that is linear in the levels is a step of luminance or contrast.
    design = np.column_stack([levels, np.ones_like(levels)])
    residual = difference - design @ np.linalg.lstsq(design, difference)[0]
    return bool(np.sqrt(np.mean(residual**2)) >= _MIN_CODEC_RESIDUAL * rms)
