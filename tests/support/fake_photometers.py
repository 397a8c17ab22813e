"""Simulated photometers on a pty. Each implements the serial protocol that its driver expects.

A reply function takes a command and a function that returns the luminance in cd/m².
"""

import os
import threading
import tty

_OPTICAL_FULL_SCALE_COUNT = 524288
_OPTICAL_ZERO_COUNT = 7


def _get_ls100_reply(command, get_luminance):
    if command != "MES":
        return "OK00\r\n"
    return f"OK00,CcPM {get_luminance():.3f}\r\n"


def _get_cs100a_reply(command, get_luminance):
    if command != "MES":
        return "OK00\r\n"
    return f"OK00, {get_luminance():.3f}, .313, .329\r\n"


def _get_colorcal_reply(command, get_luminance):
    replies = {
        "IDR": "2,882,100,5301,100,882",
        "MES": f"1.0,{get_luminance() / 2:.4f},1.0",
        # The rows of the correction matrix, which doubles Y.
        "r01": "10000,0,0",
        "r02": "0,20000,0",
        "r03": "0,0,10000",
    }
    return f"OK00,{replies[command]}\n\r>"


def _get_pr650_reply(command, get_luminance):
    if command != "d2":
        return "000\r\n"
    return f"00,0,1.0,{get_luminance():.3e},1.0\r\n"


def _get_pr655_reply(command, get_luminance):
    fixed_replies = {
        "PHOTO": " REMOTE MODE",
        "D111": "00000,PR-655",
        "D4": "00000,0,1.0,6500,0.0",
        "D5": "00000,0\r\n0,0\r\n380,0.1\r\n384,0.1\r\n388,0.1\r\n392,0.1",
    }
    return fixed_replies.get(command, f"00000,0,{get_luminance():.3e},0.2,0.4") + "\r\n"


def _create_optical_eeprom():
    """Return calibration constants with which one ADC count is 0.001 cd/m²."""
    eeprom = bytearray(100)
    constants = {16: _OPTICAL_FULL_SCALE_COUNT, 32: _OPTICAL_ZERO_COUNT, 48: 10**6, 96: 10**6}
    for address, value in constants.items():
        eeprom[address : address + 4] = value.to_bytes(4, "little")
    eeprom[80:96] = b"1234".ljust(16)
    return eeprom


_OPTICAL_EEPROM = _create_optical_eeprom()


def _get_optical_reply(command, get_luminance):
    if command == "L":
        adc_count = round(1000 * get_luminance()) + _OPTICAL_ZERO_COUNT + _OPTICAL_FULL_SCALE_COUNT
        payload = adc_count.to_bytes(3, "little")
    elif ord(command) >= 128:
        payload = bytes([_OPTICAL_EEPROM[ord(command) - 128]])
    else:
        payload = b""
    return payload.decode("latin-1") + "\x06"


REPLY_FUNCTIONS = {
    "LS100": _get_ls100_reply,
    "CS100A": _get_cs100a_reply,
    "ColorCAL": _get_colorcal_reply,
    "OptiCAL": _get_optical_reply,
    "PR650": _get_pr650_reply,
    "PR655": _get_pr655_reply,
}


def start_photometer(model, get_luminance):
    """Simulate the photometer `model` in a thread, and return the path of its serial port."""
    master_fd, slave_fd = os.openpty()
    tty.setraw(slave_fd)

    def read_character():
        return os.read(master_fd, 1).decode("latin-1")

    def read_command():
        if model == "OptiCAL":  # its commands are single bytes
            return read_character()
        line = ""
        while not line.endswith("\n"):
            line += read_character()
        return line.strip()

    def serve_commands():
        while True:
            command = read_command()
            reply = REPLY_FUNCTIONS[model](command, get_luminance)
            os.write(master_fd, reply.encode("latin-1"))

    threading.Thread(target=serve_commands, daemon=True).start()
    return os.ttyname(slave_fd)
