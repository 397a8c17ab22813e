"""The analysis of each kind of task: scores, exclusions, tests and what does not apply."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.category_intervals import CATEGORY_CASES, measure_category_coverage
from support.error_rates import NULL_CASES, measure_rates
from support.task_studies import (
    TASKS,
    analyze_dataset,
    analyze_task,
    make_dataset,
    write_report,
)
from support.task_trials import FAMILIES, simulate_task

from psychexp.errors import UserError
from psychexp.protocol.tasks import Task, make_classification_task

pytestmark = pytest.mark.usefixtures("few_reliability_splits")


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def get_exclusion_reasons(results):
    return results.tables["subjects"].query("excluded").set_index("subject").reason.to_dict()


def test_confusion_matrix_and_category_scores_match_their_definitions(rng):
    trials = simulate_task("categories", rng, strength=1, bias=0.5)
    tables = analyze_task("categories", trials).tables
    confusion = tables["confusion"].pivot(index="label", columns="response")
    expected = pd.crosstab(trials.label, trials.response)
    np.testing.assert_array_equal(confusion["count"], expected)
    np.testing.assert_allclose(confusion["proportion"], expected.div(expected.sum(axis=1), axis=0))

    subject_trials = trials[trials.subject == "3"]
    is_shown = subject_trials.label == "birch"
    is_chosen = subject_trials.response == "birch"
    hit_rate = is_chosen[is_shown].mean()
    scores = tables["category_scores_by_subject"]
    row = scores.set_index(["subject", "category"]).loc["3", "birch"]
    assert row.unbiased_hit_rate == pytest.approx(hit_rate * is_shown[is_chosen].mean())
    assert row.unbiased_chance == pytest.approx(is_shown.mean() * is_chosen.mean())
    z_hit, z_false_alarm = stats.norm.ppf([hit_rate, is_chosen[~is_shown].mean()])
    assert row.d_prime == pytest.approx(z_hit - z_false_alarm)
    group_means = tables["category_scores"].query("measure == 'unbiased_hit_rate'")["mean"]
    np.testing.assert_allclose(group_means, scores.groupby("category").unbiased_hit_rate.mean())


@pytest.mark.parametrize("name", ["categories", "rating", "choice"])
def test_no_signal_detection_without_two_options(name, rng):
    results = analyze_task(name, simulate_task(name, rng))
    for table_name in ("subjects", "conditions_by_subject", "cells_by_subject"):
        assert not {"d_prime", "p_positive", "hits"} & set(results.tables[table_name])
    assert results.omitted["published"] in results.summary["verdict"]["sentence"]
    assert not results.problems


@pytest.mark.parametrize(
    ("name", "measure"),
    [
        ("categories", "accuracy"),
        ("choice", "accuracy"),
        ("rating", "rating"),
        ("same-different", "d_prime"),
    ],
)
def test_first_finding_is_the_effect_on_the_leading_measure(name, measure, rng):
    trials = simulate_task(name, rng, subject_count=16, strength=1.5, effect=1)
    finding = analyze_task(name, trials).summary["contrasts"]["findings"][0]
    assert finding["measure"] == measure
    assert "higher for view “side”" in finding["claim"]


@pytest.mark.parametrize(
    "mapping",
    [{"ash": "birch", "birch": "ash"}, {"ash": "birch", "birch": "cedar", "cedar": "ash"}],
)
def test_permuted_keys_are_excluded_and_a_guesser_is_not(mapping, rng):
    trials = simulate_task("categories", rng)
    trials.loc[trials.subject == "0", "response"] = trials.response.replace(mapping)
    trials.loc[trials.subject == "1", "response"] = rng.choice(FAMILIES, 60)
    assert get_exclusion_reasons(analyze_task("categories", trials)) == {"0": "below chance"}


def test_sixteen_categories_at_low_accuracy_are_above_chance(rng):
    categories = tuple("abcdefghijklmnop")
    trials = simulate_task("categories", rng, stimulus_counts=(160, 0))
    labels = np.resize(categories, len(trials))
    guesses = rng.choice(categories, len(trials))
    responses = np.where(rng.random(len(trials)) < 0.15, labels, guesses)
    trials = trials.assign(label=labels, response=responses)
    results = analyze_dataset(
        make_dataset(trials, make_classification_task(categories)), categories
    )
    assert not results.problems
    assert results.summary["chance"] == 1 / 16
    assert "accuracy was above chance" in results.summary["contrasts"]["chance"]


def test_one_rating_or_one_position_throughout_is_excluded(rng):
    ratings = simulate_task("rating", rng)
    ratings.loc[ratings.subject == "2", "response"] = "5"
    choices = simulate_task("choice", rng)
    choices.loc[choices.subject == "2", "response"] = choices.stimulus.str.split("|").str[1]
    for name, trials in (("rating", ratings), ("choice", choices)):
        assert get_exclusion_reasons(analyze_task(name, trials)) == {"2": "one answer throughout"}


@pytest.mark.parametrize(("stimulus_count", "expected"), [(20, set()), (50, {"0"})])
def test_always_responding_go_needs_enough_no_go_trials(stimulus_count, expected, rng):
    trials = simulate_task("go-no-go", rng, stimulus_counts=(stimulus_count, 0))
    trials.loc[trials.subject == "0", ["response", "rt"]] = ["go", 0.5]
    assert set(get_exclusion_reasons(analyze_task("go-no-go", trials))) == expected


def test_go_no_go_scores_match_their_definitions(rng):
    trials = simulate_task("go-no-go", rng, stimulus_counts=(100, 0), strength=1)
    results = analyze_task("go-no-go", trials, exclude={"rt_min_s": 0.01, "rt_max_s": 9})
    subjects = results.tables["subjects"]
    go_rates = (trials.response == "go").groupby([trials.label, trials.subject]).mean()
    z_hit, z_false_alarm = stats.norm.ppf([go_rates["go"], go_rates["no-go"]])
    np.testing.assert_allclose(subjects.d_prime, z_hit - z_false_alarm)
    np.testing.assert_allclose(subjects.criterion, -(z_hit + z_false_alarm) / 2)
    hits = trials.query("label == 'go' and response == 'go'")
    np.testing.assert_allclose(subjects.rt, hits.groupby("subject").rt.mean())
    assert (subjects.completeness == 1).all()
    assert results.summary["n_trials"] == len(trials)
    assert "restates the correct answer" in results.omitted["A test of category"]


@pytest.mark.parametrize(
    ("simulator", "model"), [("same-different", "differencing"), ("independent", "independent")]
)
def test_every_same_different_d_prime_is_the_models(simulator, model, rng):
    trials = simulate_task(simulator, rng, 20, (150, 150), effect=0.5, strength_sd=0.1)
    trials = trials.replace({"Same": "gleich", "Different": "anders"}).assign(confidence=1.0)
    results = analyze_dataset(
        make_dataset(trials, Task(options=("anders", "gleich"))),
        same_different={"options": ["Gleich", "anders"], "model": model},
    )
    tables = results.tables
    for name in ("cells", "conditions"):
        means = tables[name].query("measure == 'd_prime'")["mean"]
        np.testing.assert_allclose(means, [2, 2.5], atol=0.15)
    tests = tables["contrasts"].query("measure == 'd_prime'")
    assert list(tests.method) == ["crossed", "paired"]
    assert ((tests.difference - 0.5).abs() < 3 * tests.se).all()
    assert tables["chance"].d_prime[0] == pytest.approx(2.25, abs=0.1)
    assert tables["subjects"][f"d_prime_{model}"].mean() == pytest.approx(2.25, abs=0.1)
    assert model in results.summary["contrasts"]["chance"]
    assert "same/different" in results.omitted["Rating ROC and meta-d′"]


def test_correct_rt_is_tested_for_category_by_condition_by_participant_field(rng):
    trials = simulate_task("categories", rng, subject_count=20, shares_stimuli=False)
    is_slowed = (trials.subject.astype(int) % 2 == 1) & (trials.view == "side")
    trials["rt"] += 0.2 * (is_slowed & (trials.label == "ash"))
    groups = {str(index): {"group": "ab"[index % 2]} for index in range(20)}
    results = analyze_dataset(make_dataset(trials, TASKS["categories"], participants=groups))
    tests = results.tables["anova"].query("primary and measure == 'rt'").set_index("effect")
    assert tests.p_holm["view × group × label"] < 0.05


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pair": ["ash", "oak"]}, "pair must name two categories.*ash, birch"),
        ({"pair": ["ash", "ash"]}, "must differ"),
        ({"same_different": {"options": ["yes", "no"]}}, "same_different.options must name"),
    ],
)
def test_unknown_options_are_refused(settings, message, rng):
    with pytest.raises(UserError, match=message):
        analyze_task("categories", simulate_task("categories", rng), **settings)


@pytest.mark.slow
@pytest.mark.parametrize("name", TASKS)
def test_report_is_written_for_each_task(name, rng, tmp_path):
    trials = simulate_task(name, rng, subject_count=2, stimulus_counts=(30, 0))
    page = write_report(analyze_task(name, trials), tmp_path)
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ("Confusion matrix" in html) == (name == "categories")
    assert ("log β" in html) == (name == "go-no-go")
    assert "verdict" not in page.headline


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "Go/no-go at 80:20; 12 subjects, untidy",
        "Same/different; the group against chance",
        "Three categories; a biased group against chance",
    ],
)
def test_false_alarm_rate_is_nominal(name):
    study_count = 40
    rates = measure_rates(NULL_CASES[name], study_count)
    assert rates.primary.max() <= stats.binom.ppf(0.999, study_count, 0.05) / study_count


@pytest.mark.slow
def test_category_intervals_cover_the_true_values():
    coverage = measure_category_coverage(CATEGORY_CASES["6 subjects, biased"], 40)
    assert coverage.min() >= stats.binom.ppf(0.001, 40, 0.95) / 40
