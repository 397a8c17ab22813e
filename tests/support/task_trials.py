"""Simulated trial tables of each kind of task. Nothing here imports psychexp."""

import numpy as np
import pandas as pd

FAMILIES = ("ash", "birch", "cedar")


def simulate_task(
    name,
    rng,
    subject_count=8,
    stimulus_counts=(30, 30),
    shares_stimuli=True,
    strength=2.0,
    strength_sd=0.3,
    effect=0.0,
    subject_slope_sd=0.0,
    bias=0.0,
    bias_sd=0.0,
    bias_shift=0.0,
):
    """Return trials of the task `name`, with `stimulus_counts` at the views "front" and "side".

    `strength` is d′, or what is added to a rating. It varies over subjects and over stimuli with
    `strength_sd`, and is higher by `effect` at "side". `bias` favours one response, varies over
    subjects with `bias_sd`, and is higher by `bias_shift` at "side".
    """
    front_count, side_count = stimulus_counts
    side_start = 0 if shares_stimuli else front_count
    stimulus_indices = np.r_[:front_count, side_start : side_start + side_count]
    stimuli = np.tile(stimulus_indices, subject_count)
    subjects = np.arange(subject_count).repeat(len(stimulus_indices))
    is_side = np.tile(np.arange(len(stimulus_indices)) >= front_count, subject_count)
    subject_effects, subject_slopes, subject_biases = rng.normal(size=(3, subject_count))[
        :, subjects
    ]
    stimulus_effects = rng.normal(size=stimuli.max() + 1)[stimuli]
    strengths = strength + strength_sd * (subject_effects + stimulus_effects)
    strengths += effect * is_side + subject_slope_sd * subject_slopes * (is_side - 0.5)
    trials = pd.DataFrame(
        {
            "subject": subjects.astype(str),
            "stimulus": np.char.add("image", stimuli.astype(str)),
            "view": np.where(is_side, "side", "front"),
            "rt": rng.lognormal(-0.5 - 0.05 * (subject_effects + stimulus_effects), 0.2),
            "stimulus_index": stimuli,
            "strength": strengths,
            "bias": bias + bias_sd * subject_biases + bias_shift * is_side,
        }
    )
    return RESPONDERS[name](trials, rng).drop(columns=["stimulus_index", "strength", "bias"])


def respond_categories(trials, rng, categories=FAMILIES):
    """Choose the category with the most evidence, which `strength` adds to for the true one."""
    label_indices = trials.stimulus_index.to_numpy() % len(categories)
    evidence = rng.normal(size=(len(trials), len(categories)))
    evidence[np.arange(len(trials)), label_indices] += trials.strength
    evidence[:, 0] += trials.bias
    names = np.array(categories, object)
    return trials.assign(label=names[label_indices], response=names[evidence.argmax(axis=1)])


def respond_go_no_go(trials, rng):
    """Respond by signal detection with d′ = `strength`, at 80% go trials."""
    is_go = trials.stimulus_index % 5 > 0
    evidence = rng.normal(size=len(trials)) + trials.strength * (is_go - 0.5)
    has_responded = evidence + 0.4 + trials.bias > 0
    return trials.assign(
        label=np.where(is_go, "go", "no-go"),
        response=np.where(has_responded, "go", "no-go"),
        rt=trials.rt.where(has_responded),
        category=np.where(is_go, "ash", "birch"),
    )


def respond_same_different(trials, rng):
    """Respond by the differencing rule with d′ = `strength`."""
    is_different = trials.stimulus_index % 2 == 1
    difference = rng.normal(0, np.sqrt(2), len(trials)) + trials.strength * is_different
    exceeds_criterion = difference.abs() > 1.6 - trials.bias
    return trials.assign(
        label=np.where(is_different, "Different", "Same"),
        response=np.where(exceeds_criterion, "Different", "Same"),
    )


def respond_independently(trials, rng):
    """Respond by the likelihood ratio of two independent observations, with d′ = `strength`."""
    is_different = trials.stimulus_index % 2 == 1
    d_prime = trials.strength.clip(0.01)
    first = rng.normal(d_prime / 2)
    second = rng.normal(np.where(is_different, -d_prime, d_prime) / 2)
    different_likelihood = np.cosh(d_prime * (first - second) / 2)
    same_likelihood = np.cosh(d_prime * (first + second) / 2)
    is_reported = np.log(different_likelihood / same_likelihood) + trials.bias > 0
    return trials.assign(
        label=np.where(is_different, "Different", "Same"),
        response=np.where(is_reported, "Different", "Same"),
    )


def respond_ratings(trials, rng):
    ratings = (3 + trials.strength + trials.bias + rng.normal(size=len(trials))).round().clip(1, 9)
    return trials.assign(label="", response=ratings.astype(int).astype(str))


def respond_choices(trials, rng):
    """Choose among four images, of which the one with `strength` is correct."""
    trials = respond_categories(trials, rng, categories=("a", "b", "c", "d"))
    return trials.assign(
        stimulus=["|".join(name + suffix for suffix in "abcd") for name in trials.stimulus],
        label=trials.stimulus + trials.label,
        response=trials.stimulus + trials.response,
    )


RESPONDERS = {
    "categories": respond_categories,
    "go-no-go": respond_go_no_go,
    "same-different": respond_same_different,
    "independent": respond_independently,
    "rating": respond_ratings,
    "choice": respond_choices,
}
