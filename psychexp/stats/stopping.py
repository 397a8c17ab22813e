"""Infer, from the responses alone, that sessions ended on an accuracy criterion."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

MIN_ACCURACY = 0.7  # of any criterion
RUN_LENGTHS = range(4, 51)  # in trials, for a criterion that is tested after every trial
BLOCK_SIZES = range(4, 201)
BLOCK_RUN_LENGTHS = (1, 2, 3, 4)
MAX_UNALIGNED_FRACTION = 0.2  # of sessions that end within a block
MAX_VIOLATION_FRACTION = 0.05  # of sessions that meet the criterion and continue
MAX_TRIALS = 200_000  # of a study; larger ones test only criteria on blocks


def find_criterion_stops(sequences: Sequence[np.ndarray]) -> np.ndarray:
    """Return a mask of the sequences that end when they first meet a common criterion.

    Each sequence is a mask of one subject's correct trials. The criterion is a number of
    correct trials among the last few, or in each of the last few blocks. It must account for at
    least two sequences and half of those that are shorter than the longest, and hardly any
    sequence may meet it and continue.
    """
    lengths = np.array([len(sequence) for sequence in sequences])
    is_short = lengths < lengths.max(initial=0)
    best_mask = np.zeros(len(lengths), bool)
    if not is_short.any():
        return best_mask
    for final_accuracy, max_previous_accuracy in _score_criteria(sequences, lengths):
        for threshold in np.unique(final_accuracy[final_accuracy >= MIN_ACCURACY]):
            is_violation = max_previous_accuracy >= threshold
            is_stop = (final_accuracy >= threshold) & ~is_violation
            if is_violation.mean() <= MAX_VIOLATION_FRACTION and is_stop.sum() > best_mask.sum():
                best_mask = is_stop
    is_supported = (best_mask & is_short).sum() >= max(2, is_short.sum() / 2)
    return best_mask & is_supported


def _score_criteria(
    sequences: Sequence[np.ndarray], lengths: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each form of criterion, each sequence's final and highest previous accuracy."""
    if lengths.sum() <= MAX_TRIALS:
        trial_scores = _pad_columns(sequences)
        for run_length in RUN_LENGTHS:
            accuracy = trial_scores.rolling(run_length).sum() / run_length
            yield _get_final_and_previous_max(accuracy, lengths)
    for block_size in BLOCK_SIZES:
        is_aligned = lengths % block_size == 0
        if is_aligned.mean() < 1 - MAX_UNALIGNED_FRACTION:
            continue
        block_counts = lengths // block_size
        block_scores = _pad_columns(
            [
                sequence[: count * block_size].reshape(count, block_size).mean(axis=1)
                for sequence, count in zip(sequences, block_counts, strict=True)
            ]
        )
        for run_length in BLOCK_RUN_LENGTHS:
            accuracy = block_scores.rolling(run_length).min()
            final_accuracy, max_previous_accuracy = _get_final_and_previous_max(
                accuracy, block_counts
            )
            yield np.where(is_aligned, final_accuracy, 0), max_previous_accuracy


def _pad_columns(sequences: Sequence[np.ndarray]) -> pd.DataFrame:
    """Return a column for each sequence, padded with NaN."""
    padded_sequences = np.full((max(map(len, sequences)), len(sequences)), np.nan)
    for index, sequence in enumerate(sequences):
        padded_sequences[: len(sequence), index] = sequence
    return pd.DataFrame(padded_sequences)


def _get_final_and_previous_max(
    accuracy: pd.DataFrame, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's value in row `lengths` − 1, and its maximum before that row."""
    values = accuracy.fillna(0).to_numpy(copy=True)
    final_cells = (np.maximum(lengths - 1, 0), np.arange(len(lengths)))
    final_values = values[final_cells]
    values[final_cells] = 0
    return final_values, values.max(axis=0)
