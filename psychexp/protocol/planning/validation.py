"""Check that a protocol can run on a stimulus set, and build its planner."""

from collections.abc import Iterable
from functools import partial

from psychexp.errors import UserError
from psychexp.protocol.factors import Factor
from psychexp.protocol.planning.image_resolver import (
    ImageResolver,
    get_image_references,
    get_stimulus_labels,
)
from psychexp.protocol.planning.noise_checks import validate_noise
from psychexp.protocol.planning.planner import Planner
from psychexp.protocol.planning.table_phase import ResolvedRow, list_fixed_rows, resolve_table_rows
from psychexp.protocol.schedules.informative import InformativeScheduleSettings
from psychexp.protocol.segments import IMAGE_PLACEHOLDERS
from psychexp.protocol.settings.limits import validate_limits
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.tasks import split_display
from psychexp.protocol.trial import SessionPlan
from psychexp.protocol.trial_noise import AVERAGE_IMAGE
from psychexp.rendering.transforms import ImageTransform
from psychexp.seeds import make_rng
from psychexp.stimuli.dimensions import Symmetries
from psychexp.stimuli.sets import StimulusSet


def build_planner(
    protocol: ProtocolSettings, stimuli: StimulusSet, previous_plans: Iterable[SessionPlan] = ()
) -> Planner:
    """Return the planner for a study. Raise `UserError`, before any trial, if it cannot run."""
    validate_limits(protocol)
    phases = protocol.phase_protocols
    table_rows = {
        name: _list_rows(phase, stimuli)
        for name, phase in phases.items()
        if phase.trials.table or phase.has_fixed_display
    }
    labels = get_stimulus_labels(protocol, stimuli)
    sampled_phases = [phase for name, phase in phases.items() if name not in table_rows]
    if references := sorted(set().union(*map(get_image_references, sampled_phases))):
        adaptors = _find_non_target_images(stimuli, references)
        labels = {name: label for name, label in labels.items() if name not in adaptors}
    for name, phase in phases.items():
        rows = table_rows.get(name)
        allowed_labels = (*phase.sampled_categories, "")
        names = [stimulus for stimulus, label in labels.items() if label in allowed_labels]
        if rows:
            names = [split_display(row.stimulus)[0] for row in rows]
        _validate_image_references(phase, stimuli, names)
        validate_noise(phase, stimuli, names)
    targets = stimuli.manifest[stimuli.manifest.stimulus.isin(labels)].set_index("stimulus")
    has_factors = any(phase.factors for phase in sampled_phases)
    create_planner = partial(
        Planner,
        protocol,
        labels,
        identities=stimuli.identities,
        columns=targets.astype(str).to_dict() if has_factors else {},
        symmetries=_build_symmetries(protocol, stimuli),
        table_rows=table_rows,
    )
    planner = create_planner(previous_plans)
    for name, phase in phases.items():
        rows = table_rows.get(name)
        answers = [row.label for row in rows] if rows else labels.values()
        _validate_phase(phase, stimuli, any(answers))
    if protocol.phases:
        # Whether the phases leave each other enough stimuli shows only in a plan.
        create_planner().plan_first_session("1", make_rng(protocol.seed))
    return planner


def _list_rows(protocol: ProtocolSettings, stimuli: StimulusSet) -> list[ResolvedRow]:
    list_rows = resolve_table_rows if protocol.trials.table else list_fixed_rows
    return list_rows(protocol, ImageResolver(protocol, stimuli))


def _validate_phase(protocol: ProtocolSettings, stimuli: StimulusSet, has_labels: bool) -> None:
    """Raise `UserError` if the schedule or the response cannot run on these stimuli."""
    _validate_criterion(protocol, has_labels)
    needs_labels = protocol.schedule.is_adaptive or protocol.trials.table
    if needs_labels and protocol.trials.feedback and not has_labels:
        raise UserError(
            "protocol.toml asks for feedback, but no image has a true label. Label the unambiguous"
            " ones in manifest.csv, or set feedback = false."
        )
    response = protocol.response
    if response.kind == "go-no-go" and not (has_labels or response.answer):
        raise UserError(
            "Go/no-go needs a correct response, but no image has a true label. Label the images in"
            " manifest.csv, or give a table with a column `answer`."
        )
    if isinstance(protocol.schedule, InformativeScheduleSettings):
        _validate_informative_design(protocol)
    categories = protocol.sampled_categories
    protocol.schedule.validate_stimuli(stimuli, categories, protocol.test_trial_count)


def _find_non_target_images(stimuli: StimulusSet, references: list[str]) -> set[str]:
    """Return the images that are named as adaptors or primes, except those on a continuum."""
    manifest = stimuli.manifest
    names = set(stimuli.normalize_stimulus_names(references))
    if "continuum" in manifest:
        names -= set(manifest.stimulus[manifest.continuum != ""])
    return names


def _validate_image_references(
    protocol: ProtocolSettings, stimuli: StimulusSet, target_names: list[str]
) -> None:
    """Resolve each segment for one target of each label and continuum, which raises on failure."""
    reference_lists = dict.fromkeys(
        segment.image_names
        for segment in protocol.all_segments
        if not segment.from_table or set(segment.image_names) & set(IMAGE_PLACEHOLDERS)
    )
    if not any(reference_lists):
        return
    resolver = ImageResolver(protocol, stimuli)
    targets = stimuli.manifest[stimuli.manifest.stimulus.isin(target_names)]
    representative_rows = targets.filter(["label", "continuum"]).drop_duplicates().index
    rng = make_rng(protocol.seed)
    for target in [*targets.stimulus[representative_rows], *{AVERAGE_IMAGE} & set(target_names)]:
        for references in reference_lists:
            resolver.sample_images(references, target, lambda: rng)


def _build_symmetries(protocol: ProtocolSettings, stimuli: StimulusSet) -> Symmetries | None:
    """Return the symmetries of the category structure, if a factor has `shuffle_dimensions`."""
    if not any(factor.shuffle_dimensions for factor in protocol.factors):
        return None
    omits_stimuli = (
        protocol.trials.faces != len(stimuli)
        or any(factor.column for factor in protocol.factors)
        or bool(get_image_references(protocol) & set(stimuli.hashes))
    )
    if omits_stimuli or protocol.schedule.is_adaptive:
        raise UserError(
            f"shuffle_dimensions needs every subject to judge all {len(stimuli)} images, on the"
            f" fixed schedule, and trials.faces is {protocol.trials.faces}. Change protocol.toml"
            " to that, or remove the setting."
        )
    return Symmetries(stimuli)


def _validate_criterion(protocol: ProtocolSettings, has_labels: bool) -> None:
    """Raise `UserError` if the learning criterion cannot be scored or end a session safely."""
    criterion = protocol.schedule.learning_criterion
    if not criterion:
        return
    if criterion.blocks >= protocol.trials.blocks:
        raise UserError(
            f"protocol.toml: a criterion of {criterion.blocks} block(s) cannot end a session of"
            f" {protocol.trials.blocks} early. Raise trials.blocks."
        )
    for factor in protocol.factors:
        if factor.blocked:
            raise UserError(
                "protocol.toml: a criterion could end the session before some blocks of"
                f" {factor.name}. Remove the criterion, or vary that factor between subjects or"
                " within blocks."
            )
    if not has_labels and not protocol.has_label_factor:
        raise UserError(
            "protocol.toml has a criterion, but no image has a true label to score by. Label the"
            " images in manifest.csv, or remove the criterion."
        )


def _validate_informative_design(protocol: ProtocolSettings) -> None:
    """Raise `UserError` for several sessions, or a factor that changes labels or images."""
    if protocol.trials.sessions > 1:
        raise UserError(
            f"protocol.toml: trials.sessions is {protocol.trials.sessions}, but the informative"
            " schedule would select the same stimuli in every session. Set sessions = 1, with more"
            " faces."
        )
    for factor in protocol.factors:
        if factor.sets == "label" or _has_image_transform(protocol, factor):
            raise UserError(
                "protocol.toml: the informative schedule models the untransformed images and their"
                f" default labels, which the factor {factor.name} changes. Remove it, or use the"
                " fixed schedule."
            )


def _has_image_transform(protocol: ProtocolSettings, factor: Factor) -> bool:
    return any(
        protocol.get_image_transform({factor.name: level}) != ImageTransform()
        for level in factor.levels
    )
