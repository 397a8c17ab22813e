"""Checks that the name of a factor's level denotes one condition in all sessions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.protocol.factors import Factor
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.sessions.header import Header

# (factor, level) → definition → the files that use it
LevelDefinitions = dict[tuple[str, str], dict[str, list[str]]]


def _describe_level(factor: Factor, level: str) -> str:
    """Return what `level` sets, in a form that is equal for equivalent definitions."""
    value = factor.level_values[level]
    if factor.sets == "rotation_deg":
        value %= 360
    return f"{factor.sets or factor.column} = {value!r}"


def index_level_definitions(
    sessions: Iterable[tuple[str, Header, Mapping[str, Iterable[str]]]],
) -> LevelDefinitions:
    """Index the levels of `sessions`: each is a file name, a header and the levels by factor."""
    definitions: LevelDefinitions = defaultdict(lambda: defaultdict(list))
    for file_name, header, levels in sessions:
        for factor in header.protocol.all_factors if header.protocol else ():
            for level in sorted(set(levels[factor.name]).intersection(factor.levels)):
                definitions[factor.name, level][_describe_level(factor, level)].append(file_name)
    return dict(definitions)


def require_consistent_levels(definitions: LevelDefinitions) -> None:
    """Raise `UserError` if a level has more than one definition."""
    for (factor, level), files_by_definition in definitions.items():
        if len(files_by_definition) > 1:
            uses = [
                f"{text} in {format_list(files)}" for text, files in files_by_definition.items()
            ]
            raise UserError(
                f"The level {level!r} of the factor {factor} is {', but '.join(uses)}. Different"
                " conditions cannot be pooled. Move the sessions of one definition to a copy of"
                " the study, and analyse each study separately."
            )


def require_unchanged_levels(protocol: ProtocolSettings, headers: Mapping[str, Header]) -> None:
    """Raise `UserError` if `protocol` redefines a level that is planned in one of `headers`."""
    definitions = index_level_definitions(
        (name, header, _get_planned_levels(header)) for name, header in headers.items()
    )
    for factor in protocol.all_factors:
        for level in factor.levels:
            stored_definition = definitions.get((factor.name, level))
            current_definition = _describe_level(factor, level)
            if stored_definition and current_definition not in stored_definition:
                text, files = next(iter(stored_definition.items()))
                raise UserError(
                    f"protocol.toml: the level {level!r} of the factor {factor.name} is"
                    f" {current_definition}, but was {text} in {format_list(files, 2)}."
                    " Restore its value, or give the new value another level name."
                )


def _get_planned_levels(header: Header) -> dict[str, set[str]]:
    """Return the levels of each factor that occur in the session's plan."""
    levels: dict[str, set[str]] = defaultdict(set)
    phases = header.protocol.phase_protocols if header.protocol else {}
    for phase_name, cell in {(trial.phase_name, trial.cell) for trial in header.plan}:
        for name, level in phases[phase_name].get_cell_conditions(cell).items():
            levels[name].add(level)
    return levels
