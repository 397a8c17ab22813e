"""The header: the first record of a session file, with its subject, protocol and equipment.

Raise `FORMAT_VERSION` whenever an earlier release would misread a file that this one writes, that
is, accept it and give other trials or results. A release refuses any format above its own.

- A new field of the header or the protocol needs only a default. Earlier releases refuse a header
  that has an unknown field, and older files are read with the default.
- A new meaning or unit of an existing field or value needs a new format. So does a new type of
  record or field of a trial that a reader must not ignore, since earlier releases skip both.

Format 1 has one binary classification, answered by keys. Format 2 adds all other designs, and
sessions in a browser. A session is written in the lowest format that can hold it.

`parse_header` is the only place where the headers of older formats are converted.
"""

import json
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field, ValidationError, field_serializer

from psychexp.errors import UserError
from psychexp.files.settings import Settings, define_optional_field
from psychexp.protocol.settings.forms import Question
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.tasks import Task
from psychexp.protocol.trial import PlannedTrial, SessionPlan
from psychexp.rendering.settings import Calibration, OutputMode, RigSettings
from psychexp.sessions.records import FORMAT_VERSION, Record

DataKind = Literal["people", "simulated", "pilot"]


class SourceLog(Settings):
    """The log that a session was imported from."""

    name: str
    sha256: str
    format: str
    only: tuple[str, ...] = ()
    place: str | None = None  # a hash of its directory, since a path may name a person
    occasion: str | None = None  # such as day2, from its file name


class RigMetadata(Settings):
    """The equipment, as measured when the session began."""

    machine: str = ""
    screen: int = 0
    mode: OutputMode = "dithered"
    resolution_px: tuple[int, int] | None = None
    refresh_hz: float | None = None
    gamma_ramp: str | None = None
    settings: RigSettings = Field(default_factory=RigSettings)
    jitter_ms: float | None = None
    keyboard: str = ""
    image_px: tuple[int, int] | None = None
    width_deg: float | None = None  # of the whole image
    face_width_deg: float | None = None
    mean_cd_m2: float | None = None
    calibration: Calibration | None = None
    failed_checks: tuple[str, ...] = ()

    @property
    def is_srgb_assumed(self) -> bool:
        """Whether the display was assumed to follow sRGB, in place of a calibration."""
        return self.settings.assume_srgb and not self.calibration


class BrowserMetadata(Settings):
    """A participant's uncalibrated display, as the browser reported it when the session began.

    A pixel of the stimuli is a square of `pixel_scale` device pixels on a side.
    """

    page_id: str  # distinguishes the messages of this start or resume from all others
    page_order: int = 0  # a page with a lower value cannot take the session over
    user_agent: str
    window_px: tuple[int, int]  # in device pixels
    pixel_ratio: float  # device pixels per CSS pixel
    pixel_scale: int
    is_full_screen: bool
    refresh_hz: float  # the rate of animation frames
    timer_step_ms: float
    keys: dict[str, tuple[str, str]] = Field(default_factory=dict)  # name → `key` and `code`
    image_px: tuple[int, int]  # in pixels of the stimuli
    px_per_cm: float | None = None  # device pixels, from the participant's match to a bank card
    distance_cm: float | None = None  # as instructed, and not measured
    width_deg: float | None = None  # of the whole image
    face_width_deg: float | None = None


class ObserverMetadata(Settings):
    """A simulated observer's rule. Its parameters are stored as extra fields."""

    model_config = ConfigDict(extra="allow")

    rule: str
    representation: str = "pixels"

    @property
    def candidate_name(self) -> str:
        """The name of the observer's model in the model comparison."""
        if self.representation == "pixels":
            return self.rule
        return f"{self.rule} on {self.representation}"


class Header(Settings):
    """The description of a session. The field names are the keys in the file."""

    subject: str
    session: int
    origin: Literal["person", "simulated", "imported"]
    planned_trials: int
    pilot: bool = False
    software: dict[str, str] = Field(default_factory=dict)
    conditions: tuple[str, ...] = ()
    renamed_from: tuple[str, ...] = ()  # the session's previous file names

    # A session that was run, by a person or a simulated observer
    seed: int | None = None
    started: str | None = None
    protocol: ProtocolSettings | None = None
    keys: tuple[str, ...] | None = None  # the input of each response; with phases, in the first
    phase_keys: dict[str, tuple[str, ...]] = define_optional_field({})  # by the phase's name
    plan: tuple[PlannedTrial, ...] = ()
    stimuli: dict[str, str] = Field(default_factory=dict)  # name → hash
    participant: dict[str, str] = Field(default_factory=dict)
    rig: RigMetadata | None = None
    browser: BrowserMetadata | None = define_optional_field(None)  # in place of `rig`
    observer: ObserverMetadata | None = None

    # A session that was imported
    source: SourceLog | None = None
    logged_session: str | None = None  # the log's own name for it
    pooled: bool = False
    digest: str | None = None  # of its trials, in any order
    opening: str | None = None  # a digest of its first RTs, if they vary
    task: Task | None = define_optional_field(None)  # None for a binary classification

    @property
    def kind(self) -> DataKind:
        """The kind of data. Different kinds are never pooled."""
        if self.origin == "simulated":
            return "simulated"
        return "pilot" if self.pilot else "people"

    @property
    def format_version(self) -> int:
        """The lowest format that can hold the session."""
        is_extended = self.task or (self.protocol and self.protocol.is_extended_design)
        return 2 if is_extended or self.browser else 1

    @property
    def tasks(self) -> dict[str, Task]:
        """The task of each phase by `phase_name`, which is "" if there are no phases.

        It is empty for an imported binary classification, which has the study's categories.
        """
        if self.protocol:
            return {name: phase.task for name, phase in self.protocol.phase_protocols.items()}
        return {"": self.task} if self.task else {}

    @property
    def session_plan(self) -> SessionPlan:
        """The keys and planned trials of a session that was run, not imported."""
        assert self.keys
        return SessionPlan(self.keys, list(self.plan), self.phase_keys)

    def get_keys(self, phase_name: str = "") -> tuple[str, ...]:
        """Return the input of each response in a phase of a session that was run."""
        return self.phase_keys.get(phase_name, self.keys or ())

    @property
    def questions(self) -> tuple[Question, ...]:
        """The questions of this session. Each is asked in a subject's first session, or last."""
        if not self.protocol:
            return ()
        is_due = {"before": self.session == 1, "after": self.is_last_session}
        questions = self.protocol.questions
        if self.browser:  # no experimenter is present to enter the participant fields
            names = self.protocol.participant_fields
            questions = (*map(Question.from_field_name, names), *questions)
        return tuple(question for question in questions if is_due[question.when])

    @property
    def is_last_session(self) -> bool:
        return self.protocol is not None and self.session >= self.protocol.trials.sessions

    @property
    def has_debriefing(self) -> bool:
        return bool(self.protocol and self.protocol.text.debriefing and self.is_last_session)

    @field_serializer("plan")
    def _serialize_plan(self, plan: tuple[PlannedTrial, ...]) -> list[tuple]:
        """Omit the phase and the row from trials that have neither, as format 1 does."""
        return [
            trial if trial.phase_name or trial.row_index is not None else trial[:5]
            for trial in plan
        ]

    def replace_fields(self, **fields: Any) -> "Header":
        """Return a validated copy in which `fields` are replaced."""
        return Header.build(vars(self) | fields, "The session's header")

    def to_record(self) -> Record:
        """Return the stored form, without the empty fields.

        The protocol is written in full, so that a later change of a default cannot alter it.
        """
        stored_names = {name for name, value in self if value} | {"session", "planned_trials"}
        if self.seed is not None:
            stored_names.add("seed")
        return {"format": self.format_version} | self.model_dump(mode="json", include=stored_names)


def parse_header(record: Record, path: Path) -> Header:
    """Return the header stored in `record`, and raise `UserError` if it is from a newer release."""
    if record["format"] > FORMAT_VERSION:
        raise UserError(
            f"{path} was written by a newer psychexp. Upgrade to read it. Its format is"
            f" {record['format']}, and this release reads formats up to {FORMAT_VERSION}."
        )
    fields = {key: value for key, value in record.items() if key not in ("seq", "type", "format")}
    if fields.get("protocol"):
        with suppress(ValidationError):  # the header's own validation reports it
            fields["protocol"] = _parse_protocol(json.dumps(fields["protocol"]))
    return Header.build(fields, f"{path} may be from a newer psychexp. In its header")


@lru_cache(maxsize=8)
def _parse_protocol(text: str) -> ProtocolSettings:
    """Return the protocol in the JSON `text`, as one object for all headers that have it."""
    return ProtocolSettings.model_validate(json.loads(text))
