"""The stimulus sets, candidates and simulated observers of verdict.py and informative.py.

The observers share no code with psychexp.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import other_dinov2
from measurement import ROOT, SHARED

sys.path.insert(0, str(ROOT / "tests"))
from support import reference_observers
from support.reference_observers import (
    DEFAULT_RESPONSE_PARAMETERS,
    ResponseParameters,
    compute_held_out_evidence,
    encode_band,
    encode_gabor,
    encode_pixels,
    encode_whitened,
    standardize_within_labels,
    weight_features,
    whiten_partially,
)

import psychexp
from psychexp.analysis.comparison.attention import RegionEvidence
from psychexp.analysis.comparison.held_out_predictions import HeldOutPredictions, train_candidates
from psychexp.analysis.settings import AnalysisSettings
from psychexp.models.registry import RULES
from psychexp.representations import compute_space
from psychexp.representations.images import Images
from psychexp.representations.regions import REGION_SPLITTERS
from psychexp.representations.spaces import Spaces
from psychexp.stimuli.sets import StimulusSet

DEFAULT_SETTINGS = AnalysisSettings()
CATEGORIES = ("female", "male")
POOL_SIZE = 80  # the observers of each kind, from whom each study samples its subjects
RULES_BY_NAME = {"prototype": reference_observers.prototype, "svm": reference_observers.svm}
FAMILY_BY_RULE = {"prototype": "similarity", "svm": "boundary"}
BANDS = {"upper face": (0.3, 0.5), "lower face": (0.6, 0.8)}  # as fractions of the image's height
RESPONSE_VARIANTS = {
    "10% lapses": ResponseParameters(lapse_rate=0.1),
    "pull to the last response": ResponseParameters(repetition_bias=0.4),
    "unequal noise": ResponseParameters(noise_sd_range=(0.2, 2.0)),
}


class ObserverKind(NamedTuple):
    """A population of simulated observers.

    Attributes:
        name: The description. It is part of each study's seed, so editing it changes the results.
        family: The family of the observers' rule, or None if they use no rule.
        is_listed: Whether their model is among the default candidates.
        evidence: Observers × stimuli, the decision values before noise.
        response_parameters: The parameters of their response process.
        stimulus_effect_sd: The SD of a random effect of each stimulus, which a study's subjects
            share and no rule predicts.
        is_pooled: Whether the choices are summed over subjects before the analysis.
    """

    name: str
    family: str | None
    is_listed: bool
    evidence: np.ndarray
    response_parameters: ResponseParameters = DEFAULT_RESPONSE_PARAMETERS
    stimulus_effect_sd: float = 0.0
    is_pooled: bool = False

    @property
    def has_default_options(self) -> bool:
        """Whether the last three attributes have their default values."""
        has_default_responses = self.response_parameters == DEFAULT_RESPONSE_PARAMETERS
        return has_default_responses and not self.stimulus_effect_sd and not self.is_pooled


@cache
def _get_work_directory() -> tempfile.TemporaryDirectory:
    """Return a directory that is deleted when the process exits."""
    return tempfile.TemporaryDirectory()


@cache
def load_stimuli(set_name: str, count: int = 200, seed: int = 0) -> StimulusSet:
    """Return the set "generated", with `count` faces from `seed`, or the set "london"."""
    output_directory = Path(_get_work_directory().name) / f"{set_name}-{count}-{seed}"
    if set_name == "generated":
        return psychexp.generate_stimuli(output_directory, count, seed)
    data_directory = SHARED / "data/london"
    return psychexp.prepare_stimuli(
        data_directory / "photos", output_directory, data_directory / "labels.csv"
    )


def get_labels(set_name: str) -> np.ndarray:
    """Return the true label of each stimulus of a set, as ±1."""
    return load_stimuli(set_name).get_label_signs(CATEGORIES)


def train_default_candidates(stimuli: StimulusSet, seed: int = 0) -> HeldOutPredictions:
    """Return the held-out values of every built-in rule on each default representation."""
    settings = DEFAULT_SETTINGS.model_copy(update={"seed": seed})
    rules = list(RULES.values())
    labels = stimuli.get_label_signs(CATEGORIES)
    values_by_representation = {}
    for name in settings.comparison.representations:
        space = compute_space(Images.from_stimulus_sets(stimuli), name)
        values_by_representation[name] = train_candidates(rules, space, labels, settings, None)
    return HeldOutPredictions.from_arrays(rules, values_by_representation, len(stimuli))


def train_region_evidence(stimuli: StimulusSet) -> RegionEvidence:
    """Return the input of the default attention model."""
    spaces = Spaces(stimuli)
    codes = {name: spaces.get_region_codes(name) for name in REGION_SPLITTERS}
    return RegionEvidence.from_codes(codes, stimuli.get_label_signs(CATEGORIES), stimuli.groups, 0)


def train_observers(
    rule: Callable,
    features: np.ndarray,
    labels: np.ndarray,
    rng: np.random.Generator,
    observer_count: int = POOL_SIZE,
) -> np.ndarray:
    """Return observers × stimuli of held-out evidence, with new folds for each observer."""
    return np.array(
        [compute_held_out_evidence(rule, features, labels, rng) for _ in range(observer_count)]
    )


def generate_observer_kinds(set_name: str, rng: np.random.Generator) -> Iterator[ObserverKind]:
    """Yield every kind of observer for a stimulus set."""
    images = load_stimuli(set_name).pixels
    labels = get_labels(set_name)
    # The features, and whether they are those of a default candidate.
    representations = {
        "pixels": (encode_pixels(images), True),
        "40 whitened components": (encode_whitened(images), True),
        "20 whitened components": (encode_whitened(images, 20), True),
        "40, of unit length at 128 px": (encode_whitened(images, 40, 128, unit_norm=True), False),
        "64 px pixels, not of unit length": (encode_pixels(images, 64, unit_norm=False), True),
        "30 whitened components": (encode_whitened(images, 30), False),
        "other Gabor magnitudes": (encode_gabor(images), False),
    }
    pixel_features, _ = representations["pixels"]
    for rule_name, rule in RULES_BY_NAME.items():
        family = FAMILY_BY_RULE[rule_name]
        for representation, (features, is_listed) in representations.items():
            evidence = train_observers(rule, features, labels, rng)
            yield ObserverKind(f"{rule_name} on {representation}", family, is_listed, evidence)
        pixel_evidence = train_observers(rule, pixel_features, labels, rng)
        yield from _generate_response_variants(rule_name, pixel_evidence, labels)
        evidence = _train_on_other_stimuli(set_name, rule, rng)
        yield ObserverKind(f"{rule_name}, learned from other faces", family, False, evidence)
    yield from generate_reweighted_kinds(set_name, rng)
    yield from generate_null_kinds(set_name)


def generate_attending_kinds(set_name: str, rng: np.random.Generator) -> Iterator[ObserverKind]:
    """Yield the kinds of observer who see only one horizontal band of the image."""
    images = load_stimuli(set_name).pixels
    labels = get_labels(set_name)
    for band_name, limits in BANDS.items():
        features = encode_band(images, *limits)
        for rule_name, rule in RULES_BY_NAME.items():
            evidence = train_observers(rule, features, labels, rng)
            name = f"{rule_name} on the {band_name}"
            yield ObserverKind(name, FAMILY_BY_RULE[rule_name], False, evidence)


def generate_null_kinds(set_name: str) -> Iterator[ObserverKind]:
    """Yield the kinds of observer whose choices depend on no feature of the images."""
    labels = get_labels(set_name)
    label_evidence = np.tile(labels, (POOL_SIZE, 1))
    yield ObserverKind("label and opinions", None, False, label_evidence, stimulus_effect_sd=1.0)
    yield ObserverKind("guessing", None, False, np.zeros((POOL_SIZE, len(labels))))


def _generate_response_variants(
    rule_name: str, evidence: np.ndarray, labels: np.ndarray
) -> Iterator[ObserverKind]:
    """Yield the kinds that share one rule's `evidence`, and differ in how they respond."""
    base_kind = ObserverKind(rule_name, FAMILY_BY_RULE[rule_name], True, evidence)
    for variant_name, parameters in RESPONSE_VARIANTS.items():
        name = f"{rule_name}, {variant_name}"
        yield base_kind._replace(name=name, response_parameters=parameters)
    yield base_kind._replace(name=f"{rule_name}, 97% correct", evidence=evidence + 1.4 * labels)
    yield base_kind._replace(name=f"{rule_name}, pooled", is_pooled=True)
    half_signal_kind = base_kind._replace(is_listed=False, stimulus_effect_sd=1.0)
    yield half_signal_kind._replace(name=f"{rule_name}, half of the signal")
    yield half_signal_kind._replace(name=f"{rule_name}, half of it, pooled", is_pooled=True)


def _train_on_other_stimuli(set_name: str, rule: Callable, rng: np.random.Generator) -> np.ndarray:
    """Return observers × stimuli of evidence from one training set, which all observers share.

    That is a second generated set or, for "london", the other half of the set.
    """
    images = load_stimuli(set_name).pixels
    labels = get_labels(set_name)
    if set_name == "london":
        evidence = compute_held_out_evidence(rule, encode_pixels(images), labels, rng, fold_count=2)
    else:
        training_set = load_stimuli(set_name, seed=1)
        features = encode_pixels(np.concatenate([images, training_set.pixels]))
        test_features, training_features = np.split(features, [len(images)])
        values = rule(training_features, training_set.get_label_signs(CATEGORIES), test_features)
        evidence = standardize_within_labels(values, labels)
    return np.tile(evidence, (POOL_SIZE, 1))


@cache
def _compute_network_features(set_name: str) -> np.ndarray:
    stimuli = load_stimuli(set_name)
    return other_dinov2.compute_features(stimuli.metadata.convert_to_srgb(stimuli.pixels))


def generate_reweighted_kinds(set_name: str, rng: np.random.Generator) -> Iterator[ObserverKind]:
    """Yield the kinds of prototype users who weight features as no candidate does."""
    images = load_stimuli(set_name).pixels
    labels = get_labels(set_name)
    rule = RULES_BY_NAME["prototype"]
    network_evidence = []
    for _ in range(POOL_SIZE):
        features = weight_features(_compute_network_features(set_name), rng)
        network_evidence.append(compute_held_out_evidence(rule, features, labels, rng))
    half_whitened_evidence = train_observers(rule, whiten_partially(images), labels, rng)
    mostly_whitened_evidence = train_observers(rule, whiten_partially(images, 0.75), labels, rng)
    pixel_evidence = train_observers(rule, encode_pixels(images), labels, rng)
    mixed_evidence = np.vstack([pixel_evidence, half_whitened_evidence])
    evidence_by_name = {
        "prototype on half-whitened pixels": half_whitened_evidence,
        "prototype on three-quarters-whitened pixels": mostly_whitened_evidence,
        "prototype on DINOv2, with individual weights": np.array(network_evidence),
        "prototype, half on plain and half on half-whitened pixels": mixed_evidence,
    }
    for name, evidence in evidence_by_name.items():
        yield ObserverKind(name, FAMILY_BY_RULE["prototype"], False, evidence)
