"""Held-out predictions of each stimulus's mean rating from its image."""

from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from psychexp.analysis.comparison.predictor import MIN_IDENTITIES
from psychexp.analysis.data.inputs import Inputs, get_available_representations, get_spaces
from psychexp.analysis.data.judgement_conditions import concatenate_conditions
from psychexp.analysis.data.mismatch import MISMATCH_WARNING, is_agreement_unexplained
from psychexp.analysis.ratings.samples import RatingSample, get_rating_samples
from psychexp.analysis.ratings.sentences import describe_predictor
from psychexp.analysis.results import Results, TableOutput
from psychexp.errors import UnavailableError
from psychexp.formatting import join_with_conjunction
from psychexp.seeds import make_rng
from psychexp.stats.held_out_correlation import estimate_held_out_correlation
from psychexp.stats.predictor import predict_ratings
from psychexp.stats.rater_agreement import estimate_mean_rating_ceiling

RATING_PREDICTIONS = TableOutput("rating_predictions")
RATING_PREDICTOR = TableOutput("rating_predictor")
TITLE = "The predictor fitted to the ratings"


def run(inputs: Inputs, results: Results) -> None:
    """Add each condition's predictions, and their correlation with the mean ratings."""
    with results.attempt(TITLE):
        samples, conditions = get_rating_samples(inputs)
        if names := list(conditions.covariates):
            raise UnavailableError(
                f"The rating of an image depends on {join_with_conjunction(names)}."
            )
        predict = partial(_predict_sample, inputs, results)
        if outputs := conditions.map_samples(predict, samples, results, TITLE):
            for index, output in enumerate((RATING_PREDICTIONS, RATING_PREDICTOR)):
                tables = {name: pair[index] for name, pair in outputs.items()}
                results[output] = concatenate_conditions(tables)
            results.add_conclusions(describe_predictor(results[RATING_PREDICTOR]))


def _predict_sample(
    inputs: Inputs, results: Results, sample: RatingSample
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a row for each rated image with its prediction, and one row with their accuracy."""
    spaces = get_spaces(inputs)
    names = spaces.stimuli.manifest.stimulus
    ratings = sample.ratings[sample.ratings.stimulus.isin(names)]
    by_stimulus = ratings.groupby("stimulus").value
    counts = by_stimulus.size().reindex(names, fill_value=0).to_numpy()
    means = by_stimulus.mean().reindex(names).to_numpy(float)
    is_rated = counts > 0
    identities = spaces.stimuli.groups
    identity_count = len(set(identities[is_rated]))
    if identity_count < MIN_IDENTITIES:
        raise UnavailableError(
            f"It needs ratings of single images of {MIN_IDENTITIES} identities in the study's"
            f" stimulus set, and has {identity_count}."
        )
    if not np.ptp(means[is_rated]):
        raise UnavailableError("The mean ratings do not vary.")

    representations = _select_representations(inputs, results)
    grams = spaces.compute_predictor_grams(representations)
    rng = make_rng(inputs.settings.seed, "predictor")
    predictions = predict_ratings(grams, means, counts, identities, rng, inputs.jobs)
    predictions = predictions.clip(*inputs.trials.task.scale or (-np.inf, np.inf))
    table = pd.DataFrame({"stimulus": names, "count": counts, "mean": means})
    table = table.assign(predicted=predictions)[is_rated]

    r, low, high = estimate_held_out_correlation(
        predictions[is_rated], means[is_rated], identities[is_rated]
    )
    ceiling = _estimate_ceiling(sample, ratings)
    scores = {
        "stimuli": len(table),
        "identities": identity_count,
        "r": r,
        "low": low,
        "high": high,
        "ceiling": ceiling,
        "rmse": np.sqrt(np.mean((table.predicted - table["mean"]) ** 2)),
        "representations": ", ".join(representations),
    }
    is_mismatched = is_agreement_unexplained(np.nan_to_num(r), ceiling, identity_count)
    if is_mismatched and MISMATCH_WARNING not in results.problems:
        results.problems.append(MISMATCH_WARNING)
    return table, pd.DataFrame([scores])


def _select_representations(inputs: Inputs, results: Results) -> tuple[str, ...]:
    """Return the representations that can be computed, and record why any other cannot."""
    representations, skip_reasons = get_available_representations(inputs)
    for name, reason in skip_reasons.items():
        results.omitted[f"The representation {name}"] = reason
    if not representations:
        raise UnavailableError("None of the representations could be computed.")
    return representations


def _estimate_ceiling(sample: RatingSample, ratings: pd.DataFrame) -> float:
    """Return the noise ceiling of `ratings`, a subset of `sample`, or NaN if it has none."""
    if len(ratings) < len(sample.ratings):
        sample = RatingSample(ratings, sample.is_pooled)
    with suppress(UnavailableError):
        return estimate_mean_rating_ceiling(sample.rater_means, sample.components)
    return np.nan
