"""Learning curves, errors to criterion, and SUSTAIN's fit to them."""

import numpy as np
import pandas as pd
import pytest
from support.shared_data import require_shared_path

import psychexp
from psychexp.models.sustain.nominal import SIX_TYPES_PARAMETERS, TrainingSequences
from psychexp.sessions.reader import read_session


def analyze_error_counts(tmp_path, errors, block_size=8, extra_settings=""):
    """Import and analyse a log. `errors` has each subject's error count in each block."""
    rows = []
    for subject, error_counts in errors.items():
        for block, error_count in enumerate(error_counts):
            for index in range(block_size):
                label, other_label = "BA" if index % 2 else "AB"
                response = other_label if index < error_count else label
                rows.append((subject, block, f"item{index % 8}", label, response, 0.5 + index / 97))
    columns = ["subject", "Block", "stimulus", "label", "response", "rt"]
    pd.DataFrame(rows, columns=columns).to_csv(tmp_path / "log.csv", index=False)
    study = psychexp.init(tmp_path / "study", categories=["A", "B"])
    psychexp.import_logs(study, [tmp_path / "log.csv"], keep=["Block"])
    (study / "analysis.toml").write_text("[contrasts]\nfactors = []\n" + extra_settings)
    return psychexp.analyze(study, only="behaviour", report=False)


def test_curve_carries_learners_forward_and_omits_dropouts(tmp_path):
    errors = {
        "quick": [2, 0, 0],
        "slow": [4, 4, 2, 2, 1, 1, 0, 0],
        "never": [4, 4, 4, 4, 4, 4, 3, 2],
        "steady": [4, 3, 3, 3, 3, 3, 3, 3],
        "left": [4, 2, 2, 2, 0],
    }
    results = analyze_error_counts(tmp_path, errors)
    assert not results.tables["subjects"].excluded.any()
    curve = results.tables["learning_curves"]
    assert curve["mean"].tolist() == pytest.approx(
        [18 / 40, 13 / 40, 11 / 40, 11 / 40, 8 / 40, 8 / 32, 6 / 32, 5 / 32]
    )
    assert curve.carried.tolist() == [0, 0, 0, 1, 1, 1, 1, 1]
    subjects = results.tables["criterion_by_subject"].set_index("subject").loc[list(errors)]
    assert subjects.reached.tolist() == [True, True, False, False, False]
    np.testing.assert_equal(subjects.errors.to_numpy(), [2, 14, 29, 25, np.nan])
    np.testing.assert_equal(subjects.blocks.to_numpy(), [3, 8, 8, 8, np.nan])
    assert any("without ending on the criterion: left." in warning for warning in results.problems)


def test_lenient_criterion_carries_its_error_rate_forward(tmp_path):
    extra_settings = "[learning]\ncriterion = { blocks = 1, accuracy = 0.8 }"
    results = analyze_error_counts(
        tmp_path, {"a": [3, 1], "b": [4, 3, 3, 3]}, extra_settings=extra_settings
    )
    assert results.tables["learning_curves"]["mean"].tolist() == [7 / 16, 4 / 16, 4 / 16, 4 / 16]


def test_slow_learner_is_included_and_reversed_keys_are_excluded(tmp_path):
    errors = {"misled": [12] * 6 + [9] * 6, "reversed": [8, 10, 12] + [15] * 9}
    errors |= {"a": [8] + [2] * 11, "b": [7] + [3] * 11}
    subjects = analyze_error_counts(tmp_path, errors, 16).tables["subjects"].set_index("subject")
    assert subjects.reason[list(errors)].tolist() == ["", "below chance", "", ""]


@pytest.mark.slow
def test_sustain_reproduces_published_sse_on_published_orders():
    lines = require_shared_path("oracles/nosof94_orders.txt").read_text().split()
    items = np.array([[int(digit) - 1 for digit in line] for line in lines]).ravel()
    human = pd.read_csv(require_shared_path("oracles/nosof94_human_and_catlearn.csv"))
    types = pd.read_csv(require_shared_path("oracles/nosof94_structures.csv"))
    labels = types.label.to_numpy(bool).reshape(6, 8)[:, items].ravel()
    codes = types[["x1", "x2", "x3"]].to_numpy()[:8]
    training_sequences = TrainingSequences(
        codes, np.tile(items, 6), labels, np.arange(600).repeat(256)
    )
    curves = (
        training_sequences.predict_error_probabilities(SIX_TYPES_PARAMETERS)
        .reshape(6, 100, 16, 16)
        .mean(axis=(1, 3))
        .ravel()
    )
    assert ((curves - human.human_error) ** 2).sum() == pytest.approx(0.06431964213, abs=1e-9)


@pytest.mark.slow
def test_difficulty_order_and_sustain_parameters_are_recovered(tmp_path):
    study = psychexp.init(tmp_path / "study", protocol="shepard", seed=1)
    psychexp.simulate(study, "sustain", 60)
    results = psychexp.analyze(study)
    assert not results.problems
    assert not results.tables["subjects"].excluded.any()
    assert results.summary["settings"]["parts"] == ["behaviour", "sustain"]
    assert "sustain" in results.omitted
    errors = results.tables["criterion"].query("measure == 'errors'").set_index("level")["mean"]
    intermediate_errors = errors[["III", "IV", "V"]]
    assert errors.I < errors.II < intermediate_errors.min()
    assert intermediate_errors.max() < errors.VI
    assert set(results.tables["learning_curves"].subjects) == {10}
    fitted_row, generating_row, other_row = results.tables["sustain_fit"].itertuples()
    assert fitted_row.sse <= generating_row.sse < other_row.sse
    assert fitted_row.d * fitted_row.eta == pytest.approx(
        SIX_TYPES_PARAMETERS.d * SIX_TYPES_PARAMETERS.eta, rel=0.25
    )
    curves = results.tables["sustain_curves"]
    assert curves.observed.tolist() == pytest.approx(results.tables["learning_curves"]["mean"])
    page = (study / "results" / "report.html").read_text("utf-8")
    assert "up to 25 blocks" in page
    assert "ended early after 2 blocks in a row" in page


def test_prototype_learns_only_linearly_separable_types(tmp_path):
    study = psychexp.init(tmp_path / "study", protocol="shepard", seed=1)
    paths = psychexp.simulate(study, "prototype", 6)
    has_stopped_early = [len(read_session(path).trials) < 400 for path in paths]
    # Only types I and IV are linearly separable.
    assert has_stopped_early == [True, False, False, True, False, False]
