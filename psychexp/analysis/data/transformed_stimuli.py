"""Transformed stimuli, which the image models treat as further images of the same identity."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.task_datasets import iterate_protocol_rows, list_phase_protocols
from psychexp.analysis.data.trials import TrialData
from psychexp.protocol.transformed_set import (
    TransformedStimulusSet,
    apply_transforms,
    find_weakest_transform,
    get_transformed_name,
)
from psychexp.rendering.transforms import ImageTransform
from psychexp.representations.spaces import Spaces
from psychexp.sessions.header import Header
from psychexp.sessions.table import SessionDataset


def get_recorded_transforms(headers: Iterable[Header]) -> set[ImageTransform]:
    """Return the image transform of every condition in the protocols of `headers`."""
    protocols = list_phase_protocols(headers)
    return {
        protocol.get_image_transform(conditions)
        for protocol in protocols
        for conditions in protocol.all_conditions
    }


def transform_stimuli(inputs: Inputs, dataset: SessionDataset) -> Inputs:
    """Return `inputs` with each trial's stimulus transformed as its session's protocol specifies.

    The result is `inputs` itself if no condition transforms the image.
    """
    transforms = get_recorded_transforms(dataset.headers)
    if inputs.stimuli is None or transforms <= {ImageTransform()}:
        return inputs
    spaces = inputs.spaces or Spaces(
        apply_transforms(inputs.stimuli, transforms), inputs.settings.seed
    )
    original = inputs.trials
    names = _get_transformed_names(original.all_trials.stimulus, dataset)
    trials = TrialData.from_trials(
        original.all_trials.assign(stimulus=names),
        original.task,
        spaces.stimuli,
        original.conditions,
        original.pooled,
    )
    return replace(
        inputs,
        trials=trials,
        stimuli=spaces.stimuli,
        spaces=spaces,
        transform_factors=_list_transform_factors(dataset.headers),
        cache={},
    )


def _get_transformed_names(stimulus_names: pd.Series, dataset: SessionDataset) -> pd.Series:
    """Return the name of each trial's stimulus in the transformed set."""
    names = stimulus_names.to_numpy(object, copy=True)
    for protocol, rows in iterate_protocol_rows(dataset):
        if protocol.factors and len(rows):
            factor_names = [factor.name for factor in protocol.factors]
            level_columns = [dataset.trials[name].array[rows] for name in factor_names]
            cells = list(zip(*level_columns, strict=True))
            transforms = {
                cell: protocol.get_image_transform(dict(zip(factor_names, cell, strict=True)))
                for cell in dict.fromkeys(cells)
            }
            names[rows] = [
                get_transformed_name(name, transforms[cell])
                for name, cell in zip(names[rows], cells, strict=True)
            ]
    return pd.Series(names, stimulus_names.index, object)


def _list_transform_factors(headers: Iterable[Header]) -> tuple[str, ...]:
    """Return the names of the factors with a level that transforms the image."""
    protocols = list_phase_protocols(headers)
    names = (
        factor.name
        for protocol in protocols
        for factor in protocol.factors
        if any(
            protocol.get_image_transform({factor.name: level}) != ImageTransform()
            for level in factor.levels
        )
    )
    return tuple(dict.fromkeys(names))


def split_by_transform(inputs: Inputs, trials: pd.DataFrame) -> list[pd.DataFrame]:
    """Split `trials` of stimuli in the set by transform, with the least transformed first."""
    stimuli = inputs.stimuli
    if not isinstance(stimuli, TransformedStimulusSet) or trials.empty:
        return [trials]
    transform_indices = trials.manifest_index.to_numpy() // len(stimuli.source)
    groups = {
        stimuli.transforms[index]: trials[transform_indices == index]
        for index in np.unique(transform_indices)
    }
    least_transformed = groups.pop(find_weakest_transform(groups))
    return [least_transformed, *groups.values()]


def format_transform_levels(inputs: Inputs, trials: pd.DataFrame) -> tuple[str, str]:
    """Return, as text, the factors that transform the image and their levels in `trials`."""
    levels = (" or ".join(filter(None, trials[name].unique())) for name in inputs.transform_factors)
    return " × ".join(inputs.transform_factors), " × ".join(level or "none" for level in levels)
