"""The rules that exclude trials, sessions and subjects."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr

from psychexp.analysis.data.blocks import SESSION_KEYS, find_feedback_trials
from psychexp.analysis.data.completeness import compute_completeness
from psychexp.analysis.data.reversed_keys import find_reversed_keys
from psychexp.analysis.data.scores import compute_chance_rates, compute_scores, count_correct
from psychexp.analysis.data.selection import find_adaptive_trials
from psychexp.analysis.data.task_datasets import TaskDataset
from psychexp.analysis.data.timing import find_mistimed_trials
from psychexp.analysis.data.trials import mask_rt_outliers
from psychexp.analysis.settings import AnalysisSettings, ExclusionSettings
from psychexp.protocol.tasks import Task, split_display
from psychexp.sessions.table import SessionDataset
from psychexp.stimuli.dimensions import MAX_STRUCTURE_SIZE

# An RT is an outlier if it exceeds both this limit and this multiple of the subject's median.
RT_OUTLIER_S = 10
RT_OUTLIER_MEDIAN_RATIO = 10
MAX_REVERSED_FRACTION = 0.5  # of chance accuracy, in the second half of a learning session
MIN_CONSTANT_TRIALS = 8  # a guesser gives this many equal responses in under 1% of such sessions
LOW_ACCURACY_ALPHA = 0.01  # of the binomial test against `min_accuracy`
_LEADING_SUBJECT_COLUMNS = [
    *("subject", "n_trials", "d_prime", "criterion", "log_beta", "bias_toward"),
    *("excluded", "reason"),
]


class ExclusionReason(StrEnum):
    """The rule that excludes a row. Tables store its value, or "" for an included row."""

    PRACTICE = "practice"
    NO_RESPONSE = "no response"
    REPEATED = "shown again"
    TWO_KEYS = "two keys"
    RT_TOO_SHORT = "RT too short"
    RT_TOO_LONG = "RT too long"
    DROPPED_FRAMES = "dropped frames"
    LISTED = "listed in analysis.toml"
    NO_VALID_TRIALS = "no usable trials"
    BELOW_CHANCE = "below chance"
    CONSTANT_RESPONSE = "one answer throughout"
    INCOMPLETE = "incomplete"
    LOW_ACCURACY = "low accuracy"


SESSION_REASONS = (ExclusionReason.BELOW_CHANCE, ExclusionReason.CONSTANT_RESPONSE)
ExclusionMasks = dict[ExclusionReason, pd.Series]  # in order of precedence


class ExclusionResult(NamedTuple):
    """The trials, sessions and subjects, each with its reason for exclusion."""

    trials: pd.DataFrame  # with `rt_outlier`, and the reason in `excluded`
    is_valid_trial: np.ndarray  # a mask of the trials that no trial-level rule excludes
    sessions: pd.DataFrame  # with their scores and `reason`
    subjects: pd.DataFrame  # with their scores, `reason` and the boolean `excluded`
    counts: pd.DataFrame  # the numbers of trials and subjects that each rule excludes


def apply_exclusions(task_dataset: TaskDataset, settings: AnalysisSettings) -> ExclusionResult:
    """Apply `settings.exclude` to the labelled trials of one task.

    Trial rules come first, then session rules, then subject rules. A trial's reason is the first
    rule that excludes it. Completeness is that of the whole sessions.
    """
    rules = settings.exclude
    task = task_dataset.task
    dataset = task_dataset.dataset
    trials = dataset.trials
    whole_sessions = task_dataset.whole_sessions
    completeness = compute_completeness(
        whole_sessions.summaries, whole_sessions.trials, settings.learning.criterion
    )
    subject_indices = completeness.index.get_indexer(trials.subject)

    trial_masks = _evaluate_trial_rules(dataset, rules)
    reasons = _select_first_reason(trial_masks)
    is_valid = reasons == ""
    is_outlier = _find_rt_outliers(trials.rt, is_valid, subject_indices)
    trials = trials.assign(rt_outlier=is_outlier & rules.rt_outliers)

    sessions = _evaluate_sessions(trials[is_valid], rules, task)
    reasons = np.where(is_valid, _get_session_reasons(trials, sessions), reasons)

    # A subject without an included session keeps the scores that show why they are excluded.
    retained_subjects = sessions.subject[sessions.reason == ""]
    rejected_sessions = sessions[~sessions.subject.isin(retained_subjects)]
    is_scored = (reasons == "") | (is_valid & trials.subject.isin(rejected_sessions.subject))
    subjects = _score_subjects(trials[is_scored], completeness, task)
    subject_masks = _evaluate_subject_rules(subjects, rejected_sessions, rules)
    subjects["reason"] = _select_first_reason(subject_masks)
    subjects["excluded"] = subjects.reason != ""
    leading_columns = [name for name in _LEADING_SUBJECT_COLUMNS if name in subjects]
    subjects = subjects[[*leading_columns, *subjects.columns.drop(leading_columns)]]

    reasons = np.where(reasons == "", subjects.reason.to_numpy(object)[subject_indices], reasons)
    trials = trials.assign(excluded=pd.Series(reasons, trials.index, object))
    counts = _count_exclusions([*trial_masks, *subject_masks], trials, subjects)
    return ExclusionResult(trials, is_valid, sessions, subjects, counts)


def _select_first_reason(masks: ExclusionMasks) -> np.ndarray:
    """Return for each row the value of the first reason whose mask is true, or ""."""
    conditions = [mask.to_numpy(bool) for mask in masks.values()]
    indices = np.select(conditions, range(len(masks)), -1)
    return np.array([*(reason.value for reason in masks), ""], object)[indices]


def _replace_none_with_nan(limit: float | None) -> float:
    """Return NaN for a disabled `limit`, so that every comparison with it is false."""
    return np.nan if limit is None else limit


def _evaluate_trial_rules(dataset: SessionDataset, rules: ExclusionSettings) -> ExclusionMasks:
    """Return the mask of the trials that each trial-level rule excludes."""
    trials = dataset.trials
    exceeds_drop_limit = trials.dropped_frames > _replace_none_with_nan(rules.max_dropped_frames)
    is_mistimed = find_mistimed_trials(dataset) & rules.mistimed
    return {
        ExclusionReason.PRACTICE: trials.phase != "test",
        ExclusionReason.NO_RESPONSE: trials.response == "",
        ExclusionReason.REPEATED: trials.shown_again & rules.shown_again,
        ExclusionReason.TWO_KEYS: trials.two_keys & rules.two_keys,
        ExclusionReason.RT_TOO_SHORT: trials.rt < _replace_none_with_nan(rules.rt_min_s),
        ExclusionReason.RT_TOO_LONG: trials.rt > _replace_none_with_nan(rules.rt_max_s),
        ExclusionReason.DROPPED_FRAMES: exceeds_drop_limit | is_mistimed,
    }


def _find_rt_outliers(
    rt_s: pd.Series, is_valid: np.ndarray, subject_indices: np.ndarray
) -> pd.Series:
    """Return a mask of the RTs that are so long that they measure a pause, not a decision."""
    medians_s = rt_s.where(is_valid).groupby(subject_indices).quantile(0.5, "lower")
    trial_medians_s = medians_s.reindex(subject_indices).to_numpy()
    return rt_s > np.maximum(RT_OUTLIER_S, RT_OUTLIER_MEDIAN_RATIO * trial_medians_s)


def _evaluate_sessions(
    valid_trials: pd.DataFrame, rules: ExclusionSettings, task: Task
) -> pd.DataFrame:
    """Return each session's scores and `reason`.

    Each session is tested alone. A subject's remaining sessions are then tested together, since
    each may be too short for a rule to apply.
    """
    trials = mask_rt_outliers(valid_trials)
    sessions = _evaluate_groups(trials, [*SESSION_KEYS, "origin"], rules, task)
    remaining_trials = trials[_get_session_reasons(trials, sessions) == ""]
    subjects = _evaluate_groups(remaining_trials, ["subject"], rules, task)
    reason_by_subject = dict(zip(subjects.subject, subjects.reason, strict=True))
    subject_reasons = sessions.subject.map(reason_by_subject)
    sessions["reason"] = sessions.reason.where(sessions.reason != "", subject_reasons)
    sessions.loc[sessions.subject.isin(rules.subjects), "reason"] = ""
    sessions.loc[_find_slow_learners(valid_trials, sessions, task), "reason"] = ""
    return sessions


def _evaluate_groups(
    trials: pd.DataFrame,
    key_columns: list[str],
    rules: ExclusionSettings,
    task: Task,
) -> pd.DataFrame:
    """Return the scores by `key_columns`, with the `reason` of the session rules."""
    scores = compute_scores(trials, key_columns, task)
    is_constant = _find_constant_responders(trials, key_columns, task).set_axis(scores.index)
    is_constant &= scores.n_trials >= MIN_CONSTANT_TRIALS
    is_reversed = pd.Series(find_reversed_keys(trials, key_columns, task), scores.index)
    masks = {
        ExclusionReason.BELOW_CHANCE: is_reversed & rules.below_chance,
        ExclusionReason.CONSTANT_RESPONSE: is_constant & rules.one_answer,
    }
    return scores.assign(reason=_select_first_reason(masks))


def _find_constant_responders(
    trials: pd.DataFrame, key_columns: list[str], task: Task
) -> pd.Series:
    """Return for each group whether all its responses are equal, without all being correct.

    A constant response is correct throughout a block of one category. Under go/no-go, attentive
    subjects often fail to withhold, so it must be wrong on `MIN_CONSTANT_TRIALS` trials.
    """
    is_labelled = trials.label != ""
    is_error = is_labelled & (trials.response != trials.label)
    table = trials[key_columns].assign(
        response=code_responses(trials, task), is_labelled=is_labelled, is_error=is_error
    )
    groups = table.groupby(key_columns, sort=False, observed=True)
    min_error_count = MIN_CONSTANT_TRIALS if task.kind == "go-no-go" else 1
    has_errors = groups.is_error.sum() >= min_error_count
    return (groups.response.nunique() == 1) & (has_errors | ~groups.is_labelled.any())


def code_responses(trials: pd.DataFrame, task: Task) -> pd.Series:
    """Return each trial's response or, for a choice among images, the chosen image's position."""
    if task.kind != "choice":
        return trials.response
    positions = [
        images.index(response) if response in images else response
        for images, response in zip(
            map(split_display, trials.stimulus), trials.response, strict=True
        )
    ]
    return pd.Series(positions, trials.index, object)


def _find_slow_learners(trials: pd.DataFrame, sessions: pd.DataFrame, task: Task) -> pd.Series:
    """Return a mask of the learning sessions that are below chance without reversed keys.

    Where similar items have opposite labels, feedback misleads until each item is learned. With
    reversed keys, accuracy instead falls with learning, so the session's second half decides.
    """
    is_slow_learner = pd.Series(False, sessions.index)
    for row in sessions[sessions.reason == ExclusionReason.BELOW_CHANCE].itertuples():
        session_trials = trials[(trials.subject == row.subject) & (trials.session == row.session)]
        feedback_trials = session_trials[find_feedback_trials(session_trials)]
        max_stimulus_count = min(MAX_STRUCTURE_SIZE, len(feedback_trials) / 2)
        if 1 < feedback_trials.stimulus.nunique() <= max_stimulus_count:
            second_half = feedback_trials[len(feedback_trials) // 2 :]
            accuracy = (second_half.response == second_half.label).mean()
            chance = compute_chance_rates(second_half, task).mean()
            is_slow_learner[row.Index] = accuracy > MAX_REVERSED_FRACTION * chance
    return is_slow_learner


def _get_session_reasons(trials: pd.DataFrame, sessions: pd.DataFrame) -> np.ndarray:
    """Return for each trial the `reason` of its session."""
    reasons = np.full(len(trials), "", object)
    for reason, excluded_sessions in sessions[sessions.reason != ""].groupby("reason"):
        trial_keys = pd.MultiIndex.from_frame(trials[SESSION_KEYS])
        excluded_keys = pd.MultiIndex.from_frame(excluded_sessions[SESSION_KEYS])
        reasons[trial_keys.isin(excluded_keys)] = reason
    return reasons


def _score_subjects(trials: pd.DataFrame, completeness: pd.Series, task: Task) -> pd.DataFrame:
    """Return the scores on `trials` of each subject in the index of `completeness`."""
    scores = compute_scores(mask_rt_outliers(trials), ["subject"], task)
    scores["rt_outliers"] = trials.groupby("subject", sort=False).rt_outlier.sum().to_numpy()
    is_selected = find_adaptive_trials(trials)
    if is_selected.any():
        scores["n_chosen"] = is_selected.groupby(trials.subject, sort=False).sum().to_numpy()
    subjects = pd.DataFrame({"subject": completeness.index}).merge(scores, how="left")
    subjects["n_trials"] = subjects.n_trials.fillna(0).astype(int)
    subjects["completeness"] = completeness.to_numpy()
    return subjects


def _evaluate_subject_rules(
    subjects: pd.DataFrame, rejected_sessions: pd.DataFrame, rules: ExclusionSettings
) -> ExclusionMasks:
    """Return the mask of the subjects that each subject-level rule excludes.

    `rejected_sessions` are those of the subjects who have no included session.
    """
    masks = {
        ExclusionReason.LISTED: subjects.subject.isin(rules.subjects),
        ExclusionReason.NO_VALID_TRIALS: subjects.n_trials == 0,
    }
    for reason in SESSION_REASONS:
        rejected_subjects = rejected_sessions.subject[rejected_sessions.reason == reason]
        masks[reason] = subjects.subject.isin(rejected_subjects)
    masks[ExclusionReason.INCOMPLETE] = subjects.completeness < rules.min_completeness
    min_accuracy = _replace_none_with_nan(rules.min_accuracy)
    masks[ExclusionReason.LOW_ACCURACY] = _find_low_accuracy(subjects, min_accuracy)
    return masks


def _find_low_accuracy(subjects: pd.DataFrame, min_accuracy: float) -> pd.Series:
    """Return a mask of the subjects below `min_accuracy`.

    A subject with adaptive trials has few random ones, and must be significantly below it.
    """
    if "accuracy" not in subjects:
        return pd.Series(False, subjects.index)
    correct_counts, trial_counts = count_correct(subjects)
    p = bdtr(correct_counts, trial_counts.fillna(0).astype(int), min_accuracy)
    is_inconclusive = (subjects.get("n_chosen", 0) > 0) & (p > LOW_ACCURACY_ALPHA)
    return (subjects.accuracy < min_accuracy) & ~is_inconclusive


def _count_exclusions(
    reasons: list[ExclusionReason], trials: pd.DataFrame, subjects: pd.DataFrame
) -> pd.DataFrame:
    """Return a row for each of `reasons`, with its numbers of trials and subjects."""
    table = pd.DataFrame({"rule": [reason.value for reason in reasons]})
    for name, column in (("trials", trials.excluded), ("subjects", subjects.reason)):
        table[name] = column.value_counts().reindex(table.rule, fill_value=0).to_numpy()
    return table
