"""Read the complete records of a session file, and report any damage."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from psychexp.errors import UserError
from psychexp.files.text import compute_sha256, read_bytes
from psychexp.protocol.tasks import PHASE_NAME
from psychexp.protocol.trial import PlannedTrial
from psychexp.sessions.header import Header, parse_header
from psychexp.sessions.records import Record, decode_record, is_truncated_line

MAX_SESSION_BYTES = 2_000_000_000
RAMP_CHANGE_WARNING = "The display's gamma ramp changed"
RAMP_CHANGE_ADVICE = (
    "Luminance was then not as planned. Turn off any night light or colour profile."
)


class DamagedSessionError(UserError):
    """A session file has damage that an interrupted write cannot explain."""

    def __init__(self, path: Path, line_number: int, reason: str) -> None:
        super().__init__(f"{path}, line {line_number}: {reason}. Restore the file from a backup.")


@dataclass
class Session:
    """The records of a session file, and the state that is needed to append to it."""

    path: Path
    header: Header | None = None  # None if the file is truncated inside the header
    trials: list[Record] = field(default_factory=list)
    events: list[Record] = field(default_factory=list)  # the answer, end and resume records
    last_record: Record = field(default_factory=lambda: {"seq": -1})
    last_crc: int = 0
    truncated_line_count: int = 0  # at the end of the file, with no resume after them yet
    is_newline_missing: bool = False  # at the end of the file
    sha256: str = ""  # of the file as it was read

    @property
    def has_ramp_changed(self) -> bool:
        """Whether the gamma ramp at any end differs from that at the start or resume before it."""
        ramp = self.header and self.header.rig and self.header.rig.gamma_ramp
        for event in self.events:
            ramp = event.get("rig", {}).get("gamma_ramp", ramp)
            if ramp and event.get("gamma_ramp", ramp) != ramp:
                return True
        return False

    @property
    def is_finished(self) -> bool:
        """Whether its trials and forms are done. A schedule may end the trials early."""
        if self.last_record.get("how") == "completed":
            return True
        header = self.header
        if header is None or header.has_debriefing or len(self.answers) < len(header.questions):
            return False
        return has_all_trials(header, self.trials)

    @property
    def answers(self) -> dict[str, str]:
        """The subject's answers, by the name of the question."""
        return {event["name"]: event["value"] for event in self.events if event["type"] == "answer"}


def has_all_trials(header: Header, trials: Sequence[Record]) -> bool:
    """Return whether `trials` complete the plan, or meet the schedule's rule for ending early."""
    if len(trials) >= header.planned_trials:
        return True
    if header.protocol is None:
        return False
    protocol = header.protocol
    plan: Sequence[PlannedTrial] = header.plan
    if protocol.phases:
        last_name = plan[-1].phase_name
        protocol = protocol.phase_protocols[last_name]
        plan = [trial for trial in plan if trial.phase_name == last_name]
        trials = [trial for trial in trials if trial["conditions"][PHASE_NAME] == last_name]
        if len(trials) >= len(plan):
            return True
    responses = [trial.get("response") for trial in trials]
    return protocol.schedule.has_ended_early(plan, responses)


def read_header(path: Path) -> Header | None:
    """Return the header of a session file, or None if the file is truncated inside it."""
    with path.open("rb") as file:
        return _parse_session(path, file.readline(MAX_SESSION_BYTES)).header


def read_session(path: Path) -> Session:
    """Read a session file, and raise `DamagedSessionError` for any damage other than truncation."""
    return _parse_session(path, read_bytes(path, MAX_SESSION_BYTES))


def _parse_session(path: Path, content: bytes) -> Session:
    """Decode `content`, checking each record's checksum and sequence number."""
    session = Session(
        path, is_newline_missing=not content.endswith(b"\n"), sha256=compute_sha256(content)
    )
    # An editor or a copy between systems can add a BOM or CRLF, which changes no record.
    lines = content.removeprefix(BOM_UTF8).splitlines()
    for line_number, line in enumerate(lines, 1):
        decoded_record = decode_record(line.rstrip(b"\0"), session.last_crc)
        if decoded_record is None:
            if not is_truncated_line(line):
                first_damaged_line = line_number - session.truncated_line_count
                raise DamagedSessionError(path, first_damaged_line, "the checksum is wrong")
            session.truncated_line_count += 1
            continue
        record, session.last_crc = decoded_record
        if record.get("torn_lines", 0) != session.truncated_line_count:
            raise DamagedSessionError(path, line_number - 1, "this line is not a whole record")
        if record["seq"] != session.last_record["seq"] + 1:
            raise DamagedSessionError(path, line_number, "a record is missing or repeated")
        session.truncated_line_count = 0
        session.last_record = record
        if record["type"] == "trial":
            session.trials.append(record)
        elif record["type"] == "header":
            session.header = parse_header(record, path)
        else:
            session.events.append(record)
    return session
