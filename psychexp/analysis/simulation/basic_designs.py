"""Simulated studies of a basic design, whose responses are computed as arrays where possible."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.trials import TrialData, add_image_conditions
from psychexp.analysis.pipeline import apply_protocol_level_order
from psychexp.analysis.settings import AnalysisSettings
from psychexp.analysis.simulation.contrast_tests import run_contrast_tests
from psychexp.experiment.controller import SessionController, start_schedule
from psychexp.experiment.enrollment import make_header
from psychexp.experiment.response_collection import ResponseRules
from psychexp.experiment.virtual import run_without_rig
from psychexp.observers.injected_effects import EffectSpecification, InjectedEffects
from psychexp.observers.observer import DecisionNoise, DecisionStage, sample_decision_stage
from psychexp.observers.simulated import RuleObserver
from psychexp.protocol.columns import escape_condition_name
from psychexp.protocol.trial import SessionPlan
from psychexp.seeds import make_rng
from psychexp.sessions.header import Header
from psychexp.sessions.store import MemoryStore
from psychexp.stimuli.sets import StimulusSet


class _SubjectDesign(NamedTuple):
    """The planned trials of one subject, over all sessions."""

    stimulus_indices: np.ndarray  # (trials,), rows of the manifest
    label_signs: np.ndarray  # (trials,), −1 or +1 for the categories, and 0 without a label
    cells: list[tuple[Mapping[str, str], np.ndarray]]  # conditions, and the mask of their trials


class _SampledObserver(NamedTuple):
    """The random parameters of one subject in one simulated study."""

    evidence: np.ndarray  # (stimuli × image transforms,)
    decision_stage: DecisionStage
    noise: DecisionNoise
    injected_effects: InjectedEffects


@dataclass(frozen=True)
class BasicDesignSimulation:
    """Simulates studies that all have the same plans, with new observers in each."""

    effect_specification: EffectSpecification
    stimuli: StimulusSet
    plans: Sequence[Sequence[SessionPlan]]  # subjects × sessions
    learners: Sequence[tuple[np.ndarray, float]]  # the evidence and d′ to sample observers from
    settings: AnalysisSettings
    seed: int

    def run_tests(self, sample_sizes: Sequence[int], study_index: int) -> list[dict]:
        """Return the primary tests of one study's first subjects, for each of `sample_sizes`."""
        protocol = self.effect_specification.protocol
        table = add_image_conditions(self._simulate_trials(study_index), self.stimuli)
        image_columns = map(escape_condition_name, self.stimuli.metadata.conditions)
        conditions = list(dict.fromkeys([*protocol.condition_names, *image_columns]))
        factors = tuple(factor.name for factor in protocol.factors)
        subject_indices = table.subject.astype(int)
        rows = []
        for sample_size in sample_sizes:
            sample = table[subject_indices < sample_size]
            if sample.subject.nunique() < 2:
                continue
            trials = TrialData.from_trials(sample, protocol.task, self.stimuli, conditions)
            # Simulated observers have no fields, so a planned contrast of one is left out.
            fields = pd.DataFrame("", trials.subjects, list(protocol.participant_fields))
            trials = replace(trials, participants=fields.drop(columns=conditions, errors="ignore"))
            settings = apply_protocol_level_order(self.settings, [protocol], trials.included)
            inputs = Inputs(trials, self.stimuli, settings, protocol_factors=factors)
            keys = {"subjects": sample_size, "study": study_index}
            rows += [row | keys for row in run_contrast_tests(inputs, protocol.simulated)]
        return rows

    def _simulate_trials(self, study_index: int) -> pd.DataFrame:
        """Return the answered test trials of one simulated study."""
        protocol = self.effect_specification.protocol
        rng = make_rng(self.seed, "contrasts", study_index)
        if protocol.schedule.is_adaptive:
            table = self._simulate_adaptive_sessions(rng)
        else:
            table = self._simulate_fixed_sessions(rng)
        rules = ResponseRules.from_protocol(protocol, protocol.keys.categories)
        table = table[(table.phase == "test") & rules.is_within_deadline(table.rt)]
        confidence = table.confidence.astype(float) if protocol.keys.confidence else np.nan
        return table.assign(confidence=confidence, excluded="", rt_outlier=False)

    def _simulate_fixed_sessions(self, rng: np.random.Generator) -> pd.DataFrame:
        """Return the planned trials with responses, computed for all of a subject's at once."""
        responses = []
        for design in self._subject_designs:
            observer = self._sample_observer(design, rng)
            evidence = np.empty(len(design.stimulus_indices))
            delay_s = np.empty_like(evidence)
            for conditions, is_in_cell in design.cells:
                effect = observer.injected_effects.get_condition_effect(conditions)
                stimulus_indices = design.stimulus_indices[is_in_cell]
                shift = effect.get_evidence_shift(stimulus_indices, design.label_signs[is_in_cell])
                baseline = observer.evidence[effect.first_row + stimulus_indices]
                evidence[is_in_cell] = baseline + shift
                delay_s[is_in_cell] = effect.delay_s
            responses.append(
                observer.decision_stage.decide_trials(
                    evidence, observer.noise, self._confidence_level_count, delay_s
                )
            )
        is_positive, rt, confidence = map(np.concatenate, zip(*responses, strict=True))
        categories = np.array(self.effect_specification.protocol.categories, object)
        response = categories[is_positive.astype(int)]
        return self._planned_trials.assign(response=response, rt=rt, confidence=confidence)

    def _simulate_adaptive_sessions(self, rng: np.random.Generator) -> pd.DataFrame:
        """Run every session on the session controller, and return the trials that it recorded."""
        rows = []
        for design, headers in zip(self._subject_designs, self._headers, strict=True):
            sampled_observer = self._sample_observer(design, rng)
            observer = RuleObserver(
                sampled_observer.evidence.item,
                self._index_by_stimulus,
                sampled_observer.decision_stage,
                sampled_observer.noise,
                self._confidence_level_count,
                sampled_observer.injected_effects,
            )
            for header in headers:
                schedule = start_schedule(header, self.stimuli, int(rng.integers(2**32)))
                store = MemoryStore(header)
                controller = SessionController(store, schedule, should_sample_segments=False)
                run_without_rig(controller, observer)
                for outcome in controller.history:
                    row = {"subject": header.subject, "session": header.session}
                    row |= outcome._asdict()
                    del row["conditions"]
                    rows.append(row | dict(outcome.conditions))
        return pd.DataFrame(rows)

    def _sample_observer(
        self, design: _SubjectDesign, rng: np.random.Generator
    ) -> _SampledObserver:
        """Sample a learner, a decision stage, trial noise and effect sizes for one subject."""
        evidence, d_prime = self.learners[int(rng.integers(len(self.learners)))]
        decision_stage = sample_decision_stage(d_prime, rng)
        noise = DecisionNoise.sample(len(design.stimulus_indices), rng)
        injected_effects = InjectedEffects(
            self.effect_specification,
            decision_stage,
            evidence,
            design.stimulus_indices,
            design.label_signs,
            rng,
        )
        return _SampledObserver(evidence, decision_stage, noise, injected_effects)

    @property
    def _confidence_level_count(self) -> int:
        return self.effect_specification.protocol.confidence_level_count

    @cached_property
    def _index_by_stimulus(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.stimuli.manifest.stimulus)}

    @cached_property
    def _headers(self) -> list[list[Header]]:
        """The headers of the plans, subjects × sessions."""
        protocol = self.effect_specification.protocol
        return [
            [
                make_header(str(index), number, self.seed, protocol, plan, origin="simulated")
                for number, plan in enumerate(subject_plans, 1)
            ]
            for index, subject_plans in enumerate(self.plans)
        ]

    @cached_property
    def _planned_trials(self) -> pd.DataFrame:
        """The trial table of the plans, without responses."""
        rows = [
            (str(index), number, trial.phase, trial.block, trial.stimulus, trial.label, *trial.cell)
            for index, subject_plans in enumerate(self.plans)
            for number, plan in enumerate(subject_plans, 1)
            for trial in plan.trials
        ]
        columns = ["subject", "session", "phase", "block", "stimulus", "label"]
        columns += [factor.name for factor in self.effect_specification.protocol.factors]
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def _subject_designs(self) -> list[_SubjectDesign]:
        """The planned trials of each subject in `plans`."""
        protocol = self.effect_specification.protocol
        designs = []
        for subject_plans in self.plans:
            trials = [trial for plan in subject_plans for trial in plan.trials]
            stimulus_indices = [self._index_by_stimulus[trial.stimulus] for trial in trials]
            label_signs = self.effect_specification.get_label_signs(trial.label for trial in trials)
            cell_indices, distinct_cells = pd.factorize(pd.Series([trial.cell for trial in trials]))
            cells: list = [
                (protocol.get_cell_conditions(cell), cell_indices == index)
                for index, cell in enumerate(distinct_cells)
            ]
            designs.append(_SubjectDesign(np.array(stimulus_indices), label_signs, cells))
        return designs
