"""What each piece of our own code gains on a whole command, against its substitute.

python benchmarks/own_code.py [SUBSTITUTION ...] [--repeats N]

It prints Markdown rows with the least time of N runs, imports included. The substitution
`clevercsv` needs that package.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from measurement import Measurement, measure_command, measure_python
from simulated_inputs import simulate_log

SUBSTITUTIONS_SCRIPT = Path(__file__).with_name("substitutions.py")
JOBS_BY_SUBSTITUTION = {
    "scipy-correlation": ("behaviour", "published"),
    "sklearn-logistic": ("analyze on one core",),
    "c-exp": ("analyze on one core",),
    "numpy-link": ("analyze on one core",),
    "clevercsv": ("preview",),
    "session-writer": ("import",),
    "threads-only": ("analyze with a report",),
    "default-allocator": ("generate", "analyze on one core"),
    "default-gc": ("status",),
}


def prepare_jobs(directory: Path) -> dict[str, tuple]:
    """Write the inputs to `directory`, and return each job's command-line arguments."""
    study = directory / "study"
    output_directory = directory / "output"
    measure_command("stimuli", "generate", "--out", directory / "faces", "--seed", 5)
    measure_command("init", study, "--stimuli", directory / "faces", "--seed", 0)
    (study / "analysis.toml").write_text('[comparison]\nrepresentations = ["pixels"]\n')
    measure_command("simulate", study, "--observer", "prototype", "--subjects", 55)
    measure_command("export", study, "--bids", directory / "bids")
    simulate_log(200_000, 500).to_csv(directory / "log.csv", index=False)
    return {
        "behaviour": ("analyze", study, "--no-report", "--only", "behaviour"),
        "published": ("analyze", study, "--no-report", "--only", "published"),
        "analyze on one core": ("analyze", study, "--no-report", "--jobs", 1),
        "analyze with a report": ("analyze", study),
        "preview": ("import", output_directory, directory / "bids", "--preview"),
        "import": ("import", output_directory, directory / "log.csv"),
        "generate": ("stimuli", "generate", "--out", output_directory),
        "status": ("status", study),
    }


def measure_job(directory: Path, substitution: str, arguments: tuple) -> Measurement:
    """Run one job with `substitution`, without the outputs and the cache of earlier runs."""
    shutil.rmtree(directory / "study/.cache", ignore_errors=True)
    shutil.rmtree(directory / "output", ignore_errors=True)
    environment = {"OPENBLAS_NUM_THREADS": "1"}
    if substitution == "c-exp":
        # numba's cache would not notice a substitution inside a kernel.
        environment["NUMBA_CACHE_DIR"] = str(directory / "numba-cache")
    return measure_python(SUBSTITUTIONS_SCRIPT, substitution, *arguments, **environment)


def format_least_times(measurements: list[Measurement]) -> str:
    cpu_s = min(measurement.cpu_s for measurement in measurements)
    wall_s = min(measurement.wall_s for measurement in measurements)
    return f"{cpu_s:.2f} / {wall_s:.2f}"


def compare_substitutions(directory: Path, substitutions: list[str], repeat_count: int) -> None:
    jobs = prepare_jobs(directory)
    print("| Substitution | Job | Ours (CPU / wall s) | Substitute |\n|---|---|--:|--:|")
    for substitution in substitutions:
        for job in JOBS_BY_SUBSTITUTION[substitution]:
            original_runs = []
            substituted_runs = []
            for _ in range(repeat_count):
                original_runs.append(measure_job(directory, "none", jobs[job]))
                substituted_runs.append(measure_job(directory, substitution, jobs[job]))
            times = f"{format_least_times(original_runs)} | {format_least_times(substituted_runs)}"
            print(f"| {substitution} | {job} | {times} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("substitutions", nargs="*", default=list(JOBS_BY_SUBSTITUTION))
    parser.add_argument("--repeats", type=int, default=3, help="The first run may compile.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        compare_substitutions(Path(directory), options.substitutions, options.repeats)


if __name__ == "__main__":
    main()
