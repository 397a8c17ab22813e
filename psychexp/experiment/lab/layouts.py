"""Read the keyboard layout from the operating system.

Psychtoolbox reports only the physical key, which is identified here by its US character.
"""

import ctypes
import ctypes.util
import sys
from collections.abc import Mapping

from psychexp.errors import UserError
from psychexp.protocol.keyboards import SCAN_CODES, KeyboardLayout, get_key_name

X11_KEY_CODE_OFFSET = 8  # from a scan code to X11's key code; Psychtoolbox's is greater by 1
X11_GROUP_COUNT = 4  # the maximum number of installed layouts
MAPVK_VSC_TO_VK = 1  # MapVirtualKey: scan code → virtual key code
MAPVK_VK_TO_CHAR = 2  # MapVirtualKey: virtual key code → character
# Indexed by macOS's virtual key code.
MACOS_US_CHARACTERS = "asdfhgzxcv§bqweryt123465=97-80]ou[ip\rlj'k;\\,/nm.\t `"


def read_layout(us_names: Mapping[int, str]) -> tuple[KeyboardLayout, dict[str, int]]:
    """Return the layout, and Psychtoolbox's key code for each US character.

    `us_names` maps Psychtoolbox's key codes to PsychoPy's key names, which assume a US layout.
    """
    if sys.platform == "win32":
        map_virtual_key = ctypes.windll.user32.MapVirtualKeyW
        key_codes = {
            us_character: map_virtual_key(scan_code, MAPVK_VSC_TO_VK)
            for us_character, scan_code in SCAN_CODES.items()
        }
        characters = {}
        for us_character, key_code in key_codes.items():
            # The mask clears the top bit, which flags a dead key.
            code_point = map_virtual_key(key_code, MAPVK_VK_TO_CHAR) & 0xFFFF
            if code_point:
                characters[us_character] = chr(code_point).lower()
        return KeyboardLayout.from_installed_layouts([characters]), key_codes
    if sys.platform == "darwin":
        codes_by_name = {
            name.replace("grave", "quoteleft"): code for code, name in us_names.items()
        }
        key_codes = {
            us_character: codes_by_name[get_key_name(us_character)] for us_character in SCAN_CODES
        }
        return KeyboardLayout.from_installed_layouts([_read_macos_characters()]), key_codes
    key_codes = {
        us_character: scan_code + X11_KEY_CODE_OFFSET + 1
        for us_character, scan_code in SCAN_CODES.items()
    }
    return KeyboardLayout.from_installed_layouts(_read_x11_characters()), key_codes


def _read_macos_characters() -> dict[str, str]:
    """Return each key's character by US character, from key events that are never posted."""
    import Quartz

    characters = {}
    for us_character in SCAN_CODES:
        virtual_key_code = MACOS_US_CHARACTERS.index(us_character)
        event = Quartz.CGEventCreateKeyboardEvent(None, virtual_key_code, True)
        _, character = Quartz.CGEventKeyboardGetUnicodeString(event, 4, None, None)
        characters[us_character] = str(character)
    return characters


def _read_x11_characters() -> list[dict[str, str]]:
    """Return each key's character or keysym name by US character, for each XKB group."""
    x11 = ctypes.CDLL(ctypes.util.find_library("X11"))
    x11.XOpenDisplay.restype = ctypes.c_void_p
    x11.XkbKeycodeToKeysym.restype = ctypes.c_ulong
    x11.XKeysymToString.restype = ctypes.c_char_p
    display = ctypes.c_void_p(x11.XOpenDisplay(None))
    if not display:
        raise UserError("Cannot connect to the X server in DISPLAY to read the keyboard layout.")

    def read_character(scan_code: int, group: int) -> str:
        keysym = x11.XkbKeycodeToKeysym(display, scan_code + X11_KEY_CODE_OFFSET, group, 0)
        if keysym < 0x100:  # these keysyms are Latin-1 code points
            return chr(keysym) if keysym else ""
        keysym_name = x11.XKeysymToString(ctypes.c_ulong(keysym)) or b""
        return keysym_name.decode()

    try:
        return [
            {
                us_character: read_character(scan_code, group)
                for us_character, scan_code in SCAN_CODES.items()
            }
            for group in range(X11_GROUP_COUNT)
        ]
    finally:
        x11.XCloseDisplay(display)
