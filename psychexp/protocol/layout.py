"""The positions and sizes of a segment's images on the screen."""

import math
from collections.abc import Iterable
from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from psychexp.files.settings import Settings, define_optional_field
from psychexp.rendering.transforms import ImageTransform

MAX_IMAGES = 64  # in one segment
MAX_OFFSET = 100  # in image widths

SizePx = tuple[int, int]  # width and height
Offset = Annotated[float, Field(ge=-MAX_OFFSET, le=MAX_OFFSET)]
Scale = Annotated[float, Field(gt=0, le=10)]
GridCount = Annotated[int, Field(ge=1, le=MAX_IMAGES)]


class Box(NamedTuple):
    """A rectangle in pixels, from the centre of the screen, with y increasing downwards."""

    left: int
    top: int
    width: int
    height: int

    @classmethod
    def from_centre(cls, x_px: float, y_px: float, size_px: SizePx) -> Self:
        """Return the box of `size_px` around a point."""
        width_px, height_px = size_px
        left_px = round(x_px) - (width_px + 1) // 2
        top_px = round(y_px) - (height_px + 1) // 2
        return cls(left_px, top_px, width_px, height_px)

    @property
    def right(self) -> int:
        return self.left + self.width

    @property
    def bottom(self) -> int:
        return self.top + self.height

    @property
    def centre(self) -> tuple[int, int]:
        """The point that `from_centre` turns into this box."""
        return self.left + (self.width + 1) // 2, self.top + (self.height + 1) // 2

    def contains_point(self, x_px: float, y_px: float) -> bool:
        return self.left <= x_px < self.right and self.top <= y_px < self.bottom

    def get_slices(self, canvas: "Box") -> tuple[slice, slice]:
        """Return the rows and the columns of this box in an array that covers `canvas`."""
        top_px = self.top - canvas.top
        left_px = self.left - canvas.left
        return slice(top_px, top_px + self.height), slice(left_px, left_px + self.width)


def compute_bounding_box(boxes: Iterable[Box]) -> Box:
    """Return the smallest box that contains all of `boxes`."""
    edges = [(box.left, box.top, box.right, box.bottom) for box in boxes]
    lefts, tops, rights, bottoms = zip(*edges, strict=True)
    return Box(min(lefts), min(tops), max(rights) - min(lefts), max(bottoms) - min(tops))


class PositionSettings(Settings):
    """The position of a segment's centre, in image widths to the right of and above the centre."""

    x: Offset = define_optional_field(0)
    y: Offset = define_optional_field(0)
    # The dotted path of each setting that a trial table fills, with the name of its column.
    from_table: tuple[tuple[str, str], ...] = define_optional_field(())


class ImageArraySettings(PositionSettings):
    """Several images at `positions` or in a `grid`. By default they are in one row."""

    images: tuple[str, ...] = define_optional_field((), max_length=MAX_IMAGES)
    positions: tuple[tuple[Offset, Offset], ...] = define_optional_field(())  # from `x` and `y`
    grid: tuple[GridCount, GridCount] | None = define_optional_field(None)  # rows and columns
    sizes: tuple[Scale, ...] = define_optional_field(())  # multiples of the usual size
    gap: float = define_optional_field(0.1, ge=0, le=MAX_OFFSET)  # in a grid, in image widths

    @model_validator(mode="after")
    def _validate_array(self) -> Self:
        image_count = self.image_count
        for setting in ("positions", "sizes"):
            entry_count = len(getattr(self, setting))
            if entry_count not in (0, image_count):
                raise ValueError(
                    f"{setting} needs one entry for each of the {image_count} image(s);"
                    f" got {entry_count}"
                )
        if self.grid and self.positions:
            raise ValueError("grid and positions each arrange the images, so keep one")
        if self.grid and math.prod(self.grid) < image_count:
            raise ValueError(
                f"grid = {list(self.grid)} has {math.prod(self.grid)} cells, but there are"
                f" {image_count} images"
            )
        return self

    @property
    def image_count(self) -> int:
        return len(self.images) or 1

    def scale_transform(self, transform: ImageTransform) -> list[ImageTransform]:
        """Return `transform` for each image, with its entry of `sizes` applied."""
        sizes = self.sizes or (1,) * self.image_count
        return [transform._replace(size=transform.size * size) for size in sizes]

    def arrange_images(self, transform: ImageTransform, image_px: SizePx) -> list[Box]:
        """Return the box of each image, if an untransformed one has the size `image_px`."""
        unit_px = image_px[0]
        sizes_px = [entry.get_bounding_size(*image_px) for entry in self.scale_transform(transform)]
        offsets_px = [(x * unit_px, -y * unit_px) for x, y in self.positions]
        offsets_px = offsets_px or self._compute_grid_offsets(sizes_px, self.gap * unit_px)
        return [
            Box.from_centre(self.x * unit_px + x_px, -self.y * unit_px + y_px, size_px)
            for (x_px, y_px), size_px in zip(offsets_px, sizes_px, strict=True)
        ]

    def _compute_grid_offsets(
        self, sizes_px: list[SizePx], gap_px: float
    ) -> list[tuple[float, float]]:
        """Return the centre of each cell, row by row. Every cell fits the largest image."""
        row_count, column_count = self.grid or (1, len(sizes_px))
        column_pitch_px = max(width_px for width_px, _ in sizes_px) + gap_px
        row_pitch_px = max(height_px for _, height_px in sizes_px) + gap_px
        cells = (divmod(index, column_count) for index in range(len(sizes_px)))
        return [
            (
                (column - (column_count - 1) / 2) * column_pitch_px,
                (row - (row_count - 1) / 2) * row_pitch_px,
            )
            for row, column in cells
        ]

    def describe_array(self) -> str:
        """Return the arrangement of several images as a noun phrase of the methods text."""
        if self.positions:
            points = ", ".join(f"({x:g}, {y:g})" for x, y in self.positions).replace("-", "−")
            arrangement = f"at {points} image widths from the centre"
        elif self.grid and self.grid[0] > 1:
            arrangement = f"in a {self.grid[0]} × {self.grid[1]} grid"
        else:
            arrangement = "side by side"
        if self.sizes:
            sizes = ", ".join(f"{size:g}" for size in self.sizes)
            arrangement += f", at {sizes} times the usual size"
        return f"{self.image_count} images {arrangement}"
