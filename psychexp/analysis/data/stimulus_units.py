"""The units in which the stimuli were sampled: identities, or single images."""

import numpy as np
import pandas as pd

from psychexp.analysis.data.continuum import get_continuum
from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.trials import find_noisy_trials
from psychexp.protocol.tasks import IMAGE_SEPARATOR, split_display
from psychexp.protocol.trial_noise import remove_field_numbers
from psychexp.stimuli.continua import select_continuum_rows
from psychexp.stimuli.dimensions import is_category_structure


def get_identities(inputs: Inputs) -> pd.Series:
    """Return each trial's identity from the logs or the manifest, or else its stimulus name."""
    trials = inputs.trials.included
    names = _get_base_names(trials)
    if "identity" in trials:
        return trials.identity.where(trials.identity != "", names)
    if inputs.stimuli is None:
        return names
    return names.map(inputs.stimuli.person_names).fillna(names)


def _get_base_names(trials: pd.DataFrame) -> pd.Series:
    """Return each trial's `stimulus` without the numbers of noise fields, which recur by chance."""
    if not find_noisy_trials(trials).any():
        return trials.stimulus
    return trials.stimulus.map(
        lambda display: IMAGE_SEPARATOR.join(remove_field_numbers(split_display(display)))
    )


def _has_graded_continuum(inputs: Inputs) -> bool:
    """Return whether the images are steps of continua, in a task that has no `Continuum`."""
    if inputs.stimuli is None or inputs.trials.task.is_binary_classification:
        return False
    steps = select_continuum_rows(inputs.stimuli).stimulus
    return bool(inputs.trials.included.stimulus.isin(steps).all())


def find_stimulus_units(inputs: Inputs) -> dict[str, np.ndarray]:
    """Return each trial's code as an identity and as an image, where those are a sample.

    The images of one category structure, and the steps of a continuum, are fixed by the design.
    """
    if inputs.stimuli and is_category_structure(inputs.stimuli):
        return {}
    trials = inputs.trials.included
    is_unnamed = (trials.stimulus == "").to_numpy()
    if is_unnamed.mean() > 0.5:
        return {}
    units = {"identities": get_identities(inputs), "stimuli": _get_base_names(trials)}
    if get_continuum(inputs) or _has_graded_continuum(inputs):
        del units["stimuli"]
    elif units["identities"].nunique() == units["stimuli"].nunique():
        del units["identities"]
    codes = {}
    for unit, names in units.items():
        codes[unit] = pd.factorize(names)[0]
        codes[unit][is_unnamed] = codes[unit].max() + 1 + np.arange(is_unnamed.sum())
    return codes
