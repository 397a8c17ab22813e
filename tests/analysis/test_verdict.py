"""The model comparison, on simulated observers that share no code with the candidates."""

import numpy as np
import pytest
from scipy.special import expit, xlogy
from sklearn.linear_model import LogisticRegression
from support import reference_observers as reference

from psychexp.analysis.candidates import Candidate
from psychexp.analysis.comparison.held_out_predictions import HeldOutPredictions, train_candidates
from psychexp.analysis.comparison.model_comparison import MIN_FAMILY_SHARE, ModelComparison
from psychexp.analysis.comparison.model_selection import select_models
from psychexp.analysis.comparison.scores import Scores
from psychexp.analysis.comparison.subject_posteriors import (
    estimate_family_shares,
    tabulate_posteriors,
)
from psychexp.analysis.settings import AnalysisSettings
from psychexp.errors import UnavailableError
from psychexp.models.registry import select_rules
from psychexp.representations import compute_space
from psychexp.representations.images import Images
from psychexp.stats.link import PRIOR_PRECISION, ResponseCounts, fit_links
from psychexp.stats.population import sample_model_frequencies

pytestmark = pytest.mark.slow

RULES = select_rules(["svm", "prototype", "logistic"])
SETTINGS = AnalysisSettings.build({"comparison": {"bootstrap": 500, "repeats": 32}}, "")
STIMULUS_COUNT = 200
SUBJECT_COUNT = 55
TRIALS_PER_SUBJECT = 152
CONFIDENCE_LEVEL = 0.95
LABELS = np.tile([-1.0, 1.0], STIMULUS_COUNT // 2)
IDENTITIES = np.arange(STIMULUS_COUNT)


@pytest.fixture(scope="module")
def predictions(generated):
    images = Images.from_stimulus_sets(generated)
    arrays_by_representation = {
        name: train_candidates(RULES, compute_space(images, name), LABELS, SETTINGS, None)
        for name in ("pixels", "whitened")
    }
    return HeldOutPredictions.from_arrays(RULES, arrays_by_representation, STIMULUS_COUNT)


@pytest.fixture(scope="module")
def evidence_by_observer(generated):
    """Return subjects × stimuli of evidence, for each kind of observer."""
    rng = np.random.default_rng(0)
    pixel_codes = reference.encode_pixels(generated.pixels)
    evidence = {
        "prototype": train_observers(reference.prototype, pixel_codes, rng),
        "svm": train_observers(reference.svm, pixel_codes, rng),
    }
    for component_count in (20, 40):
        codes = reference.encode_whitened(generated.pixels, component_count)
        evidence[f"whitened {component_count}"] = train_observers(reference.prototype, codes, rng)
    return evidence


def train_observers(rule, codes, rng):
    """Return subjects × stimuli of evidence, for observers who apply `rule` to `codes`."""
    return np.array(
        [
            reference.compute_held_out_evidence(rule, codes, LABELS, rng)
            for _ in range(SUBJECT_COUNT)
        ]
    )


def simulate_comparison(predictions, evidence, seed, pooled=False):
    """Return the comparison for one simulated study. `pooled` merges all subjects into one."""
    counts = reference.simulate_choice_counts(evidence, np.random.default_rng(seed))
    if pooled:
        counts = [array.sum(axis=0, keepdims=True) for array in counts]
    return ModelComparison.from_counts(predictions, LABELS, IDENTITIES, *counts)


def simulate_verdicts(predictions, evidence, study_count=4, pooled=False):
    """Return the verdicts of `study_count` simulated studies."""
    verdicts = []
    for seed in range(study_count):
        comparison = simulate_comparison(predictions, evidence, seed, pooled)
        verdict, _ = comparison.compare_candidates(SETTINGS.comparison, np.random.default_rng(0))
        verdicts.append(verdict)
    return verdicts


def compute_verdict_and_shares(comparison, rng):
    pooled_verdict, _ = comparison.compare_candidates(SETTINGS.comparison, rng)
    return comparison.estimate_shares(pooled_verdict, CONFIDENCE_LEVEL, rng)


def compute_posterior_table(predictions, comparison):
    log_evidence = comparison.compute_log_evidence()
    return tabulate_posteriors(
        predictions.candidates, log_evidence, TRIALS_PER_SUBJECT, CONFIDENCE_LEVEL
    )


def compute_median_gap_closed(verdicts):
    return np.median([verdict.to_summary()["gap_closed"] for verdict in verdicts])


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize(("rule", "family"), [("prototype", "similarity"), ("svm", "boundary")])
def test_generating_family_is_selected(predictions, evidence_by_observer, rule, family, pooled):
    verdicts = simulate_verdicts(predictions, evidence_by_observer[rule], pooled=pooled)
    top_selections = {(verdict.families[0], verdict.representations[0]) for verdict in verdicts}
    assert top_selections == {(family, "pixels")}
    single_family_verdicts = [verdict for verdict in verdicts if verdict.families == [family]]
    # SVM observers sometimes tie with the partially whitened prototypes.
    assert len(single_family_verdicts) >= (3 if rule == "svm" else 4)
    for verdict in single_family_verdicts:
        assert f"a {family} rule" in verdict.sentence
        assert "family" in verdict.to_summary()["settled"]


@pytest.mark.parametrize("component_count", [20, 40])
def test_prototype_on_whitened_features_is_recovered(
    predictions, evidence_by_observer, component_count
):
    evidence = evidence_by_observer[f"whitened {component_count}"]
    for verdict in simulate_verdicts(predictions, evidence):
        assert "prototype" in verdict.models
        assert verdict.representations[0] == "whitened"


@pytest.mark.parametrize("subject_count", [3, 8, 55])
def test_generating_model_reaches_noise_ceiling(predictions, evidence_by_observer, subject_count):
    evidence = evidence_by_observer["prototype"][:subject_count]
    verdicts = simulate_verdicts(predictions, evidence, study_count=7)
    assert 0.9 <= compute_median_gap_closed(verdicts) <= 1.1


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("subject_count", [3, 8, 55])
def test_no_model_is_selected_when_half_of_stimulus_variance_is_unexplained(
    predictions, evidence_by_observer, subject_count, pooled
):
    stimulus_effects = np.random.default_rng(1).normal(size=STIMULUS_COUNT)
    evidence = evidence_by_observer["prototype"][:subject_count] + stimulus_effects
    verdicts = simulate_verdicts(predictions, evidence, study_count=5, pooled=pooled)
    assert {verdict.outcome for verdict in verdicts} <= {"none", "unclear"}
    assert compute_median_gap_closed(verdicts) < 0.65


def test_single_subject_has_no_ceiling_and_no_selected_model(predictions, evidence_by_observer):
    (verdict,) = simulate_verdicts(
        predictions, evidence_by_observer["prototype"][:1], study_count=1
    )
    assert verdict.outcome == "unclear"
    assert verdict.models == []
    assert "no noise ceiling" in verdict.sentence


def test_no_model_is_selected_for_observers_that_use_no_candidate(
    predictions, evidence_by_observer
):
    def simulate_outcomes(evidence):
        evidence = np.broadcast_to(evidence, (SUBJECT_COUNT, STIMULUS_COUNT))
        verdicts = simulate_verdicts(predictions, evidence, study_count=2)
        return {verdict.outcome for verdict in verdicts}

    stimulus_effects = np.random.default_rng(2).normal(size=STIMULUS_COUNT)
    assert simulate_outcomes(0.0) == {"baseline"}
    assert simulate_outcomes(LABELS) == {"baseline"}
    assert simulate_outcomes(50 * LABELS) == {"baseline"}
    assert simulate_outcomes(LABELS + stimulus_effects) == {"none"}
    assert simulate_outcomes(-evidence_by_observer["prototype"]) == {"none"}


def test_constant_responses_make_the_comparison_unavailable(predictions):
    counts = np.ones((5, STIMULUS_COUNT))
    with pytest.raises(UnavailableError, match="one answer"):
        ModelComparison.from_counts(predictions, LABELS, IDENTITIES, counts, counts)


def test_mixed_population_is_reported_as_a_mixture(predictions, evidence_by_observer):
    evidence = np.vstack([evidence_by_observer[rule][:40] for rule in ("prototype", "svm")])
    comparison = simulate_comparison(predictions, evidence, seed=0)
    verdict, shares = compute_verdict_and_shares(comparison, np.random.default_rng(0))
    assert shares.share.tolist() == pytest.approx([0.5, 0.5], abs=0.15)
    assert (shares.low < 0.5).all()
    assert (shares.high > 0.5).all()
    assert len(verdict.families) == 2
    assert verdict.sentence.startswith("Subjects differ")
    is_assigned_prototype = (
        compute_posterior_table(predictions, comparison).likeliest == "prototype"
    )
    uses_prototype = np.arange(80) < 40
    assert (is_assigned_prototype == uses_prototype).mean() > 0.75


def test_one_rule_between_two_families_is_not_reported_as_a_mixture(predictions, generated):
    rng = np.random.default_rng(0)
    codes = reference.whiten_partially(generated.pixels)
    evidence = train_observers(reference.prototype, codes, rng)
    divided_count = 0
    for seed in range(6):
        comparison = simulate_comparison(predictions, evidence, seed)
        verdict, shares = compute_verdict_and_shares(comparison, rng)
        assert "similarity" in verdict.families
        assert not verdict.mixture
        assert shares is None or verdict.families == ["similarity"]
        raw_shares = estimate_family_shares(
            predictions.candidates, comparison.compute_log_evidence(), CONFIDENCE_LEVEL, rng
        )
        divided_count += (raw_shares.low >= MIN_FAMILY_SHARE).all()
    # Random-effects model selection alone divides these observers between the families.
    assert divided_count >= 2


def test_individual_feature_weights_are_not_reported_as_a_mixture(predictions, generated):
    rng = np.random.default_rng(0)
    features = reference.encode_pixels(generated.pixels)
    subject_codes = [reference.weight_features(features, rng) for _ in range(SUBJECT_COUNT)]
    evidence = np.array(
        [
            reference.compute_held_out_evidence(reference.prototype, codes, LABELS, rng)
            for codes in subject_codes
        ]
    )
    for seed in range(4):
        comparison = simulate_comparison(predictions, evidence, seed)
        verdict, _ = compute_verdict_and_shares(comparison, rng)
        assert "similarity" in verdict.families
        assert not verdict.mixture


def test_guessing_subject_has_no_most_probable_rule(predictions, evidence_by_observer):
    evidence = np.vstack([evidence_by_observer["prototype"][:5], np.zeros(STIMULUS_COUNT)])
    table = compute_posterior_table(predictions, simulate_comparison(predictions, evidence, seed=0))
    estimates = table[["likeliest", "probability", "family", "family_probability", "p_svm"]]
    assert estimates[:5].notna().all(axis=None)
    assert estimates[5:].isna().all(axis=None)
    assert table.best[5] == ""
    assert table.prototype.notna().all()


@pytest.mark.parametrize(("second_upper_limit", "expected"), [(0.7, "none"), (0.84, "unclear")])
def test_outcome_none_requires_every_interval_to_be_inadequate(second_upper_limit, expected):
    candidates = [Candidate("svm", "pixels", "boundary"), Candidate("kmeans", "gabor", "other")]
    # The limits of each 95% interval, as fractions of a ceiling of 1.
    limits = [[0.5, 0.7], [0.3, second_upper_limit]]
    scores = Scores(
        baseline=-0.5,
        gain=np.array([0.6, 0.55]),
        samples=np.repeat(limits, 50, axis=1),
        top_index=0,
        expected_counts=np.zeros(8),
        ceiling=1.0,
        ceiling_samples=np.ones(100),
    )
    verdict = select_models(candidates, scores, SETTINGS.comparison)
    assert verdict.outcome == expected
    names_alternative = "K-means model on gabor features reaches 84%" in verdict.sentence
    assert names_alternative == (expected == "unclear")
    assert not verdict.has_fitting_candidate


@pytest.mark.parametrize("subject_count", [3, 30])
def test_ceiling_equals_gain_of_generating_probabilities(subject_count):
    stimulus_count = 400
    labels = np.tile([-1.0, 1.0], stimulus_count // 2)
    identities = np.arange(stimulus_count)
    ratios = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        explained_effects, unexplained_effects = rng.normal(size=(2, stimulus_count))
        bias = rng.normal(0, 0.5, (subject_count, 1))
        p = expit(1.5 * labels + explained_effects + 1.2 * unexplained_effects + bias)
        choices = (rng.random(p.shape) < p).astype(float)
        predictions = HeldOutPredictions(
            candidates=[Candidate("a", "", "")],
            variants=explained_effects[None],
            candidate_indices=np.zeros(1),
            repeats=explained_effects[None, None],
            fold_signs=labels[None],
        )
        comparison = ModelComparison.from_counts(
            predictions, labels, identities, choices, np.ones(p.shape)
        )
        _, scores = comparison.compare_candidates(SETTINGS.comparison, rng)
        true_gain = np.mean(xlogy(choices, p) + xlogy(1 - choices, 1 - p)) - scores.baseline
        ratios.append(scores.ceiling / true_gain)
    assert np.mean(ratios) == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("per_subject", [False, True])
def test_link_equals_logistic_regression_with_a_bias_per_row(per_subject):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 80))
    subject_indices = np.array([0, 0, 1, 1, 2])
    noise = rng.logistic(size=(5, 80))
    biases = rng.normal(size=(5, 1))
    choices = (noise < 2 * x[0] + x[1] + biases).astype(float)

    slope_groups = (
        np.eye(3)[subject_indices].repeat(80, axis=0) if per_subject else np.ones((400, 1))
    )
    slope_columns = (slope_groups[:, :, None] * np.tile(x.T, (5, 1))[:, None]).reshape(400, -1)
    bias_columns = np.eye(5).repeat(80, axis=0)
    oracle = LogisticRegression(alpha=PRIOR_PRECISION, fit_intercept=False, tol=1e-10, max_iter=999)
    oracle.fit(np.column_stack([slope_columns, bias_columns]), choices.ravel())

    counts = ResponseCounts.from_matrices(choices, np.ones((5, 80)), subject_indices)
    link = fit_links(counts, x[:1], x[1], per_subject)
    assert [*link.slopes.ravel(), *link.bias[0]] == pytest.approx(oracle.coef_[0], abs=1e-3)


def test_sampled_shares_match_the_exact_posterior():
    rng = np.random.default_rng(0)
    share_grid = np.linspace(0, 1, 2001)
    quantiles = [0.05, 0.5, 0.95]
    log_evidence = rng.normal(size=(25, 2)) * 2 + [0.7, 0]
    density = np.prod(np.exp(log_evidence) @ [share_grid, 1 - share_grid], axis=0)
    expected = share_grid[np.searchsorted(density.cumsum() / density.sum(), quantiles)]
    samples = sample_model_frequencies(log_evidence, np.ones(2), rng)[:, 0]
    assert np.quantile(samples, quantiles) == pytest.approx(expected, abs=0.02)
