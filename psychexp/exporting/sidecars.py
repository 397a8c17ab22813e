"""Build the JSON sidecars that describe the columns of a BIDS table."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from psychexp.exporting.task_descriptions import Entries, describe_task_columns
from psychexp.protocol.columns import NOISE_CHECKSUM, NOISE_SEED
from psychexp.protocol.messages import MessageFormatter
from psychexp.protocol.participant_fields import is_age_field
from psychexp.protocol.settings.schema import ProtocolSettings, describe_rt_start
from psychexp.protocol.tasks import IMAGE_SEPARATOR, PHASE_NAME, Task
from psychexp.sessions.header import BrowserMetadata, Header
from psychexp.sessions.online import parse_user_agent
from psychexp.sessions.segments import SEGMENT_COLUMN_PREFIX

MAX_EXPORTED_AGE_YEARS = 89  # a greater age can identify a person

_COLUMN_DESCRIPTIONS = {
    "subject": "The subject's id in the study",
    "session": "Session number",
    "trial": "Position in the session, from 1",
    "phase": "practice or test",
    "block": "Block number; 0 for practice",
    "stimulus": "The image's id in the stimulus set",
    PHASE_NAME: "The part of the session, which has its own instructions",
    "response_time": "From the first frame of the image to the response",
    "confidence": "Confidence rating; higher is surer",
    "key": "The key or button that gave the response",
    "confidence_rt": "From the response to the confidence rating",
    "dropped_frames": "Refreshes missed while the image was up",
    "longest_interval": "Longest time between two frames of the image",
    "early_keys": "Keys pressed in the blank before the image, which are ignored",
    "stray_keys": "Other ignored keys",
    "two_keys": "Two response keys went down within 30 ms",
    "shown_again": "The image was cut short by an interruption and shown again",
    "feedback": "Feedback was shown after the response",
    "origin": "person, pilot, imported or simulated",
    NOISE_SEED: "The seed of the noise that was added to the images, which was new on each trial",
    NOISE_CHECKSUM: "A digest of that noise, which verifies its regeneration",
}
ONLINE_CAVEAT = (
    "The display was a web browser on the participant's own device. It was not calibrated, and"
    " was assumed to follow sRGB. Onsets and durations come from the browser's timestamps, and were"
    " not verified on the screen."
)
_ONLINE_COLUMN_DESCRIPTIONS = {
    "dropped_frames": "Animation frames missed while the image was up; 0 does not rule out a drop",
    "longest_interval": "Longest time between the timestamps of two animation frames of the image",
    "shown_again": "The trial had begun before an interruption, and was shown again",
    "origin": "online, or pilot for an online pilot",
}
_BASE_IMAGE_NOTE = (
    ", before noise was added. {average} is the mean of the set. A suffix such as :+1 or :-1 has"
    " the sign and the number of the image's noise field"
)
_COLUMNS_IN_SECONDS = ("response_time", "confidence_rt", "longest_interval")
_COLUMNS_DEFINED_BY_BIDS = {"onset", "duration", "stim_file"}
_AGE_ENTRY = {
    "Description": f"Age, with {MAX_EXPORTED_AGE_YEARS} standing for any greater one",
    "Units": "year",
}


def build_sidecar(
    header: Header, trials: pd.DataFrame, task: Task, task_label: str, image_columns: Iterable[str]
) -> dict[str, Any]:
    """Return the sidecar of one session's `trials` of `task`, sorted by key.

    `image_columns` names the conditions that come from the stimulus set.
    """
    phases = _select_phases(header, trials)
    entries = {name: _describe_column(name) for name in set(trials) - _COLUMNS_DEFINED_BY_BIDS}
    if header.origin == "imported":
        entries["response_time"]["Description"] = (
            "As logged by the program that ran the session, which determines where it starts"
        )
    if any(IMAGE_SEPARATOR in stimulus for stimulus in trials.stimulus.unique()):
        entries["stimulus"]["Description"] = (
            f"The displayed images' ids in the order of positions, joined by {IMAGE_SEPARATOR}"
        )
    for phase in phases.values():
        if phase.envelope.noise:
            entries["stimulus"]["Description"] += _BASE_IMAGE_NOTE
            entries[NOISE_SEED]["Description"] += f". {phase.envelope.noise.describe()}"
            break
    for name in image_columns:
        if name in trials:
            entries[name] = _describe_image_condition(name, trials[name])
    entries |= _describe_design(phases)
    entries |= describe_task_columns(task, list(phases.values()))
    sidecar: dict[str, Any] = {name: entry for name, entry in entries.items() if name in trials}
    sidecar["TaskName"] = task_label
    if phases:
        rt_starts = " or ".join(dict.fromkeys(map(describe_rt_start, phases.values())))
        sidecar["response_time"]["Description"] = (
            f"From the first frame of {rt_starts} to the response"
        )
        sidecar["Instructions"] = _format_instructions(header, phases)
    if header.browser:
        _add_online_descriptions(sidecar, header.browser)
    if presentation := _describe_presentation(header):
        sidecar["StimulusPresentation"] = presentation
    return dict(sorted(sidecar.items()))


def describe_participants(
    field_names: Iterable[str], headers: Iterable[Header]
) -> dict[str, dict[str, str]]:
    """Return the sidecar of participants.tsv. An answer is described by its question."""
    protocols = (header.protocol for header in headers if header.protocol)
    questions = {item.name: item.text for protocol in protocols for item in protocol.questions}
    entries = {}
    for name in field_names:
        if is_age_field(name):
            entries[name] = _AGE_ENTRY
        elif name in questions:
            entries[name] = {"Description": f"The answer to: {questions[name]}"}
        else:
            entries[name] = {"Description": f"The participant's {name}"}
    return entries


def _add_online_descriptions(sidecar: dict[str, Any], browser: BrowserMetadata) -> None:
    """Make `sidecar` say, in place, what a browser has measured and what it has not."""
    for name, description in _ONLINE_COLUMN_DESCRIPTIONS.items():
        sidecar[name]["Description"] = description
    sidecar["response_time"]["Description"] += (
        ": from the time at which the browser had rendered that frame to the timestamp of the"
        " input event, with unknown latencies of the display and the input device"
    )
    name, version = parse_user_agent(browser.user_agent)
    browser_name = "an unidentified browser" if version is None else f"{name} {version}"
    sidecar["TaskDescription"] = (
        f"Run online. {ONLINE_CAVEAT} The session began in {browser_name}, which drew frames at"
        f" {browser.refresh_hz:.1f} Hz."
    )


def _select_phases(header: Header, trials: pd.DataFrame) -> dict[str, ProtocolSettings]:
    """Return the protocol of each phase that has some of `trials`, by name in the order run."""
    if not (header.protocol and header.keys):
        return {}
    names = trials[PHASE_NAME].unique() if header.protocol.phases else [""]
    return {name: header.protocol.phase_protocols[name] for name in names}


def _format_instructions(header: Header, phases: Mapping[str, ProtocolSettings]) -> str:
    """Return the instructions as the subject saw them, under each phase's name if it has one."""
    texts = []
    for name, protocol in phases.items():
        text = MessageFormatter(protocol, header.get_keys(name)).format_text("instructions")
        texts.append(f"[{name}]\n{text}" if name else text)
    return "\n\n".join(texts)


def _describe_design(phases: Mapping[str, ProtocolSettings]) -> Entries:
    """Return the entries of `phase_name`, and of the factors and table columns of `phases`."""
    entries: Entries = {}
    for protocol in phases.values():
        table = protocol.trials.table
        for name in table.condition_names if table else ():
            entries[name] = {"Description": "A column of the trial table"}
    for protocol in phases.values():
        for name, entry in _describe_factors(protocol).items():
            previous_entry = entries.get(name)
            if previous_entry and "Levels" not in previous_entry:
                continue  # another phase's table has further levels
            entry["Levels"] |= previous_entry["Levels"] if previous_entry else {}
            entries[name] = entry
    if any(phases):
        entries[PHASE_NAME] = {
            "Description": _COLUMN_DESCRIPTIONS[PHASE_NAME],
            "Levels": {name: f"The phase {name}" for name in phases},
        }
    return entries


def _describe_column(name: str) -> dict[str, str]:
    """Return the default sidecar entry of the column `name`."""
    if name.startswith(SEGMENT_COLUMN_PREFIX):
        segment_name, _, field_name = name.removeprefix(SEGMENT_COLUMN_PREFIX).rpartition("_")
        entry = {"Description": f"The {field_name} of the trial's segment {segment_name}"}
        if field_name != "image":
            entry["Units"] = "s"
    elif name.startswith("stim_file_"):
        position = name.removeprefix("stim_file_")
        entry = {"Description": f"The image file at position {position}; stim_file is at 1"}
    else:
        entry = {"Description": _COLUMN_DESCRIPTIONS.get(name, "A condition of the trial")}
    if name in _COLUMNS_IN_SECONDS:
        entry["Units"] = "s"
    elif is_age_field(name):
        entry |= _AGE_ENTRY
    return entry


def _describe_image_condition(name: str, cells: pd.Series) -> dict[str, Any]:
    """Return the sidecar entry of a condition that comes from the stimulus set."""
    levels = sorted(set(cells) - {"n/a"})
    return {
        "Description": "A condition of the image, from the stimulus set",
        "Levels": {level: f"{name} is {level}" for level in levels},
    }


def _describe_factors(protocol: ProtocolSettings) -> dict[str, Any]:
    """Return the sidecar entries of the factors of `protocol`, by factor name."""
    entries = {}
    for factor in protocol.factors:
        parameter = factor.sets or factor.column
        entries[factor.name] = {
            "Description": f"A factor of the design, which varies {parameter}",
            "Levels": {
                level: f"{parameter} is {value}" for level, value in factor.level_values.items()
            },
        }
    return entries


def _describe_presentation(header: Header) -> dict[str, object]:
    """Return BIDS's StimulusPresentation, with lengths in m. It is empty without a display."""
    if header.browser:  # its screen is unknown, and the recorded system is the server's
        return {"SoftwareName": "psychexp", "SoftwareVersion": header.software.get("psychexp", "")}
    rig = header.rig
    if not rig or not rig.resolution_px:
        return {}
    presentation: dict[str, object] = {
        "SoftwareName": "PsychoPy",
        "SoftwareVersion": header.software.get("psychopy-lib"),
        "OperatingSystem": header.software.get("system"),
        "ScreenResolution": rig.resolution_px,
        "ScreenRefreshRate": rig.refresh_hz,
    }
    if rig.settings.width_cm:
        width_px, height_px = rig.resolution_px
        width_m = rig.settings.width_cm / 100
        presentation["ScreenSize"] = [width_m, round(width_m * height_px / width_px, 4)]
    if rig.settings.distance_cm:
        presentation["ScreenDistance"] = rig.settings.distance_cm / 100
    return {key: value for key, value in presentation.items() if value}
