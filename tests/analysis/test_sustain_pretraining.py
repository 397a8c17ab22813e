"""Pretrained SUSTAIN: what it is trained on, and what it adds to the true label."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit, softmax
from support.fake_lab import update_settings
from support.reference_sustain import predict_sustain_trials

import psychexp
from psychexp.analysis.sustain.gain import tabulate_gains
from psychexp.analysis.sustain.pretraining import (
    PretrainingData,
    teaches_categories,
    train_ensemble,
    train_fold_networks,
)
from psychexp.analysis.sustain.subject_networks import VARIANTS
from psychexp.errors import UnavailableError
from psychexp.models.space import build_pca_space
from psychexp.models.sustain.equations import SustainParameters
from psychexp.report.sections.sustain import SECTION, list_supported_gains

IMAGE_COUNT = 100


def make_trials(utilities, labels, subject_count=12):
    """Return simulated trials, in which each subject chooses by `utilities` and their own bias."""
    rng = np.random.default_rng(0)
    tables = []
    for subject_index in range(subject_count):
        indices = rng.permutation(len(labels))
        bias = rng.normal(0, 0.5, utilities.shape[1])
        probabilities = softmax(utilities[indices] + bias, axis=1)
        columns = {
            "subject": subject_index,
            "manifest_index": indices,
            "identity": indices,
            "label_index": labels[indices],
            "response_index": rng.multinomial(1, probabilities).argmax(axis=1),
            "excluded": "",
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


@pytest.mark.parametrize("category_count", [2, 3])
def test_only_evidence_that_predicts_choices_within_a_label_gains(category_count):
    rng = np.random.default_rng(1)
    labels = np.arange(IMAGE_COUNT) % category_count
    is_label = np.eye(category_count)[labels]
    image_effects, unrelated_effects = rng.normal(size=(2, *is_label.shape))
    evidence = {
        "perceived": is_label + image_effects,
        "label": is_label,
        "unrelated": is_label + unrelated_effects,
        "reversed": -image_effects,
    }
    trials = make_trials(2 * is_label + image_effects, labels)
    gains = tabulate_gains(trials, evidence, category_count)
    assert list_supported_gains(gains) == ["perceived"]
    assert gains.set_index("representation")["mean"][["label", "reversed"]].tolist() == [0, 0]
    assert gains.p_holm[0] == pytest.approx(4 * gains.p[0], abs=0)


def test_gain_equals_that_of_independent_logistic_regressions():
    labels = np.arange(IMAGE_COUNT) % 2
    values = np.random.default_rng(1).normal(size=IMAGE_COUNT)
    trials = make_trials(np.outer(2 * labels - 1 + values, [0, 1]), labels)
    trials.loc[trials.manifest_index < 10, "excluded"] = "practice"
    gains = tabulate_gains(trials, {"pixels": np.outer(values, [-1, 1])}, 2).iloc[0]

    groups = trials.groupby(["subject", "label_index"]).response_index
    positive_counts = groups.cumsum() - trials.response_index
    log_odds = np.log((positive_counts + 1) / (groups.cumcount() - positive_counts + 1))
    columns = [np.ones(len(trials)), trials.label_index, log_odds, values[trials.manifest_index]]
    signed_features = np.column_stack(columns) * (2 * trials[["response_index"]].to_numpy() - 1)
    signed_features = signed_features[trials.excluded == ""]
    folds = trials.identity[trials.excluded == ""].to_numpy() % 5

    def score_held_out(features):
        total = 0
        for fold in range(5):
            fit = minimize(
                lambda weights, x: (-log_expit(x @ weights).sum(), -expit(-x @ weights) @ x),
                np.zeros(features.shape[1]),
                (features[folds != fold],),
                jac=True,
            )
            total += log_expit(features[folds == fold] @ fit.x).sum()
        return total / len(features)

    expected = [score_held_out(signed_features[:, :3]), score_held_out(signed_features)]
    actual = [gains.baseline_log_likelihood, gains.log_likelihood]
    assert actual == pytest.approx(expected, abs=1e-4)


def test_gain_needs_an_identity_for_each_fold():
    labels = np.arange(4) % 2
    with pytest.raises(UnavailableError, match="the trials show 4"):
        tabulate_gains(make_trials(np.eye(2)[labels], labels), {"pixels": np.eye(2)[labels]}, 2)


def make_duplicated_data(separation):
    """Return 40 identities with two equal images each, whose categories are `separation` apart."""
    identities = np.arange(40).repeat(2)
    features = np.random.default_rng(0).normal(size=(40, 20))[identities]
    classes = identities % 2
    features[:, 0] += separation * classes
    return PretrainingData(build_pca_space(features, identities), classes, 2, seed=0)


@pytest.mark.parametrize(("separation", "low", "high"), [(0, 0.2, 0.7), (6, 0.9, 1)])
def test_ensemble_generalizes_but_does_not_memorize_identities(separation, low, high):
    data = make_duplicated_data(separation)
    accuracy = np.mean(train_ensemble(data).evidence.argmax(axis=1) == data.classes)
    assert low <= accuracy <= high


def test_each_trial_is_predicted_after_pretraining_on_other_identities():
    data = make_duplicated_data(separation=3)
    trials = make_trials(np.eye(2)[data.classes], data.classes, subject_count=1)
    folds = list(train_fold_networks(data, 0, trials))
    assert (sum(fold.is_held_out for fold in folds) == 1).all()
    for _, indices, is_held_out in folds:
        pretraining_identities = data.space.groups[indices[: -len(trials)]]
        predicted_identities = data.space.groups[trials.manifest_index[is_held_out]]
        assert set(pretraining_identities) == set(range(40)) - set(predicted_identities)

    model, indices, _ = folds[0]
    encoding, beta = VARIANTS[0]
    codes = data.codes[indices, : encoding.component_count]
    features = (codes - codes.min(axis=0)) / np.ptp(codes, axis=0)
    targets = np.concatenate([data.classes[indices[: -len(trials)]], trials.response_index])
    parameters = SustainParameters(beta=beta, d=1.0)[:4]
    expected = predict_sustain_trials(features, targets, 2, parameters, is_nominal=False)
    np.testing.assert_allclose(model.trace.probabilities, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("trial_count", "columns", "expected"),
    [
        (8, {}, False),
        (8, {"feedback": True}, True),
        (8, {"feedback": True, "phase": "practice"}, False),
        (40, {"feedback": True, "phase": "practice"}, True),
        (8, {"origin": "imported"}, False),
        (8, {"origin": "imported", "Block": "1"}, True),
        (8, {"origin": "imported", "Block": "1", "Feedback": "no"}, False),
    ],
)
def test_categories_are_taught_by_feedback_beyond_a_short_practice(trial_count, columns, expected):
    defaults = {"subject": "s", "label": "a", "response": "a", "phase": "test", "origin": "person"}
    trials = pd.DataFrame(defaults | {"feedback": False} | columns, range(trial_count))
    assert teaches_categories(trials) == expected


def test_training_set_replaces_the_labels_of_the_study(simulated, faces, tmp_path):
    results = psychexp.analyze(simulated, "sustain", jobs=1, report=False)
    assert results.summary["sustain"]["pretrained"]
    assert results.summary["sustain"]["held_out_accuracy"] > 0.6
    assert "A logistic link with the true label" in SECTION.text(results)

    directory = shutil.copytree(faces.folder, tmp_path / "reversed")
    manifest = pd.read_csv(directory / "manifest.csv", dtype=str)
    manifest["label"] = manifest.label.map({"male": "female", "female": "male"})
    manifest.to_csv(directory / "manifest.csv", index=False)
    update_settings(simulated / "analysis.toml", comparison={"training_set": "../reversed"})
    reversed_results = psychexp.analyze(simulated, "sustain", jobs=1, report=False)
    assert reversed_results.summary["sustain"]["held_out_accuracy"] < 0.4
    assert set(reversed_results.tables["sustain_faces"].stimulus) == set(manifest.stimulus)
    assert results.tables["sustain_gains"]["mean"][0] > 0
    assert "add nothing to it" in SECTION.text(reversed_results)
    assert "pretrained on the training set's labels" in " ".join(SECTION.methods(reversed_results))
    assert reversed_results.pictures["sustain_clusters"]
