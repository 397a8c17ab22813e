"""Psychometric functions along morph continua, and choices where two models disagree."""

from typing import Any

import numpy as np
import pandas as pd

from psychexp.analysis.data.continuum import (
    ESTIMATE_COLUMNS,
    THRESHOLD_COLUMNS,
    WIDTH_COLUMNS,
    Continuum,
    FitStatus,
    get_continuum,
    list_track_conditions,
)
from psychexp.analysis.data.inputs import Inputs, get_choices
from psychexp.analysis.results import Results, TableOutput
from psychexp.analysis.thresholds.sentences import NO_THRESHOLD, describe_thresholds
from psychexp.stats.summaries import divide_or_nan, summarize_over_subjects
from psychexp.stats.thresholds import maximum_likelihood, posterior
from psychexp.stats.thresholds.maximum_likelihood import LOGISTIC_WIDTH
from psychexp.stimuli.continua import select_continuum_rows
from psychexp.stimuli.sets import StimulusSet

THRESHOLDS = TableOutput("thresholds")
CONTINUA = TableOutput("continua")
DISAGREEMENT = TableOutput("disagreement")
DISAGREEMENT_BY_SUBJECT = TableOutput("disagreement_by_subject")

ALL_KEY = "(all)"  # the subject of the group's row, and the name of pooled continua
MIN_RISING_BAYES_FACTOR = 10
_INTERIOR_LOCATIONS = (0.0101, 0.9999)  # other locations are at an end of the continuum
# A valid curve crosses 0.5 by a margin, between the first and the last step.
_MAX_START_PROBABILITY = 0.4
_MIN_END_PROBABILITY = 0.6


def run(inputs: Inputs, results: Results) -> None:
    """Add the psychometric functions: by track if adaptive or logged, and else by continuum."""
    continuum = get_continuum(inputs)
    if continuum and (continuum.is_adaptive or inputs.settings.contrasts.continuum):
        _add_fits_by_track(inputs, continuum, results)
    else:
        _add_fits_by_continuum(inputs, results)
    if THRESHOLDS not in results:
        return
    sentences = describe_thresholds(
        results[THRESHOLDS], inputs.trials.categories[1], len(inputs.trials.subjects)
    )
    if continuum and not _has_rising_responses(inputs, continuum):
        sentences = [NO_THRESHOLD]
        results.problems.append(
            "The responses are not shown to rise along the continuum, so the fitted thresholds may"
            " be arbitrary. Subjects may have guessed, or had too few trials."
        )
    results.summary["thresholds"] = sentences


def _has_rising_responses(inputs: Inputs, continuum: Continuum) -> bool:
    """Return whether the group's responses depend on the level. A guesser can get a fit too."""
    _, steps, positive_counts, trial_counts = continuum.count_responses(
        inputs.trials.included, ["subject"]
    )
    log_bayes_factor = posterior.compute_log_bayes_factor(
        steps, positive_counts, trial_counts, continuum.max_lapse
    )
    return log_bayes_factor > np.log(MIN_RISING_BAYES_FACTOR)


def _add_fits_by_track(inputs: Inputs, continuum: Continuum, results: Results) -> None:
    """Fit each adaptive track separately, with all continua pooled as a schedule pools them."""
    trials = inputs.trials.included[["subject", "positive"]]
    trials = trials.assign(cell=_name_tracks(inputs, continuum))
    keys, steps, positive_counts, trial_counts = continuum.count_responses(
        trials, ["subject", "cell"]
    )
    all_fits = keys.join(continuum.fit(steps, positive_counts, trial_counts))
    levels = continuum.axis.convert_to_level(steps)
    fit_tables = []
    point_tables = []
    for track_name, fits in all_fits.groupby("cell"):
        track_counts = (positive_counts[fits.index], trial_counts[fits.index])
        fit_tables.append(_tabulate_track_fits(fits, continuum, steps, *track_counts))
        points = _tabulate_points(levels, *track_counts)
        points.insert(0, "cell", track_name)
        # Each subject's trials lie around their own threshold, so pooled fractions follow no curve.
        if continuum.is_adaptive and len(fits) > 1:
            points["p_positive"] = np.nan
        point_tables.append(points)

    table = pd.concat(fit_tables, ignore_index=True)
    table["location"] = (table.threshold - levels.min()) / np.ptp(levels)
    table["spread"] = table.width / (levels[-1] - levels[0]) / LOGISTIC_WIDTH
    name = inputs.settings.contrasts.continuum or _name_pooled_continua(inputs)
    results[THRESHOLDS] = table.assign(continuum=name)
    results[CONTINUA] = pd.concat(point_tables, ignore_index=True).assign(continuum=name)


def _name_tracks(inputs: Inputs, continuum: Continuum) -> pd.Series:
    """Return each included trial's track as "condition = level, …", or "" if there is only one."""
    trials = inputs.trials.included
    names = pd.Series("", trials.index)
    for index, condition in enumerate(list_track_conditions(inputs, continuum)):
        separator = ", " if index else ""
        names += f"{separator}{condition} = " + trials[condition].astype(str)
    return names


def _name_pooled_continua(inputs: Inputs) -> str:
    names = select_continuum_rows(get_choices(inputs).stimuli).continuum.unique()
    return names[0] if len(names) == 1 else ALL_KEY


def _tabulate_track_fits(
    fits: pd.DataFrame,
    continuum: Continuum,
    steps: np.ndarray,
    positive_counts: np.ndarray,
    trial_counts: np.ndarray,
) -> pd.DataFrame:
    """Return the subjects' `fits` in one track, after a row for the group if there are several.

    The counts are subjects × `steps`.
    """
    is_fitted = (fits.status == FitStatus.OK).to_numpy()
    table = fits.drop(columns=["n_trials", "status"]).assign(subjects=is_fitted.astype(int))
    if len(table) == 1:
        return table
    marginals = posterior.compute_marginal_likelihoods(
        steps, positive_counts[is_fitted], trial_counts[is_fitted], continuum.max_lapse
    )
    group_row = _estimate_group_function(table[is_fitted], marginals.log_spread)
    group_row |= {"subject": ALL_KEY, "cell": table.cell.iloc[0]}
    group = pd.DataFrame([group_row]).reindex(columns=table.columns)
    group[WIDTH_COLUMNS] *= (
        abs(continuum.axis.end_level - continuum.axis.start_level) * LOGISTIC_WIDTH
    )
    return pd.concat([group, table])


def _tabulate_points(
    levels: np.ndarray, positive_counts: np.ndarray, trial_counts: np.ndarray
) -> pd.DataFrame:
    """Return the pooled trial count and response fraction, from counts of subjects × `levels`."""
    totals = trial_counts.sum(axis=0)
    fractions = divide_or_nan(positive_counts.sum(axis=0), totals)
    return pd.DataFrame({"level": levels, "n_trials": totals, "p_positive": fractions})


def _add_fits_by_continuum(inputs: Inputs, results: Results) -> None:
    """Fit each continuum of the manifest. One with only two levels sets two models in conflict."""
    choices = get_choices(inputs)
    manifest = choices.stimuli.manifest
    fit_tables = []
    point_tables = []
    agreement_tables = []
    for name, rows in manifest[manifest.continuum != ""].groupby("continuum"):
        levels = np.unique(rows.level)
        level_indicators = (rows.level.to_numpy()[:, None] == levels).astype(float)
        positives = choices.positive_counts[:, rows.index] @ level_indicators
        totals = choices.trial_counts[:, rows.index] @ level_indicators
        if len(levels) > 2:
            fits = _fit_in_level_units(inputs, levels, positives, totals)
            fit_tables.append(fits.assign(continuum=name))
            points = _tabulate_points(levels, positives, totals)
            points.insert(0, "continuum", name)
            point_tables.append(points)
        else:
            # The sign of the level is the first model's choice, and the second's is the opposite.
            agreements = np.where(levels > 0, positives, totals - positives)
            fractions = divide_or_nan(agreements.sum(axis=1), totals.sum(axis=1))
            columns = {"pair": name, "subject": inputs.trials.subjects, "with_first": fractions}
            agreement_tables.append(pd.DataFrame(columns))
    if fit_tables:
        results.summary["continuum_level"] = _get_level_unit(choices.stimuli)
        results[THRESHOLDS] = pd.concat(fit_tables, ignore_index=True)
        results[CONTINUA] = pd.concat(point_tables, ignore_index=True)
    if agreement_tables:
        subject_agreement = pd.concat(agreement_tables, ignore_index=True)
        results[DISAGREEMENT_BY_SUBJECT] = subject_agreement
        results[DISAGREEMENT] = summarize_over_subjects(subject_agreement, ["pair"], "with_first")


def _get_level_unit(stimuli: StimulusSet) -> str:
    """Return the summary's `continuum_level` for the manifest's levels."""
    if stimuli.metadata.blend:
        return "blend"
    return "distance" if stimuli.metadata.synthetic else "as given"


def _fit_in_level_units(
    inputs: Inputs, levels: np.ndarray, positive_counts: np.ndarray, trial_counts: np.ndarray
) -> pd.DataFrame:
    """Return `fit_continuum` with each row's subject, and estimates in the units of `levels`."""
    level_range = np.ptp(levels)
    steps = (levels - levels[0]) / level_range
    table = fit_continuum(steps, positive_counts, trial_counts, inputs.settings.published.max_lapse)
    table[THRESHOLD_COLUMNS] = levels[0] + level_range * table[THRESHOLD_COLUMNS]
    table[WIDTH_COLUMNS] *= level_range * LOGISTIC_WIDTH
    subjects = inputs.trials.subjects
    table.insert(0, "subject", [ALL_KEY, *subjects] if len(subjects) > 1 else subjects)
    return table


def fit_continuum(
    steps: np.ndarray, positive_counts: np.ndarray, trial_counts: np.ndarray, max_lapse: float
) -> pd.DataFrame:
    """Fit a logistic function by maximum likelihood to each row of counts (subjects × `steps`).

    The table has a row for the group, if there are several subjects, and then one for each. Its
    estimates are in the units of `steps`, from 0 to 1, and its widths are logistic scales.
    """
    parameters = maximum_likelihood.fit_curves(
        "logistic", steps, positive_counts, trial_counts, max_lapse
    )
    marginals = posterior.compute_marginal_likelihoods(
        steps, positive_counts, trial_counts, max_lapse
    )
    columns = []
    # Only the first two parameters, location and spread, have intervals.
    for estimate, limits in zip(
        parameters.T, posterior.compute_credible_intervals(marginals), strict=False
    ):
        low = np.minimum(limits[:, 0], estimate)
        high = np.maximum(limits[:, 1], estimate)
        columns += [estimate, low, high]
    column_names = ESTIMATE_COLUMNS + maximum_likelihood.PARAMETER_NAMES
    table = pd.DataFrame(np.column_stack([*columns, parameters]), columns=column_names)

    curves = maximum_likelihood.evaluate_curve("logistic", steps, parameters)
    is_fitted = table.location.between(*_INTERIOR_LOCATIONS)
    is_fitted &= curves[:, 0] < _MAX_START_PROBABILITY
    is_fitted &= curves[:, -1] > _MIN_END_PROBABILITY
    is_fitted &= (trial_counts > 0).sum(axis=1) > 1
    table.loc[~is_fitted] = np.nan
    notes = np.where(is_fitted, "", "The responses do not rise through 50% in this range.")
    table.insert(0, "note", notes)
    table["subjects"] = is_fitted.astype(int)
    if len(table) == 1:
        return table
    group_row = _estimate_group_function(table[is_fitted], marginals.log_spread[is_fitted])
    return pd.concat([pd.DataFrame([group_row]), table], ignore_index=True)[table.columns]


def _estimate_group_function(fits: pd.DataFrame, log_spread_scores: np.ndarray) -> dict[str, Any]:
    """Return the group's row: the mean threshold and the population's median spread.

    `fits` are the successful fits, and `log_spread_scores` their marginals of the spread. One
    curve through pooled responses would mistake differences in threshold for width.
    """
    if len(fits) < 2:
        return {"note": "Fewer than two subjects have a threshold.", "subjects": len(fits)}
    threshold = summarize_over_subjects(fits.assign(group=ALL_KEY), ["group"], "threshold").iloc[0]
    spread = posterior.estimate_median_spread(log_spread_scores)
    return {
        "note": "",
        **dict(zip(THRESHOLD_COLUMNS, threshold[["mean", "low", "high"]], strict=True)),
        **dict(zip(WIDTH_COLUMNS, spread, strict=True)),
        "location": threshold["mean"],
        "spread": spread[0],
        **fits[["lapse_low", "lapse_high"]].mean(),
        "subjects": len(fits),
    }
