"""Send status codes through the real Photo Research drivers, and read the Shift keys' names.

python equipment_codes_probe.py RESULTS_JSON
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import serial
from psychopy.hardware import keyboard as psychopy_keyboard
from support.fake_photometers import REPLY_FUNCTIONS, start_photometer

from psychexp import UserError
from psychexp.experiment.lab import keyboard as lab_keyboard
from psychexp.experiment.lab.photometers import open_photometer
from psychexp.protocol.keyboards import SCAN_CODES, US_LAYOUT

default_reply_functions = dict(REPLY_FUNCTIONS)
original_write = serial.Serial.write
sent_bytes = bytearray()


def record_and_write(port, content):
    sent_bytes.extend(content)
    return original_write(port, content)


def read_photometer(model, replies):
    """Return one reading or its error, as text.

    `replies` overrides the simulated device, with a list for each command. Its last item repeats.
    """

    def get_reply(command, get_luminance):
        if command not in replies:
            return default_reply_functions[model](command, get_luminance)
        queue = replies[command]
        reply = queue.pop(0) if len(queue) > 1 else queue[0]
        return f"{reply}\r\n"

    REPLY_FUNCTIONS[model] = get_reply
    port = start_photometer(model, lambda: 50)
    try:
        read_luminance = open_photometer(model, port)
        return str(read_luminance())
    except UserError as error:
        return str(error)


def get_key_names(platform, key_names, codes):
    """Return the names of the key `codes` on `platform`, whose PsychoPy table is `key_names`."""
    with (
        patch.object(lab_keyboard, "sys", SimpleNamespace(platform=platform)),
        patch.object(
            lab_keyboard, "read_layout", lambda _: (US_LAYOUT, dict.fromkeys(SCAN_CODES, 0))
        ),
        patch.object(psychopy_keyboard, "keyNames", key_names),
    ):
        keyboard = lab_keyboard.Keyboard()
    responses = [SimpleNamespace(code=code, tDown=time_s) for time_s, code in enumerate(codes)]
    keyboard.device = SimpleNamespace(dispatchMessages=lambda: None, responses=responses)
    return [press.name for press in keyboard.get_key_presses()]


# A pty has no baud rate or parity to set.
serial.Serial._reconfigure_port = lambda *arguments, **options: None
serial.Serial.write = record_and_write
results = {
    "PR650 low light": read_photometer("PR650", {"d2": ["18,0,4.0e-01,4.2e-01,4.4e-01"]}),
    "PR650 weak light": read_photometer("PR650", {"d2": ["10,0,0,0,0"]}),
    "PR650 no sync once": read_photometer("PR650", {"d2": ["07,0,0,0,0", "00,0,1,12.5,1"]}),
    "PR650 no sync": read_photometer("PR650", {"d2": ["07,0,0,0,0"]}),
    "PR650 units": read_photometer("PR650", {"d2": ["00,1,1,12.5,1"]}),
    "PR655 weak light": read_photometer("PR655", {"M0": ["-8"], "D3": ["-8"]}),
    "PR655 padded weak light": read_photometer("PR655", {"D3": ["-0008"]}),
    "PR655 error with stale data": read_photometer("PR655", {"M0": ["-0010"]}),
    "PR655 ends commands with CR": b"M0\r" in sent_bytes,
    "Windows keys": get_key_names("win32", psychopy_keyboard.keyNamesWin, [160, 161]),
    "macOS keys": get_key_names("darwin", psychopy_keyboard.keyNamesMac, [225, 229, 57]),
}
Path(sys.argv[1]).write_text(json.dumps(results))
