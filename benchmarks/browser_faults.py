"""Apply random faults to sessions in Chromium, and count lost, doubled and altered responses.

python benchmarks/browser_faults.py [FAULT_COUNT] [SEED]

A trial is finished when its stimulus has ended and its last key is pressed. The player then stores
it in the browser, and sends it. A reload or a kill between the key and that write makes the trial
run again, marked `shown_again`: these are counted as "repeated", with their delays.
"""

import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.web_faults import (
    FAULTS,
    ChromiumProcess,
    FaultSession,
    Finding,
    ServerProcess,
    audit_session,
    create_fault_study,
    read_responses,
    run_proxy,
)
from support.web_server import COMPLETION_CODE

TRIALS_PER_PHASE = 16
SHARE_AFTER_RESPONSE = 0.6  # of the faults, which come when a trial is most at risk
MAX_DELAY_AFTER_RESPONSE_S = 0.1
MAX_INTERVAL_S = 2.5  # before each other fault
ERROR_KINDS = ("lost", "doubled", "altered", "unmarked")


def wait_for_fault(session: FaultSession, rng: np.random.Generator) -> None:
    """Run the session until a random moment, which is often just after a response."""
    if rng.random() < SHARE_AFTER_RESPONSE:
        session.run_responses(1)
        time.sleep(rng.uniform(0, MAX_DELAY_AFTER_RESPONSE_S))
    else:
        end_s = time.monotonic() + rng.uniform(0, MAX_INTERVAL_S)
        session.run_until(lambda: time.monotonic() >= end_s)


def run_session(session: FaultSession, pending_faults: list[str], rng: np.random.Generator) -> None:
    """Run the session to its completion code, and remove each applied fault from the list."""
    while pending_faults:
        wait_for_fault(session, rng)
        if session.is_complete:
            break
        applied_count = len(session.faults)
        session.apply_fault(pending_faults[-1])
        if len(session.faults) > applied_count:
            pending_faults.pop()
    session.run_until()
    assert COMPLETION_CODE in session.screen["text"], session.screen
    session.close_tabs()


def measure_send_delays(session: FaultSession) -> list[float]:
    """Return the time from last key to request, for each trial that no fault came between."""
    delays_s = []
    for response in session.responses:
        times_s = session.proxy.reply_times_s.get(response.item, [])
        sent_s = min((time_s for time_s in times_s if time_s > response.time_s), default=None)
        if sent_s is None or isinstance(response.item, str):
            continue
        if not any(response.time_s < fault.time_s < sent_s for fault in session.faults):
            delays_s.append(sent_s - response.time_s)
    return delays_s


def print_findings(fault_counts: Counter, findings: list[Finding]) -> None:
    columns = (*ERROR_KINDS, "repeated")
    counts = Counter((finding.fault_kind, finding.kind) for finding in findings)
    print(f"{'fault':24}", *(f"{name:>9}" for name in ("applied", *columns)))
    for kind in FAULTS:
        row = [fault_counts[kind], *(counts[kind, column] for column in columns)]
        print(f"{kind:24}", *(f"{count:9}" for count in row))
    delays_ms = sorted(
        round(1000 * entry.delay_s) for entry in findings if entry.kind == "repeated"
    )
    print(f"Delays from the last key to a fault that repeated the response: {delays_ms} ms")
    unseen_count = sum(finding.kind == "marked unseen" for finding in findings)
    print(f"Marked shown_again though the stimulus was seen once: {unseen_count}")


def main(fault_count: int = 200, seed: int = 1) -> int:
    rng = np.random.default_rng(seed)
    pending_faults = rng.permutation(np.resize(FAULTS, fault_count)).tolist()
    fault_counts = Counter()
    findings = []
    records = []
    send_delays_s = []
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        study = create_fault_study(directory / "study", TRIALS_PER_PHASE)
        server = ServerProcess(study)
        stack.callback(server.kill)
        proxy = stack.enter_context(run_proxy(server.url))
        browser = ChromiumProcess(stack.enter_context(sync_playwright()), directory / "profile")
        stack.callback(browser.kill)
        session_count = 0
        while pending_faults:
            session_count += 1
            session_seed = [seed, session_count]
            session = FaultSession(browser, proxy, f"p{session_count}", session_seed, server)
            run_session(session, pending_faults, rng)
            paths = sorted(study.glob("sessions/*.jsonl"))
            assert len(paths) == session_count, paths
            session_records = read_responses(paths[-1])
            records += session_records
            findings += audit_session(session, session_records)
            fault_counts.update(fault.kind for fault in session.faults)
            send_delays_s += measure_send_delays(session)
            print(f"Session {session_count}: {len(pending_faults)} faults left", file=sys.stderr)
    print_findings(fault_counts, findings)
    trials = [record for record in records if record["type"] == "trial"]
    print(
        f"{session_count} sessions stored {len(trials)} of"
        f" {2 * TRIALS_PER_PHASE * session_count} planned trials and"
        f" {len(records) - len(trials)} answers. {sum(trial['shown_again'] for trial in trials)}"
        " trials are marked shown_again."
    )
    median_ms, max_ms = 1000 * np.quantile(send_delays_s, [0.5, 1])
    print(f"From the last key to the request: median {median_ms:.0f} ms, at most {max_ms:.0f} ms")
    return int(any(finding.kind in ERROR_KINDS for finding in findings))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
