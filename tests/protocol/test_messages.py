"""The texts that a participant reads, and the positions of the keys in them."""

import pytest
from support.fake_lab import update_settings

from psychexp import UserError
from psychexp.protocol.keyboards import SCAN_CODES, US_LAYOUT, KeyboardLayout
from psychexp.protocol.messages import MessageFormatter
from psychexp.workflows.study import Study

QWERTY = dict(zip(SCAN_CODES, SCAN_CODES, strict=True))
AZERTY = QWERTY | {"q": "a", "a": "q", "w": "z", "z": "w", ";": "m", "m": ",", ",": ";"}
HEBREW = dict.fromkeys(SCAN_CODES, "hebrew_aleph")


def build_messages(
    study, category_keys, layout: KeyboardLayout = US_LAYOUT, **sections
) -> MessageFormatter:
    update_settings(study / "protocol.toml", **sections)
    return MessageFormatter(Study(study).protocol, category_keys, layout.get_key_x_position)


@pytest.mark.parametrize(
    ("keys", "expected_prompt"),
    [
        (("f", "j"), "F: female\tJ: male"),
        (("j", "f"), "F: male\tJ: female"),
        (("right", "left"), "LEFT: male\tRIGHT: female"),
        (("m", "z"), "Z: male\tM: female"),
    ],
)
def test_left_key_is_in_left_column(study, keys, expected_prompt):
    assert build_messages(study, keys).format_text("category_prompt") == expected_prompt


def test_column_order_follows_keyboard_layout(study):
    french_messages = build_messages(
        study, ("m", "l"), KeyboardLayout.from_installed_layouts([AZERTY])
    )
    assert french_messages.format_text("category_prompt") == "L: male\tM: female"
    assert build_messages(study, ("m", "l")).format_text("category_prompt") == "M: female\tL: male"


def test_non_latin_layout_uses_latin_key_names():
    assert KeyboardLayout.from_installed_layouts([HEBREW]) == US_LAYOUT
    assert KeyboardLayout.from_installed_layouts([HEBREW, AZERTY]).key_names["q"] == "a"


def test_keys_that_differ_between_layouts_are_ambiguous():
    assert KeyboardLayout.from_installed_layouts([QWERTY, AZERTY]).ambiguous_names == {
        *"aqwzm",
        "semicolon",
        "comma",
    }


def test_display_names_replace_categories_and_keys(study):
    text = {
        "instructions": "{first_key} für {first}, dann {proceed_key}",
        "category_names": {"Female": "weiblich"},
        "key_names": {"space": "Leertaste"},
    }
    messages = build_messages(study, ("j", "f"), text=text)
    assert messages.format_text("instructions") == "J für weiblich, dann Leertaste"
    assert messages.format_text("wrong", "female") == "Wrong: weiblich"
    with pytest.raises(UserError, match="category_names has 'woman'"):
        build_messages(study, ("j", "f"), text={"category_names": {"woman": "Frau"}})


def test_confidence_is_mentioned_only_with_confidence_keys(study):
    three_levels = build_messages(study, ("f", "j"))
    assert "from 1 (unsure) to 3 (sure)" in three_levels.format_text("instructions")
    five_levels = build_messages(study, ("f", "j"), keys={"confidence": list("12345")})
    assert "to 5 (sure)" in five_levels.format_text("confidence_prompt")
    no_confidence = build_messages(study, ("f", "j"), keys={"confidence": []})
    screens = no_confidence.format_all_screens(lambda text: [text])
    assert not any("sure" in text for text in screens.values())


@pytest.mark.parametrize(
    ("name", "expected_start"), [("pause", "Take a break"), ("resume", "We will go on")]
)
def test_pause_and_resume_screens_show_progress_and_keys(study, name, expected_start):
    text = build_messages(study, ("j", "f")).format_screen(name, 20, 44)
    assert text.startswith(expected_start)
    assert text.endswith("12 of 36 done\n\nF: male\tJ: female")


@pytest.mark.parametrize("names", ["{first}     {second}", "female     male", "female male"])
def test_keys_below_row_of_category_names_are_not_swapped(study, names):
    text = {"category_prompt": f"{names}\nkey {{first_key}}     key {{second_key}}"}
    prompt = build_messages(study, ("j", "f"), text=text).format_text("category_prompt")
    name_row, key_row = prompt.splitlines()
    assert name_row.split() == ["female", "male"]
    assert key_row == "key J\tkey F"


def test_confidence_line_with_other_placeholders_is_refused_without_confidence_keys(study):
    text = {"instructions": "Press {first_key} or {second_key}, and then {unsure_key}.\nGo."}
    with pytest.raises(UserError, match="would lose the line"):
        build_messages(study, ("f", "j"), text=text, keys={"confidence": []})


def test_punctuation_key_can_have_display_name(study):
    keys = {"categories": [",", "."]}
    text = {"key_names": {",": "Komma"}}
    messages = build_messages(study, ("comma", "period"), keys=keys, text=text)
    assert messages.format_text("category_prompt").startswith("Komma:")
