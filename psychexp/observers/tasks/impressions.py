"""Impressions of images: the part that all observers share, and each one's private taste."""

import numpy as np

from psychexp.observers.tasks.stimuli import ObserverStimuli
from psychexp.seeds import make_rng

PRIVATE_SD = 0.6  # relative to the SD of the shared impression
_SHARED_COMPONENT_COUNT = 8
_PRIVATE_COMPONENT_COUNT = 24


def standardize_rows(values: np.ndarray, image_count: int) -> np.ndarray:
    """Return `values` with a mean of 0 and an SD of 1 over the first `image_count` rows."""
    sd = values[:image_count].std(axis=0)
    return (values - values[:image_count].mean(axis=0)) / np.where(sd > 0, sd, 1)


def _sample_projections(
    stimuli: ObserverStimuli, component_count: int, column_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return rows × `column_count`: projections on random directions in the leading components."""
    scores = stimuli.space.codes[:, :component_count] * stimuli.space.lengths[:, None]
    whitened_scores = standardize_rows(scores, len(scores))
    directions = rng.normal(size=(scores.shape[1], column_count))
    return standardize_rows(whitened_scores @ directions, stimuli.image_count)


def sample_private_tastes(
    stimuli: ObserverStimuli, column_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return rows × `column_count` of one observer's own impressions, with an SD of PRIVATE_SD."""
    return PRIVATE_SD * _sample_projections(stimuli, _PRIVATE_COMPONENT_COUNT, column_count, rng)


def compute_shared_traits(stimuli: ObserverStimuli, column_count: int, seed: int) -> np.ndarray:
    """Return rows × `column_count` of arbitrary traits, which depend only on the study's `seed`."""
    rng = make_rng(seed, "shared traits")
    return _sample_projections(stimuli, _SHARED_COMPONENT_COUNT, column_count, rng)


def compute_shared_impression(stimuli: ObserverStimuli, seed: int) -> np.ndarray:
    """Return each row's position between the first and the last category that has labels.

    Without labels it rises with the level of a continuum, or else it is an arbitrary trait.
    """
    scores = stimuli.space.codes * stimuli.space.lengths[:, None]
    classes = stimuli.training_classes
    present_classes = np.unique(classes[classes >= 0])
    if len(present_classes) >= 2:
        first_mean = scores[classes == present_classes[0]].mean(axis=0)
        direction = scores[classes == present_classes[-1]].mean(axis=0) - first_mean
    elif stimuli.continua:
        direction = sum(
            (levels - levels.mean()) @ scores[rows] for rows, levels in stimuli.continua
        )
    else:
        return compute_shared_traits(stimuli, 1, seed)[:, 0]
    return standardize_rows(scores @ direction, stimuli.image_count)
