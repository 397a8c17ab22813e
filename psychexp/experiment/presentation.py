"""Show a trial's segments frame by frame, and measure their timing."""

import math
from collections.abc import Callable, Sequence

from psychexp.experiment.durations import round_to_frames
from psychexp.experiment.rig import Rig
from psychexp.experiment.steps import SegmentTiming
from psychexp.protocol.segment_base import Segment

_DROPPED_FRAME_THRESHOLD = 1.5  # in frames: a longer interval between flips has dropped a frame


def count_dropped_frames(intervals_s: Sequence[float], frame_s: float) -> int:
    """Return the number of refreshes that were missed within these intervals between flips."""
    threshold_s = _DROPPED_FRAME_THRESHOLD * frame_s
    return sum(round(entry_s / frame_s) - 1 for entry_s in intervals_s if entry_s > threshold_s)


def begin_segment(rig: Rig, segments: Sequence[Segment], index: int) -> float:
    """Show the first frame of `segments[index]`, and return the flip time in seconds."""
    if index == len(segments) - 1:
        return rig.show_text()  # the final blank, which prompts and feedback may share
    segment = segments[index]
    midpoint_s = min(rig.frame_s, segment.duration_s) / 2
    return rig.show_segment(index, segment.compute_envelope(midpoint_s))


def finish_segment(
    rig: Rig,
    segments: Sequence[Segment],
    index: int,
    onset_s: float,
    poll_keys: Callable[[], None],
    should_end_early: Callable[[], bool],
    index_after_early_end: int,
) -> tuple[SegmentTiming, int]:
    """Show the rest of `segments[index]`, and the first frame of the next segment without a gap.

    Each frame has the envelope's contrast at the midpoint of its time on screen. Once
    `should_end_early` returns true, the segment at `index_after_early_end` follows at once.

    Returns:
        The segment's timing, and the index of the segment that is now on screen.
    """
    segment = segments[index]
    frame_s = rig.frame_s
    duration_s = round_to_frames(segment.duration_s, frame_s)
    flip_s = onset_s
    intervals_s = []
    is_visible = True
    while is_visible:
        poll_keys()
        is_ended_early = should_end_early()
        if not is_ended_early:
            flip_s += rig.advance_clock(onset_s + duration_s - 2 * frame_s)
        # Count from the clock, in case this frame's refresh has already been missed.
        frames_ahead = max(1, math.ceil((rig.get_time() - flip_s) / frame_s))
        midpoint_s = flip_s + (frames_ahead + 0.5) * frame_s - onset_s
        is_visible = midpoint_s < duration_s and not is_ended_early
        next_index = index_after_early_end if is_ended_early else index + 1
        previous_flip_s = flip_s
        if is_visible:
            contrast = segment.compute_envelope(min(midpoint_s, segment.duration_s))
            flip_s = rig.show_segment(index, contrast)
        else:
            flip_s = begin_segment(rig, segments, next_index)
        intervals_s.append(flip_s - previous_flip_s)
    drop_count = count_dropped_frames(intervals_s, frame_s) if rig.is_synchronized else None
    timing = SegmentTiming(index, onset_s, flip_s, drop_count, max(intervals_s))
    return timing, next_index
