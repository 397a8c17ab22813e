"""Simulate a study's design for the power of its contrasts."""

from dataclasses import replace
from functools import partial

import pandas as pd

from psychexp.analysis.results import Results
from psychexp.analysis.simulation.basic_designs import BasicDesignSimulation
from psychexp.analysis.simulation.observer_design import build_observer_design
from psychexp.analysis.simulation.observer_pool import train_observers
from psychexp.analysis.simulation.power import add_power_results
from psychexp.analysis.simulation.sessions import SessionSimulation
from psychexp.errors import UnavailableError
from psychexp.models.registry import RULES
from psychexp.observers.injected_effects import EffectSpecification, get_observed_transforms
from psychexp.observers.observer import ObserverParameters
from psychexp.observers.simulated import build_training_data, is_basic_design
from psychexp.representations.spaces import Spaces
from psychexp.seeds import make_rng
from psychexp.workflows.recovery.request import RecoveryRequest
from psychexp.workflows.study import Study
from psychexp.workflows.task_runner import make_batch_tasks

POOL_SIZE = 10  # of trained observers, in a basic design


def has_contrasts(study: Study) -> bool:
    """Return whether the study has factors, stated effects, or other planned comparisons."""
    protocol = study.protocol
    task_keys = [phase.task.pooling_key for phase in protocol.phases]
    has_compared_phases = len(set(task_keys)) < len(task_keys)
    has_plan = protocol.is_extended_design and study.analysis.contrasts.declared_factors
    return bool(protocol.all_factors or protocol.simulated or has_compared_phases or has_plan)


def _prepare_simulation(
    request: RecoveryRequest, spaces: Spaces
) -> BasicDesignSimulation | SessionSimulation:
    """Return the simulation of the study's design, with the plans of the largest sample."""
    study = request.study
    protocol = study.protocol
    seed = request.seed
    planner = study.make_planner()
    plans = [
        planner.plan_all_sessions(str(index), make_rng(seed, "plan", index))
        for index in range(request.sample_sizes[-1])
    ]
    # Only an adaptive schedule can need the cached pixels, which are slow to send to the workers.
    is_adaptive = any(phase.schedule.is_adaptive for phase in protocol.phase_protocols.values())
    stimuli = study.stimuli if is_adaptive else replace(study.stimuli)
    rule = RULES["prototype"]
    if protocol.has_label_factor or not is_basic_design(protocol):
        design = build_observer_design(protocol, spaces, request.representation, study.analysis)
        parameters = ObserverParameters(request.experience, None, None, None)
        return SessionSimulation(rule, design, parameters, stimuli, plans, study.analysis, seed)
    training_data = build_training_data(spaces, protocol.categories, request.representation)
    observers = train_observers(
        rule,
        training_data.space,
        training_data.labels,
        len(training_data.rows),
        request.experience,
        seed,
        range(POOL_SIZE),
    )
    effects = EffectSpecification.from_protocol(protocol, spaces.stimuli)
    return BasicDesignSimulation(effects, stimuli, plans, observers, study.analysis, seed)


def simulate_contrasts(request: RecoveryRequest, study_count: int, results: Results) -> None:
    """Add the power of each contrast to `results`."""
    study = request.study
    protocol = study.protocol
    if not has_contrasts(study):
        raise UnavailableError(
            "protocol.toml has no [[factors]] and no [simulated] effect, so there is no contrast"
            " to test."
        )
    if protocol.has_label_factor and not protocol.simulated:
        raise UnavailableError(
            "These groups learn labels of their own, so their differences depend on the observers'"
            " rule. State the effects under [simulated], or use `simulate` and `analyze`."
        )
    spaces = request.registry.build_spaces(
        [request.representation], get_observed_transforms(protocol)
    )
    simulation = _prepare_simulation(request, spaces)
    run_study = partial(simulation.run_tests, request.sample_sizes)
    tasks = make_batch_tasks("contrasts", run_study, study_count)
    with request.open_runner(spaces, request.sample_sizes) as run_tasks:
        batches = run_tasks(tasks, "Simulating contrasts").values()
    rows = [row for batch in batches for study_rows in batch for row in study_rows]
    if not rows:
        raise UnavailableError("The trials give nothing to test. See [contrasts] in analysis.toml.")
    has_plan = bool(study.analysis.contrasts.planned)
    add_power_results(pd.DataFrame(rows), protocol.simulated, study_count, has_plan, results)
