"""The estimators, validation and permutation maps of classification images, on plain arrays."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression

from psychexp.rendering.noise_basis import ComponentBasis, WhiteBasis
from psychexp.stats.classification_images import tuning
from psychexp.stats.classification_images.estimation import ImageEstimator
from psychexp.stats.classification_images.features import build_component_space, build_cosine_space
from psychexp.stats.classification_images.glm import ChoiceData, fit_weights
from psychexp.stats.classification_images.intervals import compute_margin
from psychexp.stats.classification_images.trials import SubjectTrials, assign_folds

NOISE = WhiteBasis((8, 8), 1.0, 1)
SPACE = build_cosine_space(NOISE, np.eye(64), 64)
TEMPLATE = np.outer(np.hanning(8), [0, 1, 2, 1, 0, 0, 0, 0]) / 2


def make_choice_data(rng, alternative_count, trial_count=200):
    features = rng.normal(size=(alternative_count - 1, trial_count, 6)).astype(np.float32)
    utilities = np.vstack([np.zeros(trial_count), features @ rng.normal(size=6)])
    chosen = (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=0)
    return ChoiceData(features, chosen, np.zeros(features.shape[:2], np.float32))


def make_trials(fields, chosen, first_display=0):
    """Return the trials of `fields`, which is trials × positions × coefficients."""
    displays = first_display + np.arange(len(chosen))
    rows = fields.reshape(-1, fields.shape[-1])
    return SubjectTrials(lambda: rows, fields.shape[1], chosen, displays, np.zeros(len(chosen)))


def compute_group_p(subjects, seed):
    estimator = ImageEstimator(NOISE, SPACE, seed, 99)
    folds = assign_folds(subjects, np.random.default_rng(seed))
    return estimator.compute_map(subjects, estimator.reduce_trials(subjects, folds)[0]).p.min()


def test_binary_glm_matches_scikit_learn_on_training_trials():
    data = make_choice_data(np.random.default_rng(0), 2)
    is_training = np.arange(200) < 150
    penalties = np.array([0.1, 30])
    masks = np.column_stack([is_training] * 2)
    weights = fit_weights(data, np.tile(penalties, (6, 1)), masks, 1e-10)
    for column, penalty in zip(weights.T, penalties, strict=True):
        reference = LogisticRegression(alpha=penalty, fit_intercept=False, tol=1e-9)
        reference.fit(data.features[0, :150].astype(float), data.chosen[:150])
        np.testing.assert_allclose(column, reference.coef_[0], atol=1e-3)


def test_conditional_logit_with_offsets_matches_direct_optimization():
    rng = np.random.default_rng(1)
    data = replace(make_choice_data(rng, 5), offsets=rng.normal(size=(4, 200)))
    precisions = np.arange(1.0, 7)

    def compute_objective(weights):
        logits = np.vstack([np.zeros(200), data.features @ weights + data.offsets])
        log_p = special.log_softmax(logits, axis=0)[data.chosen, np.arange(200)]
        return precisions @ weights**2 / 2 - log_p.sum()

    weights = fit_weights(data, precisions[:, None], np.ones((200, 1), bool), 1e-10)
    expected = optimize.minimize(compute_objective, np.zeros(6)).x
    np.testing.assert_allclose(weights[:, 0], expected, atol=1e-3)


def test_held_out_responses_affect_neither_weights_nor_prior():
    data = make_choice_data(np.random.default_rng(2), 2)
    folds = np.arange(200) % tuning.FOLD_COUNT
    reversed_data = replace(data, chosen=np.where(folds == 0, 1 - data.chosen, data.chosen))
    fits, reversed_fits = (
        tuning.fit_tuned_weights(entry, 1 / np.arange(1, 7), folds)
        for entry in (data, reversed_data)
    )
    for subset, (weights, prior_index) in fits.items():
        is_unchanged = np.allclose(weights, reversed_fits[subset][0], atol=1e-3)
        assert is_unchanged == (0 not in subset)
        assert 0 in subset or prior_index == reversed_fits[subset][1]


@pytest.mark.parametrize("field_count", [1, 2, 6])
def test_estimates_recover_template_of_biased_observer(field_count):
    rng = np.random.default_rng(3)
    fields = rng.normal(size=(400, field_count, 64))
    values = fields @ TEMPLATE.ravel() + rng.normal(size=(400, field_count))
    values[:, -1] += 1
    chosen = values.argmax(axis=1) if field_count > 1 else (values[:, 0] > 0).astype(int)
    _, images = ImageEstimator(NOISE, SPACE, 0, 99).estimate_all([make_trials(fields, chosen)])

    assert np.corrcoef(images.glm.image.ravel(), TEMPLATE.ravel())[0, 1] > 0.85
    assert images.glm.is_correct.mean() > 1 / max(field_count, 2) + 0.2
    assert images.glm.split_half > images.average.split_half > 0.4
    assert images.pixel_map.p[3, 2] <= 0.05 < images.pixel_map.p[:, 5:].min()
    if field_count == 1:
        expected = fields[chosen == 1, 0].mean(axis=0) - fields[chosen == 0, 0].mean(axis=0)
        np.testing.assert_allclose(images.average.image.ravel() / chosen.var(), expected, atol=1e-5)


def test_component_features_are_inner_products_with_orthonormal_images():
    rng = np.random.default_rng(4)
    noise = ComponentBasis(rng.normal(size=(10, 8, 8)), 0.1, 0.5)
    space = build_component_space(noise, 100)
    images = np.array([space.render(weights).ravel() for weights in np.eye(9)])
    coefficients = rng.normal(size=10)
    np.testing.assert_allclose(images @ images.T, np.eye(9), atol=1e-4)
    expected = images @ noise.synthesize_images(coefficients).ravel()
    np.testing.assert_allclose(coefficients @ space.loadings, expected, atol=1e-4)


@pytest.mark.parametrize("design", ["shared displays", "shared images", "opposite templates"])
def test_group_map_has_few_false_regions(design):
    rng = np.random.default_rng(5)
    region_count = 0
    for seed in range(60):
        images = rng.normal(size=(80, 64))
        preferences = 3 * rng.normal(size=80)  # shared, and unrelated to the pixels
        subjects = []
        for index in range(10 if design == "opposite templates" else 5):
            is_shared = design == "shared displays"
            pairs = (np.arange(80) if is_shared else rng.permutation(80)).reshape(40, 2)
            fields = images[pairs]
            values = preferences[pairs]
            if design == "opposite templates":
                fields = rng.normal(size=fields.shape)
                values = rng.choice([-3, 3]) * fields @ TEMPLATE.ravel()
            chosen = (values + rng.normal([0, 1], size=(40, 2))).argmax(axis=1)
            trials = make_trials(fields, chosen, 0 if is_shared else 40 * index)
            subjects.append(replace(trials, images=pairs if design == "shared images" else None))
        region_count += compute_group_p(subjects, seed) <= 0.05
    assert region_count <= 8  # the 99.7th percentile at a rate of 5%


def test_margin_counts_repeated_display_once():
    scores = np.arange(100) % 2.0
    margin = compute_margin(scores, np.arange(100), np.zeros(100))
    assert margin == pytest.approx(1.984 * np.sqrt(2) * scores.std(ddof=1) / 10, rel=1e-3)
    displays = np.tile(np.arange(100), 20)
    shared_margin = compute_margin(scores[displays], displays, np.arange(20).repeat(100))
    assert shared_margin == pytest.approx(margin)
