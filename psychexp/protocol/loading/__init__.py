"""Load `protocol.toml`, with its phases expanded and its trial tables read.

The result depends on no other file, so a session's header can store it.
"""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from psychexp.errors import UserError
from psychexp.files.settings import read_toml
from psychexp.files.text import check_name
from psychexp.formatting import format_list
from psychexp.protocol.inputs import get_default_keys
from psychexp.protocol.loading.design_checks import validate_phase, validate_session
from psychexp.protocol.loading.table_reader import Values, bind_table
from psychexp.protocol.settings.schema import MAX_PHASES, ProtocolSettings

# A phase changes the named settings of these sections, and replaces the others whole.
_MERGED_SECTIONS = ("keys", "trials", "envelope", "text")
_REPLACED_SECTIONS = ("response", "confidence", "schedule", "segments", "block_segments")
# The settings within merged sections that hold for the whole session.
_SESSION_SETTINGS = {
    "keys": ("proceed",),
    "trials": ("sessions",),
    "text": ("font", "direction", "goodbye", "debriefing", "invalid_answer"),
}
_SESSION_SECTIONS = ("phases", "counterbalanced_phases", "consent", "questions", "simulated")


def load_protocol(path: Path) -> ProtocolSettings:
    """Read and validate the protocol at `path`. Its tables are in the same directory."""
    return build_protocol(read_toml(path), path.parent, path)


def build_protocol(values: Mapping[str, Any], directory: Path, source: object) -> ProtocolSettings:
    """Return the protocol of the TOML `values`, or raise a `UserError` that names `source`."""
    values = dict(values)
    _validate_section_types(values, source)
    _reject_counts_beside_table(values, source)
    if values.get("phases"):
        phases = _build_phases(values, directory, source)
        protocol = ProtocolSettings.build(_select_session_values(values) | phases, source)
    else:
        protocol = _build_phase(values, partial(bind_table, directory=directory), source)
    try:
        validate_session(protocol)
    except ValueError as error:
        raise UserError(f"{source}: {error}.") from None
    return protocol


def _validate_section_types(values: Values, source: object) -> None:
    """Raise `UserError` if a section that is edited before its validation has the wrong type."""
    for name in (*_MERGED_SECTIONS, "response"):
        if not isinstance(values.get(name, {}), dict):
            raise UserError(f"{source}: {name} must be a section, written [{name}].")
    for name in ("phases", "segments", "block_segments", "factors"):
        entries = values.get(name, [])
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise UserError(f"{source}: {name} must be a list of sections, written [[{name}]].")


def _reject_counts_beside_table(values: Values, source: object) -> None:
    trials = values.get("trials", {})
    conflicts = [name for name in ("faces", "practice", "frequencies", "reuse") if name in trials]
    if trials.get("table") and conflicts:
        raise UserError(
            f"{source}: trials.table gives the trials, so remove {format_list(conflicts)} from"
            " that section. A column `practice` marks the practice rows."
        )


def _build_phase(
    values: Values, read_table: Callable[[Values], Values], source: object
) -> ProtocolSettings:
    """Return the protocol of one phase, or of a session without phases."""
    if "response" in values:
        values = values | {"response": {"kind": "category"} | values["response"]}
    if isinstance(values.get("trials", {}).get("table"), str):
        values = read_table(values)
    keys = dict(values.get("keys", {}))
    response = values.get("response", {})
    if "confidence" in values:
        keys["confidence"] = []
    elif response.get("kind", "category") != "category" or response.get("device") == "mouse":
        keys.setdefault("confidence", [])
    options = response.get("options") or values.get("categories")
    if isinstance(options, list) and len(options) > 2:
        keys.setdefault("categories", get_default_keys(len(options)))
    protocol = ProtocolSettings.build(values | {"keys": keys}, source)
    try:
        validate_phase(protocol)
    except ValueError as error:
        raise UserError(f"{source}: {error}.") from None
    return protocol


def _build_phases(values: Values, directory: Path, source: object) -> Values:
    """Return the setting `phases`, with a complete protocol for each entry of `[[phases]]`."""
    entries = values["phases"]
    if len(entries) > MAX_PHASES:
        raise UserError(f"{source}: there are {len(entries)} phases; the limit is {MAX_PHASES}.")
    defaults = {key: value for key, value in values.items() if key not in _SESSION_SECTIONS}
    values_by_name: dict[str, Values] = {}
    lineages: dict[str, list[str]] = {}  # each phase's name, and those that it is based on
    all_names = [str(entry.get("name", "")) for entry in entries]
    phases = []
    for name, entry in zip(all_names, entries, strict=True):
        check_name(name, f"{source}: the name of a phase")
        phase_source = f"{source}, phase {name!r}"
        if name.casefold() in map(str.casefold, values_by_name):
            raise UserError(f"{source}: two phases have name = {name!r}.")
        _validate_phase_entry(entry, phase_source)
        base_name = entry.get("based_on")
        if base_name not in (None, *values_by_name):
            raise UserError(f"{phase_source}: based_on = {base_name!r} names no earlier phase.")
        phase_values = _merge_phase(values_by_name[base_name] if base_name else defaults, entry)
        values_by_name[name] = phase_values | {"name": name}
        lineages[name] = [name, *lineages.get(base_name, ())]
        read_table = partial(
            bind_table, directory=directory, row_phases=lineages[name], all_phases=all_names
        )
        phases.append(_build_phase(values_by_name[name], read_table, phase_source))
    return {"phases": phases}


def _validate_phase_entry(entry: Values, source: str) -> None:
    """Raise `UserError` if a phase sets what must be the same throughout a session."""
    _validate_section_types(entry, source)
    _reject_counts_beside_table(entry, source)
    allowed_names = ("name", "based_on", "factors", *_MERGED_SECTIONS, *_REPLACED_SECTIONS)
    if unknown_names := [name for name in entry if name not in allowed_names]:
        raise UserError(
            f"{source}: a phase cannot set {format_list(unknown_names)}. It can set"
            f" {format_list(allowed_names, len(allowed_names))}."
        )
    names = [
        f"{section}.{name}"
        for section, names in _SESSION_SETTINGS.items()
        for name in names
        if name in entry.get(section, {})
    ]
    names += ["a factor between subjects" for f in entry.get("factors", ()) if f.get("between")]
    if names:
        raise UserError(f"{source}: {names[0]} holds for all phases, so move it above them.")


def _merge_phase(base: Values, entry: Values) -> Values:
    """Return the settings `base` as changed by one `entry` of `[[phases]]`."""
    values = base | {name: entry[name] for name in _REPLACED_SECTIONS if name in entry}
    values |= {name: base.get(name, {}) | entry.get(name, {}) for name in _MERGED_SECTIONS}
    values["factors"] = [*base.get("factors", ()), *entry.get("factors", ())]
    if "confidence" in entry.get("keys", {}) and "confidence" not in entry:
        values.pop("confidence", None)
    return values


def _select_session_values(values: Values) -> Values:
    """Return `values` without the settings that are only defaults for the phases."""
    session_values = {key: value for key, value in values.items() if key not in _REPLACED_SECTIONS}
    session_values.pop("envelope", None)
    for section, names in _SESSION_SETTINGS.items():
        settings = values.get(section, {})
        session_values[section] = {name: settings[name] for name in names if name in settings}
    session_values["text"]["instructions"] = ""
    return session_values
