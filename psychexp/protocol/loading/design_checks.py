"""The constraints between a protocol's response, display, table, phases and forms.

Each check raises `ValueError`. They apply to `protocol.toml`, and not to a stored session.
"""

from collections import Counter
from collections.abc import Iterable

from psychexp.errors import prefix_user_errors
from psychexp.files.text import check_name
from psychexp.formatting import format_list
from psychexp.protocol.inputs import (
    list_confidence_inputs,
    list_required_keys,
    list_response_inputs,
)
from psychexp.protocol.keyboards import normalize_key_name
from psychexp.protocol.segment_base import NO_IMAGE
from psychexp.protocol.segments import IMAGE_PLACEHOLDERS
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.settings.sections import MAX_TRIALS
from psychexp.protocol.settings.texts import DEFAULT_CATEGORY_PROMPT, find_placeholders
from psychexp.protocol.tasks import MAX_CATEGORIES, PHASE_NAME
from psychexp.protocol.trial_noise import AVERAGE_IMAGE
from psychexp.protocol.triggers import list_target_codes


def validate_phase(protocol: ProtocolSettings) -> None:
    """Check the protocol of one phase, or of a session without phases."""
    _validate_table(protocol)
    _validate_noise(protocol)
    _validate_options(protocol)
    _validate_answer(protocol)
    _validate_go_no_go(protocol)
    _validate_inputs(protocol)
    _validate_frequencies(protocol)
    _validate_schedule(protocol)
    _validate_texts(protocol)
    segment_codes = {segment.trigger for segment in protocol.all_segments}
    if shared_codes := segment_codes.intersection(list_target_codes(protocol.task)):
        raise ValueError(f"trigger = {shared_codes.pop()} is a code of the target. Use another")


def validate_session(protocol: ProtocolSettings) -> None:
    """Check the constraints between the phases, and those of the forms."""
    phases = protocol.phase_protocols
    _validate_phase_order(protocol)
    for index, (name, phase) in enumerate(phases.items()):
        source_name = phase.trials.reuse
        if source_name is None:
            continue
        source = phases[source_name] if source_name in list(phases)[:index] else None
        if source is None or source.trials.table or source.has_fixed_display:
            raise ValueError(
                f"trials.reuse = {source_name!r} must name an earlier phase that has no table"
                " and no fixed base image"
            )
        if {name, source_name} & set(protocol.counterbalanced_phases):
            raise ValueError(
                f"the phase {name!r} reuses the images of {source_name!r}, so neither can be in"
                " counterbalanced_phases. Give each a table"
            )
    factors = [factor for phase in protocol.phases for factor in phase.factors]
    first_definitions = {factor.name: factor for factor in reversed(factors)}
    for factor in factors:
        if factor != first_definitions[factor.name]:
            raise ValueError(f"two phases define the factor {factor.name} differently. Rename one")
        if factor.shuffle_dimensions:
            raise ValueError("shuffle_dimensions cannot be combined with [[phases]]")
    if any(PHASE_NAME in phase.condition_names for phase in protocol.phases):
        raise ValueError(f"{PHASE_NAME} names each trial's phase, so rename that condition")
    if protocol.test_trial_count > MAX_TRIALS:
        raise ValueError(
            f"a session is limited to {MAX_TRIALS} trials; got {protocol.test_trial_count}"
        )
    _validate_forms(protocol)


def _find_duplicates(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _validate_phase_order(protocol: ProtocolSettings) -> None:
    names = protocol.counterbalanced_phases
    phase_names = [phase.name for phase in protocol.phases]
    if len(names) == 1 or _find_duplicates(names) or not set(names) <= set(phase_names):
        raise ValueError(
            f"counterbalanced_phases needs two or more different names from {phase_names};"
            f" got {list(names)}"
        )


def _validate_forms(protocol: ProtocolSettings) -> None:
    names = [*protocol.participant_fields, *protocol.condition_names]
    taken_names = {name.casefold() for name in names}
    for name in protocol.question_names:
        if name.casefold() in taken_names:
            raise ValueError(
                f"the question {name!r} has the name of another question, a participant field or"
                " a condition. Rename one"
            )
        taken_names.add(name.casefold())
    if protocol.consent:
        keys = [*protocol.consent.keys, protocol.keys.proceed, "escape"]
        if _find_duplicates(keys):
            raise ValueError(
                "consent.keys must differ from each other, from keys.proceed and from 'escape';"
                f" got {list(protocol.consent.keys)}"
            )
    valid_keys = set(list_required_keys(protocol))
    valid_names = set(protocol.categories)
    for phase in protocol.phase_protocols.values():
        valid_keys.update(phase.keys.all_keys)
        valid_names.update(phase.task.options)
    for phase in protocol.phase_protocols.values():
        for setting, allowed_names in (("category_names", valid_names), ("key_names", valid_keys)):
            for name in getattr(phase.text, setting):
                if normalize_key_name(name) not in map(normalize_key_name, allowed_names):
                    raise ValueError(
                        f"text.{setting} has {name!r}, which is none of {sorted(allowed_names)}"
                    )


def _validate_table(protocol: ProtocolSettings) -> None:
    """Require the segments of every row to be valid, and no factor that selects images."""
    table = protocol.trials.table
    if not table:
        if not protocol.trials.shuffle:
            raise ValueError("trials.shuffle = false keeps the order of a table; add trials.table")
        return
    for factor in protocol.factors:
        if factor.column or factor.sets == "label":
            raise ValueError(
                f"{table.file} gives the images and the answers, so the factor {factor.name}"
                " cannot. Make it a column of the table"
            )
    segments = (*protocol.block_segments, *protocol.trial_segments)
    for row_index in range(len(table.rows)):
        cells = table.get_cells(row_index)
        with prefix_user_errors(f"{table.format_location(row_index)}: "):
            for segment in segments:
                segment.apply_row(cells)


def _validate_noise(protocol: ProtocolSettings) -> None:
    """Check the pairing of the noise, and what a display of fixed base images rules out."""
    envelope = protocol.envelope
    for segment in protocol.all_segments:
        is_allowed = segment.is_target and protocol.has_fixed_display
        if AVERAGE_IMAGE in segment.image_names and not is_allowed:
            raise ValueError(
                f'"{AVERAGE_IMAGE}" is a base for noise. It can only be in envelope.images, with'
                ' [envelope.noise], and without "{face}" or a table'
            )
    if envelope.noise is None:
        return
    if envelope.noise.paired and envelope.image_count % 2:
        raise ValueError(
            "envelope.noise.paired needs an even number of envelope.images;"
            f" got {envelope.image_count}"
        )
    response = protocol.response
    has_answer = response.kind != "rating" and response.answer
    has_copies = envelope.images.count("{face}") > 1
    if response.kind == "choice" and has_answer and has_copies:
        raise ValueError('response.answer is ambiguous, since envelope.images repeats "{face}"')
    if not protocol.has_fixed_display:
        return
    if set(envelope.images) & {NO_IMAGE, *IMAGE_PLACEHOLDERS}:
        raise ValueError(
            f'without "{{face}}", each of envelope.images must be "{AVERAGE_IMAGE}" or the name of'
            f" a stimulus; got {list(envelope.images)}"
        )
    conflicts = {
        "response.answer": has_answer,
        'response.kind = "go-no-go"': response.kind == "go-no-go",
        "trials.frequencies": protocol.trials.frequencies,
        "trials.reuse": protocol.trials.reuse,
    }
    for factor in protocol.factors:
        conflicts[f"the factor {factor.name}"] = factor.column or factor.sets == "label"
    for name, is_set in conflicts.items():
        if is_set:
            raise ValueError(
                f'{name} needs images that vary between trials, so put "{{face}}" in'
                " envelope.images or remove it"
            )


def _validate_options(protocol: ProtocolSettings) -> None:
    response = protocol.response
    image_count = protocol.envelope.image_count
    if response.kind == "choice" and image_count < 2:
        raise ValueError(f"a choice needs 2 or more envelope.images; got {image_count}")
    if protocol.envelope.images and not (protocol.trials.table or protocol.has_fixed_display):
        face_count = protocol.envelope.images.count("{face}")
        if not face_count:
            raise ValueError('without a table, envelope.images must include "{face}"')
    if response.kind == "rating" and protocol.trials.feedback:
        raise ValueError("a rating has no correct answer, so set trials.feedback = false")
    if response.kind != "category" or not response.options:
        return
    options = response.options
    distinct_count = len({option.casefold() for option in options})
    if not 2 <= distinct_count == len(options) <= MAX_CATEGORIES:
        raise ValueError(
            f"response.options needs 2 to {MAX_CATEGORIES} different names; got {list(options)}"
        )
    categories = {category.casefold(): category for category in protocol.categories}
    for option in options:
        check_name(option, "protocol.toml: the option")
        category = categories.get(option.casefold(), option)
        if category != option:
            raise ValueError(f"response.options has {option!r}; spell it as {category!r}")


def _validate_answer(protocol: ProtocolSettings) -> None:
    """Without a table, require `response.answer` to name a factor, or the trial's own image."""
    response = protocol.response
    if response.kind == "rating" or protocol.trials.table:
        return
    if response.answer is None:
        has_answers = response.kind == "go-no-go" or protocol.has_category_options
        if protocol.trials.feedback and not has_answers:
            raise ValueError("trials.feedback needs response.answer, or a table with answers")
        return
    if response.kind == "choice":
        if response.answer != "{face}":
            raise ValueError(
                f'without a table, response.answer can only be "{{face}}"; got {response.answer!r}'
            )
        return
    factors = {factor.name: factor for factor in protocol.factors}
    factor = factors.get(response.answer.strip("{}"))
    options = protocol.task.options
    if not factor or not set(factor.levels) <= set(options):
        raise ValueError(
            f"response.answer must name a factor whose levels are among {list(options)}, or a"
            f" column of trials.table; got {response.answer!r}"
        )


def _validate_go_no_go(protocol: ProtocolSettings) -> None:
    if protocol.response.kind != "go-no-go":
        return
    if not protocol.trials.deadline_ms:
        raise ValueError("go/no-go needs trials.deadline_ms, after which no response is a no-go")
    if protocol.confidence_level_count > 1:
        raise ValueError("a withheld response has no confidence, so set keys.confidence = []")
    if not set(protocol.go_categories) < set(protocol.categories):
        raise ValueError(
            f"response.go needs some, but not all, of {list(protocol.categories)};"
            f" got {list(protocol.go_categories)}"
        )


def _validate_inputs(protocol: ProtocolSettings) -> None:
    """Require one distinct key for each response and each level of confidence."""
    response = protocol.response
    inputs = list_response_inputs(protocol)
    if response.kind == "category" and len(inputs) != len(protocol.task.options):
        raise ValueError(
            f"keys.categories needs one key for each of the {len(protocol.task.options)} options"
            f" ({format_list(protocol.task.options, MAX_CATEGORIES)}); got {len(inputs)}"
        )
    if response.kind == "choice" and len(inputs) != protocol.envelope.image_count:
        raise ValueError(
            f"response.keys needs one key for each of the {protocol.envelope.image_count} images;"
            f' got {len(inputs)}. Add keys, or set device = "mouse"'
        )
    keys = [*inputs, *list_confidence_inputs(protocol), "escape"]
    if response.kind != "go-no-go":
        keys.append(protocol.keys.proceed)
    if duplicates := _find_duplicates(keys):
        raise ValueError(
            "the keys of the response, of confidence and to proceed must be distinct, and must not"
            f" include 'escape'; got {format_list(duplicates)} twice"
        )


def _validate_frequencies(protocol: ProtocolSettings) -> None:
    if not protocol.trials.frequencies or protocol.trials.table:
        return
    weights = protocol.category_weights
    if unknown_names := set(weights) - set(protocol.sampled_categories):
        raise ValueError(
            f"trials.frequencies has {format_list(sorted(unknown_names))}, which is none of"
            f" {list(protocol.sampled_categories)}"
        )
    total_weight = sum(weights.values())
    face_count = protocol.trials.faces
    if any(face_count * weight % total_weight for weight in weights.values()):
        ratio = ":".join(map(str, weights.values()))
        raise ValueError(
            f"trials.faces = {face_count} cannot be divided in the ratio {ratio} of"
            f" trials.frequencies. Use a multiple of {total_weight}"
        )


def _validate_schedule(protocol: ProtocolSettings) -> None:
    schedule = protocol.schedule
    trials = protocol.trials
    if schedule.is_adaptive and not protocol.task.is_binary_classification:
        raise ValueError(
            f'schedule.kind = "{schedule.kind}" needs one image and two categories as the response'
        )
    if schedule.is_adaptive and (trials.table or trials.frequencies or trials.reuse):
        raise ValueError(
            f'schedule.kind = "{schedule.kind}" selects the images, so remove table, frequencies'
            " and reuse from [trials]"
        )
    has_planned_answers = protocol.task.is_classification or trials.table
    if schedule.learning_criterion and not has_planned_answers:
        raise ValueError("schedule.criterion needs categories as the response, or a table")


def _validate_texts(protocol: ProtocolSettings) -> None:
    """Reject a text that would name only two of the keys, or keys that do not exist."""
    if protocol.has_two_category_keys:
        return
    for name, template in protocol.text:
        if not isinstance(template, str) or template == DEFAULT_CATEGORY_PROMPT:
            continue
        if find_placeholders(template) & {"first_key", "second_key"}:
            raise ValueError(
                f"text.{name} has {{first_key}} or {{second_key}}, which need two options on keys."
                " Use {keys}"
            )
