"""The conditions under which one stimulus may be judged differently.

Agreement is measured within their levels, so that their effects count neither as noise nor as
private taste, and a judgement under another level is not a repeat.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from psychexp.analysis.data.design import get_design
from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.results import Results
from psychexp.errors import UnavailableError, UserError
from psychexp.formatting import format_list, join_with_conjunction
from psychexp.protocol.columns import escape_condition_name
from psychexp.protocol.tasks import PHASE_NAME
from psychexp.stimuli.names import MAX_CONDITION_LEVELS

# An undeclared condition has an effect if it explains this fraction of the variance, with this p.
MIN_VARIANCE_FRACTION = 0.01
MAX_P = 0.01
MAX_CONDITIONS = 12  # in a figure or the text; the tables have all
_COUNTER_PATTERN = re.compile(
    r"(condition_)?(block|session|run|trial|rep|repeat|repetition|presentation)s?"
    r"[ _.]?(n|no|nr|num|number|index|id)?",
    re.IGNORECASE,
)

SampleT = TypeVar("SampleT")
ResultT = TypeVar("ResultT")


class JudgementConditions(NamedTuple):
    """The conditions of some judgements. The tables have a row for each judgement."""

    factors: pd.DataFrame  # each combination of their levels is analysed separately
    covariates: pd.DataFrame  # each stimulus counts once for each of their many values
    pooled_names: list[str]  # the other conditions that vary for one stimulus

    def split(self, judgements: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """Return the `judgements` of each cell, by "factor = level, …", or by "" if none split."""
        if self.factors.columns.empty:
            return {"": judgements}
        keys = [self.factors[name] for name in self.factors]
        return {
            _name_cell(dict(zip(self.factors, levels, strict=True))): rows
            for levels, rows in judgements.groupby(keys, observed=True)
        }

    def map_samples(
        self,
        function: Callable[[SampleT], ResultT],
        samples: Mapping[str, SampleT],
        results: Results,
        title: str,
    ) -> dict[str, ResultT]:
        """Return `function` of each cell's sample, and record under `title` why any is missing."""
        outputs = {}
        names_by_reason: dict[str, list[str]] = {}
        for name, sample in samples.items():
            try:
                outputs[name] = function(sample)
            except UnavailableError as error:
                names_by_reason.setdefault(str(error), []).append(name)
        for reason, names in names_by_reason.items():
            scope = "" if len(names) == len(samples) else f" ({format_list(names)})"
            results.omitted[title + scope] = reason + self._describe_split()
        return outputs

    def _describe_split(self) -> str:
        """Return a sentence for a message about too few judgements, or an empty string."""
        names = [*self.factors, *self.covariates]
        if not names:
            return ""
        return (
            f" The trials are split by {join_with_conjunction(names)}. If a condition's levels only"
            " repeat one question, list it in `pool` under [ratings] in analysis.toml."
        )


def concatenate_conditions(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the `tables` as one, with their keys in a first column `condition`."""
    table = pd.concat(tables, names=["condition"]).reset_index("condition")
    return table.reset_index(drop=True)


def _name_cell(levels: dict) -> str:
    return ", ".join(f"{name} = {level}" for name, level in levels.items() if level != "")


def find_judgement_conditions(
    inputs: Inputs, judgements: pd.DataFrame, can_repeat: bool
) -> JudgementConditions:
    """Classify the conditions of `judgements`, which has `trial_index`, `stimulus` and `value`.

    `trial_index` refers to the index of the included trials. Phases always count. Other conditions
    count if they vary for one stimulus, and are declared, or have an effect on `value`, or, with
    `can_repeat`, vary for one subject and stimulus.

    Raises:
        UserError: `ratings.pool` names an unknown condition.
    """
    trials = inputs.trials.included.loc[judgements.trial_index].set_axis(judgements.index)
    columns = _get_condition_columns(inputs).loc[judgements.trial_index].set_axis(judgements.index)
    codes = {name: pd.Series(pd.factorize(columns[name])[0], columns.index) for name in columns}
    has_many_levels = {
        name: name != PHASE_NAME and codes[name].max() >= MAX_CONDITION_LEVELS for name in columns
    }
    contrasts = inputs.settings.contrasts
    declared_names = {*inputs.protocol_factors, *contrasts.declared_columns, *contrasts.covariates}
    declared_names = {PHASE_NAME, *declared_names, *map(escape_condition_name, declared_names)}
    pool = _get_pool_setting(inputs, columns)

    def is_candidate(name: str) -> bool:
        if name in pool or not codes[name].any():
            return False
        if _COUNTER_PATTERN.fullmatch(name):
            return name in declared_names and not has_many_levels[name]
        # A column with many levels but one for each subject describes the subjects, as age does.
        is_within = inputs.trials.pooled or _varies_within(codes[name], [trials.subject])
        return is_within or not has_many_levels[name]

    candidates = sorted(
        filter(is_candidate, columns),
        key=lambda name: (name != PHASE_NAME, name not in declared_names, has_many_levels[name]),
    )
    # A column that only describes the display, such as its left image, is no condition.
    repeated_fraction = inputs.trials.included.stimulus.duplicated(keep=False).mean()
    displays = trials.stimulus if repeated_fraction > 0.5 else judgements.stimulus
    counted: dict[str, pd.Series] = {}

    def varies_for_display(name: str, *keys: pd.Series) -> bool:
        return _varies_within(codes[name], [displays, *counted.values(), *keys])

    for name in candidates:
        if name == PHASE_NAME or varies_for_display(name):
            items = judgements.groupby([judgements.stimulus, *counted.values()]).ngroup()
            if name in declared_names or _has_effect(judgements.value, items, columns[name]):
                counted[name] = codes[name]
    for name in candidates:
        if can_repeat and not has_many_levels[name] and varies_for_display(name, trials.subject):
            counted[name] = codes[name]
    return JudgementConditions(
        factors=columns[[name for name in counted if not has_many_levels[name]]],
        covariates=columns[[name for name in counted if has_many_levels[name]]],
        pooled_names=[name for name in codes if varies_for_display(name)],
    )


def _get_pool_setting(inputs: Inputs, columns: pd.DataFrame) -> set[str]:
    """Return the columns that `ratings.pool` names, or raise `UserError` if one is unknown."""
    names = {
        name if name in inputs.trials.included else escape_condition_name(name)
        for name in inputs.settings.ratings.pool
    }
    if unknown_names := names - {*columns, *inputs.trials.included}:
        raise UserError(
            f"analysis.toml: ratings.pool names {format_list(sorted(unknown_names))}, but the"
            f" conditions are {format_list(columns, 20) or 'none'}."
        )
    return names


def _get_condition_columns(inputs: Inputs) -> pd.DataFrame:
    """Return the included trials' conditions, with the factors' levels as the contrasts have them.

    Blocks, sessions and participant fields are conditions only if they are declared as factors.
    """
    design = get_design(inputs)
    trials = inputs.trials.included
    columns = {name: trials[name] for name in inputs.trials.conditions}
    for name in design.factors:
        if name not in design.participant_factors:
            levels = design.trials[name].cat.add_categories("").fillna("")
            columns[escape_condition_name(name) if name not in trials else name] = levels
    return pd.DataFrame(columns, trials.index)


def _varies_within(codes: pd.Series, keys: list[pd.Series]) -> bool:
    groups = codes.groupby(keys)
    return bool((groups.min() != groups.max()).any())


def _has_effect(values: pd.Series, stimuli: pd.Series, levels: pd.Series) -> bool:
    """Return whether `values` depend on `levels`: for each stimulus, for all alike, or linearly."""
    residuals = values - values.groupby(stimuli).transform("mean")
    residual_ss = np.square(residuals).sum()
    stimulus_count = stimuli.nunique()

    by_cell = residuals.groupby([stimuli, levels], observed=True)
    by_level = residuals.groupby(levels, observed=True)
    fits = [
        (by_cell.transform("mean"), by_cell.ngroups - stimulus_count),
        (by_level.transform("mean"), by_level.ngroups - 1),
    ]
    numbers = pd.to_numeric(levels.astype(str), errors="coerce")
    numbers = (numbers - numbers.groupby(stimuli).transform("mean")).fillna(0)
    if numbers.any():
        fits.append((numbers * (numbers @ residuals) / (numbers @ numbers), 1))
    for fitted_values, df in fits:
        explained_ss = np.square(fitted_values).sum()
        error_df = len(values) - stimulus_count - df
        if not (df and error_df > 0 and explained_ss):
            continue
        error_variance = max(residual_ss - explained_ss, explained_ss * 1e-12) / error_df
        fraction = (explained_ss - df * error_variance) / (values.var() * len(values))
        p = fdtrc(df, error_df, explained_ss / df / error_variance)
        if fraction >= MIN_VARIANCE_FRACTION and p < MAX_P:
            return True
    return False
