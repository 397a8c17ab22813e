"""Images of the clusters of a network that was trained on pixels."""

import cv2
import numpy as np
import pandas as pd

from psychexp.analysis.data.inputs import Inputs, get_model_stimuli
from psychexp.analysis.data.report_images import (
    GALLERY_SIZE,
    MIN_IDENTITIES,
    make_thumbnails,
    may_show_stimuli,
)
from psychexp.analysis.sustain.subject_networks import SubjectNetwork
from psychexp.models.space import StimulusSpace
from psychexp.stimuli.sets import StimulusSet
from psychexp.stimuli.training import TrainingSet


def _make_all_thumbnails(stimuli: StimulusSet, training: TrainingSet | None) -> np.ndarray:
    """Return the thumbnails of `stimuli`, followed by those of any `training` set."""
    thumbnails = make_thumbnails(stimuli)
    if training is None:
        return thumbnails
    size_px = (thumbnails.shape[2], thumbnails.shape[1])
    training_thumbnails = []
    for index in range(len(training)):
        image = cv2.resize(training.get_image(index), size_px, interpolation=cv2.INTER_AREA)
        if image.ndim < thumbnails[0].ndim:  # a grey training set in a colour study
            image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
        training_thumbnails.append(image)
    return np.concatenate([thumbnails, training_thumbnails])


def render_clusters(
    inputs: Inputs,
    space: StimulusSpace,
    stimulus_indices: np.ndarray,
    model: SubjectNetwork,
    training: TrainingSet | None = None,
) -> dict[str, np.ndarray]:
    """Return images by title of the clusters that won the most trials.

    `model` learned the rows `stimulus_indices` of `space`, which includes any `training` set.
    """
    stimuli = get_model_stimuli(inputs)
    win_counts = np.bincount(model.trace.updated_cluster)
    cluster_indices = np.argsort(-win_counts, kind="stable")[:GALLERY_SIZE]
    source_sets = [stimuli, training.source] if training else [stimuli]
    if not all(may_show_stimuli(source, inputs.settings) for source in source_sets):
        # A cluster that averages few identities could identify a person. Only the study's images
        # count, since a training set can be the source of the study's morphs.
        identities = pd.Series(space.groups[stimulus_indices]).where(
            stimulus_indices < len(stimuli)
        )
        identity_counts = identities.groupby(model.trace.updated_cluster).nunique()
        cluster_indices = cluster_indices[identity_counts[cluster_indices] >= MIN_IDENTITIES]

    minima, ranges = model.encoding.compute_scaling(space.codes[stimulus_indices])
    component_count = len(minima)
    positions = model.network.positions[:, cluster_indices].T
    unit_codes = minima + positions[:, :component_count] * ranges
    codes = np.zeros((len(cluster_indices), space.codes.shape[1]))
    codes[:, :component_count] = unit_codes * space.lengths.mean()
    thumbnails = _make_all_thumbnails(stimuli, training)
    pixels = np.rint(space.reconstruct_images(codes, thumbnails)).clip(0, 255)
    images = stimuli.metadata.convert_to_srgb(pixels.astype(int))

    images_by_title = {}
    for index, position, image in zip(cluster_indices, positions, images, strict=True):
        # The units after those of the components encode the category.
        category = inputs.trials.categories[position[component_count:].argmax()]
        images_by_title[f"{index + 1}: {category} ×{win_counts[index]}"] = image
    return images_by_title
