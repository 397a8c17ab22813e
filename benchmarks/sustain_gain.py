"""Measure how often the report says that SUSTAIN adds to the true label, in simulated studies.

python benchmarks/sustain_gain.py [DESIGN ...] [--studies 300] [--signal 0]

The observers follow the label, with their own sensitivity, bias, drift and lapses, and share a
random effect of each identity and each image. With `--signal 0` those effects are unrelated to the
four representations, and each rate is a false-positive rate. Otherwise `--signal` is the slope on
the features' variation along the categories' axes, and each rate is a power.
"""

import argparse
from typing import NamedTuple

import numpy as np
import pandas as pd

from psychexp.analysis.sustain.gain import tabulate_gains
from psychexp.analysis.sustain.pretraining import PretrainingData, train_ensemble
from psychexp.models.space import build_pca_space
from psychexp.report.sections.sustain import list_supported_gains

FEATURE_COUNT = 30
CATEGORY_SEPARATIONS = (0.0, 1.0, 2.0, 3.0)  # of each representation, in SDs on one feature
STUDIES_PER_STIMULUS_SET = 25


class GainDesign(NamedTuple):
    """The size of a simulated study."""

    subject_count: int
    identity_count: int
    images_per_identity: int = 1
    repeat_count: int = 1
    category_count: int = 2


DESIGNS = {
    "few-subjects": GainDesign(4, 40),
    "small": GainDesign(12, 60),
    "repeats": GainDesign(12, 16, repeat_count=3),
    "identities": GainDesign(12, 20, images_per_identity=5),
    "three-categories": GainDesign(12, 90, category_count=3),
    "large": GainDesign(55, 200),
}


class SimulatedImages(NamedTuple):
    """Each field has a row for each image, as has each representation's evidence."""

    identities: np.ndarray
    labels: np.ndarray
    deviations: np.ndarray  # from the category's mean, along each category's axis
    evidence: dict[str, np.ndarray]


def sample_image_effects(
    identities: np.ndarray, column_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return images × `column_count` with unit variance, half of which belongs to the identity."""
    identity_effects = rng.normal(size=(identities.max() + 1, column_count))[identities]
    return (identity_effects + rng.normal(size=identity_effects.shape)) / np.sqrt(2)


def simulate_images(design: GainDesign, rng: np.random.Generator) -> SimulatedImages:
    """Return images with correlated representations, and the pretrained networks' evidence."""
    identities = np.arange(design.identity_count).repeat(design.images_per_identity)
    labels = rng.permutation(design.identity_count)[identities] % design.category_count
    deviations = sample_image_effects(identities, FEATURE_COUNT, rng)
    evidence = {}
    for separation in CATEGORY_SEPARATIONS:
        features = 0.8 * deviations + 0.6 * sample_image_effects(identities, FEATURE_COUNT, rng)
        features += separation * np.eye(FEATURE_COUNT)[labels]
        features *= 0.9 ** np.arange(FEATURE_COUNT)
        space = build_pca_space(features, identities)
        data = PretrainingData(space, labels, design.category_count, int(rng.integers(2**32)))
        evidence[f"separation {separation:g}"] = train_ensemble(data).evidence
    return SimulatedImages(identities, labels, deviations[:, : design.category_count], evidence)


def simulate_trials(
    design: GainDesign, images: SimulatedImages, signal: float, rng: np.random.Generator
) -> pd.DataFrame:
    """Return all subjects' trials, with the columns that `tabulate_gains` reads."""
    category_count = design.category_count
    image_effects = 0.7 * sample_image_effects(images.identities, category_count, rng)
    image_effects += signal * images.deviations
    tables = []
    for subject_index in range(design.subject_count):
        blocks = [rng.permutation(len(images.labels)) for _ in range(design.repeat_count)]
        indices = np.concatenate(blocks)
        shape = (len(indices), category_count)
        utilities = rng.lognormal(0.5, 0.4) * np.eye(category_count)[images.labels[indices]]
        utilities += image_effects[indices] + rng.gumbel(size=shape)
        utilities += rng.normal(0.3 * np.arange(category_count), 0.4)  # the bias
        utilities += rng.normal(0, len(indices) ** -0.5, shape).cumsum(axis=0)  # the drift
        is_lapse = rng.random(len(indices)) < rng.uniform(0, 0.15)
        guesses = rng.integers(category_count, size=len(indices))
        columns = {
            "subject": subject_index,
            "manifest_index": indices,
            "identity": images.identities[indices],
            "label_index": images.labels[indices],
            "response_index": np.where(is_lapse, guesses, utilities.argmax(axis=1)),
            "excluded": "",
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def count_claims(design: GainDesign, study_count: int, signal: float, seed: int) -> int:
    """Return the number of studies in which SUSTAIN is said to add on any representation."""
    rng = np.random.default_rng(seed)
    claim_count = 0
    for study_index in range(study_count):
        if study_index % STUDIES_PER_STIMULUS_SET == 0:
            images = simulate_images(design, rng)
        trials = simulate_trials(design, images, signal, rng)
        gains = tabulate_gains(trials, images.evidence, design.category_count)
        claim_count += bool(list_supported_gains(gains))
    return claim_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(DESIGNS))
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--signal", type=float, default=0.0)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.names:
        claim_count = count_claims(DESIGNS[name], options.studies, options.signal, options.seed)
        print(f"{name}: {claim_count} of {options.studies} studies", flush=True)


if __name__ == "__main__":
    main()
