"""Prediction scores and SUSTAIN, for independently simulated, biased prototype observers."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score, log_loss
from sklearn.preprocessing import normalize
from support.fake_lab import update_settings

import psychexp

pytestmark = pytest.mark.slow

REPRESENTATIONS = ["pixels", "whitened"]


def compute_prototype_values(stimuli):
    """Return each stimulus's leave-one-out prototype decision value, in SDs."""
    pixel_rows = stimuli.pixels[:, ::2, ::2].reshape(len(stimuli), -1).astype(float)
    codes = normalize(pixel_rows - pixel_rows.mean(axis=0))
    is_male = stimuli.manifest.label.eq("male").values
    values = np.empty(len(stimuli))
    for index in range(len(stimuli)):
        is_training = np.arange(len(stimuli)) != index
        male_mean = codes[is_training & is_male].mean(axis=0)
        female_mean = codes[is_training & ~is_male].mean(axis=0)
        values[index] = (codes[index] - (male_mean + female_mean) / 2) @ (male_mean - female_mean)
    return values / values.std()


def simulate_biased_observers(stimuli):
    """Return a trial log. Its column `centred` is the distance from the true criterion."""
    rng = np.random.default_rng(0)
    values = compute_prototype_values(stimuli)
    logs = []
    for subject_index, bias in enumerate([0.4, 0.6, 0.8, 0.5, 0.7, 0.9]):
        decision_values = values + bias + rng.normal(0, 0.4, len(values))
        trials = stimuli.manifest[["stimulus", "label"]].assign(
            subject=f"s{subject_index}",
            response=np.where(decision_values > 0, "male", "female"),
            rt=(0.4 + np.exp(rng.normal(-abs(decision_values), 0.3))).round(4),
            centred=values + bias,
        )
        logs.append(trials.sample(frac=1, random_state=rng))
    return pd.concat(logs, ignore_index=True)


@pytest.fixture(scope="module")
def biased_study(generated, tmp_path_factory):
    """Return the trial log, the result tables and the summary."""
    study = psychexp.init(tmp_path_factory.mktemp("biased") / "study", generated.folder, seed=1)
    log = simulate_biased_observers(generated)
    log.drop(columns="centred").to_csv(study / "log.csv", index=False)
    psychexp.import_logs(study, study / "log.csv")
    settings = {"models": ["prototype"], "representations": REPRESENTATIONS, "bootstrap": 100}
    update_settings(study / "analysis.toml", comparison=settings)
    results = psychexp.analyze(study, ["comparison", "sustain"], report=False)
    return SimpleNamespace(log=log, tables=results.tables, summary=results.summary)


def test_estimated_criterion_scores_as_well_as_the_true_criterion(biased_study):
    log = biased_study.log
    table = biased_study.tables["prediction"]
    table = table.query("trained_on == 'labels' and model == 'prototype'")
    actual = table.set_index(["within", "measure"])["mean"]
    for subset in ("", "female", "male"):
        correlations = [
            stats.pearsonr(trials.centred.abs(), np.log(trials.rt)).statistic
            for _, trials in log[log.label.str.startswith(subset)].groupby("subject")
        ]
        assert actual[subset, "log_rt_r"] == pytest.approx(np.mean(correlations), abs=0.04)

    kappas = []
    for _, trials in log.groupby("subject"):
        is_subject_error = trials.response != trials.label
        is_model_error = (trials.centred > 0) != (trials.label == "male")
        kappas.append(cohen_kappa_score(is_subject_error, is_model_error))
    assert actual["", "error_kappa"] == pytest.approx(np.mean(kappas), abs=0.04)


def test_prediction_standard_error_matches_a_bootstrap_over_stimuli(biased_study):
    log = biased_study.log
    table = biased_study.tables["prediction"].query("trained_on == 'labels' and within == ''")
    actual = table.set_index("measure").se["choice_auc"]

    trial_values = log.centred - log.groupby("subject").centred.transform("mean")
    stimulus_values = trial_values.groupby(log.stimulus).first().to_numpy()
    stimulus_count = len(stimulus_values)
    responses = log.pivot(index="stimulus", columns="subject", values="response")
    sample_indices = np.random.default_rng(0).integers(stimulus_count, size=(300, stimulus_count))
    is_positive = responses.eq("male").to_numpy()[sample_indices]
    value_ranks = stats.rankdata(stimulus_values[sample_indices], axis=1)[..., None]
    positive_counts = is_positive.sum(axis=1)
    mean_ranks = (value_ranks * is_positive).sum(axis=1) / positive_counts
    aucs = (mean_ranks - (positive_counts + 1) / 2) / (stimulus_count - positive_counts)
    assert actual == pytest.approx(aucs.mean(axis=1).std(), rel=0.3)


@pytest.mark.parametrize("representation", REPRESENTATIONS)
def test_sustain_held_out_probabilities_are_calibrated(biased_study, representation):
    table = biased_study.tables["sustain_faces"]
    table = table[table.representation == representation]
    quartile_means = table.groupby(pd.qcut(table.p_model, 4))[["p_model", "p_positive"]].mean()
    np.testing.assert_allclose(quartile_means.p_model, quartile_means.p_positive, atol=0.1)
    assert np.ptp(quartile_means.p_model) > 0.3
    assert stats.spearmanr(table.ambiguity, table.rt).statistic > 0.3


def test_sustain_scores_equal_the_log_loss_of_its_trial_predictions(biased_study):
    scores = biased_study.tables["sustain_scores_by_subject"]
    actual = scores.set_index(["subject", "predictor", "representation"]).log_likelihood
    groups = biased_study.tables["sustain_trials"].groupby(["subject", "representation"])
    for (subject, representation), trials in groups:
        expected = -log_loss(trials.response == "male", trials.p_model)
        assert actual[subject, "SUSTAIN", representation] == pytest.approx(expected)


def test_baseline_scores_follow_laplace_rule_on_running_counts(biased_study):
    scores = biased_study.tables["sustain_scores_by_subject"]
    actual = scores.set_index(["subject", "predictor", "representation"])
    for subject, trials in biased_study.log.groupby("subject"):
        keys_by_baseline = {
            "running base rate": [""] * len(trials),
            "running count by true label": trials.label,
        }
        for baseline, keys in keys_by_baseline.items():
            counts = Counter()
            probabilities = []
            for key, response in zip(keys, trials.response, strict=True):
                probabilities.append((counts[key, response] + 1) / (counts[key] + 2))
                counts.update([key, (key, response)])
            expected = [np.log(probabilities).mean(), np.mean(probabilities)]
            assert actual.loc[subject, baseline, ""].tolist() == pytest.approx(expected)


def test_sustain_differences_are_paired_and_include_identity_variance(biased_study):
    scores = biased_study.tables["sustain_scores_by_subject"]
    scores = scores.set_index(["predictor", "representation", "subject"]).sort_index()
    table = biased_study.tables["sustain_differences"]
    assert len(table) == 2 * len(REPRESENTATIONS)
    for row in table.itertuples():
        model_scores = scores.log_likelihood["SUSTAIN", row.representation]
        differences = model_scores - scores.log_likelihood[row.baseline, ""]
        assert [row.mean, row.sd] == pytest.approx([differences.mean(), differences.std()])
        assert row.se >= differences.sem() - 1e-12
        assert (row.p < 0.05) == (row.low > 0 or row.high < 0)
    assert (table.se > 1.1 * table.sd / np.sqrt(table.subjects)).any()


def test_sustain_correlations_are_spearman_with_intervals(biased_study):
    correlations = biased_study.tables["sustain_correlations"]
    stimulus_table = biased_study.tables["sustain_faces"]
    for row in correlations.query("model == 'ambiguity' and people == 'rt'").itertuples():
        table = stimulus_table[stimulus_table.representation == row.representation]
        assert row.spearman == pytest.approx(stats.spearmanr(table.ambiguity, table.rt).statistic)
        assert 0 < row.low < row.spearman < row.high < 1


def test_sustain_summary_has_the_first_representation_at_top_level(biased_study):
    summary = biased_study.summary["sustain"]
    assert list(summary["representations"]) == REPRESENTATIONS
    for key in ("held_out_accuracy", "p_response", "log_likelihood"):
        assert summary[key] == summary["representations"]["pixels"][key]
