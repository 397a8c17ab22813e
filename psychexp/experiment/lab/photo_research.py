"""Read luminance from Photo Research meters.

PsychoPy's `getLum` returns 0 for a valid low-light reading and raises on other status codes, so
these functions send the driver's commands and parse the replies themselves.
"""

from collections.abc import Callable

from psychexp.errors import UserError

# Takes a command and a timeout in seconds, and returns the reply.
MessageSender = Callable[[str, float], str]

MEASUREMENT_TIMEOUT_S = 120.0  # exposures are longest on a dark patch
QUERY_TIMEOUT_S = 5.0
PR650_VALID_STATUSES = (0, 18)  # 18 is a usable reading in low light
PR650_WEAK_LIGHT_STATUS = 10
PR650_NO_SYNC_STATUSES = (7, 8)
PR650_MAX_ATTEMPTS = 3
PR655_WEAK_LIGHT_STATUS = -8


def read_pr650(send_message: MessageSender) -> float | None:
    """Return cd/m², 0 for light below the meter's range, or None for a failed reading.

    Raises:
        UserError: The meter reports another unit than cd/m².
    """
    for _ in range(PR650_MAX_ATTEMPTS):
        status, fields = _measure(send_message, "m0", "d2", PR650_VALID_STATUSES)
        if status not in PR650_NO_SYNC_STATUSES:
            break
    if status not in PR650_VALID_STATUSES:
        return 0.0 if status == PR650_WEAK_LIGHT_STATUS else None
    units, _, luminance = fields[:3]
    if int(units) != 0:
        raise UserError(
            f"The PR650 reports the units code {units.strip()}; expected 0, for luminance in cd/m²."
            " Set it to measure luminance in metric units."
        )
    return float(luminance)


def read_pr655(send_message: MessageSender) -> float | None:
    """Return cd/m², 0 for light below the meter's range, or None for a failed reading."""
    status, fields = _measure(send_message, "M0", "D3", (0,))
    if status != 0:
        return 0.0 if status == PR655_WEAK_LIGHT_STATUS else None
    return float(fields[1])


def _measure(
    send_message: MessageSender,
    measure_command: str,
    query_command: str,
    valid_statuses: tuple[int, ...],
) -> tuple[int, list[str]]:
    """Return the status code and the reply's other fields. An empty reply raises ValueError."""
    status, *fields = send_message(measure_command, MEASUREMENT_TIMEOUT_S).split(",")
    if int(status) in valid_statuses:  # otherwise the meter may still hold the previous reading
        status, *fields = send_message(query_command, QUERY_TIMEOUT_S).split(",")
    return int(status), fields
