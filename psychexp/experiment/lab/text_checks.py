"""Check a study's screens of text and controls, and save them as images."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from psychexp.experiment.lab.control_panel import render_controls
from psychexp.experiment.lab.typesetting import Typesetter
from psychexp.experiment.preflight import Check
from psychexp.files.atomic_write import stage_directory
from psychexp.formatting import format_list
from psychexp.protocol.controls import Controls, lay_out_controls
from psychexp.protocol.inputs import list_key_assignments
from psychexp.protocol.keyboards import KeyboardLayout
from psychexp.protocol.layout import SizePx
from psychexp.protocol.messages import MessageFormatter
from psychexp.protocol.settings.schema import ProtocolSettings

BACKGROUND_LEVEL = 188  # of the saved images


class ScreenContent(NamedTuple):
    """What one screen without images shows."""

    text: str
    controls: Controls | None = None


def list_screens(
    protocol: ProtocolSettings, layout: KeyboardLayout, typesetter: Typesetter
) -> dict[str, ScreenContent]:
    """Return each screen by name, and NAME_swapped if the next assignment of keys changes it."""
    screens: dict[str, ScreenContent] = {}
    formatters = []
    for phase_name, phase in protocol.phase_protocols.items():
        prefix = f"{phase_name}-" if phase_name else ""
        for keys, suffix in zip(list_key_assignments(phase), ("", "_swapped"), strict=False):
            messages = MessageFormatter(phase, keys, layout.get_key_x_position)
            formatters.append(messages)
            for name, screen in _iterate_phase_screens(messages, typesetter):
                if screen != screens.get(prefix + name):
                    screens[prefix + name + suffix] = screen
    return screens | dict(_iterate_form_screens(protocol, formatters[0], typesetter))


def _iterate_phase_screens(
    messages: MessageFormatter, typesetter: Typesetter
) -> Iterator[tuple[str, ScreenContent]]:
    controls_by_name = {
        "category_prompt": messages.legend.get_response_controls(),
        "confidence_prompt": messages.legend.get_confidence_controls(),
    }
    texts = messages.format_all_screens(typesetter.split_pages)
    if controls_by_name["category_prompt"]:
        texts.setdefault("category_prompt", "")
    for name, text in texts.items():
        controls = controls_by_name.get(name)
        yield (
            name,
            ScreenContent(
                text, controls if controls and controls.captions + controls.anchors else None
            ),
        )


def _iterate_form_screens(
    protocol: ProtocolSettings, messages: MessageFormatter, typesetter: Typesetter
) -> Iterator[tuple[str, ScreenContent]]:
    if consent := protocol.consent:
        pages = messages.split_consent_pages(consent, typesetter.split_pages)
        for number, page in enumerate(pages, 1):
            controls = messages.get_consent_controls(consent) if number == len(pages) else None
            yield f"consent_{number}", ScreenContent(page, controls)
        yield "refusal", ScreenContent(consent.refusal)
    for question in protocol.questions:
        text = messages.format_question(question, is_rejected=True)
        yield f"question_{question.name}", ScreenContent(text)
    if protocol.text.debriefing:
        pages = messages.split_pages(messages.format_text("debriefing"), typesetter.split_pages)
        for number, page in enumerate(pages, 1):
            yield f"debriefing_{number}", ScreenContent(page)


def check_screens(
    screens: dict[str, ScreenContent], typesetter: Typesetter, size_px: SizePx
) -> Check:
    """Check that every character has a glyph, and that every text fits the screen or its button."""
    texts = [screen.text for screen in screens.values()]
    overflowing_names = []
    for name, (text, controls) in screens.items():
        labels = lay_out_controls(controls, size_px).texts if controls else []
        texts += [label for _, label in labels]
        label_sizes = [(label, (box.width, box.height)) for box, label in labels]
        if not (typesetter.fits_screen(text) and typesetter.fits_labels(label_sizes)):
            overflowing_names.append(name)
    combined_text = "\n".join(texts)
    if missing_characters := typesetter.find_missing_characters(combined_text):
        character_list = format_list(
            f"{character} (U+{ord(character):04X})" for character in missing_characters
        )
        remedy = "Install a font for that script, such as one of the Noto family."
        return Check("text", False, f"no installed font has {character_list}.", remedy)
    if overflowing_names:
        finding = f"{format_list(overflowing_names)} does not fit the screen."
        return Check("text", False, finding, "Shorten its text or labels in protocol.toml.")
    font_list = format_list(sorted(typesetter.get_font_families(combined_text)))
    return Check("text", True, f"all {len(screens)} screens are whole, in {font_list}.")


def save_screens(
    screens: dict[str, ScreenContent],
    typesetter: Typesetter,
    size_px: SizePx,
    output_directory: Path,
) -> None:
    """Save each screen as screen-NUMBER-NAME.png of `size_px`, replacing earlier such files."""
    from PIL import Image

    def convert_coverage(coverage: np.ndarray) -> Image.Image:
        return Image.fromarray(np.rint(BACKGROUND_LEVEL * (1 - coverage)).astype(np.uint8))

    width_px, height_px = size_px
    previous_names = [path.name for path in output_directory.glob("screen-*.png")]
    with stage_directory(output_directory, previous_names) as staging_directory:
        for number, (name, (text, controls)) in enumerate(screens.items(), 1):
            screen_image = Image.new("L", size_px, BACKGROUND_LEVEL)
            text_image = convert_coverage(typesetter.render_coverage(text))
            left_px = (width_px - text_image.width) // 2
            screen_image.paste(text_image, (left_px, (height_px - text_image.height) // 2))
            if controls:
                box, coverage = render_controls(lay_out_controls(controls, size_px), typesetter)
                corner_px = (width_px // 2 + box.left, height_px // 2 + box.top)
                screen_image.paste(convert_coverage(coverage), corner_px)
            screen_image.save(staging_directory / f"screen-{number:02d}-{name}.png")
