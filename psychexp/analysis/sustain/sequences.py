"""Each subject's sequence of trials, and which of those trials test transfer."""

import pandas as pd

from psychexp.analysis.data.blocks import SESSION_KEYS, find_logged_column
from psychexp.analysis.data.inputs import Inputs
from psychexp.errors import UnavailableError
from psychexp.stimuli.sets import StimulusSet

MAX_TRIALS = 5000  # per subject


def select_answered_trials(inputs: Inputs, stimuli: StimulusSet) -> pd.DataFrame:
    """Return the included subjects' answered trials of images in `stimuli`, in their order.

    They have `identity`, and the category indices `response_index` and `label_index` (or −1).

    Raises `UnavailableError` if the subjects are pooled, or one has over MAX_TRIALS trials.
    """
    trial_counts = inputs.trials.included.subject_index.value_counts()
    if inputs.trials.pooled or trial_counts.max() > MAX_TRIALS:
        raise UnavailableError(
            f"It needs each person's own trial order, of at most {MAX_TRIALS} trials."
        )
    trials = inputs.trials.all_trials
    trials = trials[trials.subject.isin(inputs.trials.subjects) & (trials.response != "")]
    trials = trials[trials.manifest_index >= 0].reset_index(drop=True)
    categories = pd.Index(inputs.trials.categories)
    return trials.assign(
        identity=stimuli.groups[trials.manifest_index],
        response_index=categories.get_indexer(trials.response),
        label_index=categories.get_indexer(trials.label),
    )


def find_transfer_trials(trials: pd.DataFrame, has_feedback: pd.Series) -> pd.Series:
    """Return a mask of the test blocks without any feedback that follow one with feedback."""
    is_test = trials.phase == "test"
    is_training = has_feedback & is_test
    follows_training = is_training.groupby(trials.subject).cummax()
    block_columns = filter(None, [*SESSION_KEYS, "block", find_logged_column(trials, "block")])
    blocks = is_training.groupby([trials[column] for column in block_columns], dropna=False)
    return is_test & follows_training & ~blocks.transform("any")
