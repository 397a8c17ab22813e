"""Studies with phases, and the two-category analyses on a pair of several categories."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support.task_studies import TASKS, analyze_dataset, make_dataset
from support.task_trials import FAMILIES, simulate_task

from psychexp.files.settings import get_builtin_directory, read_toml
from psychexp.protocol.settings.responses import CategoryResponse, GoNoGoResponse, RatingResponse
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.workflows.results_directory import read_previous_run, write_results

pytestmark = pytest.mark.usefixtures("few_reliability_splits")

RATING = RatingResponse(kind="rating", maximum=9)


def make_phase_dataset(**phases):
    """Return a dataset from each phase's response settings and trials, by phase name."""
    template = read_toml(get_builtin_directory("protocols") / "graf2006.toml")
    template = ProtocolSettings.build(template | {"seed": 0, "categories": FAMILIES[:2]}, "test")
    template = template.model_copy(update={"categories": FAMILIES})
    protocols = []
    tables = []
    last_block = 0
    for name, (response, trials) in phases.items():
        protocols.append(template.model_copy(update={"name": name, "response": response}))
        blocks = last_block + trials.get("block", pd.Series(1, trials.index))
        last_block = blocks.max()
        tables.append(trials.assign(phase_name=name, block=blocks))
    trials = pd.concat(tables, ignore_index=True)
    trials["feedback"] = trials.get("feedback", pd.Series(False, trials.index)).eq(True)
    trials = trials.fillna(dict.fromkeys(trials.columns.drop("rt"), ""))
    return make_dataset(trials, protocol=template.model_copy(update={"phases": tuple(protocols)}))


@pytest.fixture
def rng():
    return np.random.default_rng(2)


@pytest.fixture
def transfer_dataset(rng):
    """Ratings, then three blocks with feedback, transfer without it, and higher ratings."""
    learning = pd.concat(
        simulate_task("categories", rng, strength=block).assign(block=block, feedback=True)
        for block in (1, 2, 3)
    )
    ratings = simulate_task("rating", rng).rename(columns={"view": "relation"})
    later_ratings = simulate_task("rating", rng, bias=1).rename(columns={"view": "relation"})
    return make_phase_dataset(
        pretest=(RATING, ratings),
        learning=(CategoryResponse(), learning.reset_index(drop=True)),
        transfer=(CategoryResponse(), simulate_task("categories", rng, strength=1)),
        posttest=(RATING, later_ratings),
    )


def test_phases_are_pooled_only_within_a_task(transfer_dataset):
    results = analyze_dataset(transfer_dataset, contrasts={"levels": {"view": ["side", "front"]}})
    assert results.summary["phase_names"] == ["learning", "transfer"]
    assert list(results.phases) == ["pretest"]
    ratings = results.phases["pretest"]
    assert results.summary["n_trials"] + ratings.summary["n_trials"] == len(transfer_dataset.trials)
    finding = ratings.summary["contrasts"]["findings"][0]
    assert finding["claim"].startswith("The mean rating was higher for phase_name “posttest”")
    assert "A test of view" not in ratings.omitted


def test_transfer_is_not_a_learning_block(transfer_dataset):
    tables = analyze_dataset(transfer_dataset).tables
    trials = transfer_dataset.trials
    error_rates = (trials.response != trials.label).groupby(trials.block).mean()
    curve = tables["learning_curves"].query("factor == 'all'")
    assert list(curve.block) == [1, 2, 3]
    np.testing.assert_allclose(curve["mean"], error_rates[[2, 3, 4]])
    assert tables["transfer"].set_index("phase_name")["mean"].to_dict() == pytest.approx(
        {"transfer": 1 - error_rates[5]}
    )


def test_completeness_is_that_of_the_whole_session(transfer_dataset):
    trials = transfer_dataset.trials
    trials = trials[(trials.subject != "0") | (trials.phase_name == "pretest")]
    dataset = make_dataset(trials, protocol=transfer_dataset.headers[0].protocol)
    subject = analyze_dataset(dataset).phases["pretest"].tables["subjects"].iloc[0]
    assert (subject.reason, subject.completeness) == ("incomplete", pytest.approx(1 / 6))


@pytest.mark.parametrize("is_summary_lost", [False, True])
def test_files_of_every_task_are_listed_for_withdrawal(is_summary_lost, transfer_dataset, tmp_path):
    (tmp_path / "protocol.toml").touch()
    directory = tmp_path / "results"
    write_results(analyze_dataset(transfer_dataset), directory, None)
    files = {path.relative_to(directory).as_posix() for path in directory.rglob("*.*")}
    assert "phases/pretest/tables/trials.csv" in files
    assert files == set(json.loads((directory / "summary.json").read_bytes())["files"])
    if is_summary_lost:
        (directory / "summary.json").unlink()
        files.remove("summary.json")
    assert set(read_previous_run(directory)[1]) == files


def test_category_is_not_tested_when_the_rule_reverses(rng):
    reversal = simulate_task("go-no-go", rng, strength=1)
    reversal["category"] = reversal.category.map({"ash": "birch", "birch": "ash"})
    response = GoNoGoResponse(kind="go-no-go")
    dataset = make_phase_dataset(
        rule=(response, simulate_task("go-no-go", rng)), reversal=(response, reversal)
    )
    results = analyze_dataset(dataset)
    assert not results.tables["anova"].effect.str.contains("category").any()
    assert "category" not in set(results.tables["conditions"].condition)
    assert "a rule that changes" in results.omitted["A test of category"]
    finding = results.summary["contrasts"]["findings"][0]
    assert finding["claim"].startswith("Sensitivity (d′) was lower for phase_name “reversal”")


def test_rated_morphs_get_a_slope_and_are_not_a_sample(faces, rng):
    manifest = faces.manifest.assign(continuum="morph", identity="average", label="")
    manifest["level"] = np.linspace(0, 1, len(manifest))
    stimuli = replace(faces, manifest=manifest)
    trials = simulate_task("rating", rng, stimulus_counts=(len(manifest), len(manifest)))
    trials["stimulus"] = np.resize(manifest.stimulus, len(trials))
    ratings = 3 + 4 * np.resize(manifest.level, len(trials)) + rng.uniform(-1, 1, len(trials))
    dataset = make_dataset(trials.assign(response=ratings.astype(str)), TASKS["rating"])
    results = analyze_dataset(dataset, stimuli=stimuli, parts=["behaviour"])
    slope = results.tables["slopes"].set_index(["covariate", "measure"]).loc["level", "rating"]
    assert slope.slope == pytest.approx(4, abs=0.3)
    assert slope.random_effects == "subjects"


@pytest.mark.slow
def test_pair_gives_the_comparison_of_a_study_with_only_those_trials(faces, rng):
    manifest = faces.manifest
    categories = ("other", *sorted(set(manifest.label)))
    pair = categories[1:]
    trials = simulate_task("categories", rng, stimulus_counts=(len(manifest), 0))
    labels = np.resize(manifest.label, len(trials))
    responses = np.where(rng.random(len(trials)) < 0.6, labels, rng.choice(categories, len(trials)))
    trials = trials.assign(
        stimulus=np.resize(manifest.stimulus, len(trials)), label=labels, response=responses
    )
    comparison = {"representations": ["pixels"], "models": ["prototype"], "repeats": 2}
    options = {"stimuli": faces, "parts": ["comparison"], "comparison": comparison}
    task = TASKS["categories"].model_copy(update={"options": categories})
    results = analyze_dataset(make_dataset(trials, task), categories, pair=pair, **options)
    pair_trials = trials[trials.response != "other"]
    expected = analyze_dataset(make_dataset(pair_trials), pair, **options)
    assert results.summary["pair"]["dropped_count"] == len(trials) - len(pair_trials)
    for name in ("comparison", "prediction"):
        pd.testing.assert_frame_equal(results.tables[name], expected.tables[name])
