"""Regression tests: small seeded studies reproduce the summary tables stored in pinned/.

A refactoring must leave these tables unchanged. When results change on purpose, regenerate
them, review the diff, and describe the change in the changelog:

    python tests/workflows/test_pinned_results.py

This module uses only the public API, so that any release can generate the tables.
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest
import tomlkit

import psychexp

PINNED_DIRECTORY = Path(__file__).parent / "pinned"
FACE_COUNT = 48
# Both relative and absolute. It allows for another CPU's rounding and the optimisers' tolerances.
TOLERANCE = 1e-3
# Rewording a message is not a change of results.
MESSAGE_COLUMNS = ["note"]
ANALYSIS_OVERRIDES = {
    "comparison": {
        "representations": ["pixels"],
        "models": ["svm", "prototype"],
        "repeats": 3,
        "bootstrap": 200,
    },
    "published": {"draws": 50},
}


class PinnedStudy(NamedTuple):
    """A simulated study of a built-in protocol, and the tables that are pinned for it."""

    observer: str
    subject_count: int
    parts: list[str]
    table_names: list[str]
    uses_faces: bool = True  # otherwise the protocol generates its stimuli


STUDY_BY_PROTOCOL = {
    "inversion": PinnedStudy(
        observer="prototype",
        subject_count=5,
        parts=["behaviour", "comparison"],
        table_names=["subjects", "anova", "contrasts", "comparison", "prediction"],
    ),
    "adaptation": PinnedStudy(
        observer="prototype",
        subject_count=4,
        parts=["behaviour"],
        table_names=["anova", "contrasts", "thresholds"],
    ),
    "shepard": PinnedStudy(
        observer="sustain",
        subject_count=12,
        parts=["behaviour"],
        table_names=["anova", "criterion", "learning_curves"],
        uses_faces=False,
    ),
    "graf2006": PinnedStudy(
        observer="prototype",
        subject_count=4,
        parts=["published"],
        table_names=["published_errors", "published_ranks", "published_psychometric"],
    ),
}


def override_analysis_settings(study):
    path = study / "analysis.toml"
    document = tomlkit.parse(path.read_text(encoding="utf-8"))
    for section, values in ANALYSIS_OVERRIDES.items():
        document.setdefault(section, {}).update(values)
    path.write_text(tomlkit.dumps(document), encoding="utf-8")


def compute_tables(protocol, faces_directory, study_directory):
    """Simulate and analyse the study of `protocol`, and return its tables to pin, by name."""
    specification = STUDY_BY_PROTOCOL[protocol]
    stimuli = faces_directory if specification.uses_faces else None
    study = psychexp.init(study_directory, stimuli, protocol, seed=2)
    override_analysis_settings(study)
    psychexp.simulate(study, specification.observer, specification.subject_count)
    psychexp.analyze(study, specification.parts, report=False, jobs=1)
    return {
        name: pd.read_csv(study / f"results/tables/{name}.csv")
        for name in specification.table_names
    }


def get_pinned_path(protocol, table_name):
    return PINNED_DIRECTORY / f"{protocol}-{table_name}.csv"


@pytest.mark.parametrize("protocol", STUDY_BY_PROTOCOL)
def test_summary_tables_match_pinned_values(protocol, faces, tmp_path):
    tables = compute_tables(protocol, faces.folder, tmp_path / "study")
    for name, actual in tables.items():
        path = get_pinned_path(protocol, name)
        expected = pd.read_csv(path)
        pd.testing.assert_frame_equal(
            actual[expected.columns],  # new columns are allowed
            expected,
            check_dtype=False,
            check_exact=False,
            rtol=TOLERANCE,
            atol=TOLERANCE,
            obj=path.name,
        )


def write_pinned_tables():
    """Overwrite the pinned tables with the current results, to five significant digits."""
    PINNED_DIRECTORY.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        faces = psychexp.generate_stimuli(Path(directory, "faces"), count=FACE_COUNT)
        for protocol in STUDY_BY_PROTOCOL:
            tables = compute_tables(protocol, faces.folder, Path(directory, protocol))
            for name, table in tables.items():
                values = table.drop(columns=MESSAGE_COLUMNS, errors="ignore")
                path = get_pinned_path(protocol, name)
                values.to_csv(path, index=False, float_format="%.5g", lineterminator="\n")


if __name__ == "__main__":
    write_pinned_tables()
