"""Adaptive trials enter no statistic that assumes a random sample of stimuli."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from support.fake_lab import update_settings

import psychexp


def make_session(
    subject, random_count=20, correct_count=16, selection_values=("random", "informative")
):
    """Return `random_count` fast trials and then 40 slow ones, of which the first are correct.

    `selection_values` are the `selection` of the two kinds of trial.
    """
    indices = np.arange(random_count + 40)
    is_random = indices < random_count
    labels = np.resize(["cat", "dog"], len(indices))
    opposite_labels = np.resize(["dog", "cat"], len(indices))
    columns = {
        "subject": subject,
        "label": labels,
        "response": np.where(indices < correct_count, labels, opposite_labels),
        "rt": np.where(is_random, 0.5, 2.0),
        "confidence": 1 + indices % 3,
        "view": np.resize(["a", "a", "b", "b"], len(indices)),
        "selection": np.where(is_random, *selection_values),
    }
    return pd.DataFrame(columns)


def analyze_sessions(directory, sessions, report=False, **exclusion_rules):
    pd.concat(sessions).to_csv(directory / "log.csv", index=False)
    study = directory / "study"
    psychexp.import_logs(study, directory / "log.csv", keep=["view", "selection"], rt_unit="s")
    update_settings(study / "analysis.toml", exclude=exclusion_rules)
    return psychexp.analyze(study, "behaviour", report=report)


def test_averages_use_only_random_trials(tmp_path):
    results = analyze_sessions(tmp_path, map(make_session, "ab"), min_accuracy=0.75)
    subjects = results.tables["subjects"]
    assert not subjects.excluded.any()
    expected = {
        "n_trials": 60,
        "n_chosen": 40,
        "accuracy": 0.8,
        "rt": 0.5,
        "d_prime": 2 * norm.ppf(0.8),
    }
    for name, value in expected.items():
        assert subjects[name].tolist() == pytest.approx([value, value])
    assert set(results.tables["conditions"].condition) == {"view"}
    assert set(results.tables["contrasts"].factor) == {"view", "label", "view × label"}
    rt_cells = results.tables["cells"].query("measure == 'rt'")
    assert rt_cells["mean"].tolist() == pytest.approx([0.5, 0.5])
    assert "metacognition" not in results.tables
    assert any("80 of 120" in warning for warning in results.problems)

    status_table, status_warnings = psychexp.status(tmp_path / "study")
    assert status_table.d_prime.tolist() == pytest.approx(subjects.d_prime.tolist())
    assert any("80 of 120" in warning for warning in status_warnings)


def test_exclusion_by_few_random_trials_requires_significance(tmp_path):
    correct_counts = {"a": 9, "b": 8, "c": 6, "d": 3, "e": 0}
    sessions = [make_session(subject, 10, count) for subject, count in correct_counts.items()]
    sessions.append(make_session("f", 10).assign(response="cat"))
    results = analyze_sessions(tmp_path, sessions, min_accuracy=0.75)
    expected = ["", "", "", "low accuracy", "below chance", "one answer throughout"]
    assert results.tables["subjects"].reason.tolist() == expected


def test_averages_are_missing_without_random_trials(tmp_path):
    sessions = [make_session(subject, 0, 0, ("random", "quest")) for subject in "abc"]
    subjects = analyze_sessions(tmp_path, sessions, report=True).tables["subjects"]
    assert not subjects.excluded.any()
    assert subjects[["d_prime", "criterion", "accuracy", "p_positive", "rt"]].isna().all().all()
    assert "are therefore not reported" in (tmp_path / "study/results/report.html").read_text(
        "utf-8"
    )


def test_unrelated_column_named_selection_is_a_factor(tmp_path):
    sessions = [make_session(subject, 20, 50, ("easy", "hard")) for subject in "ab"]
    results = analyze_sessions(tmp_path, sessions)
    assert "selection" in set(results.tables["contrasts"].factor)
    assert results.tables["subjects"].accuracy.tolist() == pytest.approx([50 / 60] * 2)
