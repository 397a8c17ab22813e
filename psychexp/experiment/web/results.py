"""Check the raw events and frame times of a trial, and convert them to a `TrialResult`."""

import math
from collections.abc import Mapping
from operator import attrgetter

from psychexp.experiment.presentation import count_dropped_frames
from psychexp.experiment.response_collection import KeyResponseCollector
from psychexp.experiment.rig import KeyPress
from psychexp.experiment.steps import SegmentTiming, TrialResult, TrialSpecification
from psychexp.experiment.web.messages import RequestError, SegmentFrames, TrialReply
from psychexp.protocol.segments import find_rt_start_index


def parse_trial_reply(
    reply: TrialReply,
    specification: TrialSpecification,
    input_names: Mapping[str, str],
    frame_s: float,
) -> TrialResult:
    """Return the result in `reply`, or raise `RequestError` if no finished trial gives it.

    `input_names` has the name of each key by its code.
    """
    _require_valid_segments(reply, specification)
    presses = [
        KeyPress(input_names.get(event.source, event.source), event.time_ms / 1000)
        for event in sorted(reply.events, key=attrgetter("time_ms"))
    ]
    collector = KeyResponseCollector(specification.response_rules, reply.rt_onset_ms / 1000)
    for press in presses:
        collector.add_key_press(press)
    if not collector.is_complete(math.inf):
        raise RequestError(400, detail="reply.events has no complete response")
    timings = [_measure_segment(frames, frame_s) for frames in reply.segments]
    return TrialResult(collector.rt_onset_s, presses, timings, reply.session_start_ms / 1000)


def _require_valid_segments(reply: TrialReply, specification: TrialSpecification) -> None:
    """Raise `RequestError` unless the segments were shown in order, as far as they had to be."""
    segments = specification.trial.segments[:-1]
    rt_start_index = find_rt_start_index(segments)
    min_count = rt_start_index + 1 if specification.is_ended_by_response else len(segments)
    indices = [frames.index for frames in reply.segments]
    if indices != list(range(len(indices))) or not min_count <= len(indices) <= len(segments):
        raise RequestError(
            400, detail=f"reply.segments needs {min_count} to {len(segments)} entries"
        )
    times_ms = [time for frames in reply.segments for time in (frames.onset_ms, frames.offset_ms)]
    if times_ms != sorted(times_ms):
        raise RequestError(400, detail="the times of reply.segments must not decrease")


def _measure_segment(frames: SegmentFrames, frame_s: float) -> SegmentTiming:
    intervals_s = [interval_ms / 1000 for interval_ms in frames.intervals_ms]
    return SegmentTiming(
        frames.index,
        frames.onset_ms / 1000,
        frames.offset_ms / 1000,
        count_dropped_frames(intervals_s, frame_s),
        max(intervals_s),
    )
