"""The scores of groups of trials: accuracy, d′, bias, the mean rating, RT and confidence."""

import numpy as np
import pandas as pd

from psychexp.analysis.data.selection import find_adaptive_trials
from psychexp.analysis.task_types import SameDifferentTask, has_two_options
from psychexp.protocol.tasks import IMAGE_SEPARATOR, Task
from psychexp.stats.detection import compute_detection_measures
from psychexp.stats.same_different import D_PRIME_BY_MODEL
from psychexp.stats.summaries import divide_or_nan

OUTCOME_COLUMNS = ["hits", "misses", "false_alarms", "correct_rejections"]
_CRITERION_TOLERANCE = 1e-12


def parse_ratings(responses: pd.Series) -> pd.Series:
    """Return the number in each of `responses`, or NaN."""
    return pd.to_numeric(responses.astype(object), errors="coerce").astype(float)


def compute_chance_rates(trials: pd.DataFrame, task: Task) -> pd.Series:
    """Return for each trial the probability that a random response is correct."""
    if task.options:
        return pd.Series(1 / len(task.options), trials.index)
    return 1 / (trials.stimulus.astype(object).str.count(f"[{IMAGE_SEPARATOR}]") + 1)


def compute_scores(trials: pd.DataFrame, key_columns: list[str], task: Task) -> pd.DataFrame:
    """Return the scores that `task` has, for the answered `trials` grouped by `key_columns`.

    Every task has `n_trials`, `rt`, `rt_median` and `confidence`. Ratings add `rating` and
    `rating_sd`. The others add `accuracy`, with the measures of signal detection if there are two
    options, and otherwise with `n_correct` and `n_labelled`. Adaptively selected trials count only
    in `n_trials`. Under go/no-go, RT excludes false alarms.
    """
    is_random = ~find_adaptive_trials(trials)
    is_timed = is_random
    if task.kind == "go-no-go":
        is_timed = is_random & (trials.label != task.options[0])
    counts = {"n_trials": 1} | _code_outcomes(trials, is_random, task)
    values = {}
    if task.kind == "rating":
        values["rating"] = parse_ratings(trials.response).where(is_random)
    if has_two_options(task):
        values["p_positive"] = (trials.response == task.options[1]).astype(float).where(is_random)
    values["rt"] = trials.rt.where(is_timed)
    values["confidence"] = trials.confidence.where(is_random)

    outcomes = trials[key_columns].assign(**counts, **values)
    groups = outcomes.groupby(key_columns, sort=False, observed=True)
    table = groups[list(counts)].sum().join(groups[list(values)].mean())
    table["rt_median"] = groups.rt.median()
    if task.kind == "rating":
        return table.assign(rating_sd=groups.rating.std()).reset_index()
    table = table.reset_index()
    if has_two_options(task):
        return _add_detection_measures(table, task)
    return table.assign(accuracy=divide_or_nan(table.n_correct, table.n_labelled))


def _code_outcomes(trials: pd.DataFrame, is_scored: pd.Series, task: Task) -> dict[str, pd.Series]:
    """Return a mask of the trials for each count. The second of two options is the signal."""
    if task.kind == "rating":
        return {}
    if not has_two_options(task):
        is_labelled = is_scored & (trials.label != "")
        is_correct = trials.response.astype(object) == trials.label.astype(object)
        return {"n_correct": is_labelled & is_correct, "n_labelled": is_labelled}
    is_noise = is_scored & (trials.label == task.options[0])
    is_signal = is_scored & (trials.label == task.options[1])
    is_positive = trials.response == task.options[1]
    return {
        "hits": is_signal & is_positive,
        "misses": is_signal & ~is_positive,
        "false_alarms": is_noise & is_positive,
        "correct_rejections": is_noise & ~is_positive,
    }


def _add_detection_measures(table: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Return `table`, which has `OUTCOME_COLUMNS`, with accuracy, d′ and bias."""
    signal_counts = table.hits + table.misses
    noise_counts = table.false_alarms + table.correct_rejections
    table["accuracy"] = divide_or_nan(
        table.hits + table.correct_rejections, signal_counts + noise_counts
    )
    counts = (table.hits, signal_counts, table.false_alarms, noise_counts)
    table = table.join(compute_detection_measures(*(column.to_numpy() for column in counts)))
    if isinstance(task, SameDifferentTask):
        z_hit = (table.d_prime / 2 - table.criterion).to_numpy()
        z_false_alarm = (-table.d_prime / 2 - table.criterion).to_numpy()
        for model, compute_d_prime in D_PRIME_BY_MODEL.items():
            table[f"d_prime_{model}"] = compute_d_prime(z_hit, z_false_alarm)
        table = table.assign(d_prime=table[f"d_prime_{task.model}"]).drop(columns="log_beta")
    favours_first = table.criterion > _CRITERION_TOLERANCE
    favours_second = table.criterion < -_CRITERION_TOLERANCE
    bias_toward = np.select([favours_first, favours_second], list(task.options), "")
    return table.assign(bias_toward=bias_toward)


def count_correct(scores: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Return the numbers of correct and of labelled trials in each row from `compute_scores`."""
    if "n_correct" in scores:
        return scores.n_correct, scores.n_labelled
    correct_counts = scores.hits + scores.correct_rejections
    return correct_counts, correct_counts + scores.misses + scores.false_alarms


def count_confusions(
    trials: pd.DataFrame, group_indices: np.ndarray, options: tuple[str, ...]
) -> np.ndarray:
    """Return groups × labels × responses: the counts of the answered `trials` with a label.

    `group_indices` has the group of each trial, from 0.
    """
    label_indices = pd.Index(options).get_indexer(trials.label)
    response_indices = pd.Index(options).get_indexer(trials.response)
    is_counted = (label_indices >= 0) & (response_indices >= 0)
    counts = np.zeros((group_indices.max(initial=-1) + 1, len(options), len(options)), int)
    indices = (group_indices[is_counted], label_indices[is_counted], response_indices[is_counted])
    np.add.at(counts, indices, 1)
    return counts
