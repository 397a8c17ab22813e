"""The d′ of a same/different task, against R's psyphy and against simulated decision rules."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtri
from support.task_trials import simulate_task

from psychexp.stats.same_different import D_PRIME_BY_MODEL


@pytest.mark.parametrize(
    ("hit_rate", "false_alarm_rate", "expected"),
    [  # from dprime.SD in psyphy 0.2-3
        (0.6, 0.2, {"differencing": 2.161616, "independent": 1.849657}),
        (0.9, 0.05, {"differencing": 4.584193, "independent": 3.567312}),
        (0.95, 0.6, {"differencing": 3.015278, "independent": 2.145118}),
        (0.3, 0.25, {"differencing": 0.659766, "independent": 0.623009}),
    ],
)
def test_d_prime_matches_psyphy(hit_rate, false_alarm_rate, expected):
    for model, compute_d_prime in D_PRIME_BY_MODEL.items():
        d_prime = compute_d_prime(ndtri(hit_rate), ndtri(false_alarm_rate))
        assert d_prime == pytest.approx(expected[model], abs=1e-3)


@pytest.mark.parametrize("d_prime", [1.0, 2.5])
@pytest.mark.parametrize(
    ("simulator", "model", "bias"),
    [("same-different", "differencing", -0.7), ("independent", "independent", 0)],
)
def test_d_prime_recovers_the_simulated_decision_rule(simulator, model, bias, d_prime):
    trials = simulate_task(
        simulator,
        np.random.default_rng(0),
        stimulus_counts=(10_000, 0),
        strength=d_prime,
        strength_sd=0,
        bias=bias,
    )
    z_rates = ndtri((trials.response == "Different").groupby(trials.label).mean())
    estimate = D_PRIME_BY_MODEL[model](z_rates["Different"], z_rates["Same"])
    assert estimate == pytest.approx(d_prime, abs=0.06)


@given(st.floats(-4, 4), st.floats(-4, 4), st.sampled_from(list(D_PRIME_BY_MODEL)))
def test_exchanging_the_rates_negates_d_prime(z_hit, z_false_alarm, model):
    d_prime = D_PRIME_BY_MODEL[model](z_hit, z_false_alarm)
    assert d_prime == pytest.approx(-D_PRIME_BY_MODEL[model](z_false_alarm, z_hit))
    assert abs(d_prime) >= abs(z_hit - z_false_alarm) - 1e-6
