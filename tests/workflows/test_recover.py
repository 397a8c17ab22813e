"""`psychexp.recover` gives the same results when it is resumed or run on a cluster."""

import subprocess
import sys

import pytest
from support.fake_lab import PIXELS_ONLY, update_settings

import psychexp


@pytest.fixture
def two_model_study(study):
    """Return the path of a study that compares the SVM and the prototype model on pixels."""
    comparison = {"models": ["svm", "prototype"], "repeats": 5, "bootstrap": 200}
    update_settings(study / "analysis.toml", comparison=comparison | PIXELS_ONLY)
    return study


def list_checkpoints(study):
    return sorted((study / ".recovery").rglob("*.json"))


def get_modification_times(paths):
    return [path.stat().st_mtime_ns for path in paths]


@pytest.mark.slow
def test_resumed_recovery_reuses_checkpoints_and_gives_same_results(two_model_study):
    options = {"subjects": [4, 12], "studies": 3, "experience": 0.5, "jobs": 1}
    original_tables = psychexp.recover(two_model_study, **options).tables
    recovery = original_tables["recovery"].query("method == 'comparison' and subjects == 12")
    recovery = recovery.set_index("truth")
    assert recovery.contains_truth["prototype"] == 1
    assert recovery["empty"]["guess"] == 1
    assert not list((two_model_study / "sessions").iterdir())
    assert (two_model_study / "recovery/figures/power.pdf").exists()

    checkpoints = list_checkpoints(two_model_study)
    for path in checkpoints[::2]:
        path.unlink()
    remaining_checkpoints = checkpoints[1::2]
    original_times = get_modification_times(remaining_checkpoints)

    resumed_tables = psychexp.recover(two_model_study, **options, report=False).tables

    assert resumed_tables["studies"].equals(original_tables["studies"])
    assert get_modification_times(remaining_checkpoints) == original_times


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.slow
def test_cluster_results_equal_local_results(two_model_study, tmp_path):
    from distributed import LocalCluster

    def compute_checkpoints(run_name, *options):
        """Run `recover`, return its checkpoints, and move them so that they are not reused."""
        command = [sys.executable, "-m", "psychexp", "recover", two_model_study, "--no-report"]
        design_options = ["--subjects", "6", "--studies", "2", "--experience", "0.5"]
        subprocess.run([*command, *design_options, *options], check=True)
        contents = {path.name: path.read_bytes() for path in list_checkpoints(two_model_study)}
        (two_model_study / ".recovery").rename(tmp_path / run_name)
        return contents

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=False,  # the client is a subprocess, so the tasks are still serialised
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=tmp_path,
    ) as cluster:
        cluster_results = compute_checkpoints("cluster", "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > 0
    assert cluster_results == compute_checkpoints("local", "--jobs", "2")
