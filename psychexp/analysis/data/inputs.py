"""The inputs of an analysis, and the cached values that several analyses derive from them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from psychexp.analysis.data.choices import Choices
from psychexp.analysis.data.task_datasets import list_phase_protocols
from psychexp.analysis.data.trials import TrialData
from psychexp.analysis.settings import AnalysisSettings
from psychexp.errors import UnavailableError
from psychexp.files.cache import SUBJECT_DATA_NAMESPACE, Arrays, load_or_compute_batch
from psychexp.models.space import StimulusSpace
from psychexp.parallel import map_in_processes
from psychexp.representations import PIXELS
from psychexp.representations.spaces import Spaces
from psychexp.sessions.header import Header
from psychexp.stimuli.dimensions import is_category_structure
from psychexp.stimuli.sets import StimulusSet

FunctionT = TypeVar("FunctionT", bound=Callable)


@dataclass(frozen=True)
class Inputs:
    """The argument of each analysis's `run`."""

    trials: TrialData
    stimuli: StimulusSet | None
    settings: AnalysisSettings
    custom_models: Mapping[str, Any] = field(
        default_factory=dict
    )  # the user's classifiers, by name
    spaces: Spaces | None = None  # by default the built-in ones, with no training set
    jobs: int | None = None
    headers: Sequence[Header] = ()  # each protocol has only the task's phases
    protocol_factors: tuple[str, ...] = ()
    # The factors that transform the image; see `transform_stimuli`.
    transform_factors: tuple[str, ...] = ()
    cache: dict[Hashable, Any] = field(default_factory=dict)  # by function and arguments


def cache_by_inputs(function: FunctionT) -> FunctionT:
    """Decorate `function(inputs, *arguments)` so that its result is cached in `inputs.cache`."""

    @wraps(function)
    def call_cached(inputs: Inputs, *arguments: Hashable) -> Any:
        key = (function, arguments)
        if key not in inputs.cache:
            inputs.cache[key] = function(inputs, *arguments)
        return inputs.cache[key]

    return cast(FunctionT, call_cached)


def map_subjects_cached(
    inputs: Inputs, kind: str, keys: Sequence[str], compute: Callable[[int], Arrays], label: str
) -> list[Arrays]:
    """Return `compute(index)` for each subject, in parallel and with a disk cache.

    `keys` has each subject's cache key within `kind`, and `label` names the progress bar.
    Withdrawing any subject deletes all of these cache entries.
    """
    compute_missing = partial(map_in_processes, compute, label=label, jobs=inputs.jobs)
    return load_or_compute_batch(f"{SUBJECT_DATA_NAMESPACE}/{kind}", keys, compute_missing)


def has_group_specific_labels(inputs: Inputs) -> bool:
    """Return whether, by design, an image's true label depends on the subject."""
    stimuli = inputs.stimuli
    if stimuli and is_category_structure(stimuli) and (stimuli.manifest.label == "").all():
        return bool((inputs.trials.included.label != "").any())
    protocols = list_phase_protocols(inputs.headers)
    return any(factor.sets == "label" for protocol in protocols for factor in protocol.factors)


@cache_by_inputs
def get_model_stimuli(inputs: Inputs) -> StimulusSet:
    """Return the stimulus set, or raise `UnavailableError` if image models do not apply."""
    if inputs.stimuli and is_category_structure(inputs.stimuli):
        raise UnavailableError(
            f"These test rules on images that they have not learned, but the {len(inputs.stimuli)}"
            " images are one category structure, which is learned as a whole."
        )
    if has_group_specific_labels(inputs):
        raise UnavailableError(
            "They need one label for each image, and here the groups have their own."
        )
    if inputs.stimuli is None:
        raise UnavailableError("The study has no images.")
    if (inputs.trials.included.manifest_index < 0).all():
        raise UnavailableError("No usable trial names an image of the study's stimulus set.")
    return inputs.stimuli


@cache_by_inputs
def get_choices(inputs: Inputs) -> Choices:
    """Return the response counts, or raise `UnavailableError` if image models do not apply."""
    return Choices.from_trials(inputs.trials, get_model_stimuli(inputs))


@cache_by_inputs
def get_spaces(inputs: Inputs) -> Spaces:
    """Return the representations of the study's images, or raise `UnavailableError`."""
    is_rated = inputs.trials.task.kind == "rating"
    stimuli = inputs.stimuli if is_rated else get_model_stimuli(inputs)
    if stimuli is None:
        raise UnavailableError("The study has no images.")
    return inputs.spaces or Spaces(stimuli, inputs.settings.seed)


def get_stimulus_space(inputs: Inputs, representation: str) -> StimulusSpace:
    """Return the study's stimuli in `representation`."""
    return get_spaces(inputs).get_stimulus_space(representation)


def get_pixel_space(inputs: Inputs) -> StimulusSpace:
    """Return the study's stimuli in the pixel representation."""
    return get_stimulus_space(inputs, PIXELS)


@cache_by_inputs
def get_training_data(inputs: Inputs, representation: str) -> tuple[StimulusSpace, np.ndarray]:
    """Return a space whose first rows are the study's stimuli, and each row's training label."""
    spaces = get_spaces(inputs)
    space, labels = spaces.get_training_data(representation, get_choices(inputs).label_signs)
    if spaces.training:  # the task may have only two of the training set's categories
        training_labels = spaces.training.source.get_label_signs(inputs.trials.categories)
        labels = np.concatenate([labels[: -len(training_labels)], training_labels])
    return space, labels


@cache_by_inputs
def get_available_representations(inputs: Inputs) -> tuple[tuple[str, ...], dict[str, str]]:
    """Return the computable `comparison.representations`, and why each other one is not."""
    return get_spaces(inputs).check_availability(inputs.settings.comparison.representations)
