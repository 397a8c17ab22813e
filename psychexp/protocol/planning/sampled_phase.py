"""Plan the stimuli, conditions and trial order of a phase that has no trial table."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import cycle, islice, product

import numpy as np

from psychexp.errors import UserError
from psychexp.protocol.factors import Cell, enumerate_cells
from psychexp.protocol.planning.assignment import CounterbalanceAssignment
from psychexp.protocol.planning.counterbalancing import FactorRoles, ManifestColumns, assign_cells
from psychexp.protocol.planning.stimulus_pool import StimulusPool
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.trial import PlannedTrial, SessionPlan
from psychexp.stimuli.dimensions import Symmetries

# Balance over all subjects has this priority over balance within one counterbalance assignment.
_OVERALL_BALANCE_WEIGHT = 1000

Round = list[tuple[str, Cell]]  # (stimulus, cell) pairs that are shuffled together


class _UsageCounts:
    """The number of subjects so far who got each stimulus."""

    def __init__(self) -> None:
        self.stimuli = Counter[tuple[Cell, str]]()  # by (group, stimulus)
        self.stimulus_cells = Counter[tuple[str, Cell]]()
        self.assignment_stimulus_cells = Counter[tuple[CounterbalanceAssignment, str, Cell]]()


class SampledPhasePlanner:
    """Draws each subject's stimuli so that all are shown about equally often in every cell."""

    def __init__(
        self,
        protocol: ProtocolSettings,
        labels: Mapping[str, str],
        identities: Mapping[str, str],
        columns: ManifestColumns,
        symmetries: Symmetries | None,
    ):
        self._protocol = protocol
        self._symmetries = symmetries
        self._layout = FactorRoles(protocol)
        self._trials_per_cell = protocol.schedule.trials_per_cell
        self._pools = {
            group: self._layout.build_pool(group, labels, identities, columns)
            for group in enumerate_cells(self._layout.between_factors)
        }
        for group, pool in self._pools.items():
            self._validate_pool(group, pool)
        self._usage = _UsageCounts()

    @property
    def stimulus_names(self) -> list[str]:
        """The stimuli of each group's pool."""
        return [name for pool in self._pools.values() for name in pool.strata]

    def _validate_pool(self, group: Cell, pool: StimulusPool) -> None:
        """Raise `UserError` if `pool` cannot supply a balanced session."""
        prefix = f"For the group {', '.join(group)}, " if group else ""
        if self._trials_per_cell:
            empty_cells = set(pool.cells) - {stratum[1:] for stratum in pool.strata.values()}
            if empty_cells:
                raise UserError(f"{prefix}no image of the set is {', '.join(min(empty_cells))}.")
            return
        settings = self._protocol.trials
        if shortfall := pool.describe_shortfall(settings.faces, settings.practice):
            raise UserError(
                f"{prefix}protocol.toml needs {shortfall}. Lower trials.faces or trials.practice."
            )
        self._layout.require_balance(pool)

    def plan_first_session(
        self,
        assignment: CounterbalanceAssignment,
        candidates: list[str],
        reused_names: Collection[str],
        rng: np.random.Generator,
    ) -> list[PlannedTrial]:
        """Draw from `candidates`, which are in random order. The test includes `reused_names`."""
        pool = self._pools[assignment.group]
        names = [name for name in candidates if name in pool.strata]
        usage = self._usage.stimuli
        names.sort(key=lambda name: (name not in reused_names, usage[assignment.group, name]))
        settings = self._protocol.trials
        if self._trials_per_cell:
            names = names or list(pool.strata)
            practice_names = list(islice(cycle(names), settings.practice))
            test_names = names
        else:
            practice_names, test_names = self._draw_stimuli(pool, names)
        if omitted_names := set(reused_names).intersection(pool.strata) - set(test_names):
            raise UserError(
                f"trials.faces = {settings.faces} leaves no room for {len(omitted_names)} of the"
                f" {len(reused_names)} images of {settings.reuse!r}. Raise it."
            )
        plan = self._build_plan(assignment, practice_names, test_names, rng)
        if not self._symmetries:
            return plan.trials
        counterparts = self._symmetries.sample_symmetry(rng)
        labels = {name: pool.strata[counterpart][0] for name, counterpart in counterparts.items()}
        return plan.replace_labels(labels).trials

    def _draw_stimuli(self, pool: StimulusPool, names: list[str]) -> tuple[list[str], list[str]]:
        """Return the practice and the test stimuli, from those that earlier phases have left."""
        settings = self._protocol.trials
        if len(names) < len(pool.strata):
            pool = replace(pool, strata={name: pool.strata[name] for name in names})
            if shortfall := pool.describe_shortfall(settings.faces, settings.practice):
                raise UserError(
                    f"protocol.toml needs {shortfall} that no other phase shows. Lower"
                    " trials.faces, or name a phase in trials.reuse."
                )
        return pool.split_practice_and_test(names, settings.faces, settings.practice)

    def plan_later_session(
        self,
        assignment: CounterbalanceAssignment,
        first_plan: SessionPlan,
        rng: np.random.Generator,
    ) -> list[PlannedTrial]:
        """Return the stimuli of `first_plan` in a new order. A missing one raises `UserError`."""
        pool = self._pools[assignment.group]
        practice_names = [
            trial.stimulus for trial in first_plan.trials if trial.phase == "practice"
        ]
        test_names = first_plan.get_stimulus_names("test")
        if missing_names := {*practice_names, *test_names} - set(pool.strata):
            raise UserError(
                f"The image {min(missing_names)} of the first session is gone. Restore it."
            )
        plan = self._build_plan(assignment, sorted(practice_names), test_names, rng)
        if self._symmetries:
            plan = plan.replace_labels({trial.stimulus: trial.label for trial in first_plan.trials})
        return plan.trials

    def record_usage(
        self, assignment: CounterbalanceAssignment, plan: SessionPlan, count: int = 1
    ) -> None:
        """Add `count` uses of each test stimulus of `plan` to the counterbalancing counts."""
        usage = self._usage
        names = plan.get_stimulus_names("test")
        usage.stimuli.update({(assignment.group, name): count for name in names})
        if self._layout.rotating_factors:
            pairs = {(trial.stimulus, trial.cell) for trial in plan.trials if trial.phase == "test"}
            usage.stimulus_cells.update(dict.fromkeys(pairs, count))
            usage.assignment_stimulus_cells.update({(assignment, *pair): count for pair in pairs})

    def _build_plan(
        self,
        assignment: CounterbalanceAssignment,
        practice_names: list[str],
        test_names: list[str],
        rng: np.random.Generator,
    ) -> SessionPlan:
        """Assign `practice_names` and `test_names` to cells and blocks, and shuffle each round."""
        layout = self._layout
        pool = self._pools[assignment.group]
        cells_by_stimulus_levels = {
            stimulus_levels: [
                layout.build_cell(assignment.group, stimulus_levels, rotating_levels)
                for rotating_levels in enumerate_cells(layout.rotating_factors)
            ]
            for stimulus_levels in pool.cells
        }
        cells_by_stimulus = {
            name: cells_by_stimulus_levels[pool.strata[name][1:]]
            for name in (*practice_names, *test_names)
        }
        blocked_levels = {
            cell: layout.select_levels(cell, layout.blocked_factors)
            for cells in cells_by_stimulus_levels.values()
            for cell in cells
        }

        practice_round = _build_practice_round(
            practice_names, cells_by_stimulus, blocked_levels, assignment.block_order[0]
        )
        if self._trials_per_cell:
            passes = self._generate_per_cell_passes(test_names, cells_by_stimulus)
        else:
            passes = self._generate_rotated_passes(assignment, test_names, cells_by_stimulus)
        rounds = [("practice", 0, practice_round)]
        # Each pass has a block for each cell of the blocked factors.
        for block, (pass_rounds, levels) in enumerate(product(passes, assignment.block_order), 1):
            for entries in pass_rounds:
                block_entries = [entry for entry in entries if blocked_levels[entry[1]] == levels]
                rounds.append(("test", block, block_entries))
        return SessionPlan(assignment.keys, _shuffle_rounds(rounds, pool, rng))

    def _generate_rotated_passes(
        self,
        assignment: CounterbalanceAssignment,
        test_names: list[str],
        cells_by_stimulus: Mapping[str, list[Cell]],
    ) -> Iterator[list[Round]]:
        """Yield the rounds of each of `trials.blocks` passes, with every stimulus once a round.

        A stimulus starts in its least used cell, and advances by one cell in each round.
        """
        start_indices = self._assign_start_cells(assignment, test_names, cells_by_stimulus)
        settings = self._protocol.trials
        for pass_index in range(settings.blocks):
            rounds = []
            for repeat in range(settings.repeats):
                round_index = pass_index * settings.repeats + repeat
                entries = []
                for name in test_names:
                    cells = cells_by_stimulus[name]
                    entries.append((name, cells[(start_indices[name] + round_index) % len(cells)]))
                rounds.append(entries)
            yield rounds

    def _assign_start_cells(
        self,
        assignment: CounterbalanceAssignment,
        test_names: list[str],
        cells_by_stimulus: Mapping[str, list[Cell]],
    ) -> dict[str, int]:
        """Return the index of each stimulus's first cell, balanced within each stratum."""
        usage = self._usage
        strata = self._pools[assignment.group].strata
        start_indices: dict[str, int] = {}
        for stratum in dict.fromkeys(strata[name] for name in test_names):
            names = [name for name in test_names if strata[name] == stratum]
            costs = [
                [
                    _OVERALL_BALANCE_WEIGHT * usage.stimulus_cells[name, cell]
                    + usage.assignment_stimulus_cells[assignment, name, cell]
                    for cell in cells_by_stimulus[name]
                ]
                for name in names
            ]
            start_indices.update(zip(names, assign_cells(np.array(costs)), strict=True))
        return start_indices

    def _generate_per_cell_passes(
        self, test_names: list[str], cells_by_stimulus: Mapping[str, list[Cell]]
    ) -> Iterator[list[Round]]:
        """Yield the rounds of each of `trials.blocks` passes, with every cell once a round.

        The stimuli are provisional, and the schedule replaces them.
        """
        stimuli_by_cell: dict[Cell, list[str]] = {}
        for name in test_names:
            for cell in cells_by_stimulus[name]:
                stimuli_by_cell.setdefault(cell, []).append(name)
        all_round_indices = np.arange(self._trials_per_cell or 0)
        for round_indices in np.array_split(all_round_indices, self._protocol.trials.blocks):
            yield [
                [(names[index % len(names)], cell) for cell, names in stimuli_by_cell.items()]
                for index in round_indices
            ]


def _build_practice_round(
    names: list[str],
    cells_by_stimulus: Mapping[str, list[Cell]],
    blocked_levels: Mapping[Cell, Cell],
    first_block: Cell,
) -> Round:
    """Assign `names` to the cells of `first_block`, so that no other condition carries over."""
    entries = []
    for index, name in enumerate(names):
        all_cells = cells_by_stimulus[name]
        cells = [cell for cell in all_cells if blocked_levels[cell] == first_block] or all_cells
        entries.append((name, cells[index % len(cells)]))
    return entries


def _shuffle_rounds(
    rounds: Iterable[tuple[str, int, Round]], pool: StimulusPool, rng: np.random.Generator
) -> list[PlannedTrial]:
    """Return the trials of `rounds`, each a (phase, block, entries), shuffled within rounds."""
    trials: list[PlannedTrial] = []
    for phase, block, entries in rounds:
        shuffled_entries = [entries[index] for index in rng.permutation(len(entries))]
        if trials and shuffled_entries and shuffled_entries[0][0] == trials[-1].stimulus:
            shuffled_entries.reverse()  # avoids the same stimulus on consecutive trials
        trials += [
            PlannedTrial(phase, block, name, pool.strata[name][0], cell)
            for name, cell in shuffled_entries
        ]
    return trials
