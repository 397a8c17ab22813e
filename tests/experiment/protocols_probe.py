"""Run a pilot of each study in a real window, and save the masked study's frames as frames.npy.

python protocols_probe.py STUDY...
"""

import os
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.fake_lab import XClient, install_frame_clock

import psychexp
from psychexp.experiment.lab.psychopy_rig import PsychoPyRig


def run_and_capture_frames(study):
    """Run a pilot, and save the central 128 × 128 pixels of each frame from the X server."""
    client = XClient(os.environ["DISPLAY"])
    original_flip = PsychoPyRig._flip_window
    frames_by_number = {}

    def flip_and_capture(rig, *arguments):
        flip_time_s = original_flip(rig, *arguments)
        frames_by_number[round(60 * flip_time_s)] = client.read_pixels(128, 128)[..., 0]
        return flip_time_s

    with patch.object(PsychoPyRig, "_flip_window", flip_and_capture):
        psychexp.run(study, "a", pilot=True, say=len)
    np.save(study / "frames.npy", list(frames_by_number.values()))


install_frame_clock(60)
for study in map(Path, sys.argv[1:]):
    if study.name == "masked":
        run_and_capture_frames(study)
    else:
        psychexp.run(study, "a", pilot=True, say=len)
