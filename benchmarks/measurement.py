"""Measure the wall time, CPU time and peak memory of a process and its workers, on Linux."""

import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("PSYCHEXP_SHARED", ROOT.parent / "shared"))
MEMORY_SAMPLE_INTERVAL_S = 0.5


class Measurement(NamedTuple):
    """The cost of one process and its workers, and its standard output."""

    wall_s: float
    cpu_s: float
    peak_mb: float
    output: str


def measure_process(*arguments: object, **environment: str) -> Measurement:
    """Run `arguments` with the extra variables `environment`, and raise an error if it fails."""
    command = [str(argument) for argument in arguments]
    memory_samples_mb = [0.0]
    has_exited = threading.Event()

    def sample_memory() -> None:
        while not has_exited.wait(MEMORY_SAMPLE_INTERVAL_S):
            memory_samples_mb.append(_read_memory_mb(process.pid))

    start_time = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        threading.Thread(target=sample_memory, daemon=True).start()
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    wall_s = time.perf_counter() - start_time
    has_exited.set()
    if process.returncode:
        raise RuntimeError(f"{command} failed with exit code {process.returncode}")
    cpu_s = usage.ru_utime + usage.ru_stime
    peak_mb = max(*memory_samples_mb, usage.ru_maxrss / 1024)
    return Measurement(wall_s, cpu_s, peak_mb, output)


def measure_python(*arguments: object, **environment: str) -> Measurement:
    """Run this interpreter with `arguments`."""
    return measure_process(sys.executable, *arguments, **environment)


def measure_command(*arguments: object, **environment: str) -> Measurement:
    """Run `psychexp` with `arguments`."""
    return measure_python("-m", "psychexp", *arguments, **environment)


def _read_memory_mb(pid: int) -> float:
    """Return the memory of a process and its descendants, with shared pages counted once."""
    try:
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        child_lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:  # it has exited
        return 0
    match = re.search(r"^Pss: +(\d+)", rollup, re.MULTILINE)
    process_mb = int(match[1]) / 1024 if match else 0
    child_pids = " ".join(child_lists).split()
    return process_mb + sum(_read_memory_mb(int(child_pid)) for child_pid in child_pids)
