"""Contact sheets: grids of titled thumbnails for visual inspection."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from psychexp.files.fonts import find_fallback_fonts

# The sheets are JPEG files, so that every PNG file in a set is a stimulus.
CONTACT_SHEET = "contact-sheet.jpg"
LANDMARK_SHEET_FILE_NAME = "landmark-sheet.jpg"
SHEET_FILE_NAMES = (CONTACT_SHEET, LANDMARK_SHEET_FILE_NAME)
MAX_LARGE_THUMBNAILS = 400  # a sheet with more images uses smaller thumbnails

_GRID_ASPECT_RATIO = 1.6
_TITLE_HEIGHT_PX = 14
_FONT_SIZE_PX = 10
_CHARACTER_WIDTH_PX = 6


def write_sheet(
    path: Path, get_image: Callable[[int], np.ndarray], titles: Sequence[str], width_px: int
) -> None:
    """Write a grid with one thumbnail of `width_px` for each title.

    `get_image` returns the 8-bit sRGB image for a title's index. Long titles lose their start.
    """
    from PIL import Image, ImageDraw, ImageFont

    image_height_px, image_width_px = get_image(0).shape[:2]
    height_px = round(width_px * image_height_px / image_width_px)
    cell_height_px = height_px + _TITLE_HEIGHT_PX
    column_count = int(np.ceil(np.sqrt(_GRID_ASPECT_RATIO * len(titles))))
    row_count = int(np.ceil(len(titles) / column_count))
    max_title_length = width_px // _CHARACTER_WIDTH_PX

    characters = "".join(titles)
    font_paths = [] if characters.isascii() else find_fallback_fonts(frozenset(characters))
    font = ImageFont.truetype(font_paths[0], _FONT_SIZE_PX) if font_paths else None

    sheet = Image.new("RGB", (column_count * width_px, row_count * cell_height_px), "white")
    canvas = ImageDraw.Draw(sheet)
    for index, title in enumerate(titles):
        row, column = divmod(index, column_count)
        x = column * width_px
        y = row * cell_height_px
        image = Image.fromarray(get_image(index))
        sheet.paste(image.resize((width_px, height_px), Image.Resampling.BOX), (x, y))
        canvas.text((x + 2, y + height_px), title[-max_title_length:], 0, font)
    sheet.save(path, quality=92)
