"""The scores of one-step-ahead predictions, for SUSTAIN and for running-count baselines.

A table of scored trials has a row for each trial, predictor and representation, with the columns
`subject`, `identity` and `log_likelihood`. Its index identifies the trial.
"""

import numpy as np
import pandas as pd

from psychexp.analysis.results import TableOutput
from psychexp.stats.differences import adjust_p_holm, run_t_test
from psychexp.stats.two_way import summarize_trials

SUSTAIN_SCORES = TableOutput("sustain_scores")
SUSTAIN_SCORES_BY_SUBJECT = TableOutput("sustain_scores_by_subject")
SUSTAIN_DIFFERENCES = TableOutput("sustain_differences")

# The values of the `predictor` column.
SUSTAIN = "SUSTAIN"
BASE_RATE_BASELINE = "running base rate"
LABEL_BASELINE = "running count by true label"


def score_baselines(trials: pd.DataFrame, category_count: int) -> list[pd.DataFrame]:
    """Return `trials` scored by each baseline, with Laplace's rule on the preceding responses."""
    keys_by_baseline = {BASE_RATE_BASELINE: ["subject"]}
    if (trials.label != "").any():
        keys_by_baseline[LABEL_BASELINE] = ["subject", "label"]
    tables = []
    for name, keys in keys_by_baseline.items():
        matching_counts = trials.groupby([*keys, "response"]).cumcount()
        preceding_counts = trials.groupby(keys).cumcount()
        log_likelihood = np.log((matching_counts + 1) / (preceding_counts + category_count))
        tables.append(
            trials.assign(predictor=name, representation="", log_likelihood=log_likelihood)
        )
    return tables


def tabulate_scores(scored_trials: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each subject's mean scores, and their means over subjects with intervals."""
    keys = ["predictor", "representation"]
    measures = ["log_likelihood", "p_response"]
    scored_trials = scored_trials.assign(p_response=np.exp(scored_trials.log_likelihood))
    subject_means = scored_trials.groupby(["subject", *keys], sort=False)[measures].mean()
    summaries = [
        summarize_trials(scored_trials.assign(measure=measure), [*keys, "measure"], measure)
        for measure in measures
    ]
    return subject_means.reset_index(), pd.concat(summaries, ignore_index=True)


def compare_with_baselines(scored_trials: pd.DataFrame) -> pd.DataFrame:
    """Return SUSTAIN's log-likelihood minus the log-likelihood of each baseline, paired by trial.

    `p_holm` is corrected over all rows, since the report quotes the best pair.
    """
    is_model = scored_trials.predictor == SUSTAIN
    tables = []
    for name, baseline in scored_trials[~is_model].groupby("predictor", sort=False):
        model = scored_trials[is_model].assign(baseline=name)
        model["difference"] = model.log_likelihood - baseline.log_likelihood[model.index].to_numpy()
        tables.append(summarize_trials(model, ["representation", "baseline"], "difference"))
    table = pd.concat(tables, ignore_index=True)
    p_values = np.array([run_t_test(row.mean, row.se, row.df).p for row in table.itertuples()])
    return table.assign(p=p_values, p_holm=adjust_p_holm(p_values))
