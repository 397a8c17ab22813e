"""Measure the balance and the cost of online enrolment, with simulated participants.

python benchmarks/server_enrollment.py balance [STUDY_COUNT]
python benchmarks/server_enrollment.py stored [PARTICIPANT_COUNT]

`balance` recruits for 4 groups and 48 completers on a simulated clock, with 20% dropping out.
`stored` times the server's start and each enrolment in a `graf2006` study with many sessions.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from measurement import ROOT, measure_python

import psychexp
from psychexp.sessions.reader import read_session
from psychexp.sessions.recruitment import Registration
from psychexp.sessions.writer import SessionWriter
from psychexp.workflows.study import Study

sys.path.insert(0, str(ROOT / "tests"))
from support.web_client import ScriptedParticipant, create_direct_transport
from support.web_recruitment import create_grouped_study, simulate_recruitment, start_service
from support.web_server import enable_collection

QUOTA = 48
ARRIVAL_COUNT = 20  # that are timed
# The number of people who arrive together, and the mean interval between such batches in seconds.
ARRIVAL_PATTERNS = {"all at once": (100, 600), "batches": (12, 300), "trickle": (1, 120)}


def measure_balance(study_count: int = 200) -> None:
    for return_rate in (0, 0.25):
        for name, (batch_size, interval_s) in ARRIVAL_PATTERNS.items():
            group_sizes = []
            for seed in range(study_count):
                # Flushing to the disk would take most of the time, and cannot affect the balance.
                with tempfile.TemporaryDirectory() as directory, patch("os.fsync"):
                    study = create_grouped_study(Path(directory), QUOTA)
                    sizes = simulate_recruitment(study, seed, batch_size, interval_s, return_rate)
                group_sizes.append(sizes)
            ranges = np.ptp(group_sizes, axis=1)
            excesses = np.sum(group_sizes, axis=1) - QUOTA
            print(
                f"{name}, {return_rate:.0%} of dropouts return: groups differ by"
                f" {ranges.mean():.2f} (at most {ranges.max()}); {np.mean(excesses > 0):.0%} of"
                f" {study_count} studies exceed the quota, by {excesses.mean():.2f} over all"
                f" (at most {excesses.max()})",
                flush=True,
            )


def store_participants(directory: Path, participant_count: int) -> None:
    """Run one session, and store copies of it for further subjects."""
    transport = create_direct_transport(start_service(directory))
    ScriptedParticipant(transport, PROLIFIC_PID="first").open_session().take_steps()
    study = Study(directory)
    session = read_session(next(study.sessions_directory.glob("*.jsonl")))
    for number in range(2, participant_count + 1):
        subject = f"web-{number:04}"
        header = session.header.model_copy(update={"subject": subject})
        with SessionWriter.create(study.sessions_directory, header, sync=False) as writer:
            for record in (*session.trials, *session.events):
                writer.append(record["type"], record)
        registration = Registration(subject=subject, token_sha256=subject, recruitment_id=subject)
        with patch("os.fsync"):
            study.get_registry("people").write_registration(registration)


def time_enrollments(directory: Path) -> None:
    start_s = time.process_time()
    transport = create_direct_transport(start_service(directory))
    ready_s = time.process_time()
    for index in range(ARRIVAL_COUNT):
        participant = ScriptedParticipant(transport, PROLIFIC_PID=f"new{index}")
        participant.get_status()
        participant.open_session()
    arrival_ms = 1000 * (time.process_time() - ready_s) / ARRIVAL_COUNT
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"start {ready_s - start_s:.1f} CPU s, arrival {arrival_ms:.0f} CPU ms, {peak_mb:.0f} MB")


def measure_stored(participant_count: int = 5000) -> None:
    with tempfile.TemporaryDirectory() as directory:
        study = psychexp.init(Path(directory) / "study", seed=1, say=len)
        enable_collection(study, participant_count + ARRIVAL_COUNT)
        store_participants(study, participant_count)
        output = measure_python(__file__, "time", study).output
        print(f"{participant_count} stored participants: {output}", end="")


if __name__ == "__main__":
    mode, *arguments = sys.argv[1:]
    if mode == "time":
        time_enrollments(Path(*arguments))
    else:
        {"balance": measure_balance, "stored": measure_stored}[mode](*map(int, arguments))
