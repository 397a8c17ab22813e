"""The prediction tables of ridge hyperplanes, for simulated observers who use known features."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from support.fake_lab import update_settings

import psychexp
from psychexp.analysis.hyperplanes.sources import select_by_correlation
from psychexp.report.sections import diffusion, prediction


def analyze_observers(stimuli, directory, normals, parts=("comparison",), **import_options):
    """Return the log and the results of observers with `normals` on the representation `traits`.

    Each sees a random 90% of the stimuli. An observer with a normal of 0 always answers "male".
    """
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(len(stimuli), 2))
    logs = []
    for index, normal in enumerate(normals):
        evidence = traits @ normal + rng.normal(0, 0.6, len(traits)) * np.any(normal)
        trials = stimuli.manifest[["stimulus", "label"]].assign(
            subject=f"s{index}",
            response=np.where(evidence >= 0, "male", "female"),
            rt=(0.4 + np.exp(rng.normal(-abs(evidence), 0.3))).round(4),
        )
        logs.append(trials.sample(frac=0.9, random_state=rng))
    log = pd.concat(logs, ignore_index=True)
    study = psychexp.init(directory / "study", stimuli.folder, seed=1)
    log.to_csv(study / "log.csv", index=False)
    psychexp.import_logs(study, study / "log.csv", **import_options)
    update_settings(
        study / "analysis.toml",
        comparison={
            "models": ["prototype"],
            "representations": ["pixels"],
            "bootstrap": 100,
            "repeats": 1,
        },
        published={"c_grid": [1], "k_grid": [2], "folds": 2, "single_folds": 2},
        exclude={"below_chance": False, "one_answer": False},
    )
    representations = {"traits": traits}
    return log, psychexp.analyze(study, parts, report=False, representations=representations)


@pytest.fixture(scope="module")
def shared_rule(faces, tmp_path_factory):
    """Return the log and the results of four observers with one rule, and one with one answer."""
    normals = [[1, 1]] * 4 + [[0, 0]]
    directory = tmp_path_factory.mktemp("shared")
    return analyze_observers(faces, directory, normals, ["comparison", "diffusion"])


def test_generating_representation_is_selected_and_predicts_choice_and_rt(shared_rule):
    tables = shared_rule[1].tables
    rows = tables["prediction"].query("model == 'shrunk' and within == 'male'")
    rows = rows.set_index(["representation", "measure"])
    assert rows.low["pixels", "choice_auc"] < 0.5 < rows.low["best in fold", "choice_auc"]
    assert rows["mean"]["best in fold", "log_rt_r"] < -0.1
    assert "pixels" not in set(tables["prediction_representations"].representation)
    assert (rows.subjects == 4).all()  # the subject with one answer has no score


def test_diffusion_takes_and_records_the_selected_representation(shared_rule):
    results = shared_rule[1]
    selections = results.tables["diffusion_representations"].query("model == 'shrunk hyperplane'")
    assert selections.folds.sum() == 10
    assert "pixels" not in set(selections.representation)
    rows = results.tables["diffusion"].set_index(["model", "measure"])
    assert rows["mean"]["shrunk hyperplane", "drift_slope"] > 1
    assert selections.representation.iloc[0] in next(diffusion.describe_methods(results))


def test_references_match_scikit_learn_and_scipy(shared_rule):
    log, results = shared_rule
    log = log.assign(is_male=log.response == "male", log_rt=np.log(log.rt))
    log["log_rt"] -= log.groupby("subject").log_rt.transform("mean")
    other_means = log[log.subject != "s0"].groupby("stimulus")[["is_male", "log_rt"]].mean()
    own = log[log.subject == "s0"].join(other_means.add_suffix("_others"), "stimulus")
    table = results.tables["prediction_by_subject"]
    rows = table.query("subject == 's0' and model == 'group' and within == ''").set_index("measure")
    assert rows.baseline["choice_auc"] == pytest.approx(
        balanced_accuracy_score(own.response, own.label)
    )
    assert rows.other_subjects["choice_auc"] == pytest.approx(
        roc_auc_score(own.is_male, own.is_male_others)
    )
    assert rows.other_subjects["log_rt_r"] == pytest.approx(
        -stats.pearsonr(own.log_rt, own.log_rt_others).statistic
    )


def test_report_attributes_a_shared_rule_to_the_group(shared_rule):
    assert "no evidence about any individual's rule" in prediction.describe_own_part(shared_rule[1])


def test_report_credits_the_own_parts_of_different_rules(faces, tmp_path):
    _, results = analyze_observers(faces, tmp_path, [[1, 1], [1, -1]] * 3)
    assert "own choices improve the prediction" in prediction.describe_own_part(results)


def test_single_subject_has_no_group_and_no_other_subjects(faces, tmp_path):
    _, results = analyze_observers(faces, tmp_path, [[1, 1]])
    table = results.tables["prediction"]
    assert set(table.trained_on) == {"labels", "responses"}
    assert set(table.representation) == {"pixels", "traits", "all combined", "best in fold"}
    assert table.other_subjects.isna().all()
    assert prediction.describe_own_part(results) == ""


def test_rule_representation_is_selected_within_labels_and_without_the_test_fold():
    labels = np.tile([-1, 1], 20)
    folds = np.arange(40) // 20
    first, second = np.random.default_rng(0).normal(size=(2, 40))
    proportions = 0.5 + 0.3 * labels + 0.05 * np.where(folds == 0, first, second)
    values = np.array([labels + 0.01 * np.sin(np.arange(40)), first, second])
    assert select_by_correlation(values, proportions, labels, folds).tolist() == [2, 1]
