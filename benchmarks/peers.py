"""Speed and agreement against other programs. It needs the shared data.

python benchmarks/peers.py [contrasts] [published] [sustain] [--subjects N]

With --subjects, the baseline fits only that many and scales its time up. The baseline needs
fastrvm, which has no build for Python 3.15, so it is installed in `.venv-baseline`. The baseline
of the contrasts needs R with afex and ggplot2.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from measurement import ROOT, SHARED, measure_command, measure_process

sys.path.insert(0, str(ROOT / "tests"))
sys.path.insert(0, str(ROOT / "tests/models"))
from test_sustain import PUBLISHED_PARAMETERS, load_nosofsky_tasks

import psychexp
from psychexp.models import RVMClassifier, Sustain, fit_sustain
from psychexp.models.space import build_pca_space
from psychexp.representations.keypoints import compute_corner_descriptors, compute_word_histograms
from psychexp.sessions.table import load_dataset
from psychexp.stimuli.sets import StimulusSet
from psychexp.workflows.categorize import list_images

CATLEARN_CPU_S = 31  # recorded for the six types, on another machine
BASELINE_ENVIRONMENT = ROOT / ".venv-baseline"
BASELINE_PYTHON = BASELINE_ENVIRONMENT / "bin/python"
BASELINE_PACKAGES = ("fastrvm", "scikit-learn", "pandas", "opencv-python-headless")
# Reads X and y from one file, and saves fastrvm's decision values in another.
FASTRVM_SCRIPT = """
import sys, numpy
from fastrvm import RVC
data = numpy.load(sys.argv[1])
model = RVC(kernel="linear", fit_intercept=True).fit(data["X"], data["y"])
numpy.save(sys.argv[2], model.decision_function(data["X"]))
"""


def install_baseline() -> None:
    uv = ROOT / "scripts/uv"
    if not BASELINE_ENVIRONMENT.exists():
        subprocess.run([uv, "venv", "-q", "--python", "3.14", BASELINE_ENVIRONMENT], check=True)
    install_command = [uv, "pip", "install", "-q", "--python", BASELINE_PYTHON]
    subprocess.run([*install_command, *BASELINE_PACKAGES], check=True)


def measure_baseline_cpu_s(study: Path, options: list[str]) -> float:
    script = SHARED / "baseline/graf2006_sklearn.py"
    environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    baseline = measure_process(
        BASELINE_PYTHON, "-W", "ignore", script, study, *options, **environment
    )
    return float(baseline.output.split()[-1])


def measure_published_cpu_s(study: Path) -> float:
    for _ in range(2):  # the first run may compile
        shutil.rmtree(study / ".cache", ignore_errors=True)
        measurement = measure_command("analyze", study, "--only", "published", "--no-report")
    return measurement.cpu_s


def correlate_with_fastrvm(study: Path, stimuli: StimulusSet) -> list[float]:
    """Return the correlation of our RVM's decision values with fastrvm's, for each subject."""
    codes = build_pca_space(stimuli.pixels).codes
    index_by_stimulus = {name: index for index, name in enumerate(stimuli.manifest.stimulus)}
    test_trials = load_dataset(study / "sessions").trials.query("phase == 'test'")
    input_path = study / "rvm_input.npz"
    output_path = study / "rvm_output.npy"
    correlations = []
    for _, subject_trials in test_trials.groupby("subject"):
        X = codes[subject_trials.stimulus.map(index_by_stimulus)]
        y = subject_trials.response.to_numpy(str)
        np.savez(input_path, X=X, y=y)
        subprocess.run([BASELINE_PYTHON, "-c", FASTRVM_SCRIPT, input_path, output_path], check=True)
        decision_values = RVMClassifier().fit(X, y).decision_function(X)
        correlations.append(np.corrcoef(decision_values, np.load(output_path))[0, 1])
    return correlations


def compare_published_analysis(directory: Path, baseline_options: list[str]) -> None:
    install_baseline()
    london = SHARED / "data/london"
    london_set = psychexp.prepare_stimuli(london / "photos", directory / "a", london / "labels.csv")
    cases = (
        ("generated", psychexp.generate_stimuli(directory / "b", seed=7), 55),
        ("London", london_set, 55),
        ("small", psychexp.generate_stimuli(directory / "c", 80, seed=8), 8),
    )
    for name, stimuli, subject_count in cases:
        study = psychexp.init(directory / name, stimuli.folder, seed=0, say=str)
        psychexp.simulate(study, "svm", subject_count)
        psychexp_s = measure_published_cpu_s(study)
        baseline_s = measure_baseline_cpu_s(study, baseline_options)
        min_correlation = min(correlate_with_fastrvm(study, stimuli))
        print(
            f"{name}, {subject_count} subjects: baseline {baseline_s:.1f} CPU s, psychexp"
            f" {psychexp_s:.2f}, ratio {baseline_s / psychexp_s:.0f}; the RVM correlates with"
            f" fastrvm at {min_correlation:.4f} or more",
            flush=True,
        )


def compare_factorial_analysis(directory: Path) -> None:
    """Print the CPU time of the default analysis of an inversion study, and of the R script."""
    stimuli = psychexp.generate_stimuli(directory / "faces", seed=7)
    study = psychexp.init(directory / "study", stimuli.folder, "inversion", seed=0, say=str)
    psychexp.simulate(study, "svm", 55)
    psychexp_s = measure_command("analyze", study).cpu_s
    trials_path = study / "results/tables/trials.csv"
    arguments = (SHARED / "baseline/contrasts.R", trials_path, directory / "r.pdf", "orientation")
    baseline_s = measure_process("Rscript", *arguments, OPENBLAS_NUM_THREADS="1").cpu_s
    print(
        f"Inversion, 55 subjects: R {baseline_s:.1f} CPU s, psychexp {psychexp_s:.1f}, ratio"
        f" {baseline_s / psychexp_s:.1f}"
    )


def measure_median_s(job: Callable[[], object]) -> float:
    return float(np.median(timeit.repeat(job, number=1, repeat=9)))


def compare_sustain() -> None:
    tasks = load_nosofsky_tasks()
    six_types_s = measure_median_s(lambda: [task.curve(PUBLISHED_PARAMETERS, 16) for task in tasks])
    speedup = CATLEARN_CPU_S / six_types_s
    print(f"Six types: {six_types_s:.3f} s, {speedup:.0f} times faster than catlearn's record")
    parameters, squared_error = fit_sustain(tasks, "least_squares", PUBLISHED_PARAMETERS)
    print(f"Fitted: SSE {squared_error:.5f} at {np.round(parameters[:4], 3)}")

    image_directory = SHARED / "data/eth80"
    image_table = list_images(image_directory).sample(frac=1, random_state=0)
    images = [cv2.imread(image_directory / name, cv2.IMREAD_GRAYSCALE) for name in image_table.file]
    descriptors = [compute_corner_descriptors(image) for image in images]
    X = compute_word_histograms(descriptors, range(300), 250, 0)
    y = image_table.category.to_numpy(str)
    model = Sustain(eta=0.065, tau=0.97)
    fold_s = measure_median_s(lambda: model.fit(X[5:], y[5:]).predict(X[:5]))
    print(f"One ETH-80 fold at τ = 0.97: {fold_s:.4f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["contrasts", "published", "sustain"])
    parser.add_argument("--subjects", nargs=1, default=[])
    options = parser.parse_args()
    if "sustain" in options.parts:
        compare_sustain()
    if "contrasts" in options.parts:
        with tempfile.TemporaryDirectory() as directory:
            compare_factorial_analysis(Path(directory))
    if "published" in options.parts:
        with tempfile.TemporaryDirectory() as directory:
            compare_published_analysis(Path(directory), options.subjects)


if __name__ == "__main__":
    main()
