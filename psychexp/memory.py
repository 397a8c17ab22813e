"""Settings of glibc's allocator, for processes that run only psychexp."""

import sys

# The parameters of `mallopt`, as in malloc.h.
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3
_MEGABYTE = 1 << 20


def tune_allocator() -> None:
    """Make the allocator retain freed arrays, so that the next ones cause no page faults."""
    if sys.platform != "linux":
        return
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # musl has none
        mallopt(_M_TRIM_THRESHOLD, 32 * _MEGABYTE)
        mallopt(_M_TOP_PAD, 8 * _MEGABYTE)
        mallopt(_M_MMAP_THRESHOLD, 8 * _MEGABYTE)
