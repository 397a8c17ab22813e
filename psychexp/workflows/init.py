"""`init`: create a study directory."""

import os
import secrets
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Comment, Table

from psychexp.errors import UserError
from psychexp.files.atomic_write import stage_directory, write_text
from psychexp.files.settings import get_builtin_directory, read_toml
from psychexp.files.text import check_name, read_bytes, read_text
from psychexp.formatting import format_list
from psychexp.protocol.loading import build_protocol
from psychexp.protocol.settings.limits import validate_limits
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.tasks import MAX_CATEGORIES
from psychexp.stimuli.contact_sheet import LANDMARK_SHEET_FILE_NAME
from psychexp.stimuli.continua import select_continuum_rows
from psychexp.stimuli.generation import shepard
from psychexp.stimuli.generation.synthetic import DEFAULT_RECIPE, generate_face_set
from psychexp.stimuli.morphing.blending import write_blend_set
from psychexp.stimuli.names import normalize_names
from psychexp.stimuli.sets import StimulusSet
from psychexp.workflows.study import PathLike
from psychexp.workflows.trial_counts import ProtocolDraft, fit_trial_counts

QUEST_STEPS = 21
DEFAULT_PROTOCOL = "graf2006"
MULTI_CATEGORY_PROTOCOL = "multi-category"  # replaces the default for more than two categories


def init(
    study: PathLike,
    stimuli: PathLike | None = None,
    protocol: PathLike = DEFAULT_PROTOCOL,
    categories: Sequence[str] | None = None,
    seed: int | None = None,
    say: Callable[[str], object] = print,
) -> Path:
    """Make a study folder, with its settings and a copy of the images.

    Args:
        study: A new folder.
        stimuli: The folder of a stimulus set. Without it the study gets generated images or, given
            `categories`, none.
        protocol: The name of a built-in protocol, such as "inversion", or a TOML file. Its
            trial tables are copied too.
        categories: 2 to 16 categories, by default those of the set. Of two, the second is the
            positive one.
        seed: For the trial plans. By default a new one, which is recorded.
        say: Gets each message for the user.

    Returns:
        The study's path.

    Example:
        >>> import psychexp
        >>> faces = psychexp.generate_stimuli("faces", count=24)
        >>> study = psychexp.init("study", faces.folder, "inversion")
        The set has 24 images, so each subject gets ...
        >>> (study / "protocol.toml").exists()
        True
    """
    template_path = _find_template(str(protocol))
    if categories is not None and not 2 <= len(categories) <= MAX_CATEGORIES:
        raise UserError(
            f"A study has 2 to {MAX_CATEGORIES} categories, not {len(categories)}. Give"
            " --categories A,B."
        )
    stimulus_set = None if stimuli is None else StimulusSet.load(Path(stimuli))
    category_count = len(categories or (_list_labels(stimulus_set) if stimulus_set else ()))
    if protocol == DEFAULT_PROTOCOL and category_count > 2:
        template_path = _find_template(MULTI_CATEGORY_PROTOCOL)
        say(f"There are {category_count} categories, so the protocol is {template_path.stem}.")
    document = _load_template(template_path)
    document["seed"] = secrets.randbelow(10**9) if seed is None else seed
    with stage_directory(Path(study)) as staging_directory:
        _copy_tables(document, template_path.parent, staging_directory)
        draft = ProtocolDraft(document, staging_directory)
        stimulus_directory = staging_directory / "stimuli"
        if stimulus_set is None:
            stimulus_set = _generate_default_set(stimulus_directory, draft, categories, say)
        else:
            _copy_set(stimulus_set, stimulus_directory)
        default_categories = document["categories"]
        document["categories"] = list(
            _resolve_categories(categories, stimulus_set, default_categories)
        )
        if stimulus_set is None:
            document["name"] = "categorisation"  # imported trials are not the paper's task
        else:
            stimulus_set = _ensure_continuum(stimulus_set, stimulus_directory, draft, say)
            fit_trial_counts(stimulus_set, draft, say)
        study_protocol = draft.build()
        validate_limits(study_protocol)
        write_text(staging_directory / "protocol.toml", tomlkit.dumps(document))
        _write_analysis_settings(staging_directory / "analysis.toml", study_protocol)
        shutil.copyfile(
            get_builtin_directory("protocols") / "rig" / "rig.toml", staging_directory / "rig.toml"
        )
        (staging_directory / "sessions").mkdir()
    return Path(study)


def _write_analysis_settings(path: Path, protocol: ProtocolSettings) -> None:
    """Write the default settings, with the parts that the question of `protocol` needs."""
    document = tomlkit.parse(read_text(get_builtin_directory("analysis") / "default.toml"))
    phases = protocol.phase_protocols.values()
    is_classification = any(phase.task.is_classification for phase in phases)
    has_manipulation = any(
        phase.factors or phase.has_noise or phase.schedule.kind == "quest" for phase in phases
    )
    if is_classification and any(phase.trials.feedback is True for phase in phases):
        document["parts"] = ["behaviour", "sustain"]
    elif has_manipulation or not is_classification or len(protocol.categories) > 2:
        document["parts"] = ["behaviour"]
    write_text(path, tomlkit.dumps(document))


def _list_builtin_templates() -> dict[str, Path]:
    return {path.stem: path for path in sorted(get_builtin_directory("protocols").glob("*.toml"))}


def _find_template(name: str) -> Path:
    """Return the path of a built-in protocol or of a TOML file."""
    builtin_paths = _list_builtin_templates()
    path = builtin_paths.get(name, Path(name))
    if not path.is_file():
        raise UserError(
            f"There is no protocol {name!r}. Name a TOML file, or one of"
            f" {format_list(builtin_paths, len(builtin_paths))}."
        )
    return path


def _copy_tables(document: Any, source_directory: Path, output_directory: Path) -> None:
    """Copy each trial table that `document` names."""
    values = document.unwrap()
    for section in (values, *values.get("phases", ())):
        if name := section.get("trials", {}).get("table"):
            path = source_directory / check_name(name, "protocol.toml: trials.table")
            (output_directory / name).write_bytes(read_bytes(path))


def _load_template(path: Path) -> Any:
    """Return a protocol as a document that keeps its comments.

    A protocol that is `based_on` another holds only what differs, and is merged into that one.
    """
    builtin_paths = _list_builtin_templates()
    values = read_toml(path)
    base_name = values.pop("based_on", None)
    if base_name is None:
        build_protocol({"seed": 0} | values, path.parent, path)
        return tomlkit.parse(read_text(path))
    if base_name not in builtin_paths:
        raise UserError(
            f"{path}: based_on must be one of {format_list(builtin_paths, len(builtin_paths))};"
            f" got {base_name!r}."
        )
    document = _load_template(builtin_paths[base_name])
    overrides = tomlkit.parse(read_text(path))
    _, first_item = overrides.body[0]
    if isinstance(first_item, Comment):
        document.body[0] = (None, first_item)
    for key in values:
        item = overrides.item(key)  # with its comments and multi-line strings
        if isinstance(item, Table) and key in document:
            document[key].update({name: item.item(name) for name in item})
        else:
            document[key] = item
    if "table" in values.get("trials", {}):
        for name in {"faces", "practice"} - set(values["trials"]):
            document["trials"].pop(name, None)  # the table gives them
    return document


def _generate_default_set(
    directory: Path,
    draft: ProtocolDraft,
    categories: Sequence[str] | None,
    say: Callable[[str], object],
) -> StimulusSet | None:
    """Generate shapes or faces in `directory`. A study with custom `categories` gets no faces."""
    protocol = draft.build()
    uses_shepard_types = any(
        factor.sets == "label" and set(factor.level_values.values()) <= set(shepard.TYPES)
        for factor in protocol.factors
    )
    if uses_shepard_types:
        shapes = shepard.generate_shepard_set(directory, categories or protocol.categories)
        say("No --stimuli were given, so the study has eight generated shapes.")
        return shapes
    if categories is not None:
        return None
    recipe = "families" if len(protocol.categories) > 2 else DEFAULT_RECIPE
    faces = generate_face_set(directory, recipe=recipe)
    say("No --stimuli were given, so the study has 200 generated, synthetic faces.")
    return faces


def _copy_set(stimuli: StimulusSet, destination: Path) -> None:
    """Validate `stimuli`, and copy its files to `destination` as writable files."""
    _ = stimuli.pixels  # reading the images verifies them
    stimuli.check_labels()
    # The study may lie inside the set's directory, and must not be copied into itself.
    shutil.copytree(
        stimuli.folder,
        destination,
        ignore=shutil.ignore_patterns(".*", LANDMARK_SHEET_FILE_NAME),
        copy_function=shutil.copyfile,
    )
    for directory, _, _ in os.walk(destination):
        shutil.copymode(destination.parent, directory)


def _list_labels(stimuli: StimulusSet) -> list[str]:
    return sorted(set(stimuli.manifest.label) - {""})


def _resolve_categories(
    requested_categories: Sequence[str] | None, stimuli: StimulusSet | None, defaults: Sequence[str]
) -> Sequence[str]:
    """Return `requested_categories`, or else the categories of `stimuli`, or else `defaults`."""
    if stimuli is None:
        return requested_categories or defaults
    labels = _list_labels(stimuli)
    # Labels with a spelling of their own, such as Female and Male, keep it.
    has_custom_spelling = len(labels) >= 2 and not set(labels) & set(defaults)
    matches_defaults = set(normalize_names(labels, defaults)) <= set(defaults)
    inferred_categories = defaults if matches_defaults and not has_custom_spelling else labels
    categories = requested_categories or stimuli.metadata.categories or inferred_categories
    is_valid_count = 2 <= len(categories) <= MAX_CATEGORIES
    if not is_valid_count or not set(normalize_names(labels, categories)) <= set(categories):
        requested_text = (
            f", here {format_list(requested_categories)}" if requested_categories else ""
        )
        raise UserError(
            f"{stimuli.folder / 'manifest.csv'} has the labels {format_list(labels)}, but a study"
            f" has 2 to {MAX_CATEGORIES} categories{requested_text}. Correct the labels or"
            " --categories."
        )
    return categories


def _ensure_continuum(
    stimuli: StimulusSet, directory: Path, draft: ProtocolDraft, say: Callable[[str], object]
) -> StimulusSet:
    """Replace the set in `directory` by blends, if the protocol uses QUEST+ and it has none.

    The blends keep the original faces, from which the rules learn.
    """
    is_quest = draft.document.get("schedule", {}).get("kind") == "quest"
    if not is_quest or len(select_continuum_rows(stimuli)):
        return stimuli
    protocol = draft.build()
    blend_directory = directory.with_name("blends")
    try:
        write_blend_set(
            stimuli.folder, blend_directory, QUEST_STEPS, 0, None, protocol.categories, 0
        )
    except UserError as error:
        raise UserError(
            f"QUEST+ needs a continuum, and the set has none. `psychexp stimuli blend` makes one,"
            f" but not from this set as it is: {error}"
        ) from None
    shutil.rmtree(directory)
    first_category, second_category = protocol.categories
    say(
        f"The study shows {QUEST_STEPS} blends, from the average {first_category} to the"
        f" average {second_category}."
    )
    return StimulusSet.load(blend_directory.rename(directory))
