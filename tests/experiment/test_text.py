"""Screenshots from the X server of text in six languages, in the default font."""

from typing import NamedTuple

import cv2
import numpy as np
import pytest
from support.fake_lab import run_probe_script, start_psychexp, update_settings, wait_for_exit
from support.languages import PARAGRAPH_PARTS, RIGHT_TO_LEFT_LANGUAGES

pytestmark = [pytest.mark.window, pytest.mark.xdist_group("text")]


class BoundingBox(NamedTuple):
    """Pixel coordinates, of which `bottom` and `right` are exclusive."""

    top: int
    bottom: int
    left: int
    right: int


@pytest.fixture(scope="module")
def coverages(display, tmp_path_factory):
    """The fraction of each pixel that glyphs cover, by screenshot name."""
    path = tmp_path_factory.mktemp("text") / "screens.npz"
    run_probe_script(display, "text_probe", path)
    with np.load(path) as screenshots:
        return {name: 1 - pixels / pixels.max() for name, pixels in screenshots.items()}


def get_bounding_box(coverage):
    rows, columns = np.nonzero(coverage > 0.3)
    return BoundingBox(rows.min(), rows.max() + 1, columns.min(), columns.max() + 1)


def crop_to_text(coverage):
    top, bottom, left, right = get_bounding_box(coverage)
    return coverage[top:bottom, left:right]


def locate_word(word_coverage, screen_coverage):
    """Return the bounding box of a word on a screen, by template matching."""
    template = crop_to_text(word_coverage)
    errors = cv2.matchTemplate(np.float32(screen_coverage), np.float32(template), cv2.TM_SQDIFF)
    assert errors.min() < 0.4 * (template**2).sum()
    top, left = np.unravel_index(errors.argmin(), errors.shape)
    height, width = template.shape
    return BoundingBox(top, top + height, left, left + width)


def count_connected_components(coverage):
    label_count, _ = cv2.connectedComponents(np.uint8(coverage > 0.2))
    return label_count - 1  # one label is the background


@pytest.mark.parametrize("language", PARAGRAPH_PARTS)
def test_long_paragraph_is_paginated_unclipped_and_in_reading_order(coverages, language):
    pages = [page for name, page in coverages.items() if name.startswith(f"{language} page")]
    assert len(pages) > 1
    for page in pages:
        top, bottom, left, right = get_bounding_box(page)
        assert min(top, left, 600 - bottom, 800 - right) > 10

    first_word = locate_word(coverages[f"{language} first word"], pages[0])
    last_word = locate_word(coverages[f"{language} last word"], pages[-1])
    assert first_word.top - get_bounding_box(pages[0]).top < 10
    assert get_bounding_box(pages[-1]).bottom - last_word.bottom < 10

    first_line = get_bounding_box(pages[0][first_word.top : first_word.bottom])
    last_line = get_bounding_box(pages[-1][last_word.top : last_word.bottom])
    if language in RIGHT_TO_LEFT_LANGUAGES:
        assert abs(first_word.right - first_line.right) < 3
        assert abs(last_word.left - last_line.left) < 3
    else:
        assert abs(first_word.left - first_line.left) < 3
        assert abs(last_word.right - last_line.right) < 3


def test_arabic_letters_are_joined(coverages):
    assert count_connected_components(coverages["سلم"]) == 1
    assert count_connected_components(coverages["س ل م"]) == 3


def test_thai_diacritics_are_stacked_on_base_letter(coverages):
    base_height, base_width = crop_to_text(coverages["ก"]).shape
    # One diacritic above, two above, and one below.
    for text, min_extra_height in (("กิ", 2), ("กิ้", 5), ("กู", 2)):
        height, width = crop_to_text(coverages[text]).shape
        assert height > base_height + min_extra_height
        assert width < base_width + 3


def test_devanagari_vowel_signs_are_positioned(coverages):
    assert get_bounding_box(coverages["कु"]).bottom > get_bounding_box(coverages["क"]).bottom + 2
    # The short i is encoded after its consonant and drawn before it.
    consonant = locate_word(coverages["क"], coverages["कि"])
    assert consonant.left > get_bounding_box(coverages["कि"]).left + 2


def test_chinese_characters_are_not_placeholder_glyphs(coverages):
    assert crop_to_text(coverages["一"]).shape[0] < 4 < crop_to_text(coverages["图"]).shape[0]


def test_hebrew_prompt_shows_left_key_on_left(coverages):
    assert locate_word(coverages["F"], coverages["prompt"]).right < 400
    assert locate_word(coverages["K"], coverages["prompt"]).left > 400


def test_check_saves_screens_and_reports_missing_character(display, study, tmp_path):
    update_settings(
        study / "protocol.toml", text={"pause": "Rest \U00013a00", "goodbye": "Bye\n" * 40}
    )
    exit_code, output = wait_for_exit(
        start_psychexp(display, "check", study, "--screens", tmp_path / "screens")
    )
    assert exit_code != 0
    assert "FAIL text: no installed font has \U00013a00 (U+13A00)." in output
    screen_names = {path.stem.split("-")[2] for path in (tmp_path / "screens").iterdir()}
    assert {"instructions", "instructions_swapped", "pause", "resume", "goodbye"} <= screen_names
