"""QUEST+ along a continuum, with a track for each cell of the factors."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.protocol.factors import Cell
from psychexp.protocol.schedules.schedule import Schedule, ScheduleContext, ScheduleSettings
from psychexp.protocol.selection import QUEST, RANDOM, SELECTION, set_selection_method
from psychexp.protocol.trial import Trial, TrialOutcome
from psychexp.seeds import make_rng
from psychexp.stimuli.continua import (
    MIN_LEVELS,
    compute_positions,
    quantize_positions,
    select_continuum_rows,
)
from psychexp.stimuli.names import normalize_names
from psychexp.stimuli.sets import StimulusSet, cache_by_stimuli

if TYPE_CHECKING:
    from psychexp.stats.thresholds.quest import QuestGrid

# The parameter grid. Thresholds and SDs are fractions of the continuum.
GRID_THRESHOLDS = np.linspace(0, 1, 41)
GRID_SDS = np.geomspace(0.02, 0.5, 12)
GRID_LAPSE_RATES = np.array([0.005, 0.02, 0.05])


class QuestScheduleSettings(ScheduleSettings):
    """`[schedule]` with `kind = "quest"`."""

    kind: Literal["quest"] = "quest"
    trials_per_track: int = Field(default=40, ge=2)
    is_adaptive: ClassVar[bool] = True

    @property
    def condition_names(self) -> tuple[str, ...]:
        return (SELECTION,)

    @property
    def trials_per_cell(self) -> int:
        return self.trials_per_track

    def validate_stimuli(
        self, stimuli: StimulusSet, categories: tuple[str, ...], test_trial_count: int
    ) -> None:
        if select_continuum_rows(stimuli).empty:
            raise UserError(
                f"QUEST+ needs a `continuum` with {MIN_LEVELS} or more values of `level` in"
                f" manifest.csv, and these {len(stimuli)} images have none. Make one with"
                " `psychexp stimuli blend`."
            )

    def describe(self) -> str:
        return (
            "QUEST+ (Watson, 2017) chose each test image's level on the continuum, with"
            f" {self.trials_per_track} trials in a track of its own for each condition and session."
            " It minimised the expected entropy of the posterior of a cumulative normal function,"
            f" from a flat prior on {len(GRID_THRESHOLDS)} thresholds across the continuum,"
            f" {len(GRID_SDS)} SDs from {GRID_SDS[0]:.0%} to {GRID_SDS[-1]:.0%} of it in equal"
            f" ratios, and lapse rates of {GRID_LAPSE_RATES[0]:g} to {GRID_LAPSE_RATES[-1]:g} as a"
            " nuisance."
        )

    def create_schedule(self, context: ScheduleContext) -> Schedule:
        return QuestSchedule(context)


@cache_by_stimuli
def _build_grid(
    stimuli: StimulusSet, categories: tuple[str, ...]
) -> tuple[pd.DataFrame, "QuestGrid"]:
    """Return the continuum rows with a `level_index` column, and the grid of those levels."""
    from psychexp.stats.thresholds.quest import QuestGrid

    images, _ = compute_positions(stimuli, categories)
    levels, level_indices = np.unique(quantize_positions(images.position), return_inverse=True)
    grid = QuestGrid(levels, GRID_THRESHOLDS, GRID_SDS, GRID_LAPSE_RATES)
    return images.assign(level_index=level_indices), grid


class _QuestTrack:
    """The state of one cell: its posterior, and how often it has presented each stimulus."""

    def __init__(self, images: pd.DataFrame, prior: np.ndarray) -> None:
        # continuum → level index → stimulus names
        self._continua: dict[str, dict[int, list[str]]] = {}
        columns = images.index, images.continuum, images.level_index
        for name, continuum, level_index in zip(*columns, strict=True):
            stimuli_by_level = self._continua.setdefault(continuum, {})
            stimuli_by_level.setdefault(level_index, []).append(name)
        self.posterior = prior
        self.presentation_counts = Counter[str]()

    def get_candidates(self) -> dict[int, list[str]]:
        """Return the next continuum's stimuli by level index. The continua are used in rotation."""
        continuum_index = self.presentation_counts.total() % len(self._continua)
        return list(self._continua.values())[continuum_index]


class QuestSchedule:
    """Selects the level that minimises the expected entropy of the cell's posterior.

    Among the stimuli at that level, it selects the least presented.
    """

    def __init__(self, context: ScheduleContext) -> None:
        images, self._grid = _build_grid(context.stimuli, tuple(context.categories))
        test_cells = {trial.cell for trial in context.plan.trials if trial.phase == "test"}
        self._context = context
        self._level_indices = dict(zip(images.index, images.level_index.tolist(), strict=True))
        self._images_by_cell = {cell: self._select_cell_images(images, cell) for cell in test_cells}
        self._reset_state()

    def _select_cell_images(self, images: pd.DataFrame, cell: Cell) -> pd.DataFrame:
        """Return the rows of `images` in `cell`, in a random order that starts the rotations."""
        for factor, level in zip(self._context.factors, cell, strict=True):
            if factor.column:
                manifest = self._context.stimuli.manifest.set_index("stimulus")
                column = manifest[factor.column][images.index].astype(str)
                column_values = np.array(normalize_names(column, factor.level_values.values()))
                images = images[column_values == factor.level_values[level]]
        level_count = images.level_index.nunique()
        if level_count < MIN_LEVELS:
            raise UserError(
                f"QUEST+ needs {MIN_LEVELS} or more levels of a continuum in each cell, but"
                f" {format_list(cell)} has {level_count}. Add images, or remove the factor."
            )
        rng = make_rng(self._context.seed, "quest", *cell)
        return images.iloc[rng.permutation(len(images))]

    def _reset_state(self) -> None:
        self._tracks = {
            cell: _QuestTrack(images, self._grid.prior)
            for cell, images in self._images_by_cell.items()
        }
        self._history: list[TrialOutcome] = []

    def _update_state(self, history: Sequence[TrialOutcome]) -> None:
        """Process the new outcomes of `history`, or all if it does not extend the previous one."""
        if list(history[: len(self._history)]) != self._history:
            self._reset_state()
        start = len(self._history)
        for trial_index, outcome in enumerate(history[start:], start):
            if outcome.phase == "test":
                track = self._tracks[self._context.plan.trials[trial_index].cell]
                track.presentation_counts[outcome.stimulus] += 1
                if outcome.response:
                    is_positive = outcome.response == self._context.categories[1]
                    level_index = self._level_indices[outcome.stimulus]
                    track.posterior = self._grid.update_posterior(
                        track.posterior, level_index, is_positive
                    )
            self._history.append(outcome)

    def __call__(self, history: Sequence[TrialOutcome]) -> Trial:
        """Return the trial that follows `history`."""
        self._update_state(history)
        index = len(history)
        planned_trial = self._context.plan.trials[index]
        if planned_trial.phase != "test":
            return set_selection_method(self._context.create_trial(index), RANDOM)
        track = self._tracks[planned_trial.cell]
        candidates = track.get_candidates()
        level_index = self._grid.select_level(track.posterior, np.array(list(candidates)))
        stimulus = min(candidates[level_index], key=track.presentation_counts.__getitem__)
        return set_selection_method(self._context.create_trial(index, stimulus), QUEST)
