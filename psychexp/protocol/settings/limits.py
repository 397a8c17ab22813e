"""Upper limits on the counts and durations in `protocol.toml`.

They apply when sessions are planned, so a stored session that exceeds them still opens.
"""

from collections.abc import Iterator
from typing import Any

from psychexp.errors import UserError
from psychexp.protocol.settings.schema import ProtocolSettings

MAX_DURATION_MS = 86_400_000  # 24 hours
MAX_PARTICIPANT_FIELDS = 1000
MAX_SESSIONS_PER_SUBJECT = 1000
_MAX_VALUES = {
    "sessions": MAX_SESSIONS_PER_SUBJECT,
    "break_every": 1_000_000,
    "mean_luminance_cd_m2": 100_000,
    "seed": 2**63 - 1,  # segments.csv stores a mask's seed as a 64-bit integer
}
_SECTIONS = {"trials", "envelope", "appearance", "segments", "block_segments"}


def validate_limits(protocol: ProtocolSettings) -> None:
    """Raise `UserError` if a setting exceeds its limit. The schema limits the trial counts."""
    field_count = len(protocol.participant_fields)
    if field_count > MAX_PARTICIPANT_FIELDS:
        raise UserError(
            f"protocol.toml: participant_fields is limited to {MAX_PARTICIPANT_FIELDS} names, but"
            f" has {field_count}."
        )
    for phase in protocol.phases:
        validate_limits(phase)
    for section, settings in _iterate_sections(protocol):
        for name, value in settings.items():
            limit = MAX_DURATION_MS if name.endswith("_ms") else _MAX_VALUES.get(name)
            if limit is not None and value is not None and value > limit:
                raise UserError(
                    f"protocol.toml: {section}.{name} is limited to {limit}, but is {value}."
                    " Lower it."
                )


def _iterate_sections(protocol: ProtocolSettings) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the settings of each TOML table that has a limited setting."""
    for name, section in protocol.model_dump(include=_SECTIONS).items():
        if isinstance(section, dict):
            yield name, section
        else:
            yield from ((f"{name}.{index}", table) for index, table in enumerate(section))
