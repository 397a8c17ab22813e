"""The names of the inputs that give each response.

An input is a key, or a click on a control, such as "button 2", "image 3" or "slider 57".
"""

from psychexp.protocol.settings.responses import RatingScale
from psychexp.protocol.settings.schema import ProtocolSettings

WITHHELD = ""  # stands for the input of a response that is given by doing nothing
SLIDER = "slider"
_CONFIDENCE_PREFIX = "confidence "
_DEFAULT_KEYS = {3: "jkl", 4: "dfjk", 5: "dfghj", 6: "sdfjkl", 7: "sdfghjk", 8: "asdfhjkl"}
_KEYS_FOR_MANY_OPTIONS = "asdfghjklqwertyu"


def get_default_keys(option_count: int) -> list[str]:
    """Return a key for each of 3 to 16 options."""
    return list(_DEFAULT_KEYS.get(option_count, _KEYS_FOR_MANY_OPTIONS[:option_count]))


def _number_inputs(noun: str, count: int) -> tuple[str, ...]:
    return tuple(f"{noun} {number}" for number in range(1, count + 1))


def list_scale_inputs(scale: RatingScale) -> tuple[str, ...]:
    """Return the input of each point of `scale`, from the lowest."""
    if scale.slider:
        return tuple(f"{SLIDER} {point}" for point in scale.points)
    if scale.device == "mouse":
        return _number_inputs("button", len(scale.points))
    return scale.point_keys


def list_response_inputs(protocol: ProtocolSettings) -> tuple[str, ...]:
    """Return the input of each option, point or position, before any counterbalancing."""
    response = protocol.response
    is_mouse = response.device == "mouse"
    if response.kind == "rating":
        return list_scale_inputs(response)
    if response.kind == "go-no-go":
        return WITHHELD, "button 1" if is_mouse else response.keys[0]
    if response.kind == "choice":
        image_count = protocol.envelope.image_count
        if is_mouse:
            return _number_inputs("image", image_count)
        return response.keys or tuple("123456789"[:image_count])
    if is_mouse:
        return _number_inputs("button", len(protocol.task.options))
    return protocol.keys.categories


def list_key_assignments(protocol: ProtocolSettings) -> list[tuple[str, ...]]:
    """Return the assignments of inputs to responses over which subjects are counterbalanced.

    They are the rows of a Latin square. A scale and the positions of images keep their order.
    """
    inputs = list_response_inputs(protocol)
    if protocol.response.kind != "category" or not protocol.keys.counterbalance:
        return [inputs]
    return [inputs[start:] + inputs[:start] for start in range(len(inputs))]


def list_confidence_inputs(protocol: ProtocolSettings) -> tuple[str, ...]:
    """Return the input of each level of confidence, from the lowest."""
    scale = protocol.confidence
    if scale is None:
        return protocol.keys.confidence
    prefix = _CONFIDENCE_PREFIX if scale.device == "mouse" else ""
    return tuple(prefix + name for name in list_scale_inputs(scale))


def list_trial_keys(protocol: ProtocolSettings) -> tuple[str, ...]:
    """Return every key with which a trial is answered."""
    keys: list[str] = []
    for phase in protocol.phase_protocols.values():
        if phase.response.device == "keys":
            keys += list_response_inputs(phase)
        if not phase.confidence or phase.confidence.device == "keys":
            keys += list_confidence_inputs(phase)
    return tuple(dict.fromkeys(key for key in keys if key != WITHHELD))


def list_required_keys(protocol: ProtocolSettings) -> tuple[str, ...]:
    """Return every key that a session in the window uses."""
    consent_keys = protocol.consent.keys if protocol.consent else ()
    return tuple(dict.fromkeys([*list_trial_keys(protocol), protocol.keys.proceed, *consent_keys]))


def format_inputs(inputs: tuple[str, ...]) -> str:
    """Return an assignment of inputs in brief, such as "f/j"."""
    if inputs and inputs[0].startswith(f"{SLIDER} "):
        return SLIDER
    return "/".join(filter(None, inputs))
