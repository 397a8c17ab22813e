"""One observer's evidence and response stage in each phase, before any stated effect."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from psychexp.models.rule import Rule
from psychexp.observers.observer import ObserverParameters
from psychexp.observers.tasks import performance
from psychexp.observers.tasks.design import ObservedTrial, ObserverDesign
from psychexp.observers.tasks.judgements import (
    EvidenceSource,
    Judgement,
    JudgementFactory,
    make_guess_judgement,
)
from psychexp.observers.tasks.knowledge import CategoryKnowledge
from psychexp.observers.tasks.noisy_judgements import NoisyJudge
from psychexp.observers.tasks.performance import MIN_OTHER_D_PRIME, MIN_RULE_D_PRIME, EvidenceScale
from psychexp.observers.tasks.stages import ResponseStage
from psychexp.observers.tasks.stimuli import NO_ANSWER, Percept

_GUESS_PARAMETERS = {"noise": 1.0, "bias": 0.0, "lapse": 1.0}


def group_indices(keys: Iterable[Hashable]) -> dict:
    """Return the indices at which each distinct key occurs in `keys`."""
    indices = defaultdict(list)
    for index, key in enumerate(keys):
        indices[key].append(index)
    return dict(indices)


def get_answer_indices(trials: Iterable[ObservedTrial]) -> np.ndarray:
    """Return the index of each trial's correct answer, or NO_ANSWER."""
    return np.array([trial.percept.answer_index for trial in trials])


class Perception:
    """Turns trials into evidence, and learns from their feedback.

    It first runs through the planned trials, which sets the scale of the evidence and the noise.
    Phases with the same task and the same source of evidence share both.

    Attributes:
        stages: The response stage of each phase, by its name.
        planned_evidence: The scaled evidence of each phase's planned trials, as trials × options.
    """

    def __init__(
        self,
        rule: Rule | None,
        design: ObserverDesign,
        trials: Sequence[ObservedTrial],
        parameters: ObserverParameters,
        rng: np.random.Generator,
    ) -> None:
        """Without a `rule`, the observer guesses."""
        self._design = design
        self._knowledge: CategoryKnowledge | None = None
        if rule:
            self._knowledge = CategoryKnowledge(
                rule,
                design.stimuli,
                design.protocol.categories,
                parameters.training_fraction,
                len(trials),
                rng,
            )
        else:
            parameters = parameters._replace(**_GUESS_PARAMETERS)
        indices_by_phase = group_indices(trial.phase_name for trial in trials)
        self._judgements = self._select_judgements(trials, indices_by_phase, rng)
        raw_evidence = list(map(self._judge_trial, trials))

        self._scales: dict[str, EvidenceScale] = {}
        self.stages: dict[str, ResponseStage] = {}
        group_keys = (
            (
                design.phases[trial.phase_name].task.pooling_key,
                self._judgements[trial.phase_name].source,
                len(evidence),
            )
            for trial, evidence in zip(trials, raw_evidence, strict=True)
        )
        for indices in group_indices(group_keys).values():
            evidence = np.array([raw_evidence[index] for index in indices])
            self._calibrate_group([trials[index] for index in indices], evidence, parameters, rng)

        self.planned_evidence = {
            name: self._scales[name].scale_evidence(
                np.array([raw_evidence[index] for index in indices]),
                get_answer_indices(trials[index] for index in indices),
            )
            for name, indices in indices_by_phase.items()
        }

    @property
    def max_answer_bonus(self) -> float:
        """The most evidence that the correct answer gets in any phase, beyond the images' own."""
        return max(scale.answer_bonus for scale in self._scales.values())

    def restart_session(self, completed_trials: Iterable[ObservedTrial]) -> None:
        """Forget all feedback, except that of `completed_trials`."""
        if self._knowledge:
            self._knowledge.reset_learning()
        for trial in completed_trials:
            self._learn_from_feedback(trial)

    def observe_trial(self, trial: ObservedTrial) -> np.ndarray:
        """Return the scaled evidence of `trial`, 1 × options, and then learn from its feedback."""
        evidence = self._judge_trial(trial)[None]
        return self._scales[trial.phase_name].scale_evidence(evidence, get_answer_indices([trial]))

    def compute_image_evidence(self, phase_name: str, first_row: int) -> np.ndarray:
        """Return each image's scaled evidence for the second of two categories over the first."""
        rows = range(first_row, first_row + self._design.stimuli.image_count)
        compute_evidence = self._judgements[phase_name].compute_evidence
        evidence = np.array([compute_evidence(Percept((row,), (), NO_ANSWER)) for row in rows])
        return (evidence[:, 1] - evidence[:, 0]) / self._scales[phase_name].sd

    def _select_judgements(
        self,
        trials: Sequence[ObservedTrial],
        indices_by_phase: dict[str, list[int]],
        rng: np.random.Generator,
    ) -> dict[str, Judgement]:
        design = self._design
        if self._knowledge is None:
            return {name: make_guess_judgement(phase.task) for name, phase in design.phases.items()}
        factory = JudgementFactory(design.protocol, design.stimuli, self._knowledge, rng)
        judgements = {}
        for name, indices in indices_by_phase.items():
            phase = design.phases[name]
            percepts = [trials[index].percept for index in indices]
            if phase.protocol.envelope.noise:
                classifier = self._knowledge.create_noisy_classifier()
                judge = NoisyJudge(phase.protocol, design.stimuli, classifier, percepts)
                judgements[name] = Judgement(EvidenceSource.NOISY_PIXELS, judge.compute_evidence)
            else:
                judgements[name] = factory.make_judgement(phase.task, percepts)
        return judgements

    def _judge_trial(self, trial: ObservedTrial) -> np.ndarray:
        evidence = self._judgements[trial.phase_name].compute_evidence(trial.percept)
        self._learn_from_feedback(trial)
        return evidence

    def _learn_from_feedback(self, trial: ObservedTrial) -> None:
        if self._judgements[trial.phase_name].source != EvidenceSource.LEARNED_RULE:
            return
        phase = self._design.phases[trial.phase_name]
        rows, _, answer_index, _ = trial.percept
        has_feedback = phase.protocol.trials.has_feedback("test" if trial.is_test else "practice")
        if has_feedback and phase.task.is_classification and answer_index != NO_ANSWER:
            assert self._knowledge
            category = phase.task.options[answer_index]
            self._knowledge.learn_label(rows[0], self._design.protocol.categories.index(category))

    def _calibrate_group(
        self,
        trials: Sequence[ObservedTrial],
        evidence: np.ndarray,
        parameters: ObserverParameters,
        rng: np.random.Generator,
    ) -> None:
        """Set the scale and the stage of the phases of `trials`, given their raw `evidence`."""
        phase = self._design.phases[trials[0].phase_name]
        judgement = self._judgements[trials[0].phase_name]
        is_learned = judgement.source == EvidenceSource.LEARNED_RULE
        stage: ResponseStage
        scale = EvidenceScale()
        if phase.task.kind == "rating":
            stage = performance.sample_rating_stage(phase.protocol, parameters, rng)
        else:
            if is_learned and self._knowledge and self._knowledge.has_calibrated_evidence:
                noise = 1.0 if parameters.noise is None else parameters.noise
                parameters = parameters._replace(
                    noise=noise, bias=parameters.bias or 0.0, lapse=parameters.lapse or 0.0
                )
            else:
                scale = _measure_scale(judgement, evidence, get_answer_indices(trials))
                # On a continuum, knowledge of the label would put a step into the responses.
                is_noisy = judgement.source == EvidenceSource.NOISY_PIXELS
                is_assisted = not (is_learned or is_noisy or self._design.stimuli.continua)
                if is_assisted and parameters.noise is None:
                    min_d_prime = MIN_RULE_D_PRIME if judgement.pretrained else MIN_OTHER_D_PRIME
                    scale = scale.add_answer_knowledge(min_d_prime)
            stage = performance.sample_choice_stage(scale, evidence.shape[1], parameters, rng)
        for name in dict.fromkeys(trial.phase_name for trial in trials):
            deadline_s = self._design.phases[name].deadline_s
            self._scales[name] = scale
            self.stages[name] = performance.set_time_scale(stage, phase.task.kind, deadline_s)


def _measure_scale(
    judgement: Judgement, evidence: np.ndarray, answer_indices: np.ndarray
) -> EvidenceScale:
    """Return the scale of `judgement`, which gave `evidence` on the planned trials."""
    if judgement.source == EvidenceSource.NOTHING:
        return EvidenceScale()
    if judgement.pretrained:
        return performance.measure_evidence_scale(*judgement.pretrained)
    if judgement.source == EvidenceSource.LEARNED_RULE:
        # A learner reaches a person's d′ in the second half of the trials that have an answer.
        labelled_indices = np.flatnonzero(answer_indices != NO_ANSWER)
        indices = labelled_indices[len(labelled_indices) // 2 :]
        return performance.measure_evidence_scale(evidence[indices], answer_indices[indices])
    return performance.measure_evidence_scale(evidence, answer_indices)
