"""The decision images of each rule and each subject, and the subjects' support vectors."""

from contextlib import suppress

import numpy as np
import pandas as pd

from psychexp.analysis.comparison.held_out_predictions import get_comparison_rules
from psychexp.analysis.data.choices import require_labels
from psychexp.analysis.data.inputs import (
    Inputs,
    get_choices,
    get_pixel_space,
    get_spaces,
    get_training_data,
)
from psychexp.analysis.data.report_images import (
    GALLERY_SIZE,
    IMAGES_WITHHELD_REASON,
    MIN_IDENTITIES,
    find_anonymous_blends,
    make_thumbnail,
    make_thumbnails,
    may_show_stimuli,
)
from psychexp.analysis.hyperplanes.subject_fits import get_response_fits
from psychexp.analysis.results import ImageOutput, Results, TableOutput
from psychexp.compiled import take_submatrix
from psychexp.errors import UnavailableError
from psychexp.models.classifiers import svm
from psychexp.models.registry import PUBLISHED_RULE_NAMES
from psychexp.models.rule import Rule, train_with_cache
from psychexp.models.space import StimulusSpace
from psychexp.models.validation import tune_and_predict
from psychexp.representations import PIXELS
from psychexp.seeds import make_rng
from psychexp.stats.summaries import divide_or_nan

MODEL_IMAGES = ImageOutput("model_images")
SUBJECT_IMAGES = ImageOutput("subject_images")
SUPPORT_VECTORS = TableOutput("support_vectors")
SUPPORT_IMAGES = ImageOutput("support_vectors")

_SVM_INDEX = PUBLISHED_RULE_NAMES.index("svm")
_SUPPORT_THRESHOLD = 1e-9  # the α / max α above which a stimulus is a support vector


def add_decision_images(inputs: Inputs, results: Results) -> None:
    """Add the decision images of the subjects' SVMs and of the rules trained on true labels.

    The rules are trained on the training set, if the study has one.
    """
    choices = get_choices(inputs)
    study_space = get_pixel_space(inputs)
    fits = get_response_fits(inputs, PIXELS)
    can_show_individuals = may_show_stimuli(choices.stimuli, inputs.settings)
    grey_images = make_thumbnails(choices.stimuli, grey=True)  # the pixel rules use luminance alone

    def render_directions(
        titles: list[str],
        directions: np.ndarray,
        space: StimulusSpace = study_space,
        thumbnails: np.ndarray = grey_images,
        is_public: bool = can_show_individuals,
    ) -> dict[str, np.ndarray]:
        """Return an image by title. Unless `is_public`, omit those that could identify a person."""
        weights = space.compute_stimulus_weights(directions)
        is_allowed = find_anonymous_blends(weights, space.groups) | is_public
        if not is_allowed.all():
            results.omitted["Some decision images"] = IMAGES_WITHHELD_REASON
        images = space.reconstruct_images(directions[is_allowed], thumbnails, mean_weight=0)
        return dict(zip(np.array(titles, object)[is_allowed], images, strict=True))

    svm_distances = np.array([fit.distances[_SVM_INDEX] for fit in fits.values()])
    normals = study_space.recover_hyperplane(svm_distances)[:, :-1]
    subjects = [choices.subjects[subject_index] for subject_index in fits]
    results.set_images(SUBJECT_IMAGES, render_directions(subjects, normals))

    model_images = render_directions(["subjects' mean SVM"], normals.mean(axis=0, keepdims=True))
    with suppress(UnavailableError):  # the model comparison reports the reason
        space, labels = get_training_data(inputs, PIXELS)
        rules = get_comparison_rules(inputs)
        require_labels(labels, space.groups)
        values = _train_on_all_labels(rules, space, labels, inputs.settings.seed)
        directions = _compute_directions(space, rules, values)
        thumbnails = grey_images
        is_public = can_show_individuals
        if training := get_spaces(inputs).training:
            thumbnails = np.array([*grey_images, *map(make_thumbnail, training.pixels)])
            is_public &= may_show_stimuli(training.source, inputs.settings)
        titles = [rule.name for rule in rules]
        model_images |= render_directions(titles, directions, space, thumbnails, is_public)
    results.set_images(MODEL_IMAGES, model_images)


def _train_on_all_labels(
    rules: list[Rule], space: StimulusSpace, labels: np.ndarray, seed: int
) -> np.ndarray:
    """Return rules × stimuli of decision values, trained on every stimulus with a nonzero label."""

    def train_rules() -> list[np.ndarray]:
        train_indices = np.flatnonzero(labels)
        all_indices = np.arange(len(labels))
        rng = make_rng(seed, "images")
        values, _ = tune_and_predict(
            rules, space, train_indices, labels[train_indices], all_indices, rng
        )
        return [values]

    return train_with_cache("images", rules, [space.digest, labels, seed], train_rules)[0]


def _compute_directions(space: StimulusSpace, rules: list[Rule], values: np.ndarray) -> np.ndarray:
    """Return rules × components: a linear rule's normal, or else the covariance with `values`."""
    basis_values = values[:, space.basis]
    centred_values = basis_values - basis_values.mean(axis=1, keepdims=True)
    covariance = centred_values @ space.codes[space.basis]
    is_linear = np.array([rule.is_linear for rule in rules])[:, None]
    return np.where(is_linear, space.recover_hyperplane(values)[:, :-1], covariance)


def add_support_vectors(inputs: Inputs, results: Results) -> None:
    """Add each stimulus's weight in the subjects' SVMs, and images of the highest weights.

    If individuals may not be shown, the images are averages by category.
    """
    choices = get_choices(inputs)
    table = _tabulate_support_weights(inputs)
    results[SUPPORT_VECTORS] = table
    if may_show_stimuli(choices.stimuli, inputs.settings):
        indices_by_title = {
            choices.stimulus_names[index]: [index] for index in table.index[:GALLERY_SIZE]
        }
    else:
        indices_by_title = _select_stimuli_to_average(inputs, table.index.to_numpy())

    stimulus_images = make_thumbnails(choices.stimuli)
    images = {}
    for title, indices in indices_by_title.items():
        mean_image = np.rint(stimulus_images[indices].mean(axis=0)).astype(int)
        images[title] = choices.stimuli.metadata.convert_to_srgb(mean_image)
    results.set_images(SUPPORT_IMAGES, images)
    if not images:
        results.omitted["Pictures of support vectors"] = IMAGES_WITHHELD_REASON


def _tabulate_support_weights(inputs: Inputs) -> pd.DataFrame:
    """Return `SUPPORT_VECTORS`, indexed by manifest index and sorted by decreasing weight."""
    names = get_choices(inputs).stimulus_names
    space = get_pixel_space(inputs)
    support_counts = np.zeros(len(names))
    weight_sums = np.zeros(len(names))
    subject_counts = np.zeros(len(names))
    for fit in get_response_fits(inputs, PIXELS).values():
        indices = fit.stimulus_indices
        gram = take_submatrix(space.gram, indices, indices)
        coefficients, _ = svm.fit_hyperplane(gram, fit.labels, [fit.hyperparameters[_SVM_INDEX]])
        alpha = np.abs(coefficients[0])
        support_counts[indices] += alpha > _SUPPORT_THRESHOLD * alpha.max()
        weight_sums[indices] += alpha / alpha.mean()
        subject_counts[indices] += 1
    table = pd.DataFrame(
        {
            "stimulus": names,
            "share_of_subjects": divide_or_nan(support_counts, subject_counts),
            "mean_weight": divide_or_nan(weight_sums, subject_counts),
        }
    )
    return table.dropna().sort_values("mean_weight", ascending=False, kind="stable")


def _select_stimuli_to_average(inputs: Inputs, ranking: np.ndarray) -> dict[str, list[int]]:
    """Return, for each majority response, the first stimuli of `ranking` with distinct identities.

    The keys are image titles. A category with fewer than `MIN_IDENTITIES` is absent.
    """
    identities = get_pixel_space(inputs).groups
    is_majority_positive = get_choices(inputs).by_stimulus.p_positive.to_numpy() > 0.5
    indices_by_title = {}
    for category_index, category in enumerate(inputs.trials.categories):
        indices = ranking[is_majority_positive[ranking] == category_index]
        _, first_positions = np.unique(identities[indices], return_index=True)
        indices = indices[np.sort(first_positions)][:GALLERY_SIZE]
        if len(indices) >= MIN_IDENTITIES:
            indices_by_title[f"{len(indices)} × {category}"] = indices.tolist()
    return indices_by_title
