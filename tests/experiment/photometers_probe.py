"""Calibrate with each real driver, and save the curves and errors in STUDY/results.json.

python photometers_probe.py STUDY
"""

import json
import os
import select
import sys
from pathlib import Path

import serial
from support.fake_lab import XClient, compute_crt_luminance, install_frame_clock
from support.fake_photometers import REPLY_FUNCTIONS, start_photometer

import psychexp
from psychexp.experiment.lab import photometry

COLORCAL_BAUD_RATE = 115200

study = Path(sys.argv[1])
client = XClient(os.environ["DISPLAY"])
original_timeout_property = serial.Serial.timeout
original_write = serial.Serial.write


def set_timeout(port, timeout_s):
    """Disable the ColorCAL's timeout. Its driver reads until a 5 s timeout, several times."""
    if timeout_s and port.baudrate == COLORCAL_BAUD_RATE:
        timeout_s = 0
    original_timeout_property.fset(port, timeout_s)


def write_and_await_reply(port, content):
    """Block until the ColorCAL replies, so that a read without a timeout cannot precede that."""
    original_write(port, content)
    if port.baudrate == COLORCAL_BAUD_RATE:
        select.select([port.fd], [], [], 30)


def read_patch_luminance():
    return compute_crt_luminance(client.read_pixels(2, 2)[0, 0, 0] / 255)


install_frame_clock(60)
photometry.SETTLING_TIME_S = 0
# A pty has no baud rate or parity to set.
serial.Serial._reconfigure_port = lambda *arguments, **options: None
serial.Serial.timeout = original_timeout_property.setter(set_timeout)
serial.Serial.write = write_and_await_reply

results = {}
for model in REPLY_FUNCTIONS:
    port = start_photometer(model, read_patch_luminance)
    calibration = psychexp.calibrate(study, levels=9, photometer=model.lower(), port=port, say=len)
    results[model] = calibration.luminance_cd_m2
    try:
        psychexp.calibrate(study, photometer=model, port=str(study / "no-port"))
    except psychexp.UserError as error:
        results[f"{model} disconnected"] = str(error)
(study / "results.json").write_text(json.dumps(results))
