"""Transfer: the phases without feedback that follow the learning phase."""

import pandas as pd

from psychexp.analysis.data.blocks import SESSION_KEYS, find_feedback_trials
from psychexp.analysis.data.curves import LearningCurveData
from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.results import Results, TableOutput
from psychexp.formatting import format_list, join_with_conjunction
from psychexp.protocol.tasks import PHASE_NAME
from psychexp.stats.summaries import summarize_over_subjects

TRANSFER = TableOutput("transfer")


def add_transfer(inputs: Inputs, learning_data: LearningCurveData, results: Results) -> None:
    """Add the accuracy in each transfer phase, and name the feedback phases without a curve."""
    trials = inputs.trials.included
    if PHASE_NAME not in trials:
        return
    last_learning_trials = learning_data.trials.groupby(SESSION_KEYS).trial.max()
    trials = trials.join(last_learning_trials.rename(" last"), on=SESSION_KEYS)
    later_trials = trials[(trials.trial > trials[" last"]) & (trials.label != "")]
    phase_names = later_trials[PHASE_NAME]
    has_feedback = find_feedback_trials(later_trials).groupby(phase_names).transform("any")
    if has_feedback.any():
        title = f"Learning curves of {format_list(phase_names[has_feedback].unique())}"
        results.omitted[title] = "The curves are those of each session's first phase with feedback."
    transfer_trials = later_trials[~has_feedback]
    if transfer_trials.empty:
        return
    error_rates = transfer_trials.groupby([PHASE_NAME, "subject"], sort=False).error.mean()
    accuracies = (1 - error_rates).rename("accuracy").reset_index()
    means = summarize_over_subjects(accuracies, [PHASE_NAME], "accuracy")
    results[TRANSFER] = means.assign(low=means.low.clip(0), high=means.high.clip(upper=1))


def describe_transfer(learning_data: LearningCurveData, means: pd.DataFrame) -> str:
    """Return a sentence on accuracy in learning, and in each phase of the table `TRANSFER`."""
    by_subject = learning_data.compute_block_accuracies().groupby("subject")
    first_accuracy = by_subject.first().mean()
    last_accuracy = by_subject.last().mean()
    accuracies = [
        f"{mean:.0%} in “{name}”"
        for name, mean in zip(means[PHASE_NAME], means["mean"], strict=True)
    ]
    return (
        f"Mean accuracy was {first_accuracy:.0%} in a subject's first block with feedback and"
        f" {last_accuracy:.0%} in their last. Without feedback, it was then"
        f" {join_with_conjunction(accuracies)}."
    )
