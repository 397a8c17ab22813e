"""Run a pilot of each study in a real window, with keys and clicks injected at the X server.

python designs_probe.py STUDY...

Each study gets intended.json, with the index of each response and confidence that was given, and
screens/, with the screen before each input.
"""

import json
import os
import sys
from collections import deque
from functools import partial
from pathlib import Path

from PIL import Image
from support.fake_lab import SCREEN_PX, XClient, install_frame_clock

import psychexp
from psychexp.experiment.lab.psychopy_rig import PsychoPyRig
from psychexp.experiment.loop import RigPresenter
from psychexp.experiment.pages import ConsentRefused, PagePresenter
from psychexp.protocol.controls import lay_out_controls

# An invalid answer that is then corrected, by question type.
TYPED_KEYS = {
    "integer": ["7", "Return", "BackSpace", "3", "1", "Return"],
    "choice": ["9", "Return", "BackSpace", "2", "Return"],
}


class Participant:
    """Gives one queued input after each flip, and waits until the window has received it."""

    def __init__(self):
        self.client = XClient(os.environ["DISPLAY"])
        self.actions = deque()
        self.study = None
        self.intended = []
        self.confidence_key = None

    def save_screen(self, name):
        directory = self.study / "screens"
        directory.mkdir(exist_ok=True)
        number = len(list(directory.iterdir()))
        image = Image.fromarray(self.client.read_pixels(*SCREEN_PX))
        image.save(directory / f"{number:03d}-{name}.png", compress_level=1)

    def queue_input(self, rig, name, screen_name):
        visible = rig._panel._visible
        if not (visible and visible.controls.is_clickable):
            self.actions += [
                partial(self.save_screen, screen_name),
                partial(self.client.tap_key, name),
            ]
            return
        layout = lay_out_controls(visible.controls, SCREEN_PX, rig._target_boxes)
        box = next(box for box, region_name in layout.regions if region_name == name)
        x_px, y_px = box.centre
        move = partial(self.client.move_pointer, SCREEN_PX[0] // 2 + x_px, SCREEN_PX[1] // 2 + y_px)
        self.actions += [move, partial(self.save_screen, screen_name), self.client.click_button]

    def handle_flip(self, rig, *arguments):
        if self.actions:
            self.actions.popleft()()
            self.client.display.sync()

    def handle_page(self, pages, page, keys):
        is_refusal = self.study.name == "refusal"
        self.queue_input(pages._rig, keys[-1] if is_refusal else keys[0], "page")

    def handle_question(self, rig, question):
        for key in TYPED_KEYS[question.type]:
            self.actions += [
                partial(self.save_screen, "question"),
                partial(self.client.tap_key, key),
            ]

    def handle_trial(self, presenter, specification, rt_onset_s):
        rules = specification.response_rules
        number = specification.trial_number
        index = 5 * number % len(rules.response_keys)
        if rules.response_keys[index]:
            self.queue_input(presenter._rig, rules.response_keys[index], f"trial-{number}")
        confidence_index = None
        if rules.confidence_keys:
            confidence_index = 37 * number % len(rules.confidence_keys)
            self.confidence_key = rules.confidence_keys[confidence_index]
        self.intended.append([index, confidence_index])

    def handle_wait(self, presenter, text, *arguments):
        if self.confidence_key and text == presenter._format_message("confidence_prompt"):
            self.queue_input(presenter._rig, self.confidence_key, "confidence")
            self.confidence_key = None


def call_before(owner, name, hook):
    """Make each call of the method `name` of the class `owner` call `hook` first."""
    original = getattr(owner, name)

    def call_method(*arguments):
        hook(*arguments)
        return original(*arguments)

    setattr(owner, name, call_method)


def call_after_flip(hook):
    original = PsychoPyRig._flip_window

    def flip_window(*arguments):
        flip_time_s = original(*arguments)
        hook(*arguments)
        return flip_time_s

    PsychoPyRig._flip_window = flip_window


install_frame_clock(60)
participant = Participant()
call_after_flip(participant.handle_flip)
call_before(PagePresenter, "_wait_for_key", participant.handle_page)
call_before(PsychoPyRig, "begin_question", participant.handle_question)
call_before(RigPresenter, "_start_collector", participant.handle_trial)
call_before(RigPresenter, "_show_until", participant.handle_wait)
for study in map(Path, sys.argv[1:]):
    participant.study = study
    participant.intended = []
    try:
        psychexp.run(study, "a", pilot=True, say=len)
    except ConsentRefused:
        participant.intended = "refused"
    (study / "intended.json").write_text(json.dumps(participant.intended))
