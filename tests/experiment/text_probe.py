"""Show texts in a real window, and save the X server's screenshot of each.

python text_probe.py OUTPUT_NPZ
"""

import os
import sys

import numpy as np
from support.fake_lab import SCREEN_PX, XClient, install_frame_clock
from support.languages import PARAGRAPH_PARTS, build_paragraph

from psychexp.experiment.lab.screen import Screen
from psychexp.experiment.lab.typesetting import Typesetter
from psychexp.protocol.messages import MessageFormatter
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.rendering.settings import RigSettings

GLYPH_SAMPLES = ("سلم", "س ل م", "ก", "กิ", "กิ้", "กู", "क", "कु", "कि", "一", "图", "F", "K")

install_frame_clock(60)
client = XClient(os.environ["DISPLAY"])
screenshots = {}
with Screen(RigSettings()) as screen:
    screen.set_background(screen.encode_level(0.7))

    def capture_text(name, text):
        screen.get_text_texture(text).draw()
        screen.window.flip()
        screenshots[name] = client.read_pixels(*SCREEN_PX)[..., 0]

    for language, (first_word, _, last_word) in PARAGRAPH_PARTS.items():
        instructions = build_paragraph(language, 30)
        settings = {
            "name": "x",
            "seed": 0,
            "categories": ["נקבה", "זכר"],
            "text": {"instructions": instructions},
        }
        protocol = ProtocolSettings.build(settings, "protocol.toml")
        screen.typesetter = Typesetter(screen.size_px, protocol.text)
        messages = MessageFormatter(protocol, ("k", "f"))
        pages = messages.split_pages(instructions, screen.typesetter.split_pages)
        for page_index, page in enumerate(pages):
            capture_text(f"{language} page {page_index}", page)
        capture_text(f"{language} first word", first_word)
        capture_text(f"{language} last word", last_word)
        if language == "hebrew":
            capture_text("prompt", messages.format_text("category_prompt"))
    for sample in GLYPH_SAMPLES:
        capture_text(sample, sample)
np.savez(sys.argv[1], **screenshots)
