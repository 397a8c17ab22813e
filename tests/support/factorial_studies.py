"""Simulated factorial studies with known effects. This module imports nothing from psychexp.

The factor of interest is `view`. A subject's d′ is defined over the population of stimuli, so the
evidence has unit variance for each subject, whatever part of it is due to the stimuli.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

CATEGORIES = ("cat", "dog")
RT_PER_D_PRIME_S = 0.1  # an effect of 1 on d′ comes with this effect on RT


@dataclass(frozen=True)
class Scenario:
    """The design and the true parameters of a simulated study."""

    subject_count: int = 30
    stimulus_counts: tuple[int, ...] = (20, 20)  # for each category, at each level of view
    repeats: int = 1
    session_count: int = 1
    shares_stimuli: bool = True  # between the levels of view
    images_per_identity: int = 1
    d_prime: float = 1.6
    effect: float = 0.0  # on d′, at the last level of view
    criterion_shift: float = 0.0  # at the last level of view
    stimulus_sds: tuple[float, ...] = (0.5, 0.5, 0.5)  # at each level, relative to trial noise
    stimulus_slope_sd: float = 0.0  # of each stimulus at each level
    subject_slope_sd: float = 0.0  # of the difference in d′ between the first and last levels
    last_level_sd: float = 0.0  # of subjects' d′, at the last level alone
    guesser_fraction: float = 0.0
    is_between: bool = False  # view varies between subjects, and its first group is the smallest
    has_groups: bool = False  # a factor `group` with a third of the subjects, who vary more
    has_size: bool = False  # a second factor within subjects
    size_criterion_shift: float = 0.0  # ± by size, at the last level of view
    size_imbalance: float = 0.0  # in the fraction of large stimuli, which are slower and harder
    missing_fraction: float = 0.0  # the best and slowest subjects lack the last level
    lacks_cell: bool = False  # nobody has large stimuli at the last level


def _plan_trials(scenario, rng):
    """Return each trial's subject, session, view, label and stimulus, as indices."""
    parts = []
    for view, stimulus_count in enumerate(scenario.stimulus_counts):
        shape = (
            scenario.subject_count,
            scenario.session_count,
            2,
            stimulus_count,
            scenario.repeats,
        )
        subject, session, label, stimulus, _ = np.indices(shape).reshape(5, -1)
        stimulus += 200 * label + (0 if scenario.shares_stimuli else 400 * view)
        parts.append([subject, session, np.full(len(subject), view), label, stimulus])
    trials = np.concatenate(parts, axis=1)
    subject, session, view = trials[:3]
    is_retained = (
        session <= rng.integers(scenario.session_count, size=scenario.subject_count)[subject]
    )
    if scenario.is_between:
        level_count = len(scenario.stimulus_counts)
        relative_sizes = [1, 2, 2][:level_count]
        bounds = np.cumsum(relative_sizes) / sum(relative_sizes)
        is_retained &= np.searchsorted(bounds, (subject + 0.5) / scenario.subject_count) == view
    return trials[:, is_retained]


def simulate_study(scenario, rng):
    """Return a trial table with a response, a skewed RT and a confidence rating."""
    subject, session, view, label, stimulus = _plan_trials(scenario, rng)
    trial_count = len(subject)
    is_last = view == len(scenario.stimulus_counts) - 1
    identity = stimulus // scenario.images_per_identity
    # Standard normal effects of each trial's subject.
    subject_effects = rng.normal(size=(8, scenario.subject_count))[:, subject]
    ability_z, slope_z, last_level_z, guesser_z, criterion_z, rt_z, confidence_z, _ = (
        subject_effects
    )
    is_patient = scenario.has_groups & (subject < scenario.subject_count // 3)
    large_fraction = 0.5 + np.where(is_last, 0.5, -0.5) * scenario.size_imbalance
    is_large = scenario.has_size & (rng.random(trial_count) < large_fraction)

    def draw_stimulus_effects():
        """Return each trial's random effect of the stimulus, and the variance of that effect."""
        sd = np.take(scenario.stimulus_sds, view)
        slopes = scenario.stimulus_slope_sd * rng.normal(size=(3, 1200))[view, identity]
        return sd * rng.normal(size=1200)[identity] + slopes, sd**2 + scenario.stimulus_slope_sd**2

    slope_sd = scenario.subject_slope_sd * np.where(is_patient, 2, 1)
    change = scenario.effect * is_last + slope_sd * (is_last - 0.5) * slope_z
    change += scenario.last_level_sd * is_last * last_level_z
    session_effect = 0.2 * rng.normal(size=(scenario.subject_count, 3))[subject, session]
    d_prime = scenario.d_prime + 0.4 * ability_z + change - 0.5 * is_patient - 0.5 * is_large
    d_prime += session_effect * (scenario.session_count > 1)
    d_prime *= guesser_z > ndtri(scenario.guesser_fraction)
    size_shift = scenario.size_criterion_shift * np.where(is_large, 1, -1)
    criterion = 0.3 * criterion_z + is_last * (scenario.criterion_shift + size_shift)
    stimulus_effect, stimulus_variance = draw_stimulus_effects()
    noise = (stimulus_effect + rng.normal(size=trial_count)) / np.sqrt(1 + stimulus_variance)
    response = ((label - 0.5) * d_prime + noise > criterion).astype(int)

    rt = 0.7 + 0.1 * ability_z + 0.08 * rt_z + RT_PER_D_PRIME_S * change + 0.04 * label
    rt += 0.2 * is_large + 0.1 * (response != label) + 0.08 * draw_stimulus_effects()[0]
    rt = np.maximum(rt + rng.exponential(0.2, trial_count), 0.15)
    confidence_signal = (
        0.7 * confidence_z + draw_stimulus_effects()[0] + rng.normal(size=trial_count)
    )
    trials = pd.DataFrame(
        {
            "subject": _name_units("s", subject),
            "session": session + 1,
            "stimulus": _name_units("image", stimulus),
            "label": np.array(CATEGORIES, object)[label],
            "response": np.array(CATEGORIES, object)[response],
            "rt": rt.round(4),
            "confidence": np.digitize(confidence_signal, [-1, 0, 1]) + 1.0,
            "view": np.array(["a", "b", "c"], object)[view],
        }
    )
    if scenario.images_per_identity > 1:
        trials["identity"] = _name_units("person", identity)
    if scenario.has_size:
        trials["size"] = np.where(is_large, "large", "small")
    if scenario.has_groups:
        trials["group"] = np.where(is_patient, "patient", "control")
    is_missing = is_last & (ability_z > ndtri(1 - scenario.missing_fraction))
    is_missing |= scenario.lacks_cell & is_last & is_large
    return trials[~is_missing].reset_index(drop=True)


def add_ages(trials, rng):
    """Return `trials` with a skewed `age` for each subject, unrelated to the responses."""
    codes, subjects = pd.factorize(trials.subject)
    return trials.assign(age=(18 + rng.exponential(10, len(subjects))).round(1).astype(str)[codes])


def add_stimulus_ratings(trials, rng):
    """Return `trials` with a `rating` for each stimulus, unrelated to the responses."""
    codes, stimuli = pd.factorize(trials.stimulus)
    return trials.assign(rating=rng.normal(50, 10, len(stimuli)).round(1).astype(str)[codes])


def simulate_continuum_study(rng, subject_count=12, repeats=(8, 8), widths=(12, 12), shift=0.0):
    """Return choices along the column `morph`. The thresholds lie off its centre."""
    parts = []
    thresholds = rng.normal(40, 6, subject_count) + rng.normal(0, 2, (2, subject_count))
    for view in (0, 1):
        subject, step, _ = np.indices((subject_count, 9, repeats[view])).reshape(3, -1)
        morph = 10 + 10 * step
        distance = morph - thresholds[view, subject] - shift * view
        probability = 0.02 + 0.96 * expit(distance / (widths[view] / 2))
        response = np.array(CATEGORIES, object)[(rng.random(len(morph)) < probability).astype(int)]
        columns = {"subject": _name_units("s", subject), "morph": morph.astype(str)}
        parts.append(pd.DataFrame(columns | {"view": "ab"[view], "response": response}))
    return pd.concat(parts, ignore_index=True)


def _name_units(prefix, indices):
    return np.array([f"{prefix}{index}" for index in range(indices.max() + 1)], object)[indices]
