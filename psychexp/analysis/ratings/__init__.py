"""Each stimulus's mean rating, the raters' agreement, and shared and private variance."""

from collections.abc import Mapping

import pandas as pd

from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.judgement_conditions import JudgementConditions, concatenate_conditions
from psychexp.analysis.ratings.samples import RatingSample, get_rating_samples
from psychexp.analysis.ratings.sentences import describe_correlations, describe_variance
from psychexp.analysis.results import Results, TableOutput
from psychexp.errors import UnavailableError
from psychexp.files.text import make_natural_sort_key
from psychexp.stats.rater_agreement import (
    estimate_beholder_indices,
    estimate_intraclass_correlations,
)

RATINGS_BY_STIMULUS = TableOutput("ratings_by_stimulus")
INTRACLASS_CORRELATIONS = TableOutput("intraclass_correlations")
RATING_VARIANCE = TableOutput("rating_variance")

MIN_REPEATS = 10  # ratings beyond a rater's first of a stimulus
MIN_REPEATING_RATERS = 3
_RENAMED_COVARIATES = {name: f"condition_{name}" for name in ("mean", "sd", "count")}


def run(inputs: Inputs, results: Results) -> None:
    """Add the ratings by stimulus, the intraclass correlations and the variance components."""
    with results.attempt("Ratings by stimulus and their agreement"):
        samples, conditions = get_rating_samples(inputs)
        results.summary["ratings"] = {
            "factors": list(conditions.factors),
            "covariates": list(conditions.covariates),
            "pooled": conditions.pooled_names,
        }
        results[RATINGS_BY_STIMULUS] = _summarize_by_stimulus(samples, conditions)
        for output, title, tabulate, describe in (
            (
                INTRACLASS_CORRELATIONS,
                "Intraclass correlations",
                _tabulate_correlations,
                describe_correlations,
            ),
            (RATING_VARIANCE, "Shared and private variance", _tabulate_variance, describe_variance),
        ):
            if tables := conditions.map_samples(tabulate, samples, results, title):
                results[output] = concatenate_conditions(tables)
                results.add_conclusions(describe(results[output]))


def _summarize_by_stimulus(
    samples: Mapping[str, RatingSample], conditions: JudgementConditions
) -> pd.DataFrame:
    """Return each stimulus's mean, SD and count, in each `condition` if there are several."""
    tables = []
    for condition_name, sample in samples.items():
        table = sample.ratings.groupby("item").agg(
            stimulus=("stimulus", "first"),
            mean=("value", "mean"),
            sd=("value", "std"),
            count=("value", "size"),
        )
        if not conditions.factors.columns.empty:
            table["condition"] = condition_name
        covariates = conditions.covariates.groupby(sample.ratings["item"]).first()
        table = pd.concat([table, covariates.rename(columns=_RENAMED_COVARIATES)], axis=1)
        tables.append(table.sort_values("stimulus", key=_make_sort_keys, kind="stable"))
    return pd.concat(tables, ignore_index=True)


def _make_sort_keys(names: pd.Series) -> pd.Series:
    return names.map(lambda name: tuple(make_natural_sort_key(name)))


def _tabulate_correlations(sample: RatingSample) -> pd.DataFrame:
    table = estimate_intraclass_correlations(sample.rater_means, sample.components)
    return table.assign(stimuli=sample.cells.stimulus_count)


def _tabulate_variance(sample: RatingSample) -> pd.DataFrame:
    """Return one row of `estimate_beholder_indices`, or raise `UnavailableError`."""
    cells = sample.cells
    repeating_rater_count = len(set(cells.rater[cells.count > 1]))
    if cells.repeat_df < MIN_REPEATS or repeating_rater_count < MIN_REPEATING_RATERS:
        raise UnavailableError(
            "Private taste cannot be told from noise without repeated ratings: at least"
            f" {MIN_REPEATS}, by {MIN_REPEATING_RATERS} raters with ids, of a stimulus that they"
            " have rated in the same condition."
        )
    return pd.DataFrame([estimate_beholder_indices(cells)])
