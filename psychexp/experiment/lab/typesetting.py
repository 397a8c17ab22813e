"""Render text to images. Qt shapes each script, wraps the lines and selects fallback fonts."""

import sys
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from psychexp.errors import UserError
from psychexp.protocol.controls import CONTROL_AREA_HEIGHT
from psychexp.protocol.layout import SizePx
from psychexp.protocol.messages import COLUMN_SEPARATOR
from psychexp.protocol.settings.texts import TextSettings

# As multiples of the screen height.
FONT_SIZE = 0.032
LINE_WIDTH = 1.1
PAGE_HEIGHT = 0.76

LINE_SPACING = 1.6  # as a multiple of the font size, with space for diacritics above and below
MIN_FONT_SIZE_PX = 14
MIN_LABEL_SIZE_PX = 8
LABEL_MARGIN_PX = 4
PAGE_PROMPT_LINE_COUNT = 2  # the lines that tell the subject how to get to the next page
_MAX_LINE_WIDTH_FRACTION = 0.9  # of the screen's width


@cache
def _get_qt_application() -> Any:
    """Return the Qt application, which must exist before a font is used. It opens no window."""
    try:
        from PyQt6.QtGui import QGuiApplication
    except ImportError as error:
        raise UserError(f"Qt, which draws the text, does not load ({error}).") from None
    # On Windows, Qt finds the system's fonts only with its default platform plugin.
    platform_arguments = [] if sys.platform == "win32" else ["-platform", "offscreen"]
    return QGuiApplication.instance() or QGuiApplication(["psychexp", *platform_arguments])


def _count_letters_by_direction(text: str) -> tuple[int, int]:
    """Return the numbers of right-to-left and of left-to-right letters in `text`."""
    class_counts = Counter(map(unicodedata.bidirectional, text))
    return class_counts["R"] + class_counts["AL"], class_counts["L"]


def _read_coverage(image: Any) -> np.ndarray:
    """Return how dark each pixel of a QImage is, from 0 to 1."""
    image_bytes = image.constBits().asstring(image.sizeInBytes())
    pixels = np.frombuffer(image_bytes, np.uint8).reshape(image.height(), -1, 4)
    return 1 - pixels[..., 1] / 255


def _get_label_rectangle(size_px: SizePx) -> Any:
    from PyQt6.QtCore import QRect

    margin_px = LABEL_MARGIN_PX
    return QRect(0, 0, *size_px).adjusted(margin_px, margin_px, -margin_px, -margin_px)


def _get_label_flags() -> int:
    from PyQt6.QtCore import Qt

    return int(Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap)


def _fits_labels(font: Any, labels: Sequence[tuple[str, SizePx]]) -> bool:
    from PyQt6.QtGui import QFontMetrics

    metrics = QFontMetrics(font)
    rectangles = [(text, _get_label_rectangle(size_px)) for text, size_px in labels if text]
    return all(
        rectangle.contains(metrics.boundingRect(rectangle, _get_label_flags(), text))
        for text, rectangle in rectangles
    )


class _TextBlock(NamedTuple):
    """A wrapped paragraph, or one column of a row that has several."""

    layout: Any  # a QTextLayout
    left_px: float
    lines: list[Any]  # its QTextLine objects


def _count_row_lines(row: list[_TextBlock]) -> int:
    return max(len(block.lines) for block in row)


class Typesetter:
    """Lays out and renders centred text for a screen of `screen_size_px` (width, height).

    A newline separates the rows of a text, and `COLUMN_SEPARATOR` separates the columns of a row.
    """

    def __init__(self, screen_size_px: tuple[int, int], text_settings: TextSettings) -> None:
        _get_qt_application()
        from PyQt6.QtGui import QFont

        screen_width_px, screen_height_px = screen_size_px
        font_size_px = max(round(FONT_SIZE * screen_height_px), MIN_FONT_SIZE_PX)
        self._font = QFont(text_settings.font)
        self._font.setPixelSize(font_size_px)
        self._font.setStyleStrategy(QFont.StyleStrategy.NoSubpixelAntialias)
        self._screen_height_px = screen_height_px
        self._line_width_px = int(
            min(LINE_WIDTH * screen_height_px, _MAX_LINE_WIDTH_FRACTION * screen_width_px)
        )
        self._line_height_px = round(LINE_SPACING * font_size_px)
        rtl_count, ltr_count = _count_letters_by_direction(text_settings.instructions)
        self._is_study_rtl = text_settings.direction != "LTR" or rtl_count > ltr_count

    def fits_screen(self, text: str) -> bool:
        """Return whether the rendered `text` is no taller than the screen."""
        return self._compute_height_px(text) <= self._screen_height_px

    def split_pages(self, text: str, has_controls: bool = False) -> list[str]:
        """Split `text` into pages, between paragraphs unless one is longer than a page."""
        page_height = 0.95 - 2 * CONTROL_AREA_HEIGHT if has_controls else PAGE_HEIGHT
        max_line_count = max(int(page_height * self._screen_height_px / self._line_height_px), 1)
        spare_line_count = 0 if has_controls else PAGE_PROMPT_LINE_COUNT
        if self._count_lines(text) <= max_line_count + spare_line_count:
            return [text]
        chunks = [
            chunk
            for paragraph in text.split("\n")
            for chunk in self._split_paragraph(paragraph, max_line_count)
        ]
        pages = [""]
        page_line_count = 0
        for chunk in chunks:
            chunk_line_count = self._count_lines(chunk)
            if page_line_count + chunk_line_count > max_line_count:
                pages.append("")
                page_line_count = 0
            if page_line_count or chunk.strip():  # a page never starts with a blank line
                pages[-1] += f"{chunk}\n"
                page_line_count += chunk_line_count
        return [page.rstrip() for page in pages if page.strip()]

    def render_coverage(self, text: str) -> np.ndarray:
        """Return the fraction of each pixel that the glyphs of `text` cover, height × width."""
        from PyQt6.QtCore import QPointF, Qt
        from PyQt6.QtGui import QImage, QPainter

        line_height_px = self._line_height_px
        width_px = self._line_width_px + line_height_px
        height_px = self._compute_height_px(text)
        image = QImage(width_px, height_px, QImage.Format.Format_RGB32)
        image.fill(Qt.GlobalColor.white)
        painter = QPainter(image)
        first_line_index = 0
        for row in self._layout_rows(text):
            for block in row:
                left_px = block.left_px + line_height_px / 2
                for line_index, line in enumerate(block.lines, first_line_index):
                    baseline_px = (line_index + 1.2) * line_height_px
                    line.draw(painter, QPointF(left_px, round(baseline_px - line.ascent())))
            first_line_index += _count_row_lines(row)
        painter.end()
        return _read_coverage(image)

    def render_labels(self, labels: Sequence[tuple[str, SizePx]]) -> list[np.ndarray]:
        """Return the coverage of each text, centred in its size. All shrink alike until all fit."""
        from PyQt6.QtCore import Qt
        from PyQt6.QtGui import QImage, QPainter

        font = self._find_label_font(labels)
        coverages = []
        for text, size_px in labels:
            image = QImage(*size_px, QImage.Format.Format_RGB32)
            image.fill(Qt.GlobalColor.white)
            painter = QPainter(image)
            painter.setFont(font)
            if self._is_right_to_left(text):
                painter.setLayoutDirection(Qt.LayoutDirection.RightToLeft)
            painter.drawText(_get_label_rectangle(size_px), _get_label_flags(), text)
            painter.end()
            coverages.append(_read_coverage(image))
        return coverages

    def fits_labels(self, labels: Sequence[tuple[str, SizePx]]) -> bool:
        """Return whether each text fits its size, at a legible font size."""
        return _fits_labels(self._find_label_font(labels), labels)

    def _find_label_font(self, labels: Sequence[tuple[str, SizePx]]) -> Any:
        from PyQt6.QtGui import QFont

        font = QFont(self._font)
        while font.pixelSize() > MIN_LABEL_SIZE_PX and not _fits_labels(font, labels):
            font.setPixelSize(font.pixelSize() - 1)
        return font

    def get_font_families(self, text: str) -> set[str]:
        """Return the font families with which `text` is drawn."""
        return {run.rawFont().familyName() for run in self._get_glyph_runs(text)}

    def find_missing_characters(self, text: str) -> list[str]:
        """Return the distinct characters of `text` that no installed font has."""
        if not self._has_missing_glyph(text):
            return []
        return [
            character
            for character in dict.fromkeys(text)
            if not character.isspace() and self._has_missing_glyph(character)
        ]

    def _has_missing_glyph(self, text: str) -> bool:
        # The LastResort font of macOS has a placeholder glyph for every character.
        return any(
            0 in run.glyphIndexes() or "LastResort" in run.rawFont().familyName()
            for run in self._get_glyph_runs(text)
        )

    def _get_glyph_runs(self, text: str) -> list[Any]:
        rows = self._layout_rows(text)
        return [run for row in rows for block in row for run in block.layout.glyphRuns()]

    def _count_lines(self, text: str) -> int:
        return sum(map(_count_row_lines, self._layout_rows(text)))

    def _compute_height_px(self, text: str) -> int:
        """Return the height of the rendered `text`, including a total margin of one line."""
        return (self._count_lines(text) + 1) * self._line_height_px

    def _split_paragraph(self, paragraph: str, max_line_count: int) -> list[str]:
        """Split `paragraph` into chunks of at most `max_line_count` wrapped lines."""
        block = self._layout_block(paragraph, 0, self._line_width_px)
        # Qt's text offsets count UTF-16 code units, which are 2 bytes each.
        utf16_bytes = paragraph.encode("utf-16-le")
        byte_offsets = [2 * line.textStart() for line in block.lines[::max_line_count]]
        byte_offsets.append(len(utf16_bytes))
        return [utf16_bytes[start:end].decode("utf-16-le") for start, end in pairwise(byte_offsets)]

    def _layout_rows(self, text: str) -> list[list[_TextBlock]]:
        """Return the blocks of each row of `text`. A row's columns have equal widths."""
        rows = []
        for row_text in text.split("\n"):
            column_texts = row_text.split(COLUMN_SEPARATOR)
            column_width_px = self._line_width_px / len(column_texts)
            row = [
                self._layout_block(column_text, index * column_width_px, column_width_px)
                for index, column_text in enumerate(column_texts)
            ]
            rows.append(row)
        return rows

    def _layout_block(self, text: str, left_px: float, width_px: float) -> _TextBlock:
        """Wrap `text` into centred lines of `width_px`."""
        from PyQt6.QtCore import Qt
        from PyQt6.QtGui import QTextLayout, QTextOption

        option = QTextOption(Qt.AlignmentFlag.AlignHCenter)
        option.setWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        if self._is_right_to_left(text):
            option.setTextDirection(Qt.LayoutDirection.RightToLeft)
        else:
            option.setTextDirection(Qt.LayoutDirection.LeftToRight)
        layout = QTextLayout(text, self._font)
        layout.setTextOption(option)
        lines = []
        layout.beginLayout()
        line = layout.createLine()
        while line.isValid():
            line.setLineWidth(width_px)
            lines.append(line)
            line = layout.createLine()
        layout.endLayout()
        return _TextBlock(layout, left_px, lines)

    def _is_right_to_left(self, text: str) -> bool:
        """Return whether the base direction of `text` is right to left.

        Qt's default is the direction of the first letter, which is wrong for a Hebrew line that
        starts with the name of a key.
        """
        rtl_count, ltr_count = _count_letters_by_direction(text)
        if self._is_study_rtl:
            return rtl_count > 0
        return rtl_count > ltr_count
