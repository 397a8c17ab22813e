"""A serial trigger box."""

from contextlib import suppress
from typing import Self

from psychexp.errors import UserError
from psychexp.rendering.settings import RigSettings

TRIGGER_OFF = 0


class TriggerBox:
    """The open serial port of a trigger box, as a context manager that closes it."""

    def __init__(self, settings: RigSettings) -> None:
        import serial

        self.error_message = ""
        try:
            self._port = serial.Serial(
                settings.trigger_port, settings.trigger_baud, write_timeout=0
            )
        except (serial.SerialException, ValueError) as error:
            raise UserError(
                f"{error}. Plug the device in, or correct trigger_port in rig.toml."
            ) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        with suppress(OSError):
            self._port.close()

    def send_code(self, code: int) -> None:
        """Write the byte `code` without blocking.

        A failure sets `error_message` and does not raise, so that the presenter can save an
        answered trial before it stops.
        """
        try:
            self._port.write(bytes([code]))
        except OSError:  # the base class of pyserial's errors
            self.error_message = "the trigger box is not connected"
