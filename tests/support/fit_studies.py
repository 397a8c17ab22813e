"""Simulated studies for meta-d′, the diffusion model and errors to criterion.

This module imports nothing from psychexp.
"""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

CATEGORIES = ("a", "b")
BLOCK_SIZE = 16


def make_trials(subject, is_signal, is_positive, **columns):
    """Return a trial table. The masks say whether label and response are the second category."""
    label = np.take(CATEGORIES, is_signal.astype(int))
    response = np.take(CATEGORIES, is_positive.astype(int))
    table = pd.DataFrame({"subject": subject, "label": label, "response": response, **columns})
    return table.assign(subject="s" + table.subject.astype(str))


def simulate_ratings(rng, d_primes, trials_per_level, m_ratio=1.0, subject_count=20):
    """Return trials at difficulty levels with `d_primes`. Subjects differ in d′, bias and ratings.

    Given the choice, a rating follows the evidence of an observer with `m_ratio` times the d′ and
    the criterion. A tenth of the trials are missing.
    """
    shape = (subject_count, len(d_primes), trials_per_level)
    subject, level, _ = np.indices(shape).reshape(3, -1)
    d_prime = np.take(d_primes, level) * rng.lognormal(0, 0.2, subject_count)[subject]
    is_signal = rng.random(len(subject)) < 0.5
    mean = d_prime * (is_signal - 0.5) - rng.normal(0.1, 0.2, subject_count)[subject]
    is_positive = rng.random(len(subject)) < ndtr(mean)
    outward_mean = m_ratio * np.where(is_positive, mean, -mean)
    strength = outward_mean - ndtri(rng.random(len(subject)) * ndtr(outward_mean))
    strength *= rng.lognormal(0, 0.25, subject_count)[subject]
    confidence = 1.0 + np.digitize(strength, [0.5, 1.0, 1.6])
    trials = make_trials(
        subject, is_signal, is_positive, confidence=confidence, difficulty=level.astype(str)
    )
    return trials[rng.random(len(trials)) > 0.1]


def simulate_walks(rng, drift, bound, step_s=0.002):
    """Return each walk's duration, and whether it ended at +`bound`."""
    position = np.zeros(len(drift))
    duration_s = np.zeros(len(drift))
    # A walk that is observed in steps overshoots by 0.5826 of their SD.
    corrected_bound = bound - 0.5826 * step_s**0.5
    while True:
        active = np.flatnonzero(np.abs(position) < corrected_bound)
        if len(active) == 0:
            break
        position[active] += rng.normal(drift[active] * step_s, step_s**0.5)
        duration_s[active] += step_s
    return duration_s, position > 0


def simulate_diffusion(
    rng, guess_rate=0.0, non_decision_s=(0.35,), subject_count=10, image_count=40, repeats=4
):
    """Return trials, and each image's distance. Each of `non_decision_s` is a condition's mean.

    The drift is 1.2 × distance plus an effect of the image (SD 0.5) that all subjects share. Each
    subject's guesses have their own range of RTs.
    """
    shape = (subject_count, len(non_decision_s), image_count, repeats)
    subject, condition, image, _ = np.indices(shape).reshape(4, -1)
    distance = rng.normal(size=image_count)
    distance /= distance.std()
    drift = rng.normal(1.2, 0.25, subject_count)[subject] * distance[image]
    drift += rng.normal(0, 0.5, image_count)[image] + rng.normal(0, 0.2, subject_count)[subject]
    rt, is_positive = simulate_walks(rng, drift, rng.uniform(0.6, 0.9, subject_count)[subject])
    rt += np.take(non_decision_s, condition) + rng.normal(0, 0.05, subject_count)[subject]
    is_guess = rng.random(len(rt)) < guess_rate
    guess_rt = rng.uniform(0.1, rng.uniform(0.25, 0.35, subject_count)[subject])
    trials = make_trials(
        subject,
        distance[image] > 0,
        np.where(is_guess, rng.random(len(rt)) < 0.5, is_positive),
        rt=np.where(is_guess, guess_rt, rt),
        image=image,
        mask=condition.astype(str),
    )
    return trials, distance


def simulate_learners(rng, count, mean_blocks, criterion=(2, 1.0), block_count=60):
    """Return learners × blocks × trials of errors, and each learner's blocks to `criterion`.

    The error rate falls from 0.5 to 0.01 around a log-normal time. `criterion` is a number of
    consecutive blocks and their minimum accuracy.
    """
    midpoint = mean_blocks * rng.lognormal(-0.125, 0.5, (count, 1))
    error_rate = 0.01 + 0.49 * ndtr((midpoint - np.arange(block_count) - 0.5) / (0.2 * midpoint))
    is_error = rng.random((count, block_count, BLOCK_SIZE)) < error_rate[..., None]
    run_length, accuracy = criterion
    is_accurate = 1 - is_error.mean(axis=2) >= accuracy
    is_met = np.lib.stride_tricks.sliding_window_view(is_accurate, run_length, axis=1).all(axis=2)
    return is_error, np.where(is_met.any(axis=1), is_met.argmax(axis=1) + run_length, block_count)


def count_errors(is_error, block_counts):
    """Return each learner's errors in their first `block_counts` blocks."""
    is_counted = np.arange(is_error.shape[1]) < block_counts[:, None]
    return (is_error.sum(axis=2) * is_counted).sum(axis=1)


def simulate_learning(
    rng, mean_blocks, sizes=(15, 15), criterion=(2, 1.0), max_blocks=60, dropout_rates=(0, 0)
):
    """Return the trials of groups who stop at `criterion`, at `max_blocks` or by dropping out.

    `dropout_rates` has each group's probability of leaving after a block.
    """
    tables = []
    for group, size in enumerate(sizes):
        is_error, block_counts = simulate_learners(rng, size, mean_blocks[group], criterion)
        block_counts = np.minimum(block_counts, max_blocks)
        if dropout_rates[group]:
            block_counts = np.minimum(block_counts, 1 + rng.geometric(dropout_rates[group], size))
        indices = np.indices(is_error.shape)
        subject, block, trial = indices[:, indices[1] < block_counts[:, None, None]]
        is_signal = trial % 2 == 1
        is_positive = is_signal != is_error[subject, block, trial]
        subject += 1000 * group
        tables.append(
            make_trials(subject, is_signal, is_positive, block=block + 1, group=f"g{group}")
        )
    return pd.concat(tables, ignore_index=True)
