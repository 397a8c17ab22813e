"""Sections 3 to 6 of Graf et al. (2006), as published."""

import numpy as np

from psychexp.analysis.data.inputs import Inputs, get_choices
from psychexp.analysis.data.selection import require_random_trials
from psychexp.analysis.hyperplanes.subject_fits import (
    add_distances,
    average_distances,
    compute_subject_distances,
)
from psychexp.analysis.replications.graf2006.errors import add_classification_errors
from psychexp.analysis.replications.graf2006.metric import PSYCHOMETRIC, fit_psychometric_functions
from psychexp.analysis.replications.graf2006.ranks import add_rank_correlations
from psychexp.analysis.replications.graf2006.toy import (
    TOY,
    TOY_VALUES,
    compute_toy_distances,
    generate_toy_points,
)
from psychexp.analysis.results import Results, TableOutput
from psychexp.models.registry import PUBLISHED_RULE_NAMES

PUBLISHED_FACES = TableOutput("published_faces")


def run(inputs: Inputs, results: Results) -> None:
    """Add the tables of Figures 2 to 5 to `results`."""
    require_random_trials(inputs.trials.included)
    add_distances(inputs, results)
    results[TOY] = generate_toy_points()
    results[TOY_VALUES] = compute_toy_distances(results[TOY])
    add_classification_errors(inputs, results)

    mean_distances = average_distances(compute_subject_distances(inputs).fitted)
    has_distance = np.isfinite(mean_distances[0])
    mean_distances = mean_distances[:, has_distance]
    stimulus_means = get_choices(inputs).by_stimulus[has_distance]
    stimulus_means = stimulus_means.assign(
        **dict(zip(PUBLISHED_RULE_NAMES, mean_distances, strict=True))
    )
    results[PUBLISHED_FACES] = stimulus_means.reset_index(names="stimulus")

    with results.attempt("Rank correlations (section 5)"):
        add_rank_correlations(inputs, stimulus_means, results)
    with results.attempt("Psychometric fits (section 6)"):
        fits = fit_psychometric_functions(
            mean_distances,
            stimulus_means.p_positive.to_numpy(),
            stimulus_means.n_trials.to_numpy(),
            inputs.settings.published.max_lapse,
        )
        results[PSYCHOMETRIC] = fits
        variance_explained = fits[fits.best].set_index("model").variance_explained
        results.summary["published"] = {"variance_explained": variance_explained.to_dict()}
