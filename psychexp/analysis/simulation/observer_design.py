"""Prepare simulated observers whose stated effects are in the measures of the study's analysis."""

from psychexp.analysis.data.task_settings import resolve_task
from psychexp.analysis.settings import AnalysisSettings
from psychexp.analysis.task_types import SameDifferentTask, has_two_options
from psychexp.observers.tasks.design import ObserverDesign
from psychexp.observers.tasks.effects import DetectionModel
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.representations.spaces import Spaces
from psychexp.stats.same_different import D_PRIME_BY_MODEL


def build_observer_design(
    protocol: ProtocolSettings, spaces: Spaces, representation: str, settings: AnalysisSettings
) -> ObserverDesign:
    """Return the observers' design, with d′ and the criterion as `settings` defines them.

    Raises `UserError` for a stated effect that cannot be measured.
    """
    models_by_task: dict[object, DetectionModel] = {}
    models_by_phase = {}
    for name, phase in protocol.phase_protocols.items():
        task = resolve_task(phase.task, settings)
        if not has_two_options(task):
            continue
        model = DetectionModel(task.options[1])
        if isinstance(task, SameDifferentTask):
            model = model._replace(compute_d_prime=D_PRIME_BY_MODEL[task.model])
        # Phases that are pooled have the order of options of the first.
        models_by_phase[name] = models_by_task.setdefault(task.pooling_key, model)
    return ObserverDesign.from_protocol(protocol, spaces, representation, models_by_phase)
