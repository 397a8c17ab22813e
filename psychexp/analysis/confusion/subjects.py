"""Each subject's scores for each of several categories."""

import numpy as np
import pandas as pd

from psychexp.analysis.data.scores import count_confusions
from psychexp.stats.detection import compute_detection_measures
from psychexp.stats.summaries import divide_or_nan


def tabulate_subject_scores(trials: pd.DataFrame, options: tuple[str, ...]) -> pd.DataFrame:
    """Return a row for each subject and each category that they were shown in labelled `trials`.

    The unbiased hit rate (Wagner, 1993) is the hit rate times the precision, and is 0 for a
    response that was never given. Its chance level is the product of the relative frequencies of
    the label and of the response. d′ is that of the category against all others.
    """
    subject_indices, subjects = pd.factorize(trials.subject)
    counts = count_confusions(trials, subject_indices, options)
    hit_counts = counts.diagonal(axis1=1, axis2=2).ravel()
    label_counts = counts.sum(axis=2).ravel()
    response_counts = counts.sum(axis=1).ravel()
    total_counts = counts.sum(axis=(1, 2)).repeat(len(options))
    false_alarm_counts = response_counts - hit_counts
    other_counts = total_counts - label_counts
    hit_rates = divide_or_nan(hit_counts, label_counts)
    detection = compute_detection_measures(
        hit_counts, label_counts, false_alarm_counts, other_counts
    )
    table = pd.DataFrame(
        {
            "subject": subjects.repeat(len(options)),
            "category": np.tile(options, len(subjects)),
            "n_trials": label_counts,
            "hits": hit_counts,
            "false_alarms": false_alarm_counts,
            "hit_rate": hit_rates,
            "unbiased_hit_rate": hit_rates * hit_counts / np.maximum(response_counts, 1),
            "unbiased_chance": label_counts * response_counts / total_counts**2,
        }
    )
    table = table.join(detection[["d_prime", "criterion", "rate_corrected"]])
    return table[label_counts > 0].reset_index(drop=True)
