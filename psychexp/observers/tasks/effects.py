"""The adjustments that give one observer's trials the effects under `[simulated]`.

Trials fall into cells by their phase and by the columns that the effects name. Cells that differ
only in a column with a stated effect get one baseline, so the effect is their whole difference.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from psychexp.observers.tasks import calibration
from psychexp.observers.tasks.calibration import Adjustment, CellSample, Measure
from psychexp.observers.tasks.effect_checks import DETECTION_SIZES
from psychexp.protocol.settings.effects import LABEL, StatedEffect

MAX_ACCURACY = 0.98  # a baseline is lowered if the stated effects would pass it

Sizes = dict[str, float]  # by the name of the setting


class DetectionModel(NamedTuple):
    """How the analysis computes d′ and the criterion of a task with two options."""

    signal: str  # the option whose rate is that of hits and false alarms
    compute_d_prime: Callable[[Any, Any], Any] = np.subtract  # of z(hits) and z(false alarms)


@dataclass(frozen=True)
class Cell:
    """The planned test trials of one phase that have equal levels of the named columns."""

    levels: Mapping[str, str]  # by column, with the phase's name
    options: tuple[str, ...]
    answer: str  # the correct one of two options; "*" for any other answer, and "" for none
    trial_count: int
    sizes: Sizes  # the sum of the observer's effects
    sample: CellSample


def sample_effect_sizes(effects: Sequence[StatedEffect], rng: np.random.Generator) -> list[Sizes]:
    """Sample one observer's sizes of each of `effects`."""
    return [
        {name: rng.normal(mean, sd) for name, (mean, sd) in effect.settings.nonzero_sizes.items()}
        for effect in effects
    ]


@dataclass(frozen=True)
class TaskEffects:
    """The effects on one task, whose trials the analysis pools."""

    effects: Sequence[tuple[StatedEffect, set[str]]]  # each with its settings that apply
    detection_model: DetectionModel | None  # for two options

    def solve_adjustments(self, cells: Sequence[Cell]) -> list[Adjustment]:
        """Return the adjustment of each of `cells`."""
        baseline_rts_s = self._pool_baselines(cells, calibration.measure_rt, "rt_ms")
        adjustments = []
        for cell, (measure, target), rt_s in zip(
            cells, self._list_targets(cells), baseline_rts_s, strict=True
        ):
            target_rt_s = rt_s + cell.sizes.get("rt_ms", 0) / 1000
            adjustments.append(cell.sample.solve_adjustment(measure, target, target_rt_s))
        return adjustments

    def _list_targets(self, cells: Sequence[Cell]) -> list[tuple[Measure, float]]:
        """Return for each cell a measure of its choices, and its target, which may be NaN."""
        stated_sizes = set().union(*(sizes for _, sizes in self.effects))
        if self.detection_model and stated_sizes & DETECTION_SIZES:
            return self._list_detection_targets(cells, self.detection_model)
        for size, measure, ceiling in (
            ("rating", calibration.measure_mean_choice, math.inf),
            ("d_prime", calibration.measure_category_d_prime, math.inf),
            ("accuracy", calibration.measure_accuracy, self._get_max_baseline_accuracy()),
        ):
            if size in stated_sizes:
                baselines = np.minimum(self._pool_baselines(cells, measure, size), ceiling)
                has_measure = [size == "rating" or bool(cell.answer) for cell in cells]
                targets = baselines + [cell.sizes.get(size, 0) for cell in cells]
                return [(measure, target) for target in np.where(has_measure, targets, np.nan)]
        return [(calibration.measure_accuracy, math.nan)] * len(cells)

    def _get_max_baseline_accuracy(self) -> float:
        """Return the highest accuracy that leaves room for the stated gains, up to 2 SDs."""
        gains = [
            effect.settings.accuracy + 2 * effect.settings.accuracy_sd
            for effect, sizes in self.effects
            if "accuracy" in sizes
        ]
        return MAX_ACCURACY - sum(max(gain, 0) for gain in gains)

    def _list_detection_targets(
        self, cells: Sequence[Cell], model: DetectionModel
    ) -> list[tuple[Measure, float]]:
        """Return the rates at which d′ and the criterion change by each cell's sizes."""

        def measure_signal_rate(cell: Cell) -> float:
            rate = calibration.measure_mean_choice(cell.sample.baseline)
            return rate if cell.options[1] == model.signal else 1 - rate

        columns = {LABEL, *self._find_pooled_columns(DETECTION_SIZES)}
        strata = [(_get_other_levels(cell, columns), cell.answer) for cell in cells]
        rates = _average_strata(cells, strata, list(map(measure_signal_rate, cells)))
        z_rates = dict(zip(strata, calibration.convert_to_probit(rates).tolist(), strict=True))
        targets: list[tuple[Measure, float]] = []
        for cell, stratum in zip(cells, strata, strict=True):
            z_rate = z_rates[stratum] - cell.sizes.get("criterion", 0)
            if not cell.answer:
                sign = 1 if cell.options[1] == model.signal else -1
                targets.append((calibration.measure_mean_choice, ndtr(sign * z_rate)))
                continue
            # Use the mirror image of this answer's rate if the stratum lacks the other answer.
            (other_answer,) = set(cell.options) - {cell.answer}
            other_z_rate = z_rates.get((stratum[0], other_answer), -z_rates[stratum])
            sign = 1 if cell.answer == model.signal else -1
            z_hit, z_false_alarm = (z_rates[stratum], other_z_rate)[::sign]
            z_rate += sign * _solve_separation_change(model, z_hit, z_false_alarm, cell.sizes) / 2
            targets.append((calibration.measure_accuracy, ndtr(sign * z_rate)))
        return targets

    def _find_pooled_columns(self, sizes: Set[str]) -> set[str]:
        """Return the columns between whose levels any of `sizes` is stated."""
        return {effect.column for effect, names in self.effects if not names.isdisjoint(sizes)}

    def _pool_baselines(self, cells: Sequence[Cell], measure: Measure, size: str) -> np.ndarray:
        """Return for each cell the mean of `measure` over the cells that share its baseline."""
        columns = self._find_pooled_columns({size})
        pools_answers = any(_determines_answer(cells, column) for column in columns)
        strata = [
            (_get_other_levels(cell, columns), bool(cell.answer) if pools_answers else cell.answer)
            for cell in cells
        ]
        return _average_strata(cells, strata, [measure(cell.sample.baseline) for cell in cells])


def _get_other_levels(cell: Cell, columns: Set[str]) -> tuple[str, ...]:
    """Return the levels of `cell`, without those of `columns`."""
    return tuple(level for column, level in cell.levels.items() if column not in columns)


def _determines_answer(cells: Sequence[Cell], column: str) -> bool:
    """Return whether `column` has several levels among `cells`, each with one correct answer."""
    pairs = {(cell.levels[column], cell.answer) for cell in cells if cell.answer}
    return len(pairs) == len({level for level, _ in pairs}) > 1


def _average_strata(
    cells: Sequence[Cell], strata: Sequence[Hashable], values: Sequence[float]
) -> np.ndarray:
    """Return for each cell the mean over its stratum's trials of the `values` that are not NaN."""
    index_by_stratum = {stratum: index for index, stratum in enumerate(dict.fromkeys(strata))}
    indices = np.array([index_by_stratum[stratum] for stratum in strata])
    weights = np.isfinite(values) * np.array([cell.trial_count for cell in cells])
    sums = np.bincount(indices, weights * np.nan_to_num(values))
    with np.errstate(invalid="ignore"):
        return (sums / np.bincount(indices, weights))[indices]


def _solve_separation_change(
    model: DetectionModel, z_hit: float, z_false_alarm: float, sizes: Sizes
) -> float:
    """Return the change of z(hits) − z(false alarms) that changes the model's d′ by its size."""
    target = float(model.compute_d_prime(z_hit, z_false_alarm)) + sizes.get("d_prime", 0)
    criterion_change = sizes.get("criterion", 0)

    def compute_d_prime(change: float) -> float:
        new_z_hit = z_hit + change / 2 - criterion_change
        new_z_false_alarm = z_false_alarm - change / 2 - criterion_change
        return float(model.compute_d_prime(new_z_hit, new_z_false_alarm))

    return calibration.solve_increasing(compute_d_prime, target, step=0.5)
