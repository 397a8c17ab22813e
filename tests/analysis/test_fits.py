"""The M-ratio, the diffusion fits and errors to criterion, in simulated studies."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support.fit_claims import fit_diffusion_study
from support.fit_studies import CATEGORIES, simulate_diffusion, simulate_learning, simulate_ratings

import psychexp
from psychexp.stats.censoring import CensoredCounts

pytestmark = pytest.mark.usefixtures("few_reliability_splits", "single_mixed_model")


def analyze_log(tmp_path, trials, keep=()):
    trials.to_csv(tmp_path / "log.csv", index=False)
    study = psychexp.init(tmp_path / "study", categories=CATEGORIES)
    psychexp.import_logs(study, tmp_path / "log.csv", keep=list(keep))
    return psychexp.analyze(study, only="behaviour", report=False)


def test_pooling_difficulty_levels_does_not_inflate_the_m_ratio(tmp_path):
    trials = simulate_ratings(np.random.default_rng(0), [0.3, 3], 600, 0.6, subject_count=8)
    results = analyze_log(tmp_path, trials, ["difficulty"])
    assert results.summary["m_ratio_median"] == pytest.approx(0.6, abs=0.1)
    cells = results.tables["metacognition_by_condition"].set_index(["subject", "cell"])
    errors = (trials.label != trials.response).groupby([trials.subject, trials.difficulty]).sum()
    assert cells.errors.sort_index().tolist() == errors.tolist()


def test_difficulty_with_many_numeric_levels_is_split_where_accuracy_changes(tmp_path):
    d_primes = [3] * 8 + [0.5] * 4
    trials = simulate_ratings(np.random.default_rng(0), d_primes, 60, 0.6, subject_count=8)
    results = analyze_log(tmp_path, trials, ["difficulty"])
    assert results.summary["m_ratio_median"] == pytest.approx(0.6, abs=0.1)
    cells = results.tables["metacognition_by_condition"].cell
    assert set(cells) == {"difficulty 0 to 7", "difficulty 8 to 11"}


def test_subject_with_too_few_errors_has_no_meta_d(tmp_path):
    trials = simulate_ratings(np.random.default_rng(0), [1.5], 100, subject_count=4)
    for error_count in range(4):
        rows = trials.index[trials.subject == f"s{error_count}"]
        trials.loc[rows, "response"] = trials.label[rows]
        errors = rows[:error_count]
        trials.loc[errors, "response"] = trials.label[errors].map({"a": "b", "b": "a"})
    table = analyze_log(tmp_path, trials).tables["metacognition"].set_index("subject").sort_index()
    assert table.meta_d.notna().tolist() == [False, False, False, True]
    assert table.m_ratio.notna().tolist() == [False, False, False, True]
    assert table.roc_area.notna().all()


def test_condition_without_an_effect_is_pooled_when_its_cells_are_small(tmp_path):
    trials = simulate_ratings(np.random.default_rng(0), [1.5] * 8, 15, subject_count=8)
    results = analyze_log(tmp_path, trials, ["difficulty"])
    assert results.tables["metacognition"].m_ratio.notna().all()


def test_no_m_ratio_is_given_when_difficulty_levels_are_too_small_to_fit(tmp_path):
    trials = simulate_ratings(np.random.default_rng(0), [0.3, 3] * 4, 15, subject_count=8)
    results = analyze_log(tmp_path, trials, ["difficulty"])
    assert results.tables["metacognition"].m_ratio.isna().all()
    assert "split by difficulty" in results.omitted["M-ratio of 8 subject(s)"]


def test_diffusion_fits_are_by_condition_and_robust_to_fast_guesses():
    rng = np.random.default_rng(0)
    trials, distance = simulate_diffusion(rng, 0.12, (0.35, 0.55), subject_count=4)
    tables = fit_diffusion_study(trials, {"true": distance}).tables
    means = tables["diffusion"].pivot(index="cell", columns="measure", values="mean")
    assert means.non_decision_s.to_dict() == pytest.approx(
        {"mask 0": 0.35, "mask 1": 0.55}, abs=0.06
    )
    assert means.guess_rate.tolist() == pytest.approx([0.12, 0.12], abs=0.04)
    assert tables["diffusion_by_subject"].converged.all()


def test_random_distance_has_no_held_out_gain():
    rng = np.random.default_rng(1)
    trials, distance = simulate_diffusion(rng, subject_count=4, image_count=100, repeats=1)
    distances = {f"random {index}": rng.normal(size=100) for index in range(4)}
    table = fit_diffusion_study(trials, distances | {"true": distance}).tables["diffusion"]
    gains = table.query("measure == 'gain'").set_index("model")
    assert gains["mean"].drop("true").mean() < 0 < gains.low["true"]
    assert (gains.low.drop("true") < 0).all()


def test_diffusion_parameter_on_its_limit_is_flagged():
    trials, distance = simulate_diffusion(np.random.default_rng(0), subject_count=2)
    # These RTs are too early for any positive non-decision time.
    trials.loc[trials.subject == "s0", "rt"] = np.linspace(0.001, 2, 160) ** 3
    results = fit_diffusion_study(trials, {"true": distance})
    at_limit = results.tables["diffusion_by_subject"].set_index("subject").at_limit
    assert "non_decision_s" in at_limit["s0"]
    assert at_limit["s1"] == ""
    assert "on a limit, which is then no estimate: s0." in results.problems[0]


def test_logs_that_end_on_another_criterion_give_every_subjects_errors(tmp_path):
    trials = simulate_learning(np.random.default_rng(0), (4, 7), (8, 8), criterion=(1, 0.85))
    results = analyze_log(tmp_path, trials, ["block", "group"])
    expected = (trials.label != trials.response).groupby(trials.group).sum() / 8
    means = results.tables["criterion"].query("measure == 'errors'")
    assert means["mean"].tolist() == pytest.approx(expected.tolist())
    assert "inferred" in results.summary["learning"]["sentence"]


def test_criterion_estimates_are_missing_when_no_subject_met_the_criterion(tmp_path):
    trials = simulate_learning(np.random.default_rng(0), (9, 12), (6, 6), max_blocks=3)
    results = analyze_log(tmp_path, trials, ["block", "group"])
    assert results.tables["criterion"][["mean", "low", "high"]].isna().all(axis=None)
    assert results.tables["criterion_differences"].empty
    assert "Mean errors" not in results.summary["learning"]["sentence"]


def test_censored_mean_is_lower_bound_and_miss_is_not_an_early_stop(tmp_path):
    trials = simulate_learning(np.random.default_rng(0), (5,), (12,), max_blocks=9)
    is_miss = (trials.block == 1) & (trials.subject == "s3") & (trials.label != trials.response)
    trials.loc[is_miss, "response"] = ""
    results = analyze_log(tmp_path, trials, ["block"])
    row = results.tables["criterion"].set_index("measure").loc["errors"]
    assert 6 <= row.reached < row.subjects == 12
    assert row["mean"] == pytest.approx((trials.label != trials.response).sum() / 12)
    assert np.isnan(row.high)
    assert row.up_to_block == 9
    assert f"at least {row['mean']:.1f}" in results.summary["learning"]["sentence"]
    assert not any("Stopped early" in problem for problem in results.problems)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 8), st.booleans()), min_size=2, max_size=12))
def test_mean_blocks_are_the_area_under_scipys_kaplan_meier_curve(subjects):
    table = pd.DataFrame(subjects, columns=["blocks", "reached"])
    counts = np.where(np.arange(8) < table.blocks.to_numpy()[:, None], 1, np.nan)
    group = CensoredCounts(counts, table.reached.to_numpy())
    horizon = min(group.find_horizon(), 8)
    survival = stats.ecdf(stats.CensoredData.right_censored(table.blocks, ~table.reached)).sf
    expected = survival.evaluate(np.arange(horizon)).sum()
    assert group.compute_pseudo_values(horizon).mean() == pytest.approx(expected)
