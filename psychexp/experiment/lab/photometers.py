"""Photometers, through PsychoPy's plugins. Some released drivers need patches to run."""

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from types import SimpleNamespace
from typing import Any

from psychexp.errors import UserError
from psychexp.experiment.lab.photo_research import read_pr650, read_pr655
from psychexp.formatting import format_list

# Returns cd/m², or None or a negative number for a failed reading.
LuminanceReader = Callable[[], float | None]
# Takes a serial port, and connects to the device on it.
Connector = Callable[[str | None], LuminanceReader]

_CONNECTION_REMEDY = "Check that it is on, its cable, and --port."


def open_photometer(name: str, port: str | None) -> Callable[[], float]:
    """Connect to a photometer, and return a function that reads cd/m², or NaN on failure.

    `name` is matched without regard to case or hyphens. An unknown name, a missing driver or a
    device that does not respond raises `UserError`.
    """
    model, connect = _find_connector(name)
    try:
        read_device = connect(port)
    except UserError:
        raise
    except ImportError as error:
        raise UserError(f"The {model} needs {error.name}. Install the lab extra again.") from None
    except Exception as error:  # without a device, each driver raises a different type
        raise UserError(
            f"The {model} does not answer on {port or 'no port'}. {_CONNECTION_REMEDY}"
        ) from error

    def read_luminance() -> float:
        """Return cd/m², or NaN for a failed reading. Raise `UserError` if the driver fails."""
        try:
            luminance = read_device()
        except UserError:
            raise
        except Exception as error:
            raise UserError(
                f"The {model} stopped answering. {_CONNECTION_REMEDY} The readings so far are"
                " saved."
            ) from error
        return math.nan if luminance is None or luminance < 0 else float(luminance)

    return read_luminance


def _find_connector(name: str) -> tuple[str, Connector]:
    """Return the canonical name of the photometer model `name`, and its connector."""
    connectors: dict[str, Connector] = {
        entry_point.name: partial(_connect_plugin, entry_point)
        for group in entry_points().groups
        if group.startswith("psychopy.hardware")
        for entry_point in entry_points(group=group)
    }
    connectors |= _BUILT_IN_CONNECTORS
    models_by_key = {model.casefold(): model for model in connectors}
    model = models_by_key.get(name.replace("-", "").casefold())
    if model is None:
        raise UserError(
            f"There is no photometer {name!r}. Choose from {format_list(sorted(connectors), 20)},"
            " install its maker's PsychoPy plugin, or type the readings in."
        )
    return model, connectors[model]


def _require_connected(device: Any) -> None:
    """Raise `OSError` if the driver's status flag, `OK` or `ok`, is false."""
    if not (getattr(device, "OK", True) and getattr(device, "ok", True)):
        raise OSError("the photometer did not reply")


def _create_reader(device: Any) -> LuminanceReader:
    """Return a reader for a connected driver that has PsychoPy's `getLum` interface."""
    _require_connected(device)

    def read_luminance() -> float | None:
        device.lastLum = None  # some drivers return this cached value when a reading fails
        luminance = device.getLum()
        return luminance if getattr(device, "ok", True) else None

    return read_luminance


def _connect_plugin(entry_point: EntryPoint, port: str | None) -> LuminanceReader:
    driver_class = entry_point.load()
    return _create_reader(driver_class(port))


def _connect_pr650(port: str | None) -> LuminanceReader:
    device = import_module("psychopy_photoresearch.pr").PR650(port)
    _require_connected(device)
    return partial(read_pr650, device.sendMessage)


def _connect_pr655(port: str | None) -> LuminanceReader:
    """Connect to the PR655 on `port`, and return the function that reads its luminance."""
    driver_class: Any = import_module("psychopy_photoresearch.pr").PR655

    class TerminatedDriver(driver_class):
        def sendMessage(self, message: str, timeout: float = 0.5) -> str:
            """End each command with the manual's CR, before the LF that the driver requires."""
            return super().sendMessage(f"{message}\r\n", timeout)

    device = TerminatedDriver(port)
    _require_connected(device)
    return partial(read_pr655, device.sendMessage)


def _connect_colorcal(port: str | None) -> LuminanceReader:
    """Connect to a ColorCAL, and prompt for its zero calibration if it needs one."""
    device = import_module("psychopy_crs.colorcal").ColorCAL(port)
    _require_connected(device)
    if device.getNeedsCalibrateZero():
        input("This ColorCAL must first measure darkness. Cover it, and press Return. ")
        if not device.calibrateZero():
            raise UserError("The ColorCAL could not be zeroed. Cover it well, and try again.")
        input("Now set it against the middle of the screen, and press Return. ")
    return _create_reader(device)


def _connect_optical(port: str | None) -> LuminanceReader:
    """Connect to an OptiCAL. Its driver is Python 2 code, so it is patched to use str for bytes."""
    import serial

    def open_text_port(port_name: str, timeout: float) -> SimpleNamespace:
        """Open a serial port whose `read` and `write` use Latin-1 text instead of bytes."""
        connection = serial.Serial(port_name, timeout=timeout)

        def read_text(size: int = 1) -> str:
            reply = connection.read(size)
            if len(reply) < size:
                raise OSError(f"expected a reply of {size} bytes; got {len(reply)}")
            return reply.decode("latin-1")

        def write_text(text: str) -> int | None:
            return connection.write(text.encode("latin-1"))

        return SimpleNamespace(read=read_text, write=write_text)

    driver_module = import_module("psychopy_crs.optical")
    vars(driver_module).update(
        serial=SimpleNamespace(Serial=open_text_port),
        _to_int=lambda text: int.from_bytes(text.encode("latin-1"), "little"),
    )
    return driver_module.OptiCAL(port).read_luminance


# The released packages of these drivers declare no entry points.
_BUILT_IN_CONNECTORS: dict[str, Connector] = {
    "ColorCAL": _connect_colorcal,
    "OptiCAL": _connect_optical,
    "PR650": _connect_pr650,
    "PR655": _connect_pr655,
    "PR670": _connect_pr655,
}
