"""The stimulus space, the two-class rules and cross-validation, against reference results."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize
from sklearn.svm import SVC
from support.shared_data import load_oracle, require_shared_path

from psychexp import models
from psychexp.models import validation
from psychexp.models.classifiers import kmeans
from psychexp.models.classifiers.svm import C_GRID
from psychexp.models.registry import RULES
from psychexp.models.space import build_pca_space

FASTRVM_DECISIONS = json.loads(
    Path(__file__).with_name("fastrvm_decisions.json").read_text(encoding="utf-8")
)
TRAIN_INDICES = np.arange(90)
TEST_INDICES = np.arange(90, 120)


def make_problem(seed, stimulus_count=120):
    """Return a space with a face-like spectrum, and labels of overlapping, unbalanced classes."""
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(stimulus_count) < 0.55, 1.0, -1.0)
    is_informative = np.arange(300) < 15
    features = rng.normal(size=(stimulus_count, 300)) + 0.3 * y[:, None] * is_informative
    return build_pca_space(features / np.arange(1, 301) ** 0.7), y


@pytest.fixture(scope="module")
def oracle_problem():
    """Return X, y and the stored results of other implementations on them."""
    table = np.loadtxt(require_shared_path("oracles/hyperplane_input.csv"), delimiter=",")
    return table[:, 1:], table[:, 0], load_oracle("hyperplane_peers")


def test_space_is_normalized_pca():
    features = np.random.default_rng(0).integers(0, 255, (30, 5000), dtype=np.uint8)
    expected = normalize(PCA(29, svd_solver="full").fit_transform(features.astype(float)))
    space = build_pca_space(features)
    np.testing.assert_allclose(np.abs(space.codes), np.abs(expected), atol=1e-8)
    centered_features = features - features.mean(axis=0)
    reconstructed_features = (
        space.compute_stimulus_weights(space.codes * space.lengths[:, None]) @ centered_features
    )
    np.testing.assert_allclose(reconstructed_features, centered_features, atol=1e-7)


@pytest.mark.parametrize("c", [0.1, 1, 10, 100])
def test_svm_matches_oracle(oracle_problem, c):
    X, y, expected = oracle_problem
    actual = models.SVMClassifier(C=c).fit(X, y).decision_function(X)
    np.testing.assert_allclose(actual, expected[f"svc_C{c}"]["decision"], atol=1e-3)


def test_rvm_matches_oracle(oracle_problem):
    X, y, expected = oracle_problem
    model = models.RVMClassifier().fit(X, y)
    assert np.corrcoef(model.decision_function(X), expected["fastrvm"]["decision"])[0, 1] > 0.999
    assert model.support_.tolist() == expected["fastrvm"]["relevance"]


@pytest.mark.parametrize("seed", range(4))
def test_errors_equal_scikit_learn_on_the_same_folds(seed):
    space, y = make_problem(seed)
    indices = np.arange(len(y))
    folds = validation.make_splits(y, indices, 5, np.random.default_rng(seed))
    for name, reference, grid in [
        ("svm", SVC(kernel="linear", tol=1e-8), {"C": C_GRID}),
        ("prototype", NearestCentroid(), {}),
    ]:
        search = GridSearchCV(reference, grid, cv=folds).fit(space.codes, y)
        errors = validation.compute_grid_errors(RULES[name], space, indices, y, folds, 0)
        np.testing.assert_allclose(errors, 1 - search.cv_results_["mean_test_score"], atol=1e-12)
        selected_c = validation.tune_hyperparameter(RULES[name], space, indices, y, folds, 0)
        assert selected_c == search.best_params_.get("C")


@pytest.mark.parametrize("c", [0.1, 10, 100])
def test_logistic_matches_scikit_learn(c):
    space, y = make_problem(1)
    reference = LogisticRegression(alpha=1 / c, tol=1e-10, max_iter=5000).fit(space.codes, y)
    model = models.LogisticClassifier(C=c).fit(space.codes, y)
    np.testing.assert_allclose(model.coef_, reference.coef_, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "hyperparameter", "model"),
    [
        ("svm", 10, models.SVMClassifier(C=10)),
        ("rvm", None, models.RVMClassifier()),
        ("prototype", None, models.PrototypeClassifier()),
        ("logistic", 10, models.LogisticClassifier(C=10)),
    ],
)
def test_rule_and_estimator_return_the_distance_to_the_hyperplane(name, hyperparameter, model):
    space, y = make_problem(5)
    y_train = y[TRAIN_INDICES]
    model.fit(space.codes[TRAIN_INDICES], y_train)
    w = model.coef_[0]
    probes = space.codes[TEST_INDICES]
    point_on_hyperplane = -model.intercept_[0] * w / (w @ w)
    expected = (probes - point_on_hyperplane) @ normalize([w])[0]
    np.testing.assert_allclose(model.distance(probes), expected, atol=1e-9)
    values = RULES[name].compute_decision_values(
        space, TRAIN_INDICES, y_train, TEST_INDICES, [hyperparameter], 0
    )
    np.testing.assert_allclose(values[0], expected, atol=1e-6)


@pytest.mark.parametrize("sign", [-1, 1])
def test_only_the_rule_clips_the_offset_when_all_stimuli_are_on_one_side(sign):
    space, _ = make_problem(6)
    indices = np.arange(120)
    y = np.where(indices < 10, -1.0, 1.0) * sign
    unclipped_distances = sign * models.SVMClassifier(C=0.01).fit(space.codes, y).distance(
        space.codes
    )
    clipped_distances = (
        sign * RULES["svm"].compute_decision_values(space, indices, y, indices, [0.01], 0)[0]
    )
    assert unclipped_distances.min() > 10
    assert clipped_distances.min() > 0
    np.testing.assert_allclose(
        clipped_distances, unclipped_distances - unclipped_distances.min(), atol=1e-3
    )


@pytest.mark.parametrize("k", [1, 3, 7, 10])
def test_kmeans_matches_from_fixed_starts(k):
    space, _ = make_problem(k)
    initial_indices = np.arange(k) * 5
    reference = KMeans(k, init=space.codes[initial_indices], n_init=1, tol=0).fit(space.codes)
    assert kmeans.run_lloyd(space.gram, initial_indices).tolist() == reference.labels_.tolist()


def find_nearest_mean(model, label, probe):
    class_means = model.means_[model.mean_classes_ == label]
    return min(class_means, key=lambda mean: np.linalg.norm(mean - probe))


def test_kmeans_distance_is_to_the_bisector_of_the_nearest_means():
    space, y = make_problem(2)
    model = models.KMeansClassifier(k=3).fit(space.codes[TRAIN_INDICES], y[TRAIN_INDICES])
    probes = space.codes[TEST_INDICES]
    for probe, distance in zip(probes, model.distance(probes), strict=True):
        negative_mean = find_nearest_mean(model, -1, probe)
        positive_mean = find_nearest_mean(model, 1, probe)
        normal = (positive_mean - negative_mean) / np.linalg.norm(positive_mean - negative_mean)
        midpoint = (positive_mean + negative_mean) / 2
        assert distance == pytest.approx((probe - midpoint) @ normal)


def test_kmeans_with_one_mean_equals_the_prototype_rule():
    space, y = make_problem(3)
    indices = np.arange(len(y))
    actual = RULES["kmeans"].compute_decision_values(
        space, TRAIN_INDICES, y[TRAIN_INDICES], indices, [1], 0
    )
    expected = RULES["prototype"].compute_decision_values(
        space, TRAIN_INDICES, y[TRAIN_INDICES], indices, [0], 0
    )
    np.testing.assert_allclose(actual, expected)


def test_exemplar_value_is_the_log_ratio_of_summed_similarities():
    space, y = make_problem(4)
    y_train = y[TRAIN_INDICES]
    distances = np.linalg.norm(space.codes[TRAIN_INDICES] - space.codes[100], axis=1)
    similarities = np.exp(-4 * distances)
    expected = np.log(similarities[y_train > 0].sum() / similarities[y_train < 0].sum()) / 4
    actual = RULES["exemplar"].compute_decision_values(
        space, TRAIN_INDICES, y_train, np.array([100]), [4], 0
    )
    assert actual.item() == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(10))
def test_folds_partition_the_stimuli_and_keep_identities_together(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, 30, 80)
    y = np.where(groups % 2, 1.0, -1.0)
    folds = validation.make_splits(y, groups, 5, rng)
    assert sorted(np.concatenate([test_indices for _, test_indices in folds])) == list(range(80))
    assert not any(
        set(groups[train_indices]) & set(groups[test_indices])
        for train_indices, test_indices in folds
    )


def test_rvm_matches_stored_fastrvm_decisions():
    is_close = []
    for seed, expected in enumerate(FASTRVM_DECISIONS["small"]):
        space, y = make_problem(seed)
        actual = models.RVMClassifier().fit(space.codes, y).decision_function(space.codes)
        is_close.append(np.corrcoef(actual, expected)[0, 1] > 0.999)
    assert np.mean(is_close) >= 0.95


def test_rvm_with_a_shortlist_is_as_accurate_as_fastrvm():
    space, y = make_problem(0, 700)
    train_codes, test_codes = np.split(space.codes, [500])
    y_train, y_test = np.split(y, [500])
    actual = models.RVMClassifier().fit(train_codes, y_train).decision_function(test_codes)
    expected = np.array(FASTRVM_DECISIONS["large"])
    assert np.corrcoef(actual, expected)[0, 1] > 0.95
    assert np.mean(actual * y_test > 0) >= np.mean(expected * y_test > 0) - 0.03
