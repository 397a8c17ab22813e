"""Key presses, timed on the clock of PsychoPy's flips."""

import sys
from collections import deque
from collections.abc import Iterable, Mapping

from psychexp.experiment.lab.layouts import read_layout
from psychexp.experiment.preflight import Check
from psychexp.experiment.rig import KeyPress
from psychexp.formatting import format_list
from psychexp.protocol.keyboards import SCAN_CODES, get_key_name

# By platform and key code. PsychoPy has no name for code 110, and calls 161 and 57 "lshift".
CORRECTED_KEY_NAMES = {
    "win32": {110: "num_decimal", 161: "rshift"},
    "darwin": {57: "capslock"},
}
_MACOS_PERMISSION_REMEDY = (
    "Allow your terminal under System Settings > Privacy & Security > Input Monitoring, and then"
    " restart the terminal."
)


class Keyboard:
    """A keyboard that reads Psychtoolbox's event queue, in which case `is_precise` is true.

    If that is unavailable, it reads window events, whose timing is adequate only for pilots.
    """

    def __init__(self) -> None:
        from psychopy.hardware import keyboard

        self.layout, key_codes = read_layout(keyboard.keyNames)
        self._names_by_code = self._map_key_names(keyboard.keyNames, key_codes)
        self._returned_presses: deque[KeyPress] = deque(maxlen=256)
        self._remedy = 'See why with: python -c "import psychtoolbox".'
        try:
            # Without Psychtoolbox, PsychoPy accepts backend="ptb" but never reports a key.
            self.is_precise = bool(keyboard.havePTB and keyboard.getKeyboards())
            if self.is_precise:
                self.device = keyboard.KeyboardDevice(backend="ptb", muteOutsidePsychopy=False)
                self.device.clearEvents()
        except OSError as error:
            self.is_precise = False
            is_macos = sys.platform == "darwin"
            self._remedy = _MACOS_PERMISSION_REMEDY if is_macos else f"It says: {error}"

    def get_key_presses(self) -> list[KeyPress]:
        """Return every key press since the last call, once each and in order of time."""
        from psychopy import event

        window_events = event.getKeys(timeStamped=True)
        if not self.is_precise:
            return [KeyPress(*window_event) for window_event in window_events]
        # The device's getKeys() loses a key that is released before the poll. In `responses` such
        # a key occurs twice instead, so duplicates are removed.
        self.device.dispatchMessages()
        unique_presses = dict.fromkeys(
            KeyPress(self._names_by_code.get(response.code, "unknown"), response.tDown)
            for response in self.device.responses
        )
        self.device.responses.clear()
        new_presses = [press for press in unique_presses if press not in self._returned_presses]
        new_presses.sort(key=lambda press: press.time_s)
        self._returned_presses.extend(new_presses)
        return new_presses

    def run_checks(self, required_keys: Iterable[str]) -> list[Check]:
        """Check that Psychtoolbox works, and that the layout has the `required_keys`."""
        if self.is_precise:
            finding = "Psychtoolbox times the keys."
        else:
            finding = "Psychtoolbox has no keyboard."
        backend_check = Check("keyboard", self.is_precise, finding, self._remedy)
        return [backend_check, self._check_key_names(list(required_keys))]

    def _map_key_names(
        self, us_names: Mapping[int, str], key_codes: Mapping[str, int]
    ) -> dict[int, str]:
        """Return the name of each Psychtoolbox key code in this keyboard's layout.

        `us_names` are PsychoPy's names for the codes, and `key_codes` the codes by US character.
        """
        layout_dependent_names = {*map(get_key_name, SCAN_CODES), "grave", "pound"}
        names_by_code = {
            code: name for code, name in us_names.items() if name not in layout_dependent_names
        }
        for us_character, name in self.layout.key_names.items():
            names_by_code[key_codes[us_character]] = name
        return names_by_code | CORRECTED_KEY_NAMES.get(sys.platform, {})

    def _check_key_names(self, required_keys: list[str]) -> Check:
        """Check that each of `required_keys` names one physical key in all installed layouts."""
        if ambiguous_keys := [
            name for name in required_keys if name in self.layout.ambiguous_names
        ]:
            return Check(
                "keys",
                False,
                f"this computer's keyboard layouts put {format_list(ambiguous_keys)} in different"
                " places.",
                "Keep only the layout that is printed on the keys, or choose other keys.",
            )
        available_keys = sorted(set(self._names_by_code.values()))
        if missing_keys := [name for name in required_keys if name not in available_keys]:
            return Check(
                "keys",
                False,
                f"this keyboard layout has no key {format_list(missing_keys)}.",
                f"Change [keys] in protocol.toml. It has {format_list(available_keys, 200)}.",
            )
        return Check("keys", True, f"this keyboard layout has {format_list(required_keys, 20)}.")
