"""SUSTAIN's fit to the learning and transfer of three categories, for independent learners."""

import numpy as np
import pandas as pd
import pytest
from support.fake_lab import PIXELS_ONLY, update_settings
from support.reference_sustain import predict_sustain_trials

import psychexp
from psychexp.report.sections.sustain_transfer import SECTION
from psychexp.stimuli.dimensions import encode_dimensions
from psychexp.stimuli.generation.shepard import generate_shepard_set

CATEGORIES = np.array(["A", "B", "C"])
TRUE_PARAMETERS = (4.0, 1.5, 8.0, 0.15)  # r, β, d and η


def make_log(names, labels, training_items, predict_trials, subject_count):
    """Return a log with 5 blocks of `training_items`, and then 2 of all items without feedback."""
    rng = np.random.default_rng(0)
    tables = []
    for subject_index in range(subject_count):
        blocks = [rng.permutation(training_items) for _ in range(5)]
        blocks += [rng.permutation(len(names)) for _ in range(2)]
        block_numbers = np.repeat(np.arange(7), list(map(len, blocks)))
        items = np.concatenate(blocks)
        has_feedback = block_numbers < 5
        probabilities = predict_trials(items, np.where(has_feedback, labels[items], -1))
        responses = rng.multinomial(1, probabilities).argmax(axis=1)
        columns = {
            "subject": f"s{subject_index}",
            "block": block_numbers,
            "feedback": has_feedback,
            "stimulus": names[items],
            "label": CATEGORIES[labels[items]],
            "response": CATEGORIES[responses],
            "rt": rng.uniform(0.5, 1, len(items)),
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def analyze_log(directory, stimuli, log):
    study = psychexp.init(directory, stimuli.folder, categories=CATEGORIES.tolist(), seed=0)
    log.to_csv(directory / "log.csv", index=False)
    psychexp.import_logs(study, [directory / "log.csv"], keep=["block", "feedback"])
    update_settings(study / "analysis.toml", comparison=PIXELS_ONLY)
    return psychexp.analyze(study, "sustain", jobs=1, report=False)


def remove_labels(stimuli):
    path = stimuli.folder / "manifest.csv"
    pd.read_csv(path, dtype=str).assign(label="").to_csv(path, index=False)


@pytest.mark.slow
def test_nominal_fit_predicts_transfer_as_reference_model_does(tmp_path):
    stimuli = generate_shepard_set(tmp_path / "set", ["A", "B"])
    codes = encode_dimensions(stimuli)
    labels = np.minimum(2 * codes[:, 0] + codes[:, 1], 2)
    names = stimuli.manifest.stimulus.to_numpy()

    def predict_trials(items, taught_labels, parameters=TRUE_PARAMETERS):
        return predict_sustain_trials(codes[items], taught_labels, 3, parameters, is_nominal=True)

    log = make_log(names, labels, np.arange(1, 7), predict_trials, subject_count=16)
    results = analyze_log(tmp_path / "study", stimuli, log)

    fitted = results.tables["sustain_transfer_parameters"].iloc[0]
    assert fitted.d * fitted.eta == pytest.approx(8.0 * 0.15, rel=0.3)
    log_likelihoods = {}
    for subject, trials in log.groupby("subject"):
        items = pd.Index(names).get_indexer(trials.stimulus)
        taught_labels = np.where(trials.feedback, labels[items], -1)
        probabilities = predict_trials(items, taught_labels, fitted[["r", "beta", "d", "eta"]])
        p_response = probabilities[trials.response.to_numpy(str)[:, None] == CATEGORIES]
        log_likelihoods[subject] = np.log(p_response[~trials.feedback]).mean()
    scores = results.tables["sustain_transfer_scores_by_subject"].query("predictor == 'SUSTAIN'")
    assert scores.log_likelihood.tolist() == pytest.approx(scores.subject.map(log_likelihoods))
    accuracy = (log.response == log.label)[~log.feedback].mean()
    assert f"correct on {accuracy:.0%} of the labelled" in SECTION.text(results)
    assert "the 3 categories from the nominal dimensions" in next(SECTION.methods(results))
    assert all(panel.draw(results).axes for panel in SECTION.panels)


@pytest.mark.slow
def test_transfer_responses_do_not_change_predictions_from_pixels(tmp_path):
    stimuli = psychexp.generate_stimuli(tmp_path / "set", count=36, recipe="families")
    labels = pd.factorize(stimuli.manifest.label)[0]
    remove_labels(stimuli)
    names = stimuli.manifest.stimulus.to_numpy()

    def predict_trials(items, taught_labels):
        return 0.7 * np.eye(3)[labels[items]] + 0.1

    log = make_log(names, labels, np.arange(18), predict_trials, subject_count=4)
    perfect_log = log.assign(response=log.response.where(log.feedback, log.label))
    results = analyze_log(tmp_path / "original", stimuli, log)
    table = results.tables["sustain_transfer_responses"]
    perfect_results = analyze_log(tmp_path / "perfect", stimuli, perfect_log)

    assert table.model.equals(perfect_results.tables["sustain_transfer_responses"].model)
    np.testing.assert_allclose(table.groupby("stimulus")[["observed", "model"]].sum(), 1)
    new_items = table[~table.stimulus.isin(names[:18]) & (table.response == table.label)]
    assert new_items.model.mean() > 1 / 3 + 0.1
    assert results.tables["sustain_trials"].p_label.mean() > 0.4
    assert "for two categories" in results.omitted["SUSTAIN on unseen images"]
