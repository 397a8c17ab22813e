"""The attention model and the mismatch warning, on independently simulated observers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from support import reference_observers as reference

import psychexp
from psychexp.analysis.comparison.attention import RegionEvidence
from psychexp.analysis.comparison.attention_map import tabulate_weights
from psychexp.analysis.comparison.held_out_predictions import HeldOutPredictions, train_candidates
from psychexp.analysis.comparison.model_comparison import ModelComparison
from psychexp.analysis.data.mismatch import MISMATCH_WARNING, is_agreement_unexplained
from psychexp.analysis.settings import AnalysisSettings
from psychexp.errors import UserError
from psychexp.models import attention
from psychexp.models.registry import select_rules
from psychexp.representations.spaces import Spaces

SETTINGS = AnalysisSettings.build({"comparison": {"bootstrap": 300, "repeats": 10}}, "")
LABELS = np.tile([-1.0, 1.0], 100)
IDENTITIES = np.arange(len(LABELS))


@pytest.fixture(scope="module")
def build_comparison(generated):
    """Return a function from choice counts to the comparison of prototype and attention."""
    spaces = Spaces(generated)
    rules = select_rules(["prototype"])
    values = train_candidates(rules, spaces.get_stimulus_space("pixels"), LABELS, SETTINGS, 1)
    predictions = HeldOutPredictions.from_arrays(rules, {"pixels": values}, len(LABELS))
    codes = {"pixels": spaces.get_region_codes("pixels")}
    evidence = RegionEvidence.from_codes(codes, LABELS, IDENTITIES, seed=0)

    def build_from_counts(counts):
        comparison = ModelComparison.from_counts(predictions, LABELS, IDENTITIES, *counts)
        return replace(comparison, region_evidence=evidence)

    return build_from_counts


def simulate_prototype_users(codes, rng):
    evidence = [
        reference.compute_held_out_evidence(reference.prototype, codes, LABELS, rng)
        for _ in range(40)
    ]
    return reference.simulate_choice_counts(np.array(evidence), rng)


def test_region_rule_matches_ridge_regression_without_the_identity():
    rng = np.random.default_rng(0)
    codes = rng.normal(size=(2, 18, 5))
    labels = np.array([-1.0, 1.0] * 8 + [0, 0])
    groups = np.arange(18) // 2  # fewer than the folds, so each is held out alone
    values = attention.train_region_rules(codes, labels, groups, rng)
    for group in (0, 8):
        is_training = (groups != group) & (labels != 0)
        model = Ridge(attention.RULE_PENALTY * is_training.sum())
        model.fit(codes[1, is_training], labels[is_training])
        assert values[1, groups == group] == pytest.approx(model.predict(codes[1, groups == group]))


def test_prediction_does_not_depend_on_choices_for_same_identity():
    rng = np.random.default_rng(1)
    evidence = rng.normal(size=(2, 6, 40))
    labels = np.repeat([-1.0, 1.0], 20)
    identities = np.arange(40) // 2
    counts = rng.binomial(20, 1 / (1 + np.exp(-evidence[0, 2])))
    edited_counts = np.where(identities == 3, 20 - counts, counts)
    original, edited = (
        attention.AttentionRegression.from_counts(
            evidence, labels, identities, positive_counts, np.full(40, 20)
        ).predict_held_out(np.random.default_rng(0))
        for positive_counts in (counts, edited_counts)
    )
    assert np.array(edited)[:, identities == 3] == pytest.approx(np.array(original)[:, 6:8])
    assert not np.allclose(edited.weighted, original.weighted)
    assert np.corrcoef(original.weighted, evidence[0, 2])[0, 1] > 0.9


def test_weights_locate_the_band_that_observers_see(generated, build_comparison):
    rng = np.random.default_rng(2)
    codes = reference.encode_band(generated.pixels[:, ::2, ::2], 0.6, 0.8)
    comparison = build_comparison(simulate_prototype_users(codes, rng))
    verdict, _ = comparison.compare_candidates(SETTINGS.comparison, rng)
    table = verdict.to_frame().set_index("model")
    assert table.fitted_parameters.tolist() == [0, 24, 0]
    assert table.behind_top_high["attention"] < 0
    assert verdict.to_summary()["closest"] == "attention"
    weights = tabulate_weights(comparison.attention_regression, rng)
    assert set(weights.row[weights.is_reliable]) == {4}


def test_attention_is_not_selected_for_a_rule_on_the_whole_image(generated, build_comparison):
    rng = np.random.default_rng(3)
    counts = simulate_prototype_users(reference.encode_pixels(generated.pixels, 64), rng)
    verdict, _ = build_comparison(counts).compare_candidates(SETTINGS.comparison, rng)
    assert verdict.models == ["prototype"]


def test_short_sessions_of_guesses_rarely_beat_the_label(build_comparison):
    claims = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        trial_counts = 1.0 * (rng.permutation(len(LABELS)) < 16)[None]
        positive_counts = trial_counts * (rng.random(len(LABELS)) < 0.5)
        comparison = build_comparison((positive_counts, trial_counts))
        verdict, _ = comparison.compare_candidates(SETTINGS.comparison, rng)
        claims.append(verdict.beats_label)
    assert sum(claims) <= 1


def test_attention_alone_is_refused():
    with pytest.raises(UserError, match="needs a rule to compare"):
        AnalysisSettings.build({"comparison": {"models": ["attention"]}}, "")


@pytest.mark.parametrize(
    ("correlation", "ceiling", "identity_count", "expected"),
    [(0.02, 0.9, 300, True), (0.5, 0.9, 300, False), (0, 0.3, 300, False), (0, 0.9, 12, False)],
)
def test_mismatch_needs_agreement_and_precise_null(correlation, ceiling, identity_count, expected):
    assert is_agreement_unexplained(correlation, ceiling, identity_count) == expected


@pytest.mark.slow
def test_reversed_codebook_is_reported(generated, tmp_path):
    rng = np.random.default_rng(4)
    positive_counts, trial_counts = simulate_prototype_users(
        reference.encode_pixels(generated.pixels, 64), rng
    )
    subjects, stimulus_indices = trial_counts.nonzero()
    responses = np.where(positive_counts[subjects, stimulus_indices], "male", "female")
    names = generated.manifest.stimulus.to_numpy()
    reversed_names = names.reshape(-1, 2)[::-1].ravel()  # within each label
    problems = []
    for index, codebook in enumerate((names, reversed_names)):
        log = {"subject": subjects, "stimulus": codebook[stimulus_indices], "response": responses}
        pd.DataFrame(log).to_csv(tmp_path / "log.csv", index=False)
        study = psychexp.init(tmp_path / f"study-{index}", generated.folder)
        (study / "analysis.toml").write_text(
            '[comparison]\nrepresentations = ["pixels"]\nmodels = ["prototype"]\nrepeats = 5\n'
        )
        psychexp.import_logs(study, tmp_path / "log.csv")
        problems.append(psychexp.analyze(study, "comparison", report=False).problems)
    assert [MISMATCH_WARNING in texts for texts in problems] == [False, True]
