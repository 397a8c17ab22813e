"""What all the simulated observers of a study share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from psychexp.observers.injected_effects import get_observed_transform
from psychexp.observers.tasks.effect_checks import assign_effect_sizes, tabulate_image_conditions
from psychexp.observers.tasks.effects import DetectionModel
from psychexp.observers.tasks.stimuli import ObserverStimuli, Percept
from psychexp.protocol.settings.effects import LABEL, StatedEffect, list_stated_effects
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.tasks import Task
from psychexp.protocol.trial import Trial
from psychexp.rendering.transforms import ImageTransform
from psychexp.representations.spaces import Spaces


class PhaseDesign(NamedTuple):
    """The facts about a phase that an observer needs on every trial."""

    protocol: ProtocolSettings
    task: Task
    deadline_s: float
    effect_sizes: list[list[str]]  # for each stated effect, its settings that apply in the phase
    detection_model: DetectionModel | None  # for two options


class ObservedTrial(NamedTuple):
    """All that determines an observer's response to a trial, but for noise and learning."""

    phase_name: str
    is_test: bool
    percept: Percept
    levels: tuple[str, ...]  # of `ObserverDesign.effect_columns`


@dataclass(frozen=True)
class ObserverDesign:
    """A study's protocol and stimuli, with its stated effects validated against both."""

    protocol: ProtocolSettings
    stimuli: ObserverStimuli
    phases: Mapping[str, PhaseDesign]
    image_conditions: Mapping[str, Mapping[str, str]]  # by the image's name

    @classmethod
    def from_protocol(
        cls,
        protocol: ProtocolSettings,
        spaces: Spaces,
        representation: str,
        detection_models: Mapping[str, DetectionModel],
    ) -> Self:
        """Build the design. `detection_models` has each phase with two options, by its name.

        Raises `UserError` for an effect that cannot be measured.
        """
        stimuli = ObserverStimuli.from_spaces(spaces, protocol.categories, representation)
        sizes_by_phase = assign_effect_sizes(protocol, spaces.stimuli)
        phases = {
            name: PhaseDesign(
                protocol=phase,
                task=phase.task,
                deadline_s=phase.trials.deadline_s,
                effect_sizes=sizes_by_phase[name],
                detection_model=detection_models.get(name),
            )
            for name, phase in protocol.phase_protocols.items()
        }
        return cls(protocol, stimuli, phases, tabulate_image_conditions(spaces.stimuli))

    @cached_property
    def effects(self) -> list[StatedEffect]:
        """The sections of `[simulated]`."""
        return list_stated_effects(self.protocol.simulated)

    @cached_property
    def effect_columns(self) -> tuple[str, ...]:
        """The columns that the effects name."""
        columns = (column for effect in self.effects for column in effect.required_levels)
        return tuple(dict.fromkeys(columns))

    def observe_trial(self, trial: Trial, answers: Mapping[str, str]) -> ObservedTrial:
        """Return `trial` as it is for a subject who gave `answers` to the protocol's questions."""
        conditions = trial.conditions
        phase_name = self.protocol.get_phase_name(conditions)
        phase = self.phases[phase_name]
        transform = self._get_transform(phase_name, conditions)
        percept = self.stimuli.perceive_trial(trial, phase.task.options, transform)
        image_conditions = self.image_conditions.get(trial.stimulus, {})
        levels = [
            trial.label
            if column == LABEL
            else conditions.get(column) or image_conditions.get(column) or answers.get(column, "")
            for column in self.effect_columns
        ]
        return ObservedTrial(phase_name, trial.phase == "test", percept, tuple(levels))

    @cached_property
    def _transform_cache(self) -> dict[tuple[str | None, ...], ImageTransform]:
        return {}

    def _get_transform(self, phase_name: str, conditions: Mapping[str, str]) -> ImageTransform:
        phase = self.phases[phase_name].protocol
        key = (phase_name, *[conditions.get(factor.name) for factor in phase.factors])
        if key not in self._transform_cache:
            self._transform_cache[key] = get_observed_transform(self.protocol, phase, conditions)
        return self._transform_cache[key]
