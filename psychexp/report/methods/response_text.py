"""How subjects responded, as sentences for the methods paragraph."""

from collections import Counter
from collections.abc import Iterable, Iterator

from psychexp.formatting import join_with_conjunction
from psychexp.protocol.inputs import list_response_inputs
from psychexp.protocol.settings.responses import RatingScale
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.report.section import format_count
from psychexp.sessions.header import Header


def _format_keys(keys: Iterable[str]) -> str:
    return join_with_conjunction(key.upper() for key in keys)


def _quote_names(names: Iterable[str], conjunction: str = "and") -> str:
    return join_with_conjunction((f"“{name}”" for name in names), conjunction)


def describe_response(protocol: ProtocolSettings) -> str:
    """Return the sentences on the response and its device in one phase."""
    response = protocol.response
    is_mouse = response.device == "mouse"
    inputs = list_response_inputs(protocol)
    if response.kind == "rating":
        return f"Subjects gave a rating {_describe_scale(response)}."
    if response.kind == "choice":
        device = "clicking on it" if is_mouse else f"the keys {_format_keys(inputs)}"
        positions = "" if protocol.trials.table else ", whose positions were random,"
        return f"Subjects chose one of the images{positions} by {device}."
    if response.kind == "go-no-go":
        action = "clicked on a button" if is_mouse else f"pressed {inputs[1].upper()}"
        has_table_answers = (
            protocol.trials.table and protocol.trials.table.rows[0].answer is not None
        )
        targets = f"{_quote_names(protocol.go_categories, 'or')} images"
        if has_table_answers or response.answer:
            targets = "the trials that were marked as go"
        return f"Subjects {action} for {targets}, and withheld the response otherwise."
    assignment = "counterbalanced across" if protocol.keys.counterbalance else "the same for all"
    sentence = (
        f"The response keys were {_format_keys(inputs)}, and their assignment was {assignment}"
        " subjects."
    )
    if is_mouse:
        sentence = f"Subjects clicked on labelled buttons, whose order was {assignment} subjects."
    elif response.legend:
        sentence += " A legend of the keys remained on the screen until the response."
    if response.options or len(protocol.categories) > 2:
        return f"The response options were {_quote_names(protocol.task.options)}. {sentence}"
    return sentence


def _describe_scale(scale: RatingScale) -> str:
    """Return the range, the labels and the device of `scale`, as a phrase."""
    phrase = f"from {scale.minimum} to {scale.maximum}".replace("-", "−")
    if scale.labels:
        phrase += f", labelled {_quote_names(scale.labels)},"
    if scale.slider:
        return f"{phrase} by clicking on a slider"
    if scale.device == "mouse":
        return f"{phrase} by clicking on a row of buttons"
    return f"{phrase} with the keys {_format_keys(scale.point_keys)}"


def describe_confidence(protocol: ProtocolSettings) -> str:
    """Return the sentence on the confidence rating of a phase that has one."""
    if protocol.confidence:
        return f"Confidence was then rated {_describe_scale(protocol.confidence)}."
    keys = protocol.keys.confidence
    sentence = f"Confidence was then rated from 1 to {len(keys)} with the keys {_format_keys(keys)}"
    if protocol.text.confidence_prompt.strip():
        sentence += ", and a prompt appeared if the blank had ended"
    return f"{sentence}."


def describe_key_assignments(headers: list[Header]) -> Iterator[str]:
    """Yield the number of subjects for whom each key meant the first of a task's options."""
    last_headers = {header.subject: header for header in headers if header.keys}
    counts_by_options: dict[tuple[str, ...], Counter[str]] = {}
    for header in last_headers.values():
        phases = header.protocol.phase_protocols if header.protocol else {}
        first_keys = {
            phase.task.options: header.get_keys(name)[0]
            for name, phase in phases.items()
            if phase.response.kind == "category" and phase.response.device == "keys"
        }
        for options, key in first_keys.items():
            counts_by_options.setdefault(options, Counter())[key.upper()] += 1
    for options, subject_counts in counts_by_options.items():
        clauses = [
            f"{key} was assigned to “{options[0]}” for {format_count(subject_count, 'subject')}"
            for key, subject_count in subject_counts.items()
        ]
        yield f"The key {join_with_conjunction(clauses)}."
