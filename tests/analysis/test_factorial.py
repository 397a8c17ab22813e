"""The factorial analysis: its primary tests, families, plans, fields and sentences."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.error_rates import EFFECT_CASES, NULL_CASES, make_analysis, measure_rates
from support.factorial_studies import Scenario, add_ages, simulate_study
from support.fake_lab import update_settings
from support.shared_data import REPOSITORY_ROOT

import psychexp
from psychexp.errors import UserError
from psychexp.protocol.columns import TRIAL_COLUMN_DEFAULTS
from psychexp.stats.crossed import CrossedSample, estimate_cell_means
from psychexp.stats.medians import linearize_medians

pytestmark = pytest.mark.usefixtures("few_reliability_splits", "single_mixed_model")

# The arguments are the within factors, the between factor and the score files. The ANOVA of each
# file is written to that path with ".anova" appended.
AFEX_SCRIPT = """suppressMessages(library(afex)); a <- commandArgs(TRUE)
within <- strsplit(a[1], ",")[[1]]
between <- if (a[2] == "none") NULL else a[2]
for (path in a[-(1:2)]) {
fit <- aov_ez("subject", "score", read.csv(path), within = within, between = between)
table <- anova(fit, es = "pes")
table$epsilon <- table$`num Df` / anova(fit, correction = "none")$`num Df`
write.csv(table, paste0(path, ".anova"))
}"""


def analyze_trials(directory, trials, report=False, **settings):
    directory.mkdir(exist_ok=True)
    trials.to_csv(directory / "log.csv", index=False)
    conditions = [name for name in trials if name not in TRIAL_COLUMN_DEFAULTS]
    psychexp.import_logs(directory / "study", directory / "log.csv", keep=conditions, say=len)
    update_settings(directory / "study/analysis.toml", contrasts=settings)
    return psychexp.analyze(directory / "study", "behaviour", report=report)


def simulate_trials(seed=0, **scenario):
    return simulate_study(Scenario(**scenario), np.random.default_rng(seed))


def add_size_and_tilt(trials):
    """Return `trials` with two further crossed factors, which are properties of the stimuli."""
    stimulus_indices = trials.stimulus.str.removeprefix("image").astype(int)
    sizes = np.where(stimulus_indices % 2, "x", "y")
    tilts = np.where(stimulus_indices % 4 < 2, "p", "q")
    return trials.assign(size=sizes, tilt=tilts)


def get_primary_row(hypotheses, factor, measure):
    rows = [row for hypothesis in hypotheses for row in hypothesis.contrast_rows]
    (row,) = [row for row in rows if (row["factor"], row["measure"]) == (factor, measure)]
    return row


@pytest.mark.parametrize(
    "name",
    [
        "60 against 15 trials, d′ 3.5",
        "18 trials; the criterion shifts by 0.8",
        "A second factor moves the criterion by ±0.5 at one level",
        "Slow trials are 43% of one level and 57% of the other",
        "Stimulus SD 1 against 0.3",
        "6 subjects, untidy",
        "8 stimuli, 4 at each level",
        "Three levels, without sphericity",
        "One cell of a 2 × 2 is empty",
        "Slope on a rating of the stimuli",
    ],
)
@pytest.mark.slow
def test_false_alarm_rate_is_nominal(name):
    study_count = 60
    rates = measure_rates(NULL_CASES[name], study_count)
    limit = stats.binom.ppf(0.999, study_count, 0.05) / study_count
    assert rates.primary.max() <= limit
    assert rates.covered.min() >= 1 - limit - 1e-9


def test_power_is_near_that_of_the_valid_by_subject_test():
    rates = measure_rates(EFFECT_CASES["12 subjects"], 100)
    assert (rates.by_subject > 0.5).all()
    assert (rates.primary >= 0.9 * rates.by_subject).all()
    assert rates.covered.min() >= 0.9


@given(st.integers(0, 1000), st.integers(3, 9), st.integers(3, 9))
def test_balanced_variance_equals_the_mean_squares(seed, subject_count, stimulus_count):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(subject_count, stimulus_count)) + rng.normal(size=stimulus_count)
    subject, stimulus = np.indices(values.shape).reshape(2, -1)
    fit = estimate_cell_means(CrossedSample(subject, stimulus, 0 * subject), values.ravel())
    residuals = values - values.mean(axis=0) - values.mean(axis=1)[:, None] + values.mean()
    error_ms = (residuals**2).sum() / ((subject_count - 1) * (stimulus_count - 1))
    stimulus_ms = subject_count * values.mean(axis=0).var(ddof=1)
    assert fit.subject_covariance.item() == pytest.approx(stats.sem(values.mean(axis=1)) ** 2)
    assert fit.stimulus_covariance.item() == pytest.approx((stimulus_ms - error_ms) / values.size)


def test_corrected_median_subtracts_the_bootstrap_bias():
    rng = np.random.default_rng(0)
    for count in (7, 8):
        values = rng.exponential(size=count)
        bootstrap_mean = np.median(rng.choice(values, (200_000, count)), axis=1).mean()
        actual = linearize_medians(np.zeros(count), np.zeros(count), values).mean()
        assert actual == pytest.approx(2 * np.median(values) - bootstrap_mean, abs=0.005)


@pytest.mark.parametrize("between", ["none", "group"])
@pytest.mark.slow
def test_by_subject_anova_equals_afex(tmp_path, between):
    check_command = ["Rscript", "--default-packages=base", "-e", 'find.package("afex")']
    if not shutil.which("Rscript") or subprocess.run(check_command, capture_output=True).returncode:
        pytest.skip("needs R with afex")
    if between == "group":
        trials = simulate_trials(
            subject_count=14, stimulus_counts=(9, 9, 9), has_groups=True, subject_slope_sd=1
        )
        within = ["view"]
    else:
        trials = simulate_trials(subject_count=9, stimulus_counts=(24, 24), effect=0.4)
        trials = add_size_and_tilt(trials)
        within = ["view", "size", "tilt"]
    anova = analyze_trials(tmp_path, trials).tables["anova"].query("method == 'by_subject'")
    keys = ["subject", *within]
    if between != "none":
        keys.append(between)
    counts = trials.assign(y=trials.response == "dog").groupby([*keys, "label"]).y
    rates = counts.sum().clip(0.5, counts.size() - 0.5) / counts.size()
    z = rates.map(stats.norm.ppf).unstack()
    scores = {
        "d_prime": z.dog - z.cat,
        "rt": trials[trials.label == trials.response].groupby(keys).rt.mean(),
    }
    for measure, score in scores.items():
        score.rename("score").to_csv(tmp_path / measure)
    command = ["Rscript", "-e", AFEX_SCRIPT, ",".join(within), between, *scores]
    subprocess.run(command, cwd=tmp_path, check=True)
    for measure in scores:
        expected = pd.read_csv(tmp_path / f"{measure}.anova", index_col=0)
        actual = anova[anova.measure == measure]
        actual.index = [frozenset(effect.split(" × ")) for effect in actual.effect]
        assert len(expected) == (3 if between == "group" else 7)
        for effect, row in expected.iterrows():
            (actual_values,) = actual.loc[
                actual.index == frozenset(effect.split(":")),
                ["F", "df1", "df2", "epsilon", "p", "partial_eta_squared"],
            ].to_numpy()
            assert actual_values == pytest.approx(
                row[["F", "num Df", "den Df", "epsilon", "Pr(>F)", "pes"]].to_numpy(), rel=1e-6
            )


def test_four_factors_give_every_interaction_with_one_primary_test(tmp_path):
    trials = simulate_trials(subject_count=12, stimulus_counts=(16, 16), has_groups=True)
    trials = add_size_and_tilt(trials)
    hypotheses = make_analysis(trials).run_tests()
    effect_counts = (
        pd.Series([hypothesis.measure for hypothesis in hypotheses]).value_counts().to_dict()
    )
    assert effect_counts == {
        "d_prime": 15,
        "criterion": 15,
        "accuracy": 31,
        "rt": 31,
        "confidence": 31,
    }
    for hypothesis in hypotheses:
        (row,) = hypothesis.contrast_rows
        assert hypothesis.omnibus_row["F"] == pytest.approx(row["t"] ** 2)
        assert hypothesis.omnibus_row["p_holm"] == pytest.approx(row["p_holm"])


def test_an_extra_column_leaves_the_planned_result_unchanged():
    trials = simulate_trials(effect=0.3)
    plan = [{"effect": "view"}]
    expected = get_primary_row(make_analysis(trials, planned=plan).run_tests(), "view", "d_prime")
    hands = np.where(trials.subject.str[-1].isin(["0", "1"]), "left", "right")
    hypotheses = make_analysis(trials.assign(hand=hands), planned=plan).run_tests()
    actual = get_primary_row(hypotheses, "view", "d_prime")
    assert actual["p_holm"] == expected["p_holm"] == pytest.approx(expected["p"])
    assert not get_primary_row(hypotheses, "view × hand", "d_prime")["planned"]


def test_a_manifest_column_leaves_the_protocols_factor_unchanged(faces, tmp_path):
    study = psychexp.init(tmp_path / "study", faces.folder, "inversion", seed=1, say=len)
    psychexp.simulate(study, "prototype", 6)

    def get_planned_rows():
        table = psychexp.analyze(study, "behaviour", report=False).tables["anova"]
        return table.query("planned").reset_index(drop=True), set(table.effect)

    expected, _ = get_planned_rows()
    manifest = pd.read_csv(study / "stimuli/manifest.csv")
    manifest.assign(glasses=np.resize(["yes", "yes", "no", "no"], 48)).to_csv(
        study / "stimuli/manifest.csv", index=False
    )
    update_settings(study / "stimuli/set.toml", conditions=["glasses"])
    actual, effects = get_planned_rows()
    assert set(expected.effect) == {"orientation"}
    assert "orientation × glasses" in effects
    pd.testing.assert_frame_equal(actual.drop(columns="note"), expected.drop(columns="note"))


def test_planned_weights_come_first_and_equal_a_one_sample_test(tmp_path):
    trials = simulate_trials(subject_count=8, stimulus_counts=(10, 10, 10), effect=2).drop(
        columns="stimulus"
    )
    plan = [
        {
            "effect": "view",
            "measure": "confidence",
            "weights": {"view": {"a": -1, "b": -1, "c": 2}},
            "name": "last",
        },
        {"effect": "view"},
    ]
    results = analyze_trials(tmp_path, trials, planned=plan)
    first_row = results.tables["contrasts"].iloc[0]
    means = trials.groupby(["subject", "view"]).confidence.mean().unstack()
    expected = stats.ttest_1samp(means @ [-1, -1, 2], 0)
    assert (first_row["name"], first_row.primary, first_row.planned) == ("last", True, True)
    assert [first_row.t, first_row.df, first_row.p_holm] == pytest.approx(
        [expected.statistic, 7, expected.pvalue]
    )
    findings = results.summary["contrasts"]["findings"]
    assert [finding["measure"] for finding in findings] == ["confidence", *["d_prime"] * 4]
    assert "view (−1 × a −1 × b +2 × c)" in findings[0]["claim"]
    assert "F(" in findings[1]["sentence"]
    primary = results.tables["contrasts"].query("primary")
    assert not primary.duplicated(["factor", "level", "reference", "measure"]).any()
    assert (results.tables["anova"].groupby(["effect", "measure"]).primary.sum() == 1).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"planned": [{"effect": "veiw"}]}, "names veiw"),
        ({"planned": [{"effect": "view", "weights": {"view": {"a": 1, "b": 1}}}]}, "sum to 0"),
        ({"planned": [{"effect": "view", "weights": {"view": {"a": 1, "z": -1}}}]}, "level 'z'"),
        ({"equivalence_bounds": {"rt": 20}}, "seconds"),
        ({"covariates": ["view"]}, "not numbers"),
    ],
)
def test_invalid_plan_is_rejected(settings, message):
    with pytest.raises(UserError, match=message):
        make_analysis(simulate_trials(subject_count=3), **settings).run_tests()


def test_no_difference_is_claimed_only_by_an_equivalence_test(tmp_path):
    trials = simulate_trials(subject_count=20)
    bounds = {"d_prime": 0.5, "rt": 0.001}
    results = analyze_trials(tmp_path, trials, equivalence_bounds=bounds, factors=["view"])
    sentences = results.tables["sentences"].query("factor == 'view'").set_index("measure").sentence
    assert "was equivalent for view “b” and “a”, within ±0.50" in sentences["d_prime"]
    assert "inconclusive" in sentences["rt"]
    assert "correct RT" in sentences["rt"]
    row = results.tables["contrasts"].query("primary and measure == 'd_prime'").iloc[0]
    margin = row.se * stats.t.isf(row.p_equivalence, row.df)
    assert abs(row.difference) + margin == pytest.approx(0.5)
    (chance,) = results.tables["chance"].query("factor == '(all)'").itertuples()
    assert 0 < chance.low < 1.6 < chance.high


def test_true_category_is_a_factor_for_correct_rt():
    trials = simulate_trials().drop(columns=["stimulus", "view"])
    row = get_primary_row(make_analysis(trials).run_tests(), "label", "rt")
    means = trials[trials.label == trials.response].groupby(["label", "subject"]).rt.mean()
    assert row["t"] == pytest.approx(stats.ttest_rel(means["dog"], means["cat"]).statistic)


def test_numeric_covariate_gets_the_least_squares_slope(tmp_path):
    trials = add_ages(simulate_trials(subject_count=20), np.random.default_rng(1)).drop(
        columns="view"
    )
    trials["rt"] = (trials.rt + 0.02 * trials.age.astype(float)).round(4)
    results = analyze_trials(tmp_path, trials)
    row = results.tables["slopes"].set_index("measure").loc["rt"]
    correct_trials = trials[trials.label == trials.response].astype({"age": float})
    means = (
        correct_trials.groupby(["subject", "label"])[["age", "rt"]].mean().groupby("subject").mean()
    )
    assert row.slope == pytest.approx(stats.linregress(means.age, means.rt).slope)
    assert 0 < row.low < 0.02 < row.high
    assert "mean correct RT rose with age" in " ".join(results.tables["sentences"].sentence)


@pytest.mark.slow
@pytest.mark.usefixtures("placeholder_figures")
def test_participant_fields_reach_the_tests_subjects_and_methods(tmp_path):
    study = shutil.copytree(
        REPOSITORY_ROOT / "tests/fixtures/format-1-designs/factors", tmp_path / "study"
    )
    update_settings(study / "analysis.toml", exclude={"below_chance": False})
    results = psychexp.analyze(study, "behaviour")
    subjects = results.tables["subjects"].set_index("subject")
    assert subjects.loc["002", ["age", "hand"]].tolist() == ["21", "right"]
    assert not results.tables["anova"].query("effect == 'hand'").planned.any()
    assert "hand" in set(results.tables["anova"].effect)
    assert set(results.tables["slopes"].covariate) == {"age"}
    page = (study / "results/report.html").read_text(encoding="utf-8")
    assert "mean age of the 4 included participants who gave it was 21.5" in page
    assert "hand was left (2) or right (2)" in page
    assert "<th>age</th>" not in page


def test_further_factor_never_makes_the_stimuli_fixed(tmp_path):
    trials = add_size_and_tilt(simulate_trials(stimulus_counts=(4, 4), repeats=4))
    contrasts = analyze_trials(tmp_path, trials).tables["contrasts"]
    primary_rows = contrasts[contrasts.primary & contrasts.p.notna()]
    assert {"view", "size", "tilt"} <= set(primary_rows.factor)
    assert (primary_rows.random_effects != "subjects").all()
