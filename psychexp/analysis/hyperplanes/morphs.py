"""Synthesise stimuli at specified distances from one or two hyperplanes.

A plane is a row that contains its normal vector, followed by its offset.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.models.registry import RULES
from psychexp.models.rule import Rule
from psychexp.models.space import StimulusSpace
from psychexp.models.validation import tune_and_predict
from psychexp.stimuli.sets import StimulusSet

CONTINUUM_EXTENT_SD = 1.5  # to either side, in SDs of the original stimuli's distances
# The maximum norm of a unit code within the span of the normals. Beyond it, images look unnatural.
MAX_SPAN_NORM = 0.55
TUNING_FOLD_COUNT = 10


class _MorphTarget(NamedTuple):
    """The position to which each base stimulus is moved."""

    continuum: str
    suffix: str  # of the morph's name
    planes: np.ndarray
    distances: np.ndarray  # one for each plane; the first is the morph's level


def _solve_in_span(planes: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return the minimum-norm vector at the signed `distances` from `planes`."""
    return np.linalg.lstsq(planes[:, :-1], distances - planes[:, -1])[0]


def move_to_distances(code: np.ndarray, planes: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return the unit-norm code at `distances` from `planes`, otherwise parallel to `code`.

    Raises `UserError` if no unit-norm code is at `distances`.
    """
    normals = planes[:, :-1]
    span_component = _solve_in_span(planes, distances)
    squared_norm = span_component @ span_component
    if squared_norm >= 1:
        raise UserError("This model's hyperplane lies outside the images. Choose another --model.")
    residual = code - np.linalg.lstsq(normals, normals @ code)[0]
    return span_component + residual * np.sqrt(1 - squared_norm) / np.linalg.norm(residual)


def make_morphs(
    stimuli: StimulusSet,
    space: StimulusSpace,
    labels: np.ndarray,
    rules: list[Rule],
    base_count: int,
    step_count: int,
    rng: np.random.Generator,
    is_base_candidate: np.ndarray,
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the images and the manifest of the morphs for two linear `rules`.

    Each of `base_count` stimuli gives a continuum of `step_count` images along the first rule's
    normal, and two images that the rules classify oppositely. The rules are trained on `labels`,
    which has ±1 for each stimulus, or 0 to exclude it. The base stimuli are chosen within the mask
    `is_base_candidate`.
    """
    _check_linear(rules)
    train_indices = np.flatnonzero(labels)
    all_indices = np.arange(len(labels))
    distances, _ = tune_and_predict(
        rules, space, train_indices, labels[train_indices], all_indices, rng, TUNING_FOLD_COUNT
    )
    planes = space.recover_hyperplane(distances)
    distance_sds = distances.std(axis=1)
    targets = _make_continuum_targets(rules[0], planes[:1], distance_sds[0], step_count)
    targets += _make_disagreement_targets(rules, planes, distance_sds)
    base_indices = _rank_base_stimuli(distances[0], space.groups, is_base_candidate)[:base_count]

    codes = []
    rows = []
    for base in stimuli.manifest.iloc[base_indices].itertuples():
        for target in targets:
            code = move_to_distances(space.codes[base.Index], target.planes, target.distances)
            codes.append(code * space.lengths[base.Index])
            name = f"{base.stimulus}_{target.continuum}_{target.suffix}"
            rows.append((name, "", base.identity, target.continuum, round(target.distances[0], 6)))
    images = np.rint(space.reconstruct_images(np.array(codes), stimuli.pixels)).clip(0, 255)
    columns = ["stimulus", "label", "identity", "continuum", "level"]
    return images.astype(np.uint8), pd.DataFrame(rows, columns=columns)


def _check_linear(rules: list[Rule]) -> None:
    """Raise `UserError` if one of `rules` is not linear."""
    for rule in rules:
        if not rule.is_linear:
            linear_names = [name for name, builtin in RULES.items() if builtin.is_linear]
            raise UserError(
                f"{rule.name} has no single normal to morph along. Use {format_list(linear_names)}."
            )


def _rank_base_stimuli(
    distances: np.ndarray, identities: np.ndarray, is_candidate: np.ndarray
) -> np.ndarray:
    """Return the index of each identity's candidate nearest to the plane, the nearest first."""
    ranking = np.argsort(np.abs(distances), kind="stable")
    ranking = ranking[is_candidate[ranking]]
    _, first_positions = np.unique(identities[ranking], return_index=True)
    return ranking[np.sort(first_positions)]


def _make_continuum_targets(
    rule: Rule, planes: np.ndarray, distance_sd: float, step_count: int
) -> list[_MorphTarget]:
    """Return `step_count` evenly spaced targets, symmetric about the single row of `planes`."""
    extent = min(CONTINUUM_EXTENT_SD * distance_sd, MAX_SPAN_NORM)
    return [
        _MorphTarget(rule.name, f"{step:02d}", planes, np.array([level]))
        for step, level in enumerate(np.linspace(-extent, extent, step_count), start=1)
    ]


def _make_disagreement_targets(
    rules: list[Rule], planes: np.ndarray, distance_sds: np.ndarray
) -> list[_MorphTarget]:
    """Return the two targets that lie on opposite sides of the two `planes`.

    Their distances are the largest common fraction of `distance_sds` within `MAX_SPAN_NORM`.
    """
    first_name, second_name = (rule.name for rule in rules)
    targets = []
    for sign, suffix in ((-1, "a"), (1, "b")):
        for fraction in np.linspace(1, 0.05, 20):
            distances = sign * fraction * distance_sds * (1, -1)
            if np.linalg.norm(_solve_in_span(planes, distances)) <= MAX_SPAN_NORM:
                break
        else:
            raise UserError(f"{first_name} and {second_name} hardly differ here. Change --against.")
        targets.append(_MorphTarget(f"{first_name}-vs-{second_name}", suffix, planes, distances))
    return targets
