"""Square crops of a photo at any position, size and angle."""

from typing import NamedTuple

import cv2
import numpy as np


class CropRegion(NamedTuple):
    """A rotated square in a photo's pixel coordinates."""

    centre: np.ndarray  # (x, y)
    side_px: float
    x_axis: np.ndarray = np.array([1.0, 0.0])  # the unit vector along its rows, before mirroring
    is_mirrored: bool = False

    @classmethod
    def from_endpoints(
        cls, centre: np.ndarray, side_px: float, endpoints: np.ndarray, is_mirrored: bool = False
    ) -> "CropRegion":
        """Return a region whose rows run from the first of two `endpoints` toward the second."""
        vector = endpoints[1] - endpoints[0]
        return cls(centre, side_px, vector / max(np.linalg.norm(vector), 1e-9), is_mirrored)

    @property
    def axes(self) -> np.ndarray:
        """The crop's x and y axes, as the rows of a 2 × 2 matrix."""
        x, y = self.x_axis
        sign = -1 if self.is_mirrored else 1
        return np.array([self.x_axis * sign, [-y, x]])

    def map_to_photo(self, points: np.ndarray, size_px: int) -> np.ndarray:
        """Convert `points` in a crop of `size_px` to the photo's coordinates.

        `points` are measured from the crop's corner. The photo's pixel centres are integers.
        """
        return self.centre + (points / size_px - 0.5) * self.side_px @ self.axes


class Photo:
    """An 8-bit RGB photo with a Gaussian pyramid, which is built on demand."""

    def __init__(self, pixels: np.ndarray) -> None:
        if pixels.dtype == np.uint16:
            pixels = (pixels >> 8).astype(np.uint8)
        if pixels.ndim == 2:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
        self._pyramid = [pixels]
        height_px, width_px = pixels.shape[:2]
        self.size_px = np.array([width_px, height_px])

    def extract_crop(self, region: CropRegion, size_px: int) -> np.ndarray:
        """Resample `region` to `size_px` × `size_px` × RGB."""
        # Sampling a reduced level prevents aliasing.
        level = max(int(np.log2(region.side_px / size_px) + 0.25), 0)
        while len(self._pyramid) <= level:
            self._pyramid.append(cv2.pyrDown(self._pyramid[-1]))
        origin = region.map_to_photo(np.array([0.5, 0.5]), size_px)
        affine = np.column_stack([region.axes.T * region.side_px / size_px, origin]) / 2**level
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(
            self._pyramid[level], affine, (size_px, size_px), None, flags, cv2.BORDER_REPLICATE
        )
