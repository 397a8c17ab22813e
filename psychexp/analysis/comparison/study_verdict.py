"""Select a study's trials and build the model comparison from them."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from psychexp.analysis.comparison.attention import get_region_evidence
from psychexp.analysis.comparison.held_out_predictions import get_held_out_predictions
from psychexp.analysis.comparison.model_comparison import ModelComparison
from psychexp.analysis.comparison.verdict import Verdict
from psychexp.analysis.data.choices import count_choices
from psychexp.analysis.data.inputs import Inputs, cache_by_inputs, get_choices
from psychexp.analysis.data.selection import find_adaptive_trials
from psychexp.analysis.data.transformed_stimuli import split_by_transform
from psychexp.errors import UnavailableError
from psychexp.seeds import make_rng

# The mean trial count per bias parameter. With fewer, the biases would overfit the choices.
MIN_TRIALS_PER_BIAS = 8


@cache_by_inputs
def get_labelled_trials_by_transform(inputs: Inputs) -> list[pd.DataFrame]:
    """Return the included trials that have a true label, as one table per image transform.

    The first table is that of the least transformed images.
    """
    trials = inputs.trials.included
    label_signs = get_choices(inputs).label_signs
    is_labelled = (trials.manifest_index >= 0) & (label_signs[trials.manifest_index] != 0)
    return split_by_transform(inputs, trials[is_labelled])


def get_main_trials(inputs: Inputs) -> pd.DataFrame:
    """Return the labelled trials of the least transformed images.

    Over several transforms, a rule would gain merely by rating transformed images as harder.
    """
    return get_labelled_trials_by_transform(inputs)[0]


def select_bias_conditions(trials: pd.DataFrame, conditions: Sequence[str]) -> list[str]:
    """Return the `conditions` with enough trials for a bias per subject and level.

    Conditions with fewer levels take priority.
    """
    selected: list[str] = []
    for condition in sorted(conditions, key=lambda name: trials[name].nunique()):
        bias_count = trials.groupby(["subject_index", *selected, condition]).ngroups
        if bias_count * MIN_TRIALS_PER_BIAS <= len(trials):
            selected.append(condition)
    return selected


def build_comparison(
    inputs: Inputs, representations: Sequence[str], trials: pd.DataFrame
) -> ModelComparison:
    """Return the comparison of all candidates on `representations`, for the choices in `trials`.

    Raises `UnavailableError` if no presented stimulus has a true label.
    """
    choices = get_choices(inputs)
    predictions = get_held_out_predictions(inputs, representations)
    if trials.empty:
        raise UnavailableError("No image that was shown has a true label.")

    bias_conditions = select_bias_conditions(trials, inputs.trials.conditions)
    bias_groups = trials.groupby(["subject_index", *bias_conditions])
    bias_indices = bias_groups.ngroup()
    subject_indices = bias_groups.subject_index.first().to_numpy()
    shape = bias_groups.ngroups, len(choices.stimulus_names)
    counts = count_choices(bias_indices, trials.manifest_index, trials.positive, shape)
    comparison = ModelComparison.from_counts(
        predictions, choices.label_signs, choices.stimuli.groups, *counts, subject_indices
    )

    is_random = ~find_adaptive_trials(trials)
    if is_random.all():
        # An adaptive schedule selects stimuli by the choices, so no weights are fitted to those.
        region_evidence = get_region_evidence(inputs, tuple(representations))
        return replace(comparison, region_evidence=region_evidence)
    random_counts = count_choices(
        bias_indices[is_random], trials.manifest_index[is_random], trials.positive[is_random], shape
    )
    return comparison.attach_random_trials(*random_counts, subject_indices)


def compute_verdict(
    inputs: Inputs, representations: Sequence[str], trials: pd.DataFrame
) -> Verdict:
    """Return the verdict for `trials`, without the fitted predictor or the family shares."""
    comparison = build_comparison(inputs, representations, trials)
    rng = make_rng(inputs.settings.seed, "bootstrap")
    verdict, _ = comparison.compare_candidates(inputs.settings.comparison, rng)
    return verdict


def compute_study_verdict(inputs: Inputs, representations: Sequence[str]) -> Verdict:
    """Return `compute_verdict` for the trials of `get_main_trials`."""
    return compute_verdict(inputs, representations, get_main_trials(inputs))
