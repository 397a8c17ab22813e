"""The analysis of ratings: means, agreement within conditions, private variance and prediction."""

import numpy as np
import pandas as pd
import pytest
from support.rating_studies import RatingDesign, describe_section, simulate_ratings
from support.stimulus_factories import make_finished_set
from support.task_studies import analyze_dataset, make_dataset

import psychexp
from psychexp.errors import UserError
from psychexp.protocol.tasks import Task
from psychexp.report.sections import rating_predictor, ratings

pytestmark = pytest.mark.usefixtures("few_reliability_splits")

TASK = Task(kind="rating", scale=(-100, 100))
CORRELATION_COLUMNS = ["icc", "low", "high"]


def simulate_trials(seed=0, **options):
    design = RatingDesign(**{"stimulus_count": 20, "rater_count": 8} | options)
    return simulate_ratings(np.random.default_rng(seed), design)


def analyze_ratings(trials, stimuli=None, parts=("behaviour",), **settings):
    trials = trials.assign(response=trials.rating.astype(str)).drop(columns="rating")
    return analyze_dataset(make_dataset(trials, TASK), stimuli=stimuli, parts=parts, **settings)


def get_correlations(results, condition=""):
    table = results.tables["intraclass_correlations"]
    return table.loc[table.condition == condition, CORRELATION_COLUMNS].to_numpy()


def test_imported_pooled_ratings_get_means_and_one_way_correlation(tmp_path):
    trials = simulate_trials(point_count=7, missing_fraction=0.2)
    trials[["stimulus", "rating"]].to_csv(tmp_path / "log.csv", index=False)
    study = tmp_path / "study"
    psychexp.import_logs(study, tmp_path / "log.csv", rating="rating", pooled=True, say=len)
    results = psychexp.analyze(study, report=False)
    actual = pd.read_csv(study / "results/tables/ratings_by_stimulus.csv", dtype={"stimulus": str})
    expected = trials.groupby("stimulus").rating.agg(mean="mean", sd="std", count="size")
    pd.testing.assert_frame_equal(actual, expected.reset_index(), atol=1e-4)
    assert set(results.tables["intraclass_correlations"].kind) == {"one-way"}
    assert "cannot be told from noise" in results.omitted["Shared and private variance"]
    assert "no images" in results.omitted["The predictor fitted to the ratings"]


@pytest.mark.parametrize("column", ["phase_name", "time"])
def test_conditions_are_neither_noise_nor_repeats(column):
    before = simulate_trials().assign(**{column: "before"})
    after = simulate_trials(seed=1).assign(**{column: "after"})
    results = analyze_ratings(pd.concat([before, after]))
    for trials in (before, after):
        actual = get_correlations(results, f"{column} = {trials[column][0]}")
        assert actual == pytest.approx(get_correlations(analyze_ratings(trials)), abs=1e-4)
    assert len(results.tables["ratings_by_stimulus"]) == 40
    assert f"split by {column}" in results.omitted["Shared and private variance"]


def test_counters_and_pooled_conditions_are_repeats():
    trials = simulate_trials(repeat_count=2)
    expected = analyze_ratings(trials).tables["rating_variance"]
    levels = trials.pop("block").astype(str)
    for column, pool in (("Repetition", []), ("phase_name", ["phase_name"])):
        results = analyze_ratings(trials.assign(**{column: levels}), ratings={"pool": pool})
        pd.testing.assert_frame_equal(results.tables["rating_variance"], expected)
    with pytest.raises(UserError, match=r"ratings\.pool names phse"):
        analyze_ratings(trials, ratings={"pool": ["phse"]})


def test_logged_continuum_defines_items_and_irrelevant_columns_do_not():
    rng = np.random.default_rng(0)
    trials = simulate_trials(stimulus_count=44)
    levels = trials.stimulus.astype(int) % 11
    trials["rating"] += levels / 2
    expected = analyze_ratings(trials.assign(morph=levels.astype(str)))
    results = analyze_ratings(
        trials.assign(
            stimulus=(trials.stimulus.astype(int) // 11).astype(str),
            morph=levels.astype(str),
            jitter=rng.random(len(trials)).astype(str),
            side=rng.choice(["left", "right"], len(trials)),
        )
    )
    assert get_correlations(results)[:, 0] == pytest.approx(get_correlations(expected)[:, 0], 1e-4)
    assert results.summary["ratings"]["covariates"] == ["morph"]
    assert len(results.tables["ratings_by_stimulus"]) == 44


def test_groups_that_answer_different_questions_are_separate():
    first = simulate_trials().assign(question="trust")
    second = simulate_trials(seed=1).assign(question="dominance")
    results = analyze_ratings(pd.concat([first, second.assign(subject=second.subject + "b")]))
    expected = get_correlations(analyze_ratings(first))
    assert get_correlations(results, "question = trust") == pytest.approx(expected, abs=1e-4)


def test_reversed_pair_is_a_repeat_of_the_same_stimulus():
    trials = simulate_trials(repeat_count=2)
    expected = analyze_ratings(trials).tables["rating_variance"]
    is_reversed = trials.block == 2
    pairs = ("a|b" + trials.stimulus).mask(is_reversed, "b" + trials.stimulus + "|a")
    left_families = np.where(is_reversed, "birch", "ash")
    results = analyze_ratings(trials.assign(stimulus=pairs, left_family=left_families))
    assert results.tables["ratings_by_stimulus"]["count"].tolist() == [16] * 20
    pd.testing.assert_frame_equal(results.tables["rating_variance"], expected)


@pytest.mark.parametrize(("private_sd", "expected"), [(0, "cannot be told"), (1, "was private")])
def test_private_taste_is_claimed_only_when_present(private_sd, expected):
    results = analyze_ratings(simulate_trials(repeat_count=2, private_sd=private_sd))
    assert expected in results.summary["conclusions"][-1]


def test_single_rater_gets_means_and_a_reason():
    results = analyze_ratings(simulate_trials(rater_count=1, repeat_count=3))
    assert len(results.tables["ratings_by_stimulus"]) == 20
    assert "several raters" in results.omitted["Intraclass correlations"]


@pytest.mark.slow
def test_predictor_finds_image_feature_but_cannot_memorize_identities(tmp_path):
    rng = np.random.default_rng(0)
    identities = np.arange(30).repeat(2)
    brightness = rng.normal(size=60)
    images = rng.normal(0, 20, (30, 16, 16))[identities] + 128
    images[:, :4] += 20 * brightness[:, None, None]
    stimuli = make_finished_set(
        tmp_path / "set", images.clip(0, 255).astype(np.uint8), identity=identities
    )
    trials = simulate_trials(stimulus_count=60, stimulus_sd=0, repeat_count=2)
    indices = trials.stimulus.astype(int)
    true_means = {"feature": brightness, "identity": rng.normal(size=30)[identities]}
    trials = pd.concat(
        trials.assign(phase_name=name, rating=trials.rating + means[indices])
        for name, means in true_means.items()
    )
    comparison = {"representations": ["pixels"]}
    results = analyze_ratings(trials, stimuli, ["behaviour", "comparison"], comparison=comparison)
    feature, identity = results.tables["rating_predictor"].itertuples()
    predictions = results.tables["rating_predictions"].head(60)
    assert feature.r == pytest.approx(predictions["mean"].corr(predictions.predicted))
    assert 0.6 < feature.low < feature.r < feature.ceiling < 1
    assert identity.low < 0
    assert "does not show" in results.summary["conclusions"][-1]

    assert "separately by phase_name" in describe_section(ratings.SECTION, results)
    assert "noise ceiling was" in describe_section(rating_predictor.SECTION, results)
