"""The dependent measures: which trials each uses, and its value on each of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psychexp.analysis.data.continuum import Continuum
from psychexp.analysis.data.design import ContrastDesign
from psychexp.analysis.data.selection import find_adaptive_trials
from psychexp.analysis.settings import LABEL, RT_MEASURES
from psychexp.analysis.task_types import has_two_options
from psychexp.analysis.thresholds.by_condition import fit_cell_thresholds

# A probit measure is this multiple of the mean, over both true categories, of the rate's probit.
PROBIT_SCALES = {"d_prime": 2.0, "criterion": -1.0}


class Observations(NamedTuple):
    """The trials that a measure uses, and its value on each."""

    rows: np.ndarray  # positions in the design's trials
    values: np.ndarray


@dataclass(frozen=True)
class Measure:
    """A measure with a value on each usable trial."""

    name: str
    observations: Observations
    has_label_factor: bool = False  # whether the true category is one of its factors

    @property
    def required_factors(self) -> list[str]:
        """The factors that divide its cells, although their effects are not tested."""
        return [LABEL] if self.name in PROBIT_SCALES else []

    def accepts_factor(self, factor: str) -> bool:
        return factor != LABEL or self.has_label_factor

    def observe(self, factors: Sequence[str]) -> Observations:
        """Return the observations in a design whose cells are those of `factors`."""
        return self.observations


@dataclass(frozen=True, kw_only=True)
class ThresholdMeasure(Measure):
    """A measure with one value for each subject and cell, assigned to the cell's first trial."""

    design: ContrastDesign
    continuum: Continuum
    tracks: Sequence[str]

    def accepts_factor(self, factor: str) -> bool:
        return factor != LABEL and self.continuum.has_overlapping_levels(self.design.trials[factor])

    def observe(self, factors: Sequence[str]) -> Observations:
        keys = ["subject", *factors]
        trials = self.design.trials
        fits = fit_cell_thresholds(trials, factors, self.continuum, self.tracks)
        first_trials = trials[keys].assign(row=np.arange(len(trials))).drop_duplicates(keys)
        fits = fits.dropna(subset="threshold").merge(first_trials, on=keys)
        return Observations(fits.row.to_numpy(), fits.threshold.to_numpy())


def list_measures(
    design: ContrastDesign, rt_statistic: str, continuum: Continuum | None, tracks: Sequence[str]
) -> dict[str, Measure]:
    """Return the measures that the trials can give, by name, with the leading one first.

    Adaptive trials give only a threshold. RT excludes error trials.
    """
    trials = design.trials
    is_random = ~find_adaptive_trials(trials).to_numpy()
    is_labelled = (trials.label != "").to_numpy()
    has_labels = LABEL in design.testable
    has_label_factor = has_labels and is_labelled[is_random].all()
    is_error = trials.error.to_numpy(float)
    rt = np.where((is_error == 1) | (trials.rt.to_numpy() <= 0), np.nan, trials.rt)
    columns = {}
    if has_two_options(design.task):
        is_positive = trials.positive.to_numpy(float)
        if has_labels:
            columns["d_prime"] = 1 - is_error
            columns["criterion"] = np.where(is_labelled, is_positive, np.nan)
        columns["p_positive"] = is_positive
    if design.task.kind == "rating":
        columns["rating"] = trials.rating.to_numpy()
    columns |= {
        "accuracy": 1 - is_error,
        RT_MEASURES[rt_statistic]: np.log(rt) if rt_statistic == "log" else rt,
        "confidence": trials.confidence.to_numpy(float),
    }
    measures = {}
    for name, values in columns.items():
        rows = np.flatnonzero(is_random & np.isfinite(values))
        if len(rows):
            is_split = has_label_factor and name not in (*PROBIT_SCALES, "p_positive")
            measures[name] = Measure(name, Observations(rows, values[rows]), is_split)
    if not continuum:
        return measures
    rows = trials.index.get_indexer(continuum.position.index)
    observations = Observations(rows, continuum.position.to_numpy())
    threshold = ThresholdMeasure(
        "threshold", observations, design=design, continuum=continuum, tracks=tracks
    )
    if "d_prime" in measures:
        return measures | {"threshold": threshold}
    return {"threshold": threshold} | measures
