"""Run one trial on the PsychoPy rig, and save the X server's frames in STUDY/probe.npz.

python window_probe.py STUDY
"""

import os
import sys
import time

import numpy as np
from support.fake_lab import XClient, install_frame_clock

from psychexp.experiment.controller import start_schedule
from psychexp.experiment.enrollment import make_header
from psychexp.experiment.lab.equipment import open_equipment
from psychexp.experiment.loop import RigPresenter
from psychexp.protocol.trial import PlannedTrial, SessionPlan
from psychexp.sessions.writer import SessionWriter
from psychexp.workflows.study import Study

KEY_TIMEOUT_S = 60

study = Study(sys.argv[1])
client = XClient(os.environ["DISPLAY"])
frames = []
photodiode_patches = []
segment_kinds = []
pending_presses = []

install_frame_clock(60)
with open_equipment(study) as equipment:
    rig = equipment.create_rig(0)
    original_show_segment = rig.show_segment
    original_show_text = rig.show_text
    original_get_presses = rig.get_key_presses

    def press_key(name, should_release=True):
        """Press a key, and block until the keyboard reports it, so that its frame is known."""
        client.send_key_event(name, True)
        if should_release:
            client.send_key_event(name, False)
        previous_count = len(pending_presses)
        deadline_s = time.monotonic() + KEY_TIMEOUT_S
        while len(pending_presses) == previous_count:
            assert time.monotonic() < deadline_s, f"key {name} timed out after {KEY_TIMEOUT_S} s"
            time.sleep(0.005)
            pending_presses.extend(original_get_presses())

    def pop_presses():
        key_presses = pending_presses + original_get_presses()
        pending_presses.clear()
        return key_presses

    # By segment kind and frame number. These cover a press and release between two polls, the
    # numpad, and the release of a key that was held from the start.
    key_actions = {
        ("fixation", 5): lambda: press_key("j"),
        ("face", 3): lambda: client.send_key_event("3", False),
        ("face", 10): lambda: press_key("x"),
        ("face", 50): lambda: press_key("f"),
        ("face", 55): lambda: press_key("KP_2"),
    }

    def show_and_capture_segment(index, contrast):
        flip_time_s = original_show_segment(index, contrast)
        frames.append(client.read_pixels(300, 300))
        photodiode_patches.append(client.read_pixels(8, 8, is_corner=True))
        kind = study.protocol.trial_segments[index].kind
        segment_kinds.append(kind)
        if key_action := key_actions.get((kind, segment_kinds.count(kind))):
            key_action()
        return flip_time_s

    def show_and_dismiss_text(text=""):
        flip_time_s = original_show_text(text)
        if text and not frames:
            press_key("space")
        return flip_time_s

    rig.show_segment = show_and_capture_segment
    rig.show_text = show_and_dismiss_text
    rig.get_key_presses = pop_presses
    press_key("3", should_release=False)
    stimulus, label = next(iter(study.labels.items()))
    plan = SessionPlan(("f", "j"), [PlannedTrial("test", 1, stimulus, label)])
    header = make_header("probe", 1, 0, study.protocol, plan, origin="person")
    with SessionWriter.create(study.sessions_directory, header) as writer:
        RigPresenter(rig, start_schedule(header, study.stimuli), writer).run()
    np.savez(
        study.directory / "probe.npz",
        frames=frames,
        photodiode_patches=photodiode_patches,
        segment_kinds=segment_kinds,
        blank_patch=client.read_pixels(8, 8, is_corner=True),
    )
