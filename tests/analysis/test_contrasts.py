"""The tests of conditions, against SciPy and lme4, and on irregular designs."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.condition_studies import simulate_view_study
from support.fake_lab import update_settings
from support.shared_data import load_oracle, require_shared_path

import psychexp
from psychexp.errors import UserError
from psychexp.stats.differences import adjust_p_holm
from psychexp.stats.mixed import RandomEffect, fit_probit

pytestmark = pytest.mark.slow


def analyze_trials(directory, trials, report=False, **contrast_settings):
    trials.to_csv(directory / "log.csv", index=False)
    standard_columns = ["subject", "stimulus", "label", "response", "rt"]
    conditions = [name for name in trials if name not in standard_columns]
    psychexp.import_logs(directory / "study", directory / "log.csv", keep=conditions, say=len)
    update_settings(directory / "study/analysis.toml", contrasts=contrast_settings)
    return psychexp.analyze(directory / "study", "behaviour", report=report)


def get_contrast_row(results, factor, measure, method):
    table = results.tables["contrasts"].set_index(["factor", "measure", "method"])
    return table.sort_index().loc[[(factor, measure, method)]].iloc[0]


def compute_d_primes(trials, *factors):
    """Return d′ by `factors` and subject, with rates of 0 and 1 corrected by half a trial."""
    keys = [trials[name] for name in (*factors, "subject", "label")]
    responses = (trials.response == "dog").groupby(keys)
    rates = responses.sum().clip(0.5, responses.size() - 0.5) / responses.size()
    z = pd.Series(stats.norm.ppf(rates), rates.index).unstack()
    return z.dog - z.cat


def assert_same_test(row, scipy_result):
    expected = [scipy_result.statistic, scipy_result.df, scipy_result.pvalue]
    expected += scipy_result.confidence_interval()
    assert row[["t", "df", "p", "low", "high"]].tolist() == pytest.approx(expected)


def simulate_view_by_size():
    """Return trials of 13 subjects, in which view has an effect of 1 at size 2 and none at 10."""
    rng = np.random.default_rng(0)
    tables = [
        simulate_view_study(rng, 13, 40, effect, shares_stimuli=True).assign(size=size)
        for size, effect in [(10, 0), (2, 1)]
    ]
    return pd.concat(tables, ignore_index=True)


@pytest.fixture(scope="module")
def crossed_study(tmp_path_factory):
    """The trials, results and results directory of a view × size × group study."""
    directory = tmp_path_factory.mktemp("crossed")
    trials = simulate_view_by_size()
    trials["group"] = np.where(trials.subject.str[1:].astype(int) < 5, "<old>", "young")
    level_names = {"view": {"b": "Blurred", "a": "$Clear$"}}
    results = analyze_trials(directory, trials, report=True, levels=level_names)
    return trials, results, directory / "study/results"


def test_paired_test_equals_scipy_on_cell_scores(tmp_path):
    trials = simulate_view_by_size()
    results = analyze_trials(tmp_path, trials)
    d_prime = compute_d_primes(trials, "size", "view")
    paired_row = get_contrast_row(results, "view", "d_prime", "paired")
    view_means = (d_prime[2] + d_prime[10]) / 2
    assert_same_test(paired_row, stats.ttest_rel(view_means["b"], view_means["a"]))
    assert paired_row.effect_size == pytest.approx(paired_row.t / 13**0.5)
    interaction = get_contrast_row(results, "view × size", "d_prime", "paired")
    assert interaction.level == "b × 10"  # numeric levels are sorted by value
    view_effects = [d_prime[size]["b"] - d_prime[size]["a"] for size in (10, 2)]
    assert_same_test(interaction, stats.ttest_rel(*view_effects))
    mixed_row = get_contrast_row(results, "view × size", "d_prime", "mixed")
    assert mixed_row.low < -1 < mixed_row.high < 0
    assert "pools trials over size" in get_contrast_row(results, "view", "d_prime", "mixed").note
    correct_trials = trials[trials.label == trials.response]
    rt = (
        correct_trials.groupby(["view", "subject", "size"])
        .rt.mean()
        .groupby(["view", "subject"])
        .mean()
    )
    assert_same_test(
        get_contrast_row(results, "view", "rt", "paired"), stats.ttest_rel(rt["b"], rt["a"])
    )


def test_group_tests_equal_welch_on_cell_scores(crossed_study):
    trials, results, _ = crossed_study
    d_prime = compute_d_primes(trials, "group", "view", "size")
    d_prime = d_prime.groupby(["group", "view", "subject"]).mean()
    groups = [d_prime[group] for group in ("young", "<old>")]
    means = [(group["a"] + group["b"]) / 2 for group in groups]
    between = get_contrast_row(results, "group", "d_prime", "between")
    assert_same_test(between, stats.ttest_ind(*means, equal_var=False))
    cohens_d = stats.ttest_ind(*means).statistic * (1 / 5 + 1 / 8) ** 0.5
    assert between.effect_size == pytest.approx(cohens_d * (1 - 3 / (4 * 11 - 1)), rel=1e-3)
    effects = [group["a"] - group["b"] for group in groups]
    interaction = get_contrast_row(results, "view × group", "d_prime", "between")
    assert (interaction.level, interaction.reference) == ("$Clear$ × young", "Blurred × <old>")
    assert_same_test(interaction, stats.ttest_ind(*effects, equal_var=False))
    simple_effects = results.tables["simple_effects"]
    simple_effects = simple_effects.query(
        "factor == 'view' and measure == 'd_prime' and method == 'paired'"
    )
    assert_same_test(
        simple_effects.set_index("at").loc["group = young"], stats.ttest_1samp(effects[0], 0)
    )


def test_report_has_sentence_and_figures_without_the_word_face(crossed_study):
    _, results, directory = crossed_study
    page = (directory / "report.html").read_text()
    actual = get_contrast_row(results, "view", "d_prime", "crossed")
    finding = json.loads((directory / "summary.json").read_text())["contrasts"]["findings"][0]
    assert f") = {actual.t:.2f}".replace("-", "−") in finding["sentence"]
    assert "lower for view “$Clear$” than for “Blurred”" in finding["claim"]
    means = results.tables["cells"].query("factor == 'view' and measure == 'd_prime'")["mean"]
    assert "means {:.2f} (Blurred) and {:.2f} ($Clear$)".format(*means) in finding["sentence"]
    assert means.diff().iloc[1] == pytest.approx(actual.difference)
    assert finding["sentence"].replace("<", "&lt;") in page
    assert "Holm" in page
    assert "<old>" not in page
    assert all(
        (directory / f"figures/{name}.pdf").exists() for name in ("contrasts", "crossed_cells")
    )
    assert not re.search(r"(?i)(?<![/_\w])faces?\b", re.sub(r"base64,[^\"]*", "", page))


def test_mixed_model_matches_lme4(tmp_path):
    trials = pd.read_csv(require_shared_path("oracles/glmm_input.csv"))
    lme4 = load_oracle("glmm_lme4")["fits"][1]
    label = trials.label.to_numpy()
    condition = trials.condition.to_numpy()
    design = np.column_stack([np.ones(len(trials)), label, condition, label * condition])
    units = {name: pd.factorize(trials[name])[0] for name in ("stimulus", "subject")}
    fit = fit_probit(
        trials.response.to_numpy(), design, units, [RandomEffect("subject", "d′", label)]
    )
    assert fit.estimate == pytest.approx(list(lme4["estimate"].values()), abs=0.003)
    assert fit.se == pytest.approx(list(lme4["se"].values()), rel=0.01)
    assert fit.sd == pytest.approx(list(lme4["sd"].values()), abs=0.003)
    trials[["label", "response"]] = np.where(trials[["label", "response"]] > 0, "dog", "cat")
    results = analyze_trials(tmp_path, trials)
    for measure, name, sign in [("d_prime", "label:condition", 1), ("criterion", "condition", -1)]:
        actual = get_contrast_row(results, "condition", measure, "mixed")
        assert actual.difference == pytest.approx(sign * lme4["estimate"][name], abs=0.02)
        assert actual.se == pytest.approx(lme4["se"][name], rel=0.05)


def test_stimuli_nested_in_conditions_widen_mixed_interval(tmp_path):
    results = analyze_trials(tmp_path, simulate_view_study(np.random.default_rng(1), 60, 40))
    mixed_row = get_contrast_row(results, "view", "d_prime", "mixed")
    paired_row = get_contrast_row(results, "view", "d_prime", "paired")
    # Four means of ten stimuli each, whose SD is 0.5.
    assert mixed_row.se == pytest.approx(0.5 * (4 / 10) ** 0.5, rel=0.3)
    assert mixed_row.se > 2 * paired_row.se
    assert mixed_row.df == 36


def test_mixed_model_recovers_subject_and_stimulus_slopes(tmp_path):
    trials = simulate_view_study(
        np.random.default_rng(2),
        30,
        40,
        shares_stimuli=True,
        subject_slope_sd=1,
        stimulus_slope_sd=2,
    )
    results = analyze_trials(tmp_path, trials)
    effects = get_contrast_row(results, "view", "d_prime", "mixed").random_effects
    for name in ("subjects: d′ × view", "stimuli: criterion × view"):
        assert float(re.search(rf"{name} \(SD (.*?)\)", effects)[1]) == pytest.approx(1, abs=0.4)


def test_singular_fit_is_noted(tmp_path):
    trials = simulate_view_study(np.random.default_rng(3), 1, 40)
    clones = pd.concat([trials.assign(subject=f"s{i}") for i in range(4)], ignore_index=True)
    clones["stimulus"] = np.random.default_rng(0).permutation(clones.stimulus)
    clones["stimulus"] += clones.label
    results = analyze_trials(tmp_path, clones)
    assert "singular" in get_contrast_row(results, "view", "d_prime", "mixed").note
    assert "do not vary" in get_contrast_row(results, "view", "d_prime", "paired").note


def test_error_free_cell_fails_mixed_fit_and_bounds_primary_test(tmp_path):
    trials = simulate_view_study(np.random.default_rng(3), 5, 40)
    trials["response"] = trials.label.where(trials.view == "a", trials.response)
    results = analyze_trials(tmp_path, trials)
    failed_row = get_contrast_row(results, "view", "d_prime", "mixed")
    assert np.isnan(failed_row.p)
    assert "infinite" in failed_row.note
    primary = get_contrast_row(results, "view", "d_prime", "crossed")
    assert primary.high < 0
    assert "lower bound" in primary.note


def test_incomplete_design_tests_only_estimable_factors(tmp_path):
    trials = simulate_view_study(np.random.default_rng(4), 6, 40).drop(columns="label")
    trials = trials[(trials.subject != "s0") | (trials.view == "a")]
    trials = trials.assign(
        copy=trials.view, many=trials.stimulus, same="x", accuracy=trials.response
    )
    results = analyze_trials(tmp_path, trials, report=True)
    actual = get_contrast_row(results, "view", "p_positive", "paired")
    assert actual.subjects == 5
    assert "1 subject(s)" in actual.note
    assert "also differ in copy" in actual.note
    assert {"A test of many", "A test of same", "A test of accuracy"} <= set(results.omitted)
    assert set(results.tables["contrasts"].factor) == {"view", "copy"}


def test_unknown_factor_is_rejected(tmp_path):
    trials = simulate_view_study(np.random.default_rng(0), 3, 16)
    with pytest.raises(UserError, match="veiw"):
        analyze_trials(tmp_path, trials, factors=["veiw"])


def test_unknown_level_is_rejected(tmp_path):
    trials = simulate_view_study(np.random.default_rng(0), 3, 16)
    with pytest.raises(UserError, match="names c"):
        analyze_trials(tmp_path, trials, levels={"view": ["a", "c"]})


def test_reliability_equals_fraction_of_true_variance(tmp_path):
    rng = np.random.default_rng(5)
    trials = simulate_view_study(rng, 300, 16).drop(columns="label")
    subject_offsets_s = rng.normal(0, 0.025, 300)[trials.subject.str[1:].astype(int)]
    trials["rt"] = (1 + subject_offsets_s + rng.normal(0, 0.1, len(trials))).round(4)
    table = analyze_trials(tmp_path, trials).tables["reliability"].query("measure == 'rt'")
    actual = table.set_index(["unit", "effect_of"]).reliability
    assert actual["subjects", ""] == pytest.approx(0.025**2 / (0.025**2 + 0.1**2 / 16), abs=0.1)
    assert actual["subjects", "view"] < 0.2


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8), st.floats(0.001, 0.5))
def test_holm_matches_step_down_procedure(p, alpha):
    is_rejected = [value * (len(p) - step) < alpha for step, value in enumerate(sorted(p))]
    assert (adjust_p_holm(np.array([*p, np.nan])) < alpha).sum() == [*is_rejected, False].index(
        False
    )


@pytest.mark.parametrize(
    ("levels", "variants"), [(["up", "down"], ["Up", "DOWN"]), (["1", "2"], ["1.0", "2.0"])]
)
def test_spellings_of_a_level_are_merged(tmp_path, levels, variants):
    trials = simulate_view_study(np.random.default_rng(0), 6, 16)
    level_indices = (trials.view == "b").astype(int)
    views = np.where(
        trials.subject == "s0", np.take(variants, level_indices), np.take(levels, level_indices)
    )
    results = analyze_trials(tmp_path, trials.assign(view=views))
    assert set(results.tables["cells"].level) == set(levels)
    assert get_contrast_row(results, "view", "rt", "paired").subjects == 6
    # The import has already normalised numeric levels.
    is_reported = any(
        f"“{variants[0]}” as “{levels[0]}”" in problem for problem in results.problems
    )
    assert is_reported == variants[0].isalpha()


def test_configured_levels_are_not_merged(tmp_path):
    trials = simulate_view_study(np.random.default_rng(0), 4, 16)
    results = analyze_trials(tmp_path, trials.replace({"b": "A"}), levels={"view": ["a", "A"]})
    assert get_contrast_row(results, "view", "rt", "paired").level == "A"


def test_miscoded_trials_do_not_make_between_factor_paired(tmp_path):
    trials = simulate_view_study(np.random.default_rng(0), 8, 40).drop(columns="view")
    is_miscoded = ~trials.subject.duplicated() & trials.subject.isin(["s0", "s1", "s6", "s7"])
    trials["group"] = np.where((trials.subject < "s4") ^ is_miscoded, "a", "b")
    actual = get_contrast_row(analyze_trials(tmp_path, trials), "group", "rt", "between")
    assert actual.subjects == 4
    assert "4 subject(s)" in actual.note


def test_condition_confounded_with_label_is_noted(tmp_path):
    trials = simulate_view_study(np.random.default_rng(0), 4, 16)
    results = analyze_trials(
        tmp_path, trials.assign(view=np.where(trials.label == "cat", "a", "b"))
    )
    assert "only one category" in get_contrast_row(results, "view", "p_positive", "paired").note


def test_interaction_sentence_preserves_multiplication_sign_in_levels(tmp_path):
    trials = simulate_view_study(np.random.default_rng(0), 6, 16)
    trials["view"] = trials.view.map({"a": "2 × 2", "b": "4 × 4"})
    trials["group"] = np.where(trials.subject < "s3", "p", "q")
    text = " ".join(analyze_trials(tmp_path, trials).tables["sentences"].sentence)
    assert "view (4 × 4 − 2 × 2)" in text
    assert "group (q − p)" in text
