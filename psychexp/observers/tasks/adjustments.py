"""Apply one observer's stated effects to the evidence and the RT of each trial."""

from collections.abc import Sequence

import numpy as np

from psychexp.observers.injected_effects import compute_threshold_shifts
from psychexp.observers.tasks.calibration import (
    SAMPLE_SIZE,
    Adjustment,
    CellSample,
    get_shift_directions,
)
from psychexp.observers.tasks.design import ObservedTrial, ObserverDesign
from psychexp.observers.tasks.effects import Cell, Sizes, TaskEffects, sample_effect_sizes
from psychexp.observers.tasks.perception import Perception, get_answer_indices, group_indices
from psychexp.observers.tasks.stages import ResponseNoise
from psychexp.observers.tasks.stimuli import NO_ANSWER
from psychexp.protocol.tasks import PHASE_NAME

CellKey = tuple[str, tuple[str, ...], str]  # the phase's name, the levels and `Cell.answer`


class TrialAdjuster:
    """One observer's effect sizes, with the adjustments that were solved for on the plan."""

    def __init__(
        self,
        design: ObserverDesign,
        perception: Perception,
        trials: Sequence[ObservedTrial],
        rng: np.random.Generator,
    ) -> None:
        self._design = design
        self._perception = perception
        self._effect_sizes = sample_effect_sizes(design.effects, rng)
        self._size_cache: dict[tuple[str, tuple[str, ...]], Sizes] = {}
        self._adjustments: dict[CellKey, Adjustment] = {}
        # By the phase's name and the first row of a transform, as at the end of the plan.
        self._image_evidence = {
            (name, first_row): perception.compute_image_evidence(name, first_row)
            for name in perception.stages
            if any("threshold" in sizes for sizes in design.phases[name].effect_sizes)
            for first_row in design.stimuli.first_rows.values()
        }
        option_count = max(evidence.shape[1] for evidence in perception.planned_evidence.values())
        noise = ResponseNoise.sample(SAMPLE_SIZE, option_count, rng)
        phase_names = list(perception.stages)
        task_keys = (design.phases[name].task.pooling_key for name in phase_names)
        for indices in group_indices(task_keys).values():
            self._solve_task([phase_names[index] for index in indices], trials, noise)

    def adjust_trials(
        self, trials: Sequence[ObservedTrial], evidence: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the adjusted `evidence` of one phase's `trials`, and their delays in seconds."""
        shifts, delays_s = np.array(list(map(self._get_adjustment, trials))).T
        directions = get_shift_directions(get_answer_indices(trials), evidence.shape[1])
        evidence = evidence + shifts[:, None] * directions
        if self._image_evidence:
            evidence[:, -1] += list(map(self._get_threshold_shift, trials))
        return evidence, delays_s

    def _get_adjustment(self, trial: ObservedTrial) -> Adjustment:
        """Return the adjustment of the trial's cell. Without planned test trials it is a delay."""
        delay_s = self._sum_sizes(trial).get("rt_ms", 0) / 1000
        return self._adjustments.get(self._get_cell_key(trial), Adjustment(0.0, delay_s))

    def _get_threshold_shift(self, trial: ObservedTrial) -> float:
        threshold_change = self._sum_sizes(trial).get("threshold", 0)
        if not threshold_change:
            return 0.0
        stimuli = self._design.stimuli
        row = trial.percept.rows[0]
        image_index = row % stimuli.image_count
        evidence = self._image_evidence[trial.phase_name, row - image_index]
        return compute_threshold_shifts(stimuli.continua, evidence, threshold_change)[image_index]

    def _get_cell_key(self, trial: ObservedTrial) -> CellKey:
        options = self._design.phases[trial.phase_name].task.options
        answer_index = trial.percept.answer_index
        answer = ""
        if answer_index != NO_ANSWER:
            answer = options[answer_index] if len(options) == 2 else "*"
        return trial.phase_name, trial.levels, answer

    def _get_levels(self, trial: ObservedTrial) -> dict[str, str]:
        levels = dict(zip(self._design.effect_columns, trial.levels, strict=True))
        return levels | {PHASE_NAME: trial.phase_name}

    def _sum_sizes(self, trial: ObservedTrial) -> Sizes:
        """Return the sum of the observer's effects that apply to `trial`."""
        key = (trial.phase_name, trial.levels)
        if key not in self._size_cache:
            levels = self._get_levels(trial)
            names_by_effect = self._design.phases[trial.phase_name].effect_sizes
            totals: Sizes = {}
            for effect, names, sizes in zip(
                self._design.effects, names_by_effect, self._effect_sizes, strict=True
            ):
                if effect.matches_conditions(levels):
                    totals |= {name: totals.get(name, 0) + sizes[name] for name in names}
            self._size_cache[key] = totals
        return self._size_cache[key]

    def _solve_task(
        self, phase_names: Sequence[str], trials: Sequence[ObservedTrial], noise: ResponseNoise
    ) -> None:
        """Solve for the adjustments of the cells in `phase_names`, which have one task."""
        phases = [self._design.phases[name] for name in phase_names]
        effects = [
            (effect, {name for phase in phases for name in phase.effect_sizes[index]})
            for index, effect in enumerate(self._design.effects)
        ]
        if not any(names for _, names in effects):
            return
        cells: dict[CellKey, Cell] = {}
        for name in phase_names:
            cells |= self._build_cells(
                [trial for trial in trials if trial.phase_name == name], noise
            )
        task_effects = TaskEffects(effects, phases[0].detection_model)
        adjustments = task_effects.solve_adjustments(list(cells.values()))
        self._adjustments |= zip(cells, adjustments, strict=True)

    def _build_cells(
        self, trials: Sequence[ObservedTrial], noise: ResponseNoise
    ) -> dict[CellKey, Cell]:
        """Return the cells of the test trials among `trials`, which are one phase's plan."""
        phase_name = trials[0].phase_name
        phase = self._design.phases[phase_name]
        answer_indices = get_answer_indices(trials)
        indices_by_key = group_indices(
            self._get_cell_key(trial) if trial.is_test else None for trial in trials
        )
        indices_by_key.pop(None, None)
        cells = {}
        for key, indices in indices_by_key.items():
            sampled_indices = np.array(indices)[
                np.arange(SAMPLE_SIZE) * len(indices) // SAMPLE_SIZE
            ]
            sample = CellSample(
                stage=self._perception.stages[phase_name],
                evidence=self._perception.planned_evidence[phase_name][sampled_indices],
                answer_indices=answer_indices[sampled_indices],
                noise=noise,
                deadline_s=phase.deadline_s,
                is_go_no_go=phase.task.kind == "go-no-go",
            )
            trial = trials[indices[0]]
            levels = self._get_levels(trial)
            sizes = self._sum_sizes(trial)
            cells[key] = Cell(levels, phase.task.options, key[2], len(indices), sizes, sample)
        return cells
