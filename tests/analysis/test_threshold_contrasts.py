"""Thresholds on a continuum, compared between conditions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.fake_lab import update_settings
from support.quest_observers import logistic_probability, write_continuum_set
from support.stimulus_factories import make_finished_set

import psychexp
from psychexp.analysis.data.continuum import Continuum
from psychexp.errors import UserError
from psychexp.stimuli.continua import ContinuumAxis

pytestmark = pytest.mark.usefixtures("few_reliability_splits")

MORPH_LEVELS = np.arange(10, 91, 10)


def simulate_trials(shift=8, is_between=False, is_falling=False):
    """Return 8 subjects' choices along `morph`. The threshold is higher by `shift` in view b."""
    rng = np.random.default_rng(0)
    subject_count = 8
    subject, step, view, _ = np.indices((subject_count, len(MORPH_LEVELS), 2, 8)).reshape(4, -1)
    if is_between:
        view = subject % 2
    thresholds = rng.normal(48, 3, subject_count)[subject] + shift * view
    probabilities = logistic_probability(MORPH_LEVELS[step], thresholds, 35)
    is_positive = (rng.random(len(subject)) < probabilities) != is_falling
    return pd.DataFrame(
        {
            "subject": subject,
            "stimulus": [f"x{index}-0" for index in step],
            "morph": MORPH_LEVELS[step],
            "response": np.where(is_positive, "dog", "cat"),
            "view": np.array(["a", "b"])[view],
        }
    )


def analyze_trials(directory, trials, has_images=True, **contrast_settings):
    study = directory / "study"
    if has_images:
        stimuli = write_continuum_set(directory / "set", {"x": MORPH_LEVELS})
        psychexp.init(study, stimuli.folder, categories=["cat", "dog"], say=len)
    trials.to_csv(directory / "log.csv", index=False)
    conditions = [name for name in ("view", "morph") if name in trials]
    psychexp.import_logs(study, directory / "log.csv", keep=conditions, say=len)
    update_settings(study / "analysis.toml", contrasts=contrast_settings)
    return psychexp.analyze(study, "behaviour", report=False)


def get_threshold_row(results, is_primary=True):
    table = results.tables["contrasts"]
    (row,) = table[(table.measure == "threshold") & (table.primary == is_primary)].itertuples()
    return row


@pytest.mark.parametrize(("is_between", "is_falling"), [(False, False), (True, True)])
def test_logged_continuum_gives_thresholds_in_its_units(tmp_path, is_between, is_falling):
    trials = simulate_trials(is_between=is_between, is_falling=is_falling).drop(columns="stimulus")
    results = analyze_trials(tmp_path, trials, has_images=False, continuum="morph")
    row = get_threshold_row(results)
    fits = results.tables["thresholds_by_condition"]
    assert get_threshold_row(results, is_primary=False).method == (
        "between" if is_between else "paired"
    )
    assert 0 < row.low < 8 < row.high
    thresholds_a, thresholds_b = (fits.threshold[fits.level == level] for level in "ab")
    if is_between:
        expected = stats.ttest_ind(thresholds_b, thresholds_a, equal_var=False)
    else:
        expected = stats.ttest_rel(thresholds_b, thresholds_a)
    assert [row.low, row.high] == pytest.approx(expected.confidence_interval())
    assert thresholds_a.mean() == pytest.approx(48, abs=3)
    assert fits.width.median() == pytest.approx(35, rel=0.2)
    assert results.tables["thresholds"].threshold[0] == pytest.approx(52, abs=3)


def test_manifest_gives_levels_and_duplicate_column_gets_no_threshold(tmp_path):
    trials = simulate_trials()
    results = analyze_trials(tmp_path, trials[trials.morph < 90])
    row = get_threshold_row(results)
    assert row.factor == "view"
    assert 0 < row.low < 8 < row.high
    assert not any("different places" in warning for warning in results.problems)


def test_unequal_positions_between_conditions_are_noted(tmp_path):
    trials = simulate_trials(shift=0)
    trials = trials[np.where(trials.view == "a", trials.morph < 80, trials.morph > 20)]
    results = analyze_trials(tmp_path, trials.drop(columns="morph"))
    notes = results.tables["contrasts"].query("primary").set_index("measure").note
    assert "different places" in notes.p_positive
    assert not notes.threshold
    assert get_threshold_row(results).low < 0 < get_threshold_row(results).high


def test_clustered_trials_have_threshold_and_degenerate_responses_have_none():
    positions = np.linspace(0, 1, 11)
    trial_counts = np.array([[0, 0, 0, 0, 20, 20, 0, 0, 0, 0, 0], [4] * 11, [4] * 11])
    positive_counts = np.array(
        [[0, 0, 0, 0, 6, 14, 0, 0, 0, 0, 0], 4 * (positions < 0.5), [0] * 11]
    )
    continuum = Continuum(pd.Series(), ContinuumAxis(0, 1), is_adaptive=True, max_lapse=0.06)
    table = continuum.fit(positions, positive_counts, trial_counts)
    assert table.threshold[0] == pytest.approx(0.45, abs=0.02)
    assert table.threshold[1:].isna().all()
    assert "wrong way" in table.note[1]
    assert "beyond" in table.note[2]


@pytest.mark.slow
@pytest.mark.usefixtures("placeholder_figures")
def test_injected_aftereffect_is_reported(faces, tmp_path):
    study = psychexp.init(tmp_path / "study", faces.folder, "adaptation", seed=1, say=len)
    psychexp.simulate(study, "prototype", 8)
    results = psychexp.analyze(study, "behaviour")
    row = get_threshold_row(results)
    assert (row.level, row.reference, row.subjects) == ("male", "female", 8)
    assert 0 < row.low < 0.12 < row.high
    assert results.tables["contrasts"].primary.sum() == 1
    assert "conditions" not in results.tables
    assert results.tables["continuum_by_condition"].p_positive.isna().all()
    report = next(study.rglob("report.html")).read_text("utf-8")
    assert "The threshold was higher" in report
    assert "Watson" in report


def test_init_names_remedy_for_set_that_cannot_be_blended(tmp_path):
    images = np.random.default_rng(0).integers(0, 255, (6, 32, 32), np.uint8)
    with pytest.raises(UserError, match=r"stimuli blend.*--finished"):
        psychexp.init(
            tmp_path / "study", make_finished_set(tmp_path / "set", images).folder, "threshold"
        )
    assert not (tmp_path / "study").exists()
