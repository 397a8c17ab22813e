"""Measure the latency, CPU time and memory of `psychexp serve` with simulated participants.

python benchmarks/server_load.py PROTOCOL COUNT [--arrival-s 60] [--steady-s 180] [--stop]

The server is a process on loopback, under Linux. Participants arrive at random times within
`arrival_s`, and respond at a human pace until `steady_s` after that. The latencies are those of
this paced period. They then go on without pauses, and all wait before their last trial, so that the
peak memory is that of full sessions which are open at once. `--stop` omits that part.
"""

import argparse
import asyncio
import gc
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measurement import ROOT

import psychexp
from psychexp.sessions.reader import read_session
from psychexp.workflows.study import Study

sys.path.insert(0, str(ROOT / "tests"))
from support.web_client import ScriptedParticipant, create_http_transport
from support.web_server import enable_collection

SEED = 1
MEDIAN_RT_S = 0.7
MEDIAN_CONFIDENCE_RT_S = 0.5
LOG_RT_SD = 0.3
READING_S = 5  # for each text screen


class Sample(NamedTuple):
    start_s: float
    latency_s: float
    byte_count: int


class Connection:
    """One participant's keep-alive connection, which adds each request to `samples`."""

    def __init__(self, port: int, token: str, samples: dict[str, list[Sample]]) -> None:
        self._port = port
        self._token = token
        self._samples = samples
        self._reader = None
        self._writer = None

    async def post_message(self, endpoint: str, message: dict) -> bytes:
        """Return the body of the answer, and raise `RuntimeError` unless its status is 200."""
        body = json.dumps(message).encode()
        head = (
            f"POST /api/{endpoint} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
            f"X-Session-Token: {self._token}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        start_s = time.monotonic()
        if self._reader is None:
            self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._writer.write(head.encode() + body)
        answer_head = await self._reader.readuntil(b"\r\n\r\n")
        byte_count = int(re.search(rb"content-length: (\d+)", answer_head)[1])
        answer = await self._reader.readexactly(byte_count)
        self._samples[endpoint].append(Sample(start_s, time.monotonic() - start_s, byte_count))
        if not answer_head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"{endpoint} was answered with {answer_head[:12]} {answer}")
        return answer

    def close(self) -> None:
        """Close the socket. The next request opens another."""
        self._writer.close()
        self._reader = None


def sample_trial_duration_s(trial: dict, rng: np.random.Generator) -> float:
    """Return the time until the segments and the responses end, which excludes the final blank."""
    durations_s = [segment["duration_ms"] / 1000 for segment in trial["segments"]]
    response_s = sum(durations_s[: trial["rt_start_index"]])
    response_s += MEDIAN_RT_S * rng.lognormal(0, LOG_RT_SD)
    if trial["rules"]["confidence_inputs"]:
        response_s += MEDIAN_CONFIDENCE_RT_S * rng.lognormal(0, LOG_RT_SD)
    return max(sum(durations_s), response_s)


class LoadTest:
    """The participants of one run, against the server with `pid` on `port`."""

    def __init__(self, port: int, pid: int, options: argparse.Namespace, trial_count: int) -> None:
        self.samples: dict[str, list[Sample]] = defaultdict(list)
        self.start_s = time.monotonic()
        self.arrival_end_s = self.start_s + options.arrival_s
        self.paced_end_s = self.arrival_end_s + options.steady_s
        self._port = port
        self._pid = pid
        self._options = options
        self._trial_count = trial_count
        self._last_trial_barrier = asyncio.Barrier(options.participant_count)
        self._study = create_http_transport(f"http://127.0.0.1:{port}/")("study", "")

    async def run_participants(self) -> list[float]:
        """Return the server's CPU time at the start, after the arrivals, and after the pacing."""
        cpu_times_s = []
        async with asyncio.TaskGroup() as tasks:
            for index in range(self._options.participant_count):
                tasks.create_task(self._run_participant(index))
            for time_s in (self.start_s, self.arrival_end_s, self.paced_end_s):
                await asyncio.sleep(time_s - time.monotonic())
                cpu_times_s.append(read_cpu_s(self._pid))
        return cpu_times_s

    async def _run_participant(self, index: int) -> None:
        rng = np.random.default_rng([SEED, index])
        participant = ScriptedParticipant(lambda *_: self._study, SEED, PROLIFIC_PID=f"p{index}")
        connection = Connection(self._port, participant.token, self.samples)
        await asyncio.sleep(rng.uniform(0, self._options.arrival_s))
        await connection.post_message("status", {"parameters": participant.parameters})
        setup = await connection.post_message("open", participant.make_open_request())
        participant.setup = json.loads(setup) | {"code_table": None}
        page = {"page_id": participant.page_id}
        for batch_index in range(participant.setup["batch_count"]):
            await connection.post_message("preload", page | {"batch_index": batch_index})

        request = page | {"reply": None}
        blank_s = 0.0
        while True:
            # The player sends a trial during its final blank.
            blank_end_s = time.monotonic() + blank_s
            answer = json.loads(await connection.post_message("step", request))
            step = answer["step"]
            is_stopped = self._options.stop and time.monotonic() > self.paced_end_s
            if step["kind"] == "end" or is_stopped:
                break
            if time.monotonic() < self.paced_end_s:
                delay_s = max(blank_end_s - time.monotonic(), 0)
                delay_s += READING_S if answer["screen"] else 0
                delay_s += answer["feedback"]["duration_ms"] / 1000 if answer["feedback"] else 0
                await asyncio.sleep(delay_s + sample_trial_duration_s(step, rng))
            if step["trial_number"] == self._trial_count:
                connection.close()  # the wait may exceed the server's keep-alive timeout
                await self._last_trial_barrier.wait()
                await asyncio.sleep(self.paced_end_s - time.monotonic())
            participant.answer = answer
            request = participant.make_step_request()
            blank_s = step["blank_ms"] / 1000
        connection.close()

    def select_samples(self, endpoint: str, start_s: float, end_s: float) -> list[Sample]:
        return [sample for sample in self.samples[endpoint] if start_s <= sample.start_s < end_s]


def read_cpu_s(pid: int) -> float:
    """Return the user and system time of all threads of a process."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def read_peak_rss_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6


def print_latencies(label: str, samples: list[Sample]) -> None:
    if not samples:
        return
    latencies_ms = [1000 * sample.latency_s for sample in samples]
    median_ms, p99_ms, max_ms = np.percentile(latencies_ms, [50, 99, 100])
    mean_kb = np.mean([sample.byte_count for sample in samples]) / 1000
    print(
        f"{label}: {len(samples)} requests of {mean_kb:.1f} kB; median {median_ms:.0f} ms,"
        f" 99th percentile {p99_ms:.0f} ms, maximum {max_ms:.0f} ms"
    )


def print_results(test: LoadTest, cpu_times_s: list[float]) -> None:
    for endpoint in ("step", "status", "open", "preload"):
        print_latencies(endpoint, test.select_samples(endpoint, test.start_s, test.paced_end_s))
    samples = [
        sample
        for endpoint in test.samples
        for sample in test.select_samples(endpoint, test.start_s, test.paced_end_s)
    ]
    print_latencies("all", samples)
    early_steps = test.select_samples("step", test.start_s, test.arrival_end_s)
    steady_steps = test.select_samples("step", test.arrival_end_s, test.paced_end_s)
    print_latencies("step, during the arrivals", early_steps)
    print_latencies("step, after the arrivals", steady_steps)
    early_cpu_s, steady_cpu_s = np.diff(cpu_times_s)
    trial_cpu_s = steady_cpu_s / len(steady_steps)
    participant_count = len(test.samples["open"])
    arrival_cpu_s = (early_cpu_s - trial_cpu_s * len(early_steps)) / participant_count
    preload_bytes = sum(sample.byte_count for sample in test.samples["preload"])
    print(f"CPU: {1000 * trial_cpu_s:.1f} ms a trial, about {1000 * arrival_cpu_s:.0f} an arrival")
    print(f"Preloaded: {preload_bytes / participant_count / 1e6:.2f} MB a participant")


def create_study(directory: Path, protocol_name: str, participant_count: int) -> Path:
    study = psychexp.init(directory / "study", protocol=protocol_name, seed=SEED, say=len)
    return enable_collection(study, participant_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protocol")
    parser.add_argument("participant_count", type=int)
    parser.add_argument("--arrival-s", type=float, default=60)
    parser.add_argument("--steady-s", type=float, default=180)
    parser.add_argument("--stop", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        study = create_study(Path(directory), options.protocol, options.participant_count)
        plan = Study(study).make_planner().plan_first_session("1", np.random.default_rng(SEED))
        command = [sys.executable, "-u", "-m", "psychexp", "serve", str(study), "--port", "0"]
        log_path = Path(directory) / "server.log"
        with log_path.open("w") as log, subprocess.Popen(command, stdout=log) as server:
            try:
                while not (match := re.search(r"127\.0\.0\.1:(\d+)/", log_path.read_text())):
                    if server.poll() is not None:
                        raise RuntimeError(f"The server exited with code {server.returncode}.")
                    time.sleep(0.1)
                gc.freeze()  # the client's collections would count as latency
                test = LoadTest(int(match[1]), server.pid, options, len(plan.trials))
                print_results(test, asyncio.run(test.run_participants()))
                print(f"Peak RSS: {read_peak_rss_mb(server.pid):.0f} MB")
            finally:
                server.terminate()
        sessions = map(read_session, study.glob("sessions/*.jsonl"))
        complete_count = sum(len(session.trials) == len(plan.trials) for session in sessions)
        print(f"Sessions with all {len(plan.trials)} trials: {complete_count}")


if __name__ == "__main__":
    main()
