"""Confidence under QUEST+, and on a fine scale."""

import numpy as np
import pandas as pd
import pytest
from support.quest_observers import (
    logistic_probability,
    simulate_quest_session,
    tabulate_test_trials,
    write_continuum_set,
)
from support.rating_studies import describe_section
from support.task_studies import analyze_dataset, make_dataset

from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.report.sections.adaptive_confidence import SECTION

CATEGORIES = ("a", "b")


def build_protocol(**sections):
    values = {"name": "t", "seed": 0, "categories": CATEGORIES, "text": {"instructions": ""}}
    return ProtocolSettings.build(values | sections, "protocol.toml")


@pytest.fixture(scope="module")
def quest_study(tmp_path_factory):
    """Return a continuum from 0 to 100, and 12 subjects' trials with their true `distance`."""
    directory = tmp_path_factory.mktemp("quest") / "set"
    stimuli = write_continuum_set(directory, {"x": np.arange(0, 101, 5)})
    protocol = build_protocol(schedule={"kind": "quest"}, trials={"practice": 0})
    rng = np.random.default_rng(0)
    tables = []
    for subject, threshold in enumerate(np.linspace(30, 70, 12)):

        def compute_probability(level, conditions, threshold=threshold):
            return logistic_probability(level, threshold, 40)

        history = simulate_quest_session(protocol, stimuli, compute_probability, rng, subject)
        trials = tabulate_test_trials(history, stimuli)
        columns = {"subject": str(subject), "distance": (trials.level - threshold).abs()}
        tables.append(trials[["stimulus", "response", "selection"]].assign(**columns))
    return stimuli, pd.concat(tables).reset_index(names="trial")


def analyze_quest_trials(stimuli, trials):
    dataset = make_dataset(trials.drop(columns="distance"))
    return analyze_dataset(dataset, CATEGORIES, stimuli, ["behaviour"])


def test_slopes_on_distance_from_own_threshold_are_recovered(quest_study):
    stimuli, trials = quest_study
    noise = np.random.default_rng(0).normal(size=(2, len(trials)))
    trials = trials.assign(
        confidence=(40 + trials.distance + 5 * noise[0]).round(),
        rt=1 - 0.005 * trials.distance + 0.05 * noise[1],
    )
    results = analyze_quest_trials(stimuli, trials)
    slopes = results.tables["distance_slopes"]
    # Error in the estimated thresholds attenuates the slopes.
    assert slopes.slope.tolist() == pytest.approx([10, -0.05], rel=0.3)
    means = results.tables["confidence_by_distance"].query("measure == 'confidence'")
    assert means.distance[means["mean"].idxmin()] == 0
    text = describe_section(SECTION, results)
    assert "Confidence rose with" in text
    assert "RT fell with" in text


def test_drift_over_session_is_not_attributed_to_distance(quest_study):
    stimuli, trials = quest_study
    trials = trials.copy()
    # Early trials are far from the threshold, so an unadjusted slope would be positive.
    early_distances = trials.distance.groupby(trials.trial).transform("mean")
    drift = np.log(trials.trial + 1)
    noise = np.random.default_rng(0).normal(0, 0.1, len(trials))
    trials["confidence"] = drift * np.sign(drift.corr(early_distances)) + noise
    (row,) = analyze_quest_trials(stimuli, trials).tables["distance_slopes"].itertuples()
    assert row.low < 0 < row.high
    assert row.high - row.low < 0.1


def test_slider_is_binned_for_each_subject_whatever_range_they_use():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=4000)
    evidence = rng.normal(size=4000) + 1.5 * (labels - 0.5)
    strength = np.tanh(np.abs(evidence) / 1.5)
    names = np.array(CATEGORIES)
    trials = pd.DataFrame({"label": names[labels], "response": names[(evidence > 0) * 1]})
    ranges = {"full": (0, 100), "high": (80, 100), "low": (0, 25), "saturated": (50, 170)}
    trials = pd.concat(
        trials.assign(subject=name, confidence=(low + (high - low) * strength).round().clip(0, 100))
        for name, (low, high) in ranges.items()
    )
    protocol = build_protocol(confidence={"slider": True, "minimum": 0, "maximum": 100})
    results = analyze_dataset(make_dataset(trials, protocol=protocol), CATEGORIES)
    assert results.tables["metacognition"].m_ratio.tolist() == pytest.approx([1] * 4, abs=0.1)
    assert results.tables["roc"].criterion.max() == 8
    assert results.summary["confidence_quartiles"] == "subject"
