"""The schedule of a whole session, which runs that of each phase in turn."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

from psychexp.protocol.planning.image_resolver import get_image_references
from psychexp.protocol.planning.trial_factory import TrialFactory
from psychexp.protocol.schedules.schedule import Schedule, ScheduleContext
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.tasks import PHASE_NAME
from psychexp.protocol.trial import SessionPlan, Trial, TrialOutcome
from psychexp.seeds import derive_seed
from psychexp.stimuli.sets import StimulusSet


def create_session_schedule(
    protocol: ProtocolSettings, plan: SessionPlan, stimuli: StimulusSet, seed: int
) -> Schedule:
    """Return the schedule of the session that has `plan` and `seed`."""
    schedules = {
        name: protocol.phase_protocols[name].schedule.create_schedule(context)
        for name, context in _build_phase_contexts(protocol, plan, stimuli, seed).items()
    }
    return _PhaseSequence(schedules, plan.split_phases()) if protocol.phases else schedules[""]


def list_planned_trials(
    protocol: ProtocolSettings, plan: SessionPlan, stimuli: StimulusSet, seed: int
) -> list[Trial]:
    """Return the trials of `plan`, as fixed schedules with `seed` would present them."""
    return [
        context.create_trial(index, None)
        for context in _build_phase_contexts(protocol, plan, stimuli, seed).values()
        for index in range(len(context.plan.trials))
    ]


def _build_phase_contexts(
    protocol: ProtocolSettings, plan: SessionPlan, stimuli: StimulusSet, seed: int
) -> dict[str, ScheduleContext]:
    """Return the inputs of each phase's schedule by its name, in the order of presentation."""
    if not protocol.phases:
        return {"": build_schedule_context(protocol, plan, stimuli, seed)}
    plans = plan.split_phases()
    contexts = {}
    for name, phase_plan in plans.items():
        phase = protocol.phase_protocols[name]
        reused_phase = phase.trials.reuse
        old_names = plans[reused_phase].get_stimulus_names("test") if reused_phase else []
        phase_seed = derive_seed(seed, name)
        contexts[name] = build_schedule_context(phase, phase_plan, stimuli, phase_seed, old_names)
    return contexts


def build_schedule_context(
    protocol: ProtocolSettings,
    plan: SessionPlan,
    stimuli: StimulusSet,
    seed: int,
    old_names: Sequence[str] = (),
) -> ScheduleContext:
    """Return the inputs of the schedule of one phase, or of a session without phases."""
    factory = TrialFactory(protocol, plan, stimuli, seed, old_names)
    references = [] if protocol.trials.table else sorted(get_image_references(protocol))
    return ScheduleContext(
        seed=seed,
        study_seed=protocol.seed,
        plan=plan,
        categories=protocol.sampled_categories,
        stimuli=stimuli,
        create_trial=factory.create_trial,
        factors=protocol.factors,
        adaptors=stimuli.normalize_stimulus_names(references) if references else (),
    )


class _PhaseSequence:
    """Gives each phase's schedule the outcomes of that phase alone."""

    def __init__(self, schedules: Mapping[str, Schedule], plans: Mapping[str, SessionPlan]) -> None:
        self._schedules = schedules
        self._plans = plans

    def __call__(self, history: Sequence[TrialOutcome]) -> Trial | None:
        """Return the next trial of the current phase, or else the first of the next phase."""
        names = list(self._plans)
        if history:
            current_name = history[-1].conditions[PHASE_NAME]
            index = names.index(current_name)
            start = bisect_left(
                history, index, key=lambda outcome: names.index(outcome.conditions[PHASE_NAME])
            )
            is_complete = len(history) - start >= len(self._plans[current_name].trials)
            if not is_complete and (trial := self._schedules[current_name](history[start:])):
                return trial
            names = names[index + 1 :]
        return self._schedules[names[0]]([]) if names else None
