"""The effects under `[simulated]`: their validation, and their sizes in observers' responses."""

import numpy as np
import pytest
from scipy.stats import norm
from support.fake_lab import replace_settings

import psychexp
from psychexp.errors import UserError
from psychexp.observers.injected_effects import (
    EffectSpecification,
    InjectedEffects,
    get_observed_transforms,
)
from psychexp.observers.observer import DecisionNoise, DecisionStage
from psychexp.protocol.settings.changes import describe_protocol_changes
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.rendering.transforms import ImageTransform

FACTORS = [{"name": "side", "sets": "rotation_deg", "levels": {"up": 0, "{first}": 180}}]


def build_protocol(**simulated):
    settings = {
        "name": "x",
        "seed": 0,
        "categories": ["cat", "dog"],
        "text": {"instructions": ""},
        "factors": FACTORS,
        "simulated": simulated,
    }
    return ProtocolSettings.build(settings, "protocol.toml")


def inject_effect(effect, stage, evidence, signs, continua=(), seed=0) -> InjectedEffects:
    """Return an observer's effects, with `effect` at level "cat" and a trial per stimulus."""
    protocol = build_protocol(side={"{first}": effect})
    specification = EffectSpecification(protocol, len(signs), {ImageTransform(): 0}, continua)
    rng = np.random.default_rng(seed)
    return InjectedEffects(specification, stage, evidence, np.arange(len(signs)), signs, rng)


@pytest.mark.parametrize("stage", [DecisionStage(0.3, 0.6, 0.05), DecisionStage(1.5, -0.4, 0)])
def test_each_effect_changes_only_its_measure_by_specified_size(stage: DecisionStage):
    rng = np.random.default_rng(0)
    signs = np.repeat([-1, 1], 40)
    evidence = 1.3 * signs + rng.exponential(size=80) - 1
    sizes = {"d_prime": -0.8, "criterion": 0.2, "rt_ms": 60}
    injected_effects = inject_effect(sizes, stage, evidence, signs)
    trial_stimuli = np.tile(np.arange(80), 4000)
    trial_signs = signs[trial_stimuli]
    noise = DecisionNoise.sample(len(trial_stimuli), rng)

    def compute_measures(level):
        """Return d′, the criterion, and the mean RT in units of 100 ms."""
        effect = injected_effects.get_condition_effect({"side": level})
        trial_evidence = evidence[trial_stimuli] + effect.get_evidence_shift(
            trial_stimuli, trial_signs
        )
        is_positive, rt_s, _ = stage.decide_trials(trial_evidence, noise, 3, effect.delay_s)
        z_hit = norm.ppf(is_positive[trial_signs == 1].mean())
        z_false_alarm = norm.ppf(is_positive[trial_signs == -1].mean())
        return np.array([z_hit - z_false_alarm, -(z_hit + z_false_alarm) / 2, 10 * rt_s.mean()])

    differences = compute_measures("cat") - compute_measures("up")
    np.testing.assert_allclose(differences, [-0.8, 0.2, 0.6], atol=0.02)


def test_threshold_effect_has_specified_mean_and_sd_with_nonlinear_evidence():
    levels = np.linspace(0, 10, 101)
    evidence = np.sqrt(levels) - 2.3
    stage = DecisionStage(noise=0.5, bias=0.3)  # evidence + bias is 0 at level 4
    continua = [(np.arange(101), levels)]
    sizes = {"threshold": 1.5, "threshold_sd": 0.5}
    thresholds = []
    for seed in range(200):
        injected_effects = inject_effect(sizes, stage, evidence, np.zeros(101, int), continua, seed)
        shifts = injected_effects.get_condition_effect({"side": "cat"}).stimulus_shifts
        thresholds.append(np.interp(-stage.bias, evidence + shifts, levels))
    np.testing.assert_allclose([np.mean(thresholds), np.std(thresholds)], [4 + 1.5, 0.5], atol=0.08)


def test_simulated_effect_replaces_image_transform_of_its_level():
    assert get_observed_transforms(build_protocol()) == {
        ImageTransform(),
        ImageTransform(rotation_deg=180),
    }
    assert get_observed_transforms(build_protocol(side={"cat": {}})) == {ImageTransform()}


def test_simulated_effects_are_not_reported_as_protocol_changes():
    assert (
        describe_protocol_changes(build_protocol(), build_protocol(side={"up": {"d_prime": 1}}))
        == []
    )


@pytest.mark.parametrize(
    ("simulated", "message"),
    [
        ({"side": {"up": {"when": {"side": "cat"}}}}, "has side itself"),
        ({"side": {"down": {}}}, "no level down. Its levels are up, cat"),
        ({"side": {"cat": {}, "{first}": {}}}, "two sections"),
        ({"side": {"up": {"dprime": 1}}}, "simulated.side.up.dprime is not a known setting"),
    ],
)
def test_invalid_section_is_rejected_by_name(simulated, message):
    with pytest.raises(UserError, match=message):
        build_protocol(**simulated)


def test_threshold_effect_requires_continuum(study):
    replace_settings(study, factors=FACTORS, simulated={"side": {"up": {"threshold": 1}}})
    with pytest.raises(UserError, match="states threshold, but the images have no continuum"):
        psychexp.simulate(study, "prototype", 1)
