"""The registry of analyses."""

from typing import NamedTuple

from psychexp.analysis.task_types import (
    ALL_TASKS,
    BINARY_TASKS,
    CLASSIFICATION_TASKS,
    OPTION_TASKS,
    TaskType,
)

BEHAVIOUR_PART = "behaviour"
COMPARISON_PART = "comparison"
NOISE_PART = "classification_images"  # runs by default only if the targets carry noise


class Analysis(NamedTuple):
    """The modules of one analysis, by name, so that they are imported only when it runs."""

    module: str  # in `psychexp.analysis`; it defines `run(inputs, results)`
    section: str  # the module in `psychexp.report.sections` that presents its results
    part: str  # the name that selects it in `parts` and `--only`
    tasks: frozenset[TaskType] = BINARY_TASKS  # those whose responses it takes as they are
    uses_pair: bool = False  # whether, with more categories, it runs on `pair` of analysis.toml


_NOISE_TASKS = ALL_TASKS - {TaskType.RATING, TaskType.MULTI_CATEGORY, TaskType.SAME_DIFFERENT}

# In the order of the report.
ANALYSES = (
    Analysis(NOISE_PART, NOISE_PART, NOISE_PART, _NOISE_TASKS),
    Analysis("learning", "learning", BEHAVIOUR_PART, ALL_TASKS),
    Analysis("sustain.learning_curves", "sustain_curves", "sustain", CLASSIFICATION_TASKS),
    Analysis("sustain.transfer", "sustain_transfer", "sustain", CLASSIFICATION_TASKS),
    Analysis("confusion", "confusion", BEHAVIOUR_PART, OPTION_TASKS),
    Analysis("contrasts", "contrasts", BEHAVIOUR_PART, ALL_TASKS),
    Analysis("ratings", "ratings", BEHAVIOUR_PART, frozenset({TaskType.RATING})),
    Analysis("choices", "choices", BEHAVIOUR_PART, frozenset({TaskType.CHOICE})),
    Analysis(
        "ratings.predictor", "rating_predictor", COMPARISON_PART, frozenset({TaskType.RATING})
    ),
    Analysis("comparison", "comparison", COMPARISON_PART, uses_pair=True),
    Analysis("behaviour", "behaviour", BEHAVIOUR_PART, ALL_TASKS),
    Analysis("behaviour.adaptive_confidence", "adaptive_confidence", BEHAVIOUR_PART),
    Analysis("hyperplanes.prediction", "prediction", COMPARISON_PART, uses_pair=True),
    Analysis("replications.graf2006", "graf2006", "published", uses_pair=True),
    Analysis("sustain", "sustain", "sustain", CLASSIFICATION_TASKS),
    Analysis("hyperplanes.diffusion", "diffusion", "diffusion", uses_pair=True),
    Analysis("feature_sets", "feature_sets", "features", uses_pair=True),
)
_GENERAL_PARTS = dict.fromkeys(entry.part for entry in ANALYSES if entry.part != NOISE_PART)
PARTS = (*_GENERAL_PARTS, NOISE_PART)
# For the report's list of the parts that were not run.
PART_DESCRIPTIONS = {
    BEHAVIOUR_PART: "Sensitivity, bias, RT and confidence, with tests of the conditions.",
    COMPARISON_PART: "Models that predict the responses from the images. The first run downloads"
    " a neural network (88 MB).",
    "published": "The analyses of Graf et al. (2006), with each subject's hyperplanes.",
    "sustain": "SUSTAIN, a model of category learning, fitted to each subject's responses.",
    "diffusion": "A drift-diffusion model of each subject's choices and RTs.",
    "features": "The model comparison on further image features.",
}
