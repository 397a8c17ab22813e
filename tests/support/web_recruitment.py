"""Recruit simulated participants for an online study, on a simulated clock."""

import heapq
import itertools
import time
from collections import Counter

import numpy as np

from psychexp.experiment.web.settings import load_online_settings
from psychexp.sessions.reader import read_session
from psychexp.workflows.online.service import StudyService
from psychexp.workflows.study import Study
from support.design_studies import create_study
from support.web_client import Refusal, ScriptedParticipant, create_direct_transport
from support.web_server import enable_collection

GROUPS = {"a": 1, "b": 2, "c": 3, "d": 4}
TRIAL_COUNT = 4
TRIAL_INTERVAL_S = (60, 180)  # so that a session takes about 8 minutes, as one of graf2006 does
DROPOUT_RATE = 0.2
MAX_BATCH_COUNT = 500
ABSENCE_S = (300, 1800)  # of a dropout who returns


class SimulatedClock:
    """Starts at the current time, to which the times of stored files refer."""

    def __init__(self):
        self.time_s = time.time()

    def get_time(self):
        return self.time_s


def create_grouped_study(directory, quota, session_count=1, **online_settings):
    """Return a study with four between-subject groups, which is ready for collection."""
    factor = {"name": "size", "sets": "size", "levels": GROUPS, "between": True}
    trials = {"faces": TRIAL_COUNT, "sessions": session_count}
    study = create_study(directory, "ab", 4, factors=[factor], trials=trials)
    return enable_collection(study, quota, **online_settings)


def start_service(study, get_time=time.time):
    return StudyService(Study(study), load_online_settings(study), say=len, get_time=get_time)


def read_sessions(study):
    """Return the stored sessions in the order of their subjects and numbers."""
    return [read_session(path) for path in sorted(study.glob("sessions/*.jsonl"))]


def get_group(session):
    return session.header.plan[0].cell[0]


def count_completers(study):
    """Return the number of finished sessions in each group, from the stored files."""
    counts = Counter(get_group(session) for session in read_sessions(study) if session.is_finished)
    return [counts[group] for group in GROUPS]


def simulate_recruitment(study, seed, batch_size, mean_interval_s, return_rate=0):
    """Recruit until the quota has finished, and return the number of completers in each group.

    Batches of `batch_size` people arrive at exponential intervals. Each person who is admitted
    drops out before a random trial with `DROPOUT_RATE`, and then comes back with `return_rate`.
    """
    rng = np.random.default_rng(seed)
    clock = SimulatedClock()
    transport = create_direct_transport(start_service(study, clock.get_time))
    quota = load_online_settings(study).participants
    person_indices = itertools.count()
    finished_count = 0

    def take_part():
        """Yield the delay in seconds before each of one person's requests."""
        nonlocal finished_count
        participant = ScriptedParticipant(transport, seed, PROLIFIC_PID=str(next(person_indices)))
        try:
            participant.get_status()
        except Refusal as refusal:
            assert refusal.text_name == "full"
            return
        participant.open_session()
        dropout_index = rng.integers(TRIAL_COUNT) if rng.random() < DROPOUT_RATE else None
        for trial_index in range(TRIAL_COUNT):
            if trial_index == dropout_index:
                if rng.random() >= return_rate:
                    return
                yield rng.uniform(*ABSENCE_S)
                participant.open_session()
            yield rng.uniform(*TRIAL_INTERVAL_S)
            participant.take_steps(1)
        finished_count += 1

    def send_batches():
        for _ in range(MAX_BATCH_COUNT):
            if finished_count >= quota:
                return
            for _ in range(batch_size):
                schedule_process(take_part(), 0)
            yield rng.exponential(mean_interval_s)

    events = []
    event_indices = itertools.count()

    def schedule_process(process, delay_s):
        heapq.heappush(events, (clock.time_s + delay_s, next(event_indices), process))

    schedule_process(send_batches(), 0)
    while events:
        clock.time_s, _, process = heapq.heappop(events)
        if (delay_s := next(process, None)) is not None:
            schedule_process(process, delay_s)
    return count_completers(study)
