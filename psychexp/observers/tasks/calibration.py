"""Solve for the shift of evidence and the delay that give a cell of trials its stated measures.

Each measure is estimated from one fixed sample of the observer's responses in that cell, as the
analysis would compute it: without late responses, and with RT from correct responses only.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from psychexp.observers.tasks.stages import Decisions, ResponseNoise, ResponseStage
from psychexp.observers.tasks.stimuli import NO_ANSWER

SAMPLE_SIZE = 2000  # of simulated responses for each cell
_SHIFT_STEP = 0.5  # in SDs of the decision variable
_MAX_DOUBLING_COUNT = 4
_TOLERANCE = 0.01  # relative to the first step of a search


class Adjustment(NamedTuple):
    """The change to the trials of one cell."""

    shift: float = 0.0  # of the evidence
    delay_s: float = 0.0


class SampledResponses(NamedTuple):
    """The sampled trials of a cell that have a response."""

    choice: np.ndarray
    answer_indices: np.ndarray
    rt_s: np.ndarray  # NaN for a no-go


Measure = Callable[[SampledResponses], float]


def _compute_mean(values: np.ndarray) -> float:
    return values.mean().item() if len(values) else math.nan


def measure_mean_choice(responses: SampledResponses) -> float:
    """Return the mean index of the choices: a rating, or the rate of the second of two options."""
    return _compute_mean(responses.choice)


def measure_accuracy(responses: SampledResponses) -> float:
    """Return the proportion of correct responses."""
    return _compute_mean(responses.choice == responses.answer_indices)


def measure_category_d_prime(responses: SampledResponses) -> float:
    """Return the mean over the correct answers of z(hit rate) − z(false alarm rate)."""
    d_primes = []
    for answer_index in np.unique(responses.answer_indices):
        is_signal = responses.answer_indices == answer_index
        is_chosen = responses.choice == answer_index
        rates = [_compute_mean(is_chosen[is_signal]), _compute_mean(is_chosen[~is_signal])]
        z_hit, z_false_alarm = convert_to_probit(np.array(rates))
        d_primes.append(z_hit - z_false_alarm)
    return _compute_mean(np.array(d_primes))


def measure_rt(responses: SampledResponses) -> float:
    """Return the mean RT in seconds of the responses that are not errors."""
    answer_indices = responses.answer_indices
    is_valid = (answer_indices == NO_ANSWER) | (responses.choice == answer_indices)
    return _compute_mean(responses.rt_s[is_valid & np.isfinite(responses.rt_s)])


def convert_to_probit(rates: np.ndarray | float) -> np.ndarray:
    """Return the z scores of sampled `rates`, which are kept finite."""
    return ndtri(np.clip(rates, 1 / SAMPLE_SIZE, 1 - 1 / SAMPLE_SIZE))


def get_shift_directions(answer_indices: np.ndarray, option_count: int) -> np.ndarray:
    """Return trials × options: 1 for the option whose evidence is shifted, and else 0.

    It is the correct option, or without one the last.
    """
    return np.eye(option_count)[answer_indices]


def solve_increasing(function: Callable[[float], float], target: float, step: float) -> float:
    """Return the argument at which an increasing `function` is nearest to `target`.

    The search starts from 0, with a `step` that doubles a limited number of times. It ends where
    `function` is NaN.
    """
    compute_error = cache(lambda argument: function(argument) - target)
    initial_error = compute_error(0.0)
    if not initial_error or math.isnan(initial_error):
        return 0.0
    inner_bound = 0.0
    for doubling_count in range(_MAX_DOUBLING_COUNT + 1):
        outer_bound = -math.copysign(step, initial_error) * 2**doubling_count
        if math.isnan(compute_error(outer_bound)):
            break
        if compute_error(outer_bound) * initial_error <= 0:
            return brentq(compute_error, inner_bound, outer_bound, xtol=_TOLERANCE * step)
        inner_bound = outer_bound
    return inner_bound


@dataclass(frozen=True)
class CellSample:
    """`SAMPLE_SIZE` trials that repeat the planned trials of one cell, with fixed noise."""

    stage: ResponseStage
    evidence: np.ndarray  # trials × options
    answer_indices: np.ndarray
    noise: ResponseNoise
    deadline_s: float
    is_go_no_go: bool

    @cached_property
    def baseline(self) -> SampledResponses:
        """The responses without any adjustment."""
        return self._collect_responses(self._decide_trials(0.0), 0.0)

    def solve_adjustment(self, measure: Measure, target: float, target_rt_s: float) -> Adjustment:
        """Return the adjustment under which `measure` is `target`, and the mean RT `target_rt_s`.

        A target that is NaN is ignored. A delay changes which responses are late, so with a
        deadline the solution is refined once.
        """
        shift = 0.0
        delay_s = 0.0
        for _ in range(2 if math.isfinite(self.deadline_s) else 1):
            shift = self._solve_shift(measure, target, delay_s)
            delay_s = self._solve_delay(shift, target_rt_s)
        return Adjustment(shift, delay_s)

    def _solve_shift(self, measure: Measure, target: float, delay_s: float) -> float:
        if math.isnan(target):
            return 0.0
        return solve_increasing(
            lambda shift: measure(self._collect_responses(self._decide_trials(shift), delay_s)),
            target,
            _SHIFT_STEP * math.hypot(1, self.stage.noise),
        )

    def _solve_delay(self, shift: float, target_rt_s: float) -> float:
        decisions = self._decide_trials(shift)
        difference_s = target_rt_s - measure_rt(self._collect_responses(decisions, 0.0))
        if math.isnan(difference_s):
            return 0.0
        if math.isinf(self.deadline_s):
            return difference_s
        return solve_increasing(
            lambda delay_s: measure_rt(self._collect_responses(decisions, delay_s)),
            target_rt_s,
            abs(difference_s),
        )

    @cached_property
    def _shift_directions(self) -> np.ndarray:
        return get_shift_directions(self.answer_indices, self.evidence.shape[1])

    def _decide_trials(self, shift: float) -> Decisions:
        return self.stage.decide_trials(self.evidence + shift * self._shift_directions, self.noise)

    def _collect_responses(self, decisions: Decisions, delay_s: float) -> SampledResponses:
        rt_s = self.stage.compute_rts(decisions, self.noise, delay_s)
        is_in_time = rt_s <= self.deadline_s
        if self.is_go_no_go:
            is_go = is_in_time & (decisions.choice == 1)
            return SampledResponses(1 * is_go, self.answer_indices, np.where(is_go, rt_s, np.nan))
        fields = (decisions.choice, self.answer_indices, rt_s)
        return SampledResponses(*(field[is_in_time] for field in fields))
