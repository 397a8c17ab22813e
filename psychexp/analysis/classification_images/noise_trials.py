"""Each subject's responses with the noise that they saw, from its seeds or from image files."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.results import Results
from psychexp.errors import UnavailableError
from psychexp.formatting import format_list
from psychexp.protocol.columns import NOISE_CHECKSUM, NOISE_SEED
from psychexp.protocol.tasks import PHASE_NAME, split_display
from psychexp.sessions.header import Header
from psychexp.sessions.noise import NoiseRegenerator
from psychexp.stats.classification_images.features import (
    ImageNoise,
    LinearNoise,
    limit_shape,
    resize_image,
)
from psychexp.stats.classification_images.trials import SubjectTrials
from psychexp.stimuli.sets import StimulusSet

MIN_DISPLAY_COUNT = 20  # of distinct displays for one subject
MAX_IMAGE_SIDE_PX = 128  # image files are reduced to this size for the analysis
_MAX_IMAGE_VALUES = 50_000_000  # of all reduced image files, which is 200 MB
_MAX_CACHED_COEFFICIENTS = 25_000_000  # of all trials; more are regenerated on each use

_CoefficientLoader = Callable[[pd.DataFrame], Any]  # see `SubjectTrials.load_coefficients`


class NoiseTrials(NamedTuple):
    """The trials from which classification images are estimated."""

    noise: LinearNoise
    subjects: dict[str, SubjectTrials]
    table: pd.DataFrame  # the included trials that `subjects` have


def collect_noise_trials(inputs: Inputs, stimuli: StimulusSet, results: Results) -> NoiseTrials:
    """Return the usable trials, and record in `results.omitted` why any others are not used.

    Raises:
        UnavailableError: No subject has enough trials, or the trials have different noise.
        UserError: Regenerated noise does not have its stored checksum.
    """
    trials = inputs.trials.included
    is_choice = inputs.trials.task.kind == "choice"
    if not is_choice and "positive" not in trials:
        raise UnavailableError("They need two response options, or a choice among images.")
    trials = trials.assign(names=trials.stimulus.map(split_display))
    if is_choice:
        trials["chosen"] = list(map(_find_position, trials.names, trials.response))
        trials["stratum"] = list(map(_find_position, trials.names, trials.label))
    else:
        trials["chosen"] = trials.positive.astype(int)
        trials["stratum"] = pd.factorize(trials.label)[0]

    has_seeds = NOISE_CHECKSUM in trials and (trials[NOISE_CHECKSUM] != "").any()
    if has_seeds:
        trials["display"] = pd.factorize(trials[NOISE_SEED])[0]
        trials["is_known"] = trials[NOISE_CHECKSUM] != ""
    else:
        trials["image_indices"] = _find_image_indices(trials.names, stimuli)
        sorted_indices = trials.image_indices.map(lambda indices: tuple(sorted(indices)))
        trials["display"] = pd.factorize(sorted_indices)[0]
        trials["is_known"] = sorted_indices.str[0] >= 0
    trials = _select_usable_trials(trials, is_choice, results)

    if has_seeds:
        noise, load_coefficients = _prepare_seeded_noise(trials, inputs, stimuli)
    else:
        noise, load_coefficients = _prepare_image_noise(trials, stimuli)
    field_count = len(trials.names.iloc[0])
    value_count = len(trials) * field_count * noise.coefficient_count
    has_shared_images = not has_seeds and _has_shared_images(trials)
    subjects = {}
    for subject, rows in trials.groupby("subject", sort=False):
        load = partial(load_coefficients, rows)
        subjects[str(subject)] = SubjectTrials(
            cache(load) if value_count <= _MAX_CACHED_COEFFICIENTS else load,
            field_count,
            rows.chosen.to_numpy(),
            rows.display.to_numpy(),
            rows.stratum.to_numpy(),
            np.array(rows.image_indices.tolist()) if has_shared_images else None,
        )
    return NoiseTrials(noise, subjects, trials)


def _find_position(names: list[str], name: str) -> int:
    """Return the index of `name` in `names`, or −1 unless it occurs exactly once."""
    return names.index(name) if names.count(name) == 1 else -1


def _find_image_indices(displays: pd.Series, stimuli: StimulusSet) -> pd.Series:
    """Return the manifest index, or −1, of each name in each of `displays`."""
    names = list({name for display in displays for name in display})
    manifest_names = pd.Index(stimuli.manifest.stimulus)
    indices = manifest_names.get_indexer(pd.Index(stimuli.normalize_stimulus_names(names)))
    index_by_name = dict(zip(names, indices.tolist(), strict=True))
    return displays.map(lambda display: [index_by_name[name] for name in display])


def _select_usable_trials(trials: pd.DataFrame, is_choice: bool, results: Results) -> pd.DataFrame:
    """Return the trials with known noise and the usual display size, of subjects with enough."""
    sizes = trials.names.map(len)
    is_usable = trials.is_known & (trials.chosen >= 0) & ((sizes > 1) == is_choice)
    if not is_usable.any():
        raise UnavailableError(
            "They need a binary response to one image or a choice among several, with noise on the"
            " target or with images of the study's stimulus set."
        )
    display_size = sizes[is_usable].mode().iloc[0]
    is_usable &= sizes == display_size
    if not is_usable.all():
        results.omitted["Some trials of the classification images"] = (
            f"{(~is_usable).sum():,} trials have no known noise, an ambiguous response, or a"
            f" display of other than {display_size} image(s)."
        )
    trials = trials[is_usable]
    has_enough = trials.groupby("subject").display.transform("nunique") >= MIN_DISPLAY_COUNT
    reason = f"They need {MIN_DISPLAY_COUNT} different displays for each subject."
    if not has_enough.any():
        raise UnavailableError(reason)
    if not has_enough.all():
        subjects = format_list(trials.subject[~has_enough].unique())
        results.omitted[f"The classification images of {subjects}"] = reason
    return trials[has_enough]


def _has_shared_images(trials: pd.DataFrame) -> bool:
    """Return whether any image file occurs in more than one distinct display."""
    return bool(trials.drop_duplicates("display").image_indices.explode().duplicated().any())


def _prepare_seeded_noise(
    trials: pd.DataFrame, inputs: Inputs, stimuli: StimulusSet
) -> tuple[LinearNoise, _CoefficientLoader]:
    """Return the basis of the `trials`' noise, and a function that regenerates coefficients."""
    headers: dict[tuple[str, int], Header] = {
        (header.subject, header.session): header for header in inputs.headers
    }
    regenerator = NoiseRegenerator(stimuli)
    columns = ["subject", "session", "trial", "stimulus", NOISE_SEED, NOISE_CHECKSUM]
    columns += [name for name in [PHASE_NAME] if name in trials]

    def regenerate_rows(rows: pd.DataFrame) -> list[Any]:
        records: list[Any] = rows[columns].to_dict("records")
        return [
            regenerator.regenerate_trial(headers[record["subject"], record["session"]], record)
            for record in records
        ]

    basis = regenerate_rows(trials[:1])[0].basis

    def load_coefficients(rows: pd.DataFrame) -> np.ndarray:
        noises = regenerate_rows(rows)
        if any(noise.basis is not basis for noise in noises):
            raise UnavailableError(
                "The sessions or phases differ in [envelope.noise], so their trials cannot be"
                " pooled. Put the sessions with each setting in a study of their own."
            )
        return np.concatenate([noise.coefficients for noise in noises], dtype=np.float32)

    return basis, load_coefficients


def _prepare_image_noise(
    trials: pd.DataFrame, stimuli: StimulusSet
) -> tuple[LinearNoise, _CoefficientLoader]:
    """Return the displayed images as noise, and a function that selects them for some trials."""
    used_indices = np.unique(trials.image_indices.tolist())
    max_side_px = min(MAX_IMAGE_SIDE_PX, (_MAX_IMAGE_VALUES / len(used_indices)) ** 0.5)
    shape = limit_shape(stimuli.pixels.shape[1:], max_side_px)
    images = np.empty((len(used_indices), *shape), np.float32)
    for row, index in enumerate(used_indices):
        images[row] = resize_image(stimuli.pixels[index], shape) / 255

    def load_coefficients(rows: pd.DataFrame) -> Any:
        columns = used_indices.searchsorted(np.ravel(rows.image_indices.tolist()))
        entries = (np.ones(len(columns), np.float32), (np.arange(len(columns)), columns))
        return sparse.csr_array(entries, (len(columns), len(used_indices)))

    return ImageNoise(images), load_coefficients
