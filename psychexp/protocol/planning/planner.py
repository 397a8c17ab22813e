"""Plan each subject's group, phases, response keys and trials."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from psychexp.errors import UserError, prefix_user_errors
from psychexp.protocol.factors import Cell, enumerate_cells
from psychexp.protocol.inputs import list_key_assignments
from psychexp.protocol.planning.assignment import (
    CounterbalanceAssignment,
    Counterbalancer,
    Dimension,
)
from psychexp.protocol.planning.counterbalancing import (
    FactorRoles,
    ManifestColumns,
    list_williams_orders,
)
from psychexp.protocol.planning.id_series import SeriesPosition
from psychexp.protocol.planning.sampled_phase import SampledPhasePlanner
from psychexp.protocol.planning.table_phase import ResolvedRow, plan_table_phase
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.tasks import split_display
from psychexp.protocol.trial import PlannedTrial, SessionPlan
from psychexp.stimuli.dimensions import Symmetries

Assignments = dict[str, CounterbalanceAssignment]  # by phase, in the order of presentation


class Planner:
    """Makes plans that balance groups, orders, keys and stimuli over all subjects so far.

    The practice shares no identity with the test, and a phase none with another, unless it reuses
    that one. Without `identities`, each stimulus is a separate identity. `table_rows` has the rows
    of each phase that has a trial table.
    """

    def __init__(
        self,
        protocol: ProtocolSettings,
        labels: Mapping[str, str],
        previous_plans: Iterable[SessionPlan] = (),
        identities: Mapping[str, str] | None = None,
        columns: ManifestColumns | None = None,
        symmetries: Symmetries | None = None,
        table_rows: Mapping[str, Sequence[ResolvedRow]] | None = None,
    ):
        self._protocol = protocol
        self._phases = protocol.phase_protocols
        self._identities = identities or {name: name for name in labels}
        self._table_rows = table_rows or {}
        self._roles = {name: FactorRoles(phase) for name, phase in self._phases.items()}
        self._samplers = {}
        for name, phase in self._phases.items():
            if name not in self._table_rows:
                with _name_phase_in_errors(name):
                    self._samplers[name] = SampledPhasePlanner(
                        phase, labels, self._identities, columns or {}, symmetries
                    )
        # Phases that have the same options and inputs get the same keys.
        first_names: dict[tuple, str] = {}
        self._key_sources = {
            name: first_names.setdefault((phase.task.options, *list_key_assignments(phase)), name)
            for name, phase in self._phases.items()
        }
        self._keyed_phases = list(first_names.values())
        self._groups = enumerate_cells(factor for factor in protocol.factors if factor.between)
        self._counterbalancer = Counterbalancer(self._list_dimensions())
        for plan in previous_plans:
            self.record_usage(plan)

    def _list_dimensions(self) -> list[Dimension]:
        """Return the group, the order of phases, each phase's order of blocks, and the keys."""
        varying_names = self._protocol.counterbalanced_phases
        phase_orders = []
        for order in list_williams_orders([name for name in self._phases if name in varying_names]):
            names = iter(order)
            phase_orders.append(
                tuple(next(names) if name in varying_names else name for name in self._phases)
            )
        dimensions = [Dimension(self._groups), Dimension(phase_orders)]
        dimensions += [Dimension(roles.block_orders) for roles in self._roles.values()]
        for name in self._keyed_phases:
            dimensions.append(Dimension(list_key_assignments(self._phases[name]), True))
        return dimensions

    def plan_first_session(
        self, subject: str, rng: np.random.Generator, position: SeriesPosition | None = None
    ) -> SessionPlan:
        """Plan a first session. Ties are broken by `position`, or else by the id's number."""
        samplers = self._samplers.values()
        names = list(dict.fromkeys(name for sampler in samplers for name in sampler.stimulus_names))
        names = [names[index] for index in rng.permutation(len(names))]
        assignments = self._choose_assignments(subject, rng, position)
        trials_by_phase = self._plan_tables(assignments, rng)
        for name, sampler in self._samplers.items():
            reused_trials = trials_by_phase.get(self._phases[name].trials.reuse or "", [])
            reused_names = {trial.stimulus for trial in reused_trials if trial.phase == "test"}
            shown_identities = self._find_identities(trials_by_phase)
            candidates = [
                stimulus
                for stimulus in names
                if stimulus in reused_names or self._identities[stimulus] not in shown_identities
            ]
            with _name_phase_in_errors(name):
                trials_by_phase[name] = sampler.plan_first_session(
                    assignments[name], candidates, reused_names, rng
                )
        plan = self._join_phases(assignments, trials_by_phase)
        self.record_usage(plan)
        return plan

    def plan_later_session(self, first_plan: SessionPlan, rng: np.random.Generator) -> SessionPlan:
        """Plan a session with the group, keys and stimuli of `first_plan`, in a new trial order.

        Raises:
            UserError: The design has changed, or a stimulus of `first_plan` is no longer in the
                set.
        """
        assignments = self._get_assignments(first_plan)
        if not self._is_current_design(assignments):
            raise UserError(
                "The factors have changed since this subject's first session, or the phases have."
                " Undo that, or use a new id."
            )
        first_plans = first_plan.split_phases()
        trials_by_phase = self._plan_tables(assignments, rng)
        for name, sampler in self._samplers.items():
            trials_by_phase[name] = sampler.plan_later_session(
                assignments[name], first_plans[name], rng
            )
        return self._join_phases(assignments, trials_by_phase)

    def plan_all_sessions(self, subject: str, rng: np.random.Generator) -> list[SessionPlan]:
        """Plan every session of a new subject."""
        first_plan = self.plan_first_session(subject, rng)
        later_count = self._protocol.trials.sessions - 1
        return [first_plan, *(self.plan_later_session(first_plan, rng) for _ in range(later_count))]

    def _plan_tables(
        self, assignments: Assignments, rng: np.random.Generator
    ) -> dict[str, list[PlannedTrial]]:
        return {
            name: plan_table_phase(self._phases[name], rows, assignments[name], rng)
            for name, rows in self._table_rows.items()
        }

    def _find_identities(
        self, trials_by_phase: Mapping[str, list[PlannedTrial]]
    ) -> set[str | None]:
        """Return the identities in the targets of the planned phases.

        An adaptive schedule with tracks draws on the whole set, so it reserves none.
        """
        return {
            self._identities.get(image)
            for name, trials in trials_by_phase.items()
            if not self._phases[name].schedule.trials_per_cell
            for trial in trials
            for image in split_display(trial.stimulus)
        }

    def _choose_assignments(
        self, subject: str, rng: np.random.Generator, position: SeriesPosition | None
    ) -> Assignments:
        group, phase_order, *options = self._counterbalancer.choose_options(subject, rng, position)
        block_orders = dict(zip(self._phases, options, strict=False))
        keys = dict(zip(self._keyed_phases, options[len(self._phases) :], strict=True))
        return {
            name: CounterbalanceAssignment(group, block_orders[name], keys[self._key_sources[name]])
            for name in phase_order
        }

    def _get_assignments(self, plan: SessionPlan) -> Assignments:
        """Return the assignments of `plan`, or none if it has other phases than the protocol."""
        phase_plans = plan.split_phases()
        if set(phase_plans) != set(self._phases):
            return {}
        assignments = {}
        for name, phase_plan in phase_plans.items():
            roles = self._roles[name]
            trials = phase_plan.trials
            cells: list[Cell] = list(dict.fromkeys(t.cell for t in trials if t.phase == "test"))
            group = roles.select_levels(cells[0], roles.between_factors)
            blocks = dict.fromkeys(
                roles.select_levels(cell, roles.blocked_factors) for cell in cells
            )
            assignments[name] = CounterbalanceAssignment(group, tuple(blocks), phase_plan.keys)
        return assignments

    def _is_current_design(self, assignments: Assignments) -> bool:
        return bool(assignments) and all(
            assignment.group in self._groups
            and set(assignment.block_order) == set(self._roles[name].block_orders[0])
            and len(assignment.keys) == len(list_key_assignments(self._phases[name])[0])
            for name, assignment in assignments.items()
        )

    def record_usage(self, plan: SessionPlan, count: int = 1) -> None:
        """Add the assignments and the test stimuli of `plan` to the counterbalancing counts.

        A `count` of -1 releases a plan that was counted before.
        """
        assignments = self._get_assignments(plan)
        if not assignments:
            return
        group = next(iter(assignments.values())).group
        block_orders = [assignments[name].block_order for name in self._phases]
        keys = [assignments[name].keys for name in self._keyed_phases]
        options = [group, tuple(assignments), *block_orders, *keys]
        self._counterbalancer.record_usage(options, count)
        phase_plans = plan.split_phases()
        for name, sampler in self._samplers.items():
            sampler.record_usage(assignments[name], phase_plans[name], count)

    def _join_phases(
        self, assignments: Assignments, trials_by_phase: Mapping[str, list[PlannedTrial]]
    ) -> SessionPlan:
        """Return the phases in their order of presentation, with the blocks numbered throughout."""
        if not self._protocol.phases:
            return SessionPlan(assignments[""].keys, trials_by_phase[""])
        trials: list[PlannedTrial] = []
        for name in assignments:
            block_offset = trials[-1].block if trials else 0
            for trial in trials_by_phase[name]:
                block = trial.block + block_offset if trial.phase == "test" else 0
                trials.append(trial._replace(block=block, phase_name=name))
        phase_keys = {name: assignment.keys for name, assignment in assignments.items()}
        return SessionPlan(phase_keys[trials[0].phase_name], trials, phase_keys)


def _name_phase_in_errors(name: str) -> AbstractContextManager[None]:
    return prefix_user_errors(f"In the phase {name!r}: ") if name else nullcontext()
