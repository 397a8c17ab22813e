"""The view of a classification into several categories that the two-category analyses use."""

from dataclasses import replace

from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.trials import TrialData
from psychexp.analysis.summary import PairSummary
from psychexp.errors import UnavailableError
from psychexp.formatting import format_list
from psychexp.protocol.tasks import make_classification_task

OUTSIDE_PAIR = "outside the pair"


def select_pair(inputs: Inputs) -> Inputs:
    """Return `inputs` with only the trials whose label and response are both in `settings.pair`.

    Raises:
        UnavailableError: No pair of the task's categories is named, or it has no trials.
    """
    original = inputs.trials
    pair = inputs.settings.pair
    if not (pair and set(pair) <= set(original.categories)):
        first, second, *_ = original.categories
        raise UnavailableError(
            f"These analyses need two categories, and the task has {len(original.categories)}."
            f' Name two at the top of analysis.toml, as in pair = ["{first}", "{second}"].'
        )
    all_trials = original.all_trials
    is_in_pair = all_trials.label.isin(pair) & all_trials.response.isin(pair)
    reasons = all_trials.excluded.mask((all_trials.excluded == "") & ~is_in_pair, OUTSIDE_PAIR)
    trials = TrialData.from_trials(
        all_trials.assign(excluded=reasons),
        make_classification_task(pair),
        inputs.stimuli,
        original.conditions,
        original.pooled,
    )
    if trials.included.empty:
        raise UnavailableError(f"No trial has both its label and response in {format_list(pair)}.")
    return replace(inputs, trials=replace(trials, participants=original.participants), cache={})


def summarize_pair(task_trials: TrialData, pair_trials: TrialData) -> PairSummary:
    """Return how many of the included `task_trials` are in `pair_trials`, and how many are not."""
    trial_count = len(pair_trials.included)
    dropped_count = len(task_trials.included) - trial_count
    first_category, second_category = pair_trials.categories
    sentence = (
        f"The two-category analyses used the {trial_count:,} trials whose label and response were"
        f" both in the pair “{first_category}” and “{second_category}”, and excluded the other"
        f" {dropped_count:,}."
    )
    return {
        "categories": pair_trials.categories,
        "trial_count": trial_count,
        "dropped_count": dropped_count,
        "sentence": sentence,
    }
