"""Analyse the studies of `fit_studies`, and check each claim against the true parameters."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import stats

from psychexp.analysis import learning
from psychexp.analysis.behaviour import metacognition
from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.trials import TrialData
from psychexp.analysis.hyperplanes import diffusion
from psychexp.analysis.results import Results
from psychexp.analysis.settings import AnalysisSettings
from psychexp.protocol.columns import TRIAL_COLUMN_DEFAULTS
from psychexp.protocol.tasks import make_classification_task
from psychexp.sessions.header import Header
from support.fit_studies import (
    CATEGORIES,
    count_errors,
    simulate_diffusion,
    simulate_learners,
    simulate_learning,
    simulate_ratings,
)


def make_inputs(trials, conditions):
    """Return the analysis inputs of a simulated trial table, as if it had been imported."""
    defaults = {
        name: default for name, default in TRIAL_COLUMN_DEFAULTS.items() if name not in trials
    }
    defaults |= {"phase": "test", "session": 1, "origin": "imported", "feedback": True}
    completed_trials = trials.assign(**defaults, excluded="", rt_outlier=False)
    study = TrialData.from_trials(
        completed_trials, make_classification_task(CATEGORIES), None, conditions
    )
    if "image" in trials:
        study = replace(study, included=study.included.assign(manifest_index=study.included.image))
    headers = [
        Header(subject=subject, session=1, origin="imported", planned_trials=0)
        for subject in study.subjects
    ]
    return Inputs(study, None, AnalysisSettings(), headers=headers, jobs=1)


def check_m_ratio(rng, m_ratio=1.0, **design):
    """Return the median M-ratio, and whether a t interval over subjects covers `m_ratio`."""
    results = Results()
    trials = simulate_ratings(rng, m_ratio=m_ratio, **design)
    metacognition.run(make_inputs(trials, ["difficulty"]), results)
    ratios = results.tables["metacognition"].m_ratio.dropna()
    return {"covered": stats.ttest_1samp(ratios, m_ratio).pvalue > 0.05, "median": ratios.median()}


def fit_diffusion_study(trials, distances):
    """Return the results for each named array of the images' `distances`."""
    inputs = make_inputs(trials, ["mask"])
    shape = (len(inputs.trials.subjects), trials.image.max() + 1)
    models = {name: np.broadcast_to(values, shape) for name, values in distances.items()}
    results = Results()
    diffusion.add_fits(inputs, results, models, np.arange(shape[1]))
    return results


def check_diffusion(rng, **design):
    """Return the diffusion estimates of one study, and whether each interval covers."""
    trials, distance = simulate_diffusion(rng, **design)
    distances = {"true": distance, "random": rng.normal(size=len(distance))}
    tables = fit_diffusion_study(trials, distances).tables
    rows = tables["diffusion"].set_index(["model", "measure"])
    is_covered = {
        f"{model} {measure} covered": rows.low[model, measure]
        <= true_value
        <= rows.high[model, measure]
        for model, measure, true_value in [
            ("random", "drift_slope", 0),
            ("true", "drift_slope", 1.2),
            ("true", "bound", 0.75),
            ("true", "non_decision_s", 0.35),
        ]
    }
    return is_covered | {
        "random gain above 0": rows.low["random", "gain"] > 0,
        "true gain above 0": rows.low["true", "gain"] > 0,
        "non_decision_s": rows["mean"]["true", "non_decision_s"],
        "drift_slope": rows["mean"]["true", "drift_slope"],
        "converged": tables["diffusion_by_subject"].converged.mean(),
    }


@cache
def compute_true_errors(mean_blocks, criterion, max_blocks=np.inf):
    """Return the mean errors to `criterion` within `max_blocks`, of 10,000 learners."""
    is_error, block_counts = _simulate_population(mean_blocks, criterion)
    return count_errors(is_error, np.minimum(block_counts, max_blocks)).mean()


@cache
def _simulate_population(mean_blocks, criterion):
    return simulate_learners(np.random.default_rng(0), 10_000, mean_blocks, criterion)


def check_learning(rng, mean_blocks, criterion=(2, 1.0), **design):
    """Return whether one study's intervals on errors to criterion cover the true values.

    A missing limit counts as covering. A missing mean or difference is omitted from its rate.
    """
    results = Results()
    trials = simulate_learning(rng, mean_blocks, criterion=criterion, **design)
    learning.run(make_inputs(trials, ["group"]), results)
    means = results.tables["criterion"].query("measure == 'errors'")
    true_means = [compute_true_errors(blocks, criterion) for blocks in mean_blocks]
    is_covered = ~((means.low > true_means) | (means.high < true_means))
    claims = {
        "has mean": means["mean"].notna().mean(),
        "mean covered": is_covered[means["mean"].notna()].mean(),
    }
    for row in results.tables["criterion_differences"].query("measure == 'errors'").itertuples():
        horizon = np.inf if np.isnan(row.up_to_block) else row.up_to_block
        first, second = (compute_true_errors(blocks, criterion, horizon) for blocks in mean_blocks)
        claims["difference covered"] = row.low <= second - first <= row.high
        claims["rejected"] = row.p < 0.05
    return claims
