"""Classification images: the pixels whose noise predicts each subject's responses."""

from functools import partial

import numpy as np
import pandas as pd

from psychexp.analysis.classification_images.decision_images import (
    compute_decision_images,
    get_label_categories,
)
from psychexp.analysis.classification_images.noise_trials import NoiseTrials, collect_noise_trials
from psychexp.analysis.classification_images.tables import GROUP, SUBJECT, tabulate_scores
from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.report_images import THUMBNAIL_WIDTH_PX, may_show_stimuli
from psychexp.analysis.results import ARRAY_DIRECTORIES, ImageOutput, Results, TableOutput
from psychexp.errors import UnavailableError
from psychexp.formatting import format_list
from psychexp.parallel import map_in_processes
from psychexp.rendering.noise_basis import ComponentBasis
from psychexp.stats.classification_images.estimation import (
    MIN_SUBJECTS_TO_GENERALIZE,
    ClassificationImages,
    ImageEstimator,
    correlate_images,
    get_max_feature_count,
)
from psychexp.stats.classification_images.features import (
    FeatureSpace,
    ImageNoise,
    LinearNoise,
    build_component_space,
    build_cosine_space,
    resize_image,
)
from psychexp.stats.classification_images.permutation import ALPHA
from psychexp.stats.classification_images.trials import SubjectTrials
from psychexp.stimuli.sets import StimulusSet

SCORES = TableOutput("classification_images")
CANDIDATE_CORRELATIONS = TableOutput("classification_candidates")
GROUP_IMAGES = ImageOutput("classification_group")
SUBJECT_IMAGES = ImageOutput("classification_subjects")

MAX_DRAWN_SUBJECTS = 60
_MAX_POOLED_LEVELS = 8  # a logged column with more values is not reported as a condition
_WITHHELD_REASON = (
    "They are sums of the set's images, and could show a person. If you may share the photos, set"
    " photos = true under [report] in analysis.toml."
)


def run(inputs: Inputs, results: Results) -> None:
    """Add the classification images of each subject and of the group, and their scores."""
    stimuli = inputs.stimuli
    if stimuli is None:
        raise UnavailableError("The study has no images.")
    trials = collect_noise_trials(inputs, stimuli, results)
    subjects = list(trials.subjects.values())
    space = build_feature_space(trials.noise, subjects)
    permutation_count = inputs.settings.classification_images.permutations
    estimator = ImageEstimator(trials.noise, space, inputs.settings.seed, permutation_count)
    map_subjects = partial(map_in_processes, label="Classification images", jobs=inputs.jobs)
    subject_images, group_images = estimator.estimate_all(subjects, map_subjects)

    scores = tabulate_scores(trials.subjects, subject_images, group_images)
    results[SCORES] = scores
    image_rows = scores[scores.level.isin([GROUP, SUBJECT])]
    shape = stimuli.pixels.shape[1:]
    for file_name, images in zip(image_rows.file, [group_images, *subject_images], strict=True):
        _add_arrays(images, file_name, shape, results)

    noise_kind = "components" if space.is_components else "stationary"
    if isinstance(trials.noise, ImageNoise):
        noise_kind = "images"
    pooled_conditions = _list_pooled_conditions(inputs, trials)
    sentence = _describe_group(scores.iloc[0], pooled_conditions)
    results.summary["classification_images"] = {
        "noise": noise_kind,
        "features": len(space.scales),
        "permutations": permutation_count,
        "random_subjects": len(subjects) >= MIN_SUBJECTS_TO_GENERALIZE,
        "sentence": sentence,
    }
    results.add_conclusions([sentence])
    if noise_kind == "stationary" or may_show_stimuli(stimuli, inputs.settings):
        _add_pictures(
            group_images, dict(zip(trials.subjects, subject_images, strict=True)), results
        )
    else:
        results.omitted["Pictures of the classification images"] = _WITHHELD_REASON
    if (stimuli.manifest.label != "").any():
        with results.attempt("Correlations with the decision images"):
            _add_candidate_correlations(inputs, stimuli, image_rows, results)


def build_feature_space(noise: LinearNoise, subjects: list[SubjectTrials]) -> FeatureSpace:
    """Return the components of component noise, and cosine gratings for any other."""
    max_feature_count = get_max_feature_count(subjects)
    if isinstance(noise, ComponentBasis):
        return build_component_space(noise, max_feature_count)
    return build_cosine_space(noise, max(subjects, key=len).sample_noise(), max_feature_count)


def _add_arrays(
    images: ClassificationImages, file_name: str, shape: tuple[int, ...], results: Results
) -> None:
    """Add the GLM's image, the plain average and any corrected p values, each of `shape`."""
    glm_directory, average_directory, p_directory = ARRAY_DIRECTORIES
    glm_image = images.glm.image
    # A weight is shared among the pixels that replace its own.
    pixel_ratio = np.float32(glm_image.size / np.prod(shape))
    results.arrays[f"{glm_directory}/{file_name}"] = resize_image(glm_image, shape) * pixel_ratio
    results.arrays[f"{average_directory}/{file_name}"] = resize_image(images.average.image, shape)
    if images.pixel_map:
        p = images.pixel_map.p.astype(np.float32)
        rows, columns = (
            np.arange(size) * map_size // size
            for size, map_size in zip(shape, p.shape, strict=True)
        )
        results.arrays[f"{p_directory}/{file_name}"] = p[np.ix_(rows, columns)]


def _add_pictures(
    group: ClassificationImages, subjects: dict[str, ClassificationImages], results: Results
) -> None:
    """Add the group's images and map, and thumbnails of the subjects' GLM images."""
    pictures = {"glm": group.glm.image, "average": group.average.image}
    if group.pixel_map:
        pictures |= group.pixel_map._asdict()
    results.set_images(GROUP_IMAGES, pictures)
    if len(subjects) > 1:
        height_px, width_px = group.glm.image.shape
        shape = (max(THUMBNAIL_WIDTH_PX * height_px // width_px, 1), THUMBNAIL_WIDTH_PX)
        thumbnails = {
            subject: resize_image(subjects[subject].glm.image, shape)
            for subject in list(subjects)[:MAX_DRAWN_SUBJECTS]
        }
        results.set_images(SUBJECT_IMAGES, thumbnails)


def _add_candidate_correlations(
    inputs: Inputs, stimuli: StimulusSet, image_rows: pd.DataFrame, results: Results
) -> None:
    """Add the correlation of each image of `image_rows` with each linear rule's decision image."""
    categories = get_label_categories(inputs, stimuli)
    decision_images = compute_decision_images(inputs, stimuli, categories)
    rows = []
    for row in image_rows.itertuples():
        images = [results.arrays[f"{name}/{row.file}"] for name in ARRAY_DIRECTORIES[:2]]
        for model, decision_image in decision_images.items():
            correlations = [correlate_images(decision_image, image) for image in images]
            rows.append((row.level, row.subject, model, categories[1], *correlations))
    columns = ["level", "subject", "model", "positive", "glm_r", "average_r"]
    results[CANDIDATE_CORRELATIONS] = pd.DataFrame(rows, columns=columns)


def _list_pooled_conditions(inputs: Inputs, trials: NoiseTrials) -> list[str]:
    """Return the conditions that have several levels among `trials`."""
    level_counts = trials.table[list(inputs.trials.conditions)].nunique()
    is_condition = level_counts.index.isin(inputs.protocol_factors)
    is_condition |= level_counts <= _MAX_POOLED_LEVELS
    return level_counts.index[is_condition & (level_counts > 1)].tolist()


def _describe_group(group: pd.Series, pooled_conditions: list[str]) -> str:
    """Return sentences on the `group`'s row of `SCORES`."""
    sentences = [
        f"The group's classification image predicted {group.glm_accuracy:.1%} of held-out responses"
        f" (95% interval {group.glm_low:.1%} to {group.glm_high:.1%}), where chance is"
        f" {group.chance:.1%}."
    ]
    if group.p <= ALPHA:
        sentences.append(f"Its map has a significant region (corrected p = {group.p:.3f}).")
    elif np.isfinite(group.p):
        sentences.append("No pixel of its map is significant.")
    if pooled_conditions:
        sentences.append(f"It pools the levels of {format_list(pooled_conditions)}.")
    return " ".join(sentences)
