"""`simulate`: run simulated observers through the same session code as people."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from psychexp.analysis.candidates import get_candidate_rules
from psychexp.analysis.simulation.observer_design import build_observer_design
from psychexp.errors import UserError
from psychexp.experiment.controller import list_session_trials, start_planned_schedule
from psychexp.experiment.enrollment import MemoryRoster, enroll_subject, make_header
from psychexp.experiment.loop import RigPresenter
from psychexp.experiment.virtual import VirtualRig, create_responder, sample_answers
from psychexp.models.rule import Rule, make_estimator_rule
from psychexp.observers.injected_effects import EffectSpecification, get_observed_transforms
from psychexp.observers.observer import GUESS_OBSERVER_NAME, ObserverParameters
from psychexp.observers.simulated import (
    RuleObserver,
    build_training_data,
    is_basic_design,
    train_observer,
)
from psychexp.observers.tasks.judgements import find_learned_categories
from psychexp.observers.tasks.observer import TaskObserver
from psychexp.parallel import map_in_processes, map_in_spawned_processes, map_in_threads, uses_spawn
from psychexp.protocol.schedules.schedule import Schedule
from psychexp.protocol.settings.limits import validate_limits
from psychexp.protocol.trial import SessionPlan, Trial
from psychexp.representations import PIXELS
from psychexp.representations.spaces import Spaces
from psychexp.seeds import derive_seed, make_rng
from psychexp.sessions.header import Header
from psychexp.sessions.levels import require_unchanged_levels
from psychexp.sessions.writer import SessionWriter, get_software_versions
from psychexp.workflows.representations import RepresentationRegistry
from psychexp.workflows.study import PathLike, Study

MAX_SUBJECTS = 10_000
MAX_SESSIONS = 100_000
SPAWNED_BATCH_SIZE = 25  # subjects in one task, for which a spawned worker gets a copy of the study
STAGING_DIRECTORY_NAME = ".simulating"

EnrolledSubject = tuple[str, list[SessionPlan]]  # an id, and the plan of each session
TrainedObserver = RuleObserver | TaskObserver


def simulate(
    study: PathLike,
    observer: Any,
    subjects: int = 55,
    seed: int = 0,
    experience: float = 0.9,
    noise: float | None = None,
    bias: float | None = None,
    lapse: float | None = None,
    representation: Any = PIXELS,
    jobs: int | None = None,
) -> list[Path]:
    """Add sessions of simulated observers. They are never pooled with people's.

    Args:
        study: The study's folder.
        observer: The name of a rule, such as "svm", or "guess", or a scikit-learn classifier.
            More than two categories need "prototype", "exemplar", "sustain" or "guess".
        subjects: How many to add.
        seed: All randomness comes from this.
        experience: The fraction of the labelled images that an observer has learned from.
        noise: In SDs of the evidence. By default each observer's gives a d′ like a person's.
        bias: Toward the last option, in the same units. By default it is drawn for each.
        lapse: The fraction of random responses. By default 0.01.
        representation: What the observers see: a name such as "gabor", an array, the path of a
            table or .npy file, or a function from the images to their features.
        jobs: The cores to use. The sessions do not depend on it.

    Returns:
        The paths of the new session files.

    Example:
        >>> import psychexp
        >>> faces = psychexp.generate_stimuli("faces", count=24)
        >>> study = psychexp.init("study", faces.folder)
        The set has 24 images, so each subject gets ...
        >>> len(psychexp.simulate(study, "svm", subjects=3))
        3
    """
    opened_study = Study(study)
    protocol = opened_study.protocol
    _validate_study_size(opened_study, subjects)
    rule = _resolve_rule(opened_study, observer)
    rule_name = rule.name if rule else GUESS_OBSERVER_NAME
    representations = RepresentationRegistry(opened_study)
    representation_name = representations.resolve_name(representation)
    spaces = representations.build_spaces([representation_name], get_observed_transforms(protocol))
    parameters = ObserverParameters(experience, noise, bias, lapse)
    trainer = _prepare_training(opened_study, rule, spaces, representation_name, parameters)
    observer_metadata = {
        "rule": rule_name,
        "representation": "dimensions" if trainer.is_nominal else representation_name,
        "experience": experience,
        "seed": seed,
    }
    common_fields = {"software": get_software_versions(), "stimuli": opened_study.stimuli.hashes}
    with opened_study.lock("simulated sessions"), _open_staging(opened_study) as staging_directory:

        def make_headers(subject: str, plans: list[SessionPlan], **fields: Any) -> list[Header]:
            plan_seed = derive_seed(seed, "plan", subject)
            return [
                make_header(
                    subject, number, plan_seed, protocol, plan, origin="simulated", **fields
                )
                for number, plan in enumerate(plans, 1)
            ]

        def simulate_subject(enrolled_subject: EnrolledSubject) -> list[Path]:
            subject, plans = enrolled_subject
            answers = sample_answers(protocol.questions, make_rng(seed, "answers", subject))
            rng = make_rng(seed, "observer", subject)
            trained_observer, session_trials = trainer.train_subject(
                make_headers(subject, plans), answers, rng
            )
            metadata = observer_metadata | trained_observer.parameters
            headers = make_headers(subject, plans, observer=metadata, **common_fields)
            paths = []
            for header, trials in zip(headers, session_trials, strict=True):
                schedule = start_planned_schedule(header, opened_study.stimuli, trials)
                path = _run_session(staging_directory, header, schedule, trained_observer, answers)
                paths.append(path)
            return paths

        plans_by_subject = _enroll_observers(opened_study, rule_name, subjects, seed)
        staged_paths = _map_subjects(simulate_subject, list(plans_by_subject.items()), rule, jobs)
        return _move_sessions(staged_paths, opened_study.sessions_directory)


def _map_subjects(
    simulate_subject: Callable[[EnrolledSubject], list[Path]],
    subjects: list[EnrolledSubject],
    rule: Rule | None,
    jobs: int | None,
) -> list[Path]:
    """Simulate `subjects` in parallel, and return the paths of their sessions in order."""
    label = "Simulating subjects"
    if rule and rule.is_custom:  # a user's classifier may survive neither forking nor pickling
        return list(chain(*map_in_threads(simulate_subject, subjects, label, jobs)))
    if not uses_spawn():
        return list(chain(*map_in_processes(simulate_subject, subjects, label, jobs)))

    def simulate_batch(batch: list[EnrolledSubject]) -> list[Path]:
        return list(chain(*map(simulate_subject, batch)))

    starts = range(0, len(subjects), SPAWNED_BATCH_SIZE)
    batches = [subjects[start : start + SPAWNED_BATCH_SIZE] for start in starts]
    return list(chain(*map_in_spawned_processes(simulate_batch, batches, label, jobs)))


@contextmanager
def _open_staging(study: Study) -> Iterator[Path]:
    """Yield a temporary directory for the new sessions, so that a failed run adds none to `study`.

    The caller must hold the lock on the simulated sessions.
    """
    study.sessions_directory.mkdir(exist_ok=True)
    staging_directory = study.sessions_directory / STAGING_DIRECTORY_NAME
    shutil.rmtree(staging_directory, ignore_errors=True)  # that of a killed process
    try:
        yield staging_directory
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _move_sessions(staged_paths: list[Path], output_directory: Path) -> list[Path]:
    """Move the files into `output_directory`, and return their new paths.

    Raises:
        UserError: One of them already exists there.
    """
    paths = [output_directory / path.name for path in staged_paths]
    for path in paths:
        if path.exists():
            raise UserError(f"{path} already exists, and a session is never overwritten.")
    return [source.rename(target) for source, target in zip(staged_paths, paths, strict=True)]


class _TrainedSubject(NamedTuple):
    observer: TrainedObserver
    session_trials: list[list[Trial]]  # each session's planned trials, if training has built them


class _Trainer(NamedTuple):
    """Builds a subject's observer from the sessions' headers and the answers to the questions."""

    train_subject: Callable[[list[Header], dict[str, str], np.random.Generator], _TrainedSubject]
    is_nominal: bool  # whether the observers learn from nominal dimensions


def _prepare_training(
    study: Study,
    rule: Rule | None,
    spaces: Spaces,
    representation: str,
    parameters: ObserverParameters,
) -> _Trainer:
    """Return the trainer for the study's design. Raise `UserError` for an invalid stated effect."""
    protocol = study.protocol
    if is_basic_design(protocol):
        data = build_training_data(spaces, protocol.categories, representation)
        effects = EffectSpecification.from_protocol(protocol, spaces.stimuli)

        def train_basic_subject(
            headers: list[Header], answers: dict[str, str], rng: np.random.Generator
        ) -> _TrainedSubject:
            plans = [header.session_plan for header in headers]
            observer = train_observer(rule, data, effects, plans, parameters, rng)
            return _TrainedSubject(observer, [[] for _ in headers])

        return _Trainer(train_basic_subject, data.uses_nominal_dimensions(rule, protocol))

    design = build_observer_design(protocol, spaces, representation, study.analysis)

    def train_subject(
        headers: list[Header], answers: dict[str, str], rng: np.random.Generator
    ) -> _TrainedSubject:
        session_trials = [list_session_trials(header, study.stimuli) for header in headers]
        trials = list(chain(*session_trials))
        observer = TaskObserver(rule, design, trials, answers, parameters, rng)
        return _TrainedSubject(observer, session_trials)

    is_nominal = design.stimuli.nominal_codes is not None and find_learned_categories(protocol)
    return _Trainer(train_subject, bool(rule and is_nominal))


def _validate_study_size(study: Study, subject_count: int) -> None:
    """Raise `UserError` if the protocol or the number of subjects or sessions is over its limit."""
    if not 1 <= subject_count <= MAX_SUBJECTS:
        raise UserError(f"--subjects must be from 1 to {MAX_SUBJECTS}, but is {subject_count}.")
    validate_limits(study.protocol)
    session_count = subject_count * study.protocol.trials.sessions
    if session_count > MAX_SESSIONS:
        raise UserError(
            f"--subjects × trials.sessions is limited to {MAX_SESSIONS}, but is {session_count}."
        )


def _resolve_rule(study: Study, observer: Any) -> Rule | None:
    """Return the rule for a name or a scikit-learn classifier, or None for guessing."""
    if not isinstance(observer, str):
        return make_estimator_rule(type(observer).__name__, observer)
    if observer == GUESS_OBSERVER_NAME:
        return None
    return get_candidate_rules(study.analysis, names=[observer])[0]


def _enroll_observers(
    study: Study, rule_name: str, subject_count: int, seed: int
) -> dict[str, list[SessionPlan]]:
    """Return unused subject ids with the plans of all their sessions.

    The caller must hold the lock on the simulated sessions, which excludes other processes.
    """
    headers = {path.name: header for path, header in study.read_headers("simulated").items()}
    require_unchanged_levels(study.protocol, headers)
    used_ids = {header.subject for header in headers.values()}
    numbers = range(1, subject_count + len(used_ids) + 1)
    candidate_ids = (f"{rule_name}-{number:03d}" for number in numbers)
    subject_ids = [subject for subject in candidate_ids if subject not in used_ids][:subject_count]
    planner = study.make_planner(
        header.session_plan for header in headers.values() if header.plan and header.session == 1
    )
    roster = MemoryRoster(planner)
    later_session_count = study.protocol.trials.sessions - 1
    plans_by_subject = {}
    for subject in subject_ids:
        rng = make_rng(seed, "plan", subject)
        first_plan = enroll_subject(roster, subject, rng)
        later_plans = [
            planner.plan_later_session(first_plan, rng) for _ in range(later_session_count)
        ]
        plans_by_subject[subject] = [first_plan, *later_plans]
    return plans_by_subject


def _run_session(
    output_directory: Path,
    header: Header,
    schedule: Schedule,
    observer: TrainedObserver,
    answers: dict[str, str],
) -> Path:
    """Run one session on a virtual rig, and return the path of its file."""
    assert header.protocol
    responder = create_responder(observer, header)
    rig = VirtualRig(responder, header.protocol.keys.proceed, answers=answers)
    with SessionWriter.create(output_directory, header, sync=False) as writer:
        RigPresenter(rig, schedule, writer).run()
    return writer.session.path
