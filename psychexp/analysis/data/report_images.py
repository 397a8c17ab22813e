"""Images for a report. Reports are shared, so by default no image identifies a real person."""

import cv2
import numpy as np

from psychexp.analysis.settings import AnalysisSettings
from psychexp.stimuli.sets import SOURCE_DIRECTORY_NAME, StimulusSet

GALLERY_SIZE = 12
THUMBNAIL_WIDTH_PX = 128
MIN_IDENTITIES = 10  # in a blend that counts as anonymous
IMAGES_WITHHELD_REASON = (
    f"They would show single images, or blends of fewer than {MIN_IDENTITIES} identities. If you"
    " may share the photos, set photos = true under [report] in analysis.toml."
)
_RELATIVE_TOLERANCE = 1e-9  # accepts exactly `MIN_IDENTITIES` equal weights despite rounding


def is_fully_synthetic(stimuli: StimulusSet) -> bool:
    """Return whether no image of `stimuli` resembles a real person.

    Morphs are synthetic, but they resemble the people in their source set.
    """
    source_directory = stimuli.folder / SOURCE_DIRECTORY_NAME
    if source_directory.is_dir():
        return is_fully_synthetic(StimulusSet.load(source_directory))
    return stimuli.metadata.synthetic and "continuum" not in stimuli.manifest


def may_show_stimuli(stimuli: StimulusSet, settings: AnalysisSettings) -> bool:
    """Return whether the report may contain single images of `stimuli`."""
    return settings.report.photos or is_fully_synthetic(stimuli)


def find_anonymous_blends(weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return for each blend whether no identity has over 1 / `MIN_IDENTITIES` of its weight.

    `weights` is blends × stimuli, and `groups` has each stimulus's identity index.
    """
    identity_weights = np.array([np.bincount(groups, np.abs(row)) for row in weights])
    total_weights = identity_weights.sum(axis=1)
    return identity_weights.max(axis=1) * MIN_IDENTITIES <= total_weights * (
        1 + _RELATIVE_TOLERANCE
    )


def make_thumbnails(stimuli: StimulusSet, grey: bool = False) -> np.ndarray:
    """Return stimuli × height × width in the set's pixel levels, with any colour unless `grey`."""
    images = stimuli.pixels if grey else map(stimuli.image, range(len(stimuli)))
    return np.array([make_thumbnail(image) for image in images])


def make_thumbnail(image: np.ndarray) -> np.ndarray:
    """Return `image` at a width of `THUMBNAIL_WIDTH_PX`."""
    height_px, width_px = image.shape[:2]
    thumbnail_height_px = max(round(THUMBNAIL_WIDTH_PX * height_px / width_px), 1)
    size_px = (THUMBNAIL_WIDTH_PX, thumbnail_height_px)
    return cv2.resize(image, size_px, interpolation=cv2.INTER_AREA)
