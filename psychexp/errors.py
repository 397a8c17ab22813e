"""The errors that a user can correct."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

_ERROR_CODES_BY_REMEDY = {
    "Free some disk space.": "ENOSPC EDQUOT EFBIG",
    "Check the disk, or the connection to the network share.": "EIO ESTALE ENOTCONN EHOSTDOWN",
    "Check its permissions, and close any program that has it open.": "EACCES EPERM EBUSY EROFS",
}


class UserError(Exception):
    """Invalid input. The message names the file, the location in it and the remedy."""

    heading = "Error: "


class UnavailableError(UserError):
    """The data cannot give a result. An analysis records the reason, and continues."""


def describe_os_error(error: OSError) -> str:
    """Return the system's reason for `error`, with a remedy if the error code implies one."""
    code = errno.errorcode.get(error.errno or 0)
    reason = f"{error.strerror or error}".rstrip(".") + "."
    message = f"{error.filename}: {reason}" if error.filename else reason
    if error.filename or code in ("ENOSPC", "EDQUOT"):
        for remedy, codes in _ERROR_CODES_BY_REMEDY.items():
            if code in codes.split():
                return f"{message} {remedy}"
    return message


@contextmanager
def prefix_user_errors(prefix: str) -> Iterator[None]:
    """Begin the message of any `UserError` in this context with `prefix`."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{prefix}{error}") from None
