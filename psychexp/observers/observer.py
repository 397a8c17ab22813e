"""The observer interface, and the mapping from evidence to choice, reaction time and confidence."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy.special import ndtr, ndtri

from psychexp.errors import UserError
from psychexp.protocol.trial import Trial

# The mean and SD over the participants of Graf et al. (2006).
D_PRIME_MEAN_SD = (2.63, 0.57)
LOG_BETA_MEAN_SD = (1.49, 1.15)
MIN_NOISE = 0.3
DEFAULT_LAPSE_RATE = 0.01
NON_DECISION_TIME_S = 0.35
MIN_RT_S = 0.02
_NORMAL_QUANTILES = ndtri((np.arange(24) + 0.5) / 24)  # equal-weight nodes for a mean over N(0, 1)
_NOISE_FLOOR = 1e-6  # avoids division by 0 for an observer without noise


class Response(NamedTuple):
    """The response to one trial."""

    choice: int  # the index of the option, of the point of the scale, or of the displayed image
    rt: float  # in seconds
    confidence: int  # from 1


class Observer(Protocol):
    """A simulated subject."""

    def respond(self, trial: Trial) -> Response:
        """Return the response to `trial`. It is called once for each, in presentation order."""


class ObserverParameters(NamedTuple):
    """The user's parameters for the observers. One that is None is sampled, or has its default."""

    training_fraction: float
    noise: float | None
    bias: float | None
    lapse: float | None


class ResponseArrays(NamedTuple):
    """The responses of a choice between two categories, as arrays over trials."""

    is_positive: np.ndarray
    rt: np.ndarray
    confidence: np.ndarray


class DecisionNoise(NamedTuple):
    """The random variates of a response: a number in each field, or an array over trials."""

    evidence: Any  # N(0, 1)
    attention: Any  # uniform; the observer lapses when it is below the lapse rate
    guess: Any  # the decision variable on a lapse
    rt: Any  # N(0, 1)
    confidence: Any  # N(0, 1)

    @classmethod
    def sample(cls, trial_count: int, rng: np.random.Generator) -> Self:
        """Sample the variates of `trial_count` trials."""
        return cls(
            evidence=rng.normal(size=trial_count),
            attention=rng.random(trial_count),
            guess=rng.normal(0, 0.5, trial_count),
            rt=rng.normal(size=trial_count),
            confidence=rng.normal(size=trial_count),
        )


@cache
def _get_confidence_thresholds(level_count: int) -> np.ndarray:
    return np.linspace(0, 1.8, level_count + 1)[1:-1]


def compute_decision_time(decision_variable: Any, rt_noise: Any) -> Any:
    """Return the log-normal decision time in seconds, which falls with |`decision_variable`|."""
    return np.exp(-0.45 * abs(decision_variable) + 0.25 * rt_noise)


@dataclass(frozen=True)
class DecisionStage:
    """Chooses the second category when evidence + bias + noise · N(0, 1) is above zero.

    Evidence is in units of its standard deviation within a category.
    """

    noise: float
    bias: float
    lapse: float = DEFAULT_LAPSE_RATE

    def __post_init__(self) -> None:
        if not (self.noise >= 0 and 0 <= self.lapse <= 1 and np.isfinite(self.noise + self.bias)):
            raise UserError(
                "An observer needs noise of 0 or more, and a lapse rate from 0 to 1. Its noise and"
                f" bias must be finite; got noise = {self.noise:g}, bias = {self.bias:g} and"
                f" lapse = {self.lapse:g}."
            )

    def respond(
        self, evidence: np.ndarray, rng: np.random.Generator, confidence_level_count: int = 3
    ) -> ResponseArrays:
        """Sample a response for each entry of `evidence`.

        Confidence is an integer from 1 to `confidence_level_count`.
        """
        return self.decide_trials(
            evidence, DecisionNoise.sample(len(evidence), rng), confidence_level_count
        )

    def p_positive(self, evidence: np.ndarray) -> np.ndarray:
        """Return the probability of the second category for each entry of `evidence`."""
        p_without_lapse = ndtr((evidence + self.bias) / max(self.noise, _NOISE_FLOOR))
        return self.lapse / 2 + (1 - self.lapse) * p_without_lapse

    def compute_mean_decision_time(self, evidence: np.ndarray) -> float:
        """Return the expected RT in seconds over the trials of `evidence`, up to a constant."""
        decision_variables = self._compute_decision_variable(evidence[:, None], _NORMAL_QUANTILES)
        noiseless_mean_s = compute_decision_time(decision_variables, 0).mean()
        mean_noise_factor = compute_decision_time(0, _NORMAL_QUANTILES).mean()
        return (1 - self.lapse) * noiseless_mean_s * mean_noise_factor

    def _compute_decision_variable(self, evidence: Any, evidence_noise: Any) -> Any:
        """Return the biased, noisy evidence, scaled to an SD of 1 within a category."""
        return (evidence + self.bias + self.noise * evidence_noise) / math.hypot(1, self.noise)

    def decide_trials(
        self, evidence: Any, noise: DecisionNoise, confidence_level_count: int, delay_s: Any = 0
    ) -> ResponseArrays:
        """Return the responses that `noise` determines, for one trial's numbers or for arrays.

        `delay_s` is added to each RT.
        """
        attended_variable = self._compute_decision_variable(evidence, noise.evidence)
        is_lapse = noise.attention < self.lapse
        # On one trial's numbers, arithmetic is much faster than np.where.
        decision_variable = is_lapse * noise.guess + (1 - is_lapse) * attended_variable
        decision_time_s = compute_decision_time(decision_variable, noise.rt)
        rt_s = np.maximum(NON_DECISION_TIME_S + decision_time_s + delay_s, MIN_RT_S)
        confidence_signal = abs(decision_variable) + 0.4 * noise.confidence
        thresholds = _get_confidence_thresholds(confidence_level_count)
        confidence = 1 + thresholds.searchsorted(confidence_signal, "right")
        return ResponseArrays(decision_variable > 0, rt_s, confidence)


def compute_evidence_scale(decision_values: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return the within-category SD of a rule's `decision_values`, and its d′ without noise."""
    negative_values = decision_values[labels < 0]
    positive_values = decision_values[labels > 0]
    if not (len(negative_values) and len(positive_values) and np.ptp(decision_values)):
        return 1.0, 0.0
    sd = np.sqrt((negative_values.var() + positive_values.var()) / 2) or decision_values.std()
    return sd, float((positive_values.mean() - negative_values.mean()) / sd)


def sample_decision_stage(
    rule_d_prime: float,
    rng: np.random.Generator,
    noise: float | None = None,
    bias: float | None = None,
    lapse: float | None = None,
) -> DecisionStage:
    """Sample a decision stage with the d′ and log β of a participant of Graf et al. (2006).

    `rule_d_prime`, the rule's d′ without noise, limits the d′ that it reaches. A specified
    `noise`, `bias` or `lapse` is used as it is.
    """
    d_prime = max(rng.normal(*D_PRIME_MEAN_SD), 1)
    log_beta = rng.normal(*LOG_BETA_MEAN_SD)
    if noise is None:
        noise_variance = (rule_d_prime / d_prime) ** 2 - 1
        noise = float(np.sqrt(max(noise_variance, MIN_NOISE**2)))
    if bias is None:
        # log β = −d′ · c. The limits keep a rule with a low d′ from getting an extreme criterion.
        total_sd = float(np.hypot(1, noise))
        standardized_bias = log_beta / max(rule_d_prime / total_sd, 1.5)
        bias = total_sd * float(np.clip(standardized_bias, -1.5, 1.5))
    if lapse is None:
        lapse = DEFAULT_LAPSE_RATE
    return DecisionStage(noise, bias, lapse)


GUESS_OBSERVER_NAME = "guess"  # the name of the observer that has no rule
GUESS_DECISION_STAGE = DecisionStage(noise=1.0, bias=0.0)
