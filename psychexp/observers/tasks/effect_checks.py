"""The conditions that a stated effect can name, and the sizes that each phase can show."""

from collections.abc import Mapping

from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.observers.injected_effects import find_continua
from psychexp.protocol.columns import escape_condition_name
from psychexp.protocol.factors import MAX_LEVELS
from psychexp.protocol.settings.effects import LABEL, StatedEffect, list_stated_effects
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.tasks import FAMILIARITY, PHASE_NAME, STIMULUS_CATEGORY
from psychexp.stimuli.sets import StimulusSet

DETECTION_SIZES = frozenset({"d_prime", "criterion"})
_REQUIREMENTS = {
    "d_prime": "named options and correct answers",
    "criterion": "two options",
    "accuracy": "correct answers",
    "rating": "a rating",
    "threshold": "two categories and images on a continuum",
}

LevelsByColumn = dict[str, dict[str, None]]  # the keys of each value are the levels, in order


def tabulate_image_conditions(stimuli: StimulusSet) -> dict[str, dict[str, str]]:
    """Return each image's category and the set's conditions, by the image's name."""
    manifest = stimuli.manifest.set_index("stimulus")
    table = manifest.reindex(columns=list(stimuli.metadata.conditions), fill_value="").astype(str)
    table = table.rename(columns=escape_condition_name)
    return manifest[[]].assign(**{STIMULUS_CATEGORY: manifest.label} | dict(table)).to_dict("index")


def list_applicable_sizes(phase: ProtocolSettings, stimuli: StimulusSet) -> set[str]:
    """Return the settings of an effect that can be measured in `phase`."""
    task = phase.task
    if task.kind == "rating":
        return {"rt_ms", "rating"}
    sizes = {"rt_ms"}
    if _has_answers(phase, stimuli):
        sizes |= {"accuracy", "d_prime"} if task.options else {"accuracy"}
    if len(task.options) == 2:
        sizes.add("criterion")
    if task.is_binary_classification and find_continua(stimuli.manifest):
        sizes.add("threshold")
    return sizes


def _has_answers(phase: ProtocolSettings, stimuli: StimulusSet) -> bool:
    table = phase.trials.table
    if getattr(phase.response, "answer", None) or (table and any(row.answer for row in table.rows)):
        return True
    has_labels = phase.has_label_factor or (stimuli.manifest.label != "").any()
    return has_labels and (phase.has_category_options or phase.task.kind == "go-no-go")


def _list_levels(
    protocol: ProtocolSettings, phase: ProtocolSettings, stimuli: StimulusSet
) -> LevelsByColumn:
    """Return the levels of each column that the trials of `phase` can have."""
    levels = {question.name: question.choices for question in protocol.questions}
    levels[LABEL] = phase.task.options
    if protocol.phases:
        levels[PHASE_NAME] = (phase.name,)
    if phase.trials.reuse:
        levels[FAMILIARITY] = ("old", "new")
    rows: list[Mapping[str, str]] = []
    if phase.envelope.image_count == 1:
        rows += tabulate_image_conditions(stimuli).values()
    if table := phase.trials.table:
        rows += map(table.get_conditions, range(len(table.rows)))
    levels_by_column = {column: dict.fromkeys(names) for column, names in levels.items()}
    for row in rows:
        for column, level in row.items():
            levels_by_column.setdefault(column, {})[level] = None
    levels_by_column |= {factor.name: dict.fromkeys(factor.levels) for factor in phase.factors}
    for names in levels_by_column.values():
        names.pop("", None)
    return {column: names for column, names in levels_by_column.items() if names}


def _can_occur(effect: StatedEffect, phase: ProtocolSettings, levels: LevelsByColumn) -> bool:
    """Return whether a trial of `phase`, whose columns have `levels`, can have the effect."""
    required_levels = effect.required_levels
    if not all(level in levels.get(column, ()) for column, level in required_levels.items()):
        return False
    table = phase.trials.table
    return table is None or any(
        effect.matches_conditions(required_levels | table.get_conditions(row_index))
        for row_index in range(len(table.rows))
    )


def _validate_names(effect: StatedEffect, phase_levels: list[LevelsByColumn]) -> None:
    """Raise `UserError` if `effect` names a column or a level that no phase has."""
    for column, level in effect.required_levels.items():
        known_levels = {name: None for levels in phase_levels for name in levels.get(column, ())}
        if not known_levels:
            columns = dict.fromkeys(name for levels in phase_levels for name in levels)
            raise UserError(
                f"protocol.toml: {effect.heading} names {column}, which is no factor, table column,"
                " condition of the images or question with choices. The possible names are"
                f" {format_list(columns, MAX_LEVELS) or 'none'}. Correct or remove that section."
            )
        if level not in known_levels:
            raise UserError(
                f"protocol.toml: {effect.heading} names the level {level} of {column}, whose levels"
                f" are {format_list(known_levels, MAX_LEVELS)}. Correct or remove that section."
            )


def _validate_sizes(
    effect: StatedEffect, applicable_sizes: set[str], phases: list[ProtocolSettings]
) -> None:
    """Raise `UserError` if `effect` states a size that its trials, in `phases`, cannot show."""
    answer_references = {getattr(phase.response, "answer", None) for phase in phases}
    answer_columns = [
        column
        for column in effect.required_levels
        if column == LABEL or f"{{{column}}}" in answer_references
    ]
    for size in effect.settings.nonzero_sizes:
        if size not in applicable_sizes:
            raise UserError(
                f"protocol.toml: {effect.heading} states {size}, which needs a task with"
                f" {_REQUIREMENTS[size]}. Its trials can show"
                f" {format_list(sorted(applicable_sizes))}."
            )
        if size in DETECTION_SIZES and answer_columns:
            raise UserError(
                f"protocol.toml: {effect.heading} states {size} for one level of"
                f" {answer_columns[0]}, which is the correct answer, but {size} is computed from"
                " the trials of all answers. State accuracy instead."
            )


def assign_effect_sizes(
    protocol: ProtocolSettings, stimuli: StimulusSet
) -> dict[str, list[list[str]]]:
    """Return for each phase's name the settings of each stated effect that apply in that phase.

    Raises:
        UserError: An effect has an unknown name or level, or a size that applies to no phase.
    """
    phases = protocol.phase_protocols
    levels = {name: _list_levels(protocol, phase, stimuli) for name, phase in phases.items()}
    possible_sizes = {name: list_applicable_sizes(phase, stimuli) for name, phase in phases.items()}
    sizes_by_phase: dict[str, list[list[str]]] = {name: [] for name in phases}
    for effect in list_stated_effects(protocol.simulated):
        _validate_names(effect, list(levels.values()))
        names = [name for name in phases if _can_occur(effect, phases[name], levels[name])]
        if not names:
            conditions = (f"{name} = {level}" for name, level in effect.required_levels.items())
            raise UserError(
                f"protocol.toml: {effect.heading} applies to no trial, since none has all of"
                f" {format_list(conditions)}. Correct or remove that section."
            )
        applicable_sizes = set().union(*(possible_sizes[name] for name in names))
        _validate_sizes(effect, applicable_sizes, [phases[name] for name in names])
        for name, sizes in sizes_by_phase.items():
            allowed_sizes = possible_sizes[name] if name in names else set()
            sizes.append([size for size in effect.settings.nonzero_sizes if size in allowed_sizes])
    _reject_conflicting_sizes(protocol, sizes_by_phase)
    return sizes_by_phase


def _reject_conflicting_sizes(
    protocol: ProtocolSettings, sizes_by_phase: Mapping[str, list[list[str]]]
) -> None:
    """Raise `UserError` if one task has stated effects on accuracy and on signal detection."""
    sizes_by_task: dict[object, set[str]] = {}
    for name, phase in protocol.phase_protocols.items():
        sizes_by_task.setdefault(phase.task.pooling_key, set()).update(*sizes_by_phase[name])
    for sizes in sizes_by_task.values():
        if "accuracy" in sizes and sizes & DETECTION_SIZES:
            raise UserError(
                "protocol.toml: [simulated] states accuracy and also"
                f" {format_list(sorted(sizes & DETECTION_SIZES))} for one task, but d′ and the"
                " criterion determine accuracy. State either accuracy or those."
            )
