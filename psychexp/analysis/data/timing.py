"""Trials whose dropped frames changed what the subject saw."""

import numpy as np
import pandas as pd

from psychexp.analysis.data.task_datasets import iterate_protocol_rows
from psychexp.sessions.segments import BLOCK_PREFIX, TRIAL_KEY_COLUMNS, find_image_segments
from psychexp.sessions.table import SessionDataset

BRIEF_SEGMENT_S = 0.2  # in a shorter segment, one dropped frame changes the condition
MAX_OVERRUN = 0.1  # as a fraction of the planned duration


def find_mistimed_trials(dataset: SessionDataset) -> np.ndarray:
    """Return a mask of the trials in which a dropped frame altered a segment.

    A segment is altered if it was planned to last under `BRIEF_SEGMENT_S`, or overran its planned
    duration by more than `MAX_OVERRUN`. Fixation crosses and blanks count only between two images.
    """
    trials = dataset.trials
    is_mistimed = np.zeros(len(trials), bool)
    has_dropped = (trials.dropped_frames > 0).to_numpy()
    if has_dropped.any():
        late_trials = trials[has_dropped]
        shortest_s, longest_s = _get_planned_target_durations(late_trials, dataset)
        is_mistimed[has_dropped] = _is_altered(late_trials.duration, shortest_s, longest_s)

    segments = dataset.segments
    if (segments.dropped_frames > 0).any():
        segments = _select_critical_segments(segments, trials)
        is_altered = _is_altered(segments.duration, segments.planned, segments.planned)
        altered_segments = segments[is_altered & (segments.dropped_frames > 0)]
        trial_keys = pd.MultiIndex.from_frame(trials[TRIAL_KEY_COLUMNS])
        is_mistimed |= trial_keys.isin(
            pd.MultiIndex.from_frame(altered_segments[TRIAL_KEY_COLUMNS])
        )
    return is_mistimed


def _is_altered(measured_s: pd.Series, shortest_s: pd.Series, longest_s: pd.Series) -> pd.Series:
    return (shortest_s < BRIEF_SEGMENT_S) | (measured_s > (1 + MAX_OVERRUN) * longest_s)


def _get_planned_target_durations(
    trials: pd.DataFrame, dataset: SessionDataset
) -> tuple[pd.Series, pd.Series]:
    """Return the shortest and longest planned duration of each trial's target, in seconds.

    An imported session has no protocol. Its target lasted at least the measured duration without
    the longest frame interval, and no overrun can be established.
    """
    shortest_s = trials.duration - trials.longest_interval.fillna(0)
    longest_s = pd.Series(np.inf, trials.index)
    for protocol, phase_rows in iterate_protocol_rows(dataset):
        session_trials = trials.loc[trials.index.intersection(dataset.trials.index[phase_rows])]
        if session_trials.empty:
            continue
        for conditions, target in protocol.list_target_variants():
            matches = [session_trials[name] == level for name, level in conditions.items()]
            rows = session_trials.index
            if matches:
                rows = rows[np.all(matches, axis=0)]
            shortest_s[rows] = target.duration_s
            longest_s[rows] = target.duration_s + target.jitter_ms / 1000
    return shortest_s, longest_s


def _select_critical_segments(segments: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """Return the segments from each trial's first image to its last, such as a prime or a mask."""
    segments = segments[~segments.segment.str.startswith(BLOCK_PREFIX)]
    is_image = find_image_segments(segments)
    image_onsets = pd.concat(
        [
            segments.loc[is_image, [*TRIAL_KEY_COLUMNS, "onset"]],
            trials[[*TRIAL_KEY_COLUMNS, "onset"]],
        ]
    )
    spans = image_onsets.groupby(TRIAL_KEY_COLUMNS).onset.agg(first_onset="min", last_onset="max")
    segments = segments.join(spans, on=TRIAL_KEY_COLUMNS)
    return segments[segments.onset.between(segments.first_onset, segments.last_onset)]
