"""The mapping from evidence to a response, for a choice among options and for a rating.

Evidence is trials × options. A rating has one column.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from psychexp.observers.observer import MIN_RT_S, NON_DECISION_TIME_S, compute_decision_time

# With this factor, the difference of two standard Gumbel variates has an SD of 1.
GUMBEL_SCALE = math.sqrt(3) / math.pi
RATING_RANGE = 6.5  # from the lowest to the highest point, in SDs of the shared impression
_CONFIDENCE_MEAN_SD = (1.1, 1.0)  # of the normal distribution whose quantiles divide the scale
_CONFIDENCE_NOISE = 0.4


class ResponseNoise(NamedTuple):
    """The random variates of some trials, which are the first axis of each field."""

    options: np.ndarray  # trials × options, Gumbel with `GUMBEL_SCALE`
    rating: np.ndarray  # N(0, 1)
    attention: np.ndarray  # uniform; the observer lapses when it is below the lapse rate
    guess: np.ndarray  # uniform; the rating on a lapse
    rt: np.ndarray  # N(0, 1)
    confidence: np.ndarray  # N(0, 1)

    @classmethod
    def sample(cls, trial_count: int, option_count: int, rng: np.random.Generator) -> Self:
        """Sample the variates of `trial_count` trials with up to `option_count` options."""
        return cls(
            options=rng.gumbel(0, GUMBEL_SCALE, (trial_count, option_count)),
            rating=rng.normal(size=trial_count),
            attention=rng.random(trial_count),
            guess=rng.random(trial_count),
            rt=rng.normal(size=trial_count),
            confidence=rng.normal(size=trial_count),
        )

    def select_trials(self, indices: np.ndarray) -> Self:
        """Return the variates of the trials at `indices`."""
        return type(self)(*[variates[indices] for variates in self])


class Decisions(NamedTuple):
    """The outcome of each of some trials."""

    choice: np.ndarray  # an index into the options, the images or the points of the scale
    strength: np.ndarray  # of the decision variable, from 0; it determines RT and confidence


@dataclass(frozen=True, kw_only=True)
class ResponseStage:
    """The part of a response that is the same in every task."""

    noise: float
    lapse: float
    time_scale: float  # of the RT, relative to an unspeeded classification

    def decide_trials(self, evidence: np.ndarray, noise: ResponseNoise) -> Decisions:
        """Return the decisions that `noise` determines."""
        raise NotImplementedError

    def compute_rts(self, decisions: Decisions, noise: ResponseNoise, delay_s: Any) -> np.ndarray:
        """Return the RTs in seconds, with `delay_s` added to each."""
        unscaled_s = NON_DECISION_TIME_S + compute_decision_time(decisions.strength, noise.rt)
        return np.maximum(self.time_scale * unscaled_s + delay_s, MIN_RT_S)


@dataclass(frozen=True, kw_only=True)
class ChoiceStage(ResponseStage):
    """Chooses the option with the highest sum of evidence, bias and Gumbel noise.

    This is Luce's choice rule. Evidence, `biases` and `noise` are in SDs of the difference between
    two options' evidence.
    """

    biases: np.ndarray  # of each option

    def decide_trials(self, evidence: np.ndarray, noise: ResponseNoise) -> Decisions:
        # Options are the first axis, along which NumPy reduces much faster.
        evidence = evidence.T
        option_noise = noise.options.T[: len(evidence)]
        attended_values = evidence + self.biases[:, None] + self.noise * option_noise
        attended_values /= math.hypot(1, self.noise)
        values = np.where(noise.attention < self.lapse, option_noise / 2, attended_values)
        values = np.ascontiguousarray(values)
        choice = values.argmax(axis=0)
        highest_values = values.max(axis=0)
        values[choice, np.arange(len(choice))] = -np.inf
        return Decisions(choice, highest_values - values.max(axis=0))


@dataclass(frozen=True, kw_only=True)
class RatingStage(ResponseStage):
    """Gives the point that is nearest to the sum of evidence, bias and normal noise."""

    bias: float
    point_count: int

    def decide_trials(self, evidence: np.ndarray, noise: ResponseNoise) -> Decisions:
        impression = evidence[:, 0] + self.bias + self.noise * noise.rating
        position = (0.5 + impression / RATING_RANGE).clip(0, 1)
        is_lapse = noise.attention < self.lapse
        guessed_points = np.floor(noise.guess * self.point_count)
        points = np.where(is_lapse, guessed_points, np.rint(position * (self.point_count - 1)))
        strength = np.where(is_lapse, 0, RATING_RANGE * np.abs(position - 0.5) / 2)
        return Decisions(points.astype(int), strength)


def compute_confidence(decisions: Decisions, noise: ResponseNoise, level_count: int) -> np.ndarray:
    """Return each decision's confidence, from 1 to `level_count`."""
    signal = decisions.strength + _CONFIDENCE_NOISE * noise.confidence
    return 1 + _get_confidence_thresholds(level_count).searchsorted(signal)


@cache
def _get_confidence_thresholds(level_count: int) -> np.ndarray:
    mean, sd = _CONFIDENCE_MEAN_SD
    return mean + sd * ndtri(np.arange(1, level_count) / level_count)
