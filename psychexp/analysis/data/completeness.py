"""The fraction of the expected trials that each subject answered."""

import pandas as pd

from psychexp.analysis.data.blocks import select_learning_trials, tabulate_blocks
from psychexp.protocol.schedules.criterion import LearningCriterion
from psychexp.sessions.table import SessionSummary
from psychexp.stats.stopping import find_criterion_stops


def compute_completeness(
    summaries: list[SessionSummary], trials: pd.DataFrame, criterion: LearningCriterion
) -> pd.Series:
    """Return, by subject, the fraction of expected trials presented × the test response rate.

    A subject who was run is expected to have the protocol's sessions, and an imported subject the
    median trial count and response rate. A session that ended on a learning criterion is complete.
    """
    sessions = pd.DataFrame(map(_count_session_trials, summaries))
    sessions_by_subject = sessions.groupby("subject", sort=False)
    planned_session_counts = sessions_by_subject.planned_session_count.max()
    session_ratios = (planned_session_counts / sessions_by_subject.size()).clip(lower=1)
    expected_counts = sessions_by_subject.expected_count.sum() * session_ratios
    test_trials = trials[trials.phase == "test"]
    response_rates = (test_trials.response != "").groupby(test_trials.subject).mean()
    response_rates = response_rates.reindex(expected_counts.index, fill_value=1.0)

    is_imported = planned_session_counts == 0
    if is_imported.any():
        median_count = expected_counts[is_imported].quantile(0.5, "higher")
        is_short = is_imported & (expected_counts < median_count)
        if is_short.any():
            is_short &= ~expected_counts.index.isin(_find_learners(summaries, trials, criterion))
        expected_counts[is_short] = median_count
        relative_rates = response_rates / response_rates[is_imported].quantile(0.5, "higher")
        response_rates[is_imported] = relative_rates.clip(upper=1)
    return (sessions_by_subject.presented_count.sum() / expected_counts * response_rates).fillna(0)


def _count_session_trials(summary: SessionSummary) -> dict[str, str | int]:
    """Return one session's counts. An imported session has a planned session count of 0."""
    protocol = summary.header.protocol
    return {
        "subject": summary.header.subject,
        "presented_count": summary.trial_count,
        "expected_count": summary.expected_trial_count,
        "planned_session_count": protocol.trials.sessions if protocol else 0,
    }


def _find_learners(
    summaries: list[SessionSummary], trials: pd.DataFrame, criterion: LearningCriterion
) -> set[str]:
    """Return the subjects who stopped on `criterion`, or on one that is inferred from the logs."""
    subjects: set[str] = set()
    learning_trials = select_learning_trials(trials)
    if len(learning_trials):
        headers = [summary.header for summary in summaries]
        blocks = tabulate_blocks(learning_trials, headers, criterion)
        subjects.update(blocks.subject[blocks.is_final])
    # A trial without a response may have no label, and still counts towards a block.
    test_trials = trials[trials.phase == "test"]
    is_correct = (test_trials.response == test_trials.label) & (test_trials.label != "")
    sequences = {key: rows.to_numpy() for key, rows in is_correct.groupby(test_trials.subject)}
    has_stopped = find_criterion_stops(list(sequences.values()))
    subjects.update(key for key, is_stop in zip(sequences, has_stopped, strict=True) if is_stop)
    return subjects
