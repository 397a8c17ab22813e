"""Simulated logs, and the trials that importing them must produce."""

import json

import numpy as np
import pandas as pd
import pytest

import psychexp
from psychexp.sessions.table import load_dataset

CATEGORY_BY_KEY = {"z": "cat", "m": "dog"}
KEY_BY_CATEGORY = {category: key for key, category in CATEGORY_BY_KEY.items()}


def simulate_log(seed, trial_count=12, **columns):
    """Return a log in which every fourth response is an error. `columns` are added or replaced."""
    labels = np.resize(["cat", "dog"], trial_count)
    is_error = np.arange(trial_count) % 4 == 3
    default_columns = {
        "image": [f"{label}{index}.png" for index, label in enumerate(labels)],
        "label": labels,
        "response": np.where(is_error, "cat", labels),
        "rt": np.random.default_rng(seed).integers(400, 1000, trial_count) / 1000,
    }
    return pd.DataFrame(default_columns | columns)


def simulate_rated_trials(seed, trial_count=24):
    """Return trials with confidence. Two are practice, one has no response, some have no rating."""
    rng = np.random.default_rng(seed)
    trials = simulate_log(
        seed, trial_count, confidence=rng.integers(1, 7, trial_count).astype(float)
    )
    trials["is_practice"] = trials.index < 2
    missed_index = rng.integers(2, trial_count)
    trials.loc[missed_index, "response"] = ""
    trials.loc[missed_index, ["rt", "confidence"]] = np.nan
    unrated_indices = rng.choice(range(2, trial_count), 2, replace=False)
    trials.loc[unrated_indices, "confidence"] = np.nan
    trials["key"] = trials.response.map(KEY_BY_CATEGORY).fillna("")
    trials["rt_ms"] = (trials.rt * 1000).round()
    return trials


def to_optional_int(value):
    return None if np.isnan(value) else int(value)


def assert_imported_as(actual, expected, *ignored_columns):
    """Assert that the imported trials `actual` match the simulated trials `expected`."""
    is_practice = expected.get("is_practice", [False] * len(expected))
    expected_columns = {
        "stimulus": expected.image.str.removesuffix(".png"),
        "phase": np.where(is_practice, "practice", "test"),
    }
    for name in ("label", "response", "rt", "confidence"):
        if name in expected:
            expected_columns[name] = expected[name]
    for name in expected_columns.keys() - ignored_columns:
        expected_values = list(expected_columns[name])
        assert actual[name].tolist() == pytest.approx(expected_values, nan_ok=True), name


def write_json_results(directory, *results, separator="\n"):
    """Write `results` as a JATOS export, which concatenates their JSON."""
    (directory / "results.txt").write_text(separator.join(map(json.dumps, results)))


class ImportWorkspace:
    """A directory of logs, and the study into which they are imported."""

    def __init__(self, directory):
        self.log_directory = directory / "logs"
        self.study_directory = directory / "study"
        self.output = ""  # the messages of the last import that succeeded

    def write_log(self, file_name, table):
        """Write `table` as CSV below the directory of logs."""
        path = self.log_directory / file_name
        path.parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(path, index=False)

    def import_logs(self, name="", **options):
        """Import the file or subdirectory `name`, or all logs, and return the study's trials."""
        messages = []
        psychexp.import_logs(
            self.study_directory, self.log_directory / name, say=messages.append, **options
        )
        self.output = "\n".join(messages)
        return load_dataset(self.study_directory / "sessions").trials

    def get_rts_by_session(self):
        """Return the list of RTs by subject and session."""
        sessions = load_dataset(self.study_directory / "sessions").trials.groupby(
            ["subject", "session"]
        )
        return {key: session_trials.rt.tolist() for key, session_trials in sessions}
