"""Simulated subjects on a continuum, whose responses use no code of psychexp."""

import math

import numpy as np
import pandas as pd

from psychexp.protocol.planning.session_schedule import build_schedule_context
from psychexp.protocol.planning.validation import build_planner
from psychexp.protocol.trial import TrialOutcome
from psychexp.stimuli.metadata import StimulusSetMetadata
from psychexp.stimuli.sets import write_set


def logistic_probability(level, threshold, width, lapse=0.02):
    """Return P(second category) on a logistic curve, where QUEST+ assumes a cumulative normal.

    `width` is the distance from 5% to 95%.
    """
    log_odds = 2 * math.log(19) * (level - threshold) / width
    return lapse + (1 - 2 * lapse) / (1 + np.exp(-log_odds))


def start_schedule(protocol, stimuli, seed=0):
    """Return a new subject's schedule, and the number of planned trials."""
    plan = build_planner(protocol, stimuli).plan_first_session(
        f"s{seed}", np.random.default_rng(seed)
    )
    schedule = protocol.schedule.create_schedule(
        build_schedule_context(protocol, plan, stimuli, seed)
    )
    return schedule, len(plan.trials)


def simulate_quest_session(protocol, stimuli, p_second, rng, seed=0):
    """Return the outcomes of one session. `p_second` takes a level and the trial's conditions."""
    schedule, trial_count = start_schedule(protocol, stimuli, seed)
    levels = dict(zip(stimuli.manifest.stimulus, stimuli.manifest.level, strict=True))
    history = []
    for _ in range(trial_count):
        trial = schedule(history)
        is_second = rng.random() < p_second(levels[trial.stimulus], trial.conditions)
        response = protocol.categories[int(is_second)]
        history.append(TrialOutcome(*trial[:4], trial.conditions, response, 0.5, None))
    return history


def tabulate_test_trials(history, stimuli):
    """Return the test trials of `history`, with their conditions and the manifest's columns."""
    rows = [
        outcome._asdict() | dict(outcome.conditions)
        for outcome in history
        if outcome.phase == "test"
    ]
    manifest = stimuli.manifest.drop(columns="label")
    return pd.DataFrame(rows).merge(manifest, on="stimulus", suffixes=("", "_of_image"))


def write_continuum_set(
    output_directory, levels_by_continuum, categories=None, get_label=lambda level: "", copy_count=1
):
    """Write and return a set of noise images, with `copy_count` at each level of each continuum."""
    manifest = pd.DataFrame(
        {
            "stimulus": f"{continuum}{level_index}-{copy_index}",
            "label": get_label(level),
            "identity": f"{continuum}{copy_index}",
            "continuum": continuum,
            "level": level,
        }
        for continuum, levels in levels_by_continuum.items()
        for level_index, level in enumerate(levels)
        for copy_index in range(copy_count)
    )
    pixels = np.random.default_rng(0).integers(60, 200, (len(manifest), 16, 16), np.uint8)
    metadata = StimulusSetMetadata(synthetic=True, categories=categories)
    return write_set(output_directory, pixels, manifest, metadata)
