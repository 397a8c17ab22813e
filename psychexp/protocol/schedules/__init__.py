"""The schedules, which select each trial of a session."""

from typing import Annotated

from pydantic import Field

from psychexp.protocol.schedules.fixed import FixedScheduleSettings
from psychexp.protocol.schedules.informative import InformativeScheduleSettings
from psychexp.protocol.schedules.quest import QuestScheduleSettings

# The kinds of `[schedule]` in protocol.toml. Add further kinds to this union.
ConfigurableSchedule = Annotated[
    FixedScheduleSettings | QuestScheduleSettings | InformativeScheduleSettings,
    Field(discriminator="kind"),
]
