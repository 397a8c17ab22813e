"""Rank-order relations between distance and responses (section 5)."""

import numpy as np
import pandas as pd

from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.results import Results, TableOutput
from psychexp.errors import UnavailableError
from psychexp.models.registry import PUBLISHED_RULE_NAMES
from psychexp.seeds import make_rng
from psychexp.stats.association import compute_ranks, pearson_correlation

RANKS = TableOutput("published_ranks")
MEASURES = ("error", "rt", "confidence")
MIN_STIMULI = 5
MIN_SUBSAMPLE_SIZE = 3


def add_rank_correlations(inputs: Inputs, stimulus_means: pd.DataFrame, results: Results) -> None:
    """Add Spearman's r of |δ| with each measure, as its mean and SD over random subsamples.

    `stimulus_means` has a row per stimulus, with the `MEASURES` and each model's mean distance δ.

    Raises `UnavailableError` if none of the `MEASURES` can be correlated.
    """
    rows = []
    for measure in MEASURES:
        means = stimulus_means.dropna(subset=measure)
        if len(means) < MIN_STIMULI or means[measure].nunique() < 2:
            reason = "It was not recorded, or does not vary between images."
            results.omitted[f"Rank correlation with {measure}"] = reason
            continue
        is_sampled = _draw_subsamples(inputs, len(means))
        # Rounding keeps equal means tied.
        response_ranks = compute_ranks(means[measure].to_numpy().round(12), is_sampled)
        for model in PUBLISHED_RULE_NAMES:
            distance_ranks = compute_ranks(means[model].abs().to_numpy(), is_sampled)
            correlations = pd.Series(
                pearson_correlation(distance_ranks, response_ranks, is_sampled)
            )
            rows.append((model, measure, correlations.mean(), correlations.std(), len(means)))
    if not rows:
        raise UnavailableError("There is no error, RT or confidence to relate to distance.")
    results[RANKS] = pd.DataFrame(rows, columns=["model", "measure", "r", "sd", "faces"])


def _draw_subsamples(inputs: Inputs, stimulus_count: int) -> np.ndarray:
    """Return a mask of subsamples × stimuli, each drawn without replacement."""
    settings = inputs.settings.published
    subsample_size = max(round(settings.draw_share * stimulus_count), MIN_SUBSAMPLE_SIZE)
    is_sampled = np.arange(stimulus_count) < subsample_size
    rng = make_rng(inputs.settings.seed, "draws")
    return rng.permuted(np.tile(is_sampled, (settings.draws, 1)), axis=1)
