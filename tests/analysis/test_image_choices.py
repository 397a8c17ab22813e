"""Choices among displayed images."""

import numpy as np
import pandas as pd
import pytest
from support.rating_studies import describe_section, simulate_choices
from support.task_studies import analyze_task

from psychexp.report.sections.choices import SECTION

LOG_WORTHS = np.linspace(-1, 1, 5)


def simulate_trials(log_worths=LOG_WORTHS, **options):
    options = {"subject_count": 6, "trial_count": 30, "display_size": 3} | options
    return simulate_choices(np.random.default_rng(0), log_worths, **options)


def test_worths_match_choix_and_counts_match_pandas():
    trials = simulate_trials()
    table = analyze_task("choice", trials).tables["choices_by_image"]
    # From `opt_top1` of choix 0.4.1, with alpha = 1 / (2 × 3²).
    expected = [-0.9219, -0.6047, 0.1708, 0.3885, 0.9673]
    assert table.log_worth.tolist() == pytest.approx(expected, abs=1e-3)
    assert (table.low < LOG_WORTHS).all() & (table.high > LOG_WORTHS).all()
    assert table.shown.tolist() == trials.stimulus.str.get_dummies().sum().tolist()
    assert table.chosen.tolist() == trials.groupby("response").size().tolist()


def test_position_bias_is_recovered_and_reported():
    trials = simulate_trials(np.zeros(5), trial_count=300, first_bias=np.log(2))
    results = analyze_task("choice", trials)
    table = results.tables["choices_by_position"]
    assert table.proportion.tolist() == pytest.approx([0.5, 0.25, 0.25], abs=0.03)
    assert "Luce" in describe_section(SECTION, results)


def test_disconnected_design_gets_counts_and_no_worths():
    trials = simulate_trials()
    other_trials = trials.replace({"stimulus": "00", "response": "00"}, "10", regex=True)
    other_trials["subject"] = trials.subject
    results = analyze_task("choice", pd.concat([trials, other_trials]))
    assert "10 images form 2 sets" in results.omitted["The images' worths"]
    assert results.tables["choices_by_image"].worth.isna().all()
    assert results.tables["choices_by_image"].chosen.sum() == 360


def test_image_that_is_never_chosen_has_finite_lowest_worth():
    trials = simulate_trials(np.array([-50.0, 0, 0, 0]))
    table = analyze_task("choice", trials).tables["choices_by_image"]
    assert table.chosen[0] == 0
    assert -10 < table.low[0] < table.high[0] < table.low[1:].min()


def test_opposite_questions_get_separate_worths():
    trials = pd.concat(
        simulate_trials(sign * LOG_WORTHS).assign(question=question)
        for sign, question in ((1, "older"), (-1, "younger"))
    )
    table = analyze_task("choice", trials).tables["choices_by_image"]
    best_rows = table.loc[table.groupby("condition").worth.idxmax()]
    assert best_rows.stimulus.tolist() == ["004", "000"]
