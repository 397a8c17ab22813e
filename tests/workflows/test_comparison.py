"""The model comparison, through the public API."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from support import reference_observers as reference
from support.fake_lab import update_settings
from support.figure_placeholders import use_placeholder_figures
from support.shared_data import require_shared_path

import psychexp

pytestmark = pytest.mark.slow

LABELS = np.tile([-1.0, 1.0], 100)
FAST_SETTINGS = {"models": ["svm", "prototype"], "representations": ["pixels"], "repeats": 10}


def test_prototype_on_whitened_london_faces_is_recovered(london, tmp_path):
    study = psychexp.init(tmp_path / "study", london.folder)
    update_settings(
        study / "analysis.toml", comparison={"representations": ["pixels", "whitened", "gabor"]}
    )
    psychexp.import_logs(study, require_shared_path("cases/verdict/whitened_prototype.csv"))

    results = psychexp.analyze(study, "comparison", report=False)

    verdict = results.summary["verdict"]
    assert verdict["families"] == ["similarity"]
    assert verdict["representations"] == ["whitened"]
    assert "prototype" in verdict["best"]
    assert len(results.tables["comparison"]) == 7 * 3 + 2  # with attention and the ceiling
    assert results.tables["population"].family[0] == "similarity"
    # With 102 stimuli, the fitted predictor has a positive gain below the generating rule's.
    assert 0 < verdict["predictable_low"] < verdict["predictable"] < verdict["gap_closed"]


@pytest.fixture(scope="module")
def two_view_study(generated, tmp_path_factory):
    """Return the trials and the results of a study with two conditions.

    Front views follow the prototype rule, except for one outlying stimulus. Side views depend only
    on the true label and a bias.
    """
    rng = np.random.default_rng(0)
    features = reference.encode_pixels(generated.pixels)
    tables = []
    for subject_index in range(14):
        front_evidence = reference.compute_held_out_evidence(
            reference.prototype, features, LABELS, rng
        )
        front_evidence[6] = 4  # labelled female, but every subject responds male
        side_bias = 1 if subject_index % 2 else -1
        side_evidence = 0.5 * LABELS + side_bias
        for view, evidence in {"front": front_evidence, "side": side_evidence}.items():
            responses = np.where(evidence + 0.7 * rng.normal(size=200) > 0, "male", "female")
            columns = {"subject": subject_index, "view": view, "response": responses}
            tables.append(generated.manifest[["stimulus"]].assign(**columns))
    trials = pd.concat(tables)

    study = psychexp.init(tmp_path_factory.mktemp("views") / "study", generated.folder)
    trials.to_csv(study / "log.csv", index=False)
    psychexp.import_logs(study, study / "log.csv", keep="view")
    update_settings(study / "analysis.toml", comparison=FAST_SETTINGS)
    with use_placeholder_figures():
        return trials, psychexp.analyze(study, "comparison")


def test_each_condition_level_has_a_separate_verdict(two_view_study):
    _, results = two_view_study
    table = results.tables["comparison_by_condition"].set_index("level")
    assert "prototype" in table.best["front"]
    assert table.outcome["side"] == "baseline"


def test_baseline_has_a_bias_per_subject_and_condition_level(two_view_study):
    trials, results = two_view_study
    design = pd.get_dummies(trials.subject.astype(str) + trials.view, dtype=float)
    design["label"] = np.resize([-1, 1], len(trials))
    oracle = LogisticRegression(alpha=0.04, fit_intercept=False, tol=1e-8)
    oracle.fit(design, trials.response)
    expected = -log_loss(trials.response, oracle.predict_proba(design))
    row = results.tables["comparison"].iloc[0]
    assert row.log_likelihood - row.gain == pytest.approx(expected, abs=1e-4)


def test_outlying_stimulus_ranks_first_among_disputed_stimuli(two_view_study):
    _, results = two_view_study
    assert results.tables["disputed_faces"].stimulus[0] == "synthetic-007"
    assert next(iter(results.pictures["disputed_faces"])).startswith("synthetic-007")


def test_shares_and_subject_rules_are_empty_when_no_candidate_fits(generated, tmp_path):
    rng = np.random.default_rng(0)
    features = reference.encode_pixels(generated.pixels)
    rule_values = reference.compute_held_out_evidence(reference.prototype, features, LABELS, rng)
    evidence = rule_values + 1.3 * rng.normal(size=200)  # unexplained stimulus effects
    responses = np.where(evidence + 0.7 * rng.normal(size=(12, 200)) > 0, "male", "female")
    log = pd.DataFrame(responses, columns=generated.manifest.stimulus).rename_axis("subject")
    log.stack().rename("response").to_csv(tmp_path / "log.csv")
    study = psychexp.init(tmp_path / "study", generated.folder)
    psychexp.import_logs(study, tmp_path / "log.csv")
    update_settings(study / "analysis.toml", comparison=FAST_SETTINGS)

    results = psychexp.analyze(study, "comparison")

    assert results.summary["verdict"]["outcome"] == "none"
    shares = pd.read_csv(next(study.rglob("population.csv")))
    assert shares.family.tolist() == ["boundary", "similarity"]
    assert shares[["share", "low", "high"]].isna().all(axis=None)
    subject_table = pd.read_csv(next(study.rglob("comparison_by_subject.csv")))
    assert subject_table[["likeliest", "best", "family", "p_svm"]].isna().all(axis=None)
    assert (subject_table.prototype > 0).all()
    figure_names = {path.stem for path in study.rglob("*.png")}
    assert "comparison" in figure_names
    assert not figure_names & {"population", "comparison_by_subject"}
    assert "random-effects" not in next(study.rglob("report.html")).read_text(encoding="utf-8")
