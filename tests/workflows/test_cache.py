"""A study's cache changes no result, whatever is modified, and forked workers behave correctly."""

import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeClassifier
from support.fake_lab import update_settings

import psychexp
from psychexp.files import cache

FAST_COMPARISON = {
    "representations": ["pixels"],
    "models": ["prototype", "svm"],
    "repeats": 2,
    "bootstrap": 100,
}
FAST_PUBLISHED = {"folds": 2, "single_folds": 2, "draws": 10}


def discard_message(message):
    pass


@pytest.fixture
def small_study(tmp_path):
    """Return the path of a study with 24 stimuli and three simulated prototype observers."""
    stimuli = psychexp.generate_stimuli(tmp_path / "faces", count=24, seed=3)
    study = psychexp.init(tmp_path / "study", stimuli.folder, seed=1, say=discard_message)
    update_settings(study / "analysis.toml", comparison=FAST_COMPARISON, published=FAST_PUBLISHED)
    psychexp.simulate(study, "prototype", 3)
    return study


def list_cache_entries(study):
    return {path.relative_to(study) for path in (study / ".cache").rglob("*") if path.is_file()}


def sample_subject(study, rng):
    status_table, _ = psychexp.status(study)
    return rng.choice(status_table.subject)


def add_subject(study, rng):
    observer = str(rng.choice(["svm", "prototype"]))
    psychexp.simulate(study, observer, 1, seed=int(rng.integers(99)))


def add_and_withdraw_subject(study, rng):
    add_subject(study, rng)
    psychexp.withdraw(study, sample_subject(study, rng), say=discard_message)


def replace_subject_responses(study, rng):
    """Delete a session, and simulate one with the same subject ID and different responses."""
    subject = sample_subject(study, rng)
    next((study / "sessions").glob(f"sim-{subject}_*")).unlink()
    observer = subject.split("-")[0]
    psychexp.simulate(study, observer, 1, seed=int(rng.integers(100, 999)))


def invert_stimulus_label(study, rng):
    manifest_path = study / "stimuli/manifest.csv"
    manifest = pd.read_csv(manifest_path)
    row_index = rng.integers(len(manifest))
    opposite_labels = {"male": "female", "female": "male"}
    manifest.loc[row_index, "label"] = opposite_labels[manifest.label[row_index]]
    manifest.to_csv(manifest_path, index=False)
    update_settings(study / "protocol.toml", trials={"faces": 12})


def merge_two_identities(study, rng):
    manifest_path = study / "stimuli/manifest.csv"
    manifest = pd.read_csv(manifest_path)
    male_indices = manifest.index[manifest.label == "male"]
    manifest.loc[rng.choice(male_indices, 2, replace=False), "identity"] = "one person"
    manifest.to_csv(manifest_path, index=False)
    update_settings(study / "protocol.toml", trials={"faces": 12})


def corrupt_cache_entries(study, rng):
    """Corrupt about half of the entries, by zeroing their last bytes or by truncating them."""
    for path in (study / ".cache").rglob("*"):
        if path.is_file() and rng.random() < 0.5:
            content = path.read_bytes()
            if rng.random() < 0.5:
                path.write_bytes(content[:-8] + bytes(8))
            else:
                path.write_bytes(content[:40])


def make_settings_mutation(**sections):
    """Return a mutation that merges `sections` into analysis.toml."""
    return lambda study, rng: update_settings(study / "analysis.toml", **sections)


# Each is called with the study's path and a random generator.
MUTATIONS = [
    add_subject,
    add_and_withdraw_subject,
    replace_subject_responses,
    invert_stimulus_label,
    merge_two_identities,
    corrupt_cache_entries,
    make_settings_mutation(seed=5),
    make_settings_mutation(published={"folds": 3}),
    make_settings_mutation(published={"c_grid": [0.1, 3]}),
    make_settings_mutation(comparison={"repeats": 3}),
    make_settings_mutation(comparison={"models": ["prototype", "kmeans"]}),
    make_settings_mutation(exclude={"rt_max_s": 0.9}),
]


@pytest.mark.slow
def test_cached_results_equal_uncached_results_after_each_mutation(small_study, tmp_path):
    rng = np.random.default_rng(int(os.environ.get("PSYCHEXP_TEST_SEED", 0)))
    uncached_study = tmp_path / "uncached"
    required_tables = {"comparison", "prediction", "sustain_trials", "sustain_faces"}
    psychexp.analyze(small_study, report=False)
    for mutation_index in rng.permutation(len(MUTATIONS)):
        MUTATIONS[mutation_index](small_study, rng)
        cached_tables = psychexp.analyze(small_study, report=False).tables
        shutil.rmtree(uncached_study, ignore_errors=True)
        shutil.copytree(small_study, uncached_study, ignore=shutil.ignore_patterns(".cache"))
        uncached_tables = psychexp.analyze(uncached_study, report=False).tables

        assert list(cached_tables) == list(uncached_tables)
        assert required_tables <= set(cached_tables)
        for name, expected in uncached_tables.items():
            pd.testing.assert_frame_equal(cached_tables[name], expected, check_exact=True, obj=name)
        # No stale entry remains.
        assert list_cache_entries(small_study) == list_cache_entries(uncached_study)


def test_only_new_subject_is_fitted_and_withdrawal_deletes_its_entries(small_study, monkeypatch):
    psychexp.analyze(small_study, report=False)
    written_paths = []
    original_write_entry = cache.write_entry

    def record_write(path, arrays):
        written_paths.append(path)
        original_write_entry(path, arrays)

    monkeypatch.setattr(cache, "write_entry", record_write)
    psychexp.simulate(small_study, "prototype", 1)
    psychexp.analyze(small_study, report=False)
    namespaces = sorted(path.parent.name for path in written_paths)
    assert namespaces == ["following", "hyperplanes", "hyperplanes", "prediction"]

    psychexp.withdraw(small_study, "prototype-004", say=discard_message)
    assert not any(path.exists() for path in written_paths)


def compute_ridge_values(study, alpha):
    custom_models = {"ridge": RidgeClassifier(alpha)}
    results = psychexp.analyze(study, "comparison", report=False, models=custom_models)
    return results.tables["rule_values"].ridge


def test_cache_is_not_reused_for_other_custom_classifier(small_study):
    weak_penalty_values = compute_ridge_values(small_study, 0.01)
    strong_penalty_values = compute_ridge_values(small_study, 100)
    assert not np.allclose(weak_penalty_values, strong_penalty_values)


def test_cache_is_not_reused_for_other_code_version(small_study, monkeypatch):
    compute_ridge_values(small_study, 100)
    original_entries = list_cache_entries(small_study)
    assert original_entries

    monkeypatch.setattr(cache, "get_code_version", lambda: "another version")
    compute_ridge_values(small_study, 1)
    assert not original_entries & list_cache_entries(small_study)


FORKED_WORKERS_SCRIPT = """
import os, time
from psychexp import parallel

def get_index_and_pid(index):
    time.sleep(0.05)
    return index, os.getpid()

def print_pid_and_sleep(index):
    # Item 0 runs in the parent, for long enough that the remaining items are forked.
    if index == 0:
        time.sleep(0.3)
    else:
        print(os.getpid(), flush=True)
        time.sleep(60)

parallel.PROGRESS_INTERVAL_S = 0
indices, pids = zip(*parallel.map_in_processes(get_index_and_pid, range(20), "Work", 2))
assert list(indices) == list(range(20))
assert len(set(pids)) > 1
parallel.map_in_processes(print_pid_and_sleep, range(4), "Waiting", 2)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_forked_workers_preserve_order_report_progress_and_exit_with_parent():
    command = [sys.executable, "-c", FORKED_WORKERS_SCRIPT]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        worker_pid = process.stdout.readline().strip()
        assert worker_pid.isdigit()
        kill_time_s = time.monotonic()
        process.kill()
        # The pipes close only when the last worker has exited.
        _, progress_log = process.communicate()
        assert time.monotonic() - kill_time_s < 50
        assert "Work: 20 of 20" in progress_log
