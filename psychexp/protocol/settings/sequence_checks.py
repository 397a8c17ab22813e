"""The constraints between a trial's segments, its envelope and the factors."""

from collections.abc import Sequence
from itertools import pairwise

from psychexp.protocol.factors import Factor
from psychexp.protocol.segment_base import MIN_DURATION_S, Segment
from psychexp.protocol.settings.sections import EnvelopeSettings

Segments = Sequence[Segment]


def validate_sequence(
    block_segments: Segments,
    trial_segments: Segments,
    envelope: EnvelopeSettings,
    factors: Sequence[Factor],
) -> None:
    """Raise `ValueError` if these segments cannot be presented under `factors`."""
    segments = (*block_segments, *trial_segments)
    _validate_adaptors(segments, block_segments, factors)
    _validate_triggers(segments)
    _validate_rt_start(segments, envelope)
    _validate_duration_levels(factors, envelope)


def _validate_adaptors(
    segments: Segments, block_segments: Segments, factors: Sequence[Factor]
) -> None:
    """Require adaptor factors and adaptor segments to occur together, at a compatible scope."""
    adaptor_factors = [factor for factor in factors if factor.sets == "adaptor"]
    if any(segment.needs_adaptor for segment in segments) != bool(adaptor_factors):
        raise ValueError(
            'a factor that sets "adaptor" and a segment of kind "image" with no `image` need'
            " each other"
        )
    varies_by_trial = any(not (factor.blocked or factor.between) for factor in adaptor_factors)
    if varies_by_trial and any(segment.needs_adaptor for segment in block_segments):
        raise ValueError(
            "a block opens with one adaptor, so that factor must be blocked or between"
        )


def _validate_triggers(segments: Segments) -> None:
    for trigger, next_trigger in pairwise(segment.trigger for segment in segments):
        if trigger and trigger == next_trigger:
            raise ValueError(f"two segments in a row have trigger = {trigger}. Use different codes")


def _validate_rt_start(segments: Segments, envelope: EnvelopeSettings) -> None:
    """Allow one `starts_rt` segment, after the target, and not with `until_response`."""
    start_indices = [index for index, segment in enumerate(segments) if segment.starts_rt]
    if not start_indices:
        return
    target_index = next(index for index, segment in enumerate(segments) if segment.is_target)
    if len(start_indices) > 1 or start_indices[0] < target_index:
        raise ValueError("starts_rt belongs to one segment, which comes after the face")
    if envelope.until_response:
        raise ValueError(
            "until_response and starts_rt conflict: the response cannot end the face if RT"
            " starts after it"
        )


def _validate_duration_levels(factors: Sequence[Factor], envelope: EnvelopeSettings) -> None:
    """Require each `duration_ms` level to cover the ramps and `MIN_DURATION_S`."""
    min_duration_ms = max(envelope.rise_ms + envelope.fall_ms, 1000 * MIN_DURATION_S)
    for factor in factors:
        if factor.sets != "duration_ms":
            continue
        shortest_ms = min(factor.level_values.values())
        if shortest_ms < min_duration_ms:
            raise ValueError(
                f"each level of {factor.name} must be at least {min_duration_ms:g} ms, and"
                f" includes rise_ms and fall_ms of [envelope]; got {shortest_ms:g}"
            )
