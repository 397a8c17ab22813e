"""Round a protocol's durations to whole frames, and check that the display can show them."""

import math
from functools import lru_cache

from psychexp.experiment.preflight import Check
from psychexp.protocol.settings.schema import ProtocolSettings

DURATION_TOLERANCE = 0.1  # as a fraction of the requested duration
RATE_TOLERANCE = 0.0025  # of a whole rate in Hz, within which a measured rate counts as that rate
MAX_RATE_ERROR_FRAMES = 0.25  # the largest change of a duration from rounding the rate


def count_frames(duration_s: float, frame_s: float) -> int:
    """Return the nearest number of frames, at least 1. A tie gives the lower number.

    The measured rate varies between sessions, so the count uses the nearest whole rate: 100 ms is
    7 frames at 74.97, 75 and 75.03 Hz.
    """
    measured_frames = duration_s / frame_s
    nominal_frames = duration_s * round(1 / frame_s)
    tolerance = min(RATE_TOLERANCE * measured_frames, MAX_RATE_ERROR_FRAMES)
    is_nominal = abs(nominal_frames - measured_frames) <= tolerance
    frames = nominal_frames if is_nominal else measured_frames
    # Rounding to 6 decimals keeps floating-point error from deciding a tie.
    return max(math.ceil(round(frames, 6) - 0.5), 1)


@lru_cache
def round_to_frames(duration_s: float, frame_s: float) -> float:
    """Return the time in seconds for which the display shows a segment of `duration_s`."""
    return count_frames(duration_s, frame_s) * frame_s


def check_durations(protocol: ProtocolSettings, frame_s: float) -> Check:
    """Check that each duration is near a whole number of frames, and that targets stay distinct."""
    requested_durations = dict.fromkeys(
        (segment.kind, segment.is_target, segment.duration_s, segment.jitter_ms / 1000)
        for segment in protocol.all_segments
    )
    findings = []
    remedies = []
    target_name_by_frame_count: dict[int, str] = {}
    for kind, is_target, duration_s, jitter_s in requested_durations:
        frame_count = count_frames(duration_s, frame_s)
        name = f"{kind} {1000 * duration_s:g} ms"
        if jitter_s:
            name += f" to {1000 * (duration_s + jitter_s):g} ms"
        findings.append(f"{name} is {_describe_frames(duration_s, jitter_s, frame_s)}")
        rounding_error_s = abs(frame_count * frame_s - duration_s)
        if rounding_error_s > DURATION_TOLERANCE * (duration_s + jitter_s):
            alternatives = _describe_nearest_durations(duration_s, frame_s)
            remedies.append(f"The display cannot give the {name}: use {alternatives} ms.")
        elif is_target:
            first_name = target_name_by_frame_count.setdefault(frame_count, name)
            if first_name != name:
                remedies.append(f"The {first_name} and the {name} would be the same: change one.")
    finding = f"at {1 / frame_s:.1f} Hz, {'; '.join(findings)}."
    return Check("durations", not remedies, finding, " ".join(remedies))


def _describe_frames(duration_s: float, jitter_s: float, frame_s: float) -> str:
    """Return the frame count of a duration as text, or the range of counts if it has jitter."""
    frame_count = count_frames(duration_s, frame_s)
    if jitter_s:
        return f"{frame_count} to {count_frames(duration_s + jitter_s, frame_s)} frames"
    unit = "frames" if frame_count > 1 else "frame"
    return f"{frame_count} {unit} ({_format_frames_as_ms(frame_count, frame_s)} ms)"


def _describe_nearest_durations(duration_s: float, frame_s: float) -> str:
    """Return the displayable durations on either side of `duration_s`, in ms, as text."""
    exact_count = duration_s / frame_s
    frame_counts = (max(math.floor(exact_count), 1), max(math.ceil(exact_count), 1))
    texts = dict.fromkeys(_format_frames_as_ms(count, frame_s) for count in frame_counts)
    return " or ".join(texts)


def _format_frames_as_ms(frame_count: int, frame_s: float) -> str:
    return f"{1000 * frame_count * frame_s:.1f}"
