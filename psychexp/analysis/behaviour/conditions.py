"""Sensitivity, bias, RT and confidence at each level of each condition."""

import pandas as pd

from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.scores import compute_scores
from psychexp.analysis.results import Results, TableOutput
from psychexp.protocol.tasks import PHASE_NAME
from psychexp.stats.summaries import summarize_over_subjects

CONDITIONS = TableOutput("conditions")
CONDITIONS_BY_SUBJECT = TableOutput("conditions_by_subject")

_MEASURES = ["d_prime", "criterion", "accuracy", "p_positive", "rating"]
_MEASURES += ["rt", "rt_median", "confidence"]


def add_condition_tables(inputs: Inputs, columns: list[str], results: Results) -> None:
    """Add each subject's scores at each level of `columns`, and their means over subjects."""
    included_trials = inputs.trials.included
    keys = ["subject", "condition", "level"]
    tables = []
    for name in columns:
        trials = included_trials.assign(condition=name, level=included_trials[name].astype(str))
        if PHASE_NAME in trials:  # a condition may belong to only some phases
            trials = trials[trials.level != ""]
        tables.append(compute_scores(trials, keys, inputs.trials.task))
    scores = pd.concat(tables, ignore_index=True)
    results[CONDITIONS_BY_SUBJECT] = scores
    measures = [name for name in _MEASURES if name in scores]
    long_scores = scores.melt(keys, measures, "measure", "value")
    results[CONDITIONS] = summarize_over_subjects(
        long_scores, ["condition", "level", "measure"], "value"
    )
