"""The observer of a subject's sessions, in any design."""

from collections.abc import Mapping, Sequence

import numpy as np

from psychexp.models.rule import Rule
from psychexp.observers.observer import ObserverParameters, Response
from psychexp.observers.tasks.adjustments import TrialAdjuster
from psychexp.observers.tasks.design import ObservedTrial, ObserverDesign
from psychexp.observers.tasks.perception import Perception, group_indices
from psychexp.observers.tasks.stages import ResponseNoise, compute_confidence
from psychexp.protocol.trial import Trial


class TaskObserver:
    """An `Observer` for all the tasks and phases of one subject.

    Its responses to the planned trials are computed together, and are used for as long as the
    sessions follow the plan. A trial's noise depends only on its index, under any schedule.
    """

    def __init__(
        self,
        rule: Rule | None,
        design: ObserverDesign,
        planned_trials: Sequence[Trial],
        answers: Mapping[str, str],
        parameters: ObserverParameters,
        rng: np.random.Generator,
    ) -> None:
        """Take the `planned_trials` of all sessions, and the `answers` to the protocol's questions.

        Without a `rule` the observer guesses, and no simulated effect applies.
        """
        self._design = design
        self._answers = answers
        self._planned_trials = [design.observe_trial(trial, answers) for trial in planned_trials]
        self._perception = Perception(rule, design, self._planned_trials, parameters, rng)
        planned_evidence = self._perception.planned_evidence
        option_count = max(evidence.shape[1] for evidence in planned_evidence.values())
        self._noise = ResponseNoise.sample(len(planned_trials), option_count, rng)
        self._adjuster = None
        if rule and design.effects:
            self._adjuster = TrialAdjuster(design, self._perception, self._planned_trials, rng)

        self._planned_responses: dict[int, Response] = {}
        phase_names = (trial.phase_name for trial in self._planned_trials)
        for name, indices in group_indices(phase_names).items():
            trials = [self._planned_trials[index] for index in indices]
            responses = self._compute_responses(trials, planned_evidence[name], indices)
            self._planned_responses |= zip(indices, responses, strict=True)
        self._trial_index = 0
        self._is_on_plan = True

    @property
    def parameters(self) -> dict[str, float]:
        """The noise and the lapse rate in the first phase, and the largest answer bonus."""
        stage = self._perception.stages[self._planned_trials[0].phase_name]
        answer_bonus = self._perception.max_answer_bonus
        return {"noise": stage.noise, "lapse": stage.lapse, "answer_bonus": answer_bonus}

    def respond(self, trial: Trial) -> Response:
        """Return the response to `trial`, using the next trial's noise."""
        index = self._trial_index
        self._trial_index += 1
        observed_trial = self._design.observe_trial(trial, self._answers)
        if self._is_on_plan:
            if observed_trial == self._planned_trials[index]:
                return self._planned_responses[index]
            self._is_on_plan = False
            self._perception.restart_session(self._planned_trials[:index])
        evidence = self._perception.observe_trial(observed_trial)
        return self._compute_responses([observed_trial], evidence, [index])[0]

    def _compute_responses(
        self, trials: Sequence[ObservedTrial], evidence: np.ndarray, indices: Sequence[int]
    ) -> list[Response]:
        """Return the responses to `trials` of one phase, which have the trial `indices`."""
        phase_name = trials[0].phase_name
        stage = self._perception.stages[phase_name]
        noise = self._noise.select_trials(np.array(indices))
        delays_s = np.zeros(len(trials))
        if self._adjuster:
            evidence, delays_s = self._adjuster.adjust_trials(trials, evidence)
        decisions = stage.decide_trials(evidence, noise)
        rts_s = stage.compute_rts(decisions, noise, delays_s)
        level_count = self._design.phases[phase_name].protocol.confidence_level_count
        confidence = compute_confidence(decisions, noise, level_count)
        return list(map(Response, decisions.choice.tolist(), rts_s.tolist(), confidence.tolist()))
