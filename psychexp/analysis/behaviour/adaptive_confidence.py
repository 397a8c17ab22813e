"""Confidence and RT along a continuum whose levels an adaptive schedule chose.

The schedule sees only earlier choices, so a subject's mean at a given level is unbiased, although
the mean over levels is not. It also moves towards the threshold, so a drift over the session would
look like an effect of distance; the test removes such drift.
"""

import numpy as np
import pandas as pd

from psychexp.analysis.contrasts.sentences import format_p
from psychexp.analysis.data.continuum import Continuum, get_continuum, list_track_conditions
from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.results import Results, TableOutput
from psychexp.errors import UnavailableError
from psychexp.stats.summaries import summarize_over_subjects
from psychexp.stats.threshold_distance import MIN_SUBJECTS, estimate_distance_slope

CONFIDENCE_BY_LEVEL = TableOutput("confidence_by_level")
CONFIDENCE_BY_DISTANCE = TableOutput("confidence_by_distance")
DISTANCE_SLOPES = TableOutput("distance_slopes")

MEASURES = ("confidence", "rt")
DISTANCE_BIN_WIDTH = 0.1  # as a fraction of the continuum
# The name, unit and number format of each measure's slope.
SLOPE_FORMATS = {"confidence": ("Confidence", " points", ".2f"), "rt": ("RT", " s", ".3f")}


def run(inputs: Inputs, results: Results) -> None:
    """Add each measure by level and by distance from the subject's threshold, and its slope."""
    continuum = get_continuum(inputs)
    if not (continuum and continuum.is_adaptive):
        return
    trials = _tabulate_trials(inputs, continuum)
    measures = [name for name in MEASURES if trials[name].nunique() > 1]
    if not measures:
        return
    results[CONFIDENCE_BY_LEVEL] = _summarize_measures(trials, "level", measures)
    with results.attempt("Confidence and RT by distance from the threshold"):
        trials = trials.dropna(subset="distance")
        if trials.empty:
            raise UnavailableError("No subject has a threshold.")
        bin_width = DISTANCE_BIN_WIDTH * abs(continuum.axis.end_level - continuum.axis.start_level)
        bin_centers = (trials.distance / bin_width).round() * bin_width + 0.0  # no negative zero
        binned_trials = trials.assign(distance=bin_centers)
        results[CONFIDENCE_BY_DISTANCE] = _summarize_measures(binned_trials, "distance", measures)
        with results.attempt("The test of confidence and RT against that distance"):
            results[DISTANCE_SLOPES] = _test_slopes(trials, measures, bin_width)
            results.add_conclusions(describe_slopes(results[DISTANCE_SLOPES]))


def _tabulate_trials(inputs: Inputs, continuum: Continuum) -> pd.DataFrame:
    """Return the trials on the continuum, with `level`, `track` and the signed `distance`.

    A track is a subject in one condition. The distance is NaN if the track has no threshold.
    """
    included = inputs.trials.included.loc[continuum.position.index]
    track_keys = ["subject_index", *list_track_conditions(inputs, continuum)]
    trials = included[["subject_index", "session", "trial", "stimulus", "positive", *MEASURES]]
    trials = trials.assign(
        track=included.groupby(track_keys).ngroup(),
        level=continuum.axis.convert_to_level(continuum.position),
    )
    keys, *counts = continuum.count_responses(trials, ["track"])
    thresholds = continuum.fit(*counts).threshold.set_axis(keys.track)
    return trials.assign(distance=trials.level - trials.track.map(thresholds))


def _summarize_measures(trials: pd.DataFrame, key: str, measures: list[str]) -> pd.DataFrame:
    """Return each measure's mean over subjects, with a 95% interval, at each value of `key`.

    Subjects reach different levels, so each one's values are first shifted to the group's mean.
    """
    tables = []
    for measure in measures:
        by_subject = trials[measure].groupby(trials.subject_index)
        values = trials[measure] - by_subject.transform("mean") + by_subject.mean().mean()
        means = values.groupby([trials[key], trials.subject_index]).mean().reset_index()
        table = summarize_over_subjects(means, [key], measure)
        table.insert(0, "measure", measure)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _test_slopes(trials: pd.DataFrame, measures: list[str], step: float) -> pd.DataFrame:
    """Return each measure's change for each `step` of absolute distance, with its t test."""
    rows = []
    for measure in measures:
        valid_trials = trials.dropna(subset=measure)
        distances = valid_trials.distance.abs().to_numpy() / step
        test, subject_count = estimate_distance_slope(
            valid_trials[measure].to_numpy(float), distances, valid_trials
        )
        if np.isfinite(test.p):
            row = {"measure": measure, "step": step, "subjects": subject_count}
            rows.append(row | test._asdict())
    if not rows:
        raise UnavailableError(f"It needs {MIN_SUBJECTS} subjects with a threshold.")
    return pd.DataFrame(rows).rename(columns={"difference": "slope"})


def describe_slopes(slopes: pd.DataFrame) -> list[str]:
    """Return a sentence on each row of `DISTANCE_SLOPES`."""
    sentences = []
    for row in slopes.to_dict("records"):
        name, unit, spec = SLOPE_FORMATS[row["measure"]]
        direction = "rose" if row["slope"] > 0 else "fell"
        claim = direction if row["p"] < 0.05 else "was not shown to change"
        sentences.append(
            f"{name} {claim} with the distance from each subject's own threshold:"
            f" {row['slope']:+{spec}}{unit} for a distance of {row['step']:.3g} (95% CI"
            f" {row['low']:{spec}} to {row['high']:{spec}}), t({row['df']:.1f}) = {row['t']:.2f},"
            f" p {format_p(row['p'])}, in {row['subjects']} subjects."
        )
    return [sentence.replace(" -", " −") for sentence in sentences]
