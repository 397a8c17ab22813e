"""`stimuli morph`: the next experiment's stimuli."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from psychexp.analysis.candidates import get_candidate_rules
from psychexp.analysis.data.trials import get_labelled_trials
from psychexp.analysis.hyperplanes.morphs import make_morphs
from psychexp.errors import UserError
from psychexp.files.atomic_write import require_empty_directory
from psychexp.models.space import build_pca_space
from psychexp.seeds import make_rng
from psychexp.stimuli.morphing.derived_sets import (
    copy_source_set,
    derive_metadata,
    resolve_category_pair,
)
from psychexp.stimuli.sets import StimulusSet, write_set
from psychexp.workflows.study import PathLike, Study


def morph_stimuli(
    study: PathLike,
    model: str,
    out: PathLike,
    against: str | None = None,
    faces: int = 6,
    steps: int = 9,
    *,
    categories: Sequence[str] | None = None,
) -> StimulusSet:
    """Make continua across a model's boundary, and faces on which two models disagree.

    The models learn the true labels or, without those, each face's usual response.

    Args:
        study: The study's folder.
        model: A linear rule, such as "svm".
        out: A new folder for the set.
        against: The rival for the faces in dispute. By default "prototype".
        faces: The number of real faces to start from.
        steps: The levels on each continuum.
        categories: The pair that the models separate. The level rises toward the second. It is
            required if the study has more than two categories.

    Returns:
        The stimulus set. It has a `folder`, a `manifest` table, the grey `pixels`, and `image(i)`.

    Example:
        >>> import psychexp
        >>> faces = psychexp.generate_stimuli("faces", count=24)
        >>> study = psychexp.init("study", faces.folder)
        The set has 24 images, so each subject gets ...
        >>> "level" in psychexp.morph_stimuli(study, "svm", "morphs", faces=2).manifest
        True
    """
    loaded_study = Study(study)
    output_directory = Path(out)
    require_empty_directory(output_directory)
    against = against or ("svm" if model == "prototype" else "prototype")
    if against == model or not (1 <= faces <= 100 and 3 <= steps <= 40):
        raise UserError(
            "Morphs need two different models, 1 to 100 faces and 3 to 40 steps; got the models"
            f" {model} and {against}, faces={faces} and steps={steps}."
        )
    stimuli = loaded_study.stimuli
    category_pair = resolve_category_pair(categories, loaded_study.protocol.categories, Path(study))
    labels = _get_training_labels(loaded_study, category_pair)
    if not labels.min() < 0 < labels.max():
        raise UserError(
            f"{study} needs labels or responses of both categories to learn a hyperplane."
        )
    seed = loaded_study.analysis.seed
    rules = get_candidate_rules(loaded_study.analysis, names=[model, against])
    space = build_pca_space(stimuli.pixels, stimuli.groups)
    rng = make_rng(seed, "morphs")
    # A face of a third category would be no instance of either end of its continuum.
    is_base_candidate = (labels != 0) | (stimuli.manifest.label == "").to_numpy()
    pixels, rows = make_morphs(stimuli, space, labels, rules, faces, steps, rng, is_base_candidate)
    # The distances are those of the grey levels, so the morphs are grey.
    metadata = derive_metadata(stimuli, colour=False, seed=seed, categories=category_pair)
    copy_source = partial(copy_source_set, stimuli, category_pair)
    return write_set(output_directory, pixels, rows, metadata, add_files=copy_source)


def _get_training_labels(study: Study, category_pair: tuple[str, str]) -> np.ndarray:
    """Return −1, 0 or 1 for each stimulus: its label or, if none has one, its majority response."""
    if (study.stimuli.manifest.label != "").any():
        return study.stimuli.get_label_signs(category_pair)
    categories = study.protocol.categories
    trials = get_labelled_trials(study.collect_sessions(), categories, study.stimuli)
    trials = trials[trials.response.isin(categories) & (trials.phase == "test")]
    first_rates, second_rates = (
        (trials.response == category).groupby(trials.stimulus).mean() for category in category_pair
    )
    signs = (second_rates > 0.5).astype(float) - (first_rates > 0.5)
    return signs.reindex(study.stimuli.manifest.stimulus, fill_value=0).to_numpy()
