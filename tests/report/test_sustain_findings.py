"""The SUSTAIN findings claim only what their intervals support."""

import numpy as np
import pandas as pd
import pytest

from psychexp.analysis.results import Results
from psychexp.analysis.sustain.gain import SUSTAIN_GAINS
from psychexp.analysis.sustain.scores import (
    LABEL_BASELINE,
    SUSTAIN,
    SUSTAIN_DIFFERENCES,
    SUSTAIN_SCORES,
    compare_with_baselines,
    tabulate_scores,
)
from psychexp.report.sections.sustain import describe_findings


@pytest.mark.parametrize(
    ("advantage", "expected"),
    [(0.02, "neither is shown"), (0.2, "predicts better than"), (-0.2, "predicts worse than")],
)
def test_advantage_within_the_variation_between_identities_is_not_claimed(advantage, expected):
    rng = np.random.default_rng(0)
    subject_indices, identity_indices = np.indices((40, 20)).reshape(2, -1)
    trials = pd.DataFrame({"subject": subject_indices, "identity": identity_indices})
    baseline = trials.assign(predictor="running base rate", representation="", log_likelihood=-0.7)
    identity_effects = np.linspace(-0.2, 0.2, 20)[identity_indices]
    model = baseline.assign(predictor=SUSTAIN, representation="pixels")
    model["log_likelihood"] += advantage + identity_effects + rng.normal(0, 0.05, len(trials))
    scored_trials = pd.concat([model, baseline])
    results = Results()
    results.summary["categories"] = ("a", "b")
    results[SUSTAIN_SCORES] = tabulate_scores(scored_trials)[1]
    results[SUSTAIN_DIFFERENCES] = compare_with_baselines(scored_trials)
    assert expected in describe_findings(results)


def test_advantage_over_a_count_is_qualified_if_chance_is_as_good():
    rng = np.random.default_rng(0)
    subject_indices, identity_indices = np.indices((40, 20)).reshape(2, -1)
    trials = pd.DataFrame({"subject": subject_indices, "identity": identity_indices})
    baseline = trials.assign(predictor="running base rate", representation="", log_likelihood=-1.2)
    model = baseline.assign(predictor=SUSTAIN, representation="pixels")
    model["log_likelihood"] = rng.normal(-1.11, 0.05, len(trials))
    scored_trials = pd.concat([model, baseline])
    results = Results()
    results.summary["categories"] = ("a", "b", "c")
    results[SUSTAIN_SCORES] = tabulate_scores(scored_trials)[1]
    results[SUSTAIN_DIFFERENCES] = compare_with_baselines(scored_trials)
    assert describe_findings(results).endswith("not shown to predict better than guessing.")


@pytest.mark.parametrize(
    ("gain", "p_holm", "expected"),
    [
        (0.01, 0.01, "SUSTAIN adds to the true label and the running count on gabor."),
        (0.01, 0.06, "is not shown to add anything to the true label and the running count."),
        (0.01, np.nan, "has no interval, so SUSTAIN is not shown to add anything."),
        (-0.01, 0.01, "add nothing to it on any representation."),
    ],
)
def test_gain_is_claimed_only_if_positive_and_significant(gain, p_holm, expected):
    subject_indices, identity_indices = np.indices((3, 5)).reshape(2, -1)
    trials = pd.DataFrame({"subject": subject_indices, "identity": identity_indices})
    baseline = trials.assign(predictor=LABEL_BASELINE, representation="", log_likelihood=-0.5)
    model = baseline.assign(predictor=SUSTAIN, representation="gabor")
    scored_trials = pd.concat([model, baseline])
    results = Results()
    results.summary["categories"] = ("a", "b")
    results[SUSTAIN_SCORES] = tabulate_scores(scored_trials)[1]
    results[SUSTAIN_DIFFERENCES] = compare_with_baselines(scored_trials)
    columns = {
        "representation": ["pixels", "gabor"],
        "mean": [-0.02, gain],
        "p_holm": [0.01, p_holm],
    }
    results[SUSTAIN_GAINS] = pd.DataFrame(columns).assign(low=np.nan, baseline_log_likelihood=-0.5)
    assert describe_findings(results).endswith(expected)
