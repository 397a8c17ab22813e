"""Build the observer of a basic design: two categories, with effects of factors alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from psychexp.models.rule import Rule
from psychexp.models.space import StimulusSpace
from psychexp.observers.experience import FeedbackLearner, compute_pretrained_evidence
from psychexp.observers.injected_effects import EffectSpecification, InjectedEffects
from psychexp.observers.nominal import create_nominal_learner
from psychexp.observers.observer import (
    GUESS_DECISION_STAGE,
    DecisionNoise,
    DecisionStage,
    ObserverParameters,
    Response,
    sample_decision_stage,
)
from psychexp.protocol.settings.effects import list_stated_effects
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.trial import SessionPlan, Trial
from psychexp.representations import PIXELS
from psychexp.representations.spaces import Spaces
from psychexp.stimuli.dimensions import encode_dimensions, is_category_structure


def is_basic_design(protocol: ProtocolSettings) -> bool:
    """Return whether `train_observer` covers `protocol`. Any other needs a `TaskObserver`."""
    factor_names = {factor.name for factor in protocol.factors}
    return not protocol.is_extended_design and all(
        name in factor_names
        and not settings.when
        and settings.nonzero_sizes.keys().isdisjoint({"rating", "accuracy"})
        for name, _, settings in list_stated_effects(protocol.simulated)
    )


class ObserverTrainingData(NamedTuple):
    """The stimuli that observers are trained on and are shown."""

    space: StimulusSpace
    labels: np.ndarray  # −1, +1, or 0 for none
    rows: Mapping[str, int]  # by name, for the stimuli that can be shown
    nominal_codes: np.ndarray | None = None  # a category structure's items × dimensions

    def uses_nominal_dimensions(self, rule: Rule | None, protocol: ProtocolSettings) -> bool:
        """Return whether `rule` learns from the nominal dimensions in place of the pixels."""
        return (
            bool(rule) and self.nominal_codes is not None and protocol.trials.has_feedback("test")
        )


def build_training_data(
    spaces: Spaces, categories: tuple[str, ...], representation: str
) -> ObserverTrainingData:
    """Return the observers' training data in the feature space `representation`."""
    stimuli = spaces.stimuli
    space, labels = spaces.get_training_data(representation, stimuli.get_label_signs(categories))
    rows = {name: row for row, name in enumerate(stimuli.manifest.stimulus)}
    is_nominal = representation == PIXELS and is_category_structure(stimuli)
    nominal_codes = encode_dimensions(stimuli) if is_nominal else None
    return ObserverTrainingData(space, labels, rows, nominal_codes)


class RuleObserver:
    """An `Observer` whose noise is sampled in advance, and so is the same under any schedule."""

    def __init__(
        self,
        get_evidence: Callable[[int], float],
        rows: Mapping[str, int],
        stage: DecisionStage,
        noise: DecisionNoise,
        confidence_level_count: int,
        injected_effects: InjectedEffects | None = None,
    ) -> None:
        self._get_evidence = get_evidence
        self._rows = rows
        self._stage = stage
        self._confidence_level_count = confidence_level_count
        self._injected_effects = injected_effects
        noise_by_trial = zip(*(variates.tolist() for variates in noise), strict=True)
        self._noise_iterator = map(DecisionNoise._make, noise_by_trial)

    @property
    def parameters(self) -> dict[str, float]:
        """The noise, bias and lapse rate of the decision stage."""
        return asdict(self._stage)

    def respond(self, trial: Trial) -> Response:
        """Return the response to `trial`, using the next trial's noise."""
        row = self._rows[trial.stimulus]
        evidence_shift = 0.0
        delay_s = 0.0
        if self._injected_effects:
            row, evidence_shift, delay_s = self._injected_effects.get_trial_effect(trial, row)
        evidence = self._get_evidence(row) + evidence_shift
        noise = next(self._noise_iterator)
        is_positive, rt_s, confidence = self._stage.decide_trials(
            evidence, noise, self._confidence_level_count, delay_s
        )
        return Response(int(is_positive), float(rt_s), int(confidence))


class _TrainedRule(NamedTuple):
    get_evidence: Callable[[int], float]  # of a stimulus row
    stage: DecisionStage
    evidence: np.ndarray | None = None  # of every row, unless it changes during the session


def _get_subject_labels(
    data: ObserverTrainingData, protocol: ProtocolSettings, plan: SessionPlan
) -> np.ndarray:
    """Return the sign of each row's label, taken from `plan` if the labels differ by group."""
    if not protocol.has_label_factor:
        return data.labels
    labels = np.zeros_like(data.labels)
    signs = dict(zip(protocol.categories, (-1, 1), strict=True))
    for trial in plan.trials:
        labels[data.rows[trial.stimulus]] = signs.get(trial.label, 0)
    return labels


def _train_rule(
    rule: Rule,
    data: ObserverTrainingData,
    specification: EffectSpecification,
    planned_rows: np.ndarray,
    parameters: ObserverParameters,
    rng: np.random.Generator,
) -> _TrainedRule:
    """Train `rule` during the session if every trial gives feedback, and otherwise before it."""
    protocol = specification.protocol
    training_fraction, noise, bias, lapse = parameters
    learner_noise = 1.0 if noise is None else noise

    if data.uses_nominal_dimensions(rule, protocol):
        assert data.nominal_codes is not None
        items = slice(specification.stimulus_count)
        get_evidence = create_nominal_learner(
            rule, data.nominal_codes[items], data.labels[items], len(planned_rows), rng
        )
        return _TrainedRule(get_evidence, DecisionStage(learner_noise, bias or 0.0, lapse or 0.0))

    if protocol.trials.has_feedback("test") and data.labels[planned_rows].all():
        labels = specification.broadcast_labels(data.labels)
        learner = FeedbackLearner(rule, data.space, labels, planned_rows, rng)
        stage = sample_decision_stage(learner.d_prime, rng, learner_noise, bias or 0.0, lapse)
        return _TrainedRule(learner.observe_stimulus, stage)

    evidence, d_prime = compute_pretrained_evidence(
        rule, data.space, data.labels, training_fraction, rng
    )
    return _TrainedRule(
        evidence.item, sample_decision_stage(d_prime, rng, noise, bias, lapse), evidence
    )


def train_observer(
    rule: Rule | None,
    data: ObserverTrainingData,
    specification: EffectSpecification,
    plans: Sequence[SessionPlan],
    parameters: ObserverParameters,
    rng: np.random.Generator,
) -> RuleObserver:
    """Return one subject's observer, for all the sessions of `plans`.

    Without a `rule` it guesses, and no simulated effect applies.
    """
    protocol = specification.protocol
    data = data._replace(labels=_get_subject_labels(data, protocol, plans[0]))
    trials = [trial for plan in plans for trial in plan.trials]
    planned_rows = np.array([data.rows[trial.stimulus] for trial in trials])
    if rule is None:
        trained_rule = _TrainedRule(lambda row: 0.0, GUESS_DECISION_STAGE)
    else:
        trained_rule = _train_rule(rule, data, specification, planned_rows, parameters, rng)
    get_evidence, stage, evidence = trained_rule
    noise = DecisionNoise.sample(len(trials), rng)

    injected_effects = None
    if rule and protocol.factors:
        if evidence is None:
            # A learner's evidence is not known yet, so calibrate on that of an observer with d′ 2.
            labels = specification.broadcast_labels(data.labels)
            evidence = labels + rng.normal(size=len(labels))
        signs = specification.get_label_signs(trial.label for trial in trials)
        injected_effects = InjectedEffects(specification, stage, evidence, planned_rows, signs, rng)
    confidence_level_count = protocol.confidence_level_count
    return RuleObserver(
        get_evidence, data.rows, stage, noise, confidence_level_count, injected_effects
    )
