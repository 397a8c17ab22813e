"""The decision stage, and the distribution of its default parameters."""

import numpy as np
import pytest
from scipy.stats import norm

from psychexp.observers.observer import DecisionStage, sample_decision_stage


def measure_detection(stage: DecisionStage, separation, rng, trials_per_category=20_000):
    """Return d′, the criterion and the responses, for normal evidence `separation` SDs apart."""
    signs = np.repeat([-1, 1], trials_per_category)
    responses = stage.respond(signs * separation / 2 + rng.normal(size=len(signs)), rng)
    z_false_alarm, z_hit = norm.ppf(responses.is_positive.reshape(2, -1).mean(axis=1))
    return z_hit - z_false_alarm, -(z_hit + z_false_alarm) / 2, responses


def test_d_prime_and_criterion_match_analytic_values():
    stage = DecisionStage(noise=0.75, bias=0.5, lapse=0)
    d_prime, criterion, responses = measure_detection(stage, 3, np.random.default_rng(0))
    assert (d_prime, criterion) == pytest.approx((3 / 1.25, -0.5 / 1.25), abs=0.04)
    assert np.corrcoef(responses.rt, responses.confidence)[0, 1] < -0.4


def test_default_observers_with_accurate_rule_match_published_participants():
    rng = np.random.default_rng(0)
    measurements = []
    for _ in range(150):
        stage = sample_decision_stage(5, rng, lapse=0)
        d_prime, criterion, responses = measure_detection(stage, 5, rng, 5000)
        measurements.append((d_prime, -d_prime * criterion, responses.rt.mean()))
    d_primes, log_betas, mean_rts_s = np.transpose(measurements)
    assert (d_primes.mean(), d_primes.std()) == pytest.approx((2.63, 0.57), abs=0.12)
    assert (log_betas.mean(), log_betas.std()) == pytest.approx((1.49, 1.15), abs=0.2)
    assert mean_rts_s.mean() == pytest.approx(0.9, abs=0.07)
