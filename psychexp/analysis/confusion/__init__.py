"""The confusion matrix and, for three or more options, the scores of each."""

import pandas as pd

from psychexp.analysis.confusion.group import estimate_group_scores
from psychexp.analysis.confusion.subjects import tabulate_subject_scores
from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.selection import select_random_trials
from psychexp.analysis.data.stimulus_units import find_stimulus_units
from psychexp.analysis.results import Results, TableOutput
from psychexp.analysis.task_types import has_two_options

CONFUSION = TableOutput("confusion")
CATEGORY_SCORES = TableOutput("category_scores")
CATEGORY_SCORES_BY_SUBJECT = TableOutput("category_scores_by_subject")


def run(inputs: Inputs, results: Results) -> None:
    """Add the confusion matrix, and each category's hit rate, unbiased hit rate and d′."""
    trials = inputs.trials.included
    options = inputs.trials.task.options
    results[CONFUSION] = tabulate_confusions(trials, options)
    if has_two_options(inputs.trials.task):
        return
    scored_trials = select_random_trials(trials[trials.label != ""])
    if scored_trials.label.nunique() < 2:
        results.omitted["Scores of each category"] = "They need true labels of two categories."
        return
    subject_scores = tabulate_subject_scores(scored_trials, options)
    rows = trials.index.get_indexer(scored_trials.index)
    stimulus_units = {unit: codes[rows] for unit, codes in find_stimulus_units(inputs).items()}
    results[CATEGORY_SCORES_BY_SUBJECT] = subject_scores
    results[CATEGORY_SCORES] = estimate_group_scores(scored_trials, subject_scores, stimulus_units)


def tabulate_confusions(trials: pd.DataFrame, options: tuple[str, ...]) -> pd.DataFrame:
    """Return the count of each response to each label that occurs, and its share of that label's.

    Trials without a true label have the label "".
    """
    recorded_labels = set(trials.label.unique())
    labels = [label for label in (*options, "") if label in recorded_labels]
    cells = pd.MultiIndex.from_product([labels, options], names=["label", "response"])
    counts = trials.groupby(["label", "response"]).size().reindex(cells, fill_value=0)
    proportions = counts / counts.groupby("label").transform("sum")
    return pd.DataFrame({"count": counts, "proportion": proportions}).reset_index()
