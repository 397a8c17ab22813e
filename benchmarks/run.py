"""Time every command and its Python call, on a small, a usual and a tenfold input.

python benchmarks/run.py [NAME ...]

It prints a Markdown table. It needs the shared data. `check` and `run` are in rig.py.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from measurement import ROOT, SHARED, measure_command, measure_python

sys.path.insert(0, str(ROOT / "tests"))
from support.fake_lab import write_readings

WORK_DIRECTORY = Path(tempfile.mkdtemp())
OUTPUT = WORK_DIRECTORY / "output"  # deleted before each measurement
os.environ["PSYCHEXP_CACHE"] = str(WORK_DIRECTORY / "cache")


@cache
def generate_stimuli(count: int) -> Path:
    directory = WORK_DIRECTORY / f"set-{count}"
    measure_command("stimuli", "generate", "--out", directory, "--count", count, "--seed", 5)
    return directory


def create_study(
    stimulus_count: int = 200, study: Path = OUTPUT, protocol: str = "graf2006"
) -> Path:
    """Create a study without sessions."""
    options = () if protocol == "shepard" else ("--stimuli", generate_stimuli(stimulus_count))
    measure_command("init", study, *options, "--protocol", protocol, "--seed", 0)
    return study


def get_simulate_options(protocol: str, subject_count: int) -> tuple:
    observer = "sustain" if protocol == "shepard" else "prototype"
    return "--observer", observer, "--subjects", subject_count


def simulate_study(
    subject_count: int, stimulus_count: int = 200, protocol: str = "graf2006"
) -> Path:
    """Return a study that has simulated sessions and an empty cache."""
    study = WORK_DIRECTORY / f"study-{subject_count}-{stimulus_count}-{protocol}"
    if not study.exists():
        create_study(stimulus_count, study, protocol)
        measure_command("simulate", study, *get_simulate_options(protocol, subject_count))
    shutil.rmtree(study / ".cache", ignore_errors=True)
    return study


def analyze_study(subject_count: int) -> Path:
    """Return a simulated study whose cache one analysis has filled."""
    study = simulate_study(subject_count)
    measure_command("analyze", study)
    return study


@cache
def link_photos(count: int) -> Path:
    """Return a directory of `count` links to the London photos, with their templates."""
    directory = WORK_DIRECTORY / f"photos-{count}"
    directory.mkdir()
    photos = sorted((SHARED / "data/london/photos").glob("*.jpg"))
    for index in range(count):
        photo = photos[index % len(photos)]
        for suffix in (".jpg", ".tem"):
            (directory / f"{index}{suffix}").symlink_to(photo.with_suffix(suffix).resolve())
    return directory


@cache
def link_objects(count: int) -> Path:
    """Return a directory of `count` links to the ETH-80 images, by category and object."""
    directory = WORK_DIRECTORY / f"objects-{count}"
    images = sorted((SHARED / "data/eth80").glob("*/*/*.png"))
    for index in range(count):
        copy_index, image_index = divmod(index, len(images))
        image = images[image_index]
        category, object_name, file_name = image.parts[-3:]
        link = directory / category / f"{object_name}-{copy_index}" / file_name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(image.resolve())
    return directory


@cache
def write_log(trial_count: int) -> Path:
    """Write a log that repeats real trials under new subject ids."""
    real_trials = pd.read_csv(SHARED / "data/logs/confidence_db_wierzchon2014.csv")
    real_trials = real_trials.sort_values("Subj_idx", kind="stable")
    path = WORK_DIRECTORY / f"log-{trial_count}.csv"
    # It is written in chunks, since a child's peak memory starts from this process's.
    for copy_index, start in enumerate(range(0, trial_count, len(real_trials))):
        chunk = real_trials.assign(Subj_idx=real_trials.Subj_idx + 1000 * copy_index)
        chunk = chunk.head(trial_count - start)
        chunk.to_csv(path, index=False, mode="a", header=copy_index == 0)
    return path


@cache
def import_log(trial_count: int) -> Path:
    study = WORK_DIRECTORY / f"imported-{trial_count}"
    measure_command("import", study, write_log(trial_count))
    return study


def prepare_simulation(protocol: str, subject_count: int) -> tuple:
    return create_study(protocol=protocol), *get_simulate_options(protocol, subject_count)


def prepare_behaviour_analysis(protocol: str, subject_count: int) -> tuple:
    return simulate_study(subject_count, protocol=protocol), "--only", "behaviour"


class BenchmarkCase(NamedTuple):
    """One row of the table. Its name starts with the command, and any comma ends that."""

    function_name: str  # in the Python API
    unit: str
    sizes: tuple[int, ...]
    prepare_arguments: Callable[[int], tuple]  # size → the command's arguments


SUBJECT_COUNTS = (5, 55, 550)
FACE_COUNTS = (20, 200, 2000)
TRIAL_COUNTS = (5952, 59_520, 595_200, 1_000_000)
PUBLISHED_OPTIONS = ("--only", "published", "--no-report")
CASES = {
    "stimuli generate": BenchmarkCase(
        "generate_stimuli", "faces", FACE_COUNTS, lambda size: ("--count", size, "--out", OUTPUT)
    ),
    "stimuli prepare": BenchmarkCase(
        "prepare_stimuli",
        "photos",
        (10, 102, 1020),
        lambda size: (link_photos(size), "--out", OUTPUT),
    ),
    "stimuli morph": BenchmarkCase(
        "morph_stimuli",
        "faces",
        FACE_COUNTS,
        lambda size: (simulate_study(55, size), "--model", "svm", "--out", OUTPUT),
    ),
    "stimuli blend": BenchmarkCase(
        "blend_stimuli",
        "faces",
        FACE_COUNTS,
        lambda size: (generate_stimuli(size), "--out", OUTPUT),
    ),
    "init": BenchmarkCase(
        "init", "faces", FACE_COUNTS, lambda size: (OUTPUT, "--stimuli", generate_stimuli(size))
    ),
    "calibrate": BenchmarkCase(
        "calibrate",
        "rows",
        (51, 512, 5120),
        lambda size: (create_study(20), write_readings(WORK_DIRECTORY / "readings.csv", size)),
    ),
    "simulate": BenchmarkCase(
        "simulate",
        "subjects",
        SUBJECT_COUNTS,
        lambda size: (create_study(), "--observer", "svm", "--subjects", size),
    ),
    "status": BenchmarkCase(
        "status", "subjects", SUBJECT_COUNTS, lambda size: (simulate_study(size),)
    ),
    "analyze": BenchmarkCase(
        "analyze", "subjects", SUBJECT_COUNTS, lambda size: (simulate_study(size),)
    ),
    "analyze, again": BenchmarkCase(
        "analyze", "subjects", SUBJECT_COUNTS, lambda size: (analyze_study(size),)
    ),
    **{
        f"simulate, {protocol}": BenchmarkCase(
            "simulate",
            "subjects",
            SUBJECT_COUNTS,
            partial(prepare_simulation, protocol),
        )
        for protocol in ("masked", "adaptation", "informative", "shepard")
    },
    **{
        f"analyze, {protocol}, behaviour": BenchmarkCase(
            "analyze",
            "subjects",
            SUBJECT_COUNTS,
            partial(prepare_behaviour_analysis, protocol),
        )
        for protocol in ("inversion", "adaptation", "shepard")
    },
    "analyze, published": BenchmarkCase(
        "analyze",
        "subjects",
        SUBJECT_COUNTS,
        lambda size: (simulate_study(size), *PUBLISHED_OPTIONS),
    ),
    "analyze, published, by set": BenchmarkCase(
        "analyze", "faces", FACE_COUNTS, lambda size: (simulate_study(55, size), *PUBLISHED_OPTIONS)
    ),
    "import": BenchmarkCase(
        "import_logs", "trials", TRIAL_COUNTS, lambda size: (OUTPUT, write_log(size))
    ),
    "analyze, imported": BenchmarkCase(
        "analyze", "trials", TRIAL_COUNTS, lambda size: (import_log(size),)
    ),
    "export": BenchmarkCase(
        "export_bids",
        "subjects",
        SUBJECT_COUNTS,
        lambda size: (simulate_study(size), "--bids", OUTPUT),
    ),
    "withdraw": BenchmarkCase(
        "withdraw",
        "subjects",
        SUBJECT_COUNTS,
        lambda size: (
            shutil.copytree(simulate_study(size), OUTPUT),
            "--subject",
            "prototype-001",
            "--yes",
        ),
    ),
    "recover, comparison": BenchmarkCase(
        "recover",
        "studies",
        (5, 50, 500),
        lambda size: (create_study(), "--studies", size, "--subjects", 55, "--only", "comparison"),
    ),
    "recover, contrasts": BenchmarkCase(
        "recover",
        "studies",
        (20, 200, 2000),
        lambda size: (create_study(protocol="inversion"), "--studies", size, "--only", "contrasts"),
    ),
    "categorize": BenchmarkCase(
        "categorize", "images", (100, 400, 4000), lambda size: (link_objects(size), "--out", OUTPUT)
    ),
}
# Each command calls one function of the Python API, so one run times both.
TIMING_SCRIPT = """
import sys, time, psychexp, psychexp.cli
function_name = sys.argv.pop(1)
def time_call(*arguments, **options):
    function = psychexp.__getattr__(function_name)
    start_time = time.perf_counter()
    result = function(*arguments, **options)
    print("call", time.perf_counter() - start_time)
    return result
setattr(psychexp, function_name, time_call)
psychexp.cli.main()
"""


def report_startup() -> None:
    help_s = min(measure_command("--help").wall_s for _ in range(5))
    print(f"`psychexp --help`: {help_s:.2f} s")
    environment = {"NUMBA_CACHE_DIR": str(WORK_DIRECTORY / "compiled")}
    first_s = measure_command("demo", WORK_DIRECTORY / "first-demo", **environment).wall_s
    second_s = measure_command("demo", WORK_DIRECTORY / "second-demo", **environment).wall_s
    print(f"`psychexp demo`: {first_s:.0f} s the first time, {second_s:.0f} s once compiled\n")


def report_case(name: str) -> None:
    case = CASES[name]
    command = name.split(",")[0].split()
    rows = []
    for size in case.sizes:
        shutil.rmtree(OUTPUT, ignore_errors=True)
        arguments = case.prepare_arguments(size)
        cost = measure_python("-c", TIMING_SCRIPT, case.function_name, *command, *arguments)
        call_s = float(re.findall(r"^call (.+)$", cost.output, re.MULTILINE)[0])
        rows.append((f"{size:,}", f"{cost.wall_s:.1f}", f"{call_s:.1f}", f"{cost.peak_mb:.0f}"))
    sizes, *costs = (" / ".join(column) for column in zip(*rows, strict=True))
    print(f"| {name} | {sizes} {case.unit} | {' | '.join(costs)} |", flush=True)


def main() -> None:
    names = sys.argv[1:]
    if not names:
        report_startup()
    print("| Job | Input | Command (s) | Python call (s) | Peak (MB) |\n|---|---|--:|--:|--:|")
    for name in names or CASES:
        report_case(name)


if __name__ == "__main__":
    try:
        main()
    finally:
        shutil.rmtree(WORK_DIRECTORY)
