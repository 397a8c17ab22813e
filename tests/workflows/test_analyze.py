"""End-to-end tests of `psychexp.analyze` on simulated, imported and real data."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import normalize
from sklearn.svm import SVC
from support.fake_lab import PIXELS_ONLY, update_settings
from support.shared_data import require_shared_path

import psychexp
from psychexp import UserError
from psychexp.analysis.registry import PARTS
from psychexp.stimuli.feature_tables import read_features


def simulate_trial_log(stimuli, subject_count=4, seed=0):
    """Return a log with one trial per subject and stimulus, about 80% of them correct."""
    rng = np.random.default_rng(seed)
    labelled_stimuli = stimuli.manifest[["stimulus", "label"]]
    subject_logs = [labelled_stimuli.assign(subject=f"s{index}") for index in range(subject_count)]
    trials = pd.concat(subject_logs, ignore_index=True)
    opposite_labels = trials.label.map({"male": "female", "female": "male"})
    is_correct = rng.random(len(trials)) > 0.2
    trials["response"] = trials.label.where(is_correct, opposite_labels)
    trials["rt"] = rng.uniform(0.4, 1.5, len(trials))
    trials["confidence"] = rng.integers(1, 4, len(trials))
    return trials


def import_and_analyze(study, trials, report=False, **options):
    """Import `trials` into `study`, and return the results of an analysis with fast settings."""
    trials.to_csv(study / "log.csv", index=False)
    psychexp.import_logs(study, study / "log.csv", partial=["rt", "confidence"])
    update_settings(
        study / "analysis.toml", comparison={"repeats": 2, "bootstrap": 200} | PIXELS_ONLY
    )
    return psychexp.analyze(study, report=report, **options)


def flatten_pixels(stimuli):
    """Return the images as floats of shape (stimulus_count, pixel_count)."""
    return stimuli.pixels.reshape(len(stimuli.pixels), -1).astype(float)


def compute_prototype_distances(features, positive_mean, negative_mean):
    """Return each row's signed distance to the hyperplane that bisects the two class means."""
    midpoint = (positive_mean + negative_mean) / 2
    normal = positive_mean - negative_mean
    return (features - midpoint) @ normal / np.linalg.norm(normal)


def test_published_tables_equal_an_independent_calculation(simulated, faces):
    tables = psychexp.analyze(simulated, "published", report=False).tables
    components = normalize(PCA().fit_transform(flatten_pixels(faces)))
    features = pd.DataFrame(components, faces.manifest.stimulus)
    trials = tables["trials"].query("phase == 'test'")
    responses = trials.pivot(index="stimulus", columns="subject", values="response")
    male_responses = (responses == "male").astype(float).where(responses.notna())
    error_keys = ["subject", "data_set", "measure", "model"]
    errors = tables["published_errors_by_subject"].set_index(error_keys)
    distance_keys = ["model", "subject", "stimulus"]
    distances = tables["distances"].set_index(distance_keys).distance.sort_index()

    for subject, subject_trials in trials.groupby("subject"):
        stimulus_ids = subject_trials.stimulus
        subject_features = features.loc[stimulus_ids].to_numpy()
        is_male = (subject_trials.response == "male").to_numpy()
        male_mean = subject_features[is_male].mean(axis=0)
        female_mean = subject_features[~is_male].mean(axis=0)
        expected = compute_prototype_distances(subject_features, male_mean, female_mean)
        actual = distances["prototype", subject][stimulus_ids]
        np.testing.assert_allclose(actual, expected, atol=1e-6)

        svm_row = errors.loc[subject, "subject", "test", "svm"]
        svm = SVC(kernel="linear", C=svm_row.setting, tol=1e-8).fit(subject_features, is_male)
        if len(set(svm.predict(features.to_numpy()))) == 2:
            expected = svm.decision_function(subject_features) / np.linalg.norm(svm.coef_)
            actual = distances["svm", subject][stimulus_ids]
            np.testing.assert_allclose(actual, expected, atol=1e-3)

        # The test error uses the other subjects' majority response to the unpresented stimuli.
        peer_p_male = male_responses.drop(columns=subject).mean(axis=1)
        is_test_stimulus = male_responses[subject].isna() & (peer_p_male != 0.5)
        test_p_male = peer_p_male[is_test_stimulus]
        predictions = svm.predict(features.loc[test_p_male.index].to_numpy())
        assert svm_row.error == pytest.approx(np.mean(predictions != (test_p_male > 0.5)))

        human_error = errors.error[subject, "subject", "cross_validated", "human"]
        assert human_error == pytest.approx((male_responses[subject] - peer_p_male).abs().mean())

    absolute_distances = distances["prototype"].groupby("stimulus").mean().abs()
    mean_rts = trials.groupby("stimulus").rt.mean()
    expected_rho = stats.spearmanr(absolute_distances, mean_rts).statistic
    rank_correlations = tables["published_ranks"].set_index(["model", "measure"]).r
    assert rank_correlations["prototype", "rt"] == pytest.approx(expected_rho, abs=0.02)


@pytest.mark.slow
def test_results_do_not_depend_on_job_count(simulated):
    def compute_result_files(job_count):
        shutil.rmtree(simulated / ".cache", ignore_errors=True)
        psychexp.analyze(simulated, report=False, jobs=job_count)
        return {path.name: path.read_bytes() for path in (simulated / "results").rglob("*.*")}

    assert compute_result_files(1) == compute_result_files(2)


@pytest.mark.slow
@pytest.mark.usefixtures("placeholder_figures")
def test_all_parts_run_with_custom_models_and_features(simulated, faces):
    brow_pixels = faces.pixels[:, 80:100:4, 70:190:8].reshape(48, -1)
    brow_table = pd.DataFrame(brow_pixels).add_prefix("f")
    brow_table.assign(file=faces.manifest.file, note="ok").to_csv(simulated / "brows.csv")
    brow_features = read_features(simulated / "brows.csv", faces.manifest.stimulus)
    np.testing.assert_array_equal(brow_features, brow_pixels)
    components = PCA(47, svd_solver="full").fit_transform(flatten_pixels(faces))
    component_table = pd.DataFrame(components, faces.manifest.stimulus).add_prefix("pc")
    component_table.to_csv(simulated / "components.csv")
    table_names = ["brows.csv", "components.csv"]
    rules = ["prototype", "svm"]
    update_settings(
        simulated / "analysis.toml", features={"tables": table_names}, comparison={"models": rules}
    )

    results = psychexp.analyze(simulated, PARTS, models={"bayes": GaussianNB()})

    assert "prototype" in results.summary["verdict"]["best"]
    assert results.tables["comparison"].model.tolist() == ["prototype", "svm", "bayes", "ceiling"]
    builtin_features = ["pca", "ica", "nmf", "gabor", "keypoints"]
    assert list(results.summary["features"]) == builtin_features + table_names
    # scikit-learn's components, supplied as a table, must score the same as the built-in PCA.
    gains = results.tables["features"].pivot(index="model", columns="features", values="gain")
    np.testing.assert_allclose(gains["pca"][rules], gains["components.csv"][rules], atol=1e-5)
    assert not np.allclose(gains["pca"][rules], gains["brows.csv"][rules], atol=1e-3)
    slopes = results.tables["diffusion"].query("measure == 'drift_slope' and model == 'prototype'")
    assert (slopes.low > 0).all()
    # Dark brows are the generator's strongest male trait.
    assert results.pictures["model_images"]["prototype"][40:46, 36:92].mean() < 0
    assert json.loads((simulated / "results/summary.json").read_bytes())["simulated"] is True


@pytest.mark.slow
def test_degenerate_subjects_get_warnings_and_partial_results(study, faces):
    trials = simulate_trial_log(faces, subject_count=7)
    trials.loc[trials.subject == "s0", "response"] = "male"
    trials.loc[trials.subject == "s1", "response"] = ["female"] + ["male"] * 47
    trials.loc[trials.subject == "s2", "response"] = ["male", "female"] * 24
    trials.loc[trials.subject == "s3", ["rt", "confidence"]] = np.nan
    trials.loc[trials.subject == "s4", "response"] = ""
    repeated_trials = simulate_trial_log(faces, subject_count=7, seed=1).query("subject == 's5'")
    trials = pd.concat([trials, repeated_trials])
    update_settings(study / "analysis.toml", exclude={"one_answer": False}, comparison=PIXELS_ONLY)

    results = import_and_analyze(study, trials[trials.stimulus != "synthetic-048"], report=True)

    warning_text = " ".join(results.problems)
    for expected_text in [
        "same response: s0",
        "Excluded (below chance beyond doubt): s2.",
        "(no usable trials): s4",
        "1 of 48 images",
        "No hyperplane for s0",
        "For s1, a fold",
    ]:
        assert expected_text in warning_text
    distances = results.tables["distances"]
    assert set(distances.subject) == {"s1", "s3", "s5", "s6"}
    # Features have unit norm, and even a nearly constant responder's hyperplane is in their range.
    assert distances[["distance", "distance_held_out"]].abs().max().max() < 2


@pytest.mark.slow
def test_single_subject_without_rt_or_confidence_omits_dependent_results(study, faces):
    trials = simulate_trial_log(faces, subject_count=1).drop(columns=["rt", "confidence"])
    results = import_and_analyze(study, trials, only=PARTS[:5], report=True)
    expected_omissions = {"Agreement between subjects", "Rank correlation with rt", "diffusion"}
    assert expected_omissions <= set(results.omitted)
    assert "ceiling" not in set(results.tables["comparison"].model)


@pytest.mark.slow
def test_unlabelled_stimuli_yield_hyperplanes_but_no_verdict(faces, tmp_path):
    unlabelled_set = psychexp.prepare_stimuli(faces.folder, tmp_path / "set", finished="linear")
    study = psychexp.init(tmp_path / "study", unlabelled_set.folder)
    trials = simulate_trial_log(faces).drop(columns="label")
    results = import_and_analyze(study, trials, report=True)
    assert results.summary["verdict"]["best"] == []
    assert "true labels" in results.summary["verdict"]["sentence"]
    assert len(results.tables["distances"]) == 4 * 4 * 48  # subjects × models × stimuli


def test_exclusions_table_counts_trials_and_subjects(study, faces):
    trials = simulate_trial_log(faces)
    update_settings(study / "analysis.toml", exclude={"rt_min_s": 0.5, "subjects": ["s3"]})
    results = import_and_analyze(study, trials, only="behaviour")
    exclusions = results.tables["exclusions"].set_index("rule")
    assert exclusions.trials["RT too short"] == (trials.rt < 0.5).sum()
    listed_trial_count = len(trials.query("subject == 's3' and rt >= 0.5"))
    assert exclusions.loc["listed in analysis.toml"].tolist() == [listed_trial_count, 1]
    update_settings(study / "analysis.toml", exclude={"min_accuracy": 1.0})
    assert "Every trial is excluded" in psychexp.analyze(study).omitted["published"]


def test_corrupt_session_is_reported_and_previous_results_are_preserved(simulated):
    psychexp.analyze(simulated, "behaviour", report=False)
    user_file = simulated / "results/tables/custom.csv"
    user_file.write_text("user data")
    trials_path = simulated / "results/tables/trials.csv"
    original_trials = trials_path.read_bytes()
    session_path = min((simulated / "sessions").iterdir())
    session_path.write_bytes(session_path.read_bytes().replace(b'"rt":0.', b'"rt":1.', 1))

    with pytest.raises(UserError, match=session_path.name):
        psychexp.analyze(simulated)
    assert trials_path.read_bytes() == original_trials

    update_settings(simulated / "analysis.toml", skip_damaged=True)
    assert session_path.name in psychexp.analyze(simulated, "behaviour", report=False).problems[0]
    assert user_file.read_text() == "user data"


def test_stimuli_that_differ_from_those_presented_are_rejected(simulated):
    shutil.rmtree(simulated / "stimuli")
    psychexp.generate_stimuli(simulated / "stimuli", 48, seed=9)
    with pytest.raises(UserError, match="other images"):
        psychexp.analyze(simulated)


@pytest.mark.slow
@pytest.mark.usefixtures("placeholder_figures")
def test_morph_levels_equal_hyperplane_distances_and_yield_thresholds(generated, tmp_path):
    source_study = psychexp.init(tmp_path / "source", generated.folder)
    morphs = psychexp.morph_stimuli(
        source_study, "prototype", tmp_path / "morphs", faces=4, steps=7
    )
    assert len(morphs.pixels) == 36
    source_pixels = flatten_pixels(generated)
    mean_pixels = source_pixels.mean(axis=0)
    source_features = normalize(source_pixels - mean_pixels)
    morph_features = normalize(flatten_pixels(morphs) - mean_pixels)
    # The generated labels alternate between female and male.
    female_mean = source_features[::2].mean(axis=0)
    male_mean = source_features[1::2].mean(axis=0)
    distances = compute_prototype_distances(morph_features, male_mean, female_mean)
    np.testing.assert_allclose(distances, morphs.manifest.level, atol=0.01)

    study = psychexp.init(tmp_path / "study", morphs.folder)
    update_settings(study / "analysis.toml", comparison=PIXELS_ONLY)
    psychexp.simulate(study, "prototype", 6, noise=0.6, bias=0)
    tables = psychexp.analyze(study).tables
    group_row = tables["thresholds"].iloc[0]
    assert group_row.threshold_low < group_row.threshold < group_row.threshold_high
    assert abs(group_row.threshold) < 0.15 * morphs.manifest.level.max()
    assert tables["disagreement"].low.item() > 0.5


def test_sustain_classifies_held_out_london_faces(london, tmp_path):
    study = psychexp.init(tmp_path / "study", london.folder)
    update_settings(study / "analysis.toml", comparison=PIXELS_ONLY)
    psychexp.simulate(study, "guess", 2)
    summary = psychexp.analyze(study, "sustain", report=False).summary
    assert summary["sustain"]["held_out_accuracy"] >= 0.7


@pytest.mark.slow
def test_real_ratings_correlate_with_held_out_distance(tmp_path):
    omi_directory = require_shared_path("data/omi")
    ratings_path = omi_directory / "gender_ratings.csv"
    stimuli = psychexp.prepare_stimuli(omi_directory / "images", tmp_path / "set", finished="srgb")
    study = psychexp.init(tmp_path / "study", stimuli.folder)
    psychexp.import_logs(study, ratings_path, pooled=True, midpoint=50)
    update_settings(study / "analysis.toml", published={"single_folds": 2, "k_grid": [1]})
    distances = psychexp.analyze(study, "published", report=False).tables["distances"]
    svm_distances = distances.query("model == 'svm'").set_index("stimulus").distance_held_out
    ratings = pd.read_csv(ratings_path, dtype={"stimulus": str})
    p_above_midpoint = (ratings.rating > 50).groupby(ratings.stimulus).mean()
    assert svm_distances.corr(p_above_midpoint, "spearman") >= 0.72
