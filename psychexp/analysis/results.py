"""The container for the tables, images and summary that an analysis produces."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pandas as pd

from psychexp.analysis.summary import ResultsSummary
from psychexp.errors import UnavailableError
from psychexp.protocol.tasks import Task

# The key in `Results.omitted` under which the model comparison records why it has no verdict.
VERDICT_KEY = "Verdict"
PHASES_DIRECTORY = "phases"  # has a directory for each entry of `Results.phases`
SUBPLOTS_DIRECTORY = "panels"  # within `figures`
# The directories of `Results.arrays`: the GLM's images, the plain averages and the p values.
ARRAY_DIRECTORIES = ("classification_images", "classification_averages", "classification_p_values")


@dataclass(frozen=True)
class Output:
    """The key of one result.

    Each is declared once, beside the code that computes it, so that a misspelling is an error.
    """

    name: str
    declared_names: ClassVar[set[str]] = set()

    def __post_init__(self) -> None:
        self.declared_names.add(self.name)


class TableOutput(Output):
    """The key of a data frame, which is written as tables/NAME.csv."""


class ImageOutput(Output):
    """The key of a dictionary of images by title."""


@dataclass
class Results:
    """The results of one command. Index it with a `TableOutput` to get or set a table."""

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    summary: ResultsSummary = field(default_factory=lambda: ResultsSummary())
    problems: list[str] = field(default_factory=list)  # warnings about data quality
    omitted: dict[str, str] = field(default_factory=dict)  # title of a missing result → reason
    pictures: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)  # name → title → image
    participant_columns: list[str] = field(default_factory=list)  # of subjects.csv; personal data
    replaced: list[str] = field(default_factory=list)  # the previous run's files
    task: Task = field(default_factory=Task)  # of the trials that `analyze` used
    phases: dict[str, "Results"] = field(default_factory=dict)  # of the study's other tasks
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # by relative path, ending in .npy

    def __getitem__(self, output: TableOutput) -> pd.DataFrame:
        return self.tables[output.name]

    def __setitem__(self, output: TableOutput, table: pd.DataFrame) -> None:
        self.tables[output.name] = table

    def __contains__(self, output: Output) -> bool:
        """Return whether `output` has been set and is not empty."""
        values = self.tables if isinstance(output, TableOutput) else self.pictures
        return len(values.get(output.name, ())) > 0

    def add_conclusions(self, sentences: list[str]) -> None:
        """Append `sentences` to those that `analyze` prints."""
        self.summary.setdefault("conclusions", []).extend(sentences)

    def set_images(self, output: ImageOutput, images: dict[str, np.ndarray]) -> None:
        """Store `images`, by title, under `output`."""
        self.pictures[output.name] = images

    @property
    def binary_categories(self) -> tuple[str, ...]:
        """The categories of the two-category analyses, of which the second is positive."""
        pair = self.summary.get("pair")
        return pair["categories"] if pair else self.summary["categories"]

    @property
    def omission_messages(self) -> list[str]:
        """One text for each distinct reason in `omitted`, after the titles that it applies to."""
        titles_by_reason: dict[str, list[str]] = {}
        for title, reason in self.omitted.items():
            titles_by_reason.setdefault(reason, []).append(title)
        return [f"{', '.join(titles)}. {reason}" for reason, titles in titles_by_reason.items()]

    @contextmanager
    def attempt(self, title: str) -> Iterator[None]:
        """Catch `UnavailableError`, and record its message in `omitted` under `title`."""
        try:
            yield
        except UnavailableError as error:
            self.omitted[title] = str(error)
