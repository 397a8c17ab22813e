"""The informative schedule: its mutual information, its invariants, and a complete study."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.fake_lab import update_settings

import psychexp
from psychexp import UserError
from psychexp.protocol.planning.session_schedule import build_schedule_context
from psychexp.protocol.planning.validation import build_planner
from psychexp.protocol.schedules.informative import MAX_IMBALANCE, InformativeSchedule
from psychexp.protocol.trial import TrialOutcome
from psychexp.stats import informative
from psychexp.workflows.study import Study

MODELS = ["prototype", "svm"]


@pytest.fixture
def study(faces, tmp_path):
    directory = psychexp.init(tmp_path / "study", faces.folder, "informative", seed=1)
    schedule = {"models": MODELS, "representations": ["pixels"]}
    update_settings(
        directory / "protocol.toml", trials={"faces": 20, "practice": 4}, schedule=schedule
    )
    return directory


def compute_reference_information(decision_values, labels, families):
    """Return each stimulus's mutual information with the family, from the joint distribution.

    The posterior follows a positive response to stimulus 0 and a negative one to stimulus 1.
    """
    grids = np.meshgrid(informative.SLOPES, informative.LABEL_WEIGHTS, informative.BIASES)
    slope, weight, bias = (grid.reshape(-1, 1) for grid in grids)
    # rules × nuisance parameters × stimuli
    p_positive = 1 / (1 + np.exp(-slope * (decision_values[:, None] + weight * labels + bias)))
    p_positive = informative.LAPSE_RATE / 2 + (1 - informative.LAPSE_RATE) * p_positive
    prior = np.exp(-0.5 * (bias.T / informative.BIAS_SD) ** 2)
    posterior = prior * p_positive[..., 0] * (1 - p_positive[..., 1])
    masses = [posterior[..., None] * p_response for p_response in (p_positive, 1 - p_positive)]
    # families × responses × stimuli
    joint = np.array(
        [[mass[families == family].sum(axis=(0, 1)) for mass in masses] for family in "abc"]
    )
    joint /= posterior.sum()
    independent = joint.sum(axis=0, keepdims=True) * joint.sum(axis=1, keepdims=True)
    return (joint * np.log(joint / independent)).sum(axis=(0, 1))


def test_information_matches_joint_distribution():
    labels = np.resize([-1.0, 1.0], 12)
    families = np.array(["a", "a", "b", "c"])
    values = np.random.default_rng(0).normal(size=(4, 12))
    for sign in (-1, 1):
        values[:, labels == sign] -= values[:, labels == sign].mean(axis=1, keepdims=True)
    values /= values.std(axis=1, keepdims=True)
    expected = compute_reference_information(values, labels, families)

    grid = informative.RuleGrid(values, labels, families, np.ones(4))
    posterior = grid.update_posterior(grid.prior, 0, True)
    posterior = grid.update_posterior(posterior, 1, False)
    assert grid.compute_information(posterior, np.arange(12), 20_000) == pytest.approx(
        expected, abs=1e-3
    )
    assert grid.compute_information(posterior, np.arange(12)) == pytest.approx(expected, abs=0.03)


def add_view_factor(study):
    """Pair the images into identities with a front and a side view, and return the manifest."""
    manifest_path = study / "stimuli/manifest.csv"
    manifest = pd.read_csv(manifest_path)
    index_in_category = manifest.groupby("label").cumcount()
    manifest["identity"] = manifest.label + (index_in_category // 2).astype(str)
    manifest["view"] = np.where(index_in_category % 2, "side", "front")
    manifest.to_csv(manifest_path, index=False)
    with (study / "protocol.toml").open("a") as file:
        file.write('[[factors]]\nname = "view"\ncolumn = "view"\nlevels = ["front", "side"]\n')
    return manifest


@pytest.mark.parametrize("seed", range(4))
def test_selection_satisfies_constraints_and_depends_only_on_history(study, seed):
    manifest = add_view_factor(study)
    protocol = Study(study).protocol
    stimuli = Study(study).stimuli
    rng = np.random.default_rng(seed)
    plan = build_planner(protocol, stimuli).plan_first_session("1", rng)
    context = build_schedule_context(protocol, plan, stimuli, seed)
    # Only one category discriminates between the rules, which conflicts with category balance.
    values = rng.normal(size=(1, 2, len(manifest)))
    values[0, 1] = np.where(manifest.label == "male", values[0, 0], values[0, 1])

    def create_schedule():
        return InformativeSchedule(context, [values], ["a", "b"], 0.2)

    schedule = create_schedule()
    history = []
    for planned_trial in plan.trials:
        trial = schedule(history)
        assert create_schedule()(history) == trial
        if trial.conditions["selection"] == "random":
            assert trial.stimulus == planned_trial.stimulus
        response = [None, "female", "male"][rng.integers(3)]
        history.append(TrialOutcome(*trial[:4], trial.conditions, response, 1.0, None))
    assert schedule(history[:9]).stimulus == history[9].stimulus

    trials = pd.DataFrame(
        {"stimulus": outcome.stimulus, "phase": outcome.phase, **outcome.conditions}
        for outcome in history
    )
    trials = trials.merge(manifest, on="stimulus", suffixes=("", "_of_image"))
    practice = trials[trials.phase == "practice"]
    test = trials[trials.phase == "test"]
    assert test.stimulus.is_unique
    assert set(test.identity).isdisjoint(practice.identity)
    assert (test.view == test.view_of_image).all()
    assert test[test.selection == "random"].label.value_counts().tolist() == [2, 2]
    imbalances = pd.crosstab(test.view, test.label).diff(axis=1).abs()
    assert imbalances.max().max() <= MAX_IMBALANCE


@pytest.mark.slow
def test_new_process_with_empty_cache_selects_same_stimuli(study, tmp_path):
    (session_path,) = psychexp.simulate(study, "svm", 1)
    command = [sys.executable, Path(__file__).with_name("replay_probe.py"), study, session_path]
    overrides = {"PSYCHEXP_CACHE": str(tmp_path / "empty"), "OPENBLAS_NUM_THREADS": "3"}
    subprocess.run(command, env=os.environ | overrides, check=True)


def test_comparison_uses_every_trial_and_omits_noise_ceiling(study):
    settings = {"models": MODELS, "representations": ["pixels"], "repeats": 5, "bootstrap": 200}
    update_settings(study / "analysis.toml", comparison=settings)
    psychexp.simulate(study, "prototype", 12)
    results = psychexp.analyze(study, report=False)

    comparison = results.tables["comparison"].set_index("model")
    assert comparison.index.tolist() == MODELS
    assert comparison.gain.idxmax() == "prototype"
    subjects = results.tables["comparison_by_subject"]
    assert subjects.family.mode().tolist() == ["similarity"]
    max_probabilities = subjects[["p_prototype", "p_svm"]].max(axis=1)
    np.testing.assert_array_equal(subjects.family_probability, max_probabilities)
    assert results.summary["n_chosen"] == 12 * 16
    assert set(results.tables).isdisjoint({"published_errors", "prediction", "predictor_faces"})

    recovery = psychexp.recover(study, 2, 1, "comparison", jobs=1, report=False)
    assert "random plan" in recovery.summary["sentence"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"models": ["svm", "logistic"]}, "are boundary rules"),
        ({"models": ["svm", "tree"]}, "no model 'tree'"),
        ({"representations": ["colour"]}, "names colour"),
    ],
)
def test_invalid_schedule_settings_are_refused(study, settings, message):
    update_settings(study / "protocol.toml", schedule=settings)
    with pytest.raises(UserError, match=message):
        psychexp.simulate(study, "svm", 1)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"trials": {"sessions": 2}}, "sessions = 1"),
        ({"factors": [{"name": "up", "sets": "rotation_deg", "levels": [0, 180]}]}, "factor up"),
    ],
)
def test_unsupported_designs_are_refused(study, sections, message):
    update_settings(study / "protocol.toml", **sections)
    with pytest.raises(UserError, match=message):
        psychexp.simulate(study, "svm", 1)
