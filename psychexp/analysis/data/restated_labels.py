"""Conditions that only restate the correct answer, and so are not factors of their own."""

import pandas as pd

from psychexp.protocol.tasks import PHASE_NAME


def explain_restated_label(trials: pd.DataFrame, levels: pd.Categorical) -> str:
    """Return why a condition cannot be tested apart from the label, or "" if it can.

    `levels` has the condition's level on each of `trials`. It cannot be tested if it determines the
    label within every block, and either has one level for each label or changes its answers within
    a subject. Its interaction with the phase would then be the effect of the label.
    """
    block_columns = trials.filter(["subject_index", "session", "block", PHASE_NAME])
    block_indices = block_columns.groupby(list(block_columns)).ngroup()
    table = pd.DataFrame(
        {
            "subject": trials.subject_index,
            "block": block_indices,
            "level": levels.codes,
            "label": trials.label,
        }
    )
    table = table[(table.level >= 0) & (table.label != "")]
    answers = table.drop_duplicates()
    has_several_labels = answers.groupby("block").label.nunique() > 1
    if not has_several_labels.mean() > 0.5 or answers.duplicated(["block", "level"]).any():
        return ""
    subject_answers = answers.drop_duplicates(["subject", "level", "label"])
    if subject_answers.duplicated(["subject", "level"]).any():
        return "It gives the correct answer, by a rule that changes. See the factor `label`."
    if not subject_answers.duplicated(["subject", "label"]).any():
        return "It only restates the correct answer. See the factor `label`."
    return ""
