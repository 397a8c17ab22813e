"""SUSTAIN against the authors' program and human learning curves, and its public interface."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from support.shared_data import load_oracle, require_shared_path

from psychexp.models import Sustain, SustainParameters, SustainTask, fit_sustain

PUBLISHED_PARAMETERS = SustainParameters(9.01245, 1.252233, 16.924073, 0.092327)
BINARY_ITEMS = np.array(list(product((0, 1), repeat=3)))
XOR_LABELS = BINARY_ITEMS[:, 0] ^ BINARY_ITEMS[:, 1]
TRIAL_ORDERS = np.random.default_rng(0).integers(0, 8, (3, 32))


@pytest.mark.parametrize("case_index", range(23))
def test_trace_and_final_state_match_the_authors_program(case_index):
    case = load_oracle("sustain")[case_index]
    expected = case["expected"]
    X = np.array(case["x"])
    is_training = np.array(case["ctrl"]) != 2
    assert not is_training[is_training.sum() :].any()
    levels = {"shj": 2, "unsupervised": 3, "continuous": 0}[case["kind"]]
    y = None if case["label"] is None else np.array(case["label"])[is_training]
    model = Sustain(levels=levels, **case["params"]).fit(X[is_training], y)
    trace = model.trace_
    tolerances = {"rtol": 0, "atol": 1e-10}

    assert trace.recruited.tolist() == list(map(bool, expected["recruited"][: len(trace)]))
    assert trace.updated.tolist() == expected["updated_cluster"][: len(trace)]
    assert trace.winner.tolist()[1:] == expected["winner_before"][1 : len(trace)]
    np.testing.assert_allclose(model.tunings_, expected["final_lambda"], **tolerances)
    np.testing.assert_allclose(model.clusters_, expected["final_clusters"], **tolerances)
    expected_weights = np.array(expected["final_weights"])[:, : len(model.classes_)]
    np.testing.assert_allclose(model.weights_, expected_weights, **tolerances)
    if y is not None:
        probabilities = [trace.filter(like="p_")]
        if not is_training.all():
            probabilities.append(model.predict_proba(X[~is_training]))
        np.testing.assert_allclose(np.vstack(probabilities), expected["probs"], **tolerances)


def load_nosofsky_tasks():
    """Return a task for each of the six types, with the curves of Nosofsky et al. (1994)."""
    lines = require_shared_path("oracles/nosof94_orders.txt").read_text().split()
    orders = np.array([[int(digit) - 1 for digit in line] for line in lines])
    curves = pd.read_csv(require_shared_path("oracles/nosof94_human_and_catlearn.csv"))
    structures = pd.read_csv(require_shared_path("oracles/nosof94_structures.csv"))
    return [
        SustainTask(
            items[["x1", "x2", "x3"]].to_numpy(),
            items.label.to_numpy(),
            orders,
            levels=2,
            error_curve=curves[curves.type == structure_type].human_error.to_numpy(),
        )
        for structure_type, items in structures.groupby("type")
    ]


@pytest.mark.slow
def test_fit_to_human_learning_curves_improves_on_the_published_parameters():
    tasks = load_nosofsky_tasks()
    published_loss = sum(task.loss(PUBLISHED_PARAMETERS, "least_squares") for task in tasks)
    assert published_loss == pytest.approx(0.06431964213, abs=1e-9)
    _, fitted_loss = fit_sustain(tasks, "least_squares", PUBLISHED_PARAMETERS, max_evaluations=80)
    assert fitted_loss < 0.0627


def test_partial_fit_in_batches_equals_fit():
    rng = np.random.default_rng(1)
    X = rng.random((60, 5))
    y = rng.integers(0, 3, 60)
    model = Sustain(tau=0.6)
    for start in range(0, 60, 7):
        model.partial_fit(X[start : start + 7], y[start : start + 7], classes=[0, 1, 2])
    pd.testing.assert_frame_equal(model.trace_, Sustain(tau=0.6).fit(X, y).trace_)


def test_second_trial_matches_the_equations():
    d = 3.0
    eta = 0.1
    model = Sustain(r=2.0, beta=1.0, d=d, eta=eta, levels=[2, 0]).fit([[0, 0.2], [1, 0.5]], [0, 1])
    activation = (np.exp(-1.1) + np.exp(-1.1 * 0.3)) / 2
    second_trial = model.trace_.iloc[1]
    assert second_trial.activation == pytest.approx(activation)
    assert second_trial.p_0 == pytest.approx(1 / (1 + np.exp(-d * eta * activation)))
    assert model.trace_.cause.tolist() == ["first", "error"]


def test_hidden_dimensions_are_inferred():
    X = np.tile([[0, 0, 0.1], [1, 1, 0.9]], (10, 1))
    model = Sustain(levels=[2, 2, 0]).partial_fit(X, [0, 1] * 10, query=1)
    probe = [[1, np.nan, np.nan]]
    assert model.infer(probe, 1).tolist() == [1]
    assert model.infer(probe, 2) == pytest.approx([0.9])
    assert model.predict_proba(probe, query=1)[0, 1] > 0.9


def test_each_mechanism_can_be_disabled():
    rng = np.random.default_rng(2)
    X = rng.random((50, 4))
    y = rng.integers(0, 2, 50)
    assert (Sustain(attention=False).fit(X, y).tunings_ == 1).all()
    without_movement = Sustain(movement=False).fit(X, y)
    np.testing.assert_array_equal(without_movement.clusters_, X[without_movement.trace_.recruited])
    assert (Sustain(inhibition=False).fit(X, y).ambiguity(X) == 0).all()
    assert Sustain(error_recruitment=False).fit(X, y).n_clusters_ == 1
    assert (Sustain(weight_learning=False).fit(X, y).predict_proba(X) == 0.5).all()


def test_nominal_code_out_of_range_is_rejected():
    with pytest.raises(ValueError, match="integer codes"):
        Sustain(levels=2).fit([[2]], [0])


@pytest.mark.parametrize("labels", [(-1, 1), (1, 2), (0, 5), (0.5, 1.5), ("A", "B")])
def test_task_is_invariant_to_the_label_values(labels):
    labels = np.array(labels)
    choice_indices = np.random.default_rng(1).integers(0, 2, TRIAL_ORDERS.shape)
    p = SustainTask(BINARY_ITEMS, XOR_LABELS, TRIAL_ORDERS, 2).probabilities(PUBLISHED_PARAMETERS)
    likelihood = np.where(choice_indices, p[..., 1], p[..., 0])

    task = SustainTask(BINARY_ITEMS, labels[XOR_LABELS], TRIAL_ORDERS, 2, labels[choice_indices])
    np.testing.assert_array_equal(task.probabilities(PUBLISHED_PARAMETERS), p)
    assert task.loss(PUBLISHED_PARAMETERS, "likelihood") == pytest.approx(-np.log(likelihood).sum())
    error_rate = np.where(XOR_LABELS[TRIAL_ORDERS], p[..., 0], p[..., 1]).mean()
    assert task.curve(PUBLISHED_PARAMETERS, 1) == pytest.approx([error_rate])

    missing_values = [np.nan, None]
    if labels[0] != -1:
        missing_values.append(-1)
    for missing_value in missing_values:
        choices = labels[choice_indices].astype(object)
        choices[0] = missing_value
        task = SustainTask(BINARY_ITEMS, labels[XOR_LABELS], TRIAL_ORDERS, 2, choices)
        loss = task.loss(PUBLISHED_PARAMETERS, "likelihood")
        assert loss == pytest.approx(-np.log(likelihood[1:]).sum())


@pytest.mark.parametrize(
    ("X", "y", "orders", "message"),
    [
        (
            BINARY_ITEMS,
            2 * XOR_LABELS - 1,
            TRIAL_ORDERS,
            "has 0, but the labels in `y` are -1, 1",
        ),
        (2 * BINARY_ITEMS - 1, XOR_LABELS, TRIAL_ORDERS, "nominal code"),
        (BINARY_ITEMS, XOR_LABELS, TRIAL_ORDERS - 1, "item index"),
    ],
)
def test_task_with_inconsistent_codes_is_rejected(X, y, orders, message):
    with pytest.raises(ValueError, match=message):
        SustainTask(X, y, orders, 2, XOR_LABELS[TRIAL_ORDERS]).loss(
            PUBLISHED_PARAMETERS, "likelihood"
        )
