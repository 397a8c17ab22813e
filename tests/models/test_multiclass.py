"""The rules for more than two classes, against independent implementations."""

from itertools import product

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.neighbors import NearestCentroid
from support.reference_sustain import predict_sustain_trials

from psychexp.models.learners import RefittingLearner, SustainLearner
from psychexp.models.multiclass import NO_CLASS, cross_fit_classes
from psychexp.models.registry import MULTICLASS_RULE_NAMES, RULES
from psychexp.models.space import build_pca_space
from psychexp.models.sustain.equations import SustainParameters
from psychexp.models.sustain.nominal import SIX_TYPES_PARAMETERS, TrainingSequences

CLASS_COUNT = 4
CLASSES = np.arange(80) % CLASS_COUNT
TRAIN_INDICES = np.arange(57)
TEST_INDICES = np.arange(57, 80)


def build_space(separation):
    rng = np.random.default_rng(0)
    return build_pca_space(separation * np.eye(12)[CLASSES] + rng.normal(size=(80, 12)))


def compute_test_evidence(rule_name, space, grid, classes=CLASSES):
    return RULES[rule_name].compute_class_evidence(
        space, TRAIN_INDICES, classes[TRAIN_INDICES], classes.max() + 1, TEST_INDICES, grid, 0
    )[0]


def test_prototype_rule_chooses_nearest_centroid():
    space = build_space(1)
    classifier = NearestCentroid().fit(space.codes[TRAIN_INDICES], CLASSES[TRAIN_INDICES])
    choices = compute_test_evidence("prototype", space, [None]).argmax(axis=1)
    assert choices.tolist() == classifier.predict(space.codes[TEST_INDICES]).tolist()


def test_exemplar_evidence_gives_probabilities_of_context_model():
    space = build_space(1)
    similarities = np.exp(-4 * cdist(space.codes[TEST_INDICES], space.codes[TRAIN_INDICES]))
    sums = similarities @ np.eye(CLASS_COUNT)[CLASSES[TRAIN_INDICES]]
    actual = softmax(4 * compute_test_evidence("exemplar", space, [4.0]), axis=1)
    np.testing.assert_allclose(actual, sums / sums.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("rule_name", MULTICLASS_RULE_NAMES)
def test_two_class_evidence_is_proportional_to_decision_values(rule_name):
    rule = RULES[rule_name]
    space = build_space(2)
    classes = CLASSES % 2
    evidence = compute_test_evidence(rule_name, space, rule.grid[:1], classes)
    signs = 2.0 * classes[TRAIN_INDICES] - 1
    values = rule.compute_decision_values(
        space, TRAIN_INDICES, signs, TEST_INDICES, rule.grid[:1], 0
    )
    ratios = np.diff(evidence)[:, 0] / values[0]
    assert ratios[0] > 0
    np.testing.assert_allclose(ratios, ratios[0])


@pytest.mark.parametrize("rule_name", MULTICLASS_RULE_NAMES)
@pytest.mark.parametrize(("separation", "low", "high"), [(0, 0.1, 0.42), (6, 0.85, 1)])
def test_held_out_accuracy_is_above_chance_only_for_separated_classes(
    rule_name, separation, low, high
):
    classes = np.where(np.arange(80) < 8, NO_CLASS, CLASSES)
    rng = np.random.default_rng(0)
    evidence = cross_fit_classes(
        RULES[rule_name], build_space(separation), classes, CLASS_COUNT, 5, rng
    )
    assert np.isfinite(evidence).all()
    assert low <= (evidence.argmax(axis=1) == CLASSES).mean() <= high


def test_refitting_learner_uses_only_earlier_feedback():
    space = build_space(1)
    learner = RefittingLearner(RULES["prototype"], space, 0)
    assert learner.compute_evidence(0, range(CLASS_COUNT)).tolist() == [0] * CLASS_COUNT
    for row in range(80):
        if row >= 8:
            expected = NearestCentroid().fit(space.codes[:row], CLASSES[:row])
            choice = learner.compute_evidence(row, range(CLASS_COUNT)).argmax()
            assert choice == expected.predict(space.codes[[row]])[0]
        learner.learn_label(row, CLASSES[row])


def run_learner(learner, rows, labels):
    probabilities = []
    for row, label in zip(rows, labels, strict=True):
        probabilities.append(np.exp(learner.compute_evidence(row, range(CLASS_COUNT))))
        if label != NO_CLASS:
            learner.learn_label(row, label)
    return np.array(probabilities)


def test_nominal_sustain_matches_reference_in_training_and_transfer():
    codes = np.array(list(product(range(3), repeat=3)))
    rows = np.random.default_rng(0).integers(len(codes), size=150)
    labels = (codes[rows, 0] + codes[rows, 1]) % CLASS_COUNT
    labels[120:] = NO_CLASS
    expected = predict_sustain_trials(
        codes[rows], labels, CLASS_COUNT, SIX_TYPES_PARAMETERS[:4], is_nominal=True
    )
    learner = SustainLearner.from_nominal_codes(codes, CLASS_COUNT, len(rows))
    np.testing.assert_allclose(run_learner(learner, rows, labels), expected, atol=1e-8)
    sequences = TrainingSequences(codes, rows[:120], labels[:120], np.zeros(120), CLASS_COUNT)
    actual = sequences.predict_probabilities(SIX_TYPES_PARAMETERS)
    np.testing.assert_allclose(actual, expected[:120], atol=1e-8)


def test_continuous_sustain_matches_reference():
    space = build_space(3)
    leading_codes = space.codes[:, :10]
    features = (leading_codes - leading_codes.min(axis=0)) / np.ptp(leading_codes, axis=0)
    expected = predict_sustain_trials(
        features, CLASSES, CLASS_COUNT, SustainParameters()[:4], is_nominal=False
    )
    learner = SustainLearner.from_space(space, CLASS_COUNT, 80)
    np.testing.assert_allclose(run_learner(learner, range(80), CLASSES), expected, atol=1e-4)
