"""The cells of the design within which a model is fitted to each subject."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from psychexp.analysis.data.blocks import find_logged_column
from psychexp.analysis.data.design import get_design
from psychexp.analysis.data.inputs import Inputs
from psychexp.formatting import join_with_conjunction

# A factor that explains less of every measure's variance within subjects may be pooled.
MAX_POOLED_VARIANCE_FRACTION = 0.01
MAX_COVARIATE_LEVELS = 32  # a covariate with more values was measured rather than set
# A covariate is cut where that explains this fraction of the errors' variance, and has this χ².
MIN_CUT_VARIANCE_FRACTION = 0.003
MIN_CUT_CHI_SQUARE = 15


class FitCells(NamedTuple):
    """The factors by which a subject's trials are split for fitting, and each trial's cell."""

    factors: list[str]
    names: pd.Series  # each trial's cell, as a categorical; missing if the trial lacks a level

    def describe_split(self) -> str:
        """Return a sentence for a message about cells with too few trials, or an empty string."""
        if not self.factors:
            return ""
        return (
            f" The trials are split by {join_with_conjunction(self.factors)}; `factors` under"
            " [contrasts] in analysis.toml selects the conditions."
        )


def find_fit_cells(inputs: Inputs, measures: pd.DataFrame, min_trial_count: int) -> FitCells:
    """Cross the experiment's conditions for the trials in the index of `measures`.

    A numeric covariate counts as a factor if the column `error` of `measures` depends on it.
    A factor with a negligible effect on all `measures` is pooled if it counts blocks or sessions,
    or if the median cell would have fewer than `min_trial_count` trials of a subject.
    """
    design = get_design(inputs)
    binned_covariates = {}
    for name, values in design.covariates.items():
        covariate = pd.Series(values, design.trials.index).loc[measures.index]
        binned_covariates[name] = _bin_covariate(
            covariate, measures.error, design.trials.subject_index
        )
    trials = design.trials.loc[measures.index].assign(**binned_covariates)
    effects = {
        name: _estimate_variance_fraction(measures, trials.subject_index, trials[name])
        for name in [*design.main_factors, *binned_covariates]
        if trials[name].nunique() > 1
    }
    time_factors = ("block", "session", find_logged_column(inputs.trials.included, "block"))
    factors = list(effects)
    for name in sorted(effects, key=lambda name: (name not in time_factors, effects[name])):
        is_within = trials.groupby("subject_index")[name].nunique().max() > 1
        cell_sizes = trials.groupby(["subject_index", *factors], observed=True).size()
        is_sparse = not cell_sizes.median() >= min_trial_count
        is_negligible = effects[name] < MAX_POOLED_VARIANCE_FRACTION
        if is_within and is_negligible and (is_sparse or name in time_factors):
            factors.remove(name)
    return FitCells(factors, _name_cells(trials, factors))


def _bin_covariate(covariate: pd.Series, errors: pd.Series, subjects: pd.Series) -> pd.Series:
    """Return each trial's range of `covariate`, cut where the error rate within subjects changes.

    All values are missing if the covariate cannot be cut.
    """
    centered_errors = errors - errors.groupby(subjects).transform("mean")
    is_valid = centered_errors.notna() & covariate.notna()
    is_within = covariate.groupby(subjects).nunique().max() > 1
    if not (is_within and is_valid.any() and covariate.nunique() <= MAX_COVARIATE_LEVELS):
        return covariate * np.nan
    from sklearn.tree import DecisionTreeRegressor  # slow to import, and rarely needed

    min_fraction = max(MIN_CUT_VARIANCE_FRACTION, MIN_CUT_CHI_SQUARE / is_valid.sum())
    min_decrease = min_fraction * centered_errors[is_valid].var(ddof=0)
    tree = DecisionTreeRegressor(min_impurity_decrease=min_decrease, random_state=0)
    tree.fit(covariate[is_valid].to_numpy()[:, None], centered_errors[is_valid])
    values = np.unique(covariate.dropna())
    names: dict[float, str] = {}
    for _, members in pd.Series(values).groupby(tree.apply(values[:, None]), sort=False):
        limits = dict.fromkeys(f"{value:g}" for value in (members.min(), members.max()))
        names |= dict.fromkeys(members, " to ".join(limits))
    distinct_names = list(dict.fromkeys(names.values()))
    return covariate.map(names).astype(pd.CategoricalDtype(distinct_names))


def _estimate_variance_fraction(
    measures: pd.DataFrame, subjects: pd.Series, levels: pd.Series
) -> float:
    """Return the largest ω² of `levels` among the `measures`, centred on each subject's mean."""
    centered_measures = measures - measures.groupby(subjects).transform("mean")
    measures_by_level = centered_measures.groupby(levels, observed=True)
    explained_ss = (measures_by_level.mean() ** 2 * measures_by_level.count()).sum()
    explained_ss -= (measures_by_level.ngroups - 1) * centered_measures.var()
    omega_squared = explained_ss / (centered_measures**2).sum()
    return float(omega_squared.fillna(0).max())


def _name_cells(trials: pd.DataFrame, factors: Sequence[str]) -> pd.Series:
    """Return each trial's cell as a categorical of "factor level, factor level" names."""
    if not factors:
        return pd.Series("", trials.index, "category")
    groups = trials.groupby(list(factors), observed=True)
    names = [
        ", ".join(f"{factor} {level}" for factor, level in zip(factors, levels, strict=True))
        for levels, _ in groups
    ]
    codes = np.nan_to_num(groups.ngroup(), nan=-1).astype(int)
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(names)), trials.index)
