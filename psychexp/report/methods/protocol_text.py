"""A protocol's trials and factors, as sentences for the methods paragraph."""

from collections.abc import Iterator
from typing import NamedTuple

from psychexp.formatting import join_with_conjunction
from psychexp.protocol.factors import Factor
from psychexp.protocol.segments import IMAGE_PLACEHOLDERS, TargetSegment
from psychexp.protocol.settings.schema import ProtocolSettings


class _ParameterText(NamedTuple):
    """The wording for a parameter that a factor can set."""

    name: str
    value_format: str


_PARAMETER_TEXTS = {
    "duration_ms": _ParameterText("the image's duration", "{:g} ms"),
    "contrast": _ParameterText("the image's contrast", "{:.0%} of the original"),
    "size": _ParameterText("the image's size", "{:g} times the standard size"),
    "rotation_deg": _ParameterText("the image's clockwise rotation", "{:g}°"),
    "polarity": _ParameterText("the image's contrast polarity", "{}"),
    "adaptor": _ParameterText("the adaptor", "{}"),
    "label": _ParameterText("which category each image belonged to", ""),
}


def describe_trial(protocol: ProtocolSettings) -> str:
    """Return a description of a trial's segments, in order."""
    has_duration_factor = any(factor.sets == "duration_ms" for factor in protocol.factors)
    plateau_text = "its condition's duration" if has_duration_factor else ""
    sentences: list[str] = []
    for segment in protocol.trial_segments[:-1]:  # the last is the blank
        if isinstance(segment, TargetSegment):
            if sentences and (segment.rise_ms or segment.fall_ms):
                sentences.append("The image was then presented")
            sentences.append(segment.describe(plateau_text))
        else:
            sentences.append(segment.describe())
        if placement := segment.describe_placement():
            sentences.append(placement)
    final_blank = protocol.envelope.final_blank
    duration = (
        "the table's duration" if final_blank.from_table else f"{final_blank.duration_ms:g} ms"
    )
    separator = (
        ". The trial ended with" if placement or protocol.envelope.noise else ", followed by"
    )
    return f"{'. '.join(sentences)}{separator} a blank of {duration}."


def describe_block_start(protocol: ProtocolSettings) -> Iterator[str]:
    """Yield the segments that precede each block, if there are any."""
    if protocol.block_segments:
        yield "Each block, and each return from a break or an interruption, began as follows."
        yield from (f"{segment.describe()}." for segment in protocol.block_segments)
        yield "Each trial then proceeded as follows."


def describe_factors(protocol: ProtocolSettings) -> Iterator[str]:
    """Yield each factor with its levels, and how the cells were counterbalanced."""
    factors = protocol.factors
    for factor in factors:
        yield _describe_factor(factor)
        if factor.shuffle_dimensions:
            yield (
                "The dimensions and their values were assigned to their roles at random for each"
                " subject."
            )
    if len(factors) > 1:
        yield "The factors were crossed."
    if any(factor.blocked for factor in factors):
        yield "The order of the blocks followed a balanced Latin square across subjects."
    within_factors = [factor for factor in factors if not factor.between]
    has_own_selection = protocol.schedule.is_adaptive or protocol.trials.table
    if within_factors and not (has_own_selection or protocol.has_fixed_display):
        sentence = "Each cell had the same number of trials of each category"
        if protocol.trials.frequencies:
            sentence = "All cells had the categories in the same numbers"
        if any(factor.sets for factor in within_factors):
            sentence += ", and the assignment of images to cells was rotated across subjects"
        yield f"{sentence}."


def _describe_factor(factor: Factor) -> str:
    """Return the sentence on the variable, design and levels of `factor`."""
    variable = _PARAMETER_TEXTS[factor.sets].name if factor.sets else f"the images' {factor.column}"
    if factor.between:
        design = "between subjects"
    elif factor.blocked:
        design = "within subjects, in blocks"
    else:
        design = "within subjects, interleaved"
    levels = join_with_conjunction(_describe_levels(factor), "or")
    return f"The factor {factor.name} varied {variable} {design}: {levels}."


def _describe_levels(factor: Factor) -> Iterator[str]:
    """Yield each level as "name (value)", or as one of the two if the other adds nothing."""
    for name, value in factor.level_values.items():
        value_text = ""
        if factor.sets:
            value_format = _PARAMETER_TEXTS[factor.sets].value_format
            value_text = value_format.format(IMAGE_PLACEHOLDERS.get(value, value))
        default_name = value if isinstance(value, str) else f"{value:g}"
        if not value_text or value_text == name:
            yield name
        elif name == default_name and factor.sets != "adaptor":
            yield value_text
        else:
            yield f"{name} ({value_text})"
