"""Simulated studies of any design, whose sessions run on the session controller without a rig."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from psychexp.analysis.data.exclusions import apply_exclusions
from psychexp.analysis.pipeline import build_inputs, prepare_tasks
from psychexp.analysis.settings import AnalysisSettings
from psychexp.analysis.simulation.contrast_tests import run_contrast_tests
from psychexp.experiment.controller import (
    SessionController,
    list_session_trials,
    start_planned_schedule,
)
from psychexp.experiment.enrollment import make_header
from psychexp.experiment.virtual import run_without_rig, sample_answers
from psychexp.models.rule import Rule
from psychexp.observers.observer import ObserverParameters
from psychexp.observers.tasks.design import ObserverDesign
from psychexp.observers.tasks.observer import TaskObserver
from psychexp.protocol.trial import SessionPlan, Trial
from psychexp.seeds import derive_seed, make_rng
from psychexp.sessions.header import Header
from psychexp.sessions.store import MemoryStore
from psychexp.sessions.table import SessionDataset, build_memory_dataset
from psychexp.stimuli.sets import StimulusSet


@dataclass(frozen=True)
class SessionSimulation:
    """Simulates studies that all have the same plans, with new observers in each."""

    rule: Rule
    design: ObserverDesign
    parameters: ObserverParameters
    stimuli: StimulusSet
    plans: Sequence[Sequence[SessionPlan]]  # subjects × sessions
    settings: AnalysisSettings
    seed: int

    def run_tests(self, sample_sizes: Sequence[int], study_index: int) -> list[dict]:
        """Return the primary tests of one study's first subjects, for each of `sample_sizes`."""
        protocol = self.design.protocol
        study = self.simulate_study(study_index)
        rows = []
        for sample_size in sample_sizes:
            summaries = study.summaries[: sample_size * len(self.plans[0])]
            trial_count = sum(summary.trial_count for summary in summaries)
            sample = replace(study, summaries=summaries, trials=study.trials[:trial_count])
            tasks = prepare_tasks(sample, protocol.categories, self.stimuli, self.settings)
            for task_dataset, settings in tasks:
                exclusions = apply_exclusions(task_dataset, settings)
                inputs = build_inputs(task_dataset, exclusions, self.stimuli, settings)
                if len(inputs.trials.subjects) < 2:
                    continue
                keys: dict = {"subjects": sample_size, "study": study_index}
                if len(tasks) > 1:
                    keys["phase"] = task_dataset.name
                rows += [row | keys for row in run_contrast_tests(inputs, protocol.simulated)]
        return rows

    def simulate_study(self, study_index: int) -> SessionDataset:
        """Return the sessions of all subjects in one study."""
        rng = make_rng(self.seed, "contrasts", study_index)
        stores = []
        for headers, trials in zip(self._headers, self._planned_trials, strict=True):
            stores += self._run_subject(headers, trials, rng)
        return build_memory_dataset(stores)

    def _run_subject(
        self, headers: Sequence[Header], session_trials: list[list[Trial]], rng: np.random.Generator
    ) -> list[MemoryStore]:
        """Return the sessions `headers` of a new observer, given each one's planned trials."""
        answers = sample_answers(self.design.protocol.questions, rng)
        trials = list(chain.from_iterable(session_trials))
        observer = TaskObserver(self.rule, self.design, trials, answers, self.parameters, rng)
        stores = list(map(MemoryStore, headers))
        for store, planned_trials in zip(stores, session_trials, strict=True):
            schedule = start_planned_schedule(store.header, self.stimuli, planned_trials)
            controller = SessionController(store, schedule, should_sample_segments=False)
            run_without_rig(controller, observer, answers)
        return stores

    @cached_property
    def _headers(self) -> list[list[Header]]:
        """The headers of the plans, subjects × sessions."""
        protocol = self.design.protocol
        headers = []
        for index, plans in enumerate(self.plans):
            seed = derive_seed(self.seed, "plan", index)
            headers.append(
                [
                    make_header(str(index), number, seed, protocol, plan, origin="simulated")
                    for number, plan in enumerate(plans, 1)
                ]
            )
        return headers

    @cached_property
    def _planned_trials(self) -> list[list[list[Trial]]]:
        """The planned trials, subjects × sessions × trials."""
        return [
            [list_session_trials(header, self.stimuli) for header in headers]
            for headers in self._headers
        ]
