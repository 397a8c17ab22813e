"""Choices among displayed images: each image's count and worth, and the choices by position."""

import numpy as np
import pandas as pd

from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.judgement_conditions import (
    concatenate_conditions,
    find_judgement_conditions,
)
from psychexp.analysis.data.trials import find_noisy_trials
from psychexp.analysis.results import Results, TableOutput
from psychexp.errors import UnavailableError
from psychexp.protocol.tasks import split_display
from psychexp.stats.luce import count_connected_sets, fit_log_worths
from psychexp.stats.summaries import summarize_over_subjects

CHOICES_BY_IMAGE = TableOutput("choices_by_image")
CHOICES_BY_POSITION = TableOutput("choices_by_position")

MAX_IMAGES = 5000  # the intervals need the inverse of an images × images matrix
MIN_MEAN_DISPLAYS = 3  # for each image; with fewer, the prior would dominate the worths
WORTH_COLUMNS = ["worth", "log_worth", "low", "high"]


def run(inputs: Inputs, results: Results) -> None:
    """Add the choices by image, with Luce's worths, and by position."""
    if find_noisy_trials(inputs.trials.included).any():
        results.omitted["Choices by image"] = "The noise made every image a new one."
        with results.attempt("Choices by position"):
            options = _list_options(inputs.trials.included)
            results[CHOICES_BY_POSITION] = _summarize_positions(options)
        return
    with results.attempt("Choices by image"):
        options = _list_options(inputs.trials.included)
        conditions = find_judgement_conditions(inputs, options, can_repeat=False)
        conditions = conditions._replace(covariates=pd.DataFrame())  # an image has one worth
        samples = conditions.split(options)
        worths = conditions.map_samples(_estimate_worths, samples, results, "The images' worths")
        no_worths = pd.DataFrame(columns=WORTH_COLUMNS, dtype=float)
        tables = {
            name: _count_choices(sample).join(worths.get(name, no_worths)).reset_index()
            for name, sample in samples.items()
        }
        results[CHOICES_BY_IMAGE] = concatenate_conditions(tables)
        with results.attempt("Choices by position"):
            results[CHOICES_BY_POSITION] = _summarize_positions(options)


def _list_options(trials: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each image of each answered trial, with its `position` from 1.

    `value` is 1 for the chosen image and otherwise 0, less its chance rate. An image that
    a display has twice is ambiguous, and each copy gets its fraction of the choice.
    """
    trials = trials[(trials.response != "") & (trials.stimulus != "")]
    options = trials[["subject", "response"]].assign(stimulus=trials.stimulus.map(split_display))
    options = options.explode("stimulus").reset_index(names="trial_index")
    by_trial = options.groupby("trial_index")
    options["position"] = by_trial.cumcount() + 1
    options["display_size"] = by_trial.stimulus.transform("size")
    options["is_chosen"] = options.stimulus == options.response
    options["match_count"] = options.groupby("trial_index").is_chosen.transform("sum")
    options = options[(options.match_count > 0) & (options.display_size > 1)]
    if options.empty:
        raise UnavailableError("No response names one of several displayed images.")
    chosen = options.is_chosen / options.match_count
    return options.assign(chosen=chosen, value=chosen - 1 / options.display_size)


def _count_choices(options: pd.DataFrame) -> pd.DataFrame:
    """Return how often each image was shown and chosen, indexed by its name."""
    options = options.drop_duplicates(["trial_index", "stimulus"])
    table = options.groupby("stimulus").is_chosen.agg(shown="size", chosen="sum")
    return table.assign(proportion=table.chosen / table.shown)


def _estimate_worths(options: pd.DataFrame) -> pd.DataFrame:
    """Return `WORTH_COLUMNS` by image name, or raise `UnavailableError`."""
    items, names = pd.factorize(options.stimulus)
    trials = pd.factorize(options.trial_index)[0]
    if (set_count := count_connected_sets(trials, items)) > 1:
        raise UnavailableError(
            f"The design is disconnected: the {len(names):,} images form {set_count:,} sets that"
            " were never shown with each other, so their worths have no common scale."
        )
    if len(names) > MAX_IMAGES or len(items) < MIN_MEAN_DISPLAYS * len(names):
        raise UnavailableError(
            f"They need at most {MAX_IMAGES:,} images, each shown {MIN_MEAN_DISPLAYS} times on"
            f" average; {len(names):,} images were shown {len(items) / len(names):.1f} times."
        )
    subjects = pd.factorize(options.subject)[0]
    log_worths, margins = fit_log_worths(trials, items, options.chosen.to_numpy(float), subjects)
    worths = np.exp(log_worths)
    values = [worths / worths.sum(), log_worths, log_worths - margins, log_worths + margins]
    return pd.DataFrame(dict(zip(WORTH_COLUMNS, values, strict=True)), names)


def _summarize_positions(options: pd.DataFrame) -> pd.DataFrame:
    """Return the proportion of choices at each position, for each size of display.

    `proportion` is over all trials. `mean` and its 95% interval are over subjects.
    """
    options = options[options.match_count == 1]
    if options.empty:
        raise UnavailableError("Every chosen image was shown at several positions.")
    keys = ["display_size", "position"]
    table = options.groupby(keys).is_chosen.agg(trials="size", chosen="sum", proportion="mean")
    by_subject = options.groupby([*keys, "subject"]).chosen.mean().reset_index()
    summary = summarize_over_subjects(by_subject, keys, "chosen").set_index(keys)
    return table.join(summary[["subjects", "mean", "low", "high"]]).reset_index()
