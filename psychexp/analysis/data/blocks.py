"""The blocks of a learning study, and the block in which each session met its criterion."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from psychexp.analysis.data.task_datasets import list_phase_protocols
from psychexp.protocol.columns import escape_condition_name
from psychexp.protocol.schedules.criterion import LearningCriterion
from psychexp.protocol.tasks import PHASE_NAME
from psychexp.sessions.header import Header
from psychexp.stats.stopping import find_criterion_stops

SESSION_KEYS = ["subject", "session"]
# A criterion that explains this fraction of the early stops is not replaced by an inferred one.
MIN_EXPLAINED_FRACTION = 0.8
_FALSE_TEXTS = ("false", "0", "no", "none")


def find_logged_column(trials: pd.DataFrame, name: str) -> str | None:
    """Return the imported column that corresponds to the standard column `name`, ignoring case."""
    spellings = (name, escape_condition_name(name))
    matches = (column for column in trials if column != name and column.casefold() in spellings)
    return next(matches, None)


def find_feedback_trials(trials: pd.DataFrame) -> pd.Series:
    """Return a mask of the labelled, answered trials that had feedback.

    Imported trials with a block or feedback column had feedback, unless that column says false.
    """
    is_reinforced = trials.feedback
    is_imported = trials.origin == "imported"
    feedback_column = find_logged_column(trials, "feedback")
    if feedback_column:
        is_logged_false = trials[feedback_column].str.casefold().isin(_FALSE_TEXTS)
        is_reinforced = is_reinforced | (is_imported & ~is_logged_false)
    elif find_logged_column(trials, "block"):
        is_reinforced = is_reinforced | is_imported
    return is_reinforced & (trials.label != "") & (trials.response != "")


def select_learning_trials(trials: pd.DataFrame) -> pd.DataFrame:
    """Return the labelled test trials of the sessions that had feedback.

    With phases, they are those of a session's first phase with feedback, whose blocks count from 1.
    The result is empty unless there are two or more blocks, in ascending order in each session.
    """
    is_test = trials.phase == "test"
    is_reinforced = find_feedback_trials(trials) & is_test
    if not is_reinforced.any():
        return trials[:0]
    session_keys = [trials.subject, trials.session]
    is_learning = is_reinforced.groupby(session_keys).transform("any")
    if PHASE_NAME in trials:
        first_phases = trials[PHASE_NAME].where(is_reinforced).groupby(session_keys)
        is_learning &= trials[PHASE_NAME] == first_phases.transform("first")
    selected_trials = trials[is_learning & is_test & (trials.label != "")]
    if PHASE_NAME in trials:
        first_blocks = selected_trials.groupby(SESSION_KEYS).block.transform("min")
        selected_trials = selected_trials.assign(block=selected_trials.block - first_blocks + 1)
    if block_column := find_logged_column(selected_trials, "block"):
        selected_trials = _renumber_imported_blocks(selected_trials, block_column)
    is_ordered = not (selected_trials.groupby(SESSION_KEYS).block.diff() < 0).any()
    return (
        selected_trials
        if is_ordered and selected_trials.block.nunique() > 1
        else selected_trials[:0]
    )


def _renumber_imported_blocks(trials: pd.DataFrame, block_column: str) -> pd.DataFrame:
    """Set `block` of imported trials to the rank of `block_column` in the session, from 1.

    A log may number its blocks from 0, or continuously over sessions. Unnumbered rows are dropped.
    """
    numbers = pd.to_numeric(trials[block_column], errors="coerce")
    ranks = numbers.groupby([trials.subject, trials.session]).rank(method="dense")
    trials = trials.assign(block=ranks.where(trials.origin == "imported", trials.block))
    return trials.dropna(subset="block").astype({"block": int})


def get_protocol_criterion(header: Header) -> LearningCriterion | None:
    """Return the learning criterion of the first of the session's phases that has one."""
    criteria = (phase.schedule.learning_criterion for phase in list_phase_protocols([header]))
    return next(filter(None, criteria), None)


def tabulate_blocks(
    trials: pd.DataFrame, headers: Sequence[Header], default_criterion: LearningCriterion
) -> pd.DataFrame:
    """Return the trial and error counts of each block of `select_learning_trials`.

    `meets_criterion` is true for a block that completes the protocol's criterion, or else
    `default_criterion`. `is_final` is true for the criterion's blocks if the session ended on it.
    """
    is_error = trials.response != trials.label
    errors_by_block = is_error.groupby([trials[key] for key in (*SESSION_KEYS, "block")])
    blocks = errors_by_block.agg(trials="size", errors="sum").reset_index()
    accuracies = (1 - blocks.errors / blocks.trials).to_numpy()
    trial_counts = blocks.trials.to_numpy()
    headers_by_session = {(header.subject, header.session): header for header in headers}
    meets_criterion = np.zeros(len(blocks), bool)
    is_final = np.zeros(len(blocks), bool)
    for session_key, rows in blocks.groupby(SESSION_KEYS).indices.items():
        header = headers_by_session[session_key]
        protocol_criterion = get_protocol_criterion(header)
        criterion = protocol_criterion or default_criterion
        history = accuracies[rows].tolist()
        meets_criterion[rows] = [
            criterion.is_met(history[: index + 1]) for index in range(len(rows))
        ]
        is_last_block_complete = trial_counts[rows[-1]] >= trial_counts[rows[0]]
        meets_criterion[rows[-1]] &= is_last_block_complete
        if meets_criterion[rows[-1]] and (protocol_criterion or not header.protocol):
            is_final[rows[-criterion.blocks :]] = True
    return blocks.assign(meets_criterion=meets_criterion, is_final=is_final)


def infer_criterion_blocks(trials: pd.DataFrame, blocks: pd.DataFrame) -> pd.DataFrame | None:
    """Return `blocks` with both masks set where a session of `trials` ends on some criterion.

    The result is None unless that criterion explains more early stops than the one in `blocks`.
    """
    last_blocks = blocks.groupby(SESSION_KEYS).tail(1)
    is_short = last_blocks.block < last_blocks.groupby("session").block.transform("max")
    explained_count = (last_blocks.is_final & is_short).sum()
    if explained_count >= MIN_EXPLAINED_FRACTION * is_short.sum():
        return None
    test_trials = trials[trials.phase == "test"]
    is_correct = (test_trials.response == test_trials.label) & (test_trials.label != "")
    is_correct_by_session = is_correct.groupby([test_trials.subject, test_trials.session])
    sequences = [
        is_correct_by_session.get_group(key).to_numpy()
        for key in zip(last_blocks.subject, last_blocks.session, strict=True)
    ]
    has_stopped = find_criterion_stops(sequences)
    if (has_stopped & is_short).sum() <= explained_count:
        return None
    is_final = blocks.index.isin(last_blocks.index[has_stopped])
    return blocks.assign(meets_criterion=is_final, is_final=is_final)
