"""Scale an observer's evidence, and sample a response stage that performs as people do."""

from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from psychexp.observers.observer import (
    DEFAULT_LAPSE_RATE,
    DecisionStage,
    ObserverParameters,
    sample_decision_stage,
)
from psychexp.observers.tasks.stages import ChoiceStage, RatingStage, ResponseStage
from psychexp.observers.tasks.stimuli import NO_ANSWER
from psychexp.protocol.settings.schema import ProtocolSettings

DEFAULT_NOISE = 0.7  # where no answer is correct, so that there is no d′ to aim at
OPTION_BIAS_SD = 0.15  # in SDs of the decision variable
RATER_BIAS_SD = 0.5  # in SDs of the shared impression
# The d′ without noise to which knowledge of the correct answer raises weak evidence. A rule gets
# just enough for a person's d′. Other evidence gets so much that noise varies more than images do.
MIN_RULE_D_PRIME = 3.0
MIN_OTHER_D_PRIME = 4.5
# The RT relative to that of an unspeeded classification, whose mean is 0.9 s.
TIME_SCALES = {"category": 1.0, "go-no-go": 0.55, "choice": 1.2, "rating": 1.4}
_SLOW_RT_S = 1.8  # about the 99.5th percentile at a time scale of 1


class EvidenceScale(NamedTuple):
    """The conversion of a judgement's evidence to the units of a response stage."""

    sd: float = 1.0
    d_prime: float | None = None  # between two options and without noise; None without answers
    answer_bonus: float = 0.0  # added to the scaled evidence of the correct option

    def scale_evidence(self, evidence: np.ndarray, answer_indices: np.ndarray) -> np.ndarray:
        """Return `evidence`, trials × options, in the units of a response stage."""
        if not self.answer_bonus:
            return evidence / self.sd
        is_answer = answer_indices[:, None] == np.arange(evidence.shape[1])
        return evidence / self.sd + self.answer_bonus * is_answer

    def add_answer_knowledge(self, min_d_prime: float) -> "EvidenceScale":
        """Return the scale of an observer who knows more about the answer than the evidence shows.

        People can do tasks that a rule on pixels cannot, such as matching only half of a face.
        """
        if self.d_prime is None or self.d_prime >= min_d_prime:
            return self
        answer_bonus = (min_d_prime - self.d_prime) / 2
        return EvidenceScale(self.sd, min_d_prime, answer_bonus)


def measure_evidence_scale(evidence: np.ndarray, answer_indices: np.ndarray) -> EvidenceScale:
    """Return the scale on which the margin of the correct option over another has an SD of 1.

    `evidence` is trials × options. Without answers, the margins are those of the first option.
    """
    has_answers = (answer_indices != NO_ANSWER).any()
    if not has_answers:
        answer_indices = np.zeros_like(answer_indices)
    margin_samples = []
    for answer_index, other_index in np.ndindex(evidence.shape[1], evidence.shape[1]):
        rows = evidence[answer_indices == answer_index]
        if answer_index != other_index and len(rows):
            margin_samples.append(rows[:, answer_index] - rows[:, other_index])
    if not margin_samples:
        return EvidenceScale()
    mean_margin = np.mean([margins.mean() for margins in margin_samples])
    variance = np.mean([margins.var() for margins in margin_samples])
    # The floor applies if all the trials of an answer have the same evidence.
    sd = float(max(np.sqrt(variance), abs(mean_margin) / 100) or 1)
    return EvidenceScale(sd, float(2 * mean_margin / sd) if has_answers else None)


def sample_choice_stage(
    scale: EvidenceScale,
    option_count: int,
    parameters: ObserverParameters,
    rng: np.random.Generator,
) -> ChoiceStage:
    """Sample a stage with a person's d′ between any two options, if `scale` allows it.

    A `bias` among the `parameters` is toward the last option.
    """
    noise = parameters.noise
    if noise is None and scale.d_prime is None:
        noise = DEFAULT_NOISE
    stage = sample_decision_stage(scale.d_prime or 0, rng, noise, parameters.bias, parameters.lapse)
    biases = rng.normal(0, OPTION_BIAS_SD * np.hypot(1, stage.noise), option_count)
    if parameters.bias is not None:
        biases = parameters.bias * np.eye(option_count)[-1]
    return ChoiceStage(noise=stage.noise, lapse=stage.lapse, time_scale=1, biases=biases)


def sample_rating_stage(
    phase: ProtocolSettings, parameters: ObserverParameters, rng: np.random.Generator
) -> RatingStage:
    """Sample a rater for the scale of `phase`."""
    assert phase.response.kind == "rating"
    sampled_bias = rng.normal(0, RATER_BIAS_SD)
    validated_stage = DecisionStage(
        noise=DEFAULT_NOISE if parameters.noise is None else parameters.noise,
        bias=sampled_bias if parameters.bias is None else parameters.bias,
        lapse=DEFAULT_LAPSE_RATE if parameters.lapse is None else parameters.lapse,
    )
    point_count = len(phase.response.points)
    return RatingStage(**asdict(validated_stage), time_scale=1, point_count=point_count)


def set_time_scale(stage: ResponseStage, kind: str, deadline_s: float) -> ResponseStage:
    """Return `stage` with the speed of a task of `kind`, or faster if few RTs would be in time."""
    return replace(stage, time_scale=min(TIME_SCALES[kind], deadline_s / _SLOW_RT_S))
