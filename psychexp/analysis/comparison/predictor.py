"""A kernel regression on the choices, which measures how much of them the images can explain."""

import numpy as np
import pandas as pd
from scipy.special import expit

from psychexp.analysis.data.choices import Choices
from psychexp.analysis.data.inputs import Inputs, cache_by_inputs, get_choices, get_spaces
from psychexp.analysis.data.mismatch import (
    MISMATCH_WARNING,
    is_agreement_unexplained,
    is_unexplained,
)
from psychexp.analysis.data.selection import require_random_trials
from psychexp.analysis.results import Results, TableOutput
from psychexp.errors import UnavailableError
from psychexp.seeds import make_rng
from psychexp.stats.association import compute_correlation
from psychexp.stats.predictor import predict_choices
from psychexp.stats.reliability import estimate_rank_ceiling

PREDICTOR_FACES = TableOutput("predictor_faces")
MIN_IDENTITIES = 8


def _count_answered_identities(choices: Choices) -> int:
    return len(set(choices.stimuli.groups[choices.trial_counts.any(axis=0)]))


def require_answered_identities(choices: Choices) -> None:
    """Raise `UnavailableError` if fewer than `MIN_IDENTITIES` identities have a response."""
    if _count_answered_identities(choices) < MIN_IDENTITIES:
        raise UnavailableError(f"Fewer than {MIN_IDENTITIES} identities have a response.")


@cache_by_inputs
def get_predicted_logits(inputs: Inputs, representations: tuple[str, ...]) -> np.ndarray:
    """Return each stimulus's logit of the second category, fitted without its identity.

    Raises `UnavailableError` if fewer than `MIN_IDENTITIES` identities have a response.
    """
    require_random_trials(inputs.trials.included)
    choices = get_choices(inputs)
    positive_counts = choices.positive_counts.sum(axis=0)
    trial_counts = choices.trial_counts.sum(axis=0)
    identities = choices.stimuli.groups
    require_answered_identities(choices)
    grams = get_spaces(inputs).compute_predictor_grams(representations)
    rng = make_rng(inputs.settings.seed, "predictor")
    return predict_choices(
        grams, positive_counts, trial_counts, choices.label_signs, identities, rng, inputs.jobs
    )


def add_predictor(inputs: Inputs, representations: tuple[str, ...], results: Results) -> None:
    """Add the predicted probabilities, and their rank correlation with the choices."""
    choices = get_choices(inputs)
    logits = get_predicted_logits(inputs, representations)
    observed_proportions = choices.by_stimulus.p_positive.to_numpy(float)
    first_category, second_category = inputs.trials.categories
    label_names = np.array([first_category, "", second_category], object)
    results[PREDICTOR_FACES] = pd.DataFrame(
        {
            "stimulus": choices.stimulus_names,
            "label": label_names[choices.label_signs.astype(int) + 1],
            "n_trials": choices.trial_counts.sum(axis=0).astype(int),
            "p_positive": observed_proportions,
            "predicted": expit(logits),
        }
    )
    # An uninformative predictor is constant, so its correlation would be undefined.
    spearman = compute_correlation(logits, observed_proportions) if np.ptp(logits) else 0.0
    ceiling = _estimate_split_half_ceiling(inputs)
    results.summary["predictor"] = {
        "spearman": spearman,
        "ceiling": ceiling,
        "share": spearman / ceiling if ceiling > 0 else np.nan,
    }


def warn_of_mismatch(inputs: Inputs, results: Results) -> None:
    """Add a warning if the choices are reliable beyond any true label, but are not predictable."""
    if verdict := results.summary.get("verdict"):
        # The limits are NaN unless the choices are reliable within a label.
        is_mismatched = verdict["closest"] is None and is_unexplained(
            verdict["predictable_low"], verdict["predictable_high"]
        )
    else:
        identity_count = _count_answered_identities(get_choices(inputs))
        predictor = results.summary["predictor"]
        is_mismatched = is_agreement_unexplained(
            predictor["spearman"], predictor["ceiling"], identity_count
        )
    if is_mismatched:
        results.problems.append(MISMATCH_WARNING)


def _estimate_split_half_ceiling(inputs: Inputs) -> float:
    """Return the noise ceiling of a rank correlation with the choice proportions."""
    choices = get_choices(inputs)
    positive_counts = choices.positive_counts
    trial_counts = choices.trial_counts
    if inputs.trials.pooled:
        positive_counts = positive_counts.sum(axis=0, keepdims=True)
        trial_counts = trial_counts.sum(axis=0, keepdims=True)
    rng = make_rng(inputs.settings.seed, "split halves")
    return estimate_rank_ceiling(positive_counts, trial_counts, rng)
