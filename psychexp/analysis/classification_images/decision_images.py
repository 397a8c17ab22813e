"""The decision images of the linear rules on pixels, at the size of the set's images."""

import numpy as np

from psychexp.analysis.candidates import get_candidate_rules
from psychexp.analysis.data.choices import require_labels
from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.task_datasets import list_phase_protocols
from psychexp.errors import UnavailableError
from psychexp.models.space import build_pca_space
from psychexp.models.validation import tune_and_predict
from psychexp.seeds import make_rng
from psychexp.stimuli.sets import StimulusSet

MAX_IMAGE_COUNT = 2000  # a larger set is usually one of noisy images, and is slow to train on


def get_label_categories(inputs: Inputs, stimuli: StimulusSet) -> tuple[str, ...]:
    """Return the categories of the set's labels, in the task's or else the protocol's order."""
    labels = set(stimuli.manifest.label) - {""}
    protocols = list_phase_protocols(inputs.headers)
    orders = [inputs.trials.categories, *(protocol.categories for protocol in protocols)]
    return next((order for order in orders if set(order) == labels), tuple(sorted(labels)))


def compute_decision_images(
    inputs: Inputs, stimuli: StimulusSet, categories: tuple[str, ...]
) -> dict[str, np.ndarray]:
    """Return each linear rule's image by name, which is positive for the second category.

    The rules learn from the training set, if the study has one with the same `categories`.

    Raises:
        UnavailableError: The set has too few labelled images of two `categories`, or too many.
    """
    training = inputs.spaces.training if inputs.spaces else None
    if training and set(training.categories) == set(categories):
        stimuli = training.source
        pixels = training.pixels
    else:
        pixels = stimuli.pixels
    if len(stimuli) > MAX_IMAGE_COUNT:
        raise UnavailableError(
            f"They need a set of at most {MAX_IMAGE_COUNT:,} images; got {len(stimuli):,}."
        )
    labels = stimuli.get_label_signs(categories)
    require_labels(labels, stimuli.groups)
    rules = [rule for rule in get_candidate_rules(inputs.settings) if rule.is_linear]
    if not rules:
        raise UnavailableError("comparison.models in analysis.toml names no linear rule.")
    seed = inputs.settings.seed
    space = build_pca_space(pixels, stimuli.groups)
    train_indices = np.flatnonzero(labels)
    all_indices = np.arange(len(labels))
    values, _ = tune_and_predict(
        rules, space, train_indices, labels[train_indices], all_indices, make_rng(seed, "images")
    )
    normals = space.recover_hyperplane(values)[:, :-1]
    images = space.reconstruct_images(normals, pixels, mean_weight=0)
    # The sum leaves rounding error where all images are equal.
    images *= pixels.min(axis=0) != pixels.max(axis=0)
    return {rule.name: image for rule, image in zip(rules, images, strict=True)}
