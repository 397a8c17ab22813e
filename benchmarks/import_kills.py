"""Kill `psychexp import` at random moments, run it again, and check that each trial is stored once.

python benchmarks/import_kills.py [KILL_COUNT]
"""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from simulated_inputs import simulate_log

import psychexp
from psychexp.sessions.table import load_dataset

SEED = 1
SUBJECT_COUNT = 300
TRIAL_COUNT = 12 * SUBJECT_COUNT
SCENARIOS = ("new study", "existing study", "replace")
POLL_INTERVAL_S = 0.0005


def list_staging_directories(study: Path) -> list[Path]:
    return [*study.parent.glob(".import*"), *study.glob(".import*")]


def list_sessions(study: Path) -> set[Path]:
    return set(study.glob("sessions/*"))


def kill_import(study: Path, arguments: list[str], rng: np.random.Generator) -> str | None:
    """Kill an import, and return the state that it left, or None if it had already finished."""
    initial_sessions = list_sessions(study)
    # Most of a run is start-up and reading, so the delay starts at one of the two writing stages.
    kills_while_moving = rng.random() < 0.5

    def has_reached_stage() -> bool:
        if kills_while_moving:
            return list_sessions(study) != initial_sessions
        return bool(list_staging_directories(study))

    command = [sys.executable, "-m", "psychexp", "import", str(study), *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not has_reached_stage():
            time.sleep(POLL_INTERVAL_S)
        mean_delay_s = 0.002 if kills_while_moving else 0.1
        time.sleep(rng.exponential(mean_delay_s))
        process.kill()
    sessions = list_sessions(study)
    if process.returncode == 0:
        return None
    if not (study / "protocol.toml").exists():
        return "study partly created"
    if sessions == initial_sessions:
        return "staged only"
    return "all sessions moved" if len(sessions) == SUBJECT_COUNT else "some sessions moved"


def run_scenario(
    directory: Path, scenario: str, rng: np.random.Generator
) -> tuple[str | None, bool]:
    """Return the state after the kill, and whether the study is complete after the second run."""
    study = directory / "study"
    log_path = directory / "log.csv"
    should_replace = scenario == "replace"
    if scenario == "existing study":
        psychexp.init(study, categories=["cat", "dog"])
    elif should_replace:
        simulate_log(TRIAL_COUNT, SUBJECT_COUNT, SEED + 1).to_csv(log_path, index=False)
        psychexp.import_logs(study, log_path, say=len)
    log = simulate_log(TRIAL_COUNT, SUBJECT_COUNT, SEED)
    log.to_csv(log_path, index=False)

    options = ["--replace"] if should_replace else []
    state = kill_import(study, [str(log_path), *options], rng)
    psychexp.import_logs(study, log_path, replace=should_replace, say=len)
    stored_trials = load_dataset(study / "sessions").trials[log.columns]
    has_same_trials = stored_trials.to_numpy().tolist() == log.to_numpy().tolist()
    return state, has_same_trials and not list_staging_directories(study)


def main(kill_count: int = 50) -> int:
    rng = np.random.default_rng(SEED)
    outcome_counts = Counter()
    while outcome_counts.total() < kill_count:
        scenario = SCENARIOS[outcome_counts.total() % len(SCENARIOS)]
        with tempfile.TemporaryDirectory() as directory:
            state, is_complete = run_scenario(Path(directory), scenario, rng)
        if state or not is_complete:
            outcome_counts[scenario, state or "finished", is_complete] += 1
    for (scenario, state, is_complete), count in sorted(outcome_counts.items()):
        result = "complete" if is_complete else "WRONG"
        print(f"{scenario}, {state}: {count} {result} after the second run")
    has_failure = any(not is_complete for _, _, is_complete in outcome_counts)
    return int(has_failure)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
