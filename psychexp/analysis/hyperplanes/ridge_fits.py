"""The subjects' ridge hyperplanes on every representation, and the best one in each fold."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from psychexp.analysis.comparison.predictor import require_answered_identities
from psychexp.analysis.data.inputs import (
    Inputs,
    cache_by_inputs,
    get_available_representations,
    get_choices,
    get_stimulus_space,
)
from psychexp.parallel import map_in_processes
from psychexp.representations import PIXELS
from psychexp.seeds import make_rng
from psychexp.stats.group_ridge import (
    GROUP,
    OWN,
    SHRUNK,
    HeldOutHyperplanes,
    assign_folds,
    concatenate_features,
    cross_validate_hyperplanes,
    select_in_folds,
)

COMBINED = "all combined"  # the concatenated representations
SELECTED = "best in fold"  # the representation with the lowest error in each training set


class RidgeFits(NamedTuple):
    """The held-out values of the ridge hyperplanes."""

    hyperplanes: dict[tuple[str, str], HeldOutHyperplanes]  # by model and representation
    selections: dict[str, list[str]]  # by model, the representation of each fold
    main_model: str  # `SHRUNK`, or `OWN` if there is no group
    main_representation: str  # `SELECTED`, or the only representation


def get_representations(inputs: Inputs) -> tuple[str, ...]:
    """Return the available `comparison.representations`, or pixels if there is none."""
    return get_available_representations(inputs)[0] or (PIXELS,)


def has_group(inputs: Inputs) -> bool:
    """Return whether two or more subjects with ids responded to the stimuli."""
    subject_count = get_choices(inputs).trial_counts.any(axis=1).sum()
    return bool(subject_count > 1) and not inputs.trials.pooled


@cache_by_inputs
def get_shared_folds(inputs: Inputs) -> np.ndarray:
    """Return each stimulus's fold, which is the same for every subject."""
    choices = get_choices(inputs)
    rng = make_rng(inputs.settings.seed, "ridge folds")
    has_trials = choices.trial_counts.any(axis=0)
    return assign_folds(has_trials, choices.label_signs, choices.stimuli.groups, rng)


@cache_by_inputs
def get_ridge_fits(inputs: Inputs) -> RidgeFits:
    """Return the fits, or raise `UnavailableError` if too few identities have a response."""
    choices = get_choices(inputs)
    identities = choices.stimuli.groups
    require_answered_identities(choices)
    features = {
        name: get_stimulus_space(inputs, name).codes for name in get_representations(inputs)
    }
    if len(features) > 1:
        features[COMBINED] = concatenate_features(list(features.values()))
    folds = get_shared_folds(inputs)

    def fit_representation(name: str) -> dict[str, HeldOutHyperplanes]:
        return cross_validate_hyperplanes(
            features[name], choices.positive_counts, choices.trial_counts, identities, folds
        )

    names = list(features)
    fits = map_in_processes(fit_representation, names, "Fitting ridge hyperplanes", inputs.jobs)
    main_representation = SELECTED if len(names) > 1 else names[0]
    hyperplanes: dict[tuple[str, str], HeldOutHyperplanes] = {}
    selections = {}
    for model in (OWN, SHRUNK, GROUP) if has_group(inputs) else (OWN,):
        candidates = {name: fit[model] for name, fit in zip(names, fits, strict=True)}
        if model != GROUP:
            hyperplanes |= {(model, name): candidate for name, candidate in candidates.items()}
        selected, selections[model] = select_in_folds(candidates, folds)
        hyperplanes[model, main_representation] = selected
    main_model = SHRUNK if has_group(inputs) else OWN
    return RidgeFits(hyperplanes, selections, main_model, main_representation)


def tabulate_selections(selections: Mapping[tuple[str, str], Sequence[str]]) -> pd.DataFrame:
    """Return how many folds selected each representation, by training target and model."""
    rows = [
        (*key, representation, fold_count)
        for key, names in selections.items()
        for representation, fold_count in Counter(names).most_common()
    ]
    return pd.DataFrame(rows, columns=["trained_on", "model", "representation", "folds"])
